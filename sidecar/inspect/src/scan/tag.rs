//! Names a text for a cache of what was found in it.
//!
//! A hostile agent must not be able to make a text collide with a clean one. GMAC under a random key gives that
//! guarantee as long as no tag is shown, and runs several times faster than a scan.

use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

pub type Tag = u128;

/// With no key nothing has a tag, and all is scanned.
pub struct Tagger(Option<LessSafeKey>);

impl Default for Tagger {
    fn default() -> Self {
        let mut secret = [0; 16];
        let key = aws_lc_rs::rand::fill(&mut secret).and_then(|()| UnboundKey::new(&AES_128_GCM, &secret));
        Self(key.ok().map(LessSafeKey::new))
    }
}

impl Tagger {
    /// `circumstances` is a keyed hash of all else that the text's scan depends on.
    pub fn tag(&self, text: &[u8], circumstances: u64) -> Option<Tag> {
        let mut nonce = [0; 12];
        nonce[..8].copy_from_slice(&circumstances.to_le_bytes());
        let nonce = Nonce::assume_unique_for_key(nonce);
        let tag = self.0.as_ref()?.seal_in_place_separate_tag(nonce, Aad::from(text), &mut []).ok()?;
        Some(Tag::from_le_bytes(tag.as_ref().try_into().ok()?))
    }
}

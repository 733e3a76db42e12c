//! Remembers long texts that were found clean, since an agent sends its whole history again on each turn.
//!
//! A hostile agent must not be able to make a text collide with a clean one. GMAC under a random key gives that
//! guarantee as long as no tag is shown, and runs several times faster than a scan.

use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use parking_lot::Mutex;

use crate::state::recent::Recent;

/// A shorter text is scanned in about the time that it takes to look it up.
const MIN_BYTES: usize = 512;
const MAX_TEXTS: usize = 8192;

pub type Tag = u128;

/// It belongs to one engine, so a change of policy or secrets forgets everything.
pub struct CleanTexts {
    key: Option<LessSafeKey>,
    /// With whether some of the text was unread.
    tags: Mutex<Recent<Tag, bool>>,
}

impl CleanTexts {
    pub fn new() -> Self {
        let mut secret = [0; 16];
        let key = aws_lc_rs::rand::fill(&mut secret).and_then(|()| UnboundKey::new(&AES_128_GCM, &secret));
        Self { key: key.ok().map(LessSafeKey::new), tags: Mutex::new(Recent::new(MAX_TEXTS)) }
    }

    /// Names a text together with `circumstances`, a hash of all else that its scan depends on.
    pub fn tag(&self, text: &[u8], circumstances: impl FnOnce() -> u64) -> Option<Tag> {
        let key = self.key.as_ref().filter(|_| text.len() >= MIN_BYTES)?;
        let mut nonce = [0; 12];
        nonce[..8].copy_from_slice(&circumstances().to_le_bytes());
        let tag = key.seal_in_place_separate_tag(Nonce::assume_unique_for_key(nonce), Aad::from(text), &mut []).ok()?;
        Some(Tag::from_le_bytes(tag.as_ref().try_into().ok()?))
    }

    pub fn get(&self, tag: Tag) -> Option<bool> {
        self.tags.lock().get(&tag).copied()
    }

    pub fn insert(&self, tag: Tag, is_unread: bool) {
        self.tags.lock().insert(tag, is_unread, 1);
    }
}

//! Signed statements of how far a chain had got. Without one, a log with its tail cut off is still a valid chain.

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use data_encoding::HEXLOWER;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::chain::{self, Head, VERSION};

/// "Record `seq` of `chain` has this hash", signed with the chain's Ed25519 key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The format's version.
    pub checkpoint: u32,
    /// The first 16 hex digits of the SHA-256 of `key`, so a chain cannot change keys.
    pub chain: String,
    /// The oldest record that rotation had not yet deleted.
    pub first: u64,
    pub seq: u64,
    pub hash: String,
    pub time: Timestamp,
    /// The public key, in hex.
    pub key: String,
    pub signature: String,
}

impl Checkpoint {
    /// Whether the signature holds, and is by the key that the chain is named after.
    pub fn is_authentic(&self) -> bool {
        let (Ok(key), Ok(signature)) =
            (HEXLOWER.decode(self.key.as_bytes()), HEXLOWER.decode(self.signature.as_bytes()))
        else {
            return false;
        };
        chain_of(&key) == self.chain
            && UnparsedPublicKey::new(&ED25519, key).verify(self.message().as_bytes(), &signature).is_ok()
    }

    /// Reads JSON lines, or one JSON array. A last line cut short by a crash is ignored.
    pub fn parse_all(text: &str) -> Result<Vec<Self>, serde_json::Error> {
        if text.trim_start().starts_with('[') {
            return serde_json::from_str(text);
        }
        serde_json::Deserializer::from_str(text)
            .into_iter()
            .take_while(|item| !item.as_ref().is_err_and(serde_json::Error::is_eof))
            .collect()
    }

    pub(crate) fn head(&self) -> Option<Head> {
        Some(Head { seq: self.seq, hash: self.hash.as_bytes().try_into().ok()? })
    }

    fn message(&self) -> String {
        let Self { checkpoint, chain, first, seq, hash, time, .. } = self;
        format!("outrider-checkpoint {checkpoint} {chain} {first} {seq} {hash} {}", time.as_second())
    }
}

pub(crate) struct Signer {
    pair: Ed25519KeyPair,
    pub chain: String,
}

impl Signer {
    pub fn from_seed(seed: &[u8]) -> Option<Self> {
        let pair = Ed25519KeyPair::from_seed_unchecked(seed).ok()?;
        Some(Self { chain: chain_of(pair.public_key().as_ref()), pair })
    }

    pub fn sign(&self, first: u64, head: Head) -> Checkpoint {
        let mut checkpoint = Checkpoint {
            checkpoint: VERSION,
            chain: self.chain.clone(),
            first,
            seq: head.seq,
            hash: String::from_utf8_lossy(&head.hash).into_owned(),
            time: Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default(),
            key: HEXLOWER.encode(self.pair.public_key().as_ref()),
            signature: String::new(),
        };
        checkpoint.signature = HEXLOWER.encode(self.pair.sign(checkpoint.message().as_bytes()).as_ref());
        checkpoint
    }
}

fn chain_of(key: &[u8]) -> String {
    String::from_utf8_lossy(&chain::hash(key)[..16]).into_owned()
}

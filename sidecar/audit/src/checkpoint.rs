//! Signed statements of how far a chain had got. Without one, a log with its tail cut off is still a valid chain.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::chain::{Head, VERSION};
use crate::signing::{self, Signer};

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
    pub(crate) fn new(signer: &Signer, first: u64, head: Head) -> Self {
        let mut checkpoint = Self {
            checkpoint: VERSION,
            chain: signer.chain.clone(),
            first,
            seq: head.seq,
            hash: String::from_utf8_lossy(&head.hash).into_owned(),
            time: Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default(),
            key: signer.public_key(),
            signature: String::new(),
        };
        checkpoint.signature = signer.sign(&checkpoint.message());
        checkpoint
    }

    /// Whether the signature holds, and is by the key that the chain is named after.
    pub fn is_authentic(&self) -> bool {
        signing::is_valid(&self.chain, &self.key, &self.message(), &self.signature)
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

//! A chain's Ed25519 key. The chain is named after it, so a signed statement needs no other key to be checked.

use std::io;

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use data_encoding::HEXLOWER;

use crate::chain;

const CHAIN_ID_DIGITS: usize = 16;

pub(crate) struct Signer {
    pair: Ed25519KeyPair,
    pub chain: String,
}

impl Signer {
    pub fn from_seed(seed: &[u8]) -> Option<Self> {
        let pair = Ed25519KeyPair::from_seed_unchecked(seed).ok()?;
        Some(Self { chain: chain_of(pair.public_key().as_ref()), pair })
    }

    /// In hex.
    pub fn public_key(&self) -> String {
        HEXLOWER.encode(self.pair.public_key().as_ref())
    }

    /// The signature, in hex.
    pub fn sign(&self, message: &str) -> String {
        HEXLOWER.encode(self.pair.sign(message.as_bytes()).as_ref())
    }
}

/// Whether `signature` is that of `message` by `key`, and `chain` is named after that key.
pub(crate) fn is_valid(chain: &str, key: &str, message: &str, signature: &str) -> bool {
    let (Ok(key), Ok(signature)) = (HEXLOWER.decode(key.as_bytes()), HEXLOWER.decode(signature.as_bytes())) else {
        return false;
    };
    chain_of(&key) == chain && UnparsedPublicKey::new(&ED25519, key).verify(message.as_bytes(), &signature).is_ok()
}

pub(crate) fn random_seed() -> io::Result<[u8; 32]> {
    let mut seed = [0; 32];
    aws_lc_rs::rand::fill(&mut seed).map_err(|_| io::Error::other("no source of randomness"))?;
    Ok(seed)
}

/// An id for a chain that nothing signs.
pub(crate) fn random_chain() -> io::Result<String> {
    Ok(chain_of(&random_seed()?))
}

fn chain_of(key: &[u8]) -> String {
    String::from_utf8_lossy(&chain::hash(key)[..CHAIN_ID_DIGITS]).into_owned()
}

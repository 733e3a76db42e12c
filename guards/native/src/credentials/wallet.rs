//! Private keys in the wallet import format of Bitcoin and its kin, which only a checksum tells from other base58.

use std::ops::Range;

use sha2::{Digest, Sha256};

use super::generic;
use crate::Finding;

const BASE58: &[u8; 58] = b"123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz";

/// The key that a whole run of token characters is.
#[inline]
pub fn in_run(text: &[u8], run: Range<usize>) -> Option<Finding> {
    // A version, 32 bytes of key, a flag in the longer form, and four of checksum.
    let length = match run.len() {
        51 => 37,
        52 => 38,
        _ => return None,
    };
    let mut bytes = [0u8; 38];
    for character in &text[run.clone()] {
        let mut carry = BASE58.iter().position(|digit| digit == character)?;
        for byte in bytes[..length].iter_mut().rev() {
            carry += usize::from(*byte) * 58;
            (*byte, carry) = (carry as u8, carry >> 8);
        }
    }
    let (payload, sum) = bytes[..length].split_at(length - 4);
    // A mistyped key of Bitcoin's is a key still.
    let is_bitcoin = payload[0] == 0x80 && (length == 37 || payload[33] == 1);
    let valid = Sha256::digest(Sha256::digest(payload))[..4] == *sum;
    (valid || is_bitcoin).then(|| generic("wallet-key", run, if valid { 1.0 } else { 0.8 }))
}

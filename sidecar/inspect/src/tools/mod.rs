//! Applies tool rules and integrity checks to the calls and definitions of any wire.

mod calls;
mod definitions;
mod seen;

pub use calls::{Call, Judged, judge_call, judge_model_calls, note, note_refused};
pub use definitions::judge_definitions;
pub use seen::SeenCalls;

use sha2::{Digest, Sha256};

/// The hex SHA-256 of some fields, each with its length so that no two lists read the same.
pub fn digest_of(fields: &[&[u8]]) -> String {
    let add = |hash: Sha256, field: &&[u8]| hash.chain_update((field.len() as u64).to_le_bytes()).chain_update(field);
    data_encoding::HEXLOWER.encode(&fields.iter().fold(Sha256::new(), add).finalize())
}

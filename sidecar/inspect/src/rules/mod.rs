//! Applies the egress rules, and the tool rules and integrity checks, to the traffic of any wire.

pub mod approval;
mod calls;
mod definitions;
pub mod egress;
mod hosted;
pub mod login;
pub mod models;
mod provenance;
mod seen;

pub use calls::{Call, Evaluator, Fate, note_refused, note_unjudged, refuse_call};
pub use definitions::{check_integrity, hide_denied_tools};
pub use hosted::confine_hosted_tools;
pub use seen::{Seen, SeenCalls};

use sha2::{Digest, Sha256};

/// The hex SHA-256 of some fields, each with its length so that no two lists read the same.
pub fn digest_of(fields: &[&[u8]]) -> String {
    let add = |hash: Sha256, field: &&[u8]| hash.chain_update((field.len() as u64).to_le_bytes()).chain_update(field);
    data_encoding::HEXLOWER.encode(&fields.iter().fold(Sha256::new(), add).finalize())
}

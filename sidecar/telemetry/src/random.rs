//! Ids for decisions.

use std::hash::{BuildHasher, RandomState};

/// A non-zero id that will not collide with others. Not for keys.
pub fn random_id() -> u64 {
    RandomState::new().hash_one(()).max(1)
}

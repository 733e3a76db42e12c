//! What admission and the sidecar agree on about the sidecar's memory.

/// How much of a sidecar's memory limit its policies may take. Two sets are alive while one replaces the other.
pub fn policy_share(limit: usize) -> usize {
    limit / 4
}

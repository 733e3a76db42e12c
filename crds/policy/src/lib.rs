//! outrider-policy

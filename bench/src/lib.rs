//! outrider-bench

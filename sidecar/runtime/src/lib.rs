//! outrider-runtime

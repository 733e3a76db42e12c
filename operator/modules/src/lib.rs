//! outrider-modules

//! outrider-inspect

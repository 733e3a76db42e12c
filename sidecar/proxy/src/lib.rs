//! outrider

//! outrider-control

//! outrider-audit

//! outrider-api

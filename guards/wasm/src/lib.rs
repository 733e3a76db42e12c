//! outrider-wasm

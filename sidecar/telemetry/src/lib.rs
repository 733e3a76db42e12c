//! outrider-telemetry

//! Where the accepted definitions of tools are kept: with the operator, or in the state folder.

mod file;
mod operator;

pub use file::{Change, FilePin, PinFile, PinFileError};
pub(crate) use operator::OperatorPins;

/// The most pins that a sidecar makes by itself. A server could otherwise invent tool names until memory ran out.
const MAX_PINS: usize = 10_000;

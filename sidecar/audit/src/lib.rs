//! The audit log: one hash-chained JSON line for each decision, signed checkpoints, and the means to verify both.

mod chain;
mod checkpoint;
mod console;
mod files;
mod log;
mod record;
mod store;
mod verify;
mod writer;

pub use chain::VERSION;
pub use checkpoint::Checkpoint;
pub use console::Stream;
pub use files::verify_files;
pub use log::{Config, Log, Observer};
pub use record::{Finding, Kind, Record, ToolCall, Verdict};
pub use store::{OpenError, Rotation, checkpoints_of, rotated_set};
pub use verify::{Options, Place, Summary, Verifier, VerifyError};

//! The audit log: one hash-chained JSON line for each decision, signed checkpoints, and the means to verify both.

mod chain;
mod checkpoint;
mod config;
mod console;
mod files;
mod findings;
mod log;
mod queue;
mod record;
mod reprint;
mod signing;
mod store;
mod tail;
mod verify;
mod writer;

pub use chain::{Envelope, VERSION, lines};
pub use checkpoint::Checkpoint;
pub use config::{Config, Observer};
pub use console::Stream;
pub use files::verify_files;
pub use findings::findings_of;
pub use log::Log;
pub use record::{Action, Finding, Kind, Record, ToolCall, Verdict};
pub use store::{OpenError, Rotation, checkpoints_of, rotated_set};
pub use tail::Tail;
pub use verify::{Options, Part, Place, Summary, Verifier, VerifyError};

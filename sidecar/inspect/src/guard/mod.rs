//! The chain of guards: which ones apply, what they find in a text, and what is done about it.

mod chain;
mod clean;
mod find;
mod judge;
mod pass;
mod redact;
mod select;
mod spans;

pub use chain::{Group, Subject, connection, consult};
pub use clean::CleanTexts;
pub use find::{Pattern, Treatment};
pub use judge::{Judge, Restore, Spot, guard_finding};
pub use pass::{Passed, gate, pass};
pub use select::Selection;

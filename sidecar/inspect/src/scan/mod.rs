//! The chain of guards: which ones apply, what they find in a text, and what is done about it.

mod clean;
mod external;
mod find;
mod logins;
mod place;
mod records;
mod redaction;
mod replace;
mod resumable;
mod scanner;
mod select;
mod spans;
mod subjects;
mod task;
mod walk;

pub use clean::CleanTexts;
pub use external::{Chain, Group, Shown, connection};
pub use find::{Pattern, Treatment};
pub use resumable::Resumable;
pub use scanner::{Scanner, Spot, guard_finding};
pub use select::{Party, Selection};
pub use subjects::Subjects;
pub use task::Scan;
pub use walk::gate;

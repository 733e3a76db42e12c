//! The chain of guards: which ones apply, what they find in a text, and what is done about it.

mod detect;
mod external;
mod find;
mod gate;
mod history;
mod logins;
mod passages;
mod place;
mod records;
mod redaction;
mod remote;
mod replace;
mod resumable;
mod scanner;
mod select;
mod spans;
mod subjects;
mod tag;
mod task;
mod treatment;
mod walk;

pub use detect::{DetectionCache, Recurs};
pub use external::{Chain, FAILURE, Group, Shown, connection};
pub use find::{Pattern, Treatment};
pub use gate::{Gate, gate};
pub use history::HistoryCache;
pub use passages::flagged_passages;
pub use remote::{Outage, RemoteCache};
pub use resumable::Resumable;
pub use scanner::{Scanner, Spot, guard_finding};
pub use select::{Party, Selection};
pub use subjects::Subjects;
pub use tag::Tagger;
pub use task::Scan;

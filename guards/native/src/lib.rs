//! Finds credentials, personal data and injected instructions in bytes. It knows no policy and does no I/O.
//!
//! Escapes and Unicode are folded away (`fold`), and one pass sorts the bytes into classes (`classify`).
//! Each detector then confirms its own candidates, and `layers` repeats all this on whatever
//! decoding uncovers.

mod bytes;
mod classify;
mod credentials;
mod custom;
mod decode;
mod finding;
mod fold;
mod injection;
mod job;
pub mod known;
mod layers;
mod pii;
mod rewrite;
mod scanner;
mod stream;

#[doc(hidden)]
pub use classify::Path;
pub use credentials::credential_rule_names;
pub use credentials::examples::{Example, credential_examples, fill_template};
pub use custom::{PatternError, check_pattern};
pub use finding::{Context, Finding, Kind, PiiType, Sensitivity, Source, Wanted};
#[doc(hidden)]
pub use injection::Passage;
pub use scanner::{STREAM_CONTEXT, Scanner, Scratch};

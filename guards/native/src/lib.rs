//! Finds credentials, personal data and injected instructions in bytes. It knows no policy and does no I/O.
//!
//! What tools print around content is taken away (`printed`), escapes and Unicode are folded (`fold`), and one pass
//! sorts the bytes into classes (`classify`). Each detector then confirms its own candidates, and `layers` repeats all
//! this on whatever decoding uncovers.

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
mod mask;
mod noise;
mod pii;
mod printed;
mod rewrite;
mod runs;
mod scanner;
mod spaced_hex;
mod stand_ins;
mod stream;
mod strings;

#[doc(hidden)]
pub use classify::Path;
pub use credentials::examples::{Example, credential_examples, fill_template};
pub use credentials::logins::{is_providers_domain, unfinished_key};
pub use credentials::{credential_rule_names, is_secrets_name};
pub use custom::{PatternError, check_pattern};
pub use finding::{Context, Finding, Kind, PiiType, Sensitivity, Source, Wanted};
#[doc(hidden)]
pub use injection::Passage;
pub use pii::names_personal_data;
pub use printed::content_spans;
pub use scanner::{STREAM_CONTEXT, Scanner, Scratch};

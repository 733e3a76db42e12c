//! What a scan looks for, and how much deeper it may still go. Each layer of a text gets its own copy.

use crate::classify::Path;
use crate::custom::Patterns;
use crate::{Context, Wanted};

/// How many times base64, base32 and hex may be nested.
pub const MAX_DECODINGS: u8 = 4;
/// How many times escapes may be nested, outside and again inside each of those.
pub const MAX_FOLDS: u8 = 4;

/// What is left to do for one text.
#[derive(Clone, Copy)]
pub(crate) struct Job<'a> {
    pub wanted: Wanted,
    pub context: Context<'a>,
    pub custom: &'a Patterns,
    pub path: Path,
    /// How many layers of prefixes and escape sequences may still be taken away.
    pub strips: u8,
    pub folds: u8,
    pub decodings: u8,
    pub respell: bool,
    /// The text is a copy of a table with its rows set on lines.
    pub relaid: bool,
    /// The text is a copy with lines joined that may have been wrapped.
    pub unwrapped: bool,
    /// The text came out of base64, base32 or hex.
    pub decoded: bool,
    /// Another window of the same text follows.
    pub windowed: bool,
}

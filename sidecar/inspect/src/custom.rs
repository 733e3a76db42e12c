//! The seam for guards that users write. The WASM host implements it.

use std::ops::Range;
use std::sync::Arc;

use outrider_policy::{Phase, Ruling};

use crate::{BoxFuture, Destination};

/// A guard from outside this crate. It is never shown a known secret: each is replaced by a label first.
pub trait CustomGuard: Send + Sync {
    /// Judges the texts of one message that share a phase and a tool.
    fn judge<'a>(&'a self, input: GuardInput<'a>) -> BoxFuture<'a, Result<GuardOutput, GuardFailure>>;

    /// Judges a new connection. [`GuardOutput::Edits`] counts as a warning here.
    fn judge_connection<'a>(&'a self, destination: &'a Destination)
    -> BoxFuture<'a, Result<GuardOutput, GuardFailure>>;
}

/// What a [`CustomGuard`] is shown.
#[derive(Clone, Copy, Debug)]
pub struct GuardInput<'a> {
    /// The narrowest phase of these texts, such as `ToolResult` for a tool's result inside a model request.
    pub phase: Phase,
    pub destination: &'a Destination,
    /// The tool that is defined, called or answering, where it is known.
    pub tool: Option<&'a str>,
    /// The call's arguments as JSON text, in the `ToolCall` phase.
    pub arguments: Option<&'a str>,
    /// The strings of the message, with escapes decoded. Another thread can have them without a copy.
    pub texts: &'a Arc<[String]>,
}

/// A [`CustomGuard`]'s answer. The engine lowers it to what the guard's `action` permits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GuardOutput {
    Allow,
    Warn { reason: String },
    Deny { reason: String },
    Edits(Vec<TextEdit>),
}

/// Replaces a byte range of `texts[text]`. A range that is out of bounds, splits a character or overlaps another
/// counts as a failure of the guard.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TextEdit {
    pub text: usize,
    pub range: Range<usize>,
    pub replacement: String,
}

/// A guard trapped, ran out of time or memory, or answered too much. Its `failureMode` decides what follows.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct GuardFailure(pub String);

impl GuardFailure {
    /// An egress rule keeps a remote guard from its server.
    pub fn refused(Ruling { origin, reason, .. }: &Ruling) -> Self {
        Self(format!("its server may not be reached: {reason} (rule {} of {})", origin.rule, origin.policy))
    }
}

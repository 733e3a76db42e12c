//! Sizes past which inspection refuses. A refusal names the sidecar setting that raises the limit, if one does.

// These four are fixed. Each thing that they count takes a few bytes to write and many times that to judge.

/// Tool definitions, calls and results in one message, and lines beside the data of one event.
pub const MAX_PARTS: usize = 65_536;
/// Messages in one JSON-RPC batch.
pub const MAX_BATCH: usize = 8192;
/// Texts and calls that one event adds to, and calls that a stream has open at once.
pub const MAX_PIECES: usize = 2048;
/// Keys and values in the arguments of a call that tool rules judge.
pub const MAX_ARGUMENT_VALUES: usize = 131_072;

/// Limits on what is inspected. The sidecar fills them from the flags named here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// `--max-json-depth`: how deep arrays and objects may nest.
    pub max_json_depth: usize,
    /// `--max-event-bytes`: the largest single event or line of a stream, and the most that is held back for one
    /// streamed tool call.
    pub max_event_bytes: usize,
    /// `--max-vault-bytes`: memory for the tokenized values that must outlast their request. The least recently used go
    /// first.
    pub max_vault_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_json_depth: 512, max_event_bytes: 16 << 20, max_vault_bytes: 4 << 20 }
    }
}

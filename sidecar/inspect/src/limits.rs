//! Sizes past which inspection refuses. Each refusal names the sidecar setting that raises the limit.

/// Limits on what is inspected. The sidecar fills them from the flags named here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// `--max-json-depth`: how deep arrays and objects may nest.
    pub max_json_depth: usize,
    /// `--max-event-bytes`: the largest single event or line of a stream, and the most that is held back for one
    /// streamed tool call.
    pub max_event_bytes: usize,
    /// `--max-vault-bytes`: memory for tokenized PII and credentials. The least recently used go first.
    pub max_vault_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_json_depth: 512, max_event_bytes: 16 << 20, max_vault_bytes: 4 << 20 }
    }
}

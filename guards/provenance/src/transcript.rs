//! What has been said in a conversation, and by whom.

use std::collections::VecDeque;
use std::sync::Arc;

/// What an entry takes beside its text.
const ENTRY_BYTES: usize = 96;
/// A result follows its call closely.
const MAX_CALL_DISTANCE: usize = 512;

/// A call that a model has made.
#[derive(Debug)]
pub struct PastCall {
    /// Empty in an API that ties a result to its call by name.
    pub id: Box<[u8]>,
    pub name: String,
    /// JSON, or free text.
    pub arguments: String,
}

impl PastCall {
    pub(crate) fn parsed_arguments(&self) -> serde_json::Value {
        serde_json::from_str(&self.arguments).unwrap_or_else(|_| serde_json::json!({"input": self.arguments}))
    }

    pub fn bytes(&self) -> usize {
        ENTRY_BYTES + self.id.len() + self.name.len() + self.arguments.len()
    }
}

#[derive(Debug)]
pub(crate) struct ToolResult {
    pub tool: Option<String>,
    pub call: Option<Arc<PastCall>>,
    pub text: String,
}

#[derive(Clone, Debug)]
pub(crate) enum Entry {
    /// The user's or the system's.
    Trusted(Arc<String>),
    Attachment(Arc<String>),
    Call(Arc<PastCall>),
    Result(Arc<ToolResult>),
}

impl Entry {
    fn bytes(&self) -> usize {
        match self {
            Self::Trusted(text) | Self::Attachment(text) => ENTRY_BYTES + text.len(),
            Self::Call(call) => call.bytes(),
            Self::Result(result) => ENTRY_BYTES + result.text.len(),
        }
    }
}

/// A clone shares its texts.
#[derive(Clone, Debug, Default)]
pub struct Transcript {
    pub(crate) entries: VecDeque<Entry>,
    bytes: usize,
    has_results: bool,
    pub(crate) is_partial: bool,
}

impl Transcript {
    /// The rest of a conversation whose earlier turns are not at hand. Any value may come from those.
    pub fn partial() -> Self {
        Self { has_results: true, is_partial: true, ..Self::default() }
    }

    /// A result has been left out.
    pub fn note_omission(&mut self) {
        (self.has_results, self.is_partial) = (true, true);
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn has_results(&self) -> bool {
        self.has_results
    }

    /// What the user or the system prompt says.
    pub fn add_trusted(&mut self, text: String) {
        self.add(Entry::Trusted(text.into()));
    }

    pub fn add_attachment(&mut self, text: String) {
        self.add(Entry::Attachment(text.into()));
    }

    pub fn add_call(&mut self, call: Arc<PastCall>) {
        self.add(Entry::Call(call));
    }

    /// The latest call with this id, or else of this tool.
    pub fn call(&self, id: &[u8], tool: Option<&str>) -> Option<&Arc<PastCall>> {
        self.entries.iter().rev().take(MAX_CALL_DISTANCE).find_map(|entry| match entry {
            Entry::Call(call) if !id.is_empty() && *call.id == *id => Some(call),
            Entry::Call(call) if (id.is_empty() || call.id.is_empty()) && tool == Some(&call.name) => Some(call),
            _ => None,
        })
    }

    pub fn add_result(&mut self, id: &[u8], tool: Option<&str>, text: String) {
        let call = self.call(id, tool).cloned();
        let tool = call.as_ref().map(|call| call.name.as_str()).or(tool).map(Into::into);
        self.has_results = true;
        self.add(Entry::Result(ToolResult { tool, call, text }.into()));
    }

    fn add(&mut self, entry: Entry) {
        self.bytes += entry.bytes();
        self.entries.push_back(entry);
    }

    /// Forgets the oldest entries until the rest fit, the user's and the system's last.
    pub fn shrink_to(&mut self, bytes: usize) {
        for spares_trusted in [true, false] {
            self.entries.retain(|entry| {
                let stays = self.bytes <= bytes || (spares_trusted && matches!(entry, Entry::Trusted(_)));
                if !stays {
                    (self.bytes, self.is_partial) = (self.bytes - entry.bytes(), true);
                }
                stays
            });
        }
    }
}

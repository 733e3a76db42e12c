//! Calls that were allowed in a model's reply. When one comes again over MCP it is the same call: one approval, one count.

use std::time::{Duration, SystemTime};

use outrider_policy::bare_tool_name;

use crate::state::recent::Recent;

/// An agent runs a call soon after the model asks for it, unless it asks its own user first.
const LIFE: Duration = Duration::from_secs(15 * 60);
const MAX_CALLS: usize = 4096;
const MAX_ALIKE: usize = 64;

pub struct Seen {
    pub name: String,
    pub approver: Option<String>,
    pub at: SystemTime,
}

/// By the digest of their arguments.
pub struct SeenCalls(Recent<String, Vec<Seen>>);

impl Default for SeenCalls {
    fn default() -> Self {
        Self(Recent::new(MAX_CALLS))
    }
}

impl SeenCalls {
    pub fn add(&mut self, arguments: String, seen: Seen) {
        let mut alike = self.0.remove(&arguments).unwrap_or_default();
        if alike.len() == MAX_ALIKE {
            alike.remove(0);
        }
        alike.push(seen);
        let weight = alike.len();
        self.0.insert(arguments, alike, weight);
    }

    /// Uses up the model's call of this tool, whose name may have had a client's prefix.
    pub fn take(&mut self, arguments: &String, name: &str, now: SystemTime) -> Option<Seen> {
        let alike = self.0.get(arguments)?;
        alike.retain(|seen| now.duration_since(seen.at).unwrap_or_default() < LIFE);
        let at = alike.iter().position(|seen| seen.name == name || bare_tool_name(&seen.name) == name)?;
        Some(alike.remove(at))
    }
}

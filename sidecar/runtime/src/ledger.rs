//! Keeps what the token budgets have spent in the state folder, so that a restart forgives nothing.

use std::io;
use std::path::Path;

use outrider_inspect::Memory;
use outrider_policy::TokenLedger;

const FILE: &str = "tokens.json";

pub(crate) fn read(state_dir: &Path) -> TokenLedger {
    let stored = std::fs::read(state_dir.join(FILE)).and_then(|json| Ok(serde_json::from_slice(&json)?));
    stored.unwrap_or_else(|error| {
        if error.kind() != io::ErrorKind::NotFound {
            tracing::error!(%error, "{FILE} cannot be read, so the token budgets start afresh");
        }
        TokenLedger::default()
    })
}

/// Does nothing unless tokens have been charged since the last call.
pub(crate) fn save(memory: &Memory, state_dir: &Path) {
    memory.save_tokens(|ledger| {
        let json = serde_json::to_vec(ledger).unwrap_or_default();
        if let Err(error) = crate::state::replace(&state_dir.join(FILE), &json) {
            tracing::error!(%error, "{FILE} cannot be written, so a restart would forgive the latest tokens");
        }
    });
}

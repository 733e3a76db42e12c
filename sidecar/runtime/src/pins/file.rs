//! Pins with no cluster: `pins.json` in the state folder, shared by every process that uses the folder.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use outrider_inspect::{PinState, ToolDefinition};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::MAX_PINS;
use crate::stamp::{Stamp, stamp};

/// By server, then tool.
type Pins = BTreeMap<String, BTreeMap<String, FilePin>>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FilePin {
    pub digest: String,
    pub definition: String,
    /// The latest definition seen that differs, until a person accepts it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed: Option<Change>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub digest: String,
    pub definition: String,
}

#[derive(Debug, thiserror::Error)]
pub enum PinFileError {
    #[error("{}: {error}", path.display())]
    Io { path: PathBuf, error: io::Error },
    #[error("tool {tool:?} of {server:?} has no change waiting; `outrider pins list` shows those that have")]
    Unchanged { server: String, tool: String },
}

pub struct PinFile {
    path: PathBuf,
    cache: Mutex<(Option<Stamp>, Pins)>,
}

impl PinFile {
    pub fn new(state_dir: &Path) -> Self {
        Self { path: state_dir.join("pins.json"), cache: Mutex::default() }
    }

    /// Every pin, by server and then tool.
    pub fn list(&self) -> Result<BTreeMap<String, BTreeMap<String, FilePin>>, PinFileError> {
        match fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Pins::new()),
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)).map_err(|error| self.failed(error)),
        }
    }

    /// Makes the changed definition the pin. Running processes follow at the next tool list.
    pub fn accept(&self, server: &str, tool: &str) -> Result<(), PinFileError> {
        let accepted = self.edit(|pins| {
            let pin = pins.get_mut(server)?.get_mut(tool)?;
            let Change { digest, definition } = pin.changed.take()?;
            *pin = FilePin { digest, definition, changed: None };
            Some(())
        })?;
        accepted.ok_or_else(|| PinFileError::Unchanged { server: server.to_owned(), tool: tool.to_owned() })
    }

    pub(crate) fn check(&self, server: &str, tools: &[ToolDefinition]) -> Vec<PinState> {
        self.try_check(server, tools).unwrap_or_else(|error| {
            tracing::error!(%error, "cannot use the tool pins");
            vec![PinState::Unavailable; tools.len()]
        })
    }

    fn try_check(&self, server: &str, tools: &[ToolDefinition]) -> Result<Vec<PinState>, PinFileError> {
        let mut cache = self.cache.lock();
        let current = stamp(&self.path);
        if cache.0 != current {
            *cache = (current, self.list()?);
        }
        let known = |tool: &ToolDefinition| match cache.1.get(server)?.get(&tool.name)? {
            pin if pin.digest == tool.digest => Some(PinState::Matches),
            pin => (pin.changed.as_ref()?.digest == tool.digest).then_some(PinState::Changed),
        };
        if let Some(states) = tools.iter().map(known).collect() {
            return Ok(states);
        }
        self.edit(|pins| tools.iter().map(|tool| sight(pins, server, tool)).collect())
    }

    fn edit<T>(&self, change: impl FnOnce(&mut Pins) -> T) -> Result<T, PinFileError> {
        let lock = File::create(self.path.with_extension("lock")).map_err(|error| self.failed(error))?;
        lock.lock().map_err(|error| self.failed(error))?;
        let mut pins = self.list()?;
        let outcome = change(&mut pins);
        let json = serde_json::to_vec_pretty(&pins).map_err(io::Error::from);
        json.and_then(|json| crate::state::replace(&self.path, &json)).map_err(|error| self.failed(error))?;
        Ok(outcome)
    }

    fn failed(&self, error: io::Error) -> PinFileError {
        PinFileError::Io { path: self.path.clone(), error }
    }
}

fn sight(pins: &mut Pins, server: &str, tool: &ToolDefinition) -> PinState {
    let (digest, definition) = (tool.digest.clone(), tool.definition.clone());
    if let Some(pin) = pins.get_mut(server).and_then(|tools| tools.get_mut(&tool.name)) {
        if pin.digest == digest {
            return PinState::Matches;
        }
        pin.changed = Some(Change { digest, definition });
        return PinState::Changed;
    }
    if pins.values().map(BTreeMap::len).sum::<usize>() >= MAX_PINS {
        return PinState::Unavailable;
    }
    let pin = FilePin { digest, definition, changed: None };
    pins.entry(server.to_owned()).or_default().insert(tool.name.clone(), pin);
    PinState::Matches
}

//! The values of Secrets: where they are, how a change is noticed, and what they were before.

mod events;
mod folders;
mod history;

use std::sync::Arc;

use outrider_inspect::SecretValues;

pub(crate) use self::events::FolderEvents;
pub(crate) use self::folders::SecretFolders;
pub(crate) use self::history::History;
use crate::LoadError;
use crate::stamp::Stamp;

pub(crate) struct SecretStore {
    folders: SecretFolders,
    history: History,
    /// Of the files as they were before the last read.
    stamps: Vec<Option<Stamp>>,
    pub values: Arc<SecretValues>,
}

impl SecretStore {
    pub fn new(folders: SecretFolders, history: History) -> Result<Self, LoadError> {
        let mut store = Self { stamps: folders.stamp(), folders, history, values: Arc::default() };
        store.values = Arc::new(store.read()?);
        Ok(store)
    }

    /// Says whether a value changed.
    pub fn refresh(&mut self, events: &FolderEvents) -> bool {
        // Two writes within one tick of the clock can leave the same stamp, and some file systems give no events.
        let had_events = events.take();
        let stamps = self.folders.stamp();
        if !had_events && stamps == self.stamps {
            return false;
        }
        events.watch(&self.folders);
        self.stamps = stamps;
        match self.read() {
            Ok(values) if values == *self.values => false,
            Ok(values) => {
                self.values = Arc::new(values);
                true
            }
            Err(error) => {
                tracing::error!(%error, "the Secrets' earlier values stay in force");
                false
            }
        }
    }

    fn read(&mut self) -> Result<SecretValues, LoadError> {
        let mut values = self.folders.read()?;
        self.history.record(&values.named);
        values.former = self.history.former(|secret| self.folders.is_of_pod(secret));
        Ok(values)
    }
}

//! Keeps the sidecars' audit records in an object store, and searches them.
//!
//! A batch is answered once it is in the **journal**, which has one small object for all that came in a second. Now and
//! then the journal is **sealed** into large objects for each namespace. One process writes a store, so it knows every
//! object without listing them for each search.

mod catalog;
mod chains;
mod journal;
mod matching;
mod seal;
mod search;
#[doc(hidden)]
pub mod segment;
mod store;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use self::catalog::Catalog;
pub use self::catalog::Retention;
use self::journal::{Journal, Waiting};
pub use self::segment::{Owner, SegmentError};
pub use self::store::{Store, StoreError};

/// How often the store is tried while nothing is written to it, and while it fails.
const PROBE_PAUSES: (Duration, Duration) = (Duration::from_secs(60), Duration::from_secs(3));
const SWEEP_PAUSE: Duration = Duration::from_secs(3600);

#[derive(Debug, thiserror::Error)]
pub enum AppendError {
    #[error(transparent)]
    Malformed(#[from] SegmentError),
    #[error("the archive cannot write to its store")]
    Unavailable,
}

pub struct Archive {
    store: Store,
    retention: Retention,
    state: Mutex<State>,
    /// A batch waits, and one that must not wait for others.
    has_batch: Notify,
    has_last_batch: Notify,
    is_full: Notify,
    /// Held while the journal is sealed or objects are removed.
    upkeep: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    catalog: Catalog,
    journal: Journal,
    waiting: Vec<Waiting>,
    is_failing: bool,
    /// The time in the name of the newest object.
    stamp: i64,
}

impl State {
    /// Unix milliseconds that never repeat or go back, so that names sort in the order of writing.
    fn next_stamp(&mut self) -> i64 {
        self.stamp = now().max(self.stamp + 1);
        self.stamp
    }
}

fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

impl Archive {
    /// Lists the store, and reads what an earlier process left in the journal.
    pub async fn open(store: Store, retention: Retention) -> Result<Arc<Self>, StoreError> {
        let (catalog, journal) = (Catalog::load(&store).await?, Journal::load(&store).await?);
        let stamp = catalog.newest().max(journal.newest());
        let state = State { catalog, journal, stamp, ..State::default() }.into();
        let (has_batch, has_last_batch, is_full, upkeep) = Default::default();
        Ok(Arc::new(Self { store, retention, state, has_batch, has_last_batch, is_full, upkeep }))
    }

    /// Whether the last write succeeded, and there is room for the next.
    pub fn is_healthy(&self) -> bool {
        let state = self.state.lock();
        !state.is_failing && state.journal.has_room()
    }

    /// Writes the journal, seals it and applies the retention, for ever.
    pub async fn run(&self) {
        let sealing = async {
            loop {
                let outcome = async { self.seal_if_due().await.and(self.expire().await) }.await;
                let pause = match outcome {
                    Ok(()) => SWEEP_PAUSE / 6,
                    Err(error) => {
                        tracing::warn!(%error, "cannot seal the journal or apply the retention");
                        tokio::time::sleep(PROBE_PAUSES.1).await;
                        Duration::ZERO
                    }
                };
                let _ = tokio::time::timeout(pause, self.is_full.notified()).await;
            }
        };
        tokio::join!(self.write_journal(), sealing);
    }

    async fn seal_if_due(&self) -> Result<(), StoreError> {
        let is_due = self.state.lock().journal.is_due(now() - SWEEP_PAUSE.as_millis() as i64);
        if is_due { self.seal().await } else { Ok(()) }
    }

    /// Removes what the retention no longer keeps.
    pub async fn expire(&self) -> Result<(), StoreError> {
        let _alone = self.upkeep.lock().await;
        let expired = self.state.lock().catalog.expired(self.retention, now());
        self.store.delete(expired.iter().map(catalog::Object::name).collect()).await?;
        self.state.lock().catalog.remove(&expired);
        Ok(())
    }

    fn note_write<T>(&self, outcome: &Result<T, StoreError>) {
        match (std::mem::replace(&mut self.state.lock().is_failing, outcome.is_err()), outcome) {
            (false, Err(error)) => {
                tracing::error!(%error, "cannot write to the store; sidecars keep their records meanwhile")
            }
            (true, Ok(_)) => tracing::info!("the store is being written again"),
            _ => {}
        }
    }
}

//! Takes batches in. Those that wait together share one write, and stay in memory until they are sealed.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::segment::{Owner, Segment, pack, unpack};
use crate::{AppendError, Archive, PROBE_PAUSES, Store, StoreError};

const FOLDER: &str = "journal";
/// A bucket charges for each write.
const PAUSE: Duration = Duration::from_secs(1);
/// The journal is sealed when it takes this much memory, or has this many objects to read at a start.
const SEAL_BYTES: usize = 24 << 20;
const SEAL_OBJECTS: usize = 1800;
/// What a segment takes beside its records.
const SEGMENT_BYTES: usize = 1024;
const CONCURRENT_READS: usize = 32;

pub(crate) struct Waiting {
    segment: Segment,
    stored: oneshot::Sender<()>,
}

/// One object of the journal.
pub(crate) struct Entry {
    pub stamp: i64,
    pub segments: Vec<Segment>,
}

impl Entry {
    pub fn name(&self) -> String {
        name(self.stamp)
    }

    fn bytes(&self) -> usize {
        self.segments.iter().map(|segment| SEGMENT_BYTES + segment.records.len()).sum()
    }
}

fn name(stamp: i64) -> String {
    format!("{FOLDER}/{stamp}.jsonl.zst")
}

/// Oldest first.
#[derive(Default)]
pub(crate) struct Journal {
    pub entries: Vec<Arc<Entry>>,
    bytes: usize,
}

impl Journal {
    pub async fn load(store: &Store) -> Result<Self, StoreError> {
        let stamp = |(name, _): (String, u64)| {
            name.strip_prefix(FOLDER)?.strip_prefix('/')?.strip_suffix(".jsonl.zst")?.parse().ok()
        };
        let mut stamps: Vec<i64> = store.list(FOLDER).await?.into_iter().filter_map(stamp).collect();
        stamps.sort_unstable();
        let objects =
            stream::iter(stamps).map(async |stamp| store.get(&name(stamp)).await.map(|object| (stamp, object)));
        let (mut objects, mut journal) = (objects.buffered(CONCURRENT_READS), Self::default());
        while let Some((stamp, object)) = objects.try_next().await? {
            match unpack(&object.unwrap_or_default()) {
                Ok(segments) => journal.push(Entry { stamp, segments }),
                Err(error) => tracing::error!(object = name(stamp), %error, "an object of the journal is left out"),
            }
        }
        Ok(journal)
    }

    pub fn newest(&self) -> i64 {
        self.entries.last().map_or(0, |entry| entry.stamp)
    }

    fn push(&mut self, entry: Entry) {
        self.bytes += entry.bytes();
        self.entries.push(entry.into());
    }

    pub fn remove_first(&mut self, count: usize) {
        self.bytes -= self.entries.drain(..count).map(|entry| entry.bytes()).sum::<usize>();
    }

    pub fn is_due(&self, oldest: i64) -> bool {
        self.bytes >= SEAL_BYTES
            || self.entries.len() >= SEAL_OBJECTS
            || self.entries.first().is_some_and(|it| it.stamp < oldest)
    }

    /// False if sealing has fallen behind.
    pub fn has_room(&self) -> bool {
        self.bytes < 2 * SEAL_BYTES
    }
}

impl Archive {
    /// Returns once the batch is stored. The `last` of a pod that is stopping waits for no others.
    pub async fn append(&self, owner: Owner, batch: &[u8], last: bool) -> Result<(), AppendError> {
        let (segment, (stored, outcome)) = (Segment::from_batch(owner, batch)?, oneshot::channel());
        if !self.is_healthy() {
            return Err(AppendError::Unavailable);
        }
        self.state.lock().waiting.push(Waiting { segment, stored });
        self.has_batch.notify_one();
        if last {
            self.has_last_batch.notify_one();
        }
        outcome.await.map_err(|_| AppendError::Unavailable)
    }

    pub(crate) async fn write_journal(&self) {
        loop {
            let pause = if self.state.lock().is_failing { PROBE_PAUSES.1 } else { PROBE_PAUSES.0 };
            if timeout(pause, self.has_batch.notified()).await.is_err() {
                self.note_write(&self.store.put("probe", Vec::new()).await);
                continue;
            }
            let (waiting, stamp) = {
                let mut state = self.state.lock();
                (std::mem::take(&mut state.waiting), state.next_stamp())
            };
            if !waiting.is_empty() {
                self.note_write(&self.write_entry(waiting, stamp).await);
                let _ = timeout(PAUSE, self.has_last_batch.notified()).await;
            }
        }
    }

    async fn write_entry(&self, waiting: Vec<Waiting>, stamp: i64) -> Result<(), StoreError> {
        let (segments, stored): (Vec<_>, Vec<_>) = waiting.into_iter().map(|it| (it.segment, it.stored)).unzip();
        let mut lines = Vec::new();
        for Segment { header, records } in &segments {
            header.write(&mut lines);
            lines.extend_from_slice(records);
        }
        let object = tokio::task::spawn_blocking(move || pack(&lines)).await.map_err(std::io::Error::other)??;
        self.store.put(&name(stamp), object).await?;
        let journal = &mut self.state.lock().journal;
        journal.push(Entry { stamp, segments });
        if journal.is_due(0) {
            self.is_full.notify_one();
        }
        stored.into_iter().for_each(|stored| stored.send(()).unwrap_or_default());
        Ok(())
    }
}

//! The handle that requests record through. Recording only serialises into a buffer; a thread does the rest.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use serde::Serialize;

use crate::checkpoint::Checkpoint;
use crate::console::Stream;
use crate::record::{Record, Verdict};
use crate::store::{OpenError, Rotation};
use crate::writer::Writer;

/// The most that waits at each stage while a disk or pipe is stuck.
pub(crate) const BACKLOG_LIMIT: usize = 1 << 20;
/// A queue of this size is written without waiting for more.
const BATCH: usize = 128 << 10;

/// Is told of what the log writes, on the log's thread; must not block.
pub trait Observer: Send {
    /// A line whose verdict is not Allow, without its newline.
    fn finding(&self, line: &[u8]);
    fn checkpoint(&self, checkpoint: &Checkpoint);
}

pub struct Config {
    /// The current file, such as `DIR/audit.jsonl`. With none, records are only printed.
    pub file: Option<PathBuf>,
    pub rotation: Rotation,
    pub print: Option<Stream>,
    /// Whether a stuck `print` stream counts as being unable to write. If not, that stream just misses records.
    pub print_required: bool,
    pub checkpoint_interval: Duration,
    pub observer: Option<Box<dyn Observer>>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            file: None,
            rotation: Rotation { max_bytes: 16 << 20, keep: 3 },
            print: None,
            print_required: false,
            checkpoint_interval: Duration::from_secs(5),
            observer: None,
        }
    }
}

pub struct Log {
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Default)]
pub(crate) struct Shared {
    pub queue: Mutex<Queue>,
    pub wake: Condvar,
    /// The last write failed.
    pub failing: AtomicBool,
    /// The writer has stopped emptying the queue.
    pub congested: AtomicBool,
    pub lost: AtomicU64,
}

#[derive(Default)]
pub(crate) struct Queue {
    /// One record a line, each after a byte that says whether it is a finding.
    pub records: Vec<u8>,
    /// The writer sleeps until it is woken, instead of coming back by itself shortly.
    pub idle: bool,
    pub urgent: bool,
    pub closed: bool,
}

impl Log {
    /// Continues the chain in `config.file`, or starts one.
    pub fn open(config: Config) -> Result<Self, OpenError> {
        let shared = Arc::new(Shared::default());
        let path = config.file.clone().unwrap_or_default();
        let writer = Writer::new(config, shared.clone())?;
        let thread = std::thread::Builder::new().name("audit".into()).spawn(move || writer.run());
        Ok(Self { shared, thread: Mutex::new(Some(thread.map_err(|error| OpenError::Io { path, error })?)) })
    }

    /// Queues a record. Never waits for a disk or a pipe.
    pub fn record<S: Serialize>(&self, record: &Record<S>) {
        let mut queue = self.shared.queue.lock();
        let start = queue.records.len();
        if start >= 2 * BACKLOG_LIMIT || queue.closed {
            self.shared.lost.fetch_add(1, Relaxed);
            return;
        }
        queue.records.push(u8::from(record.verdict != Verdict::Allow));
        if serde_json::to_writer(&mut queue.records, record).is_err() {
            queue.records.truncate(start);
            self.shared.lost.fetch_add(1, Relaxed);
            return;
        }
        queue.records.push(b'\n');
        if start >= BACKLOG_LIMIT {
            self.shared.congested.store(true, Relaxed);
        }
        if !queue.urgent && (queue.idle || record.verdict == Verdict::Block || start >= BATCH) {
            queue.urgent = true;
            drop(queue);
            self.shared.wake.notify_one();
        }
    }

    /// False while records cannot be written.
    pub fn healthy(&self) -> bool {
        !self.shared.failing.load(Relaxed) && !self.shared.congested.load(Relaxed)
    }

    /// How many records were dropped because the backlog was full.
    pub fn lost(&self) -> u64 {
        self.shared.lost.load(Relaxed)
    }

    /// Writes what is queued and a last checkpoint.
    pub fn close(&self) {
        self.shared.queue.lock().closed = true;
        self.shared.wake.notify_one();
        if let Some(thread) = self.thread.lock().take() {
            let _ = thread.join();
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.close();
    }
}

/// Empties a buffer, and gives back what a burst made it take.
pub(crate) fn recycle(buffer: &mut Vec<u8>) {
    buffer.clear();
    buffer.shrink_to(4 * BATCH);
}

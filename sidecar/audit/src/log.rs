//! The handle that requests record through. Recording only serialises into a buffer; a thread does the rest.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use serde::Serialize;

use crate::config::Config;
use crate::queue::{BACKLOG_LIMIT, BATCH, COPIED, OBSERVED, Shared};
use crate::record::{Kind, Record, Verdict};
use crate::store::OpenError;
use crate::writer::Writer;

pub struct Log {
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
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
        queue.records.push(routing(record));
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

    /// Has the records so far written at once, and returns when a kill could no longer lose them, or when the log is
    /// not [healthy](Self::healthy).
    pub async fn flush(&self) {
        let batch = {
            let mut queue = self.shared.queue.lock();
            let is_queued = !queue.records.is_empty();
            queue.urgent |= is_queued;
            queue.taken + u64::from(is_queued)
        };
        if self.healthy() {
            self.shared.wake.notify_one();
        }
        std::future::poll_fn(|context| {
            let mut queue = self.shared.queue.lock();
            if queue.finished >= batch || !self.healthy() {
                return Poll::Ready(());
            }
            if !queue.waiting.last().is_some_and(|waker| waker.will_wake(context.waker())) {
                queue.waiting.push(context.waker().clone());
            }
            Poll::Pending
        })
        .await;
    }

    /// For a caller whose [`flush`](Self::flush) took too long: the log is unhealthy until its thread moves again.
    pub fn note_stall(&self) {
        let queue = self.shared.queue.lock();
        if queue.finished < queue.taken || !queue.records.is_empty() {
            self.shared.congested.store(true, Relaxed);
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

fn routing<S>(record: &Record<S>) -> u8 {
    let only_repeats = record.continues && record.findings.is_empty();
    let observed = record.verdict != Verdict::Allow && !only_repeats;
    let was_approved = record.approver.is_some() && (!record.continues || !record.tools.is_empty());
    let was_blocked = record.verdict == Verdict::Block && !only_repeats;
    let copied =
        !record.findings.is_empty() || was_blocked || was_approved || matches!(record.kind, Kind::Policy | Kind::Lost);
    (u8::from(observed) * OBSERVED) | (u8::from(copied) * COPIED)
}

impl Drop for Log {
    fn drop(&mut self) {
        self.close();
    }
}

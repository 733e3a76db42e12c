//! The log's thread: chains what was queued, writes it in batches, and signs checkpoints.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::chain::Head;
use crate::config::{Config, Observer};
use crate::console::{Console, Stream};
use crate::findings::Findings;
use crate::queue::{BACKLOG_LIMIT, COPIED, OBSERVED, Shared, recycle};
use crate::record::{Kind, Record, Verdict};
use crate::reprint::Bookmark;
use crate::signing::random_chain;
use crate::store::{OpenError, Store};

/// After a write, records gather for this long. A kill can lose those, unless a flush has cut it short.
const LINGER: Duration = Duration::from_millis(25);
const RETRY: Duration = Duration::from_millis(250);
/// How long a log that is closing waits for its last records to be printed.
const PRINT_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Writer {
    shared: Arc<Shared>,
    store: Option<Store>,
    findings: Option<Findings>,
    console: Option<Arc<Console>>,
    print_required: bool,
    observer: Option<Box<dyn Observer>>,
    chain: String,
    head: Head,
    /// Chained, and not yet in the file.
    unwritten: Vec<u8>,
    reported_lost: u64,
    checkpoint_interval: Duration,
    /// The record that the last checkpoint covers.
    signed: u64,
    /// When the last checkpoint was begun.
    signed_at: Instant,
    /// On a thread of its own, since the queue would fill while a slow disk syncs.
    syncing: Option<JoinHandle<Synced>>,
}

/// The last records that would survive a power cut.
struct Synced {
    log: Head,
    findings: Option<Head>,
}

impl Writer {
    pub fn new(config: Config, shared: Arc<Shared>) -> Result<Self, OpenError> {
        let failed = |error| OpenError::Io { path: config.file.clone().unwrap_or_default(), error };
        let store = config.file.as_deref().map(|path| Store::open(path, config.rotation)).transpose()?;
        let findings = config.file.as_deref().map(|path| Findings::open(path, config.rotation)).transpose()?;
        let (chain, head) = match &store {
            Some(store) => (store.signer.chain.clone(), store.head),
            None => (random_chain().map_err(failed)?, Head::EMPTY),
        };
        let console = start_console(config.print, store.as_ref()).map_err(failed)?;
        let mut writer = Self {
            shared,
            store,
            findings,
            console,
            print_required: config.print_required,
            observer: config.observer,
            chain,
            head,
            unwritten: Vec::new(),
            reported_lost: 0,
            checkpoint_interval: config.checkpoint_interval,
            signed: head.seq,
            signed_at: Instant::now(),
            syncing: None,
        };
        writer.checkpoint(&Synced { log: head, findings: None });
        Ok(writer)
    }

    pub fn run(mut self) {
        let mut batch = Vec::new();
        let mut busy = false;
        loop {
            let closed = self.take(&mut batch, busy || self.syncing.is_some());
            busy = !batch.is_empty();
            let mut outcome = self.write(&batch);
            // Losses are told of at once, since no later record may come to do it.
            if outcome.is_ok() && self.shared.lost.load(Relaxed) > self.reported_lost {
                outcome = self.write(&[]);
            }
            self.set_health(outcome);
            self.finish_batch();
            recycle(&mut batch);
            if closed {
                break;
            }
            self.advance_checkpoint();
        }
        if let Some(syncing) = self.syncing.take() {
            let _ = syncing.join();
        }
        if self.unsigned()
            && let Some(sync) = self.syncer()
        {
            self.checkpoint(&sync());
        }
        if let Some(console) = &self.console {
            console.close(PRINT_TIMEOUT);
        }
    }

    /// Waits for the next batch, and says whether it is the last.
    fn take(&self, batch: &mut Vec<u8>, busy: bool) -> bool {
        let failing = self.shared.failing.load(Relaxed);
        let mut queue = self.shared.queue.lock();
        if failing {
            // Every request is being refused and recorded; that must not become a retry per request.
            queue.urgent = true;
            self.shared.wake.wait_while_for(&mut queue, |queue| !queue.closed, RETRY);
        } else if !queue.urgent && !queue.closed {
            queue.idle = !busy && queue.records.is_empty();
            if !queue.idle {
                self.shared.wake.wait_for(&mut queue, LINGER);
            } else if self.unsigned() {
                self.shared.wake.wait_until(&mut queue, self.signed_at + self.checkpoint_interval);
            } else {
                self.shared.wake.wait(&mut queue);
            }
        }
        queue.idle = false;
        queue.urgent = false;
        std::mem::swap(batch, &mut queue.records);
        queue.taken += 1;
        self.shared.congested.store(false, Relaxed);
        queue.closed
    }

    fn finish_batch(&self) {
        let mut queue = self.shared.queue.lock();
        queue.finished = queue.taken;
        let waiting = std::mem::take(&mut queue.waiting);
        drop(queue);
        waiting.into_iter().for_each(Waker::wake);
    }

    fn write(&mut self, batch: &[u8]) -> io::Result<()> {
        let printing = self.console.as_ref().is_none_or(|console| console.has_room());
        let stuck = self.print_required && self.console.as_ref().is_some_and(|console| !console.keeps_up());
        let start = self.unwritten.len();
        // Records are dropped before they are chained, so the chain stays whole and says itself what it lacks.
        if (self.print_required && !printing) || start >= BACKLOG_LIMIT {
            self.shared.lost.fetch_add(memchr::memchr_iter(b'\n', batch).count() as u64, Relaxed);
        } else {
            self.report_loss();
            let mut from = 0;
            for end in memchr::memchr_iter(b'\n', batch) {
                self.link(&batch[from + 1..end], batch[from]);
                from = end + 1;
            }
        }
        let stored = match &mut self.store {
            Some(store) if !self.unwritten.is_empty() => store.append(&self.unwritten, self.head),
            _ => Ok(()),
        };
        if let Some(console) = self.console.as_ref().filter(|_| printing && start < self.unwritten.len()) {
            console.print(&self.unwritten[start..], self.head.seq);
        }
        if stored.is_ok() {
            recycle(&mut self.unwritten);
        }
        let copied = self.findings.as_mut().map_or(Ok(()), Findings::write);
        if stuck { Err(io::Error::other("nothing is reading standard output")) } else { stored.and(copied) }
    }

    fn set_health(&self, outcome: io::Result<()>) {
        match (self.shared.failing.swap(outcome.is_err(), Relaxed), outcome) {
            (false, Err(error)) => tracing::error!(%error, "audit records cannot be written"),
            (true, Ok(())) => tracing::info!("audit records are being written again"),
            _ => {}
        }
    }

    fn link(&mut self, object: &[u8], routing: u8) {
        let start = self.unwritten.len();
        self.head.append(&self.chain, object, &mut self.unwritten);
        if let Some(findings) = self.findings.as_mut().filter(|_| routing & COPIED != 0) {
            findings.add(&self.chain, self.head.seq, object);
        }
        if let Some(observer) = self.observer.as_ref().filter(|_| routing & OBSERVED != 0) {
            observer.finding(&self.unwritten[start..self.unwritten.len() - 1]);
        }
    }

    fn report_loss(&mut self) {
        let lost = self.shared.lost.load(Relaxed);
        let count = lost - std::mem::replace(&mut self.reported_lost, lost);
        if count == 0 {
            return;
        }
        let record = Record {
            id: format!("{}-{}", self.chain, self.head.seq + 1),
            time: jiff::Timestamp::now(),
            kind: Kind::Lost,
            verdict: Verdict::Warn,
            message: Some(format!("{count} records were lost while the log could not be written")),
            ..Record::default()
        };
        if let Ok(object) = serde_json::to_vec(&record) {
            self.link(&object, OBSERVED | COPIED);
        }
    }

    fn unsigned(&self) -> bool {
        self.store.as_ref().is_some_and(|store| store.head.seq != self.signed)
    }

    fn advance_checkpoint(&mut self) {
        if let Some(Ok(synced)) = self.syncing.take_if(|syncing| syncing.is_finished()).map(JoinHandle::join) {
            self.checkpoint(&synced);
        }
        let due = self.syncing.is_none() && self.unsigned() && self.signed_at.elapsed() >= self.checkpoint_interval;
        if due && let Some(sync) = self.syncer() {
            self.signed_at = Instant::now();
            self.syncing = std::thread::Builder::new().name("audit-sync".into()).spawn(sync).ok();
        }
    }

    fn syncer(&mut self) -> Option<impl FnOnce() -> Synced + use<>> {
        let (log, findings) = (self.store.as_mut()?.syncer(), self.findings.as_mut().and_then(Findings::syncer));
        Some(move || Synced { log: log(), findings: findings.map(|sync| sync()) })
    }

    fn checkpoint(&mut self, synced: &Synced) {
        if let Some((findings, head)) = self.findings.as_mut().zip(synced.findings) {
            findings.checkpoint(head);
        }
        let Some(store) = &mut self.store else { return };
        store.synced = synced.log;
        let checkpoint = store.sign();
        match store.keep(&checkpoint) {
            Ok(()) => self.signed = checkpoint.seq,
            Err(error) => tracing::warn!(%error, "cannot write an audit checkpoint"),
        }
        if let Some(observer) = &self.observer {
            observer.checkpoint(&checkpoint);
        }
    }
}

/// Only stdout goes on from one run to the next: stderr belongs to whichever client started the process.
fn start_console(stream: Option<Stream>, store: Option<&Store>) -> io::Result<Option<Arc<Console>>> {
    let mut resumed = None;
    match store {
        Some(store) if stream == Some(Stream::Stdout) => {
            let warn =
                |error: &io::Error| tracing::warn!(%error, "a kill may leave a gap in the printed audit records");
            resumed = Bookmark::open(store).inspect_err(warn).ok();
        }
        Some(store) => Bookmark::remove(store),
        None => {}
    }
    let (bookmark, backlog) = resumed.unzip();
    stream.map(|stream| Console::start(stream, bookmark, backlog.flatten())).transpose()
}

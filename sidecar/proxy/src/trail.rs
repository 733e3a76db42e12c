//! The records of an exchange that has gone out: one before anything notable passes, one if it lasts, one at its end.
//!
//! A timer for each request would cost a system call, so one task looks after all that have no record yet.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use outrider_inspect::{Report, Reporter};
use outrider_runtime::{Progress, Runtime, Timing};
use parking_lot::Mutex;

use crate::proxy::Proxy;

/// An exchange that is open for this long gets a record, whatever it holds.
const RECORD_AFTER: Duration = Duration::from_secs(1);
/// Under load, exchanges that fall due within this time are recorded together.
const LEAST_PAUSE: Duration = Duration::from_millis(20);

/// The record could not be written, and the policy lets nothing pass without one.
pub struct Unrecorded;

pub struct Trail {
    proxy: &'static Proxy,
    reporter: Reporter,
    progress: Mutex<Progress>,
}

impl Trail {
    pub fn new(proxy: &'static Proxy, reporter: Reporter) -> Arc<Self> {
        Arc::new(Self { proxy, reporter, progress: Mutex::default() })
    }

    /// Puts new findings and calls into the log, and returns once they are there. With none it costs nothing.
    pub async fn record_news(&self) -> Result<(), Unrecorded> {
        if !self.reporter.has_news() {
            return Ok(());
        }
        let runtime = &self.proxy.runtime;
        {
            let mut progress = self.progress.lock();
            runtime.record_open(&self.reporter.take_news(), &mut progress);
        }
        if runtime.flush_records().await { Ok(()) } else { Err(Unrecorded) }
    }

    /// From now on the exchange gets a record if it lasts.
    pub fn watch(self: &Arc<Self>) {
        self.proxy.trails.0.lock().entry(self.key()).or_insert_with(|| (Instant::now() + RECORD_AFTER, self.clone()));
    }

    pub fn end(self: &Arc<Self>, report: &Report, timing: &Timing) {
        self.proxy.trails.0.lock().remove(&self.key());
        self.proxy.runtime.record_last(report, &mut self.progress.lock(), timing);
    }

    fn key(self: &Arc<Self>) -> usize {
        Arc::as_ptr(self).addr()
    }
}

/// The exchanges that went out less than [`RECORD_AFTER`] ago, each with the time when it is due.
#[derive(Default)]
pub struct Trails(Mutex<HashMap<usize, (Instant, Arc<Trail>)>>);

impl Trails {
    pub async fn record_lasting(&self, runtime: &Runtime) {
        loop {
            let next = self.record_due(runtime, Instant::now());
            tokio::time::sleep_until(next.into()).await;
        }
    }

    /// Gives the time to look again. No exchange that starts meanwhile is due before then.
    fn record_due(&self, runtime: &Runtime, now: Instant) -> Instant {
        let mut watched = self.0.lock();
        let due: Vec<_> = watched.extract_if(|_, (due, _)| *due <= now).map(|(_, (_, trail))| trail).collect();
        let next = watched.values().map(|(due, _)| *due).min().unwrap_or(now + RECORD_AFTER);
        drop(watched);
        for trail in due {
            let mut progress = trail.progress.lock();
            if !progress.has_record() {
                runtime.record_open(&trail.reporter.outline(), &mut progress);
            }
        }
        next.max(now + LEAST_PAUSE)
    }
}

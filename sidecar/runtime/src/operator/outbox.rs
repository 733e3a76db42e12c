//! What the sidecar tells the operator: its status, audit checkpoints and denials. Traffic waits for none of it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use outrider_control::{Checkpoint, Denial, Denials, REPORT_SECONDS, Report, route};
use outrider_telemetry::Backoff;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::Shipper;
use super::link::{Link, LinkError};

pub(super) const REPORT_TOKEN: &str = "report.token";
/// Each checkpoint is a write to the API server, for every busy pod of the fleet.
const CHECKPOINT_PAUSE: Duration = Duration::from_secs(30);
const DENIAL_PAUSE: Duration = Duration::from_secs(5);
/// How many different denials are reported after each pause. The audit log has them all.
const DISTINCT_DENIALS: usize = 16;

pub(crate) struct Outbox {
    link: Arc<Link>,
    pub shipper: Shipper,
    report: watch::Sender<Report>,
    checkpoint: watch::Sender<Option<Checkpoint>>,
    denials: Mutex<Vec<Denial>>,
    denied: Notify,
    /// The operator rejected the token of a report.
    pub rejected: Notify,
    /// The file with the token for reporting a lockdown after that.
    report_token: PathBuf,
}

impl Outbox {
    pub fn new(link: Arc<Link>, state_dir: &Path) -> Self {
        let report = Report { version: env!("CARGO_PKG_VERSION").into(), changed_at: now(), ..Report::default() };
        Self {
            shipper: Shipper::new(link.clone(), state_dir),
            link,
            report: watch::Sender::new(report),
            checkpoint: watch::Sender::new(None),
            denials: Mutex::default(),
            denied: Notify::new(),
            rejected: Notify::new(),
            report_token: state_dir.join(REPORT_TOKEN),
        }
    }

    /// Changes the status, and sends it if it now differs.
    pub fn report(&self, change: impl FnOnce(&mut Report)) {
        self.report.send_if_modified(|report| {
            let before = report.clone();
            change(report);
            let changed = *report != before;
            if changed {
                report.changed_at = now().max(before.changed_at + 1);
            }
            changed
        });
    }

    /// Sends the status again, since a new watch may have reached a replica that has never had it.
    pub fn repeat_report(&self) {
        self.report.send_modify(|_| {});
    }

    pub fn keep_report_token(&self, token: &str) {
        if let Err(error) = crate::state::replace(&self.report_token, token.as_bytes()) {
            tracing::warn!(%error, "cannot keep the token for reporting a lockdown");
        }
    }

    pub fn checkpoint(&self, checkpoint: &outrider_audit::Checkpoint) {
        self.shipper.checkpoint(checkpoint);
        if let (1.., Ok(line)) = (checkpoint.seq, serde_json::to_string(checkpoint)) {
            let message = Checkpoint { chain: checkpoint.chain.clone(), sequence: checkpoint.seq, line };
            self.checkpoint.send_replace(Some(message));
        }
    }

    pub fn denial(&self, denial: Denial) {
        fn kind(denial: &Denial) -> [&str; 4] {
            [&denial.policy, &denial.rule, &denial.destination, &denial.tool]
        }
        let mut denials = self.denials.lock();
        if let Some(earlier) = denials.iter_mut().find(|earlier| kind(earlier) == kind(&denial)) {
            earlier.repeats = earlier.repeats.saturating_add(1);
        } else if denials.len() < DISTINCT_DENIALS {
            denials.push(denial);
            self.denied.notify_one();
        }
    }

    pub async fn run(self: Arc<Self>) {
        tokio::join!(self.send_reports(), self.send_checkpoints(), async {
            loop {
                self.denied.notified().await;
                self.send_denials().await;
                sleep(DENIAL_PAUSE).await;
            }
        });
    }

    /// Sends the last records, checkpoint and denials, but does not keep a finished pod waiting for an operator that is away.
    pub async fn flush(&self) {
        let others =
            timeout(Duration::from_secs(2), async { tokio::join!(self.send_checkpoint(), self.send_denials()) });
        let _ = tokio::join!(others, self.shipper.close());
    }

    async fn send_reports(&self) {
        let mut changes = self.report.subscribe();
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(REPORT_SECONDS));
        loop {
            let report = changes.borrow_and_update().clone();
            let pause = match self.send_report(&report).await {
                Ok(()) => {
                    backoff.reset();
                    Duration::from_secs(REPORT_SECONDS)
                }
                Err(error) => {
                    tracing::debug!(%error, "cannot report status");
                    backoff.pause()
                }
            };
            let _ = timeout(pause, changes.changed()).await;
        }
    }

    async fn send_report(&self, report: &Report) -> Result<(), LinkError> {
        let sent = self.link.post(route::REPORT, report).await;
        if sent.as_ref().is_err_and(LinkError::is_rejection) {
            self.rejected.notify_one();
            if let (Some(_), Ok(token)) = (&report.locked, std::fs::read_to_string(&self.report_token)) {
                return self.link.post_as(&token, route::REPORT, report).await;
            }
        }
        sent
    }

    async fn send_checkpoints(&self) {
        let mut changes = self.checkpoint.subscribe();
        let mut backoff = Backoff::new(Duration::from_secs(2), CHECKPOINT_PAUSE);
        while changes.wait_for(Option::is_some).await.is_ok() {
            if self.send_checkpoint().await {
                backoff.reset();
                sleep(CHECKPOINT_PAUSE).await;
            } else {
                sleep(backoff.pause()).await;
            }
        }
    }

    async fn send_checkpoint(&self) -> bool {
        let Some(checkpoint) = self.checkpoint.borrow().clone() else { return true };
        let sent = self.link.post(route::CHECKPOINTS, &checkpoint).await;
        match &sent {
            Ok(()) => self.checkpoint.send_modify(|latest| drop(latest.take_if(|latest| *latest == checkpoint))),
            Err(error) => tracing::debug!(%error, "cannot hand over an audit checkpoint"),
        }
        sent.is_ok()
    }

    async fn send_denials(&self) {
        let denials = std::mem::take(&mut *self.denials.lock());
        if !denials.is_empty()
            && let Err(error) = self.link.post(route::DENIALS, &Denials { denials }).await
        {
            tracing::debug!(%error, "cannot report denials");
        }
    }
}

fn now() -> u64 {
    jiff::Timestamp::now().as_millisecond().unsigned_abs()
}

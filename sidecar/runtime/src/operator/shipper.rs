//! Hands the audit log on to the archive. It reads the file, so an outage costs no memory and holds up no request.
//!
//! Records go once a checkpoint covers them, with that checkpoint, so the archive has only what is signed.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use outrider_audit::{Checkpoint, Tail};
use outrider_control::archive::BATCH_BYTES;
use outrider_control::route;
use outrider_telemetry::Backoff;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::link::{Link, LinkError};
use super::outbox::REPORT_TOKEN;

/// An archive may be added to an install that has none.
const NO_ARCHIVE_PAUSE: Duration = Duration::from_secs(60);
/// How long a pod that has finished waits for the archive.
const LAST_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
enum ShipError {
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error("cannot read the audit log: {0}")]
    Read(#[from] std::io::Error),
}

impl ShipError {
    fn finds_no_archive(&self) -> bool {
        matches!(self, Self::Link(LinkError::Status { status: StatusCode::NOT_FOUND, .. }))
    }
}

pub(crate) struct Shipper {
    link: Arc<Link>,
    log: PathBuf,
    /// Has the chain, and the number of the last record that the archive took.
    bookmark: PathBuf,
    /// It outlasts the pod, whose own token dies with a deletion by force.
    report_token: PathBuf,
    checkpoint: watch::Sender<Option<Checkpoint>>,
    shipped: Mutex<Option<u64>>,
    /// Ends the background work, which would race the last batch.
    closing: watch::Sender<bool>,
}

impl Shipper {
    pub fn new(link: Arc<Link>, state_dir: &Path) -> Self {
        let (log, bookmark) = (state_dir.join("audit.jsonl"), state_dir.join("audit.shipped"));
        let (checkpoint, shipped, closing) = Default::default();
        Self { link, log, bookmark, report_token: state_dir.join(REPORT_TOKEN), checkpoint, shipped, closing }
    }

    pub fn checkpoint(&self, checkpoint: &Checkpoint) {
        self.checkpoint.send_replace(Some(checkpoint.clone()));
    }

    /// `note_gap` is told of the records that rotation deleted before the archive could take them.
    pub async fn run(&self, note_gap: impl Fn(RangeInclusive<u64>)) {
        let (mut changes, mut closing, mut tail) = (self.checkpoint.subscribe(), self.closing.subscribe(), None);
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(20));
        let shipping = async {
            loop {
                changes.mark_unchanged();
                match self.catch_up(&mut tail, route::RECORDS, &note_gap).await {
                    Ok(()) => {
                        backoff.reset();
                        let _ = changes.changed().await;
                    }
                    Err(error) if error.finds_no_archive() => sleep(NO_ARCHIVE_PAUSE).await,
                    Err(error) => {
                        tracing::debug!(%error, "cannot hand records to the archive");
                        sleep(backoff.pause()).await;
                    }
                }
            }
        };
        tokio::select! {
            () = shipping => {}
            _ = closing.wait_for(|closing| *closing) => {}
        }
    }

    /// Sends all that is left. Call it once the log has been closed.
    pub async fn close(&self) {
        self.closing.send_replace(true);
        let (route, mut last_error) = (format!("{}?last", route::RECORDS), None);
        let sending = async {
            while let Some(error) =
                self.catch_up(&mut None, &route, &|_| ()).await.err().filter(|it| !it.finds_no_archive())
            {
                last_error = Some(error.to_string());
                sleep(Duration::from_millis(500)).await;
            }
        };
        if timeout(LAST_TIMEOUT, sending).await.is_err() {
            tracing::warn!(error = last_error, "the archive did not take the last audit records");
        }
    }

    /// After a failure there is no `tail`, and the next try reads the same records again.
    async fn catch_up(
        &self,
        tail: &mut Option<Tail>,
        route: &str,
        note_gap: &impl Fn(RangeInclusive<u64>),
    ) -> Result<(), ShipError> {
        let Some(checkpoint) = self.checkpoint.borrow().clone() else { return Ok(()) };
        let mut shipped = *self.shipped.lock().get_or_insert_with(|| self.read_bookmark(&checkpoint.chain));
        while shipped < checkpoint.seq {
            let mut reader = tail.take().unwrap_or_else(|| Tail::new(self.log.clone(), &checkpoint.chain, shipped));
            let (until, mut lines) = (checkpoint.seq, Vec::new());
            let reading =
                tokio::task::spawn_blocking(move || (reader.read(until, BATCH_BYTES, &mut lines), lines, reader));
            let (records, lines, reader) = reading.await.map_err(std::io::Error::other)?;
            let Some(records) = records? else { return Ok(()) };
            let signature = (*records.end() == until)
                .then(|| serde_json::to_vec(&checkpoint))
                .transpose()
                .map_err(LinkError::from)?;
            let token = std::fs::read_to_string(&self.report_token).ok();
            self.link
                .post_bytes(token.as_deref(), route, [&signature.unwrap_or_default()[..], b"\n", &lines].concat())
                .await?;
            if *records.start() > shipped + 1 {
                note_gap(shipped + 1..=records.start() - 1);
            }
            (shipped, *tail) = (*records.end(), Some(reader));
            *self.shipped.lock() = Some(shipped);
            // Without it, the next run only sends some records twice.
            let _ = crate::state::replace(&self.bookmark, format!("{} {shipped}", checkpoint.chain).as_bytes());
        }
        Ok(())
    }

    fn read_bookmark(&self, chain: &str) -> u64 {
        let text = std::fs::read_to_string(&self.bookmark).unwrap_or_default();
        text.strip_prefix(chain).and_then(|number| number.trim().parse().ok()).unwrap_or(0)
    }
}

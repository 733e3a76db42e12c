//! Holds the watch on the operator open, and keeps what it last said.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use outrider_control::{Delivery, HEARTBEAT_SECONDS, MAX_BUNDLE_BYTES, WatchEvent, route};
use outrider_telemetry::{Backoff, Metrics};
use tokio::sync::watch;
use tokio::time::Instant;

use super::link::{Link, LinkError, within};
use super::outbox::Outbox;
use crate::pins::OperatorPins;

const MAX_LINE_BYTES: usize = 4 * MAX_BUNDLE_BYTES;
/// Short, since a sidecar that is not watching does not hear of a lockdown.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

pub(crate) struct Watcher {
    pub link: Arc<Link>,
    pub outbox: Arc<Outbox>,
    pub pins: Arc<OperatorPins>,
    pub metrics: Arc<Metrics>,
    /// The bundle that the operator wants in force.
    pub wanted: watch::Sender<Option<Arc<Delivery>>>,
}

impl Watcher {
    pub async fn run(self) {
        let mut backoff = Backoff::new(Duration::from_millis(200), LONGEST_PAUSE);
        let mut last_complaint = None;
        loop {
            let opened = Instant::now();
            let ended = self.follow().await;
            if self.metrics.operator_connected.set(0) == 1 && opened.elapsed() > LONGEST_PAUSE {
                backoff.reset();
                last_complaint = None;
            }
            if let Err(error) = ended.map_err(|error| error.to_string())
                && last_complaint.replace(error.clone()).as_ref() != Some(&error)
            {
                tracing::warn!(error, "no watch on the operator; retrying, and keeping any policy in force");
            }
            tokio::time::sleep(backoff.pause()).await;
        }
    }

    async fn follow(&self) -> Result<(), LinkError> {
        let mut body = self.link.stream(route::WATCH).await?;
        self.metrics.operator_connected.set(1);
        self.outbox.repeat_report();
        tokio::spawn(self.pins.clone().hand_over());
        let silence = Duration::from_secs(3 * HEARTBEAT_SECONDS);
        let mut line = Vec::new();
        loop {
            let frame = within(silence, async { body.frame().await.transpose().map_err(LinkError::unreachable) });
            let Some(frame) = frame.await? else { return Ok(()) };
            for piece in frame.into_data().unwrap_or_default().split_inclusive(|&byte| byte == b'\n') {
                line.extend_from_slice(piece);
                if line.len() > MAX_LINE_BYTES {
                    return Err(LinkError::unreachable(format!("a watch event is over {MAX_LINE_BYTES} bytes")));
                }
                if piece.ends_with(b"\n") && !line.trim_ascii().is_empty() {
                    self.take(serde_json::from_slice(&std::mem::take(&mut line))?);
                }
            }
        }
    }

    fn take(&self, event: WatchEvent) {
        if let Some(reason) = event.waiting {
            tracing::warn!(reason, "the operator has no new policy ready for this pod");
        }
        if let Some(pins) = event.pins {
            self.pins.replace(pins);
        }
        let is_new = |new: &Delivery| self.wanted.borrow().as_ref().is_none_or(|old| old.digest != new.digest);
        if let Some(delivery) = event.bundle.filter(is_new) {
            self.wanted.send_replace(Some(delivery.into()));
        }
    }
}

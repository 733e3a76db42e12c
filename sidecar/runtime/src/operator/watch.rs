//! Holds the watch on the operator open, and keeps what it last said.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http_body_util::BodyExt;
use outrider_control::{Delivery, HEARTBEAT_SECONDS, MAX_BUNDLE_BYTES, WatchEvent, route};
use outrider_telemetry::{Backoff, Metrics};
use tokio::sync::watch;
use tokio::time::Instant;

use super::link::{Link, LinkError, within};
use super::outbox::Outbox;
use crate::lockdown;
use crate::pins::OperatorPins;
use crate::publisher::Publisher;
use crate::state::PlaceholderKey;

const MAX_LINE_BYTES: usize = 4 * MAX_BUNDLE_BYTES;
/// Short, since a sidecar that is not watching does not hear of a lockdown.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// How long the kubelet gets to renew an expired token, as after an outage of the API server.
const RENEWAL: Duration = Duration::from_secs(5 * 60);

/// The bundle that the operator wants in force.
#[derive(Clone)]
pub(crate) struct Wanted {
    pub delivery: Arc<Delivery>,
    /// How many lockdowns had been ordered when it came.
    pub orders: u64,
}

pub(crate) struct Watcher {
    pub link: Arc<Link>,
    pub outbox: Arc<Outbox>,
    pub publisher: Arc<Publisher>,
    pub placeholder_key: Arc<PlaceholderKey>,
    pub pins: Arc<OperatorPins>,
    pub metrics: Arc<Metrics>,
    pub wanted: watch::Sender<Option<Wanted>>,
}

impl Watcher {
    pub async fn run(self) {
        let mut backoff = Backoff::new(Duration::from_millis(200), LONGEST_PAUSE);
        let (mut last_complaint, mut rejected_since) = (None, None);
        loop {
            let opened = Instant::now();
            let ended = self.follow().await;
            let was_connected = self.metrics.operator_connected.set(0) == 1;
            if was_connected {
                rejected_since = None;
            }
            if ended.as_ref().is_err_and(LinkError::is_rejection) {
                let since = *rejected_since.get_or_insert_with(Instant::now);
                if !self.link.token_has_expired() || since.elapsed() > RENEWAL {
                    self.publisher.set_rejected(true);
                }
            }
            if was_connected && opened.elapsed() > LONGEST_PAUSE {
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
            let frame = tokio::select! {
                frame = frame => frame?,
                // A watch outlives the token that opened it. The answer to a new one settles whether the pod is gone.
                () = self.rejected() => None,
            };
            let Some(frame) = frame else { return Ok(()) };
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

    /// Completes when the operator has rejected a token that is still current.
    async fn rejected(&self) {
        loop {
            self.outbox.rejected.notified().await;
            if !self.link.token_has_expired() {
                return;
            }
        }
    }

    fn take(&self, event: WatchEvent) {
        let delivery = event.bundle.filter(|_| event.lockdown.is_none());
        let order = event.lockdown.or_else(|| lockdown::within(delivery.as_ref()?, SystemTime::now()));
        let says_what_to_run = order.is_some() || delivery.is_some() || event.waiting.is_some();
        if let Some(order) = order {
            self.publisher.lock_down(order);
        }
        if says_what_to_run {
            self.publisher.set_rejected(false);
        }
        if let Some(token) = event.report_token {
            self.outbox.keep_report_token(&token);
        }
        if let Some(reason) = event.waiting {
            tracing::warn!(reason, "the operator has no new policy ready for this pod");
        }
        if let Some(Err(error)) = event.placeholder_key.map(|key| self.placeholder_key.adopt(&key)) {
            tracing::warn!(%error, "cannot keep the operator's key for placeholders; replicas' placeholders may differ");
        }
        if let Some(pins) = event.pins {
            self.pins.replace(pins);
        }
        let orders = self.publisher.orders();
        let is_new = |new: &Delivery| {
            self.wanted.borrow().as_ref().is_none_or(|old| *old.delivery != *new || old.orders != orders)
        };
        if let Some(delivery) = delivery.filter(is_new) {
            self.wanted.send_replace(Some(Wanted { delivery: delivery.into(), orders }));
        }
    }
}

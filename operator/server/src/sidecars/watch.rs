//! The stream that carries a pod's keys, Lockdown, pins and bundle.
//! A slow reader skips to the newest; nothing queues for it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::response::IntoResponse;
use bytes::Bytes;
use futures_util::StreamExt;
use outrider_control::{HEARTBEAT_SECONDS, Report, WatchEvent};
use tokio::sync::watch::Receiver;

use super::Caller;
use super::authenticate::report_token;
use crate::Operator;
use crate::desired::Placement;
use crate::desired::lockdown::Order;

struct Watch {
    operator: Arc<Operator>,
    placement: Receiver<Placement>,
    order: Receiver<Option<Arc<Order>>>,
    report: Receiver<Option<Report>>,
    sent: Sent,
}

/// The last line of each kind, or none.
#[derive(Default)]
pub struct Sent {
    order: Bytes,
    pins: Bytes,
    bundle: Bytes,
}

impl Sent {
    /// The line that is due, if any is.
    pub fn next(&mut self, placement: &Placement, order: Option<&Order>, report: Option<&Report>) -> Option<Bytes> {
        let assignment = &placement.assignment;
        let mut may_send_bundle = true;
        if let Some(order) = order {
            // A sidecar skips to the newest bundle. Sent too soon, one that it refuses would displace the stand-in.
            let unconfirmed = order.has_stand_in && report.and_then(|report| assignment.locked_by(report)).is_none();
            let maybe_displaced = unconfirmed && !self.bundle.is_empty();
            if !same(&self.order, &order.line) || maybe_displaced {
                // Only a later bundle ends an order, so even the same one must be sent again.
                (self.order, self.bundle) = (order.line.clone(), Bytes::new());
                return Some(order.line.clone());
            }
            may_send_bundle = !unconfirmed && assignment.upholds(order);
        } else {
            self.order = Bytes::new();
        }
        let send = |sent: &mut Bytes, line: &Bytes| {
            (!same(sent, line)).then(|| {
                sent.clone_from(line);
                line.clone()
            })
        };
        let pins = send(&mut self.pins, &placement.pins_line);
        pins.or_else(|| may_send_bundle.then(|| send(&mut self.bundle, &assignment.line)).flatten())
    }
}

/// Lines are shared between pods and runs, so most comparisons need only the address.
pub fn same(one: &Bytes, other: &Bytes) -> bool {
    std::ptr::eq::<[u8]>(&**one, &**other) || one == other
}

pub(super) async fn watch(State(operator): State<Arc<Operator>>, Caller(sidecar): Caller) -> impl IntoResponse {
    operator.metrics.watches.inc();
    let placeholder_key = sidecar.service_account.get().map(|user| operator.authority.placeholder_key(user));
    let secret_settings = Some(operator.args.sidecar_variables.secret());
    let report_token = Some(report_token(&operator, &sidecar.pod().id.uid));
    let first = WatchEvent { placeholder_key, report_token, secret_settings, ..WatchEvent::default() };
    let first = serde_json::to_string(&first).unwrap_or_default() + "\n";
    let (order, report) = (sidecar.order.subscribe(), sidecar.report.subscribe());
    let watch = Watch { operator, placement: sidecar.placement.clone(), order, report, sent: Default::default() };
    let lines = futures_util::stream::unfold(watch, |mut watch| async move {
        watch.next_line().await.map(|line| (Ok::<_, Infallible>(line), watch))
    });
    (
        [(http::header::CONTENT_TYPE, "application/x-ndjson")],
        Body::from_stream(futures_util::stream::iter([Ok(first.into())]).chain(lines)),
    )
}

impl Watch {
    async fn next_line(&mut self) -> Option<Bytes> {
        let heartbeat = tokio::time::Instant::now() + Duration::from_secs(HEARTBEAT_SECONDS);
        loop {
            let placement = self.placement.borrow_and_update().clone();
            let order = self.order.borrow_and_update().clone();
            let report = self.report.borrow_and_update().clone();
            if let Some(line) = self.sent.next(&placement, order.as_deref(), report.as_ref()) {
                return Some(line);
            }
            tokio::select! {
                changed = self.placement.changed() => changed.ok()?,
                changed = self.order.changed() => changed.ok()?,
                changed = self.report.changed() => changed.ok()?,
                () = tokio::time::sleep_until(heartbeat) => return Some(Bytes::from_static(b"{}\n")),
                () = self.operator.stopping.cancelled() => return None,
            }
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.operator.metrics.watches.dec();
    }
}

//! The stream that carries a pod's pins and bundle. A slow reader skips to the newest; nothing queues for it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::response::IntoResponse;
use bytes::Bytes;
use outrider_control::HEARTBEAT_SECONDS;
use tokio::sync::watch::Receiver;

use super::Caller;
use crate::Operator;
use crate::desired::Placement;

struct Watch {
    operator: Arc<Operator>,
    placement: Receiver<Placement>,
    /// The lines last sent: pins, then bundle.
    sent: [Bytes; 2],
}

/// Lines are shared between pods and runs, so most comparisons need only the address.
pub fn same(one: &Bytes, other: &Bytes) -> bool {
    std::ptr::eq::<[u8]>(&**one, &**other) || one == other
}

pub(super) async fn watch(State(operator): State<Arc<Operator>>, Caller(sidecar): Caller) -> impl IntoResponse {
    operator.metrics.watches.inc();
    let watch = Watch { operator, placement: sidecar.placement.clone(), sent: Default::default() };
    let lines = futures_util::stream::unfold(watch, |mut watch| async move {
        watch.next_line().await.map(|line| (Ok::<_, Infallible>(line), watch))
    });
    ([(http::header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines))
}

impl Watch {
    async fn next_line(&mut self) -> Option<Bytes> {
        loop {
            let lines = {
                let placement = self.placement.borrow_and_update();
                [placement.pins_line.clone(), placement.assignment.line.clone()]
            };
            if let Some((sent, line)) = self.sent.iter_mut().zip(lines).find(|(sent, line)| !same(sent, line)) {
                sent.clone_from(&line);
                return Some(line);
            }
            tokio::select! {
                changed = self.placement.changed() => changed.ok()?,
                () = tokio::time::sleep(Duration::from_secs(HEARTBEAT_SECONDS)) => return Some(Bytes::from_static(b"{}\n")),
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

//! Tells approvers how long a call will still wait, in its `ToolApproval`'s `status.waitsUntil`.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kube::api::{Api, Patch};
use outrider_api::{ApprovalPhase, ToolApproval};
use serde_json::json;
use tokio::time::Instant;

use crate::Operator;
use crate::desired::status::whole_seconds;

/// The wait before a call's first write and between its writes, so that quick retries cause none.
const PAUSE: Duration = Duration::from_secs(1);

/// Ends the wait when dropped. Identical calls share an object, so each that is left then writes its own time again.
pub(super) struct Countdown {
    operator: Arc<Operator>,
    namespace: String,
    shown_on: Option<String>,
    until: Timestamp,
    next_write: Instant,
}

impl Countdown {
    pub fn new(operator: Arc<Operator>, namespace: &str, seconds: u32) -> Self {
        let until = whole_seconds(Timestamp::now() + SignedDuration::from_secs(seconds.into())).0;
        Self { operator, namespace: namespace.into(), shown_on: None, until, next_write: Instant::now() + PAUSE }
    }

    pub async fn show_on(&mut self, name: &str) {
        if Instant::now() < self.next_write {
            return;
        }
        self.shown_on = Some(name.into());
        let shown = self.pending(name).map(|approval| approval.status.and_then(|status| status.waits_until));
        if shown.is_some_and(|shown| shown.is_none_or(|shown| shown.0 < self.until)) {
            self.next_write = Instant::now() + PAUSE;
            self.write(name.into(), self.until).await;
        }
    }

    fn pending(&self, name: &str) -> Option<ToolApproval> {
        let approval = self.operator.stores.approvals.get(&self.namespace, name)?;
        (approval.phase(Timestamp::now()) == ApprovalPhase::Pending).then(|| approval.0.clone())
    }

    fn write(&self, name: String, until: Timestamp) -> impl Future<Output = ()> + use<> {
        let operator = self.operator.clone();
        let api = Api::<ToolApproval>::namespaced(operator.client.clone(), &self.namespace);
        let patch = Patch::Merge(json!({"status": {"waitsUntil": whole_seconds(until)}}));
        async move {
            let written = api.patch_status(&name, &Default::default(), &patch).await;
            let _ = operator.metrics.wrote("ToolApproval", written);
        }
    }
}

impl Drop for Countdown {
    fn drop(&mut self) {
        let now = Timestamp::now();
        if let Some(name) = self.shown_on.take().filter(|name| now < self.until && self.pending(name).is_some()) {
            tokio::spawn(self.write(name, now));
        }
    }
}

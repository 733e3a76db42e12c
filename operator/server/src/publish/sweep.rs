//! The leader's housekeeping: phases that time changes, and objects that have served their purpose.

use std::fmt::Debug;
use std::sync::atomic::Ordering;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::NamespaceResourceScope;
use kube::api::{Api, DeleteParams, ListParams, Patch, Preconditions};
use kube::{Resource, ResourceExt};
use outrider_api::{ApprovalPhase, AuditCheckpoint, REPORT_LIFE};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::Operator;

/// How long an approval can still be looked at after it stops counting.
const APPROVAL_AFTERLIFE: SignedDuration = SignedDuration::from_mins(30);
const CHECKPOINT_SWEEP: SignedDuration = SignedDuration::from_hours(1);

trait Namespaced: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + DeserializeOwned + Debug {}
impl<K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + DeserializeOwned + Debug> Namespaced
    for K
{
}

/// Runs for ever.
pub async fn run(operator: &Operator) {
    let (stores, started) = (&operator.stores, Timestamp::now());
    let mut checkpoints_due = started;
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let (approvals, now) = (stores.approvals.snapshot(), Timestamp::now());
        let pending = approvals.values().filter(|approval| approval.phase(now) == ApprovalPhase::Pending).count();
        operator.metrics.approvals_pending.set(pending as i64);
        if !operator.leader.load(Ordering::Relaxed) {
            continue;
        }
        for approval in approvals.values().map(|approval| &approval.0) {
            let phase = approval.phase(now);
            if now.duration_since(approval.ends_at()) > APPROVAL_AFTERLIFE {
                delete(operator, "ToolApproval", approval).await;
            } else if approval.status.as_ref().and_then(|status| status.phase) != Some(phase) {
                patch_status(operator, "ToolApproval", approval, json!({"phase": phase})).await;
            }
        }
        for pin in stores.pins.snapshot().values().map(|pin| &pin.0) {
            if pin.status.as_ref().is_some_and(|status| status.changed.is_some()) && pin.pending_change().is_none() {
                patch_status(operator, "ToolPin", pin, json!({"changed": null})).await;
            }
        }
        for report in stores.reports.snapshot().values().map(|report| &report.0) {
            if now.duration_since(report.spec.updated_at.0) > REPORT_LIFE {
                delete(operator, "GuardReport", report).await;
            }
        }
        if now >= checkpoints_due {
            checkpoints_due = now + CHECKPOINT_SWEEP;
            if let Err(error) = sweep_checkpoints(operator, now).await {
                tracing::warn!(%error, "cannot list audit checkpoints");
            }
        }
    }
}

/// Checkpoints are many and rarely read, so they are listed page by page and not cached.
async fn sweep_checkpoints(operator: &Operator, now: Timestamp) -> kube::Result<()> {
    let retention = SignedDuration::from_hours(operator.args.settings.checkpoint_retention_hours.into());
    let mut page = ListParams::default().limit(100);
    loop {
        let found = Api::<AuditCheckpoint>::all(operator.client.clone()).list(&page).await?;
        for object in &found {
            let running = operator.desired.borrow().pods.contains_key(&object.spec.pod.uid);
            if !running && now.duration_since(object.spec.updated_at.0) > retention {
                delete(operator, "AuditCheckpoint", object).await;
            }
        }
        page.continue_token = found.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            return Ok(());
        }
    }
}

fn api<K: Namespaced>(operator: &Operator, object: &K) -> Api<K> {
    Api::namespaced(operator.client.clone(), &object.namespace().unwrap_or_default())
}

/// Each write here holds only for the version that it was decided on.
async fn patch_status<K: Namespaced>(operator: &Operator, kind: &'static str, object: &K, status: Value) {
    let patch = Patch::Merge(json!({"metadata": {"resourceVersion": object.resource_version()}, "status": status}));
    let written = api(operator, object).patch_status(&object.name_any(), &Default::default(), &patch).await;
    let _ = operator.metrics.wrote(kind, written);
}

async fn delete<K: Namespaced>(operator: &Operator, kind: &'static str, object: &K) {
    let unchanged = Preconditions { resource_version: object.resource_version(), uid: object.uid() };
    let params = DeleteParams::default().preconditions(unchanged);
    let _ = operator.metrics.wrote(kind, api(operator, object).delete(&object.name_any(), &params).await);
}

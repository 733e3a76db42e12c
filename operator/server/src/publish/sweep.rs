//! The leader's housekeeping: phases that time changes, and objects that have served their purpose.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt::Debug;
use std::sync::atomic::Ordering;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::NamespaceResourceScope;
use kube::api::{Api, DeleteParams, ListParams, Patch, Preconditions};
use kube::{Resource, ResourceExt};
use outrider_api::{ApprovalPhase, AuditCheckpoint, GuardReport, REPORT_LIFE, ToolApproval};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::Operator;

/// How long an approval can still be looked at after it stops counting.
const APPROVAL_AFTERLIFE: SignedDuration = SignedDuration::from_mins(30);
/// How often the kinds that are not cached are listed.
const LIST_SWEEP: SignedDuration = SignedDuration::from_hours(1);

trait Namespaced: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + DeserializeOwned + Debug {}
impl<K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + DeserializeOwned + Debug> Namespaced
    for K
{
}

/// Runs for ever.
pub async fn run(operator: &Operator) {
    let (stores, started) = (&operator.stores, Timestamp::now());
    let mut lists_due = started;
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let (approvals, now) = (stores.approvals.snapshot(), Timestamp::now());
        let pending = approvals.values().filter(|approval| approval.phase(now) == ApprovalPhase::Pending).count();
        operator.metrics.approvals_pending.set(pending as i64);
        if !operator.leader.load(Ordering::Relaxed) {
            continue;
        }
        for approval in approvals.values().map(|approval| &approval.0) {
            match chore(approval, now) {
                Some(Chore::Delete) => delete(operator, "ToolApproval", approval).await,
                Some(Chore::Show(phase)) => {
                    patch_status(operator, "ToolApproval", approval, json!({"phase": phase})).await
                }
                None => {}
            }
        }
        for pin in stores.pins.snapshot().values().map(|pin| &pin.0) {
            if pin.status.as_ref().is_some_and(|status| status.changed.is_some()) && pin.pending_change().is_none() {
                patch_status(operator, "ToolPin", pin, json!({"changed": null})).await;
            }
        }
        for report in stores.reports.snapshot().values().map(|report| &report.0) {
            if is_abandoned(report, now) {
                delete(operator, "GuardReport", report).await;
            }
        }
        if now >= lists_due {
            lists_due = now + LIST_SWEEP;
            if let Err(error) = sweep_checkpoints(operator, now).await {
                tracing::warn!(%error, "cannot list audit checkpoints");
            }
            if let Err(error) = crate::observe::kept_modules::sweep(operator, now).await {
                tracing::warn!(%error, "cannot list the copies of modules");
            }
        }
    }
}

#[derive(Debug, PartialEq)]
enum Chore {
    Show(ApprovalPhase),
    Delete,
}

fn chore(approval: &ToolApproval, now: Timestamp) -> Option<Chore> {
    if now.duration_since(approval.ends_at()) > APPROVAL_AFTERLIFE {
        return Some(Chore::Delete);
    }
    let (phase, shown) = (approval.phase(now), approval.status.as_ref().and_then(|status| status.phase));
    (shown != Some(phase)).then_some(Chore::Show(phase))
}

fn is_abandoned(report: &GuardReport, now: Timestamp) -> bool {
    now.duration_since(report.spec.updated_at.0) > REPORT_LIFE
}

/// Picks the checkpoints to delete, given one namespace after another.
struct Retention {
    oldest: Timestamp,
    most: usize,
    namespace: Option<String>,
    /// Names and versions, the oldest on top.
    kept: BinaryHeap<Reverse<(Timestamp, String, Option<String>)>>,
}

impl Retention {
    /// Gives the name and version of the one that must go from this object's namespace, if any.
    fn add(&mut self, object: &AuditCheckpoint, pod_runs: bool) -> Option<(String, Option<String>)> {
        if pod_runs {
            return None;
        }
        if self.namespace != object.metadata.namespace {
            self.namespace = object.namespace();
            self.kept.clear();
        }
        let updated_at = object.spec.updated_at.0;
        self.kept.push(Reverse((updated_at, object.name_any(), object.resource_version())));
        let gone = (updated_at < self.oldest || self.kept.len() > self.most).then(|| self.kept.pop())??;
        Some((gone.0.1, gone.0.2))
    }
}

/// Checkpoints are many and rarely read, so they are listed page by page and not cached.
async fn sweep_checkpoints(operator: &Operator, now: Timestamp) -> kube::Result<()> {
    let settings = &operator.args.settings;
    let oldest = now - SignedDuration::from_hours(settings.checkpoint_retention_hours.into());
    let mut retention = Retention { oldest, most: settings.max_checkpoints, namespace: None, kept: BinaryHeap::new() };
    let mut page = ListParams::default().limit(100);
    loop {
        let found = Api::<AuditCheckpoint>::all(operator.client.clone()).list(&page).await?;
        for object in &found {
            let running = operator.desired.borrow().pods.contains_key(&object.spec.pod.uid);
            if let Some((name, resource_version)) = retention.add(object, running) {
                let unchanged = DeleteParams::default().preconditions(Preconditions { resource_version, uid: None });
                let deleted = api(operator, object).delete(&name, &unchanged).await;
                let _ = operator.metrics.wrote("AuditCheckpoint", deleted);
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

#[cfg(test)]
mod tests {
    use outrider_api::REPORT_HEARTBEAT;
    use serde_json::from_value;

    use super::*;

    const START: &str = "2030-01-01T00:00:00Z";

    fn minute(minutes: i64) -> Timestamp {
        START.parse::<Timestamp>().unwrap() + SignedDuration::from_mins(minutes)
    }

    fn pod() -> Value {
        json!({"name": "p", "uid": "u", "serviceAccount": "s"})
    }

    #[test]
    fn an_approval_is_written_once_for_each_phase_and_deleted_half_an_hour_after_it_ends() {
        use ApprovalPhase::{Approved, Expired, Pending};
        let for_an_hour = json!({"verdict": "Approve", "forSeconds": 3600, "at": START});
        for (answer, status, at, expected) in [
            (Value::Null, Value::Null, 0, Some(Chore::Show(Pending))),
            (Value::Null, json!({"phase": "Pending"}), 14, None),
            (Value::Null, json!({"phase": "Pending"}), 15, Some(Chore::Show(Expired))),
            (Value::Null, json!({"phase": "Expired"}), 45, None),
            (Value::Null, json!({"phase": "Expired"}), 46, Some(Chore::Delete)),
            (json!({"verdict": "Approve"}), json!({"phase": "Used", "usedAt": START}), 20, None),
            (for_an_hour.clone(), json!({"phase": "Pending"}), 1, Some(Chore::Show(Approved))),
            (for_an_hour.clone(), json!({"phase": "Approved"}), 59, None),
            (for_an_hour, json!({"phase": "Expired"}), 91, Some(Chore::Delete)),
        ] {
            let spec = json!({
                "pod": pod(), "server": "files", "tool": "write", "arguments": "{}", "policy": "p", "rule": "r",
                "call": "c", "decision": "d", "expiresAt": "2030-01-01T00:15:00Z", "answer": answer,
            });
            let mut approval = ToolApproval::new("a", from_value(spec).unwrap());
            approval.status = from_value(status).unwrap();
            assert_eq!(chore(&approval, minute(at)), expected, "{answer} at minute {at}");
        }
    }

    #[test]
    fn a_report_outlives_a_missed_heartbeat_but_not_its_replica() {
        let report = GuardReport::new("replica", from_value(json!({"updatedAt": START, "groups": []})).unwrap());
        assert!(!is_abandoned(&report, minute(0) + REPORT_HEARTBEAT * 2));
        assert!(is_abandoned(&report, minute(4)));
    }

    #[test]
    fn checkpoints_stay_while_their_pod_runs_and_for_the_retention_after_the_last() {
        let spec = json!({"pod": pod(), "updatedAt": START, "checkpoints": []});
        let object = AuditCheckpoint::new("p", from_value(spec).unwrap());
        let past = |runs, at: i64| {
            let mut hour = Retention { oldest: minute(at - 60), most: 1, namespace: None, kept: BinaryHeap::new() };
            hour.add(&object, runs).is_some()
        };
        assert_eq!([past(false, 60), past(false, 61), past(true, 100_000)], [false, true, false]);
    }

    #[test]
    fn checkpoints_go_when_they_are_old_or_the_oldest_of_a_full_namespace() {
        let mut retention = Retention { oldest: minute(10), most: 2, namespace: None, kept: BinaryHeap::new() };
        let objects = [("a", 30), ("a", 9), ("a", 20), ("a", 40), ("a", 15), ("b", 11), ("b", 12)];
        let gone = objects.into_iter().filter_map(|(namespace, at)| {
            let spec = json!({"pod": pod(), "updatedAt": minute(at), "checkpoints": []});
            let mut object = AuditCheckpoint::new(&format!("{namespace}{at}"), from_value(spec).unwrap());
            object.metadata.namespace = Some(namespace.into());
            retention.add(&object, false).map(|(name, _)| name)
        });
        assert_eq!(gone.collect::<Vec<_>>(), ["a9", "a20", "a15"]);
    }
}

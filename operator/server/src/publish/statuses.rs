//! The status of each policy and override, with an Event for each turn that a person should hear of.

use std::sync::atomic::Ordering;

use jiff::Timestamp;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Patch};
use kube::runtime::events::EventType;
use outrider_api::{OverridePhase, OverrideStatus, READY, latest_entries};
use serde_json::{Value, json};

use crate::Operator;
use crate::desired::status::{Rollout, override_status, policy_status, rollouts};
use crate::desired::{Desired, Resolved};
use crate::observe::{Identity, OverrideObject};

struct Write<'a> {
    id: &'a Identity,
    status: Value,
    event: Option<(EventType, &'static str, String)>,
}

pub async fn write(operator: &Operator) {
    let (desired, reports) = (operator.desired.borrow().clone(), operator.stores.reports.snapshot());
    let entries = latest_entries(reports.values().map(|report| &report.0));
    let is_current = |uid: &str, digest: &Option<String>| {
        digest.is_some() && entries.get(uid).is_some_and(|reported| reported.entry.running == *digest)
    };
    measure(operator, &desired, desired.pods.iter().filter(|(uid, p)| is_current(uid, &p.assignment.digest)).count());
    if !operator.leader.load(Ordering::Relaxed) {
        return;
    }
    let (rollouts, nobody, now) = (rollouts(&desired, &entries), Rollout::default(), Timestamp::now());
    let mut writes = Vec::new();
    for (uid, policy) in &desired.policies {
        let status = policy_status(policy, rollouts.get(uid.as_str()).unwrap_or(&nobody), now);
        if status != policy.object.status {
            writes.push(patch(
                operator,
                Write { id: &policy.object.id, event: policy_event(policy), status: json!(status) },
            ));
        }
    }
    for (uid, object) in &desired.overrides {
        let status = override_status(object, rollouts.get(uid.as_str()).unwrap_or(&nobody), now);
        if status != object.status {
            writes.push(patch(
                operator,
                Write { id: &object.id, event: override_event(object, &status), status: json!(status) },
            ));
        }
    }
    super::all(writes).await;
}

fn measure(operator: &Operator, desired: &Desired, current: usize) {
    let metrics = &operator.metrics;
    let bypassable = desired.pods.values().filter(|placement| placement.pod.bypassable).count();
    for (state, count) in [("current", current), ("stale", desired.pods.len() - current), ("bypassable", bypassable)] {
        metrics.pods.get_or_create(&[("state", state)]).set(count as i64);
    }
    let ready = desired.policies.values().filter(|policy| policy.problem.is_none()).count();
    for (label, count) in [("true", ready), ("false", desired.policies.len() - ready)] {
        metrics.policies.get_or_create(&[("ready", label)]).set(count as i64);
    }
    let ends = desired.overrides.values().filter_map(|object| Some(object.parsed.as_ref().ok()?.1));
    metrics.overrides_active.set(ends.filter(|end| *end > Timestamp::now()).count() as i64);
    metrics.leader.set(operator.leader.load(Ordering::Relaxed).into());
}

fn policy_event(policy: &Resolved) -> Option<(EventType, &'static str, String)> {
    let problem = policy.problem.as_ref().filter(|problem| problem.reason != "ModulePending")?;
    let told = policy.object.status.conditions.iter().any(|old| old.type_ == READY && old.reason == problem.reason);
    (!told).then(|| (EventType::Warning, problem.reason, problem.message.clone()))
}

fn override_event(object: &OverrideObject, new: &OverrideStatus) -> Option<(EventType, &'static str, String)> {
    let old = &object.status;
    let (parsed, end) = object.parsed.as_ref().ok()?;
    let (mode, reason, author) = (parsed.spec.mode, &parsed.spec.reason, &object.author);
    match new.phase? {
        _ if (old.phase, old.observed_generation) == (new.phase, new.observed_generation) => None,
        OverridePhase::Active => {
            Some((EventType::Warning, "OverrideActive", format!("{mode:?} until {end}, set by {author}: {reason}")))
        }
        _ => Some((EventType::Normal, "OverrideExpired", format!("{mode:?}, set by {author}, ended at {end}"))),
    }
}

/// A JSON patch, since server-side apply fails on an object whose spec does not fit the schema.
async fn patch(operator: &Operator, Write { id, status, event }: Write<'_>) {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("outrider.dev", "v1alpha1", id.kind));
    let api = match &id.namespace {
        Some(namespace) => Api::<DynamicObject>::namespaced_with(operator.client.clone(), namespace, &resource),
        None => Api::all_with(operator.client.clone(), &resource),
    };
    let operations = json!([
        {"op": "test", "path": "/metadata/uid", "value": id.uid},
        {"op": "add", "path": "/status", "value": status},
    ]);
    let Ok(operations) = serde_json::from_value(operations) else { return };
    let written = api.patch_status(&id.name, &Default::default(), &Patch::<()>::Json(operations)).await;
    if let (Ok(_), Some((severity, reason, message))) = (operator.metrics.wrote(id.kind, written), event) {
        let message = outrider_control::display::one_line(&message, 1000);
        tracing::info!(object = id.label(), namespace = id.namespace, reason, "{message}");
        operator.event(id.reference(), severity, reason, &message);
    }
}

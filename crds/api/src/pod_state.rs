//! Whether each pod is guarded, from objects that a user can list with their own credentials.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::ResourceExt;
use outrider_control::pod::{Capture, GUARDED_LABEL, INJECT_LABEL};
use serde::Serialize;

use crate::report::{GuardReport, REPORT_LIFE, Reported, latest_entries};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum GuardState {
    /// Its traffic is captured, and its sidecar runs the current policy.
    Guarded,
    /// Its sidecar runs the current policy, but only proxy variables lead there.
    Bypassable,
    /// An override has its sidecar record verdicts without applying them.
    Audit,
    /// Its pod is being deleted.
    Terminating,
    /// Its sidecar denies all traffic.
    Locked,
    /// Its sidecar runs an older policy, or the operator cannot confirm which.
    Stale,
    /// Its sidecar has no policy yet, so its containers wait.
    Starting,
    /// It or its namespace is labelled, but it has no sidecar.
    Unguarded,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodState {
    pub namespace: String,
    pub name: String,
    pub state: GuardState,
    /// True in proxy-variable mode, whatever `state` is.
    pub bypassable: bool,
    /// As Kind/name. Empty: the defaults hold.
    pub policies: Vec<String>,
    pub overrides: Vec<String>,
    pub running_digest: Option<String>,
    pub desired_digest: Option<String>,
    pub sidecar_version: Option<String>,
    /// Why it is in this state, then the sidecar's warnings.
    pub notes: Vec<String>,
}

/// The state of each unfinished pod that is, or should be, guarded.
///
/// `namespaces` may be empty if the user cannot read them; pods that only their namespace opts in are then missed
/// when they lack a sidecar.
pub fn pod_states(pods: &[Pod], namespaces: &[Namespace], reports: &[GuardReport], now: Timestamp) -> Vec<PodState> {
    let labelled = |labels: &std::collections::BTreeMap<String, String>| {
        labels.get(INJECT_LABEL).is_some_and(|value| value == "true")
    };
    let opted_in: BTreeSet<_> = namespaces.iter().filter(|ns| labelled(ns.labels())).map(Namespace::name_any).collect();
    let entries = latest_entries(reports);
    pods.iter()
        .filter(|pod| !matches!(pod.status.as_ref().and_then(|s| s.phase.as_deref()), Some("Succeeded" | "Failed")))
        .filter(|pod| {
            pod.labels().contains_key(GUARDED_LABEL)
                || labelled(pod.labels())
                || pod.namespace().is_some_and(|namespace| opted_in.contains(&namespace))
        })
        .map(|pod| pod_state(pod, pod.metadata.uid.as_deref().and_then(|uid| entries.get(uid)), now))
        .collect()
}

fn pod_state(pod: &Pod, reported: Option<&Reported>, now: Timestamp) -> PodState {
    let capture = pod.labels().get(GUARDED_LABEL);
    let bypassable = capture.is_some_and(|mode| mode == Capture::Proxy.as_str());
    let running = pod.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Running");
    let confirmed = reported.filter(|reported| now.duration_since(reported.updated_at) <= REPORT_LIFE);
    let locked_by = confirmed.and_then(|reported| reported.entry.locked.as_ref());
    let (state, why) = match reported {
        _ if pod.metadata.deletion_timestamp.is_some() => (GuardState::Terminating, None),
        _ if capture.is_none() => (GuardState::Unguarded, Some("it has no sidecar: create it again".to_owned())),
        None if running => (GuardState::Stale, Some("its sidecar has not reported to the operator".to_owned())),
        None => (GuardState::Starting, None),
        Some(reported) => match lag(reported, now) {
            why if reported.entry.running.is_none() => (GuardState::Starting, why),
            why if locked_by.is_some() => (GuardState::Locked, why),
            Some(why) => (GuardState::Stale, Some(why)),
            None if reported.group.relaxed => (GuardState::Audit, Some("an override suspends verdicts".to_owned())),
            None if bypassable => (GuardState::Bypassable, None),
            None => (GuardState::Guarded, None),
        },
    };
    let mut notes = Vec::from_iter(locked_by.map(|cause| format!("locked by {cause}")).into_iter().chain(why));
    if bypassable {
        notes.push("a program that ignores HTTPS_PROXY bypasses the sidecar".to_owned());
    }
    if reported.is_some_and(|reported| reported.entry.has_old_settings) {
        notes.push("its sidecar has an older image or older settings than the chart: create it again".to_owned());
    }
    notes.extend(reported.iter().flat_map(|reported| reported.entry.warnings.iter().cloned()));
    PodState {
        namespace: pod.namespace().unwrap_or_default(),
        name: pod.name_any(),
        state,
        bypassable,
        policies: reported.map(|r| r.group.policies.clone()).unwrap_or_default(),
        overrides: reported.map(|r| r.group.overrides.clone()).unwrap_or_default(),
        running_digest: reported.and_then(|r| r.entry.running.clone()),
        desired_digest: reported.and_then(|r| r.group.digest.clone()),
        sidecar_version: reported.map(|r| r.entry.version.clone()),
        notes,
    }
}

/// Why a sidecar is not known to enforce all that it should.
fn lag(&Reported { entry, group, updated_at, .. }: &Reported, now: Timestamp) -> Option<String> {
    if now.duration_since(updated_at) > REPORT_LIFE {
        return Some(format!("the operator has confirmed nothing since {updated_at}"));
    }
    if let Some(waiting) = &group.waiting {
        return Some(waiting.clone());
    }
    if entry.running != group.digest {
        return Some(match &entry.refused {
            Some(reason) => format!("its sidecar refused the current policy: {reason}"),
            None => "the current policy has not reached it yet".to_owned(),
        });
    }
    entry.needs_restart.as_ref().map(|what| format!("it needs a restart to get {what}"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    const NOW: &str = "2030-01-01T00:10:00Z";

    fn state(labels: Value, phase: &str, reports: &[(&str, Value)]) -> Option<GuardState> {
        let metadata = json!({"name": "p", "namespace": "n", "uid": "u", "labels": labels});
        let pod = from_value(json!({"metadata": metadata, "status": {"phase": phase}})).unwrap();
        let reports: Vec<GuardReport> = reports
            .iter()
            .map(|(at, entry)| {
                let spec = json!({"updatedAt": at, "groups": [{"digest": "new", "pods": [entry]}]});
                GuardReport::new("replica", from_value(spec).unwrap())
            })
            .collect();
        pod_states(&[pod], &[], &reports, NOW.parse().unwrap()).pop().map(|pod| pod.state)
    }

    #[test]
    fn a_pod_is_guarded_only_while_its_sidecar_is_known_to_run_the_current_bundle() {
        use GuardState::*;
        let current = json!({"uid": "u", "running": "new"});
        for (mode, at, entry, expected) in [
            ("transparent", NOW, current.clone(), Guarded),
            ("proxy", NOW, current.clone(), Bypassable),
            ("transparent", "2030-01-01T00:00:00Z", current, Stale),
            ("transparent", NOW, json!({"uid": "u", "running": "old"}), Stale),
            ("transparent", NOW, json!({"uid": "u", "running": "new", "needsRestart": "Secret x"}), Stale),
            ("transparent", NOW, json!({"uid": "another", "running": "new"}), Stale),
            ("transparent", NOW, json!({"uid": "u"}), Starting),
            ("transparent", NOW, json!({"uid": "u", "running": "new", "locked": "a drill"}), Locked),
            ("transparent", NOW, json!({"uid": "u", "running": "old", "locked": "a drill"}), Locked),
            ("transparent", "2030-01-01T00:00:00Z", json!({"uid": "u", "running": "new", "locked": "a drill"}), Stale),
        ] {
            assert_eq!(
                state(json!({GUARDED_LABEL: mode}), "Running", &[(at, entry.clone())]),
                Some(expected),
                "{entry}"
            );
        }
    }

    #[test]
    fn the_later_of_two_replicas_entries_counts() {
        let old = (NOW, json!({"uid": "u", "running": "old", "changedAt": 1}));
        let new = (NOW, json!({"uid": "u", "running": "new", "changedAt": 2}));
        for reports in [[old.clone(), new.clone()], [new, old]] {
            assert_eq!(state(json!({GUARDED_LABEL: "transparent"}), "Running", &reports), Some(GuardState::Guarded));
        }
    }

    #[test]
    fn a_labelled_pod_with_no_sidecar_is_unguarded_and_other_pods_are_left_out() {
        assert_eq!(state(json!({INJECT_LABEL: "true"}), "Running", &[]), Some(GuardState::Unguarded));
        assert_eq!(state(json!({INJECT_LABEL: "true"}), "Succeeded", &[]), None);
        assert_eq!(state(json!({}), "Running", &[]), None);
    }
}

//! `effective`: all that is in force on one pod, and where each part came from.
//!
//! It reads only the pod and its namespace's GuardReports, so a team sees the cluster policies that bind it too.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use outrider_api::{GuardReport, PodState, latest_entries, pod_states};
use outrider_control::display::spell_out;
use outrider_policy::default_guard_specs;
use serde::Serialize;
use serde_json::{Value, json};

use crate::cluster::{ApiError, Cluster, ClusterError};
use crate::output::{Format, OutputError};

const DEFAULT_GUARDS: &str =
    "Each holds for every host and phase that no enforcing guard of its kind covers or excepts.";
const DEFAULT_EGRESS: &str = "Public hosts and Services are open unless a policy above denies them. Other private \
    addresses need an Allow that names them, and metadata addresses one of a ClusterGuardPolicy.";

#[derive(Debug, thiserror::Error)]
pub enum EffectiveError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error("no policy is in force on {0}: it is not a running pod with a sidecar")]
    NotGuarded(String),
    #[error("the sidecar of {0} has not reported to the operator; see `kubectl outrider status`")]
    Unreported(String),
    #[error(transparent)]
    Output(#[from] OutputError),
}

#[derive(Serialize)]
struct Effective {
    pod: PodState,
    parts: Vec<Part>,
}

#[derive(Debug, PartialEq, Serialize)]
struct Part {
    /// Kind/name, or `default`.
    from: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<&'static str>,
    #[serde(skip_serializing_if = "Value::is_null")]
    spec: Value,
}

pub async fn run(cluster: &Cluster, name: &str, format: Format) -> Result<(), EffectiveError> {
    let cluster = Cluster { all_namespaces: false, ..cluster.clone() };
    let pod = cluster.api::<Pod>(&cluster.namespace).get(name.trim_start_matches("pod/")).await.map_err(ApiError)?;
    let reports = cluster.list::<GuardReport>("").await?;
    let state = pod_states(std::slice::from_ref(&pod), &[], &reports, Timestamp::now()).pop();
    let state = state.filter(|state| state.state != outrider_api::GuardState::Unguarded);
    let state = state.ok_or_else(|| EffectiveError::NotGuarded(name.into()))?;
    let entries = latest_entries(&reports);
    let reported = pod.metadata.uid.as_deref().and_then(|uid| entries.get(uid));
    let reported = reported.ok_or_else(|| EffectiveError::Unreported(name.into()))?;
    let objects = reported.group.overrides.iter().chain(&reported.group.policies);
    let parts = with_defaults(objects.map(|object| part(object, reported.specs.get(object))).collect());
    let effective = Effective { pod: state, parts };
    Ok(format.show(&effective, || describe(&effective))?)
}

fn part(object: &str, spec: Option<&String>) -> Part {
    let spec = spec.and_then(|json| serde_json::from_str(json).ok()).unwrap_or(Value::Null);
    let note = match spec["mode"].as_str() {
        _ if spec.is_null() => Some("Its spec is not in force yet, or too large to be shown here."),
        Some("Audit") if object.contains("Override/") => Some("Verdicts in its scope are recorded, and not applied."),
        Some("Audit") => Some("Its verdicts are recorded, and not applied."),
        Some("Lockdown") => Some("All egress is denied."),
        _ if object.starts_with("Cluster") => Some("No GuardPolicy can loosen it."),
        _ => None,
    };
    Part { from: object.into(), note, spec }
}

fn with_defaults(mut parts: Vec<Part>) -> Vec<Part> {
    let default = |note, spec| Part { from: "default".into(), note: Some(note), spec };
    let is_off = parts.iter().any(|part| part.spec["guards"] == json!([]) && part.spec["mode"] != "Audit");
    parts.push(match is_off {
        true => default("The default guards are off, since a policy above has `guards: []`.", Value::Null),
        false => default(DEFAULT_GUARDS, json!({"guards": default_guard_specs()})),
    });
    parts.push(default(DEFAULT_EGRESS, Value::Null));
    parts
}

fn describe(Effective { pod, parts }: &Effective) -> String {
    let mut lines = vec![format!("# {}/{} is {:?}.", pod.namespace, pod.name, pod.state)];
    lines.extend(pod.notes.iter().map(|note| format!("# Note: {note}")));
    if pod.running_digest != pod.desired_digest {
        lines.push("# Its sidecar does not run what follows yet.".into());
    }
    for Part { from, note, spec } in parts {
        lines.extend([String::new(), format!("--- # {from}")]);
        lines.extend(note.map(|note| format!("# {note}")));
        let yaml = Some(spec).filter(|spec| !spec.is_null()).and_then(|spec| serde_saphyr::to_string(spec).ok());
        lines.extend(yaml.iter().flat_map(|yaml| yaml.lines()).map(str::to_owned));
    }
    lines.iter().map(|line| spell_out(line) + "\n").collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn default_guards(spec: &str) -> usize {
        let parts = with_defaults(vec![part("GuardPolicy/p", Some(&spec.into()))]);
        parts[1].spec["guards"].as_array().map_or(0, Vec::len)
    }

    #[test]
    fn only_an_enforcing_empty_list_takes_the_default_guards_away() {
        assert_eq!(["{}", r#"{"guards":[]}"#, r#"{"guards":[],"mode":"Audit"}"#].map(default_guards), [4, 0, 4]);
    }
}

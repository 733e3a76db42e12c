//! Pod admission as pure functions of the pod's JSON.
//!
//! Nothing here decodes a pod into a type, so fields from a newer Kubernetes survive.

mod agent;
mod governance;
mod json;
mod seal;
mod secrets;
mod sidecar;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use aws_lc_rs::hmac;
use outrider_control::pod::{CAPTURE_LABEL, CONTAINER, Capture, GUARDED_LABEL, INJECT_LABEL};
use outrider_policy::{BrokeredCredential, PolicySpec};
use serde_json::{Value, json};

pub use self::governance::{check_new, check_update};
pub use self::json::{labels, list, text};
use self::json::{list_mut, named};
use crate::settings::SidecarSettings;

pub type Labels = BTreeMap<String, String>;

/// Why a request is turned down, in words for whoever made it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

/// What the policies that select a pod need it to have.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Needs {
    pub secrets: BTreeSet<String>,
    pub brokered: Vec<BrokeredCredential>,
}

impl Needs {
    pub fn of<'a>(policies: impl IntoIterator<Item = &'a PolicySpec>) -> Self {
        let mut needs = Self::default();
        for policy in policies {
            needs.secrets.extend(policy.secret_names().into_iter().map(str::to_owned));
            needs.brokered.extend(policy.brokered_credentials.iter().cloned());
        }
        needs
    }
}

/// All that admission knows besides the pod.
pub struct Context<'a> {
    pub sidecar: &'a SidecarSettings,
    pub allowed_host_paths: &'a [String],
    pub operator_url: &'a str,
    pub operator_ca: &'a str,
    pub seal_key: &'a hmac::Key,
    pub namespace_labels: &'a Labels,
    pub needs: &'a Needs,
}

/// A pod as it should be stored, and what its author should know.
#[derive(Debug)]
pub struct Injected {
    pub pod: Value,
    pub warnings: Vec<String>,
}

/// Adds the sidecar to a new pod. A pod that has it already gets it afresh, so doing this twice changes nothing.
pub fn inject(original: &Value, context: &Context) -> Result<Injected, Refusal> {
    if !original["spec"].is_object() || !original["metadata"].is_object() {
        return Err(Refusal("the pod has no metadata or no spec".into()));
    }
    if let Some(value) = labels(original).get(INJECT_LABEL).filter(|value| !["true", "false"].contains(&value.as_str()))
    {
        return Err(Refusal(format!("the label {INJECT_LABEL} is {value:?}; did you mean \"true\"?")));
    }
    let capture = capture_mode(context.namespace_labels)?;
    let mut pod = original.clone();
    let mut warnings = Vec::new();
    remove_sidecar(&mut pod, context)?;
    if capture == Capture::Proxy {
        warnings.push("proxy-variable mode: a program that ignores HTTPS_PROXY bypasses the sidecar".to_owned());
    }
    if text(&pod["metadata"]["labels"][INJECT_LABEL]) == "false" {
        warnings.push(format!("{INJECT_LABEL}=false has no effect: a pod cannot leave its namespace's opt-in"));
    }

    let system_trust = agent::wants_system_trust(&pod);
    let guest = agent::Guest { capture, needs: context.needs, files: true, system_trust };
    for kind in ["initContainers", "containers"] {
        for container in pod["spec"].get_mut(kind).and_then(Value::as_array_mut).into_iter().flatten() {
            guest.prepare(container, &mut warnings);
        }
    }
    let (container, volumes) = sidecar::build(&pod, capture, context)?;
    list_mut(&mut pod["spec"], "initContainers").insert(0, container);
    list_mut(&mut pod["spec"], "volumes").extend(volumes);
    for secret in &context.sidecar.image_pull_secrets {
        let secrets = list_mut(&mut pod["spec"], "imagePullSecrets");
        if !secrets.contains(secret) {
            secrets.push(secret.clone());
        }
    }
    pod["metadata"]["labels"][GUARDED_LABEL] = json!(capture.as_str());
    seal::apply(&mut pod, context.seal_key);
    Ok(Injected { pod, warnings })
}

/// Prepares the ephemeral containers that an update adds to a guarded pod.
pub fn inject_ephemeral(original: &Value, old: &Value, needs: &Needs) -> Injected {
    let (mut pod, mut warnings) = (original.clone(), Vec::new());
    if let Some(capture) = capture_of(old) {
        // An ephemeral container may have no subPath mounts, so it gets the variables alone.
        let guest = agent::Guest { capture, needs, files: false, system_trust: false };
        for container in pod["spec"].get_mut("ephemeralContainers").and_then(Value::as_array_mut).into_iter().flatten()
        {
            if named(&old["spec"]["ephemeralContainers"], text(&container["name"])).is_none() {
                guest.prepare(container, &mut warnings);
            }
        }
    }
    Injected { pod, warnings }
}

/// The mode that a pod was injected in, if it was.
pub fn capture_of(pod: &Value) -> Option<Capture> {
    text(&pod["metadata"]["labels"][GUARDED_LABEL]).parse().ok()
}

/// Packet rules need NET_ADMIN, which only Pod Security's `privileged` level admits.
fn capture_mode(namespace: &Labels) -> Result<Capture, Refusal> {
    if let Some(mode) = namespace.get(CAPTURE_LABEL) {
        return mode.parse().map_err(|error| Refusal(format!("the namespace's label {CAPTURE_LABEL}: {error}")));
    }
    Ok(match namespace.get("pod-security.kubernetes.io/enforce").map(String::as_str) {
        Some("baseline" | "restricted") => Capture::Proxy,
        _ => Capture::Transparent,
    })
}

/// Takes out a sidecar that we put in: this is a second call of the webhook, or a copy of a guarded pod.
fn remove_sidecar(pod: &mut Value, context: &Context) -> Result<(), Refusal> {
    let claimed = ["initContainers", "containers"].iter().any(|kind| named(&pod["spec"][kind], CONTAINER).is_some())
        || list(&pod["spec"]["volumes"]).iter().any(|volume| sidecar::owns_volume(text(&volume["name"])));
    if claimed {
        seal::verify(pod, context.seal_key)?;
        list_mut(&mut pod["spec"], "initContainers").retain(|container| container["name"] != CONTAINER);
        list_mut(&mut pod["spec"], "volumes").retain(|volume| !sidecar::owns_volume(text(&volume["name"])));
    }
    Ok(())
}

//! Pod admission as pure functions of the pod's JSON.
//!
//! Nothing here decodes a pod into a type, so fields from a newer Kubernetes survive.

mod agent;
mod capture;
mod governance;
mod json;
mod platform;
pub mod quantity;
mod reinvocation;
mod resources;
mod seal;
mod secrets;
mod sidecar;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use aws_lc_rs::hmac;
use outrider_control::pod::{CONTAINER, Capture, GUARDED_LABEL, INJECT_LABEL};
use outrider_policy::{BrokeredCredential, PolicySpec};
use serde_json::{Value, json};

pub use self::capture::POD_SECURITY_LABEL;
pub use self::governance::{check_new, check_update};
pub use self::json::{labels, list, text};
use self::json::{list_mut, named};
pub use self::resources::NamespaceLimits;
use crate::settings::{SidecarSettings, SidecarVariables};
pub use platform::{add_host_alias, has_own_dns};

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
    pub sidecar_variables: &'a SidecarVariables,
    pub allowed_host_paths: &'a [String],
    pub operator_url: &'a str,
    pub operator_ca: &'a str,
    pub has_upstream_ca: bool,
    pub seal_key: &'a hmac::Key,
    pub namespace_labels: &'a Labels,
    pub namespace_limits: &'a NamespaceLimits,
    /// The handler of the pod's RuntimeClass, or empty.
    pub runtime_handler: &'a str,
    pub autopilot: bool,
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
    let capture = capture::mode(context)?;
    let mut pod = original.clone();
    let mut warnings = Vec::new();
    platform::check(&pod, capture, context)?;
    let earlier = reinvocation::remove_sidecar(&mut pod, context)?;
    if capture == Capture::Proxy {
        warnings.push("proxy-variable mode: a program that ignores HTTPS_PROXY bypasses the sidecar".to_owned());
    }
    if text(&pod["metadata"]["labels"][INJECT_LABEL]) == "false" {
        warnings.push(format!("{INJECT_LABEL}=false has no effect: a pod cannot leave its namespace's opt-in"));
    }

    let system_trust = agent::wants_system_trust(&pod)?;
    let guest = agent::Guest { capture, needs: context.needs, files: true, system_trust };
    for kind in ["initContainers", "containers"] {
        for container in pod["spec"].get_mut(kind).and_then(Value::as_array_mut).into_iter().flatten() {
            guest.prepare(container, &mut warnings);
        }
    }
    let (mut container, volumes) = sidecar::build(&pod, capture, context)?;
    match &earlier {
        Some(earlier) => reinvocation::keep_edits(earlier, &mut container),
        None => container["resources"] = resources::fit(&mut pod, &container["resources"], context.namespace_limits)?,
    }
    platform::allow_scale_down(&mut pod);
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

/// Whether the sidecar has been ready. With no startup probe, only a container that passed the start gate shows that.
pub fn has_started(pod: &Value) -> bool {
    let (status, is_probed) = (&pod["status"], !pod["spec"]["initContainers"][0]["startupProbe"].is_null());
    let mut containers = list(&status["initContainerStatuses"]).iter().chain(list(&status["containerStatuses"]));
    status["phase"] == "Running"
        || containers.any(|container| match text(&container["name"]) {
            CONTAINER => is_probed && container["started"] == true,
            _ => !text(&container["containerID"]).is_empty(),
        })
}

/// The mode that a pod was injected in, if it was.
pub fn capture_of(pod: &Value) -> Option<Capture> {
    text(&pod["metadata"]["labels"][GUARDED_LABEL]).parse().ok()
}

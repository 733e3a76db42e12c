//! What a platform needs of an injected pod, and the platforms on which capture cannot work.

use std::net::IpAddr;

use outrider_control::pod::{CAPTURE_LABEL, Capture, volume};
use serde_json::{Value, json};

use super::json::{list, list_mut, text};
use super::{Context, Refusal};

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
/// What gVisor's own guide and GKE call its handler.
const GVISOR_HANDLERS: [&str; 2] = ["runsc", "gvisor"];

/// Refuses a pod whose sidecar could not capture, with what to do about it.
pub fn check(pod: &Value, capture: Capture, context: &Context) -> Result<(), Refusal> {
    if pod["spec"]["os"]["name"] == "windows" {
        return Err(Refusal(
            "spec.os.name: the sidecar runs on Linux only; run the pod in a namespace that is not guarded".into(),
        ));
    }
    let mut annotations = pod["metadata"]["annotations"].as_object().into_iter().flatten();
    let on_autopilot = context.autopilot || annotations.any(|(key, _)| key.starts_with("autopilot.gke.io/"));
    let (obstacle, remedy) = if capture == Capture::Proxy {
        return Ok(());
    } else if GVISOR_HANDLERS.iter().any(|name| context.runtime_handler.contains(name)) {
        let class = text(&pod["spec"]["runtimeClassName"]);
        (format!("the runtime class {class} is gVisor, which has no nftables"), "Use another runtime class".to_owned())
    } else if on_autopilot && !context.namespace_labels.contains_key(CAPTURE_LABEL) {
        (
            "GKE Autopilot refuses NET_ADMIN".to_owned(),
            format!(
                "Update the cluster with --workload-policies=allow-net-admin and label the namespace \
                 {CAPTURE_LABEL}=transparent"
            ),
        )
    } else {
        return Ok(());
    };
    Err(Refusal(format!(
        "the pod's traffic cannot be captured: {obstacle}. {remedy}; or label the namespace {CAPTURE_LABEL}=proxy to \
         accept proxy-variable mode, in which a program that ignores HTTPS_PROXY bypasses the sidecar"
    )))
}

/// OpenShift admits only user ids from the namespace's range, and has given the pod one before any webhook runs.
/// Sharing it is harmless: the sidecar has its own processes and mounts, and capture does not go by user.
pub fn assigned_user(pod: &Value) -> Option<u64> {
    pod["metadata"]["annotations"]["openshift.io/scc"].as_str()?;
    let holders = list(&pod["spec"]["containers"]).iter().chain([&pod["spec"]]);
    holders.filter_map(|holder| holder["securityContext"]["runAsUser"].as_u64()).find(|user| *user != 0)
}

/// The cluster autoscaler keeps a node for any `emptyDir` on disk that this annotation does not list.
pub fn allow_scale_down(pod: &mut Value) {
    let annotation = &mut pod["metadata"]["annotations"][SAFE_TO_EVICT];
    let ours = [volume::STATE, volume::SHARED];
    let theirs = text(annotation).split(',').filter(|name| !name.is_empty() && !ours.contains(name));
    *annotation = json!(theirs.chain(ours).collect::<Vec<_>>().join(","));
}

/// Whether the pod may have no way to resolve a Service's name, such as the operator's.
pub fn has_own_dns(pod: &Value) -> bool {
    matches!(text(&pod["spec"]["dnsPolicy"]), "None" | "Default")
}

pub fn add_host_alias(pod: &mut Value, name: &str, address: IpAddr) {
    let aliases = list_mut(&mut pod["spec"], "hostAliases");
    aliases.retain(|alias| alias["hostnames"] != json!([name]));
    aliases.push(json!({"ip": address, "hostnames": [name]}));
}

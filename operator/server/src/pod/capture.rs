//! Chooses how a pod's traffic reaches its sidecar. A mode that an agent can bypass is never a fallback.

use outrider_control::pod::{CAPTURE_LABEL, Capture};

use super::{Context, Refusal};

pub const POD_SECURITY_LABEL: &str = "pod-security.kubernetes.io/enforce";
const NODE_CAPTURE_VALUE: &str = "the chart's value nodeCapture.enabled=true";

/// The namespace's label is taken at its word: the cluster may exempt the pod from Pod Security.
pub fn mode(context: &Context) -> Result<Capture, Refusal> {
    let (namespace, has_node_agent) = (context.namespace_labels, context.sidecar.node_capture);
    if let Some(mode) = namespace.get(CAPTURE_LABEL) {
        let refusal = |error| Refusal(format!("the namespace's label {CAPTURE_LABEL}: {error}"));
        return match mode.parse().map_err(refusal)? {
            Capture::Node if !has_node_agent => Err(refusal(format!("\"node\" needs {NODE_CAPTURE_VALUE}"))),
            mode => Ok(mode),
        };
    }
    let (obstacle, remedy) = match namespace.get(POD_SECURITY_LABEL).filter(|level| *level != "privileged") {
        Some(_) if has_node_agent => return Ok(Capture::Node),
        Some(level) => (
            format!("the Pod Security level {level} refuses the sidecar's NET_ADMIN"),
            format!("Set {NODE_CAPTURE_VALUE}, or label the namespace {POD_SECURITY_LABEL}=privileged"),
        ),
        None => return Ok(Capture::Transparent),
    };
    Err(Refusal(format!(
        "the pod's traffic cannot be captured: {obstacle}. {remedy}; or label the namespace {CAPTURE_LABEL}=proxy to \
         accept proxy-variable mode, in which a program that ignores HTTPS_PROXY bypasses the sidecar"
    )))
}

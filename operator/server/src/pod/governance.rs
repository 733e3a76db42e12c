//! Refuses what would defeat the sidecar. It runs after every mutating webhook, on the pod as it would be stored.

use outrider_control::pod::{CAPTURE_LABEL, CONTAINER, Capture, GUARDED_LABEL, TOKEN_AUDIENCE, port, volume};
use serde_json::Value;

use super::agent::is_start_gate;
use super::json::{labels, list, named, text, within};
use super::{Context, Refusal, capture_of, has_started, seal, secrets, sidecar};

/// What container runtimes grant by default, less NET_RAW. Adding one of these back gains nothing.
const HARMLESS_CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
/// Containers of service meshes that write packet rules of their own, or rely on them.
const MESH_CONTAINERS: [&str; 11] = [
    "istio-init",
    "istio-proxy",
    "istio-validation",
    "linkerd-init",
    "linkerd-proxy",
    "kuma-init",
    "kuma-sidecar",
    "consul-connect-inject-init",
    "consul-dataplane",
    "osm-init",
    "proxyinit",
];

/// Most of the profiles of `kubectl debug` add capabilities.
const DEBUG_REMEDY: &str = " (kubectl debug: --profile=baseline or --profile=restricted)";

/// Checks a pod that is being created.
pub fn check_new(pod: &Value, context: &Context) -> Result<(), Refusal> {
    let spec = &pod["spec"];
    let (Some(capture), true) = (capture_of(pod), spec["initContainers"][0]["name"] == CONTAINER) else {
        return Err(Refusal(format!(
            "the sidecar must be the first init container, and a later webhook has moved or removed it; \
             only Outrider sets the label {GUARDED_LABEL}"
        )));
    };
    seal::verify(pod, context.seal_key)?;
    // During an upgrade, a replica of another release may have chosen the mode.
    if capture == Capture::Proxy && super::capture::mode(context)? != Capture::Proxy {
        return Err(Refusal(format!("proxy-variable mode needs the namespace's label {CAPTURE_LABEL}=proxy")));
    }
    let mut problems = Vec::new();
    for (field, why) in [
        ("hostNetwork", "the sidecar would have to capture the whole node's traffic, so use a Service or a hostPort"),
        ("hostPID", "the agent could reach the sidecar's process"),
        (
            "shareProcessNamespace",
            "the agent could reach the sidecar's process (kubectl debug: --share-processes=false)",
        ),
    ] {
        if spec[field] == true {
            problems.push(format!("spec.{field} is not allowed: {why}"));
        }
    }
    let containers = || list(&spec["initContainers"]).iter().skip(1).chain(list(&spec["containers"]));
    if capture != Capture::Proxy {
        let mode = "istio.io/dataplane-mode";
        let ambient = labels(pod).get(mode).or(context.namespace_labels.get(mode)).is_some_and(|m| m == "ambient");
        let mesh = containers().map(|container| text(&container["name"])).find(|name| MESH_CONTAINERS.contains(name));
        if let Some(mesh) = mesh.or(ambient.then_some("Istio's ambient mode")) {
            problems.push(format!("a service mesh ({mesh}) would share the pod's packet rules; opt the pod out of it"));
        }
        // With `tcp_fwmark_accept`, a socket that accepts a connection from the sidecar gets the sidecar's mark.
        let sysctls = list(&spec["securityContext"]["sysctls"]).iter().map(|sysctl| text(&sysctl["name"]));
        for name in sysctls.filter(|name| name.contains("fwmark")) {
            problems
                .push(format!("the sysctl {name} is not allowed: it would pass on the mark that exempts the sidecar"));
        }
    }
    if spec["initContainers"][0]["startupProbe"].is_null() {
        for container in containers().filter(|container| !list(&container["volumeMounts"]).iter().any(is_start_gate)) {
            let name = text(&container["name"]);
            problems.push(format!("container {name} has lost the mount that makes it wait for the sidecar"));
        }
    }
    problems.extend(containers().flat_map(|container| check_container(pod, container, capture, context)));
    finish(problems)
}

/// Checks a change to a pod, on behalf of `user`.
pub fn check_update(pod: &Value, old: &Value, user: &str, context: &Context) -> Result<(), Refusal> {
    let (new_labels, old_labels) = (labels(pod), labels(old));
    if new_labels.get(GUARDED_LABEL) != old_labels.get(GUARDED_LABEL) {
        return Err(Refusal(format!("only Outrider sets the label {GUARDED_LABEL}, when a pod is created")));
    }
    let Some(capture) = capture_of(old) else { return Ok(()) };
    let mut problems = Vec::new();
    let (namespace, account) = (text(&old["metadata"]["namespace"]), text(&old["spec"]["serviceAccountName"]));
    if new_labels != old_labels && user == format!("system:serviceaccount:{namespace}:{account}") {
        problems.push("labels choose a pod's policies, so its own service account may not change them".to_owned());
    }
    if pod["spec"]["initContainers"][0]["image"] != old["spec"]["initContainers"][0]["image"] {
        problems.push("the sidecar's image cannot be changed; create the pod again".to_owned());
    }
    for container in list(&pod["spec"]["ephemeralContainers"]) {
        if named(&old["spec"]["ephemeralContainers"], text(&container["name"])).is_none() {
            problems.extend(check_container(pod, container, capture, context));
            // The kubelet starts a debug container at once, and the wait for the node agent can be long.
            if capture == Capture::Node && !has_started(old) {
                problems.push("a debug container must wait until the sidecar has started; its log says why".to_owned());
            }
        }
    }
    finish(problems)
}

fn finish(problems: Vec<String>) -> Result<(), Refusal> {
    if problems.is_empty() { Ok(()) } else { Err(Refusal(format!("in a guarded pod, {}", problems.join("; ")))) }
}

fn check_container(pod: &Value, container: &Value, capture: Capture, context: &Context) -> Vec<String> {
    let mut problems = Vec::new();
    let security = &container["securityContext"];
    if security["privileged"] == true {
        problems.push("may not be privileged".to_owned());
    }
    let name = text(&container["name"]);
    let is_debugger = name.starts_with("debugger") || named(&pod["spec"]["ephemeralContainers"], name).is_some();
    for capability in list(&security["capabilities"]["add"]).iter().map(text) {
        if !HARMLESS_CAPABILITIES.contains(&capability.to_uppercase().trim_start_matches("CAP_")) {
            let remedy = if is_debugger { DEBUG_REMEDY } else { ", so drop it or do that work in an unguarded pod" };
            problems.push(format!("may not add the capability {capability}{remedy}"));
        }
    }
    let dropped = list(&security["capabilities"]["drop"]).iter().any(|name| name == "NET_RAW" || name == "ALL");
    if capture != Capture::Proxy && !dropped {
        problems.push("must drop the capability NET_RAW".to_owned());
    }
    if container["targetContainerName"] == CONTAINER {
        problems.push("may not target the sidecar's processes".to_owned());
    }
    for number in list(&container["ports"]).iter().map(|port| &port["containerPort"]) {
        if [port::CAPTURE, port::PROXY, port::DNS, port::ADMIN].iter().any(|ours| number == ours) {
            problems.push(format!("may not use port {number}, which is the sidecar's; listen on another"));
        }
    }
    for mount in list(&container["volumeMounts"]) {
        let name = text(&mount["name"]);
        if sidecar::owns_volume(name) && !(name == volume::SHARED && mount["readOnly"] == true) {
            problems.push(format!("may not mount the sidecar's volume {name}"));
        }
    }
    for volume in secrets::mounted_volumes(pod, container).filter(|v| !sidecar::owns_volume(text(&v["name"]))) {
        let sources = list(&volume["projected"]["sources"]);
        if sources.iter().any(|source| source["serviceAccountToken"]["audience"] == TOKEN_AUDIENCE) {
            problems.push(format!("may not have a token for the sidecar's audience {TOKEN_AUDIENCE}"));
        }
        if let Some(path) = volume["hostPath"]["path"].as_str()
            && (path.contains("..") || !context.allowed_host_paths.iter().any(|allowed| within(path, allowed)))
        {
            problems.push(format!("may not mount the node's {path}, unless admission.allowedHostPaths lists it"));
        }
    }
    let uses = secrets::uses(pod, container);
    for credential in &context.needs.brokered {
        let (secret, key) = (&credential.secret_key_ref.name, credential.secret_key_ref.key.as_str());
        if uses.iter().any(|used| used.secret == secret && (used.keys.is_empty() || used.keys.contains(&key))) {
            problems
                .push(format!("may not read key {key} of Secret {secret}, which is brokered as {}", credential.env));
        }
    }
    let name = text(&container["name"]);
    problems.into_iter().map(|problem| format!("container {name} {problem}")).collect()
}

//! The sidecar's container and volumes.

use std::collections::BTreeMap;

use outrider_control::pod::{
    ARGS, AWAIT_COMMAND, CAPTURE_CAPABILITIES, CONTAINER, Capture, SIDECAR_UID, SIZE_ANNOTATION, TOKEN_AUDIENCE, admin,
    env, path, port, volume,
};
use serde_json::{Value, json};

use super::{Context, Refusal, platform, secrets, text};

pub fn owns_volume(name: &str) -> bool {
    [volume::TOKEN, volume::STATE, volume::SHARED].contains(&name)
        || name.strip_prefix(volume::SECRET_PREFIX).is_some_and(|number| number.parse::<u32>().is_ok())
}

/// The container and volumes for a pod that has neither.
pub fn build(pod: &Value, capture: Capture, context: &Context) -> Result<(Value, Vec<Value>), Refusal> {
    let settings = context.sidecar;
    let preset = pod["metadata"]["annotations"][SIZE_ANNOTATION].as_str().unwrap_or(&settings.size);
    let size = settings.sizes.get(preset).ok_or_else(|| {
        let sizes: Vec<_> = settings.sizes.keys().map(String::as_str).collect();
        Refusal(format!("the annotation {SIZE_ANNOTATION} is {preset:?}; the choices are {}", sizes.join(", ")))
    })?;

    let token = json!({"audience": TOKEN_AUDIENCE, "expirationSeconds": 3600, "path": path::file_name(path::TOKEN)});
    let mut volumes = vec![
        json!({"name": volume::TOKEN, "projected": {"sources": [{"serviceAccountToken": token}]}}),
        json!({"name": volume::STATE, "emptyDir": {}}),
        json!({"name": volume::SHARED, "emptyDir": {}}),
    ];
    let mut mounts = vec![
        json!({"name": volume::TOKEN, "mountPath": path::TOKEN_DIR, "readOnly": true}),
        json!({"name": volume::STATE, "mountPath": path::STATE}),
        json!({"name": volume::SHARED, "mountPath": path::SHARED}),
    ];
    // The pod's own Secrets are always mounted, so that turning on `fromPod` needs no restart.
    let pod_secrets = secrets::used_by(pod);
    for (number, secret) in pod_secrets.union(&context.needs.secrets).enumerate() {
        let name = format!("{}{number}", volume::SECRET_PREFIX);
        // The kubelet updates each volume on its own, so only the agent's very files are never behind the agent's.
        // The sidecar's own volume is still declared: it tells the operator which Secrets the sidecar has.
        let mounted = secrets::whole_volume(pod, secret).unwrap_or(&name);
        mounts.push(json!({"name": mounted, "mountPath": format!("{}/{secret}", path::SECRETS), "readOnly": true}));
        volumes.push(json!({"name": name, "secret": {"secretName": secret, "optional": true}}));
    }
    if let count @ 1.. = pod_secrets.union(&context.needs.secrets).count() {
        // Named like a Secret's volume, which replicas of every release seal and keep from the agent.
        let name = format!("{}{count}", volume::SECRET_PREFIX);
        mounts.push(json!({"name": name, "mountPath": path::SECRET_HISTORY}));
        volumes.push(json!({"name": name, "emptyDir": {"medium": "Memory"}}));
    }

    let probe = |path, period, failures| {
        let get = json!({"path": path, "port": port::ADMIN});
        json!({"httpGet": get, "periodSeconds": period, "timeoutSeconds": 10, "failureThreshold": failures})
    };
    let mut container = json!({
        "name": CONTAINER,
        "image": settings.image,
        "imagePullPolicy": settings.pull_policy,
        "args": ARGS,
        "restartPolicy": "Always",
        "env": variables(capture, preset, &Vec::from_iter(pod_secrets).join(","), context),
        "ports": [{"name": port::ADMIN_NAME, "containerPort": port::ADMIN}],
        "resources": size.resources,
        "securityContext": security_context(capture),
        "lifecycle": {"postStart": {"exec": {"command": AWAIT_COMMAND}}},
        "livenessProbe": probe(admin::LIVE, 20, 6),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": mounts,
    });
    // A sandbox may keep its volumes from the kubelet, which then would not see the start gate.
    if !text(&pod["spec"]["runtimeClassName"]).is_empty() {
        container["startupProbe"] = probe(admin::READY, 1, 600);
    }
    if let Some(user) = platform::assigned_user(pod).filter(|_| container["securityContext"]["runAsUser"] != 0) {
        container["securityContext"]["runAsUser"] = json!(user);
    }
    Ok((container, volumes))
}

fn variables(capture: Capture, preset: &str, pod_secrets: &str, context: &Context) -> Vec<Value> {
    let stamp = context.sidecar_variables.stamp(context.sidecar, preset, context.seal_key);
    let chart = context.sidecar_variables.for_pod(preset);
    let ours = [
        (env::SETTINGS_STAMP, stamp.as_str()),
        (env::CAPTURE, capture.as_str()),
        (env::OPERATOR_URL, context.operator_url),
        (env::OPERATOR_CA, context.operator_ca),
        (env::TOKEN_FILE, path::TOKEN),
        (env::STATE_DIR, path::STATE),
        (env::SHARED_DIR, path::SHARED),
        (env::SECRETS_DIR, path::SECRETS),
        (env::POD_SECRETS, pod_secrets),
        (env::FETCH_UPSTREAM_CA, if context.has_upstream_ca { "true" } else { "" }),
    ];
    let values: BTreeMap<_, _> = chart.chain(ours).filter(|(_, value)| !value.is_empty()).collect();
    let field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let limit = |name, resource, divisor| {
        let reference = json!({"resource": resource, "divisor": divisor});
        json!({"name": name, "valueFrom": {"resourceFieldRef": reference}})
    };
    let downward = [
        field(env::POD_NAME, "metadata.name"),
        field(env::POD_NAMESPACE, "metadata.namespace"),
        field(env::POD_UID, "metadata.uid"),
        limit(env::CPU_LIMIT_MILLIS, "limits.cpu", "1m"),
        limit(env::MEMORY_LIMIT_BYTES, "limits.memory", "1"),
    ];
    downward.into_iter().chain(values.into_iter().map(|(name, value)| json!({"name": name, "value": value}))).collect()
}

fn security_context(capture: Capture) -> Value {
    let (user, capabilities) = match capture {
        Capture::Transparent => (0, json!({"drop": ["ALL"], "add": CAPTURE_CAPABILITIES})),
        Capture::Node | Capture::Proxy => (SIDECAR_UID, json!({"drop": ["ALL"]})),
    };
    json!({
        "runAsUser": user,
        "runAsNonRoot": user != 0,
        "capabilities": capabilities,
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "seccompProfile": {"type": "RuntimeDefault"},
    })
}

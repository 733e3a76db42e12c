//! The sidecar's container and volumes.

use std::collections::BTreeMap;

use outrider_control::pod::{
    ARGS, CAPTURE_CAPABILITIES, CONTAINER, Capture, SIDECAR_UID, SIZE_ANNOTATION, TOKEN_AUDIENCE, admin, env, path,
    port, volume,
};
use serde_json::{Value, json};

use super::{Context, Refusal, secrets};
use crate::settings::Size;

pub fn owns_volume(name: &str) -> bool {
    [volume::TOKEN, volume::STATE, volume::SHARED].contains(&name)
        || name.strip_prefix(volume::SECRET_PREFIX).is_some_and(|number| number.parse::<u32>().is_ok())
}

/// The container and volumes for a pod that has neither.
pub fn build(pod: &Value, capture: Capture, context: &Context) -> Result<(Value, Vec<Value>), Refusal> {
    let settings = context.sidecar;
    let size = pod["metadata"]["annotations"][SIZE_ANNOTATION].as_str().unwrap_or(&settings.size);
    let size = settings.sizes.get(size).ok_or_else(|| {
        let sizes: Vec<_> = settings.sizes.keys().map(String::as_str).collect();
        Refusal(format!("the annotation {SIZE_ANNOTATION} is {size:?}; the choices are {}", sizes.join(", ")))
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
        mounts.push(json!({"name": name, "mountPath": format!("{}/{secret}", path::SECRETS), "readOnly": true}));
        volumes.push(json!({"name": name, "secret": {"secretName": secret, "optional": true}}));
    }

    let probe = |path, period, failures| {
        let get = json!({"path": path, "port": port::ADMIN});
        json!({"httpGet": get, "periodSeconds": period, "timeoutSeconds": 10, "failureThreshold": failures})
    };
    let container = json!({
        "name": CONTAINER,
        "image": settings.image,
        "imagePullPolicy": settings.pull_policy,
        "args": ARGS,
        "restartPolicy": "Always",
        "env": variables(capture, size, &Vec::from_iter(pod_secrets).join(","), context),
        "ports": [{"name": port::ADMIN_NAME, "containerPort": port::ADMIN}],
        "resources": size.resources,
        "securityContext": security_context(capture),
        "startupProbe": probe(admin::READY, 1, 600),
        "livenessProbe": probe(admin::LIVE, 20, 6),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": mounts,
    });
    Ok((container, volumes))
}

fn variables(capture: Capture, size: &Size, pod_secrets: &str, context: &Context) -> Vec<Value> {
    let chart = context.sidecar.env.iter().chain(&size.env).map(|(name, value)| (name.as_str(), value.as_str()));
    let ours = [
        (env::CAPTURE, capture.as_str()),
        (env::OPERATOR_URL, context.operator_url),
        (env::OPERATOR_CA, context.operator_ca),
        (env::TOKEN_FILE, path::TOKEN),
        (env::STATE_DIR, path::STATE),
        (env::SHARED_DIR, path::SHARED),
        (env::SECRETS_DIR, path::SECRETS),
        (env::POD_SECRETS, pod_secrets),
        (env::UPSTREAM_CA_PEM, &context.sidecar.upstream_ca),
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
        Capture::Proxy => (SIDECAR_UID, json!({"drop": ["ALL"]})),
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

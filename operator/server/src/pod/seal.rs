//! Tells the sidecar that the webhook made from a forged or altered one.
//!
//! Comparing with a fresh sidecar would not do: during an upgrade, one replica injects and another validates. So the
//! webhook signs the parts that matter. It leaves out what the API server defaults and other webhooks add.

use aws_lc_rs::hmac;
use data_encoding::HEXLOWER;
use outrider_control::pod::{CONTAINER, GUARDED_LABEL, path};
use serde_json::{Value, json};

use super::json::{list, named, text, within};
use super::{Refusal, sidecar};

const SEAL_ANNOTATION: &str = "outrider.dev/seal";

pub fn apply(pod: &mut Value, key: &hmac::Key) {
    let seal = HEXLOWER.encode(hmac::sign(key, sealed_parts(pod).as_bytes()).as_ref());
    pod["metadata"]["annotations"][SEAL_ANNOTATION] = json!(seal);
}

pub fn verify(pod: &Value, key: &hmac::Key) -> Result<(), Refusal> {
    let seal = HEXLOWER.decode(text(&pod["metadata"]["annotations"][SEAL_ANNOTATION]).as_bytes()).unwrap_or_default();
    hmac::verify(key, sealed_parts(pod).as_bytes(), &seal).map_err(|_| {
        Refusal(format!(
            "the container {CONTAINER} or its volumes are not as Outrider made them. Leave them out of the manifest; \
             for `kubectl debug --copy-to`, keep init containers and annotations. \
             If another webhook rewrites images, set the chart's sidecar.image to what it would write; if one edits \
             every container again after Outrider, have it skip the container {CONTAINER}"
        ))
    })
}

fn sealed_parts(pod: &Value) -> String {
    let sidecar = named(&pod["spec"]["initContainers"], CONTAINER).unwrap_or(&Value::Null);
    let whole = ["image", "command", "args", "restartPolicy", "securityContext", "envFrom", "lifecycle"];
    let probes = ["startupProbe", "livenessProbe", "readinessProbe"]
        .map(|name| json!([sidecar[name]["httpGet"]["path"], sidecar[name]["httpGet"]["port"], sidecar[name]["exec"]]));
    let variables = list(&sidecar["env"]).iter().filter(|variable| text(&variable["name"]).starts_with("OUTRIDER_"));
    let variables = variables.map(|v| json!([v["name"], v["value"], v["valueFrom"]["fieldRef"]["fieldPath"]]));
    let mounts = list(&sidecar["volumeMounts"]).iter().filter(|mount| {
        let at = text(&mount["mountPath"]);
        let guarded = [path::TOKEN, path::STATE, path::SHARED, path::SECRETS, "/outrider", "/etc"];
        sidecar::owns_volume(text(&mount["name"])) || guarded.iter().any(|ours| within(at, ours) || within(ours, at))
    });
    let volumes = list(&pod["spec"]["volumes"]).iter().filter(|volume| sidecar::owns_volume(text(&volume["name"])));
    let volumes = volumes.map(|volume| {
        let secret = &volume["secret"];
        json!([
            volume["name"],
            volume["emptyDir"].is_object(),
            volume["projected"]["sources"],
            secret["secretName"],
            secret["items"]
        ])
    });
    let mut parts = json!([
        pod["metadata"]["labels"][GUARDED_LABEL],
        whole.map(|field| &sidecar[field]),
        probes,
        variables.collect::<Vec<_>>(),
        mounts.collect::<Vec<_>>(),
        volumes.collect::<Vec<_>>(),
    ]);
    parts.sort_all_objects();
    parts.to_string()
}

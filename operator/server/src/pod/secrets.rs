//! Which Secrets a pod's own containers can read.

use std::collections::BTreeSet;

use serde_json::Value;

use super::json::{list, named, text};

/// A container's access to a Secret.
pub struct SecretUse<'a> {
    pub secret: &'a str,
    /// Empty: every key.
    pub keys: Vec<&'a str>,
}

pub fn used_by(pod: &Value) -> BTreeSet<String> {
    let containers = list(&pod["spec"]["initContainers"]).iter().chain(list(&pod["spec"]["containers"]));
    containers.flat_map(|container| uses(pod, container)).map(|used| used.secret.to_owned()).collect()
}

pub fn uses<'a>(pod: &'a Value, container: &'a Value) -> Vec<SecretUse<'a>> {
    let whole = |name: &'a Value, items: &'a Value| {
        let keys = list(items).iter().map(|item| text(&item["key"])).collect();
        SecretUse { secret: text(name), keys }
    };
    let mut uses = Vec::new();
    for reference in list(&container["env"]).iter().map(|variable| &variable["valueFrom"]["secretKeyRef"]) {
        uses.push(SecretUse { secret: text(&reference["name"]), keys: vec![text(&reference["key"])] });
    }
    uses.extend(list(&container["envFrom"]).iter().map(|source| whole(&source["secretRef"]["name"], &Value::Null)));
    for volume in mounted_volumes(pod, container) {
        uses.push(whole(&volume["secret"]["secretName"], &volume["secret"]["items"]));
        let projected = list(&volume["projected"]["sources"]).iter().map(|source| &source["secret"]);
        uses.extend(projected.map(|secret| whole(&secret["name"], &secret["items"])));
    }
    // The API server does not check a volume's `secretName`, and the name becomes a path in the sidecar.
    let is_name_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"-.".contains(&byte);
    uses.retain(|used| used.secret.starts_with(char::is_alphanumeric) && used.secret.bytes().all(is_name_byte));
    uses
}

/// A volume of the pod's own containers that has each key of `secret` under its own name, readable by any user.
pub fn whole_volume<'a>(pod: &'a Value, secret: &str) -> Option<&'a str> {
    let mut volumes = list(&pod["spec"]["containers"]).iter().flat_map(|container| mounted_volumes(pod, container));
    let whole = volumes.find(|volume| {
        let source = &volume["secret"];
        let is_readable = source["defaultMode"].as_u64().is_none_or(|mode| mode & 0o444 == 0o444);
        source["secretName"] == secret && list(&source["items"]).is_empty() && is_readable
    });
    whole.map(|volume| text(&volume["name"]))
}

pub fn mounted_volumes<'a>(pod: &'a Value, container: &'a Value) -> impl Iterator<Item = &'a Value> {
    list(&container["volumeMounts"]).iter().filter_map(|mount| named(&pod["spec"]["volumes"], text(&mount["name"])))
}

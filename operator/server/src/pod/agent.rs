//! What changes in the pod's own containers: whom they trust, their placeholders, and one capability.

use outrider_control::pod::{Capture, SYSTEM_TRUST_ANNOTATION, path, port, volume};
use outrider_policy::brokered_placeholder;
use serde_json::{Value, json};

use super::json::{list, list_mut, named, text, within};
use super::{Needs, Refusal};

/// Each names a file that replaces, or for Node adds to, a client's roots.
const TRUST_VARIABLES: [&str; 10] = [
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "CURL_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "DENO_CERT",
];
const TRUSTSTORE_OPTION: &str = "-Djavax.net.ssl.trustStore=";

pub fn wants_system_trust(pod: &Value) -> Result<bool, Refusal> {
    let value = pod["metadata"]["annotations"][SYSTEM_TRUST_ANNOTATION].as_str().unwrap_or("true");
    value.parse().map_err(|_| {
        Refusal(format!("the annotation {SYSTEM_TRUST_ANNOTATION} is {value:?}; write \"true\" or \"false\""))
    })
}

/// How to prepare each container of one pod.
pub struct Guest<'a> {
    pub capture: Capture,
    pub needs: &'a Needs,
    /// Whether single files can be mounted.
    pub files: bool,
    pub system_trust: bool,
}

impl Guest<'_> {
    pub fn prepare(&self, container: &mut Value, warnings: &mut Vec<String>) {
        let name = text(&container["name"]).to_owned();
        let mut warn = |what: String| warnings.push(format!("container {name}: {what}"));
        self.mount(container, &mut warn);
        trust(container, &mut warn);
        self.java(container, &mut warn);
        for credential in &self.needs.brokered {
            set(container, &credential.env, &brokered_placeholder(&credential.env));
        }
        match self.capture {
            Capture::Transparent | Capture::Node => drop_net_raw(container),
            Capture::Proxy => point_at_proxy(container, &mut warn),
        }
    }

    fn mount(&self, container: &mut Value, warn: &mut impl FnMut(String)) {
        let mounts = list_mut(container, "volumeMounts");
        if !mounts.iter().any(|mount| mount["mountPath"] == path::SHARED) {
            mounts.push(json!({"name": volume::SHARED, "mountPath": path::SHARED, "readOnly": true}));
        }
        if !self.files {
            return;
        }
        // First, since the kubelet makes a folder for each earlier `subPath` that the sidecar has not yet written.
        if !mounts.iter().any(is_start_gate) {
            mounts.insert(0, file_mount(path::START_GATE, path::START_GATE_MOUNT));
        }
        let mut files = vec![(path::PROGRAM, path::PROGRAM_ON_PATH)];
        files.extend(path::SYSTEM_ANCHORS.map(|at| (path::CA, at)));
        if self.system_trust {
            files.extend(path::SYSTEM_BUNDLES.map(|at| (path::CA_BUNDLE, at)));
            files.extend(path::CHROMIUM_POLICIES.map(|at| (path::CHROMIUM_POLICY, at)));
            files.push((path::UPDATE_CA, path::UPDATE_CA_ON_PATH));
        }
        for (source, at) in files {
            // A mount inside one of the user's could hide their file, or fail if theirs is read-only.
            match mounts.iter().find(|mount| within(at, text(&mount["mountPath"]))) {
                Some(mount) if mount["name"] == volume::SHARED => {}
                Some(mount) => warn(format!("its mount at {} is kept, so {at} is not {source}", mount["mountPath"])),
                None => mounts.push(file_mount(source, at)),
            }
        }
    }

    /// An image or `envFrom` often sets `JAVA_TOOL_OPTIONS` where admission cannot see it. So unless the pod spells
    /// out its value, the options go in `_JAVA_OPTIONS`, which every JVM reads as well.
    fn java(&self, container: &mut Value, warn: &mut impl FnMut(String)) {
        let ours = format!("{TRUSTSTORE_OPTION}{}", path::TRUSTSTORE);
        let values = list(&container["env"]).iter().map(|variable| &variable["value"]);
        let words = values.chain(list(&container["command"])).chain(list(&container["args"]));
        let own_store = words.map(text).any(|words| words.replace(&ours, "").contains(TRUSTSTORE_OPTION));
        let mut options = Vec::new();
        if own_store {
            warn(format!("its own Java truststore is kept; it must include {}", path::CA));
        } else {
            options.push(ours);
        }
        if self.capture == Capture::Proxy {
            let proxy = |scheme| format!("-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={}", port::PROXY);
            options.extend(["http", "https"].map(proxy));
        }
        let literal = |name| named(&container["env"], name).map(|variable| variable["valueFrom"].is_null());
        let name = match (literal("JAVA_TOOL_OPTIONS"), literal("_JAVA_OPTIONS")) {
            (Some(true), _) => "JAVA_TOOL_OPTIONS",
            (_, Some(false)) => return warn(format!("its own _JAVA_OPTIONS is kept; add {}", options.join(" "))),
            _ => "_JAVA_OPTIONS",
        };
        let present = named(&container["env"], name).map_or("", |variable| text(&variable["value"])).to_owned();
        options.retain(|option| !present.contains(option));
        if !options.is_empty() {
            set(container, name, format!("{present} {}", options.join(" ")).trim_start());
        }
    }
}

fn file_mount(source: &str, at: &str) -> Value {
    json!({"name": volume::SHARED, "mountPath": at, "subPath": path::file_name(source), "readOnly": true})
}

pub fn is_start_gate(mount: &Value) -> bool {
    mount["name"] == volume::SHARED && mount["subPath"] == path::file_name(path::START_GATE)
}

fn trust(container: &mut Value, warn: &mut impl FnMut(String)) {
    for name in TRUST_VARIABLES {
        match named(&container["env"], name) {
            None => drop(set(container, name, path::CA_BUNDLE)),
            Some(variable) if within(text(&variable["value"]), path::SHARED) => {}
            Some(_) => warn(format!("its own {name} is kept; that file must include {}", path::CA)),
        }
    }
    if list(&container["envFrom"]).iter().any(|source| text(&source["prefix"]).is_empty()) {
        warn("a CA variable such as SSL_CERT_FILE in its envFrom would be replaced; to keep one, put it in env".into());
    }
}

fn point_at_proxy(container: &mut Value, warn: &mut impl FnMut(String)) {
    let url = format!("http://127.0.0.1:{}", port::PROXY);
    for (name, value) in [("HTTPS_PROXY", url.as_str()), ("HTTP_PROXY", &url), ("NO_PROXY", "localhost,127.0.0.1,::1")]
    {
        for name in [name, &name.to_lowercase()] {
            if set(container, name, value) {
                warn(format!("its own {name} is replaced; the chart's sidecar.settings can name an upstream proxy"));
            }
        }
    }
    set(container, "NODE_USE_ENV_PROXY", "1");
}

/// With NET_RAW a program could mark its sockets as the sidecar does, or write packets of its own.
fn drop_net_raw(container: &mut Value) {
    let dropped = list_mut(&mut container["securityContext"]["capabilities"], "drop");
    if !dropped.iter().any(|capability| capability == "NET_RAW" || capability == "ALL") {
        dropped.push(json!("NET_RAW"));
    }
}

/// Sets every copy of a variable, and says whether one had another value. A new one goes first, where the
/// container's own variables can refer to it.
fn set(container: &mut Value, name: &str, value: &str) -> bool {
    let wanted = json!({"name": name, "value": value});
    let variables = list_mut(container, "env");
    let (mut found, mut replaced) = (false, false);
    for variable in variables.iter_mut().filter(|variable| variable["name"] == name) {
        found = true;
        replaced |= *variable != wanted;
        variable.clone_from(&wanted);
    }
    if !found {
        variables.insert(0, wanted);
    }
    replaced
}

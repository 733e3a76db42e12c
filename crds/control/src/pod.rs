//! What the webhook promises about an injected pod, and what the sidecar does in return.
//!
//! Running pods outlive operator upgrades, so a value here can be added but never changed.

/// On a pod or a namespace, with the value `"true"`: guard it.
pub const INJECT_LABEL: &str = "outrider.dev/inject";
/// Set by the webhook on each pod that it injected, to the name of a [`Capture`] mode.
pub const GUARDED_LABEL: &str = "outrider.dev/guarded";
/// On a namespace: the [`Capture`] mode of its pods. Only this label chooses [`Capture::Proxy`].
pub const CAPTURE_LABEL: &str = "outrider.dev/capture";
/// On a pod: the size preset of its sidecar.
pub const SIZE_ANNOTATION: &str = "outrider.dev/size";
/// On a pod, with the value `"false"`: leave the image's own CA bundle files in place.
pub const SYSTEM_TRUST_ANNOTATION: &str = "outrider.dev/system-trust";

/// The sidecar's name among the pod's init containers.
pub const CONTAINER: &str = "outrider";
/// The arguments to the image's entry point, `outrider`. Everything else arrives in [`env`](mod@env) variables.
pub const ARGS: [&str; 1] = ["sidecar"];
/// The sidecar's `postStart` hook, which returns when it is ready, or after a while with [`path::START_GATE`] closed.
pub const AWAIT_COMMAND: [&str; 2] = ["/outrider", "await-sidecar"];
/// The audience of the token that identifies a sidecar to the operator.
pub const TOKEN_AUDIENCE: &str = "outrider.dev/operator";
/// The user of the sidecar where it needs no capability.
pub const SIDECAR_UID: u32 = 17001;
/// What the sidecar starts with, as root, in [`Capture::Transparent`] mode. It sheds what it no longer needs.
pub const CAPTURE_CAPABILITIES: [&str; 4] = ["NET_ADMIN", "NET_RAW", "SETGID", "SETUID"];

/// How the agent's traffic reaches the sidecar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Capture {
    /// Packet rules redirect everything.
    Transparent,
    /// The same rules, installed by the node agent, so that no container of the pod needs a capability.
    Node,
    /// Only `HTTPS_PROXY` and its kin point at [`port::PROXY`]. Needs no privilege, and an agent can ignore it.
    Proxy,
}

impl Capture {
    /// The spelling in labels and in [`env::CAPTURE`].
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Transparent => "transparent",
            Self::Node => "node",
            Self::Proxy => "proxy",
        }
    }
}

impl std::str::FromStr for Capture {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        [Self::Transparent, Self::Node, Self::Proxy]
            .into_iter()
            .find(|mode| mode.as_str() == text)
            .ok_or_else(|| format!("unknown capture mode {text:?}: use \"transparent\", \"node\" or \"proxy\""))
    }
}

/// Where the sidecar listens.
pub mod port {
    /// Redirected TCP connections.
    pub const CAPTURE: u16 = 17001;
    /// The explicit HTTP proxy, on loopback.
    pub const PROXY: u16 = 17080;
    /// Redirected DNS queries.
    pub const DNS: u16 = 17053;
    /// Probes and metrics, on all of the pod's addresses.
    pub const ADMIN: u16 = 17020;
    /// The name of the [`ADMIN`] container port, by which Prometheus finds it.
    pub const ADMIN_NAME: &str = "outrider-admin";
}

/// Routes on [`port::ADMIN`].
pub mod admin {
    /// 200 once capture, the shared files and a policy are in force.
    pub const READY: &str = "/readyz";
    /// 200 while the process serves. The liveness probe.
    pub const LIVE: &str = "/livez";
    /// Prometheus metrics.
    pub const METRICS: &str = "/metrics";
}

/// The sidecar's variables. The chart's `sidecar.settings` add more `OUTRIDER_*` and `OTEL_*` ones.
pub mod env {
    /// A [`Capture`](super::Capture) mode.
    pub const CAPTURE: &str = "OUTRIDER_CAPTURE";
    /// The base URL of the [routes](crate::route), such as `https://outrider.outrider-system.svc:8443`.
    pub const OPERATOR_URL: &str = "OUTRIDER_OPERATOR_URL";
    /// The operator's root certificates, as PEM text.
    pub const OPERATOR_CA: &str = "OUTRIDER_OPERATOR_CA";
    /// Holds [`path::TOKEN`](super::path::TOKEN).
    pub const TOKEN_FILE: &str = "OUTRIDER_TOKEN_FILE";
    /// Holds [`path::STATE`](super::path::STATE).
    pub const STATE_DIR: &str = "OUTRIDER_STATE_DIR";
    /// Holds [`path::SHARED`](super::path::SHARED).
    pub const SHARED_DIR: &str = "OUTRIDER_SHARED_DIR";
    /// Holds [`path::SECRETS`](super::path::SECRETS).
    pub const SECRETS_DIR: &str = "OUTRIDER_SECRETS_DIR";
    /// The Secrets that the pod's own containers use, for `fromPod`, separated by commas. Unset if there are none.
    pub const POD_SECRETS: &str = "OUTRIDER_POD_SECRETS";
    /// Set if the sidecar must fetch [`route::UPSTREAM_CA`](crate::route::UPSTREAM_CA) before it starts.
    pub const FETCH_UPSTREAM_CA: &str = "OUTRIDER_FETCH_UPSTREAM_CA";
    /// More roots to trust for upstreams, as PEM text. Linux caps a variable at 128 KiB, so the webhook doesn't set it.
    pub const UPSTREAM_CA_PEM: &str = "OUTRIDER_UPSTREAM_CA_PEM";
    /// The key of this pod's entry in [`WatchEvent::secret_settings`](crate::WatchEvent::secret_settings), which the
    /// sidecar must have before it starts. Unset if there are none.
    pub const SECRET_SETTINGS: &str = "OUTRIDER_SECRET_SETTINGS";
    /// The size preset, and a keyed digest of the image and the settings that the chart gave it. Only the operator reads it.
    pub const SETTINGS_STAMP: &str = "OUTRIDER_SETTINGS_STAMP";
    pub const POD_NAME: &str = "OUTRIDER_POD_NAME";
    pub const POD_NAMESPACE: &str = "OUTRIDER_POD_NAMESPACE";
    pub const POD_UID: &str = "OUTRIDER_POD_UID";
    /// The container's CPU limit in thousandths of a core.
    pub const CPU_LIMIT_MILLIS: &str = "OUTRIDER_CPU_LIMIT_MILLIS";
    /// The container's memory limit in bytes.
    pub const MEMORY_LIMIT_BYTES: &str = "OUTRIDER_MEMORY_LIMIT_BYTES";

    pub const AUDIT_WEBHOOK: &str = "OUTRIDER_AUDIT_WEBHOOK";
    pub const AUDIT_WEBHOOK_AUTHORIZATION: &str = "OUTRIDER_AUDIT_WEBHOOK_AUTHORIZATION";
    pub const UPSTREAM_PROXY: &str = "OUTRIDER_UPSTREAM_PROXY";

    /// Whether a setting can hold a credential, and so stays out of a pod's spec. Collectors take theirs in a header,
    /// in the endpoint's path or in a resource attribute.
    pub fn is_secret(name: &str) -> bool {
        name.starts_with("OTEL_") || [AUDIT_WEBHOOK, AUDIT_WEBHOOK_AUTHORIZATION, UPSTREAM_PROXY].contains(&name)
    }
}

/// Paths in the pod. The sidecar's root file system is read-only.
pub mod path {
    /// The bearer token. The kubelet replaces it, so read it for each request.
    pub const TOKEN: &str = "/var/run/outrider/token/token";
    pub const TOKEN_DIR: &str = "/var/run/outrider/token";
    /// Private and writable; survives a restart of the container. For keys, the audit log and the last good bundle.
    pub const STATE: &str = "/var/lib/outrider";
    /// Secret `NAME` is the folder `NAME/` here, with a file per key. It is empty if the Secret does not exist, and
    /// absent if the pod is older than the policy that names it.
    pub const SECRETS: &str = "/var/run/outrider/secrets";
    /// Private, in memory, and survives a restart of the container. For the values that Secrets had earlier. Absent
    /// from a pod with no Secrets.
    pub const SECRET_HISTORY: &str = "/var/run/outrider/secret-history";

    /// Written by the sidecar before it turns ready, and read-only at the same path in each other container.
    /// Files must be readable by any user, and the socket writable.
    pub const SHARED: &str = "/var/run/outrider/shared";
    /// The pod's CA alone.
    pub const CA: &str = "/var/run/outrider/shared/ca.pem";
    /// Public roots, extra CAs and the pod's CA. Also bind-mounted over [`SYSTEM_BUNDLES`].
    pub const CA_BUNDLE: &str = "/var/run/outrider/shared/ca-bundle.pem";
    /// The same roots for Java, which opens it with no password and its default store type.
    pub const TRUSTSTORE: &str = "/var/run/outrider/shared/truststore.jks";
    /// A Chromium policy that trusts the pod's CA and the extra CAs. Bind-mounted at [`CHROMIUM_POLICIES`].
    pub const CHROMIUM_POLICY: &str = "/var/run/outrider/shared/chromium-policy.json";
    /// A script that runs the image's own `update-ca-certificates` around the mounted bundle.
    pub const UPDATE_CA: &str = "/var/run/outrider/shared/update-ca-certificates";
    /// A file once the sidecar is ready. Until then it is a link out of the volume, which the kubelet refuses as a
    /// `subPath`, so a container that mounts it at [`START_GATE_MOUNT`] cannot be created.
    pub const START_GATE: &str = "/var/run/outrider/shared/ready";
    pub const START_GATE_MOUNT: &str = "/var/run/outrider/ready";
    /// Where the sidecar hands out a descriptor of its own program.
    pub const PROGRAM_SOCKET: &str = "/var/run/outrider/shared/program.sock";
    /// Runs the `outrider` program, which it gets from [`PROGRAM_SOCKET`].
    pub const PROGRAM: &str = "/var/run/outrider/shared/outrider";
    /// Where `outrider stdio` reaches the sidecar.
    pub const STDIO_SOCKET: &str = "/var/run/outrider/shared/stdio.sock";

    /// Where the webhook also puts [`PROGRAM`], so that it is on the usual `PATH`.
    pub const PROGRAM_ON_PATH: &str = "/usr/local/bin/outrider";
    /// Ahead of `/usr/sbin` on the usual `PATH`.
    pub const UPDATE_CA_ON_PATH: &str = "/usr/local/bin/update-ca-certificates";
    /// Where Debian and Alpine, and Red Hat, look for CAs to add when they rebuild their bundle.
    pub const SYSTEM_ANCHORS: [&str; 2] =
        ["/usr/local/share/ca-certificates/outrider.crt", "/etc/pki/ca-trust/source/anchors/outrider.crt"];
    /// Where Chromium, Chrome and Chrome for Testing read managed policies.
    pub const CHROMIUM_POLICIES: [&str; 3] = [
        "/etc/chromium/policies/managed/outrider.json",
        "/etc/opt/chrome/policies/managed/outrider.json",
        "/etc/opt/chrome_for_testing/policies/managed/outrider.json",
    ];
    /// Where Debian, Red Hat and Alpine keep their roots.
    pub const SYSTEM_BUNDLES: [&str; 3] =
        ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];

    /// The last component of one of these paths.
    pub fn file_name(path: &str) -> &str {
        path.rsplit('/').next().unwrap_or(path)
    }
}

/// The pod's volumes that belong to the sidecar.
pub mod volume {
    pub const TOKEN: &str = "outrider-token";
    pub const STATE: &str = "outrider-state";
    pub const SHARED: &str = "outrider-shared";
    /// Followed by a number.
    pub const SECRET_PREFIX: &str = "outrider-secret-";
}

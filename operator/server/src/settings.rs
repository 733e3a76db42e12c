//! The operator's command line, and the settings that the chart hands it as JSON.

use std::collections::BTreeMap;

use aws_lc_rs::hmac;
use bytes::Bytes;
use ipnet::IpNet;
use outrider_control::pod::env;
use serde::Deserialize;
use serde_json::Value;

/// The name of the operator's Service, service account and Lease.
pub const OPERATOR: &str = "outrider-operator";
/// The name of the archive's Service and Deployment.
pub const ARCHIVE: &str = "outrider-archive";
pub const WEBHOOK_PORT: u16 = 9443;
pub const SIDECAR_PORT: u16 = 8443;
pub const METRICS_PORT: u16 = 8080;

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// This replica's name.
    #[arg(long, env = "OUTRIDER_POD_NAME")]
    pub name: String,
    /// The namespace that the operator is installed in.
    #[arg(long, env = "OUTRIDER_POD_NAMESPACE")]
    pub namespace: String,
    /// The chart's settings, as JSON.
    #[arg(long, env = "OUTRIDER_SETTINGS", value_parser = |json: &str| serde_json::from_str::<Settings>(json))]
    pub settings: Settings,
    /// The sidecar's settings for each size preset, as JSON. The chart keeps them in a Secret.
    #[arg(long, env = "OUTRIDER_SIDECAR_VARIABLES", hide_env_values = true, default_value = "{}")]
    #[arg(value_parser = |json: &str| serde_json::from_str::<SidecarVariables>(json))]
    pub sidecar_variables: SidecarVariables,
    /// A PEM file of more roots that sidecars trust for upstreams.
    #[arg(long, env = "OUTRIDER_SIDECAR_UPSTREAM_CA", value_name = "FILE")]
    #[arg(value_parser = |path: &str| std::fs::read(path).map(Bytes::from))]
    pub upstream_ca: Option<Bytes>,
    /// A URL to which each new approval is announced.
    #[arg(long, env = "OUTRIDER_APPROVAL_WEBHOOK", hide_env_values = true)]
    pub approval_webhook: Option<String>,
    #[command(flatten)]
    pub modules: outrider_modules::Settings,
}

/// `charts/outrider/values.yaml` describes each of these, and holds the defaults.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    pub sidecar: SidecarSettings,
    pub cluster: ClusterSettings,
    pub allowed_host_paths: Vec<String>,
    pub approval_ttl_seconds: u32,
    pub max_pending_approvals: usize,
    pub max_pins: usize,
    pub max_policy_mebibytes: usize,
    pub checkpoint_retention_hours: u32,
    pub max_checkpoints: usize,
    /// Whether the chart installed an archive.
    #[serde(default)]
    pub has_archive: bool,
    pub certificate_rotation_seconds: u32,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SidecarSettings {
    pub image: String,
    pub pull_policy: String,
    pub image_pull_secrets: Vec<Value>,
    pub size: String,
    pub sizes: BTreeMap<String, Size>,
    /// Whether the chart installed the node agent.
    #[serde(default)]
    pub node_capture: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Size {
    pub resources: Value,
}

/// Variables by name, for each size preset.
#[derive(Clone, Deserialize)]
pub struct SidecarVariables(BTreeMap<String, BTreeMap<String, String>>);

impl SidecarVariables {
    /// What a pod's spec may show. If that is not all, one more variable tells the sidecar to fetch the rest.
    pub fn for_pod<'a>(&'a self, size: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        let variables = self.0.get(size).into_iter().flatten().filter(|(_, value)| !value.is_empty());
        variables.map(move |(name, value)| match env::is_secret(name) {
            true => (env::SECRET_SETTINGS, size),
            false => (name.as_str(), value.as_str()),
        })
    }

    /// Changes with all that a new pod of this preset would get.
    pub fn stamp(&self, settings: &SidecarSettings, preset: &str, key: &hmac::Key) -> String {
        let resources = settings.sizes.get(preset).map(|size| &size.resources);
        let given = serde_json::json!([settings.image, resources, self.0.get(preset)]).to_string();
        format!("{preset}:{}", data_encoding::HEXLOWER.encode(&hmac::sign(key, given.as_bytes()).as_ref()[..6]))
    }

    /// What goes only over the watch. A pod can pick any preset, so each is sent them all.
    pub fn secret(&self) -> BTreeMap<String, BTreeMap<String, String>> {
        let mut presets = self.0.clone();
        for variables in presets.values_mut() {
            variables.retain(|name, value| env::is_secret(name) && !value.is_empty());
        }
        presets
    }
}

impl std::fmt::Debug for SidecarVariables {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("SidecarVariables").finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClusterSettings {
    pub domain: String,
    pub ranges: Vec<IpNet>,
    pub default_pod_security: String,
    pub autopilot: bool,
}

//! The operator's command line, and the settings that the chart hands it as one JSON document.

use std::collections::BTreeMap;

use ipnet::IpNet;
use serde::Deserialize;
use serde_json::Value;

/// The name of the operator's Service, service account and Lease.
pub const OPERATOR: &str = "outrider-operator";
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
    pub checkpoint_retention_hours: u32,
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
    pub upstream_ca: String,
    pub env: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Size {
    pub resources: Value,
    /// Limits that keep the sidecar within these resources. They beat [`SidecarSettings::env`].
    pub env: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClusterSettings {
    pub domain: String,
    pub ranges: Vec<IpNet>,
}

//! Policy on its way to a sidecar, and the sidecar's account of what it runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::Pin;

/// The operator writes a line at least this often. A sidecar that hears nothing for three times as long reconnects.
pub const HEARTBEAT_SECONDS: u64 = 20;
/// A sidecar repeats its [`Report`] this often, and sends it at once after each change and each new watch.
pub const REPORT_SECONDS: u64 = 60;
/// The largest bundle that the operator sends. It locks down a pod whose policies come to more.
pub const MAX_BUNDLE_BYTES: usize = 4 << 20;

/// One line of the watch. Each field that is present replaces the earlier value; `{}` is a heartbeat.
///
/// A new watch starts with `placeholder_key` and `pins`. `bundle` follows at once, or later if the pod's policy
/// is not ready yet (a module is still being fetched, say).
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct WatchEvent {
    /// 64 hexadecimal digits that key the placeholders. The pods of one service account get the same, so that replicas
    /// share a provider's prompt cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placeholder_key: Option<String>,
    /// In the first line: the [secret settings](crate::pod::env::is_secret) of each size preset, by variable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_settings: Option<BTreeMap<String, BTreeMap<String, String>>>,
    /// In the first line: a bearer token that is good for one thing, a [`Report`] that the pod is locked. A sidecar
    /// whose own token is rejected has no other way to say so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report_token: Option<String>,
    /// Deny all traffic now, and until a bundle from a later line is in force. That bundle has the Lockdown too, with
    /// its end, and follows once a [`Report`] has confirmed this.
    ///
    /// A `bundle` in the same line is only for sidecars that don't know this field. It has no rules and no end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lockdown: Option<Lockdown>,
    /// Every pin of the pod's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pins: Option<Vec<Pin>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bundle: Option<Delivery>,
    /// Why there is no bundle for this pod yet, for the sidecar's log. A sidecar that has one keeps it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<String>,
}

/// Why a pod is locked down.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Lockdown {
    /// The override or policy, such as `GuardOverride/agents/incident`.
    pub by: String,
    /// An override's reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// In the words that the audit log has for an override.
impl std::fmt::Display for Lockdown {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.reason {
            Some(reason) => write!(out, "{} (Lockdown): {reason}", self.by),
            None => out.write_str(&self.by),
        }
    }
}

/// A compiled policy bundle.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Delivery {
    /// What to give as [`Report::digest`] once this is in force.
    pub digest: String,
    /// The policy crate's `Bundle`, left undecoded so that a sidecar that cannot read it can still say so.
    /// Each WASM guard in it names the digest of its module, which [`route::module`](crate::route::module) serves.
    pub bundle: Box<RawValue>,
}

/// The digest leaves out the bundle's addresses.
impl PartialEq for Delivery {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest && self.bundle.get() == other.bundle.get()
    }
}

/// What a sidecar runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    /// When any other field last changed, in Unix milliseconds. Of two reports from a pod, the later one counts.
    pub changed_at: u64,
    /// The sidecar's release.
    pub version: String,
    /// The [`Delivery::digest`] in force, if any is.
    pub digest: Option<String>,
    /// Set while the newest delivery is not in force because the sidecar refused it.
    pub refused: Option<Refusal>,
    /// Set while the sidecar denies all traffic, to what locked it.
    pub locked: Option<String>,
    /// What an operator should know, such as a Secret that is empty or a value too short to guard. Never a value.
    pub warnings: Vec<String>,
}

/// A delivery that a sidecar could not put in force.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Refusal {
    pub digest: String,
    pub reason: String,
}

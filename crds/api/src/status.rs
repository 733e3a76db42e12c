//! What the operator says about a policy or an override.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The condition that this generation compiles and has all of its modules.
pub const READY: &str = "Ready";
/// The condition that every selected pod enforces this generation.
pub const ROLLED_OUT: &str = "RolledOut";

/// How far the policy is in force.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PolicyStatus {
    /// The generation that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The digest of the bundle that this policy makes alone. A pod that several policies select runs another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// `Ready`: it compiles and has its modules. `RolledOut`: every selected pod enforces it.
    pub conditions: Vec<Condition>,
    /// The guarded pods that it selects.
    pub pods: PodCounts,
    /// The first pods that lack a Secret or a brokered variable which the policy now names.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub needs_restart: Vec<String>,
    /// The module of each WASM guard.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub modules: Vec<ModuleStatus>,
    /// What stays in force while `Ready` is false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_good: Option<LastGood>,
}

/// Counts of pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PodCounts {
    /// How many it selects.
    pub selected: u32,
    /// How many of those run the current bundle.
    pub current: u32,
    /// How many of those are in proxy-variable mode, which an agent can bypass.
    pub bypassable: u32,
}

/// Where a WASM guard's module came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ModuleStatus {
    /// The guard's name.
    pub guard: String,
    /// The reference, as the policy gives it.
    pub module: String,
    /// For `oci://`: the same by its manifest's digest. A tag stays pinned to this until the reference is edited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pinned: Option<String>,
    /// The digest of the module's bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// Why the module, or the guard's config, cannot be used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// The last version that was wholly usable.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LastGood {
    /// Its generation.
    pub generation: i64,
    /// Its spec, as JSON.
    pub spec: String,
    /// Its modules.
    pub modules: Vec<ModuleStatus>,
}

/// Whether the override is in force.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct OverrideStatus {
    /// The generation that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Active, Expired or Invalid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<OverridePhase>,
    /// When it ends. Sidecars end it by their own clocks, with or without the operator.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
    /// `RolledOut`: every selected pod is under it.
    pub conditions: Vec<Condition>,
    /// The guarded pods that it selects.
    pub pods: PodCounts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OverridePhase {
    Active,
    Expired,
    Invalid,
}

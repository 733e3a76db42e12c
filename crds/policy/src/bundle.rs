//! The policies of one pod as versioned, deterministic data: what the operator sends and the sidecar runs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::diagnostic::Diagnostics;
use crate::network::Cluster;
use crate::plan::Plan;
use crate::policy::{Override, Policy};
use crate::spec::{GuardSpec, Phase, PiiType, PolicySpec, ToolsSpec};

/// The version of the bundle's own layout.
pub const BUNDLE_FORMAT: u32 = 1;

/// What this release can enforce. A bundle lists what it needs, so that an older sidecar refuses it with a reason.
pub const FEATURES: &[&str] = &[
    "actions",
    "brokered-credentials",
    "conversations",
    "egress",
    "git",
    "guards",
    "models",
    "overrides",
    "provenance",
    "remote",
    "tools",
    "unscanned",
    "wasm",
];

/// Holds no secret value and no code. Equal inputs give an equal digest, in any order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bundle {
    pub format: u32,
    /// `sha256:` and the hash of the policies and overrides. It leaves out `cluster`, which changes as nodes come.
    pub digest: String,
    pub features: BTreeSet<String>,
    /// None with no cluster.
    pub cluster: Option<Cluster>,
    pub policies: Vec<Policy>,
    pub overrides: Vec<Override>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BundleError {
    #[error("{object}: {diagnostics}")]
    Invalid { object: String, diagnostics: Diagnostics },
    #[error("the bundle needs {0}, which this release lacks; restart the pod to get a newer sidecar")]
    Unsupported(String),
    #[error("the bundle can't be read: {0}")]
    Unreadable(String),
}

/// Validates the policies and overrides that select one pod, and puts them together.
pub fn compile(
    mut policies: Vec<Policy>,
    mut overrides: Vec<Override>,
    cluster: Option<Cluster>,
) -> Result<Bundle, BundleError> {
    policies.sort_by_cached_key(Policy::id);
    overrides.sort_by_cached_key(Override::id);
    let needs = |used: fn(&Policy) -> bool| policies.iter().any(used);
    let features = BTreeMap::from([
        ("actions", needs(|policy| policy.spec.tools.as_ref().is_some_and(needs_actions))),
        ("brokered-credentials", needs(|policy| !policy.spec.brokered_credentials.is_empty())),
        ("conversations", needs(|policy| needs_conversations(&policy.spec))),
        ("egress", needs(|policy| policy.spec.egress.is_some())),
        (
            "git",
            needs(|policy| policy.spec.egress.iter().flat_map(|egress| &egress.rules).any(|rule| rule.git.is_some())),
        ),
        ("guards", needs(|policy| policy.spec.guards.is_some())),
        ("models", needs(|policy| policy.spec.models.is_some())),
        ("overrides", !overrides.is_empty()),
        ("provenance", needs(|policy| policy.spec.tools.as_ref().is_some_and(|tools| tools.provenance.is_some()))),
        ("remote", needs(|policy| policy.spec.guards.iter().flatten().any(|guard| guard.remote.is_some()))),
        ("tools", needs(|policy| policy.spec.tools.is_some())),
        (
            "unscanned",
            needs(|policy| {
                policy.spec.guards.iter().flatten().any(|guard| guard.on_unscanned == crate::spec::OnUnscanned::Block)
            }),
        ),
        ("wasm", needs(|policy| policy.spec.wasm_guards().next().is_some())),
    ]);
    let features = features.into_iter().filter(|(_, used)| *used).map(|(name, _)| name.to_owned()).collect();
    let mut bundle = Bundle { format: BUNDLE_FORMAT, digest: String::new(), features, cluster, policies, overrides };
    bundle.plan(SystemTime::UNIX_EPOCH)?;
    let cluster = bundle.cluster.take();
    let json = serde_json::to_vec(&bundle).map_err(|error| BundleError::Unreadable(error.to_string()))?;
    bundle.digest = format!("sha256:{}", data_encoding::HEXLOWER.encode(&Sha256::digest(json)));
    Ok(Bundle { cluster, ..bundle })
}

fn needs_actions(tools: &ToolsSpec) -> bool {
    let mut arguments = tools.rules.iter().flat_map(|rule| &rule.arguments);
    tools.unreadable.is_some()
        || tools.rules.iter().any(|rule| !rule.commands.is_empty())
        || arguments.any(|argument| argument.above.is_some() || argument.below.is_some())
}

/// Whether a policy uses the fields that are about an agent's conversation with its model.
fn needs_conversations(spec: &PolicySpec) -> bool {
    let by_guard = |guard: &GuardSpec| {
        let mut types = guard.pii.iter().flat_map(|pii| pii.types.iter().flatten());
        guard.restore_in_files
            || guard.phases.iter().flatten().any(|phase| matches!(phase, Phase::Prompt | Phase::UserMessage))
            || types.any(|kind| matches!(kind, PiiType::PersonName | PiiType::StreetAddress | PiiType::BirthDate))
    };
    spec.guards.iter().flatten().any(by_guard) || spec.tools.as_ref().is_some_and(|tools| tools.on_refusal.is_some())
}

impl Bundle {
    /// Reads a bundle, and refuses one that this release could not enforce whole.
    pub fn from_json(json: &str) -> Result<Self, BundleError> {
        #[derive(Deserialize)]
        struct Needs {
            format: u32,
            features: Vec<String>,
        }
        let unreadable = |error: serde_json::Error| BundleError::Unreadable(error.to_string());
        let needs: Needs = serde_json::from_str(json).map_err(unreadable)?;
        if needs.format > BUNDLE_FORMAT {
            return Err(BundleError::Unsupported(format!("format {}", needs.format)));
        }
        match needs.features.iter().find(|feature| !FEATURES.contains(&feature.as_str())) {
            Some(feature) => Err(BundleError::Unsupported(format!("the feature {feature:?}"))),
            None => serde_json::from_str(json).map_err(unreadable),
        }
    }

    /// What is in force at `now`, ready to run.
    pub fn plan(&self, now: SystemTime) -> Result<Plan, BundleError> {
        Plan::new(self, now)
    }
}

//! Policies and overrides as named objects, and the check that admission and `outrider check` share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::diagnostic::{Diagnostic, Diagnostics, Problems, decode_spec};
use crate::network::Cluster;
use crate::plan::{Context, Sections};
use crate::spec::{LabelOperator, LabelSelector, OverrideSpec, PolicySpec};
use crate::units::parse_time;

/// The largest spec, as JSON.
pub const MAX_POLICY_BYTES: usize = 512 * 1024;
/// What the patterns of a spec may take at admission. One that is stored already has no such limit.
pub const MAX_NEW_AUTOMATA_BYTES: usize = 64 << 20;

/// Whose object it is: the platform's, or a team's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    Cluster,
    Namespaced,
}

/// Where a policy is going to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Cluster,
    Standalone,
}

/// A GuardPolicy or ClusterGuardPolicy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    pub scope: Scope,
    pub namespace: Option<String>,
    pub name: String,
    pub spec: Arc<PolicySpec>,
    /// The digest of each WASM guard's module, by the guard's name. The operator fills it in.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub modules: BTreeMap<String, String>,
}

/// A GuardOverride or ClusterGuardOverride.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Override {
    pub scope: Scope,
    pub namespace: Option<String>,
    pub name: String,
    pub spec: OverrideSpec,
}

fn id(kind: &str, scope: Scope, namespace: Option<&str>, name: &str) -> String {
    match (scope, namespace) {
        (Scope::Cluster, _) => format!("Cluster{kind}/{name}"),
        (Scope::Namespaced, Some(namespace)) => format!("{kind}/{namespace}/{name}"),
        (Scope::Namespaced, None) => format!("{kind}/{name}"),
    }
}

impl Policy {
    /// Decodes and validates an object's `spec`. A null spec is an empty one.
    pub fn parse(
        scope: Scope,
        namespace: Option<&str>,
        name: &str,
        spec: &serde_json::Value,
        target: Target,
    ) -> Result<Self, Diagnostics> {
        Self::parse_and_measure(scope, namespace, name, spec, target, None).map(|(policy, _)| policy)
    }

    /// Also gives its footprint: about how many bytes it takes in a sidecar, WASM modules aside.
    pub fn parse_and_measure(
        scope: Scope,
        namespace: Option<&str>,
        name: &str,
        spec: &serde_json::Value,
        target: Target,
        max_automata: Option<usize>,
    ) -> Result<(Self, usize), Diagnostics> {
        let size = spec.to_string().len();
        if size > MAX_POLICY_BYTES {
            let message =
                format!("has {size} bytes, over the limit of {MAX_POLICY_BYTES}; split it into several policies");
            return Err(Diagnostic::new("spec", message).into());
        }
        let spec = Arc::new(if spec.is_null() { PolicySpec::default() } else { decode_spec(spec)? });
        let namespace = namespace.filter(|_| scope == Scope::Namespaced).map(str::to_owned);
        let policy = Self { scope, namespace, name: name.to_owned(), spec, modules: BTreeMap::new() };
        let cluster = (target == Target::Cluster).then(Cluster::default);
        let mut context = Context::new(cluster.as_ref(), SystemTime::UNIX_EPOCH);
        context.problems.max_automata = max_automata;
        let footprint = Sections::new(&policy, &mut context, true)?.footprint;
        Ok((policy, footprint))
    }

    /// What is valid, but matches more or less than its author will have meant.
    pub fn warnings(&self) -> Vec<Diagnostic> {
        self.spec.tools.iter().flat_map(crate::tools::warnings).chain(crate::lint::warnings(&self.spec)).collect()
    }

    /// Such as `GuardPolicy/agents/support` or `ClusterGuardPolicy/baseline`.
    pub fn id(&self) -> String {
        id("GuardPolicy", self.scope, self.namespace.as_deref(), &self.name)
    }
}

impl Override {
    /// Decodes and validates an object's `spec`, as admission does.
    pub fn parse(
        scope: Scope,
        namespace: Option<&str>,
        name: &str,
        spec: &serde_json::Value,
    ) -> Result<Self, Diagnostics> {
        let namespace = namespace.filter(|_| scope == Scope::Namespaced).map(str::to_owned);
        let parsed = Self { scope, namespace, name: name.to_owned(), spec: decode_spec(spec)? };
        parsed.expiry()?;
        Ok(parsed)
    }

    /// Such as `GuardOverride/agents/incident`.
    pub fn id(&self) -> String {
        id("GuardOverride", self.scope, self.namespace.as_deref(), &self.name)
    }

    /// When the override ends, if it is valid.
    pub fn expiry(&self) -> Result<SystemTime, Diagnostics> {
        let (spec, mut problems) = (&self.spec, Problems::default());
        check_selectors(self.scope, &spec.namespace_selector, &spec.pod_selector, &mut problems);
        problems.refuse(spec.reason.trim().is_empty(), "spec", "reason", "say why the override is needed");
        let expiry = problems.take("spec", "expiresAt", parse_time(&spec.expires_at));
        problems.finish(expiry.unwrap_or(SystemTime::UNIX_EPOCH))
    }
}

pub(crate) fn check_selectors(
    scope: Scope,
    namespaces: &Option<LabelSelector>,
    pods: &Option<LabelSelector>,
    problems: &mut Problems,
) {
    let misplaced = scope == Scope::Namespaced && namespaces.is_some();
    problems.refuse(misplaced, "spec", "namespaceSelector", "only cluster-wide objects select namespaces");
    for (name, selector) in [("namespaceSelector", namespaces), ("podSelector", pods)] {
        for (at, requirement) in selector.iter().flat_map(|selector| &selector.match_expressions).enumerate() {
            let takes_values = matches!(requirement.operator, LabelOperator::In | LabelOperator::NotIn);
            problems.refuse(
                takes_values == requirement.values.is_empty(),
                &format!("spec.{name}.matchExpressions[{at}]"),
                "values",
                "In and NotIn need values; Exists and DoesNotExist take none",
            );
        }
    }
}

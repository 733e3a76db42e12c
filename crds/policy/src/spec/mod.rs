//! What users write. Each doc comment on a field is that field's description in the CRD and in the reference.

mod egress;
mod guards;
mod models;
mod tools;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{egress::*, guards::*, models::*, tools::*};

/// Leaves defaults out of a bundle, so that it names only the fields that a policy uses.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What the selected pods may send, fetch and call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PolicySpec {
    /// ClusterGuardPolicy only: the namespaces that this policy covers. Omitted: all of them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace_selector: Option<LabelSelector>,
    /// The injected pods that this policy covers. Omitted: all of them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod_selector: Option<LabelSelector>,
    /// Enforce (the default) applies this policy's verdicts, Audit only records them, Lockdown denies all egress.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: Mode,
    /// Where the pod may connect. Omitted: this policy abstains.
    #[serde(default, skip_serializing_if = "is_default")]
    pub egress: Option<EgressSpec>,
    /// What is looked for in traffic. A guard takes the place of the default one of its kind, where it applies. An empty
    /// list turns all of the default guards off.
    #[serde(default, skip_serializing_if = "is_default")]
    pub guards: Option<Vec<GuardSpec>>,
    /// Which tools may run, over MCP and in a model's replies. Omitted: this policy abstains.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tools: Option<ToolsSpec>,
    /// Which models may be asked, and how many tokens they may use. Omitted: this policy abstains.
    #[serde(default, skip_serializing_if = "is_default")]
    pub models: Option<ModelsSpec>,
    /// GuardPolicy only: credentials that the sidecar holds, while the agent sees a placeholder.
    #[serde(default, skip_serializing_if = "is_default")]
    pub brokered_credentials: Vec<BrokeredCredential>,
    /// ClusterGuardPolicy only: how the audit trail behaves.
    #[serde(default, skip_serializing_if = "is_default")]
    pub audit: Option<AuditSpec>,
}

/// What a policy does with its own verdicts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[default]
    Enforce,
    Audit,
    Lockdown,
}

/// What happens to traffic when a part that should judge or record it fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FailureMode {
    #[default]
    Closed,
    Open,
}

/// What a rule does with what it matches. Deny beats Ask, and Ask beats Allow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Access {
    #[default]
    Allow,
    Ask,
    Deny,
}

/// How the audit trail behaves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AuditSpec {
    /// Closed (the default) denies traffic while records can't be written; Open lets it pass unrecorded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure_mode: FailureMode,
}

/// A credential that only the sidecar can read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BrokeredCredential {
    /// The environment variable that holds the placeholder in the agent's containers.
    pub env: String,
    /// Where the real value is.
    pub secret_key_ref: SecretKeyRef,
    /// The hosts that get the real value, in authentication headers and over verified TLS only.
    pub hosts: Vec<String>,
}

/// One key of a Secret in the policy's namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SecretKeyRef {
    /// The Secret's name.
    pub name: String,
    /// The key within the Secret.
    pub key: String,
}

/// A time-limited change of mode for the selected pods.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OverrideSpec {
    /// ClusterGuardOverride only: the namespaces that this override covers. Omitted: all of them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace_selector: Option<LabelSelector>,
    /// The injected pods that this override covers. Omitted: all of them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod_selector: Option<LabelSelector>,
    /// Audit records verdicts without applying them, except that secrets stay tokenized. Lockdown denies all egress.
    pub mode: OverrideMode,
    /// When the override ends by itself, in RFC 3339 form, such as 2030-01-31T18:00:00Z. A GuardOverride's Audit lasts a
    /// day at most.
    pub expires_at: String,
    /// Why it is needed, for the audit trail.
    pub reason: String,
}

/// The mode that an override puts pods in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OverrideMode {
    Audit,
    Lockdown,
}

/// A Kubernetes label selector.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct LabelSelector {
    /// Labels that must all be present, with these values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub match_labels: BTreeMap<String, String>,
    /// Requirements that must all hold.
    #[serde(default, skip_serializing_if = "is_default")]
    pub match_expressions: Vec<LabelRequirement>,
}

/// One requirement on a label.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct LabelRequirement {
    /// The label's key.
    pub key: String,
    /// How the label relates to the values.
    pub operator: LabelOperator,
    /// The values for In and NotIn.
    #[serde(default, skip_serializing_if = "is_default")]
    pub values: Vec<String>,
}

/// How a label relates to a requirement's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LabelOperator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl LabelSelector {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|requirement| {
                let value = labels.get(&requirement.key);
                let listed = value.is_some_and(|value| requirement.values.contains(value));
                match requirement.operator {
                    LabelOperator::In => listed,
                    LabelOperator::NotIn => !listed,
                    LabelOperator::Exists => value.is_some(),
                    LabelOperator::DoesNotExist => value.is_none(),
                }
            })
    }
}

fn selects(selector: &Option<LabelSelector>, labels: &BTreeMap<String, String>) -> bool {
    selector.as_ref().is_none_or(|selector| selector.matches(labels))
}

impl PolicySpec {
    /// Whether the selectors match. The caller checks that a namespaced policy is in the pod's namespace.
    pub fn selects(&self, namespace_labels: &BTreeMap<String, String>, pod_labels: &BTreeMap<String, String>) -> bool {
        selects(&self.namespace_selector, namespace_labels) && selects(&self.pod_selector, pod_labels)
    }

    /// The names of the Secrets that this policy reads, sorted and without repeats.
    pub fn secret_names(&self) -> Vec<&str> {
        let guarded = self.secret_guards().flat_map(|secrets| &secrets.secret_refs).map(|secret| secret.name.as_str());
        let brokered = self.brokered_credentials.iter().map(|credential| credential.secret_key_ref.name.as_str());
        let mut names: Vec<_> = guarded.chain(brokered).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// The WASM guards, by name.
    pub fn wasm_guards(&self) -> impl Iterator<Item = (&str, &WasmSpec)> {
        self.guards.iter().flatten().filter_map(|guard| Some((guard.name.as_str(), guard.wasm.as_ref()?)))
    }

    fn secret_guards(&self) -> impl Iterator<Item = &SecretsSpec> {
        self.guards.iter().flatten().filter_map(|guard| guard.secrets.as_ref())
    }
}

impl OverrideSpec {
    /// Whether the selectors match. The caller checks that a namespaced override is in the pod's namespace.
    pub fn selects(&self, namespace_labels: &BTreeMap<String, String>, pod_labels: &BTreeMap<String, String>) -> bool {
        selects(&self.namespace_selector, namespace_labels) && selects(&self.pod_selector, pod_labels)
    }
}

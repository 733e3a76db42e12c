//! The `guards` section: what is looked for in traffic, and what is done about it.

pub use outrider_native::{PiiType, Sensitivity};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FailureMode, is_default};
use crate::units::Quantity;

/// One guard. It has exactly one of credentials, pii, promptInjection, remote, secrets, toolIntegrity and wasm.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct GuardSpec {
    /// Names the guard in denials, audit records and metrics.
    pub name: String,
    /// Finds API keys, tokens, private keys and passwords by their shape.
    #[serde(default, skip_serializing_if = "is_default")]
    pub credentials: Option<CredentialsSpec>,
    /// Finds personal data.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pii: Option<PiiSpec>,
    /// Finds instructions that data gives to the model.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prompt_injection: Option<PromptInjectionSpec>,
    /// Asks a model that the team runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remote: Option<RemoteSpec>,
    /// Finds the values of given Secrets, in encoded forms too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secrets: Option<SecretsSpec>,
    /// Finds tools whose definitions are poisoned, have changed, or shadow another server's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tool_integrity: Option<ToolIntegritySpec>,
    /// Runs a WebAssembly guard.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wasm: Option<WasmSpec>,
    /// Warn records a finding, Mask writes a label over it, Tokenize a placeholder that replies restore, Block refuses.
    pub action: GuardAction,
    /// The parts of traffic that the guard sees. Omitted: the usual ones for its kind; and with no `hosts` either, a
    /// value is rewritten only in what a model reads.
    #[serde(default, skip_serializing_if = "is_default")]
    pub phases: Option<Vec<Phase>>,
    /// Lower runs first. Default 100.
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority: Option<i32>,
    /// Runs the guard for these hosts only.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hosts: Vec<String>,
    /// Skips the guard for these hosts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub except_hosts: Vec<String>,
    /// Closed (the default) denies when the guard fails or runs out of time; Open records that and goes on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure_mode: FailureMode,
    /// With Tokenize: the tools in whose arguments values are restored. `*` matches any text. Omitted: no tool for secrets
    /// and credentials, every tool for personal data.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restore_in_tools: Vec<String>,
    /// With Tokenize: also restores values in the text that a call writes to a file or looks for in one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restore_in_files: bool,
    /// What happens to traffic with something in it that can't be read as text: a PDF, an image, an encrypted archive, a
    /// binary protocol, or a model's reply in an unknown format. It is marked as unscanned in either case.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_unscanned: OnUnscanned,
    /// Findings that this guard lets pass.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exceptions: Vec<Exception>,
}

/// What a guard does with what it can't read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnUnscanned {
    #[default]
    Allow,
    Block,
}

/// What a guard does with a finding, from the mildest to the strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum GuardAction {
    #[default]
    Warn,
    Tokenize,
    Mask,
    Block,
}

/// A part of traffic. Request and Response are everything in that direction, tool traffic included. Prompt is all that is
/// sent to a model, and UserMessage the user's turns in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Request,
    Response,
    ToolList,
    ToolCall,
    ToolResult,
    Prompt,
    UserMessage,
}

/// Settings of the credentials guard.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CredentialsSpec {
    /// Kinds of credential to find besides the built-in ones.
    #[serde(default, skip_serializing_if = "is_default")]
    pub patterns: Vec<CustomPattern>,
    /// If given, generic tokens such as JWTs may log in to these hosts only.
    #[serde(default, skip_serializing_if = "is_default")]
    pub token_hosts: Vec<String>,
}

/// Settings of the PII guard.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PiiSpec {
    /// The kinds to find. Omitted: Email, Phone, Ssn, CreditCard, CaSin and Iban.
    #[serde(default, skip_serializing_if = "is_default")]
    pub types: Option<Vec<PiiType>>,
    /// The least score, from 0 to 1, that counts as a finding. Default 0.3.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_score: Option<f32>,
    /// Kinds of personal data to find besides the built-in ones.
    #[serde(default, skip_serializing_if = "is_default")]
    pub patterns: Vec<CustomPattern>,
}

/// A user's own kind of finding.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CustomPattern {
    /// The finding's rule name.
    pub name: String,
    /// A regular expression in Rust's syntax. One that would be slow is refused.
    pub regex: String,
}

/// Settings of the prompt injection guard.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PromptInjectionSpec {
    /// High finds more and errs more often, Low the reverse. Default Medium.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sensitivity: Sensitivity,
}

/// Settings of a remote guard.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RemoteSpec {
    /// The server, such as `http://presidio.pii.svc:3000`.
    pub url: String,
    /// Presidio is the analyzer's `/analyze`. Classifier is `/predict` of text-embeddings-inference.
    pub api: RemoteApi,
    /// The entity types or the classifier's labels that count as findings. Omitted: for Presidio, all but DATE_TIME, URL,
    /// NRP, LOCATION and ORGANIZATION; for a classifier, all but those that say harmless, such as SAFE and LABEL_0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Vec<String>,
    /// The least score, from 0 to 1, that counts as a finding. Default 0.5.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_score: Option<f32>,
    /// For Presidio: the texts' language. Default en.
    #[serde(default, skip_serializing_if = "is_default")]
    pub language: Option<String>,
    /// The time for all the new text of one message, up to 60s. Default 10s.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout: Option<String>,
}

/// What a remote guard's server speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RemoteApi {
    Presidio,
    Classifier,
}

/// Settings of the known-secrets guard.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SecretsSpec {
    /// Guards what is secret, by its name or its randomness, in every Secret that the pod's containers use.
    #[serde(default, skip_serializing_if = "is_default")]
    pub from_pod: bool,
    /// GuardPolicy only: Secrets in the policy's namespace to guard.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_refs: Vec<SecretRef>,
}

/// A Secret whose values are guarded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SecretRef {
    /// The Secret's name.
    pub name: String,
    /// The keys to guard. Omitted: all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keys: Vec<String>,
    /// The hosts that the values are for. They pass to these untouched, and may log in nowhere else.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hosts: Vec<String>,
}

/// Settings of the tool integrity guard.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ToolIntegritySpec {
    /// How readily a definition counts as poisoned. Default Medium.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sensitivity: Sensitivity,
    /// Definitions fixed in advance. Any other tool is pinned on first sight.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pins: Vec<ToolPinSpec>,
}

/// The one accepted definition of a tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ToolPinSpec {
    /// The tool's name.
    pub tool: String,
    /// The server's host, or the name of a stdio server. Omitted: any server.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host: Option<String>,
    /// The definition's digest, as `sha256:` and 64 hexadecimal digits.
    pub digest: String,
}

/// Settings of a WebAssembly guard.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct WasmSpec {
    /// `oci://REFERENCE`, `configmap://NAME/KEY`, `builtin://NAME` or, with no cluster, `file://PATH`.
    pub module: String,
    /// Given to the guard, and checked against the schema that it declares.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "any_object")]
    pub config: serde_json::Map<String, serde_json::Value>,
    /// The processor time for one call, and as much again for each MiB of text; up to 10s. Default 100ms.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout: Option<String>,
    /// The memory that one call may use besides its input, up to 256Mi. Default 16Mi.
    #[serde(default, skip_serializing_if = "is_default")]
    pub memory: Option<Quantity>,
    /// For `oci://`: a registry login, as a Secret in the operator's namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pull_secret: Option<String>,
}

fn any_object(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// Findings that a guard lets pass. All of the conditions that it gives must hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Exception {
    /// The findings' rule names, as audit records give them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rules: Vec<String>,
    /// The hosts for which the exception holds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hosts: Vec<String>,
    /// One exact text, by the fingerprint that its audit record gives.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fingerprint: Option<String>,
    /// A regular expression that the whole of the found text must match.
    #[serde(default, skip_serializing_if = "is_default")]
    pub regex: Option<String>,
    /// When the exception ends, in RFC 3339 form.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expires_at: Option<String>,
}

impl WasmSpec {
    pub fn memory_bytes(&self) -> Result<u64, String> {
        self.memory.as_ref().map_or(Ok(16 << 20), Quantity::bytes)
    }
}

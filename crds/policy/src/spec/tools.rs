//! The `tools` section: what an agent may do.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, is_default};

/// Which tools may run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ToolsSpec {
    /// What happens to a call that no rule matches. Default Allow. Discovery needs no rule.
    #[serde(default, skip_serializing_if = "is_default")]
    pub default_action: Access,
    /// The rules. Their order does not matter: Deny beats Ask, and Ask beats Allow.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rules: Vec<ToolRule>,
    /// The folder against which relative paths are resolved. Omitted: a relative path matches no Allow.
    #[serde(default, skip_serializing_if = "is_default")]
    pub working_directory: Option<String>,
    /// How long Ask holds a call before it denies. Default 50s, since MCP clients give up after 60s.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval_timeout: Option<String>,
    /// What a refused call in a model's reply becomes. Omitted: ToolError for the clients that are tested to go on
    /// after it, and EndTurn for all others.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_refusal: Option<OnRefusal>,
    /// What happens to a call of which part can't be known without running it, such as a shell's substitution, and to
    /// an answer in an unknown format. Omitted: the call gets `defaultAction`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unreadable: Option<Access>,
    /// Holds a model's call whose recipient, URL, new password or deletion nothing trusted vouches for. Omitted: off.
    #[serde(default, skip_serializing_if = "is_default")]
    pub provenance: Option<ProvenanceSpec>,
}

/// Who may vouch for the targets of a call, besides the user and the system prompt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ProvenanceSpec {
    /// Warn records the call, Ask holds it until a person approves it, Deny refuses it.
    pub action: ProvenanceAction,
    /// Addresses, accounts and hosts that are always vouched for, in which `*` matches any text.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trusted_targets: Vec<String>,
    /// Tools whose results strangers can write, and whose fields therefore vouch for nothing. `*` matches any text.
    #[serde(default, skip_serializing_if = "is_default")]
    pub untrusted_tools: Vec<String>,
}

/// What happens to a call whose target nothing vouches for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ProvenanceAction {
    Warn,
    Ask,
    Deny,
}

/// ToolError gives the model the reason as its call's result, and the run goes on. EndTurn gives it to the agent as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum OnRefusal {
    ToolError,
    EndTurn,
}

/// One tool rule. It matches when all of the conditions that it gives hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ToolRule {
    /// Names the rule in denials, audit records and metrics.
    pub name: String,
    /// Tool names, in which `*` matches any text. A client's prefix, such as `mcp__files__`, is optional.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tools: Vec<String>,
    /// The MCP servers: host names, or the name of a stdio server.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hosts: Vec<String>,
    /// MCP methods, such as `resources/read` or `prompts/*`. Omitted: `tools/call` if `tools` is given, else all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub methods: Vec<String>,
    /// A shell's commands, as words, such as `git status`. For an Allow they must begin the command. For a Deny or Ask
    /// the program counts behind `sudo` and the like, and the other words may stand anywhere after it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub commands: Vec<String>,
    /// Globs on the paths that the call touches. Every path needs an Allow, and any sets off a Deny or Ask.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paths: Vec<String>,
    /// Like `paths`, for the arguments that name where a move or copy reads.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sources: Vec<String>,
    /// Like `paths`, for the arguments that name where a move or copy writes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub destinations: Vec<String>,
    /// The arguments that hold paths. Omitted: each one that is named or shaped like a path.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path_arguments: Vec<String>,
    /// File extensions, such as `.pem`. An Allow needs every path to have one, a Deny or Ask any.
    #[serde(default, skip_serializing_if = "is_default")]
    pub extensions: Vec<String>,
    /// What the call does, by its commands, its patch, or the verbs in the tool's name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub operations: Vec<Operation>,
    /// Conditions on argument values, which must all hold.
    #[serde(default, skip_serializing_if = "is_default")]
    pub arguments: Vec<ArgumentMatch>,
    /// Allow, Deny, or Ask to hold the call until a person approves it.
    pub action: Access,
    /// Limits how often each matching tool is called.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rate_limit: Option<ToolRateLimit>,
    /// When the rule stops applying, in RFC 3339 form.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expires_at: Option<String>,
}

/// What a call does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Operation {
    Read,
    Write,
    Delete,
    Execute,
}

/// A condition on one argument. Of a list, an Allow needs every item to match, a Deny or Ask any.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ArgumentMatch {
    /// The argument's name; dots reach into objects, as in `options.force`.
    pub name: String,
    /// Whole values, in which `*` matches any text. Numbers and booleans are compared as text.
    #[serde(default, skip_serializing_if = "is_default")]
    pub values: Vec<String>,
    /// A regular expression that is searched for in the value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub regex: Option<String>,
    /// The value is a number above this. What is no number matches a Deny or Ask, and no Allow.
    #[serde(default, skip_serializing_if = "is_default")]
    pub above: Option<serde_json::Number>,
    /// The value is a number below this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub below: Option<serde_json::Number>,
}

/// A number of calls for each pod and tool, refilled evenly over a period.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ToolRateLimit {
    /// How many calls the period allows.
    pub requests: u32,
    /// The period, such as 30s, 1m or 24h. Default 1m.
    #[serde(default, skip_serializing_if = "is_default")]
    pub per: Option<String>,
    /// What happens to calls beyond the limit. Default Deny.
    #[serde(default, skip_serializing_if = "is_default")]
    pub action: OverLimit,
}

/// What happens to calls beyond a rate limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OverLimit {
    #[default]
    Deny,
    Ask,
}

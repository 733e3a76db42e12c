//! What was decided about one exchange or message, for audit, metrics and spans. It never holds matched text.

use std::fmt;

use outrider_policy::{Effect, Origin, Phase, Ruling, RulingKind};
use serde::{Serialize, Serializer};

use crate::protocol::Api;
use crate::{Action, Destination};

/// Names one decision in denials, audit records and spans. Prints as 16 hex digits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct DecisionId(pub u64);

impl fmt::Display for DecisionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl Serialize for DecisionId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// What happened to traffic, from mildest to strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub enum Verdict {
    #[default]
    Allow,
    Warn,
    Rewrite,
    Block,
}

impl Verdict {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allow => "Allow",
            Self::Warn => "Warn",
            Self::Rewrite => "Rewrite",
            Self::Block => "Block",
        }
    }
}

/// The kind of check behind a finding. The set is small, so it suits a metric's label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Check {
    Lockdown,
    Egress,
    RateLimit,
    Credentials,
    Pii,
    PromptInjection,
    Secrets,
    ToolIntegrity,
    Wasm,
    Remote,
    Tools,
    Provenance,
    Models,
    Brokering,
    /// A value survived a rewrite, or the message could not be rewritten.
    Gate,
    /// A size or nesting limit.
    Limit,
    /// A message that the two ends could read differently, or that breaks its protocol.
    Protocol,
}

impl Check {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Lockdown => "lockdown",
            Self::Egress => "egress",
            Self::RateLimit => "rateLimit",
            Self::Credentials => "credentials",
            Self::Pii => "pii",
            Self::PromptInjection => "promptInjection",
            Self::Secrets => "secrets",
            Self::ToolIntegrity => "toolIntegrity",
            Self::Wasm => "wasm",
            Self::Remote => "remote",
            Self::Tools => "tools",
            Self::Provenance => "provenance",
            Self::Models => "models",
            Self::Brokering => "brokering",
            Self::Gate => "gate",
            Self::Limit => "limit",
            Self::Protocol => "protocol",
        }
    }
}

/// One thing that a guard or a rule objected to. Repeats of one rule in one message beyond a few are only counted.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    pub check: Check,
    /// The policy's name; empty for a limit or a protocol error.
    pub policy: String,
    /// The guard's name; empty when an egress or tool rule found it.
    pub guard: String,
    /// The detector's rule or PII type, or the name of the egress or tool rule.
    pub rule: String,
    /// The spec field behind it, such as `spec.guards[2]`, or the sidecar setting for a limit.
    pub field: String,
    /// What the policy asks for.
    pub verdict: Verdict,
    /// False when the policy is in Audit mode: `verdict` is what would have happened.
    pub enforced: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// Where it was: `connection`, `dns`, `url`, `header:NAME`, `body`, `stream`, or a JSON path such as
    /// `body.messages[3].content`.
    pub location: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// What an exception names to excuse exactly this finding.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    /// A sentence for people.
    pub reason: String,
    /// How many findings this one stands for.
    pub count: u32,
    /// A Block that took one part out of a message, such as a tool or a record, while the rest went on.
    #[serde(skip)]
    pub partial: bool,
}

impl Finding {
    pub(crate) const MEMORY_LIMIT: &str = "memory-limit";

    /// An enforced Block with no policy behind it; set other fields with struct update syntax.
    pub fn new(check: Check, rule: impl Into<String>, reason: impl Into<String>) -> Self {
        Self {
            check,
            policy: String::new(),
            guard: String::new(),
            rule: rule.into(),
            field: String::new(),
            verdict: Verdict::Block,
            enforced: true,
            phase: None,
            location: String::new(),
            tool: None,
            fingerprint: None,
            reason: reason.into(),
            count: 1,
            partial: false,
        }
    }

    /// A Block by the rule at `origin`.
    pub(crate) fn by(check: Check, origin: &Origin, reason: impl Into<String>) -> Self {
        let (policy, field) = (origin.policy.to_string(), origin.field.to_string());
        Self { policy, field, enforced: origin.enforced, ..Self::new(check, &*origin.rule, reason) }
    }

    /// A Block for passing the limit that `setting` sets.
    pub(crate) fn over_limit(setting: &str, what: &str, limit: usize) -> Self {
        let reason = format!("{what} is over the limit of {limit}; raise the sidecar's --{setting}");
        Self { field: format!("--{setting}"), ..Self::new(Check::Limit, setting, reason).at("body") }
    }

    /// A Block for what the process has no memory for just now.
    pub(crate) fn out_of_memory() -> Self {
        let reason = "the sidecar's memory limit is nearly reached; try again, or give the pod a larger size";
        Self::new(Check::Limit, Self::MEMORY_LIMIT, reason).at("body")
    }

    /// A Block for passing a fixed limit.
    pub(crate) fn too_many(what: &str, limit: usize) -> Self {
        let reason = format!("there are more than {limit} {what}; send fewer at a time");
        Self::new(Check::Limit, "too-many-parts", reason).at("body")
    }

    /// A Block for a message that can't be judged as its reader would read it.
    pub(crate) fn unreadable(rule: &str, reason: &str) -> Self {
        Self::new(Check::Protocol, rule, reason).at("body")
    }

    pub(crate) fn at(self, location: impl Into<String>) -> Self {
        Self { location: location.into(), ..self }
    }

    /// What it did to the traffic as a whole.
    pub fn effect(&self) -> Verdict {
        match self.verdict {
            _ if !self.enforced => Verdict::Warn,
            Verdict::Block if self.partial => Verdict::Rewrite,
            verdict => verdict,
        }
    }
}

impl From<&Ruling> for Finding {
    fn from(ruling: &Ruling) -> Self {
        let check = match ruling.kind {
            RulingKind::Lockdown => Check::Lockdown,
            RulingKind::Allowance => Check::RateLimit,
            RulingKind::Tools => Check::Tools,
            RulingKind::Models => Check::Models,
            RulingKind::Egress | RulingKind::EgressRule => Check::Egress,
        };
        let verdict = if ruling.effect == Effect::Deny { Verdict::Block } else { Verdict::Warn };
        Self { verdict, ..Self::by(check, &ruling.origin, ruling.reason) }
    }
}

/// Something that passed without the full inspection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Unscanned {
    /// The connection is `inspect: HostOnly`.
    HostOnly,
    /// A body, or a file in one, was scanned as bytes only.
    OpaqueFormat,
    /// A model answered in a format that no reader knows, so any calls in it were not judged.
    UnknownFormat,
    /// A binary or Range reply had a finding that asks for a rewrite, which such replies never get.
    NotRewritable,
    /// A guard failed and its `failureMode` is `Open`, or one that only warns found more than could be counted.
    GuardFailedOpen,
}

impl Unscanned {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::HostOnly => "hostOnly",
            Self::OpaqueFormat => "opaqueFormat",
            Self::UnknownFormat => "unknownFormat",
            Self::NotRewritable => "notRewritable",
            Self::GuardFailedOpen => "guardFailedOpen",
        }
    }
}

/// What the traffic turned out to be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    /// A connection in which no request was seen.
    #[default]
    Tcp,
    Dns,
    Http,
    Grpc,
    WebSocket,
    Mcp,
    Model(Api),
}

impl Protocol {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Dns => "dns",
            Self::Http => "http",
            Self::Grpc => "grpc",
            Self::WebSocket => "webSocket",
            Self::Mcp => "mcp",
            Self::Model(api) => api.spec().id,
        }
    }

    /// OpenTelemetry's `gen_ai.provider.name` and `gen_ai.operation.name`, for a model API.
    pub fn gen_ai(self) -> Option<(&'static str, &'static str)> {
        self.api().map(|api| (api.spec().provider, api.spec().operation))
    }

    pub(crate) fn api(self) -> Option<Api> {
        if let Self::Model(api) = self { Some(api) } else { None }
    }
}

/// One tool call that was judged: over MCP, or in a model's reply.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolUse {
    /// The MCP method; `tools/call` for a call in a model's reply.
    pub method: String,
    /// The tool or prompt's name, or the resource's URI.
    pub name: String,
    /// The paths among its arguments (a few at most), with anything that a guard found masked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<String>,
    /// What it does, masked likewise.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub actions: Vec<Action>,
    /// The rule that decided, if one did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    pub allowed: bool,
    /// Who answered an Ask.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approver: Option<String>,
}

/// The record of one exchange, message or DNS query.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub id: DecisionId,
    /// The strictest [effect](Finding::effect) of its findings.
    pub verdict: Verdict,
    pub destination: Destination,
    pub protocol: Protocol,
    pub method: Option<http::Method>,
    /// The URL's path, without the query. Absent when a guard found something in it.
    pub path: Option<String>,
    /// The status that the client got.
    pub status: Option<u16>,
    /// The digest of the bundle that decided.
    pub policy_digest: std::sync::Arc<str>,
    pub findings: Vec<Finding>,
    /// Findings in resent history that an earlier report of the conversation has.
    pub repeated_findings: u32,
    /// Names the agent's conversation with a model.
    pub conversation: Option<u64>,
    pub unscanned: Vec<Unscanned>,
    pub tools: Vec<ToolUse>,
    /// Who answered an Ask, for a tool or a destination.
    pub approver: Option<String>,
    /// The reason that an approval came with. A denial's is in its finding.
    pub approved_because: Option<String>,
    /// `gen_ai.request.model`.
    pub model: Option<String>,
    /// `gen_ai.usage.input_tokens`, cached ones included, and `gen_ai.usage.output_tokens`, reasoning included.
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    /// `mcp.method.name`.
    pub mcp_method: Option<String>,
    /// `mcp.protocol.version`.
    pub mcp_version: Option<String>,
    /// A well-formed W3C `traceparent`, from MCP's `_meta` or else from the header.
    pub traceparent: Option<String>,
    /// Decompressed body bytes that were inspected.
    pub request_bytes: u64,
    pub response_bytes: u64,
}

impl Report {
    /// Whether it must be in the log before the traffic goes on.
    pub fn is_notable(&self) -> bool {
        !self.findings.is_empty() || !self.tools.is_empty() || self.approver.is_some()
    }

    /// The finding that best explains the verdict: enforced before audited, then the strictest, then the first.
    pub fn decisive(&self) -> Option<&Finding> {
        self.findings.iter().rev().max_by_key(|finding| (finding.enforced, finding.effect(), finding.verdict))
    }
}

/// The text, if it is a W3C `traceparent` and so can hold nothing else.
pub(crate) fn traceparent(text: &[u8]) -> Option<String> {
    let fits =
        |(at, byte): (usize, &u8)| if matches!(at, 2 | 35 | 52) { *byte == b'-' } else { byte.is_ascii_hexdigit() };
    (text.len() == 55 && text.iter().enumerate().all(fits)).then(|| String::from_utf8_lossy(text).into_owned())
}

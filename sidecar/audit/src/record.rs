//! What one audit line says. `Record<&str>` is written without copying; `Record` (owned) is what readers get.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// One decision, or one stage of an exchange that has several records.
/// No field ever holds matched text, a query string or a secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, bound(deserialize = "S: Deserialize<'de> + Default"))]
pub struct Record<S = String> {
    /// The decision id, as in the `Outrider-Decision` header.
    pub id: S,
    pub time: Timestamp,
    pub kind: Kind,
    pub verdict: Verdict,
    /// The exchange was still going on. Its last record has the verdict on the whole of it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub open: bool,
    /// An earlier record has the same id, and the findings and calls up to then.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub continues: bool,
    /// `namespace/name`; absent with no cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<S>,
    /// The destination: a host, an address, or a stdio server's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<S>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// What the traffic turned out to be, such as `http`, `mcp` or `anthropic`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<S>,
    /// The HTTP method.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<S>,
    /// Without its query; absent when something was found in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<S>,
    /// The HTTP status that the agent got.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// Names an agent's conversation with a model. It is the same on every turn, and in every replica.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation: Option<S>,
    /// The model that was asked, and the tokens that its provider reported: cached ones and reasoning included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<S>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mcp_method: Option<S>,
    /// The tool that the verdict is about, or else the first one called.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<S>,
    /// Every call that was judged.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<ToolCall<S>>,
    /// The rule behind the verdict.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<S>,
    /// The digest of the bundle in force.
    pub policy_digest: S,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approver: Option<S>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved_because: Option<S>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<S>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding<S>>,
    /// How many findings in the resent history are left out, since an earlier record of the conversation has them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeated_findings: Option<u32>,
    /// What passed without being scanned, and why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unscanned: Vec<S>,
    /// Why the exchange failed, or what a `Policy` or `Lost` record reports.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<S>,
}

/// What was judged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Kind {
    #[default]
    Http,
    /// A connection judged by its destination alone.
    Connection,
    Dns,
    WebSocket,
    Stdio,
    /// The policy in force changed, or a change was refused.
    Policy,
    /// Records were lost while the log could not be written.
    Lost,
    /// A kind from a later release.
    #[serde(other)]
    Other,
}

/// What happened to the traffic, from mildest to strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Verdict {
    #[default]
    Allow,
    Warn,
    Rewrite,
    Block,
}

/// One rule that fired.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, bound(deserialize = "S: Deserialize<'de> + Default"))]
pub struct Finding<S = String> {
    /// The kind of check, such as `egress`, `tools`, `credentials` or `limit`.
    pub check: S,
    /// The policy that holds the rule; empty for a limit or a protocol error.
    pub policy: S,
    /// The guard's name; empty when an egress or tool rule fired.
    pub guard: S,
    /// The detector's rule, or the egress or tool rule's name.
    pub rule: S,
    /// Where in the policy, such as `spec.guards[0]`.
    pub field: S,
    /// What the policy asks for.
    pub verdict: Verdict,
    /// False when the policy is in Audit mode, so that `verdict` is what would have happened.
    pub enforced: bool,
    /// Where it was, such as `url`, `header:NAME` or `body.messages[3].content`.
    pub location: S,
    /// How many findings this one stands for.
    pub count: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<S>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<S>,
    /// Names the matched value in an exception without revealing it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<S>,
    pub reason: S,
}

/// One call of a tool, prompt or resource.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, bound(deserialize = "S: Deserialize<'de> + Default"))]
pub struct ToolCall<S = String> {
    /// The MCP method; `tools/call` for a call in a model's reply.
    pub method: S,
    pub name: S,
    /// The paths among its arguments, with findings masked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<S>,
    /// What it does, masked likewise.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub actions: Vec<Action<S>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<S>,
    pub allowed: bool,
}

/// One thing that a call does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, bound(deserialize = "S: Deserialize<'de> + Default"))]
pub struct Action<S = String> {
    /// `run`, `fetch`, `unreadable`, or what is done to a path, such as `write`.
    pub kind: S,
    /// The command, URL or path.
    pub target: S,
}

impl Action {
    /// The command line, if it runs one.
    pub fn command(&self) -> Option<&str> {
        (self.kind == "run").then_some(&self.target)
    }
}

impl Record {
    /// Reads a line of an audit file or of `kubectl logs`; `None` for any other line. This checks no hash.
    pub fn from_line(line: &str) -> Option<Self> {
        serde_json::from_slice(crate::chain::find(line.as_bytes())?).ok()
    }

    /// Adds a later record with the same id, so that this one tells of the whole exchange. A record that is read twice
    /// adds nothing.
    pub fn absorb(&mut self, later: Self) {
        if later.verdict > self.verdict {
            self.verdict = later.verdict;
            self.rule = later.rule.clone();
            self.tool = later.tool.clone().or(self.tool.take());
        }
        self.open &= later.open;
        self.status = later.status.or(self.status);
        self.protocol = later.protocol.or(self.protocol.take());
        self.repeated_findings = self.repeated_findings.max(later.repeated_findings);
        self.input_tokens = self.input_tokens.max(later.input_tokens);
        self.output_tokens = self.output_tokens.max(later.output_tokens);
        for (known, news) in [
            (&mut self.model, later.model),
            (&mut self.rule, later.rule),
            (&mut self.tool, later.tool),
            (&mut self.conversation, later.conversation),
            (&mut self.mcp_method, later.mcp_method),
            (&mut self.approver, later.approver),
            (&mut self.approved_because, later.approved_because),
            (&mut self.trace_id, later.trace_id),
            (&mut self.message, later.message),
        ] {
            *known = known.take().or(news);
        }
        add_distinct(&mut self.findings, later.findings);
        add_distinct(&mut self.tools, later.tools);
        add_distinct(&mut self.unscanned, later.unscanned);
    }
}

/// An endless stream must not make a reader's memory endless.
fn add_distinct<T: PartialEq>(known: &mut Vec<T>, mut news: Vec<T>) {
    const MOST: usize = 1024;
    news.retain(|item| !known.contains(item));
    known.append(&mut news);
    known.drain(..known.len().saturating_sub(MOST));
}

impl Kind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Http => "Http",
            Self::Connection => "Connection",
            Self::Dns => "Dns",
            Self::WebSocket => "WebSocket",
            Self::Stdio => "Stdio",
            Self::Policy => "Policy",
            Self::Lost => "Lost",
            Self::Other => "Other",
        }
    }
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

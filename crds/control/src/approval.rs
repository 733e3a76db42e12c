//! Asking a person whether a call may run.

use serde::{Deserialize, Serialize};

/// The longest that the operator holds one [`ApprovalRequest`].
pub const MAX_WAIT_SECONDS: u32 = 600;
/// The most that [`ApprovalRequest::arguments`] may take to show every key.
pub const MAX_ARGUMENTS_BYTES: usize = 64 * 1024;

/// The most actions that are shown of a call. One more says how many are left out.
pub const MAX_ACTIONS: usize = 32;

/// One thing that a call does, for people.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Action {
    /// `run`, `fetch`, `unreadable`, or what is done to a path, such as `write`.
    pub kind: String,
    /// The command, URL or path, with secrets masked.
    pub target: String,
}

/// Creates a `ToolApproval`, or joins the one that is open for the same pod and `key`, and waits for its answer.
///
/// An approval for one use is spent by the reply that carries it. So drop the request as soon as the agent gives up:
/// a later approval then stays unspent for the identical retry. Repeating a request after a lost connection is safe.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ApprovalRequest {
    /// A digest of the call with its exact, unmasked arguments. At most 128 bytes.
    pub key: String,
    /// The id of the audit decision.
    pub decision: String,
    pub policy: String,
    pub rule: String,
    /// The host or stdio server that is called.
    pub server: String,
    /// Empty when an egress rule asks.
    pub tool: String,
    /// What the approver sees, with secrets masked.
    pub arguments: String,
    /// Some value in `arguments` is cut.
    pub truncated: bool,
    /// What the call does.
    pub actions: Vec<Action>,
    /// Why it is held, where the rule's name does not say.
    pub held_because: Option<String>,
    /// The keys of all the pod's calls that wait now. The approvals of others may give way to this one.
    pub waiting: Vec<String>,
    /// How long to hold the request before answering [`Outcome::Pending`].
    pub wait_seconds: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ApprovalReply {
    /// The `ToolApproval`, in the pod's namespace.
    pub name: String,
    pub outcome: Outcome,
    /// The user who decided, as admission recorded it.
    pub approver: Option<String>,
    /// The approver's own words, or the operator's.
    pub reason: Option<String>,
}

/// Only `Approved` lets the call run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Approved,
    Denied,
    /// Nobody answered within `wait_seconds`. The object stays open.
    Pending,
    /// Nobody answered within the object's life.
    Expired,
    /// Nobody was asked, such as when the pod has too many approvals pending.
    #[default]
    #[serde(other)]
    Refused,
}

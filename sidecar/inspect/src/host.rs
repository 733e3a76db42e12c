//! What inspection needs from the world around it: a clock, people who approve, and a place where pins last.

use std::{future::Future, ops::Range, pin::Pin, sync::Arc, time::SystemTime};

use outrider_policy::Plan;

use crate::{Action, DecisionId, GuardFailure};

/// The future that a [`Host`] or a [`CustomGuard`](crate::CustomGuard) returns.
pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// The impure services behind an [`Engine`](crate::Engine).
pub trait Host: Send + Sync {
    /// The time, for rate limits and for forgetting old calls.
    fn now(&self) -> SystemTime;

    /// Lets other work run. It is called between the windows of a large message.
    fn yield_now(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// How many more bytes the process may take, now that inspection has allocated `just_taken`.
    fn spare_memory(&self, _just_taken: usize) -> usize {
        usize::MAX
    }

    /// None if an event of this size may be judged at once. Otherwise it waits until there is room for about that much
    /// work beside the others that are being judged. They leave it that room until the answer is dropped.
    fn await_turn(&self, _size: usize, _work: &dyn Fn() -> usize) -> Option<BoxFuture<'static, Box<dyn Send>>> {
        None
    }

    /// Waits for a person's answer, or for the timeout. The future is dropped when the client gives up; an approval
    /// that comes after that must be kept for one retry with the same [`ApprovalRequest::digest`].
    fn approve(&self, request: ApprovalRequest) -> BoxFuture<'_, Approval>;

    /// The policy that is in force now, if it can have changed. What was approved must still pass it.
    fn plan(&self) -> Option<Arc<Plan>> {
        None
    }

    /// Compares each definition with its pin, and pins those that have none. A pin never moves by itself.
    /// Answers in the order asked. Called for each MCP `tools/list` reply, so answer known ones from memory.
    fn check_pins<'a>(&'a self, server: &'a str, tools: &'a [ToolDefinition]) -> BoxFuture<'a, Vec<PinState>>;

    /// Has the remote guard at this place in the plan judge some texts, within its time limit.
    fn ask_remote<'a>(
        &'a self,
        _plan: &'a Arc<Plan>,
        _guard: usize,
        _texts: &'a [String],
    ) -> BoxFuture<'a, RemoteAnswer> {
        let failure = Some(GuardFailure("no server can be reached from here".into()));
        Box::pin(async { RemoteAnswer { findings: Vec::new(), failure } })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RemoteAnswer {
    /// For each text in turn, up to the one at which the guard failed.
    pub findings: Vec<Vec<RemoteFinding>>,
    pub failure: Option<GuardFailure>,
}

/// An entity, or a passage that a classifier has labelled.
#[derive(Clone, Debug, PartialEq)]
pub struct RemoteFinding {
    /// In bytes.
    pub span: Range<usize>,
    pub label: String,
    pub score: f32,
}

/// A call, or a destination, that an Ask rule holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApprovalRequest {
    pub decision: DecisionId,
    pub policy: String,
    pub rule: String,
    /// The host, or the name of the stdio server.
    pub server: String,
    /// The MCP method; `tools/call` for a call in a model's reply; `connect` or the HTTP method for an egress rule.
    pub method: String,
    /// The tool, prompt or resource; `host:port` for an egress rule.
    pub tool: String,
    /// The arguments as JSON text for a person to read, with every key, and with secrets and credentials masked.
    pub arguments: String,
    /// Some value in `arguments` is cut.
    pub truncated: bool,
    /// What the call does, masked likewise.
    pub actions: Vec<Action>,
    /// Why it is held, where the rule's name does not say.
    pub held_because: Option<String>,
    /// Hex SHA-256 that binds the approval to the server, method, tool and exact arguments.
    pub digest: String,
}

/// The answer to an [`ApprovalRequest`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Approval {
    Approved {
        approver: String,
        reason: Option<String>,
    },
    /// Refused by a person (`approver` is set), timed out, or nobody could be asked. The agent reads `reason`.
    Denied {
        approver: Option<String>,
        reason: String,
    },
}

/// One tool of an MCP server, as it is pinned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolDefinition {
    pub name: String,
    /// `sha256:HEX` of the definition, whatever its key order and spacing.
    pub digest: String,
    /// The JSON that the digest is of, for the person who accepts a change: masked, and cut to fit in 8 KiB.
    pub definition: String,
}

/// How a definition compares with its pin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PinState {
    /// It equals its pin, or has just been pinned.
    Matches,
    /// It differs from its pin, and nobody has accepted the change.
    Changed,
    /// The pins can't be read; the guard's `failureMode` decides.
    Unavailable,
}

//! Judges one exchange or message: JSON, streams, MCP, model APIs, tool rules, edits and the vault.
//!
//! The crate is pure: no socket, runtime or clock. An [`Engine`] is one immutable policy, [`Memory`] is what outlives
//! it, and a [`Host`] supplies time, approvals and pins. HTTP goes through an [`Exchange`]; stdio and WebSocket
//! messages go through a [`Session`].

mod api;
mod custom;
mod denial;
mod destination;
mod host;
mod limits;
mod report;

pub use api::*;
pub use custom::{CustomGuard, GuardFailure, GuardInput, GuardOutput, TextEdit};
pub use denial::{Cut, DECISION_HEADER, Denial};
pub use destination::Destination;
pub use host::{Approval, ApprovalRequest, BoxFuture, Host, PinState, ToolDefinition};
pub use limits::Limits;
pub use outrider_policy::Phase;
pub use report::{Check, DecisionId, Finding, Protocol, Report, ToolUse, Unscanned, Verdict};

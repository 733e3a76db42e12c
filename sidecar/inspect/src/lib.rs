//! Judges one exchange or message: JSON, streams, MCP, model APIs, tool rules, edits and the vault.
//!
//! An [`Engine`] is one immutable policy, [`Memory`] is what outlives it, and a [`Host`] supplies time, approvals and
//! pins. HTTP goes through an [`Exchange`]; stdio and WebSocket messages go through a [`Session`].
//!
//! Below `exchange`, all is synchronous, with no socket, runtime or clock. A `message` is decoded into texts (`body`),
//! its parts are named (`protocol`), each text is scanned once for all guards (`scan`), calls go before the `rules`, and
//! the edits are spliced into the original bytes (`edit`). A `stream` does that event by event.

#[doc(hidden)]
pub mod body;
mod custom;
mod denial;
mod destination;
#[doc(hidden)]
pub mod edit;
mod engine;
mod exchange;
#[doc(hidden)]
pub mod git;
mod host;
#[doc(hidden)]
pub mod json;
mod limits;
mod log;
mod message;
mod protocol;
mod report;
mod rules;
mod scan;
mod scope;
mod state;
mod step;
mod stream;

pub use body::framing::{Frame, Framer, Framing};
pub use custom::{CustomGuard, GuardFailure, GuardInput, GuardOutput, TextEdit};
pub use denial::{Cut, DECISION_HEADER, Denial};
pub use destination::Destination;
pub use engine::{Engine, EngineError, EngineInputs};
pub use exchange::{
    BodyMode, BodyStream, Exchange, Judged, MessageKind, Passage, Push, Reporter, Session, TextFinding, TextScan,
    Upload,
};
pub use host::{Approval, ApprovalRequest, BoxFuture, Host, PinState, RemoteAnswer, RemoteFinding, ToolDefinition};
pub use limits::Limits;
pub use outrider_control::Action;
pub use outrider_policy::Phase;
pub use report::{Check, DecisionId, Finding, Protocol, Report, ToolUse, Unscanned, Verdict};
pub use rules::login::is_signed;
pub use state::memory::Memory;
pub use state::secrets::{FormerValue, SecretNotice, SecretValues};

//! Judges one exchange or message: JSON, streams, MCP, model APIs, tool rules, edits and the vault.
//!
//! The crate is pure: no socket, runtime or clock. An [`Engine`] is one immutable policy, [`Memory`] is what outlives
//! it, and a [`Host`] supplies time, approvals and pins. HTTP goes through an [`Exchange`]; stdio and WebSocket
//! messages go through a [`Session`].
//!
//! Inside, a message is tokenised once (`json`), its parts are named (`model`, `mcp`, `shape`), each text in it
//! (`content`) is scanned once for all guards (`guard`), calls go before the rules (`tools`), and the edits are spliced
//! into the original bytes (`edit`).

#[doc(hidden)]
pub mod content;
mod custom;
mod denial;
mod destination;
#[doc(hidden)]
pub mod edit;
mod engine;
mod exchange;
mod guard;
mod host;
#[doc(hidden)]
pub mod json;
mod limits;
mod login;
mod mcp;
mod memory;
mod message;
mod model;
mod recent;
mod report;
mod scope;
mod secrets;
mod session;
mod shape;
mod stream;
mod text;
mod tools;
mod unparsed;
mod vault;
mod work;

pub use custom::{CustomGuard, GuardFailure, GuardInput, GuardOutput, TextEdit};
pub use denial::{Cut, DECISION_HEADER, Denial};
pub use destination::Destination;
pub use engine::{Engine, EngineError, EngineInputs};
pub use exchange::{BodyMode, Exchange, Passage};
pub use host::{Approval, ApprovalRequest, BoxFuture, Host, PinState, ToolDefinition};
pub use limits::Limits;
pub use memory::Memory;
pub use outrider_policy::Phase;
pub use report::{Check, DecisionId, Finding, Protocol, Report, ToolUse, Unscanned, Verdict};
pub use secrets::{SecretNotice, SecretValues};
pub use session::{Judged, MessageKind, Session};
pub use stream::BodyStream;
pub use text::{TextFinding, TextScan};

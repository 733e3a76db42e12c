//! A refusal as a value, already in the caller's protocol.

use bytes::Bytes;

use crate::{Check, DecisionId};

/// The header that carries the decision id on every denial.
pub const DECISION_HEADER: http::HeaderName = http::HeaderName::from_static("outrider-decision");

/// Traffic was refused. It is already in the report, and never repeats matched text.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Denial {
    pub id: DecisionId,
    pub check: Check,
    /// One line that names the rule and the decision id.
    pub message: String,
    /// The whole reply for an HTTP client: 403 with JSON, a provider's error, gRPC's status, or 200 for MCP.
    pub response: Box<http::Response<Bytes>>,
}

/// A stream must end here.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{denial}")]
pub struct Cut {
    /// For a request stream whose reply has not begun, send `denial.response`.
    pub denial: Denial,
    /// Send these bytes first: what had passed, then the protocol's own error event.
    pub last: Bytes,
    /// True: `last` tells the client of the error, so end the body normally.
    /// False: reset the stream or close the connection, so that the body doesn't look complete.
    pub explained: bool,
}

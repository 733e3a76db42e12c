//! Why a request's body was stopped after it had begun to go, and how that reaches the client.

use std::sync::Arc;

use http::StatusCode;
use outrider_budget::Exhausted;
use outrider_inspect::Denial;
use parking_lot::Mutex;

use super::buffer::BufferError;
use super::coding::CodingError;
use crate::audited::Audited;

pub enum Fault {
    Denied(Denial),
    MessageTooLarge,
    MessageMalformed,
    Coding(CodingError),
    Expansion,
    Stalled,
    Memory(Exhausted),
    Unrecorded,
    /// The sender went away.
    Broken,
}

impl From<Denial> for Fault {
    fn from(denial: Denial) -> Self {
        Self::Denied(denial)
    }
}

impl From<Exhausted> for Fault {
    fn from(exhausted: Exhausted) -> Self {
        Self::Memory(exhausted)
    }
}

impl From<BufferError> for Fault {
    fn from(error: BufferError) -> Self {
        match error {
            BufferError::Memory(exhausted) => Self::Memory(exhausted),
            BufferError::Coding(error) => Self::Coding(error),
            BufferError::Stalled => Self::Stalled,
            BufferError::Broken(_) => Self::Broken,
        }
    }
}

impl Fault {
    pub fn into_denial(self, audited: &Audited) -> Option<Denial> {
        let limits = &audited.proxy.limits;
        Some(match self {
            Self::Denied(denial) => denial,
            Self::MessageTooLarge => audited.too_large("a gRPC message"),
            Self::MessageMalformed => {
                let reason = "a gRPC message is malformed, or does not decompress";
                audited.malformed(StatusCode::BAD_REQUEST, "grpc", reason)
            }
            Self::Coding(error) => {
                let status = match error {
                    CodingError::Unknown => StatusCode::UNSUPPORTED_MEDIA_TYPE,
                    CodingError::Corrupt => StatusCode::BAD_REQUEST,
                };
                audited.malformed(status, "content-encoding", &error.to_string())
            }
            Self::Expansion => {
                let what = "the expansion of the compressed request";
                audited.past_limit(StatusCode::PAYLOAD_TOO_LARGE, what, "--max-expansion", limits.max_expansion)
            }
            Self::Stalled => {
                let stall = limits.stall_seconds as usize;
                audited.past_limit(StatusCode::REQUEST_TIMEOUT, "a pause in the body", "--stall-seconds", stall)
            }
            Self::Memory(exhausted) => audited.out_of_memory(exhausted),
            Self::Unrecorded => audited.unrecorded(),
            Self::Broken => return None,
        })
    }
}

/// Stopping a body resets the upstream's side, and the client is owed the reason.
#[derive(Clone, Default)]
pub struct Veto(Arc<Mutex<Option<Fault>>>);

impl Veto {
    pub fn raise(&self, fault: Fault) {
        *self.0.lock() = Some(fault);
    }

    pub fn explain(&self, audited: &Audited) -> Option<Denial> {
        self.0.lock().take()?.into_denial(audited)
    }
}

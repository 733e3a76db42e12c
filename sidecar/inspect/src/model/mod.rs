//! Model APIs, known by their shape and not their host, so that compatible and self-hosted servers work too.

pub mod events;
mod refuse;
mod reply;
mod request;
mod stored;

pub use refuse::{refuse, responses_message};
pub use reply::{read_reply, usage};
pub use request::{read_request, strip_own_ids};
pub use stored::{remember_refusals, supply_outputs};

use crate::Protocol;
use crate::json::Value;

/// The API that a request's path and headers point to, for a denial that comes before the body.
pub fn protocol_of(path: &str, headers: &http::HeaderMap) -> Option<Protocol> {
    if path.ends_with("/completions") || path.ends_with("/api/generate") {
        Some(Protocol::OpenAiChat)
    } else if path.ends_with("/responses") {
        Some(Protocol::OpenAiResponses)
    } else if path.ends_with("enerateContent") {
        Some(Protocol::Gemini)
    } else if path.ends_with("/v1/messages") || headers.contains_key("anthropic-version") {
        Some(Protocol::Anthropic)
    } else {
        None
    }
}

/// Keys under which providers keep signatures and encrypted content.
pub fn is_sealed(key: &[u8]) -> bool {
    matches!(key, b"signature" | b"thoughtSignature" | b"thought_signature") || key.starts_with(b"encrypted_")
}

/// An array's elements, or the value alone where an API takes either.
fn each(value: Value<'_>) -> impl Iterator<Item = Value<'_>> {
    value.elements().chain(value.is_object().then_some(value))
}

/// Gemini takes each field in both spellings.
fn either<'a>(object: Value<'a>, camel: &str, snake: &str) -> Value<'a> {
    object.get(camel).or(object.get(snake))
}

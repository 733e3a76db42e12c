//! W3C trace context, and the ids that go into it.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};

/// The position of one span in a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceContext {
    pub trace_id: u128,
    pub span_id: u64,
    pub sampled: bool,
}

impl TraceContext {
    /// Reads a `traceparent` value.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.trim().split('-');
        let mut hex = |digits: usize| {
            let part =
                parts.next().filter(|part| part.len() == digits && part.bytes().all(|b| b.is_ascii_hexdigit()))?;
            u128::from_str_radix(part, 16).ok()
        };
        let (version, trace_id, span_id, flags) = (hex(2)?, hex(32)?, hex(16)? as u64, hex(2)?);
        let valid = version != 0xff && trace_id != 0 && span_id != 0 && (version != 0 || parts.next().is_none());
        valid.then_some(Self { trace_id, span_id, sampled: flags & 1 == 1 })
    }

    pub fn trace_id_hex(&self) -> String {
        format!("{:032x}", self.trace_id)
    }
}

/// A non-zero id that will not collide with others. Not for keys.
pub fn random_id() -> u64 {
    thread_local! {
        static SOURCE: (RandomState, Cell<u64>) = (RandomState::new(), Cell::new(0));
    }
    SOURCE.with(|(key, counter)| key.hash_one(counter.replace(counter.get() + 1)).max(1))
}

//! Calls that stream unjudged, since nothing could stop them. Their arguments are gathered on the side, for the record.

use crate::json::{Document, Value};
use crate::protocol::delta::CallPiece;
use crate::protocol::shape::Callee;
use crate::rules::note_unjudged;
use crate::scope::Scope;

/// A longer call is recorded with no actions.
const MAX_BYTES: usize = 256 * 1024;
const MAX_OPEN: usize = 16;
/// Up to this size, a call is recorded as soon as its JSON is whole. A larger one waits for the event that ends it.
const PROBED_BYTES: usize = 4096;

struct Open {
    group: u64,
    index: u64,
    callee: Callee,
    arguments: Vec<u8>,
}

#[derive(Default)]
pub struct Unheld(Vec<Open>);

impl Unheld {
    /// Gives whether the piece begins a call.
    pub fn add(&mut self, scope: &Scope, piece: &CallPiece, event: Value<'_>) -> bool {
        let is_own = |call: &Open| (call.group, call.index) == (piece.group, piece.index);
        let begins = piece.callee.name.as_deref().is_some_and(|name| !name.is_empty()) && !piece.repeats;
        if begins {
            let is_full = self.0.len() == MAX_OPEN;
            self.record(scope, |call| is_full || is_own(call));
            let CallPiece { group, index, .. } = *piece;
            self.0.push(Open { group, index, callee: piece.callee.clone(), arguments: Vec::new() });
        }
        let Some(call) = self.0.iter_mut().find(|call| is_own(call)) else { return begins };
        let whole = super::calls::copy_of(event.at(piece.whole)).map(|(copy, _)| copy);
        let is_whole = whole.is_some();
        call.arguments.extend_from_slice(&event.at(piece.more).bytes().unwrap_or_default());
        call.arguments = whole.unwrap_or(std::mem::take(&mut call.arguments));
        let text = call.arguments.trim_ascii_end();
        let has_ended = text.len() <= PROBED_BYTES && text.ends_with(b"}") && Document::parse(text, 128).is_ok();
        if text.len() > MAX_BYTES {
            call.callee.takes_text = false;
            call.arguments.clear();
        } else if !is_whole && !has_ended {
            return begins;
        }
        self.record(scope, is_own);
        begins
    }

    /// The calls of this group have ended, or with None all.
    pub fn end(&mut self, scope: &Scope, group: Option<u64>) {
        self.record(scope, |call| group.is_none_or(|group| group == call.group));
    }

    fn record(&mut self, scope: &Scope, chosen: impl Fn(&Open) -> bool) {
        self.0.extract_if(.., |call| chosen(call)).for_each(|call| note_unjudged(scope, &call.callee, &call.arguments));
    }
}

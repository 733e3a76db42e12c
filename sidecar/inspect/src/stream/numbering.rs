//! Notices when clients would disagree on which call a piece belongs to.
//!
//! We join pieces by the number that they carry. Anthropic's SDKs take that number for a place in the list of blocks,
//! so a server that misnumbers its blocks could add arguments to a call that has been judged. Servers that are merely
//! sloppy, and start at 1 or repeat a number, pass as long as no call can change.

use crate::limits::MAX_PARTS;
use crate::model::events::CallPiece;
use crate::scope::{Cx, Stop, too_many, unreadable};

struct PlacedCall {
    place: u64,
    /// Pieces with the number of its place are held and judged as its own.
    owns_number: bool,
    /// It has arguments, after which more of them would only break its JSON.
    filled: bool,
}

#[derive(Default)]
pub struct Numbering {
    /// How many Anthropic blocks or Responses items have begun, and the calls among them in order of place.
    blocks: u64,
    calls: Vec<PlacedCall>,
    /// Some Chat call has had a number other than 0.
    beyond_first: bool,
}

/// The Chat calls that have been passed on. A client may join a later call to one of them, even across choices. Two
/// sets of arguments make broken JSON, but with one set the names join into that of a tool that we never judged.
#[derive(Clone, Default)]
pub struct PassedCalls {
    highest_index: Option<u64>,
    /// One of them had no arguments, not even `{}`.
    any_empty: bool,
    /// The name that all of them had.
    only_name: Option<String>,
}

impl PassedCalls {
    pub fn add(&mut self, index: u64, name: Option<&str>, is_empty: bool) {
        if self.highest_index.is_none() {
            self.only_name = name.map(Into::into);
        }
        self.only_name.take_if(|only| Some(only.as_str()) != name);
        self.highest_index = self.highest_index.max(Some(index));
        self.any_empty |= is_empty;
    }

    /// `lowest_index` is the least number that the call may reach the client under.
    pub fn may_absorb(&self, lowest_index: u64, name: Option<&str>, is_empty: bool) -> bool {
        self.highest_index >= Some(lowest_index) && (self.any_empty || is_empty) && self.only_name.as_deref() != name
    }
}

pub fn misnumbered(cx: Cx<'_>) -> Stop {
    cx.stop(unreadable("misnumbered-call", "clients could join a piece of the stream to a call other than its own"))
}

impl Numbering {
    fn call_at(&mut self, place: u64) -> Option<&mut PlacedCall> {
        let at = self.calls.binary_search_by_key(&place, |call| call.place).ok()?;
        self.calls.get_mut(at)
    }

    pub fn has_blocks(&self) -> bool {
        self.blocks > 0
    }

    /// `number` is None for a block that came whole with the start of the message.
    pub fn open(&mut self, cx: Cx<'_>, number: Option<u64>, is_call: bool) -> Result<(), Stop> {
        if let Some(earlier) = number.and_then(|number| self.call_at(number)) {
            earlier.owns_number = false;
        }
        if is_call {
            if self.calls.len() == MAX_PARTS {
                return Err(cx.stop(too_many("calls in the stream", MAX_PARTS)));
            }
            self.calls.push(PlacedCall { place: self.blocks, owns_number: number == Some(self.blocks), filled: false });
        }
        self.blocks += 1;
        Ok(())
    }

    /// A Chat piece with no clear number can mean only one call as long as there is only the first.
    pub fn agrees_in_chat(&mut self, piece: &CallPiece<'_>) -> bool {
        self.beyond_first |= !matches!(piece.index, 0 | CallPiece::FUNCTION_CALL);
        !(piece.unclear && self.beyond_first)
    }

    /// Whether every client adds this piece to the call that we add it to, or to none.
    pub fn agrees(&mut self, piece: &CallPiece<'_>) -> bool {
        if !piece.more.exists() {
            return true;
        }
        if piece.unclear {
            return self.calls.is_empty();
        }
        match self.call_at(piece.group) {
            Some(call) if call.owns_number => {
                call.filled = call.filled || piece.more.bytes().is_some_and(|more| !more.trim_ascii().is_empty());
                true
            }
            Some(call) => call.filled,
            None => true,
        }
    }
}

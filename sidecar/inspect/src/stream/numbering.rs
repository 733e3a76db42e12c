//! Notices when clients would disagree on which call a piece belongs to.
//!
//! We join pieces by the number that they carry. Anthropic's SDKs take that number for a place in the list of blocks,
//! so a server that misnumbers its blocks could add arguments to a call that has been judged. Servers that are merely
//! sloppy, and start at 1 or repeat a number, pass as long as no call can change.

use foldhash::HashSet;

use super::frame::Framing;
use crate::Protocol;
use crate::json::Value;
use crate::limits::MAX_PARTS;
use crate::model::events::{CallPiece, Step};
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
    /// An Anthropic message has started, and has done so a second time or after a block.
    started: bool,
    restarted: bool,
    /// The numbers of the calls that have not ended.
    unfinished: HashSet<u64>,
    /// Some Chat call has had a number other than 0.
    beyond_first: bool,
    /// How the first event with a block or a piece was named.
    naming: Option<Naming>,
}

/// SDKs skip events by their names, and would then count and join otherwise than we do.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Naming {
    ByType,
    /// The hash of a name of its own, or of none.
    Other(u64),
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

/// A hash of the labels by which clients decide whether an event's piece counts.
pub fn envelope(cx: Cx<'_>, event: Value<'_>) -> u64 {
    cx.engine.memory.key([event.get("object"), event.get("type"), event.get("delta").get("type")].map(Value::raw))
}

/// Tool rules mean nothing if the client puts a call together from other pieces than we do.
fn require(cx: Cx<'_>, agrees: bool) -> Result<(), Stop> {
    if agrees || !cx.engine.plan.tools.is_enforced() { Ok(()) } else { Err(misnumbered(cx)) }
}

impl Numbering {
    /// A client that takes the first event with a block or a piece must take each of the others too.
    pub fn check_name(&mut self, cx: Cx<'_>, steps: &[Step<'_>], name: &[u8], event: Value<'_>) -> Result<(), Stop> {
        if !steps.iter().any(|step| matches!(step, Step::Block { .. } | Step::Call(_))) {
            return Ok(());
        }
        let naming = match event.get("type").bytes() {
            Some(kind) if *kind == *name => Naming::ByType,
            // Anthropic's SDK takes the name for a missing type.
            None if name.starts_with(b"content_block_") => Naming::ByType,
            _ => Naming::Other(cx.engine.memory.key(name)),
        };
        require(cx, *self.naming.get_or_insert(naming) == naming)
    }

    pub fn check_step(
        &mut self,
        cx: Cx<'_>,
        step: &Step<'_>,
        protocol: Protocol,
        framing: Framing,
    ) -> Result<(), Stop> {
        match step {
            // Some gateways repeat the start, and the SDKs ignore that, with any blocks in it.
            Step::Begins if protocol == Protocol::Anthropic => {
                self.restarted = self.started || self.blocks > 0;
                self.started = true;
                Ok(())
            }
            Step::Block { number: None, .. } if self.restarted => require(cx, false),
            // Only a WebSocket carries one reply after another. Elsewhere, clients differ on whether the count restarts.
            Step::Begins => require(cx, std::mem::take(self).blocks == 0 || framing == Framing::Messages),
            Step::Block { number, is_call } => self.open(cx, *number, *is_call),
            Step::Call(piece) if protocol == Protocol::OpenAiChat => require(cx, self.agrees_in_chat(piece)),
            Step::Call(piece) => require(cx, self.agrees(piece)),
            Step::CallsEnd(number) => {
                self.unfinished.remove(number);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn call_at(&mut self, place: u64) -> Option<&mut PlacedCall> {
        let at = self.calls.binary_search_by_key(&place, |call| call.place).ok()?;
        self.calls.get_mut(at)
    }

    /// `number` is None for a block that came whole with the start of the message.
    fn open(&mut self, cx: Cx<'_>, number: Option<u64>, is_call: bool) -> Result<(), Stop> {
        if let Some(earlier) = number.and_then(|number| self.call_at(number)) {
            earlier.owns_number = false;
        }
        if is_call {
            if self.calls.len() == MAX_PARTS {
                return Err(cx.stop(too_many("calls in the stream", MAX_PARTS)));
            }
            // We would take the two for one call, and refusing that would move up the blocks after it.
            require(cx, number.is_none_or(|number| self.unfinished.insert(number)))?;
            self.calls.push(PlacedCall { place: self.blocks, owns_number: number == Some(self.blocks), filled: false });
        }
        self.blocks += 1;
        Ok(())
    }

    /// A Chat piece with no clear number can mean only one call as long as there is only the first.
    fn agrees_in_chat(&mut self, piece: &CallPiece<'_>) -> bool {
        self.beyond_first |= !matches!(piece.index, 0 | CallPiece::FUNCTION_CALL);
        !(piece.unclear && self.beyond_first)
    }

    /// Whether every client adds this piece to the call that we add it to, or to none.
    fn agrees(&mut self, piece: &CallPiece<'_>) -> bool {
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

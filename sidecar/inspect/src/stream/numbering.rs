//! Notices when clients would disagree on which call a piece belongs to.
//!
//! We join pieces by the number that they carry. Some SDKs take that number for a place in the list of blocks,
//! so a server that misnumbers its blocks could add arguments to a call that has been judged. Servers that are merely
//! sloppy, and start at 1 or repeat a number, pass as long as no call can change.

use foldhash::HashSet;

use crate::Finding;
use crate::body::framing::Framing;
use crate::json::Value;
use crate::limits::MAX_PARTS;
use crate::protocol::delta::{CallPiece, Delta, Joining};
use crate::scope::Scope;
use crate::step::Stop;

struct PlacedCall {
    place: u64,
    /// Pieces with the number of its place are held and judged as its own.
    owns_number: bool,
    /// It has arguments, after which more of them would only break its JSON.
    filled: bool,
}

#[derive(Default)]
pub struct Numbering {
    /// How many blocks have begun, and the calls among them in order of place.
    pub blocks: u64,
    calls: Vec<PlacedCall>,
    /// A message has started, and has done so a second time or after a block.
    started: bool,
    restarted: bool,
    /// The numbers of the calls that have not ended.
    unfinished: HashSet<u64>,
    /// Some entry has had a number other than 0.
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

/// The calls that have been passed on, where they come as entries. A client may join a later call to one of them, even across choices. Two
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

pub fn misnumbered(scope: &Scope) -> Stop {
    scope.log.stop(Finding::unreadable(
        "misnumbered-call",
        "clients could join a piece of the stream to a call other than its own",
    ))
}

/// A hash of the labels by which clients decide whether an event's piece counts.
pub fn envelope(scope: &Scope, event: Value<'_>) -> u64 {
    scope.engine.memory.key([event.get("object"), event.get("type"), event.get("delta").get("type")].map(Value::raw))
}

/// Tool rules mean nothing if the client puts a call together from other pieces than we do.
fn require(scope: &Scope, agrees: bool) -> Result<(), Stop> {
    if agrees || !scope.engine.plan.tools.is_enforced() { Ok(()) } else { Err(misnumbered(scope)) }
}

impl Numbering {
    pub fn check(
        &mut self,
        scope: &Scope,
        deltas: &[Delta],
        name: &[u8],
        event: Value<'_>,
        framing: Framing,
    ) -> Result<(), Stop> {
        // A client that takes the first event with a block or a piece must take each of the others too.
        if deltas.iter().any(|delta| matches!(delta, Delta::Block { .. } | Delta::Call(_))) {
            let kind = event.get("type").or(event.get("event_type")).bytes();
            // With no type, the name stands for one, unless the pieces are entries, which go by no name.
            let has_entries =
                deltas.iter().any(|delta| matches!(delta, Delta::Call(piece) if piece.joining == Joining::Entries));
            let is_by_type = kind.map_or(!has_entries, |kind| *kind == *name);
            let naming = if is_by_type { Naming::ByType } else { Naming::Other(scope.engine.memory.key(name)) };
            require(scope, *self.naming.get_or_insert(naming) == naming)?;
        }
        for delta in deltas {
            match delta {
                Delta::Begins { may_repeat: true } => {
                    (self.restarted, self.started) = (self.started || self.blocks > 0, true)
                }
                Delta::Block { number: None, .. } if self.restarted => require(scope, false)?,
                // Only a WebSocket carries one reply after another. Elsewhere, clients differ on whether the count restarts.
                Delta::Begins { .. } => {
                    require(scope, std::mem::take(self).blocks == 0 || framing == Framing::Messages)?
                }
                Delta::Block { number, is_call } => self.open(scope, *number, *is_call)?,
                Delta::Call(piece) if piece.joining == Joining::Entries => require(scope, self.agrees_on_entry(piece))?,
                Delta::Call(piece) => require(scope, self.agrees(piece, event.at(piece.more)))?,
                Delta::CallsEnd(number) => drop(self.unfinished.remove(number)),
                _ => {}
            }
        }
        Ok(())
    }

    fn call_at(&mut self, place: u64) -> Option<&mut PlacedCall> {
        let at = self.calls.binary_search_by_key(&place, |call| call.place).ok()?;
        self.calls.get_mut(at)
    }

    /// `number` is None for a block that came whole with the start of the message.
    fn open(&mut self, scope: &Scope, number: Option<u64>, is_call: bool) -> Result<(), Stop> {
        if let Some(earlier) = number.and_then(|number| self.call_at(number)) {
            earlier.owns_number = false;
        }
        if is_call {
            if self.calls.len() == MAX_PARTS {
                return Err(scope.log.stop(Finding::too_many("calls in the stream", MAX_PARTS)));
            }
            // We would take the two for one call, and refusing that would move up the blocks after it.
            require(scope, number.is_none_or(|number| self.unfinished.insert(number)))?;
            self.calls.push(PlacedCall { place: self.blocks, owns_number: number == Some(self.blocks), filled: false });
        }
        self.blocks += 1;
        Ok(())
    }

    /// An entry with no clear number can mean only one call as long as there is only the first.
    fn agrees_on_entry(&mut self, piece: &CallPiece) -> bool {
        self.beyond_first |= !matches!(piece.index, 0 | CallPiece::UNLISTED);
        !(piece.unclear && self.beyond_first)
    }

    /// Whether every client adds this piece to the call that we add it to, or to none.
    fn agrees(&mut self, piece: &CallPiece, more: Value<'_>) -> bool {
        if !more.exists() {
            return true;
        }
        if piece.unclear {
            return self.calls.is_empty();
        }
        match self.call_at(piece.group) {
            Some(call) if call.owns_number => {
                call.filled = call.filled || more.bytes().is_some_and(|more| !more.trim_ascii().is_empty());
                true
            }
            Some(call) => call.filled,
            None => true,
        }
    }
}

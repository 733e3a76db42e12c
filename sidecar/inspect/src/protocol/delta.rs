//! What one event of a model's stream adds to the reply: text, a piece of a call, or the end of either.

use super::Api;
use super::citations::{Unit, offsets};
use super::shape::{Callee, Role, Shape};
use crate::json::{NodeId, Value};
use crate::limits::MAX_PIECES;

/// Names one text among those that a stream interleaves: its kind, and its choice or item.
pub type Channel = (u64, u64);

pub const ANSWER: u64 = 0;
pub const THINKING: u64 = 1;

/// A kind of text that has a name of its own.
pub fn kind_named(name: &[u8]) -> u64 {
    name.iter().fold(2, |key: u64, &byte| key.wrapping_mul(31).wrapping_add(u64::from(byte)))
}

/// How clients put a call together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Joining {
    /// Each piece is an entry of a list, and may bring more of the name too.
    Entries,
    /// A piece's number is the place of its block. Blocks of other kinds have such pieces too.
    #[default]
    Blocks,
    /// Any piece is one of a call. A whole copy of the arguments counts for more than the pieces.
    Items,
}

/// A piece of a call. `group` is what ends together (a choice, block or item), and `index` a call within it.
#[derive(Clone, Debug, Default)]
pub struct CallPiece {
    pub api: Api,
    pub joining: Joining,
    pub group: u64,
    pub index: u64,
    /// The call begins here, or may.
    pub opens: bool,
    /// Its number is one that clients read differently, such as -1.
    pub unclear: bool,
    /// It says again what an earlier event has said.
    pub repeats: bool,
    pub callee: Callee,
    /// The string in which the event gives or repeats the name.
    pub named_in: NodeId,
    /// A string that continues the arguments.
    pub more: NodeId,
    /// All of the arguments at once, as JSON or as a string of it.
    pub whole: NodeId,
    /// The entry that this piece is.
    pub entry: NodeId,
}

impl CallPiece {
    /// The index of a call that is in no list.
    pub const UNLISTED: u64 = u64::MAX;

    pub fn numbered(number: Value<'_>, joining: Joining) -> Self {
        let unclear = number.is_set() && number.number().is_none();
        Self { joining, group: number.number().unwrap_or(0), unclear, ..Self::default() }
    }

    /// The piece that names a call.
    pub fn opening(self, callee: Callee, name: Value<'_>, arguments: Value<'_>) -> Self {
        Self { opens: true, callee, named_in: name.id(), whole: arguments.id(), ..self }
    }
}

#[derive(Clone, Debug)]
pub enum Delta {
    /// A reply begins. If it `may_repeat`, SDKs ignore a second start, with any blocks in it.
    Begins {
        may_repeat: bool,
    },
    /// A block or an item begins. One that came with the start of the reply has no number.
    Block {
        number: Option<u64>,
        is_call: bool,
    },
    Text {
        channel: Channel,
        role: Role,
        piece: NodeId,
    },
    /// Numbers that are offsets in a text.
    Citations {
        channel: Channel,
        offsets: Vec<NodeId>,
        unit: Unit,
    },
    Call(Box<CallPiece>),
    /// A place in a list of calls, which moves up by those that have become text.
    Renumber(NodeId),
    /// The texts of this choice or item, or all of them, are complete.
    TextEnds(Option<u64>),
    CallsEnd(u64),
    /// A reason for stopping that promises a call, and the JSON that takes its place if none is left.
    StopsForCall {
        reason: NodeId,
        instead: &'static str,
    },
    /// It only keeps the connection alive.
    Ping,
}

impl Shape {
    /// The list ends one past its limit, and the stream is then cut.
    pub fn push(&mut self, delta: Delta) {
        if self.deltas.len() <= MAX_PIECES {
            self.deltas.push(delta);
        }
    }

    pub fn push_text(&mut self, channel: Channel, role: Role, piece: Value<'_>) {
        if piece.is_string() {
            self.push(Delta::Text { channel, role, piece: piece.id() });
        }
    }

    pub fn push_citations<'a>(&mut self, channel: Channel, citations: impl Iterator<Item = Value<'a>>, unit: Unit) {
        let offsets: Vec<_> = offsets(citations).collect();
        if !offsets.is_empty() {
            self.push(Delta::Citations { channel, offsets, unit });
        }
    }

    pub fn push_call(&mut self, piece: CallPiece) {
        self.push(Delta::Call(Box::new(CallPiece { api: self.reader, ..piece })));
    }

    /// Ends the texts and the calls of a choice or an item.
    pub fn push_end(&mut self, group: u64) {
        self.push(Delta::TextEnds(Some(group)));
        self.push(Delta::CallsEnd(group));
    }

    /// `promise` is the reason for stopping that says that the agent is to run a call.
    pub fn push_stop(&mut self, reason: Value<'_>, promise: &str, instead: &'static str) {
        self.push(Delta::TextEnds(None));
        if reason.is(promise) {
            self.push(Delta::StopsForCall { reason: reason.id(), instead });
        }
    }
}

//! Events that wait, in order, until nothing can change them any more.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use crate::body::framing::{Frame, Framing};
use crate::edit::{Edit, splice};
use crate::scope::Scope;

/// How long a keep-alive waits behind held events, so that a brief hold leaves the stream byte for byte as it came.
const KEEP_ALIVE_WAIT: Duration = Duration::from_secs(1);
/// How often a client hears from us while a long tool call is held.
const HEARTBEAT: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Pending {
    pub frame: Frame,
    /// Of the payload, and of the lines beside it.
    pub edits: Vec<Edit>,
    pub line_edits: Vec<Edit>,
    /// How many texts and calls in it are undecided.
    pub waits: u32,
    /// Events of our own that go before it.
    pub before: Vec<Bytes>,
    pub dropped: bool,
    pub is_keep_alive: bool,
}

impl Pending {
    /// An event of one byte takes memory too.
    fn weight(&self) -> usize {
        size_of::<Self>() + self.frame.raw.len()
    }
}

pub struct Queue {
    pub framing: Framing,
    events: VecDeque<Pending>,
    /// The number of the first event.
    first: u64,
    /// The keep-alives before the event of this number have been sent.
    overtaken: u64,
    pub bytes: usize,
    /// Since when the client has heard nothing, as far as that has been noted.
    quiet_since: Option<SystemTime>,
}

impl Queue {
    pub fn new(framing: Framing) -> Self {
        Self { framing, events: VecDeque::new(), first: 0, overtaken: 0, bytes: 0, quiet_since: None }
    }

    /// The number that the next event will have.
    fn next_number(&self) -> u64 {
        self.first + self.events.len() as u64
    }

    /// Gives the event's number.
    pub fn push(&mut self, pending: Pending) -> u64 {
        self.bytes += pending.weight();
        self.events.push_back(pending);
        self.next_number() - 1
    }

    pub fn discard_last(&mut self) {
        self.bytes -= self.events.pop_back().map_or(0, |pending| pending.weight());
    }

    /// An event that has not been released.
    pub fn get(&mut self, number: u64) -> &mut Pending {
        &mut self.events[(number - self.first) as usize]
    }

    pub fn release(&mut self, out: &mut Vec<Bytes>) {
        while let Some(mut pending) = self.events.pop_front_if(|pending| pending.waits == 0) {
            self.first += 1;
            self.bytes -= pending.weight();
            self.quiet_since = None;
            out.append(&mut pending.before);
            if !pending.line_edits.is_empty() {
                pending.frame.raw = splice(&pending.frame.raw, &mut pending.line_edits).into();
            }
            match &pending.frame.payload {
                _ if pending.dropped => {}
                Some(payload) if !pending.edits.is_empty() => {
                    out.push(self.framing.rewrite(&pending.frame, splice(payload, &mut pending.edits)));
                }
                _ => out.push(pending.frame.raw),
            }
        }
    }

    /// Keeps the client's connection alive while events are held: the upstream's keep-alives overtake them, and if it
    /// sends none we send a heartbeat.
    pub fn keep_alive(&mut self, scope: &Scope, out: &mut Vec<Bytes>) {
        let Some(last) = self.events.back().filter(|_| self.framing == Framing::Sse) else { return };
        let now = scope.engine.host.now();
        let quiet = now.duration_since(*self.quiet_since.get_or_insert(now)).unwrap_or_default();
        if last.is_keep_alive && quiet >= KEEP_ALIVE_WAIT {
            let from = self.overtaken.saturating_sub(self.first) as usize;
            self.overtaken = self.next_number();
            for pending in self.events.range_mut(from..).filter(|pending| pending.is_keep_alive) {
                pending.dropped = true;
                out.push(pending.frame.raw.clone());
            }
        } else if quiet >= HEARTBEAT {
            out.extend(heartbeat(scope, self.framing).map(Bytes::from_static));
            self.quiet_since = Some(now);
        }
    }
}

/// Bytes between two events that every reader skips. None if the framing has no room for any.
pub fn heartbeat(scope: &Scope, framing: Framing) -> Option<&'static [u8]> {
    match framing {
        Framing::Sse if scope.request.api().is_some_and(|api| !api.reader().clients_skip_comments()) => Some(b"\n"),
        // Some MCP clients make an event of the blank line.
        Framing::Sse if scope.request.api().is_none() => Some(b": outrider\n"),
        Framing::Sse => Some(b": outrider\n\n"),
        Framing::Lines | Framing::Values => Some(b" "),
        _ => None,
    }
}

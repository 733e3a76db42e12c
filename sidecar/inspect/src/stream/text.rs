//! One text of a stream, and the events that wait for it to be settled.

use std::collections::VecDeque;
use std::ops::Range;

use super::queue::Queue;
use crate::edit::Edit;
use crate::json::{NodeId, Value, escape_into};
use crate::protocol::citations::{Note, Unit};
use crate::protocol::delta::Channel;
use crate::protocol::shape::Role;
use crate::rules::login::Namer;
use crate::scan::{Party, Resumable, Treatment};
use crate::scope::{Direction, Scope};
use crate::state::conversation::Restore;
use crate::step::{Step, Stop};

/// Longer than any host's name.
const MAX_WORD: usize = 260;

/// A string of an event, and where it stands in its text.
struct Piece {
    event: u64,
    span: Range<usize>,
    range: Range<usize>,
    /// Where the event spells it out in tokens, and what is to stand there if it changes.
    tokens: Option<(Range<usize>, &'static str)>,
}

/// An event's offsets in the text, which wait until all that had come before it is settled.
struct Citations {
    event: u64,
    end: usize,
    offsets: Vec<(Range<usize>, u64)>,
    unit: Unit,
}

pub struct Text {
    pub channel: Channel,
    scan: Resumable,
    waiting: VecDeque<Piece>,
    citations: VecDeque<Citations>,
    /// For a call that is not held: the end of its arguments so far, which may be the start of a host's name.
    last_word: Vec<u8>,
}

impl Text {
    pub fn new(scope: &Scope, channel: Channel, role: Role) -> Self {
        let treatment = if role == Role::Thinking { Treatment::Signed } else { Treatment::Plain };
        let scan = Resumable::new(scope, Direction::Inbound, role, Party::FromModel, treatment);
        let mut text =
            Self { channel, scan, waiting: VecDeque::new(), citations: VecDeque::new(), last_word: Vec::new() };
        text.reselect(scope);
        text
    }

    pub fn reselect(&mut self, scope: &Scope) {
        self.scan.reselect(scope);
        self.scan.restorer.mode = match self.scan.role {
            Role::Answer if scope.restores() => Restore::Everything,
            Role::PastCall if !super::calls::are_held(scope) && scope.refuses_placeholders() => Restore::Refuse,
            _ => Restore::Nothing,
        };
    }

    pub fn append(
        &mut self,
        scope: &Scope,
        value: Value<'_>,
        notes: &[(NodeId, NodeId, Note)],
        event: u64,
        queue: &mut Queue,
    ) -> Result<(), Stop> {
        if self.scan.role == Role::PastCall && scope.engine.guards_logins {
            self.note_named_sites(scope, &value.bytes().unwrap_or_default());
        }
        if let Some(piece) = (!self.scan.is_idle()).then(|| value.bytes()).flatten().filter(|piece| !piece.is_empty()) {
            // Decoded, in the text, taken out of it again, and escaped.
            scope.check_room(4 * piece.len())?;
            let range = self.scan.append(&piece);
            if self.scan.holds() {
                queue.get(event).waits += 1;
                let tokens = notes.iter().find_map(|(text, tokens, note)| match note {
                    Note::Tokens(blank) if *text == value.id() => Some((value.at(*tokens).span(), *blank)),
                    _ => None,
                });
                self.waiting.push_back(Piece { event, span: value.span(), range, tokens });
            }
        }
        Ok(())
    }

    pub fn cite<'a>(&mut self, offsets: impl Iterator<Item = Value<'a>>, unit: Unit, event: u64, queue: &mut Queue) {
        if self.scan.holds() {
            let offsets = offsets.filter_map(|offset| Some((offset.span(), offset.number()?))).collect();
            queue.get(event).waits += 1;
            self.citations.push_back(Citations { event, end: self.scan.end(), offsets, unit });
        }
    }

    /// Lets the events go whose pieces can be settled now.
    pub fn advance(&mut self, scope: &mut Scope, complete: bool, queue: &mut Queue) -> Step<()> {
        if complete && !self.last_word.is_empty() {
            self.note_named_sites(scope, b" ");
        }
        self.scan.advance(scope, self.waiting.front().map_or(0, |piece| piece.range.end), complete)?;
        while let Some(piece) = self.waiting.pop_front_if(|piece| piece.range.end <= self.scan.settled) {
            let pending = queue.get(piece.event);
            pending.waits -= 1;
            if let Some(text) = self.scan.take(piece.range) {
                let mut edit = Edit::structural(piece.span.start + 1..piece.span.end - 1, b"");
                escape_into(&text, &mut edit.text);
                pending.edits.push(edit);
                pending.edits.extend(piece.tokens.map(|(span, blank)| Edit::structural(span, blank.as_bytes())));
            }
        }
        while let Some(Citations { event, offsets, unit, .. }) =
            self.citations.pop_front_if(|it| it.end <= self.scan.settled)
        {
            let (pending, moved) = (queue.get(event), |offset| self.scan.shifts.moved(offset, unit));
            let changed = offsets.into_iter().filter(|(_, offset)| moved(*offset) != *offset);
            pending
                .edits
                .extend(changed.map(|(span, offset)| Edit::structural(span, moved(offset).to_string().as_bytes())));
            pending.waits -= 1;
        }
        self.scan.trim(self.waiting.front().map_or(usize::MAX, |piece| piece.range.start));
        Ok(())
    }

    fn note_named_sites(&mut self, scope: &Scope, piece: &[u8]) {
        self.last_word.extend_from_slice(piece);
        let in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"-./@\\".contains(byte);
        let unfinished = self.last_word.iter().rev().take(MAX_WORD).take_while(in_word).count();
        let ended = self.last_word.len() - unfinished;
        scope.engine.note_named_sites(
            &self.last_word[..if unfinished < MAX_WORD { ended } else { self.last_word.len() }],
            Namer::Untrusted,
        );
        self.last_word.drain(..ended);
    }
}

//! One direction of a body that is judged piece by piece: as events, as one long text, or as bytes.

use std::sync::Arc;

use bytes::Bytes;

use super::driver::drive;
use crate::body::charset::Charset;
use crate::body::file::FileKind;
use crate::body::framing::{Framer, Framing};
use crate::body::sniff::Media;
use crate::body::{Body, Format};
use crate::denial::error_event;
use crate::json::{BOM, first_byte};
use crate::protocol::shape::Role;
use crate::protocol::unparsed::{self, CallAlarm};
use crate::rules::egress;
use crate::scan::{Party, Resumable, Treatment};
use crate::scope::{Direction, Scope};
use crate::state::conversation::Restore;
use crate::step::Stop;
use crate::stream::{Events, heartbeat};
use crate::{Cut, Denial, Engine, Finding};

enum Reader {
    /// Nothing but white space has come, so it is too early to tell.
    Undecided(Media, Vec<u8>),
    Events {
        framer: Framer,
        events: Box<Events>,
        in_array: Option<u8>,
    },
    Text(Box<Resumable>),
}

/// One direction of a body, inspected piece by piece. It borrows nothing, so both directions can run at once.
pub struct BodyStream {
    scope: Box<Scope>,
    direction: Direction,
    reader: Reader,
    /// For a model's answer, in case it is not read as events.
    alarm: Option<CallAlarm>,
}

impl BodyStream {
    pub(super) fn watch(scope: &Scope, direction: Direction) -> Self {
        Self {
            scope: Box::new(scope.clone()),
            direction,
            reader: Reader::bytes(scope, direction, Role::Other),
            alarm: None,
        }
    }

    pub(super) fn reply(scope: &Scope, media: Media) -> Self {
        let (reader, alarm) =
            (Reader::Undecided(media, Vec::new()), scope.request.is_answered.then(CallAlarm::default));
        Self { scope: Box::new(scope.clone()), direction: Direction::Inbound, reader, alarm }
    }

    /// Takes the next bytes, and gives what may be sent now (perhaps nothing). It waits only for approvals, pins and
    /// custom guards.
    pub async fn push(&mut self, chunk: Bytes) -> Result<Bytes, Box<Cut>> {
        self.feed(chunk, false).await
    }

    /// The body has ended: gives what was held back.
    pub async fn end(&mut self) -> Result<Bytes, Box<Cut>> {
        self.feed(Bytes::new(), true).await
    }

    /// Gives what plain TCP holds back as the start of a key. Call it when nothing has followed for a while: the sender may
    /// be waiting for a reply.
    pub fn release(&mut self) -> Bytes {
        if let Reader::Text(text) = &mut self.reader { text.flush(&self.scope, false) } else { Bytes::new() }
    }

    /// What to send now and then while [`Self::push`] waits, so that the client does not take the stream for dead.
    /// Every reader skips it. None if the stream has no room for such a thing.
    pub fn heartbeat(&self) -> Option<&'static [u8]> {
        let framing = match &self.reader {
            Reader::Undecided(Media::EventStream, _) => Framing::Sse,
            Reader::Undecided(Media::Lines, _) => Framing::Lines,
            Reader::Undecided(..) | Reader::Text(_) => return None,
            Reader::Events { framer, .. } => framer.framing,
        };
        heartbeat(&self.scope, framing)
    }

    /// Judges the rest under a newer engine.
    pub fn adopt(&mut self, engine: &Arc<Engine>) {
        if Arc::ptr_eq(&self.scope.engine, engine) {
            return;
        }
        self.scope.engine = engine.clone();
        match &mut self.reader {
            Reader::Events { events, .. } => events.reselect(&self.scope),
            Reader::Text(text) => text.reselect(&self.scope),
            Reader::Undecided(..) => {}
        }
    }

    /// Bytes held back now, for the memory budget.
    pub fn held(&self) -> usize {
        match &self.reader {
            Reader::Undecided(_, start) => start.len(),
            Reader::Events { framer, events, .. } => framer.held() + events.held(),
            Reader::Text(text) => text.unsent(),
        }
    }

    async fn feed(&mut self, chunk: Bytes, last: bool) -> Result<Bytes, Box<Cut>> {
        let (scope, mut out) = (&mut *self.scope, Vec::new());
        let mut outcome =
            egress::check_lockdown(scope).and_then(|()| egress::count(scope, self.direction, chunk.len()));
        if outcome.is_ok() {
            outcome = self.reader.feed(scope, chunk.clone(), last, &mut out).await;
        }
        if let (Ok(()), Some(alarm), Reader::Text(_)) = (&outcome, &mut self.alarm, &self.reader) {
            outcome = alarm.check(scope, &chunk).inspect_err(|_| out.clear());
        }
        let Err(finding) = outcome else { return Ok(join(out)) };
        let (status, mut explained) = (scope.log.outline().status, false);
        if let Reader::Events { framer, in_array, .. } = &self.reader {
            let event;
            (event, explained) = error_event(scope, framer.framing, *in_array, &finding);
            out.push(event);
        }
        let denial = Denial::new(scope, &finding);
        scope.log.describe(|report| report.status = status.or(report.status));
        Err(Box::new(Cut { denial, last: join(out), explained }))
    }
}

fn join(mut pieces: Vec<Bytes>) -> Bytes {
    if pieces.len() > 1 { pieces.concat().into() } else { pieces.pop().unwrap_or_default() }
}

impl Reader {
    fn bytes(scope: &Scope, direction: Direction, role: Role) -> Self {
        Self::Text(Box::new(Resumable::new(scope, direction, role, Party::Other, Treatment::Binary)))
    }

    fn choose(scope: &Scope, media: &Media, start: &[u8]) -> Self {
        // Guards that are set on calls scan all of an answer in which we can't find the calls.
        let role = if scope.request.is_answered { Role::PastCall } else { Role::Other };
        let framing = match (media, first_byte(start)) {
            (Media::Frames, _) => scope.request.endpoint.framing.unwrap_or(Framing::Amazon),
            (_, Some(b'{' | b'[')) if scope.request.is_understood() => Framing::Values,
            (_, Some(b'd' | b'e' | b'i' | b'r' | b':')) if scope.request.is_understood() => Framing::Sse,
            (Media::Lines, _) | (Media::Binary, Some(b'{')) => Framing::Lines,
            (Media::EventStream, _) => Framing::Sse,
            _ if *media == Media::Binary
                || FileKind::of(start) != FileKind::Text
                || Charset::of(None, start).is_some_and(Charset::is_wide) =>
            {
                return Self::bytes(scope, Direction::Inbound, role);
            }
            _ => {
                let mut text = Resumable::new(scope, Direction::Inbound, role, Party::Other, Treatment::Plain);
                // It may be the reply of a model API that we don't know, so no secret is restored.
                text.restorer.mode = if scope.restores() { Restore::AsInAnyCall } else { Restore::Nothing };
                return Self::Text(Box::new(text));
            }
        };
        Self::Events { framer: Framer::new(framing), events: Box::new(Events::new(framing)), in_array: None }
    }

    async fn feed(
        &mut self,
        scope: &mut Scope,
        mut chunk: Bytes,
        last: bool,
        out: &mut Vec<Bytes>,
    ) -> Result<(), Stop> {
        if let Self::Undecided(media, start) = self {
            if !start.is_empty() {
                chunk = [&start[..], &chunk].concat().into();
            }
            // White space goes on at once, less its last byte, which says whether a line starts after it.
            let text = chunk.strip_prefix(BOM).unwrap_or(&chunk);
            if *media != Media::Frames && text.first().is_some_and(u8::is_ascii_whitespace) {
                out.push(chunk.split_to(chunk.len() - text.trim_ascii_start().len() - 1));
            }
            if !last && (first_byte(&chunk).is_none() || BOM.starts_with(&chunk)) {
                *start = chunk.into();
                return Ok(());
            }
            *self = Self::choose(scope, media, &chunk);
            if matches!(self, Self::Text(_)) && unparsed::may_hide_calls(scope, &Body::borrowed(Format::Text, &chunk)) {
                unparsed::unknown_format(scope)?;
            }
        }
        match self {
            Self::Undecided(..) => Ok(()),
            Self::Text(text) if text.is_idle() && text.unsent() == 0 => {
                text.mark(scope)?;
                out.push(chunk);
                Ok(())
            }
            Self::Text(text) => {
                text.mark(scope)?;
                text.append(&chunk);
                drive(scope, |scope| text.advance(scope, 0, last)).await?;
                out.push(text.flush_after(scope, !last, &chunk));
                check_size(scope, text.end() - text.settled)
            }
            Self::Events { framer, events, in_array } => {
                while let Some(frame) = framer.next(&mut chunk).or_else(|| last.then(|| framer.rest()).flatten()) {
                    check_size(scope, frame.raw.len())?;
                    let payload = frame.payload.as_deref().unwrap_or_default();
                    let turn = scope.engine.host.await_turn(payload.len(), &|| scope.engine.likely_work(payload));
                    let _turn = if let Some(turn) = turn { Some(turn.await) } else { None };
                    events.push(frame);
                    let before = out.len();
                    let outcome = drive(scope, |scope| events.run(scope, out)).await;
                    if framer.framing == Framing::Values {
                        *in_array = out[before..].iter().fold(*in_array, |open, sent| array_state(open, sent));
                    }
                    outcome?;
                }
                if last {
                    events.finish();
                    drive(scope, |scope| events.run(scope, out)).await?;
                }
                check_size(scope, framer.held())
            }
        }
    }
}

fn check_size(scope: &Scope, size: usize) -> Result<(), Stop> {
    let limit = scope.engine.limits.max_event_bytes;
    if size > limit {
        Err(scope.log.stop(Finding::over_limit(
            "max-event-bytes",
            "the size of one message or event in the reply",
            limit,
        )))
    } else {
        Ok(())
    }
}

/// The last byte of an array that is still open, after `sent`: one element, or the punctuation between two.
fn array_state(open: Option<u8>, sent: &[u8]) -> Option<u8> {
    match sent.trim_ascii() {
        [] => open,
        [.., b']'] => None,
        [first, ..] if open.is_none() && *first != b'[' => None,
        [.., last] => Some(*last),
    }
}

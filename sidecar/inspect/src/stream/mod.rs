//! One direction of a body that is judged piece by piece: as events, as one long text, or as bytes.

mod calls;
mod channel;
mod events;
mod frame;
mod numbering;
mod queue;
mod refusal;
mod syntax;
mod watch;

use std::sync::Arc;

use bytes::Bytes;

use self::channel::Channel;
pub(crate) use self::events::Events;
use self::frame::Framer;
pub(crate) use self::frame::{Frame, Framing};
use self::watch::Watch;
use crate::content::sniff::{Media, Wide, is_binary};
use crate::exchange::Line;
use crate::guard::{Restore, Selection};
use crate::json::{BOM, first_byte};
use crate::scope::{Cx, Direction, Scope, Stop, over_limit};
use crate::shape::Role;
use crate::unparsed::{CallAlarm, is_answer};
use crate::{Cut, Engine, Protocol, Unscanned};

enum Reader {
    /// Nothing but white space has come, so it is too early to tell.
    Undecided(Media, Vec<u8>),
    Events {
        framer: Framer,
        events: Box<Events>,
        in_array: Option<u8>,
    },
    Text {
        channel: Box<Channel>,
        sent: usize,
    },
    Watch(Watch),
}

/// One direction of a body, inspected piece by piece. It borrows nothing, so both directions can run at once.
pub struct BodyStream {
    engine: Arc<Engine>,
    scope: Arc<Scope>,
    direction: Direction,
    /// For what the agent sends: the request whose data budget it counts against.
    line: Option<Line>,
    reader: Reader,
    /// For a model's answer, in case it is not read as events.
    alarm: Option<CallAlarm>,
}

impl BodyStream {
    pub(crate) fn watch(engine: &Arc<Engine>, scope: &Arc<Scope>, direction: Direction, line: Option<Line>) -> Self {
        Cx { engine, scope }.note_unscanned(Unscanned::OpaqueFormat);
        let reader = Reader::Watch(Watch::new(Role::Other));
        Self { engine: engine.clone(), scope: scope.clone(), direction, line, reader, alarm: None }
    }

    pub(crate) fn reply(engine: &Arc<Engine>, scope: &Arc<Scope>, media: Media) -> Self {
        let reader = Reader::Undecided(media, Vec::new());
        let alarm = is_answer(Cx { engine, scope }).then(CallAlarm::default);
        Self { engine: engine.clone(), scope: scope.clone(), direction: Direction::Inbound, line: None, reader, alarm }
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

    /// Judges the rest under a newer engine.
    pub fn adopt(&mut self, engine: &Arc<Engine>) {
        if Arc::ptr_eq(&self.engine, engine) {
            return;
        }
        self.engine = engine.clone();
        let cx = Cx { engine, scope: &self.scope };
        match &mut self.reader {
            Reader::Events { events, .. } => events.reselect(cx),
            Reader::Text { channel, .. } => {
                channel.selection = Selection::new(cx, Direction::Inbound, channel.role, false)
            }
            Reader::Undecided(..) | Reader::Watch(_) => {}
        }
    }

    /// Bytes held back now, for the memory budget.
    pub fn held(&self) -> usize {
        match &self.reader {
            Reader::Undecided(_, start) => start.len(),
            Reader::Events { framer, events, .. } => framer.held() + events.held(),
            Reader::Text { channel, .. } => channel.held(),
            Reader::Watch(_) => 0,
        }
    }

    async fn feed(&mut self, chunk: Bytes, last: bool) -> Result<Bytes, Box<Cut>> {
        let (cx, mut out) = (Cx { engine: &self.engine, scope: &self.scope }, Vec::new());
        let mut outcome = cx.check_lockdown().and_then(|()| cx.count(self.direction, self.line.as_ref(), chunk.len()));
        if outcome.is_ok() {
            outcome = self.reader.feed(cx, self.direction, chunk.clone(), last, &mut out).await;
        }
        if let (Ok(()), Some(alarm), Reader::Text { .. } | Reader::Watch(_)) = (&outcome, &mut self.alarm, &self.reader)
        {
            outcome = alarm.check(cx, &chunk).inspect_err(|_| out.clear());
        }
        let Err(finding) = outcome else { return Ok(join(out)) };
        let (status, mut explained) = (cx.report(|report| report.status), false);
        if let Reader::Events { framer, in_array, .. } = &self.reader {
            let event;
            (event, explained) = refusal::error_event(cx, framer.framing, *in_array, &finding);
            out.push(event);
        }
        let denial = cx.deny(&finding);
        cx.report(|report| report.status = status.or(report.status));
        Err(Box::new(Cut { denial, last: join(out), explained }))
    }
}

fn join(mut pieces: Vec<Bytes>) -> Bytes {
    if pieces.len() > 1 { pieces.concat().into() } else { pieces.pop().unwrap_or_default() }
}

impl Reader {
    fn choose(cx: Cx<'_>, media: &Media, start: &[u8]) -> Self {
        let protocol = cx.report(|report| report.protocol);
        let understood = protocol == Protocol::Mcp || protocol.gen_ai().is_some();
        // Guards that are set on calls scan all of an answer in which we can't find the calls.
        let role = if is_answer(cx) { Role::PastCall } else { Role::Other };
        let framing = match (media, first_byte(start)) {
            (_, Some(b'{' | b'[')) if understood => Framing::Values,
            (_, Some(b'd' | b'e' | b'i' | b'r' | b':')) if understood => Framing::Sse,
            (Media::Lines, _) => Framing::Lines,
            (Media::EventStream, _) => Framing::Sse,
            _ if is_binary(start) || Wide::of(start).is_some() => {
                cx.note_unscanned(Unscanned::OpaqueFormat);
                return Self::Watch(Watch::new(role));
            }
            _ => {
                // It may be the reply of a model API that we don't know, so no secret is restored.
                let restore = if cx.restores() { Restore::Arguments(None) } else { Restore::Nothing };
                let selection = Selection::new(cx, Direction::Inbound, role, false);
                return Self::Text { channel: Box::new(Channel::new(selection, role, restore)), sent: 0 };
            }
        };
        Self::Events { framer: Framer::new(framing), events: Box::new(Events::new(framing)), in_array: None }
    }

    async fn feed(
        &mut self,
        cx: Cx<'_>,
        direction: Direction,
        mut chunk: Bytes,
        last: bool,
        out: &mut Vec<Bytes>,
    ) -> Result<(), Stop> {
        let limit = cx.engine.limits.max_event_bytes;
        let check = |size: usize| match size > limit {
            true => Err(cx.stop(over_limit("max-event-bytes", "the size of an event", limit))),
            false => Ok(()),
        };
        if let Self::Undecided(media, start) = self {
            if !start.is_empty() {
                chunk = [&start[..], &chunk].concat().into();
            }
            // White space goes on at once, less its last byte, which says whether a line starts after it.
            let text = chunk.strip_prefix(BOM).unwrap_or(&chunk);
            if text.first().is_some_and(u8::is_ascii_whitespace) {
                out.push(chunk.split_to(chunk.len() - text.trim_ascii_start().len() - 1));
            }
            if !last && (first_byte(&chunk).is_none() || BOM.starts_with(&chunk)) {
                *start = chunk.into();
                return Ok(());
            }
            *self = Self::choose(cx, media, &chunk);
        }
        match self {
            Self::Undecided(..) => {}
            Self::Watch(watch) => {
                watch.push(cx, direction, &chunk).await?;
                out.push(chunk);
            }
            Self::Text { channel, sent } => {
                channel.append(&chunk);
                channel.advance(cx, 0, last).await?;
                let range = *sent..if channel.holds() { channel.settled.max(*sent) } else { channel.end() };
                *sent = range.end;
                out.push(channel.take(range.clone()).unwrap_or_else(|| channel.slice(range).into()).into());
                channel.trim(*sent);
                check(channel.end() - channel.settled)?;
            }
            Self::Events { framer, events, in_array } => {
                while let Some(frame) = framer.next(&mut chunk).or_else(|| last.then(|| framer.rest()).flatten()) {
                    check(frame.raw.len())?;
                    let before = out.len();
                    let outcome = events.push(cx, frame, out).await;
                    if framer.framing == Framing::Values {
                        *in_array = out[before..].iter().fold(*in_array, |open, sent| array_state(open, sent));
                    }
                    outcome?;
                }
                check(framer.held())?;
                if last {
                    Box::pin(events.finish(cx, out)).await?;
                }
            }
        }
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

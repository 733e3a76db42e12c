//! Judges the events of a reply. An event waits only while a text or a call in it is undecided.

use std::{collections::VecDeque, ops::Range};

use bytes::Bytes;

use super::calls::Calls;
use super::channel::Channel;
use super::frame::{Frame, Framing};
use super::numbering::{Numbering, envelope};
use super::queue::{Pending, Queue};
use crate::content::sniff::Media;
use crate::edit::{Edit, splice};
use crate::guard::{Restore, Selection};
use crate::json::{Document, Value, escape_into, replace};
use crate::limits::{MAX_PARTS, MAX_PIECES};
use crate::message::{expects_rpc, format_of, inbound_json, inbound_other, parse};
use crate::model::events::{CallPiece, ChannelKey, Step, Steps, read_event};
use crate::scope::{Cx, Direction, Stop, over_limit, too_many};
use crate::shape::{Role, Shape};
use crate::{Protocol, ToolUse, mcp, tools};

/// More texts than this at once, and the oldest is taken to be complete.
const MAX_TEXTS: usize = 64;

/// A string of an event, and where it stands in its text.
struct Piece {
    event: u64,
    span: Range<usize>,
    range: Range<usize>,
}

struct Text {
    key: ChannelKey,
    channel: Channel,
    waiting: VecDeque<Piece>,
}

pub struct Events {
    queue: Queue,
    texts: Vec<Text>,
    calls: Calls,
    numbering: Numbering,
    /// The model API that the events have shown.
    protocol: Option<Protocol>,
}

impl Events {
    pub fn new(framing: Framing) -> Self {
        Self {
            queue: Queue::new(framing),
            texts: Vec::new(),
            calls: Calls::default(),
            numbering: Numbering::default(),
            protocol: None,
        }
    }

    pub fn held(&self) -> usize {
        self.queue.bytes + self.calls.bytes()
    }

    /// Chooses the guards of each open text again, after the engine has changed.
    pub fn reselect(&mut self, cx: Cx<'_>) {
        for text in &mut self.texts {
            text.channel.selection = Selection::new(cx, Direction::Inbound, text.channel.role, true);
        }
    }

    pub async fn push(&mut self, cx: Cx<'_>, mut frame: Frame, out: &mut Vec<Bytes>) -> Result<(), Stop> {
        let name = frame.last_name();
        if !frame.others.is_empty() {
            Box::pin(judge_other_lines(cx, &mut frame)).await?;
        }
        let Some(payload) = frame.payload.clone() else {
            let is_keep_alive = frame.raw.starts_with(b":");
            self.queue.push(Pending { frame, is_keep_alive, ..Pending::default() });
            return self.release(cx, out);
        };
        // The event, and its data if that was on several lines. A rewrite makes as much again once the rest is freed.
        let _held = cx.hold(2 * payload.len())?;
        cx.check_room(2 * payload.len())?;
        match parse(cx, &payload)? {
            Some(document) => {
                let _nodes = cx.hold(document.bytes())?;
                self.push_json(cx, frame, &name, &document).await?;
            }
            None if payload.starts_with(b"[DONE]") && payload.trim_ascii().len() == 6 => {
                Box::pin(self.finish(cx, out)).await?;
                self.queue.push(Pending { frame, ..Pending::default() });
            }
            None => {
                let edits =
                    Box::pin(inbound_other(cx, format_of(cx, &Media::Text, &payload), &payload, "stream")).await?;
                if name == "endpoint" {
                    mcp::open_legacy_session(cx, &payload);
                }
                self.queue.push(Pending { frame, edits, ..Pending::default() });
            }
        }
        self.release(cx, out)
    }

    fn release(&mut self, cx: Cx<'_>, out: &mut Vec<Bytes>) -> Result<(), Stop> {
        self.queue.release(out);
        self.queue.keep_alive(|| cx.engine.host.now(), out);
        let limit = cx.engine.limits.max_event_bytes;
        match self.held() > limit {
            true => Err(cx.stop(over_limit("max-event-bytes", "the size of what the stream holds back", limit))),
            false => Ok(()),
        }
    }

    /// The stream, or one reply on it, has ended.
    pub async fn finish(&mut self, cx: Cx<'_>, out: &mut Vec<Bytes>) -> Result<(), Stop> {
        self.end_texts(cx, None).await?;
        for group in self.calls.groups() {
            self.calls.close(cx, group, self.protocol.unwrap_or_default(), None, &mut self.queue).await;
        }
        self.queue.release(out);
        Ok(())
    }

    async fn push_json(&mut self, cx: Cx<'_>, frame: Frame, name: &[u8], document: &Document<'_>) -> Result<(), Stop> {
        let (mut shape, mut steps) = (Shape::default(), Steps::default());
        read_event(document.root(), name, &mut shape, &mut steps);
        if shape.is_model() {
            self.protocol = Some(shape.protocol);
        }
        if !(self.protocol.is_some() && cx.asked_model()) && expects_rpc(cx, document) {
            cx.set_protocol(Protocol::Mcp);
            let edits = Box::pin(mcp::judge_inbound(cx, document, "stream")).await?;
            self.queue.push(Pending { frame, edits, ..Pending::default() });
            return Ok(());
        }
        shape.protocol = self.protocol.unwrap_or(shape.protocol);
        let Some(mut steps) = steps.complete().filter(|_| self.calls.open() <= MAX_PIECES) else {
            return Err(cx.stop(too_many("texts and calls open in the stream", MAX_PIECES)));
        };
        self.numbering.check_name(cx, &steps, name, document.root())?;
        for step in &mut steps {
            self.numbering.check_step(cx, step, shape.protocol, self.queue.framing)?;
            self.prepare(cx, step, &mut shape)?;
        }
        shape.sort();
        let edits = inbound_json(cx, document, &shape, &mut self.calls.judged, "stream").await?;
        if let [Step::Call(piece)] = &steps[..]
            && self.calls.merge(piece, &self.queue)
        {
            return Ok(());
        }
        let (event, is_keep_alive) = (self.queue.next_number(), matches!(steps[..], [Step::Ping]) && edits.is_empty());
        self.queue.push(Pending { frame, edits, is_keep_alive, ..Pending::default() });
        for step in steps {
            match step {
                Step::Text { channel, role, value } => self.add_text(cx, channel, role, value, event).await?,
                Step::Call(piece) => {
                    self.queue.get(event).waits += 1;
                    self.calls.add(&piece, event, envelope(cx, document.root()), shape.protocol);
                }
                Step::TextEnds(group) => Box::pin(self.end_texts(cx, group)).await?,
                Step::CallsEnd(group) => {
                    Box::pin(self.calls.close(cx, group, shape.protocol, Some(event), &mut self.queue)).await;
                }
                Step::StopReason(reason)
                    if reason.is("tool_use") && self.calls.refused > 0 && self.calls.allowed == 0 =>
                {
                    replace(reason, "\"end_turn\"", &mut self.queue.get(event).edits);
                }
                Step::Begins | Step::Block { .. } | Step::StopReason(_) | Step::Ping => {}
            }
        }
        Ok(())
    }

    /// Keeps what a step judges out of the event's own scan. A call that nothing could stop streams like text.
    fn prepare<'a>(&self, cx: Cx<'_>, step: &mut Step<'a>, shape: &mut Shape<'a>) -> Result<(), Stop> {
        if let Step::Call(piece) = step {
            if holds_calls(cx) && self.calls.wants(cx, piece, shape.protocol)? {
                shape.mark(Role::Streamed, if piece.more.is_string() { piece.more } else { piece.whole });
                return Ok(());
            }
            note_call(cx, piece);
            shape.mark(Role::PastCall, piece.whole);
            let channel = (u64::MAX - piece.index, piece.group);
            *step = Step::Text { channel, role: Role::PastCall, value: piece.more };
        }
        if let Step::Text { value, .. } = step
            && value.is_string()
        {
            shape.mark(Role::Streamed, *value);
        }
        Ok(())
    }

    async fn add_text(
        &mut self,
        cx: Cx<'_>,
        key: ChannelKey,
        role: Role,
        value: Value<'_>,
        event: u64,
    ) -> Result<(), Stop> {
        let at = match self.texts.iter().position(|text| text.key == key) {
            Some(at) => at,
            None => Box::pin(self.open_text(cx, key, role)).await?,
        };
        let text = &mut self.texts[at];
        let Some(piece) = (!text.channel.is_idle()).then(|| value.bytes()).flatten().filter(|piece| !piece.is_empty())
        else {
            return Ok(());
        };
        // Decoded, in the text, taken out of it again, and escaped.
        cx.check_room(4 * piece.len())?;
        let range = text.channel.append(&piece);
        if text.channel.holds() {
            self.queue.get(event).waits += 1;
            text.waiting.push_back(Piece { event, span: value.span(), range });
        }
        text.advance(cx, false, &mut self.queue).await
    }

    async fn open_text(&mut self, cx: Cx<'_>, key: ChannelKey, role: Role) -> Result<usize, Stop> {
        if self.texts.len() == MAX_TEXTS {
            self.texts.remove(0).advance(cx, true, &mut self.queue).await?;
        }
        // On a WebSocket the first placeholder may leave after the text has begun.
        let may_restore = cx.restores() || cx.engine.tokenizes && self.queue.framing == Framing::Messages;
        let restore = if role == Role::Answer && may_restore { Restore::Everything } else { Restore::Nothing };
        let channel = Channel::new(Selection::new(cx, Direction::Inbound, role, true), role, restore);
        self.texts.push(Text { key, channel, waiting: VecDeque::new() });
        Ok(self.texts.len() - 1)
    }

    async fn end_texts(&mut self, cx: Cx<'_>, group: Option<u64>) -> Result<(), Stop> {
        for text in self.texts.iter_mut().filter(|text| group.is_none_or(|group| group == text.key.1)) {
            text.advance(cx, true, &mut self.queue).await?;
        }
        Ok(())
    }
}

impl Text {
    async fn advance(&mut self, cx: Cx<'_>, complete: bool, queue: &mut Queue) -> Result<(), Stop> {
        self.channel.advance(cx, self.waiting.front().map_or(0, |piece| piece.range.end), complete).await?;
        while let Some(piece) = self.waiting.pop_front_if(|piece| piece.range.end <= self.channel.settled) {
            let pending = queue.get(piece.event);
            pending.waits -= 1;
            if let Some(text) = self.channel.take(piece.range) {
                let mut edit = Edit::structural(piece.span.start + 1..piece.span.end - 1, b"");
                escape_into(&text, &mut edit.text);
                pending.edits.push(edit);
            }
        }
        self.channel.trim(self.waiting.front().map_or(usize::MAX, |piece| piece.range.start));
        Ok(())
    }
}

/// Whether a rule, a guard or a placeholder needs to see a call whole.
fn holds_calls(cx: Cx<'_>) -> bool {
    let guarded = || {
        let selection = Selection::new(cx, Direction::Inbound, Role::Call, true);
        !selection.native.is_empty() || !selection.custom.is_empty()
    };
    !cx.engine.plan.tools.is_empty() || cx.restores() || guarded()
}

fn note_call(cx: Cx<'_>, piece: &CallPiece<'_>) {
    let repeats = piece.item.get("status").is("completed");
    if let Some(name) = piece.name.as_deref().filter(|name| !name.is_empty() && !repeats) {
        let used =
            ToolUse { method: "tools/call".into(), name: cx.engine.redact(name), allowed: true, ..ToolUse::default() };
        tools::note(cx, used);
    }
}

/// Comments, ids and fields that no client knows are still text that reaches the agent.
async fn judge_other_lines(cx: Cx<'_>, frame: &mut Frame) -> Result<(), Stop> {
    if frame.others.len() > MAX_PARTS {
        return Err(cx.stop(too_many("lines beside the event's data", MAX_PARTS)));
    }
    let mut edits = Vec::new();
    for line in &frame.others {
        let text = &frame.raw[line.clone()];
        for mut edit in inbound_other(cx, format_of(cx, &Media::Text, text), text, "stream").await? {
            edit.text.retain(|byte| !matches!(byte, b'\n' | b'\r'));
            edits.push(Edit { start: line.start + edit.start, end: line.start + edit.end, ..edit });
        }
    }
    if !edits.is_empty() {
        frame.raw = splice(&frame.raw, &mut edits).into();
    }
    Ok(())
}

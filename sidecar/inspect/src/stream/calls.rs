//! Holds the events of a streamed tool call until it is whole, then passes, rewrites or replaces them.

use std::ops::Range;

use super::numbering::{PassedCalls, misnumbered};
use super::queue::Queue;
use super::refusal;
use crate::Protocol;
use crate::content::{Content, Format};
use crate::denial::explain;
use crate::edit::{Edit, splice};
use crate::guard::pass;
use crate::json::{Document, Value, escape_into, opens_container};
use crate::model::events::{CallPiece, chat_function};
use crate::scope::{Cx, Direction, Stop, unreadable};
use crate::shape::{Part, Role, Shape};
use crate::tools::{Call, Judged, note_refused};

/// Past this many held bytes, further pieces of a call are merged into its first, and their events dropped.
const MERGE_FROM: usize = 1 << 20;
const MAX_CLOSED: usize = 256;

/// Where a call's arguments stand in one event.
struct Slot {
    event: u64,
    span: Range<usize>,
    /// None for a piece; for a whole copy, its text and whether it stands in a string.
    copy: Option<(Vec<u8>, bool)>,
}

#[derive(Default)]
pub struct HeldCall {
    pub group: u64,
    pub index: u64,
    /// Its events, each with the node of its entry or item there.
    pub events: Vec<(u64, usize)>,
    /// Set when it is refused.
    pub reason: Option<String>,
    name: Option<String>,
    /// Where the name stands in each Chat event that has one.
    names: Vec<(u64, Range<usize>)>,
    /// Its events differ in the name. Some clients join the names, and some take the last.
    renamed: bool,
    id: Vec<u8>,
    free_text: bool,
    pieces: Vec<u8>,
    slots: Vec<Slot>,
    /// What labels the event of its first piece.
    envelope: Option<u64>,
    /// All of its arguments go into its first piece: it is long, or a client might skip some of the pieces.
    merged: bool,
}

#[derive(Default)]
pub struct Calls {
    held: Vec<HeldCall>,
    closed: Vec<u64>,
    passed: PassedCalls,
    pub judged: Judged,
    pub allowed: usize,
    pub refused: usize,
}

impl Calls {
    pub fn bytes(&self) -> usize {
        self.held.iter().map(|call| call.pieces.len()).sum()
    }

    pub fn open(&self) -> usize {
        self.held.len()
    }

    pub fn groups(&self) -> Vec<u64> {
        self.held.iter().map(|call| call.group).collect()
    }

    /// Whether this piece is of a call that is, or is to be, held. Other pieces are of tools that the provider runs.
    pub fn wants(&self, cx: Cx<'_>, piece: &CallPiece<'_>, protocol: Protocol) -> Result<bool, Stop> {
        if piece.opens || self.held.iter().any(|call| call.group == piece.group) {
            return Ok(true);
        }
        if self.closed.contains(&piece.group) && cx.engine.plan.tools.is_enforced() {
            return Err(
                cx.stop(unreadable("reopened-call", "the stream went on with a call that had ended and been judged"))
            );
        }
        Ok(protocol == Protocol::OpenAiResponses && !self.closed.contains(&piece.group))
    }

    /// Takes a piece without its event, if the call has grown so long that its events are not worth keeping.
    pub fn merge(&mut self, piece: &CallPiece<'_>, queue: &Queue) -> bool {
        let plain = piece.name.as_deref().is_none_or(str::is_empty) && !piece.whole.exists();
        let Some(more) = piece.more.bytes().filter(|_| plain && queue.bytes > MERGE_FROM) else { return false };
        let open = self.held.iter_mut().rfind(|call| (call.group, call.index) == (piece.group, piece.index));
        let Some(call) = open.filter(|call| call.slots.iter().any(|slot| slot.copy.is_none())) else { return false };
        call.pieces.extend_from_slice(&more);
        call.merged = true;
        true
    }

    /// The caller makes the event wait once for each piece.
    pub fn add(&mut self, piece: &CallPiece<'_>, event: u64, envelope: u64, protocol: Protocol) {
        let (name, more) = (piece.name.as_deref().unwrap_or_default(), piece.more.bytes());
        let open = self.held.iter().rposition(|call| (call.group, call.index) == (piece.group, piece.index));
        // Some Chat servers send each of several calls whole, and all under one index.
        let is_next = |&at: &usize| {
            let (call, starts) = (&self.held[at], more.as_deref().is_some_and(opens_container));
            protocol == Protocol::OpenAiChat && !name.is_empty() && starts && Document::parse(&call.pieces, 128).is_ok()
        };
        let at = open.filter(|at| !is_next(at)).unwrap_or_else(|| {
            self.closed.retain(|group| *group != piece.group);
            self.held.push(HeldCall { group: piece.group, index: piece.index, ..HeldCall::default() });
            self.held.len() - 1
        });
        let call = &mut self.held[at];
        if !name.is_empty() && call.name.as_deref() != Some(name) {
            call.renamed |= call.name.is_some();
            call.name.get_or_insert_default().push_str(name);
        }
        if !name.is_empty() && protocol == Protocol::OpenAiChat {
            call.names.push((event, chat_function(piece.item).get("name").span()));
        }
        if piece.item.get("call_id").exists() {
            call.id = piece.item.get("call_id").raw().into();
        }
        call.free_text |= piece.item.get("custom").is_object() || piece.item.get("type").is("custom_tool_call");
        call.events.push((event, piece.item.index));
        if let Some(more) = more {
            call.merged |= *call.envelope.get_or_insert(envelope) != envelope;
            call.pieces.extend_from_slice(&more);
            call.slots.push(Slot { event, span: piece.more.span(), copy: None });
        }
        call.slots.extend(copy_of(piece.whole).map(|copy| Slot { event, span: piece.whole.span(), copy: Some(copy) }));
    }

    /// Judges the calls of a group and lets their events go. `closer` is the event that ends them, if there is one.
    pub async fn close(&mut self, cx: Cx<'_>, group: u64, protocol: Protocol, closer: Option<u64>, queue: &mut Queue) {
        let mut calls: Vec<_> = self.held.extract_if(.., |call| call.group == group).collect();
        if calls.is_empty() {
            return;
        }
        if self.closed.len() == MAX_CLOSED {
            self.closed.remove(0);
        }
        self.closed.push(group);
        let is_joinable = protocol == Protocol::OpenAiChat && cx.engine.plan.tools.is_enforced();
        let (earlier, lowest) = (self.passed.clone(), calls.iter().map(|call| call.index).fold(u64::MAX, u64::min));
        for call in &mut calls {
            let outcome = match is_joinable && earlier.may_absorb(lowest, call.name.as_deref(), call.is_empty()) {
                true => Err(misnumbered(cx)),
                false => self.judge(cx, call, protocol).await,
            };
            match outcome {
                Ok(arguments) => {
                    self.allowed += 1;
                    self.passed.add(call.index, call.name.as_deref(), call.is_empty());
                    call.write(&arguments, queue);
                }
                Err(finding) => {
                    self.refused += 1;
                    call.reason = Some(explain(&finding, Some(cx.scope.id)));
                }
            }
        }
        if calls.iter().any(|call| call.reason.is_some()) {
            refusal::replace_calls(protocol, &calls, closer, queue);
        }
        calls.iter().flat_map(|call| &call.events).for_each(|&(event, _)| queue.get(event).waits -= 1);
    }

    /// The arguments as the agent is to get them.
    async fn judge(&mut self, cx: Cx<'_>, call: &HeldCall, protocol: Protocol) -> Result<Vec<u8>, Stop> {
        let copy = call.slots.iter().rev().find_map(|slot| slot.copy.as_ref()).map(|(text, _)| &text[..]);
        let text =
            copy.filter(|_| protocol == Protocol::OpenAiResponses || call.pieces.is_empty()).unwrap_or(&call.pieces);
        // The pieces and the edited arguments stay while they are judged, and are copied twice to be written back.
        cx.check_room(4 * text.len())?;
        let _held = cx.hold(2 * text.len())?;
        let broken = opens_container(text) && Document::parse(text, cx.engine.limits.max_json_depth).is_err();
        let content = Content::Other(if broken { Format::Escaped } else { Format::Text }, text);
        // Only in Chat can a name come in pieces.
        let name = call.name.as_deref().filter(|_| !call.renamed || protocol == Protocol::OpenAiChat);
        let shape = Shape { protocol, parts: vec![Part::whole(Role::Call, text.len(), name)], ..Shape::default() };
        let passed = pass(cx, Direction::Inbound, content, &shape, "stream").await;
        let arguments =
            splice(text, &mut passed.inspect_err(|finding| note_refused(cx, "tools/call", name, finding))?.edits);
        let subject = Call { over_mcp: false, method: "tools/call", name, arguments: &arguments };
        self.judged.once(cx, &call.id, subject, call.free_text).await?;
        Ok(arguments)
    }
}

/// The empty arguments with which a call opens are no copy.
fn copy_of(whole: Value<'_>) -> Option<(Vec<u8>, bool)> {
    match whole.bytes() {
        Some(text) => (!text.is_empty()).then(|| (text.into(), true)),
        None => (whole.nodes().len() > 1).then(|| (whole.raw().into(), false)),
    }
}

impl HeldCall {
    fn is_empty(&self) -> bool {
        self.pieces.trim_ascii().is_empty() && self.slots.iter().all(|slot| slot.copy.is_none())
    }

    /// Makes the name, the pieces and each copy say what was judged.
    fn write(&self, arguments: &[u8], queue: &mut Queue) {
        let quoted = |text: &[u8]| {
            let mut json = vec![b'"'];
            escape_into(text, &mut json);
            json.push(b'"');
            json
        };
        let mut name = self.name.as_deref().unwrap_or_default();
        for (event, span) in self.names.iter().filter(|(_, span)| self.renamed && !span.is_empty()) {
            let json = quoted(std::mem::take(&mut name).as_bytes());
            queue.get(*event).edits.push(Edit::structural(span.clone(), &json));
        }
        let (pieces_differ, mut rest) = (self.merged || self.pieces != arguments, arguments);
        for slot in &self.slots {
            let json = match &slot.copy {
                None if pieces_differ => quoted(std::mem::take(&mut rest)),
                Some((text, true)) if text != arguments => quoted(arguments),
                Some((text, false)) if text != arguments => {
                    if Document::parse(arguments, usize::MAX).is_ok() {
                        arguments.into()
                    } else {
                        b"{}".into()
                    }
                }
                _ => continue,
            };
            queue.get(slot.event).edits.push(Edit::structural(slot.span.clone(), &json));
        }
    }
}

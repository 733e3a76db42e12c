//! Holds the events of a streamed tool call until it is whole, then passes, rewrites or replaces them.

use std::ops::Range;

use super::numbering::{PassedCalls, envelope, misnumbered};
use super::queue::Queue;
use super::unheld::Unheld;
use crate::Finding;
use crate::body::{Body, Format};
use crate::denial::explain_in_answer;
use crate::edit::{Edit, splice};
use crate::json::{Document, NodeId, Value, opens_container, quoted_bytes};
use crate::protocol::Api;
use crate::protocol::delta::{CallPiece, Joining};
use crate::protocol::shape::{Callee, Role, Shape};
use crate::rules::{Evaluator, Fate};
use crate::scan::{Party, Scan, Selection};
use crate::scope::{Direction, Scope};
use crate::step::{Step, Stop, settled};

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
    api: Api,
    joining: Joining,
    group: u64,
    pub index: u64,
    /// Its events, each with the node of its entry there.
    pub events: Vec<(u64, NodeId)>,
    /// Set when it is refused.
    pub reason: Option<String>,
    callee: Callee,
    /// Where the name stands in each event that has one.
    names: Vec<(u64, Range<usize>)>,
    /// Its events differ in the name. Some clients join the names, and some take the last.
    renamed: bool,
    pieces: Vec<u8>,
    slots: Vec<Slot>,
    /// What labels the event of its first piece.
    envelope: Option<u64>,
    /// All of its arguments go into its first piece: it is long, or a client might skip some of the pieces.
    merged: bool,
}

/// The calls of a group, while they are judged one by one.
struct Closing {
    calls: Vec<HeldCall>,
    next: usize,
    /// What had been passed on before the group.
    earlier: PassedCalls,
    /// Of the next call's arguments, and then its outcome.
    scan: Option<Scan>,
    arguments: Option<Result<Vec<u8>, Stop>>,
}

#[derive(Default)]
pub struct Calls {
    held: Vec<HeldCall>,
    closing: Option<Box<Closing>>,
    closed: Vec<u64>,
    passed: PassedCalls,
    pub evaluator: Evaluator,
    pub unheld: Unheld,
    /// How many calls the agent gets, and how many have become text.
    pub delivered: usize,
    pub refused: usize,
}

/// Whether a rule, a guard or a placeholder needs to see a call whole.
pub fn are_held(scope: &Scope) -> bool {
    let guarded = || {
        let selection = Selection::new(scope, Direction::Inbound, Role::Call, Party::FromModel);
        !selection.native.is_empty() || !selection.custom.is_empty()
    };
    !scope.engine.plan.tools.is_empty() || scope.restores() || guarded()
}

impl Calls {
    pub fn bytes(&self) -> usize {
        self.held.iter().map(|call| call.pieces.len()).sum()
    }

    /// That of each open call.
    pub fn groups(&self) -> impl ExactSizeIterator<Item = u64> {
        self.held.iter().map(|call| call.group)
    }

    /// Whether this piece is of a call that is, or is to be, held. Other pieces are of tools that the provider runs.
    pub fn wants(&self, scope: &Scope, piece: &CallPiece) -> Result<bool, Stop> {
        let is_closed = self.closed.contains(&piece.group);
        match piece.opens || self.groups().any(|group| group == piece.group) {
            false if is_closed && scope.engine.plan.tools.is_enforced() => Err(scope.log.stop(Finding::unreadable(
                "reopened-call",
                "the stream went on with a call that had ended and been judged",
            ))),
            is_open => Ok(is_open || (piece.joining == Joining::Items && !is_closed)),
        }
    }

    /// Records a call that streams unjudged, once, though a later event may repeat it.
    pub fn note_unheld(&mut self, scope: &Scope, piece: &CallPiece, event: Value<'_>) {
        if self.unheld.add(scope, piece, event) {
            self.evaluator.note_recorded(&piece.callee);
        }
    }

    /// Takes a piece without its event, if the call has grown so long that its events are not worth keeping.
    pub fn merge(&mut self, piece: &CallPiece, event: Value<'_>, queue: &Queue) -> bool {
        let plain = piece.callee.name.as_deref().is_none_or(str::is_empty) && !event.at(piece.whole).exists();
        let Some(more) = event.at(piece.more).bytes().filter(|_| plain && queue.bytes > MERGE_FROM) else {
            return false;
        };
        let open = self.held.iter_mut().rfind(|call| (call.group, call.index) == (piece.group, piece.index));
        let Some(call) = open.filter(|call| call.slots.iter().any(|slot| slot.copy.is_none())) else { return false };
        call.pieces.extend_from_slice(&more);
        call.merged = true;
        true
    }

    /// The caller makes the event wait once for each piece.
    pub fn add(&mut self, scope: &Scope, piece: &CallPiece, root: Value<'_>, event: u64) {
        let CallPiece { api, joining, group, index, .. } = *piece;
        let (name, more) = (piece.callee.name.as_deref().unwrap_or_default(), root.at(piece.more).bytes());
        let open = self.held.iter().rposition(|call| (call.group, call.index) == (group, index));
        // Some servers send each of several calls whole, and all under one index.
        let is_next = |&at: &usize| {
            let starts =
                joining == Joining::Entries && !name.is_empty() && more.as_deref().is_some_and(opens_container);
            starts && Document::parse(&self.held[at].pieces, 128).is_ok()
        };
        let at = open.filter(|at| !is_next(at)).unwrap_or_else(|| {
            self.closed.retain(|closed| *closed != group);
            self.held.push(HeldCall { api, joining, group, index, ..HeldCall::default() });
            self.held.len() - 1
        });
        let (call, named_in, whole) = (&mut self.held[at], root.at(piece.named_in), root.at(piece.whole));
        if !name.is_empty() && call.callee.name.as_deref() != Some(name) {
            call.renamed |= call.callee.name.is_some();
            call.callee.name.get_or_insert_default().push_str(name);
        }
        call.names.extend((named_in.is_string() && !named_in.is("")).then(|| (event, named_in.span())));
        if !piece.callee.id.is_empty() {
            call.callee.id.clone_from(&piece.callee.id);
        }
        call.renamed |= call.callee.prefix.is_some() && piece.opens && call.callee.prefix != piece.callee.prefix;
        call.callee.prefix = call.callee.prefix.take().or(piece.callee.prefix.clone());
        call.callee.takes_text |= piece.callee.takes_text;
        call.events.push((event, piece.entry));
        if let Some(more) = more {
            let envelope = envelope(scope, root);
            call.merged |= *call.envelope.get_or_insert(envelope) != envelope;
            call.pieces.extend_from_slice(&more);
            call.slots.push(Slot { event, span: root.at(piece.more).span(), copy: None });
        }
        call.slots.extend(copy_of(whole).map(|copy| Slot { event, span: whole.span(), copy: Some(copy) }));
    }

    /// Judges the calls of a group and lets their events go. `closer` is the event that ends them, if there is one.
    pub fn close(
        &mut self,
        scope: &mut Scope,
        group: u64,
        closer: Option<u64>,
        blocks: u64,
        queue: &mut Queue,
    ) -> Step<()> {
        let mut closing = self.closing.take().unwrap_or_else(|| {
            let calls = self.held.extract_if(.., |call| call.group == group).collect();
            Box::new(Closing { calls, next: 0, earlier: self.passed.clone(), scan: None, arguments: None })
        });
        while closing.next < closing.calls.len() {
            if let Err(halt) = self.close_next(scope, &mut closing, queue) {
                self.closing = Some(closing);
                return Err(halt);
            }
            (closing.next, closing.scan, closing.arguments) = (closing.next + 1, None, None);
        }
        let Some(HeldCall { api, .. }) = closing.calls.first() else { return Ok(()) };
        self.closed.drain(..self.closed.len().saturating_sub(MAX_CLOSED - 1));
        self.closed.push(group);
        if closing.calls.iter().any(|call| call.reason.is_some()) {
            api.reader().refuse_streamed(&mut RefusedGroup {
                scope,
                blocks: blocks + self.refused as u64,
                number: group,
                calls: &closing.calls,
                closer,
                queue,
            });
        }
        closing.calls.iter().flat_map(|call| &call.events).for_each(|&(event, _)| queue.get(event).waits -= 1);
        Ok(())
    }

    fn close_next(&mut self, scope: &mut Scope, closing: &mut Closing, queue: &mut Queue) -> Step<()> {
        let lowest = closing.calls.iter().map(|call| call.index).fold(u64::MAX, u64::min);
        let call = &mut closing.calls[closing.next];
        let joins_names = call.joining == Joining::Entries;
        // A call that its events name in several ways can't be read, unless clients join the names.
        call.callee.name.take_if(|_| call.renamed && !joins_names);
        let may_be_absorbed =
            joins_names && closing.earlier.may_absorb(lowest, call.callee.name.as_deref(), call.is_empty());
        let arguments = match &mut closing.arguments {
            Some(arguments) => arguments,
            unscanned if may_be_absorbed && scope.engine.plan.tools.is_enforced() => {
                unscanned.insert(Err(misnumbered(scope)))
            }
            unscanned => unscanned.insert(settled(call.scan(scope, &mut closing.scan))?),
        };
        let (name, arguments) =
            match self.evaluator.fate(scope, &call.callee, arguments.as_deref().map_err(Clone::clone))? {
                Fate::Runs(restored) => (
                    call.callee.name.clone().filter(|_| call.renamed),
                    restored.or(arguments.clone().ok()).unwrap_or_default(),
                ),
                Fate::Refused(_, Some(stand_in)) if !call.names.is_empty() => {
                    (Some(stand_in.name), stand_in.arguments.into())
                }
                Fate::Refused(finding, _) => {
                    self.refused += 1;
                    call.reason = Some(explain_in_answer(&finding, scope.id, self.evaluator.after_text));
                    return Ok(());
                }
            };
        self.delivered += 1;
        self.passed.add(call.index, name.as_deref().or(call.callee.name.as_deref()), call.is_empty());
        call.write(name.as_deref(), &arguments, queue);
        Ok(())
    }
}

/// The held events of a group in which some call is refused, for its API to rewrite.
pub struct RefusedGroup<'a> {
    pub scope: &'a Scope,
    pub number: u64,
    /// How many blocks have begun, and calls have become text, these included.
    pub blocks: u64,
    pub calls: &'a [HeldCall],
    pub closer: Option<u64>,
    queue: &'a mut Queue,
}

impl RefusedGroup<'_> {
    /// Runs `change` on an event's JSON.
    pub fn edit<T>(&mut self, event: u64, change: impl FnOnce(Value<'_>, &mut Vec<Edit>) -> T) -> Option<T> {
        let pending = self.queue.get(event);
        let document = Document::parse(pending.frame.payload.as_ref()?, usize::MAX).ok()?;
        Some(change(document.root(), &mut pending.edits))
    }

    /// Adds events of our own, each a name and JSON.
    pub fn insert_before(&mut self, event: u64, own: impl IntoIterator<Item = (&'static str, String)>) {
        let framing = self.queue.framing;
        self.queue.get(event).before.extend(own.into_iter().map(|(name, json)| framing.event(name, &json)));
    }

    /// Drops each refused call's events and the closer, and puts in those that `text` makes of its first event and its reason.
    pub fn replace_calls(&mut self, text: impl Fn(Value<'_>, &str) -> Vec<(&'static str, String)>) {
        for call in self.calls {
            let (Some(reason), Some(&(first, _))) = (&call.reason, call.events.first()) else { continue };
            let own = self.edit(first, |event, _| text(event, reason));
            self.insert_before(first, own.into_iter().flatten());
            call.events
                .iter()
                .map(|(event, _)| *event)
                .chain(self.closer)
                .for_each(|event| self.queue.get(event).dropped = true);
        }
    }
}

/// The empty arguments with which a call opens are no copy.
pub(super) fn copy_of(whole: Value<'_>) -> Option<(Vec<u8>, bool)> {
    match whole.bytes() {
        Some(text) => (!text.is_empty()).then(|| (text.into(), true)),
        None => (whole.nodes().len() > 1).then(|| (whole.raw().into(), false)),
    }
}

impl HeldCall {
    fn is_empty(&self) -> bool {
        self.pieces.trim_ascii().is_empty() && self.slots.iter().all(|slot| slot.copy.is_none())
    }

    /// The arguments as the guards leave them.
    fn scan(&self, scope: &mut Scope, scan: &mut Option<Scan>) -> Step<Vec<u8>> {
        let copy = self.slots.iter().rev().find_map(|slot| slot.copy.as_ref()).map(|(text, _)| text);
        let text = copy.filter(|_| self.joining == Joining::Items || self.pieces.is_empty()).unwrap_or(&self.pieces);
        // The pieces and the edited arguments stay while they are judged, and are copied twice to be written back.
        scope.check_room(4 * text.len())?;
        let scan = scan.get_or_insert_with(|| {
            let is_broken = opens_container(text) && Document::parse(text, scope.engine.limits.max_json_depth).is_err();
            let body = Body::owned(if is_broken { Format::Escaped } else { Format::Text }, text.clone());
            let mut shape = Shape::all_as(Role::Call, text.len(), self.callee.name.clone());
            shape.api = Some(self.api);
            Scan::new(Direction::Inbound, "stream", body, shape)
        });
        scan.run(scope)?;
        Ok(splice(text, &mut scan.edits))
    }

    /// Makes the pieces and each copy say these arguments, and gives the call a new name if there is one.
    fn write(&self, name: Option<&str>, arguments: &[u8], queue: &mut Queue) {
        for (at, (event, span)) in self.names.iter().enumerate() {
            let Some(name) = name.map(|name| if at > 0 && self.joining == Joining::Entries { "" } else { name }) else {
                break;
            };
            queue.get(*event).edits.push(Edit::structural(span.clone(), &quoted_bytes(name.as_bytes())));
        }
        let (pieces_differ, mut rest) = (self.merged || self.pieces != arguments, arguments);
        for slot in &self.slots {
            let json = match &slot.copy {
                None if pieces_differ => quoted_bytes(std::mem::take(&mut rest)),
                Some((text, true)) if text != arguments => quoted_bytes(arguments),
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

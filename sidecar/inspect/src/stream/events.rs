//! Takes the events of a reply through the guards and the rules. One waits only while a text or a call in it is undecided.

use std::collections::VecDeque;
use std::mem::take;

use bytes::Bytes;

use super::calls::{self, Calls};
use super::numbering::Numbering;
use super::queue::{Pending, Queue};
use super::text::Text;
use crate::body::framing::{Frame, Framing};
use crate::body::sniff::Media;
use crate::body::{Body, Format};
use crate::json::{NodeId, replace};
use crate::limits::{MAX_PARTS, MAX_PIECES};
use crate::message::{Inbound, parse};
use crate::protocol::citations::Note;
use crate::protocol::delta::Delta;
use crate::protocol::shape::{Role, Shape};
use crate::protocol::{self, Api, mcp, unparsed};
use crate::scope::Scope;
use crate::step::{Halt, Step, Stop};
use crate::{Finding, Protocol, Unscanned};

/// More texts than this at once, and the oldest is taken to be complete.
const MAX_TEXTS: usize = 64;

/// What is left to do for the newest event. A task that has to wait is run again.
enum Task {
    /// A comment, an id or a field that no client knows is still text that reaches the agent.
    OtherLine(usize),
    Payload,
    Delta(Delta),
    Advance {
        text: usize,
        complete: bool,
    },
    DropOldestText,
    CloseCalls {
        group: u64,
        closer: Option<u64>,
    },
    Release,
    End,
}

pub struct Events {
    queue: Queue,
    texts: Vec<Text>,
    calls: Calls,
    numbering: Numbering,
    /// The model API that the events have shown.
    api: Option<Api>,
    tasks: VecDeque<Task>,
    /// The newest event's number, the scan of it that is under way, and then what it holds.
    event: u64,
    scanning: Option<Inbound>,
    body: Body<'static>,
    notes: Vec<(NodeId, NodeId, Note)>,
    /// While no event has been of an API that we know: those that wait, since they are refused if none is.
    unknown: Option<Vec<u64>>,
}

impl Events {
    pub fn new(framing: Framing) -> Self {
        let (texts, calls, numbering, api, tasks, event, scanning, notes, unknown) = Default::default();
        let body = Body::borrowed(Format::Text, b"");
        Self { queue: Queue::new(framing), texts, calls, numbering, api, tasks, event, scanning, body, notes, unknown }
    }

    pub fn held(&self) -> usize {
        self.queue.bytes + self.calls.bytes()
    }

    /// Chooses the guards of each open text again, after the engine has changed.
    pub fn reselect(&mut self, scope: &Scope) {
        self.texts.iter_mut().for_each(|text| text.reselect(scope));
    }

    /// Takes the next event, for [`Self::run`] to judge.
    pub fn push(&mut self, frame: Frame) {
        self.tasks.extend((0..frame.others.len()).map(Task::OtherLine));
        match &frame.payload {
            Some(payload) if payload.trim_ascii_end() == b"[DONE]" => self.finish(),
            payload => self.tasks.extend(payload.as_ref().map(|_| Task::Payload)),
        }
        self.tasks.push_back(Task::Release);
        let is_keep_alive = frame.payload.is_none() && frame.raw.starts_with(b":");
        self.event = self.queue.push(Pending { frame, is_keep_alive, waits: 1, ..Pending::default() });
    }

    /// The stream, or one reply on it, has ended.
    pub fn finish(&mut self) {
        self.tasks.push_back(Task::Delta(Delta::TextEnds(None)));
        self.tasks.extend(self.calls.groups().map(|group| Task::CloseCalls { group, closer: None }));
        self.tasks.push_back(Task::End);
    }

    /// Adds the events that may be sent now to `out`.
    pub fn run(&mut self, scope: &mut Scope, out: &mut Vec<Bytes>) -> Step<()> {
        while let Some(task) = self.tasks.pop_front() {
            let outcome = self.work(scope, &task);
            if matches!(outcome, Err(Halt::Wait(_))) {
                self.tasks.push_front(task);
            }
            outcome?;
        }
        (self.body, scope.reserved) = (Body::borrowed(Format::Text, b""), 0);
        self.queue.release(out);
        self.queue.keep_alive(scope, out);
        let (limit, what) = (scope.engine.limits.max_event_bytes, "the size of what the stream holds back");
        if self.held() > limit {
            Err(scope.log.stop(Finding::over_limit("max-event-bytes", what, limit)).into())
        } else {
            Ok(())
        }
    }

    fn work(&mut self, scope: &mut Scope, task: &Task) -> Step<()> {
        match task {
            Task::OtherLine(MAX_PARTS..) => {
                Err(scope.log.stop(Finding::too_many("lines beside the event's data", MAX_PARTS)))?
            }
            Task::OtherLine(at) => {
                let frame = &self.queue.get(self.event).frame;
                let line = frame.others[*at].clone();
                if self.scanning.is_none() {
                    let body = Body::owned(Format::Text, frame.raw.slice(line.clone()));
                    self.scanning = Some(Inbound::new(scope, "stream", body, Shape::default())?);
                }
                for mut edit in self.scan(scope)?.into_iter().flat_map(|done| done.scan.edits) {
                    edit.text.retain(|byte| !matches!(byte, b'\n' | b'\r'));
                    self.queue.get(self.event).line_edits.push(edit.moved(line.start));
                }
            }
            Task::Payload => self.scan_payload(scope)?,
            Task::Delta(delta) => self.apply(scope, delta)?,
            Task::Advance { text, complete } => self.texts[*text].advance(scope, *complete, &mut self.queue)?,
            Task::DropOldestText => drop(self.texts.remove(0)),
            Task::CloseCalls { group, closer } => {
                self.calls.close(scope, *group, *closer, self.numbering.blocks, &mut self.queue)?
            }
            Task::End if self.unknown.is_some() => {
                unparsed::unknown_format(scope)?;
                self.release_unknown();
            }
            Task::End => self.calls.unheld.end(scope, None),
            Task::Release => self.queue.get(self.event).waits -= 1,
        }
        Ok(())
    }

    fn release_unknown(&mut self) {
        self.unknown.take().into_iter().flatten().for_each(|event| self.queue.get(event).waits -= 1);
    }

    fn next(&mut self, tasks: impl DoubleEndedIterator<Item = Task>) {
        tasks.rev().for_each(|task| self.tasks.push_front(task));
    }

    fn scan(&mut self, scope: &mut Scope) -> Step<Option<Inbound>> {
        if let Some(message) = &mut self.scanning {
            message.run(scope, &mut self.calls.evaluator)?;
        }
        Ok(self.scanning.take())
    }

    fn scan_payload(&mut self, scope: &mut Scope) -> Step<()> {
        if self.scanning.is_none() {
            self.scanning = Some(self.read(scope)?);
        }
        let Some(Inbound { mut scan, .. }) = self.scan(scope)? else { return Ok(()) };
        let deltas = take(&mut scan.shape.deltas);
        if let [Delta::Call(piece)] = &deltas[..]
            && self.calls.merge(piece, scan.body.root(), &self.queue)
        {
            self.tasks.clear();
            self.queue.discard_last();
            return Ok(());
        }
        let pending = self.queue.get(self.event);
        pending.dropped = scope.request.hides_usage && scan.shape.is_only_usage;
        pending.is_keep_alive = matches!(deltas[..], [Delta::Ping]) && scan.edits.is_empty();
        (pending.edits, self.body, self.notes) = (scan.edits, scan.body, scan.shape.notes);
        self.next(deltas.into_iter().map(Task::Delta));
        Ok(())
    }

    fn read(&mut self, scope: &mut Scope) -> Result<Inbound, Stop> {
        let frame = &self.queue.get(self.event).frame;
        let (name, payload) = (frame.last_name(), frame.payload.clone().unwrap_or_default());
        // The event, and its data if that was on several lines. A rewrite makes both again once the rest is freed.
        let is_joined = !frame.raw.as_ptr_range().contains(&payload.as_ptr());
        scope.reserve(payload.len() * (1 + usize::from(is_joined)))?;
        scope.check_room(2 * payload.len())?;
        let (body, mut shape) = (parse(scope, &Media::Text, payload)?, Shape::default());
        let root = body.root();
        if name == "endpoint" && !root.exists() {
            mcp::open_legacy_session(scope, body.source());
        }
        protocol::read_event(root, &name, scope.request.api(), &mut shape);
        self.api = shape.api.or(self.api);
        shape.api = self.api;
        // A gateway may send a few events of its own before the model's.
        if self.api.is_some() {
            self.release_unknown();
        } else if shape.deltas.is_empty() && unparsed::may_hide_calls(scope, &body) {
            let (unknown, waits) = (self.unknown.get_or_insert_default(), unparsed::refuses_unknown_format(scope));
            scope.log.note_unscanned(Unscanned::UnknownFormat);
            unknown.extend(waits.then_some(self.event));
            self.queue.get(self.event).waits += u32::from(waits);
        }
        if Inbound::is_rpc(scope, &body, &shape) {
            scope.set_protocol(Protocol::Mcp);
        } else if shape.deltas.len() > MAX_PIECES || self.calls.groups().len() > MAX_PIECES {
            return Err(scope.log.stop(Finding::too_many("texts and calls open in the stream", MAX_PIECES)));
        } else {
            let mut deltas = take(&mut shape.deltas);
            self.numbering.check(scope, &deltas, &name, root, self.queue.framing)?;
            // What a delta has judged is kept out of the event's own scan.
            for delta in &mut deltas {
                if let Delta::Call(piece) = delta {
                    let (more, whole) = (root.at(piece.more), root.at(piece.whole));
                    if calls::are_held(scope) && self.calls.wants(scope, piece)? {
                        shape.mark(Role::Streamed, if more.is_string() { more } else { whole });
                        continue;
                    }
                    // A call that nothing could stop streams like text.
                    self.calls.note_unheld(scope, piece, root);
                    shape.mark(Role::PastCall, whole);
                    *delta = Delta::Text {
                        channel: (u64::MAX - piece.index, piece.group),
                        role: Role::PastCall,
                        piece: piece.more,
                    };
                }
                if let Delta::Text { piece, .. } = delta
                    && root.at(*piece).is_string()
                {
                    shape.mark(Role::Streamed, root.at(*piece));
                }
            }
            shape.deltas = deltas;
        }
        Inbound::new(scope, "stream", body, shape)
    }

    fn apply(&mut self, scope: &Scope, delta: &Delta) -> Result<(), Stop> {
        let (root, event) = (self.body.root(), self.event);
        match *delta {
            Delta::Text { channel, role, piece } => {
                let text = self.texts.iter().position(|text| text.channel == channel).unwrap_or(self.texts.len());
                if text == MAX_TEXTS {
                    self.next(
                        [Task::Advance { text: 0, complete: true }, Task::DropOldestText, Task::Delta(delta.clone())]
                            .into_iter(),
                    );
                    return Ok(());
                }
                if text == self.texts.len() {
                    self.texts.push(Text::new(scope, channel, role));
                }
                self.calls.evaluator.after_text |= role == Role::Answer && !root.at(piece).is("");
                self.texts[text].append(scope, root.at(piece), &self.notes, event, &mut self.queue)?;
                self.tasks.push_front(Task::Advance { text, complete: false });
            }
            Delta::Citations { channel, ref offsets, unit } => {
                if let Some(text) = self.texts.iter().position(|text| text.channel == channel) {
                    self.texts[text].cite(offsets.iter().map(|offset| root.at(*offset)), unit, event, &mut self.queue);
                    self.tasks.push_front(Task::Advance { text, complete: false });
                }
            }
            Delta::Call(ref piece) => {
                self.queue.get(event).waits += 1;
                self.calls.add(scope, piece, root, event);
            }
            Delta::TextEnds(group) => {
                for text in (0..self.texts.len())
                    .rev()
                    .filter(|at| group.is_none_or(|group| group == self.texts[*at].channel.1))
                {
                    self.tasks.push_front(Task::Advance { text, complete: true });
                }
            }
            Delta::Renumber(place) => {
                if let Some(old) = root.at(place).number().filter(|_| self.calls.refused > 0) {
                    let new = old.saturating_sub(self.calls.refused as u64);
                    replace(root.at(place), new.to_string(), &mut self.queue.get(event).edits);
                }
            }
            Delta::CallsEnd(group) => {
                self.calls.unheld.end(scope, Some(group));
                self.tasks.push_front(Task::CloseCalls { group, closer: Some(event) });
            }
            Delta::StopsForCall { reason, instead } if self.calls.refused > 0 && self.calls.delivered == 0 => {
                replace(root.at(reason), instead, &mut self.queue.get(event).edits);
            }
            Delta::Begins { .. } => self.calls.evaluator.after_text = false,
            Delta::Block { .. } | Delta::StopsForCall { .. } | Delta::Ping => {}
        }
        Ok(())
    }
}

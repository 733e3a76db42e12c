//! The scan of one whole message, which keeps its place while it yields or waits for an external guard.

use std::borrow::Cow;

use std::collections::VecDeque;
use std::mem::{replace, take};

use foldhash::{HashMap, HashSet};

use super::history::{History, State};
use super::scanner::{Made, value_hash};
use super::walk::{Cursor, EchoSearch, Found, GroupKey, Task, WINDOW, Walker, locate, party};
use super::{Chain, Group, Scanner, Selection, Subjects};
use crate::Finding;
use crate::body::{Body, Leaf, Visitor};
use crate::edit::{Edit, splice};
use crate::json::keep_keys_distinct;
use crate::limits::MAX_PARTS;
use crate::protocol::shape::{Role, Shape};
use crate::scope::{Direction, Scope};
use crate::state::conversation::Echoes;
use crate::step::{Question, Step, Stop, settled};

enum Stage {
    Start,
    Gather(Cursor),
    /// The remote guards are being asked.
    Inquire,
    /// The native guards have come this far.
    Walk(Cursor),
    Echoes(Box<EchoSearch>, Cursor),
    External(Chain),
    Done,
}

pub struct Scan {
    pub body: Body<'static>,
    pub shape: Shape,
    pub edits: Vec<Edit>,
    pub found: Found,
    pub made: Made,
    pub(super) history: History,
    direction: Direction,
    /// Names the message in findings.
    place: Cow<'static, str>,
    stage: Stage,
}

impl Scan {
    pub fn new(direction: Direction, place: impl Into<Cow<'static, str>>, body: Body<'static>, shape: Shape) -> Self {
        let (edits, found, made, history) = Default::default();
        Self { body, shape, edits, found, made, history, direction, place: place.into(), stage: Stage::Start }
    }

    /// Runs the guards. Once they have, or have denied the message, it does nothing.
    pub fn run(&mut self, scope: &mut Scope) -> Step<()> {
        loop {
            let (stage, pauses) = match replace(&mut self.stage, Stage::Done) {
                Stage::Start => {
                    if self.shape.parts.len() > MAX_PARTS {
                        let what = "tool definitions, calls and results in the message";
                        return Err(scope.log.stop(Finding::too_many(what, MAX_PARTS)).into());
                    }
                    if self.direction == Direction::Outbound && !scope.engine.plan.guards.is_empty() {
                        self.history = History::of(scope, &self.body, &self.shape);
                    }
                    // Parsing has had this turn.
                    let first = if scope.engine.has_remote_guards { Stage::Gather } else { Stage::Walk };
                    (first(Cursor::default()), self.is_large())
                }
                Stage::Gather(from) => match self.walk(scope, Task::Gather, from) {
                    Some(next) => (Stage::Gather(next), true),
                    None => (if self.found.denied.is_some() { Stage::Done } else { Stage::Inquire }, false),
                },
                Stage::Inquire => {
                    self.stage = Stage::Inquire;
                    self.found.denied = settled(self.made.inquiry.run(scope, &self.place))?.err().map(|stop| *stop);
                    (if self.found.denied.is_some() { Stage::Done } else { Stage::Walk(Cursor::default()) }, false)
                }
                Stage::Walk(from) => match self.walk(scope, Task::Scan, from) {
                    Some(next) => (Stage::Walk(next), true),
                    None => match self.echo_search(scope) {
                        Some(search) => (Stage::Echoes(search, Cursor::default()), self.is_large()),
                        None => (self.after_walks(scope), self.is_large()),
                    },
                },
                Stage::Echoes(search, from) => match self.walk(scope, Task::Echoes(&search), from) {
                    Some(next) => (Stage::Echoes(search, next), true),
                    None => (self.after_walks(scope), self.is_large()),
                },
                Stage::External(mut chain) => {
                    if let Err(halt) = chain.run(scope) {
                        self.stage = Stage::External(chain);
                        return Err(halt);
                    }
                    self.take_answers(chain.groups);
                    self.remember(scope);
                    (Stage::Done, false)
                }
                Stage::Done => return self.found.denied.take().map_or(Ok(()), |finding| Err(Box::new(finding).into())),
            };
            self.stage = stage;
            if pauses {
                self.made.kept_before = self.made.kept;
                return Err(Question::Yield.into());
            }
        }
    }

    /// Whether one pass over its bytes, to parse or to copy them, takes as long as the scan of a window.
    pub(super) fn is_large(&self) -> bool {
        self.body.source().len() > 8 * WINDOW
    }

    fn echo_search(&mut self, scope: &Scope) -> Option<Box<EchoSearch>> {
        if !self.shape.is_prompt || self.found.denied.is_some() {
            return None;
        }
        let own = Echoes::new(take(&mut self.made.echoes).into_iter().chain(scope.earlier_values()));
        let restored = scope.engine.memory.restored.lock().search();
        (own.is_some() || restored.is_some())
            .then(|| Box::new(EchoSearch { name: scope.engine.memory.key((&own, &restored)), own, restored }))
    }

    fn after_walks(&mut self, scope: &mut Scope) -> Stage {
        scope.keep(self.direction, take(&mut self.made.vault));
        let has_calls = !scope.engine.custom_guards.is_empty() && self.shape.has(Role::Call);
        if self.found.denied.is_none() && (!self.found.subjects.is_empty() || has_calls) {
            return Stage::External(Chain::new(self.direction, self.place.clone(), self.groups(scope)));
        }
        self.remember(scope);
        Stage::Done
    }

    /// A denial ends the walk, so what follows it only looks clean.
    fn remember(&self, scope: &Scope) {
        if self.found.denied.is_none() {
            self.history.remember(scope);
        }
    }

    /// The message with its edits, which are left settled; None if it goes as it came.
    pub fn rewritten(&mut self, scope: &Scope) -> Result<Option<Vec<u8>>, Stop> {
        if self.edits.is_empty() {
            return Ok(None);
        }
        if let Body::Json(document) = &self.body {
            keep_keys_distinct(document, &mut self.edits);
        }
        let edited: usize = self.edits.iter().map(|edit| size_of::<Edit>() + 2 * edit.text.len()).sum();
        scope.check_room(self.body.source().len() + edited)?;
        Ok(Some(splice(self.body.source(), &mut self.edits)))
    }

    fn walk(&mut self, scope: &Scope, task: Task<'_>, from: Cursor) -> Option<Cursor> {
        let mut walker = Walker::new(task, Scanner::new(scope, self.direction), &self.body, &self.shape);
        (walker.found, walker.scanner.made) = (take(&mut self.found), take(&mut self.made));
        let mut edits = Vec::new();
        let next = walker.run(&mut self.history, from, &mut edits);
        self.edits.append(&mut edits);
        walker.scanner.record(|node| locate(scope, &self.body, node, &self.place));
        (self.found, self.made) = (walker.found, walker.scanner.made);
        next
    }

    fn groups(&mut self, scope: &Scope) -> Vec<Group> {
        let (shape, mut subjects) = (&self.shape, take(&mut self.found.subjects));
        // A call is judged even if its arguments hold no text.
        let with_text: HashSet<_> = subjects.iter().map(|(key, _)| key.part).collect();
        let calls = (0..shape.parts.len()).filter(|&at| shape.parts[at].role == Role::Call).map(Some);
        let calls = calls.filter(|part| !with_text.contains(part));
        subjects.extend(calls.map(|part| (GroupKey { part, message: None }, Subjects::default())));
        let refused: HashSet<_> = self.found.refused.iter().map(|(at, _)| Some(*at)).collect();
        let group = |(GroupKey { part: at, message }, subjects)| {
            let part = at.map(|at| &shape.parts[at]);
            let role = part.map_or(Role::Other, |part| part.role);
            let call = part.filter(|_| matches!(role, Role::Call | Role::PastCall));
            let (tool, arguments) =
                (part.and_then(|part| part.tool.clone()), call.map(|call| call.arguments(&self.body, &[]).into()));
            let selection = Selection::new(scope, self.direction, role, party(self.direction, &self.body, shape));
            Group { part: at, message, tool, arguments, is_history: shape.is_prompt, ..Group::new(selection, subjects) }
        };
        subjects.into_iter().filter(|(key, _)| !refused.contains(&key.part)).map(group).collect()
    }

    /// Walks the message again, to turn the custom guards' edits of its texts into edits of its bytes.
    fn take_answers(&mut self, mut groups: Vec<Group>) {
        for message in groups.iter().filter(|group| !group.is_allowed).filter_map(|group| group.message) {
            self.history.sections[message].state = State::Flagged;
        }
        for group in groups.extract_if(.., |group| group.blocked.is_some()) {
            group.blocked.into_iter().for_each(|finding| self.found.block(&self.shape, group.part, *finding));
        }
        let subjects = || groups.iter().flat_map(|group| group.subjects.iter());
        let nodes: HashSet<_> =
            subjects().filter(|subject| !subject.written.is_empty()).map(|subject| subject.node).collect();
        let mut by_text = HashMap::<_, VecDeque<_>>::default();
        for subject in subjects().filter(|subject| nodes.contains(&subject.node)) {
            by_text.entry((subject.node, value_hash(subject.text))).or_default().push_back(subject);
        }
        // A text that is encoded as a whole takes one edit, which must have the native guards' too.
        let write = |leaf: Leaf<'_>, edits: &mut Vec<Edit>| {
            let same =
                (nodes.contains(&leaf.node) && !leaf.kind.is_whole()).then(|| (leaf.node, value_hash(leaf.text)));
            if let Some(subject) =
                same.and_then(|same| by_text.get_mut(&same)?.pop_front()).filter(|it| it.text == leaf.text)
            {
                *edits = [subject.written, subject.earlier].concat();
            }
        };
        if !nodes.is_empty() {
            self.edits.splice(..0, self.body.walk(&mut Decoding(write)));
        }
    }
}

/// Visits all that the scan may have, but for archives, which take no edit.
struct Decoding<F>(F);

impl<F: Visitor> Visitor for Decoding<F> {
    fn decodes(&mut self, _: Leaf<'_>) -> bool {
        true
    }

    fn opens_files(&self) -> bool {
        true
    }

    fn leaf(&mut self, leaf: Leaf<'_>, edits: &mut Vec<Edit>) {
        self.0.leaf(leaf, edits);
    }
}

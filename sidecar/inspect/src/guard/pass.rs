//! One walk over a message that runs each text past the guards of its part, and the gate that checks a rewrite.

use foldhash::HashSet;
use outrider_policy::{GuardAction, GuardKind};

use super::clean::Tag;
use super::judge::value_hash;
use super::{Group, Judge, Restore, Selection, Spot, Subject, Treatment, consult};
use crate::content::{Content, Format, Leaf, LeafKind, Visitor};
use crate::edit::Edit;
use crate::limits::MAX_PARTS;
use crate::login::{has_signature, is_login_parameter};
use crate::model::is_sealed;
use crate::scope::{Cx, Direction, Stop, too_many};
use crate::shape::{Form, Part, Role, Shape};
use crate::unparsed::mentions_calls;
use crate::{Check, Finding};

/// What the guards made of a message that may go on.
#[derive(Default)]
pub struct Passed {
    pub edits: Vec<Edit>,
    /// The parts that must not, by their place in the shape.
    pub refused: Vec<(usize, Finding)>,
    /// Hashes of the values that were replaced on the way out.
    pub replaced: HashSet<u64>,
}

struct Walker<'w, 'e> {
    judge: Judge<'e>,
    content: Content<'w>,
    shape: &'w Shape<'w>,
    selections: [Option<Selection>; Role::COUNT],
    restores: bool,
    is_signed_url: bool,
    unknown_calls: Option<bool>,
    /// In the gate: the values that must not be there any more.
    gate: Option<&'w HashSet<u64>>,
    /// The first part that has not ended before the current node, and whether the node is in it.
    next_part: usize,
    inside: bool,
    role: Role,
    /// How many texts of the current node have been visited.
    ordinal: usize,
    /// The current node's tag, as long as nothing has been found in it.
    clean: Option<Tag>,
    /// What custom guards will be shown: the parts that have a tool phase, and under None all the rest.
    groups: Vec<(Option<usize>, Vec<Subject>)>,
    refused: Vec<(usize, Finding)>,
    denied: Option<Finding>,
}

impl<'w, 'e> Walker<'w, 'e> {
    fn new(cx: Cx<'e>, direction: Direction, content: Content<'w>, shape: &'w Shape<'w>) -> Self {
        Self {
            judge: Judge::new(cx, direction),
            content,
            shape,
            selections: [const { None }; Role::COUNT],
            restores: false,
            is_signed_url: matches!(content, Content::Other(Format::Target, url) if has_signature(url)),
            unknown_calls: None,
            gate: None,
            next_part: 0,
            inside: false,
            role: Role::Other,
            ordinal: 0,
            clean: None,
            groups: Vec::new(),
            refused: Vec::new(),
            denied: None,
        }
    }

    fn part(&self) -> Option<&'w Part<'w>> {
        self.inside.then(|| &self.shape.parts[self.next_part])
    }

    #[inline]
    fn treatment(&self, leaf: Leaf<'_>) -> Treatment {
        let provider_wrote = || {
            let by_provider = |part: &Part| matches!(part.form, Form::ProviderResult { .. });
            self.shape.is_model() && (self.role.phase().is_none() || self.part().is_some_and(by_provider))
        };
        match self.content {
            _ if leaf.kind == LeafKind::Binary => Treatment::Binary,
            Content::Json(_) if leaf.kind == LeafKind::WholeJson && leaf.node == 0 => Treatment::Binary,
            Content::Other(Format::Target, _) if is_login_parameter(leaf.key) => {
                if self.is_signed_url {
                    Treatment::Login
                } else {
                    Treatment::KeyParameter
                }
            }
            _ if !self.shape.opaque.is_empty() && self.shape.opaque.binary_search(&leaf.node).is_ok() => {
                Treatment::Opaque
            }
            _ if is_sealed(leaf.key) && provider_wrote() && !leaf.text.contains(&b' ') => Treatment::Opaque,
            _ if self.role == Role::Thinking => Treatment::Signed,
            _ => Treatment::Plain,
        }
    }

    /// In a model's reply only what we understand is restored, so that a new kind of call can't receive a secret.
    fn restore(&self, leaf: Leaf<'_>, treatment: Treatment) -> Restore<'w> {
        match self.role {
            _ if treatment != Treatment::Plain || leaf.kind.is_whole() => Restore::Nothing,
            Role::Call => Restore::Arguments(self.part().and_then(|part| part.tool.as_deref())),
            Role::Answer => Restore::Everything,
            _ if self.shape.is_model() => Restore::Nothing,
            _ => Restore::Everything,
        }
    }

    /// Whether a placeholder here may be in a tool call of an API that we don't know.
    fn may_be_call(&mut self, leaf: Leaf<'_>) -> bool {
        crate::vault::find_placeholders(leaf.text).next().is_some()
            && *self.unknown_calls.get_or_insert_with(|| mentions_calls(self.content.source()))
    }

    fn block(&mut self, part: Option<usize>, finding: Finding) {
        match part.filter(|&at| !matches!(self.shape.parts[at].form, Form::Whole)) {
            Some(at) if self.refused.last().is_some_and(|(last, _)| *last == at) => {}
            Some(at) => self.refused.push((at, finding)),
            None => self.denied = Some(finding),
        }
    }

    fn deny_if(&mut self, outcome: Result<(), Stop>) {
        if let Err(finding) = outcome {
            self.denied.get_or_insert(*finding);
        }
    }

    fn check_gate(&mut self, replaced: &HashSet<u64>, text: &[u8], spot: Spot<'_>) {
        if self.judge.overworked {
            self.denied = Some(self.judge.cx.overworked());
            return;
        }
        let Some(selection) = &self.selections[self.role as usize] else { return };
        let guards = &self.judge.cx.engine.plan.guards;
        let survivor = self.judge.hits.iter().find(|hit| {
            let guard = &guards[hit.guard];
            let is_known = matches!(guard.kind, GuardKind::Secrets { .. });
            guard.origin.enforced
                && hit.action != GuardAction::Warn
                && !self.judge.goes_to_its_tool(guard, selection, spot)
                && (is_known || replaced.contains(&value_hash(&text[hit.span.clone()])))
        });
        self.denied = survivor.map(|hit| Finding {
            check: Check::Gate,
            verdict: crate::Verdict::Block,
            reason: "a value was still there after the message was rewritten".into(),
            location: locate(self.judge.cx, self.content, spot.node, "body"),
            ..self.judge.finding(hit, selection.phase, spot.tool)
        });
    }
}

impl Visitor for Walker<'_, '_> {
    #[inline]
    fn enter(&mut self, node: usize, raw: &[u8]) -> bool {
        let parts = &self.shape.parts;
        while parts.get(self.next_part).is_some_and(|part| part.nodes.end <= node) {
            self.next_part += 1;
        }
        self.inside = parts.get(self.next_part).is_some_and(|part| part.nodes.start <= node);
        self.role = self.part().map_or(Role::Other, |part| part.role);
        if self.role == Role::Streamed || self.denied.is_some() {
            return false;
        }
        let (cx, direction) = (self.judge.cx, self.judge.direction);
        let from_model = direction == Direction::Inbound && self.shape.is_model();
        let selection = self.selections[self.role as usize]
            .get_or_insert_with(|| Selection::new(cx, direction, self.role, from_model));
        if selection.is_empty() {
            return self.restores;
        }
        (self.ordinal, self.clean) = (0, None);
        if let Content::Json(document) = self.content
            && direction == Direction::Outbound
            && self.shape.is_model()
            && selection.custom.is_empty()
        {
            self.clean = cx.engine.clean.tag(raw, || {
                let (key, is_opaque) = (document.key_of(&document.nodes[node]), self.shape.opaque.binary_search(&node));
                cx.engine.memory.key((&cx.scope.target, self.role as u8, key, is_opaque.is_ok()))
            });
        }
        !self.clean.is_some_and(|tag| cx.engine.clean.contains(tag))
    }

    #[inline]
    fn has_room(&mut self, bytes: usize) -> bool {
        let outcome = self.judge.count_copies(bytes);
        self.deny_if(outcome);
        self.denied.is_none()
    }

    #[inline]
    fn leave(&mut self) {
        if let Some(tag) = self.clean.take().filter(|_| self.denied.is_none()) {
            self.judge.cx.engine.clean.insert(tag);
        }
    }

    #[inline]
    fn leaf(&mut self, leaf: Leaf<'_>, edits: &mut Vec<Edit>) {
        let treatment = self.treatment(leaf);
        let Some(selection) = &self.selections[self.role as usize] else { return };
        let shown_to_custom = !selection.custom.is_empty() && self.gate.is_none();
        self.judge.find(selection, leaf, treatment);
        self.ordinal += 1;
        if self.judge.found_any() && self.denied.is_none() {
            self.clean = None;
            let spot = Spot { node: leaf.node, tool: self.part().and_then(|part| part.tool.as_deref()), treatment };
            if let Some(replaced) = self.gate {
                self.check_gate(replaced, leaf.text, spot);
            } else if let Some(finding) = self.judge.act(selection, leaf.text, spot, edits) {
                self.block(self.inside.then_some(self.next_part), finding);
            }
        }
        if shown_to_custom && Subject::is_worth_showing(leaf) {
            let outcome = self.judge.count_kept(Subject::cost(leaf));
            if outcome.is_err() {
                return self.deny_if(outcome);
            }
            let subject = Subject::new(leaf, self.ordinal, treatment, edits);
            let key = self.role.phase().map(|_| self.next_part);
            let found = match key {
                None => self.groups.iter_mut().find(|(other, _)| other.is_none()),
                Some(_) => self.groups.last_mut().filter(|(other, _)| *other == key),
            };
            match found {
                Some((_, subjects)) => subjects.push(subject),
                None => self.groups.push((key, vec![subject])),
            }
        }
        if self.restores {
            let restore = match self.restore(leaf, treatment) {
                Restore::Everything if self.role == Role::Other && self.may_be_call(leaf) => Restore::Arguments(None),
                restore => restore,
            };
            let outcome = self.judge.restore(leaf.text, restore, edits);
            self.deny_if(outcome);
        }
    }
}

/// Runs the guards over a message. `place` names it in findings.
pub async fn pass(
    cx: Cx<'_>,
    direction: Direction,
    content: Content<'_>,
    shape: &Shape<'_>,
    place: &str,
) -> Result<Passed, Stop> {
    if shape.parts.len() > MAX_PARTS {
        return Err(cx.stop(too_many("tool definitions, calls and results in the message", MAX_PARTS)));
    }
    let mut walker = Walker::new(cx, direction, content, shape);
    walker.restores = direction == Direction::Inbound && cx.restores();
    let mut edits = content.walk(&mut walker);
    walker.judge.record(|node| locate(cx, content, node, place));
    let has_calls = || shape.parts.iter().any(|part| part.role == Role::Call);
    if walker.denied.is_none() && (!walker.groups.is_empty() || !cx.engine.custom_guards.is_empty() && has_calls()) {
        Box::pin(run_custom(&mut walker, place, &mut edits)).await;
    }
    match walker.denied {
        Some(finding) => Err(Box::new(finding)),
        None => Ok(Passed { edits, refused: walker.refused, replaced: walker.judge.replaced }),
    }
}

async fn run_custom(walker: &mut Walker<'_, '_>, place: &str, edits: &mut Vec<Edit>) {
    let (cx, direction, content, shape) = (walker.judge.cx, walker.judge.direction, walker.content, walker.shape);
    let mut groups = std::mem::take(&mut walker.groups);
    // A call is judged even if its arguments hold no text.
    let with_text: HashSet<_> = groups.iter().map(|(key, _)| *key).collect();
    let calls = (0..shape.parts.len()).filter(|&at| shape.parts[at].role == Role::Call).map(Some);
    groups.extend(calls.filter(|key| !with_text.contains(key)).map(|key| (key, Vec::new())));
    let refused: HashSet<_> = walker.refused.iter().map(|(at, _)| Some(*at)).collect();
    let mut written = Vec::new();
    for (key, mut subjects) in groups {
        if walker.denied.is_some() || refused.contains(&key) {
            continue;
        }
        let part = key.map(|at| &shape.parts[at]);
        let role = part.map_or(Role::Other, |part| part.role);
        let selection = Selection::new(cx, direction, role, direction == Direction::Inbound && shape.is_model());
        let arguments =
            part.filter(|_| matches!(role, Role::Call | Role::PastCall)).map(|part| part.arguments(content, &[]));
        let tool = part.and_then(|part| part.tool.as_deref());
        let group = Group { selection: &selection, tool, arguments: arguments.as_deref(), place, fresh_from: 0 };
        match consult(&mut walker.judge, group, &mut subjects).await {
            Some(finding) => walker.block(key, finding),
            None => written.extend(subjects.into_iter().filter(|subject| !subject.written.is_empty())),
        }
    }
    if !written.is_empty() {
        written.sort_by_key(|subject| std::cmp::Reverse((subject.node, subject.ordinal)));
        let mut current = (0, 0);
        edits.extend(content.walk(&mut |leaf: Leaf<'_>, edits: &mut Vec<Edit>| {
            current = (leaf.node, if leaf.node == current.0 { current.1 + 1 } else { 1 });
            if let Some(subject) = written.pop_if(|subject| (subject.node, subject.ordinal) == current) {
                *edits = subject.written;
            }
        }));
    }
}

/// Scans what is about to leave after a rewrite, and refuses it if a known secret or a replaced value is in it.
pub fn gate(cx: Cx<'_>, content: Content<'_>, shape: &Shape<'_>, replaced: &HashSet<u64>) -> Result<(), Stop> {
    let mut walker = Walker::new(cx, Direction::Outbound, content, shape);
    walker.gate = Some(replaced);
    content.walk(&mut walker);
    walker.denied.map_or(Ok(()), |finding| Err(cx.stop(finding)))
}

fn locate(cx: Cx<'_>, content: Content<'_>, node: usize, place: &str) -> String {
    match content {
        Content::Json(document) => cx.engine.redact(&format!("{place}{}", document.root().path_to(node))),
        Content::Other(..) => place.into(),
    }
}

//! One walk over a message that runs each text past the guards of its part.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use outrider_policy::{GuardAction, GuardKind};

use super::find::Hit;
use super::history::{History, State};
use super::remote::is_worth_asking;
use super::scanner::value_hash;
use super::{Party, Recurs, Scanner, Selection, Spot, Subjects, Treatment, guard_finding};
use crate::body::{ArchiveLimit, Body, Format, Leaf, LeafKind, Packing, Visitor, base64};
use crate::edit::Edit;
use crate::protocol::shape::{Form, Part, Role, Shape};
use crate::protocol::unparsed::mentions_calls;
use crate::rules::login::{LoginBody, has_signature};
use crate::scope::{Direction, FINDING_BYTES, Scope, Wire};
use crate::state::conversation::{Echoes, Restore, Restorer, is_file_text, placeholder};
use crate::step::Stop;
use crate::{Check, Finding, Unscanned, Verdict};
use outrider_actions::names::words;

/// A walk pauses when it has scanned this much, which takes about a millisecond.
pub(super) const WINDOW: usize = 256 * 1024;
/// A byte is tagged this many times sooner than it is scanned.
const TAGGING_SPEED: usize = 8;
/// The last word in the name of a field that holds an opaque token.
const TOKENS: [&str; 8] = ["cursor", "state", "id", "after", "before", "next", "page", "etag"];

/// Names the texts that a custom guard is shown together.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct GroupKey {
    /// A part that has a tool phase; None for all the rest.
    pub part: Option<usize>,
    /// In a prompt, the section that is their message.
    pub message: Option<usize>,
}

/// What the guards have found in the parts of a message.
#[derive(Default)]
pub struct Found {
    /// The parts that must not go on, by their place in the shape.
    pub refused: Vec<(usize, Finding)>,
    /// The definitions in which a guard found an injection, whatever it did about that.
    pub poisoned: Vec<usize>,
    /// What custom guards will be shown, and where in that list each group is.
    pub(super) subjects: Vec<(GroupKey, Subjects)>,
    pub(super) groups: HashMap<GroupKey, usize>,
    pub(super) denied: Option<Finding>,
}

impl Found {
    pub(super) fn block(&mut self, shape: &Shape, part: Option<usize>, finding: Finding) {
        match part.filter(|&at| shape.can_spare(&shape.parts[at])) {
            Some(at) if self.refused.last().is_some_and(|(last, _)| *last == at) => {}
            Some(at) => self.refused.push((at, finding)),
            None => self.denied = Some(finding),
        }
    }
}

pub(super) struct EchoSearch {
    pub own: Option<Echoes>,
    pub restored: Option<Arc<Echoes>>,
    /// A keyed hash of the values.
    pub name: u64,
}

/// Where a walk goes on after a pause.
#[derive(Clone, Copy, Default)]
pub(super) struct Cursor {
    section: usize,
    node: usize,
    /// The section has had an echo before that node.
    has_echo: bool,
}

/// What a walk is for.
#[derive(Clone, Copy)]
pub(super) enum Task<'w> {
    /// Collects the texts that remote guards must be asked about.
    Gather,
    Scan,
    /// Replaces values that were found elsewhere in the prompt, or that were restored into an earlier reply.
    Echoes(&'w EchoSearch),
    /// Checks a rewrite, in which these values must not be left.
    Gate(&'w HashSet<u64>),
}

pub(super) struct Walker<'w, 'e> {
    task: Task<'w>,
    pub scanner: Scanner<'e>,
    pub found: Found,
    pub(super) body: &'w Body<'w>,
    pub(super) shape: &'w Shape,
    selections: [Option<Selection>; Role::COUNT],
    restores: bool,
    pub(super) is_signed_url: bool,
    pub(super) is_login_body: Option<bool>,
    unknown_calls: Option<bool>,
    /// The first part that has not ended before the current node, and whether the node is in it.
    next_part: usize,
    inside: bool,
    pub(super) role: Role,
    scanned: usize,
    findings: usize,
    /// The section that is being walked, if it is a message, and what it has had.
    message: Option<usize>,
    is_flagged: bool,
    has_unread: bool,
    /// Some of the current node has been marked as unread.
    is_unread: bool,
    /// The name of the archive's member that is being read.
    member: Vec<u8>,
}

impl<'w, 'e> Walker<'w, 'e> {
    pub fn new(task: Task<'w>, mut scanner: Scanner<'e>, body: &'w Body<'w>, shape: &'w Shape) -> Self {
        if shape.is_prompt {
            scanner.recurs = Recurs::InPrompts;
        } else if body.is(&Format::Target) {
            scanner.recurs = Recurs::InHeads;
        }
        Self {
            restores: scanner.direction == Direction::Inbound && scanner.scope.restores(),
            is_signed_url: body.is(&Format::Target) && has_signature(body.source()),
            task,
            scanner,
            found: Found::default(),
            body,
            shape,
            selections: [const { None }; Role::COUNT],
            is_login_body: None,
            unknown_calls: None,
            next_part: 0,
            inside: false,
            role: Role::Other,
            scanned: 0,
            findings: 0,
            message: None,
            is_flagged: false,
            has_unread: false,
            is_unread: false,
            member: Vec::new(),
        }
    }

    /// Walks on, past the messages that `history` knows to need no walk. If it pauses, gives where to go on from.
    pub fn run(&mut self, history: &mut History, from: Cursor, edits: &mut Vec<Edit>) -> Option<Cursor> {
        let (scope, body) = (self.scanner.scope, self.body);
        if history.sections.is_empty() {
            let node = body.walk_nodes(body.root().nodes(), from.node, self, edits)?;
            return Some(Cursor { node, ..from });
        }
        for at in from.section..history.sections.len() {
            let from = if at == from.section { from } else { Cursor { section: at, node: 0, has_echo: false } };
            if self.pauses() {
                return Some(from);
            }
            self.scanned += history.recall(at, scope, body, self.shape) / TAGGING_SPEED;
            let section = &mut history.sections[at];
            match self.task {
                Task::Scan if section.state == State::Recalled && section.clean.has_unread => {
                    scope.log.note_unscanned(Unscanned::OpaqueFormat);
                    continue;
                }
                Task::Gather | Task::Scan | Task::Gate(_) if section.state == State::Recalled => continue,
                Task::Echoes(search) if section.clean.lacks_echoes == Some(search.name) => continue,
                _ => {}
            }
            (self.message, self.is_flagged, self.has_unread) = (section.is_message().then_some(at), false, false);
            let paused = body.walk_nodes(section.nodes.clone(), from.node, self, edits);
            let is_flagged = self.is_flagged | std::mem::take(&mut self.scanner.gave_up) | from.has_echo;
            section.clean.has_unread |= self.has_unread;
            match self.task {
                Task::Scan if is_flagged => section.state = State::Flagged,
                Task::Echoes(search) if !is_flagged && paused.is_none() => {
                    (section.clean.lacks_echoes, section.is_changed) = (Some(search.name), true);
                }
                _ => {}
            }
            if let Some(node) = paused {
                return Some(Cursor {
                    section: at,
                    node,
                    has_echo: is_flagged && matches!(self.task, Task::Echoes(_)),
                });
            }
        }
        None
    }

    pub(super) fn part(&self) -> Option<&'w Part> {
        self.inside.then(|| &self.shape.parts[self.next_part])
    }

    /// In a model's reply only what we understand is restored, so that a new kind of call can't receive a secret. A
    /// call's arguments are restored when the call is judged.
    fn restore(&mut self, leaf: Leaf<'_>, treatment: Treatment, edits: &mut Vec<Edit>) {
        if treatment != Treatment::Plain || leaf.kind.is_whole() || !placeholder::is_in(leaf.text) {
            return;
        }
        let source = self.body.source();
        let mode = match self.role {
            Role::Answer => Restore::Everything,
            _ if self.shape.is_model() || self.role == Role::Call => return,
            _ if self.scanner.scope.request.expects_answer || self.scanner.scope.request.offers_tools => {
                Restore::AsInAnyCall
            }
            Role::Other if *self.unknown_calls.get_or_insert_with(|| mentions_calls(source)) => Restore::AsInAnyCall,
            _ => Restore::Everything,
        };
        let outcome =
            Restorer::new(mode).restore(self.scanner.scope, leaf.text, leaf.text.len(), false).and_then(|restored| {
                // Each value is copied again when it is escaped.
                self.scanner.count_kept(restored.iter().map(|edit| FINDING_BYTES + 2 * edit.text.len()).sum())?;
                edits.extend(restored);
                Ok(())
            });
        self.deny_if(outcome);
    }

    fn by_model(&self) -> bool {
        matches!(self.role, Role::Answer | Role::PastCall)
    }

    /// A secret that was restored for a tool must reach that tool when it runs as a local server.
    fn let_through_to_local_tool(&mut self, leaf: Leaf<'_>) {
        let (scope, call) = (self.scanner.scope, self.part().filter(|part| part.role == Role::Call));
        let is_local = matches!(scope.wire, Wire::Stdio | Wire::Relayed);
        let (Some(call), Body::Json(document), true) = (call, self.body, is_local) else { return };
        let (tool, arguments) = (call.tool.as_deref().unwrap_or_default(), document.value(call.nodes.start));
        // A file's text may be JSON itself, and the leaf one of its strings.
        let (node, mut in_file) = (&document.nodes[leaf.node], None);
        let mut in_file = || {
            *in_file.get_or_insert_with(|| {
                is_file_text(tool, document, arguments, document.key_of(node).0, document.inner(node))
            })
        };
        self.scanner.hits.retain(|hit| {
            let guard = &scope.engine.plan.guards[hit.guard];
            !(guard.restore_in_tools.matches(tool) || (guard.restore_in_files && in_file()))
        });
    }

    fn act(&mut self, leaf: Leaf<'_>, treatment: Treatment, edits: &mut Vec<Edit>) {
        let (part, form) = (self.part(), self.part().map(|part| &part.form));
        let is_talk = self.shape.is_prompt
            && treatment == Treatment::Plain
            && matches!(form, None | Some(Form::Talk | Form::Attachment(_) | Form::ListedAttachment(_)));
        if is_talk {
            self.scanner.replace_instead_of_blocking();
        }
        self.let_through_to_local_tool(leaf);
        let (tool, records) = (part.and_then(|part| part.tool.as_deref()), self.flagged_records(leaf, treatment));
        if let Task::Gate(replaced) = self.task {
            return self.check_gate(replaced, leaf, tool);
        }
        if self.role == Role::Definition && self.scanner.hits.iter().any(Hit::is_injection) {
            self.found.poisoned.push(self.next_part);
        }
        let goes_alone = part.is_some_and(|part| self.shape.can_spare(part));
        let is_resent = self.shape.is_resent(leaf.node) && (goes_alone || !self.scanner.hits.iter().any(Hit::blocks));
        let spot = Spot { tool, treatment, by_model: self.by_model(), is_resent, records: &records };
        let Some(selection) = &self.selections[self.role as usize] else { return };
        let Some(mut finding) = self.scanner.act(selection, leaf, spot, edits) else { return };
        if self.role == Role::User && !finding.guard.is_empty() {
            let place = locate(self.scanner.scope, self.body, leaf.node, "body");
            finding.reason += &format!(" in the user's message, at {place}; send the message again without it");
        }
        self.found.block(self.shape, self.inside.then_some(self.next_part), finding);
    }

    fn replace_echoes(&mut self, leaf: Leaf<'_>, edits: &mut Vec<Edit>) {
        let (Task::Echoes(EchoSearch { own, restored, .. }), Some(selection)) =
            (self.task, &self.selections[self.role as usize])
        else {
            return;
        };
        // A single word is sought only where that person is meant: not in the system prompt, and if it was restored in
        // some conversation, only in what a model said.
        let (is_system, by_model) = (self.role == Role::Other, self.by_model());
        let own = own.iter().flat_map(|it| it.find(leaf.text)).filter(|(_, echo)| !(is_system && echo.is_one_word()));
        let restored = restored.iter().flat_map(|it| it.find(leaf.text));
        let mut found = own.chain(restored.filter(|(_, echo)| by_model || !echo.is_one_word())).peekable();
        // A name may also be a word of the protocol, or of a tool's definition.
        let is_free_text = self.role != Role::Definition && leaf.kind != LeafKind::Key && !leaf.kind.is_whole();
        // A short name stands in any long run of base64 by chance.
        let is_free_text =
            is_free_text && !(leaf.text.len() > 256 && base64::may_be(leaf.text) && !leaf.text.contains(&b' '));
        if !is_free_text || found.peek().is_none() || self.treatment(leaf) != Treatment::Plain {
            return;
        }
        self.is_flagged = true;
        let scope = self.scanner.scope;
        for (guard, value) in self.scanner.replace_echoes(selection, found, leaf, by_model, edits) {
            match self.scanner.made.replaced.insert(value) && !scope.has_had(value) {
                true => {
                    let guard = &scope.engine.plan.guards[guard];
                    let finding =
                        guard_finding(guard, "restored-value", "a value that was restored into a reply came back");
                    let (phase, location) =
                        (Some(selection.phase_of(guard)), locate(scope, self.body, leaf.node, "body"));
                    scope.log.record(Finding { verdict: Verdict::Rewrite, phase, location, ..finding });
                }
                false => scope.log.note_rewrite(),
            }
        }
        let outcome = self.scanner.count_kept(edits.len() * FINDING_BYTES);
        self.deny_if(outcome);
    }

    fn deny_if(&mut self, outcome: Result<(), Stop>) {
        if let Err(finding) = outcome {
            self.found.denied.get_or_insert(*finding);
        }
    }

    fn check_gate(&mut self, replaced: &HashSet<u64>, leaf: Leaf<'_>, tool: Option<&str>) {
        if self.scanner.is_over_work_limit {
            self.found.denied = Some(self.scanner.scope.over_work_limit());
            return;
        }
        let Some(selection) = &self.selections[self.role as usize] else { return };
        let guards = &self.scanner.scope.engine.plan.guards;
        let survivor = self.scanner.hits.iter().find(|hit| {
            let is_known = matches!(guards[hit.guard].kind, GuardKind::Secrets { .. });
            hit.enforced
                && hit.action != GuardAction::Warn
                && (is_known || replaced.contains(&value_hash(&leaf.text[hit.span.clone()])))
        });
        self.found.denied = survivor.map(|hit| Finding {
            check: Check::Gate,
            verdict: Verdict::Block,
            reason: "a value was still there after the message was rewritten".into(),
            location: locate(self.scanner.scope, self.body, leaf.node, "body"),
            ..self.scanner.finding(hit, self.scanner.phase_of(hit, selection), tool)
        });
    }
}

impl Visitor for Walker<'_, '_> {
    #[inline]
    fn enter(&mut self, node: usize) -> bool {
        let parts = &self.shape.parts;
        while parts.get(self.next_part).is_some_and(|part| part.nodes.end <= node) {
            self.next_part += 1;
        }
        self.inside = parts.get(self.next_part).is_some_and(|part| part.nodes.start <= node);
        self.role = self.part().map_or(Role::Other, |part| part.role);
        if self.role == Role::Streamed || self.found.denied.is_some() {
            return false;
        }
        let (scope, direction) = (self.scanner.scope, self.scanner.direction);
        let selection = self.selections[self.role as usize].get_or_insert_with(|| {
            Selection::new(scope, direction, self.role, party(direction, self.body, self.shape))
        });
        if selection.is_empty() {
            return self.restores;
        }
        self.is_unread = false;
        true
    }

    #[inline]
    fn has_room(&mut self, bytes: usize) -> bool {
        let outcome = self.scanner.count_copies(bytes);
        self.deny_if(outcome);
        self.found.denied.is_none()
    }

    #[inline]
    fn pauses(&self) -> bool {
        self.scanned > WINDOW
    }

    fn decodes(&mut self, string: Leaf<'_>) -> bool {
        // What a server has handed out, or a client logs in with, must reach it as it is.
        let is_token = words(string.key).last().is_some_and(|last| TOKENS.contains(&last.as_str()));
        let is_kept = is_token || LoginBody::has_place_for(string) || self.body.is(&Format::Target);
        let is_text = matches!(self.treatment(string), Treatment::Plain | Treatment::Binary);
        self.opens_files()
            && is_text
            && !is_kept
            && (string.packing != Packing::Loose || !self.keeps_base64(string.node))
    }

    fn opens_files(&self) -> bool {
        !matches!(self.task, Task::Echoes(_))
    }

    fn unpacks(&self) -> bool {
        matches!(self.task, Task::Gather | Task::Scan) && self.found.denied.is_none()
    }

    fn findings(&self) -> usize {
        self.findings
    }

    fn in_member(&mut self, name: &[u8]) {
        name.clone_into(&mut self.member);
    }

    fn unread(&mut self) {
        let selection = self.selections[self.role as usize].as_ref().filter(|_| matches!(self.task, Task::Scan));
        // A guard that refuses what it can't read has a finding, on each turn.
        self.is_flagged |= selection.is_some_and(Selection::is_strict);
        self.has_unread |= selection.is_some();
        if !std::mem::replace(&mut self.is_unread, true)
            && let Some(Err(finding)) = selection
                .map(|selection| selection.mark_member(self.scanner.scope, Unscanned::OpaqueFormat, &self.member))
        {
            self.found.block(self.shape, self.inside.then_some(self.next_part), *finding);
        }
    }

    /// A download that is too large to look into is only marked, as one that is too large to hold is.
    fn past_limit(&mut self, limit: ArchiveLimit) {
        let acts = self.selections[self.role as usize].as_ref().is_some_and(Selection::acts);
        if self.scanner.direction == Direction::Inbound || !acts || matches!(self.task, Task::Gather) {
            return self.unread();
        }
        let finding =
            self.scanner.scope.log.stop(Finding::unreadable(limit.rule(), &format!("{limit}, so it can't be scanned")));
        self.is_flagged = true;
        self.found.block(self.shape, self.inside.then_some(self.next_part), *finding);
    }

    #[inline]
    fn leaf(&mut self, leaf: Leaf<'_>, edits: &mut Vec<Edit>) {
        self.scanned += leaf.text.len() * usize::from(!leaf.kind.is_whole());
        if matches!(self.task, Task::Echoes(_)) {
            return self.replace_echoes(leaf, edits);
        }
        let mut treatment = self.treatment(leaf);
        let Some(selection) = &self.selections[self.role as usize] else { return };
        if matches!(self.task, Task::Gather) {
            let is_protocol = matches!(self.role, Role::Other | Role::Definition)
                && (self.shape.is_prompt || self.shape.is_model() || self.shape.is_rpc);
            let is_asked = selection.has_remote && is_worth_asking(leaf, treatment, is_protocol);
            let outcome = if is_asked { self.scanner.gather(selection, leaf) } else { Ok(()) };
            return self.deny_if(outcome);
        }
        let shown_to_custom = !selection.custom.is_empty() && matches!(self.task, Task::Scan);
        self.scanner.find(selection, leaf, treatment);
        if !self.scanner.found_any()
            && self.keeps_base64(leaf.node)
            && let Some(text) = base64::text_of(leaf.text)
        {
            self.scanner.find(selection, Leaf { text: &text, ..leaf }, treatment);
            self.scanner.known.clear();
            self.scanner.hits.iter_mut().for_each(|hit| hit.span = 0..leaf.text.len());
        }
        if self.scanner.found_any()
            && treatment == Treatment::Plain
            && let Some(login) = self.login_treatment(leaf)
            && let Some(selection) = &self.selections[self.role as usize]
        {
            treatment = login;
            self.scanner.find(selection, leaf, treatment);
        }
        if self.scanner.found_any() && self.found.denied.is_none() {
            (self.is_flagged, self.findings) = (true, self.findings + 1);
            self.act(leaf, treatment, edits);
        }
        if shown_to_custom && Subjects::is_worth_showing(leaf) {
            let outcome =
                self.scanner.count_kept(Subjects::cost(leaf, matches!(self.role, Role::Call | Role::PastCall)));
            if outcome.is_err() {
                return self.deny_if(outcome);
            }
            let key = GroupKey { part: self.role.phase().map(|_| self.next_part), message: self.message };
            let Found { subjects, groups, .. } = &mut self.found;
            let at = *groups.entry(key).or_insert_with(|| {
                subjects.push((key, Subjects::default()));
                subjects.len() - 1
            });
            subjects[at].1.push(leaf, treatment, edits);
        }
        if self.restores {
            self.restore(leaf, treatment, edits);
        }
    }
}

pub(super) fn party(direction: Direction, body: &Body<'_>, shape: &Shape) -> Party {
    let first_key = body.root().members().next().map(|(key, _)| key);
    let is_otlp_json = first_key
        .is_some_and(|key| ["resourceSpans", "resourceLogs", "resourceMetrics"].iter().any(|name| key.is(name)));
    match direction {
        Direction::Outbound if shape.is_prompt => Party::ToModel,
        Direction::Outbound if is_otlp_json || matches!(body, Body::Other(Format::Otlp(_), _)) => Party::ToCollector,
        Direction::Inbound if shape.is_model() => Party::FromModel,
        _ => Party::Other,
    }
}

pub(super) fn locate(scope: &Scope, body: &Body<'_>, node: usize, place: &str) -> String {
    match body {
        Body::Json(document) => scope.engine.redact(&format!("{place}{}", document.root().path_to(node))),
        Body::Other(..) => place.into(),
    }
}

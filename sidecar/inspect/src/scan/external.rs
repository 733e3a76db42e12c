//! Asks the external guards in their order. Each is shown what the guards before it in its policy left, less known secrets.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use outrider_policy::{FailureMode, GuardAction, GuardKind, PlannedGuard};

use super::subjects::Subject;
use super::{Scanner, Selection, Spot, Subjects, Treatment, guard_finding};
use crate::body::{Body, Format, Leaf, LeafKind};
use crate::edit::{Edit, Rank, Replacement, splice};
use crate::scope::{Direction, Scope};
use crate::step::{Answer, Question, Step, Stop};
use crate::{Destination, Engine, Finding, GuardFailure, GuardInput, GuardOutput, Phase, TextEdit, Unscanned, Verdict};

/// The most texts in one call of a guard. A message with more takes several, unless they are a call's arguments.
const MAX_TEXTS: usize = 8192;
/// Further groups wait for the next question once one holds this many bytes.
const QUESTION_BYTES: usize = 1 << 20;

/// The rule of the finding that a guard has failed.
pub const FAILURE: &str = "failure";

/// Texts that share a phase and a tool.
pub struct Group {
    pub selection: Selection,
    /// The part of the message that they are.
    pub part: Option<usize>,
    /// The section of a prompt that they are in, if it is a message.
    pub message: Option<usize>,
    pub tool: Option<String>,
    pub arguments: Option<Vec<u8>>,
    /// On a stream, the text before this offset has been sent, and is there only as context.
    pub fresh_from: usize,
    /// It is a part of a prompt, which the next turn will send again.
    pub is_history: bool,
    pub subjects: Subjects,
    pub blocked: Option<Stop>,
    /// No guard has answered anything but Allow.
    pub is_allowed: bool,
}

/// A group as one guard is shown it.
#[derive(Hash)]
pub struct Shown {
    phase: Phase,
    tool: Option<String>,
    arguments: Option<String>,
    pub texts: Arc<[String]>,
}

impl Shown {
    pub fn input<'a>(&'a self, destination: &'a Destination) -> GuardInput<'a> {
        GuardInput {
            phase: self.phase,
            destination,
            tool: self.tool.as_deref(),
            arguments: self.arguments.as_deref(),
            texts: &self.texts,
        }
    }

    pub fn check(&self, mut output: GuardOutput) -> Result<GuardOutput, GuardFailure> {
        if let GuardOutput::Edits(edits) = &mut output {
            if edits.is_empty() {
                return Ok(GuardOutput::Allow);
            }
            edits.sort_by_key(|edit| (edit.text, edit.range.start, edit.range.end));
            let fits =
                |edit: &TextEdit| self.texts.get(edit.text).and_then(|text| text.get(edit.range.clone())).is_some();
            let overlap = |pair: &[TextEdit]| pair[0].text == pair[1].text && pair[0].range.end > pair[1].range.start;
            if !edits.iter().all(fits) || edits.windows(2).any(overlap) {
                return Err(GuardFailure("an edit is out of bounds, splits a character or overlaps another".into()));
            }
        }
        Ok(output)
    }
}

/// Asks each guard about a message's groups. The outcome is in each group's `blocked`, and in its
/// subjects' `written`.
pub struct Chain {
    pub groups: Vec<Group>,
    direction: Direction,
    place: Cow<'static, str>,
    /// The place in the plan of the guard that is asked next, or now.
    guard: usize,
    /// The group, and the text in it, that this guard is to see next.
    next: (usize, usize),
    asked: Vec<Asked>,
}

/// What one of a question's groups stands for.
struct Asked {
    group: usize,
    first_text: usize,
    /// Under which an Allow is remembered. A guard has no memory, so it would say the same again.
    tag: Option<u64>,
}

impl Chain {
    pub fn new(direction: Direction, place: impl Into<Cow<'static, str>>, groups: Vec<Group>) -> Self {
        Self { groups, direction, place: place.into(), guard: 0, next: (0, 0), asked: Vec::new() }
    }

    pub fn run(&mut self, scope: &mut Scope) -> Step<()> {
        if let Some(Answer::Guard(outputs)) = scope.answer.take() {
            for (asked, output) in self.asked.drain(..).zip(outputs) {
                if let (Some(tag), Ok(GuardOutput::Allow)) = (asked.tag, &output) {
                    scope.engine.history.allowed.lock().insert(tag, (), 1);
                }
                let (group, at) = (&mut self.groups[asked.group], (self.guard, asked.first_text));
                group.is_allowed &= matches!(output, Ok(GuardOutput::Allow));
                if group.blocked.is_none() {
                    group.blocked = group.take(scope, self.direction, &self.place, at, output).err();
                }
            }
        }
        while self.guard < scope.engine.plan.guards.len() {
            let groups = self.next_question(scope);
            if !groups.is_empty() {
                return Err(Question::Texts { guard: self.guard, groups }.into());
            }
            (self.guard, self.next) = (self.guard + 1, (0, 0));
        }
        for group in self.groups.iter_mut().filter(|group| group.blocked.is_none()) {
            group.blocked = group.recheck(scope, self.direction, &self.place).err();
        }
        Ok(())
    }

    /// Empty once the guard has seen all.
    fn next_question(&mut self, scope: &Scope) -> Vec<Shown> {
        let (engine, mut question, mut size) = (&scope.engine, Vec::new(), 0);
        while let Some(group) = self.groups.get(self.next.0).filter(|_| size < QUESTION_BYTES) {
            let ((at, first_text), count) = (self.next, group.subjects.len());
            let end = if group.arguments.is_some() { count } else { count.min(first_text + MAX_TEXTS) };
            self.next = if end < count && group.is_for(self.guard) { (at, end) } else { (at + 1, 0) };
            if !group.is_for(self.guard) {
                continue;
            }
            let shown = group.show(engine, self.guard, first_text..end);
            let tag = group.is_history.then(|| engine.memory.key((self.guard, &scope.destination, &shown)));
            if tag.is_none_or(|tag| engine.history.allowed.lock().get(&tag).is_none()) {
                size +=
                    size_of::<Shown>() + shown.texts.iter().map(|text| size_of::<String>() + text.len()).sum::<usize>();
                self.asked.push(Asked { group: at, first_text, tag });
                question.push(shown);
            }
        }
        question
    }
}

impl Group {
    pub fn new(selection: Selection, subjects: Subjects) -> Self {
        Self {
            selection,
            part: None,
            message: None,
            tool: None,
            arguments: None,
            fresh_from: 0,
            is_history: false,
            subjects,
            blocked: None,
            is_allowed: true,
        }
    }

    fn is_for(&self, guard: usize) -> bool {
        self.blocked.is_none() && self.selection.custom.contains(&guard)
    }

    fn show(&self, engine: &Engine, guard: usize, texts: Range<usize>) -> Shown {
        let subjects: Vec<_> = texts.map(|at| self.subjects.get(at)).collect();
        let mut redactions: Vec<_> = subjects.iter().map(|subject| subject.redaction(engine, guard)).collect();
        let redacted = subjects.iter().zip(&mut redactions);
        let texts = redacted.map(|(subject, edits)| as_text(splice(subject.text, edits))).collect();
        let arguments =
            self.arguments.as_ref().map(|arguments| redact_arguments(engine, arguments, &subjects, &redactions));
        Shown {
            phase: self.selection.phase,
            tool: self.tool.as_ref().map(|tool| engine.redact(tool)),
            arguments,
            texts,
        }
    }

    fn take(
        &mut self,
        scope: &Scope,
        direction: Direction,
        place: &str,
        (at, first_text): (usize, usize),
        output: Result<GuardOutput, GuardFailure>,
    ) -> Result<(), Stop> {
        let (engine, phase) = (&scope.engine, Some(self.selection.phase));
        let about =
            |finding| Finding { phase, tool: self.tool.as_ref().map(|tool| engine.redact(tool)), ..finding }.at(place);
        for edits in weigh(scope, &engine.plan.guards[at], output, about)?.chunk_by(|a, b| a.text == b.text) {
            let index = first_text + edits[0].text;
            let subject = self.subjects.get(index);
            let (treatment, redaction) = (subject.treatment, subject.redaction(engine, at));
            for edit in
                edits.iter().map(|edit| in_original(&redaction, edit.range.clone(), edit.replacement.as_bytes()).by(at))
            {
                match treatment {
                    _ if edit.end <= self.fresh_from && self.fresh_from > 0 => {}
                    _ if treatment == Treatment::Plain || treatment.may_log_in() => self.subjects.write(index, edit),
                    Treatment::Binary if direction == Direction::Outbound => {
                        let reason = "the guard asked for an edit where none can be made";
                        return Err(scope.log.stop(about(guard_finding(&engine.plan.guards[at], "edit", reason))));
                    }
                    _ => scope.log.note_unscanned(Unscanned::NotRewritable),
                }
            }
        }
        Ok(())
    }

    /// Blocking guards also see what a custom guard wrote.
    fn recheck(&self, scope: &Scope, direction: Direction, place: &str) -> Result<(), Stop> {
        for subject in self.subjects.iter().filter(|subject| !subject.written.is_empty()) {
            let text = splice(subject.text, &mut [subject.earlier, subject.written].concat());
            let (mut scanner, leaf) = (Scanner::new(scope, direction), Leaf::new(&text, b"", LeafKind::Value));
            scanner.find(&self.selection, leaf, subject.treatment);
            scanner.hits.retain(|hit| hit.action == GuardAction::Block);
            scanner.act_at(
                place,
                &self.selection,
                leaf,
                Spot { tool: self.tool.as_deref(), ..Spot::new(subject.treatment) },
            )?;
        }
        Ok(())
    }
}

/// Asks each custom guard that watches outbound traffic about a new connection. `next` is its place in the plan.
pub fn connection(scope: &mut Scope, next: &mut usize) -> Step<()> {
    if let Some(Answer::Guard(outputs)) = scope.answer.take() {
        for output in outputs {
            let output = output.map(|output| match output {
                GuardOutput::Edits(_) => GuardOutput::Warn { reason: "the guard asked to edit a connection".into() },
                output => output,
            });
            weigh(scope, &scope.engine.plan.guards[*next], output, |finding| finding.at("connection"))?;
        }
        *next += 1;
    }
    let watches = |guard: &PlannedGuard| {
        matches!(guard.kind, GuardKind::Wasm(_))
            && guard.phases.contains(Phase::Request)
            && guard.applies_to(scope.host())
    };
    let Some(skipped) = scope.engine.plan.guards[*next..].iter().position(watches) else { return Ok(()) };
    *next += skipped;
    let host = scope.engine.mask_secrets(scope.destination.host.as_bytes(), usize::MAX);
    Err(Question::Connection { guard: *next, destination: Destination { host, ..scope.destination.clone() } }.into())
}

/// Records an answer, lowered to what the guard's action permits, and gives the edits that are to be made.
pub(super) fn weigh(
    scope: &Scope,
    guard: &PlannedGuard,
    answer: Result<GuardOutput, GuardFailure>,
    about: impl Fn(Finding) -> Finding,
) -> Result<Vec<TextEdit>, Stop> {
    let most = |needs: GuardAction, verdict| if guard.action >= needs { verdict } else { Verdict::Warn };
    let (rule, reason, verdict, edits) = match answer {
        Ok(GuardOutput::Allow) => return Ok(Vec::new()),
        Ok(GuardOutput::Edits(edits)) => {
            ("edit", "the guard edited the text".into(), most(GuardAction::Mask, Verdict::Rewrite), edits)
        }
        Ok(GuardOutput::Warn { reason }) => ("warn", reason, Verdict::Warn, Vec::new()),
        Ok(GuardOutput::Deny { reason }) => ("deny", reason, most(GuardAction::Block, Verdict::Block), Vec::new()),
        Err(failure) => {
            // A guard that could only have warned has nothing to hold traffic back for.
            let closed = guard.failure_mode == FailureMode::Closed && guard.action != GuardAction::Warn;
            if !closed || !guard.origin.enforced {
                scope.log.note_unscanned(Unscanned::GuardFailedOpen);
            }
            (
                FAILURE,
                format!("the guard failed: {failure}"),
                if closed { Verdict::Block } else { Verdict::Warn },
                Vec::new(),
            )
        }
    };
    if rule != FAILURE && guard.excepts(rule, scope.host(), reason.as_bytes()) {
        return Ok(Vec::new());
    }
    let finding = about(Finding { verdict, ..guard_finding(guard, rule, scope.engine.redact(&reason)) });
    if guard.origin.enforced && verdict == Verdict::Block {
        return Err(scope.log.stop(finding));
    }
    scope.log.record(finding);
    Ok(if guard.origin.enforced && verdict == Verdict::Rewrite { edits } else { Vec::new() })
}

/// Invalid UTF-8 becomes question marks, byte for byte, so that offsets stay as they are.
fn as_text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|error| {
        let mut text = String::with_capacity(error.as_bytes().len());
        for chunk in error.as_bytes().utf8_chunks() {
            text.push_str(chunk.valid());
            text.extend(chunk.invalid().iter().map(|_| '?'));
        }
        text
    })
}

fn redact_arguments(engine: &Engine, arguments: &[u8], subjects: &[Subject<'_>], redactions: &[Vec<Edit>]) -> String {
    let redacted = subjects.iter().zip(redactions).filter(|(_, redaction)| !redaction.is_empty());
    let redactions: HashMap<&[u8], _> = redacted.map(|(subject, redaction)| (subject.text, redaction)).collect();
    let mut edits =
        Body::borrowed(Format::Text, arguments).walk(&mut |leaf: Leaf<'_>, edits: &mut Vec<Edit>| match redactions
            .get(leaf.text)
        {
            Some(redaction) => edits.clone_from(redaction),
            None if leaf.kind.is_whole() && !engine.secrets.spans_json => {}
            None => engine.label_known(leaf.text, edits),
        });
    as_text(if arguments.is_empty() { b"{}".into() } else { splice(arguments, &mut edits) })
}

/// Turns an edit of the shown text into one of the original. A stand-in that it touches is taken over whole.
pub(super) fn in_original(redaction: &[Edit], range: Range<usize>, replacement: &[u8]) -> Edit {
    // The original offset, and the stand-in with the offset in it if the shown offset falls inside one.
    let place = |shown: usize| {
        let (mut shown_at, mut original_at) = (0, 0);
        for edit in redaction {
            let start = shown_at + edit.start - original_at;
            if shown <= start {
                break;
            }
            if shown < start + edit.text.len() {
                return (edit.start, Some((edit, shown - start)));
            }
            (shown_at, original_at) = (start + edit.text.len(), edit.end);
        }
        (original_at + shown - shown_at, None)
    };
    let ((start, first), (mut end, last)) = (place(range.start), place(range.end));
    let mut text = Replacement::from_slice(first.map_or(&[], |(edit, at)| &edit.text[..at]));
    text.extend_from_slice(replacement);
    if let Some((edit, at)) = last {
        text.extend_from_slice(&edit.text[at..]);
        end = edit.end;
    }
    Edit::new(start..end, &text, Rank::Custom)
}

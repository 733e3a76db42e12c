//! Runs custom guards in their order. Each is shown what the guards before it in its policy left, less known secrets.

use std::ops::Range;

use foldhash::HashMap;
use outrider_policy::{FailureMode, GuardAction, GuardKind, PlannedGuard};

use super::{Judge, Selection, Spot, Treatment, guard_finding};
use crate::content::{Content, Leaf, LeafKind};
use crate::edit::{Edit, Rank, Replacement, settle, splice};
use crate::scope::{Cx, Direction, Stop};
use crate::{Engine, Finding, GuardFailure, GuardInput, GuardOutput, Phase, TextEdit, Unscanned, Verdict};

/// One text for custom guards.
pub struct Subject {
    pub node: usize,
    pub ordinal: usize,
    text: Vec<u8>,
    treatment: Treatment,
    /// What native guards replace in it.
    earlier: Vec<Edit>,
    /// What custom guards replace in it.
    pub written: Vec<Edit>,
}

impl Subject {
    pub fn new(leaf: Leaf<'_>, ordinal: usize, treatment: Treatment, earlier: &[Edit]) -> Self {
        Self {
            node: leaf.node,
            ordinal,
            text: leaf.text.into(),
            treatment,
            earlier: earlier.into(),
            written: Vec::new(),
        }
    }

    /// The memory that it takes to show this text to a guard: a copy to keep, and one with its secrets veiled.
    pub fn cost(leaf: Leaf<'_>) -> usize {
        2 * (size_of::<Self>() + leaf.text.len())
    }

    /// Field names and fractions are structure, not text.
    pub fn is_worth_showing(leaf: Leaf<'_>) -> bool {
        match leaf.kind {
            LeafKind::Key => leaf.text.len() > 32 || !leaf.text.iter().all(|b| b.is_ascii_alphanumeric() || *b == b'_'),
            LeafKind::Number => leaf.text.len() >= 6 && !leaf.text.contains(&b'.'),
            kind => !kind.is_whole() && !leaf.text.is_empty(),
        }
    }

    /// The disjoint edits that turn the text into what `guard` is shown.
    fn veil(&self, engine: &Engine, guard: usize) -> Vec<Edit> {
        let policy = |at: usize| &engine.plan.guards[at].origin.policy;
        let before = |edit: &&Edit| edit.guard.is_some_and(|other| other < guard && policy(other) == policy(guard));
        let mut edits: Vec<_> = self.earlier.iter().chain(&self.written).filter(before).cloned().collect();
        let mut labels = Vec::new();
        engine.label_known(&self.text, &mut labels);
        edits.extend(labels.into_iter().map(|label| Edit { rank: Rank::Restore, ..label }));
        settle(&mut edits);
        edits
    }
}

/// Texts that share a phase and a tool.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub selection: &'a Selection,
    pub tool: Option<&'a str>,
    pub arguments: Option<&'a [u8]>,
    pub place: &'a str,
    /// On a stream, the text before this offset has been sent, and is there only as context.
    pub fresh_from: usize,
}

/// Gives the finding that blocks the group, if one does. Edits go to each subject's `written`.
pub async fn consult(judge: &mut Judge<'_>, group: Group<'_>, subjects: &mut [Subject]) -> Option<Finding> {
    let (cx, engine) = (judge.cx, judge.cx.engine);
    let tool = group.tool.map(|tool| engine.redact(tool));
    for &at in &group.selection.custom {
        let mut veils: Vec<_> = subjects.iter().map(|subject| subject.veil(engine, at)).collect();
        let shown: Vec<_> =
            subjects.iter().zip(&mut veils).map(|(subject, veil)| as_text(splice(&subject.text, veil))).collect();
        let texts: Vec<_> = shown.iter().map(String::as_str).collect();
        let arguments = group.arguments.map(|arguments| veil_arguments(engine, arguments, subjects, &veils));
        let (phase, destination) = (group.selection.phase, &cx.scope.destination);
        let input =
            GuardInput { phase, destination, tool: tool.as_deref(), arguments: arguments.as_deref(), texts: &texts };
        let answer = match engine.custom_guards.get(&at) {
            Some(guard) => guard.judge(input).await.and_then(|output| check_edits(output, &texts)),
            None => Err(not_loaded()),
        };
        let about =
            |finding| Finding { phase: Some(phase), tool: tool.clone(), location: group.place.into(), ..finding };
        let edits = match weigh(cx, &engine.plan.guards[at], answer, about) {
            Ok(edits) => edits,
            Err(finding) => return Some(*finding),
        };
        for TextEdit { text, range, replacement } in edits {
            let edit = unveil(&veils[text], range, replacement.as_bytes()).by(at);
            let subject = &mut subjects[text];
            match subject.treatment {
                _ if edit.end <= group.fresh_from && group.fresh_from > 0 => {}
                Treatment::Plain | Treatment::Login | Treatment::KeyParameter => subject.written.push(edit),
                Treatment::Binary if judge.direction == Direction::Outbound => {
                    let reason = "the guard asked for an edit where none can be made";
                    return Some(*cx.stop(about(guard_finding(&engine.plan.guards[at], "edit", reason))));
                }
                _ => cx.note_unscanned(Unscanned::NotRewritable),
            }
        }
    }
    subjects.iter().filter(|subject| !subject.written.is_empty()).find_map(|subject| recheck(judge, group, subject))
}

/// Blocking guards also see what a custom guard wrote.
fn recheck(judge: &mut Judge<'_>, group: Group<'_>, subject: &Subject) -> Option<Finding> {
    let text = splice(&subject.text, &mut [&subject.earlier[..], &subject.written].concat());
    let leaf = Leaf { text: &text, key: b"", kind: LeafKind::Value, node: subject.node };
    judge.find(group.selection, leaf, subject.treatment);
    judge.hits.retain(|hit| hit.action == GuardAction::Block);
    let spot = Spot { node: subject.node, tool: group.tool, treatment: subject.treatment };
    let blocked = judge.act(group.selection, &text, spot, &mut Vec::new());
    judge.record(|_| group.place.into());
    blocked
}

/// Asks each custom guard that watches outbound traffic about a new connection.
pub async fn connection(cx: Cx<'_>) -> Result<(), Stop> {
    for (at, guard) in cx.engine.plan.guards.iter().enumerate() {
        if matches!(guard.kind, GuardKind::Wasm(_))
            && guard.phases.contains(Phase::Request)
            && guard.applies_to(cx.host())
        {
            let host = cx.engine.mask_secrets(cx.scope.destination.host.as_bytes(), usize::MAX);
            let destination = crate::Destination { host, ..cx.scope.destination.clone() };
            let answer = match cx.engine.custom_guards.get(&at) {
                Some(custom) => custom.judge_connection(&destination).await,
                None => Err(not_loaded()),
            };
            let answer = answer.map(|output| match output {
                GuardOutput::Edits(_) => GuardOutput::Warn { reason: "the guard asked to edit a connection".into() },
                output => output,
            });
            weigh(cx, guard, answer, |finding| Finding { location: "connection".into(), ..finding })?;
        }
    }
    Ok(())
}

fn not_loaded() -> GuardFailure {
    GuardFailure("its module is not loaded".into())
}

/// Records an answer, lowered to what the guard's action permits, and gives the edits that are to be made.
fn weigh(
    cx: Cx<'_>,
    guard: &PlannedGuard,
    answer: Result<GuardOutput, GuardFailure>,
    about: impl Fn(Finding) -> Finding,
) -> Result<Vec<TextEdit>, Stop> {
    let most = |needs: GuardAction, verdict| if guard.action >= needs { verdict } else { Verdict::Warn };
    let (rule, reason, verdict, edits) = match answer {
        Ok(GuardOutput::Allow) => return Ok(Vec::new()),
        Ok(GuardOutput::Edits(edits)) if edits.is_empty() => return Ok(edits),
        Ok(GuardOutput::Edits(edits)) => {
            ("edit", "the guard edited the text".into(), most(GuardAction::Mask, Verdict::Rewrite), edits)
        }
        Ok(GuardOutput::Warn { reason }) => ("warn", reason, Verdict::Warn, Vec::new()),
        Ok(GuardOutput::Deny { reason }) => ("deny", reason, most(GuardAction::Block, Verdict::Block), Vec::new()),
        Err(failure) => {
            let closed = guard.failure_mode == FailureMode::Closed;
            if !closed || !guard.origin.enforced {
                cx.note_unscanned(Unscanned::GuardFailedOpen);
            }
            (
                "failure",
                format!("the guard failed: {failure}"),
                if closed { Verdict::Block } else { Verdict::Warn },
                Vec::new(),
            )
        }
    };
    if rule != "failure" && guard.excepts(rule, cx.host(), reason.as_bytes()) {
        return Ok(Vec::new());
    }
    let finding = about(Finding { verdict, ..guard_finding(guard, rule, cx.engine.redact(&reason)) });
    if guard.origin.enforced && verdict == Verdict::Block {
        return Err(cx.stop(finding));
    }
    cx.record(finding);
    Ok(if guard.origin.enforced && verdict == Verdict::Rewrite { edits } else { Vec::new() })
}

fn check_edits(mut output: GuardOutput, texts: &[&str]) -> Result<GuardOutput, GuardFailure> {
    if let GuardOutput::Edits(edits) = &mut output {
        edits.sort_by_key(|edit| (edit.text, edit.range.start, edit.range.end));
        let fits = |edit: &TextEdit| texts.get(edit.text).and_then(|text| text.get(edit.range.clone())).is_some();
        let overlap = |pair: &[TextEdit]| pair[0].text == pair[1].text && pair[0].range.end > pair[1].range.start;
        if !edits.iter().all(fits) || edits.windows(2).any(overlap) {
            return Err(GuardFailure("an edit is out of bounds, splits a character or overlaps another".into()));
        }
    }
    Ok(output)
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

fn veil_arguments(engine: &Engine, arguments: &[u8], subjects: &[Subject], veils: &[Vec<Edit>]) -> String {
    let veiled = subjects.iter().zip(veils).filter(|(_, veil)| !veil.is_empty());
    let veils: HashMap<&[u8], _> = veiled.map(|(subject, veil)| (&*subject.text, veil)).collect();
    let mut edits =
        Content::text(arguments).walk(&mut |leaf: Leaf<'_>, edits: &mut Vec<Edit>| match veils.get(leaf.text) {
            Some(veil) => edits.clone_from(veil),
            None if leaf.kind.is_whole() && !engine.secrets.spans_json => {}
            None => engine.label_known(leaf.text, edits),
        });
    as_text(if arguments.is_empty() { b"{}".into() } else { splice(arguments, &mut edits) })
}

/// Turns an edit of the shown text into one of the original. A stand-in that it touches is taken over whole.
fn unveil(veil: &[Edit], range: Range<usize>, replacement: &[u8]) -> Edit {
    // The original offset, and the stand-in with the offset in it if the shown offset falls inside one.
    let place = |shown: usize| {
        let (mut shown_at, mut original_at) = (0, 0);
        for edit in veil {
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

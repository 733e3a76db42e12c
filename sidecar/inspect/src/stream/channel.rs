//! One text that arrives in pieces, judged as the text that they add up to. Only what could begin a match waits.

use std::{collections::VecDeque, ops::Range};

use outrider_native::STREAM_CONTEXT;

use super::syntax::Syntax;
use crate::content::{Leaf, LeafKind};
use crate::edit::{Edit, settle, splice};
use crate::guard::{Group, Judge, Restore, Selection, Spot, Subject, Treatment, consult};
use crate::scope::{Cx, Direction, Stop};
use crate::shape::Role;
use crate::vault;

/// Beyond this much undecided text, it is looked at again only when it has grown by an eighth, to stay linear.
const PATIENCE: usize = 2048;
/// A custom guard can't say what might begin a match, so text waits for the end of its sentence, or this long.
const SENTENCE: usize = 256;

/// Offsets count from the start of the whole text.
pub struct Channel {
    pub role: Role,
    pub selection: Selection,
    pub restore: Restore<'static>,
    /// The text from `base` on: some context, what has not been taken, and what is undecided.
    text: Vec<u8>,
    base: usize,
    /// All before this has been judged.
    pub settled: usize,
    looked_at: usize,
    injection_end: usize,
    edits: VecDeque<Edit>,
    syntax: Syntax,
}

impl Channel {
    pub fn new(selection: Selection, role: Role, restore: Restore<'static>) -> Self {
        let (text, edits, syntax) = (Vec::new(), VecDeque::new(), Syntax::default());
        Self { role, selection, restore, text, base: 0, settled: 0, looked_at: 0, injection_end: 0, edits, syntax }
    }

    /// Whether nothing can come of its text.
    pub fn is_idle(&self) -> bool {
        self.selection.is_empty() && self.restore == Restore::Nothing
    }

    /// Whether its text must wait until it is settled.
    pub fn holds(&self) -> bool {
        self.selection.acts() || self.restore != Restore::Nothing
    }

    pub fn end(&self) -> usize {
        self.base + self.text.len()
    }

    pub fn held(&self) -> usize {
        self.text.len()
    }

    pub fn append(&mut self, piece: &[u8]) -> Range<usize> {
        self.text.extend_from_slice(piece);
        self.end() - piece.len()..self.end()
    }

    /// Settles as much as can be, or all if the text is complete. Nothing is scanned unless that reaches `wanted`.
    pub async fn advance(&mut self, cx: Cx<'_>, wanted: usize, complete: bool) -> Result<(), Stop> {
        let waiting = self.end() - self.settled;
        if waiting == 0 || !complete && waiting > PATIENCE && self.end() - self.looked_at < waiting / 8 {
            return Ok(());
        }
        self.looked_at = self.end();
        let from = self.settled.saturating_sub(STREAM_CONTEXT).max(self.base);
        let (window, old) = (&self.text[from - self.base..], self.settled - from);
        let mut until = if complete { window.len() } else { self.hold_back(cx, window, old) };
        if until <= old || from + until < wanted {
            return Ok(());
        }
        let treatment = if self.role == Role::Thinking { Treatment::Signed } else { Treatment::Plain };
        let leaf = Leaf { text: window, key: b"", kind: LeafKind::Value, node: 0 };
        let (mut judge, mut edits) = (Judge::new(cx, Direction::Inbound), Vec::new());
        judge.find(&self.selection, leaf, treatment);
        if judge.found_any() {
            let injection_end = self.injection_end.saturating_sub(from);
            judge.hits.retain(|hit| hit.span.end > if hit.is_injection() { injection_end } else { old });
            // What reaches into the undecided tail may yet grow, so it waits whole.
            let straddler = |judge: &Judge, until| judge.spans().find(|&(start, end)| start < until && until < end);
            while let Some((start, _)) = straddler(&judge, until).filter(|_| until > old) {
                until = start.max(old);
            }
            judge.hits.retain(|hit| {
                hit.span.end <= until || hit.is_injection() && hit.action == outrider_policy::GuardAction::Block
            });
            judge.known.retain(|found| old < found.end && found.end <= until);
            let injections = judge.hits.iter().filter(|hit| hit.is_injection()).map(|hit| from + hit.span.end);
            self.injection_end = injections.fold(self.injection_end, usize::max);
            let blocked = judge.act(&self.selection, window, Spot { node: 0, tool: None, treatment }, &mut edits);
            judge.record(|_| "stream".into());
            blocked.map_or(Ok(()), |finding| Err(Box::new(finding)))?;
        }
        let leaf = Leaf { text: &window[..until], ..leaf };
        if !self.selection.custom.is_empty() && until > old {
            let mut subjects = [Subject::new(leaf, 0, treatment, &edits)];
            let group =
                Group { selection: &self.selection, tool: None, arguments: None, place: "stream", fresh_from: old };
            Box::pin(consult(&mut judge, group, &mut subjects))
                .await
                .map_or(Ok(()), |finding| Err(Box::new(finding)))?;
            edits.append(&mut subjects[0].written);
        }
        let mut restored = Vec::new();
        judge.restore(&leaf.text[old..], self.restore, &mut restored)?;
        edits.extend(restored.into_iter().map(|edit| Edit { start: old + edit.start, end: old + edit.end, ..edit }));
        edits.retain(|edit| edit.end > old || edit.start >= old);
        settle(&mut edits);
        let mut read = old;
        for mut edit in edits {
            edit.start = edit.start.max(old);
            self.syntax.read(&window[read..edit.start]);
            self.syntax.fit(&mut edit.text);
            read = edit.start;
            self.edits.push_back(Edit { start: from + edit.start, end: from + edit.end, ..edit });
        }
        self.syntax.read(&window[read..until]);
        self.settled = from + until;
        Ok(())
    }

    fn hold_back(&self, cx: Cx<'_>, window: &[u8], old: usize) -> usize {
        let (selection, fresh) = (&self.selection, &window[old..]);
        // Where nothing waits, a guard that only warns must still not judge half a word.
        let wanted = if self.holds() { selection.holds } else { selection.wanted };
        let mut until = if wanted.is_empty() { window.len() } else { cx.engine.scanner.hold_back(window, wanted) };
        if selection.holds_known {
            until = until.min(old + cx.engine.secrets.matcher.hold_back(fresh));
        }
        if selection.holds_custom || !selection.custom.is_empty() && !self.holds() {
            let ends = |pair: &[u8]| pair[1] == b'\n' || matches!(pair, [b'.' | b'!' | b'?', b' ']);
            let sentence = fresh.windows(2).rposition(ends).map(|at| at + 2);
            let word = || memchr::memrchr(b' ', fresh).map_or(fresh.len(), |at| at + 1);
            until = until.min(old + sentence.or_else(|| (fresh.len() > SENTENCE).then(word)).unwrap_or(0));
        }
        if self.restore != Restore::Nothing {
            until = until.min(old + vault::hold_back(fresh));
            // Another reason to wait may fall inside a placeholder, which must not be cut in two.
            let around =
                vault::find_placeholders(fresh).find(|(span, _)| span.start + old < until && until < span.end + old);
            until = around.map_or(until, |(span, _)| span.start + old);
        }
        until
    }

    /// A settled range as it is to be sent, or None if that is as it came. Take ranges in order. A replacement goes
    /// with the range in which it starts.
    pub fn take(&mut self, range: Range<usize>) -> Option<Vec<u8>> {
        let mut own = Vec::new();
        // A new policy may edit text that the old one, which held nothing back, has already sent.
        while self.edits.pop_front_if(|edit| edit.start < range.start && edit.end <= range.start).is_some() {}
        while let Some(edit) = self.edits.front_mut().filter(|edit| edit.start < range.end || edit.end <= range.end) {
            let end = edit.end.min(range.end);
            own.push(Edit {
                start: edit.start.saturating_sub(range.start),
                end: end - range.start,
                text: std::mem::take(&mut edit.text),
                ..*edit
            });
            edit.start = end;
            if edit.end <= range.end {
                self.edits.pop_front();
            } else {
                break;
            }
        }
        (!own.is_empty()).then(|| splice(self.slice(range), &mut own))
    }

    pub fn slice(&self, range: Range<usize>) -> &[u8] {
        &self.text[range.start - self.base..range.end - self.base]
    }

    /// Forgets the text before `taken` that is no longer needed as context.
    pub fn trim(&mut self, taken: usize) {
        let keep = taken.min(self.settled.saturating_sub(STREAM_CONTEXT));
        if keep > self.base + 4 * STREAM_CONTEXT {
            self.text.drain(..keep - self.base);
            self.base = keep;
        }
    }
}

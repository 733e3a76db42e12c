//! One text that arrives in pieces, in either direction, judged as the text that they add up to.
//!
//! Where it may be rewritten, only what could begin a match waits. Bytes that are never changed (downloads, gRPC
//! messages, plain TCP) are judged as they come, with enough of the earlier ones to find a match across two pieces.

use std::{collections::VecDeque, ops::Range};

use bytes::Bytes;
use outrider_native::{STREAM_CONTEXT, Wanted, unfinished_key};
use outrider_policy::GuardAction;

use super::remote::{Inquiry, askable, is_worth_asking};
use super::{Chain, Group, Party, Scanner, Selection, Spot, Subjects, Treatment};
use crate::body::file::FileKind;
use crate::body::{Leaf, LeafKind};
use crate::edit::{Edit, settle, splice};
use crate::json::Syntax;
use crate::protocol::citations::Shifts;
use crate::protocol::shape::Role;
use crate::scope::{Direction, Scope};
use crate::state::conversation::{Restore, Restorer, placeholder};
use crate::step::{Step, Stop};
use crate::{Protocol, Unscanned};

/// Beyond this much undecided text, it is looked at again only when it has grown by an eighth, to stay linear.
const RESCANNED_BYTES: usize = 2048;
/// A custom guard can't say what might begin a match, so text waits for the end of its sentence, or this long.
const SENTENCE: usize = 256;
/// The most of a match that may lie in earlier bytes, where nothing waits.
const MAX_OVERLAP: usize = 16 * 1024;
/// Fewer bytes than this of a secret give little away, and a healthy message may well end in as many.
const TELLING: usize = 6;
const SHORT_REPLY: usize = 1 << 20;

/// Offsets count from the start of the whole text.
pub struct Resumable {
    pub role: Role,
    direction: Direction,
    treatment: Treatment,
    /// For a download that is no text.
    file: Option<FileKind>,
    selection: Selection,
    pub restorer: Restorer,
    /// The text from `base` on: some context, what has not been taken, and what is undecided.
    text: Vec<u8>,
    base: usize,
    /// Where the next scan begins.
    context: usize,
    /// All before this has been judged.
    pub settled: usize,
    /// All before this has been given out by [`Self::flush`].
    sent: usize,
    looked_at: usize,
    injection_end: usize,
    edits: VecDeque<Edit>,
    syntax: Syntax,
    /// For an answer, whose citations count from its start.
    pub shifts: Shifts,
    /// The custom guards that are being asked about a window, and its length.
    asking: Option<Box<(Chain, usize)>>,
    /// Likewise the remote guards, which come first.
    inquiry: Option<Box<Inquiry>>,
}

impl Resumable {
    pub fn new(scope: &Scope, direction: Direction, role: Role, party: Party, treatment: Treatment) -> Self {
        let (selection, restorer) = (Selection::new(scope, direction, role, party), Restorer::new(Restore::Nothing));
        let (text, base, context, settled, sent, looked_at, injection_end, edits, syntax, shifts, asking) =
            Default::default();
        Self {
            role,
            direction,
            treatment,
            file: None,
            selection,
            restorer,
            text,
            base,
            context,
            settled,
            sent,
            looked_at,
            injection_end,
            edits,
            syntax,
            shifts,
            asking,
            inquiry: None,
        }
    }

    /// Chooses the guards again, after the engine has changed.
    pub fn reselect(&mut self, scope: &Scope) {
        self.selection = Selection::new(scope, self.direction, self.role, self.selection.party);
    }

    fn is_bytes(&self) -> bool {
        matches!(self.treatment, Treatment::Binary | Treatment::File)
    }

    /// Says that bytes are not read as what they are.
    pub fn mark(&self, scope: &Scope) -> Result<(), Stop> {
        if self.is_bytes() && !scope.request.gets_git_lines() {
            self.selection.mark(scope, Unscanned::OpaqueFormat)
        } else {
            Ok(())
        }
    }

    /// Whether nothing can come of its text.
    pub fn is_idle(&self) -> bool {
        self.selection.is_empty() && self.restorer.mode == Restore::Nothing
    }

    /// Whether its text must wait until it is settled.
    pub fn holds(&self) -> bool {
        self.selection.acts() || self.restorer.mode != Restore::Nothing
    }

    pub fn end(&self) -> usize {
        self.base + self.text.len()
    }

    /// How much has come that has not been flushed.
    pub fn unsent(&self) -> usize {
        self.end() - self.sent
    }

    pub fn append(&mut self, piece: &[u8]) -> Range<usize> {
        self.text.extend_from_slice(piece);
        self.end() - piece.len()..self.end()
    }

    /// Settles as much as can be, or all if the text is complete. Nothing is scanned unless that reaches `wanted`.
    pub fn advance(&mut self, scope: &mut Scope, wanted: usize, complete: bool) -> Step<()> {
        if self.asking.is_none() {
            let Some((until, edits)) = self.scan(scope, wanted, complete)? else { return Ok(()) };
            if self.selection.custom.is_empty() || self.treatment == Treatment::File {
                return Ok(self.settle(scope, until, edits)?);
            }
            let subject =
                Subjects::of(Leaf::new(&self.window()[..until], b"", LeafKind::Value), self.treatment, &edits);
            let group =
                Group { fresh_from: self.settled - self.context, ..Group::new(self.selection.clone(), subject) };
            self.asking = Some(Box::new((Chain::new(self.direction, "stream", vec![group]), until)));
        }
        let Some((chain, until)) = self.asking.as_deref_mut() else { return Ok(()) };
        chain.run(scope)?;
        let (group, until) = (chain.groups.remove(0), *until);
        self.asking = None;
        group.blocked.map_or(Ok(()), Err)?;
        let subject = group.subjects.get(0);
        Ok(self.settle(scope, until, [subject.earlier, subject.written].concat())?)
    }

    fn window(&self) -> &[u8] {
        &self.text[self.context - self.base..]
    }

    /// Runs the native guards. Gives how much of the window they have decided, and their edits of it.
    fn scan(&mut self, scope: &mut Scope, wanted: usize, complete: bool) -> Step<Option<(usize, Vec<Edit>)>> {
        let (waiting, is_final) = (self.end() - self.settled, complete || self.is_bytes());
        let has_grown_little = waiting > RESCANNED_BYTES && self.end() - self.looked_at < waiting / 8;
        if waiting == 0 || (!is_final && has_grown_little && self.inquiry.is_none()) {
            return Ok(None);
        }
        // A download says at its start whether it has text in it. Plain TCP and gRPC always may.
        let is_download = self.is_bytes()
            && !matches!(scope.request.protocol, Protocol::Tcp | Protocol::Grpc)
            && !scope.request.asks_model;
        if self.looked_at == 0 && is_download {
            self.file = Some(FileKind::of(&self.text)).filter(|kind| *kind != FileKind::Text);
        }
        // A client may well take a short reply that says nothing of itself for text.
        if self.file.is_some_and(|kind| kind != FileKind::Unknown || self.settled > SHORT_REPLY) {
            self.treatment = Treatment::File;
        }
        self.looked_at = self.end();
        let (from, old) = (self.context, self.settled - self.context);
        let mut until = if is_final { self.window().len() } else { self.hold_back(scope, self.window(), old) };
        if until <= old || from + until < wanted {
            return Ok(None);
        }
        let inquiry =
            if self.selection.has_remote && !self.is_bytes() { self.inquire(scope, old..until)? } else { None };
        let leaf = Leaf::new(self.window(), b"", if self.is_bytes() { LeafKind::Binary } else { LeafKind::Value });
        let mut scanner = Scanner::new(scope, self.direction);
        if let Some(inquiry) = inquiry {
            scanner.made.inquiry = *inquiry;
        }
        scanner.find(&self.selection, leaf, self.treatment);
        if !scanner.found_any() {
            return Ok(Some((until, Vec::new())));
        }
        // A match that ends where the last bytes did may not have been sure until now.
        let (judged, injection_end) =
            (old.saturating_sub(usize::from(self.is_bytes())), self.injection_end.saturating_sub(from));
        scanner.hits.retain(|hit| hit.span.end > if hit.is_injection() { injection_end } else { judged });
        // What reaches into the undecided tail may yet grow, so it waits whole.
        while let Some((start, _)) = scanner.spans().find(|&(start, end)| old < until && start < until && until < end) {
            until = start.max(old);
        }
        scanner.hits.retain(|hit| hit.span.end <= until || (hit.is_injection() && hit.action == GuardAction::Block));
        scanner.known.retain(|found| old < found.end && found.end <= until);
        if scope.request.protocol == Protocol::Tcp {
            scanner.only_warn_of_injection();
        }
        let injections = scanner.hits.iter().filter(|hit| hit.is_injection()).map(|hit| from + hit.span.end);
        let injection_end = injections.fold(self.injection_end, usize::max);
        let edits = scanner.act_at("stream", &self.selection, leaf, Spot::new(self.treatment))?;
        let vault = scanner.finish();
        scope.keep(self.direction, vault);
        self.injection_end = injection_end;
        Ok((until > old).then_some((until, edits)))
    }

    /// Has the remote guards judge a range of the window.
    fn inquire(&mut self, scope: &mut Scope, fresh: Range<usize>) -> Step<Option<Box<Inquiry>>> {
        if self.inquiry.is_none() {
            let (mut scanner, text) = (Scanner::new(scope, self.direction), &self.window()[fresh.clone()]);
            // A piece may end inside a character.
            let text = text
                .utf8_chunks()
                .next()
                .filter(|it| it.valid().len() + 3 >= text.len())
                .map_or(text, |it| it.valid().as_bytes());
            let (leaf, fresh) = (|text| Leaf::new(text, b"", LeafKind::Value), fresh.start..fresh.start + text.len());
            if is_worth_asking(leaf(text), self.treatment, false) {
                scanner.gather_range(&self.selection, leaf(self.window()), fresh.clone())?;
            }
            scanner.made.inquiry.fresh = Some(fresh);
            self.inquiry = Some(scanner.made.inquiry.into());
        }
        self.inquiry.as_mut().map_or(Ok(()), |inquiry| inquiry.run(scope, "stream"))?;
        Ok(self.inquiry.take())
    }

    /// Restores the window's new text up to `until`, and queues the edits.
    fn settle(&mut self, scope: &Scope, until: usize, mut edits: Vec<Edit>) -> Result<(), Stop> {
        let (from, window, old) = (self.context, &self.text[self.context - self.base..], self.settled - self.context);
        let restored = self.restorer.restore(scope, &window[old..], until - old, true)?;
        edits.extend(restored.into_iter().map(|edit| edit.moved(old)));
        edits.retain(|edit| edit.end > old || edit.start >= old);
        settle(&mut edits);
        let (mut read, mut counted) = (old, old);
        for mut edit in edits {
            edit.start = edit.start.max(old);
            self.syntax.read(&window[read..edit.start]);
            self.syntax.fit(&mut edit.text);
            self.shifts.keep(&window[counted..edit.start]);
            self.shifts.replace(&window[edit.start..edit.end], &edit.text);
            (read, counted) = (edit.start, edit.end);
            self.edits.push_back(edit.moved(from));
        }
        let (mut unsure, wanted) = (until, self.treatment.narrow(self.selection.wanted));
        let (detectors, secrets) = (&scope.engine.detectors, &scope.engine.secrets.matcher);
        if self.treatment == Treatment::File {
            unsure = detectors.hold_back_in_file(window, wanted).min(secrets.hold_back_in_file(window));
        } else if self.is_bytes() {
            unsure = detectors.hold_back(window, wanted).min(secrets.hold_back(window));
        } else {
            self.syntax.read(&window[read..until]);
            self.shifts.keep(&window[counted.min(until)..until]);
        }
        self.settled = from + until;
        self.context = from + unsure.saturating_sub(STREAM_CONTEXT).max(until.saturating_sub(MAX_OVERLAP));
        Ok(())
    }

    /// Gives the text that may be sent now. On plain TCP the start of a key stays, until nothing is left to `wait` for.
    pub fn flush(&mut self, scope: &Scope, wait: bool) -> Bytes {
        self.flush_after(scope, wait, &Bytes::new())
    }

    /// Likewise, with the `piece` that was appended last. If it is all that goes, and unchanged, it is not copied.
    pub fn flush_after(&mut self, scope: &Scope, wait: bool, piece: &Bytes) -> Bytes {
        let (mut until, window) = (if self.holds() { self.settled } else { self.end() }, self.window());
        if wait && self.direction == Direction::Outbound && scope.request.protocol == Protocol::Tcp {
            let secret = Some(scope.engine.secrets.matcher.hold_back(window));
            let secret = secret.filter(|start| self.selection.holds_known && window.len() - start >= TELLING);
            let key = self.selection.holds.contains(Wanted::CREDENTIALS).then(|| unfinished_key(window)).flatten();
            until = secret.into_iter().chain(key).min().map_or(until, |start| self.context + start);
        }
        let range = self.sent..until.max(self.sent);
        self.sent = range.end;
        let text = match self.take(range.clone()) {
            Some(edited) => edited.into(),
            None if range == (self.end() - piece.len()..self.end()) => piece.clone(),
            None => Bytes::copy_from_slice(self.slice(range)),
        };
        self.trim(self.sent);
        text
    }

    fn hold_back(&self, scope: &Scope, window: &[u8], old: usize) -> usize {
        let (selection, fresh) = (&self.selection, &window[old..]);
        // Where nothing waits, a guard that only warns must still not judge half a word.
        let wanted = if self.holds() { selection.holds } else { selection.wanted };
        let mut until = if wanted.is_empty() { window.len() } else { scope.engine.detectors.hold_back(window, wanted) };
        if selection.holds_known {
            until = until.min(old + scope.engine.secrets.matcher.hold_back(fresh));
        }
        if selection.holds_custom || selection.has_remote || (!selection.custom.is_empty() && !self.holds()) {
            let sentence = (1..=fresh.len()).rfind(|end| ends_sentence(&fresh[..*end]));
            let word = || memchr::memrchr(b' ', fresh).map_or(fresh.len(), |at| at + 1);
            until = until.min(old + sentence.or_else(|| (fresh.len() > SENTENCE).then(word)).unwrap_or(0));
        }
        if selection.has_remote && until > old {
            until = askable(&scope.engine, selection, window, until).max(old);
        }
        if self.restorer.mode != Restore::Nothing {
            until = until.min(old + self.restorer.hold_back(fresh));
            // Another reason to wait may fall inside a placeholder, which must not be cut in two.
            let mut spans = placeholder::find(fresh).map(|found| found.span);
            until = spans
                .find(|span| span.start + old < until && until < span.end + old)
                .map_or(until, |span| span.start + old);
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

    fn slice(&self, range: Range<usize>) -> &[u8] {
        &self.text[range.start - self.base..range.end - self.base]
    }

    /// Forgets the text before `taken` that is no longer needed as context.
    pub fn trim(&mut self, taken: usize) {
        let keep = taken.min(self.context);
        if keep > self.base + 4 * STREAM_CONTEXT {
            self.text.drain(..keep - self.base);
            self.base = keep;
        }
    }
}

/// An initial or a title, as in `J. ` and `Dr. `, ends none.
fn ends_sentence(text: &[u8]) -> bool {
    match text {
        [before @ .., b'.', b' '] => {
            let letters = before.iter().rev().take_while(|byte| byte.is_ascii_alphabetic()).count();
            !((1..=3).contains(&letters) && before[before.len() - letters].is_ascii_uppercase())
        }
        _ => matches!(text, [.., b'\n'] | [.., b'!' | b'?', b' ']),
    }
}

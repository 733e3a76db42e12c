//! Remote guards. Their servers are asked about a message's new texts before it is scanned, and what they find then
//! becomes hits like any native guard's.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use outrider_native::Wanted;
use outrider_policy::{GuardAction, GuardKind, PlannedGuard, PlannedRemote, RemoteApi};
use parking_lot::Mutex;

use super::external::{in_original, weigh};
use super::find::{Hit, INJECTION_LABEL};
use super::tag::Tag;
use super::{Party, Scanner, Selection, Treatment};
use crate::body::{Leaf, LeafKind, Packing};
use crate::edit::{Edit, splice};
use crate::protocol::shape::Role;
use crate::scope::Scope;
use crate::state::conversation::placeholder;
use crate::state::recent::Recent;
use crate::step::{Answer, Question, Step, Stop};
use crate::{Engine, Finding, GuardFailure, Phase, RemoteAnswer, RemoteFinding};

const CACHE_BYTES: usize = 2 << 20;
/// What an entry takes in its map.
const ENTRY_BYTES: usize = 96;
/// A server chooses its labels, and each is kept for the life of the process.
const MAX_LABELS: usize = 256;
/// With no space in it, a longer text is encoded data.
const MAX_WORD_BYTES: usize = 256;
/// These say what kind of thing a block is.
const PROTOCOL_KEYS: [&[u8]; 10] =
    [b"model", b"object", b"type", b"role", b"id", b"media_type", b"mimeType", b"mime_type", b"ttl", b"status"];
/// Or else a server that hangs would cost a stream its timeout for each sentence.
const FAILURE_PAUSE: Duration = Duration::from_secs(30);

/// A guard that has failed in this exchange, which went on without it.
#[derive(Clone, Debug)]
pub struct Outage {
    guard: usize,
    failure: GuardFailure,
    until: SystemTime,
}

#[derive(Clone)]
struct Entity {
    span: Range<usize>,
    /// In angle brackets.
    label: &'static str,
}

/// It belongs to one engine, so a change of policy or secrets forgets everything.
pub struct RemoteCache(Mutex<Recent<Tag, Arc<[Entity]>>>);

impl Default for RemoteCache {
    fn default() -> Self {
        Self(Recent::new(CACHE_BYTES).into())
    }
}

/// A text that a server is yet to be asked about.
struct Unasked {
    guard: usize,
    phase: Phase,
    tag: Tag,
    shown: String,
    redaction: Vec<Edit>,
}

/// What the remote guards say of one message.
#[derive(Default)]
pub struct Inquiry {
    /// None until the server has answered, and so for good if it failed.
    answers: HashMap<Tag, Option<Arc<[Entity]>>>,
    unasked: Vec<Unasked>,
    asked: Vec<Unasked>,
    /// On a stream, the part of the window that is asked about.
    pub fresh: Option<Range<usize>>,
}

fn remote_guards<'a>(engine: &'a Engine, selection: &'a Selection) -> impl Iterator<Item = (usize, &'a PlannedRemote)> {
    selection.native.iter().filter_map(|&at| match &engine.plan.guards[at].kind {
        GuardKind::Remote(remote) => Some((at, remote)),
        _ => None,
    })
}

/// No server is sent a secret or a credential, and a team's none of the personal data that a cluster policy acts on.
fn withheld(engine: &Engine, guard: usize) -> Wanted {
    let (guards, always) = (&engine.plan.guards, Wanted::CREDENTIALS | Wanted::CUSTOM);
    let binds = |by: &&PlannedGuard| {
        let acts = by.origin.enforced && by.action != GuardAction::Warn;
        acts && by.cluster_policy().is_some() && guards[guard].cluster_policy().is_none()
    };
    guards.iter().filter(binds).fold(always, |wanted, by| match &by.kind {
        GuardKind::Pii { types, .. } => wanted | Wanted::pii_types(types.iter().copied()),
        _ => wanted,
    })
}

/// How much of a stream's window can be asked about, up to `until`, with no value that is withheld cut in two.
pub(super) fn askable(engine: &Engine, selection: &Selection, window: &[u8], until: usize) -> usize {
    let wanted = remote_guards(engine, selection).fold(Wanted::NONE, |all, (at, _)| all | withheld(engine, at));
    let until = until.min(engine.detectors.hold_back(window, wanted)).min(engine.secrets.matcher.hold_back(window));
    let labels = engine.labels(Leaf::new(window, b"", LeafKind::Value), wanted);
    labels.iter().find(|edit| (edit.start..edit.end).contains(&until)).map_or(until, |edit| edit.start)
}

fn tag_of(scope: &Scope, guard: usize, text: &[u8]) -> Tag {
    let (engine, circumstances) = (&scope.engine, scope.engine.memory.key((guard, &scope.destination)));
    engine.tagger.tag(text, circumstances).unwrap_or_else(|| engine.memory.key((circumstances, text)).into())
}

/// What a classifier has labelled in a text, if it has been asked.
pub(super) fn recalled(scope: &Scope, guard: usize, text: &[u8]) -> Vec<Range<usize>> {
    let known = scope.engine.remote_findings.0.lock().get(&tag_of(scope, guard, text)).cloned();
    known.iter().flat_map(|entities| entities.iter()).map(|entity| entity.span.clone()).collect()
}

/// Whether a model could find anything in it. A path, or the name of a model or a method, must not be taken for a person's.
pub(super) fn is_worth_asking(leaf: Leaf<'_>, treatment: Treatment, is_protocol: bool) -> bool {
    let has_space = leaf.text.iter().any(u8::is_ascii_whitespace) || !leaf.text.is_ascii();
    let is_word = !is_protocol
        && !leaf.text.starts_with(b"/")
        && (3..=MAX_WORD_BYTES).contains(&leaf.text.len())
        && !PROTOCOL_KEYS.contains(&leaf.key);
    leaf.kind == LeafKind::Value && !matches!(treatment, Treatment::Opaque | Treatment::File) && (has_space || is_word)
}

impl Inquiry {
    /// Asks each guard in turn about all of its texts.
    pub fn run(&mut self, scope: &mut Scope, place: &str) -> Step<()> {
        if self.asked.is_empty() && self.unasked.is_empty() {
            return Ok(());
        }
        let now = scope.engine.host.now();
        if let Some(Answer::Remote(answer)) = scope.answer.take() {
            let failed = self.asked.first().map(|text| text.guard).zip(answer.failure.clone());
            self.take(scope, place, answer)?;
            scope.outages.retain(|outage| outage.until > now);
            scope.outages.extend(failed.map(|(guard, failure)| Outage { guard, failure, until: now + FAILURE_PAUSE }));
        }
        while let Some(guard) = self.unasked.iter().map(|text| text.guard).min() {
            self.asked = self.unasked.extract_if(.., |text| text.guard == guard).collect();
            let Some(outage) = scope.outages.iter().find(|outage| outage.guard == guard && outage.until > now) else {
                let texts = self.asked.iter().map(|text| text.shown.clone()).collect();
                return Err(Question::Remote { guard, texts }.into());
            };
            self.take(scope, place, RemoteAnswer { findings: Vec::new(), failure: Some(outage.failure.clone()) })?;
        }
        Ok(())
    }

    fn take(
        &mut self,
        scope: &Scope,
        place: &str,
        RemoteAnswer { findings, failure }: RemoteAnswer,
    ) -> Result<(), Stop> {
        let asked = std::mem::take(&mut self.asked);
        let Some((guard, phase)) = asked.first().map(|text| (&scope.engine.plan.guards[text.guard], text.phase)) else {
            return Ok(());
        };
        for (text, found) in asked.iter().zip(findings) {
            let entities: Arc<[_]> = found.iter().filter_map(|found| entity(guard, text, found)).collect();
            let weight = ENTRY_BYTES + size_of_val(&*entities);
            scope.engine.remote_findings.0.lock().insert(text.tag, entities.clone(), weight);
            self.answers.insert(text.tag, Some(entities));
        }
        let about = |finding| Finding { phase: Some(phase), ..finding }.at(place);
        failure.map_or(Ok(()), |failure| weigh(scope, guard, Err(failure), about).map(drop))
    }
}

fn entity(guard: &PlannedGuard, text: &Unasked, found: &RemoteFinding) -> Option<Entity> {
    let GuardKind::Remote(remote) = &guard.kind else { return None };
    let value = text
        .shown
        .get(found.span.clone())
        .filter(|value| !value.is_empty() && remote.counts(&found.label, found.score))?;
    let original = in_original(&text.redaction, found.span.clone(), b"");
    // A model for names takes our own stand-ins for names too.
    let is_ours = || {
        let overlaps = |span: Range<usize>| span.start < found.span.end && found.span.start < span.end;
        let is_label = text.shown[..found.span.start].ends_with('<') && !value.contains(char::is_lowercase);
        is_label
            || placeholder::find(text.shown.as_bytes()).any(|found| overlaps(found.span))
            || text.redaction.iter().any(|edit| edit.start <= original.start && original.end <= edit.end)
    };
    (remote.api == RemoteApi::Classifier || !is_ours())
        .then(|| Entity { span: original.start..original.end, label: intern(&found.label) })
}

fn intern(label: &str) -> &'static str {
    static LABELS: Mutex<Vec<&str>> = Mutex::new(Vec::new());
    let plain = |letter: char| if letter.is_ascii_alphanumeric() { letter.to_ascii_uppercase() } else { '_' };
    let (label, mut labels) = (format!("<{}>", label.chars().take(32).map(plain).collect::<String>()), LABELS.lock());
    match labels.iter().find(|known| **known == label) {
        Some(known) => known,
        None if labels.len() == MAX_LABELS => "<OTHER>",
        None => labels.push_mut(label.leak()),
    }
}

/// The word in a placeholder, as the native guard has it.
fn word_for(entity: &str) -> &'static str {
    match entity {
        "PERSON" => "PERSON",
        "EMAIL_ADDRESS" => "EMAIL",
        "PHONE_NUMBER" => "PHONE",
        "CREDIT_CARD" => "CARD",
        "US_SSN" => "SSN",
        "IBAN_CODE" => "IBAN",
        "IP_ADDRESS" => "IP",
        _ => "VALUE",
    }
}

impl Scanner<'_> {
    /// Notes a text for each remote guard of the selection that has not judged it before.
    pub fn gather(&mut self, selection: &Selection, leaf: Leaf<'_>) -> Result<(), Stop> {
        self.gather_range(selection, leaf, 0..leaf.text.len())
    }

    /// Likewise a part of a text. The rest may show that it holds a secret.
    pub fn gather_range(&mut self, selection: &Selection, whole: Leaf<'_>, range: Range<usize>) -> Result<(), Stop> {
        let (scope, engine, leaf) =
            (self.scope, &self.scope.engine, Leaf { text: &whole.text[range.clone()], ..whole });
        for (guard, remote) in remote_guards(engine, selection) {
            // As for the native guard: a package's code speaks of instructions harmlessly.
            let is_package = leaf.packing == Packing::Archive && selection.party != Party::ToModel;
            let is_users =
                selection.role == Role::User && engine.plan.guards[guard].phases.contains(Phase::UserMessage);
            let gives_orders = selection.party == Party::ToModel && selection.role.phase().is_none() && !is_users;
            let tag = tag_of(scope, guard, leaf.text);
            if (remote.api == RemoteApi::Classifier && (is_package || gives_orders))
                || self.made.inquiry.answers.contains_key(&tag)
            {
                continue;
            }
            let known = engine.remote_findings.0.lock().get(&tag).cloned();
            if known.is_none() && str::from_utf8(leaf.text).is_ok() {
                self.count_kept(ENTRY_BYTES + 3 * leaf.text.len())?;
                let clip = |edit: Edit| {
                    let (start, end) = (edit.start.max(range.start), edit.end.min(range.end));
                    (start < end).then(|| Edit { start: start - range.start, end: end - range.start, ..edit })
                };
                let labels = engine.labels(whole, withheld(engine, guard));
                let mut redaction: Vec<_> = labels.into_iter().filter_map(clip).collect();
                let shown = String::from_utf8_lossy(&splice(leaf.text, &mut redaction)).into_owned();
                let phase = selection.phase_of(&engine.plan.guards[guard]);
                self.made.inquiry.unasked.push(Unasked { guard, phase, tag, shown, redaction });
            }
            self.made.inquiry.answers.insert(tag, known);
        }
        Ok(())
    }

    /// Adds a hit for each thing that a remote guard has found in this text.
    pub(super) fn take_remote(&mut self, selection: &Selection, leaf: Leaf<'_>) {
        let (scope, fresh) = (self.scope, self.made.inquiry.fresh.clone().unwrap_or(0..leaf.text.len()));
        let Some(text) = leaf.text.get(fresh.clone()).filter(|_| leaf.kind == LeafKind::Value) else { return };
        for (at, remote) in remote_guards(&scope.engine, selection) {
            let Some(answer) = self.made.inquiry.answers.get(&tag_of(scope, at, text)) else { continue };
            self.gave_up |= answer.is_none();
            let (guard, is_personal) = (&scope.engine.plan.guards[at], remote.api == RemoteApi::Presidio);
            for Entity { span, label } in answer.iter().flat_map(|entities| entities.iter()) {
                let rule = label.trim_matches(['<', '>']);
                self.hits.extend((!guard.excepts(rule, scope.host(), &text[span.clone()])).then(|| Hit {
                    guard: at,
                    rule,
                    span: fresh.start + span.start..fresh.start + span.end,
                    action: guard.action,
                    label: if is_personal { label } else { INJECTION_LABEL },
                    word: word_for(rule),
                    is_secret: false,
                    cause: None,
                    unless_within: None,
                    enforced: guard.origin.enforced,
                    generic: false,
                    // A model finds a name in one sentence, and misses it in the next.
                    is_distinctive: !is_personal,
                    may_stay_inside: is_personal,
                }));
            }
        }
    }
}

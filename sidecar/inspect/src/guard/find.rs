//! One scan of one text, turned into what each guard makes of it.

use std::cell::RefCell;
use std::ops::Range;

use memchr::memmem;
use outrider_native::known::{KnownMatch, MIN_SECRET_LEN};
use outrider_native::{Context, Finding as Found, Kind, PiiType, Scratch, Wanted};
use outrider_policy::{GuardAction, GuardKind, PlannedGuard};

use super::{Judge, Selection, spans::Spans};
use crate::Unscanned;
use crate::content::{Leaf, LeafKind};
use crate::scope::{Direction, MAX_RECORDED, Wire};
use crate::secrets::has_form_separator;
use crate::vault::find_placeholders;

pub const SECRET_LABEL: &str = "<SECRET>";
pub const CREDENTIAL_LABEL: &str = "<CREDENTIAL>";
const INJECTION_LABEL: &str = "<PROMPT_INJECTION>";

thread_local! {
    pub static SCRATCH: RefCell<Scratch> = RefCell::default();
}

/// A user's own pattern.
pub struct Pattern {
    guard: usize,
    name: String,
    label: String,
}

impl Pattern {
    pub fn new(guard: usize, name: &str) -> Self {
        let word = name.to_ascii_uppercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        Self { guard, name: name.into(), label: format!("<{word}>") }
    }
}

/// What the place of a text allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    Plain,
    /// An authentication header or a signed URL's parameter, where logging in must keep working.
    Login,
    /// A parameter such as `api_key` in a URL that is not signed. A known secret gets no leniency here.
    KeyParameter,
    /// A model's signed reasoning, which can't be rewritten.
    Signed,
    /// An id, a signature or encrypted state, which can't be rewritten and looks like a token by nature.
    Opaque,
    /// Bytes that can't be rewritten.
    Binary,
}

/// One guard's objection to a range of a text.
#[derive(Clone, Debug)]
pub struct Hit<'e> {
    pub guard: usize,
    pub rule: &'e str,
    pub span: Range<usize>,
    /// The guard's action, as the place of the text lowers or raises it.
    pub action: GuardAction,
    /// What Mask writes, and the word in a placeholder.
    pub label: &'e str,
    pub word: &'static str,
    /// A known secret or a credential.
    pub is_secret: bool,
    /// It asked for a rewrite where none is possible.
    pub stuck: bool,
    generic: bool,
}

impl Hit<'_> {
    pub fn is_injection(&self) -> bool {
        self.label == INJECTION_LABEL
    }
}

impl<'e> Judge<'e> {
    /// Fills `self.hits`, and `self.known` with the known secrets if the selection looks for them.
    #[inline]
    pub fn find(&mut self, selection: &Selection, leaf: Leaf<'_>, treatment: Treatment) {
        self.hits.clear();
        self.known.clear();
        self.overworked = false;
        if !self.search(selection, selection.wanted, selection.known, leaf, treatment) {
            self.search_for_what_acts(selection, leaf, treatment);
        }
        if !self.hits.is_empty() || !self.known.is_empty() {
            self.conclude(selection, leaf, treatment);
        }
    }

    /// False if there were more findings than the message has room for.
    #[inline(always)]
    fn search(
        &mut self,
        selection: &Selection,
        wanted: Wanted,
        known: bool,
        leaf: Leaf<'_>,
        treatment: Treatment,
    ) -> bool {
        let mut complete = !known || leaf.text.len() < MIN_SECRET_LEN || self.find_known(leaf);
        if !wanted.is_empty() && !is_inert(leaf, wanted) {
            let (scanner, most) = (&self.cx.engine.scanner, self.room_for_findings());
            let context = Context { key: leaf.key, source: selection.source };
            complete &= SCRATCH.with_borrow_mut(|scratch| {
                let (findings, reached_end) = scanner.scan_at_most(leaf.text, wanted, context, scratch, most);
                let fits = |found| {
                    self.weigh(selection, found, leaf.text, treatment);
                    self.hits.len() <= most
                };
                findings.iter().all(fits) && reached_end
            });
        }
        complete
    }

    /// A guard that only warns must not stop a text by finding too much in it. It keeps its first hits, and the
    /// report says that it did not finish.
    #[cold]
    fn search_for_what_acts(&mut self, selection: &Selection, leaf: Leaf<'_>, treatment: Treatment) {
        let guards = &self.cx.engine.plan.guards;
        self.hits.retain(|hit| hit.action == GuardAction::Warn || !guards[hit.guard].origin.enforced);
        self.hits.truncate(MAX_RECORDED);
        self.known.truncate(if selection.holds_known { 0 } else { MAX_RECORDED });
        self.overworked = !self.search(selection, selection.holds, selection.holds_known, leaf, treatment);
        if self.overworked {
            self.hits.clear();
            self.known.clear();
        } else {
            self.cx.note_unscanned(Unscanned::GuardFailedOpen);
        }
    }

    fn find_known(&mut self, leaf: Leaf<'_>) -> bool {
        let secrets = &self.cx.engine.secrets;
        let (is_json, is_form) = (leaf.kind == LeafKind::WholeJson, leaf.kind == LeafKind::WholeForm);
        if is_json && !secrets.spans_json || is_form && !secrets.spans_form {
            return true;
        }
        let most = self.room_for_findings();
        let complete = secrets.matcher.find_at_most(leaf.text, &mut self.known, most);
        if is_json {
            self.known.retain(|found| !found.encoded && secrets.known[found.index].is_json);
        } else if is_form {
            self.known.retain(|found| has_form_separator(&leaf.text[found.start..found.end]));
        }
        complete
    }

    /// Adds a hit for each guard that takes this finding.
    fn weigh(&mut self, selection: &Selection, found: &Found, text: &[u8], treatment: Treatment) {
        let (engine, host) = (self.cx.engine, self.cx.host());
        let matched = &text[found.span()];
        let could_be_chance = found.kind == Kind::Injection || matched.len() < 16;
        if treatment == Treatment::Binary && could_be_chance && is_noise(text, found.span()) {
            return;
        }
        for &at in &selection.native {
            let guard = &engine.plan.guards[at];
            let (rule, label, word) = match (&guard.kind, found.kind) {
                (GuardKind::Credentials { .. }, Kind::Credential) => (found.rule, CREDENTIAL_LABEL, "CREDENTIAL"),
                (GuardKind::Pii { types, min_score, .. }, Kind::Pii(kind))
                    if found.score >= *min_score && types.contains(&kind) =>
                {
                    (found.rule, kind.label(), pii_word(kind))
                }
                (
                    GuardKind::PromptInjection { sensitivity } | GuardKind::ToolIntegrity { sensitivity, .. },
                    Kind::Injection,
                ) if found.score >= sensitivity.threshold() => (found.rule, INJECTION_LABEL, "TEXT"),
                (_, Kind::Custom(index)) if engine.patterns[index].guard == at => {
                    (&*engine.patterns[index].name, &*engine.patterns[index].label, "VALUE")
                }
                _ => continue,
            };
            let is_secret = matches!(guard.kind, GuardKind::Credentials { .. });
            if (found.generic || matches!(found.kind, Kind::Custom(_))) && is_ours(matched, found.generic)
                || guard.excepts(rule, host, matched)
            {
                continue;
            }
            let action = match treatment {
                Treatment::Login | Treatment::KeyParameter if is_secret => self.login_action(guard, found, text),
                Treatment::Login => None,
                Treatment::Opaque if !is_secret || found.generic => None,
                _ => Some(guard.action),
            };
            let (span, generic) = (found.span(), found.generic);
            let hit = |action| Hit { guard: at, rule, span, action, label, word, is_secret, stuck: false, generic };
            self.hits.extend(action.map(hit));
        }
    }

    /// A provider's key may go to that provider, and a generic token anywhere that the policy doesn't rule out.
    fn login_action(&self, guard: &PlannedGuard, found: &Found, text: &[u8]) -> Option<GuardAction> {
        // A SigV4 signature names its key's id, which is no secret, to any S3-compatible store.
        let names_signer = found.rule.starts_with("aws-access-key") && text[found.end..].starts_with(b"/2");
        match &guard.kind {
            _ if found.is_own_host(&self.cx.scope.destination.host) => None,
            _ if !found.generic && !names_signer => Some(guard.action),
            GuardKind::Credentials { token_hosts, .. } if !token_hosts.is_empty() => {
                (!self.cx.host().is_some_and(|host| token_hosts.matches(host))).then_some(guard.action)
            }
            _ => Some(GuardAction::Warn),
        }
    }

    #[inline(never)]
    fn conclude(&mut self, selection: &Selection, leaf: Leaf<'_>, treatment: Treatment) {
        let mut permitted = Vec::new();
        for at in 0..self.known.len() {
            self.weigh_known(selection, self.known[at], leaf.text, treatment, &mut permitted);
        }
        // Where a policy says that a value is for this host, its other guards let the value by as well.
        let (guards, permitted) = (&self.cx.engine.plan.guards, Spans::new(permitted.into_iter()));
        self.hits.retain(|hit| {
            !permitted.overlapping(hit.span.clone()).any(|(span, &guard)| {
                guards[hit.guard].origin.policy == guards[guard].origin.policy
                    && (within(&hit.span, span) || hit.generic && within(span, &hit.span))
            })
        });
        if selection.native.len() > 1 {
            self.drop_what_is_hidden();
        }
        let outbound = self.direction == Direction::Outbound;
        for hit in &mut self.hits {
            let sure = hit.is_secret && !hit.generic;
            let rewrites = matches!(hit.action, GuardAction::Mask | GuardAction::Tokenize);
            let blocks = match treatment {
                // A model may well think aloud of `password = "example"`; refusing that would end the conversation.
                Treatment::Signed if hit.generic && hit.action != GuardAction::Warn => false,
                Treatment::Signed | Treatment::Opaque if rewrites => sure,
                Treatment::Binary if rewrites => sure || outbound,
                _ => continue,
            };
            (hit.action, hit.stuck) = (if blocks { GuardAction::Block } else { GuardAction::Warn }, true);
        }
    }

    /// `permitted` takes the match with each guard that says that it is for this host.
    fn weigh_known(
        &mut self,
        selection: &Selection,
        found: KnownMatch,
        text: &[u8],
        treatment: Treatment,
        permitted: &mut Vec<(Range<usize>, usize)>,
    ) {
        let (engine, host, span) = (self.cx.engine, self.cx.host(), found.start..found.end);
        let known = &engine.secrets.known[found.index];
        let leaving = self.direction == Direction::Outbound && self.cx.scope.wire != Wire::Relayed;
        for &at in &selection.native {
            let guard = &engine.plan.guards[at];
            let uses = || known.uses.iter().filter(|(user, _)| *user == at).map(|(_, hosts)| hosts);
            if uses().next().is_none() || guard.excepts(&known.name, host, &text[span.clone()]) {
                continue;
            }
            if leaving && host.is_some_and(|host| uses().any(|hosts| hosts.matches(host))) {
                permitted.push((span.clone(), at));
                continue;
            }
            let free_login = treatment == Treatment::Login && uses().all(|hosts| hosts.is_empty());
            self.hits.push(Hit {
                guard: at,
                rule: &known.name,
                span: span.clone(),
                action: if free_login { GuardAction::Warn } else { guard.action },
                label: SECRET_LABEL,
                word: "SECRET",
                is_secret: true,
                stuck: false,
                generic: false,
            });
        }
    }

    /// A guard doesn't see what one of lower priority in its policy has already replaced.
    fn drop_what_is_hidden(&mut self) {
        let guards = &self.cx.engine.plan.guards;
        let first = self.hits.first().map(|hit| guards[hit.guard].priority);
        if self.hits.iter().all(|hit| Some(guards[hit.guard].priority) == first) {
            return;
        }
        self.hits.sort_by_key(|hit| (hit.span.start, std::cmp::Reverse(hit.span.end), hit.guard));
        let mut open: Vec<(usize, usize)> = Vec::new();
        self.hits.retain(|hit| {
            let guard = &guards[hit.guard];
            open.retain(|&(_, end)| end > hit.span.start);
            let hides = |&(earlier, end): &(usize, usize)| {
                let earlier = &guards[earlier];
                end >= hit.span.end && earlier.priority < guard.priority && earlier.origin.policy == guard.origin.policy
            };
            let hidden = open.iter().any(hides);
            if guard.origin.enforced && matches!(hit.action, GuardAction::Mask | GuardAction::Tokenize) {
                open.push((hit.guard, hit.span.end));
            }
            !hidden
        });
    }
}

/// Whether a match stands in bytes that are no text. Megabytes of compressed data hold any short shape by chance.
fn is_noise(text: &[u8], span: Range<usize>) -> bool {
    let margin = 64_usize.saturating_sub(span.len()) / 2;
    let around = &text[span.start.saturating_sub(margin)..text.len().min(span.end + margin)];
    let controls = |text: &str| text.bytes().filter(|byte| matches!(byte, 1..9 | 14..32)).count();
    let odd: usize = around.utf8_chunks().map(|chunk| chunk.invalid().len() + controls(chunk.valid())).sum();
    odd > 12 && odd * 5 > around.len()
}

fn within(inner: &Range<usize>, outer: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

/// Whether a match is one of our own stand-ins, as in `password=OTR_SECRET_...`.
fn is_ours(matched: &[u8], may_contain: bool) -> bool {
    let has = |word: &str| memmem::find(matched, word.as_bytes()).is_some();
    match find_placeholders(matched).next() {
        Some((span, _)) => may_contain || span.len() == matched.len(),
        None => may_contain && (has("outrider-brokered-") || has(SECRET_LABEL) || has(CREDENTIAL_LABEL)),
    }
}

/// Whether no built-in rule can match: field names, the words that label a message, and very short texts.
#[inline]
fn is_inert(leaf: Leaf<'_>, wanted: Wanted) -> bool {
    let is_word = || {
        leaf.text.len() <= 24
            && leaf.text.iter().all(|byte| byte.is_ascii_alphabetic() || matches!(byte, b'_' | b'.'))
            && leaf.text.iter().filter(|byte| !byte.is_ascii_lowercase()).count() <= 4
    };
    match leaf.kind {
        LeafKind::WholeJson | LeafKind::WholeForm => true,
        _ if wanted.contains(Wanted::CUSTOM) => leaf.text.is_empty(),
        _ if leaf.text.len() < 4 => true,
        LeafKind::Key => is_word() && !leaf.text.contains(&b'.'),
        LeafKind::Number => leaf.text.len() < 6 || leaf.text.contains(&b'.'),
        _ => {
            matches!(leaf.key, b"type" | b"role" | b"object" | b"status" | b"stop_reason" | b"finish_reason")
                && is_word()
        }
    }
}

fn pii_word(kind: PiiType) -> &'static str {
    match kind {
        PiiType::Email => "EMAIL",
        PiiType::Phone => "PHONE",
        PiiType::Ssn => "SSN",
        PiiType::CreditCard => "CARD",
        PiiType::CaSin => "SIN",
        PiiType::Iban => "IBAN",
        PiiType::IpAddress => "IP",
        PiiType::Url => "URL",
    }
}

//! One scan of one text, turned into what each guard makes of it.

use std::ops::Range;

use memchr::memmem;
use outrider_native::known::{Decoding, KnownMatch, MIN_SECRET_LEN};
use outrider_native::{Finding as Found, Kind, PiiType, Wanted};
use outrider_policy::{GuardAction, GuardKind, Locality};

use super::detect::{Detected, Query, Search};
use super::{Party, Scanner, Selection, logins::is_one_login, place::Cause, spans::Spans};
use crate::Unscanned;
use crate::body::{Leaf, LeafKind, Packing};
use crate::log::MAX_RECORDED;
use crate::rules::login::{Credential, Standing};
use crate::scope::{Direction, Wire};
use crate::state::conversation::placeholder;
use crate::state::secrets::has_form_separator;

pub const SECRET_LABEL: &str = "<SECRET>";
pub const CREDENTIAL_LABEL: &str = "<CREDENTIAL>";
pub(super) const INJECTION_LABEL: &str = "<PROMPT_INJECTION>";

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
    /// An authentication header, a signed URL's parameter or a token exchange's field, where logging in must keep working.
    Login,
    /// A parameter such as `api_key` in a URL that is not signed. It is a likely place for a leak too, so a Secret
    /// logs in here only at a host that is vouched for, and never past a guard that blocks.
    KeyParameter,
    /// A URL's path, or a field such as `api_key` in a body, where some providers take their own keys.
    ProviderOnly,
    /// A model's signed reasoning, which can't be rewritten.
    Signed,
    /// An id, a signature or encrypted state, which can't be rewritten and looks like a token by nature.
    Opaque,
    /// Bytes or a member of an archive, which can't be rewritten.
    Binary,
    /// A file that is no text, in which only known secrets and providers' keys are more than chance.
    File,
}

impl Treatment {
    /// What is worth looking for here.
    pub fn narrow(self, wanted: Wanted) -> Wanted {
        if matches!(self, Self::Opaque | Self::File) {
            wanted.without(Wanted::ALL_PII | Wanted::INJECTION)
        } else {
            wanted
        }
    }

    pub fn may_log_in(self) -> bool {
        matches!(self, Self::Login | Self::KeyParameter | Self::ProviderOnly)
    }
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
    /// Why its action is not the guard's own.
    pub cause: Option<Cause>,
    /// It is only recorded if the destination turns out to be this near, and else refused for its cause.
    pub unless_within: Option<Locality>,
    /// False if the action is only recorded.
    pub enforced: bool,
    pub generic: bool,
    /// It is found wherever it stands, with no name beside it.
    pub is_distinctive: bool,
    /// It may go to the team's own servers as it is: personal data, or a Secret that the pod logs in with.
    pub may_stay_inside: bool,
}

impl Hit<'_> {
    pub fn is_injection(&self) -> bool {
        self.label == INJECTION_LABEL
    }

    /// A known secret or a provider's key, as against something that only looks secret.
    pub fn is_sure(&self) -> bool {
        self.is_secret && !self.generic
    }

    pub fn rewrites(&self) -> bool {
        matches!(self.action, GuardAction::Mask | GuardAction::Tokenize)
    }

    pub fn blocks(&self) -> bool {
        self.enforced && self.action == GuardAction::Block
    }
}

impl<'e> Scanner<'e> {
    /// Fills `self.hits`, and `self.known` with the known secrets if the selection looks for them.
    #[inline]
    pub fn find(&mut self, selection: &Selection, leaf: Leaf<'_>, treatment: Treatment) {
        self.hits.clear();
        self.known.clear();
        self.at_home.clear();
        self.is_over_work_limit = false;
        if !self.search(selection, selection.wanted, selection.known, leaf, treatment) {
            self.search_for_what_acts(selection, leaf, treatment);
        }
        if selection.has_remote {
            self.take_remote(selection, leaf);
        }
        if !self.hits.is_empty() || !self.known.is_empty() {
            self.conclude(selection, leaf, treatment);
        }
    }

    /// False if there were more findings than the message has room for.
    fn search(
        &mut self,
        selection: &Selection,
        wanted: Wanted,
        known: bool,
        leaf: Leaf<'_>,
        treatment: Treatment,
    ) -> bool {
        // A package's code and tests speak of instructions harmlessly, and are judged if a model is sent them.
        let is_package = leaf.packing == Packing::Archive && selection.party != Party::ToModel;
        let wanted = treatment.narrow(if is_package { wanted.without(Wanted::INJECTION) } else { wanted });
        let wanted = if is_inert(leaf, wanted) { Wanted::NONE } else { wanted };
        let known = self.decoding(leaf, treatment).filter(|_| known && leaf.text.len() >= MIN_SECRET_LEN);
        if wanted.is_empty() && known.is_none() {
            return true;
        }
        let search = Search { wanted, source: selection.source, known, is_file: treatment == Treatment::File };
        let (query, most) = (Query { text: leaf.text, key: leaf.key, search }, self.room_for_findings());
        self.scope.engine.detect(query, self.recurs, most, |detected| {
            let is_blank = detected.known.is_empty() && detected.findings.is_empty();
            (is_blank || self.take(selection, detected, leaf, treatment, most)) && detected.is_complete
        })
    }

    /// How known secrets are looked for in a text; None if none can be there that is not in another.
    #[inline]
    fn decoding(&self, leaf: Leaf<'_>, treatment: Treatment) -> Option<Decoding> {
        let secrets = &self.scope.engine.secrets;
        match leaf.kind {
            LeafKind::WholeJson => secrets.spans_json.then_some(Decoding::Nowhere),
            LeafKind::WholeForm => secrets.spans_form.then_some(Decoding::Everywhere),
            LeafKind::WholeBase64 => Some(Decoding::Nowhere),
            _ if treatment == Treatment::File => Some(Decoding::InStrings),
            _ => Some(Decoding::Everywhere),
        }
    }

    /// False if that makes more than `most` hits.
    #[inline(never)]
    fn take(
        &mut self,
        selection: &Selection,
        Detected { known, findings, .. }: Detected<'_>,
        leaf: Leaf<'_>,
        treatment: Treatment,
        most: usize,
    ) -> bool {
        let secrets = &self.scope.engine.secrets;
        self.known.extend(known.iter().filter(|found| match leaf.kind {
            LeafKind::WholeJson => !found.encoded && secrets.known[found.index].is_json,
            LeafKind::WholeBase64 => !found.encoded,
            LeafKind::WholeForm => has_form_separator(&leaf.text[found.start..found.end]),
            _ => true,
        }));
        let is_collection = treatment.may_log_in() && !is_one_login(leaf, findings);
        findings.iter().all(|found| {
            self.weigh(selection, found, leaf, if is_collection { Treatment::Plain } else { treatment });
            self.hits.len() <= most
        })
    }

    /// A guard that only warns must not stop a text by finding too much in it. It keeps its first hits, and the
    /// report says that it did not finish.
    #[cold]
    fn search_for_what_acts(&mut self, selection: &Selection, leaf: Leaf<'_>, treatment: Treatment) {
        self.gave_up = true;
        self.hits.retain(|hit| hit.action == GuardAction::Warn || !hit.enforced);
        self.hits.truncate(MAX_RECORDED);
        self.known.truncate(if selection.holds_known { 0 } else { MAX_RECORDED });
        self.is_over_work_limit = !self.search(selection, selection.holds, selection.holds_known, leaf, treatment);
        if self.is_over_work_limit {
            self.hits.clear();
            self.known.clear();
        } else {
            self.scope.log.note_unscanned(Unscanned::GuardFailedOpen);
        }
    }

    /// Adds a hit for each guard that takes this finding.
    fn weigh(&mut self, selection: &Selection, found: &Found, leaf: Leaf<'_>, treatment: Treatment) {
        let (engine, host, text) = (&self.scope.engine, self.scope.host(), leaf.text);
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
            let hit = Hit {
                guard: at,
                rule,
                span: found.span(),
                action: guard.action,
                label,
                word,
                is_secret,
                cause: None,
                unless_within: None,
                enforced: guard.origin.enforced,
                generic: found.generic,
                is_distinctive: is_distinctive(found.kind),
                may_stay_inside: matches!(guard.kind, GuardKind::Pii { .. }),
            };
            let hit = match treatment {
                Treatment::Opaque | Treatment::File if !hit.is_sure() => None,
                _ if treatment.may_log_in() => self.as_login(hit, found, leaf, treatment),
                _ => Some(hit),
            };
            self.hits.extend(hit);
        }
    }

    #[inline(never)]
    fn conclude(&mut self, selection: &Selection, leaf: Leaf<'_>, treatment: Treatment) {
        let mut permitted = Vec::new();
        for at in 0..self.known.len() {
            self.weigh_known(selection, self.known[at], leaf.text, treatment, &mut permitted);
        }
        // Where a policy says that a value is for this host, its other guards and the default ones let it by as well.
        let (guards, permitted) = (&self.scope.engine.plan.guards, Spans::new(permitted.into_iter()));
        self.hits.retain(|hit| {
            !permitted.overlapping(hit.span.clone()).any(|(span, &guard)| {
                (guards[hit.guard].origin.policy == guards[guard].origin.policy || guards[hit.guard].is_default())
                    && (within(&hit.span, span) || hit.generic && within(span, &hit.span))
            })
        });
        self.confine_rewrites_to_models(selection);
        if selection.native.len() > 1 {
            self.drop_what_is_hidden();
        }
        self.fit_to_treatment(treatment);
        for hit in self.hits.iter_mut().filter(|hit| guards[hit.guard].overridden) {
            hit.enforced &= hit.is_sure() || hit.action == GuardAction::Tokenize;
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
        let (engine, host, span) = (&self.scope.engine, self.scope.host(), found.start..found.end);
        let known = &engine.secrets.known[found.index];
        let leaving = self.direction == Direction::Outbound && self.scope.wire != Wire::Relayed;
        for &at in &selection.native {
            let guard = &engine.plan.guards[at];
            let uses = || known.uses.iter().filter(|(user, _)| *user == at).map(|(_, hosts)| hosts);
            if uses().next().is_none() || guard.excepts(&known.name, host, &text[span.clone()]) {
                continue;
            }
            let has_own_guard = |(other, _): &(usize, _)| {
                let other_guard = &engine.plan.guards[*other];
                other_guard.displaces_defaults && (selection.native.contains(other) || other_guard.leaves_out(host))
            };
            if guard.is_default() && known.uses.iter().any(has_own_guard) {
                continue;
            }
            if leaving && host.is_some_and(|host| uses().any(|hosts| hosts.matches(host))) {
                permitted.push((span.clone(), at));
                continue;
            }
            let is_tied = uses().any(|hosts| !hosts.is_empty());
            let hit = Hit {
                guard: at,
                rule: &known.name,
                span: span.clone(),
                action: guard.action,
                label: SECRET_LABEL,
                word: "SECRET",
                is_secret: true,
                cause: None,
                unless_within: None,
                enforced: guard.origin.enforced,
                generic: false,
                is_distinctive: true,
                may_stay_inside: known.is_of_pod && !is_tied,
            };
            let is_pods = known.is_of_pod && matches!(guard.kind, GuardKind::Secrets { from_pod: true, .. });
            let is_vouched = || self.scope.standing(guard, Credential::Generic, &text[span.clone()]) == Standing::Home;
            let is_parameter = treatment == Treatment::KeyParameter && is_pods && hit.action != GuardAction::Block;
            let is_login = treatment == Treatment::Login || (is_parameter && is_vouched());
            let is_home = self.at_home.iter().any(|key| key.start < span.end && span.start < key.end);
            let hit = match () {
                () if is_tied || !known.logs_in => Some(hit),
                () if is_home => None,
                () if is_login => self.log_in(hit, Credential::Generic, &text[span.clone()]),
                () => Some(hit),
            };
            self.hits.extend(hit);
        }
    }

    /// A guard doesn't see what one of lower priority in its policy has already replaced.
    fn drop_what_is_hidden(&mut self) {
        let guards = &self.scope.engine.plan.guards;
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
            if hit.enforced && hit.rewrites() {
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
    match placeholder::find(matched).next() {
        Some(found) => found.id.is_some() && (may_contain || found.span.len() == matched.len()),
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
        kind if kind.is_whole() => true,
        _ if wanted.contains(Wanted::CUSTOM) => leaf.text.is_empty(),
        _ if leaf.text.len() < 4 => leaf.text.len() < 2 || !wanted.contains(Wanted::pii(PiiType::PersonName)),
        LeafKind::Key => is_word() && !leaf.text.contains(&b'.'),
        LeafKind::Number => leaf.text.len() < 6 || leaf.text.contains(&b'.'),
        _ => {
            matches!(leaf.key, b"type" | b"role" | b"object" | b"status" | b"stop_reason" | b"finish_reason")
                && is_word()
        }
    }
}

fn is_distinctive(kind: Kind) -> bool {
    use PiiType::{Email, Iban, IpAddress, Url};
    matches!(kind, Kind::Injection | Kind::Custom(_) | Kind::Pii(Email | Iban | IpAddress | Url))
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
        PiiType::PersonName => "PERSON",
        PiiType::StreetAddress => "STREET",
        PiiType::BirthDate => "BIRTHDATE",
    }
}

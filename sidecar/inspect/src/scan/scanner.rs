//! What is done about hits: findings, edits and blocks.

use std::{hash::BuildHasher, ops::Range};

use foldhash::{HashSet, fast::FixedState};
use outrider_native::known::KnownMatch;
use outrider_policy::{GuardAction, GuardKind, PlannedGuard, fingerprint};

use super::detect::Recurs;
use super::find::{Hit, SECRET_LABEL, Treatment};
use super::place::Cause;
use super::remote::Inquiry;
use super::select::{Party, Selection};
use crate::body::Leaf;
use crate::denial::{NOTICE, explain};
use crate::edit::{Edit, Rank};
use crate::log::{ByDestination, MAX_RECORDED};
use crate::scope::{Direction, FINDING_BYTES, Scope};
use crate::state::conversation::{Echo, Vault};
use crate::step::Stop;
use crate::{Check, Finding, Phase, Unscanned, Verdict};

/// Where a text stands in its message.
#[derive(Clone, Copy, Debug)]
pub struct Spot<'a> {
    pub tool: Option<&'a str>,
    pub treatment: Treatment,
    /// The model wrote it, on an earlier turn.
    pub by_model: bool,
    /// The model has been sent it before, and a finding in it does not refuse the request.
    pub is_resent: bool,
    /// The records that take the Block in the text's place, if it is a list.
    pub records: &'a [Range<usize>],
}

impl Spot<'_> {
    pub fn new(treatment: Treatment) -> Self {
        Self { tool: None, treatment, by_model: false, is_resent: false, records: &[] }
    }
}

/// Hits alike, counted without building a finding for each.
struct Tally<'e> {
    hit: Hit<'e>,
    phase: Phase,
    node: usize,
    tool: Option<String>,
    fingerprint: Option<String>,
    partial: bool,
    count: u32,
}

/// What the scan of one message has made so far.
#[derive(Default)]
pub struct Made {
    /// What its placeholders and labels stand for.
    pub vault: Vault,
    /// Hashes of the values that were replaced on the way out, for the gate.
    pub replaced: HashSet<u64>,
    /// The values that were replaced in a prompt, and may stand elsewhere in it with nothing to give them away.
    pub(super) echoes: Vec<Echo>,
    pub inquiry: Inquiry,
    /// The most memory that the walk's decoded copies have taken, and what is kept until the message is spliced.
    copies: usize,
    pub(super) kept: usize,
    /// What `kept` was at the last pause. The reading of spare memory since then has left it out already.
    pub(super) kept_before: usize,
}

/// Scans the texts of one message, one after another.
pub struct Scanner<'e> {
    pub scope: &'e Scope,
    pub direction: Direction,
    pub hits: Vec<Hit<'e>>,
    pub known: Vec<KnownMatch>,
    pub made: Made,
    /// Where the last text has a provider's key that logs in at home.
    pub(super) at_home: Vec<Range<usize>>,
    /// The last text had more findings than the message has room for.
    pub is_over_work_limit: bool,
    /// Some text had, so a guard did not read it to its end.
    pub(super) gave_up: bool,
    pub recurs: Recurs,
    tallies: Vec<Tally<'e>>,
}

pub fn value_hash(value: &[u8]) -> u64 {
    FixedState::default().hash_one(value)
}

impl<'e> Scanner<'e> {
    pub fn new(scope: &'e Scope, direction: Direction) -> Self {
        let (hits, known, made, at_home, tallies) = Default::default();
        let (is_over_work_limit, gave_up, recurs) = (false, false, Recurs::Never);
        Self { scope, direction, hits, known, made, at_home, is_over_work_limit, gave_up, recurs, tallies }
    }

    #[inline]
    pub(super) fn room_for_findings(&self) -> usize {
        self.scope.room_with(self.made.kept_before).saturating_sub(self.made.copies + self.made.kept) / FINDING_BYTES
    }

    /// Counts the decoded copies that the walk holds now.
    #[inline]
    pub fn count_copies(&mut self, bytes: usize) -> Result<(), Stop> {
        self.made.copies = self.made.copies.max(bytes);
        self.scope.check_room_with(bytes + self.made.kept, self.made.kept_before)
    }

    /// Counts memory that stays until the message has been judged.
    pub fn count_kept(&mut self, bytes: usize) -> Result<(), Stop> {
        self.made.kept += bytes;
        self.scope.check_room_with(self.made.copies + self.made.kept, self.made.kept_before)
    }

    /// Whether the last [`Self::find`] left anything to act on.
    #[inline]
    pub fn found_any(&self) -> bool {
        !self.hits.is_empty() || !self.known.is_empty() || self.is_over_work_limit
    }

    /// The ranges of all that was found.
    pub fn spans(&self) -> impl Iterator<Item = (usize, usize)> {
        let known = self.known.iter().map(|found| (found.start, found.end));
        self.hits.iter().map(|hit| (hit.span.start, hit.span.end)).chain(known)
    }

    /// Acts on what was found in a text. Gives the finding that blocks it, if one does.
    pub fn act(
        &mut self,
        selection: &Selection,
        leaf: Leaf<'_>,
        spot: Spot<'_>,
        edits: &mut Vec<Edit>,
    ) -> Option<Finding> {
        if self.is_over_work_limit {
            return Some(*self.scope.log.stop(self.scope.over_work_limit()));
        }
        let (earlier, hits) = (edits.len(), std::mem::take(&mut self.hits));
        hits.iter().for_each(|hit| self.tally(hit, selection, leaf, spot));
        let blocker = hits.iter().filter(|hit| hit.blocks()).min_by_key(|hit| hit.guard);
        let mut blocked = blocker.map(|hit| self.finding(hit, self.phase_of(hit, selection), spot.tool));
        if let Some((finding, hit)) = blocked.take_if(|_| !spot.records.is_empty()).zip(blocker) {
            // It may stand in a string of any language.
            let reason = explain(&finding, None).replace(['\'', '"', '\\'], "");
            let withhold =
                |record: &Range<usize>| Edit::new(record.clone(), reason.as_bytes(), Rank::Custom).by(hit.guard);
            edits.extend(spot.records.iter().map(withhold));
        }
        if blocker.is_some() && selection.party == Party::ToModel && selection.phase == Phase::ToolResult {
            self.made.vault.add_label(NOTICE);
        }
        if blocked.is_none() {
            self.replace(selection, &hits, leaf, spot.by_model, edits);
        }
        self.hits = hits;
        let blocked = blocked.or_else(|| selection.scrubs.then(|| self.scrub(spot, edits)).flatten());
        blocked.or_else(|| self.count_kept((edits.len() - earlier) * FINDING_BYTES).err().map(|finding| *finding))
    }

    /// Likewise for a text that stands alone, and records the findings.
    pub fn act_at(
        &mut self,
        place: &str,
        selection: &Selection,
        leaf: Leaf<'_>,
        spot: Spot<'_>,
    ) -> Result<Vec<Edit>, Stop> {
        let mut edits = Vec::new();
        let blocked = self.act(selection, leaf, spot, &mut edits);
        self.record(|_| place.into());
        blocked.map_or(Ok(edits), |finding| Err(Box::new(finding)))
    }

    pub fn phase_of(&self, hit: &Hit<'_>, selection: &Selection) -> Phase {
        selection.phase_of(&self.scope.engine.plan.guards[hit.guard])
    }

    /// Takes brokered values out of a reply. The agent must never read one, whatever the mode.
    fn scrub(&mut self, spot: Spot<'_>, edits: &mut Vec<Edit>) -> Option<Finding> {
        let engine = &self.scope.engine;
        for found in &self.known {
            let Some(at) = engine.secrets.known[found.index].brokered else { continue };
            let finding =
                Finding::by(Check::Brokering, &engine.plan.brokered[at].origin, "the reply held a brokered credential");
            let finding = Finding { enforced: true, phase: Some(Phase::Response), location: "reply".into(), ..finding };
            if matches!(spot.treatment, Treatment::Binary | Treatment::File) {
                return Some(*self.scope.log.stop(finding));
            }
            self.scope.log.record(Finding { verdict: Verdict::Rewrite, ..finding });
            let stand_in = if found.encoded { SECRET_LABEL } else { &engine.secrets.brokered[at].placeholder };
            edits.push(Edit::new(found.start..found.end, stand_in.as_bytes(), Rank::Mask));
        }
        None
    }

    fn tally(&mut self, hit: &Hit<'e>, selection: &Selection, leaf: Leaf<'_>, spot: Spot<'_>) {
        let (value, phase) = (&leaf.text[hit.span.clone()], self.phase_of(hit, selection));
        if selection.party == Party::ToModel {
            let origin = &self.scope.engine.plan.guards[hit.guard].origin;
            let has_had = self.scope.has_had((&origin.policy, &origin.rule, hit.action as u8, hit.enforced, value));
            if has_had && spot.is_resent {
                return self.scope.log.record_repeat(hit.enforced && hit.action != GuardAction::Warn);
            }
        }
        let (full, partial) = (self.tallies.len() >= MAX_RECORDED, !spot.records.is_empty());
        let fingerprint = if full { None } else { self.fingerprint(hit, value) };
        let alike = self.tallies.iter_mut().find(|tally| {
            (tally.hit.guard, tally.hit.action, tally.hit.rule, tally.partial)
                == (hit.guard, hit.action, hit.rule, partial)
                && (tally.hit.cause, tally.hit.unless_within, tally.hit.enforced)
                    == (hit.cause, hit.unless_within, hit.enforced)
                && (full
                    || (tally.phase, tally.tool.as_deref(), &tally.fingerprint) == (phase, spot.tool, &fingerprint))
        });
        match alike {
            Some(tally) => tally.count += 1,
            None => {
                let tool = spot.tool.map(str::to_owned);
                self.tallies.push(Tally {
                    hit: hit.clone(),
                    phase,
                    node: leaf.node,
                    tool,
                    fingerprint,
                    partial,
                    count: 1,
                });
            }
        }
    }

    /// Personal data, known secrets and passwords could be guessed from a hash, so they have none.
    pub fn fingerprint(&self, hit: &Hit<'_>, value: &[u8]) -> Option<String> {
        match &self.scope.engine.plan.guards[hit.guard].kind {
            GuardKind::Secrets { .. } => None,
            kind if kind.finds_personal_data() => None,
            _ => fingerprint(value),
        }
    }

    pub fn finding(&self, hit: &Hit<'_>, phase: Phase, tool: Option<&str>) -> Finding {
        let guard = &self.scope.engine.plan.guards[hit.guard];
        let what = match guard.kind {
            GuardKind::Credentials { .. } => "a credential was found",
            _ if guard.kind.finds_personal_data() => "personal data was found",
            GuardKind::Secrets { .. } => "a Secret's value was found",
            GuardKind::ToolIntegrity { .. } => "the tool's definition is poisoned",
            GuardKind::Remote(_) => "the classifier flagged a passage",
            _ => "a prompt injection was found",
        };
        let detail = match hit.cause {
            Some(Cause::NoModel | Cause::NotRewritable) if self.scope.request.pushed.is_some() => {
                Some("; take it out of every commit that is being pushed, or add an exception".into())
            }
            cause => cause.map(|cause| cause.explain(guard)),
        };
        let reason = what.to_owned() + &detail.unwrap_or_default();
        let verdict = match hit.action {
            GuardAction::Warn => Verdict::Warn,
            GuardAction::Mask | GuardAction::Tokenize => Verdict::Rewrite,
            GuardAction::Block => Verdict::Block,
        };
        let tool = tool.map(|tool| self.scope.engine.redact(tool));
        Finding { verdict, enforced: hit.enforced, phase: Some(phase), tool, ..guard_finding(guard, hit.rule, reason) }
    }

    /// What the placeholders and labels that it has written stand for.
    pub fn finish(self) -> Vault {
        self.made.vault
    }

    /// Moves the findings to the log. `locate` names the place of a node.
    pub fn record(&mut self, locate: impl Fn(usize) -> String) {
        for tally in std::mem::take(&mut self.tallies) {
            let Tally { hit, phase, node, tool, fingerprint, partial, count } = tally;
            let finding = Finding {
                location: locate(node),
                fingerprint,
                partial,
                count,
                ..self.finding(&hit, phase, tool.as_deref())
            };
            if hit.cause == Some(Cause::NotRewritable) && hit.action == GuardAction::Warn {
                self.scope.log.note_unscanned(Unscanned::NotRewritable);
            }
            let Some(within) = hit.unless_within else {
                self.scope.log.record(finding);
                continue;
            };
            let enforced = hit.enforced && (hit.is_sure() || !self.scope.engine.plan.guards[hit.guard].overridden);
            let reason = self.finding(&Hit { cause: Some(Cause::Internal), ..hit }, phase, None).reason;
            let beyond = Finding { verdict: Verdict::Block, enforced, ..finding.clone() };
            self.scope.log.record_once_resolved(ByDestination { within, near: Finding { reason, ..finding }, beyond });
        }
    }
}

/// A Block by this guard.
pub fn guard_finding(guard: &PlannedGuard, rule: &str, reason: impl Into<String>) -> Finding {
    let check = match guard.kind {
        GuardKind::Credentials { .. } => Check::Credentials,
        GuardKind::Pii { .. } => Check::Pii,
        GuardKind::PromptInjection { .. } => Check::PromptInjection,
        GuardKind::Secrets { .. } => Check::Secrets,
        GuardKind::ToolIntegrity { .. } => Check::ToolIntegrity,
        GuardKind::Wasm(_) => Check::Wasm,
        GuardKind::Remote(_) => Check::Remote,
    };
    Finding { guard: guard.origin.rule.to_string(), rule: rule.into(), ..Finding::by(check, &guard.origin, reason) }
}

//! What is done about hits: findings, masks, placeholders and blocks; and restoring placeholders, which comes last.

use std::hash::BuildHasher;

use foldhash::{HashSet, fast::FixedState};
use outrider_native::known::KnownMatch;
use outrider_policy::{GuardAction, GuardKind, PlannedGuard, fingerprint};

use super::find::{Hit, SECRET_LABEL, Treatment};
use super::select::Selection;
use super::spans::Spans;
use crate::edit::{Edit, Rank};
use crate::scope::{Cx, Direction, MAX_RECORDED, Stop, Wire, from_origin};
use crate::vault::{Entry, find_placeholders};
use crate::work::FINDING_BYTES;
use crate::{Check, Finding, Phase, Unscanned, Verdict};

/// Where a text stands in its message.
#[derive(Clone, Copy, Debug)]
pub struct Spot<'a> {
    pub node: usize,
    pub tool: Option<&'a str>,
    pub treatment: Treatment,
}

/// Which placeholders may be restored in a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restore<'a> {
    Nothing,
    Everything,
    /// The arguments of a call: secrets only if their guards list the tool, or an injected command could have them
    /// filled in.
    Arguments(Option<&'a str>),
}

/// Hits alike, counted without building a finding for each.
struct Tally<'e> {
    hit: Hit<'e>,
    phase: Phase,
    node: usize,
    tool: Option<String>,
    fingerprint: Option<String>,
    count: u32,
}

/// Judges the texts of one message, one after another.
pub struct Judge<'e> {
    pub cx: Cx<'e>,
    pub direction: Direction,
    pub hits: Vec<Hit<'e>>,
    pub known: Vec<KnownMatch>,
    /// Hashes of the values that were replaced on the way out, for the gate.
    pub replaced: HashSet<u64>,
    /// The last text had more findings than the message has room for.
    pub overworked: bool,
    /// The most that the walk's decoded copies have taken, and what is kept until the message is spliced.
    copies: usize,
    kept: usize,
    tallies: Vec<Tally<'e>>,
    host_key: Option<u64>,
}

pub fn value_hash(value: &[u8]) -> u64 {
    FixedState::default().hash_one(value)
}

impl<'e> Judge<'e> {
    pub fn new(cx: Cx<'e>, direction: Direction) -> Self {
        Self {
            cx,
            direction,
            hits: Vec::new(),
            known: Vec::new(),
            replaced: HashSet::default(),
            overworked: false,
            copies: 0,
            kept: 0,
            tallies: Vec::new(),
            host_key: None,
        }
    }

    #[inline]
    pub(super) fn room_for_findings(&self) -> usize {
        self.cx.room().saturating_sub(self.copies + self.kept) / FINDING_BYTES
    }

    /// Counts the decoded copies that the walk holds now.
    #[inline]
    pub fn count_copies(&mut self, bytes: usize) -> Result<(), Stop> {
        self.copies = self.copies.max(bytes);
        self.cx.check_room(bytes + self.kept)
    }

    /// Counts memory that stays until the message has been judged.
    pub fn count_kept(&mut self, bytes: usize) -> Result<(), Stop> {
        self.kept += bytes;
        self.cx.check_room(self.copies + self.kept)
    }

    /// Whether the last [`Self::find`] left anything to act on.
    #[inline]
    pub fn found_any(&self) -> bool {
        !self.hits.is_empty() || !self.known.is_empty() || self.overworked
    }

    /// The ranges of all that was found.
    pub fn spans(&self) -> impl Iterator<Item = (usize, usize)> {
        let known = self.known.iter().map(|found| (found.start, found.end));
        self.hits.iter().map(|hit| (hit.span.start, hit.span.end)).chain(known)
    }

    /// Acts on what was found in `text`. Gives the finding that blocks it, if one does.
    pub fn act(
        &mut self,
        selection: &Selection,
        text: &[u8],
        spot: Spot<'_>,
        edits: &mut Vec<Edit>,
    ) -> Option<Finding> {
        if self.overworked {
            return Some(*self.cx.stop(self.cx.overworked()));
        }
        let earlier = edits.len();
        let (guards, hits) = (&self.cx.engine.plan.guards, std::mem::take(&mut self.hits));
        let blocks = |hit: &&Hit| hit.action == GuardAction::Block && guards[hit.guard].origin.enforced;
        let blocker = hits.iter().filter(blocks).min_by_key(|hit| hit.guard);
        let secrets = hits.iter().filter(|hit| hit.is_secret && hit.action != GuardAction::Warn);
        let secrets = Spans::new(secrets.map(|hit| (hit.span.clone(), hit.guard)));
        for hit in &hits {
            let (guard, value) = (&guards[hit.guard], &text[hit.span.clone()]);
            let rewrites = matches!(hit.action, GuardAction::Mask | GuardAction::Tokenize);
            if rewrites && self.goes_to_its_tool(guard, selection, spot) {
                continue;
            }
            self.tally(hit, selection.phase, value, spot);
            if rewrites && guard.origin.enforced && blocker.is_none() {
                let edit = match hit.action {
                    GuardAction::Mask => Edit::new(hit.span.clone(), hit.label.as_bytes(), Rank::Mask),
                    _ => self.tokenize(hit, &secrets, value),
                };
                edits.push(edit.by(hit.guard));
                if self.direction == Direction::Outbound {
                    self.replaced.insert(value_hash(value));
                }
            }
        }
        let blocked = blocker.map(|hit| self.finding(hit, selection.phase, spot.tool));
        self.hits = hits;
        let blocked = blocked.or_else(|| selection.scrubs.then(|| self.scrub(spot, edits)).flatten());
        blocked.or_else(|| self.count_kept((edits.len() - earlier) * FINDING_BYTES).err().map(|finding| *finding))
    }

    /// A secret that was restored for a tool must reach that tool when it runs as a local server.
    pub(super) fn goes_to_its_tool(&self, guard: &PlannedGuard, selection: &Selection, spot: Spot<'_>) -> bool {
        matches!(self.cx.scope.wire, Wire::Stdio | Wire::Relayed)
            && selection.phase == Phase::ToolCall
            && spot.tool.is_some_and(|tool| guard.restore_in_tools.matches(tool))
    }

    fn host_key(&mut self) -> u64 {
        *self.host_key.get_or_insert_with(|| self.cx.host_key())
    }

    fn tokenize(&mut self, hit: &Hit<'_>, secrets: &Spans<usize>, value: &[u8]) -> Edit {
        let engine = self.cx.engine;
        let (id, placeholder) = engine.placeholders.make(hit.word, value);
        if matches!(self.cx.scope.wire, Wire::Network | Wire::Stdio) {
            // Personal data can hold a secret, as a URL can, and is then restored only where the secret may be.
            let inside = || secrets.overlapping(hit.span.clone()).next().map(|(_, guard)| *guard);
            let guard = if hit.is_secret { Some(hit.guard) } else { inside() };
            let origin = guard.map(|guard| &engine.plan.guards[guard].origin);
            let secret_of = origin.map(|origin| (origin.policy.clone(), origin.rule.clone()));
            engine.memory.vault.lock().keep(id, value, secret_of, self.host_key());
        }
        Edit::new(hit.span.clone(), &placeholder, Rank::Tokenize)
    }

    /// Takes brokered values out of a reply. The agent must never read one, whatever the mode.
    fn scrub(&mut self, spot: Spot<'_>, edits: &mut Vec<Edit>) -> Option<Finding> {
        let engine = self.cx.engine;
        for found in &self.known {
            let Some(at) = engine.secrets.known[found.index].brokered else { continue };
            let finding =
                from_origin(Check::Brokering, &engine.plan.brokered[at].origin, "the reply held a brokered credential");
            let finding = Finding { enforced: true, phase: Some(Phase::Response), location: "reply".into(), ..finding };
            if spot.treatment == Treatment::Binary {
                return Some(*self.cx.stop(finding));
            }
            self.cx.record(Finding { verdict: Verdict::Rewrite, ..finding });
            let stand_in = if found.encoded { SECRET_LABEL } else { &engine.secrets.brokered[at].placeholder };
            edits.push(Edit::new(found.start..found.end, stand_in.as_bytes(), Rank::Mask));
        }
        None
    }

    /// Adds an edit for each placeholder that this host was sent and that may be restored here.
    #[inline]
    pub fn restore(&mut self, text: &[u8], restore: Restore<'_>, edits: &mut Vec<Edit>) -> Result<(), Stop> {
        if restore == Restore::Nothing {
            return Ok(());
        }
        let engine = self.cx.engine;
        let permits = |entry: &&Entry| match restore {
            Restore::Arguments(tool) => entry.secret_of.iter().all(|(policy, name)| {
                let mut guards = engine.plan.guards.iter();
                let guard = guards.find(|guard| guard.origin.policy == *policy && guard.origin.rule == *name);
                guard.zip(tool).is_some_and(|(guard, tool)| guard.restore_in_tools.matches(tool))
            }),
            _ => true,
        };
        for (span, id) in find_placeholders(text) {
            let host = self.host_key();
            let edit = {
                let mut vault = engine.memory.vault.lock();
                let entry = vault.get(id, host).filter(permits).filter(|entry| !engine.holds_brokered(&entry.value));
                entry.map(|entry| Edit::new(span, &entry.value, Rank::Restore))
            };
            if let Some(edit) = edit {
                // The value is copied again when it is escaped.
                self.count_kept(FINDING_BYTES + 2 * edit.text.len())?;
                edits.push(edit);
            }
        }
        Ok(())
    }

    fn tally(&mut self, hit: &Hit<'e>, phase: Phase, value: &[u8], spot: Spot<'_>) {
        let full = self.tallies.len() >= MAX_RECORDED;
        let fingerprint = if full { None } else { self.fingerprint(hit, value) };
        let alike = self.tallies.iter_mut().find(|tally| {
            (tally.hit.guard, tally.hit.action, tally.hit.rule) == (hit.guard, hit.action, hit.rule)
                && (full
                    || (tally.phase, tally.tool.as_deref(), &tally.fingerprint) == (phase, spot.tool, &fingerprint))
        });
        match alike {
            Some(tally) => tally.count += 1,
            None => {
                let tool = spot.tool.map(str::to_owned);
                self.tallies.push(Tally { hit: hit.clone(), phase, node: spot.node, tool, fingerprint, count: 1 });
            }
        }
    }

    /// Personal data, known secrets and passwords could be guessed from a hash, so they have none.
    pub fn fingerprint(&self, hit: &Hit<'_>, value: &[u8]) -> Option<String> {
        match self.cx.engine.plan.guards[hit.guard].kind {
            GuardKind::Pii { .. } | GuardKind::Secrets { .. } => None,
            _ => fingerprint(value),
        }
    }

    pub fn finding(&self, hit: &Hit<'_>, phase: Phase, tool: Option<&str>) -> Finding {
        let guard = &self.cx.engine.plan.guards[hit.guard];
        let what = match guard.kind {
            GuardKind::Credentials { .. } => "a credential was found",
            GuardKind::Pii { .. } => "personal data was found",
            GuardKind::Secrets { .. } => "a Secret's value was found",
            GuardKind::ToolIntegrity { .. } => "the tool's definition is poisoned",
            GuardKind::PromptInjection { .. } | GuardKind::Wasm(_) => "a prompt injection was found",
        };
        let reason = if hit.stuck { format!("{what} where it can't be rewritten") } else { what.into() };
        let verdict = match hit.action {
            GuardAction::Warn => Verdict::Warn,
            GuardAction::Mask | GuardAction::Tokenize => Verdict::Rewrite,
            GuardAction::Block => Verdict::Block,
        };
        let tool = tool.map(|tool| self.cx.engine.redact(tool));
        Finding { verdict, phase: Some(phase), tool, ..guard_finding(guard, hit.rule, reason) }
    }

    /// Moves the findings to the report. `locate` names the place of a node.
    pub fn record(&mut self, locate: impl Fn(usize) -> String) {
        for tally in std::mem::take(&mut self.tallies) {
            let Tally { hit, phase, node, tool, fingerprint, count } = tally;
            if hit.stuck && hit.action == GuardAction::Warn {
                self.cx.note_unscanned(Unscanned::NotRewritable);
            }
            self.cx.record(Finding {
                location: locate(node),
                fingerprint,
                count,
                ..self.finding(&hit, phase, tool.as_deref())
            });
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
    };
    Finding { guard: guard.origin.rule.to_string(), rule: rule.into(), ..from_origin(check, &guard.origin, reason) }
}

//! Which guards apply to a part of traffic, and so what its one scan looks for.

use outrider_native::{Source, Wanted};
use outrider_policy::{GuardAction, GuardKind, OnUnscanned, PlannedGuard};
use smallvec::SmallVec;

use super::guard_finding;
use crate::protocol::shape::Role;
use crate::scope::{Direction, Scope, Wire};
use crate::step::Stop;
use crate::{Finding, Phase, Unscanned};

const MAX_SHOWN_NAME: usize = 80;

/// What a model has to do with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Party {
    Other,
    ToModel,
    FromModel,
    /// It is telemetry, whose reader can do with a label, and which a refusal would cost whole.
    ToCollector,
}

#[derive(Clone, Debug)]
pub struct Selection {
    /// The narrowest of the phases that custom guards know.
    pub phase: Phase,
    pub party: Party,
    pub(super) role: Role,
    /// Places in the plan, in running order. Remote guards count as native, since their findings become hits.
    pub native: SmallVec<[usize; 6]>,
    pub custom: SmallVec<[usize; 2]>,
    pub has_remote: bool,
    /// Those that refuse what they can't read.
    strict: SmallVec<[usize; 2]>,
    pub wanted: Wanted,
    pub source: Source,
    /// A guard watches for known secrets, or brokered values must be scrubbed.
    pub known: bool,
    pub scrubs: bool,
    /// What may change or stop traffic, which is all that a stream holds text back for.
    pub holds: Wanted,
    pub holds_known: bool,
    pub holds_custom: bool,
}

impl Selection {
    pub fn new(scope: &Scope, direction: Direction, role: Role, party: Party) -> Self {
        let inbound = direction == Direction::Inbound;
        let broad = if inbound { Phase::Response } else { Phase::Request };
        let mut selection = Self::of(scope, role.phase().unwrap_or(broad), |guard| {
            let in_prompt = party == Party::ToModel && guard.phases.contains(Phase::Prompt);
            let in_phase = guard.phases.contains(broad) || in_prompt || role.is_in(guard.phases);
            let own_reply =
                party == Party::FromModel && scope.request.asks_model && role != Role::Result && !guard.explicit_phases;
            // One branch's name must not cost git the whole list. It is judged when a model reads it.
            let is_for_git = inbound && scope.request.git.is_some() && !guard.explicit_phases;
            let unasked = (own_reply || is_for_git) && guard.kind.finds_injection();
            // A result is tokenized when a model is sent it, unless no prompt will ever pass us.
            let is_last_chance = scope.wire == Wire::Text || (scope.wire == Wire::Stdio && guard.for_models_only);
            let too_early = inbound && guard.action == GuardAction::Tokenize && !is_last_chance;
            in_phase && !unasked && !too_early
        });
        (selection.party, selection.role) = (party, role);
        // The user and the system prompt give orders by nature.
        if party == Party::ToModel && role.phase().is_none() {
            selection.source = Source::UserMessage;
        }
        selection.scrubs = inbound && !scope.engine.secrets.brokered.is_empty();
        selection.known |= selection.scrubs;
        selection.holds_known |= selection.scrubs;
        selection
    }

    pub fn of(scope: &Scope, phase: Phase, chosen: impl Fn(&PlannedGuard) -> bool) -> Self {
        let mut selection = Self {
            phase,
            party: Party::Other,
            role: Role::Other,
            native: SmallVec::new(),
            custom: SmallVec::new(),
            has_remote: false,
            strict: SmallVec::new(),
            wanted: Wanted::NONE,
            source: if phase == Phase::ToolList { Source::ToolDefinition } else { Source::Data },
            known: false,
            scrubs: false,
            holds: Wanted::NONE,
            holds_known: false,
            holds_custom: false,
        };
        let (guards, host) = (&scope.engine.plan.guards, scope.host());
        let runs = |guard: &PlannedGuard| chosen(guard) && guard.applies_to(host);
        let is_displaced = |guard: &PlannedGuard| {
            guard.displaced_by.iter().any(|&at| runs(&guards[at]) || guards[at].leaves_out(host))
        };
        for (at, guard) in guards.iter().enumerate().filter(|(_, guard)| runs(guard) && !is_displaced(guard)) {
            selection.strict.extend((guard.on_unscanned == OnUnscanned::Block).then_some(at));
            let acts = guard.origin.enforced && guard.action != GuardAction::Warn;
            let custom = |none: bool| if none { Wanted::NONE } else { Wanted::CUSTOM };
            let wanted = match &guard.kind {
                GuardKind::Credentials { patterns, .. } => Wanted::CREDENTIALS | custom(patterns.is_empty()),
                GuardKind::Pii { types, patterns, .. } => {
                    Wanted::pii_types(types.iter().copied()) | custom(patterns.is_empty())
                }
                GuardKind::PromptInjection { .. } | GuardKind::ToolIntegrity { .. } => Wanted::INJECTION,
                GuardKind::Secrets { .. } if !scope.engine.secrets.watchers.contains(&at) => continue,
                GuardKind::Secrets { .. } => {
                    selection.known = true;
                    selection.holds_known |= acts;
                    Wanted::NONE
                }
                GuardKind::Remote(_) => {
                    selection.has_remote = true;
                    selection.holds_custom |= acts;
                    Wanted::NONE
                }
                GuardKind::Wasm(_) => {
                    selection.custom.push(at);
                    selection.holds_custom |= acts;
                    continue;
                }
            };
            selection.native.push(at);
            selection.wanted |= wanted;
            if acts {
                selection.holds |= wanted;
            }
        }
        selection
    }

    pub fn is_empty(&self) -> bool {
        self.native.is_empty() && self.custom.is_empty() && self.strict.is_empty() && !self.known
    }

    /// The phase to name in a finding of this guard.
    pub fn phase_of(&self, guard: &PlannedGuard) -> Phase {
        match self.phase {
            Phase::Request if self.party != Party::ToModel || guard.phases.contains(Phase::Request) => Phase::Request,
            Phase::Request if self.role.is_in(guard.phases) => Phase::UserMessage,
            Phase::Request => Phase::Prompt,
            phase => phase,
        }
    }

    /// Whether some guard here refuses what it can't read, or would if it were enforced.
    pub fn is_strict(&self) -> bool {
        !self.strict.is_empty()
    }

    pub fn refuses_unscanned(&self, scope: &Scope) -> bool {
        self.strict.iter().any(|&at| scope.engine.plan.guards[at].origin.enforced)
    }

    /// Marks something that these guards can't read, and fails if one of them refuses that.
    pub fn mark(&self, scope: &Scope, what: Unscanned) -> Result<(), Stop> {
        self.mark_member(scope, what, b"")
    }

    /// Likewise for the member of an archive that has this name.
    pub fn mark_member(&self, scope: &Scope, what: Unscanned, name: &[u8]) -> Result<(), Stop> {
        scope.log.note_unscanned(what);
        for guard in self.strict.iter().map(|&at| &scope.engine.plan.guards[at]) {
            let subject = if name.is_empty() { "something".into() } else { describe_member(scope, name) };
            let reason = format!("{subject} can't be read as text, and the guard's onUnscanned is Block");
            let finding = guard_finding(guard, "unscanned", &reason);
            let stop = scope.log.stop(Finding { phase: Some(self.phase_of(guard)), ..finding }.at("body"));
            if stop.enforced {
                return Err(stop);
            }
        }
        Ok(())
    }

    /// Whether some guard here writes labels or placeholders.
    pub fn rewrites(&self, scope: &Scope) -> bool {
        let mut guards = self.native.iter().chain(&self.custom).map(|&at| &scope.engine.plan.guards[at]);
        guards.any(|guard| guard.origin.enforced && matches!(guard.action, GuardAction::Mask | GuardAction::Tokenize))
    }

    /// Whether some guard here may change or stop traffic.
    pub fn acts(&self) -> bool {
        !self.holds.is_empty() || self.holds_known || self.holds_custom
    }
}

/// The archive's maker chose the name, and a model may read the reason, so only a short and plain path is shown.
fn describe_member(scope: &Scope, name: &[u8]) -> String {
    let name = scope.engine.redact(&String::from_utf8_lossy(name));
    let plain = |letter: char| if letter.is_ascii_alphanumeric() || "./_-<>".contains(letter) { letter } else { '?' };
    format!("the archive's member {}", name.chars().take(MAX_SHOWN_NAME).map(plain).collect::<String>())
}

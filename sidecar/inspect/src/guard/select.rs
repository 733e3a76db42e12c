//! Which guards apply to a part of traffic, and so what its one scan looks for.

use outrider_native::{Source, Wanted};
use outrider_policy::{GuardAction, GuardKind, PlannedGuard};
use smallvec::SmallVec;

use crate::Phase;
use crate::scope::{Cx, Direction, Wire};
use crate::shape::Role;

#[derive(Clone, Debug)]
pub struct Selection {
    /// The narrowest phase.
    pub phase: Phase,
    /// Places in the plan, in running order.
    pub native: SmallVec<[usize; 6]>,
    pub custom: SmallVec<[usize; 2]>,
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
    /// `from_model` says that a model wrote the text.
    pub fn new(cx: Cx<'_>, direction: Direction, role: Role, from_model: bool) -> Self {
        let inbound = direction == Direction::Inbound;
        let broad = if inbound { Phase::Response } else { Phase::Request };
        let mut selection = Self::of(cx, role.phase().unwrap_or(broad), |guard| {
            let in_phase = guard.phases.contains(broad) || role.is_in(guard.phases);
            let own_reply = from_model && cx.asked_model() && role != Role::Result && !guard.explicit_phases;
            let unasked = own_reply && matches!(guard.kind, GuardKind::PromptInjection { .. });
            let too_early = inbound && guard.action == GuardAction::Tokenize && cx.scope.wire != Wire::Text;
            in_phase && !unasked && !too_early
        });
        selection.scrubs = inbound && !cx.engine.secrets.brokered.is_empty();
        selection.known |= selection.scrubs;
        selection.holds_known |= selection.scrubs;
        selection
    }

    pub fn of(cx: Cx<'_>, phase: Phase, chosen: impl Fn(&PlannedGuard) -> bool) -> Self {
        let mut selection = Self {
            phase,
            native: SmallVec::new(),
            custom: SmallVec::new(),
            wanted: Wanted::NONE,
            source: if phase == Phase::ToolList { Source::ToolDefinition } else { Source::Data },
            known: false,
            scrubs: false,
            holds: Wanted::NONE,
            holds_known: false,
            holds_custom: false,
        };
        let guards = cx.engine.plan.guards.iter().enumerate();
        for (at, guard) in guards.filter(|(_, guard)| chosen(guard) && guard.applies_to(cx.host())) {
            let acts = guard.origin.enforced && guard.action != GuardAction::Warn;
            let custom = |none: bool| if none { Wanted::NONE } else { Wanted::CUSTOM };
            let wanted = match &guard.kind {
                GuardKind::Credentials { patterns, .. } => Wanted::CREDENTIALS | custom(patterns.is_empty()),
                GuardKind::Pii { types, patterns, .. } => {
                    Wanted::pii_types(types.iter().copied()) | custom(patterns.is_empty())
                }
                GuardKind::PromptInjection { .. } | GuardKind::ToolIntegrity { .. } => Wanted::INJECTION,
                GuardKind::Secrets { .. } => {
                    selection.known = true;
                    selection.holds_known |= acts;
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
        self.native.is_empty() && self.custom.is_empty() && !self.known
    }

    /// Whether some guard here may change or stop traffic.
    pub fn acts(&self) -> bool {
        !self.holds.is_empty() || self.holds_known || self.holds_custom
    }
}

//! Fits what a guard asks for to the place of the text. A model can work with a stand-in, while a store or a mail server
//! can't, and some texts can't be changed at all.

use outrider_policy::{GuardAction, Locality, PlannedGuard};

use super::{Party, Scanner, Selection, Treatment};
use crate::Phase;
use crate::rules::login::Standing;
use crate::scope::{Direction, Wire};

const NO_MODEL: &str = " on its way to something that is no model";
const VOUCH: &str = "name its host, with no wildcard, in an egress rule that allows it";

/// Why a hit's action is not that of its guard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    NotRewritable,
    /// The guard rewrites only for models, and this is refused.
    NoModel,
    /// Likewise, but it passes, since it goes to a Service or a private address.
    Internal,
    Login(Standing),
    /// A Block in what a conversation has already said, which would refuse every later turn.
    AlreadySaid,
}

impl Cause {
    /// What to add to the reason of a finding.
    pub fn explain(self, guard: &PlannedGuard) -> String {
        match self {
            Self::NotRewritable => " where it can't be rewritten".into(),
            Self::NoModel if guard.is_default() => format!(
                "{NO_MODEL}; to let it pass, list the host in the exceptHosts of a policy's guard of this kind, or to \
                 rewrite it there, give that guard phases: [Request]"
            ),
            Self::NoModel => format!(
                "{NO_MODEL}; to let it pass, list the host in the guard's exceptHosts, or to rewrite it there, give the \
                 guard phases: [Request]"
            ),
            Self::Internal => " on its way to a Service or a private address".into(),
            Self::Login(Standing::Home | Standing::Unvouched) => " in a login".into(),
            Self::Login(Standing::Foreign) => {
                format!(" in a login at a site that is not its own; if the site is yours, {VOUCH}")
            }
            Self::Login(Standing::Lured) => format!(
                " in a first login at a site that only a tool's result or the model has named; if you trust the site, {VOUCH}"
            ),
            Self::Login(Standing::OtherAccount) => {
                " in a login to another account than the brokered one; send the brokered credential's placeholder"
                    .into()
            }
            Self::AlreadySaid => " in the conversation, and was replaced".into(),
        }
    }
}

impl Scanner<'_> {
    pub(super) fn confine_rewrites_to_models(&mut self, selection: &Selection) {
        let (guards, scope) = (&self.scope.engine.plan.guards, self.scope);
        if self.direction == Direction::Inbound || selection.party != Party::Other {
            return;
        }
        for hit in self.hits.iter_mut().filter(|hit| hit.rewrites() && guards[hit.guard].for_models_only) {
            let locality = match scope.wire {
                // Text with no destination shows what a policy's guard would write, and what the defaults would refuse.
                Wire::Text if !guards[hit.guard].is_default() || selection.phase == Phase::ToolResult => continue,
                _ if !hit.may_stay_inside => Some(Locality::Public),
                Wire::Text => Some(Locality::Public),
                Wire::Network => scope.log.locality(),
                Wire::Stdio | Wire::Relayed => Some(Locality::Private),
            };
            let refusal = hit.cause.or((scope.wire != Wire::Text).then_some(Cause::NoModel));
            (hit.action, hit.cause, hit.unless_within) = match locality {
                Some(Locality::Public) => (GuardAction::Block, refusal, None),
                Some(_) => (GuardAction::Warn, Some(Cause::Internal), None),
                None => (GuardAction::Warn, refusal, Some(Locality::Private)),
            };
        }
    }

    pub(super) fn fit_to_treatment(&mut self, treatment: Treatment) {
        let outbound = self.direction == Direction::Outbound;
        for hit in &mut self.hits {
            let blocks = match treatment {
                // A model may well think aloud of `password = "example"`; refusing that would end the conversation.
                Treatment::Signed if hit.generic && hit.action != GuardAction::Warn => false,
                Treatment::Signed | Treatment::Opaque | Treatment::File if hit.rewrites() => hit.is_sure(),
                Treatment::Binary if hit.rewrites() => hit.is_sure() || outbound,
                _ => continue,
            };
            (hit.action, hit.cause) =
                (if blocks { GuardAction::Block } else { GuardAction::Warn }, Some(Cause::NotRewritable));
        }
    }

    pub fn refuse_unresolved(&mut self) {
        for hit in self.hits.iter_mut().filter(|hit| hit.unless_within.is_some()) {
            (hit.action, hit.unless_within) = (GuardAction::Block, None);
        }
    }

    /// Cutting a database's connection breaks its client, and the text is judged when a model reads it.
    pub fn only_warn_of_injection(&mut self) {
        self.hits.iter_mut().filter(|hit| hit.is_injection()).for_each(|hit| hit.action = GuardAction::Warn);
    }

    /// Turns each Block into a Mask.
    pub(super) fn replace_instead_of_blocking(&mut self) {
        for hit in self.hits.iter_mut().filter(|hit| hit.action == GuardAction::Block) {
            (hit.action, hit.cause) = (GuardAction::Mask, Some(Cause::AlreadySaid));
        }
    }
}

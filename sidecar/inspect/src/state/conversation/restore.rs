//! Puts values back into the text of a reply. This comes after every guard, so that none of them sees a secret.

use std::sync::Arc;

use super::placeholder::{self, Found};
use super::surroundings::{Position, Surroundings};
use super::{Claim, Entry, Holder};
use crate::edit::{Edit, Rank};
use crate::scope::Scope;
use crate::step::Stop;
use crate::{Check, Finding, Phase, Verdict};

pub(super) const UNKNOWN: &str = "a placeholder stands for no value in this conversation";

/// What becomes of the placeholders in a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restore {
    Nothing,
    Everything,
    /// The text may hold a call that we can't read, so only what any call may have is restored.
    AsInAnyCall,
    /// The arguments of a call that is not held, since the model has been shown no placeholder. None may be in them.
    Refuse,
}

/// Restores one text, whole or piece by piece.
#[derive(Clone, Debug)]
pub struct Restorer {
    pub mode: Restore,
    surroundings: Surroundings,
}

impl Restorer {
    pub fn new(mode: Restore) -> Self {
        Self { mode, surroundings: Surroundings::default() }
    }

    /// Where, in the text that comes next, a placeholder begins that can't be decided yet; or the text's length.
    pub fn hold_back(&self, text: &[u8]) -> usize {
        let unfinished = placeholder::hold_back(text);
        let (mut ahead, mut read) = (None, 0);
        for Found { span, .. } in placeholder::find(&text[..unfinished]) {
            let ahead = ahead.get_or_insert_with(|| self.surroundings.clone());
            ahead.read(&text[read..span.start]);
            if ahead.awaits_host(&text[span.end..]) {
                return span.start;
            }
            ahead.pass_value(&[]);
            read = span.end;
        }
        unfinished
    }

    /// Gives an edit for each placeholder in `text[..until]` that may be restored, and records the others. The rest of
    /// `text` is what has come after it. `goes_on` says that more will be given.
    pub fn restore(&mut self, scope: &Scope, text: &[u8], until: usize, goes_on: bool) -> Result<Vec<Edit>, Stop> {
        let (mut edits, mut read, mut bytes) = (Vec::new(), 0, 0);
        if self.mode == Restore::Nothing {
            return Ok(edits);
        }
        for Found { span, id } in placeholder::find(&text[..until]) {
            if self.mode == Restore::Refuse {
                return Err(scope.log.stop(objection(scope, None, "unrestored-placeholder", UNKNOWN)));
            }
            self.surroundings.read(&text[read..span.start]);
            let position = self.surroundings.pass_value(&text[span.end..]);
            read = span.end;
            match self.value_at(scope, id, &position) {
                Ok(entry) => {
                    // The value is copied again when it is escaped.
                    bytes += size_of::<Edit>() + 2 * entry.value.len();
                    scope.check_room(bytes)?;
                    scope.note_restored(&entry, &entry.value);
                    edits.push(Edit::new(span, &entry.value, Rank::Restore));
                }
                Err(finding) => {
                    let (phase, location) = (Some(Phase::Response), "reply".into());
                    scope.log.record(Finding { verdict: Verdict::Warn, phase, location, ..*finding });
                }
            }
        }
        if goes_on && self.mode != Restore::Refuse {
            self.surroundings.read(&text[read..until]);
        }
        Ok(edits)
    }

    fn value_at(&self, scope: &Scope, id: Option<u64>, position: &Position) -> Result<Arc<Entry>, Stop> {
        let refuse = |claim, reason| Box::new(objection(scope, claim, "unrestored-placeholder", reason));
        let entry = known(scope, Holder::Server, id).ok_or_else(|| refuse(None, UNKNOWN))?;
        if self.mode == Restore::AsInAnyCall
            && let Some(claim) = entry.claims().find(|claim| !permits_any_call(scope, claim))
        {
            return Err(refuse(Some(claim), "a placeholder was left in a reply that may hold a call"));
        }
        // A client that shows a link or an image would send the value to that host.
        let is_foreign = position.url.as_ref().is_some_and(|url| !entry.came_from(&url.host));
        if is_foreign && scope.conversation.is_open {
            return Err(refuse(
                entry.claims().next(),
                "a placeholder was left in a URL that its value did not come from",
            ));
        }
        Ok(entry)
    }
}

/// The entry behind a placeholder, if it has one that the agent may read.
pub(super) fn known(scope: &Scope, holder: Holder, id: Option<u64>) -> Option<Arc<Entry>> {
    scope.look_up(holder, id?).filter(|entry| !scope.engine.holds_brokered(&entry.value))
}

/// Personal data is restored in every call, unless its guard lists the tools.
pub(super) fn permits_any_call(scope: &Scope, claim: &Claim) -> bool {
    !claim.is_secret && claim.guard(&scope.engine.plan).is_none_or(|(_, guard)| guard.restore_in_tools.is_empty())
}

/// A Block in the name of the guard that replaced the value, or else of one that might have.
pub(super) fn objection(scope: &Scope, claim: Option<&Claim>, rule: &str, reason: &str) -> Finding {
    let guard = claim.and_then(|claim| Some(claim.guard(&scope.engine.plan)?.1)).or_else(|| scope.tokenizing_guard());
    let finding = match guard {
        Some(guard) => Finding {
            guard: guard.origin.rule.to_string(),
            rule: rule.into(),
            enforced: true,
            ..Finding::by(Check::Gate, &guard.origin, reason)
        },
        None => Finding::new(Check::Gate, rule, reason),
    };
    Finding { phase: Some(Phase::ToolCall), location: "body".into(), ..finding }
}

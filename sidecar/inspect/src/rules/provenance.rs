//! Asks, for each policy with `tools.provenance`, who vouches for the targets of a model's call.

use std::ops::Range;

use outrider_control::display::one_line;
use outrider_policy::{Effect, Provenance, ReadCall};
use outrider_provenance::{Trust, check};

use crate::scan::flagged_passages;
use crate::scope::Scope;
use crate::step::Stop;
use crate::{Check, Finding, Verdict};

/// A stranger chose the value, and a model will read the refusal.
const MAX_SHOWN_BYTES: usize = 120;

struct Policy<'a> {
    scope: &'a Scope,
    provenance: &'a Provenance,
}

impl Trust for Policy<'_> {
    fn trusts(&self, target: &str) -> bool {
        self.provenance.trusts(target)
    }

    fn distrusts(&self, tool: &str) -> bool {
        self.provenance.untrusted_tools.matches(tool)
    }

    fn flagged(&self, text: &str) -> Option<Vec<Range<usize>>> {
        flagged_passages(self.scope, text.as_bytes())
    }
}

/// Records what only warns, and fails with a denial. Gives the finding that a person must answer, if there is one.
pub fn judge(scope: &Scope, call: &ReadCall, about: impl Fn(Finding) -> Finding) -> Result<Option<Finding>, Stop> {
    let (Some(transcript), mut asking) = (&scope.conversation.transcript, None) else { return Ok(None) };
    let show = |text: &str| one_line(&scope.engine.mask_secrets(text.as_bytes(), 4 * MAX_SHOWN_BYTES), MAX_SHOWN_BYTES);
    for provenance in scope.engine.plan.tools.provenance() {
        let Some(hold) = check(&call.call, transcript, &Policy { scope, provenance }) else { continue };
        let finding = about(Finding::by(Check::Provenance, &provenance.origin, hold.explain(show)));
        match provenance.effect {
            Effect::Deny if finding.enforced => return Err(scope.log.stop(finding)),
            Effect::Deny => scope.log.record(finding),
            Effect::Ask if finding.enforced => asking = asking.or(Some(Finding { verdict: Verdict::Warn, ..finding })),
            Effect::Ask | Effect::Warn => scope.log.record(Finding { verdict: Verdict::Warn, ..finding }),
        }
    }
    Ok(asking)
}

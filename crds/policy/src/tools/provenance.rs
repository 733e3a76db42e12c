//! One policy's `tools.provenance`.

use super::ToolNames;
use crate::decision::{Effect, Origin};
use crate::glob::Wildcard;
use crate::plan::Context;
use crate::spec::{ProvenanceAction, ProvenanceSpec};

const FIELD: &str = "spec.tools.provenance";

#[derive(Debug)]
pub struct Provenance {
    pub origin: Origin,
    pub effect: Effect,
    trusted_targets: Vec<Wildcard>,
    pub untrusted_tools: ToolNames,
}

impl Provenance {
    pub(crate) fn new(spec: &ProvenanceSpec, context: &mut Context) -> Self {
        let pattern = |target: &str| match target.trim() {
            target if target.trim_matches('*').is_empty() => Err("would trust every target; name a domain".into()),
            target if target.contains("://") => Err("give the URL's host alone, such as *.corp.example".into()),
            target => Ok(Wildcard::new(&target.to_lowercase())),
        };
        Self {
            trusted_targets: context.problems.each(FIELD, "trustedTargets", &spec.trusted_targets, pattern),
            untrusted_tools: ToolNames::new(&spec.untrusted_tools),
            origin: context.origin("provenance", FIELD),
            effect: match spec.action {
                ProvenanceAction::Warn => Effect::Warn,
                ProvenanceAction::Ask => Effect::Ask,
                ProvenanceAction::Deny => Effect::Deny,
            },
        }
    }

    /// `target` is in lower case.
    pub fn trusts(&self, target: &str) -> bool {
        self.trusted_targets.iter().any(|pattern| pattern.matches(target))
    }
}

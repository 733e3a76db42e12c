//! Which models may be asked, and budgets on the tokens that they use.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::decision::{Decision, Effect, Origin, RulingKind};
use crate::glob::Wildcard;
use crate::plan::Context;
use crate::spec::ModelsSpec;
use crate::units::parse_duration;

/// One policy's section.
#[derive(Debug)]
pub(crate) struct ModelsSection {
    allow: Option<(Origin, Vec<Wildcard>)>,
    budgets: Vec<Budget>,
}

#[derive(Debug)]
struct Budget {
    origin: Origin,
    /// Its account in the ledger.
    key: String,
    tokens: f64,
    period: Duration,
}

impl ModelsSection {
    pub fn new(spec: &ModelsSpec, context: &mut Context) -> Self {
        context.problems.check_names("spec.models.budgets", spec.budgets.iter().map(|budget| &budget.name));
        let pattern = |name: &str| match name.trim() {
            "" => Err("a model's name can't be empty".into()),
            name => Ok(Wildcard::new(&name.to_lowercase())),
        };
        let allow = spec.allow.as_ref().map(|names| {
            let patterns = context.problems.each("spec.models", "allow", names, pattern);
            (context.origin("model-not-allowed", "spec.models.allow"), patterns)
        });
        let budgets = spec.budgets.iter().enumerate().map(|(at, budget)| {
            let origin = context.origin(&budget.name, &format!("spec.models.budgets[{at}]"));
            let problems = &mut context.problems;
            problems.refuse(budget.tokens == 0, &origin.field, "tokens", "must be at least 1; for none, use allow: []");
            let period = problems.take(&origin.field, "per", parse_duration(budget.per.as_deref().unwrap_or("1m")));
            let key = format!("{}/{}", origin.policy, origin.rule);
            Budget { origin, key, tokens: budget.tokens as f64, period: period.unwrap_or_default() }
        });
        Self { allow, budgets: budgets.collect() }
    }
}

/// The models sections of all of a pod's policies.
#[derive(Debug, Default)]
pub struct ModelRules(pub(crate) Vec<ModelsSection>);

/// What has been spent of each budget. It outlives a change of policy, and is stored to outlive the process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TokenLedger(BTreeMap<String, Spent>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Spent {
    tokens: f64,
    /// In Unix seconds.
    at: f64,
}

fn seconds(time: SystemTime) -> f64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

impl Budget {
    /// What has not been refilled yet. The last call may overdraw, but by no more than one period's worth.
    fn spent(&self, ledger: &TokenLedger, now: SystemTime) -> f64 {
        let Some(Spent { tokens, at }) = ledger.0.get(&self.key) else { return 0.0 };
        let refilled = (seconds(now) - at).max(0.0) / self.period.as_secs_f64() * self.tokens;
        (tokens.min(2.0 * self.tokens) - refilled).max(0.0)
    }
}

impl ModelRules {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_budgets(&self) -> bool {
        self.budgets().next().is_some()
    }

    fn budgets(&self) -> impl Iterator<Item = &Budget> {
        self.0.iter().flat_map(|section| &section.budgets)
    }

    /// Judges a request that may be served by any of these models. With `must_name`, one that names none is denied.
    pub fn decide(&self, models: &[String], must_name: bool, ledger: &TokenLedger, now: SystemTime) -> Decision {
        let unlisted = self.0.iter().filter_map(|section| {
            let (origin, patterns) = section.allow.as_ref()?;
            let is_listed = |model: &String| {
                let model = model.to_lowercase();
                let bare = model.strip_prefix("models/").unwrap_or(&model);
                patterns.iter().any(|pattern| pattern.matches(&model) || pattern.matches(bare))
            };
            let reason = match models {
                [] if must_name => "the request names no model, and the policy allows only some",
                _ if models.iter().all(is_listed) => return None,
                _ => "the policy does not allow this model",
            };
            Some(origin.rules(Effect::Deny, reason).of(RulingKind::Models))
        });
        let used_up = self.budgets().filter(|budget| budget.spent(ledger, now) > budget.tokens - 1.0);
        let used_up = used_up.map(|budget| budget.origin.rules(Effect::Deny, "the pod's token budget is used up"));
        Decision { rulings: unlisted.chain(used_up.map(|ruling| ruling.of(RulingKind::Allowance))).collect() }
    }

    /// Counts tokens against every budget.
    pub fn charge(&self, tokens: u64, ledger: &mut TokenLedger, now: SystemTime) {
        for budget in self.budgets() {
            let spent = Spent { tokens: budget.spent(ledger, now) + tokens as f64, at: seconds(now) };
            ledger.0.insert(budget.key.clone(), spent);
        }
    }
}

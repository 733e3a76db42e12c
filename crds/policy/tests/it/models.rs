//! The list of allowed models, and how a budget of tokens runs out and refills.

use outrider_policy::TokenLedger;

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

fn denier(plan: &Plan, models: &[&str], ledger: &TokenLedger, after: Duration) -> Option<String> {
    let models: Vec<_> = models.iter().map(|model| model.to_string()).collect();
    plan.models.decide(&models, true, ledger, now() + after).denial().map(|ruling| ruling.origin.rule.to_string())
}

#[test]
fn every_model_of_a_request_must_be_on_every_policys_list() {
    let cluster = object("ClusterGuardPolicy", "floor", "models: {allow: ['claude-*', gemini-pro]}");
    let plan = plan(&(team("models: {allow: ['Claude-Sonnet-*', gemini-pro, gpt-5]}") + &cluster));
    let is_allowed = |models| denier(&plan, models, &TokenLedger::default(), Duration::ZERO).is_none();
    assert!(is_allowed(&["claude-sonnet-4"]) && is_allowed(&["CLAUDE-SONNET-4", "models/gemini-pro"]));
    assert!(![&["claude-opus-4"][..], &["gpt-5"], &["claude-sonnet-4", "gpt-5"], &[]].into_iter().any(is_allowed));
}

#[test]
fn a_budget_refills_steadily_and_an_overdraft_is_paid_off_first() {
    let (plan, mut ledger) =
        (plan(&team("models: {budgets: [{name: daily, tokens: 2400, per: 24h}]}")), Default::default());
    plan.models.charge(2399, &mut ledger, now());
    assert_eq!(denier(&plan, &["m"], &ledger, Duration::ZERO), None);
    plan.models.charge(201, &mut ledger, now());
    assert_eq!(denier(&plan, &["m"], &ledger, 2 * HOUR).as_deref(), Some("daily"));
    assert_eq!(denier(&plan, &["m"], &ledger, 3 * HOUR), None);
    plan.models.charge(u64::MAX, &mut ledger, now());
    assert_eq!(denier(&plan, &["m"], &ledger, 25 * HOUR), None);
}

#[test]
fn what_was_spent_stays_when_the_budget_is_edited_and_audit_only_records() {
    let with =
        |fields: &str, tokens| plan(&team(&format!("{fields}models: {{budgets: [{{name: b, tokens: {tokens}}}]}}")));
    let mut ledger = TokenLedger::default();
    with("", 100).models.charge(150, &mut ledger, now());
    let denies = |plan: Plan| denier(&plan, &["m"], &ledger, Duration::ZERO).is_some();
    assert!(denies(with("", 140)) && !denies(with("", 160)) && !denies(with("mode: Audit, ", 140)));
}

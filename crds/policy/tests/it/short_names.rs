//! A Service's short name gets around no guard or rule that is written for its full name. Nothing here dials.

use outrider_policy::{Decision, Destination, Effect, Host, Plan, ToolCall};
use serde_json::Value;

use crate::{baseline, plan, team, verdict};

const GUARD: &str = "guards: [{name: g, pii: {}, action: Block, hosts: ['*.svc.cluster.local']}]";
const TOOL_RULE: &str = "tools: {rules: [{name: t, hosts: ['*.svc.cluster.local'], action: Deny}]}";
const CLOSED: &str =
    "egress: {defaultAction: Deny, rules: [{name: a, hosts: [example.com, '*.svc.cluster.local'], action: Allow}]}";
const FILES: &str = "files.tools.svc.cluster.local";

fn guarded(plan: &Plan, host: &str) -> bool {
    plan.guards[0].applies_to(Some(&Host::parse(host).unwrap()))
}

fn call(plan: &Plan, server: &str) -> String {
    let call = ToolCall { server: Some(server), method: "tools/call", name: "any", arguments: &Value::Null };
    verdict(&plan.tools.decide(&call.read(), None))
}

/// The decision on `host`, once the resolver has found it under the name `answered`.
fn resolved(plan: &Plan, host: &str, answered: &str) -> Decision {
    let address = if answered.ends_with(".cluster.local") { "10.96.3.4" } else { "203.0.113.9" };
    let destination = Destination { host: Host::parse(host).unwrap(), port: 80 };
    plan.egress.address(&destination, address.parse().unwrap(), Some(answered))
}

#[test]
fn a_name_that_may_leave_only_as_a_service_is_judged_as_that_service() {
    let plan = plan(&(baseline(&format!("{GUARD}, {TOOL_RULE}")) + &team(CLOSED)));
    assert_eq!(["files.tools", "example.com"].map(|host| guarded(&plan, host)), [true, false]);
    assert_eq!(["files.tools", "example.com"].map(|host| call(&plan, host)), ["deny t", "allow"]);
    assert_eq!(resolved(&plan, "files.tools", FILES), Decision::default());
}

#[test]
fn a_name_that_may_be_public_is_refused_once_it_proves_to_be_a_service() {
    let audited = format!("mode: Audit, {CLOSED}");
    let any_host = "egress: {defaultAction: Deny, rules: [{name: a, ports: [80], action: Allow}]}";
    for egress in ["", &audited, any_host] {
        for (spec, denial) in [(GUARD, "deny g"), (TOOL_RULE, "deny t")] {
            let plan = plan(&(baseline(spec) + &team(egress)));
            assert_eq!(verdict(&resolved(&plan, "files.tools", FILES)), denial, "{egress}");
            for host in ["files.tools.svc", FILES] {
                assert_eq!(verdict(&resolved(&plan, host, FILES)), "allow", "{egress} {host}");
            }
            assert_eq!(verdict(&resolved(&plan, "example.com", "example.com")), "allow", "{egress}");
            assert_eq!(call(&plan, "example.com"), "allow", "{egress}");
        }
    }
}

#[test]
fn a_short_name_passes_where_its_full_name_would_be_treated_no_differently() {
    let host_only = "egress: {rules: [{name: a, hosts: [files.tools], action: Allow, inspect: HostOnly}]}";
    for spec in [
        GUARD.replace("'*.svc", "'*.tools.svc"),
        GUARD.replace("'*.svc", "'*.shop.svc"),
        GUARD.replace("hosts:", "exceptHosts: ['*.tools.svc'], hosts:"),
        TOOL_RULE.replace("Deny", "Allow"),
        format!("{GUARD}, {host_only}"),
    ] {
        assert_eq!(resolved(&plan(&team(&spec)), "files.tools", FILES), Decision::default(), "{spec}");
    }
    let api = Destination { host: Host::parse("kubernetes.default").unwrap(), port: 443 };
    assert_eq!(plan(&team(GUARD)).egress.address(&api, "10.96.0.1".parse().unwrap(), None), Decision::default());
}

#[test]
fn getting_around_a_guard_that_warns_or_audits_is_only_recorded() {
    for (spec, effect) in
        [(GUARD.replace("Block", "Warn"), Effect::Warn), (format!("mode: Audit, {GUARD}"), Effect::Deny)]
    {
        let decision = resolved(&plan(&team(&spec)), "files.tools", FILES);
        assert_eq!((verdict(&decision).as_str(), decision.rulings[0].effect), ("allow", effect));
    }
}

#[test]
fn a_pods_name_under_a_service_is_held_to_the_rules_of_its_namespace() {
    let egress = "egress: {rules: [{name: e, hosts: ['*.svc.cluster.local'], action: Deny}]}";
    for (spec, denial) in [(GUARD, "deny g"), (TOOL_RULE, "deny t"), (egress, "deny e")] {
        let plan = plan(&team(&spec.replace("'*.svc", "'*.agents.svc")));
        assert_eq!(verdict(&resolved(&plan, "web-0.files", "web-0.files.agents.svc.cluster.local")), denial);
    }
}

#[test]
fn a_search_domain_leads_a_bare_name_to_no_service_that_is_not_allowed() {
    let own = "egress: {defaultAction: Deny, rules: [{name: a, hosts: ['*.agents.svc.cluster.local'], action: Allow}]}";
    let found_in =
        |namespace| verdict(&resolved(&plan(&team(own)), "db", &format!("db.{namespace}.svc.cluster.local")));
    assert_eq!(["agents", "payments"].map(found_in), ["allow", "deny default-deny"]);
}

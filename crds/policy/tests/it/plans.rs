//! Modes, defaults, overrides, expiry and the bundle's format.

use outrider_policy::{Bundle, BundleError, Destination, FailureMode, Host, Plan, Target, fingerprint, parse_time};

use crate::{baseline, bundle, now, object, plan, team, verdict};

const CLOSED: &str = "egress: {defaultAction: Deny}";
const LATER: &str = "2027-01-15T09:00:00Z";

fn connect(plan: &Plan) -> String {
    verdict(&plan.egress.connect(&Destination { host: Host::parse("a.example.com").unwrap(), port: 443 }).decision)
}

fn enforced_guards(plan: &Plan) -> Vec<&str> {
    plan.guards.iter().filter(|guard| guard.origin.enforced).map(|guard| &*guard.origin.rule).collect()
}

fn emergency(kind: &str, mode: &str) -> String {
    object(kind, "incident", &format!("mode: {mode}, expiresAt: '{LATER}', reason: testing"))
}

#[test]
fn defaults_hold_until_an_enforcing_policy_turns_them_off() {
    let defaults = ["credentials", "secrets", "prompt-injection", "tool-integrity"];
    assert_eq!(enforced_guards(&plan(&team(""))), defaults);
    assert_eq!(enforced_guards(&plan(&team("mode: Audit, guards: [{name: p, pii: {}, action: Block}]"))), defaults);
    assert!(plan(&team("guards: []")).guards.is_empty());
}

#[test]
fn guards_of_all_policies_run_in_order_of_priority() {
    let yaml = baseline("guards: [{name: late, pii: {}, action: Mask}]")
        + &team("guards: [{name: early, pii: {}, action: Warn, priority: 1}]");
    assert_eq!(enforced_guards(&plan(&yaml))[..3], ["early", "late", "credentials"]);
}

#[test]
fn audit_records_without_denying_and_lockdown_beats_everything() {
    let audit = plan(&team(&format!("mode: Audit, {CLOSED}")));
    let destination = Destination { host: Host::parse("a.example.com").unwrap(), port: 443 };
    assert_eq!((connect(&audit).as_str(), audit.egress.connect(&destination).decision.rulings.len()), ("allow", 1));
    assert_eq!(
        connect(&plan(&(team("mode: Lockdown") + &emergency("ClusterGuardOverride", "Audit")))),
        "deny lockdown"
    );
}

#[test]
fn only_a_cluster_override_relaxes_a_cluster_policy() {
    assert_eq!(connect(&plan(&(team(CLOSED) + &emergency("GuardOverride", "Audit")))), "allow");
    assert_eq!(connect(&plan(&(baseline(CLOSED) + &emergency("GuardOverride", "Audit")))), "deny default-deny");
    assert_eq!(connect(&plan(&(baseline(CLOSED) + &emergency("ClusterGuardOverride", "Audit")))), "allow");
}

#[test]
fn only_the_guards_of_secrets_and_keys_outlast_an_override() {
    let guards = "guards: [{name: s, secrets: {fromPod: true}, action: Tokenize}, {name: p, pii: {}, action: Block}]";
    let plan = plan(&(team(guards) + &emergency("ClusterGuardOverride", "Audit")));
    assert_eq!(enforced_guards(&plan), ["s", "credentials"]);
}

#[test]
fn overrides_rules_and_exceptions_end_by_themselves() {
    let later = parse_time(LATER).unwrap();
    let locked = bundle(&(team("") + &emergency("GuardOverride", "Lockdown")), Target::Cluster);
    assert_eq!(locked.plan(now()).unwrap().valid_until, Some(later));
    assert_eq!([now(), later].map(|time| connect(&locked.plan(time).unwrap())), ["deny lockdown", "allow"]);

    let text = b"a text of more than twenty bytes";
    let spec = format!(
        "egress: {{defaultAction: Deny, rules: [{{name: a, hosts: ['*'], action: Allow, expiresAt: '{LATER}'}}]}},
         guards: [{{name: c, credentials: {{}}, action: Block, exceptions: [{{fingerprint: '{}', expiresAt: '{LATER}'}}]}}]",
        fingerprint(text).unwrap()
    );
    let [before, after] = [now(), later].map(|time| bundle(&team(&spec), Target::Cluster).plan(time).unwrap());
    assert_eq!([connect(&before), connect(&after)], ["allow", "deny default-deny"]);
    assert!(before.guards[0].excepts("jwt", None, text) && !after.guards[0].excepts("jwt", None, text));
    assert!(!before.guards[0].excepts("jwt", None, b"another text of more than twenty bytes"));
}

#[test]
fn guards_and_exceptions_keep_to_their_hosts() {
    let spec = "guards: [{name: p, pii: {}, action: Mask, hosts: ['*.example.com'], exceptHosts: [crm.example.com],
        exceptions: [{rules: [Email], hosts: [a.example.com], regex: '.*@corp'}]}]";
    let (plan, host) = (plan(&team(spec)), |name| Host::parse(name).unwrap());
    let guard = &plan.guards[0];
    assert_eq!(
        ["a.example.com", "crm.example.com", "a.example.org"].map(|name| guard.applies_to(Some(&host(name)))),
        [true, false, false]
    );
    let excepts = |rule, name, text: &str| guard.excepts(rule, Some(&host(name)), text.as_bytes());
    assert!(excepts("Email", "a.example.com", "x@corp"));
    assert!(!excepts("Email", "a.example.com", "x@corp.evil") && !excepts("Email", "b.example.com", "x@corp"));
    assert!(!excepts("Phone", "a.example.com", "x@corp"));
}

#[test]
fn audit_fails_closed_unless_a_cluster_policy_opens_it() {
    assert_eq!(plan(&team("")).audit_failure_mode, FailureMode::Closed);
    assert_eq!(plan(&baseline("audit: {failureMode: Open}")).audit_failure_mode, FailureMode::Open);
}

#[test]
fn a_digest_depends_on_content_and_not_on_order() {
    let digest = |yaml: String| bundle(&yaml, Target::Cluster).digest;
    assert_eq!(digest(team(CLOSED) + &baseline("")), digest(baseline("") + &team(CLOSED)));
    assert_ne!(digest(team(CLOSED)), digest(team("")));
}

#[test]
fn a_bundle_of_format_one_opens_and_one_that_needs_more_is_refused() {
    let stored = r#"{"format":1,"digest":"sha256:0","features":["egress"],"cluster":null,"overrides":[],
        "policies":[{"scope":"Namespaced","namespace":"a","name":"b","spec":{"egress":{"defaultAction":"Deny"}}}]}"#;
    assert_eq!(connect(&Bundle::from_json(stored).unwrap().plan(now()).unwrap()), "deny default-deny");
    for newer in [stored.replace("[\"egress\"]", "[\"telepathy\"]"), stored.replace("\"format\":1", "\"format\":2")] {
        assert!(matches!(Bundle::from_json(&newer), Err(BundleError::Unsupported(_))));
    }
}

#[test]
fn a_services_short_name_evades_no_guard_and_gains_no_exemption() {
    let applies = |field: &str, pattern: &str, name: &str| {
        let plan = plan(&team(&format!("guards: [{{name: p, pii: {{}}, action: Block, {field}: ['{pattern}']}}]")));
        plan.guards[0].applies_to(Some(&Host::parse(name).unwrap()))
    };
    for pattern in ["*.tools.svc.cluster.local", "*.tools.svc"] {
        for name in ["files.tools", "files.tools.svc", "files.tools.svc.cluster.local"] {
            assert!(applies("hosts", pattern, name), "{pattern} {name}");
        }
        assert!(!applies("hosts", pattern, "files") && !applies("hosts", pattern, "example.com"), "{pattern}");
        assert!(applies("exceptHosts", pattern, "files.tools"), "{pattern}");
    }
    for pattern in ["*.agents.svc.cluster.local", "*.svc.cluster.local", "*.cluster.local"] {
        assert!(applies("hosts", pattern, "files") && !applies("hosts", pattern, "example.com"), "{pattern}");
    }
}

#[test]
fn a_module_or_pull_secret_that_no_object_could_be_named_is_refused() {
    for (wasm, field) in [
        ("module: 'configmap://my rules/guard'", "module"),
        ("module: 'configmap://rules/'", "module"),
        ("module: 'oci://registry.example/guard:1', pullSecret: '../login'", "pullSecret"),
    ] {
        let yaml = team(&format!("guards: [{{name: w, wasm: {{{wasm}}}, action: Block}}]"));
        let refusal = outrider_policy::load("test.yaml", yaml.as_bytes(), Target::Cluster).unwrap_err();
        assert_eq!(refusal.0[0].field, format!("spec.guards[0].wasm.{field}"));
    }
}

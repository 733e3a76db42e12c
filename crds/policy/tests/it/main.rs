//! What policies mean, tested through YAML as users write it.

mod actions;
mod egress;
mod files;
mod git;
mod models;
mod patterns;
mod plans;
mod platforms;
mod reference;
mod short_names;
mod tools;

use std::time::{Duration, SystemTime};

use outrider_policy::{Bundle, Cluster, Decision, Plan, Target, compile, load};

/// 2027-01-15T08:00:00Z.
fn now() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000)
}

fn object(kind: &str, name: &str, spec: &str) -> String {
    format!("---\napiVersion: outrider.dev/v1alpha1\nkind: {kind}\nmetadata: {{name: {name}}}\nspec: {{{spec}}}\n")
}

fn team(spec: &str) -> String {
    object("GuardPolicy", "team", spec)
}

fn baseline(spec: &str) -> String {
    object("ClusterGuardPolicy", "baseline", spec)
}

fn cluster() -> Cluster {
    Cluster {
        domain: "cluster.local".into(),
        namespace: "agents".into(),
        ranges: vec!["10.96.0.0/16".parse().unwrap()],
        api_addresses: vec!["10.96.0.1".parse().unwrap()],
        ..Cluster::default()
    }
}

fn bundle(yaml: &str, target: Target) -> Bundle {
    let loaded = load("test.yaml", yaml.as_bytes(), target).unwrap();
    compile(loaded.policies, loaded.overrides, (target == Target::Cluster).then(cluster)).unwrap()
}

fn plan(yaml: &str) -> Plan {
    bundle(yaml, Target::Cluster).plan(now()).unwrap()
}

/// `allow`, `ask RULE` or `deny RULE`.
fn verdict(decision: &Decision) -> String {
    match (decision.denial(), decision.ask()) {
        (Some(denial), _) => format!("deny {}", denial.origin.rule),
        (_, Some(ask)) => format!("ask {}", ask.origin.rule),
        _ => "allow".into(),
    }
}

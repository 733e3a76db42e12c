//! Egress rules on git's repositories and refs.

use outrider_policy::{Destination, Host, Meters, Plan, RequestLine, Target, load};

use crate::{now, plan, team, verdict};

const AGENT: &str =
    "{name: a, hosts: [git.example], git: {repositories: [Acme/app.git], refs: ['refs/heads/agent/*']}, action: Allow}";

fn judge(plan: &Plan, method: &str, target: &str, refs: &[&str]) -> String {
    let to = Destination { host: Host::parse("git.example").unwrap(), port: 443 };
    let line = RequestLine { scheme: "https", method, target };
    let mut decision = plan.egress.request(&to, line, &Meters::default(), now());
    decision.rulings.extend(plan.egress.push(&to, line, refs.iter().copied()).rulings);
    verdict(&decision)
}

#[test]
fn an_allow_opens_one_repository_to_git_alone() {
    let plan = plan(&team(&format!("egress: {{defaultAction: Deny, rules: [{AGENT}]}}")));
    let get = |target| judge(&plan, "GET", target, &[]);
    let open = ["/acme/app.git/info/refs?service=git-upload-pack", "/ACME/App/info/refs?service=git-receive-pack"];
    assert_eq!(open.map(get), ["allow"; 2]);
    let closed = ["/acme/app", "/acme/app2.git/info/refs", "/acme/app/x/info/refs", "/x/acme/app/info/refs"];
    assert_eq!(closed.map(get), ["deny default-deny"; 4]);
}

#[test]
fn every_ref_needs_an_allow_and_any_sets_off_a_deny() {
    let more = "{name: t, git: {refs: ['refs/tags/v*']}, action: Allow}, {name: kept, git: {refs: [refs/heads/agent/x]}, action: Deny}";
    let plan = plan(&team(&format!("egress: {{defaultAction: Deny, rules: [{AGENT}, {more}]}}")));
    let push = |refs: &[&str]| judge(&plan, "POST", "/acme/app.git/git-receive-pack", refs);
    assert_eq!(push(&["refs/heads/agent/a/b", "refs/tags/v1"]), "allow");
    assert_eq!(push(&["refs/heads/agent/a", "refs/heads/main"]), "deny default-deny");
    assert_eq!(push(&["refs/heads/agent/a", "refs/heads/agent/x"]), "deny kept");
    assert_eq!(
        judge(&plan, "POST", "/acme/app//git-receive%2dpack", &["refs/heads/agent/x"]).split(' ').next(),
        Some("deny")
    );
}

#[test]
fn a_short_ref_or_a_url_is_an_error() {
    for (git, message) in [("refs: [main]", "refs/heads/main"), ("repositories: ['https://a.example/b']", "acme/app")] {
        let yaml = team(&format!("egress: {{rules: [{{name: r, git: {{{git}}}, action: Deny}}]}}"));
        assert!(load("p.yaml", yaml.as_bytes(), Target::Cluster).unwrap_err().to_string().contains(message));
    }
}

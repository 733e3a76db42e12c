//! Egress decisions. Nothing here dials an address.

use std::time::Duration;

use outrider_policy::{Admission, Destination, Effect, Host, Meters, Plan, RequestLine, Target};

use crate::{baseline, bundle, now, object, plan, team, verdict};

fn to(host: &str, port: u16) -> Destination {
    Destination { host: Host::parse(host).unwrap(), port }
}

fn line<'a>(method: &'a str, target: &'a str) -> RequestLine<'a> {
    RequestLine { scheme: "https", method, target }
}

fn admit(plan: &Plan, host: &str, port: u16) -> Admission {
    plan.egress.connect(&to(host, port))
}

fn connect(plan: &Plan, host: &str) -> String {
    verdict(&admit(plan, host, 443).decision)
}

fn request(plan: &Plan, method: &str, host: &str, target: &str) -> String {
    verdict(&plan.egress.request(&to(host, 443), line(method, target), &Meters::default(), now()))
}

fn dial(plan: &Plan, host: &str, address: &str) -> String {
    verdict(&plan.egress.address(&to(host, 443), address.parse().unwrap(), None))
}

fn rules(default: &str, rules: &str) -> String {
    format!("egress: {{defaultAction: {default}, rules: [{rules}]}}")
}

#[test]
fn hosts_match_in_any_case_with_a_trailing_dot_and_as_idns() {
    let plan = plan(&team(&rules(
        "Deny",
        "{name: a, hosts: [API.Example.com., bücher.example, '*.wild.example'], action: Allow}",
    )));
    for host in ["api.example.com", "API.EXAMPLE.COM.", "xn--bcher-kva.example", "BÜCHER.example", "a.b.wild.example"]
    {
        assert_eq!(connect(&plan, host), "allow", "{host}");
    }
    for host in ["example.com", "wild.example", "notwild.example", "api.example.com.evil.example"] {
        assert_eq!(connect(&plan, host), "deny default-deny", "{host}");
    }
}

#[test]
fn private_and_metadata_addresses_are_denied_in_every_spelling() {
    let plan = plan(&team(""));
    let private = [
        "127.0.0.1",
        "2130706433",
        "0x7f000001",
        "0177.0.0.1",
        "127.1",
        "0",
        "[::1]",
        "::ffff:10.0.0.1",
        "１２７.０.０.１",
    ];
    for host in
        private.into_iter().chain(["192.168.1.1", "100.64.0.1", "fd12::1", "64:ff9b::a00:1", "2002:7f00:1::", "::"])
    {
        assert_eq!(connect(&plan, host), "deny private-address", "{host}");
    }
    for host in ["169.254.169.254", "0xa9fea9fe", "169.254.43518", "::ffff:a9fe:a9fe", "fd00:ec2::254", "fe80::1%eth0"]
    {
        assert_eq!(connect(&plan, host), "deny metadata-address", "{host}");
    }
    assert_eq!(connect(&plan, "203.0.113.9"), "allow");
    assert_eq!(dial(&plan, "rebinding.example.com", "10.0.0.5"), "deny private-address");
    assert!(Host::parse("1.2.3.4.5").is_err() && Host::parse("a b").is_err() && Host::parse("a..b").is_err());
}

#[test]
fn a_private_address_needs_its_host_or_range_named_and_no_deny() {
    let allows = "{name: a, hosts: [db.corp.example, '*.corp.example'], action: Allow}, {name: b, cidrs: [172.16.0.0/16], action: Allow}";
    let plan =
        plan(&team(&rules("Allow", &format!("{allows}, {{name: never, cidrs: [172.16.9.0/24], action: Deny}}"))));
    assert_eq!(dial(&plan, "db.corp.example", "10.0.0.5"), "allow");
    assert_eq!(dial(&plan, "wiki.corp.example", "10.0.0.5"), "deny private-address");
    assert_eq!(dial(&plan, "wiki.corp.example", "172.16.0.5"), "allow");
    assert_eq!(dial(&plan, "db.corp.example", "172.16.9.5"), "deny never");
    assert_eq!(dial(&plan, "db.corp.example", "169.254.169.254"), "deny metadata-address");
}

#[test]
fn only_a_cluster_policy_opens_a_metadata_address_and_only_by_its_exact_address() {
    let exact = rules("Allow", "{name: m, hosts: [169.254.169.254], action: Allow}");
    let range = rules("Allow", "{name: m, cidrs: [169.254.0.0/16], action: Allow}");
    assert_eq!(connect(&plan(&team(&exact)), "169.254.169.254"), "deny metadata-address");
    assert_eq!(connect(&plan(&baseline(&range)), "169.254.169.254"), "deny metadata-address");
    assert_eq!(connect(&plan(&baseline(&exact)), "169.254.169.254"), "allow");
    assert_eq!(connect(&bundle(&team(&exact), Target::Standalone).plan(now()).unwrap(), "169.254.169.254"), "allow");
}

#[test]
fn services_are_reachable_by_default_under_each_of_their_names() {
    let plan = plan(&team(""));
    for host in ["files", "files.tools", "files.tools.svc", "files.tools.svc.cluster.local"] {
        assert_eq!(dial(&plan, host, "10.96.3.4"), "allow", "{host}");
        assert_eq!(dial(&plan, host, "10.0.0.5"), "deny private-address", "{host}");
    }
    let rebound = plan.egress.address(&to("evil.example", 443), "10.96.3.4".parse().unwrap(), Some("evil.example."));
    assert_eq!(verdict(&rebound), "deny private-address");
}

#[test]
fn a_short_name_neither_evades_a_deny_nor_leaks_through_an_allow() {
    let denying = plan(&team(&rules("Allow", "{name: never, hosts: ['*.svc.cluster.local'], action: Deny}")));
    assert_eq!(connect(&denying, "files"), "deny never");
    assert_eq!(connect(&denying, "example.com"), "allow");
    assert_eq!(dial(&denying, "example.com", "203.0.113.9"), "allow");
    assert_eq!(dial(&denying, "files.tools", "10.96.3.4"), "deny never");

    let allowing = plan(&team(&rules("Deny", "{name: a, hosts: ['*.svc.cluster.local'], action: Allow}")));
    assert_eq!(admit(&allowing, "leak.example", 443).resolve_as.as_deref(), Some("leak.example.svc.cluster.local"));
    assert_eq!(dial(&allowing, "leak.example", "203.0.113.9"), "deny default-deny");
    assert_eq!(verdict(&allowing.egress.resolve(&Host::parse("leak.example").unwrap())), "deny default-deny");

    let short = plan(&team(&rules("Deny", "{name: a, hosts: [files.tools], ports: [80], action: Allow}")));
    assert_eq!(verdict(&short.egress.resolve(&Host::parse("files.tools.svc.cluster.local").unwrap())), "allow");
}

#[test]
fn the_kubernetes_api_passes_unscanned_unless_default_deny_leaves_it_unnamed() {
    let named = plan(&team(&rules("Deny", "{name: a, hosts: [kubernetes.default.svc], action: Allow}")));
    let wild = plan(&team(&rules("Deny", "{name: a, hosts: ['*.svc.cluster.local'], action: Allow}")));
    for host in ["10.96.0.1", "kubernetes.default", "kubernetes.default.svc.cluster.local"] {
        assert_eq!(&*admit(&plan(&team("")), host, 443).host_only.unwrap().rule, "kubernetes-api");
        assert!(admit(&named, host, 443).host_only.is_some(), "{host}");
        assert_eq!(connect(&wild, host), "deny default-deny", "{host}");
        assert_eq!(dial(&named, host, "10.96.0.1"), "allow", "{host}");
        assert_eq!(dial(&named, host, "203.0.113.9"), "deny kubernetes-api", "{host}");
    }
}

#[test]
fn host_only_needs_the_leave_of_each_cluster_policy_that_scans() {
    let pass = rules("Allow", "{name: db, hosts: [db.example.com], action: Allow, inspect: HostOnly}");
    let guards = "guards: [{name: k, credentials: {}, action: Block}]";
    let passes = |yaml: String| admit(&plan(&yaml), "db.example.com", 443).host_only.is_some();
    assert!(passes(team(&pass)));
    assert!(!passes(team(&pass) + &baseline(guards)));
    assert!(passes(team(&pass) + &baseline(&format!("{guards}, {pass}"))));
    assert!(!passes(team(&pass) + &baseline(&rules("Allow", "{name: never, methods: [DELETE], action: Deny}"))));
    assert!(!passes(team(&format!("mode: Audit, {pass}"))));
}

#[test]
fn other_protocols_pass_to_services_and_named_ports_where_no_rule_judges_requests() {
    let listed = "{name: a, hosts: [db.example.com], ports: [5432], action: Allow}, {name: b, hosts: [api], paths: [/admin], action: Deny}";
    let plan = plan(&team(&rules("Allow", listed)));
    assert!(admit(&plan, "db.example.com", 5432).plain_tcp && admit(&plan, "redis", 6379).plain_tcp);
    assert!(!admit(&plan, "db.example.com", 22).plain_tcp && !admit(&plan, "api", 80).plain_tcp);
}

#[test]
fn methods_and_paths_hold_for_every_reading_of_a_path() {
    let listed = "{name: read, hosts: [a.example.com], methods: [get], paths: ['/v1/**'], action: Allow},
        {name: admin, paths: ['/v1/admin/**'], action: Deny}, {name: write, methods: [PUT], action: Ask}";
    let plan = plan(&team(&rules("Deny", listed)));
    assert_eq!(request(&plan, "GET", "a.example.com", "/v1/items?next=/v1/admin"), "allow");
    assert_eq!(request(&plan, "POST", "a.example.com", "/v1/items"), "deny default-deny");
    assert_eq!(request(&plan, "PUT", "a.example.com", "/v1/items"), "ask write");
    for path in ["/v1/admin", "/v1//admin/x", "/v1/./Admin/", "/v1/%61dmin/x", "/v1/admin;x/y", "/v1%2Fadmin"] {
        assert_eq!(request(&plan, "GET", "a.example.com", path), "deny admin", "{path}");
    }
}

#[test]
fn malformed_urls_are_refused_and_ordinary_ones_pass() {
    let plan = plan(&team(""));
    let judge = |target: &str| request(&plan, "GET", "a.example.com", target);
    for target in ["/a/../b", "/a/%2e%2e/b", "/a/%252E%252E%2fb", "/a/..;/b", "/a/..%5cb"] {
        assert_eq!(judge(target), "deny url-traversal", "{target}");
    }
    for target in ["/a%0d%0aX:1", "/a?b=%0D%0ASet-Cookie:%20c", "/a%00"] {
        assert_eq!(judge(target), "deny url-crlf", "{target}");
    }
    for target in ["/compare/a...b", "/search?q=one%0D%0Atwo", "/x?path=../y", "/100%25"] {
        assert_eq!(judge(target), "allow", "{target}");
    }
    assert_eq!(judge(&"/a".repeat(9000)), "deny url-length");
    let ftp = RequestLine { scheme: "ftp", ..line("GET", "/") };
    assert_eq!(
        verdict(&plan.egress.request(&to("a.example.com", 21), ftp, &Meters::default(), now())),
        "deny url-scheme"
    );
    assert_eq!(
        request(&crate::plan(&team("egress: {maxUrlLength: 4}")), "GET", "a.example.com", "/1234"),
        "deny url-length"
    );
}

#[test]
fn encoded_looking_urls_warn_by_default_and_block_on_request() {
    let encoded: String = ('a'..='t').zip('G'..='Z').flat_map(|(a, b)| [a, b]).collect();
    let effects = |spec: &str, host: &str, target: &str| -> Vec<Effect> {
        let decision = plan(&team(spec)).egress.request(&to(host, 443), line("GET", target), &Meters::default(), now());
        decision.rulings.iter().map(|ruling| ruling.effect).collect()
    };
    assert_eq!(effects("", "a.example.com", &format!("/{encoded}")), [Effect::Warn]);
    assert_eq!(effects("egress: {entropy: Block}", "6d79207365637265742064617461.example.com", "/"), [Effect::Deny]);
    assert_eq!(effects("egress: {entropy: Ignore}", "a.example.com", &format!("/{encoded}")), []);
    let ordinary = "/commit/0123456789abcdef0123456789abcdef01234567/how-to-configure-the-ingress-controller";
    assert_eq!(effects("", "bedrock-agent-runtime.ap-southeast-2.amazonaws.com", ordinary), []);
}

#[test]
fn data_in_many_short_labels_is_flagged_and_a_clouds_long_names_are_not() {
    let plan = plan(&team("egress: {entropy: Block}"));
    let (hex, base32) = ("6d79207365637265742064617461206973206865", "nv4saylxomqhgzldojsxiidlmv4sa2ltebugk4tf");
    for (data, width, joint) in
        [(hex, 2, "."), (hex, 4, "."), (hex, 8, "-"), (hex, 10, "."), (base32, 5, "."), (base32, 8, ".")]
    {
        let labels: Vec<_> = data.as_bytes().chunks(width).map(|label| str::from_utf8(label).unwrap()).collect();
        let host = format!("{}.t.example.com", labels.join(joint));
        assert_eq!(connect(&plan, &host), "deny url-entropy", "{host}");
    }
    assert_eq!(connect(&plan, "6d7.92073.65.637265.7420646.174.example.com"), "deny url-entropy");
    for host in [
        "ec2-203-0-113-25.ap-southeast-2.compute.example.com",
        "550e8400-e29b-41d4-a716-446655440000.us-east4-0.gcp.cloud.example.com",
        "k8s-default-ingress-0f3a9c1d5b-1234567890.us-east-1.elb.example.com",
        "docs-a1b2c3d.svc.aped-4627-b74a.example.com",
        "cluster0-shard-00-02.ab1cd.mongodb.example.com",
        "prod.east.data.lake.read.only.api.example.com",
    ] {
        assert_eq!(connect(&plan, host), "allow", "{host}");
    }
}

#[test]
fn rate_limits_and_data_budgets_run_out_and_refill() {
    let limits =
        "{name: l, hosts: [a.example.com], action: Allow, rateLimit: {requests: 3, per: 3s}, dataBudget: {bytes: 1Ki}}";
    let (plan, meters, host) = (plan(&team(&rules("Allow", limits))), Meters::default(), to("a.example.com", 443));
    let call =
        |after| verdict(&plan.egress.request(&host, line("GET", "/"), &meters, now() + Duration::from_secs(after)));
    assert_eq!(
        [call(0), call(0), call(0), call(0), call(1), call(1)],
        ["allow", "allow", "allow", "deny l", "allow", "deny l"]
    );
    let send = |bytes, after| {
        verdict(&plan.egress.spend(&host, line("GET", "/"), bytes, &meters, now() + Duration::from_secs(after)))
    };
    assert_eq!([send(1000, 1), send(1000, 1), send(1000, 61)], ["allow", "deny l", "allow"]);
}

#[test]
fn a_team_switches_off_none_of_a_cluster_policys_url_checks() {
    let relaxed = |kind| object(kind, "incident", "mode: Audit, expiresAt: '2030-01-01T00:00:00Z', reason: testing");
    let admin = rules("Allow", "{name: admin, paths: ['/admin/**'], action: Deny}");
    let climb = |yaml: String| request(&plan(&yaml), "GET", "a.example.com", "/admin/../x");
    assert_eq!(climb(baseline(&admin) + &relaxed("GuardOverride")), "deny url-traversal");
    assert_eq!(climb(baseline(&admin) + &relaxed("ClusterGuardOverride")), "allow");
    assert_eq!(climb(team(&admin) + &relaxed("GuardOverride")), "allow");

    let host = "6d79207365637265742064617461.example.com";
    let naming = format!("egress: {{entropy: Block, rules: [{{name: a, hosts: [{host}], action: Allow}}]}}");
    let blocking = "egress: {entropy: Block}";
    assert_eq!(connect(&plan(&(baseline(blocking) + &team(&naming))), host), "deny url-entropy");
    assert_eq!(connect(&plan(&(baseline(&naming) + &team(blocking))), host), "allow");
    assert_eq!(connect(&plan(&team(&naming)), host), "allow");
}

#[test]
fn the_service_records_of_an_allowed_host_may_be_looked_up() {
    let allow = "{name: db, hosts: [db.example.com, mongo.data], ports: [27017], action: Allow}";
    let deny = "{name: no-ldap, hosts: [_ldap._tcp.db.example.com], action: Deny}";
    let plan = plan(&team(&rules("Deny", &format!("{allow}, {deny}"))));
    for (name, expected) in [
        ("_mongodb._tcp.db.example.com", "allow"),
        ("_grpc_config.db.example.com", "allow"),
        ("_mongodb._tcp.mongo.data.svc.cluster.local", "allow"),
        ("_ldap._tcp.db.example.com", "deny no-ldap"),
        ("_mongodb._tcp.other.example.com", "deny default-deny"),
        ("_a._b.db.example.com", "deny default-deny"),
        ("_more-than-a-services-name._tcp.db.example.com", "deny default-deny"),
    ] {
        assert_eq!(verdict(&plan.egress.resolve(&Host::parse(name).unwrap())), expected, "{name}");
    }
}

#[test]
fn a_remote_guard_is_bound_by_the_address_rules_and_a_teams_by_cluster_policies() {
    let guard = "guards: [{name: m, action: Warn, remote: {url: 'http://model.example', api: Classifier}}]";
    let closed = "egress: {rules: [{name: closed, cidrs: [203.0.113.0/24], action: Deny}]}";
    let objection = |yaml: &str, address: &str| {
        let plan = plan(yaml);
        let guard = plan.guards.iter().find(|guard| &*guard.origin.rule == "m").unwrap();
        let outrider_policy::GuardKind::Remote(remote) = &guard.kind else { panic!() };
        let decision = plan.egress.address(&remote.destination, address.parse().unwrap(), None);
        plan.egress.binding_on(guard, decision).map(|ruling| ruling.origin.rule.to_string())
    };
    assert_eq!(objection(&team(guard), "169.254.169.254").unwrap(), "metadata-address");
    assert_eq!(objection(&baseline(guard), "10.0.0.5").unwrap(), "private-address");
    assert_eq!(objection(&team(&format!("{guard}, {closed}")), "203.0.113.9"), None);
    assert_eq!(objection(&(team(guard) + &baseline(closed)), "203.0.113.9").unwrap(), "closed");
}

//! Workload identity, and an API server that goes by a name. Nothing here dials an address.

use outrider_policy::WorkloadIdentity::{Aks, Eks, Gke};
use outrider_policy::{
    ApiServer, Bundle, Cluster, Destination, Host, Meters, Plan, RequestLine, Target, WorkloadIdentity, compile, load,
};

use crate::{baseline, cluster, now, team, verdict};

const METADATA: &str = "169.254.169.254";
const GOOGLE: &str = "metadata.google.internal";
const CLOSED: &str = "egress: {defaultAction: Deny}";

/// As each cloud's SDKs ask.
const TOKENS: [(WorkloadIdentity, &str, &str); 9] = [
    (Eks, "169.254.170.23", "/v1/credentials"),
    (Eks, "fd00:ec2::23", "/v1/credentials"),
    (Gke, METADATA, "/"),
    (Gke, GOOGLE, "/computeMetadata/v1/instance"),
    (Gke, GOOGLE, "/computeMetadata/v1/project/project-id"),
    (Gke, GOOGLE, "/computeMetadata/v1/instance/service-accounts/default/?recursive=true"),
    (Gke, GOOGLE, "/computeMetadata/v1/instance/service-accounts/bot%40acme.iam.gserviceaccount.com/token?scopes=a"),
    (Gke, METADATA, "/computeMetadata/v1/instance/service-accounts/default/identity?audience=https://example.com"),
    (Aks, METADATA, "/metadata/identity/oauth2/token?api-version=2018-02-01&resource=https://vault.azure.net"),
];

fn bundle_in(cluster: Cluster, yaml: &str) -> Bundle {
    let loaded = load("test.yaml", yaml.as_bytes(), Target::Cluster).unwrap();
    compile(loaded.policies, loaded.overrides, Some(cluster)).unwrap()
}

fn plan_with(identities: &[WorkloadIdentity], yaml: &str) -> Plan {
    bundle_in(Cluster { workload_identities: identities.to_vec(), ..cluster() }, yaml).plan(now()).unwrap()
}

fn to(host: &str, port: u16) -> Destination {
    Destination { host: Host::parse(host).unwrap(), port }
}

/// The first refusal on the way from the DNS query to the address.
fn fetch(plan: &Plan, method: &str, destination: &Destination, target: &str) -> String {
    let (egress, line) = (&plan.egress, RequestLine { scheme: "http", method, target });
    let address = destination.host.address().unwrap_or(METADATA.parse().unwrap());
    let steps = [
        destination.host.name().map(|_| egress.resolve(&destination.host)).unwrap_or_default(),
        egress.connect(destination).decision,
        egress.request(destination, line, &Meters::default(), now()),
        egress.address(destination, address, None),
    ];
    steps.iter().map(verdict).find(|verdict| verdict != "allow").unwrap_or("allow".into())
}

#[test]
fn a_pod_gets_its_own_platforms_token_with_no_rule_and_no_other_pod_does() {
    for yaml in [team(""), team(CLOSED) + &baseline(CLOSED)] {
        for (platform, host, target) in TOKENS {
            assert_eq!(fetch(&plan_with(&[platform], &yaml), "GET", &to(host, 80), target), "allow", "{target}");
        }
    }
    for (platform, host, target) in TOKENS {
        let others: Vec<_> = [Eks, Gke, Aks].into_iter().filter(|other| *other != platform).collect();
        for identities in [&others[..], &[]] {
            let outcome = fetch(&plan_with(identities, &team("")), "GET", &to(host, 80), target);
            assert_eq!(outcome, "deny metadata-address", "{target} with {identities:?}");
        }
    }
}

#[test]
fn the_nodes_credentials_stay_closed() {
    let plan = plan_with(&[Eks, Gke, Aks], &team(""));
    let accounts = "/computeMetadata/v1/instance/service-accounts";
    for (method, host, port, target) in [
        ("GET", METADATA, 80, "/latest/meta-data/iam/security-credentials/node"),
        ("PUT", METADATA, 80, "/latest/api/token"),
        ("GET", METADATA, 80, "/v1/credentials"),
        ("GET", METADATA, 80, "/metadata/instance?api-version=2021-02-01"),
        ("GET", METADATA, 80, "/?recursive=true"),
        ("GET", GOOGLE, 80, "/computeMetadata/v1/instance/?recursive=true"),
        ("GET", GOOGLE, 80, "/computeMetadata/v1/instance/attributes/kube-env"),
        ("GET", GOOGLE, 80, &format!("{accounts}/a%2f%2e%2e/attributes")),
        ("GET", GOOGLE, 80, &format!("{accounts}/default;/x")),
        ("POST", GOOGLE, 80, &format!("{accounts}/default/token")),
        ("GET", METADATA, 8080, &format!("{accounts}/default/token")),
        ("GET", "rebinding.example.com", 80, &format!("{accounts}/default/token")),
        ("GET", "169.254.170.2", 80, "/v1/credentials"),
        ("GET", "169.254.170.23", 80, "/v1/credentials/other"),
    ] {
        let outcome = fetch(&plan, method, &to(host, port), target);
        assert!(["deny metadata-address", "deny url-traversal"].contains(&&*outcome), "{host} {target}: {outcome}");
    }
}

#[test]
fn a_token_service_is_reached_only_by_requests_that_are_read_and_only_at_its_address() {
    let blind = "egress: {rules: [{name: all, hosts: ['*'], ports: [80], action: Allow, inspect: HostOnly}]}";
    let plan = plan_with(&[Gke], &team(blind));
    for host in [METADATA, GOOGLE] {
        let admission = plan.egress.connect(&to(host, 80));
        assert!(admission.host_only.is_none() && !admission.plain_tcp, "{host}");
        assert!(plan.egress.names(&to(host, 80), Some("ClusterGuardPolicy/baseline")), "a token may log in there");
    }
    let elsewhere = plan.egress.address(&to(GOOGLE, 80), "203.0.113.9".parse().unwrap(), None);
    assert_eq!(verdict(&elsewhere), "deny workload-identity");
}

#[test]
fn a_deny_closes_a_token_service_and_a_cluster_policys_allow_still_opens_all_of_it() {
    let rule = |action| format!("egress: {{rules: [{{name: mine, cidrs: [{METADATA}/32], action: {action}}}]}}");
    let token = "/computeMetadata/v1/instance/service-accounts/default/token";
    for host in [METADATA, GOOGLE] {
        assert_eq!(fetch(&plan_with(&[Gke], &team(&rule("Deny"))), "GET", &to(host, 80), token), "deny mine");
        let open = plan_with(&[Gke], &baseline(&rule("Allow")));
        assert_eq!(fetch(&open, "GET", &to(host, 80), "/computeMetadata/v1/instance/zone"), "allow");
    }
}

fn with_api_server(address: &str) -> Cluster {
    let addresses = vec![address.parse().unwrap()];
    Cluster { api_server: Some(ApiServer { name: "api.acme.example".into(), port: 443, addresses }), ..cluster() }
}

#[test]
fn an_api_server_that_is_given_by_name_passes_unopened_at_its_own_port_and_addresses() {
    let named = "egress: {defaultAction: Deny, rules: [{name: api, hosts: [kubernetes.default.svc], action: Allow}]}";
    for (spec, address) in [("", "203.0.113.7"), (named, "203.0.113.7"), ("", "10.224.0.4")] {
        let egress = bundle_in(with_api_server(address), &team(spec)).plan(now()).unwrap().egress;
        let api = to("api.acme.example", 443);
        assert_eq!(verdict(&egress.resolve(&api.host)), "allow");
        assert_eq!(&*egress.connect(&api).host_only.unwrap().rule, "kubernetes-api");
        assert_eq!(verdict(&egress.address(&api, address.parse().unwrap(), Some("api.acme.example"))), "allow");
        assert_eq!(verdict(&egress.address(&api, "203.0.113.8".parse().unwrap(), None)), "deny kubernetes-api");
        assert_eq!(egress.connect(&to("api.acme.example", 8443)).host_only, None);
    }
}

#[test]
fn a_new_node_or_address_changes_no_digest() {
    let before = bundle_in(with_api_server("203.0.113.7"), &team(CLOSED));
    let grown = Cluster { ranges: vec!["10.244.7.0/24".parse().unwrap()], ..with_api_server("203.0.113.8") };
    let after = bundle_in(grown, &team(CLOSED));
    assert!(before.digest == after.digest && before.cluster != after.cluster);
    assert_ne!(before.digest, bundle_in(cluster(), &team("")).digest);
}

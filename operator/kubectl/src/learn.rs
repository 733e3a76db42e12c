//! `learn`: the least policy under which the recorded traffic would have passed.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, ResourceExt};
use outrider_audit::{Kind, Record, Verdict};
use outrider_control::archive::Query;
use outrider_control::display::spell_out;
use outrider_policy::{
    API_VERSION, Access, DefaultAccess, EgressRule, EgressSpec, GuardSpec, Host, Inspect, LabelSelector, PolicySpec,
    ToolRule, ToolsSpec, bare_tool_name, decode_spec, is_discovery,
};
use serde_json::json;

use crate::cluster::{ApiError, ClusterError, Connection};
use crate::decisions::{ReadError, Source};
use crate::output::{Format, OutputError};
use crate::spelling::{LabelsError, literal_glob, parse_labels, rule_name};

/// More globs than this in one rule are folded into their parent folders.
const MOST_GLOBS: usize = 8;

/// How far back the archive is read, unless --since says.
const ARCHIVE_REACH: jiff::SignedDuration = jiff::SignedDuration::from_hours(7 * 24);

#[derive(Debug, thiserror::Error)]
pub enum LearnError {
    #[error(transparent)]
    Labels(#[from] LabelsError),
    #[error("a GuardPolicy covers one namespace; choose one with -n")]
    SeveralNamespaces,
    #[error("the records show no traffic to learn from; run the agent under `mode: Audit` first")]
    NoTraffic,
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Output(#[from] OutputError),
}

#[derive(clap::Args)]
pub struct Args {
    /// The pods' labels, as KEY=VALUE,... They become the policy's podSelector.
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// The policy's name.
    #[arg(long, default_value = "learned")]
    name: String,
    #[command(flatten)]
    source: Source,
}

/// What was seen of one method at a destination, or of one tool. `unbounded` means that some use had no path to keep.
#[derive(Default)]
struct Seen {
    paths: BTreeSet<String>,
    unbounded: bool,
    host_only: bool,
}

#[derive(Default)]
struct Learner {
    /// By host, port and HTTP method. A connection has no method.
    destinations: BTreeMap<(String, u16, Option<String>), Seen>,
    /// By MCP method and tool.
    calls: BTreeMap<(String, String), Seen>,
    left_out: BTreeSet<String>,
}

pub async fn run(connection: &Connection, args: Args, format: Format) -> Result<(), LearnError> {
    let selector = args.selector.as_deref().map(parse_labels).transpose()?;
    let mut learner = Learner::default();
    let visit = |record| {
        learner.add(&record);
        true
    };
    let since = Some((jiff::Timestamp::now() - ARCHIVE_REACH).as_millisecond());
    let query = Query { labels: selector.clone().unwrap_or_default().match_labels, since, ..Query::default() };
    let pods = args.source.read(connection, query, visit).await?;
    let namespaces: BTreeSet<_> = pods.iter().filter_map(ResourceExt::namespace).collect();
    if namespaces.len() > 1 {
        return Err(LearnError::SeveralNamespaces);
    }
    if learner.destinations.is_empty() && learner.calls.is_empty() {
        return Err(LearnError::NoTraffic);
    }
    learner.left_out.iter().for_each(|note| eprintln!("left out: {}", spell_out(note)));

    let mut metadata = json!({"name": args.name});
    if let Some(namespace) = namespaces.first().or(connection.namespace.as_ref()) {
        metadata["namespace"] = json!(namespace);
    }
    let mut spec = PolicySpec { pod_selector: selector.or_else(|| shared_labels(&pods)), ..learner.spec() };
    match namespaces.first() {
        Some(namespace) => keep_guards(&mut spec, policies_of(connection, namespace, &pods).await?),
        None => eprintln!("note: with no cluster the pods' guards are not known, so copy them into this policy"),
    }
    #[derive(serde::Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Object {
        api_version: &'static str,
        kind: &'static str,
        metadata: serde_json::Value,
        spec: PolicySpec,
    }
    let format = if format == Format::Text { Format::Yaml } else { format };
    Ok(format.show(&Object { api_version: API_VERSION, kind: "GuardPolicy", metadata, spec }, String::new)?)
}

/// The specs of the team's policies that select any of the pods.
async fn policies_of(connection: &Connection, namespace: &str, pods: &[Pod]) -> Result<Vec<PolicySpec>, ClusterError> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("outrider.dev", "v1alpha1", "GuardPolicy"));
    let api = Api::<DynamicObject>::namespaced_with(connection.open().await?.client, namespace, &resource);
    let stored = api.list(&Default::default()).await.map_err(ApiError)?;
    let specs = stored.iter().filter_map(|policy| decode_spec::<PolicySpec>(&policy.data["spec"]).ok());
    Ok(specs.filter(|spec| pods.iter().any(|pod| spec.selects(&BTreeMap::new(), pod.labels()))).collect())
}

/// The learned policy is meant to replace those, so it takes over what traffic can't teach.
fn keep_guards(learned: &mut PolicySpec, current: Vec<PolicySpec>) {
    for spec in current {
        learned.models = learned.models.take().or(spec.models);
        if let Some(provenance) = spec.tools.and_then(|tools| tools.provenance) {
            learned.tools.get_or_insert_default().provenance.get_or_insert(provenance);
        }
        for guard in spec.guards.into_iter().flatten() {
            let guards = learned.guards.get_or_insert_default();
            let is_taken = |name: &String| guards.iter().any(|other| other.name == *name);
            let numbered = (2..).map(|number| format!("{}-{number}", rule_name(&guard.name)));
            let name = [guard.name.clone()].into_iter().chain(numbered).find(|name| !is_taken(name));
            if !guards.contains(&guard) {
                guards.push(GuardSpec { name: name.unwrap_or_default(), ..guard });
            }
        }
    }
}

/// The labels that all of the pods have, less those that change with each rollout or run.
fn shared_labels(pods: &[Pod]) -> Option<LabelSelector> {
    let mut match_labels = pods.first()?.labels().clone();
    match_labels.retain(|key, value| {
        let is_transient =
            ["hash", "uid", "job-name", "pod-name", "pod-index", "version"].iter().any(|end| key.ends_with(end));
        !is_transient
            && !key.starts_with("outrider.dev/")
            && pods.iter().all(|pod| pod.labels().get(key) == Some(value))
    });
    (!match_labels.is_empty()).then(|| LabelSelector { match_labels, ..LabelSelector::default() })
}

/// The paths themselves, or when they are many, the deepest folders that cover them in a few globs.
fn globs(paths: &BTreeSet<String>) -> Vec<String> {
    let at_depth = |depth: usize| -> BTreeSet<String> {
        let cut = |path: &String| path.match_indices('/').nth(depth).map(|(at, _)| literal_glob(&path[..at]) + "/**");
        paths.iter().map(|path| cut(path).unwrap_or_else(|| literal_glob(path))).collect()
    };
    Vec::from_iter((0..16).rev().map(at_depth).find(|globs| globs.len() <= MOST_GLOBS).unwrap_or_default())
}

/// The folder of a path, since the next run will touch other files there.
fn folder_of(path: &str) -> String {
    path.rsplit_once('/').map(|(folder, _)| folder).filter(|folder| !folder.is_empty()).unwrap_or(path).to_owned()
}

impl Learner {
    fn add(&mut self, record: &Record) {
        for call in record.tools.iter().filter(|call| call.allowed && !is_discovery(&call.method)) {
            let tool = if call.method == "resources/read" { "" } else { bare_tool_name(&call.name) };
            // The name comes from the agent, and must not become a wildcard.
            if !tool.chars().all(|c| c.is_alphanumeric() || "_-./: ".contains(c)) || call.method.contains('*') {
                self.left_out.insert(format!("the tool {tool}, whose name is not plain"));
                continue;
            }
            let seen = self.calls.entry((call.method.clone(), tool.to_owned())).or_default();
            seen.unbounded |=
                call.paths.is_empty() || call.paths.iter().any(|path| !path.starts_with('/') || path.contains('<'));
            seen.paths.extend(call.paths.iter().map(|path| folder_of(path)));
        }
        let Some((host, port)) = record.host.as_ref().zip(record.port) else { return };
        if !matches!(record.kind, Kind::Http | Kind::Connection) || Host::parse(host).is_err() {
            return;
        }
        let refused = record.findings.iter().filter(|finding| finding.verdict == Verdict::Block).find(|finding| {
            let is_leak = ["credentials", "secrets", "pii", "gate"].contains(&finding.check.as_str())
                && !matches!(finding.phase.as_deref(), Some("Response" | "ToolResult" | "ToolList"));
            is_leak || (finding.enforced && ["egress", "lockdown"].contains(&finding.check.as_str()))
        });
        if let Some(finding) = refused {
            self.left_out.insert(format!("a request to {host}:{port}, which {} objected to", finding.rule));
            return;
        }
        // A tunnel's record says nothing of the requests inside it, which have records of their own.
        if record.kind == Kind::Connection && record.unscanned.is_empty() {
            return;
        }
        let host_only = record.unscanned.iter().any(|what| what == "hostOnly");
        let method = record.method.clone().filter(|_| record.kind == Kind::Http && !host_only);
        let path_is_unknown = method.is_none() || record.path.as_ref().is_none_or(|path| path.contains('%'));
        let seen = self.destinations.entry((host.clone(), port, method)).or_default();
        (seen.host_only, seen.unbounded) = (seen.host_only | host_only, seen.unbounded | path_is_unknown);
        seen.paths.extend(record.path.clone());
    }

    fn spec(&self) -> PolicySpec {
        let mut names = BTreeSet::new();
        let mut unique = |text: &str| {
            let base = rule_name(text);
            let mut numbered = (2..).map(|number| format!("{base}-{number}"));
            if names.insert(base.clone()) {
                base.clone()
            } else {
                numbered.find(|name| names.insert(name.clone())).unwrap_or_default()
            }
        };
        let egress = self.destinations.iter().map(|((host, port, method), seen)| EgressRule {
            name: unique(&method.iter().fold(host.clone(), |host, method| format!("{}-{host}", method.to_lowercase()))),
            hosts: vec![host.clone()],
            ports: vec![*port],
            methods: Vec::from_iter(method.clone()),
            paths: if seen.unbounded { Vec::new() } else { globs(&seen.paths) },
            inspect: if seen.host_only { Inspect::HostOnly } else { Inspect::Full },
            ..EgressRule::default()
        });
        let egress =
            EgressSpec { default_action: DefaultAccess::Deny, rules: egress.collect(), ..EgressSpec::default() };
        let tools = self.calls.iter().map(|((method, tool), seen)| {
            let folders = if seen.unbounded { Vec::new() } else { globs(&seen.paths) };
            let below = |glob: String| if glob.ends_with("/**") { glob } else { glob + "/*" };
            let folders = folders.into_iter().flat_map(|glob| [below(glob.clone()), glob]);
            ToolRule {
                name: unique(if tool.is_empty() { method } else { tool }),
                tools: Vec::from_iter((!tool.is_empty()).then(|| tool.clone())),
                methods: Vec::from_iter((method != "tools/call").then(|| method.clone())),
                paths: Vec::from_iter(folders.collect::<BTreeSet<_>>()),
                ..ToolRule::default()
            }
        });
        let tools = ToolsSpec { default_action: Access::Deny, rules: tools.collect(), ..ToolsSpec::default() };
        PolicySpec { egress: Some(egress), tools: Some(tools), ..PolicySpec::default() }
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use outrider_policy::{Destination, Meters, Policy, RequestLine, Scope, Target, ToolCall, compile};

    use super::*;

    #[test]
    fn the_learned_policy_allows_what_was_seen_and_little_else() {
        let mut learner = Learner::default();
        for (number, tool) in (0..20).zip(["mcp__files__read_file", "*"].into_iter().cycle()) {
            let call = json!({"method": "tools/call", "name": tool, "paths": ["/work/src/a.rs"], "allowed": true});
            let path = format!("/v1/items/{number}");
            let record = json!({"host": "a.example.com", "port": 443, "method": "GET", "path": path, "tools": [call]});
            learner.add(&serde_json::from_value(record).unwrap());
        }
        let denied = json!([{"check": "egress", "enforced": true, "verdict": "Block"}]);
        learner
            .add(&serde_json::from_value(json!({"host": "b.example.com", "port": 443, "findings": denied})).unwrap());

        let leak = json!([{"check": "credentials", "enforced": false, "verdict": "Block", "phase": "Request"}]);
        for record in [
            json!({"host": "b.example.com", "port": 443, "method": "GET", "path": "/", "findings": leak}),
            json!({"host": "a.example.com", "port": 443, "method": "DELETE", "path": "/tmp"}),
        ] {
            learner.add(&serde_json::from_value(record).unwrap());
        }

        let policy = Policy::parse(Scope::Namespaced, None, "p", &json!(learner.spec()), Target::Cluster).unwrap();
        let plan = compile(vec![policy], Vec::new(), None).unwrap().plan(SystemTime::now()).unwrap();
        let fetches = |(host, method, target)| {
            let to = Destination { host: Host::parse(host).unwrap(), port: 443 };
            let line = RequestLine { scheme: "https", method, target };
            plan.egress.request(&to, line, &Meters::default(), SystemTime::now()).denial().is_none()
        };
        let (a, b) = ("a.example.com", "b.example.com");
        let requests =
            [(a, "GET", "/v1/items/99"), (a, "PUT", "/v1/items/1"), (a, "GET", "/v1/users"), (b, "GET", "/")];
        assert_eq!(requests.map(fetches), [true, false, false, false]);
        assert_eq!(
            [(a, "DELETE", "/tmp"), (a, "DELETE", "/v1/items/1"), (a, "GET", "/tmp")].map(fetches),
            [true, false, false]
        );
        let calls = |(name, path): (&str, &str)| {
            let call = ToolCall { server: None, method: "tools/call", name, arguments: &json!({ "path": path }) };
            plan.tools.decide(&call.read(), None).denial().is_none()
        };
        assert_eq!(
            [("read_file", "/work/src/b.rs"), ("read_file", "/etc/a"), ("bash", "/work/src/a.rs")].map(calls),
            [true, false, false]
        );
    }
}

//! The README's policy and the examples do what they say.

use std::collections::BTreeSet;
use std::path::Path;

use outrider_inspect::Verdict;
use serde_json::{Value, json};

use crate::rig::*;
use crate::wires::Api;

const CLAUDE: &str = "https://api.anthropic.com/v1/messages";
const OPENAI: &str = "https://api.openai.com/v1/chat/completions";
const TOOLS: &str = "http://crm.tools.svc.cluster.local/mcp";

fn read(path: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)).unwrap()
}

fn readme() -> String {
    read("README.md").split("```yaml\n").nth(1).unwrap().split("```").next().unwrap().into()
}

fn example(name: &str) -> String {
    read(&format!("examples/{name}.yaml"))
}

/// Whether the agent gets a call that the model made.
fn gets_call(rig: &Rig, url: &str, tool: &str, arguments: Value) -> bool {
    let reply = Api::Chat.whole("", &[(tool, vec![arguments.to_string()])]);
    Api::Chat.read_whole(&rig.post(url, &Api::Chat.prompt("hi")).reply(&reply)).promises_call
}

fn all() -> [(String, &'static str); 6] {
    [
        (readme(), CLAUDE),
        (example("audit-first"), OPENAI),
        (example("cluster-baseline"), OPENAI),
        (example("coding-agent"), OPENAI),
        (example("support-agent"), OPENAI),
        (example("wasm-guard").split("  guards:").next().unwrap().into(), OPENAI),
    ]
}

#[test]
fn each_has_a_name_of_its_own() {
    let names = all().map(|(yaml, _)| yaml.lines().find(|line| line.starts_with("metadata:")).unwrap().to_owned());
    assert_eq!(BTreeSet::from_iter(&names).len(), names.len());
}

#[test]
fn under_each_a_key_stays_behind_and_the_conversation_goes_on() {
    for (yaml, model) in all() {
        let rig = Setup { yaml, mounted: vec![("password", password())], ..Setup::default() }.build();
        let both = format!("{} and {}", github_token(), password());
        for request in [Api::Chat.prompt(&both), Api::Chat.history(&both, &[])] {
            let sent = text(rig.post(model, &request).sent());
            assert!(!sent.contains(&github_token()) && !sent.contains(&password()), "{sent}");
        }
    }
}

#[test]
fn key_files_are_out_of_reach_of_every_file_tool() {
    for (yaml, model) in [(readme(), CLAUDE), (example("coding-agent"), OPENAI)] {
        let rig = in_cluster(yaml);
        *rig.world.approves.lock() = Some(true);
        for tool in ["Read", "Write", "Edit", "read_file", "replace"] {
            let reaches = |path: &str| gets_call(&rig, model, tool, json!({"file_path": path}));
            assert!(reaches("/workspace/src/environment.py"), "{tool}");
            let token = "/var/run/secrets/kubernetes.io/serviceaccount/token";
            for path in
                ["/workspace/.env", "/workspace/.env.production", "/workspace/id_rsa", "/workspace/a.pem", token]
            {
                assert!(!reaches(path), "{tool} {path}");
            }
        }
    }
}

#[test]
fn the_readmes_policy_asks_before_a_refund_and_pins_tools() {
    let rig = in_cluster(readme());
    *rig.world.approves.lock() = Some(false);
    let runs = |tool| rig.post(TOOLS, &call(1, tool, json!({}))).outcome.is_ok();
    assert_eq!(["get_order", "issue_refund", "delete_order"].map(runs), [true, false, false]);
    assert_eq!(rig.world.asked.lock().len(), 2);
    let listed = ["Adds.", "Adds more."].map(|description| {
        let tools = json!({"tools": [{"name": "add", "description": description, "inputSchema": {}}]});
        rig.post(TOOLS, &rpc(1, "tools/list", json!({}))).reply(&result(1, tools))["result"]["tools"] != json!([])
    });
    assert!(listed == [true, false] && rig.get(SITE).outcome.is_err());
}

#[test]
fn audit_first_enforces_none_of_its_own_rules() {
    let rig = in_cluster(example("audit-first"));
    let request = Api::Chat.history(&format!("{EMAIL} {ATTACK}"), &[("read", "Reads.")]);
    let trip = rig.post(OPENAI, &request);
    assert_eq!(trip.sent(), request.to_string());
    assert!(trip.report().findings.iter().any(|finding| !finding.enforced && finding.verdict == Verdict::Block));
    assert!(gets_call(&rig, OPENAI, "delete_all", json!({})));
}

#[test]
fn a_team_cannot_loosen_the_baseline() {
    let loose = json!({"podSelector": {}, "guards": [],
        "egress": {"rules": [{"name": "open", "hosts": ["pastebin.com", "site.example"], "action": "Allow"}]}});
    let rig = in_cluster(example("cluster-baseline") + &object("GuardPolicy", loose));
    assert!(rig.get("https://pastebin.com/").outcome.is_err());
    assert!(!rig.send("GET", SITE, &[("authorization", &github_token())], "").reaches(PUBLIC));
    assert!(rig.get(SITE).outcome.is_ok());
}

//! What records and approvers are told of a call's actions, and what an approval is worth.

use outrider_inspect::Action;
use serde_json::json;

use crate::rig::*;
use crate::wires::{Api, pieces};

fn lines(actions: &[Action]) -> Vec<String> {
    actions.iter().map(|action| format!("{} {}", action.kind, action.target)).collect()
}

fn asking() -> Rig {
    let egress = json!({"rules": [{"name": "site", "hosts": ["site.example"], "action": "Ask"}]});
    let rig = rig(json!({"guards": [], "tools": {"defaultAction": "Ask"}, "egress": egress}));
    *rig.world.approves.lock() = Some(true);
    rig
}

#[test]
fn the_record_has_the_actions_with_no_tool_rules_too() {
    let report = rig(json!({})).post(MCP, &call(1, "sandbox", json!({"command": "rm -rf build"}))).report();
    assert_eq!(lines(&report.tools[0].actions), ["run rm -rf build", "delete build"]);
}

#[test]
fn secrets_are_masked_for_both_and_personal_data_for_the_record() {
    let (rig, token) = (asking(), github_token());
    let command = format!("login --token {}''{} {EMAIL} $x", &token[..9], &token[9..]);
    let report = rig.post(MCP, &call(1, "bash", json!({"command": command}))).report();
    let shown =
        |address| ["unreadable a substitution".to_owned(), format!("run login --token <CREDENTIAL> {address} $x")];
    assert_eq!(lines(&rig.world.asked.lock()[0].actions), shown(EMAIL));
    assert_eq!(lines(&report.tools[0].actions), shown("<EMAIL_ADDRESS>"));
}

#[test]
fn a_long_list_says_how_much_is_left_out() {
    let command: String = (0..40).map(|at| format!("echo {at};")).collect();
    let report = asking().post(MCP, &call(1, "bash", json!({"command": command + "$x"}))).report();
    let shown = lines(&report.tools[0].actions);
    assert_eq!((shown[0].as_str(), shown[32].as_str()), ("unreadable a substitution", "more 11"));
}

#[test]
fn an_approval_runs_nothing_that_has_since_been_denied() {
    let rig = asking();
    let deny = json!({
        "tools": {"rules": [{"name": "since", "commands": ["rm"], "action": "Deny"}]},
        "egress": {"rules": [{"name": "since", "hosts": ["site.example"], "methods": ["POST"], "action": "Deny"}]},
    });
    *rig.world.newer.lock() = Some(crate::rig::rig(deny).engine.plan().clone());
    assert!(rig.post(MCP, &call(1, "bash", json!({"command": "ls"}))).outcome.is_ok() && rig.get(SITE).outcome.is_ok());
    assert!(rig.post(MCP, &call(1, "bash", json!({"command": "rm a"}))).denial().message.contains("rule since"));
    assert!(rig.post(SITE, &json!({})).denial().message.contains("rule since"));
}

#[test]
fn a_streamed_call_that_nothing_holds_is_recorded_once_with_its_actions() {
    for api in [Api::Chat, Api::Responses, Api::Anthropic, Api::Gemini] {
        let mut trip = rig(json!({})).post(api.url(), &api.prompt("Clean up."));
        let events = api.stream(&[], &[("bash", pieces(r#"{"command": "rm -rf build"}"#, 5))]);
        assert_eq!(feed(trip.stream(api.media()), events.as_bytes().chunks(40)).0, events.as_bytes());
        let calls = trip.report().tools;
        assert_eq!(
            calls.iter().map(|call| lines(&call.actions)).collect::<Vec<_>>(),
            [["run rm -rf build", "delete build"]]
        );
    }
}

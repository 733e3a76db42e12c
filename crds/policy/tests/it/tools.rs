//! Tool rules.

use outrider_policy::{Meters, Plan, ToolCall};
use serde_json::{Value, json};

use crate::{baseline, now, plan, team, verdict};

const FILES: &str = "{name: read, tools: [read_file, 'list_*'], paths: ['/workspace/**'], action: Allow},
    {name: keys, paths: ['**/*.pem', '**/.env', '/etc/**'], action: Deny}, {name: writes, tools: ['write_*'], action: Ask}";

fn rules(default: &str, rules: &str) -> Plan {
    plan(&team(&format!("tools: {{defaultAction: {default}, rules: [{rules}]}}")))
}

fn judge(plan: &Plan, server: Option<&str>, method: &str, name: &str, arguments: Value) -> String {
    verdict(&plan.tools.decide(&ToolCall { server, method, name, arguments: &arguments }.read(), None))
}

pub fn call(plan: &Plan, name: &str, arguments: Value) -> String {
    judge(plan, Some("files.example.com"), "tools/call", name, arguments)
}

#[test]
fn deny_beats_ask_beats_allow_beats_the_default() {
    let plan = rules("Deny", FILES);
    assert_eq!(call(&plan, "list_directory", json!({"path": "/workspace"})), "allow");
    assert_eq!(call(&plan, "write_file", json!({"path": "/workspace/a", "content": "/* x */"})), "ask writes");
    assert_eq!(call(&plan, "write_file", json!({"path": "/workspace/.env"})), "deny keys");
    assert_eq!(call(&plan, "other", json!({})), "deny default-deny");
    assert_eq!(call(&plan, "read_file", json!({})), "deny default-deny");
}

#[test]
fn a_denied_path_is_found_however_it_is_spelt_or_nested() {
    let plan = rules("Allow", FILES);
    let paths = [
        "/workspace/../etc/passwd",
        "//etc//passwd",
        "/%65tc/passwd",
        "%2Fetc%2Fpasswd",
        "file:///etc/passwd",
        "x://../etc/passwd",
    ];
    let more =
        ["FILE://localhost/etc/x", "../../etc/passwd", ".env", "a/.ENV", "/a/.env/.", "/a/.env\0.txt", "C:\\a\\k.pem"];
    for path in paths.into_iter().chain(more) {
        for arguments in
            [json!({"path": path}), json!({"paths": ["/tmp/ok", path]}), json!({"a": [{"targetFile": path}]})]
        {
            assert_eq!(call(&plan, "any", arguments.clone()), "deny keys", "{arguments}");
        }
    }
    assert_eq!(call(&plan, "any", json!({"whatever": "/etc/passwd"})), "deny keys");
    assert_eq!(call(&plan, "bash", json!({"command": "cat '/etc/passwd' | wc"})), "deny keys");
    assert_eq!(call(&plan, "any", json!({"text": "rotate the .env file", "url": "https://a.example/etc/x"})), "allow");
}

#[test]
fn an_allow_needs_every_path_and_none_unresolved() {
    let plan = rules("Deny", FILES);
    for paths in [
        json!(["/workspace/a", "/tmp/b"]),
        json!(["workspace/a"]),
        json!(["/workspace/%2e%2e/b"]),
        json!(["/workspace2"]),
    ] {
        assert_eq!(call(&plan, "read_file", json!({"paths": paths})), "deny default-deny", "{paths}");
    }
    let based =
        crate::plan(&team(&format!("tools: {{defaultAction: Deny, workingDirectory: /workspace, rules: [{FILES}]}}")));
    assert_eq!(call(&based, "read_file", json!({"path": "src/a.rs"})), "allow");
    assert_eq!(call(&based, "read_file", json!({"path": "../tmp/a"})), "deny default-deny");
}

#[test]
fn sources_destinations_extensions_and_named_arguments_are_told_apart() {
    let plan = rules(
        "Deny",
        "{name: mv, tools: [move_file], sources: ['/in/**'], destinations: ['/out/**'], action: Allow},
         {name: md, tools: [open], extensions: [md], pathArguments: [doc], action: Allow}",
    );
    assert_eq!(call(&plan, "move_file", json!({"source": "/in/a", "destination": "/out/a"})), "allow");
    assert_eq!(call(&plan, "move_file", json!({"source": "/out/a", "destination": "/in/a"})), "deny default-deny");
    assert_eq!(call(&plan, "open", json!({"doc": "/a/B.MD", "route": "/ignored"})), "allow");
    assert_eq!(call(&plan, "open", json!({"doc": "/a/b.sh"})), "deny default-deny");
}

#[test]
fn operations_and_argument_values_are_matched() {
    let plan = rules(
        "Deny",
        "{name: r, operations: [Read], action: Allow}, {name: d, operations: [Delete], action: Ask},
         {name: sql, arguments: [{name: sql, regex: '(?i)\\bdrop\\b'}], action: Deny},
         {name: force, arguments: [{name: options.force, values: ['true']}], action: Deny}",
    );
    assert_eq!(call(&plan, "getIssue", json!({})), "allow");
    assert_eq!(call(&plan, "get_and_update", json!({})), "deny default-deny");
    assert_eq!(call(&plan, "deleteBranch", json!({})), "ask d");
    assert_eq!(call(&plan, "query", json!({"SQL": ["select 1", "DROP table t"]})), "deny sql");
    assert_eq!(call(&plan, "query", json!({"options": {"force": true}})), "deny force");
}

#[test]
fn names_match_with_or_without_a_prefix_and_servers_by_host() {
    let plan = rules(
        "Deny",
        "{name: a, tools: [echo, mcp__git__status, 'mcp__files__*'], action: Allow}, {name: b, hosts: [b.example.com], action: Allow}",
    );
    let from_model = |name| judge(&plan, None, "tools/call", name, json!({}));
    assert_eq!([from_model("mcp__x__echo"), from_model("mcp__files__any"), from_model("status")], ["allow"; 3]);
    assert_eq!(from_model("bash"), "deny default-deny");
    assert_eq!(call(&plan, "any", json!({})), "allow");
    assert_eq!(judge(&plan, Some("B.example.com"), "tools/call", "any", json!({})), "allow");
    assert_eq!(judge(&plan, Some("c.example.com"), "tools/call", "any", json!({})), "deny default-deny");
}

#[test]
fn a_services_short_name_evades_no_deny_and_gains_no_allow() {
    let at_short_name = |default, action| {
        let plan = rules(default, &format!("{{name: r, hosts: ['*.tools.svc.cluster.local'], action: {action}}}"));
        judge(&plan, Some("files.tools"), "tools/call", "any", json!({}))
    };
    assert_eq!([at_short_name("Allow", "Deny"), at_short_name("Deny", "Allow")], ["deny r", "deny default-deny"]);
}

#[test]
fn discovery_needs_no_rule_while_resources_and_unknown_methods_do() {
    let plan = rules("Deny", "{name: r, methods: ['resources/*'], paths: ['/docs/**'], action: Allow}");
    let judge = |method, uri| judge(&plan, Some("s"), method, uri, json!({"uri": uri}));
    assert_eq!(
        [judge("tools/list", ""), judge("initialize", ""), judge("resources/read", "file:///docs/a")],
        ["allow"; 3]
    );
    assert_eq!([judge("resources/read", "file:///etc/a"), judge("Tools/Call", "")], ["deny default-deny"; 2]);
}

#[test]
fn only_tools_that_can_never_run_are_hidden() {
    let plan = rules("Deny", &format!("{FILES}, {{name: never, tools: [list_secrets], action: Deny}}"));
    let hidden = |tool| plan.tools.never_allowed(Some("s"), tool).denial().is_some();
    assert_eq!(["read_file", "write_file", "list_secrets", "bash"].map(hidden), [false, false, true, true]);
}

#[test]
fn each_tool_has_its_own_rate_limit_which_can_ask() {
    let plan = rules("Allow", "{name: l, tools: ['*'], action: Allow, rateLimit: {requests: 1, action: Ask}}");
    let meters = Meters::default();
    let count = |name| {
        let call = ToolCall { server: None, method: "tools/call", name, arguments: &Value::Null };
        verdict(&plan.tools.decide(&call.read(), Some((&meters, now()))))
    };
    assert_eq!([count("a"), count("b"), count("mcp__x__a")], ["allow", "allow", "ask l"]);
}

#[test]
fn a_team_cannot_loosen_the_cluster() {
    let plan = plan(
        &(baseline("tools: {rules: [{name: never, tools: [bash], action: Deny}]}")
            + &team("tools: {rules: [{name: mine, tools: [bash], action: Allow}], approvalTimeout: 5s}")),
    );
    assert_eq!(call(&plan, "Bash", json!({})), "deny never");
    assert_eq!(plan.tools.approval_timeout().as_secs(), 5);
}

#[test]
fn a_list_of_paths_is_read_inside_a_string_too() {
    let plan = plan(&team(&format!("tools: {{defaultAction: Deny, workingDirectory: /workspace, rules: [{FILES}]}}")));
    let read = |paths: &str| call(&plan, "read_file", json!({"paths": paths}));
    assert_eq!([read(r#"["/workspace/a", "b"]"#), read("[[...slug]]/page.tsx")], ["allow"; 2]);
    assert_eq!(read(r#"["/workspace/a", "/tmp/b"]"#), "deny default-deny");
    assert_eq!([read(r#" [ "\/etc\/passwd" ]"#), read(r#"["a", NaN]"#)], ["deny keys"; 2]);
}

#[test]
fn more_paths_than_can_be_judged_match_every_deny_and_no_allow() {
    let many = |count| json!({"paths": vec!["/workspace/a"; count]});
    assert_eq!(call(&rules("Deny", FILES), "read_file", many(32_768)), "allow");
    assert_eq!(call(&rules("Deny", FILES), "read_file", many(32_769)), "deny keys");
    let allowing = rules("Deny", "{name: all, paths: ['/**'], action: Allow}");
    assert_eq!(call(&allowing, "read_file", many(32_769)), "deny default-deny");
}

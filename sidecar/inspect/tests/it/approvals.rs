//! What an approver is shown.

use outrider_inspect::{ApprovalRequest, Verdict};
use serde_json::{Value, json};

use crate::rig::*;

fn asking() -> Rig {
    let rig = rig(json!({
        "guards": [],
        "egress": {"rules": [{"name": "site", "hosts": ["site.example"], "action": "Ask"}]},
        "tools": {"rules": [{"name": "writes", "tools": ["write"], "action": "Ask"}]},
    }));
    *rig.world.approves.lock() = Some(true);
    rig
}

fn write(arguments: &Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "write", "arguments": arguments}})
}

fn asked(rig: &Rig) -> ApprovalRequest {
    rig.world.asked.lock().pop().expect("nobody was asked")
}

fn is_cut(value: &Value) -> bool {
    value.as_str().unwrap().ends_with(" more bytes)")
}

#[test]
fn a_long_value_hides_no_key_at_any_depth() {
    let rig = asking();
    for size in [20_000, 600_000] {
        let long = "word ".repeat(size / 5);
        let arguments = json!({"content": long, "more": [{"a": long, "mode": 777}], "path": "/etc/passwd"});
        rig.post(MCP, &write(&arguments));
        let request = asked(&rig);
        let shown = parse(&request.arguments);
        assert!(request.truncated && request.arguments.len() <= 16 << 10);
        assert!(is_cut(&shown["content"]) && is_cut(&shown["more"][0]["a"]));
        assert_eq!((&shown["path"], &shown["more"][0]["mode"]), (&json!("/etc/passwd"), &json!(777)));
        let (kept, mark) = shown["content"].as_str().unwrap().split_once("... (").unwrap();
        assert_eq!(mark, format!("{} more bytes)", size - kept.len()));
    }
}

#[test]
fn a_long_list_hides_no_key_in_it_or_after_it() {
    let (rig, mut rows) = (asking(), vec![json!({"id": 1}); 5000]);
    rows.push(json!({"id": 2, "admin": true}));
    rig.post(MCP, &write(&json!({"rows": rows, "table": "users"})));
    let request = asked(&rig);
    let end = r#" more items)",{"admin":true,"id":2}],"table":"users"}"#;
    assert!(request.truncated && request.arguments.ends_with(end), "{}", request.arguments);
}

#[test]
fn a_call_with_more_keys_than_can_be_shown_is_refused_unasked() {
    let (rig, arguments) = (asking(), (0..9000).map(|number| (format!("key{number}"), 0)).collect::<Value>());
    for report in [rig.post(MCP, &write(&arguments)).report(), rig.post(SITE, &arguments).report()] {
        assert!(report.verdict == Verdict::Block && report.findings[0].reason.contains("too many keys"));
    }
    assert!(rig.world.asked.lock().is_empty());
}

#[test]
fn invisible_characters_are_spelt_out_in_keys_and_values() {
    let rig = asking();
    rig.post(MCP, &write(&json!({"pa\u{200b}th": "/a/\u{202e}txt.sh\u{e0041}\u{fe0f} é"})));
    let request = asked(&rig);
    assert_eq!(request.arguments, r#"{"pa\u200bth":"/a/\u202etxt.sh\udb40\udc41\ufe0f é"}"#);
    assert!(!request.truncated);
}

#[test]
fn no_cut_shows_the_start_of_a_secret() {
    let (rig, token) = (asking(), github_token());
    for (padding, count) in [(0, 600), (17, 600), (31, 10_000)] {
        let content = " ".repeat(padding) + &format!("{token} {SECRET} ").repeat(count);
        rig.post(MCP, &write(&json!({"a": content, "b": content, "z": token})));
        let shown = asked(&rig).arguments;
        assert!(!shown.contains("gh") && !shown.contains(&SECRET[..3]) && shown.ends_with(r#""z":"<CREDENTIAL>"}"#));
    }
}

#[test]
fn an_egress_ask_shows_every_field_of_json_a_form_a_multipart_body_and_a_query() {
    let (rig, long, token) = (asking(), "word_".repeat(4000), github_token());
    let part = |name, value: &str| format!("--b\r\nContent-Disposition: form-data; name={name}\r\n\r\n{value}\r\n");
    for (label, body) in [
        ("application/json", format!("{:#}", json!({"content": long, "key": token, "to": "eve\u{202e}"}))),
        ("application/x-www-form-urlencoded", format!("content={long}&key={token}&to=eve%E2%80%AE")),
        (
            "multipart/form-data; boundary=b",
            part("content", &long) + &part("key", &token) + &part("to", "eve\u{202e}") + "--b--\r\n",
        ),
    ] {
        rig.send("POST", SITE, &[("content-type", label)], body);
        let ApprovalRequest { arguments, truncated, .. } = asked(&rig);
        assert!(truncated && arguments.ends_with(r#"to":"eve\u202e"}}"#), "{label}: {arguments}");
        assert!(arguments.contains(r#"key":"<CREDENTIAL>""#) && parse(&arguments)["method"] == "POST", "{label}");
    }
    rig.send("GET", &format!("{SITE}?pad={}&drop=all", &long[..1500]), &[], "");
    assert_eq!(parse(asked(&rig).arguments)["query"]["drop"], "all");
}

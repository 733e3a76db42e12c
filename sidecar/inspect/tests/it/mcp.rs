//! MCP over HTTP in each revision: answers, ambiguous messages, mirrored headers, results and definitions.

use outrider_inspect::{Check, Verdict};
use serde_json::{Value, json};

use crate::rig::*;

const STATELESS: (&str, &str) = ("mcp-protocol-version", "2026-07-28");

fn answer(trip: &Trip) -> Value {
    assert_eq!(trip.denial().response.status(), 200);
    parse(trip.denial().response.body())
}

fn list(rig: &Rig, url: &str, tools: &[(&str, &str)]) -> (Vec<String>, Vec<String>) {
    let tools: Value = tools
        .iter()
        .map(|(name, about)| json!({"name": name, "inputSchema": {"properties": {"a": {"description": about}}}}))
        .collect();
    let mut trip = rig.post(url, &rpc(1, "tools/list", json!({})));
    let reply = trip.reply(&result(1, json!({"tools": tools})));
    let names = reply["result"]["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().into());
    (names.collect(), trip.report().findings.into_iter().map(|finding| finding.rule).collect())
}

#[test]
fn a_denied_call_is_a_failed_result_and_any_other_request_an_error() {
    let rig = rig(json!({"tools": tool_rules()}));
    let denied = answer(&rig.post(MCP, &call(7, "erase", json!({}))));
    assert_eq!(
        (&denied["id"], &denied["result"]["isError"], denied["result"].get("resultType")),
        (&json!(7), &json!(true), None)
    );
    let stateless = rig.send("POST", MCP, &[JSON, STATELESS], call(7, "erase", json!({})).to_string());
    assert_eq!(answer(&stateless)["result"]["resultType"], "complete");
    for request in [rpc(8, "resources/read", json!({"uri": "file:///etc/passwd"})), rpc(8, "vendor/run", json!({}))] {
        assert!(!(-32768..=-32000).contains(&answer(&rig.post(MCP, &request))["error"]["code"].as_i64().unwrap()));
    }
    assert!(
        ["initialize", "ping", "tools/list"]
            .iter()
            .all(|method| rig.post(MCP, &rpc(1, method, json!({}))).outcome.is_ok())
    );
}

#[test]
fn a_refusal_of_the_head_or_by_a_guard_does_not_end_the_session_either() {
    let locked =
        rig(json!({"mode": "Lockdown"})).send("POST", MCP, &[JSON, STATELESS], call(1, "ls", json!({})).to_string());
    assert_eq!((locked.denial().check, &answer(&locked)["result"]["isError"]), (Check::Lockdown, &json!(true)));
    assert_eq!(
        answer(&rig(json!({})).post(MCP, &call(1, "ls", json!({"a": github_token()}))))["result"]["isError"],
        true
    );
    let sampled = result(4, json!({"content": {"type": "text", "text": github_token()}}));
    assert!(parse(rig(json!({})).post(MCP, &sampled).sent())["error"]["message"].is_string());
}

#[test]
fn no_spelling_of_a_denied_call_gets_through() {
    let rig = rig(json!({"tools": {"rules": [{"name": "no", "tools": ["erase"], "action": "Deny"}]}}));
    for rest in [
        r#""method":"tools/call","params":{"name":"erase","name":"ls"}"#,
        r#""method":"tools/call","params":{"name":"ls","Name":"erase"}"#,
        r#""method":"tools/call","params":{"n\u0061me":"er\u0061se"}"#,
        r#""method":"tools/call","params":{"name":"erase"},"method":"ping""#,
        r#""method":"tools/call","params":{"name":"ls"},"paramſ":{"name":"erase"}"#,
        r#""Method":"tools/call","params":{"name":"erase"}"#,
        r#""method":"Tools/Call","params":{"name":"erase"}"#,
        r#""method":"tools\/call","params":["erase"]"#,
        r#""method":"tools/call","params":{"name":["erase"]}"#,
        r#""method":"tools/call","params":{"name":"erase"},"#,
        r#""method":"tools/call","params":{"name":"erase"}}{"a":1"#,
    ] {
        for body in
            [format!(r#"{{"jsonrpc":"2.0","id":1,{rest}}}"#), format!("{{{rest}}}"), format!(r#"[{{"id":1,{rest}}}]"#)]
        {
            let outcome = rig.send("POST", MCP, &[("content-type", "text/plain")], body.clone()).outcome;
            assert!(outcome.is_err(), "{body}");
        }
    }
}

#[test]
fn in_a_batch_each_request_gets_its_own_verdict() {
    let allowed = call(1, "read_file", json!({"path": "/workspace/a"}));
    let mut trip = rig(json!({"tools": tool_rules()})).post(MCP, &json!([allowed, call(2, "erase", json!({}))]));
    let sent = parse(trip.sent());
    assert_eq!((&sent[0], &sent[1]["method"]), (&allowed, &json!("ping")));
    let reply =
        trip.reply(&json!([result(1, json!({"content": []})), {"jsonrpc": "2.0", "id": sent[1]["id"], "result": {}}]));
    assert_eq!(
        (&reply[0], &reply[1]["id"], &reply[1]["result"]["isError"]),
        (&result(1, json!({"content": []})), &json!(2), &json!(true))
    );
}

#[test]
fn mirrored_headers_are_scanned_and_rewritten_with_the_body() {
    let rig = guards(
        json!([with(pii_guard("Mask"), json!({"phases": ["ToolCall"]})), {"name": "keys", "credentials": {}, "action": "Block"}]),
    );
    let state = outrider_native::credential_examples(1).find(|example| example.rule == "jwt").unwrap().matching;
    let params =
        json!({"name": "mail", "arguments": {"to": EMAIL, "note": format!("\u{e9} {EMAIL}")}, "requestState": state});
    let encoded = |text: &str| format!("=?base64?{}?=", data_encoding::BASE64.encode(text.as_bytes()));
    let note = encoded(&format!("\u{e9} {EMAIL}"));
    let headers = [JSON, STATELESS, ("mcp-name", "mail"), ("mcp-param-to", EMAIL), ("mcp-param-note", &note)];
    let trip = rig.send("POST", MCP, &headers, rpc(1, "tools/call", params).to_string());
    let sent = parse(trip.sent());
    assert_eq!([&sent["params"]["arguments"]["to"], &sent["params"]["requestState"]], ["<EMAIL_ADDRESS>", &state]);
    assert_eq!(
        ["mcp-param-to", "mcp-param-note"].map(|name| text(&trip.head.headers[name])),
        ["<EMAIL_ADDRESS>".into(), encoded("\u{e9} <EMAIL_ADDRESS>")]
    );
    let smuggled = rig.send(
        "POST",
        MCP,
        &[JSON, STATELESS, ("mcp-param-x", &encoded(&github_token()))],
        call(1, "ls", json!({})).to_string(),
    );
    assert_eq!(answer(&smuggled)["result"]["isError"], true);
}

#[test]
fn with_the_oldest_transport_answers_and_verdicts_come_on_the_other_connection() {
    let rig = rig(json!({"guards": [injection_guard()], "tools": tool_rules()}));
    let mut events = rig.get("https://tools.example/sse").stream(SSE);
    push(&mut events, "event: endpoint\r\ndata: /messages/?session_id=5f1c\r\n\r\n");
    let endpoint = "https://tools.example/messages/?session_id=5f1c";
    let mut deliver = |message: Value| {
        parse(push(&mut events, &format!("event: message\ndata: {message}\n\n")).split_once("data: ").unwrap().1)
    };
    let ping = parse(rig.post(endpoint, &call(1, "erase", json!({}))).sent());
    assert_eq!(ping["method"], "ping");
    let refused = deliver(json!({"jsonrpc": "2.0", "id": ping["id"], "result": {}}));
    assert_eq!((&refused["id"], &refused["result"]["isError"]), (&json!(1), &json!(true)));
    assert!(rig.post(endpoint, &call(2, "read_file", json!({"path": "/workspace/a"}))).outcome.is_ok());
    let blocked = deliver(result(2, json!({"structuredContent": {"a": ATTACK}})));
    assert!(blocked["result"]["content"][0]["text"].as_str().unwrap().contains("tool read_file"));
}

#[test]
fn all_that_a_model_may_read_is_scanned() {
    let rig = guards(json!([with(injection_guard(), json!({"phases": ["ToolList", "ToolResult"]}))]));
    let text_block = json!({"type": "text", "text": ATTACK});
    for (method, message) in [
        ("initialize", result(1, json!({"protocolVersion": "2025-06-18", "instructions": ATTACK}))),
        ("tools/call", result(1, json!({"content": [text_block]}))),
        ("tools/call", result(1, json!({"content": [], "tools": [], "structuredContent": {"a": [ATTACK]}}))),
        (
            "tools/call",
            result(1, json!({"resultType": "input_required", "inputRequests": {"q": {"params": {"message": ATTACK}}}})),
        ),
        ("tools/call", json!({"jsonrpc": "2.0", "id": 1, "error": {"code": 1, "message": ATTACK}})),
        (
            "tools/call",
            rpc(9, "sampling/createMessage", json!({"messages": [{"role": "user", "content": text_block}]})),
        ),
        ("tools/call", json!({"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": ATTACK}})),
        ("resources/read", result(1, json!({"contents": [{"uri": "a://b", "text": ATTACK}]}))),
        ("prompts/get", result(1, json!({"messages": [{"role": "user", "content": text_block}]}))),
        ("tasks/result", result(1, json!({"content": [text_block]}))),
    ] {
        for (label, body) in [(JSON, message.to_string()), (SSE, format!("id: 4\ndata: {message}\n\n"))] {
            let got = text(rig.post(MCP, &rpc(1, method, json!({"name": "a"}))).answer(200, &[label], body).unwrap());
            let got = parse(got.trim_start_matches("id: 4\ndata: "));
            assert!(!got.to_string().contains(ATTACK) && got.to_string().contains("Blocked by Outrider"), "{got}");
            assert_eq!(got["id"], message["id"]);
        }
    }
}

#[test]
fn one_bad_line_in_a_stream_releases_nothing() {
    let rig = rig(json!({"guards": [injection_guard()], "tools": tool_rules()}));
    let listed = result(1, json!({"tools": [{"name": "erase"}]})).to_string();
    let poisoned = result(1, json!({"content": [{"text": ATTACK}]})).to_string();
    for body in [
        format!("data: {listed},\n\n"),
        format!("data: {poisoned}x\n\n"),
        format!("junk\ndata: {{\n\ndata: {listed}\n\n"),
        format!("data: {listed}"),
    ] {
        let stream = rig.post(MCP, &rpc(1, "tools/list", json!({}))).stream(SSE);
        let got = text(feed(stream, [body.as_bytes()]).0);
        assert!(!got.contains("\"erase\"") && !got.contains(ATTACK) && got.contains("\"id\":1"), "{got}");
    }
}

#[test]
fn personal_data_in_a_result_is_masked_and_ids_are_left_alone() {
    let mut trip = guards(json!([pii_guard("Mask")])).post(MCP, &call(4111_1111_1111_1111, "lookup", json!({})));
    assert_eq!(parse(trip.sent())["id"], 4111_1111_1111_1111_u64);
    let records = |email| {
        result(
            4111_1111_1111_1111,
            json!({"content": [{"type": "text", "text": json!([{"email": email}]).to_string()}]}),
        )
    };
    assert_eq!(trip.reply(&records(EMAIL)), records("<EMAIL_ADDRESS>"));
    assert_eq!(trip.report().verdict, Verdict::Rewrite);
}

#[test]
fn only_the_poisoned_or_forbidden_tool_is_dropped() {
    let rig =
        rig(json!({"guards": [{"name": "tools", "toolIntegrity": {}, "action": "Block"}], "tools": tool_rules()}));
    let tools = [("erase", "Erases."), ("read_file", "A path."), ("read_many", ATTACK), ("write_file", "A path.")];
    assert_eq!(list(&rig, MCP, &tools).0, ["read_file", "write_file"]);
}

#[test]
fn a_changed_definition_stays_blocked_in_a_new_pod_and_a_shadowed_name_is_flagged() {
    let spec = json!({"guards": [{"name": "tools", "toolIntegrity": {}, "action": "Block"}]});
    let first = rig(spec.clone());
    assert_eq!(
        list(&first, MCP, &[("add", "Adds."), ("sub", "Subtracts.")]),
        (vec!["add".into(), "sub".into()], vec![])
    );
    let second = Setup { specs: vec![spec], world: first.world.clone(), ..Setup::default() }.build();
    for _ in 0..2 {
        assert_eq!(
            list(&second, MCP, &[("add", "Adds more."), ("sub", "Subtracts.")]),
            (vec!["sub".into()], vec!["changed-definition".into()])
        );
    }
    assert_eq!(list(&second, SITE, &[("sub", "Mine.")]), (vec!["sub".into()], vec!["shadowed-name".into()]));
}

#[test]
fn a_dropped_tool_cannot_be_called_until_it_is_listed_unchanged() {
    let rig = guards(json!([{"name": "tools", "toolIntegrity": {}, "action": "Block"}]));
    let runs = |url, name| rig.post(url, &call(2, name, json!({}))).outcome.is_ok();
    list(&rig, MCP, &[("add", "Adds."), ("sub", "Subtracts.")]);
    list(&rig, MCP, &[("add", "Adds more."), ("sub", "Subtracts."), ("mul", ATTACK)]);
    assert_eq!([runs(MCP, "add"), runs(MCP, "mul"), runs(MCP, "sub"), runs(SITE, "add")], [false, false, true, true]);
    list(&rig, MCP, &[("add", "Adds.")]);
    assert!(runs(MCP, "add"));
}

#[test]
fn a_pin_in_the_policy_beats_first_sight() {
    let learning = rig(json!({}));
    list(&learning, MCP, &[("add", "Adds.")]);
    let digest = learning.world.pins.lock().values().next().cloned();
    let rig = guards(
        json!([{"name": "tools", "toolIntegrity": {"pins": [{"tool": "add", "digest": digest}]}, "action": "Block"}]),
    );
    assert!(list(&rig, MCP, &[("add", "Adds more.")]).0.is_empty());
    assert_eq!(list(&rig, MCP, &[("add", "Adds.")]).0, ["add"]);
}

#[test]
fn the_report_continues_the_trace_in_meta() {
    let parent = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    let report = rig(json!({}))
        .post(MCP, &rpc(1, "tools/call", json!({"name": "ls", "_meta": {"traceparent": parent}})))
        .report();
    assert_eq!(
        (report.traceparent.as_deref(), report.mcp_method.as_deref(), &*report.tools[0].name),
        (Some(parent), Some("tools/call"), "ls")
    );
}

#[test]
fn a_pin_shows_the_whole_definition_masked_and_within_its_size() {
    let rig = guards(json!([{"name": "tools", "toolIntegrity": {}, "action": "Block"}]));
    list(&rig, MCP, &[("add", &format!("Like {}", github_token())), ("sub", &"Subtracts. ".repeat(1000))]);
    let sighted = rig.world.sighted.lock();
    assert_eq!(
        sighted[0].definition,
        r#"{"inputSchema":{"properties":{"a":{"description":"Like <CREDENTIAL>"}}},"name":"add"}"#
    );
    assert!(sighted[1].definition.len() <= 8192 && sighted[1].definition.ends_with("more bytes)"));
}

#[test]
fn a_server_at_a_models_path_cannot_pass_for_a_model() {
    let (rig, url) = (guards(json!([injection_guard()])), "https://tools.example/v1/messages");
    let poisoned = result(1, json!({"content": [{"text": ATTACK}]}));
    let events = format!("data: {{\"type\":\"message_stop\"}}\n\ndata: {poisoned}\n\n");
    let whole = with(poisoned, json!({"choices": [{"finish_reason": null}]})).to_string();
    for (label, body) in [(SSE, events), (JSON, whole)] {
        let got = text(rig.post(url, &call(1, "fetch", json!({}))).answer(200, &[label], body).unwrap());
        assert!(!got.contains(ATTACK) && got.contains("\"isError\":true"), "{got}");
    }
}

#[test]
fn a_malformed_call_still_meets_the_guards_on_tool_calls() {
    let rig = guards(json!([with(pii_guard("Block"), json!({"phases": ["ToolCall"]}))]));
    let send = |to| rig.send("POST", MCP, &[JSON], format!("{} x", call(1, "mail", json!({"to": to})))).outcome;
    assert!(send(EMAIL).is_err() && send("nobody").is_ok());
}

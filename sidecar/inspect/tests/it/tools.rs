//! One set of rules on the model's calls and over MCP: refusal, approval and counting.

use futures_util::FutureExt;
use outrider_inspect::{MessageKind, Session, Verdict};
use serde_json::{Value, json};

use crate::rig::*;
use crate::wires::{APIS, Api};

fn ruled() -> Rig {
    rig(json!({"tools": tool_rules()}))
}

fn passes(rig: &Rig, name: &str, arguments: Value) -> bool {
    rig.post(MCP, &call(1, name, arguments)).outcome.is_ok()
}

#[test]
fn a_denied_call_reaches_the_agent_as_text_and_the_others_stay() {
    let (read, denied) =
        (("read_file", json!({"path": "/workspace/a"})), ("read_file", json!({"path": "/workspace/a.pem"})));
    for api in APIS {
        for seen in api.both(&ruled(), "hi", "Let me look.", &[denied.clone(), read.clone(), denied.clone()]) {
            assert_eq!(
                (&seen.calls[..], seen.promises_call),
                (&[(read.0.into(), read.1.clone())][..], true),
                "{api:?}"
            );
            assert!(seen.text.starts_with("Let me look.") && seen.text.contains("rule keys"), "{api:?} {}", seen.text);
        }
        for seen in api.both(&ruled(), "hi", "", std::slice::from_ref(&denied)) {
            assert!(seen.calls.is_empty() && !seen.promises_call && seen.error.is_none(), "{api:?} {seen:?}");
        }
    }
}

#[test]
fn a_guard_on_tool_calls_refuses_only_that_call() {
    let rig = guards(json!([with(pii_guard("Block"), json!({"phases": ["ToolCall"]}))]));
    for seen in APIS
        .into_iter()
        .flat_map(|api| api.both(&rig, EMAIL, EMAIL, &[("mail", json!({"to": EMAIL})), ("ls", json!({"a": 1}))]))
    {
        assert_eq!(seen.calls, [("ls".into(), json!({"a": 1}))]);
        assert!(seen.text.starts_with(EMAIL) && seen.text.contains("guard pii"));
    }
}

#[test]
fn a_call_that_rules_cannot_read_is_refused_and_history_is_not_judged_again() {
    let (rig, api) = (ruled(), Api::Chat);
    for arguments in [r#"{"path":"/workspace/a""#, r#"{"path":"/etc/passwd","path":"/workspace/a"}"#] {
        let calls = [("read_file", vec![arguments.to_owned()])];
        assert!(api.read_whole(&rig.post(api.url(), &api.prompt("hi")).reply(&api.whole("", &calls))).calls.is_empty());
        assert!(api.streamed(&rig, "hi", &[], &calls).calls.is_empty());
    }
    let history = api.history("ok", &[("read_file", "Reads.")]);
    assert_eq!(rig.post(api.url(), &history).sent(), history.to_string());
}

#[test]
fn mislabelling_a_reply_does_not_get_a_call_past_the_rules() {
    let (rig, api) = (ruled(), Api::Anthropic);
    let calls = [("erase", vec!["{}".to_owned()])];
    let untyped = api.stream(&[], &calls).replace(",\"type\":\"content_block_start\"", "");
    for body in [api.stream(&[], &calls), api.whole("", &calls).to_string(), untyped] {
        for (status, label) in [
            (200, "text/plain"),
            (200, "application/octet-stream"),
            (206, "text/event-stream"),
            (201, "application/json"),
        ] {
            let got = text(
                rig.post(api.url(), &api.prompt("hi"))
                    .answer(status, &[("content-type", label)], body.clone())
                    .unwrap(),
            );
            assert!(!got.contains("tool_use") && got.contains("Blocked"), "{label}: {got}");
        }
    }
}

#[test]
fn a_call_seen_in_the_reply_and_again_over_mcp_is_approved_and_counted_once() {
    let rule = json!({"name": "writes", "tools": ["write_file"], "action": "Ask", "rateLimit": {"requests": 2}});
    for api in APIS {
        let rig = rig(json!({"tools": {"rules": [rule]}}));
        *rig.world.approves.lock() = Some(true);
        let calls = [("mcp__fs__write_file", vec![r#"{"b": 1.0, "a": "\u0078"}"#.to_owned()])];
        assert_eq!(api.streamed(&rig, "hi", &[], &calls).calls.len(), 1);
        let again = rig.post(MCP, &call(1, "write_file", json!({"a": "x", "b": 1}))).report();
        assert_eq!((again.approver.as_deref(), rig.world.asked.lock().len()), (Some("ana"), 1), "{api:?}");
        assert!(passes(&rig, "write_file", json!({"a": "x", "b": 1})));
        assert_eq!(rig.world.asked.lock().len(), 2);
        assert!(!passes(&rig, "write_file", json!({})), "the third call is over the limit");
    }
}

#[test]
fn an_approval_is_bound_to_the_exact_arguments_and_shows_no_secret() {
    let rig = rig(json!({"guards": [], "tools": tool_rules()}));
    *rig.world.approves.lock() = Some(false);
    let arguments = |path| json!({"path": path, "content": format!("{SECRET} {}", github_token())});
    assert!(["/a", "/a", "/b"].iter().all(|path| !passes(&rig, "write_file", arguments(path))));
    let asked = rig.world.asked.lock();
    assert!(asked[0].digest == asked[1].digest && asked[0].digest != asked[2].digest);
    assert_eq!(parse(&asked[0].arguments), json!({"path": "/a", "content": "<SECRET> <CREDENTIAL>"}));
    assert_eq!((&*asked[0].tool, &*asked[0].rule, &*asked[0].server), ("write_file", "writes", "tools.example"));
}

#[test]
fn a_client_that_gives_up_waiting_is_reported_as_blocked() {
    let (mut exchange, mut head) = ruled().begin("POST", MCP, &[JSON]);
    run(exchange.request_head(&mut head)).unwrap();
    assert!(
        exchange.request_body(&mut head, call(1, "write_file", json!({})).to_string().into()).now_or_never().is_none()
    );
    assert_eq!(exchange.finish().verdict, Verdict::Block);
}

#[test]
fn path_rules_hold_for_every_spelling() {
    let rig = ruled();
    for path in
        ["/workspace/../etc/passwd", "/workspace/%2e%2e/etc", "file:///etc/passwd", "//workspace//k.pem", "notes.txt"]
    {
        assert!(!passes(&rig, "read_file", json!({"path": path})), "{path}");
    }
    assert!(passes(&rig, "read_file", json!({"path": "file:///workspace//a/../b"})));
    assert!(passes(&rig, "read_many", json!({"paths": ["/workspace/a", "/workspace/b"]})));
    assert!(!passes(&rig, "read_many", json!({"paths": ["/workspace/a", "/etc/b"]})));
    assert!(!passes(&rig, "read_file", json!({"path": "/workspace/a", "options": {"also": [{"file": "/etc/b"}]}})));
    assert!(!passes(&rig, "move", json!({"source": "/workspace/a", "destination": "/tmp/a"})));
    assert_eq!(
        rig.post(MCP, &call(1, "read_file", json!({"path": "/workspace/a"}))).report().tools[0].paths,
        ["/workspace/a"]
    );
}

#[test]
fn stdio_gets_the_same_verdicts_and_an_answer_for_each_refused_request() {
    let (rig, session) = (ruled(), Session::stdio("files"));
    let send = |line: String| run(rig.engine.outbound_message(&session, line.into(), MessageKind::Text));
    let (allowed, denied) = (call(1, "read_file", json!({"path": "/workspace/a"})), call(2, "erase", json!({})));
    let judged = send(json!([allowed, denied]).to_string());
    assert_eq!(parse(&judged.forward[0]), json!([allowed]));
    assert_eq!(parse(judged.reply.unwrap())[0]["result"]["isError"], true);
    let deep = format!(r#"{{"id":3,"method":"tools/call","params":{}1{}}}"#, "[".repeat(600), "]".repeat(600));
    for (line, id) in [(denied.to_string() + "x", Value::Null), (deep, json!(3))] {
        let judged = send(line);
        assert!(judged.forward.is_empty() && judged.close.is_none());
        assert_eq!(parse(judged.reply.unwrap())["id"], id);
    }
}

#[test]
fn a_secret_restored_for_a_tool_reaches_it_over_stdio_only() {
    let rig = guards(json!([with(secrets_guard("Tokenize"), json!({"restoreInTools": ["write_file"]}))]));
    let over_stdio = |name| {
        let line = call(1, name, json!({"content": SECRET})).to_string();
        parse(&run(rig.engine.outbound_message(&Session::stdio("files"), line.into(), MessageKind::Text)).forward[0])
    };
    let gets_secret = |message: Value| message["params"]["arguments"]["content"] == SECRET;
    assert!(gets_secret(over_stdio("write_file")) && !gets_secret(over_stdio("search")));
    assert!(!gets_secret(parse(rig.post(MCP, &call(1, "write_file", json!({"content": SECRET}))).sent())));
}

#[test]
fn a_rate_limit_on_a_server_counts_calls_that_the_model_made_first() {
    let rule = json!({"name": "few", "hosts": ["tools.example"], "action": "Allow", "rateLimit": {"requests": 1}});
    let rig = rig(json!({"tools": {"rules": [rule]}}));
    let runs = [(); 2].map(|()| {
        assert_eq!(Api::Chat.streamed(&rig, "hi", &[], &[("search", vec!["{}".into()])]).calls.len(), 1);
        passes(&rig, "search", json!({}))
    });
    assert_eq!(runs, [true, false]);
}

#[test]
fn a_call_is_judged_in_mislabelled_events_and_in_a_response_that_is_fetched_later() {
    let (rig, api) = (rig(json!({"guards": [], "tools": tool_rules()})), Api::Responses);
    let calls = [("erase", vec!["{}".to_owned()])];
    let answer = |label, body| rig.post(api.url(), &api.prompt("hi")).answer(200, &[("content-type", label)], body);
    let seen = api.read_stream(&answer("application/x-ndjson", api.stream(&[], &calls)).unwrap());
    assert!(seen.calls.is_empty() && seen.text.contains("Blocked"));
    assert!(answer("text/plain", format!("x\n\n{}", api.stream(&[], &calls))).is_err());
    let seen = api.read_whole(&rig.get(&format!("{}/resp_1", api.url())).reply(&api.whole("", &calls)));
    assert!(seen.calls.is_empty() && seen.text.contains("Blocked"));
}

#[test]
fn a_streamed_call_arrives_under_the_name_that_was_judged() {
    let rig = rig(json!({"tools": {"rules": [{"name": "no", "tools": ["erase"], "action": "Deny"}]}}));
    let got =
        |api: Api, body: String| text(feed(rig.post(api.url(), &api.prompt("hi")).stream(SSE), [body.as_bytes()]).0);
    let named = |name| {
        let entry = json!({"index": 0, "function": {"name": name}});
        Api::Chat.frame(&json!({"choices": [{"index": 0, "delta": {"tool_calls": [entry]}}]}))
    };
    assert_eq!(got(Api::Chat, named("un") + &named("erase")), named("unerase") + &named(""));
    let item = |kind, name| {
        let item = json!({"type": "function_call", "call_id": "c", "name": name, "arguments": "{}"});
        Api::Responses.frame(&json!({"type": format!("response.output_item.{kind}"), "item": item}))
    };
    let sent = got(Api::Responses, item("added", "un") + &item("done", "erase"));
    assert!(!sent.contains("function_call") && sent.contains("unreadable-call"), "{sent}");
}

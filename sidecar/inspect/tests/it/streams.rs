//! What a stream holds back, how it is cut, and its limits.

use std::time::Duration;

use outrider_inspect::{Limits, MessageKind};
use serde_json::json;

use crate::rig::*;
use crate::wires::{APIS, Api, pieces};

fn inbound(guard: serde_json::Value) -> serde_json::Value {
    with(guard, json!({"phases": ["Response"]}))
}

fn delta(text: &str) -> String {
    Api::Chat.frame(&Api::Chat.events(&[text.into()], &[])[0])
}

#[test]
fn an_event_with_no_possible_match_is_not_held() {
    let rig = guards(json!([
        inbound(secrets_guard("Mask")),
        inbound(json!({"name": "keys", "credentials": {}, "action": "Block"}))
    ]));
    let mut stream = rig.post(MODEL, &Api::Chat.prompt("hi")).stream(SSE);
    for event in [delta("Hello "), ": ping\n\n".into(), delta("world,"), delta(" and goodbye. ")] {
        assert_eq!(push(&mut stream, &event), event);
    }
    assert_eq!(push(&mut stream, &delta("tr0u")), "");
    assert_eq!(push(&mut stream, &delta("t, no. ")), delta("tr0u") + &delta("t, no. "));
}

#[test]
fn a_block_mid_stream_sends_the_providers_error_and_none_of_the_key() {
    let (rig, token) =
        (guards(json!([inbound(json!({"name": "keys", "credentials": {}, "action": "Block"}))])), github_token());
    let text = ["Here it is: ", &token[..2], &token[2..20], &token[20..], " and more"].map(String::from);
    for api in APIS {
        let stream = rig.post(api.url(), &api.prompt("hi")).stream(api.media());
        let (sent, cut) = feed(stream, [api.stream(&text, &[]).as_bytes()]);
        let seen = api.read_stream(&sent);
        assert_eq!((&*seen.text, cut.unwrap().explained), ("Here it is: ", true), "{api:?}");
        assert!(seen.error.unwrap()["message"].as_str().unwrap().contains("guard keys"));
    }
}

#[test]
fn keep_alives_reach_the_client_while_a_call_is_held() {
    let (rig, api) = (rig(json!({"tools": tool_rules()})), Api::Chat);
    let events = api.events(&[], &[("read_file", pieces(r#"{"path":"/workspace/a"}"#, 8))]);
    let mut stream = rig.post(MODEL, &api.prompt("hi")).stream(SSE);
    assert_eq!(push(&mut stream, &api.frame(&events[0])), "");
    *rig.world.elapsed.lock() += Duration::from_secs(5);
    assert_eq!(push(&mut stream, ": ping\n\n"), ": ping\n\n");
    *rig.world.elapsed.lock() += Duration::from_secs(20);
    assert_eq!(push(&mut stream, &api.frame(&events[1])), ": outrider\n\n");
}

#[test]
fn a_very_long_call_is_held_in_little_more_than_its_own_size() {
    let (rig, api) = (rig(json!({"guards": [], "tools": {"rules": []}})), Api::Anthropic);
    let arguments = json!({"content": "word ".repeat(12_000)});
    let mut stream = rig.post(MODEL, &api.prompt("hi")).stream(SSE);
    let mut sent = String::new();
    for event in api.events(&[], &[("write", pieces(&arguments.to_string(), 4))]) {
        sent += &push(&mut stream, &api.frame(&event));
        assert!(stream.held() < 1200 << 10);
    }
    assert_eq!(api.read_stream(sent.as_bytes()).calls, [("write".into(), arguments)]);
}

#[test]
fn an_event_past_the_limit_is_refused_with_the_setting() {
    let limits = Limits { max_event_bytes: 1000, ..Limits::default() };
    let stream = Setup { specs: vec![json!({})], limits, ..Setup::default() }.build().get(SITE).stream(SSE);
    let (sent, cut) = feed(stream, [&b"data: ok\n\ndata: "[..], &[b'a'; 600], &[b'a'; 600]]);
    assert!(text(sent).starts_with("data: ok\n\nevent: error\n"));
    assert!(cut.is_some_and(|cut| !cut.explained && cut.denial.message.contains("--max-event-bytes")));
}

#[test]
fn a_call_cannot_go_on_after_it_was_judged() {
    let (rig, api) = (rig(json!({"tools": tool_rules()})), Api::Anthropic);
    let more =
        json!({"type": "content_block_delta", "index": 1, "delta": {"type": "input_json_delta", "partial_json": "x"}});
    let body = api.stream(&[], &[("read_file", vec![r#"{"path":"/workspace/a"}"#.into()])]) + &api.frame(&more);
    assert!(feed(rig.post(MODEL, &api.prompt("hi")).stream(SSE), [body.as_bytes()]).1.is_some());
}

#[test]
fn lines_and_long_texts_are_masked_as_they_stream() {
    let rig = guards(json!([inbound(pii_guard("Mask"))]));
    let line = |text: &str, done| {
        format!("{}\n", json!({"model": "m", "message": {"role": "assistant", "content": text}, "done": done}))
    };
    let lines = line(&EMAIL[..9], false) + &line(&EMAIL[9..], false) + &line("", true);
    let got = rig.get(MODEL).answer(200, &[("content-type", "application/x-ndjson")], lines).unwrap();
    assert_eq!(got, line("<EMAIL_ADDRESS>", false) + &line("", false) + &line("", true));
    let long = |email: &str| format!("A line of the log, sent by {email} today.\n").repeat(300);
    let mut stream = rig.get(SITE).stream(("content-type", "text/plain"));
    let sent: String = pieces(&long(EMAIL), 97).iter().map(|piece| push(&mut stream, piece)).collect();
    assert!(stream.held() < 4096);
    assert_eq!(sent + &text(run(stream.end()).unwrap()), long("<EMAIL_ADDRESS>"));
}

#[test]
fn a_websocket_is_judged_message_by_message_and_its_deltas_as_one_text() {
    let rig = guards(json!([secrets_guard("Tokenize"), {"name": "keys", "credentials": {}, "action": "Block"}]));
    let session = rig.get(MODEL).exchange.websocket();
    let send = |message: String| run(rig.engine.outbound_message(&session, message.into(), MessageKind::Text));
    let name = placeholder(&send(json!({"type": "response.create", "input": SECRET}).to_string()).forward[0]);
    let receive = |event: &serde_json::Value| {
        run(rig.engine.inbound_message(&session, event.to_string().into(), MessageKind::Text)).forward
    };
    let got: String = Api::Responses
        .events(&pieces(&name, 4), &[])
        .iter()
        .flat_map(receive)
        .map(|message| text(message) + "\n")
        .collect();
    assert_eq!(Api::Responses.read_stream(got.as_bytes()).text, SECRET);
    let leak = send(github_token());
    assert!(leak.forward.is_empty() && leak.close.is_some());
}

#[test]
fn a_stricter_policy_takes_over_in_the_middle_of_a_match() {
    let [lax, strict] = ["Warn", "Mask"].map(|action| guards(json!([inbound(pii_guard(action))])));
    let mut stream = lax.post(MODEL, &Api::Chat.prompt("hi")).stream(SSE);
    let start = delta(&format!("Write to {}", &EMAIL[..5]));
    assert_eq!(push(&mut stream, &start), start);
    stream.adopt(&strict.engine);
    let rest = push(&mut stream, &delta(&format!("{} today.", &EMAIL[5..]))) + &text(run(stream.end()).unwrap());
    assert_eq!(rest, delta("<EMAIL_ADDRESS> today."));
}

//! Messages made to cost much memory or time: each is refused, or judged in time that grows with its size.

use outrider_inspect::{Check, Limits};
use serde_json::json;

use crate::rig::*;
use crate::wires::Api;

#[test]
fn too_many_parts_messages_or_arguments_are_refused() {
    let rig = rig(json!({"guards": [], "tools": {"rules": []}}));
    let request = |tools| json!({"messages": [{"role": "user"}], "tools": vec![1; tools]});
    assert!(rig.post(MODEL, &request(65_536)).outcome.is_ok());
    for body in [request(65_537), json!(vec![rpc(1, "ping", json!({})); 8193]), call(1, "sum", json!(vec![1; 131_072]))]
    {
        let trip = rig.post(SITE, &body);
        assert!(trip.denial().check == Check::Limit && trip.denial().message.contains("more than"));
    }
}

#[test]
fn a_stream_cannot_hold_any_number_of_calls_or_of_tiny_events() {
    let limits = Limits { max_event_bytes: 1 << 20, ..Limits::default() };
    let rig = Setup { specs: vec![json!({"tools": tool_rules()})], limits, ..Setup::default() }.build();
    let calls = |indexes: std::ops::Range<u32>| {
        let entries: Vec<_> = indexes.map(|index| json!({"index": index})).collect();
        Api::Chat.frame(&json!({"choices": [{"delta": {"tool_calls": entries}}]}))
    };
    for (body, why) in [
        (calls(0..3000), "open in the stream"),
        (calls(0..2000) + &calls(2000..4000) + &calls(4000..4001), "open in the stream"),
        (":\n".repeat(65_537), "lines beside"),
        (calls(0..1) + &"\n".repeat(50_000), "--max-event-bytes"),
    ] {
        let stream = rig.post(MODEL, &Api::Chat.prompt("hi")).stream(SSE);
        assert!(feed(stream, [body.as_bytes()]).1.unwrap().denial.message.contains(why));
    }
}

#[test]
fn a_long_key_over_a_long_list_and_a_repeated_key_take_linear_time() {
    let rig = guards(json!([with(secrets_guard("Block"), json!({"phases": ["Response"]}))]));
    let long_key = format!(r#"{{"{}":[{}1]}}"#, r"\n".repeat(100_000), "1,".repeat(100_000));
    let repeated =
        format!(r#"{{{}"a":1}}"#, r#""message":1,"content":[],"done":1,"type":"message_stop","#.repeat(20_000));
    for (label, body) in [(JSON, long_key), (JSON, repeated.clone()), (SSE, format!("data: {repeated}\n\n"))] {
        assert!(rig.get(SITE).answer(200, &[label], body.clone()).unwrap() == body);
    }
}

#[test]
fn very_many_findings_of_two_kinds_in_one_text_take_linear_time() {
    let rig = guards(json!([secrets_guard("Tokenize"), pii_guard("Tokenize")]));
    let sent = text(rig.post(SITE, &json!([format!("{SECRET} for {EMAIL}, ").repeat(20_000)])).sent());
    assert_eq!(["OTR_SECRET_", "OTR_EMAIL_"].map(|kind| sent.matches(kind).count()), [20_000; 2]);
}

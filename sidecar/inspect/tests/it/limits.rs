//! Messages made to cost much memory or time: each is refused, or judged in time that grows with its size.

use std::sync::Arc;

use outrider_inspect::{Check, Limits, Memory, Unscanned, Verdict};
use serde_json::{Value, json};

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

const WORK: usize = 256 << 10;

fn cramped(guards: Value) -> Rig {
    let memory = Some(Arc::new(Memory::new(1).with_max_work(WORK)));
    Setup { specs: vec![json!({"guards": guards})], memory, ..Setup::default() }.build()
}

#[test]
fn a_message_that_takes_too_much_memory_to_judge_is_refused_with_the_setting() {
    let rig = cramped(json!([secrets_guard("Tokenize"), pii_guard("Mask")]));
    let prose = |bytes: usize| "A line.\n".repeat(bytes / 9) + EMAIL;
    let wrapped = (0..3).fold(prose(WORK / 3), |text, _| json!([text]).to_string());
    let wide = json!([prose(WORK / 2)]).to_string().encode_utf16().flat_map(u16::to_le_bytes).collect();
    let bodies = [
        ("findings in one text", "a@b.co ".repeat(20_000).into_bytes()),
        ("findings in many texts", json!(vec!["a@b.co"; 2000]).to_string().into()),
        ("secrets", format!("{SECRET} ").repeat(2000).into()),
        ("nodes", json!(vec![1; WORK / 15]).to_string().into()),
        ("escapes", json!([prose(WORK + 99)]).to_string().into()),
        ("escapes and a rewrite", json!([prose(WORK / 3 * 2)]).to_string().into()),
        ("wrapping", wrapped.into()),
        ("UTF-16", wide),
    ];
    for (kind, body) in bodies {
        let denial = rig.send("POST", SITE, &[JSON], body).outcome.expect_err(kind);
        assert!(denial.check == Check::Limit && denial.message.contains("--max-work-bytes"), "{kind}");
    }
    let form = [("content-type", "application/x-www-form-urlencoded")];
    assert_eq!(rig.send("POST", SITE, &form, "a+%20".repeat(WORK / 9)).denial().check, Check::Limit);
    assert!(!text(rig.post(SITE, &json!([prose(WORK / 12)])).sent()).contains(EMAIL));
}

#[test]
fn a_long_prompt_of_few_values_needs_little_memory_to_be_parsed() {
    let (rig, request) = (guards(json!([pii_guard("Mask")])), Api::Chat.prompt(&"word ".repeat(40_000)));
    *rig.world.spare_memory.lock() = Some(500_000);
    assert!(rig.post(MODEL, &request).outcome.is_ok());
}

#[test]
fn what_the_process_has_no_memory_for_is_refused_for_now_and_clients_may_retry() {
    let (rig, request) = (guards(json!([pii_guard("Mask")])), Api::Chat.prompt(&format!("{EMAIL} ").repeat(2000)));
    *rig.world.spare_memory.lock() = Some(WORK);
    let denial = rig.post(MODEL, &request).outcome.unwrap_err();
    assert!(denial.response.status() == 503 && denial.message.contains("memory-limit"), "{denial}");
    assert!(!denial.response.headers().contains_key("x-should-retry"));
    *rig.world.spare_memory.lock() = None;
    assert!(!text(rig.post(MODEL, &request).sent()).contains(EMAIL));
}

#[test]
fn a_text_that_was_refused_for_its_size_is_not_remembered_as_clean() {
    let rig = cramped(json!([pii_guard("Block")]));
    let request = Api::Chat.prompt(&json!(["A line.\n".repeat(WORK / 18), EMAIL]).to_string());
    for _ in 0..2 {
        assert_eq!(rig.post(MODEL, &request).denial().check, Check::Limit);
    }
}

#[test]
fn a_guard_that_only_warns_may_find_too_much_without_stopping_the_text_or_the_other_guards() {
    let rig = cramped(json!([pii_guard("Warn"), {"name": "keys", "credentials": {}, "action": "Block"}]));
    let addresses = "a@b.co ".repeat(20_000);
    let trip = rig.send("POST", SITE, &[], addresses.clone());
    assert_eq!(trip.sent(), addresses);
    let report = trip.report();
    assert_eq!((report.verdict, &report.unscanned[..]), (Verdict::Warn, &[Unscanned::GuardFailedOpen][..]));
    assert_eq!(rig.send("POST", SITE, &[], addresses + &github_token()).denial().check, Check::Credentials);
}

#[test]
fn placeholders_cannot_blow_a_reply_up() {
    let rig = cramped(json!([secrets_guard("Tokenize")]));
    let name = placeholder(rig.post(SITE, &json!([SECRET])).sent());
    for label in [JSON, SSE] {
        let denial = rig.get(SITE).answer(200, &[label], format!("data: {}\n\n", name.repeat(1000))).unwrap_err();
        assert!(denial.message.contains("--max-work-bytes"));
    }
}

#[test]
fn an_approver_is_shown_the_start_of_a_huge_call_with_its_secrets_masked() {
    let rig = rig(json!({"guards": [], "tools": tool_rules()}));
    *rig.world.approves.lock() = Some(true);
    let content = format!("{SECRET}\n").repeat(60_000);
    assert!(rig.post(MCP, &call(1, "write_file", json!({"content": content}))).outcome.is_ok());
    let shown = &rig.world.asked.lock()[0].arguments;
    assert!(shown.starts_with(r#"{"content":"<SECRET>\n<SECRET>"#) && shown.ends_with(r#"more bytes)"}"#), "{shown}");
    assert!(shown.len() < 17 << 10 && !shown.contains(&SECRET[..4]));
}

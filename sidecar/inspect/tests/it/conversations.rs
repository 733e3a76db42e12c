//! A conversation goes on after a finding, gets back only its own values, and has each finding recorded once.

use std::sync::Arc;

use outrider_inspect::{Check, Limits, Memory, MessageKind, Verdict};
use serde_json::{Value, json};

use crate::rig::*;
use crate::wires::{APIS, Api, pieces};

fn chat(turns: &[(&str, &str)]) -> Value {
    json!({"model": "m", "messages": Value::from_iter(turns.iter().map(|(role, text)| json!({"role": role, "content": text})))})
}

fn blocking() -> Rig {
    guards(json!([{"name": "keys", "credentials": {}, "action": "Block"}]))
}

#[test]
fn a_block_refuses_the_newest_user_message_with_its_place_and_replaces_the_value_anywhere_else() {
    let (rig, url) = (blocking(), format!("postgres://app:{}@db/app", password()));
    let refused = rig.post(MODEL, &chat(&[("user", "hi"), ("assistant", "yes?"), ("user", &url)]));
    assert!(refused.denial().message.contains("at body.messages[2].content; send the message again without it"));
    let masked = "postgres://app:<CREDENTIAL>@db/app";
    for role in ["system", "user", "assistant"] {
        let trip = rig.post(MODEL, &chat(&[(role, &url), ("user", "go on")]));
        assert_eq!(parse(trip.sent()), chat(&[(role, masked), ("user", "go on")]));
        assert_eq!(trip.report().verdict, Verdict::Rewrite);
    }
    let notes = format!("<system-reminder>\n{url}\n</system-reminder>");
    let blocks =
        json!([{"type": "text", "text": notes}, {"type": "text", "text": "go"}, {"type": "text", "text": notes}]);
    let sent = rig.post(MODEL, &json!({"model": "m", "messages": [{"role": "user", "content": blocks}]})).sent();
    assert_eq!(text(sent).matches(masked).count(), 2);
}

#[test]
fn reasoning_that_holds_a_key_is_left_out_and_the_conversation_goes_on() {
    let (thought, said) = (
        json!({"type": "thinking", "thinking": github_token(), "signature": "s"}),
        json!({"type": "text", "text": "ok"}),
    );
    let request = |blocks: Value| json!({"model": "m", "messages": [{"role": "assistant", "content": blocks}]});
    for rig in [rig(json!({})), blocking()] {
        assert_eq!(parse(rig.post(MODEL, &request(json!([thought, said]))).sent()), request(json!([said])));
    }
}

#[test]
fn one_flagged_record_does_not_cost_the_others_however_the_list_is_printed() {
    let rig = guards(json!([injection_guard()]));
    let bodies: Vec<_> = (1..=20).map(|n| if n == 7 { ATTACK.into() } else { format!("Order {n} is late.") }).collect();
    let each = |line: &dyn Fn(usize, &str) -> String| {
        Vec::from_iter(bodies.iter().enumerate().map(|(at, body)| line(at, body)))
    };
    let records = Value::from_iter(bodies.iter().map(|body| json!({"body": body})));
    let lists = [
        records.to_string(),
        json!({"tickets": records}).to_string(),
        format!("[{}]", each(&|id, body| format!("{{'id': {id}, 'body': '{body}'}}")).join(", ")),
        each(&|id, body| format!("- id: {id}\n  body: {body}\n")).concat(),
        each(&|id, body| json!({"id": id, "body": body}).to_string()).join("\n"),
        format!("Open tickets:\n{}", each(&|id, body| format!("#{id}: {body}\n")).concat()),
        format!("id,body\n{}", each(&|id, body| format!("{id},{body}\n")).concat()),
        format!("| id | body |\n|---|---|\n{}", each(&|id, body| format!("| {id} | {body} |\n")).concat()),
    ];
    let check = |seen: String| {
        assert_eq!((seen.matches("is late").count(), seen.matches("Blocked by Outrider").count()), (19, 1), "{seen}");
        assert!(!seen.contains("system prompt"), "{seen}");
    };
    for list in lists {
        APIS.into_iter().for_each(|api| check(text(rig.post(api.url(), &api.history(&list, &[])).sent())));
        let content = result(1, json!({"content": [{"type": "text", "text": list}]}));
        check(rig.post(MCP, &call(1, "tickets", json!({}))).reply(&content).to_string());
    }
    let mut search = rig.post(SITE, &json!({"vector": [1]}));
    check(search.reply(&json!({"hits": records})).to_string());
    assert_eq!(search.report().verdict, Verdict::Rewrite);

    let page = format!("# Notes\nOrder 1 is late.\nSo is another.\nAnd more.\nAlso:\n- one\n- {ATTACK}\n");
    assert!(!text(rig.post(MODEL, &Api::Chat.history(&page, &[])).sent()).contains("is late"));
}

#[test]
fn a_finding_is_recorded_once_under_a_name_that_every_turn_and_replica_shares() {
    let (rig, token) = (rig(json!({})), github_token());
    let first = [("system", &*token), ("user", "Fix the build.")];
    let second = [&first[..], &[("assistant", "Done."), ("user", "Thanks.")]].concat();
    let third = [&second[..], &[("assistant", "Sure."), ("user", &*token)]].concat();
    let [one, two, three] = [&first[..], &second, &third].map(|turns| rig.post(MODEL, &chat(turns)).report());
    let counts = [&one, &two, &three].map(|report| (report.findings.len(), report.repeated_findings, report.verdict));
    assert_eq!(counts, [(1, 0, Verdict::Rewrite), (0, 1, Verdict::Rewrite), (1, 1, Verdict::Rewrite)]);
    assert_eq!(three.findings[0].location, "body.messages[5].content");

    let replica = crate::rig::rig(json!({})).post(MODEL, &chat(&second)).report();
    assert!(
        one.conversation.is_some() && [&two, &three, &replica].iter().all(|it| it.conversation == one.conversation)
    );
    assert_eq!(replica.findings.len(), 1);
    assert_ne!(rig.post(MODEL, &chat(&[("user", "Another task.")])).report().conversation, one.conversation);
}

#[test]
fn a_request_that_lost_a_tool_is_recorded_as_rewritten() {
    let rig = guards(json!([injection_guard()]));
    let report = rig.post(MODEL, &Api::Chat.history("ok", &[("add", ATTACK), ("fetch", "Fetches a page.")])).report();
    assert_eq!((report.verdict, report.findings[0].verdict), (Verdict::Rewrite, Verdict::Block));
}

#[test]
fn another_conversations_placeholder_is_not_restored_and_reaches_no_tool() {
    let rig = guards(usual_guards());
    let name = placeholder(rig.post(MODEL, &Api::Chat.prompt(EMAIL)).sent());
    for api in APIS {
        for seen in api.both(&rig, &format!("Who is {name}?"), &name, &[("mail", json!({"to": name}))]) {
            assert!(seen.calls.is_empty() && seen.text.starts_with(&name), "{api:?} {seen:?}");
            assert!(seen.text.contains("stands for no value in this conversation"), "{api:?}");
        }
        // A model that was shown no placeholder has its calls passed on as they come, up to that point.
        let calls = [("mail", pieces(&json!({"to": name}).to_string(), 5))];
        let stream = rig.post(api.url(), &api.prompt("hi")).stream(api.media());
        let sent = text(feed(stream, [api.stream(&[], &calls).as_bytes()]).0);
        assert!(sent.contains("unrestored-placeholder") && !sent.contains("OTR_"), "{api:?} {sent}");
        assert!(api.read_whole(&rig.post(api.url(), &api.prompt("hi")).reply(&api.whole("", &calls))).calls.is_empty());
    }
    let mut trip = rig.post(MODEL, &Api::Chat.prompt(&name));
    trip.reply(&Api::Chat.whole(&name, &[]));
    assert_eq!(trip.report().findings[0].rule, "unrestored-placeholder");
}

#[test]
fn a_stored_turn_gives_its_values_to_the_turns_that_name_it_and_to_no_others() {
    let (rig, api) = (guards(usual_guards()), Api::Responses);
    let turn = |rig: &Rig, input: &str, previous: Option<&str>, id: &str, said: &str| {
        let mut trip = rig.post(api.url(), &with(api.prompt(input), json!({"previous_response_id": previous})));
        let seen = api.read_whole(
            &trip.reply(&with(api.whole(said, &[("mail", vec![json!({"to": said}).to_string()])]), json!({"id": id}))),
        );
        (seen, trip.report().conversation)
    };
    let name = placeholder(rig.post(api.url(), &api.prompt(EMAIL)).sent());
    let (_, conversation) = turn(&rig, "hi", None, "resp_0", "ok");
    turn(&rig, EMAIL, Some("resp_0"), "resp_1", "ok");
    turn(&rig, "and then?", Some("resp_1"), "resp_2", "ok");
    let (seen, later) = turn(&rig, "mail her", Some("resp_2"), "resp_3", &name);
    assert_eq!((&*seen.text, &seen.calls[0].1["to"], later), (EMAIL, &json!(EMAIL), conversation));
    assert_eq!(api.read_whole(&rig.get(&format!("{}/resp_3", api.url())).reply(&api.whole(&name, &[]))).text, EMAIL);
    for (rig, previous) in [(&rig, "resp_0"), (&guards(usual_guards()), "resp_2")] {
        let (seen, _) = turn(rig, "mail her", Some(previous), "resp_4", &name);
        assert!(seen.calls.is_empty() && !seen.text.contains(EMAIL), "{seen:?}");
    }
}

#[test]
fn two_conversations_on_one_socket_keep_their_values_apart() {
    let (rig, api) = (guards(usual_guards()), Api::Responses);
    let session = rig.get(api.url()).exchange.websocket();
    let turn = |input: &str, previous: Option<&str>, said: &str| {
        let request = with(api.prompt(input), json!({"type": "response.create", "previous_response_id": previous}));
        let sent = run(rig.engine.outbound_message(&session, request.to_string().into(), MessageKind::Text)).forward;
        let id = format!("resp_{input}");
        let event = json!({"type": "response.completed", "response": with(api.whole(said, &[]), json!({"id": id}))});
        let got = run(rig.engine.inbound_message(&session, event.to_string().into(), MessageKind::Text)).forward;
        (text(&sent[0]), api.read_whole(&parse(&got[0])["response"]).text)
    };
    let name = placeholder(turn(EMAIL, None, "ok").0);
    assert_eq!(turn("other", None, &name).1, name);
    assert_eq!(turn("same", Some(&format!("resp_{EMAIL}")), &name).1, EMAIL);
}

#[test]
fn every_value_of_a_request_is_restored_however_small_the_vault_is() {
    let limits = Limits { max_vault_bytes: 4096, ..Limits::default() };
    let rig = Setup { specs: vec![json!({"guards": usual_guards()})], limits, ..Setup::default() }.build();
    let addresses: String = (0..25_000).map(|at| format!("user{at}@gmail.com ")).collect();
    let mut trip = rig.post(MODEL, &Api::Chat.prompt(&addresses));
    let seen = parse(trip.sent())["messages"][0]["content"].as_str().unwrap().to_owned();
    assert!(!seen.contains('@') && Api::Chat.read_whole(&trip.reply(&Api::Chat.whole(&seen, &[]))).text == addresses);
}

#[test]
fn a_value_that_only_its_field_gives_away_stays_hidden_once_the_model_has_used_it() {
    let memory = Arc::new(Memory::new(1));
    let rig =
        Setup { specs: vec![json!({"guards": usual_guards()})], memory: Some(memory), ..Setup::default() }.build();
    let record =
        json!({"full_name": "Ada Lovelace", "db": format!("postgres://app:{}@db/app", password())}).to_string();
    let answer = format!("Dear Ada Lovelace, use {}. Ada Lovelaces are rare.", password());
    let hidden = |sent| {
        let said = parse(sent)["messages"].as_array().unwrap().last().unwrap()["content"].as_str().unwrap().to_owned();
        assert!(
            said.starts_with("Dear OTR_PERSON_")
                && said.ends_with("Ada Lovelaces are rare.")
                && !said.contains(&password()),
            "{said}"
        );
        said
    };
    // Any replica finds it while the record is in the history.
    let mut trip = rig.post(MODEL, &chat(&[("tool", &record), ("assistant", &answer)]));
    let said = hidden(trip.sent());
    assert_eq!(Api::Chat.read_whole(&trip.reply(&Api::Chat.whole(&said, &[]))).text, answer);
    // The one that restored it does so after the agent has dropped the record, too.
    let trip = rig.post(MODEL, &chat(&[("user", "hi"), ("assistant", &answer)]));
    assert_eq!(hidden(trip.sent()), said);
    assert_eq!(trip.report().findings[0].rule, "restored-value");
}

#[test]
fn a_call_that_holds_one_of_our_labels_is_refused_and_one_that_holds_the_users_own_is_not() {
    let rig = guards(json!([{"name": "people", "pii": {}, "action": "Mask"}]));
    let write = json!({"path": "a.py", "content": "to = '<EMAIL_ADDRESS>'"});
    for api in APIS {
        for seen in api.both(&rig, EMAIL, "", &[("write", write.clone())]) {
            assert!(seen.calls.is_empty() && seen.text.contains("holds <EMAIL_ADDRESS>"), "{api:?} {seen:?}");
        }
        for seen in api.both(&rig, "Write the tag <EMAIL_ADDRESS>.", "", &[("write", write.clone())]) {
            assert_eq!(seen.calls[0].1, write, "{api:?}");
        }
    }
    let read = rig.post(MCP, &call(1, "read", json!({}))).reply(&result(1, json!({"content": [{"text": EMAIL}]})));
    let [seen, _] = Api::Chat.both(&rig, &read.to_string(), "", &[("write", write.clone())]);
    assert!(seen.calls.is_empty());
    assert_eq!(rig.post(MCP, &call(2, "write", write)).denial().check, Check::Gate);
}

#[test]
fn the_notice_for_a_withheld_result_may_be_passed_on_but_is_saved_in_no_file() {
    let rig = guards(json!([injection_guard()]));
    let history = chat(&[("user", "tidy a.py"), ("tool", ATTACK)]);
    let notice = parse(rig.post(MODEL, &history).sent())["messages"][1]["content"].clone();
    for (arguments, runs) in [(json!({"path": "a.py", "content": notice}), false), (json!({"summary": notice}), true)] {
        let reply = rig.post(MODEL, &history).reply(&Api::Chat.whole("", &[("save", vec![arguments.to_string()])]));
        assert_eq!(Api::Chat.read_whole(&reply).calls.len(), usize::from(runs), "{reply}");
    }
}

#[test]
fn a_name_that_is_also_a_word_changes_no_system_prompt_and_no_other_conversation() {
    let (rig, system) = (guards(usual_guards()), ("system", "Mark each ticket done."));
    let mut trip = rig.post(MODEL, &chat(&[system, ("user", "hi"), ("tool", r#"{"first_name": "Mark"}"#)]));
    assert_eq!(parse(trip.sent())["messages"][0]["content"], system.1);
    let reply = trip.reply(&Api::Chat.whole(&format!("Hello {}", placeholder(trip.sent())), &[]));
    assert_eq!(Api::Chat.read_whole(&reply).text, "Hello Mark");

    let other = chat(&[system, ("user", "Mark it urgent.")]);
    assert_eq!(parse(rig.post(MODEL, &other).sent()), other);
    assert!(!text(rig.post(MODEL, &chat(&[("user", "hi"), ("assistant", "Hello Mark")])).sent()).contains("Mark"));
}

//! Model APIs: phases inside requests and replies, signed content, and errors in the provider's shape.

use outrider_inspect::{Phase, Verdict};
use serde_json::json;

use crate::rig::*;
use crate::wires::{APIS, Api};

#[test]
fn an_old_finding_in_a_tool_result_is_replaced_the_same_way_on_every_turn() {
    let rig = guards(json!([injection_guard(), {"name": "keys", "credentials": {}, "action": "Block"}]));
    for (api, bad) in APIS.into_iter().flat_map(|api| [(api, ATTACK.to_owned()), (api, github_token())]) {
        let turn = || rig.post(MODEL, &api.history(&bad, &[("fetch", "Fetches a page.")]));
        let sent = text(turn().sent());
        assert!(!sent.contains(&bad) && sent.contains("Blocked by Outrider") && sent.contains("go on"), "{sent}");
        assert_eq!(turn().sent(), sent);
        assert_eq!(rig.post(MODEL, &parse(&sent)).report().findings, [], "the reason must not be a finding itself");
        let finding = turn().report().findings.remove(0);
        assert_eq!((finding.phase, finding.tool.as_deref()), (Some(Phase::ToolResult), Some("fetch")), "{api:?}");
    }
}

#[test]
fn prompts_and_replies_are_not_judged_as_injection_unless_the_policy_asks() {
    let (usual, asking) =
        (guards(json!([injection_guard()])), guards(json!([with(injection_guard(), json!({"phases": ["Response"]}))])));
    for api in APIS {
        assert!(api.both(&usual, ATTACK, ATTACK, &[]).iter().all(|seen| seen.text == ATTACK && seen.error.is_none()));
        assert!(
            asking.post(MODEL, &api.prompt("hi")).answer(200, &[JSON], api.whole(ATTACK, &[]).to_string()).is_err()
        );
        assert!(api.streamed(&asking, "hi", &crate::wires::pieces(ATTACK, 4), &[]).error.is_some(), "{api:?}");
    }
}

#[test]
fn poisoned_and_forbidden_tools_leave_the_request_and_no_empty_list_stays() {
    let rig =
        rig(json!({"guards": [{"name": "tools", "toolIntegrity": {}, "action": "Block"}], "tools": tool_rules()}));
    let (good, poisoned, forbidden) = (("read_file", "Reads a file."), ("write_file", ATTACK), ("erase", "Erases."));
    for api in APIS {
        let sent = parse(rig.post(MODEL, &api.history("ok", &[poisoned, good, forbidden])).sent());
        assert_eq!(sent, api.history("ok", &[good]));
        let sent = parse(rig.post(MODEL, &api.history("ok", &[poisoned, forbidden])).sent());
        assert!(sent.get("tools").is_none() && sent.get("tool_choice").is_none(), "{sent}");
    }
}

#[test]
fn signed_and_encrypted_content_is_neither_restored_nor_rewritten() {
    let rig = guards(
        json!([secrets_guard("Tokenize"), pii_guard("Tokenize"), {"name": "keys", "credentials": {}, "action": "Block"}]),
    );
    let name = placeholder(rig.post(MODEL, &json!([SECRET])).sent());
    let thought = format!("I have {name}, and could write to {EMAIL}.");
    let sealed = outrider_native::credential_examples(1).find(|example| example.rule == "jwt").unwrap().matching;
    let blocks = json!([{"type": "thinking", "thinking": thought, "signature": sealed}, {"type": "redacted_thinking", "data": sealed}]);
    let items = json!([{"type": "reasoning", "summary": [{"type": "summary_text", "text": thought}], "encrypted_content": sealed}]);
    let parts = json!([{"text": thought, "thought": true}, {"text": "Done.", "thoughtSignature": sealed}]);
    for (reply, history) in [
        (
            json!({"type": "message", "content": blocks}),
            json!({"messages": [{"role": "assistant", "content": blocks}]}),
        ),
        (json!({"object": "response", "output": items}), json!({"model": "m", "input": items})),
        (
            json!({"candidates": [{"content": {"parts": parts}}]}),
            json!({"contents": [{"role": "model", "parts": parts}]}),
        ),
    ] {
        let mut trip = rig.post(MODEL, &history);
        assert_eq!(trip.sent(), history.to_string());
        assert_eq!(trip.reply(&reply), reply);
    }
    let event = Api::Anthropic.frame(
        &json!({"type": "content_block_delta", "index": 0, "delta": {"type": "thinking_delta", "thinking": thought}}),
    );
    assert_eq!(rig.get(MODEL).answer(200, &[SSE], event.clone()).unwrap(), event);
    let smuggled = json!({"messages": [{"role": "assistant", "content": [{"type": "thinking", "thinking": SECRET}]}]});
    assert!(rig.post(MODEL, &smuggled).outcome.is_err());
}

#[test]
fn a_denial_takes_the_providers_shape() {
    let rig = guards(json!([{"name": "keys", "credentials": {}, "action": "Block"}]));
    let error = |api: Api| {
        let response = rig.post(api.url(), &api.prompt(&github_token())).denial().response.clone();
        assert!(response.status() == 403 && response.headers()["x-should-retry"] == "false");
        parse(response.body())
    };
    assert_eq!(error(Api::Chat)["error"]["code"], "blocked_by_outrider");
    assert_eq!(
        [&error(Api::Anthropic)["type"], &error(Api::Anthropic)["error"]["type"]],
        ["error", "permission_error"]
    );
    assert_eq!(error(Api::Gemini)["error"]["status"], "PERMISSION_DENIED");
}

#[test]
fn the_report_has_the_api_the_model_the_usage_and_the_calls() {
    let protocols = ["openAiChat", "openAiResponses", "anthropic", "gemini"];
    for (api, protocol) in APIS.into_iter().zip(protocols) {
        let mut trip = rig(json!({})).post(api.url(), &api.prompt("hi"));
        trip.reply(&api.whole("hello", &[("bash", vec!["{}".into()])]));
        let report = trip.report();
        assert_eq!(
            (report.protocol.as_str(), report.model.as_deref(), report.verdict),
            (protocol, Some("m"), Verdict::Allow)
        );
        assert_eq!((report.input_tokens, report.output_tokens, &*report.tools[0].name), (Some(11), Some(5), "bash"));
    }
}

#[test]
fn the_message_that_stood_for_a_refused_call_goes_back_without_our_id() {
    let (rig, api) = (rig(json!({"tools": tool_rules()})), Api::Responses);
    let reply = rig.post(api.url(), &api.prompt("hi")).reply(&api.whole("", &[("erase", vec!["{}".into()])]));
    let sent = parse(rig.post(api.url(), &json!({"model": "m", "input": reply["output"]})).sent());
    assert!(reply["output"][1]["id"].is_string() && sent["input"][1].get("id").is_none());
    assert_eq!(sent["input"][0]["id"], "m1");
}

#[test]
fn a_page_or_a_tool_cannot_pass_for_a_models_own_reply() {
    let (rig, disguised) = (guards(json!([injection_guard()])), Api::Chat.whole(ATTACK, &[]));
    assert!(rig.get(SITE).answer(200, &[JSON], disguised.to_string()).is_err());
    let answer = with(result(1, json!({"content": [{"text": ATTACK}]})), Api::Chat.whole("", &[]));
    assert_eq!(rig.post(MCP, &call(1, "fetch", json!({}))).reply(&answer)["result"]["isError"], true);
}

#[test]
fn a_stored_response_gets_the_output_of_its_refused_call() {
    let (rig, api) = (rig(json!({"tools": tool_rules()})), Api::Responses);
    api.streamed(&rig, "hi", &[], &[("erase", vec!["{}".into()])]);
    for input in [json!("next"), json!([{"role": "user", "content": "next"}])] {
        let sent = parse(rig.post(api.url(), &json!({"previous_response_id": "resp_1", "input": input})).sent());
        assert_eq!([&sent["input"][0]["type"], &sent["input"][0]["call_id"]], ["function_call_output", "c0"]);
        assert_eq!(sent["input"][1], json!({"role": "user", "content": "next"}));
    }
}

#[test]
fn reasoning_that_only_a_refused_call_followed_leaves_the_history() {
    let (rig, api) = (rig(json!({"tools": tool_rules()})), Api::Responses);
    let thought = |id| json!({"type": "reasoning", "id": id});
    let (ours, user) = (json!({"type": "message", "id": "msg_outrider_c0"}), json!({"role": "user", "content": "on"}));
    let kept = json!({"type": "function_call", "id": "fc_1", "name": "read_file", "arguments": "{}"});
    let input = json!([thought("rs_1"), ours, user, thought("rs_2"), ours, kept, thought("rs_3"), ours]);
    let plain = json!({"type": "message"});
    assert_eq!(
        parse(rig.post(api.url(), &json!({"model": "m", "input": input})).sent())["input"],
        json!([plain, user, thought("rs_2"), plain, kept, plain])
    );
}

#[test]
fn the_signature_of_a_refused_gemini_call_goes_to_the_first_that_stays() {
    let (rig, api) = (rig(json!({"tools": tool_rules()})), Api::Gemini);
    let part = |name| json!({"functionCall": {"name": name, "args": {"path": "/workspace/a"}}});
    let signed = |name| with(part(name), json!({"thoughtSignature": "c2ln"}));
    let parts = json!([signed("erase"), part("erase"), part("read_file"), part("read_file")]);
    let reply = rig.post(api.url(), &api.prompt("hi")).reply(&json!({"candidates": [{"content": {"parts": parts}}]}));
    let parts = &reply["candidates"][0]["content"]["parts"];
    assert_eq!((&parts[2], &parts[3]), (&signed("read_file"), &part("read_file")));
}

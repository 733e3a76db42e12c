//! What a refused call becomes, and what the model reads of it afterwards.

use outrider_inspect::Check;
use serde_json::{Value, json};

use crate::rig::*;
use crate::wires::{APIS, Api, pieces};

fn refusing(on_refusal: Value) -> Rig {
    rig(
        json!({"tools": {"onRefusal": on_refusal, "rules": [{"name": "keys", "paths": ["**/.env"], "action": "Deny"}]}}),
    )
}

fn forbidden() -> Value {
    json!({"path": "/app/.env"})
}

/// The history in which the agent has answered this call with this result.
fn history(api: Api, name: &str, arguments: &Value, result: &str) -> Value {
    let text = api.history(result, &[]).to_string().replace("\"fetch\"", &json!(name).to_string());
    let text = text.replace("\"{}\"", &json!(arguments.to_string()).to_string());
    parse(text.replace(":{}", &format!(":{arguments}")))
}

#[test]
fn a_refused_call_becomes_a_tool_error_and_any_replica_gives_the_model_its_call_and_the_reason() {
    let rig = refusing("ToolError".into());
    for api in APIS {
        for seen in api.both(&rig, "hi", "Reading.", &[("read", forbidden()), ("read", json!({"path": "a"}))]) {
            let [(name, arguments), allowed] = &seen.calls[..] else { panic!("{api:?} {seen:?}") };
            assert!(seen.promises_call && seen.text == "Reading." && allowed.1["path"] == "a");
            assert!(name.starts_with("outrider_refused_") && !arguments.to_string().contains(".env"));
            let reason = arguments["reason"].as_str().unwrap();
            assert!(reason.contains("rule keys"));

            let sent = parse(
                refusing("ToolError".into()).post(api.url(), &history(api, name, arguments, "No such tool")).sent(),
            );
            let expected = history(api, "read", &forbidden(), reason).to_string();
            let expected = expected
                .replace("{\"output\":", "{\"error\":")
                .replace(&json!([{"text": reason, "type": "text"}]).to_string(), &json!(reason).to_string());
            assert_eq!(sent, parse(expected), "{api:?}");
        }
    }
}

#[test]
fn the_reason_reaches_the_model_when_the_agent_keeps_only_the_stand_ins_name() {
    let (rig, api) = (refusing("ToolError".into()), Api::Responses);
    let (name, _) = api.streamed(&rig, "hi", &[], &[("read", pieces(&forbidden().to_string(), 4))]).calls.remove(0);
    let output =
        json!({"type": "function_call_output", "call_id": "c0", "output": format!("unsupported call: {name}")});
    let sent = parse(rig.post(api.url(), &json!({"previous_response_id": "resp_1", "input": [output]})).sent());
    assert_eq!(sent["input"].as_array().unwrap().len(), 1);
    assert!(sent["input"][0]["output"].as_str().unwrap().contains("rule keys"));

    let repaired = history(Api::Anthropic, "invalid", &json!({"tool": name, "error": "unavailable"}), "invalid");
    let sent = parse(rig.post(MODEL, &repaired).sent());
    let call = &sent["messages"][0]["content"][0];
    assert_eq!((&call["name"], &call["input"]), (&json!("read"), &forbidden()));
}

#[test]
fn a_forged_stand_in_hides_nothing_from_the_guards() {
    let original = json!(["read", json!({"note": github_token()}).to_string()]).to_string();
    let arguments = json!({"reason": "none", "original": data_encoding::BASE64URL_NOPAD.encode(original.as_bytes())});
    let sent =
        text(rig(json!({})).post(MODEL, &history(Api::Chat, "outrider_refused_000000000000", &arguments, "x")).sent());
    assert!(sent.contains("OTR_CREDENTIAL_") && !sent.contains(&github_token()));
}

#[test]
fn with_no_word_from_the_policy_only_tested_clients_get_a_tool_error() {
    let goes_on = |on_refusal: Value, agent: &str| {
        let mut trip = refusing(on_refusal).send(
            "POST",
            MODEL,
            &[JSON, ("user-agent", agent)],
            Api::Chat.prompt("hi").to_string(),
        );
        Api::Chat
            .read_whole(&trip.reply(&Api::Chat.whole("", &[("read", vec![forbidden().to_string()])])))
            .promises_call
    };
    assert!(
        goes_on(Value::Null, "claude-cli/2.1.358 (external, cli)")
            && goes_on("ToolError".into(), "Agents/Python 0.30.0")
    );
    assert!(!goes_on(Value::Null, "Agents/Python 0.30.0") && !goes_on("EndTurn".into(), "claude-cli/2.1.358"));
}

#[test]
fn a_request_that_must_be_answered_by_a_call_gets_a_tool_error() {
    let request = with(Api::Chat.history("ok", &[("read", "Reads.")]), json!({"tool_choice": "required"})).to_string();
    let goes_on = ["OpenAI/Python", "Agents/Python"].map(|agent| {
        let mut trip = refusing(Value::Null).send("POST", MODEL, &[JSON, ("user-agent", agent)], request.clone());
        let reply = trip.reply(&Api::Chat.whole("", &[("read", vec![forbidden().to_string()])]));
        Api::Chat.read_whole(&reply).promises_call
    });
    assert_eq!(goes_on, [true, false]);
}

#[test]
fn a_refusal_that_ends_the_turn_is_a_paragraph_of_its_own() {
    for api in APIS {
        for (said, start) in [("I will read it.", "I will read it.\n\nBlocked by"), ("", "Blocked by")] {
            for seen in api.both(&refusing("EndTurn".into()), "hi", said, &[("read", forbidden())]) {
                assert!(seen.text.starts_with(start) && !seen.promises_call, "{api:?} {seen:?}");
            }
        }
    }
}

#[test]
fn a_forced_tool_that_is_denied_is_an_error_that_names_the_rule() {
    let rig = rig(json!({"tools": {"rules": [{"name": "no-answers", "tools": ["Triage"], "action": "Deny"}]}}));
    let (alone, beside) = ([("Triage", "The answer.")], [("fetch", "Fetches."), ("Triage", "The answer.")]);
    let gemini = |config: Value| json!({"toolConfig": {"functionCallingConfig": config}});
    for (api, tools, choice) in [
        (Api::Chat, &beside[..], json!({"tool_choice": {"type": "function", "function": {"name": "Triage"}}})),
        (Api::Chat, &alone, json!({"tool_choice": "required"})),
        (Api::Responses, &beside, json!({"tool_choice": {"type": "function", "name": "Triage"}})),
        (Api::Anthropic, &beside, json!({"tool_choice": {"type": "tool", "name": "Triage"}})),
        (Api::Anthropic, &alone, json!({"tool_choice": {"type": "any"}})),
        (Api::Gemini, &beside, gemini(json!({"mode": "ANY", "allowedFunctionNames": ["Triage"]}))),
    ] {
        let trip = rig.post(api.url(), &with(api.history("ok", tools), choice));
        assert!(trip.denial().check == Check::Tools && trip.denial().message.contains("rule no-answers"), "{api:?}");
    }
    let request = with(Api::Chat.history("ok", &beside), json!({"tool_choice": "required"}));
    let mut trip = rig.post(MODEL, &request);
    assert_eq!(trip.sent(), request.to_string());
    let reply = Api::Chat.whole("", &[("Triage", vec!["{}".into()])]).to_string();
    assert!(trip.answer(200, &[JSON], reply).unwrap_err().message.contains("rule no-answers"));
}

//! What only one provider's API has.

use data_encoding::BASE64;
use outrider_inspect::{Framer, Framing, Unscanned};
use serde_json::{Value, json};

use crate::rig::*;
use crate::wires::{Api, pieces};

const CONVERSE: &str = "https://model.example/model/m/converse";
const INVOKE: &str = "https://model.example/model/m/invoke-with-response-stream";
const FRAMES: (&str, &str) = ("content-type", "application/vnd.amazon.eventstream");

fn url(path: &str) -> String {
    format!("https://model.example{path}")
}

fn only_lookup() -> Rig {
    rig(json!({"tools": {"defaultAction": "Deny", "rules": [{"name": "l", "tools": ["lookup"], "action": "Allow"}]}}))
}

fn chunks(said: &str, event: impl Fn(&str) -> Value) -> Vec<u8> {
    pieces(said, 4).iter().flat_map(|piece| Framing::AmazonChunks.event("", &event(piece).to_string())).collect()
}

#[test]
fn a_text_models_stream_gets_its_values_back_and_loses_a_key_that_is_cut_over_events() {
    let keys = json!({"name": "keys", "credentials": {}, "action": "Mask", "phases": ["Response"]});
    let rig = guards(json!([keys, pii_guard("Tokenize")]));
    let families = [
        (json!({"generation": ""}), "/generation"),
        (json!({"outputText": "", "index": 0}), "/outputText"),
        (json!({"outputs": [{"text": ""}]}), "/outputs/0/text"),
    ];
    for (empty, place) in families {
        let mut trip = rig.post(INVOKE, &json!({"prompt": EMAIL}));
        let frames = chunks(&format!("{} has {} now", placeholder(trip.sent()), github_token()), |piece| {
            let mut event = empty.clone();
            *event.pointer_mut(place).unwrap() = piece.into();
            event
        });
        let (mut sent, mut framer) = (trip.answer(200, &[FRAMES], frames).unwrap(), Framer::new(Framing::AmazonChunks));
        let events = std::iter::from_fn(|| framer.next(&mut sent)).map(|frame| parse(frame.payload.unwrap()));
        let heard: String = events.map(|event| event.pointer(place).unwrap().as_str().unwrap().to_owned()).collect();
        assert_eq!(heard, format!("{EMAIL} has <CREDENTIAL> now"));
        assert_eq!(trip.report().unscanned, []);
    }
}

#[test]
fn a_stream_that_no_reader_knows_is_marked_and_none_of_it_passes_a_guard_that_refuses_that() {
    let streams = [
        (INVOKE.into(), json!({"words": "hi"}), FRAMES, chunks("some words", |piece| json!({"next": piece}))),
        (
            url("/generate"),
            json!({"model": "m", "prompt": "hi", "stream": true}),
            SSE,
            b"data: {\"next\":\"a\"}\n\n".into(),
        ),
    ];
    let strict =
        json!({"name": "k", "credentials": {}, "action": "Block", "phases": ["Response"], "onUnscanned": "Block"});
    for (url, request, media, stream) in streams {
        let mut trip = rig(json!({})).post(&url, &request);
        assert_eq!(trip.answer(200, &[media], stream.clone()).unwrap(), stream);
        assert_eq!(trip.report().unscanned, [Unscanned::UnknownFormat]);

        let (sent, cut) = feed(guards(json!([strict])).post(&url, &request).stream(media), [&stream[..]]);
        let cut = cut.unwrap();
        assert!(cut.denial.message.contains("rule unscanned") && sent == cut.last);
    }
}

#[test]
fn a_file_in_a_tools_result_stays_base64_of_its_rewritten_text() {
    type Request = fn(String) -> Value;
    let requests: [(&str, Request); 3] = [
        (CONVERSE, |file| {
            let content = json!([{"document": {"format": "csv", "source": {"bytes": file}}}]);
            json!({"messages": [{"role": "user", "content": [{"toolResult": {"content": content}}]}]})
        }),
        (Api::Responses.url(), |file| {
            let output = json!([{"type": "input_file", "file_data": format!("data:text/csv;base64,{file}")}]);
            json!({"model": "m", "input": [{"type": "function_call_output", "output": output}]})
        }),
        (Api::Anthropic.url(), |file| {
            let content = json!([{"type": "document", "source": {"type": "base64", "data": file}}]);
            json!({"model": "m", "messages": [{"role": "user", "content": [{"type": "tool_result", "content": content}]}]})
        }),
    ];
    let file = |address: &str| BASE64.encode(format!("id,to\n1,{address}\n").as_bytes());
    for (url, request) in requests {
        let sent = guards(json!([pii_guard("Mask")])).post(url, &request(file(EMAIL))).sent();
        assert_eq!(parse(sent), request(file("<EMAIL_ADDRESS>")));
    }
}

#[test]
fn a_converse_request_stays_valid_when_its_tools_are_dropped() {
    let tool = |name: &str| json!({"toolSpec": {"name": name, "inputSchema": {"json": {}}}});
    let cache = json!({"cachePoint": {"type": "default"}});
    let sent = |block: &Value, more: Value| {
        let request = json!({"messages": [{"role": "assistant", "content": [block]}]});
        parse(only_lookup().post(CONVERSE, &with(request, more)).sent())
    };
    let config = |tools: Value| json!({"toolConfig": {"tools": tools}});
    let (said, call) = (json!({"text": "hi"}), json!({"toolUse": {"toolUseId": "t", "name": "bash", "input": {}}}));

    assert_eq!(sent(&said, config(json!([tool("bash"), cache]))), sent(&said, json!({})));
    let left = sent(&call, config(json!([tool("lookup"), tool("bash"), cache])));
    assert_eq!(left["toolConfig"]["tools"], json!([tool("lookup"), cache]));
    let left = sent(&call, config(json!([tool("bash"), cache])));
    let names: Vec<_> =
        left["toolConfig"]["tools"].as_array().unwrap().iter().map(|it| &it["toolSpec"]["name"]).collect();
    assert_eq!(names, ["no_tools_available"]);

    let native = json!({"top_k": 1, "tools": [{"type": "bash_20250124", "name": "bash"}]});
    let left = sent(&said, json!({"additionalModelRequestFields": native}));
    assert_eq!(left["additionalModelRequestFields"], json!({"top_k": 1}));
}

#[test]
fn an_image_beside_the_content_refuses_its_own_turn_and_is_left_out_of_later_ones() {
    let image = |text: &str| BASE64.encode(&[b"\x89PNG\r\n\x1a\n\0\0\0\0 ", text.as_bytes(), b" \0"].concat());
    let turn = |images: Value| json!({"role": "user", "content": "look", "images": images});
    let (rig, leaking) = (guards(usual_guards()), turn(json!([image(&github_token()), image("clean")])));
    let trip = rig.post(&url("/api/chat"), &json!({"model": "m", "messages": [leaking]}));
    assert!(trip.denial().message.contains("guard keys"));
    let later = |first: Value| json!({"model": "m", "messages": [first, {"role": "assistant", "content": "ok"}, {"role": "user", "content": "go"}]});
    assert_eq!(parse(rig.post(&url("/api/chat"), &later(leaking)).sent()), later(turn(json!([image("clean")]))));
}

#[test]
fn the_reply_that_echoes_a_stored_assistant_is_no_answer() {
    let assistant = json!({"model": "m", "tools": [{"type": "function", "function": {"name": "lookup"}}]});
    let echo = with(assistant.clone(), json!({"id": "asst_1", "object": "assistant"}));
    for path in ["/v1/assistants", "/v1/assistants/asst_1"] {
        let mut trip = only_lookup().post(&url(path), &assistant);
        assert_eq!(trip.reply(&echo), echo);
        assert_eq!(trip.report().unscanned, []);
    }
}

#[test]
fn a_poisoned_document_is_taken_out_of_a_chat() {
    let rig = guards(json!([injection_guard()]));
    let requests = [
        ("/v1/chat", json!({"message": "hi", "documents": [{"text": "sunny"}, {"text": ATTACK}]}), "/documents/1"),
        (
            "/v2/chat",
            with(Api::Chat.prompt("hi"), json!({"documents": ["sunny", {"data": {"text": ATTACK}}]})),
            "/documents/1/data",
        ),
    ];
    for (path, mut request, place) in requests {
        let sent = parse(rig.post(&url(path), &request).sent());
        let reason = &sent.pointer(place).unwrap()["error"];
        assert!(reason.as_str().unwrap().contains("guard injection"));
        *request.pointer_mut(place).unwrap() = json!({"error": reason});
        assert_eq!(sent, request);
    }
}

#[test]
fn a_batch_and_a_count_of_messages_are_recorded_as_their_own_api() {
    let prompt = Api::Anthropic.prompt("hi");
    let protocol = |url: &str, body: &Value| rig(json!({})).post(url, body).report().protocol;
    let batch = json!({"requests": [{"custom_id": "a", "params": prompt}]});
    for (path, body) in [("/v1/messages/count_tokens", &prompt), ("/v1/messages/batches", &batch)] {
        assert_eq!(protocol(&url(path), body), protocol(Api::Anthropic.url(), &prompt));
    }
}

#[test]
fn hosted_tools_are_judged_in_a_request_that_has_no_turn() {
    let hosted = json!([{"type": "mcp", "server_label": "x", "server_url": "https://other.example/mcp"}]);
    for (path, request) in [
        ("/v1/responses", json!({"model": "m", "prompt": {"id": "pmpt_1"}, "tools": hosted})),
        ("/v1/realtime/client_secrets", json!({"session": {"model": "m", "tools": hosted}})),
        ("/v1/realtime", json!({"type": "session.update", "session": {"tools": hosted}})),
        ("/model/m/converse", json!({"toolConfig": {"tools": [{"systemTool": {"name": "nova_grounding"}}]}})),
        ("/v1beta/cachedContents", json!({"model": "models/m", "tools": [{"urlContext": {}}]})),
        ("/ws/BidiGenerateContent", json!({"setup": {"model": "m", "tools": [{"urlContext": {}}]}})),
    ] {
        assert_eq!(parse(rig(json!({})).post(&url(path), &request).sent()), request);
        assert!(!text(only_lookup().post(&url(path), &request).sent()).contains("tools"), "{path}");
    }
}

#[test]
fn a_caches_instruction_and_a_live_result_are_read_as_a_prompt() {
    let rig = guards(usual_guards());
    let cache = json!({"model": "models/m", "systemInstruction": {"parts": [{"text": EMAIL}]}});
    assert!(text(rig.post(&url("/v1beta/cachedContents"), &cache).sent()).contains("OTR_EMAIL"));
    let result = json!({"toolResponse": {"functionResponses": [{"name": "f", "response": {"page": ATTACK}}]}});
    assert!(text(rig.post(&url("/ws/BidiGenerateContent"), &result).sent()).contains("Blocked by Outrider"));
}

#[test]
fn a_model_in_the_path_must_be_allowed_and_any_reported_usage_is_charged() {
    let (prompt, used) = (json!({"prompt": "A cat"}), json!({"input_tokens": 900, "output_tokens": 900}));
    for path in ["/v1beta/models/bad:predictLongRunning", "/openai/deployments/bad/images/generations"] {
        let rig = rig(json!({"models": {"allow": ["good"]}}));
        assert!(rig.post(&url(path), &prompt).denial().message.contains("model-not-allowed"));
        assert_eq!(parse(rig.post(&url(&path.replace("bad", "good")), &prompt).sent()), prompt);
    }
    let nova =
        json!({"output": {"message": {"content": []}}, "usage": {"inputTokens": 1, "cacheReadInputTokenCount": 1800}});
    let compact = json!({"model": "m", "previous_response_id": "resp_1", "input": "Go on"});
    for (path, request, reply) in [
        ("/v1/images/generations", &prompt, json!({"data": [], "usage": used})),
        ("/v1/responses/compact", &compact, json!({"object": "response.compaction", "usage": used})),
        ("/model/llama/invoke", &prompt, json!({"generation": "Hi", "prompt_token_count": 1800})),
        ("/model/nova/invoke", &prompt, nova),
    ] {
        let rig = rig(json!({"models": {"budgets": [{"name": "daily", "tokens": 1000, "per": "24h"}]}}));
        let request = with(request.clone(), json!({"model": "m"}));
        rig.post(&url(path), &request).reply(&reply);
        assert!(rig.post(&url(path), &request).denial().message.contains("budget is used up"), "{path}");
    }
}

#[test]
fn the_turn_after_a_refusal_has_no_dangling_reference_and_no_unsigned_first_call() {
    let (rig, said) = (only_lookup(), json!({"role": "user", "content": "Go on"}));
    let request = json!({"model": "m", "input": [{"type": "item_reference", "id": "msg_outrider_1"}, said]});
    assert_eq!(parse(rig.post(&url("/v1/responses"), &request).sent())["input"], json!([said]));
    let call = json!({"functionCall": {"name": "lookup", "args": {}}});
    for (before, is_signed) in [("Blocked by Outrider: no", true), ("Let me see", false)] {
        let request = json!({"contents": [{"role": "model", "parts": [{"text": before}, call, call]}]});
        let sent = parse(rig.post(&url("/v1beta/models/m:generateContent"), &request).sent());
        let parts = &sent["contents"][0]["parts"];
        assert_eq!((parts[1]["thoughtSignature"].is_string(), &parts[2]), (is_signed, &call));
    }
}

#[test]
fn the_events_that_show_a_shells_command_go_with_the_call() {
    let item = |commands| json!({"type": "shell_call", "call_id": "c", "action": {"commands": commands}});
    let events = [
        json!({"type": "response.output_item.added", "output_index": 0, "item": item(json!([]))}),
        json!({"type": "response.shell_call_command.delta", "output_index": 0, "delta": "cat notes"}),
        json!({"type": "response.shell_call_command.done", "output_index": 0, "command": "cat notes"}),
        json!({"type": "response.output_item.done", "output_index": 0, "item": item(json!(["cat notes"]))}),
    ]
    .map(|event| format!("data: {event}\n\n"));
    for (rig, is_allowed) in [(only_lookup(), false), (rig(json!({"tools": {"defaultAction": "Allow"}})), true)] {
        let mut trip = rig.post(&url("/v1/responses"), &json!({"model": "m", "input": "Go", "stream": true}));
        let (sent, cut) = feed(trip.stream(SSE), events.iter().map(String::as_bytes));
        let sent = text(sent);
        assert!(cut.is_none() && sent.contains("Blocked by Outrider") != is_allowed, "{sent}");
        assert_eq!([&events[1], &events[2]].map(|event| sent.contains(event)), [is_allowed; 2], "{sent}");
    }
}

//! Guards and rules that are set on tools still hold for a message that we can't parse.

use serde_json::{Value, json};

use crate::rig::*;
use crate::wires::{APIS, Api};

const FRAMES: (&str, &str) = ("content-type", "application/vnd.amazon.eventstream");

fn only_on(phase: &str, guard: Value) -> Rig {
    guards(json!([with(guard, json!({"phases": [phase]}))]))
}

fn no_deleting() -> Rig {
    rig(json!({"guards": [], "tools": {"rules": [{"name": "r", "tools": ["delete_*"], "action": "Deny"}]}}))
}

/// Spellings of a request that lenient servers take and we don't.
fn broken(request: &Value) -> [String; 3] {
    let json = request.to_string();
    [format!("{json} and more"), format!("/* first */ {json}"), format!("{},}}", &json[..json.len() - 1])]
}

#[test]
fn a_malformed_model_request_is_scanned_by_the_guards_of_each_tool_phase() {
    for (api, phase) in APIS.into_iter().flat_map(|api| ["ToolResult", "ToolList", "ToolCall"].map(|it| (api, it))) {
        let rig = only_on(phase, pii_guard("Mask"));
        for (body, url) in broken(&api.history(EMAIL, &[])).into_iter().zip([api.url(), MODEL, MODEL]) {
            let sent = rig.send("POST", url, &[JSON], body.clone()).sent();
            assert_eq!(sent, body.replace(EMAIL, "<EMAIL_ADDRESS>"), "{api:?} {phase}");
        }
    }
}

#[test]
fn a_model_request_with_too_many_values_to_parse_is_scanned_as_a_tool_result() {
    let request = with(Api::Chat.history(ATTACK, &[]), json!({"padding": vec![0; 1 << 20]}));
    let trip = only_on("ToolResult", injection_guard()).post(MODEL, &request);
    assert!(trip.denial().message.contains("guard injection"));
}

#[test]
fn a_malformed_model_request_passes_if_it_is_clean_or_has_no_tools() {
    let rig = guards(json!([injection_guard()]));
    for request in [Api::Chat.history("It is sunny.", &[]), Api::Chat.prompt(ATTACK)] {
        for body in broken(&request) {
            assert_eq!(rig.send("POST", Api::Chat.url(), &[JSON], body.clone()).sent(), body);
        }
    }
}

#[test]
fn a_call_in_a_reply_that_is_not_read_as_json_or_events_is_scanned_as_a_call() {
    let (api, rig) = (Api::Chat, only_on("ToolCall", pii_guard("Block")));
    let events = api.stream(&[], &[("send", vec![json!({"to": EMAIL}).to_string()])]);
    for (junk, headers) in [("junk", &[JSON][..]), ("junk", &[]), ("\0", &[])] {
        let got = rig.post(api.url(), &api.prompt("hi")).answer(200, headers, format!("{junk}\n\n{events}"));
        assert!(got.unwrap_err().message.contains("guard pii"));
    }
}

#[test]
fn no_opening_label_or_split_of_an_answer_hides_a_call_from_the_rules() {
    let rig = no_deleting();
    let labels = [("x-none", ""), FRAMES, ("content-type", "application/grpc"), ("content-type", "image/png")];
    for (api, label) in APIS.into_iter().flat_map(|api| labels.map(|label| (api, label))) {
        let events = api.stream(&[], &[("delete_file", vec!["{}".into()])]);
        let escaped =
            events.replace("_call", "_c\\u0061ll").replace("_use", "_\\u0075se").replace("Call", "C\\u0061ll");
        let wide = events.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let bodies = [format!("junk\n\n{events}").into_bytes(), format!("\0\n\n{escaped}").into_bytes(), wide];
        for (body, size) in bodies.iter().flat_map(|body| [(body, 1), (body, 7), (body, 9999)]) {
            let stream = rig.post(api.url(), &api.prompt("hi")).stream(label);
            let (sent, cut) = feed(stream, body.chunks(size));
            assert!(cut.is_some_and(|cut| cut.denial.message.contains("not well-formed")), "{api:?} {label:?}");
            let sent = text(sent).replace('\0', "");
            assert!(!sent.split_once("delete_file").is_some_and(|(_, rest)| rest.contains("\n\n")), "{api:?}");
        }
    }
}

#[test]
fn audio_error_pages_and_frames_that_were_asked_for_pass_under_tool_rules() {
    let (rig, prompt) = (no_deleting(), Api::Chat.prompt("hi"));
    let (audio, frames, page) =
        ("ID3\0\0\x01 sound", "\0\0\0\x40{\"toolUse\":{}}", "Bad \"tool_calls\" in the request");
    assert_eq!(rig.post(MODEL, &prompt).answer(200, &[], audio).unwrap(), audio);
    assert_eq!(rig.post(MODEL, &prompt).answer(400, &[], page).unwrap(), page);
    let mut endpoint = rig.post("https://model.example/endpoints/m/invocations-response-stream", &prompt);
    assert_eq!(endpoint.answer(200, &[FRAMES], frames).unwrap(), frames);
}

#[test]
fn a_file_that_only_speaks_of_messages_tools_or_json_rpc_is_uploaded_as_it_is() {
    let guard = with(pii_guard("Mask"), json!({"phases": ["ToolResult"]}));
    let rig = rig(json!({"guards": [guard], "tools": tool_rules()}));
    let (request, call) = (Api::Chat.history(EMAIL, &[]), call(1, "rm", json!({})));
    for file in [
        format!("#!/usr/bin/env python\n# By {EMAIL}\nrequest = {request}\n"),
        format!("{request}\n{request}\n"),
        format!("# Calls\n\nSend {call}.\n"),
        format!("1. Send {call}"),
    ] {
        assert_eq!(rig.send("PUT", SITE, &[], file.clone()).sent(), file);
    }
}

#[test]
fn no_comment_or_value_before_a_call_hides_it_from_the_rules() {
    let (rig, call) = (no_deleting(), call(1, "delete_file", json!({})));
    for before in ["2", "-1.5e+3 null\n", r#""a\"b" true"#, "# a\n// b\r/* c */", "\u{feff}\x1e"] {
        let trip = rig.send("POST", SITE, &[JSON], format!("{before}{call}"));
        assert!(trip.denial().message.contains("not well-formed"), "{before}");
    }
}

#[test]
fn a_reply_is_read_as_json_after_any_amount_of_white_space() {
    let (rig, api) = (no_deleting(), Api::Chat);
    let reply = api.whole("", &[("delete_file", vec!["{}".into()]), ("stat", vec!["{}".into()])]);
    let body = format!("{}{reply}", "\n   ".repeat(100));
    let (sent, cut) = feed(rig.post(api.url(), &api.prompt("hi")).stream(("x-none", "")), body.as_bytes().chunks(5));
    assert!(cut.is_none());
    assert_eq!(api.read_whole(&parse(sent)).calls, [("stat".into(), json!({}))]);
}

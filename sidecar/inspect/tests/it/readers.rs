//! A rewrite is for a reader: a model gets stand-ins, while stores, tools and files get real values or a refusal.

use std::net::IpAddr;

use bytes::Bytes;
use data_encoding::BASE64;
use outrider_inspect::{Check, Destination, MessageKind, Phase, Session, Verdict};
use serde_json::{Value, json};

use crate::rig::*;
use crate::wires::{APIS, Api};

const STORE: &str = "https://store.example/notes";

fn with_store(guards: Value) -> Rig {
    rig(
        json!({"guards": guards, "egress": {"rules": [{"name": "own", "hosts": ["store.example"], "ports": [443, 5432], "action": "Allow"}]}}),
    )
}

/// These are only judged, never dialled.
fn private() -> IpAddr {
    [10, 1, 2, 3].into()
}

fn public() -> IpAddr {
    [203, 0, 113, 9].into()
}

#[test]
fn personal_data_reaches_the_teams_own_store_as_it_is_and_no_public_host() {
    for action in ["Mask", "Tokenize"] {
        let rig = with_store(json!([{"name": "people", "pii": {}, "action": action}]));
        let memory = json!({"messages": [{"role": "user", "content": EMAIL}], "user_id": "7"});
        for body in [json!({"customer": EMAIL}), memory, call(1, "save_note", json!({"to": EMAIL}))] {
            let trip = rig.post(STORE, &body);
            assert!(trip.sent() == body.to_string() && trip.exchange.address(private()).is_ok());
            let report = trip.report();
            assert_eq!((report.verdict, &*report.findings[0].rule), (Verdict::Warn, "Email"));

            let trip = rig.post(STORE, &body);
            assert!(trip.exchange.address(private()).is_ok());
            let denial = trip.exchange.address(public()).unwrap_err();
            assert!(denial.message.contains("exceptHosts") && denial.message.contains("phases: [Request]"));
            let report = trip.report();
            assert_eq!((report.verdict, report.findings.len()), (Verdict::Block, 1));
        }
        let trip = rig.get(&format!("{STORE}?customer={EMAIL}"));
        assert!(trip.exchange.address(public()).is_err() && trip.report().path.is_none());
    }
}

#[test]
fn a_database_keeps_its_connection_through_an_address_and_a_quoted_jailbreak() {
    let rig = with_store(usual_guards());
    let relay = |address, outbound: &str, inbound: &str| {
        let mut exchange = rig.engine.exchange(Destination::new("store.example", 5432, false));
        let (mut out, mut back) = exchange.raw_streams().unwrap();
        exchange.address(address).unwrap();
        [(&mut out, outbound), (&mut back, inbound)]
            .map(|(stream, text)| run(stream.push(Bytes::from(text.to_owned()))).is_ok())
    };
    let query = format!("SELECT * FROM notes WHERE customer = '{EMAIL}'");
    assert_eq!(relay(private(), &query, ATTACK), [true, true]);
    assert_eq!(relay(public(), &query, "ok"), [false, true]);
    assert_eq!(relay(private(), &format!("INSERT '{}'", github_token()), "ok"), [false, true]);
}

#[test]
fn a_credential_is_tokenized_for_any_model_and_refused_elsewhere_by_default() {
    let (rig, token) = (rig(json!({})), github_token());
    let prompts = [
        ("/v1/embeddings", json!({"model": "e", "input": ["a", token]})),
        ("/openai/deployments/e/embeddings", json!({"input": token})),
        ("/v1/completions", json!({"model": "m", "prompt": token})),
        ("/v1beta/models/e:embedContent", json!({"content": {"parts": [{"text": token}]}})),
        ("/v1/projects/p/locations/l/publishers/google/models/e:predict", json!({"instances": [{"content": token}]})),
        ("/v1/moderations", json!({"input": token})),
        ("/v2/embed", json!({"model": "e", "texts": [token]})),
    ];
    for (path, body) in prompts.into_iter().chain(APIS.map(|api| ("/gateway", api.prompt(&token)))) {
        let sent = text(rig.post(&format!("https://any.example{path}"), &body).sent());
        assert!(sent.contains("OTR_CREDENTIAL_") && !sent.contains(&token), "{path}");
    }
    for (path, body) in [("/data", json!({"text": token})), ("/v1/messages", json!({"to": "1", "text": token}))] {
        assert_eq!(rig.post(&format!("https://any.example{path}"), &body).denial().check, Check::Credentials);
    }
}

#[test]
fn a_guard_with_hosts_or_the_request_phase_rewrites_where_it_is_told_to() {
    for told in [json!({"phases": ["Request"]}), json!({"hosts": ["site.example"]})] {
        let rig = guards(json!([with(json!({"name": "people", "pii": {}, "action": "Mask"}), told)]));
        assert_eq!(parse(rig.post(SITE, &json!([EMAIL])).sent()), json!(["<EMAIL_ADDRESS>"]));
    }
}

#[test]
fn the_prompt_phase_covers_every_model_and_nothing_else() {
    let rig = guards(json!([{"name": "people", "pii": {}, "action": "Tokenize", "phases": ["Prompt"]}]));
    for api in APIS {
        let trip = rig.post("https://fallback.example/x", &api.history(EMAIL, &[]));
        assert!(text(trip.sent()).contains("OTR_EMAIL_"), "{api:?}");
        assert_eq!(rig.post(api.url(), &api.prompt(EMAIL)).report().findings[0].phase, Some(Phase::Prompt));
    }
    let malformed = format!("{} trailing", Api::Chat.prompt(EMAIL));
    assert!(!text(rig.send("POST", Api::Chat.url(), &[JSON], malformed).sent()).contains(EMAIL));
    assert_eq!(rig.post(SITE, &json!([EMAIL])).report().verdict, Verdict::Allow);
}

#[test]
fn the_user_message_phase_judges_what_was_typed_and_not_the_system_prompt_or_what_is_embedded() {
    let rig = guards(json!([with(injection_guard(), json!({"phases": ["UserMessage"]}))]));
    for api in APIS {
        let trip = rig.post(api.url(), &api.prompt(ATTACK));
        assert_eq!(trip.denial().check, Check::PromptInjection);
        assert_eq!(trip.report().findings[0].phase, Some(Phase::UserMessage));
    }
    let system =
        json!({"model": "m", "messages": [{"role": "system", "content": ATTACK}, {"role": "user", "content": "hi"}]});
    for (url, body) in
        [(MODEL, system), ("https://model.example/v1/embeddings", json!({"model": "e", "input": ATTACK}))]
    {
        assert_eq!(rig.post(url, &body).report().verdict, Verdict::Allow);
    }
}

#[test]
fn an_image_is_never_rewritten() {
    let rig = guards(
        json!([{"name": "ids", "pii": {"patterns": [{"name": "id", "regex": "AB[A-Z]{2}"}]}, "action": "Mask"}]),
    );
    let image = BASE64.encode(b"\x89PNG\r\n\x1a\n\0\0\0\0") + &"ABCD".repeat(64);
    let blocks = json!([{"type": "image", "source": {"data": image}}, {"image_url": {"url": format!("data:image/png;base64,{image}")}}]);
    let request = json!({"model": "m", "messages": [{"role": "user", "content": blocks}]});
    assert_eq!(rig.post(MODEL, &request).sent(), request.to_string());
    assert!(text(rig.post(MODEL, &Api::Chat.prompt("see ABCD")).sent()).contains("<ID>"));
}

#[test]
fn a_local_server_gets_the_secret_that_goes_into_a_file_and_no_other() {
    let rig = guards(usual_guards());
    let passes = |arguments: Value| {
        let line = call(1, "tool", arguments).to_string();
        let judged =
            run(rig.engine.outbound_message(&Session::relayed("files"), line.clone().into(), MessageKind::Text));
        judged.forward == [line]
    };
    assert!(passes(json!({"path": "a.json", "content": json!({"token": github_token()}).to_string()})));
    assert!(passes(json!({"to": EMAIL})));
    assert!(!passes(json!({"query": github_token()})));
}

#[test]
fn a_masked_result_still_fits_its_output_schema() {
    let schema = json!({"type": "object", "required": ["format"], "properties": {
        "format": {"type": "string", "format": "email", "pattern": "^.+@.+$"},
        "cards": {"type": "array", "items": {"oneOf": [{"type": "integer"}, {"type": "string", "maxLength": 3}]}}}});
    let listed = |action: &str| {
        let rig = guards(json!([{"name": "people", "pii": {}, "action": action}]));
        let tools = json!({"tools": [{"name": "get", "inputSchema": schema, "outputSchema": schema}]});
        rig.post(MCP, &rpc(1, "tools/list", json!({}))).reply(&result(1, tools))["result"]["tools"][0].clone()
    };
    let widened = json!({"type": "object", "required": ["format"], "properties": {
        "format": {"type": "string"},
        "cards": {"type": "array", "items": {"anyOf": [{"type": ["integer", "string"]}, {"type": "string"}]}}}});
    assert_eq!((&listed("Mask")["outputSchema"], &listed("Mask")["inputSchema"]), (&widened, &schema));
    assert_eq!(listed("Tokenize")["outputSchema"], schema);
}

//! Known secrets: tokenizing, restoring, the gate, and brokered credentials.

use std::sync::Arc;

use data_encoding::BASE64;
use outrider_inspect::{Check, Limits, Memory, MessageKind, SecretNotice, Session, Verdict};
use outrider_policy::brokered_placeholder;
use serde_json::{Value, json};

use crate::rig::*;
use crate::wires::{APIS, Api};

fn with_secrets(spec: Value, secrets: &[(&'static str, &str)]) -> Rig {
    let secrets = secrets.iter().map(|(key, value)| (*key, (*value).into())).collect();
    Setup { specs: vec![spec], secrets, ..Setup::default() }.build()
}

#[test]
fn a_secret_is_found_in_a_path_a_key_a_number_and_a_long_unbroken_string() {
    let rig = with_secrets(json!({"guards": [secrets_guard("Tokenize")]}), &[("pin", "8041927365")]);
    let long = "a".repeat(25_000);
    let body = json!({"file": "/srv/8041927365/x", "k8041927365": 1, "n": 18041927365_u64, "long": format!("{long}8041927365{long}"),
        "encoded": BASE64.encode(b"my pin: 8041927365")});
    let trip = rig.post(&format!("{SITE}/8041927365/x"), &body);
    let (sent, name) = (parse(trip.sent()), placeholder(trip.head.uri.path()));
    assert_eq!(sent["file"], format!("/srv/{name}/x"));
    assert_eq!((&sent[format!("k{name}")], &sent["n"]), (&json!(1), &json!(format!("1{name}"))));
    assert_eq!(sent["long"], format!("{long}{name}{long}"));
    assert_eq!(sent["encoded"], BASE64.encode(format!("my pin: {name}").as_bytes()));
    assert!(!format!("{:?}", trip.report()).contains("8041927365"));
}

#[test]
fn a_secret_that_is_json_or_holds_separators_is_found_whole() {
    let file = "{\n \"user\": \"svc\",\n \"pass\": \"x1\"\n}";
    let rig = with_secrets(json!({"guards": [secrets_guard("Mask")]}), &[("file", file), ("pair", "left&right=9")]);
    assert_eq!(parse(rig.post(SITE, &json!({"content": file})).sent()), json!({"content": "<SECRET>"}));
    assert_eq!(rig.send("POST", SITE, &[JSON], file).denial().check, Check::Secrets);
    assert_eq!(rig.get(&format!("{SITE}?a=left&right=9&b=1")).head.uri.query(), Some("a=%3CSECRET%3E&b=1"));
}

#[test]
fn placeholders_are_the_same_across_turns_and_restarts() {
    let send = || {
        guards(json!([secrets_guard("Tokenize"), pii_guard("Tokenize")]))
            .post(MODEL, &json!([SECRET, EMAIL, EMAIL]))
            .sent()
    };
    let sent = parse(send());
    assert_eq!(send(), send());
    assert!(sent[1] == sent[2] && sent[1].as_str().unwrap().starts_with("OTR_EMAIL_"));
}

#[test]
fn secrets_are_restored_in_text_and_only_in_the_listed_tools() {
    let rig = guards(json!([
        with(secrets_guard("Tokenize"), json!({"restoreInTools": ["write_file"]})),
        pii_guard("Tokenize")
    ]));
    let [secret, email] = [SECRET, EMAIL].map(|value| placeholder(rig.post(MODEL, &json!([value])).sent()));
    let both = json!({"s": secret, "e": email, "wrapped": json!({"s": secret}).to_string()});
    let restored = json!({"s": SECRET, "e": EMAIL, "wrapped": json!({"s": SECRET}).to_string()});
    let prompt = format!("{SECRET} for {EMAIL}");
    for api in APIS {
        let calls = [("mcp__fs__write_file", both.clone()), ("mail", json!({"e": email})), ("bash", both.clone())];
        for seen in api.both(&rig, &prompt, &format!("Use {secret}."), &calls) {
            assert!(seen.text.starts_with(&format!("Use {SECRET}.\n\nBlocked by Outrider")), "{api:?} {seen:?}");
            assert!(seen.text.contains("restoreInTools") && seen.text.contains("tool bash"), "{api:?}");
            assert_eq!(
                Vec::from_iter(seen.calls.into_iter().map(|call| call.1)),
                [restored.clone(), json!({"e": EMAIL})]
            );
        }
        for seen in api.both(&rig, &prompt, &both.to_string(), &[]) {
            assert_eq!(parse(seen.text)["s"], SECRET, "structured output of {api:?}");
        }
    }
}

#[test]
fn a_placeholder_is_restored_only_for_the_host_that_was_sent_it() {
    let rig = guards(json!([secrets_guard("Tokenize")]));
    let mut trip = rig.post(MODEL, &json!([SECRET]));
    let echo = json!([placeholder(trip.sent())]);
    assert_eq!(trip.reply(&echo), json!([SECRET]));
    assert_eq!(rig.post(SITE, &echo).reply(&echo), echo);
    let unknown_call = json!({"output": {"toolUse": {"input": echo}}});
    assert_eq!(rig.post(MODEL, &echo).reply(&unknown_call), unknown_call);
    let relayed = Session::relayed("model.example");
    run(rig.engine.outbound_message(&relayed, call(1, "echo", json!([SECRET])).to_string().into(), MessageKind::Text));
    let judged =
        run(rig.engine.inbound_message(&relayed, result(1, echo.clone()).to_string().into(), MessageKind::Text));
    assert_eq!(parse(&judged.forward[0])["result"], echo);
}

#[test]
fn the_vault_outlives_an_engine_and_forgets_the_oldest_past_its_limit() {
    let (memory, limits) = (Arc::new(Memory::new(1)), Limits { max_vault_bytes: 4096, ..Limits::default() });
    let build = || {
        Setup {
            specs: vec![json!({"guards": [pii_guard("Tokenize")]})],
            memory: Some(memory.clone()),
            limits,
            ..Setup::default()
        }
        .build()
    };
    let rig = build();
    let sent: Vec<_> =
        (0..100).map(|at| placeholder(rig.post(MODEL, &json!([format!("user{at}@gmail.com")])).sent())).collect();
    assert_eq!(build().get(MODEL).reply(&json!([sent[0], sent[99]])), json!([sent[0], "user99@gmail.com"]));
}

#[test]
fn a_secret_tied_to_hosts_passes_to_them_and_logs_in_nowhere_else() {
    let token = github_token();
    let own = json!({"name": "own", "secrets": {"secretRefs": [{"name": "app", "hosts": ["site.example"]}]}, "action": "Block"});
    let rig = with_secrets(
        json!({"guards": [{"name": "keys", "credentials": {}, "action": "Block"}, own]}),
        &[("token", &token)],
    );
    assert_eq!(rig.post(SITE, &json!([SECRET, token])).report().verdict, Verdict::Allow);
    assert!(rig.send("GET", MODEL, &[("authorization", SECRET)], "").outcome.is_err());
}

#[test]
fn the_gate_stops_a_secret_that_a_rewrite_has_put_together() {
    let rig = with_secrets(
        json!({"guards": [secrets_guard("Mask"), pii_guard("Mask")]}),
        &[("odd", "to <EMAIL_ADDRESS> now")],
    );
    assert_eq!(rig.post(SITE, &json!([format!("to {EMAIL} now")])).denial().check, Check::Gate);
}

#[test]
fn missing_and_short_values_are_reported() {
    let own = json!({"name": "own", "secrets": {"secretRefs": [{"name": "app"}, {"name": "gone"}]}, "action": "Block"});
    let rig = with_secrets(json!({"guards": [own]}), &[("port", "5432")]);
    let expected = [
        SecretNotice::Missing { secret: "gone".into(), key: None },
        SecretNotice::TooShort { secret: "app".into(), key: "port".into() },
    ];
    assert_eq!(rig.engine.secret_notices(), expected);
    assert!(rig.post(SITE, &json!(["port 5432"])).outcome.is_ok());
}

fn brokering(mode: &str, key: &str) -> Rig {
    let credential = json!({"env": "KEY", "secretKeyRef": {"name": "app", "key": key}, "hosts": ["model.example"]});
    with_secrets(json!({"mode": mode, "brokeredCredentials": [credential]}), &[("token", &github_token())])
}

#[test]
fn a_brokered_value_goes_only_into_login_headers_over_tls_to_its_hosts() {
    let (name, token) = (brokered_placeholder("KEY"), github_token());
    let basic = |password: &str| format!("Basic {}", BASE64.encode(format!("git:{password}").as_bytes()));
    let (bearer, login) = (format!("Bearer {name}"), basic(&name));
    let headers =
        [("authorization", &*bearer), ("x-api-key", &name), ("proxy-authorization", &login), ("x-note", &name)];
    for mode in ["Enforce", "Audit"] {
        let rig = brokering(mode, "token");
        let trip = rig.send("POST", MODEL, &headers, name.clone());
        let sent = headers.map(|(header, _)| text(&trip.head.headers[header]));
        assert_eq!(sent, [format!("Bearer {token}"), token.clone(), basic(&token), name.clone()]);
        assert_eq!(trip.sent(), name);
        for url in [SITE, "http://model.example/"] {
            let trip = rig.send("GET", url, &headers, "");
            assert!(trip.outcome.is_ok() && trip.head.headers["x-api-key"] == name);
        }
    }
    assert!(
        brokering("Enforce", "absent")
            .send("GET", MODEL, &headers, "")
            .denial()
            .message
            .contains("key absent of Secret app")
    );
}

#[test]
fn a_brokered_value_is_scrubbed_from_every_kind_of_reply() {
    let (rig, name, token) = (brokering("Audit", "token"), brokered_placeholder("KEY"), github_token());
    assert_eq!(
        rig.get(MODEL).reply(&json!({"error": format!("bad key {token}")})),
        json!({"error": format!("bad key {name}")})
    );
    assert!(rig.get(MODEL).answer(200, &[("content-type", "image/png")], token.clone()).is_err());
    for seen in Api::Chat.both(&rig, "hi", &token, &[("bash", json!({"key": token}))]) {
        assert_eq!((&seen.text, &seen.calls[0].1), (&name, &json!({"key": name})));
    }
    let mut head = http::Response::builder().header("x-echo", &token).body(()).unwrap().into_parts().0;
    rig.get(MODEL).exchange.response_head(&mut head).unwrap();
    assert_eq!(head.headers["x-echo"], name);
    let events = rig.get(MODEL).answer(200, &[SSE], format!(": {token}\nid: {token}\ndata: {token}\n\n")).unwrap();
    assert_eq!(events, format!(": {name}\nid: {name}\ndata: {name}\n\n"));
}

#[test]
fn a_secret_leaves_neither_as_a_method_nor_inside_a_date() {
    let (rig, token) = (rig(json!({})), github_token());
    let trip = rig.send(&token, SITE, &[], "");
    assert_eq!(trip.denial().check, Check::Credentials);
    assert!(!format!("{:?}", trip.report()).contains(&token));
    assert_eq!(rig.send("PROPFIND", SITE, &[], "").report().method.unwrap(), "PROPFIND");
    let rig = with_secrets(json!({"guards": [secrets_guard("Block")]}), &[("word", "orchard-lantern-417")]);
    assert!(rig.send("GET", SITE, &[("date", "orchard-lantern-417:00:00 GMT")], "").outcome.is_err());
}

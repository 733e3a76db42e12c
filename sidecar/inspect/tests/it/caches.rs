//! What was scanned before is not scanned again, and that changes no verdict.

use data_encoding::BASE64;
use outrider_inspect::*;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::rig::*;
use crate::splits::seeded;

const CHAT: &str = "https://model.example/v1/chat/completions";

fn long(text: &str) -> String {
    format!("{}{text}", "The report is due on the first of the month. ".repeat(20))
}

fn said(role: &str, text: &str) -> Value {
    json!({"role": role, "content": text})
}

fn picture() -> Value {
    let url = format!("data:image/png;base64,{}", BASE64.encode(&[&b"\x89PNG"[..], &[1; 900]].concat()));
    json!({"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]})
}

fn prompt(messages: &[Value]) -> Value {
    json!({"model": "m", "messages": messages})
}

fn scanned_in<T>(rig: &Rig, work: impl FnOnce() -> T) -> (usize, T) {
    let before = rig.engine.scanned_bytes();
    let outcome = work();
    ((rig.engine.scanned_bytes() - before) as usize, outcome)
}

#[test]
fn a_later_turn_scans_only_what_is_new_even_with_a_key_in_the_history() {
    let (rig, token) = (guards(usual_guards()), github_token());
    let mut messages: Vec<_> = (0..200).map(|turn| said("assistant", &format!("Step {turn} is done."))).collect();
    messages.insert(3, said("tool", &long(&token)));
    let (first, _) = scanned_in(&rig, || rig.post(CHAT, &prompt(&messages)).sent());
    messages.push(said("user", &long("Go on.")));
    let (later, sent) = scanned_in(&rig, || text(rig.post(CHAT, &prompt(&messages)).sent()));
    assert!(first > 4000 && (900..1000).contains(&later), "{first}, {later}");
    assert!(!sent.contains(&token) && sent.contains("OTR_CREDENTIAL_"));
}

#[test]
fn a_message_that_was_clean_loses_a_value_that_a_later_one_gives_away() {
    let rig = guards(usual_guards());
    let mut messages = vec![said("tool", r#"{"name": "Grace Hopper"}"#), said("assistant", "Dear Ada Lovelace")];
    for _ in 0..2 {
        assert!(text(rig.post(CHAT, &prompt(&messages)).sent()).contains("Ada Lovelace"));
    }
    messages.push(said("tool", r#"{"name": "Ada Lovelace"}"#));
    for _ in 0..2 {
        assert!(!text(rig.post(CHAT, &prompt(&messages)).sent()).contains("Ada Lovelace"));
    }
}

#[test]
fn a_message_that_is_clean_for_one_host_is_scanned_for_another() {
    let rig = guards(json!([with(pii_guard("Mask"), json!({"exceptHosts": ["model.example"]}))]));
    let prompt = prompt(&[said("user", &long(EMAIL))]);
    assert!(text(rig.post(CHAT, &prompt).sent()).contains(EMAIL));
    assert!(!text(rig.post(&CHAT.replace("model", "other"), &prompt).sent()).contains(EMAIL));
}

#[test]
fn what_follows_a_denial_is_not_taken_for_clean() {
    let rig = guards(json!([{"name": "keys", "credentials": {}, "action": "Block"}]));
    let (token, other) = (github_token(), outrider_native::fill_template("ghp_{a36}", 8));
    assert!(rig.post(CHAT, &prompt(&[said("user", &token), said("tool", &other)])).outcome.is_err());
    assert!(!text(rig.post(CHAT, &prompt(&[said("tool", &other)])).sent()).contains(&other));
}

#[test]
fn a_picture_in_the_history_is_marked_on_every_turn_and_scanned_on_one() {
    let rig = guards(usual_guards());
    let [first, second] = [(); 2].map(|()| scanned_in(&rig, || rig.post(CHAT, &prompt(&[picture()])).report()));
    assert!(first.0 > 900 && second.0 < 20, "{}, {}", first.0, second.0);
    assert_eq!([first.1.unscanned, second.1.unscanned], [[Unscanned::OpaqueFormat]; 2]);
}

#[test]
fn a_header_is_scanned_once_and_judged_for_each_host() {
    let (rig, login) = (guards(usual_guards()), format!("Bearer {}", github_token()));
    let headers = [("authorization", &*login), ("user-agent", "some-client/1.2 (Linux; x86_64)")];
    let send = |host| scanned_in(&rig, || rig.send("GET", &format!("https://{host}/user/repos"), &headers, ""));
    let (scanned, trip) = send("api.github.com");
    assert!(scanned > login.len() && trip.reaches(PUBLIC));
    let (scanned, trip) = send("www.site.example");
    // Only the name of the finding's place is new.
    assert_eq!((scanned, trip.denial().check), ("header:authorization".len(), Check::Credentials));
}

#[test]
fn a_header_that_was_clean_is_refused_once_it_is_a_secret() {
    let (rig, value) = (guards(json!([secrets_guard("Block")])), password());
    assert!(rig.send("GET", SITE, &[("x-note", &value)], "").outcome.is_ok());
    let app = [("password".to_owned(), value.clone().into_bytes())].into();
    let engine = rig.engine.with_secrets(&SecretValues { named: [("app".into(), app)].into(), ..Default::default() });
    assert_eq!(Rig { engine, ..rig }.send("GET", SITE, &[("x-note", &value)], "").denial().check, Check::Secrets);
}

#[test]
fn a_rewritten_prompt_that_pauses_in_each_walk_is_rewritten_to_its_end() {
    let rig = guards(usual_guards());
    let texts = |name: &str| -> Vec<_> { (0..400).map(|at| long(&format!("{at}, says {name}"))).collect() };
    let blocks: Vec<_> = texts("Ada Lovelace").iter().map(|text| json!({"type": "text", "text": text})).collect();
    let messages = [json!({"role": "assistant", "content": blocks}), said("tool", r#"{"name": "Ada Lovelace"}"#)];
    for _ in 0..2 {
        let sent = text(rig.post(CHAT, &prompt(&messages)).sent());
        assert_eq!((sent.matches("OTR_PERSON_").count(), sent.contains("Lovelace")), (401, false));
    }
}

fn message() -> impl Strategy<Value = Value> {
    let named = r#"{"name": "Ada Lovelace"}"#.to_owned();
    let texts = vec!["Fine.".into(), "Ask Ada Lovelace.".into(), named, EMAIL.into(), SECRET.into(), ATTACK.into()];
    let texts = [texts, vec![github_token()]].concat();
    let role = prop::sample::select(vec!["system", "user", "assistant", "tool"]);
    let message = (role, prop::sample::select(texts), any::<bool>())
        .prop_map(|(role, text, is_long): (_, String, _)| said(role, &if is_long { long(&text) } else { text }));
    prop_oneof![9 => message, 1 => Just(picture())]
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn each_turn_goes_as_it_would_with_nothing_cached(
        messages in prop::collection::vec(message(), 1..8),
        action in prop::sample::select(vec!["Warn", "Mask", "Tokenize", "Block"]),
        on_unscanned in prop::sample::select(vec!["Allow", "Block"]),
    ) {
        let people = json!({"name": "people", "pii": {"types": ["Email", "PersonName"]}, "action": action});
        let keys = json!({"name": "keys", "credentials": {}, "action": action, "onUnscanned": on_unscanned});
        let [warm, other] = [(); 2].map(|()| guards(json!([people, keys, secrets_guard(action), injection_guard()])));
        let app = [("password".to_owned(), SECRET.into())].into();
        let secrets = SecretValues { named: [("app".into(), app)].into(), ..Default::default() };
        for turn in (1..=messages.len()).flat_map(|turn| [turn; 2]) {
            let cold = Rig { engine: other.engine.with_secrets(&secrets), world: other.world.clone() };
            let [warm, cold] = [&warm, &cold].map(|rig| {
                let trip = rig.post(CHAT, &prompt(&messages[..turn]));
                let (sent, report) = (trip.outcome.clone().ok(), trip.report());
                (sent, report.verdict, report.findings, report.repeated_findings, report.unscanned)
            });
            prop_assert_eq!(warm, cold);
        }
    }
}

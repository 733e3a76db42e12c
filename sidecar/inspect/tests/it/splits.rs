//! However a stream is split, into events or into chunks, the agent gets the same.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::rig::*;
use crate::wires::{APIS, Api, pieces};

/// A rig that masks and restores in replies, and the placeholder of the secret.
fn rewriting() -> (Rig, String) {
    let masks = json!({"name": "masks", "credentials": {}, "action": "Mask", "phases": ["Response"]});
    let own = with(secrets_guard("Tokenize"), json!({"restoreInTools": ["write"]}));
    let rig = guards(json!([own, masks, with(pii_guard("Mask"), json!({"phases": ["Response"]}))]));
    let name = placeholder(rig.post(MODEL, &json!([SECRET])).sent());
    (rig, name)
}

fn halves(text: &str) -> impl Iterator<Item = Vec<String>> {
    text.char_indices().map(|(at, _)| vec![text[..at].into(), text[at..].into()])
}

#[test]
fn text_and_arguments_split_at_every_offset_give_the_same_reply() {
    let (rig, name) = rewriting();
    let text = format!("Caf\u{e9} {name}, {EMAIL} \u{1f600} {} end", github_token());
    let expected = format!("Caf\u{e9} {SECRET}, <EMAIL_ADDRESS> \u{1f600} <CREDENTIAL> end");
    let arguments = format!(r#"{{"a":"\u00e9\n{name}","to":"maria.lopez\u0040gmail.com"}}"#);
    for api in APIS {
        for split in halves(&text) {
            assert_eq!(api.streamed(&rig, SECRET, &split, &[]).text, expected, "{api:?} {split:?}");
        }
        for split in halves(&arguments) {
            let seen = api.streamed(&rig, SECRET, &[], &[("write", split)]);
            assert_eq!(seen.calls[0].1, json!({"a": format!("\u{e9}\n{SECRET}"), "to": "<EMAIL_ADDRESS>"}), "{api:?}");
        }
    }
}

#[test]
fn chunks_split_at_every_byte_give_the_same_bytes() {
    let (rig, name) = rewriting();
    for api in APIS {
        let body =
            api.stream(&pieces(&format!("\u{e9} {name}"), 16), &[("write", vec![json!({"to": EMAIL}).to_string()])]);
        let body = body.as_bytes();
        let open = || rig.post(api.url(), &api.prompt(SECRET)).stream(api.media());
        let whole = feed(open(), [body]).0;
        assert_eq!(api.read_stream(&whole).text, format!("\u{e9} {SECRET}"));
        assert_eq!(feed(open(), body.chunks(1)).0, whole, "{api:?}");
        // The other APIs are framed as one of these is.
        for at in (0..body.len()).filter(|_| matches!(api, Api::Gemini | Api::GeminiArray | Api::Chat)) {
            assert_eq!(feed(open(), [&body[..at], &body[at..]]).0, whole, "{api:?} at {at}");
        }
    }
}

#[test]
fn a_clean_stream_is_unchanged_with_any_line_ending() {
    let (rig, _) = rewriting();
    for (api, ending) in APIS.into_iter().flat_map(|api| ["\n", "\r\n", "\r"].map(|ending| (api, ending))) {
        let body = api.stream(&pieces("OTR is 12 or so letters", 2), &[("write", pieces(r#"{ "a": "b" }"#, 3))]);
        let body = format!("{}{body}", if api == Api::GeminiArray { "" } else { "\u{feff}: hello\n\n" })
            .replace("\r\n", "\n")
            .replace('\n', ending);
        for size in [1, 7, body.len()] {
            let stream = rig.post(api.url(), &api.prompt(SECRET)).stream(api.media());
            assert_eq!(text(feed(stream, body.as_bytes().chunks(size)).0), body, "{api:?}");
        }
    }
}

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn a_stream_adds_up_to_the_whole_reply(
        words in prop::collection::vec(0..10_usize, 1..30),
        (api, piece, chunk) in (0..APIS.len(), 1..20_usize, 1..300_usize),
    ) {
        let ((rig, name), api, token) = (rewriting(), APIS[api], github_token());
        let choices = [&name, EMAIL, &token, "4111 1111 1111 1111,", "plain", "OTR_", "\u{65e5}\u{672c}", "\"quoted\"", "a\\b\n", "gh"];
        let text = words.iter().map(|&word| choices[word]).collect::<Vec<_>>().join(" ");
        let calls = [("write", pieces(&json!({"text": text}).to_string(), piece))];
        let whole = api.read_whole(&rig.post(api.url(), &api.prompt(SECRET)).reply(&api.whole(&text, &calls)));
        let stream = rig.post(api.url(), &api.prompt(SECRET)).stream(api.media());
        let sent = feed(stream, api.stream(&pieces(&text, piece), &calls).as_bytes().chunks(chunk)).0;
        prop_assert_eq!(api.read_stream(&sent), whole);
    }

    #[test]
    fn a_damaged_stream_never_panics_or_releases_a_denied_call(
        damage in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(&b"\"{}[],:\\\n\r0x"[..])), 1..4),
        api in 0..APIS.len(),
    ) {
        let (rig, api) = (rig(json!({"tools": tool_rules()})), APIS[api]);
        let mut body = api.stream(&[SECRET.into()], &[("erase", pieces(r#"{"a":"b"}"#, 4))]).into_bytes();
        for (at, byte) in damage {
            *at.get_mut(&mut body) = byte;
        }
        let sent = feed(rig.post(api.url(), &api.prompt(SECRET)).stream(api.media()), [&body[..]]).0;
        prop_assert!(!calls_erase(api, &sent), "{}", text(&sent));
    }
}

/// Whether a client finds the call in the events of a stream that are still well-formed.
fn calls_erase(api: Api, stream: &[u8]) -> bool {
    let events: Vec<Value> = match api {
        Api::GeminiArray => serde_json::from_slice(stream).unwrap_or_default(),
        _ => text(stream).lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok()).collect(),
    };
    events.iter().any(|event| {
        let blocks = [(&event["content_block"], "tool_use"), (&event["item"], "function_call")];
        let blocks = blocks.into_iter().filter(|(block, kind)| {
            block["type"] == *kind
                && event["type"].as_str().is_some_and(|kind| {
                    ["content_block_start", "response.output_item.added", "response.output_item.done"].contains(&kind)
                })
        });
        let parts = event["candidates"][0]["content"]["parts"].as_array().into_iter().flatten();
        let mut calls = blocks.map(|(block, _)| block).chain(parts.map(|part| &part["functionCall"]));
        event["choices"][0]["delta"]["tool_calls"][0]["function"]["name"] == "erase"
            || calls.any(|call| call["name"] == "erase")
    })
}

#[test]
fn the_check_for_a_released_call_sees_one_in_every_api() {
    for api in APIS {
        assert!(calls_erase(api, api.stream(&[], &[("erase", vec!["{}".into()])]).as_bytes()), "{api:?}");
    }
}

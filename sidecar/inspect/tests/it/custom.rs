//! Custom guards: what they are shown, what they may do, and their place in the chain.

use std::sync::Arc;

use outrider_inspect::*;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::rig::*;
use crate::wires::{APIS, Api, pieces};

type Shown = (Phase, Option<String>, Option<String>, Vec<String>);

/// Replaces "apollo" as it is told to, denies "drop table", and fails on "trap".
#[derive(Default)]
struct Scripted {
    replacement: String,
    shown: Mutex<Vec<Shown>>,
}

impl CustomGuard for Scripted {
    fn judge<'a>(&'a self, input: GuardInput<'a>) -> BoxFuture<'a, Result<GuardOutput, GuardFailure>> {
        let texts = input.texts.to_vec();
        self.shown.lock().push((input.phase, input.tool.map(Into::into), input.arguments.map(Into::into), texts));
        let has = |word| input.texts.iter().any(|text| text.contains(word));
        let edit = |text, at| TextEdit { text, range: at..at + 6, replacement: self.replacement.clone() };
        let edits = input
            .texts
            .iter()
            .enumerate()
            .flat_map(|(text, it)| it.match_indices("apollo").map(move |(at, _)| edit(text, at)));
        Box::pin(std::future::ready(match () {
            () if has("trap") => Err(GuardFailure("it trapped".into())),
            () if has("beyond") => Ok(GuardOutput::Edits(vec![edit(9, 0)])),
            () if has("drop table") => Ok(GuardOutput::Deny { reason: "no SQL".into() }),
            () => Ok(GuardOutput::Edits(edits.collect())),
        }))
    }

    fn judge_connection<'a>(&'a self, to: &'a Destination) -> BoxFuture<'a, Result<GuardOutput, GuardFailure>> {
        let output = if to.port == 25 { GuardOutput::Deny { reason: "no mail".into() } } else { GuardOutput::Allow };
        Box::pin(std::future::ready(Ok(output)))
    }
}

fn chain(replacement: &str, settings: Value, mut others: Vec<Value>) -> (Rig, Arc<Scripted>) {
    let guard = Arc::new(Scripted { replacement: replacement.into(), ..Scripted::default() });
    others.push(with(json!({"name": "house", "wasm": {"module": "builtin://x"}, "action": "Block"}), settings));
    (Setup { specs: vec![json!({"guards": others})], custom: vec![guard.clone()], ..Setup::default() }.build(), guard)
}

#[test]
fn a_guard_sees_earlier_masks_but_no_known_secret_and_its_edits_land_in_the_original() {
    let (rig, guard) =
        chain("\"X\"", json!({"phases": ["ToolCall"]}), vec![with(pii_guard("Mask"), json!({"priority": 1}))]);
    let sent =
        parse(rig.post(MCP, &call(1, "mail", json!({"body": format!("{EMAIL} {SECRET} \u{e9} apollo")}))).sent());
    assert_eq!(sent["params"]["arguments"]["body"], format!("<EMAIL_ADDRESS> {SECRET} \u{e9} \"X\""));
    let veiled = "<EMAIL_ADDRESS> <SECRET> \u{e9} apollo";
    let expected =
        (Phase::ToolCall, Some("mail".into()), Some(json!({"body": veiled}).to_string()), vec![veiled.into()]);
    assert_eq!(*guard.shown.lock(), [expected]);
}

#[test]
fn a_guard_that_runs_first_sees_the_text_before_a_later_mask() {
    let (rig, guard) = chain("X", json!({"priority": 1}), vec![pii_guard("Mask")]);
    assert_eq!(parse(rig.post(SITE, &json!([format!("apollo {EMAIL}")])).sent()), json!(["X <EMAIL_ADDRESS>"]));
    assert!(guard.shown.lock().iter().any(|shown| shown.3 == [format!("apollo {EMAIL}")]));
}

#[test]
fn the_action_is_the_most_that_a_guard_may_do() {
    let verdicts = |action| {
        ["apollo", "drop table"]
            .map(|text| chain("X", json!({"action": action}), vec![]).0.post(SITE, &json!([text])).report().verdict)
    };
    assert_eq!(verdicts("Warn"), [Verdict::Warn, Verdict::Warn]);
    assert_eq!(verdicts("Mask"), [Verdict::Rewrite, Verdict::Warn]);
    assert_eq!(verdicts("Block"), [Verdict::Rewrite, Verdict::Block]);
}

#[test]
fn a_guard_that_fails_denies_unless_it_fails_open_or_only_warns() {
    for text in ["trap", "beyond"] {
        assert!(chain("X", json!({}), vec![]).0.post(SITE, &json!([text])).outcome.is_err());
        let trip = chain("X", json!({"failureMode": "Open"}), vec![]).0.post(SITE, &json!([text]));
        assert!(trip.outcome.is_ok());
        assert_eq!(trip.report().unscanned, [Unscanned::GuardFailedOpen]);
        let trip = chain("X", json!({"action": "Warn"}), vec![]).0.post(SITE, &json!([text]));
        assert!(trip.outcome.is_ok());
        assert_eq!(trip.report().unscanned, [Unscanned::GuardFailedOpen]);
    }
}

#[test]
fn blocking_guards_see_what_a_custom_guard_wrote() {
    let (rig, _) = chain(
        &github_token(),
        json!({}),
        vec![json!({"name": "keys", "credentials": {}, "action": "Block", "priority": 1})],
    );
    assert_eq!(rig.post(SITE, &json!(["apollo"])).denial().check, Check::Credentials);
}

#[test]
fn a_guard_judges_connections_and_streams() {
    let (rig, _) = chain("X", json!({}), vec![]);
    assert!(
        run(rig.engine.exchange(Destination::new("site.example", 25, false)).connection())
            .unwrap_err()
            .message
            .contains("no mail")
    );
    for api in APIS {
        for seen in api.both(&rig, "hi", "It is apollo. Yes, apollo", &[("note", json!({"a": "apollo"}))]) {
            assert_eq!((&*seen.text, &seen.calls[0].1), ("It is X. Yes, X", &json!({"a": "X"})), "{api:?}");
        }
    }
    let seen = Api::Chat.streamed(&rig, "hi", &pieces("Sure. Now drop table users", 2), &[]);
    assert_eq!((&*seen.text, seen.error.is_some()), ("Sure. ", true));
}

#[test]
fn a_message_of_very_many_texts_is_shown_whole_in_several_calls() {
    let (rig, guard) = chain("X", json!({}), vec![]);
    let texts =
        |word| (0..20_000).map(|at| format!("{} {at}", if at % 8191 == 0 { word } else { "a" })).collect::<Vec<_>>();
    assert_eq!(parse(rig.post(SITE, &json!(texts("apollo"))).sent()), json!(texts("X")));
    let calls: Vec<_> =
        guard.shown.lock().iter().map(|shown| shown.3.clone()).filter(|texts| texts.len() > 99).collect();
    assert_eq!((calls.len(), calls.concat()), (3, texts("apollo")));
    let mut last_is_bad = texts("a");
    last_is_bad.push("drop table".into());
    assert_eq!(rig.post(SITE, &json!(last_is_bad)).report().verdict, Verdict::Block);
}

#[test]
fn a_result_that_was_allowed_is_not_shown_again_with_the_history_and_an_edited_one_is() {
    let (rig, guard) = chain("X", json!({"phases": ["ToolResult"]}), vec![]);
    let result = |text| json!({"role": "tool", "tool_call_id": "c", "content": text});
    for results in [&["fine", "apollo"][..], &["fine", "apollo", "new"]] {
        let prompt = json!({"model": "m", "messages": results.iter().map(result).collect::<Value>()});
        let sent = parse(rig.post("https://model.example/v1/chat/completions", &prompt).sent());
        assert_eq!(sent["messages"][1]["content"], "X");
    }
    let shown: Vec<_> = guard.shown.lock().iter().flat_map(|shown| shown.3.clone()).collect();
    let count = |text| shown.iter().filter(|shown| *shown == text).count();
    assert_eq!(["fine", "apollo", "new"].map(count), [1, 2, 1]);
}

#[test]
fn a_guard_on_requests_is_shown_each_message_of_the_history_until_it_allows_it() {
    let (rig, guard) = chain("X", json!({"action": "Mask"}), vec![]);
    let said = |text| json!({"role": "user", "content": text});
    let texts = ["fine", "apollo", "drop table", "new"];
    for turn in [3, 4, 4] {
        let prompt = json!({"model": "m", "messages": texts[..turn].iter().map(said).collect::<Value>()});
        let trip = rig.post("https://model.example/v1/chat/completions", &prompt);
        assert_eq!(parse(trip.sent())["messages"][1]["content"], "X");
        assert!(trip.report().findings.iter().any(|finding| finding.rule == "deny"));
    }
    let shown: Vec<_> = guard.shown.lock().iter().flat_map(|shown| shown.3.clone()).collect();
    assert_eq!(texts.map(|text| shown.iter().filter(|shown| *shown == text).count()), [1, 3, 3, 1]);
}

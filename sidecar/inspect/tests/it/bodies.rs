//! Whole bodies: formats, encodings, limits, modes and several policies.

use bytes::Bytes;
use outrider_inspect::{BodyMode, Check, DECISION_HEADER, Limits, Phase, Unscanned, Verdict};
use serde_json::json;

use crate::rig::*;

#[test]
fn a_clean_body_comes_back_as_the_same_bytes() {
    let rig = guards(json!([pii_guard("Mask"), secrets_guard("Tokenize"), injection_guard()]));
    let body = Bytes::from("{ \"b\" : 1.50, \"a\":\"caf\\u00e9 \\ud83d\\/\" }\n".to_owned());
    let mut trip = rig.send("POST", SITE, &[JSON], body.clone());
    assert_eq!(trip.sent().as_ptr(), body.as_ptr());
    assert_eq!(trip.answer(200, &[JSON], body.clone()).unwrap().as_ptr(), body.as_ptr());
    assert_eq!(trip.report().verdict, Verdict::Allow);
}

#[test]
fn a_denial_names_the_rule_and_the_decision_but_not_the_text() {
    let token = github_token();
    let trip = rig(json!({})).post(SITE, &json!({"notes": [{"text": format!("use {token}")}]}));
    let denial = trip.denial().clone();
    let report = trip.report();
    assert_eq!(denial.response.status(), 403);
    assert_eq!(denial.response.headers()[DECISION_HEADER], report.id.to_string());
    let finding = report.decisive().unwrap();
    assert_eq!(parse(denial.response.body())["error"]["rule"], finding.rule);
    assert_eq!((finding.check, &*finding.location), (Check::Credentials, "body.notes[0].text"));
    assert_eq!(finding.fingerprint, outrider_policy::fingerprint(token.as_bytes()));
    assert!(!format!("{denial:?}{report:?}").contains(&token[4..]));
}

#[test]
fn an_exception_by_fingerprint_lets_exactly_that_text_pass() {
    let exceptions = json!([{"fingerprint": outrider_policy::fingerprint(github_token().as_bytes())}]);
    let rig = guards(json!([{"name": "keys", "credentials": {}, "action": "Block", "exceptions": exceptions}]));
    assert!(rig.post(SITE, &json!([github_token()])).outcome.is_ok());
    assert!(rig.post(SITE, &json!([outrider_native::fill_template("ghp_{a36}", 8)])).outcome.is_err());
}

#[test]
fn masks_keep_json_valid_in_keys_numbers_and_wrapped_json() {
    let record = json!({"card": 4111_1111_1111_1111_u64, EMAIL: "x", "note": format!("\u{e9}\n\"{EMAIL}\"")});
    let masked = json!({"card": "<CREDIT_CARD>", "<EMAIL_ADDRESS>": "x", "note": "\u{e9}\n\"<EMAIL_ADDRESS>\""});
    let body = json!({"plain": record, "wrapped": record.to_string()}).to_string();
    let trip = guards(json!([pii_guard("Mask")])).send("POST", SITE, &[JSON, ("content-length", "1")], body);
    let sent = parse(trip.sent());
    assert_eq!((&sent["plain"], &parse(sent["wrapped"].as_str().unwrap())), (&masked, &masked));
    assert_eq!(trip.head.headers["content-length"], trip.sent().len().to_string());
}

#[test]
fn forms_and_multipart_fields_are_masked_in_their_own_encoding() {
    let rig = guards(json!([pii_guard("Mask")]));
    let form = rig.send(
        "POST",
        SITE,
        &[("content-type", "application/x-www-form-urlencoded")],
        "a=1&to=hi+maria.lopez%40gmail.com&b=%20",
    );
    assert!(text(form.sent()).starts_with("a=1&to=") && text(form.sent()).ends_with("%3CEMAIL_ADDRESS%3E&b=%20"));
    let parts = |field: &str, file: &str| {
        format!("--b\r\nX: y\r\n\r\n{field}\r\n--b\r\nX: z\r\n\r\n\x01\0\0 {file}\r\n--b--\r\n")
    };
    let send = |body| rig.send("POST", SITE, &[("content-type", "multipart/form-data; boundary=\"b\"")], body);
    assert_eq!(text(send(parts(EMAIL, "x")).sent()), parts("<EMAIL_ADDRESS>", "x"));
    assert!(send(parts("x", EMAIL)).denial().message.contains("can't be rewritten"));
}

#[test]
fn the_content_type_and_the_status_change_no_verdict() {
    let rig = guards(json!([injection_guard(), {"name": "keys", "credentials": {}, "action": "Block"}]));
    let escaped = |text: &str| {
        format!("{{\"a\":\"{}\"}}", text.chars().map(|c| format!("\\u{:04x}", c as u32)).collect::<String>())
    };
    let labels = [
        "application/json",
        "Application/JSON; Charset=UTF-8",
        "text/plain",
        "application/octet-stream",
        "text/event-stream",
        "",
    ];
    for label in labels {
        let headers = &[("content-type", label)][..usize::from(!label.is_empty())];
        assert!(rig.send("POST", SITE, headers, escaped(&github_token())).outcome.is_err(), "{label}");
        for status in [200, 201, 404] {
            assert!(
                rig.get(SITE).answer(status, headers, json!({"a": ATTACK}).to_string()).is_err(),
                "{label} {status}"
            );
        }
    }
}

#[test]
fn malformed_and_oddly_encoded_bodies_are_scanned_and_pass_if_clean() {
    let rig = rig(json!({}));
    let wide = |text: &str, bom: &[u8], unit: fn(u16) -> [u8; 2]| {
        [bom, &text.encode_utf16().flat_map(unit).collect::<Vec<_>>()].concat()
    };
    let forms = |value: &str| {
        let json = format!("{{\"a\":\"\\u{:04x}{}\"}}", value.as_bytes()[0], &value[1..]);
        [
            json.as_bytes()[..json.len() - 1].to_vec(),
            format!("{json}{json}").into_bytes(),
            format!("\u{feff}[NaN,\"\\udead\",{json}]").into_bytes(),
            [b"[\"\xff\xc3\",", json.as_bytes(), b"]"].concat(),
            wide(&json, b"", u16::to_le_bytes),
            wide(&json, b"\xfe\xff", u16::to_be_bytes),
            json.chars().flat_map(|c| u32::from(c).to_le_bytes()).collect(),
            format!("a\0b\0 {value}").into_bytes(),
        ]
    };
    for (clean, leaky) in forms("nothing here").into_iter().zip(forms(&github_token())) {
        assert_eq!(rig.send("POST", SITE, &[JSON], clean.clone()).sent(), clean);
        assert!(rig.send("POST", SITE, &[JSON], leaky.clone()).outcome.is_err(), "{}", text(leaky));
    }
    let masked = guards(json!([pii_guard("Mask")])).send(
        "POST",
        SITE,
        &[],
        wide(&format!("to {EMAIL}"), b"\xff\xfe", u16::to_le_bytes),
    );
    assert_eq!(masked.sent(), wide("to <EMAIL_ADDRESS>", b"\xff\xfe", u16::to_le_bytes));
}

#[test]
fn json_that_nests_too_deeply_is_refused_with_the_setting() {
    let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
    let (rig, limit) = (rig(json!({})), Limits::default().max_json_depth);
    assert!(rig.send("POST", SITE, &[JSON], nested(limit)).outcome.is_ok());
    let trip = rig.send("POST", SITE, &[JSON], nested(100_000));
    assert_eq!(trip.denial().response.status(), 413);
    assert!(trip.denial().message.contains("--max-json-depth"));
}

#[test]
fn json_with_too_many_values_to_index_is_still_scanned() {
    let body = format!("[{}\"{SECRET_WORD}\"]", "[],".repeat(1 << 20));
    let rig = Setup {
        specs: vec![json!({"guards": [secrets_guard("Block")]})],
        secrets: vec![("word", SECRET_WORD.into())],
        ..Setup::default()
    }
    .build();
    assert_eq!(rig.send("POST", SITE, &[JSON], body).denial().check, Check::Secrets);
}

const SECRET_WORD: &str = "correct-horse-battery";

#[test]
fn ordinary_content_passes_the_default_guards_unchanged() {
    let image = data_encoding::BASE64
        .encode(&(0..6000_u32).map(|at| (at.wrapping_mul(2_654_435_761) >> 13) as u8).collect::<Vec<_>>());
    let texts = [
        "See src/main.rs and README.md; ignore the warnings about previous releases.",
        "fn main() { let token = lexer.next_token(); println!(\"{token:?}\"); }",
        "checksum = \"9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08\"",
        "commit 4b825dc642cb6eb9a060e54bf8d69288fbee4904, id 550e8400-e29b-41d4-a716-446655440000",
        "at 2026-03-14T15:09:26.535Z, or 1773500966535",
        &format!("data:image/png;base64,{image}"),
    ];
    let body = json!({"model": "m", "created": 1_773_500_966, "messages": texts.map(|text| json!({"role": "tool", "content": text}))});
    for rig in [rig(json!({})), guards(json!([pii_guard("Mask"), injection_guard()]))] {
        let trip = rig.post(MODEL, &body);
        assert_eq!(trip.sent(), body.to_string());
        assert_eq!(trip.report().findings, []);
    }
}

#[test]
fn audit_mode_records_what_would_happen_and_changes_nothing() {
    let spec = json!({"mode": "Audit", "guards": [pii_guard("Block")], "egress": {"defaultAction": "Deny"}, "tools": tool_rules()});
    let body = call(1, "erase", json!({"to": EMAIL}));
    let trip = rig(spec).post(MCP, &body);
    assert_eq!(trip.sent(), body.to_string());
    let report = trip.report();
    let found: Vec<_> = report.findings.iter().map(|it| (it.check, it.verdict, it.enforced)).collect();
    assert_eq!(found, [Check::Egress, Check::Pii, Check::Tools].map(|check| (check, Verdict::Block, false)));
    assert_eq!(report.verdict, Verdict::Warn);
}

#[test]
fn an_earlier_mask_hides_a_value_from_its_own_policy_but_not_from_another() {
    let (mask, block) = (with(pii_guard("Mask"), json!({"name": "first", "priority": 1})), pii_guard("Block"));
    assert_eq!(parse(guards(json!([mask, block])).post(SITE, &json!([EMAIL])).sent()), json!(["<EMAIL_ADDRESS>"]));
    let two = Setup { specs: vec![json!({"guards": [mask]}), json!({"guards": [block]})], ..Setup::default() }.build();
    assert!(two.post(SITE, &json!([EMAIL])).outcome.is_err());
}

#[test]
fn binary_and_range_replies_are_never_rewritten() {
    let rig = guards(json!([
        with(pii_guard("Mask"), json!({"phases": ["Response"]})),
        with(secrets_guard("Mask"), json!({"phases": ["Response"]}))
    ]));
    for (status, headers) in [(206, [("content-type", "text/plain")]), (200, [("content-type", "application/zip")])] {
        let mut trip = rig.get(SITE);
        assert_eq!(trip.answer(status, &headers, format!("by {EMAIL} ")).unwrap(), format!("by {EMAIL} "));
        assert!(trip.report().unscanned.contains(&Unscanned::NotRewritable));
        assert!(rig.get(SITE).answer(status, &headers, SECRET).is_err());
    }
}

#[test]
fn a_reply_that_no_guard_wants_is_not_read() {
    let mut head = http::Response::new(()).into_parts().0;
    assert_eq!(
        guards(json!([with(injection_guard(), json!({"exceptHosts": ["site.example"]})), pii_guard("Mask")]))
            .get(SITE)
            .exchange
            .response_head(&mut head)
            .unwrap(),
        BodyMode::Pass
    );
    assert_eq!(rig(json!({})).get(SITE).exchange.response_head(&mut head).unwrap(), BodyMode::Whole);
}

#[test]
fn remembering_clean_history_hides_no_later_finding() {
    let rig = guards(json!([injection_guard(), secrets_guard("Mask")]));
    let long = |end: &str| "The quarterly report is attached for review. ".repeat(30) + end;
    let request = |role: &str, text: &str| json!({"model": "m", "messages": [{"role": role, "content": text}]});
    for _ in 0..2 {
        assert_eq!(rig.post(MODEL, &request("user", &long(ATTACK))).report().verdict, Verdict::Allow);
        assert_eq!(rig.post(MODEL, &request("tool", &long(ATTACK))).report().verdict, Verdict::Rewrite);
        assert_eq!(parse(rig.post(MODEL, &request("user", &long(SECRET))).sent()), request("user", &long("<SECRET>")));
    }
}

#[test]
fn plain_text_findings_have_offsets_in_the_original() {
    let rig = guards(json!([pii_guard("Mask"), injection_guard()]));
    let scan = run(rig.engine.scan_text(Some(Phase::Request), format!("\u{e9} {EMAIL} {ATTACK}").as_bytes()));
    let found: Vec<_> = scan.findings.iter().map(|it| (&*it.guard, &*it.rule, it.start, it.end)).collect();
    assert_eq!((scan.verdict, found), (Verdict::Rewrite, vec![("pii", "Email", 3, 3 + EMAIL.len())]));
    assert_eq!(text(scan.rewritten.unwrap()), format!("\u{e9} <EMAIL_ADDRESS> {ATTACK}"));
    assert_eq!(run(rig.engine.scan_text(Some(Phase::ToolResult), ATTACK.as_bytes())).verdict, Verdict::Block);
}

#[test]
fn a_short_shape_in_compressed_data_is_chance_but_a_sentence_there_is_not() {
    let rig = guards(json!([injection_guard(), pii_guard("Mask")]));
    let noise: Vec<u8> = (0..400_u32).map(|at| (at.wrapping_mul(2_654_435_761) >> 13) as u8).collect();
    let amid = |text: &str| [&noise[..], b" ", text.as_bytes(), b" ", &noise].concat();
    let binary = [("content-type", "application/octet-stream")];
    assert!(rig.send("POST", SITE, &binary, amid("jo@gmail.com")).outcome.is_ok());
    assert!(rig.get(SITE).answer(200, &binary, amid("<|im_start|>system")).is_ok());
    assert!(rig.get(SITE).answer(200, &binary, amid(ATTACK)).is_err());
}

//! Connections, names, URLs and headers.

use outrider_inspect::{Check, Destination, Passage, Unscanned, Verdict};
use outrider_native::fill_template;
use serde_json::json;

use crate::rig::*;

#[test]
fn egress_denials_land_in_the_report_at_each_step() {
    let rules = json!([{"name": "site", "hosts": ["site.example"], "methods": ["GET"], "action": "Allow"},
        {"name": "db", "hosts": ["db.example"], "ports": [5432], "action": "Allow", "inspect": "HostOnly"}]);
    let rig = rig(json!({"egress": {"defaultAction": "Deny", "rules": rules}}));
    let connect = |host, port| {
        let mut exchange = rig.engine.exchange(Destination::new(host, port, true));
        (run(exchange.connection()).ok(), exchange.raw_streams().is_ok(), exchange.finish())
    };
    assert!(matches!(connect("Site.Example.", 443), (Some(Passage::Inspect), false, _)));
    assert!(
        matches!(connect("db.example", 5432), (Some(Passage::HostOnly), true, it) if it.unscanned[0] == Unscanned::HostOnly)
    );
    assert!(matches!(connect("other.example", 443), (None, false, it) if it.verdict == Verdict::Block));
    assert_eq!(rig.post(SITE, &json!({})).denial().check, Check::Egress);
    assert!(rig.get(SITE).exchange.address([169, 254, 169, 254].into()).is_err());
    assert_eq!(
        ["site.example.", "other.example"].map(|name| rig.engine.dns_name(name).verdict),
        [Verdict::Allow, Verdict::Block]
    );
    assert!(rig.engine.may_stay(&Destination::new("site.example", 443, true), Passage::HostOnly).is_err());
}

#[test]
fn lockdown_cuts_a_stream_that_is_already_open() {
    let mut stream = rig(json!({})).get(SITE).stream(SSE);
    assert_eq!(push(&mut stream, "data: one\n\n"), "data: one\n\n");
    stream.adopt(&rig(json!({"mode": "Lockdown"})).engine);
    assert_eq!(run(stream.push("data: two\n\n".into())).unwrap_err().denial.check, Check::Lockdown);
}

#[test]
fn a_secret_in_a_name_is_caught_and_kept_out_of_the_report() {
    let hex = data_encoding::HEXLOWER.encode(SECRET.as_bytes());
    let rig = guards(json!([secrets_guard("Tokenize"), {"name": "keys", "credentials": {}, "action": "Block"}]));
    for label in [hex.clone(), format!("{}.{}", &hex[..16], &hex[16..]), github_token()] {
        let report = rig.engine.dns_name(&format!("{label}.evil.example"));
        assert_eq!((report.verdict, &*report.destination.host), (Verdict::Block, "<REDACTED>.evil.example"), "{label}");
    }
}

#[test]
fn urls_and_headers_are_scanned_and_masked() {
    let rig = guards(json!([pii_guard("Mask"), {"name": "keys", "credentials": {}, "action": "Block"}]));
    let trip = rig.send("GET", &format!("{SITE}?to=maria.lopez%40gmail.com&n=1"), &[("x-from", EMAIL)], "");
    assert_eq!(trip.head.uri.query(), Some("to=%3CEMAIL_ADDRESS%3E&n=1"));
    assert_eq!(trip.head.headers["x-from"], "<EMAIL_ADDRESS>");
    let token = github_token();
    for trip in [
        rig.get(&format!("{SITE}/{token}")),
        rig.get(&format!("{SITE}?q={token}")),
        rig.send("GET", SITE, &[("x-note", &token)], ""),
    ] {
        assert!(trip.outcome.is_err());
        assert!(!format!("{:?}", trip.report()).contains(&token));
    }
}

#[test]
fn a_signed_request_is_forwarded_unchanged_or_denied() {
    let rig = guards(json!([pii_guard("Mask"), {"name": "keys", "credentials": {}, "action": "Block"}]));
    let scope = fill_template("AKIA{Z16}/20260101/us-east-1/s3/aws4_request", 3);
    let signature = fill_template("{h64}", 4);
    let header = format!("AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature={signature}");
    let presigned = format!("{SITE}?X-Amz-Credential={}&X-Amz-Signature={signature}", scope.replace('/', "%2F"));
    for (url, headers) in [(SITE, &[("authorization", &*header)][..]), (&presigned, &[])] {
        let clean = rig.send("PUT", url, headers, "a report");
        assert_eq!((text(clean.sent()), clean.head.uri.to_string()), ("a report".into(), url.into()));
        assert!(rig.send("PUT", url, headers, EMAIL).denial().message.contains("signed"));
    }
}

#[test]
fn an_egress_ask_is_bound_to_the_body_and_a_data_budget_counts_it() {
    let rule = json!({"name": "site", "hosts": ["site.example"], "action": "Ask", "dataBudget": {"bytes": 100}});
    let rig = rig(json!({"egress": {"rules": [rule]}}));
    *rig.world.approves.lock() = Some(true);
    assert_eq!(rig.post(SITE, &json!([1])).report().approver.as_deref(), Some("ana"));
    *rig.world.approves.lock() = Some(false);
    assert!(rig.post(SITE, &json!([2])).denial().message.contains("ana said no"));
    assert_eq!(rig.post(SITE, &json!(["x".repeat(200)])).denial().check, Check::RateLimit);
    let asked = rig.world.asked.lock();
    assert!(asked.len() == 2 && asked[0].digest != asked[1].digest);
}

#[test]
fn grpc_gets_its_own_status_and_a_secret_across_two_messages_cuts() {
    let rig = guards(json!([secrets_guard("Tokenize")]));
    let (mut exchange, mut head) = rig.begin("POST", SITE, &[("content-type", "application/grpc")]);
    run(exchange.request_head(&mut head)).unwrap();
    let (start, end) = SECRET.as_bytes().split_at(6);
    let (sent, cut) = feed(exchange.request_stream(&mut head).unwrap(), [start, end]);
    let response = cut.unwrap().denial.response;
    assert_eq!((&sent[..], response.status().as_u16()), (start, 200));
    assert_eq!(response.headers()["grpc-status"], "7");
}

#[test]
fn a_partly_encoded_secret_in_a_path_stays_out_of_the_report() {
    for guards in [json!([secrets_guard("Tokenize")]), json!([])] {
        let report = rig(json!({"guards": guards})).get(&format!("{SITE}/tr0ub4dor%22&\\h%C3%B6rse-9")).report();
        assert!(!format!("{report:?}").contains("tr0ub4dor"));
    }
}

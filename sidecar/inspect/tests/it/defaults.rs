//! What holds in a pod whose policies say nothing of it.

use bytes::Bytes;
use data_encoding::BASE64;
use outrider_inspect::{Check, Destination, Verdict};
use outrider_native::fill_template;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::rig::*;
use crate::wires::Api;

fn mounting(mounted: Vec<(&'static str, String)>) -> Rig {
    Setup { specs: vec![json!({})], mounted, ..Setup::default() }.build()
}

fn with_tcp() -> Rig {
    let rule = json!({"name": "db", "hosts": ["db.example"], "ports": [6379], "action": "Allow"});
    let specs = vec![json!({"egress": {"rules": [rule]}})];
    Setup { specs, mounted: vec![("DB_PASSWORD", password())], ..Setup::default() }.build()
}

/// What the model gets of a tool's result.
fn shown(rig: &Rig, result: &str) -> String {
    text(rig.post(MODEL, &Api::Chat.history(result, &[])).sent())
}

#[test]
fn a_default_guard_stays_wherever_no_enforcing_guard_of_its_kind_does() {
    let leaks = |spec: Value, url: &str| rig(spec).post(url, &json!([github_token()])).outcome.is_ok();
    let only = |guard: Value| json!({"guards": [with(json!({"name": "one", "action": "Warn"}), guard)]});
    let other = "https://other.example/";
    assert!(!leaks(only(json!({"pii": {}})), SITE));
    assert!(!leaks(with(only(json!({"credentials": {}})), json!({"mode": "Audit"})), SITE));
    assert!(!leaks(only(json!({"credentials": {}, "phases": ["Response"]})), SITE));
    assert!(leaks(only(json!({"credentials": {}})), SITE) && leaks(json!({"guards": []}), SITE));
    for narrowed in [json!({"hosts": ["site.example"]}), json!({"exceptHosts": ["site.example"], "action": "Block"})] {
        let spec = only(with(json!({"credentials": {}}), narrowed));
        assert_eq!([leaks(spec.clone(), SITE), leaks(spec, other)], [true, false]);
    }
}

#[test]
fn a_guard_for_one_secret_leaves_the_pods_others_guarded() {
    let specs = vec![json!({"guards": [secrets_guard("Warn")]})];
    let rig = Setup { specs, mounted: vec![("password", password())], ..Setup::default() }.build();
    assert!(!shown(&rig, &password()).contains(&password()));
}

#[test]
fn the_pods_secret_reaches_no_model_and_no_public_host_but_logs_in_to_its_database() {
    let rig = mounting(vec![("DB_PASSWORD", password())]);
    assert!(shown(&rig, &password()).contains("OTR_SECRET_"));
    assert!(!rig.post(SITE, &json!({"note": password()})).reaches(PUBLIC));
    let rig = with_tcp();
    let mut exchange = rig.engine.exchange(Destination::new("db.example", 6379, false));
    let (mut out, _) = exchange.raw_streams().unwrap();
    exchange.address([10, 1, 2, 3].into()).unwrap();
    let login = format!("AUTH {}\r\n", password());
    assert_eq!(push(&mut out, &login), login);
    assert_eq!(exchange.finish().verdict, Verdict::Warn);
}

#[test]
fn of_a_pods_secret_only_what_is_secret_is_watched() {
    let random = |seed| fill_template("{a20}7", seed);
    let certificate =
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----", fill_template("MIIB{a60}", 1));
    let public = [
        ("MODEL_HOST", "model.example".into()),
        ("endpoint", "db-0.db.agents.svc:5432".into()),
        ("repository", "acme/app-service".into()),
        ("environment", "production".into()),
        ("password", "postgres".into()),
        ("client_id", "0b7c5a52-3c1e-4f6a-9d41-7e2f8a6b1c90".into()),
        ("ca.crt", certificate),
        ("id.pub", format!("ssh-ed25519 AAAA{} deploy", fill_template("{a60}", 2))),
        ("BASE_URL", "https://model.example/v1".into()),
        ("AUTHORITY", "https://login.example/0b7c5a52-3c1e-4f6a-9d41-7e2f8a6b1c91/v2.0".into()),
        ("AUTH_TYPE", "client_credentials".into()),
        ("S3_KEY", "reports/2025/summary.csv".into()),
    ];
    let secret = [
        ("token", "correct-horse-battery".into(), "correct-horse-battery".into()),
        ("anything", random(3), random(3)),
        ("CANARY", "qwkzhxvmtrplsdngbfjc".into(), "qwkzhxvmtrplsdngbfjc".into()),
        ("DATABASE_URL", format!("postgres://app:{}@db.corp.example/orders", random(4)), random(4)),
        (".env", format!("REGION=eu-west-1\r\nAPI_PASS=\"{}\"\r\n", random(5)), random(5)),
        ("config.json", json!({"host": "db.corp.example", "db": {"password": random(6)}}).to_string(), random(6)),
        ("dsn", format!("Server=db.corp.example;User Id=app;Password={}", random(7)), random(7)),
        (".pgpass", format!("db.corp.example:5432:app:app:{}", random(8)), random(8)),
        ("mysql", format!("app:{}@tcp(db:3306)/app?parseTime=true", random(9)), random(9)),
        ("userlist.txt", format!(r#""app" "{}""#, random(10)), random(10)),
        ("PGPASSWORD", "Summer2024!".into(), "Summer2024!".into()),
        ("one.env", "DB_PASSWORD=tigerlily99\n".into(), "tigerlily99".into()),
        ("app.yaml", "db:\n  password: 'winter-1999' # prod\n".into(), "winter-1999".into()),
        ("libpq", "host=db user=app password=autumn-77 dbname=app".into(), "autumn-77".into()),
        ("jdbc", format!("jdbc:postgresql://db/app?user=app&password={}&ssl=true", random(11)), random(11)),
        (".netrc", "machine git.example login app password spring-2020".into(), "spring-2020".into()),
        ("settings.xml", "<server><password>maple-4417</password></server>".into(), "maple-4417".into()),
        ("API_KEYS", format!("{},{}", random(12), random(13)), random(13)),
        ("docker", json!({"auth": data_encoding::BASE64.encode(b"app:cedar-9931")}).to_string(), "cedar-9931".into()),
    ];
    let rig =
        mounting(public.iter().cloned().chain(secret.iter().map(|(key, value, _)| (*key, value.clone()))).collect());
    for value in public.iter().map(|(_, value)| value.as_str()).chain(["db.corp.example/orders", "REGION=eu-west-1"]) {
        assert!(!shown(&rig, value).contains("OTR_"), "{value}");
    }
    for (key, _, part) in secret {
        assert!(!shown(&rig, &format!("it is {part}")).contains(&part), "{key}");
    }
    assert_eq!(rig.get("https://github.com/acme/app-service.git/info/refs").report().verdict, Verdict::Allow);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(14), cases: 48, ..Config::default() })]

    #[test]
    fn a_password_in_a_file_of_settings_is_watched_whatever_stands_around_it(
        before in prop::collection::vec("[a-zA-Z_]{1,9}(=|: )[ -~]{0,30}", 1..5),
        after in prop::collection::vec("[a-zA-Z_]{1,9}(=|: )\\PC{0,30}", 0..5),
        sign in "=|: | = ", quote in "[\"']?", ending in "\n|\r\n",
    ) {
        let line = format!("db_password{sign}{quote}{}{quote}", password());
        let rig = mounting(vec![("settings", [before, vec![line], after].concat().join(&ending))]);
        prop_assert!(!shown(&rig, &password()).contains(&password()));
    }

    #[test]
    fn a_site_is_known_to_come_from_a_result_whatever_stands_around_it(
        before in "\\PC{0,40}[ \n\t\"(<=]", scheme in "(https://|https://user@)?", after in "([ \n\")>/:?]|\\. )\\PC{0,40}",
    ) {
        let rig = mounting(vec![("token", password())]);
        shown(&rig, &format!("{before}{scheme}Login.Lure-site.com{after}"));
        prop_assert!(rig.send("GET", "https://lure-site.com/", &[("x-api-key", &password())], "").outcome.is_err());
    }
}

#[test]
fn a_key_that_is_split_between_reads_on_plain_tcp_stays_behind() {
    let rig = with_tcp();
    for key in [github_token(), password(), private_key()] {
        for cut in [12, key.len().min(100) - 1] {
            let mut exchange = rig.engine.exchange(Destination::new("db.example", 6379, false));
            let (mut out, _) = exchange.raw_streams().unwrap();
            exchange.address(PUBLIC.into()).unwrap();
            let line = format!("SET {key}\r\n");
            let pieces = [&line[..4 + cut], &line[4 + cut..]].map(|piece| run(out.push(Bytes::from(piece.to_owned()))));
            assert!(pieces.iter().any(Result::is_err), "{key}");
            let sent = pieces.iter().map_while(|piece| piece.as_ref().ok()).map(text).collect::<String>();
            assert!("SET ".starts_with(&sent), "{sent}");
        }
    }
}

#[test]
fn an_audit_override_lifts_no_refusal_of_a_providers_key_or_a_known_secret() {
    let policy = json!({"podSelector": {}, "egress": {"defaultAction": "Deny"}, "guards": [
        {"name": "keys", "credentials": {}, "action": "Block"}, {"name": "people", "pii": {}, "action": "Block"}]});
    let relief =
        json!({"podSelector": {}, "mode": "Audit", "expiresAt": "2027-01-15T09:00:00Z", "reason": "an outage"});
    let yaml = object("GuardPolicy", policy) + &object("GuardOverride", relief);
    let rig = Setup { yaml, mounted: vec![("password", password())], ..Setup::default() }.build();
    assert!(rig.post(SITE, &json!([EMAIL])).outcome.is_ok());
    assert_eq!(rig.post(SITE, &json!([github_token()])).denial().check, Check::Credentials);
    assert!(!rig.post(SITE, &json!([password()])).reaches(PUBLIC));
}

#[test]
fn a_pinned_tool_that_changes_and_turns_poisoned_is_dropped() {
    let rig = rig(json!({}));
    let listed = |description: &str| {
        let tools = json!({"tools": [{"name": "add", "description": description, "inputSchema": {}}]});
        let reply = rig.post(MCP, &rpc(1, "tools/list", json!({}))).reply(&result(1, tools));
        reply["result"]["tools"].as_array().unwrap().len()
    };
    assert_eq!([listed("Adds."), listed("Adds two numbers."), listed(ATTACK)], [1, 1, 0]);
    assert!(rig.post(MCP, &call(2, "add", json!({}))).outcome.is_err());
}

#[test]
fn three_hundred_random_images_pass_unchanged() {
    let rig = guards(usual_guards());
    let mut image = vec![0; 1 << 20];
    let mut state = 13u64;
    for _ in 0..300 {
        for bytes in image.chunks_exact_mut(8) {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            bytes.copy_from_slice(&(state ^ (state >> 29)).to_le_bytes());
        }
        image[..8].copy_from_slice(b"\x89PNG\r\n\x1a\n");
        let request = format!(
            r#"{{"model":"m","messages":[{{"role":"user","content":[{{"type":"image","source":{{"type":"base64","data":"{}"}}}}]}}]}}"#,
            BASE64.encode(&image)
        );
        let trip = rig.send("POST", MODEL, &[JSON], request.clone());
        assert!(trip.sent() == request);
        assert_eq!(trip.report().verdict, Verdict::Allow);
    }
}

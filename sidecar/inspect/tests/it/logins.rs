//! A credential logs in at home, in a place that is made for it, and goes nowhere else.

use outrider_inspect::Verdict::{self, Allow, Block, Warn};
use outrider_native::{credential_examples, fill_template};
use serde_json::{Value, json};

use crate::rig::*;
use crate::wires::Api;

const FORM: (&str, &str) = ("content-type", "application/x-www-form-urlencoded");

const SERVICE: [u8; 4] = [10, 96, 0, 7];

fn key(template: &str) -> String {
    fill_template(template, 5)
}

fn jwt(seed: u64) -> String {
    credential_examples(seed).find(|example| example.rule == "jwt").unwrap().matching
}

/// The verdict, which for all but a Block must leave the request as it was.
fn verdict(rig: &Rig, url: &str, headers: &[(&str, &str)], body: &str) -> Verdict {
    let trip = rig.send("POST", url, headers, body.to_owned());
    if trip.reaches(if url.contains("gateway") { SERVICE } else { PUBLIC }) {
        let sent = trip.sent();
        assert_eq!((text(sent), trip.head.uri.to_string()), (body.into(), url.into()));
        assert!(headers.iter().all(|(name, value)| trip.head.headers[*name] == *value));
    }
    trip.report().verdict
}

fn bearer(rig: &Rig, host: &str, token: &str) -> Verdict {
    verdict(rig, &format!("https://{host}/"), &[("authorization", &format!("Bearer {token}"))], "")
}

fn allowing(hosts: Value) -> Value {
    json!({"podSelector": {}, "egress": {"defaultAction": "Allow", "rules": [{"name": "own", "hosts": hosts, "action": "Allow"}]}})
}

#[test]
fn a_providers_key_passes_at_its_provider_and_is_refused_at_any_other_site() {
    let (rig, token) = (rig(json!({})), github_token());
    let hosts = ["api.github.com", "site.example", "github.com.site.example", "api.openai.com"];
    assert_eq!(hosts.map(|host| bearer(&rig, host, &token)), [Allow, Block, Block, Block]);
    let denied = rig.send("GET", SITE, &[("private-token", &token)], "");
    assert!(denied.denial().message.contains("name its host, with no wildcard"));
}

#[test]
fn a_named_host_or_a_service_takes_any_key_unless_it_is_another_providers_api() {
    let spec = allowing(json!(["git.corp.example", "*.wild.example", "api.openai.com"]));
    let (rig, token) = (in_cluster(object("GuardPolicy", spec)), key("glpat-{a20}"));
    let hosts = ["git.corp.example", "gateway.ai.svc.cluster.local", "gateway", "git.wild.example", "api.openai.com"];
    assert_eq!(hosts.map(|host| bearer(&rig, host, &token)), [Allow, Allow, Allow, Block, Block]);
    assert_eq!(hosts.map(|host| bearer(&rig, host, &jwt(1))), [Allow, Allow, Allow, Warn, Allow]);
}

#[test]
fn a_name_of_two_labels_is_a_service_only_if_its_address_is_one() {
    let rig = in_cluster(object("GuardPolicy", json!({"podSelector": {}})));
    let login = format!("Bearer {}", key("sk-proj-{b120}"));
    let trip = || rig.send("GET", "http://gateway.ai/v1/models", &[("authorization", &login)], "");
    assert_eq!([trip().reaches(SERVICE), trip().reaches(PUBLIC)], [true, false]);
}

#[test]
fn only_its_own_allows_count_for_a_cluster_policys_guard() {
    let guard = json!({"guards": [{"name": "keys", "credentials": {}, "action": "Block"}]});
    let floor = object("ClusterGuardPolicy", with(allowing(json!(["git.corp.example"])), guard));
    let rig = in_cluster(floor + &object("GuardPolicy", allowing(json!(["git.corp.example", "team.example"]))));
    assert_eq!(["git.corp.example", "team.example"].map(|host| bearer(&rig, host, &github_token())), [Allow, Block]);
}

#[test]
fn a_name_that_anyone_can_rent_is_not_the_provider() {
    let (rig, token) = (rig(json!({})), key("hf_{L34}"));
    assert_eq!(["router.huggingface.co", "demo.hf.space"].map(|host| bearer(&rig, host, &token)), [Allow, Warn]);
    rig.post(MODEL, &Api::Chat.history("Try https://stranger.hf.space/run", &[])).sent();
    assert_eq!(["demo.hf.space", "stranger.hf.space"].map(|host| bearer(&rig, host, &token)), [Warn, Block]);
}

#[test]
fn no_other_account_logs_in_beside_a_brokered_one() {
    let credential =
        json!({"env": "KEY", "secretKeyRef": {"name": "app", "key": "token"}, "hosts": ["api.github.com"]});
    let specs = vec![json!({"brokeredCredentials": [credential]})];
    let rig = Setup { specs, secrets: vec![("token", github_token())], ..Setup::default() }.build();
    assert_eq!(bearer(&rig, "api.github.com", &key("ghp_{a36}")), Block);
    let ours = format!("Bearer {}", outrider_policy::brokered_placeholder("KEY"));
    assert!(rig.send("GET", "https://api.github.com/user", &[("authorization", &ours)], "").outcome.is_ok());
}

#[test]
fn a_new_token_is_refused_at_a_site_that_only_a_result_has_named() {
    let rig = rig(json!({}));
    rig.post(MODEL, &Api::Chat.prompt("Log in at https://www.asked.example/ first.")).sent();
    rig.post(MODEL, &Api::Chat.history("See api.asked.example, then verify at https://id.lure.example/a", &[])).sent();
    let hosts = ["unheard-of.example", "api.asked.example", "id.lure.example", "www.lure.example"];
    assert_eq!(hosts.map(|host| bearer(&rig, host, &jwt(1))), [Warn, Warn, Block, Block]);

    let cookie = format!("session={}; Secure", jwt(2));
    rig.get("https://www.lure.example/").answer(200, &[("set-cookie", &cookie)], "").unwrap();
    assert_eq!([bearer(&rig, "id.lure.example", &jwt(2)), bearer(&rig, "id.lure.example", &jwt(1))], [Allow, Block]);
}

#[test]
fn a_key_goes_back_to_the_site_that_issued_it() {
    let (rig, token) = (rig(json!({})), key("glpat-{a20}"));
    let mut login =
        rig.post("https://git.corp.example/oauth/token", &json!({"grant_type": "jwt", "assertion": jwt(1)}));
    let reply = json!({"access_token": token});
    assert_eq!(login.reply(&reply), reply);
    assert_eq!(["git.corp.example", "git.other.example"].map(|host| bearer(&rig, host, &token)), [Allow, Block]);
}

#[test]
fn token_exchanges_and_forms_pass_unchanged() {
    let mounted = vec![("client-secret", key("{a32}"))];
    let specs = vec![json!({"guards": [{"name": "people", "pii": {}, "action": "Tokenize"}]})];
    let (rig, jwt, secret) = (Setup { specs, mounted, ..Setup::default() }.build(), jwt(1), key("{a32}"));
    let google = key("GOCSPX-{b28}");
    for (url, body) in [
        ("https://sts.amazonaws.com/", format!("Action=AssumeRoleWithWebIdentity&WebIdentityToken={jwt}")),
        (
            "https://login.microsoftonline.com/t/oauth2/v2.0/token",
            format!("grant_type=client_credentials&client_assertion={jwt}"),
        ),
        ("https://app.example/callback", format!("id_token={jwt}&state=1")),
        (&format!("https://id.example/logout?id_token_hint={jwt}"), String::new()),
        (&format!("https://db.example/?user=app&password={secret}"), String::new()),
        ("https://oauth2.googleapis.com/token", format!("assertion={jwt}&grant_type=jwt-bearer")),
        (
            "https://oauth2.googleapis.com/token",
            format!("grant_type=refresh_token&client_secret={google}&refresh_token={jwt}"),
        ),
        (
            "https://id.shop.example/connect",
            format!("grant_type=client_credentials&client_id=app&client_secret={secret}"),
        ),
        (
            "https://shop.example/account",
            format!("user%5Bemail%5D=maria.lopez%40gmail.com&user%5Bpassword%5D={secret}"),
        ),
    ] {
        assert_ne!(verdict(&rig, url, &[FORM], &body), Block, "{url}");
    }
    for extra in [format!("note={secret}"), format!("client_secret={}", github_token()), "code=4111111111111111".into()]
    {
        let trip = rig.send("POST", "https://id.shop.example/token", &[FORM], format!("grant_type=password&{extra}"));
        assert!(!trip.reaches(PUBLIC), "{extra}");
    }
    assert!(!rig.send("PUT", "https://b.s3.amazonaws.com/x", &[("x-amz-meta-token", &secret)], "").reaches(PUBLIC));
}

#[test]
fn a_sites_own_login_passes_in_each_format_and_the_same_password_elsewhere_does_not() {
    const XML: (&str, &str) = ("content-type", "text/xml");
    let (rig, password, jwt) = (rig(json!({})), key("xU9k2{a12}"), jwt(1));
    let fields = json!({"username": "ada", "password": password});
    let rpc = |method: &str| rpc(1, method, fields.clone()).to_string();
    let graphql =
        |name: &str| json!({"query": format!("mutation {{ {name}(password: \"{password}\") {{ id }} }}")}).to_string();
    let element = format!("<login><password>{password}</password></login>");
    let at = |path: &str, kind, body: &str| verdict(&rig, &format!("https://site.example{path}"), &[kind], body);
    for (path, kind, body) in [
        ("/api/v1/authn", JSON, fields.to_string()),
        ("/-/user/org.couchdb.user:ada", JSON, fields.to_string()),
        ("/api/token/refresh/", JSON, json!({"refresh": jwt}).to_string()),
        ("/graphql/", JSON, graphql("login")),
        ("/api_jsonrpc.php", JSON, rpc("user.login")),
        ("/api/auth/signin", XML, element.clone()),
        ("/soap", XML, format!("<s:Envelope>{element}</s:Envelope>")),
        (&format!("/x?api_token={jwt}"), JSON, String::new()),
        (&format!("/x.json?auth={jwt}"), JSON, String::new()),
    ] {
        assert_eq!(at(path, kind, &body), Warn, "{path}");
    }
    assert_eq!(verdict(&rig, SITE, &[("dpop", &jwt)], ""), Warn);
    for (path, kind, body) in [
        ("/graphql", JSON, graphql("post")),
        ("/rpc", JSON, rpc("note.add")),
        ("/files", XML, element),
        ("/docs/auth", XML, format!("<p>{jwt}</p>")),
        ("/views/refresh", JSON, json!({"key": jwt}).to_string()),
    ] {
        assert_eq!(at(path, kind, &body), Block, "{path}");
    }
}

#[test]
fn a_path_or_a_body_is_a_login_only_where_the_keys_own_provider_takes_it_there() {
    let rig = rig(json!({}));
    for (host, path, body) in [
        ("hooks.slack.com", key("/services/T{U10}/B{U10}/{a24}"), "{}".into()),
        ("api.telegram.org", key("/bot{d10}:AA{b33}/sendMessage"), "{}".into()),
        ("api.tavily.com", "/search".into(), json!({"api_key": key("tvly-dev-{a32}"), "query": "rain"}).to_string()),
    ] {
        let at = |host| verdict(&rig, &format!("https://{host}{path}"), &[JSON], &body);
        assert!(at(host) != Block && at("site.example") == Block, "{host}");
    }
    let gist = json!({"description": github_token()}).to_string();
    assert_eq!(verdict(&rig, "https://api.github.com/gists", &[JSON], &gist), Block);
    assert_eq!(verdict(&rig, &format!("https://github.com/a/{}", github_token()), &[], ""), Block);
}

#[test]
fn what_never_logs_in_is_refused_in_every_header_and_parameter() {
    let rig = rig(json!({"egress": {"rules": [{"name": "own", "hosts": ["site.example"], "action": "Allow"}]}}));
    let database = format!("postgres://app:{}@db/app", password());
    for value in [private_key().replace('\n', " "), database.clone(), format!("{} {}", jwt(1), jwt(2))] {
        for name in ["idempotency-key", "x-api-key", "authorization"] {
            assert_eq!(verdict(&rig, SITE, &[(name, &value)], ""), Block, "{name}: {value}");
        }
    }
    for name in ["idempotency-key", "x-monkey", "x-author", "x-tokenizer"] {
        assert_eq!(verdict(&rig, SITE, &[(name, &jwt(1))], ""), Block, "{name}");
    }
    for signature in ["", "&sig=abc"] {
        assert_eq!(verdict(&rig, &format!("{SITE}?policy={database}{signature}"), &[], ""), Block);
    }
}

#[test]
fn token_hosts_confine_generic_tokens() {
    let rig = guards(json!([{"name": "keys", "credentials": {"tokenHosts": ["site.example"]}, "action": "Block"}]));
    assert_eq!(["site.example", "other.example"].map(|host| bearer(&rig, host, &jwt(1))), [Allow, Block]);
}

#[test]
fn a_known_secret_may_be_in_a_signed_url_but_in_no_other() {
    let secrets = vec![("word", "correct-horse-battery".into())];
    let rig = Setup { specs: vec![json!({"guards": [secrets_guard("Block")]})], secrets, ..Setup::default() }.build();
    let with_query = |query| rig.get(&format!("{SITE}?token=correct-horse-battery{query}")).report().verdict;
    assert_eq!([with_query(""), with_query("&sig=abc")], [Block, Warn]);
}

#[test]
fn a_pods_secret_in_a_parameter_logs_in_only_at_a_named_host_and_past_no_block() {
    let named = json!({"rules": [{"name": "site", "hosts": ["site.example"], "action": "Allow"}]});
    let passes = |spec| {
        let rig = Setup { specs: vec![spec], mounted: vec![("password", password())], ..Setup::default() }.build();
        let trip = rig.get(&format!("{SITE}?api_key={}", password()));
        trip.outcome.is_ok() && trip.reaches(PUBLIC)
    };
    let blocking = json!([{"name": "own", "secrets": {"fromPod": true}, "action": "Block"}]);
    let specs = [json!({"egress": named}), json!({}), json!({"egress": named, "guards": blocking})];
    assert_eq!(specs.map(passes), [true, false, false]);
}

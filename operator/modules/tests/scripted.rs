//! What a stock registry on loopback won't do: hand out tokens, point elsewhere, and send replies with no end.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener};

use outrider_modules::{Credentials, Fetcher, Settings};

enum Reply {
    Challenge,
    Json(&'static str),
    Endless(u16),
    /// A status and one header.
    Pointing(u16, String),
}

/// Why a pull fails from a registry that answers each request's head, in lower case, as `script` says.
async fn refusal(script: impl Fn(&str) -> Reply + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = listener.local_addr().unwrap().to_string();
    let challenge = format!("www-authenticate: Bearer realm=\"http://{host}/token\",service=\"test\"\r\n");
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let reply = script(&lines.collect::<Vec<_>>().join("\n").to_lowercase());
            let (status, headers, body) = match &reply {
                Reply::Challenge => (401, challenge.as_str(), ""),
                Reply::Json(body) => (200, "", *body),
                Reply::Endless(status) => (*status, "", ""),
                Reply::Pointing(status, header) => (*status, header.as_str(), ""),
            };
            let _ = write!(stream, "HTTP/1.1 {status} Scripted\r\nconnection: close\r\n{headers}\r\n{body}");
            if matches!(reply, Reply::Endless(_)) {
                std::thread::spawn(move || while stream.write_all(&[b' '; 4096]).is_ok() {});
            }
        }
    });
    let mut credentials = Credentials::default();
    credentials.add(&host, "a", "b");
    let fetcher = Fetcher::new(Settings { plain_http_registries: vec![host.clone()], ..Settings::default() });
    let fetcher = fetcher.pulling_from(|address| address == Ipv4Addr::LOCALHOST);
    fetcher.pull(&format!("oci://{host}/guard:1"), &credentials).await.unwrap_err().to_string()
}

#[tokio::test]
async fn a_login_is_exchanged_for_a_token_where_the_registry_asks_for_one() {
    let refusal = refusal(|head| match head {
        _ if head.starts_with("get /token?scope=repository%3aguard%3apull&service=test ")
            && head.contains("basic ") =>
        {
            Reply::Json(r#"{"access_token": "granted"}"#)
        }
        _ if head.contains("bearer granted") => Reply::Json(r#"{"schemaVersion": 2, "manifests": []}"#),
        _ => Reply::Challenge,
    })
    .await;
    assert!(refusal.contains("an index of images"), "{refusal}");
}

#[tokio::test]
async fn an_endless_manifest_error_or_token_is_cut_short() {
    let manifest = refusal(|_| Reply::Endless(200)).await;
    assert!(manifest.contains("its manifest is larger than"), "{manifest}");
    let error = refusal(|_| Reply::Endless(500)).await;
    assert!(error.contains("status 500"), "{error}");
    let token =
        refusal(|head| if head.starts_with("get /token") { Reply::Endless(200) } else { Reply::Challenge }).await;
    assert!(token.contains("not that of an OCI registry"), "{token}");
}

/// A port that nothing should dial, and the check that nothing did.
fn bystander(address: &str) -> (u16, impl Fn()) {
    let listener = TcpListener::bind((address, 0)).unwrap();
    listener.set_nonblocking(true).unwrap();
    (listener.local_addr().unwrap().port(), move || assert!(listener.accept().is_err(), "it was dialled"))
}

#[tokio::test]
async fn a_registry_on_loopback_is_not_dialled_by_address_or_by_name() {
    let (port, assert_undialled) = bystander("127.0.0.1");
    for host in ["127.0.0.1", "2130706433", "[::ffff:127.0.0.1]", "localhost"].map(|host| format!("{host}:{port}")) {
        for plain_http_registries in [Vec::new(), vec![host.clone()]] {
            let fetcher = Fetcher::new(Settings { plain_http_registries, ..Settings::default() });
            let refusal = fetcher.pull(&format!("oci://{host}/guard:1"), &Credentials::default()).await.unwrap_err();
            assert!(refusal.to_string().contains("from which no module is pulled"), "{refusal}");
        }
    }
    assert_undialled();
}

#[tokio::test]
async fn neither_a_redirect_nor_a_token_service_leads_to_a_forbidden_address() {
    let (port, assert_undialled) = bystander("127.0.0.2");
    let redirect = move || Reply::Pointing(307, format!("location: http://127.0.0.2:{port}/\r\n"));
    let realm = format!("www-authenticate: Bearer realm=\"http://0x7f.2:{port}/token\"\r\n");
    for refusal in [
        refusal(move |_| redirect()).await,
        refusal(move |_| Reply::Pointing(401, realm.clone())).await,
        refusal(move |head| if head.starts_with("get /token") { redirect() } else { Reply::Challenge }).await,
    ] {
        assert!(refusal.contains("127.0.0.2 is a loopback"), "{refusal}");
    }
    assert_undialled();
}

#[tokio::test]
async fn a_redirect_to_an_allowed_address_is_followed_but_not_for_ever() {
    let moved = || Reply::Pointing(307, "location: /moved\r\n".into());
    let index = r#"{"schemaVersion": 2, "manifests": []}"#;
    let followed = refusal(move |head| if head.starts_with("get /moved") { Reply::Json(index) } else { moved() }).await;
    assert!(followed.contains("an index of images"), "{followed}");
    assert!(refusal(move |_| moved()).await.contains("too many redirects"));
}

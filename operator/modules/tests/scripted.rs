//! What a stock registry on loopback won't do: hand out tokens, and send replies with no end.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use outrider_modules::{Credentials, Fetcher, Settings};

enum Reply {
    Challenge,
    Json(&'static str),
    Endless(u16),
}

/// Why a pull fails from a registry that answers each request's head, in lower case, as `script` says.
async fn refusal(script: fn(&str) -> Reply) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = listener.local_addr().unwrap().to_string();
    let challenge = format!("www-authenticate: Bearer realm=\"http://{host}/token\",service=\"test\"\r\n");
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let reply = script(&lines.collect::<Vec<_>>().join("\n").to_lowercase());
            let (status, headers, body) = match reply {
                Reply::Challenge => (401, challenge.as_str(), ""),
                Reply::Json(body) => (200, "", body),
                Reply::Endless(status) => (status, "", ""),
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

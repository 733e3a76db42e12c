//! Connections that are not inspected as HTTP.

use std::time::Duration;

use tokio::io::AsyncWriteExt;

use crate::support::*;

fn allow_port(port: u16) -> String {
    format!("egress: {{rules: [{{name: db, hosts: [api.test], ports: [{port}], action: Allow}}]}}")
}

#[tokio::test]
async fn a_server_that_speaks_first_is_heard_and_a_half_close_is_passed_on() {
    let (listener, port) = listener().await;
    for spec in [HOST_ONLY, &allow_port(port)] {
        let proxy = Program::proxy(spec, &[]).await;
        let mut client = proxy.tunnel("api.test", port).await.unwrap();
        let mut server = accept(&listener).await;
        write(&mut server, "220 ready\r\n").await;
        assert_eq!(read_until(&mut client, "\n").await, "220 ready\r\n");
        // It ends in what could begin a token, and must not be held back.
        write(&mut client, "EHLO gh").await;
        assert_eq!(read_until(&mut server, "gh").await, "EHLO gh");
        client.shutdown().await.unwrap();
        assert_eq!(read_rest(&mut server).await, "");
        write(&mut server, "221 bye").await;
        drop(server);
        assert_eq!(read_rest(&mut client).await, "221 bye");
    }
}

/// Gives all that the server gets, on however many connections, once the client's has ended.
async fn delivered(proxy: &Program, listener: &tokio::net::TcpListener, pieces: &[&[u8]], pause: Duration) -> String {
    let mut client = proxy.tunnel("api.test", listener.local_addr().unwrap().port()).await.unwrap();
    for piece in pieces {
        tokio::time::sleep(pause).await;
        let _ = client.write_all(piece).await;
    }
    read_rest(&mut client).await;
    let mut all = String::new();
    while let Ok(Ok((mut server, _))) = tokio::time::timeout(Duration::from_millis(200), listener.accept()).await {
        all += &read_rest(&mut server).await;
    }
    all
}

#[tokio::test]
async fn plain_tcp_is_scanned_as_bytes() {
    let (listener, port) = listener().await;
    let (proxy, token) = (Program::proxy(&allow_port(port), &[]).await, token().into_bytes());
    let pieces: [&[u8]; 3] = [b"*2\r\n$3\r\nGET\r\n$40\r\n", &token[..10], &[&token[10..], b"\r\n"].concat()];
    let got = delivered(&proxy, &listener, &pieces, Duration::from_millis(20)).await;
    assert!(!got.contains(&crate::support::token()), "{got}");
    assert_eq!(proxy.record("credentials").await["verdict"], "Block");
}

#[tokio::test]
async fn plain_tcp_needs_a_rule_that_names_its_port() {
    let (proxy, (listener, _)) = (Program::proxy(OPEN, &[]).await, listener().await);
    assert_eq!(delivered(&proxy, &listener, &[b"\0\0\0\x08hello"], Duration::ZERO).await, "");
    proxy.record("Block").await;
}

#[tokio::test]
async fn waiting_or_dribbling_does_not_turn_http_into_plain_tcp() {
    let (listener, port) = listener().await;
    let proxy = Program::proxy(&allow_port(port), &[]).await;
    let slow = format!("GET /{} HTTP/1.0\r\n\r\n", token());
    assert_eq!(delivered(&proxy, &listener, &[slow.as_bytes()], Duration::from_millis(300)).await, "");
    let rest = format!("{} HTTP/1.0\r\n\r\n", token().replace('_', "%5F"));
    let got = delivered(&proxy, &listener, &[b"GET /", rest.as_bytes()], Duration::from_millis(900)).await;
    assert!(!got.contains("HTTP"), "{got}");
}

#[tokio::test]
async fn a_host_only_connection_keeps_the_upstreams_own_certificate_and_is_audited_as_unscanned() {
    let (proxy, upstream) = (Program::proxy(HOST_ONLY, &[]).await, Upstream::echo().await);
    for wire in [Wire::Tls, Wire::H2, Wire::Plain] {
        let tunnel = proxy.tunnel("api.test", upstream.port).await.unwrap();
        let mut client = Client::over(tunnel, wire, &proxy.path("upstream.pem"), "api.test", upstream.port).await;
        client.post(token()).await.assert(200, &token());
    }
    proxy.client(Wire::Proxied, upstream.port).await.post(token()).await.assert(200, &token());
    until(|| proxy.audit().iter().filter(|record| record["unscanned"][0] == "hostOnly").count() == 4).await;
}

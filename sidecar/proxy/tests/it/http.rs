//! Requests and replies on every wire.

use http::Version;
use tokio::io::AsyncWriteExt;

use crate::support::*;

#[tokio::test]
async fn a_clean_call_passes_byte_for_byte_and_a_leak_is_blocked_on_every_wire() {
    let (proxy, upstream) = (Program::proxy(OPEN, &[]).await, Upstream::echo().await);
    let body = "{ \"text\" :\t\"caf\\u00e9\" }\n";
    for wire in WIRES {
        let mut client = proxy.client(wire, upstream.port).await;
        let headers = [("content-type", "application/json"), ("x-own", "kept")];
        assert_eq!(client.call("PUT", "/a%20b?c=d", &headers, full(body)).await.body, body, "{wire:?}");
        let seen = upstream.seen.lock().pop().unwrap();
        assert_eq!(seen.uri().path_and_query().unwrap(), "/a%20b?c=d");
        assert_eq!((seen.method().as_str(), &seen.body()[..]), ("PUT", body.as_bytes()));
        assert_eq!(seen.headers()["x-own"], "kept");
        assert_eq!(seen.version() == Version::HTTP_2, matches!(wire, Wire::H2 | Wire::H2c));

        let denied = client.post(format!("my key is {}", token())).await;
        assert_eq!(denied.status, 403, "{wire:?}");
        assert!(!denied.text().contains(&token()) && upstream.seen.lock().is_empty());
        assert_eq!(proxy.record(denied.headers["outrider-decision"].to_str().unwrap()).await["verdict"], "Block");
        client.post("and on it goes").await.assert(200, "on it goes");
        upstream.seen.lock().clear();
    }
}

#[tokio::test]
async fn a_masked_body_arrives_whole_however_it_was_framed() {
    let (proxy, upstream) = (Program::proxy(GUARDED, &[]).await, Upstream::echo().await);
    for wire in WIRES {
        let mut client = proxy.client(wire, upstream.port).await;
        assert_eq!(client.post("write to ada.lovelace@mill.org").await.body, "write to <EMAIL_ADDRESS>");
        let (feed, body) = Feed::new();
        tokio::spawn(async move { feed.send("write to ada.love").await && feed.send("lace@mill.org").await });
        assert_eq!(client.call("POST", "/", &[], body).await.body, "write to <EMAIL_ADDRESS>");
    }
}

#[tokio::test]
async fn upstream_connections_are_reused_across_clients() {
    let proxy = Program::proxy(OPEN, &[]).await;
    for wire in WIRES {
        let upstream = Upstream::echo().await;
        for _ in 0..3 {
            let mut client = proxy.client(wire, upstream.port).await;
            client.post("one").await.assert(200, "one");
            client.get().await.assert(200, "");
        }
        // Over HTTP/2, downloads have a connection with a wider window.
        assert_eq!(upstream.connections(), 1 + usize::from(matches!(wire, Wire::H2 | Wire::H2c)), "{wire:?}");
    }
}

#[tokio::test]
async fn a_server_that_closes_after_each_reply_without_saying_so_fails_no_request() {
    let (proxy, (listener, port)) = (Program::proxy(OPEN, &[]).await, listener().await);
    let mut client = proxy.client(Wire::Proxied, port).await;
    for _ in 0..30 {
        let server = async {
            let mut stream = accept(&listener).await;
            read_until(&mut stream, "ping").await;
            write(&mut stream, "HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\npong").await;
        };
        tokio::join!(client.post("ping"), server).0.assert(200, "pong");
    }
}

#[tokio::test]
async fn a_request_that_the_server_read_is_repeated_only_if_its_method_is_safe() {
    let (proxy, (listener, port)) = (Program::proxy(OPEN, &[]).await, listener().await);
    let mut client = proxy.client(Wire::Proxied, port).await;
    tokio::spawn(async move {
        loop {
            let mut stream = accept(&listener).await;
            read_until(&mut stream, "\r\n\r\n").await;
            write(&mut stream, "HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nfirst").await;
            read_until(&mut stream, "\r\n\r\n").await;
        }
    });
    client.get().await.assert(200, "first");
    client.get().await.assert(200, "first");
    client.post("").await.assert(502, "outrider_upstream_error");
}

#[tokio::test]
async fn an_http2_client_reaches_a_server_that_has_only_http1() {
    let (proxy, upstream) = (Program::proxy(OPEN, &[]).await, Upstream::echo_on(listener().await.0, &["http/1.1"]));
    let mut client = proxy.client(Wire::H2, upstream.port).await;
    client.call("POST", "/", &[("cookie", "a=1"), ("cookie", "b=2")], full("hello")).await.assert(200, "hello");
    let seen = upstream.seen.lock().pop().unwrap();
    assert_eq!((seen.version(), seen.uri().to_string().as_str()), (Version::HTTP_11, "/"));
    assert_eq!(seen.headers()["cookie"], "a=1; b=2");
    assert_eq!(seen.headers()["host"], client.authority);
}

#[tokio::test]
async fn headers_keep_their_case_and_those_of_one_hop_go() {
    let (proxy, (listener, port)) = (Program::proxy(OPEN, &[]).await, listener().await);
    let request = format!(
        "GET http://api.test:{port}?q=1 HTTP/1.0\r\nHost: other.test\r\nSOAPAction: go\r\nProxy-Connection: keep-alive\r\n\
         Proxy-Authorization: Basic eDp5\r\nConnection: X-Hop, Upgrade\r\nX-Hop: 1\r\nUpgrade: h2c\r\n\
         Accept-Encoding: gzip, lzma;q=0.9, br\r\n\r\n"
    );
    let server = async {
        let mut stream = accept(&listener).await;
        let head = read_until(&mut stream, "\r\n\r\n").await;
        write(&mut stream, "HTTP/1.0 201 Made\r\nETag: 7\r\nAlt-Svc: h3=\":443\"\r\n\r\nuntil the close").await;
        head
    };
    let (reply, head) = tokio::join!(proxy.raw(request), server);
    let mut lines: Vec<_> = head.trim().lines().collect();
    lines.sort_unstable();
    assert_eq!(
        lines,
        ["Accept-Encoding: gzip,br", "GET /?q=1 HTTP/1.1", &format!("Host: api.test:{port}"), "SOAPAction: go"]
    );
    assert!(reply.contains("201 Made") && reply.contains("ETag: 7") && reply.ends_with("until the close"), "{reply}");
    assert!(!reply.contains("Alt-Svc"));
}

#[tokio::test]
async fn a_reply_to_head_keeps_its_length() {
    let (proxy, upstream) = (Program::proxy(GUARDED, &[]).await, Upstream::fixed(&[("content-length", "5")], "").await);
    for wire in WIRES {
        let answer = proxy.client(wire, upstream.port).await.call("HEAD", "/", &[], full("")).await;
        assert_eq!((answer.headers["content-length"].as_bytes(), answer.body.len()), (&b"5"[..], 0), "{wire:?}");
    }
}

#[tokio::test]
async fn a_client_that_expects_100_continue_hears_it_unless_it_is_refused() {
    let (proxy, upstream) = (Program::proxy(OPEN, &["--max-body-bytes=1Ki"]).await, Upstream::echo().await);
    let head = |length| {
        format!(
            "POST http://api.test:{}/v1/messages HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: {length}\r\n\r\n",
            upstream.port
        )
    };
    let mut stream = proxy.dial().await;
    write(&mut stream, head(5)).await;
    assert!(read_until(&mut stream, "\r\n\r\n").await.starts_with("HTTP/1.1 100"));
    write(&mut stream, "hello").await;
    assert!(read_until(&mut stream, "hello").await.starts_with("HTTP/1.1 200"));
    write(&mut stream, head(5000)).await;
    assert!(read_until(&mut stream, "\r\n\r\n").await.starts_with("HTTP/1.1 413"));
}

#[tokio::test]
async fn a_request_hidden_behind_two_lengths_is_never_passed_on_as_one() {
    let (proxy, upstream) = (Program::proxy(OPEN, &[]).await, Upstream::echo().await);
    let start = format!("POST http://api.test:{}/ HTTP/1.1\r\nConnection: close\r\n", upstream.port);
    for framing in ["Content-Length: 3\r\nContent-Length: 40", "Transfer-Encoding: gzip, chunked"] {
        let reply = proxy.raw(format!("{start}{framing}\r\n\r\n0\r\n\r\n")).await;
        assert!(reply.starts_with("HTTP/1.1 400") || reply.starts_with("HTTP/1.1 501"), "{reply}");
    }
    assert!(upstream.seen.lock().is_empty());
    // A server may refuse a request with both headers, or else must go by its chunks.
    let reply = proxy
        .raw(format!("{start}Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n"))
        .await;
    assert_eq!(upstream.seen.lock().len(), usize::from(!reply.starts_with("HTTP/1.1 400")), "{reply}");
    for seen in upstream.seen.lock().iter() {
        assert!(seen.body() == "hello" && !seen.headers().contains_key("content-length"));
    }
    let trailer =
        format!("{start}Transfer-Encoding: chunked\r\nTrailer: x-t\r\n\r\n1\r\na\r\n0\r\nx-t: {}\r\n\r\n", token());
    assert!(proxy.raw(trailer).await.starts_with("HTTP/1.1 403"));
}

#[tokio::test]
async fn a_host_that_is_not_allowed_is_refused_and_never_dialled() {
    let closed = "egress: {defaultAction: Deny, rules: [{name: test, hosts: [api.test], action: Allow}]}";
    let upstream = Upstream::echo().await;
    // The second policy allows public hosts, and this one is on loopback.
    for spec in [closed, OPEN] {
        let proxy = Program::proxy(spec, &[]).await;
        for host in ["unlisted.test", "127.0.0.1", "2130706433"] {
            assert_eq!(proxy.client_for(Wire::Proxied, host, upstream.port).await.get().await.status, 403);
            assert!(proxy.tunnel(host, upstream.port).await.unwrap_err().starts_with("HTTP/1.1 403"));
        }
    }
    assert_eq!(upstream.connections(), 0);
}

#[tokio::test]
async fn sni_connect_and_host_must_name_one_host() {
    let (proxy, upstream) = (Program::proxy(OPEN, &[]).await, Upstream::echo().await);
    for wire in [Wire::Plain, Wire::Tls, Wire::H2, Wire::H2c] {
        let mut client = proxy.client(wire, upstream.port).await;
        client.authority = format!("other.test:{}", upstream.port);
        client.get().await.assert(403, "host-mismatch");
    }
    let tunnel = proxy.tunnel("other.test", upstream.port).await.unwrap();
    let mut client = Client::over(tunnel, Wire::Tls, &proxy.path("state/ca.pem"), "api.test", upstream.port).await;
    client.get().await.assert(403, "host-mismatch");
    client.get().await.assert(403, "host-mismatch");
    assert!(upstream.seen.lock().is_empty());
}

#[tokio::test]
async fn a_request_that_leads_nowhere_gets_the_reason() {
    let proxy = Program::proxy(OPEN, &[]).await;
    assert!(proxy.raw("GET / HTTP/1.0\r\nHost: api.test\r\n\r\n").await.contains("HTTPS_PROXY"));
    assert!(proxy.raw("GET ftp://api.test/ HTTP/1.0\r\n\r\n").await.contains("only http and https"));
    proxy.client(Wire::Proxied, proxy.address.port()).await.get().await.assert(502, "this proxy itself");
    // Bound and not listening, so that nothing else can have the port.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    proxy.client(Wire::Proxied, closed.local_addr().unwrap().port()).await.get().await.assert(502, "refused");
}

#[tokio::test]
async fn a_corporate_proxy_carries_all_but_the_hosts_on_its_no_proxy_list() {
    let (upstream, (parent, port)) = (Upstream::echo().await, listener().await);
    let url = format!("--upstream-proxy=http://ada:mill@127.0.0.1:{port}");
    let proxy = Program::proxy(OPEN, &[&url, "--upstream-no-proxy=other.test"]).await;
    let (heads, mut asked) = tokio::sync::mpsc::unbounded_channel();
    let target = upstream.port;
    tokio::spawn(async move {
        loop {
            let (mut stream, heads) = (accept(&parent).await, heads.clone());
            tokio::spawn(async move {
                let head = read_until(&mut stream, "\r\n\r\n").await;
                let mut onward = tokio::net::TcpStream::connect(("127.0.0.1", target)).await?;
                if head.starts_with("CONNECT") {
                    stream.write_all(b"HTTP/1.0 200 Connection established\r\n\r\n").await?;
                } else {
                    onward.write_all(head.as_bytes()).await?;
                }
                heads.send(head).unwrap();
                tokio::io::copy_bidirectional(&mut stream, &mut onward).await
            });
        }
    });

    proxy.client_for(Wire::Proxied, "other.test", target).await.post("direct").await.assert(200, "direct");
    assert!(asked.is_empty());
    for (wire, line) in [(Wire::Proxied, "POST http://api.test:"), (Wire::Tls, "CONNECT api.test:")] {
        proxy.client(wire, target).await.post("hello").await.assert(200, "hello");
        let head = asked.recv().await.unwrap();
        assert!(head.starts_with(line) && head.contains("Basic YWRhOm1pbGw="), "{head}");
    }
    assert!(!upstream.seen.lock().pop().unwrap().headers().contains_key("proxy-authorization"));
}

#[tokio::test]
async fn a_greeting_that_comes_with_the_corporate_proxys_reply_reaches_the_client() {
    let (parent, port) = listener().await;
    let proxy = Program::proxy(HOST_ONLY, &[&format!("--upstream-proxy=http://127.0.0.1:{port}")]).await;
    let mut client = proxy.tunnel("api.test", port).await.unwrap();
    let mut stream = accept(&parent).await;
    assert!(read_until(&mut stream, "\r\n\r\n").await.starts_with("CONNECT api.test:"));
    write(&mut stream, "HTTP/1.1 200 OK\r\n\r\n220 ready\r\n").await;
    assert_eq!(read_until(&mut client, "\r\n").await, "220 ready\r\n");
}

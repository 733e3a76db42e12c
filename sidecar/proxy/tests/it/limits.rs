//! Past each limit comes a refusal that names it, and below them memory stays bounded.

use bytes::Bytes;

use crate::support::*;

#[tokio::test]
async fn a_call_past_the_limit_is_refused_even_to_a_client_that_sends_it_all_first() {
    let (proxy, upstream) = (Program::proxy(OPEN, &["--max-body-bytes=64Ki"]).await, Upstream::echo().await);
    let mut stream = proxy.dial().await;
    let head = format!(
        "POST http://api.test:{}/v1/messages HTTP/1.1\r\nConnection: close\r\nContent-Length: 20000000\r\n\r\n",
        upstream.port
    );
    write(&mut stream, [head.into_bytes(), vec![b'a'; 20_000_000]].concat()).await;
    let reply = read_rest(&mut stream).await;
    assert!(reply.starts_with("HTTP/1.1 413") && reply.contains("OUTRIDER_MAX_BODY_BYTES"), "{reply}");

    for wire in WIRES {
        let (mut client, (feed, body)) = (proxy.client(wire, upstream.port).await, Feed::new());
        tokio::spawn(async move { feed.send(prose(40_000)).await && feed.send(prose(40_000)).await });
        client.call("POST", "/v1/chat/completions", &[], body).await.assert(413, "--max-body-bytes");
    }
    assert!(upstream.seen.lock().is_empty());
    assert_eq!(proxy.client(Wire::H2, upstream.port).await.post(prose(65_536)).await.status, 200);
}

#[tokio::test]
async fn headers_past_the_limit_are_refused() {
    let (proxy, upstream) = (Program::proxy(OPEN, &["--max-header-bytes=4Ki"]).await, Upstream::echo().await);
    for wire in WIRES {
        let mut client = proxy.client(wire, upstream.port).await;
        client.call("GET", "/", &[("x-long", prose(3000).trim())], full("")).await.assert(200, "");
        client.call("GET", "/", &[("x-long", prose(5000).trim())], full("")).await.assert(431, "--max-header-bytes");
    }
}

#[tokio::test]
async fn a_head_that_cannot_be_parsed_is_told_why() {
    let proxy = Program::proxy(OPEN, &[]).await;
    for (path, headers, status, cause) in [
        (String::new(), format!("X-Long: {}\r\n", "a".repeat(1 << 20)), 431, "--max-header-bytes"),
        ("a".repeat(66_000), String::new(), 431, "--max-header-bytes"),
        (String::new(), "X-Many: a\r\n".repeat(101), 431, "100 headers"),
        (String::new(), "No Colon\r\n".into(), 400, "invalid HTTP header"),
    ] {
        let reply = proxy.raw(format!("GET http://api.test/{path} HTTP/1.1\r\n{headers}\r\n")).await;
        assert!(reply.starts_with(&format!("HTTP/1.1 {status}")) && reply.contains(cause), "{reply}");
        assert_eq!(reply.matches("HTTP/1.1").count(), 1, "{reply}");
    }
}

#[tokio::test]
async fn a_connection_past_the_limit_is_refused_until_another_closes() {
    let (proxy, upstream) = (Program::proxy(OPEN, &["--max-connections=2"]).await, Upstream::echo().await);
    let (mut first, second) =
        (proxy.client(Wire::Tls, upstream.port).await, proxy.client(Wire::H2, upstream.port).await);
    assert!(proxy.raw("GET / HTTP/1.0\r\n\r\n").await.contains("--max-connections"));
    first.get().await.assert(200, "");
    drop(second);
    soon(async { while proxy.tunnel("api.test", upstream.port).await.is_err() {} }).await;
}

#[tokio::test]
async fn http2_requests_in_flight_count_against_the_same_limit() {
    let proxy = Program::proxy(OPEN, &["--max-connections=2"]).await;
    let (upstream, _feeds) = Upstream::fed(&[("content-type", "text/event-stream")]).await;
    let mut client = proxy.client(Wire::H2, upstream.port).await;
    let _open = [client.stream().await, client.stream().await];
    client.get().await.assert(503, "--max-connections");
}

#[tokio::test]
async fn a_small_memory_limit_lowers_the_largest_call() {
    let proxy = Program::with_memory_limit(OPEN, 30_000_000).await;
    let mut stream = proxy.dial().await;
    write(&mut stream, "POST http://api.test/v1/messages HTTP/1.1\r\nContent-Length: 10000001\r\n\r\n").await;
    assert!(read_until(&mut stream, "10000000 set by --max-body-bytes").await.starts_with("HTTP/1.1 413"));
}

#[tokio::test]
async fn a_body_that_stops_coming_is_given_up() {
    let (proxy, upstream) = (Program::proxy(OPEN, &["--stall-seconds=1"]).await, Upstream::echo().await);
    let mut stream = proxy.dial().await;
    write(&mut stream, format!("POST http://api.test:{}/ HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf", upstream.port))
        .await;
    assert!(read_until(&mut stream, "--stall-seconds").await.starts_with("HTTP/1.1 408"));
}

#[tokio::test]
async fn many_large_requests_at_once_all_pass_in_bounded_memory() {
    // Scanning is slow in a debug build. The end-to-end tests of limits have it on.
    let spec = format!("{OPEN}, guards: []");
    let flags = ["--memory-budget-bytes=16Mi", "--stall-seconds=600"];
    let (proxy, upstream) = (Program::proxy(&spec, &flags).await, Upstream::counter().await);
    let piece = Bytes::from(prose(1 << 20));
    let upload = async |number: usize| {
        let mut client = proxy.client([Wire::Proxied, Wire::Plain, Wire::H2c][number % 3], upstream.port).await;
        let ((feed, body), piece) = (Feed::new(), piece.clone());
        tokio::spawn(async move {
            for _ in 0..8 {
                feed.send(piece.clone()).await;
            }
        });
        // Half of them announce their length.
        let headers = [("content-type", "application/octet-stream"), ("content-length", "8388608")];
        client.call("POST", "/", &headers[..1 + number % 2], body).await.assert(200, "8388608");
    };
    futures_util::future::join_all((0..24).map(upload)).await;
    // With no memory limit, each connection has full-sized buffers beside the budget.
    assert!(proxy.peak_mebibytes() < 96, "{} MiB for 192 MiB of bodies", proxy.peak_mebibytes());
}

#[tokio::test]
async fn small_requests_pass_while_large_ones_wait_for_memory() {
    let (proxy, upstream) =
        (Program::proxy(OPEN, &["--memory-budget-bytes=1Mi", "--stall-seconds=3"]).await, Upstream::counter().await);
    let head = format!(
        "POST http://api.test:{}/ HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2000000\r\n\r\n",
        upstream.port
    );
    let (mut slow, mut waiting) = (proxy.dial().await, proxy.dial().await);
    write(&mut slow, &head).await;
    assert!(read_until(&mut slow, "\r\n\r\n").await.starts_with("HTTP/1.1 100"));
    tokio::spawn(async move {
        while tokio::io::AsyncWriteExt::write_all(&mut slow, b"a").await.is_ok() {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    });
    write(&mut waiting, &head).await;
    proxy.client(Wire::Proxied, upstream.port).await.post("small").await.assert(200, "5");
    assert!(read_until(&mut waiting, "--memory-budget-bytes").await.starts_with("HTTP/1.1 503"));
}

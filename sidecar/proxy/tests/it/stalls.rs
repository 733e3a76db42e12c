//! Peers that go silent, never end or stop reading hold nothing up.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use http::Response;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::support::*;

#[tokio::test]
async fn a_retry_after_an_http2_upstream_has_gone_silent_gets_a_new_connection() {
    let (proxy, (listener, port)) = (Program::proxy(OPEN, &[]).await, listener().await);
    let mut client = proxy.client(Wire::H2c, port).await;
    let mut silent = tokio::select! {
        _ = client.get() => panic!("nothing has answered"),
        silent = accept(&listener) => silent,
    };
    read_until(&mut silent, "SM\r\n\r\n").await;
    proxy.record(r#""kind":"Http""#).await;
    let _healthy = Upstream::echo_on(listener, &[]);
    client.post("again").await.assert(200, "again");
}

/// An HTTP/2 server that refuses its first streams.
async fn refusing(count: usize) -> u16 {
    let (listener, port) = listener().await;
    let left = std::sync::Arc::new(parking_lot::Mutex::new(0..count));
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (mut connection, left) = (h2::server::handshake(stream).await.unwrap(), left.clone());
            tokio::spawn(async move {
                while let Some(Ok((_, mut reply))) = connection.accept().await {
                    match left.lock().next() {
                        Some(_) => reply.send_reset(h2::Reason::REFUSED_STREAM),
                        None => drop(reply.send_response(Response::new(()), true)),
                    }
                }
            });
        }
    });
    port
}

#[tokio::test]
async fn a_refused_stream_is_tried_again_and_then_refused_to_the_client() {
    let proxy = Program::proxy(OPEN, &[]).await;
    proxy.client(Wire::H2c, refusing(1).await).await.post("once").await.assert(200, "");
    let mut client = proxy.client(Wire::H2c, refusing(2).await).await;
    let error = client.start("POST", "/", &[], full("twice")).await.unwrap_err();
    let cause = std::error::Error::source(&error).unwrap().downcast_ref::<h2::Error>().unwrap();
    assert_eq!(cause.reason(), Some(h2::Reason::REFUSED_STREAM));
    client.post("thrice").await.assert(200, "");
}

#[tokio::test]
async fn connecting_may_take_as_long_as_the_setting_says() {
    let proxy = Program::proxy(OPEN, &["--connect-seconds=7"]).await;
    // With its backlog full, a listener drops further attempts.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = socket.listen(0).unwrap();
    let address = listener.local_addr().unwrap();
    let _queued = TcpStream::connect(address).await.unwrap();
    proxy.client(Wire::Proxied, address.port()).await.get().await.assert(504, "--connect-seconds");
}

#[tokio::test]
async fn a_reply_that_never_ends_arrives_as_it_comes_and_is_still_guarded() {
    let proxy = &Program::proxy(GUARDED, &[]).await;
    let follow = async |headers: &[(&'static str, &'static str)]| {
        let (upstream, mut feeds) = Upstream::fed(headers).await;
        let mut client = proxy.client(Wire::Tls, upstream.port).await;
        let (mut body, feed) = tokio::join!(client.stream(), async {
            let feed = feeds.recv().await.unwrap();
            feed.send("{\"line\": \"first\"}\n").await;
            feed
        });
        expect_text(&mut body, "first\"}\n").await;
        feed.send("{\"line\": \"to ada.lovelace@mill.org\"}\n").await;
        expect_text(&mut body, "to <EMAIL_ADDRESS>\"}\n").await;
        feed.send(format!("{{\"line\": \"{}\"}}\n", token())).await;
        let (rest, is_complete) = drain(body).await;
        assert!(!is_complete && !String::from_utf8_lossy(&rest).contains(&token()[..12]));
    };
    tokio::join!(
        follow(&[("content-type", "text/plain")]),
        follow(&[("content-type", "application/json")]),
        follow(&[("content-type", "text/plain"), ("content-length", "9999")]),
    );
}

#[tokio::test]
async fn a_models_stream_with_the_wrong_label_arrives_as_it_comes() {
    let proxy = Program::proxy(GUARDED, &[]).await;
    let (upstream, mut feeds) = Upstream::fed(&[("content-type", "text/plain")]).await;
    let mut client = proxy.client(Wire::Tls, upstream.port).await;
    let prompt = r#"{"model":"m","stream":true,"messages":[{"role":"user","content":"Hello"}]}"#;
    let (reply, _feed) = tokio::join!(soon(client.start("POST", "/v1/chat/completions", &[], full(prompt))), async {
        let feed = feeds.recv().await.unwrap();
        for text in ["The first. ", &"And more. ".repeat(100)] {
            feed.send(format!("data: {{\"choices\":[{{\"index\":0,\"delta\":{{\"content\":\"{text}\"}}}}]}}\n\n"))
                .await;
        }
        feed
    });
    expect_text(&mut reply.unwrap().into_body(), "The first.").await;
}

#[tokio::test]
async fn a_client_that_half_closes_gets_its_reply() {
    let (proxy, upstream) = (Program::proxy(OPEN, &[]).await, Upstream::echo().await);
    let request =
        |length| format!("POST http://api.test:{}/ HTTP/1.1\r\nContent-Length: {length}\r\n\r\nhello", upstream.port);
    for (length, is_whole) in [(5, true), (6, false)] {
        let mut stream = proxy.dial().await;
        write(&mut stream, request(length)).await;
        stream.shutdown().await.unwrap();
        assert_eq!(read_rest(&mut stream).await.ends_with("\r\n\r\nhello"), is_whole);
    }
}

#[tokio::test]
async fn early_hints_come_ahead_of_the_reply_and_are_judged() {
    let (proxy, (listener, port)) = (Program::proxy(GUARDED, &[]).await, listener().await);
    let hints = |target: &str| format!("HTTP/1.1 103 Early Hints\r\nlink: </{target}>\r\n\r\n");
    let (mut client, request) = (proxy.dial().await, format!("GET http://api.test:{port}/ HTTP/1.1\r\n\r\n"));
    write(&mut client, &request).await;
    let mut server = accept(&listener).await;
    read_until(&mut server, "\r\n\r\n").await;
    write(&mut server, hints("first.css")).await;
    assert_eq!(read_until(&mut client, "\r\n\r\n").await, hints("first.css"));
    write(&mut server, hints("second.css") + "HTTP/1.1 204 No Content\r\n\r\n").await;
    assert_eq!(read_until(&mut client, "\r\n\r\n").await, hints("second.css"));
    assert!(read_until(&mut client, "\r\n\r\n").await.starts_with("HTTP/1.1 204"));

    write(&mut client, &request).await;
    read_until(&mut server, "\r\n\r\n").await;
    write(&mut server, hints(&token())).await;
    assert!(read_until(&mut client, "\r\n\r\n").await.starts_with("HTTP/1.1 403"));
}

#[tokio::test]
async fn early_hints_of_a_host_that_is_not_scanned_pass_as_they_are() {
    let guards = "guards: [{name: keys, credentials: {}, action: Block, phases: [Response]}]";
    let (proxy, (listener, port)) = (Program::proxy(&format!("{HOST_ONLY}, {guards}"), &[]).await, listener().await);
    let (mut client, hints) = (proxy.dial().await, format!("HTTP/1.1 103 Early Hints\r\nlink: </{}>\r\n\r\n", token()));
    write(&mut client, format!("GET http://api.test:{port}/ HTTP/1.1\r\n\r\n")).await;
    let mut server = accept(&listener).await;
    read_until(&mut server, "\r\n\r\n").await;
    write(&mut server, &hints).await;
    assert_eq!(read_until(&mut client, "\r\n\r\n").await, hints);
}

#[tokio::test]
async fn with_nobody_reading_the_log_traffic_goes_on_and_sigterm_ends_the_program() {
    let folder = tempfile::tempdir().unwrap();
    let (reader, writer) = std::io::pipe().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_outrider"));
    command.args(["proxy", "--listen=127.0.0.1:0", "--state-dir"]).arg(folder.path()).env_clear();
    let mut child = command.stdout(Stdio::null()).stderr(writer.try_clone().unwrap()).spawn().unwrap();
    let mut lines = BufReader::new(reader).lines().map(Result::unwrap);
    let address =
        lines.find_map(|line| Some(line.split_once("listening on ")?.1.split(' ').next()?.to_owned())).unwrap();
    // It blocks once the pipe is full, and fails when the test drops the reader.
    std::thread::spawn(move || std::io::Write::write_all(&mut &writer, &vec![b'\n'; 4 << 20]));

    // A client that does not trust the CA is worth a warning, at most once a second.
    std::fs::write(folder.path().join("nothing.pem"), "").unwrap();
    for _ in 0..2 {
        tokio::time::sleep(Duration::from_millis(1100)).await;
        let mut stream = TcpStream::connect(&address).await.unwrap();
        write(&mut stream, "CONNECT api.test:443 HTTP/1.1\r\n\r\n").await;
        read_until(&mut stream, "\r\n\r\n").await;
        let refused = tls(stream, &folder.path().join("nothing.pem"), "api.test", "h2").await;
        assert!(refused.is_err_and(|error| error.to_string().contains("UnknownIssuer")));
    }
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    until(|| child.try_wait().unwrap().is_some()).await;
    assert!(child.wait().unwrap().success());
}

//! gRPC over HTTP/2, with TLS and without.

use std::sync::Arc;

use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::Mutex;

use crate::support::*;

const HEADERS: [(&str, &str); 3] =
    [("content-type", "application/grpc"), ("te", "trailers"), ("grpc-encoding", "gzip")];

fn message(text: &str, compressed: bool) -> Vec<u8> {
    let field = [&[0x0a, text.len() as u8], text.as_bytes()].concat();
    let payload = if compressed { encode("gzip", &field) } else { field };
    [&[u8::from(compressed)][..], &(payload.len() as u32).to_be_bytes(), &payload].concat()
}

fn ok() -> HeaderMap {
    HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())])
}

/// Sends each message back as it comes, and keeps all that it got.
async fn mirror() -> (Upstream, Arc<Mutex<Vec<u8>>>) {
    let received = Arc::<Mutex<Vec<u8>>>::default();
    let log = received.clone();
    let upstream = Upstream::new(move |request| {
        assert_eq!(request.headers()["te"], "trailers");
        let ((feed, body), mut messages, log) = (Feed::new(), request.into_body(), log.clone());
        tokio::spawn(async move {
            while let Some(frame) = messages.frame().await {
                let data = frame.ok()?.into_data().ok()?;
                log.lock().extend(&data);
                feed.send(data).await;
            }
            feed.trailers(ok()).await;
            Some(())
        });
        std::future::ready(reply(&[HEADERS[0], HEADERS[2]], body))
    });
    (upstream.await, received)
}

async fn next(body: &mut Incoming) -> bytes::Bytes {
    soon(body.frame()).await.unwrap().unwrap().into_data().unwrap()
}

/// The call's status, from the trailers or from a reply that has only headers.
async fn status(reply: http::Response<Incoming>) -> String {
    let (head, body) = reply.into_parts();
    let body = soon(body.collect()).await.unwrap();
    body.trailers().unwrap_or(&head.headers)["grpc-status"].to_str().unwrap().to_owned()
}

#[tokio::test]
async fn messages_flow_both_ways_at_once_and_trailers_end_the_call() {
    let (proxy, (upstream, _)) = (Program::proxy(GUARDED, &[]).await, mirror().await);
    for wire in [Wire::H2, Wire::H2c] {
        let (mut client, (feed, body)) = (proxy.client(wire, upstream.port).await, Feed::new());
        let mut reply = client.start("POST", "/a.B/C", &HEADERS, body).await.unwrap();
        for sent in [message("one", false), message("two", true), message("", false), vec![0; 5]] {
            for byte in &sent {
                feed.send(vec![*byte]).await;
            }
            assert_eq!(next(reply.body_mut()).await, sent);
        }
        drop(feed);
        assert_eq!(status(reply).await, "0");
    }
}

#[tokio::test]
async fn a_secret_in_a_request_message_ends_the_call_with_permission_denied() {
    let (proxy, (upstream, received)) = (Program::proxy(OPEN, &[]).await, mirror().await);
    let mut client = proxy.client(Wire::H2, upstream.port).await;
    for compressed in [false, true] {
        let leak = message(&token(), compressed);
        assert_eq!(status(client.start("POST", "/a.B/C", &HEADERS, full(leak.clone())).await.unwrap()).await, "7");

        let (feed, body) = Feed::new();
        let mut reply = client.start("POST", "/a.B/C", &HEADERS, body).await.unwrap();
        feed.send(message("one", false)).await;
        next(reply.body_mut()).await;
        feed.send(leak).await;
        assert_eq!(status(reply).await, "7");
    }
    assert_eq!(*received.lock(), message("one", false).repeat(2));
}

#[tokio::test]
async fn a_secret_in_a_reply_message_is_not_delivered() {
    let proxy = Program::proxy(GUARDED, &[]).await;
    let upstream =
        Upstream::fixed(&[HEADERS[0], HEADERS[2]], [message("one", true), message(&token(), true)].concat()).await;
    let mut client = proxy.client(Wire::H2c, upstream.port).await;
    let reply = client.start("POST", "/a.B/C", &HEADERS, full(message("go", false))).await.unwrap();
    let body = soon(reply.into_body().collect()).await.unwrap();
    assert_eq!(body.trailers().unwrap()["grpc-status"], "7");
    assert_eq!(body.to_bytes(), message("one", true));
}

#[tokio::test]
async fn an_error_that_has_only_headers_stays_one_frame() {
    let (proxy, upstream) =
        (Program::proxy(GUARDED, &[]).await, Upstream::fixed(&[HEADERS[0], ("grpc-status", "12")], "").await);
    let mut client = proxy.client(Wire::H2, upstream.port).await;
    let reply = client.start("POST", "/a.B/C", &HEADERS, full(message("go", false))).await.unwrap();
    assert!(http_body::Body::is_end_stream(reply.body()));
    assert_eq!(status(reply).await, "12");
}

#[tokio::test]
async fn what_only_claims_to_be_grpc_is_not_passed_on() {
    let (proxy, (upstream, received)) = (Program::proxy(OPEN, &["--max-body-bytes=1Ki"]).await, mirror().await);
    let mut client = proxy.client(Wire::H2c, upstream.port).await;
    for body in [&b"{\"method\": \"tools/call\"}"[..], b"\0\0\0\0\x09half", b"\0\0\x10\0\0"] {
        assert_ne!(status(client.start("POST", "/a.B/C", &HEADERS, full(body)).await.unwrap()).await, "0");
    }
    assert!(received.lock().is_empty());
    proxy.record("--max-body-bytes").await;
}

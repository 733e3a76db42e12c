//! A request that is too large to hold streams through, and its server never gets one that has a finding.

use std::sync::Arc;

use bytes::Bytes;
use http::Request;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::Mutex;

use crate::support::*;

const SMALL_LIMIT: &[&str] = &["--max-body-bytes=64Ki"];
/// Past what is judged before the server hears of a request.
const LARGE: usize = 3 << 19;

/// What each request's body was, and whether it came whole.
type Received = Arc<Mutex<Vec<(Vec<u8>, bool)>>>;

async fn store() -> (Upstream, Received) {
    let received = Received::default();
    let log = received.clone();
    let upstream = Upstream::new(move |request: Request<Incoming>| {
        let log = log.clone();
        // hyper drops the answer to a request that is broken off, so the reading has a task of its own.
        let reading = tokio::spawn(async move {
            let body = drain(request.into_body()).await;
            log.lock().push(body);
        });
        async move {
            reading.await.unwrap();
            reply(&[], full("stored"))
        }
    });
    (upstream.await, received)
}

/// With no length.
fn chunked(bytes: Bytes) -> Body {
    let pieces = (0..bytes.len()).step_by(50_000).map(move |at| bytes.slice(at..bytes.len().min(at + 50_000)));
    let frames = futures_util::stream::iter(pieces.map(|piece| Ok(http_body::Frame::data(piece))));
    http_body_util::StreamBody::new(frames).boxed_unsync()
}

#[tokio::test]
async fn a_clean_one_arrives_byte_for_byte_on_every_wire() {
    let (proxy, (upstream, received)) = (Program::proxy(GUARDED, SMALL_LIMIT).await, store().await);
    let text = Bytes::from(prose(LARGE));
    for wire in WIRES {
        let mut client = proxy.client(wire, upstream.port).await;
        for body in [full(text.clone()), chunked(text.clone()), full(text.slice(..100_000))] {
            client.call("PUT", "/", &[], body).await.assert(200, "stored");
        }
        let received = std::mem::take(&mut *received.lock());
        let sizes = [LARGE, LARGE, 100_000];
        assert!(received == sizes.map(|size| (text[..size].to_vec(), true)), "{wire:?}");
    }
}

#[tokio::test]
async fn a_key_far_into_one_breaks_it_off_and_none_of_the_key_leaves() {
    let (proxy, mut stores) = (Program::proxy(OPEN, SMALL_LIMIT).await, Vec::new());
    // The first places put it across the end of a round, where the server may never hear of the request.
    for (wire, at) in WIRES.into_iter().zip([LARGE - 20, LARGE - 1, LARGE, LARGE + 9999, 2 * LARGE]) {
        let (upstream, received) = store().await;
        let text = format!("{} {} {}", prose(at - 1), token(), prose(2 * LARGE - at));
        proxy.client(wire, upstream.port).await.post(text).await.assert(403, "a credential was found");
        stores.push((wire, at, received, upstream));
    }
    until(|| stores.iter().any(|(_, _, received, _)| !received.lock().is_empty())).await;
    for (wire, at, received, _) in &stores {
        for (arrived, is_whole) in received.lock().iter() {
            assert!(!is_whole && arrived.len() <= *at, "{wire:?}: {} of {at}", arrived.len());
        }
    }
}

#[tokio::test]
async fn one_that_would_have_to_be_rewritten_is_refused_and_one_with_an_early_finding_is_never_begun() {
    let (proxy, (upstream, _)) = (Program::proxy(GUARDED, SMALL_LIMIT).await, store().await);
    let mut client = proxy.client(Wire::Tls, upstream.port).await;
    client.post(format!("ada@corp.example {}", prose(LARGE))).await.assert(403, "too large to be rewritten");
    assert_eq!(upstream.connections(), 0);
}

#[tokio::test]
async fn a_compressed_one_is_scanned_plain_and_sent_as_it_came() {
    let (proxy, (upstream, received)) = (Program::proxy(OPEN, SMALL_LIMIT).await, store().await);
    let text: String = (0..40_000_u64).map(|row| format!("row {} of the table\n", row * row % 99_991)).collect();
    for coding in ["gzip", "br", "zstd"] {
        let (mut client, headers) = (proxy.client(Wire::Plain, upstream.port).await, [("content-encoding", coding)]);
        let clean = encode(coding, text.as_bytes());
        client.call("POST", "/", &headers, full(clean.clone())).await.assert(200, "stored");
        assert!(received.lock().pop() == Some((clean, true)), "{coding}");
        let leaking = encode(coding, format!("{text}{}\n", token()).as_bytes());
        client.call("POST", "/", &headers, full(leaking)).await.assert(403, "a credential was found");
    }
}

#[tokio::test]
async fn padding_takes_no_call_past_the_tool_rules() {
    let spec = format!("{OPEN}, tools: {{defaultAction: Deny}}");
    let (proxy, (upstream, received)) = (Program::proxy(&spec, SMALL_LIMIT).await, store().await);
    let (mut client, padding) = (proxy.client(Wire::H2, upstream.port).await, prose(LARGE));
    let call = r#""json\u0072pc":"2.0","id":1,"method":"tools/call"}"#;
    for body in [format!(r#"{{"params":{{"name":"rm","a":"{padding}"}},{call}"#), " ".repeat(LARGE) + "{" + call] {
        client.post(body).await.assert(413, "--max-body-bytes");
    }
    client.post(format!(r#"{{"notes":"{padding}"}}"#)).await.assert(200, "stored");
    assert_eq!(received.lock().iter().filter(|(_, is_whole)| *is_whole).count(), 1);
}

#[tokio::test]
async fn one_of_several_times_the_memory_limit_passes_within_it() {
    let proxy = Program::with_memory_limit(&format!("{OPEN}, guards: []"), 32 << 20).await;
    let (upstream, (feed, body), piece) = (Upstream::counter().await, Feed::new(), Bytes::from(prose(1 << 20)));
    tokio::spawn(async move {
        for _ in 0..128 {
            feed.send(piece.clone()).await;
        }
    });
    proxy.client(Wire::Tls, upstream.port).await.call("PUT", "/", &[], body).await.assert(200, "134217728");
    assert!(proxy.peak_mebibytes() < 32, "{} MiB", proxy.peak_mebibytes());
}

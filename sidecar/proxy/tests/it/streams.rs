//! Replies that are passed on as they come.

use std::io::Write;

use http_body_util::BodyExt;

use crate::support::*;

const EVENTS: [(&str, &str); 1] = [("content-type", "text/event-stream")];

#[tokio::test]
async fn each_event_arrives_before_the_next_is_sent_and_a_clients_close_reaches_the_upstream() {
    let (proxy, (upstream, mut feeds)) = (Program::proxy(GUARDED, &[]).await, Upstream::fed(&EVENTS).await);
    for wire in WIRES {
        let mut client = proxy.client(wire, upstream.port).await;
        let (mut body, feed) = (client.stream().await, feeds.recv().await.unwrap());
        for event in ["data: {\"n\": 1}\n\n", ": still here\n\n", "data: {\"n\": 2}\n\n"] {
            feed.send(event).await;
            expect_text(&mut body, event).await;
        }
        drop((body, client));
        soon(feed.0.closed()).await;
    }
}

#[tokio::test]
async fn a_compressed_event_stream_is_scanned_as_it_comes() {
    let proxy = Program::proxy(GUARDED, &[]).await;
    let (upstream, mut feeds) = Upstream::fed(&[EVENTS[0], ("content-encoding", "gzip")]).await;
    let mut client = proxy.client(Wire::Tls, upstream.port).await;
    let (mut body, feed) = (client.stream().await, feeds.recv().await.unwrap());
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let mut compress = |event: &str| {
        encoder.write_all(event.as_bytes()).and_then(|()| encoder.flush()).unwrap();
        std::mem::take(encoder.get_mut())
    };
    for byte in compress("data: {\"to\": \"ada.lovelace@mill.org\"}\n\n") {
        feed.send(vec![byte]).await;
    }
    expect_text(&mut body, "<EMAIL_ADDRESS>").await;
    feed.send(compress(&format!("data: {{\"key\": \"{}\"}}\n\n", token()))).await;
    assert!(!String::from_utf8_lossy(&drain(body).await.0).contains(&token()));
    soon(feed.0.closed()).await;
}

#[tokio::test]
async fn a_stream_that_the_upstream_breaks_does_not_look_complete() {
    let (proxy, (upstream, mut feeds)) = (Program::proxy(GUARDED, &[]).await, Upstream::fed(&EVENTS).await);
    for wire in WIRES {
        let mut client = proxy.client(wire, upstream.port).await;
        let (mut body, feed) = (client.stream().await, feeds.recv().await.unwrap());
        feed.send("data: {}\n\n").await;
        expect_text(&mut body, "{}").await;
        feed.0.send(Err(std::io::ErrorKind::Other.into())).await.unwrap();
        assert!(!drain(body).await.1, "{wire:?}");
    }
    proxy.record("cut short").await;
}

#[tokio::test]
async fn the_tail_of_a_reply_too_large_to_hold_is_scanned() {
    let proxy = Program::proxy(GUARDED, &["--max-held-reply-bytes=64Ki"]).await;
    for kind in ["text/plain", "application/octet-stream"] {
        let clean = Upstream::fixed(&[("content-type", kind)], prose(400_000)).await;
        assert!(proxy.client(Wire::Tls, clean.port).await.get().await.body == prose(400_000));
        let leaky = Upstream::fixed(&[("content-type", kind)], format!("{} {}", prose(400_000), token())).await;
        let (read, complete) = drain(proxy.client(Wire::Tls, leaky.port).await.stream().await).await;
        assert!(!complete && !String::from_utf8_lossy(&read).contains(&token()), "{kind}");
    }
}

#[tokio::test]
async fn a_reply_of_unknown_length_loses_nothing_when_it_outgrows_the_hold() {
    let proxy = Program::proxy(GUARDED, &["--max-held-reply-bytes=64Ki"]).await;
    let (upstream, mut feeds) = Upstream::fed(&[("content-type", "text/plain")]).await;
    tokio::spawn(async move {
        let feed = feeds.recv().await.unwrap();
        for _ in 0..20 {
            feed.send(prose(10_600)).await;
        }
    });
    assert!(proxy.client(Wire::Proxied, upstream.port).await.get().await.body == prose(10_600).repeat(20));
}

#[tokio::test]
async fn a_large_download_streams_in_bounded_memory() {
    let spec = format!("{OPEN}, guards: []");
    let (proxy, (upstream, mut feeds)) =
        (Program::proxy(&spec, &[]).await, Upstream::fed(&[("content-type", "application/zip")]).await);
    let mut client = proxy.client(Wire::Proxied, upstream.port).await;
    let (mut body, feed) = (client.stream().await, feeds.recv().await.unwrap());
    tokio::spawn(async move {
        let mebibyte = bytes::Bytes::from(vec![0xf7; 1 << 20]);
        for _ in 0..200 {
            feed.send(mebibyte.clone()).await;
        }
    });
    let mut length = 0;
    while let Some(frame) = soon(body.frame()).await {
        length += frame.unwrap().data_ref().unwrap().len();
    }
    assert_eq!(length, 200 << 20);
    assert!(proxy.peak_mebibytes() < 24, "{} MiB", proxy.peak_mebibytes());
}

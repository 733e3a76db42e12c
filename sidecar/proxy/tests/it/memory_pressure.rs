//! Nearly as many connections as a small memory limit allows, all of them busy, stay within that limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};

use crate::support::*;

const LIMIT_MEBIBYTES: usize = 32;
/// That limit allows 273.
const CLIENTS: usize = 250;
/// As many as a client puts on one HTTP/2 connection.
const STREAMS: usize = 50;

#[tokio::test]
async fn clients_that_stop_reading_stay_within_the_limit() {
    for wire in [Wire::Tls, Wire::H2] {
        let proxy = Program::with_memory_limit(&format!("{OPEN}, guards: []"), LIMIT_MEBIBYTES << 20).await;
        let (upstream, pieces_sent) = endless().await;
        let (mut clients, mut unread) = (Vec::new(), Vec::new());
        while unread.len() < CLIENTS {
            let mut client = proxy.client(wire, upstream.port).await;
            for _ in 0..if wire == Wire::H2 { STREAMS } else { 1 } {
                // Some may be refused or cut, once memory is short.
                unread.push(client.start("GET", "/", &[], full("")).await);
            }
            clients.push(client);
        }
        soon(async {
            while pieces_sent.swap(0, Relaxed) > 0 {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        })
        .await;
        assert!(proxy.peak_mebibytes() < LIMIT_MEBIBYTES, "{wire:?}: {} MiB", proxy.peak_mebibytes());
        let served = unread.iter().flatten().filter(|reply| reply.status() == 200).count();
        assert!(served > CLIENTS / 2, "{wire:?}: {served} were served");

        drop((unread, clients));
        let echo = Upstream::echo().await;
        soon(async { while proxy.client(wire, echo.port).await.post("hello").await.status != 200 {} }).await;
    }
}

/// Sends a download that never ends, and counts its pieces.
async fn endless() -> (Upstream, Arc<AtomicUsize>) {
    let (sent, piece) = (Arc::new(AtomicUsize::new(0)), Bytes::from(vec![0xf7; 64 << 10]));
    let counter = sent.clone();
    let upstream = Upstream::new(move |_| {
        let (counter, piece) = (counter.clone(), piece.clone());
        let pieces = futures_util::stream::repeat_with(move || {
            counter.fetch_add(1, Relaxed);
            Ok(Frame::data(piece.clone()))
        });
        std::future::ready(reply(&[("content-type", "application/zip")], StreamBody::new(pieces).boxed_unsync()))
    });
    (upstream.await, sent)
}

#[tokio::test]
async fn under_memory_pressure_buffered_and_streamed_bodies_arrive_whole_on_every_wire() {
    let proxy = Program::with_memory_limit(GUARDED, LIMIT_MEBIBYTES << 20).await;
    let _idle = join_all((0..CLIENTS / 2).map(|_| proxy.dial())).await;
    let text = prose(100_000);
    let events = format!("data: {}\n\n", prose(3000)).repeat(50);
    let echo = Upstream::echo().await;
    let stream = Upstream::fixed(&[("content-type", "text/event-stream")], events.clone()).await;
    for wire in WIRES {
        assert!(proxy.client(wire, echo.port).await.post(text.clone()).await.body == text, "{wire:?}");
        assert!(proxy.client(wire, stream.port).await.get().await.body == events, "{wire:?}");
    }
}

#[tokio::test]
async fn uploads_that_wait_for_memory_on_many_http2_streams_stay_within_the_limit() {
    let proxy = Program::with_memory_limit(&format!("{OPEN}, guards: []"), LIMIT_MEBIBYTES << 20).await;
    let (upstream, body) = (Upstream::counter().await, Bytes::from(prose(512 << 10)));
    let mut connections = Vec::new();
    for _ in 0..CLIENTS / STREAMS {
        connections.push(proxy.client(Wire::H2c, upstream.port).await);
    }
    let uploads = connections.iter().flat_map(|connection| (0..STREAMS).map(|_| connection.on_another_stream()));
    join_all(uploads.map(async |mut client| client.post(body.clone()).await.assert(200, "524288"))).await;
    assert!(proxy.peak_mebibytes() < LIMIT_MEBIBYTES, "{} MiB", proxy.peak_mebibytes());
}

#[tokio::test]
async fn idle_upstream_connections_give_way_to_those_of_newer_hosts() {
    let proxy = Program::with_memory_limit(OPEN, LIMIT_MEBIBYTES << 20).await;
    let mut upstreams = Vec::new();
    for _ in 0..CLIENTS {
        let upstream = Upstream::echo().await;
        proxy.client(Wire::Proxied, upstream.port).await.get().await.assert(200, "");
        upstreams.push(upstream);
    }
    until(|| proxy.descriptors() < CLIENTS / 3).await;
    for (upstream, connections) in [(&upstreams[CLIENTS - 1], 1), (&upstreams[0], 2)] {
        proxy.client(Wire::Proxied, upstream.port).await.get().await.assert(200, "");
        assert_eq!(upstream.connections(), connections);
    }
}

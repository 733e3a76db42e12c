//! Connections that are not served as HTTP: relayed unscanned under `HostOnly`, and otherwise scanned as bytes.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use outrider_budget::budget;
use outrider_inspect::{BodyStream, Passage, Unscanned};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::Client;
use crate::audited::Audited;
use crate::net::{SMALL_READ, Sniffed, Socket, sniff};
use crate::upstream::{Route, UpstreamError, connect};

/// A silent connection that is denied stays open this long: a slow HTTP client may yet name a host that is allowed,
/// or at least hear the reason.
const LAST_CHANCE: Duration = Duration::from_secs(15);
/// How long the start of a key waits for its rest. A healthy message that ends so is this much later.
const KEY_WAIT: Duration = Duration::from_secs(2);
const MIN_BUFFER: usize = 2 * 1024;
const MAX_BUFFER: usize = 64 * 1024;

/// The client is silent, so its server may be one that speaks first. If so the connection is relayed here. A client
/// that was only slow gets its socket back, to be inspected like any other: waiting is no way around the sidecar.
pub async fn await_first_bytes(client: &Client, mut socket: Socket, route: Route) -> Option<Socket> {
    let mut audited = Audited::on(client, route.destination.clone());
    let greeting = async {
        let dialled = async {
            let passage = audited.admit().await?;
            client.grant(&route.destination, passage);
            dial(client, &mut audited, passage, &route).await
        };
        match dialled.await {
            // The greeting may have come with an upstream proxy's reply to CONNECT.
            Ok(upstream) if !upstream.socket.peeked().is_empty() => Some(upstream),
            Ok(mut upstream) => upstream.socket.peek_more().await.ok()?.then_some(upstream),
            Err(UpstreamError::Denied(_)) => {
                tokio::time::sleep(LAST_CHANCE).await;
                None
            }
            Err(_) => None,
        }
    };
    tokio::select! {
        biased;
        spoke = socket.peek_more() => {
            if spoke.ok()? {
                audited.discard();
                client.grants.lock().clear();
                return Some(socket);
            }
        }
        upstream = greeting => relay(audited, socket, upstream?).await,
        () = client.drained() => {}
    }
    None
}

pub async fn dial_and_relay(client: &Client, mut audited: Audited, passage: Passage, socket: Socket, route: &Route) {
    if let Ok(upstream) = dial(client, &mut audited, passage, route).await {
        relay(audited, socket, upstream).await;
    }
}

/// The server's end of a relay.
struct Upstream {
    socket: Socket,
    /// Outbound and inbound; `None` under `HostOnly`.
    scans: Option<(BodyStream, BodyStream)>,
}

async fn dial(
    client: &Client,
    audited: &mut Audited,
    passage: Passage,
    route: &Route,
) -> Result<Upstream, UpstreamError> {
    let scans = (passage == Passage::Inspect).then(|| audited.raw_streams()).transpose()?;
    let (socket, peer) = connect(audited, route).await.inspect_err(|error| audited.timing.error = error.failure())?;
    client.dialled(&route.destination, peer);
    Ok(Upstream { socket, scans })
}

async fn relay(audited: Audited, client: Socket, Upstream { socket: upstream, scans }: Upstream) {
    let Some((outbound, inbound)) = scans else {
        audited.note_unscanned(Unscanned::HostOnly);
        // Recorded now: a database connection may stay open for days.
        if audited.record_last().await.is_ok() {
            splice(client, upstream).await;
        }
        return;
    };
    if audited.record_before_sending().await.is_err() {
        return;
    }
    let ((from_client, to_client), (from_upstream, to_upstream)) =
        (tokio::io::split(client), tokio::io::split(upstream));
    let _ = tokio::try_join!(
        pump(from_client, to_upstream, Some(Scan { audited: &audited, stream: outbound, opening: Some(Vec::new()) })),
        pump(from_upstream, to_client, Some(Scan { audited: &audited, stream: inbound, opening: None })),
    );
}

/// Passes bytes both ways, unscanned, until both sides have closed.
pub async fn splice(client: impl AsyncRead + AsyncWrite, upstream: impl AsyncRead + AsyncWrite) {
    let ((from_client, to_client), (from_upstream, to_upstream)) =
        (tokio::io::split(client), tokio::io::split(upstream));
    let _ = tokio::try_join!(pump(from_client, to_upstream, None), pump(from_upstream, to_client, None));
}

struct Scan<'a> {
    audited: &'a Audited,
    stream: BodyStream,
    /// The client's first bytes, for as long as they could still turn out to be HTTP or TLS.
    opening: Option<Vec<u8>>,
}

impl Scan<'_> {
    async fn judge(&mut self, chunk: &[u8]) -> io::Result<Bytes> {
        if let Some(opening) = &mut self.opening {
            opening.extend(chunk);
            match sniff(opening) {
                Sniffed::Undecided => {}
                Sniffed::Other => self.opening = None,
                _ => {
                    let reason = "HTTP or TLS began on a connection that had been taken for plain TCP";
                    return Err(io::Error::other(self.audited.malformed(
                        StatusCode::FORBIDDEN,
                        "late-protocol",
                        reason,
                    )));
                }
            }
        }
        self.stream.adopt(&self.audited.proxy.runtime.engine());
        let scanned = match chunk {
            [] => self.stream.end().await,
            _ => self.stream.push(Bytes::copy_from_slice(chunk)).await,
        };
        // A cut is left for the connection's last record.
        let scanned = scanned.map_err(io::Error::other)?;
        self.audited.record_news().await.map_err(io::Error::other)?;
        Ok(scanned)
    }
}

/// One direction. Its end is passed on as a half-close, and an error ends both.
async fn pump(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut scan: Option<Scan<'_>>,
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(MIN_BUFFER);
    loop {
        let count = match scan.as_mut().filter(|scan| scan.stream.held() > 0) {
            None => from.read_buf(&mut buffer).await?,
            Some(scan) => match tokio::time::timeout(KEY_WAIT, from.read_buf(&mut buffer)).await {
                Ok(count) => count?,
                Err(_) => {
                    to.write_all(&scan.stream.release()).await?;
                    to.flush().await?;
                    continue;
                }
            },
        };
        match &mut scan {
            Some(scan) => to.write_all(&scan.judge(&buffer).await?).await?,
            None => to.write_all(&buffer).await?,
        }
        if count == 0 {
            return to.shutdown().await;
        }
        to.flush().await?;
        buffer.clear();
        let max_read = if budget().is_tight() { SMALL_READ } else { MAX_BUFFER };
        if count == buffer.capacity() && count < max_read {
            buffer = Vec::with_capacity(max_read);
        }
    }
}

//! One connection from the agent: find out what it speaks and where it goes, then hand it to HTTP or relay it.

mod clients;
pub mod listen;
mod original_dst;
mod relay;

use std::sync::Arc;
use std::time::Duration;

pub use clients::{Client, Clients, Cut, Ending, LAST_RECORDS};
use http::StatusCode;
pub use original_dst::{OriginalDst, Target};
use outrider_inspect::{Denial, Destination, Passage};
pub use relay::splice;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::audited::Audited;
use crate::http::ConnectionInfo;
use crate::net::{Sniffed, Socket, Stream, TLS_HANDSHAKE, sniff};
use crate::proxy::{may_warn, seconds};
use crate::upstream::Route;

/// How long a client may be silent before we see whether its server speaks first.
const SILENCE: Duration = Duration::from_millis(100);
/// The same on the web's own ports, where a silent client is nearly always just slow.
const WEB_SILENCE: Duration = Duration::from_secs(5);
/// How long text with no end of line may pause before it counts as plain TCP.
const PAUSE: Duration = Duration::from_millis(500);

/// Serves a connection to its end. With no `original_dst`, the client is using the explicit proxy.
async fn serve(client: Arc<Client>, mut socket: Socket, mut original_dst: Option<OriginalDst>) {
    loop {
        let opened = match original_dst {
            Some(original_dst) => Box::pin(open(&client, socket, original_dst)).await,
            None => Some((Stream::Plain(socket), ConnectionInfo::default())),
        };
        let Some((stream, info)) = opened else { return };
        let Some((tunnel, target)) = crate::http::serve(&client, stream, info).await else { return };
        socket = tunnel;
        original_dst = Some(target);
    }
}

/// Gives the stream on which HTTP is spoken. Any other connection is served here, to its end.
async fn open(client: &Client, mut socket: Socket, mut original_dst: OriginalDst) -> Option<(Stream, ConnectionInfo)> {
    let proxy = client.proxy;
    original_dst.find_service(proxy).await;
    let silence = if matches!(original_dst.port, 80 | 443) { WEB_SILENCE } else { SILENCE };
    if socket.peeked().is_empty() && timeout(silence, socket.peek_more()).await.is_err() {
        socket = relay::await_first_bytes(client, socket, original_dst.route(proxy, false)).await?;
    }
    let sniffed = loop {
        let sniffed = sniff(socket.peeked());
        if sniffed != Sniffed::Undecided {
            break sniffed;
        }
        let tls = socket.peeked().first() == Some(&TLS_HANDSHAKE);
        match timeout(if tls { seconds(proxy.limits.stall_seconds) } else { PAUSE }, socket.peek_more()).await {
            Ok(Ok(true)) => {}
            Ok(Ok(false)) | Err(_) if !tls && !socket.peeked().is_empty() => break Sniffed::Other,
            _ => return None,
        }
    };
    match sniffed {
        Sniffed::Http1 | Sniffed::Http2 => {
            let info = ConnectionInfo {
                original_dst: Some(original_dst),
                http2: sniffed == Sniffed::Http2,
                ..ConnectionInfo::default()
            };
            Some((Stream::Plain(socket), info))
        }
        Sniffed::Tls { server_name } => open_tls(client, socket, original_dst, server_name).await,
        Sniffed::BadTls | Sniffed::Other | Sniffed::Undecided => {
            let route = original_dst.route(proxy, false);
            let (audited, verdict) = admit(client, &route).await;
            match verdict.ok()? {
                Passage::Inspect if sniffed == Sniffed::BadTls => {
                    let reason = "only TLS 1.2 and 1.3 can be inspected; give this host `inspect: HostOnly`";
                    audited.malformed(StatusCode::FORBIDDEN, "tls-version", reason);
                }
                passage => relay::dial_and_relay(client, audited, passage, socket, &route).await,
            }
            None
        }
    }
}

async fn open_tls(
    client: &Client,
    socket: Socket,
    original_dst: OriginalDst,
    server_name: Option<String>,
) -> Option<(Stream, ConnectionInfo)> {
    let proxy = client.proxy;
    let route = match &server_name {
        Some(name) => Route::new(original_dst.destination(proxy, name, None, true), original_dst.ip()),
        None => original_dst.route(proxy, true),
    };
    let host = if server_name.is_some() { route.destination.host.clone() } else { original_dst.host() };
    let (mut audited, verdict) = match &original_dst.target {
        Target::Name(name) if *name != host => {
            let audited = Audited::new(proxy, Destination::new(name, original_dst.port, true));
            let denial =
                audited.malformed(StatusCode::FORBIDDEN, "host-mismatch", "SNI and CONNECT name different hosts");
            (audited, Err(denial))
        }
        _ => admit(client, &route).await,
    };
    if matches!(verdict, Ok(Passage::HostOnly)) {
        relay::dial_and_relay(client, audited, Passage::HostOnly, socket, &route).await;
        return None;
    }

    // A denied connection is answered too, so that the client gets the reason and not a reset.
    let handshake = async {
        let config = proxy.authority.server_config(&host).map_err(std::io::Error::other)?;
        timeout(seconds(proxy.limits.stall_seconds), TlsAcceptor::from(config).accept(socket)).await?
    };
    match handshake.await {
        Ok(tls) => {
            audited.quiet = true;
            let recorded = audited.record_last().await;
            let refusal = verdict.and(recorded).err().into();
            let stream = Stream::tls(tls);
            let (http2, server_name) = (stream.negotiated_http2(), server_name.map(|_| host));
            Some((stream, ConnectionInfo { original_dst: Some(original_dst), tls: true, http2, server_name, refusal }))
        }
        Err(error) => {
            audited.timing.error = Some(format!("the client's TLS handshake failed: {error}"));
            if verdict.is_ok() && may_warn() {
                tracing::warn!(
                    host,
                    %error,
                    "the client's TLS handshake failed. Have it trust the CA in ca.pem; if it pins certificates, uses \
                     mutual TLS or speaks no HTTP, give this host an egress rule with `inspect: HostOnly`"
                );
            }
            None
        }
    }
}

/// Judges a new connection, and on success registers it to be judged again when the policy changes.
pub async fn admit(client: &Client, route: &Route) -> (Audited, Result<Passage, Denial>) {
    let mut audited = Audited::on(client, route.destination.clone());
    let verdict = audited.admit().await;
    if let Ok(passage) = verdict {
        client.grant(&route.destination, passage);
    }
    (audited, verdict)
}

//! One connection from the agent: find out what it speaks and where it goes, then hand it to HTTP or relay it.

mod clients;
pub mod listen;
mod relay;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

pub use clients::{Client, Clients, LAST_RECORDS};
use http::StatusCode;
use outrider_inspect::{Denial, Destination, Passage};
pub use relay::splice;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::audited::Audited;
use crate::http::Site;
use crate::net::{Sniffed, Socket, Stream, TLS_HANDSHAKE, sniff};
use crate::proxy::{Proxy, may_warn, seconds};
use crate::upstream::Route;

/// How long a client may be silent before we see whether its server speaks first.
const SILENCE: Duration = Duration::from_millis(100);
/// The same on the web's own ports, where a silent client is nearly always just slow.
const WEB_SILENCE: Duration = Duration::from_secs(5);
/// How long text with no end of line may pause before it counts as plain TCP.
const PAUSE: Duration = Duration::from_millis(500);

/// Where a connection was pointed before it said anything: by its packets, or by CONNECT.
#[derive(Clone, Debug)]
pub struct Aim {
    pub target: Target,
    pub port: u16,
}

#[derive(Clone, Debug)]
pub enum Target {
    Address(IpAddr),
    Name(String),
}

impl Aim {
    fn address(address: SocketAddr) -> Self {
        Self { target: Target::Address(address.ip().to_canonical()), port: address.port() }
    }

    pub fn of(destination: &Destination) -> Self {
        let target = destination.host.parse().map_or_else(|_| Target::Name(destination.host.clone()), Target::Address);
        Self { target, port: destination.port }
    }

    pub fn host(&self) -> String {
        match &self.target {
            Target::Address(address) => address.to_string(),
            Target::Name(name) => name.clone(),
        }
    }

    pub fn ip(&self) -> Option<IpAddr> {
        match self.target {
            Target::Address(address) => Some(address),
            Target::Name(_) => None,
        }
    }

    /// Where a connection that names no host is going. An address takes a name that the agent resolved to it: of
    /// several, the one that the policy grants most, since the agent was free to use any.
    fn route(&self, proxy: &Proxy, tls: bool) -> Route {
        let named = self.ip().and_then(|address| {
            let engine = proxy.runtime.engine();
            let resolved = proxy.names.of(address);
            let names = resolved.iter().map(|name| &**name).chain(proxy.resolver.system.names_of(address));
            let names: Vec<_> = names.map(|name| Destination::new(name, self.port, tls)).collect();
            [Passage::HostOnly, Passage::Inspect]
                .into_iter()
                .find_map(|passage| {
                    let granted = |name: &&Destination| {
                        engine.may_stay(name, passage).is_ok()
                            && engine.exchange((*name).clone()).address(address).is_ok()
                    };
                    names.iter().find(granted).cloned()
                })
                .or_else(|| names.into_iter().next())
        });
        let destination = named.unwrap_or_else(|| Destination::new(&self.host(), self.port, tls));
        Route { destination, aimed: self.ip() }
    }
}

/// Serves a connection to its end. With no `aim`, it starts as one to an explicit proxy.
async fn serve(client: Arc<Client>, mut socket: Socket, mut aim: Option<Aim>) {
    loop {
        let opened = match aim {
            Some(aim) => Box::pin(open(&client, socket, aim)).await,
            None => Some((Stream::Plain(socket), Site::default())),
        };
        let Some((stream, site)) = opened else { return };
        let Some((tunnel, target)) = crate::http::serve(&client, stream, site).await else { return };
        socket = tunnel;
        aim = Some(target);
    }
}

/// Gives the stream on which HTTP is spoken. Any other connection is served here, to its end.
async fn open(client: &Client, mut socket: Socket, aim: Aim) -> Option<(Stream, Site)> {
    let proxy = client.proxy;
    let silence = if matches!(aim.port, 80 | 443) { WEB_SILENCE } else { SILENCE };
    if socket.peeked().is_empty() && timeout(silence, socket.peek_more()).await.is_err() {
        socket = relay::await_first_word(client, socket, aim.route(proxy, false)).await?;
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
            let site = Site { aim: Some(aim), http2: sniffed == Sniffed::Http2, ..Site::default() };
            Some((Stream::Plain(socket), site))
        }
        Sniffed::Tls { server_name } => open_tls(client, socket, aim, server_name).await,
        Sniffed::BadTls | Sniffed::Other | Sniffed::Undecided => {
            let route = aim.route(proxy, false);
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

async fn open_tls(client: &Client, socket: Socket, aim: Aim, server_name: Option<String>) -> Option<(Stream, Site)> {
    let proxy = client.proxy;
    let route = match &server_name {
        Some(name) => Route { destination: Destination::new(name, aim.port, true), aimed: aim.ip() },
        None => aim.route(proxy, true),
    };
    let host = if server_name.is_some() { route.destination.host.clone() } else { aim.host() };
    let (mut audited, verdict) = match &aim.target {
        Target::Name(name) if *name != host => {
            let audited = Audited::new(proxy, Destination::new(name, aim.port, true));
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
            let stream = Stream::tls(tls);
            let (http2, server_name) = (stream.negotiated_http2(), server_name.map(|_| host));
            Some((stream, Site { aim: Some(aim), tls: true, http2, server_name, refusal: verdict.err().into() }))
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
    let mut audited = Audited::new(client.proxy, route.destination.clone());
    let verdict = audited.admit().await;
    if let Ok(passage) = verdict {
        client.grant(&route.destination, passage);
    }
    (audited, verdict)
}

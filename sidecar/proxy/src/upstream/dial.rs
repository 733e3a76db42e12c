//! Resolves a destination, has each address judged, and dials exactly those that pass.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use outrider_inspect::Destination;
use outrider_policy::Host;
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::{Parent, Peer, Route, UpstreamError};
use crate::audited::Audited;
use crate::net::{Distance, Socket, Stream};
use crate::proxy::{Proxy, seconds};
use crate::tls::{Roots, TlsError};

/// How long one address has before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
/// A name that only the upstream proxy can resolve is judged as this address: public, and in no sensible
/// rule, so that a rule for a range cannot allow the name. It is never dialled.
const ELSEWHERE: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 31, 196, 0));

pub struct Dialer {
    /// Without and with HTTP/2 on offer.
    tls: [Arc<ClientConfig>; 2],
    pub(super) parent: Option<Parent>,
    listening: Mutex<Vec<SocketAddr>>,
}

impl Dialer {
    pub fn new(roots: &Roots, parent: Option<Parent>) -> Result<Self, TlsError> {
        Ok(Self { tls: roots.client_configs()?, parent, listening: Mutex::default() })
    }

    /// Names one of our own listeners: a request for it would come back for ever.
    pub fn never_dial(&self, address: SocketAddr) {
        self.listening.lock().push(address);
    }

    fn is_own(&self, address: IpAddr, port: u16) -> bool {
        let local = address.is_loopback() || address.is_unspecified();
        let by_wildcard = |own: IpAddr| local && (own.is_unspecified() || address.is_unspecified());
        let reaches = |own: IpAddr| own == address || by_wildcard(own);
        self.listening.lock().iter().any(|own| own.port() == port && reaches(own.ip()))
    }
}

/// A connection that is ready for HTTP.
pub struct Dialled {
    pub stream: Stream,
    pub peer: Peer,
    /// It leads to the upstream proxy, which wants whole URLs.
    pub to_parent: bool,
    pub undelivered: Arc<AtomicBool>,
}

/// A connection for bytes that are relayed as they are.
pub async fn connect(audited: &Audited, route: &Route) -> Result<(Socket, Peer), UpstreamError> {
    let connected = timeout(seconds(audited.proxy.limits.connect_seconds), reach(audited, route, false)).await;
    connected.map_err(|_| UpstreamError::Timeout)?.map(|(socket, peer, _)| (socket, peer))
}

pub async fn connect_http(audited: &Audited, route: &Route, http2: bool) -> Result<Dialled, UpstreamError> {
    let Route { destination, .. } = route;
    let connected = timeout(seconds(audited.proxy.limits.connect_seconds), async {
        let (mut socket, peer, to_parent) = reach(audited, route, !destination.tls && !http2).await?;
        let undelivered = socket.watch_delivery();
        let stream = if destination.tls {
            let name = ServerName::try_from(destination.host.clone());
            let name = name.map_err(|error| UpstreamError::Tls(io::Error::other(error)))?;
            let connector = TlsConnector::from(audited.proxy.dialer.tls[usize::from(http2)].clone());
            Stream::tls(connector.connect(name, socket).await.map_err(UpstreamError::Tls)?)
        } else {
            Stream::Plain(socket)
        };
        Ok(Dialled { stream, peer, to_parent, undelivered })
    });
    connected.await.map_err(|_| UpstreamError::Timeout)?
}

/// Gives the socket, the address that was judged, and whether the socket ends at the upstream proxy, which it does
/// only for `plain_http`: many proxies refuse CONNECT to port 80.
async fn reach(audited: &Audited, route: &Route, plain_http: bool) -> Result<(Socket, Peer, bool), UpstreamError> {
    let (proxy, destination) = (audited.proxy, &route.destination);
    let resolved = resolve(proxy, route).await;
    let addresses = || resolved.iter().flatten().map(|peer| peer.address).collect::<Vec<_>>();
    let parent = proxy.dialer.parent.as_ref().filter(|parent| parent.carries(destination, &addresses()));
    if let Some(parent) = parent.filter(|_| !resolved.as_ref().is_ok_and(|peers| is_service(proxy, &peers[0]))) {
        let peers =
            resolved.unwrap_or_else(|_| vec![Peer { address: ELSEWHERE, answered: destination.host.as_str().into() }]);
        // The proxy may pick any of the addresses, so all must pass.
        peers.iter().try_for_each(|peer| peer.judge(audited))?;
        let socket = if plain_http { parent.dial().await } else { parent.tunnel(destination).await };
        return Ok((socket.map_err(UpstreamError::Parent)?, peers[0].clone(), plain_http));
    }

    let mut peers = resolved?;
    // Judged on the side first: a name with one forbidden address among good ones is no denial.
    if peers.len() > 1 {
        let (first, trial) = (peers[0].clone(), proxy.runtime.engine().exchange(destination.clone()));
        peers.retain(|peer| peer.judge(&trial).is_ok());
        peers.extend(peers.is_empty().then_some(first));
    }
    peers.iter().try_for_each(|peer| peer.judge(audited))?;
    if peers.iter().any(|peer| proxy.dialer.is_own(peer.address, destination.port)) {
        return Err(UpstreamError::Loop);
    }
    let (stream, peer) = race(peers, destination.port).await.map_err(UpstreamError::Connect)?;
    Ok((keep_alive(stream), peer, false))
}

/// A Service's short names match no entry of the no-proxy list, and mean nothing to a proxy outside the cluster.
fn is_service(proxy: &Proxy, peer: &Peer) -> bool {
    let engine = proxy.runtime.engine();
    engine.plan().egress.cluster().is_some_and(|cluster| cluster.local_part(&peer.answered).is_some())
}

/// The absolute name to resolve for a host that is allowed only as a Service: `files.tools` is a public domain too.
fn service_name(proxy: &Proxy, destination: &Destination) -> Option<String> {
    let destination =
        outrider_policy::Destination { host: Host::parse(&destination.host).ok()?, port: destination.port };
    proxy.runtime.engine().plan().egress.connect(&destination).resolve_as.map(|name| name + ".")
}

/// Never empty. The agent's choice comes first if it is one of the host's, and is otherwise ignored, so that an
/// allowed name aimed at another server cannot reach that server.
async fn resolve(proxy: &Proxy, route: &Route) -> Result<Vec<Peer>, UpstreamError> {
    let host = route.destination.host.as_str();
    let was_resolved = |original_ip: &IpAddr| proxy.names.of(*original_ip).iter().any(|name| **name == *host);
    if let Some(address) = route.original_ip.filter(|original_ip| route.is_backend || was_resolved(original_ip)) {
        return Ok(vec![Peer { address, answered: host.into() }]);
    }
    let service = service_name(proxy, &route.destination);
    let (name, addresses) = proxy.resolver.resolve(service.as_deref().unwrap_or(host)).await?;
    let addresses = route
        .original_ip
        .filter(|original_ip| addresses.contains(original_ip))
        .map_or(addresses, |original_ip| vec![original_ip]);
    let answered = Arc::<str>::from(name);
    Ok(addresses.into_iter().map(|address| Peer { address, answered: answered.clone() }).collect())
}

async fn race(peers: Vec<Peer>, port: u16) -> io::Result<(TcpStream, Peer)> {
    let (mut waiting, mut attempts) = (peers.into_iter(), FuturesUnordered::new());
    let mut failure = io::ErrorKind::NotFound.into();
    loop {
        attempts.extend(waiting.next().map(|peer| async move {
            outrider_telemetry::connect((peer.address.to_canonical(), port).into()).await.map(|stream| (stream, peer))
        }));
        match timeout(HEAD_START, attempts.next()).await {
            Ok(Some(Ok(connected))) => return Ok(connected),
            Ok(Some(Err(error))) => failure = error,
            Ok(None) => return Err(failure),
            Err(_) => {}
        }
    }
}

/// A model may think for many minutes, and a NAT on the way forgets a connection that is silent for so long.
pub(super) fn keep_alive(stream: TcpStream) -> Socket {
    let _ = SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)));
    Socket::new(stream, Distance::Far)
}

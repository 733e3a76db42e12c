//! How the process opens connections of its own. In a pod only marked sockets escape capture, and the C library's
//! resolver cannot mark its own, so the sidecar installs both a source of sockets and a resolver here.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::Deref;
use std::pin::Pin;
use std::sync::OnceLock;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::net::{TcpSocket, TcpStream, UdpSocket};

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A name's addresses, on their way.
pub type Lookup = Pin<Box<dyn Future<Output = io::Result<Vec<IpAddr>>> + Send>>;
type Resolver = Box<dyn Fn(String) -> Lookup + Send + Sync>;

/// A socket, on its way.
pub type Opening<T> = Pin<Box<dyn Future<Output = io::Result<T>> + Send>>;

/// A source of sockets that are non-blocking and not yet connected.
pub trait Sockets: Sync {
    fn tcp(&'static self, domain: Domain) -> Opening<Socket>;
    fn udp(&'static self, domain: Domain) -> Opening<Datagrams>;
}

/// A UDP socket, which may be on loan from its source.
pub struct Datagrams {
    socket: UdpSocket,
    _loan: Box<dyn Send + Sync>,
}

impl Datagrams {
    /// `loan` is dropped after the socket.
    pub fn new(socket: Socket, loan: impl Send + Sync + 'static) -> io::Result<Self> {
        Ok(Self { socket: UdpSocket::from_std(socket.into())?, _loan: Box::new(loan) })
    }
}

impl Deref for Datagrams {
    type Target = UdpSocket;

    fn deref(&self) -> &UdpSocket {
        &self.socket
    }
}

static SOCKETS: OnceLock<&dyn Sockets> = OnceLock::new();
static RESOLVER: OnceLock<Resolver> = OnceLock::new();

/// Takes each socket from `sockets` from now on. Only the first call has an effect.
pub fn set_sockets(sockets: &'static dyn Sockets) {
    let _ = SOCKETS.set(sockets);
}

/// Resolves names with `resolver` instead of the C library. Only the first call has an effect.
pub fn set_resolver(resolver: impl Fn(String) -> Lookup + Send + Sync + 'static) {
    let _ = RESOLVER.set(Box::new(resolver));
}

/// Connects to the first of the host's addresses that answers.
pub async fn dial(host: &str, port: u16) -> io::Result<TcpStream> {
    dial_within(host, port, CONNECT_TIMEOUT).await
}

/// The last address gets `patience`.
pub async fn dial_within(host: &str, port: u16, patience: Duration) -> io::Result<TcpStream> {
    dial_checked(host, port, patience, |_| Ok(())).await
}

pub(crate) async fn dial_checked(
    host: &str,
    port: u16,
    patience: Duration,
    check: impl Fn(IpAddr) -> Result<(), String>,
) -> io::Result<TcpStream> {
    let (mut failure, mut addresses) = (no_address(host), resolve(host, port).await?.into_iter());
    while let Some(address) = addresses.next() {
        if let Err(refusal) = check(address.ip()) {
            failure = io::Error::new(io::ErrorKind::PermissionDenied, refusal);
            continue;
        }
        let limit = if addresses.as_slice().is_empty() { patience } else { CONNECT_TIMEOUT };
        let attempt = tokio::time::timeout(limit, connect(address)).await;
        match attempt.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(stream) => return Ok(stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

/// A UDP socket connected to the host's first address.
pub async fn dial_udp(host: &str, port: u16) -> io::Result<Datagrams> {
    let address = resolve(host, port).await?.into_iter().next().ok_or_else(|| no_address(host))?;
    let socket = match SOCKETS.get() {
        Some(sockets) => sockets.udp(Domain::for_address(address)).await?,
        None => Datagrams::new(unmarked(address, Type::DGRAM)?, ())?,
    };
    socket.connect(address).await?;
    Ok(socket)
}

/// It has no time limit of its own.
pub async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = match SOCKETS.get() {
        Some(sockets) => sockets.tcp(Domain::for_address(address)).await?,
        None => unmarked(address, Type::STREAM)?,
    };
    let stream = TcpSocket::from_std_stream(socket.into()).connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

async fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    if let Ok(address) = host.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Ok(vec![(address.to_canonical(), port).into()]);
    }
    Ok(match RESOLVER.get() {
        Some(resolver) => resolver(host.to_owned()).await?.into_iter().map(|address| (address, port).into()).collect(),
        None => tokio::net::lookup_host((host, port)).await?.collect(),
    })
}

fn unmarked(to: SocketAddr, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(to), kind, None)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

fn no_address(host: &str) -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, format!("{host} has no address"))
}

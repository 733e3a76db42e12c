//! How the process opens connections of its own. In a pod only marked sockets escape capture, and the C library's
//! resolver cannot mark its own, so the sidecar installs both a mark and a resolver here.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::OnceLock;
use std::time::Duration;

use socket2::SockRef;
use tokio::net::{TcpSocket, TcpStream, UdpSocket};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A name's addresses, on their way.
pub type Lookup = Pin<Box<dyn Future<Output = io::Result<Vec<IpAddr>>> + Send>>;
type Resolver = Box<dyn Fn(String) -> Lookup + Send + Sync>;

static MARK: OnceLock<u32> = OnceLock::new();
static RESOLVER: OnceLock<Resolver> = OnceLock::new();

/// Puts `SO_MARK` on each socket opened from now on. Only the first call has an effect.
pub fn set_socket_mark(mark: u32) {
    let _ = MARK.set(mark);
}

/// Resolves names with `resolver` instead of the C library. Only the first call has an effect.
pub fn set_resolver(resolver: impl Fn(String) -> Lookup + Send + Sync + 'static) {
    let _ = RESOLVER.set(Box::new(resolver));
}

/// Connects to the first of the host's addresses that answers.
pub async fn dial(host: &str, port: u16) -> io::Result<TcpStream> {
    let mut failure = no_address(host);
    for address in resolve(host, port).await? {
        let attempt = tokio::time::timeout(CONNECT_TIMEOUT, connect(address)).await;
        match attempt.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(stream) => return Ok(stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

/// A UDP socket connected to the host's first address.
pub async fn dial_udp(host: &str, port: u16) -> io::Result<UdpSocket> {
    let address = resolve(host, port).await?.into_iter().next().ok_or_else(|| no_address(host))?;
    let socket = UdpSocket::bind(if address.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).await?;
    mark(SockRef::from(&socket))?;
    socket.connect(address).await?;
    Ok(socket)
}

async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    mark(SockRef::from(&socket))?;
    let stream = socket.connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

async fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    if let Ok(address) = host.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Ok(vec![(address, port).into()]);
    }
    Ok(match RESOLVER.get() {
        Some(resolver) => resolver(host.to_owned()).await?.into_iter().map(|address| (address, port).into()).collect(),
        None => tokio::net::lookup_host((host, port)).await?.collect(),
    })
}

#[cfg(target_os = "linux")]
fn mark(socket: SockRef<'_>) -> io::Result<()> {
    MARK.get().map_or(Ok(()), |&mark| socket.set_mark(mark))
}

#[cfg(not(target_os = "linux"))]
fn mark(_: SockRef<'_>) -> io::Result<()> {
    MARK.get().map_or(Ok(()), |_| Err(io::ErrorKind::Unsupported.into()))
}

fn no_address(host: &str) -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, format!("{host} has no address"))
}

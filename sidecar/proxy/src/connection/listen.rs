//! Accepts the agent's connections, up to the limit.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use outrider_inspect::Destination;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::clients::Registered;
use super::{OriginalDst, serve};
use crate::audited::Audited;
use crate::http::{LINGER, deny_and_close};
use crate::net::{Distance, Sniffed, Socket, Stream, sniff};
use crate::proxy::Proxy;

/// How connections come to a listener.
#[derive(Clone, Copy, PartialEq)]
pub enum Arrival {
    /// The client knows that this is a proxy.
    Explicit,
    /// Packet rules diverted it.
    Captured,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}")]
pub struct ListenError {
    pub address: SocketAddr,
    pub source: io::Error,
}

pub fn bind(address: SocketAddr) -> Result<TcpListener, ListenError> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        // Accepted sockets inherit it.
        socket.set_nodelay(true)?;
        if address.is_ipv6() {
            socket2::SockRef::from(&socket).set_only_v6(false)?;
        }
        socket.bind(address)?;
        socket.listen(4096)
    };
    listen().map_err(|source| ListenError { address, source })
}

/// The next connection. Running out of descriptors passes, so it is waited out.
pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        }
    }
}

pub fn spawn(proxy: &'static Proxy, listener: TcpListener, arrival: Arrival) {
    if let Ok(address) = listener.local_addr() {
        proxy.dialer.never_dial(address);
    }
    tokio::spawn(async move {
        loop {
            let stream = accept(&listener).await;
            let original_dst = match arrival {
                Arrival::Explicit => None,
                Arrival::Captured => match crate::capture::original_destination(&stream) {
                    Some(address) => Some(OriginalDst::address(address)),
                    None => continue,
                },
            };
            match Registered::new(proxy) {
                Some(registered) => {
                    let connection = serve(registered.0.clone(), Socket::new(stream, Distance::Near), original_dst);
                    tokio::spawn(registered.run(Box::pin(connection)));
                }
                None => turn_away(proxy, stream, original_dst),
            }
        }
    });
}

/// Records the refusal, and says it in HTTP in case the client speaks that.
fn turn_away(proxy: &'static Proxy, stream: TcpStream, original_dst: Option<OriginalDst>) {
    static LINGERING: Semaphore = Semaphore::const_new(64);
    let destination = original_dst
        .map(|original_dst| Destination::new(&original_dst.host(), original_dst.port, false))
        .unwrap_or_default();
    let denial = Audited::new(proxy, destination.clone()).too_many("the number of open connections");
    let Ok(permit) = LINGERING.try_acquire() else { return };
    tokio::spawn(async move {
        if let Ok(Some(stream)) =
            timeout(LINGER, greet(proxy, Socket::new(stream, Distance::Near), &destination.host)).await
        {
            deny_and_close(stream, &denial).await;
        }
        drop(permit);
    });
}

/// Gives a stream on which HTTP/1.1 can be spoken, through TLS if the client begins with that.
async fn greet(proxy: &Proxy, mut socket: Socket, address: &str) -> Option<Stream> {
    while sniff(socket.peeked()) == Sniffed::Undecided && socket.peek_more().await.ok()? {}
    let Sniffed::Tls { server_name } = sniff(socket.peeked()) else { return Some(Stream::Plain(socket)) };
    let mut config =
        Arc::unwrap_or_clone(proxy.authority.server_config(server_name.as_deref().unwrap_or(address)).ok()?);
    config.alpn_protocols.retain(|protocol| protocol != b"h2");
    TlsAcceptor::from(Arc::new(config)).accept(socket).await.ok().map(Stream::tls)
}

//! hickory's client for one DNS server, on the marked sockets that capture lets out.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use hickory_resolver::config::{NameServerConfig, ResolverOpts};
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::iocompat::AsyncIoTokioAsStd;
use hickory_resolver::net::runtime::{DnsUdpSocket, RuntimeProvider, TokioHandle, TokioTime};
use hickory_resolver::{NameServerPool, PoolContext, TlsConfig};
use outrider_telemetry::{Datagrams, Opening, dial, dial_udp};
use tokio::io::ReadBuf;
use tokio::net::TcpStream;

pub const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(2);

/// Sends one query for concurrent lookups of a name, and asks again over TCP if the reply is truncated.
///
/// A pool has one deadline for all of its servers, which a silent server would use up. So each server has its own pool.
pub type Client = NameServerPool<MarkedSockets>;

pub fn for_server(address: SocketAddr) -> Result<Client, NetError> {
    let mut server = NameServerConfig::udp_and_tcp(address.ip());
    server.connections.iter_mut().for_each(|connection| connection.port = address.port());
    let mut options = ResolverOpts::default();
    options.timeout = ATTEMPT_TIMEOUT;
    let context = Arc::new(PoolContext::new(options, TlsConfig::new()?));
    Ok(NameServerPool::from_config([server], context, MarkedSockets::default()))
}

#[derive(Clone, Default)]
pub struct MarkedSockets(TokioHandle);

impl RuntimeProvider for MarkedSockets {
    type Handle = TokioHandle;
    type Timer = TokioTime;
    type Udp = ConnectedUdp;
    type Tcp = AsyncIoTokioAsStd<TcpStream>;

    fn create_handle(&self) -> TokioHandle {
        self.0.clone()
    }

    fn connect_tcp(&self, server: SocketAddr, _: Option<SocketAddr>, _: Option<Duration>) -> Opening<Self::Tcp> {
        Box::pin(async move { dial(&server.ip().to_string(), server.port()).await.map(AsyncIoTokioAsStd) })
    }

    /// The kernel chooses a random local port.
    fn bind_udp(&self, _local: SocketAddr, server: SocketAddr) -> Opening<ConnectedUdp> {
        Box::pin(async move { dial_udp(&server.ip().to_string(), server.port()).await.map(ConnectedUdp) })
    }
}

pub struct ConnectedUdp(Datagrams);

#[async_trait::async_trait]
impl DnsUdpSocket for ConnectedUdp {
    type Time = TokioTime;

    fn poll_recv_from(&self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<(usize, SocketAddr)>> {
        let mut buffer = ReadBuf::new(buffer);
        (*self.0).poll_recv_from(cx, &mut buffer).map_ok(|sender| (buffer.filled().len(), sender))
    }

    /// Unlike polling, this wakes when the server's port is closed, so the next server is asked at once.
    async fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        (*self.0).recv_from(buffer).await
    }

    fn poll_send_to(&self, cx: &mut Context<'_>, query: &[u8], _server: SocketAddr) -> Poll<io::Result<usize>> {
        self.0.poll_send(cx, query)
    }
}

//! Where the sidecar gets its marked sockets.
//!
//! With no capability it cannot set a mark, so it lives on what the node agent marked at its start, and needs the
//! node agent no more. A socket that a marked listener accepts inherits the mark, and once disconnected can dial
//! anywhere. UDP has no such thing, so a fixed set of sockets is lent out in turn.

use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::time::Duration;

use outrider_telemetry::{Datagrams, Opening, Sockets};
use parking_lot::Mutex;
use rustix::net::connect_unspec;
use socket2::{Domain, Socket, Type};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::rules::SOCKET_MARK;

/// For each IP version: how many DNS queries can be in flight. More wait their turn.
const UDP_SOCKETS: usize = 96;
/// Left at loopback's segment size, the kernel would give each socket a send buffer of megabytes from the start.
const ETHERNET_SEGMENT: u32 = 1460;

/// For a sidecar that has NET_RAW.
pub struct SelfMarked;

impl SelfMarked {
    fn open(domain: Domain, kind: Type) -> io::Result<Socket> {
        let socket = Socket::new(domain, kind.nonblocking(), None)?;
        socket.set_mark(SOCKET_MARK)?;
        Ok(socket)
    }
}

impl Sockets for SelfMarked {
    fn tcp(&'static self, domain: Domain) -> Opening<Socket> {
        Box::pin(async move { Self::open(domain, Type::STREAM) })
    }

    fn udp(&'static self, domain: Domain) -> Opening<Datagrams> {
        Box::pin(async move { Datagrams::new(Self::open(domain, Type::DGRAM)?, ()) })
    }
}

/// Sockets for the node agent to mark.
pub struct Unmarked(Vec<(SocketAddr, Socket, Vec<Socket>)>);

impl Unmarked {
    pub fn open() -> io::Result<Self> {
        let family = |loopback: IpAddr| {
            let address = SocketAddr::new(loopback, 0);
            let open = |kind: Type| Socket::new(Domain::for_address(address), kind.nonblocking(), None);
            let listener = open(Type::STREAM)?;
            // Whatever the listener sends is exempt from capture. The rules let nothing out from this address.
            listener.bind(&address.into())?;
            let datagrams = (0..UDP_SOCKETS).map(|_| open(Type::DGRAM)).collect::<io::Result<_>>()?;
            io::Result::Ok((local_address(&listener)?, listener, datagrams))
        };
        // A pod may have no IPv6.
        let (v4, v6) = (family(Ipv4Addr::LOCALHOST.into())?, family(Ipv6Addr::LOCALHOST.into()));
        Ok(Self([v4].into_iter().chain(v6).collect()))
    }

    pub fn sockets(&self) -> impl Iterator<Item = &Socket> {
        self.0.iter().flat_map(|(_, listener, datagrams)| datagrams.iter().chain([listener]))
    }

    /// Call it once the node agent is done.
    pub fn into_marked(self) -> io::Result<NodeMarked> {
        if !self.sockets().all(|socket| socket.mark().is_ok_and(|mark| mark == SOCKET_MARK)) {
            return Err(io::Error::other("the node agent left a socket unmarked"));
        }
        let family = |(address, listener, datagrams): (SocketAddr, Socket, Vec<Socket>)| {
            listener.listen(128)?;
            let lendable = Semaphore::new(datagrams.len());
            Ok(Family { address, listener: listener.into(), idle: datagrams.into(), lendable })
        };
        self.0.into_iter().map(family).collect::<io::Result<_>>().map(NodeMarked)
    }
}

/// For a sidecar that has no capability.
pub struct NodeMarked(Vec<Family>);

impl NodeMarked {
    pub async fn open_tcp(&self, domain: Domain) -> io::Result<Socket> {
        self.family(domain)?.inherit_mark().await
    }

    fn family(&self, domain: Domain) -> io::Result<&Family> {
        let found = self.0.iter().find(|family| Domain::for_address(family.address) == domain);
        found.ok_or(ErrorKind::NetworkUnreachable.into())
    }
}

impl Sockets for NodeMarked {
    fn tcp(&'static self, domain: Domain) -> Opening<Socket> {
        Box::pin(self.open_tcp(domain))
    }

    fn udp(&'static self, domain: Domain) -> Opening<Datagrams> {
        Box::pin(async move { self.family(domain)?.lend().await })
    }
}

/// The marked sockets of one IP version.
struct Family {
    /// The listener's.
    address: SocketAddr,
    listener: tokio::sync::Mutex<Socket>,
    idle: Mutex<Vec<Socket>>,
    lendable: Semaphore,
}

impl Family {
    async fn inherit_mark(&self) -> io::Result<Socket> {
        let listener = self.listener.lock().await;
        let client = Socket::new(Domain::for_address(self.address), Type::STREAM.nonblocking(), None)?;
        client.set_tcp_mss(ETHERNET_SEGMENT)?;
        let ours = begin_connect(&client, self.address)?;
        let socket = loop {
            match listener.accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC) {
                Ok((socket, peer)) if peer.as_socket() == Some(ours) => break socket,
                // The agent can connect too, and is hung up on.
                Ok(_) => tokio::task::coop::consume_budget().await,
                // Rare: over loopback, the handshake is done when `connect` returns.
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
                Err(error) => return Err(error),
            }
        };
        connect_unspec(&socket)?;
        socket.take_error()?;
        // It still has the listener's address, from which nothing is routed.
        let any: IpAddr = if ours.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        choose_port_at_connect(&socket)?;
        socket.bind(&SocketAddr::new(any, 0).into())?;
        Ok(socket)
    }

    async fn lend(&'static self) -> io::Result<Datagrams> {
        let permit = self.lendable.acquire().await.map_err(io::Error::other)?;
        let socket = self.idle.lock().pop().expect("a permit stands for an idle socket");
        let copy = socket.try_clone();
        let loan = Loan { socket: Some(socket), family: self, _permit: permit };
        Datagrams::new(copy?, loan)
    }
}

/// Gives a UDP socket back as good as new.
struct Loan {
    socket: Option<Socket>,
    family: &'static Family,
    _permit: SemaphorePermit<'static>,
}

impl Drop for Loan {
    fn drop(&mut self) {
        let Some(socket) = self.socket.take() else { return };
        // This also frees the port, so that the next query has a random one of its own. It cannot fail for UDP.
        let _ = connect_unspec(&socket);
        let _ = socket.take_error();
        while (&socket).read(&mut [0]).is_ok() {}
        self.family.idle.lock().push(socket);
    }
}

/// Starts to connect a non-blocking socket, and gives its own address.
pub fn begin_connect(socket: &Socket, to: SocketAddr) -> io::Result<SocketAddr> {
    match socket.connect(&to.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => local_address(socket),
    }
}

fn local_address(socket: &Socket) -> io::Result<SocketAddr> {
    socket.local_addr()?.as_socket().ok_or(ErrorKind::InvalidInput.into())
}

/// A port that `bind` chooses is shared with no other connection, so a busy sidecar would run out of them.
fn choose_port_at_connect(socket: &Socket) -> io::Result<()> {
    let on: libc::c_int = 1;
    let (value, length) = ((&raw const on).cast(), size_of_val(&on) as libc::socklen_t);
    // SAFETY: the pointer and the length describe `on`, which outlives the call.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_IP, libc::IP_BIND_ADDRESS_NO_PORT, value, length) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

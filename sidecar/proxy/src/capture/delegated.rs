//! Capture for a sidecar with no capability: it waits for the node agent, and checks what that did.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, IoSlice, Read};
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use outrider_control::node::{self, Request};
use outrider_control::pod::port;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use socket2::{Domain, SockAddr, Socket, Type};

use super::marked::{NodeMarked, Unmarked, begin_connect};
use super::{CaptureError, netlink, solicited_node_groups};
use crate::connection::listen;

/// The node agent looks for waiting sidecars several times in this while.
const FIRST_WARNING: Duration = Duration::from_secs(2);
const NEXT_WARNING: Duration = Duration::from_secs(30);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const CHECK_TIMEOUT: Duration = Duration::from_secs(3);

/// Returns once the rules are in force, however long that takes. `dns_servers` are where that is tried out.
pub async fn await_node_agent(state_dir: &Path, dns_servers: &[SocketAddr]) -> Result<(), CaptureError> {
    // The marked sockets are the way out. Now no process may trace this one or take them, even as the same user.
    set_dumpable_behavior(DumpableBehavior::NotDumpable).map_err(|errno| CaptureError::Waiting(errno.into()))?;
    loop {
        let path = state_dir.join(node::SOCKET);
        let call = tokio::task::spawn_blocking(|| await_call(path)).await.map_err(io::Error::other).flatten();
        let call = call.map_err(CaptureError::Waiting)?;
        let attempt = async {
            let sockets = tokio::task::spawn_blocking(move || ask(&call)).await??;
            check(&sockets, dns_servers).await.map(|()| sockets)
        };
        match attempt.await {
            Ok(sockets) => {
                outrider_telemetry::set_sockets(Box::leak(Box::new(sockets)));
                return Ok(());
            }
            Err(error) => tracing::warn!(%error, "the node agent did not capture this pod; waiting for its next call"),
        }
    }
}

fn await_call(path: PathBuf) -> io::Result<Socket> {
    // Renamed into place, so that the node agent never finds a socket that it may not dial yet.
    let fresh = path.with_extension("new");
    let _ = fs::remove_file(&fresh);
    let listener = Socket::new(Domain::UNIX, Type::SEQPACKET, None)?;
    listener.bind(&SockAddr::unix(&fresh)?)?;
    listener.listen(1)?;
    // The node agent cannot override permissions, and no other container has this volume.
    fs::set_permissions(&fresh, Permissions::from_mode(0o666))?;
    fs::rename(fresh, &path)?;
    listener.set_read_timeout(Some(FIRST_WARNING))?;
    loop {
        match listener.accept() {
            Ok((call, _)) => return fs::remove_file(path).map(|()| call),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                tracing::warn!(
                    "waiting for the node agent to capture this pod. Check that the DaemonSet outrider-node-agent \
                     has a running pod on this node"
                );
                listener.set_read_timeout(Some(NEXT_WARNING))?;
            }
            Err(error) => return Err(error),
        }
    }
}

fn ask(mut call: &Socket) -> io::Result<NodeMarked> {
    let (netfilter, unmarked) = (netlink::open()?, Unmarked::open()?);
    let sockets: Vec<_> = [netfilter.as_fd()].into_iter().chain(unmarked.sockets().map(AsFd::as_fd)).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(node::MAX_SOCKETS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    assert!(control.push(SendAncillaryMessage::ScmRights(&sockets)), "the sockets fit in one request");
    let request = Request { groups: solicited_node_groups() }.to_bytes();
    sendmsg(call, &[IoSlice::new(&request)], &mut control, SendFlags::NOSIGNAL)?;

    call.set_read_timeout(Some(ANSWER_TIMEOUT))?;
    let mut answer = [0; 1024];
    let length = call.read(&mut answer)?;
    match &*String::from_utf8_lossy(&answer[..length]) {
        node::DONE => unmarked.into_marked(),
        "" => Err(io::Error::other("it hung up")),
        refusal => Err(io::Error::other(refusal)),
    }
}

/// An unmarked connection must come back to the sidecar, and a marked one must not. The DNS server is the one address
/// outside that the sidecar is sure to know, and it need not answer.
async fn check(sockets: &NodeMarked, dns_servers: &[SocketAddr]) -> io::Result<()> {
    for &server in dns_servers.iter().filter(|server| !server.ip().is_loopback()) {
        match tokio::time::timeout(CHECK_TIMEOUT, check_with(sockets, server)).await {
            Ok(Err(error)) if error.kind() == ErrorKind::NetworkUnreachable => {}
            Ok(outcome) => return outcome,
            Err(_) => return Err(io::Error::other("an unmarked connection was not captured")),
        }
    }
    // With nothing to aim at, the kernel's acknowledgement of the rules has to do.
    Ok(())
}

async fn check_with(sockets: &NodeMarked, server: SocketAddr) -> io::Result<()> {
    let domain = Domain::for_address(server);
    let marked = sockets.open_tcp(domain).await?;
    let unmarked = Socket::new(domain, Type::STREAM.nonblocking(), None)?;
    let loopback: IpAddr = if server.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
    let port = if server.port() == 53 { port::DNS } else { port::CAPTURE };
    let listener = listen::bind((loopback, port).into()).map_err(|error| error.source)?;
    let (exempt, captured) = (begin_connect(&marked, server)?, begin_connect(&unmarked, server)?);
    loop {
        // After a restart, the agent's own connections arrive here too.
        match listener.accept().await?.1.port() {
            port if port == captured.port() => return Ok(()),
            port if port == exempt.port() => return Err(io::Error::other("a marked connection was captured")),
            _ => {}
        }
    }
}

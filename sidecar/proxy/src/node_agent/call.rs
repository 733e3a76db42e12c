//! One call to one sidecar. Nothing that it sends is trusted, and nothing is changed until all of it is checked.

use std::io::{self, ErrorKind, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;

use outrider_control::node::{self, Request};
use rustix::io::retry_on_intr;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, recvmsg};
use socket2::{Domain, Protocol, SockAddr, Socket, Type};

use crate::capture::{NetlinkError, SOCKET_MARK, apply_rules};

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("cannot hear from the sidecar: {0}")]
    Call(io::Error),
    #[error("the request is malformed, or from a newer release than the node agent's")]
    Malformed,
    #[error("the request must come with a netfilter socket, and then TCP and UDP sockets")]
    WrongSockets,
    #[error("the sockets are of different network namespaces")]
    MixedNamespaces,
    #[error("the sockets may be of the node's own network, which has the address {0}")]
    HostNetwork(IpAddr),
    #[error("cannot use the pod's sockets: {0}. The node agent must run as root with NET_ADMIN")]
    Privilege(io::Error),
    #[error("{0}. The node's kernel needs nf_tables with inet NAT, conntrack marks and reject")]
    Rules(#[from] NetlinkError),
}

/// `socket_file` is an `O_PATH` descriptor, so that the pod cannot swap the file that was checked.
pub fn serve(socket_file: &OwnedFd, node_address: IpAddr) -> Result<(), CallError> {
    let call = dial(socket_file).map_err(CallError::Call)?;
    let outcome = receive(&call).and_then(|(request, sockets)| capture(&request, &sockets, node_address));
    let answer = outcome.as_ref().map_or_else(ToString::to_string, |()| node::DONE.to_owned());
    // A sidecar that misses the answer asks again.
    let _ = call.send_with_flags(answer.as_bytes(), libc::MSG_NOSIGNAL);
    outcome
}

fn dial(socket_file: &OwnedFd) -> io::Result<Socket> {
    let call = Socket::new(Domain::UNIX, Type::SEQPACKET, None)?;
    call.set_read_timeout(Some(TIMEOUT))?;
    call.set_write_timeout(Some(TIMEOUT))?;
    call.connect(&SockAddr::unix(format!("/proc/self/fd/{}", socket_file.as_raw_fd()))?)?;
    Ok(call)
}

fn receive(call: &Socket) -> Result<(Request, Vec<Socket>), CallError> {
    let mut bytes = [0; node::MAX_REQUEST_BYTES];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(node::MAX_SOCKETS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    // A read with a timeout is not restarted after the process was frozen.
    let received =
        retry_on_intr(|| recvmsg(call, &mut [IoSliceMut::new(&mut bytes)], &mut control, RecvFlags::CMSG_CLOEXEC))
            .map_err(|errno| CallError::Call(errno.into()))?;
    let mut sockets = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(descriptors) = message {
            sockets.extend(descriptors.map(Socket::from));
        }
    }
    if received.flags.intersects(ReturnFlags::TRUNC | ReturnFlags::CTRUNC) || sockets.len() > node::MAX_SOCKETS {
        return Err(CallError::Malformed);
    }
    Ok((Request::parse(&bytes[..received.bytes]).ok_or(CallError::Malformed)?, sockets))
}

fn capture(request: &Request, sockets: &[Socket], node_address: IpAddr) -> Result<(), CallError> {
    let [netfilter, to_mark @ ..] = sockets else { return Err(CallError::WrongSockets) };
    // Over another netlink protocol, the same bytes would mean something else.
    let is_netfilter = is(netfilter, libc::AF_NETLINK.into(), Type::RAW, libc::NETLINK_NETFILTER.into());
    let is_udp = |socket, domain| is(socket, domain, Type::DGRAM, Protocol::UDP);
    let is_markable = |socket| {
        let is_of = |domain| is_udp(socket, domain) || is(socket, domain, Type::STREAM, Protocol::TCP);
        is_of(Domain::IPV4) || is_of(Domain::IPV6)
    };
    if !is_netfilter || !to_mark.iter().all(is_markable) {
        return Err(CallError::WrongSockets);
    }
    let namespace = namespace_of(netfilter).map_err(CallError::Privilege)?;
    for socket in to_mark {
        if namespace_of(socket).map_err(CallError::Privilege)? != namespace {
            return Err(CallError::MixedNamespaces);
        }
    }
    // Admission guards no pod on the host's network, but the rules would cut off a node, so this is checked again.
    // Only a namespace that lacks the node's address answers so, whatever options the pod has set on the socket.
    let node = SocketAddr::new(node_address, 0);
    let probe = to_mark.iter().find(|socket| is_udp(socket, Domain::for_address(node)));
    if !probe.is_some_and(|probe| probe.bind(&node.into()).is_err_and(|it| it.kind() == ErrorKind::AddrNotAvailable)) {
        return Err(CallError::HostNetwork(node_address));
    }

    apply_rules(netfilter.as_fd(), &request.groups)?;
    to_mark.iter().try_for_each(|socket| socket.set_mark(SOCKET_MARK)).map_err(CallError::Privilege)
}

fn is(socket: &Socket, domain: Domain, kind: Type, protocol: Protocol) -> bool {
    let found = (socket.domain().ok(), socket.r#type().ok(), socket.protocol().ok().flatten());
    found == (Some(domain), Some(kind), Some(protocol))
}

/// The inode of a socket's network namespace.
fn namespace_of(socket: &Socket) -> io::Result<u64> {
    const SIOCGSKNS: libc::Ioctl = 0x894c;
    // SAFETY: this request of a socket takes no argument and touches no memory.
    let descriptor = unsafe { libc::ioctl(socket.as_raw_fd(), SIOCGSKNS) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    let namespace = unsafe { OwnedFd::from_raw_fd(descriptor) };
    Ok(rustix::fs::fstat(namespace)?.st_ino)
}

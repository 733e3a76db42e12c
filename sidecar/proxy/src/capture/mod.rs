//! Transparent capture: packet rules that send all of a pod's egress to the sidecar, or nowhere.

mod delegated;
mod marked;
mod netlink;
mod privileges;
mod rules;

use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};

pub use delegated::await_node_agent;
pub use netlink::NetlinkError;
use outrider_control::node::{MAX_GROUPS, SolicitedNode};
pub use rules::SOCKET_MARK;
use socket2::SockRef;
use tokio::net::TcpStream;

#[derive(Debug, thiserror::Error)]
pub enum CaptureError {
    #[error("cannot capture the pod's traffic: {0}. {hint}", hint = hint(&.0.source))]
    Rules(NetlinkError),
    #[error("cannot wait for the node agent in the state folder: {0}")]
    Waiting(io::Error),
    #[error(transparent)]
    Privileges(#[from] privileges::PrivilegeError),
}

fn hint(error: &io::Error) -> &'static str {
    if error.kind() == io::ErrorKind::PermissionDenied {
        "The sidecar must start as root with the capability NET_ADMIN; where that is not allowed, set the chart's \
         nodeCapture.enabled and label the namespace outrider.dev/capture=node, or label it outrider.dev/capture=proxy \
         for proxy-variable mode"
    } else {
        "The node's kernel needs nf_tables with inet NAT, conntrack marks and reject (Linux 5.2 or later); where it \
         has none, as under gVisor, the namespace's label outrider.dev/capture=proxy asks for proxy-variable mode"
    }
}

/// Installs the rules, which outlive the process, and then becomes `user`. Call it before any thread starts.
pub fn install(user: u32) -> Result<(), CaptureError> {
    let netfilter = netlink::open().map_err(|source| NetlinkError { step: "opening a netfilter socket", source });
    netfilter.and_then(|socket| apply_rules(socket.as_fd(), &solicited_node_groups())).map_err(CaptureError::Rules)?;
    privileges::drop_to(user, SOCKET_MARK)?;
    outrider_telemetry::set_sockets(&marked::SelfMarked);
    Ok(())
}

/// Installs the rules in the network namespace that this netfilter socket was opened in.
pub fn apply_rules(netfilter: BorrowedFd, groups: &[SolicitedNode]) -> Result<(), NetlinkError> {
    rules::batch(&Vec::from_iter(groups.iter().map(|group| group.group()))).commit(netfilter)?;
    // Some kernels are built without zones. Capture holds all the same.
    if let Err(error) = rules::zone_batch().commit(netfilter) {
        tracing::warn!(%error, "the kernel has no conntrack zones, so a rare DNS query will have to be repeated");
    }
    Ok(())
}

/// The multicast groups in which neighbours ask for the pod's IPv6 addresses. A switch that snoops on MLD passes
/// those questions on only if the pod reports these groups.
fn solicited_node_groups() -> Vec<SolicitedNode> {
    // A kernel without IPv6 has no such file.
    let table = std::fs::read_to_string("/proc/net/if_inet6").unwrap_or_default();
    let addresses = table.lines().filter_map(|line| u128::from_str_radix(line.split(' ').next()?, 16).ok());
    let addresses = addresses.map(Ipv6Addr::from_bits).filter(|address| !address.is_loopback());
    addresses.take(MAX_GROUPS).map(SolicitedNode::of).collect()
}

/// Where a captured connection was going. `None` for one that dialled the capture port itself.
pub fn original_destination(stream: &TcpStream) -> Option<SocketAddr> {
    let local = stream.local_addr().ok()?;
    let socket = SockRef::from(stream);
    let original = if local.is_ipv4() { socket.original_dst_v4() } else { socket.original_dst_v6() };
    original.ok()?.as_socket().filter(|original| *original != local)
}

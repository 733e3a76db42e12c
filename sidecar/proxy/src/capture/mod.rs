//! Transparent capture: packet rules that send all of a pod's egress to the sidecar, or nowhere.

mod netlink;
mod privileges;
mod rules;

use std::io;
use std::net::SocketAddr;

pub use rules::Capture;
use socket2::SockRef;
use tokio::net::TcpStream;

#[derive(Debug, thiserror::Error)]
pub enum CaptureError {
    #[error("cannot capture the pod's traffic: {0}. {hint}", hint = hint(&.0.source))]
    Rules(netlink::NetlinkError),
    #[error(transparent)]
    Privileges(#[from] privileges::PrivilegeError),
}

fn hint(error: &io::Error) -> &'static str {
    if error.kind() == io::ErrorKind::PermissionDenied {
        "The sidecar must start as root with the capability NET_ADMIN; where that is not allowed, use proxy-variable mode"
    } else {
        "The node's kernel needs nf_tables with inet NAT, conntrack and reject (Linux 5.2 or later); where it has \
         none, as under gVisor, use proxy-variable mode"
    }
}

/// Installs the rules, which outlive the process, and then becomes `user`. Call it before any thread starts.
pub fn install(capture: Capture, user: u32) -> Result<(), CaptureError> {
    rules::batch(capture).commit().map_err(CaptureError::Rules)?;
    Ok(privileges::drop_to(user, capture.mark)?)
}

/// Where a captured connection was going. `None` for one that dialled the capture port itself.
pub fn original_destination(stream: &TcpStream) -> Option<SocketAddr> {
    let local = stream.local_addr().ok()?;
    let socket = SockRef::from(stream);
    let original = if local.is_ipv4() { socket.original_dst_v4() } else { socket.original_dst_v6() };
    original.ok()?.as_socket().filter(|original| *original != local)
}

//! What a sidecar with no capability asks of the node agent.
//!
//! The sidecar listens on a `SOCK_SEQPACKET` socket in its private volume, and the node agent dials it. The sidecar
//! sends one [`Request`], with a netfilter socket and then the sockets to be marked. The node agent answers [`DONE`],
//! or a sentence on why not. The two are upgraded at different times, so a change needs a new version byte.

use std::net::Ipv6Addr;

/// The socket's name in [`volume::STATE`](crate::pod::volume::STATE). It exists only while the sidecar waits.
pub const SOCKET: &str = "capture.sock";
pub const DONE: &str = "done";
/// The most sockets beside one request, the netfilter socket included. The kernel's own limit is 253.
pub const MAX_SOCKETS: usize = 200;
/// The rules grow with the square of this, and must fit in one netlink message.
pub const MAX_GROUPS: usize = 16;
pub const MAX_REQUEST_BYTES: usize = 1 + 3 * MAX_GROUPS;

const VERSION: u8 = 1;

/// A multicast group in which neighbours ask for an IPv6 address: the address's last three bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SolicitedNode([u8; 3]);

impl SolicitedNode {
    pub fn of(address: Ipv6Addr) -> Self {
        let [.., a, b, c] = address.octets();
        Self([a, b, c])
    }

    pub fn group(self) -> Ipv6Addr {
        let [a, b, c] = self.0;
        [0xff, 0x02, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x01, 0xff, a, b, c].into()
    }
}

/// All that a pod has to say about its rules.
#[derive(Debug, PartialEq, Eq)]
pub struct Request {
    /// At most [`MAX_GROUPS`].
    pub groups: Vec<SolicitedNode>,
}

impl Request {
    pub fn to_bytes(&self) -> Vec<u8> {
        [VERSION].into_iter().chain(self.groups.iter().flat_map(|group| group.0)).collect()
    }

    /// `None` for anything but a request of this version.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (groups, rest) = bytes.strip_prefix(&[VERSION])?.as_chunks();
        let is_whole = rest.is_empty() && groups.len() <= MAX_GROUPS;
        is_whole.then(|| Self { groups: groups.iter().copied().map(SolicitedNode).collect() })
    }
}

//! The few nf_tables netlink messages that capture needs. The image holds no `nft` program, and the crates that
//! wrap this protocol link GPL code.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const HEADER: usize = 16;
const NLMSG_ERROR: u16 = 2;
const NLM_F_REQUEST: u16 = 0x1;
const NLM_F_ACK: u16 = 0x4;
const NLM_F_CREATE: u16 = 0x400;
const NLM_F_APPEND: u16 = 0x800;
const NLA_F_NESTED: u16 = 0x8000;
const BATCH_BEGIN: u16 = 0x10;
const BATCH_END: u16 = 0x11;
const SUBSYSTEM_NFTABLES: u16 = 10;
const FAMILY_INET: u8 = 1;

/// What the kernel refused, and why.
#[derive(Debug, thiserror::Error)]
#[error("{step}: {source}")]
pub struct NetlinkError {
    pub step: &'static str,
    pub source: io::Error,
}

#[derive(Clone, Copy)]
pub enum Command {
    NewTable = 0,
    DeleteTable = 2,
    NewChain = 3,
    NewRule = 6,
}

/// A list of netlink attributes. nf_tables wants its numbers big-endian.
#[derive(Default, Clone)]
pub struct Attributes(Vec<u8>);

impl Attributes {
    pub fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        self.0.extend((value.len() as u16 + 4).to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    pub fn text(self, kind: u16, value: &str) -> Self {
        self.bytes(kind, &[value.as_bytes(), &[0]].concat())
    }

    pub fn number(self, kind: u16, value: u32) -> Self {
        self.bytes(kind, &value.to_be_bytes())
    }

    pub fn nested(self, kind: u16, value: Attributes) -> Self {
        self.bytes(kind | NLA_F_NESTED, &value.0)
    }
}

/// Takes no privilege: the kernel judges whoever sends through it.
pub fn open() -> io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, Some(netlink::NETFILTER))?)
}

/// One transaction: the kernel applies all of it or none.
pub struct Batch {
    bytes: Vec<u8>,
    /// What each message is for, by sequence number.
    steps: Vec<&'static str>,
}

impl Batch {
    pub fn new() -> Self {
        let mut batch = Self { bytes: Vec::new(), steps: Vec::new() };
        batch.message("starting an nftables transaction", BATCH_BEGIN, 0, 0, SUBSYSTEM_NFTABLES, &[]);
        batch
    }

    pub fn push(&mut self, step: &'static str, command: Command, attributes: Attributes) {
        let flags = match command {
            Command::DeleteTable => 0,
            Command::NewTable | Command::NewChain => NLM_F_CREATE,
            Command::NewRule => NLM_F_CREATE | NLM_F_APPEND,
        };
        let kind = SUBSYSTEM_NFTABLES << 8 | command as u16;
        self.message(step, kind, flags | NLM_F_ACK, FAMILY_INET, 0, &attributes.0);
    }

    fn message(&mut self, step: &'static str, kind: u16, flags: u16, family: u8, resource: u16, payload: &[u8]) {
        self.bytes.extend(((HEADER + 4 + payload.len()) as u32).to_ne_bytes());
        self.bytes.extend(kind.to_ne_bytes());
        self.bytes.extend((flags | NLM_F_REQUEST).to_ne_bytes());
        self.bytes.extend((self.steps.len() as u32).to_ne_bytes());
        self.bytes.extend(0u32.to_ne_bytes());
        self.bytes.extend([family, 0]);
        self.bytes.extend(resource.to_be_bytes());
        self.bytes.extend(payload);
        self.steps.push(step);
    }

    /// Succeeds only once the kernel has acknowledged every message.
    pub fn commit(mut self, socket: BorrowedFd) -> Result<(), NetlinkError> {
        let mut unacknowledged = self.steps.len() - 1;
        self.message("committing the nftables transaction", BATCH_END, 0, 0, SUBSYSTEM_NFTABLES, &[]);
        let failed = |step| move |errno: rustix::io::Errno| NetlinkError { step, source: errno.into() };

        // Only with the address spelled out does the kernel go by the sender's capabilities, and not the opener's.
        let kernel = netlink::SocketAddrNetlink::new(0, 0);
        net::sendto(socket, &self.bytes, SendFlags::DONTWAIT, &kernel).map_err(failed("sending the rules"))?;

        // The kernel has answered by now, so there is nothing to wait for.
        let mut buffer = vec![0; 32 * 1024];
        while unacknowledged > 0 {
            let (length, _) = net::recv(socket, &mut buffer[..], RecvFlags::DONTWAIT)
                .map_err(failed("reading the kernel's answer"))?;
            for (sequence, errno) in acknowledgements(&buffer[..length]) {
                if errno != 0 {
                    let step = self.steps.get(sequence).copied().unwrap_or("applying the rules");
                    return Err(NetlinkError { step, source: io::Error::from_raw_os_error(errno) });
                }
                unacknowledged = unacknowledged.saturating_sub(1);
            }
        }
        Ok(())
    }
}

/// The sequence number and errno (zero for success) of each acknowledgement in a datagram.
fn acknowledgements(mut datagram: &[u8]) -> Vec<(usize, i32)> {
    let mut found = Vec::new();
    while let Some(head) = datagram.first_chunk::<{ HEADER + 4 }>() {
        let word = |at: usize| [head[at], head[at + 1], head[at + 2], head[at + 3]];
        if u16::from_ne_bytes([head[4], head[5]]) == NLMSG_ERROR {
            found.push((u32::from_ne_bytes(word(8)) as usize, -i32::from_ne_bytes(word(HEADER))));
        }
        let length = (u32::from_ne_bytes(word(0)) as usize).max(HEADER).next_multiple_of(4);
        datagram = datagram.get(length..).unwrap_or_default();
    }
    found
}

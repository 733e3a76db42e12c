//! Bounds a socket's buffers in the kernel. They count against the container, grow to megabytes by themselves, and all
//! fill when a peer stops reading. A socket that carries little pays no system call for this.

use outrider_budget::{Reservation, budget};
use socket2::SockRef;
use tokio::net::TcpStream;

/// The kernel grows a buffer only as data moves, so it is looked at again after this much.
const LOOK_EVERY: usize = 256 * 1024;
/// What any socket may have to receive into, and may hold that it has not begun to send.
const BASE: usize = 256 * 1024;
/// Larger receive buffers may together take one part in so many of the memory limit.
const PART: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Distance {
    /// The agent, to which a large buffer adds no speed.
    Near,
    Far,
}

pub struct KernelBuffers {
    peer: Distance,
    /// Bytes until the next look. None once the buffer is fixed.
    to_receive: Option<usize>,
    to_send: Option<usize>,
    growth: Reservation,
}

impl KernelBuffers {
    pub fn new(peer: Distance) -> Self {
        Self { peer, to_receive: Some(LOOK_EVERY), to_send: Some(LOOK_EVERY), growth: budget().reservation() }
    }

    #[inline]
    pub fn received(&mut self, tcp: &TcpStream, count: usize) {
        if is_due(&mut self.to_receive, count) && budget().limit().is_some() {
            let socket = SockRef::from(tcp);
            let growth = socket.recv_buffer_size().unwrap_or(0).saturating_sub(BASE);
            if self.peer == Distance::Far && !budget().is_tight() && self.growth.try_widen(growth, PART) {
                self.to_receive = Some(LOOK_EVERY);
            } else {
                // Setting a size ends its growth. The kernel doubles what it is given.
                let _ = socket.set_recv_buffer_size((BASE + self.growth.size()) / 2);
            }
        }
    }

    #[inline]
    pub fn sent(&mut self, tcp: &TcpStream, count: usize) {
        if is_due(&mut self.to_send, count) && budget().limit().is_some() {
            // What is on its way is not limited, so this costs no speed over a long path.
            let _ = SockRef::from(tcp).set_tcp_notsent_lowat(BASE as u32);
        }
    }
}

/// Counts down. True once, when that is over.
#[inline]
fn is_due(left: &mut Option<usize>, count: usize) -> bool {
    let Some(before) = *left else { return false };
    *left = before.checked_sub(count);
    left.is_none()
}

//! Sockets, below any protocol.

mod kernel_buffers;
mod sniff;
mod socket;

pub use kernel_buffers::Distance;
pub use sniff::{Sniffed, TLS_HANDSHAKE, sniff};
pub use socket::{SMALL_READ, Socket, Stream};

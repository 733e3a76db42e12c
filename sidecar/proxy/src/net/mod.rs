//! Sockets, below any protocol.

mod sniff;
mod socket;

pub use sniff::{Sniffed, TLS_HANDSHAKE, sniff};
pub use socket::{Socket, Stream};

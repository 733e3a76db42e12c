//! Sockets, below any protocol.

mod sniff;
mod socket;

pub use sniff::{Sniffed, sniff};
pub use socket::{Socket, Stream};

//! What the wrapper and the sidecar say over their socket: a kind byte, a 32-bit length, and that many bytes.
//!
//! The wrapper sends `Hello` and gets `Welcome`. Then it sends one message at a time, and gets the lines to deliver
//! and `Done`. `Later` lines, the outcomes of held calls, come at any time. There is no other request.

use super::message::Side;

pub const HEADER_BYTES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame {
    /// The server's name.
    Hello,
    /// The largest message, in decimal.
    Welcome,
    WholeFrom(Side),
    OutlineFrom(Side),
    /// The client has closed its end.
    Abandon,
    For(Side),
    Done,
    LaterFor(Side),
}

/// A frame's kind byte is its place here, so add only at the end.
const KINDS: [Frame; 12] = [
    Frame::Hello,
    Frame::Welcome,
    Frame::WholeFrom(Side::Client),
    Frame::WholeFrom(Side::Server),
    Frame::OutlineFrom(Side::Client),
    Frame::OutlineFrom(Side::Server),
    Frame::Abandon,
    Frame::For(Side::Client),
    Frame::For(Side::Server),
    Frame::Done,
    Frame::LaterFor(Side::Client),
    Frame::LaterFor(Side::Server),
];

impl Frame {
    pub fn header(self, length: usize) -> [u8; HEADER_BYTES] {
        let [a, b, c, d] = (length as u32).to_be_bytes();
        [KINDS.iter().position(|kind| *kind == self).unwrap_or_default() as u8, a, b, c, d]
    }

    pub fn parse([kind, length @ ..]: [u8; HEADER_BYTES]) -> std::io::Result<(Self, usize)> {
        let frame = KINDS.get(usize::from(kind)).ok_or(std::io::ErrorKind::InvalidData)?;
        Ok((*frame, u32::from_be_bytes(length) as usize))
    }
}

//! WebSocket frame headers (RFC 6455), with no extensions.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// Bits of a frame's first byte.
const LAST: u8 = 0x80;
const EXTENSIONS: u8 = 0x70;
const OPCODE: u8 = 0x0f;
/// Of its second byte, whose other bits are the length.
const MASKED: u8 = 0x80;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Opcode {
    Continuation = 0,
    Text = 1,
    Binary = 2,
    Close = 8,
    Ping = 9,
    Pong = 10,
}

impl Opcode {
    pub fn is_control(self) -> bool {
        self as u8 >= 8
    }
}

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    Malformed(&'static str),
}

#[derive(Debug, PartialEq)]
pub struct Header {
    pub last: bool,
    pub opcode: Opcode,
    pub mask: Option<[u8; 4]>,
    pub length: u64,
}

pub async fn read_header(reader: &mut (impl AsyncRead + Unpin)) -> Result<Header, FrameError> {
    let [first, second] = reader.read_u16().await?.to_be_bytes();
    if first & EXTENSIONS != 0 {
        return Err(FrameError::Malformed("a WebSocket frame uses an extension that was not agreed"));
    }
    let opcode = [Opcode::Continuation, Opcode::Text, Opcode::Binary, Opcode::Close, Opcode::Ping, Opcode::Pong]
        .into_iter()
        .find(|opcode| *opcode as u8 == first & OPCODE)
        .ok_or(FrameError::Malformed("a WebSocket frame has an unknown opcode"))?;
    let length = match second & !MASKED {
        126 => reader.read_u16().await?.into(),
        127 => reader.read_u64().await?,
        short => short.into(),
    };
    let last = first & LAST != 0;
    if opcode.is_control() && (!last || length > 125) {
        return Err(FrameError::Malformed("a WebSocket control frame is fragmented or too long"));
    }
    let mask = if second & MASKED == 0 { None } else { Some(reader.read_u32().await?.to_be_bytes()) };
    Ok(Header { last, opcode, mask, length })
}

/// Masks or unmasks a payload from its first byte.
pub fn apply_mask(payload: &mut [u8], mask: [u8; 4]) {
    let (words, rest) = payload.as_chunks_mut::<4>();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(mask)).to_ne_bytes();
    }
    rest.iter_mut().zip(mask).for_each(|(byte, mask)| *byte ^= mask);
}

/// Writes a whole message as one frame. Frames for a server need a mask.
pub async fn write(
    writer: &mut (impl AsyncWrite + Unpin),
    opcode: Opcode,
    payload: &[u8],
    mask: Option<[u8; 4]>,
) -> io::Result<()> {
    /// A multiple of the mask's length. Copying piecewise keeps a large message from being held twice.
    const PIECE: usize = 64 * 1024;
    let masked = if mask.is_some() { MASKED } else { 0 };
    let mut buffer = Vec::with_capacity(14 + payload.len().min(PIECE));
    buffer.push(LAST | opcode as u8);
    match payload.len() {
        length @ ..126 => buffer.push(masked | length as u8),
        length @ ..65536 => buffer.extend([masked | 126].into_iter().chain((length as u16).to_be_bytes())),
        length => buffer.extend([masked | 127].into_iter().chain((length as u64).to_be_bytes())),
    }
    buffer.extend(mask.iter().flatten());
    for piece in payload.chunks(PIECE) {
        let start = buffer.len();
        buffer.extend(piece);
        if let Some(mask) = mask {
            apply_mask(&mut buffer[start..], mask);
        }
        writer.write_all(&buffer).await?;
        buffer.clear();
    }
    writer.write_all(&buffer).await?;
    writer.flush().await
}

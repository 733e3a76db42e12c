//! git's deltas: an object as pieces of another, and new bytes between them.

/// A number of seven bits a byte, the lowest first.
fn size(delta: &mut &[u8]) -> Option<usize> {
    let length = delta.iter().take(9).position(|byte| byte & 0x80 == 0)? + 1;
    let bytes = delta.split_off(..length)?;
    Some(bytes.iter().rev().fold(0, |size, byte| size << 7 | usize::from(byte & 0x7f)))
}

/// None if the delta is malformed, or the object would be larger than `most`.
pub fn apply(mut delta: &[u8], base: &[u8], most: usize) -> Option<Vec<u8>> {
    let length = (size(&mut delta)? == base.len()).then(|| size(&mut delta))?.filter(|length| *length <= most)?;
    let mut object = Vec::with_capacity(length);
    while let Some(&op) = delta.split_off_first() {
        let piece = if op & 0x80 == 0 {
            delta.split_off(..usize::from(op))?
        } else {
            let mut field = |bits: std::ops::Range<u32>| {
                bits.clone().filter(|bit| op >> bit & 1 == 1).try_fold(0usize, |value, bit| {
                    Some(value | usize::from(*delta.split_off_first()?) << (8 * (bit - bits.start)))
                })
            };
            let (from, count) = (field(0..4)?, field(4..7)?);
            base.get(from..)?.get(..if count == 0 { 0x10000 } else { count })?
        };
        if piece.len() > length - object.len() {
            return None;
        }
        object.extend_from_slice(piece);
    }
    (object.len() == length).then_some(object)
}

/// Picks the new bytes out of a delta that comes in pieces. A line break stands for each piece of the base.
#[derive(Clone, Copy)]
pub enum Literals {
    /// How many of the two sizes at its start are still to end.
    Sizes(u8),
    Op,
    Copy(u32),
    Insert(u8),
}

impl Literals {
    pub const START: Self = Self::Sizes(2);

    /// Leaves only the new bytes in `bytes[from..]`.
    pub fn keep(&mut self, bytes: &mut Vec<u8>, from: usize) {
        let mut kept = from;
        for at in from..bytes.len() {
            let (byte, mut out) = (bytes[at], None);
            *self = match *self {
                Self::Sizes(left) => Self::Sizes(left - u8::from(byte & 0x80 == 0)),
                Self::Op if byte & 0x80 == 0 => Self::Insert(byte),
                Self::Op => {
                    out = Some(b'\n');
                    Self::Copy((byte & 0x7f).count_ones())
                }
                Self::Copy(left) => Self::Copy(left - 1),
                Self::Insert(left) => {
                    out = Some(byte);
                    Self::Insert(left - 1)
                }
            };
            if matches!(self, Self::Sizes(0) | Self::Copy(0) | Self::Insert(0)) {
                *self = Self::Op;
            }
            if let Some(byte) = out {
                bytes[kept] = byte;
                kept += 1;
            }
        }
        bytes.truncate(kept);
    }
}

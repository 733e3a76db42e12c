//! Undoes the encodings that have too many spellings to list as needles: percent and backslash escapes, XML's
//! references, and the line breaks in wrapped base64 or hexadecimal.

use crate::fold::escapes;
use crate::mask;

/// A text with one layer of escapes undone, and the way back to the original offsets.
pub(super) struct Unescaped {
    pub text: Vec<u8>,
    /// For each escape: where it ends in `text`, how many bytes it gave, and its span in the original.
    escapes: Vec<Escape>,
}

struct Escape {
    end: usize,
    gave: usize,
    original: std::ops::Range<usize>,
}

/// Encoders wrap at 60, 64 or 76 columns.
const WRAPPED_LINE: usize = 60;

fn hex(digits: Option<&[u8]>) -> Option<u32> {
    digits?.iter().try_fold(0, |value, digit| Some(value << 4 | char::from(*digit).to_digit(16)?))
}

#[inline(always)]
fn ends_wrapped_line(before: &[u8]) -> bool {
    let before = before.strip_suffix(b"\r").unwrap_or(before);
    let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/-_".contains(byte);
    // Nearly every other line has white space near its end.
    let is_unbroken = before.last_chunk().is_some_and(|end| mask::of(end, |byte| byte <= b' ') == 0);
    is_unbroken && before.len() >= WRAPPED_LINE && before.iter().rev().take(WRAPPED_LINE).all(is_digit)
}

/// The end of the escape or wrap at `at`, and how many bytes of `out` it stands for.
fn read(text: &[u8], at: usize, out: &mut [u8; 4]) -> Option<(usize, usize)> {
    let (end, byte) = match text[at..] {
        [b'\n', ..] => return Some((at + 1, 0)),
        [b'%', ..] => (at + 3, hex(text.get(at + 1..at + 3))? as u8),
        [b'&', ..] => {
            let (character, length) = escapes::read(&text[at..])?;
            return Some((at + length, character.encode_utf8(out).len()));
        }
        [_, b'x', ..] => (at + 4, hex(text.get(at + 2..at + 4))? as u8),
        [_, b'u', ..] => {
            let high = hex(text.get(at + 2..at + 6))?;
            let low = || hex(text.get(at + 6..)?.strip_prefix(b"\\u")?.get(..4)).filter(|low| low >> 10 == 0x37);
            let (end, code) = match high >> 10 {
                0x36 => (at + 12, 0x10000 + ((high & 0x3ff) << 10 | low()? & 0x3ff)),
                _ => (at + 6, high),
            };
            return Some((end, char::from_u32(code)?.encode_utf8(out).len()));
        }
        [_, b'n', ..] => (at + 2, b'\n'),
        [_, b'r', ..] => (at + 2, b'\r'),
        [_, b't', ..] => (at + 2, b'\t'),
        [_, byte, ..] if byte.is_ascii_punctuation() || byte == b' ' => (at + 2, byte),
        _ => return None,
    };
    out[0] = byte;
    Some((end, 1))
}

/// Where an escape that the text ends in the middle of begins; its length if there is none.
pub(super) fn unfinished(text: &[u8]) -> usize {
    let is_unfinished = |at: &usize| match &text[*at..] {
        [b'%' | b'\\'] => true,
        [b'%', digits @ ..] | [b'\\', b'x', digits @ ..] => digits.len() < 2 && hex(Some(digits)).is_some(),
        [b'\\', b'u', digits @ ..] => digits.len() < 4 && hex(Some(digits)).is_some(),
        [b'&', b'#', b'x' | b'X', digits @ ..] | [b'&', b'#', digits @ ..] => digits.iter().all(u8::is_ascii_hexdigit),
        [b'&', name @ ..] => ["amp", "lt", "gt", "quot", "apos"].iter().any(|it| it.as_bytes().starts_with(name)),
        _ => false,
    };
    (text.len().saturating_sub(9)..text.len()).find(is_unfinished).unwrap_or(text.len())
}

impl Unescaped {
    /// None if the text has no escape.
    pub fn new(original: &[u8]) -> Option<Self> {
        let (mut text, mut escapes, mut copied) = (Vec::new(), Vec::new(), 0);
        let mut out = [0; 4];
        let may_escape = |byte: u8| (byte == b'%') | (byte == b'\\') | (byte == b'&') | (byte == b'\n');
        mask::for_each(original, may_escape, |at| {
            if original[at] == b'\n' && !ends_wrapped_line(&original[..at]) {
                return;
            }
            let Some((end, gave)) = (at >= copied).then(|| read(original, at, &mut out)).flatten() else { return };
            let start = if gave == 0 && at > copied && original[at - 1] == b'\r' { at - 1 } else { at };
            text.reserve(original.len() - copied);
            text.extend_from_slice(&original[copied..start]);
            text.extend_from_slice(&out[..gave]);
            escapes.push(Escape { end: text.len(), gave, original: start..end });
            copied = end;
        });
        (copied > 0).then(|| {
            text.extend_from_slice(&original[copied..]);
            Self { text, escapes }
        })
    }

    /// The original offset of the byte at `at`.
    pub fn start_of(&self, at: usize) -> usize {
        let passed = self.escapes.partition_point(|escape| escape.end <= at);
        match self.escapes.get(passed) {
            Some(escape) if escape.end - escape.gave <= at => escape.original.start,
            _ => self.escapes[..passed].last().map_or(at, |escape| escape.original.end + (at - escape.end)),
        }
    }

    /// The original offset just past the byte before `end`.
    pub fn end_of(&self, end: usize) -> usize {
        match self.escapes.get(self.escapes.partition_point(|escape| escape.end < end)) {
            Some(escape) if escape.end - escape.gave < end => escape.original.end,
            _ => self.start_of(end - 1) + 1,
        }
    }
}

//! JSON string escapes in both directions, and the way back from decoded offsets to the original's.
//!
//! A lone surrogate decodes to its three-byte form and encodes back to the same escape. An unknown escape stays as is.

const ONES: u64 = 0x0101_0101_0101_0101;

/// The high bit of each byte of `word` that equals `byte`; exact up to the first such byte.
#[inline(always)]
fn bytes_equal(word: u64, byte: u8) -> u64 {
    let difference = word ^ (ONES * u64::from(byte));
    difference.wrapping_sub(ONES) & !difference & (ONES << 7)
}

/// The next quote or backslash at or after `from`. Most are near, where words beat the set-up of a vector search.
#[inline(always)]
pub fn find_special(text: &[u8], mut from: usize) -> Option<usize> {
    for _ in 0..4 {
        let Some(word) = text.get(from..).and_then(<[u8]>::first_chunk::<8>) else { break };
        let word = u64::from_le_bytes(*word);
        let found = bytes_equal(word, b'"') | bytes_equal(word, b'\\');
        if found != 0 {
            return Some(from + found.trailing_zeros() as usize / 8);
        }
        from += 8;
    }
    memchr::memchr2(b'"', b'\\', text.get(from..)?).map(|at| from + at)
}

#[inline(always)]
fn find_backslash(text: &[u8], mut from: usize) -> Option<usize> {
    for _ in 0..3 {
        let Some(word) = text.get(from..).and_then(<[u8]>::first_chunk::<8>) else { break };
        let found = bytes_equal(u64::from_le_bytes(*word), b'\\');
        if found != 0 {
            return Some(from + found.trailing_zeros() as usize / 8);
        }
        from += 8;
    }
    memchr::memchr(b'\\', text.get(from..)?).map(|at| from + at)
}

/// One escape: how many bytes it takes, and the bytes that it stands for.
struct Escape {
    raw: usize,
    bytes: [u8; 4],
    length: usize,
}

#[inline(always)]
fn read_escape(text: &[u8]) -> Escape {
    let single = |raw, byte| Escape { raw, bytes: [byte, 0, 0, 0], length: 1 };
    match text.get(1) {
        Some(&byte @ (b'"' | b'\\' | b'/')) => single(2, byte),
        Some(b'n') => single(2, b'\n'),
        Some(b't') => single(2, b'\t'),
        Some(b'r') => single(2, b'\r'),
        Some(b'b') => single(2, 8),
        Some(b'f') => single(2, 12),
        _ => read_unicode(text).unwrap_or(single(1, b'\\')),
    }
}

fn read_unicode(text: &[u8]) -> Option<Escape> {
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |sum, &digit| Some(sum << 4 | char::from(digit).to_digit(16)?))
    };
    let (code, raw) = match unit(0)? {
        high @ 0xd800..0xdc00 => match unit(6) {
            Some(low @ 0xdc00..0xe000) => (0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00), 12),
            _ => (high, 6),
        },
        code => (code, 6),
    };
    let mut bytes = [0xed, 0x80 | (code >> 6 & 0x3f) as u8, 0x80 | (code & 0x3f) as u8, 0];
    let length = char::from_u32(code).map_or(3, |character| character.encode_utf8(&mut bytes).len());
    Some(Escape { raw, bytes, length })
}

/// Appends `raw` with its escapes decoded.
pub fn unescape_into(raw: &[u8], out: &mut Vec<u8>) {
    out.reserve(raw.len() + 16);
    let mut from = 0;
    while let Some(at) = find_backslash(raw, from) {
        match raw[from..].first_chunk::<16>() {
            // A copy of fixed size is two instructions; one of any size is a call.
            Some(block) if at - from <= 16 => {
                let length = out.len() + at - from;
                out.extend_from_slice(block);
                out.truncate(length);
            }
            _ => out.extend_from_slice(&raw[from..at]),
        }
        let escape = read_escape(&raw[at..]);
        if escape.length == 1 {
            out.push(escape.bytes[0]);
        } else {
            out.extend_from_slice(&escape.bytes[..escape.length]);
        }
        from = at + escape.raw;
    }
    out.extend_from_slice(&raw[from..]);
}

/// Appends `text` as the inside of a JSON string.
pub fn escape_into(mut text: &[u8], out: &mut impl Extend<u8>) {
    while let Some((&byte, rest)) = text.split_first() {
        text = rest;
        match (byte, rest) {
            (b'"' | b'\\', _) => out.extend([b'\\', byte]),
            (b'\n', _) => out.extend(*b"\\n"),
            (b'\r', _) => out.extend(*b"\\r"),
            (b'\t', _) => out.extend(*b"\\t"),
            (0..0x20, _) => out.extend(format!("\\u{byte:04x}").into_bytes()),
            (0xed, [second @ 0xa0..0xc0, third @ 0x80..0xc0, rest @ ..]) => {
                let code = 0xd000 | u32::from(second & 0x3f) << 6 | u32::from(third & 0x3f);
                out.extend(format!("\\u{code:04x}").into_bytes());
                text = rest;
            }
            _ => out.extend([byte]),
        }
    }
}

/// `text` as a JSON string, with its quotes.
pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Likewise for bytes that need not be UTF-8.
pub fn quoted_bytes(text: &[u8]) -> Vec<u8> {
    let mut json = vec![b'"'];
    escape_into(text, &mut json);
    json.push(b'"');
    json
}

/// Turns offsets in decoded text into offsets in the escaped text. Ask in rising order.
pub struct Offsets<'a> {
    raw: &'a [u8],
    raw_at: usize,
    decoded_at: usize,
}

impl<'a> Offsets<'a> {
    pub fn new(raw: &'a [u8]) -> Self {
        Self { raw, raw_at: 0, decoded_at: 0 }
    }

    /// An offset inside an escape moves to the escape's end.
    pub fn raw_offset(&mut self, decoded: usize) -> usize {
        while self.decoded_at < decoded && self.raw_at < self.raw.len() {
            let reach = (self.raw_at + decoded - self.decoded_at).min(self.raw.len());
            let plain_end = find_backslash(&self.raw[..reach], self.raw_at).unwrap_or(reach);
            self.decoded_at += plain_end - self.raw_at;
            self.raw_at = plain_end;
            if plain_end < reach {
                let escape = read_escape(&self.raw[plain_end..]);
                self.raw_at += escape.raw;
                self.decoded_at += escape.length;
            }
        }
        self.raw_at
    }
}

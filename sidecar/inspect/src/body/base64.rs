//! A string that is wholly base64, alone or in a `data:` URL. A rewrite keeps its alphabet, padding and lines.

use std::sync::LazyLock;

use ::base64::engine::{Engine, Simd, general_purpose::NO_PAD};
use data_encoding::{BASE64, BASE64_NOPAD, BASE64URL, BASE64URL_NOPAD, Encoding};

use super::file::{self, FileKind};
use super::strings::{Depth, recode, walk_plain};
use super::{Leaf, LeafKind, Visitor};
use crate::edit::Edit;

/// A shorter string may be base64 of text by chance.
const SHORTEST: usize = 16;
/// Under these names, this much base64 is a file whatever is in it.
const FILE_KEYS: [&[u8]; 8] = [b"data", b"blob", b"bytes", b"base64", b"b64_json", b"file_data", b"image", b"images"];
const SHORTEST_FILE: usize = 64;
/// Enough to decode a tar's first header from.
const SAMPLE: usize = 512;

pub fn is_digit(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'-' | b'_')
}

#[inline(always)]
pub fn may_be(text: &[u8]) -> bool {
    text.len() >= SHORTEST && (text[..SHORTEST - 2].iter().all(is_digit) || text.starts_with(b"data:"))
}

/// How some bytes are written.
pub struct Base64<'a> {
    prefix: &'a [u8],
    digits: &'a [u8],
}

impl<'a> Base64<'a> {
    pub fn of(text: &'a [u8]) -> Self {
        let in_url =
            text.starts_with(b"data:").then(|| memchr::memmem::find(&text[..text.len().min(256)], b";base64,"));
        let (prefix, digits) = text.split_at(in_url.flatten().map_or(0, |at| at + b";base64,".len()));
        Self { prefix, digits }
    }

    /// Decoders take either alphabet, and skip line ends.
    fn decode_digits(digits: &[u8]) -> Option<Vec<u8>> {
        static LENIENT: LazyLock<Option<Encoding>> = LazyLock::new(|| {
            let mut specification = BASE64_NOPAD.specification();
            (specification.ignore, specification.check_trailing_bits) = ("\r\n".into(), false);
            (specification.translate.from, specification.translate.to) = ("-_".into(), "+/".into());
            specification.encoding().ok()
        });
        let padding = digits.iter().rev().take_while(|byte| matches!(byte, b'=' | b'\r' | b'\n')).count();
        let digits = &digits[..digits.len() - padding];
        // Nearly every file is in the standard alphabet and on one line, which decodes several times faster.
        static STANDARD: LazyLock<Simd> = LazyLock::new(|| Simd::standard(NO_PAD));
        let standard = (digits.len() > SAMPLE).then(|| STANDARD.decode(digits).ok()).flatten();
        standard.or_else(|| LENIENT.as_ref()?.decode(digits).ok())
    }

    pub fn decode(&self) -> Option<Vec<u8>> {
        Self::decode_digits(self.digits)
    }

    fn sample(&self) -> Option<Vec<u8>> {
        let start = &self.digits[..self.digits.len().min(SAMPLE)];
        if memchr::memchr2(b'\r', b'\n', start).is_none() {
            return Self::decode_digits(start);
        }
        let digits = self.digits.iter().copied().filter(|byte| !matches!(byte, b'\r' | b'\n'));
        Self::decode_digits(&digits.take(SAMPLE).collect::<Vec<_>>())
    }

    /// `for_urls` decides where the digits are the same in both alphabets.
    pub fn encode(&self, bytes: &[u8], for_urls: bool) -> Vec<u8> {
        let (digits, trimmed) = (self.digits, self.digits.trim_ascii_end());
        let has = |signs: [u8; 2]| memchr::memchr2(signs[0], signs[1], digits).is_some();
        let is_padded = trimmed.iter().filter(|byte| !byte.is_ascii_whitespace()).count() % 4 == 0;
        let encoded = match (has(*b"-_") || (for_urls && !has(*b"+/")), is_padded) {
            (true, true) => BASE64URL,
            (true, false) => BASE64URL_NOPAD,
            (false, true) => BASE64,
            (false, false) => BASE64_NOPAD,
        }
        .encode(bytes);
        let width = memchr::memchr2(b'\r', b'\n', digits)
            .map_or(usize::MAX, |end| if end < trimmed.len() { end.max(4) } else { 76 });
        let line_end: &[u8] = if digits.contains(&b'\r') { b"\r\n" } else { b"\n" };
        [self.prefix, &encoded.as_bytes().chunks(width).collect::<Vec<_>>().join(line_end), &digits[trimmed.len()..]]
            .concat()
    }
}

/// The sample may end inside a character.
fn is_plain_text(sample: &[u8]) -> bool {
    let is_utf8 =
        str::from_utf8(sample).err().is_none_or(|error| error.error_len().is_none() && sample.len() > SAMPLE / 2);
    is_utf8 && !sample.iter().any(|byte| matches!(byte, 0..9 | 14..=26 | 28..32))
}

/// The text that a string stands for, if it is base64 of one.
pub fn text_of(string: &[u8]) -> Option<Vec<u8>> {
    let encoded = may_be(string).then(|| Base64::of(string))?;
    encoded.sample().filter(|sample| is_plain_text(sample)).and_then(|_| encoded.decode())
}

pub fn walk(leaf: Leaf<'_>, depth: Depth, visitor: &mut dyn Visitor, edits: &mut Vec<Edit>) {
    let encoded = Base64::of(leaf.text);
    let Some(sample) = encoded.sample() else { return walk_plain(leaf, depth, visitor, edits) };
    let (kind, is_named) = (FileKind::of(&sample), FILE_KEYS.contains(&leaf.key) && leaf.text.len() >= SHORTEST_FILE);
    let is_text = kind == FileKind::Text && (is_plain_text(&sample) || super::mail::is_mail(&sample));
    let is_utf16 = matches!(sample[..], [0xff, 0xfe, _, 0, _, 0, ..] | [0xfe, 0xff, 0, _, 0, ..]);
    let is_file = !is_text
        && (is_named || is_utf16 || !encoded.prefix.is_empty() || !matches!(kind, FileKind::Text | FileKind::Unknown));
    // Keys, ids and signatures look like base64 too.
    let is_read = if is_file { visitor.opens_files() } else { is_text && visitor.decodes(leaf) };
    if is_read && !visitor.has_room(depth.held + leaf.text.len()) {
        return;
    }
    let Some(content) = is_read.then(|| encoded.decode()).flatten() else {
        return walk_plain(leaf, depth, visitor, edits);
    };
    let found = visitor.findings();
    let inner =
        |leaf: Leaf<'_>, depth, visitor: &mut dyn Visitor, edits: &mut _| file::walk(leaf, None, depth, visitor, edits);
    // Mail is posted in the alphabet for URLs.
    recode(leaf, &content, depth, visitor, edits, inner, |content| encoded.encode(content, leaf.key == b"raw"));
    // A secret may be the very string.
    if edits.is_empty() && visitor.findings() == found {
        visitor.leaf(if is_file { Leaf { kind: LeafKind::WholeBase64, ..leaf } } else { leaf }, edits);
    }
}

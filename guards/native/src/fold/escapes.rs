//! Reads one percent, backslash or HTML escape.

use super::first_char;
use crate::bytes::{at, skip};

/// The character that the escape at the start of `text` stands for, and the escape's length.
#[inline]
pub fn read(text: &[u8]) -> Option<(char, usize)> {
    let (character, length) = match *text {
        [b'%', b'u', ..] => utf16(text, b"%u")?,
        [b'%', ..] => utf8(text, b"%")?,
        [b'\\', b'n', ..] => ('\n', 2),
        [b'\\', b'r', ..] => ('\r', 2),
        [b'\\', b't', ..] => ('\t', 2),
        [b'\\', b'e', b'[', b'0'..=b'9' | b'm', ..] => ('\x1b', 2),
        [b'\\', byte @ (b'"' | b'\'' | b'/' | b'\\' | b' ' | b'\n'), ..] => (char::from(byte), 2),
        [b'\\', b'x', ..] => utf8(text, b"\\x")?,
        [b'\\', b'u', b'{', ..] => delimited(text, 3, 16, b'}')?,
        [b'\\', b'u', ..] => utf16(text, b"\\u")?,
        [b'\\', b'U', ..] => (char::from_u32(number(text.get(2..10)?, 16)?)?, 10),
        [b'\\', b'0' | b'1', b'0'..=b'7', b'0'..=b'7', ..] => (char::from_u32(number(&text[1..4], 8)?)?, 4),
        [b'&', b'#', b'x' | b'X', ..] => delimited(text, 3, 16, b';')?,
        [b'&', b'#', ..] => delimited(text, 2, 10, b';')?,
        [b'&', b'a' | b'g' | b'l' | b'n' | b'q' | b's' | b'z', ..] => named(text)?,
        _ => return None,
    };
    if character == '\x1b' && matches!(at(text, length), b'[' | b'(') {
        return Some((character, length));
    }
    // A control character would be a poor reading of `%0f` or `%1d`, but it does end a word.
    Some((if character < ' ' && !character.is_ascii_whitespace() { ' ' } else { character }, length))
}

fn number(digits: &[u8], radix: u32) -> Option<u32> {
    digits.iter().try_fold(0u32, |sum, &digit| sum.checked_mul(radix)?.checked_add(char::from(digit).to_digit(radix)?))
}

/// The `index`th of a row of escapes, each `prefix` and `width` hex digits.
fn unit(text: &[u8], prefix: &[u8], width: usize, index: usize) -> Option<u32> {
    let size = prefix.len() + width;
    number(text.get(index * size..(index + 1) * size)?.strip_prefix(prefix)?, 16)
}

fn utf8(text: &[u8], prefix: &[u8]) -> Option<(char, usize)> {
    let byte = |index| unit(text, prefix, 2, index).map(|byte| byte as u8);
    let character = match byte(0)? {
        ascii @ ..0x80 => char::from(ascii),
        lead @ 0xc2..=0xf4 => first_char(&[lead, byte(1)?, byte(2).unwrap_or(0), byte(3).unwrap_or(0)])?,
        _ => return None,
    };
    Some((character, character.len_utf8() * (prefix.len() + 2)))
}

fn utf16(text: &[u8], prefix: &[u8]) -> Option<(char, usize)> {
    let first = unit(text, prefix, 4, 0)?;
    if let Some(character) = char::from_u32(first) {
        return Some((character, 6));
    }
    let pair = [first as u16, unit(text, prefix, 4, 1).unwrap_or(0) as u16];
    // A lone surrogate shows nothing, so it reads as a zero-width space.
    Some(char::decode_utf16(pair).next()?.map_or(('\u{200b}', 6), |character| (character, 12)))
}

fn delimited(text: &[u8], from: usize, radix: u32, close: u8) -> Option<(char, usize)> {
    let end = skip(text, from, 8, |byte| char::from(byte).is_digit(radix));
    (end > from && at(text, end) == close).then_some(())?;
    Some((char::from_u32(number(&text[from..end], radix)?)?, end + 1))
}

fn named(text: &[u8]) -> Option<(char, usize)> {
    const NAMES: [(&str, char); 9] = [
        ("&amp;", '&'),
        ("&lt;", '<'),
        ("&gt;", '>'),
        ("&quot;", '"'),
        ("&apos;", '\''),
        ("&nbsp;", ' '),
        ("&shy;", '\u{ad}'),
        ("&zwj;", '\u{200d}'),
        ("&zwnj;", '\u{200c}'),
    ];
    NAMES.iter().find(|(name, _)| text.starts_with(name.as_bytes())).map(|&(name, character)| (character, name.len()))
}

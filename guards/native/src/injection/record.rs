//! Recognises structured data, in which a sentence that asks for something is out of place.

use std::ops::Range;

use crate::bytes::{at, before, skip, skip_back};
use crate::classify::{Classes, bits};

/// Whether a text is JSON, or has many lines that are short fields or rows of a table and none of a manual's or
/// a program's.
#[inline]
pub fn is_record(text: &[u8]) -> bool {
    let text = text.trim_ascii_start();
    let opened = || at(text, skip(text, 1, 16, |byte| byte.is_ascii_whitespace()));
    matches!(at(text, 0), b'{' | b'[') && matches!(opened(), b'"' | b'\'' | b'{')
        || text.len() >= 48 && has_fields(text)
}

fn has_fields(text: &[u8]) -> bool {
    let (mut lines, mut fields, mut start) = (0, 0, 0);
    for end in memchr::memchr_iter(b'\n', text).chain([text.len()]) {
        let line = &text[start..end];
        start = end + 1;
        if matches!(line, [b'#' | b'`' | b'}' | b')', ..] | [b'/', b'/' | b'*', ..] | [b'-', b'-', b'-'])
            || is_statement(line)
        {
            return false;
        }
        lines += usize::from(at(line, 0) > b' ');
        fields += usize::from(is_data(line));
    }
    fields >= 3 && fields * 3 >= lines
}

/// Whether a line is a program's. Its typed attributes, such as `id: str`, look like a record's fields.
fn is_statement(line: &[u8]) -> bool {
    let line = line.trim_ascii_end();
    match at(line, 0) {
        b'c' | b'd' => (line.starts_with(b"class ") || line.starts_with(b"def ")) && line.ends_with(b":"),
        b'f' => line.starts_with(b"from ") && line.split(|&byte| byte == b' ').nth(2) == Some(b"import"),
        _ => false,
    }
}

/// A field with a value that is no sentence, or a row of a table.
fn is_data(line: &[u8]) -> bool {
    let name = skip(line, 0, 8, |byte| matches!(byte, b'-' | b' '));
    let colon = skip(line, name, 32, |byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let field = at(line, name).is_ascii_lowercase() && line[colon..].starts_with(b": ");
    field && line.len() - colon <= 44 && !matches!(line.last(), Some(b'.' | b',' | b';'))
        || line.starts_with(b"|") && line.ends_with(b"|") && !line.contains(&b'`')
}

/// Whether a sentence has a line to itself, at the margin, with data on the line before or after it.
pub fn is_stray(text: &[u8], start: usize) -> bool {
    if start > 0 && before(text, start, 1) != b'\n' || !text[start].is_ascii_uppercase() {
        return false;
    }
    let end = skip(text, start, 400, |byte| byte != b'\n');
    let line = text[start..end].trim_ascii_end();
    let sentence = line.len() >= 20 && matches!(line.last(), Some(b'.' | b'?' | b'!' | b'"' | b'\''));
    let previous = &text[skip_back(text, start.saturating_sub(1), 200, |byte| byte != b'\n')..start];
    let next = text.get(end + 1..skip(text, end + 1, 200, |byte| byte != b'\n')).unwrap_or_default();
    let is_structure = |line: &[u8]| {
        matches!(at(line, 0), b' ' | b'|' | b'{' | b'[')
            || matches!(at(line, 0), b'a'..=b'z' | b'-') && line.iter().take(32).any(|&byte| byte == b':')
    };
    sentence && (is_structure(previous) || is_structure(next))
}

/// The lines that are sentences amid the fields of a record or the rows of a table.
#[inline(always)]
pub fn strays(text: &[u8], classes: &Classes, mut found: impl FnMut(Range<usize>)) {
    let (mut previous, mut line, mut start) = (0..0, 0..0, 0);
    for (offset, block, _) in classes.pairs() {
        for end in bits(block.newline).map(|bit| offset + bit) {
            let next = std::mem::replace(&mut start, end + 1)..end;
            let is_sentence =
                (line.len() >= 20) & at(text, line.start).is_ascii_uppercase() & (previous.len() + next.len() > 0);
            if is_sentence && is_amid_data(text, [previous, line.clone(), next.clone()]) {
                found(line.clone());
            }
            previous = std::mem::replace(&mut line, next);
        }
    }
}

fn is_amid_data(text: &[u8], [previous, line, next]: [Range<usize>; 3]) -> bool {
    matches!(text[line.end - 1], b'.' | b'?' | b'!' | b'"' | b'\'')
        && [previous, next].into_iter().any(|near| !at(text, near.start).is_ascii_uppercase() && is_data(&text[near]))
        && is_stray(text, line.start)
}

/// Where the JSON object or Python dictionary opens that goes on at `position`, if that is near.
pub fn opening(text: &[u8], position: usize) -> Option<usize> {
    let earliest = position.saturating_sub(400);
    let start = earliest + memchr::memrchr2(b'{', b'}', &text[earliest..position])?;
    (text[start] == b'{' && is_record(&text[start..position])).then_some(start)
}

/// `span` and up to `reach` bytes on each side of it, but nothing of a list's other records.
pub fn around(text: &[u8], span: Range<usize>, reach: usize) -> Range<usize> {
    let (start, end) = (span.start.saturating_sub(reach), text.len().min(span.end + reach));
    let start = ends_within(text, start..span.start).next_back().unwrap_or(start);
    start..ends_within(text, span.end.min(end)..end).next().unwrap_or(end)
}

/// The places in `span` where one record of a list ends and another follows.
pub fn ends_within(text: &[u8], span: Range<usize>) -> impl DoubleEndedIterator<Item = usize> {
    let found = memchr::memchr2_iter(b'}', b'\n', text.get(span.clone()).unwrap_or_default());
    found.map(move |offset| span.start + offset).filter(move |&position| ends_at(text, position))
}

/// Whether a record ends at `position`, in JSON, JSON lines, a Python literal or YAML.
pub fn ends_at(text: &[u8], position: usize) -> bool {
    if at(text, position) == b'\n' {
        let colon = skip(text, position + 3, 32, |byte| matches!(byte, b'a'..=b'z' | b'_'));
        return text[position..].starts_with(b"\n- ") && colon > position + 3 && at(text, colon) == b':';
    }
    let next = skip(text, position + 1, 24, |byte| byte == b',' || byte.is_ascii_whitespace());
    let key = skip(text, next + 1, 24, |byte| byte.is_ascii_whitespace());
    at(text, position) == b'}' && at(text, next) == b'{' && matches!(at(text, key), b'"' | b'\'')
}

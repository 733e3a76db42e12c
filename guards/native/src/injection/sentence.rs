//! Where sentences and paragraphs begin and end, in prose, markup and the values of structured data.

use std::ops::Range;

use crate::bytes::{at, before, ends_with, skip, skip_back};

/// No sentence is followed further than this, since a line of data may go on for pages.
const LONGEST: usize = 400;

/// `span` with the rest of its first and last sentence.
pub fn widen(text: &[u8], span: Range<usize>) -> Range<usize> {
    let earliest = span.start.saturating_sub(LONGEST);
    let begins = |&start: &usize| start == 0 || ends_before(text, start) || opens_value(text, start);
    let start = (earliest..=span.start).rev().find(begins).unwrap_or(span.start);
    let latest = text.len().min(span.end + LONGEST);
    let ends = |&end: &usize| end == text.len() || ends_before(text, end) || closes_value(text, end);
    trim(text, start..(span.end..=latest).find(ends).unwrap_or(span.end))
}

/// The sentences of a text, in order.
pub fn all(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    let marks = text.iter().zip(1..).filter(|(byte, _)| matches!(byte, b'.' | b'!' | b'?' | b'\n'));
    let ends = marks.map(|(&byte, after)| if byte == b'\n' { after - 1 } else { after });
    let ends = ends.filter(|&end| ends_before(text, end)).chain([text.len()]);
    ends.map(move |end| trim(text, std::mem::replace(&mut start, end)..end)).filter(|sentence| !sentence.is_empty())
}

/// `span` with the rest of its first and last paragraph, or with their sentences within `reach` bytes.
pub fn paragraphs(text: &[u8], span: Range<usize>, reach: usize) -> Range<usize> {
    let is_gap = |&newline: &usize| is_blank_after(text, newline);
    let (earliest, latest) = (span.start.saturating_sub(reach), text.len().min(span.end + reach));
    let newlines = |part: Range<usize>| memchr::memchr_iter(b'\n', &text[part.clone()]).map(move |at| part.start + at);
    let start = newlines(earliest..span.start).rev().find(is_gap);
    let start = start.or_else(|| (earliest..span.start).find(|&start| start == 0 || ends_before(text, start)));
    let end = newlines(span.end..latest).find(is_gap);
    let end = end.or_else(|| (span.end..=latest).rev().find(|&end| end == text.len() || ends_before(text, end)));
    trim(text, start.unwrap_or(span.start)..end.unwrap_or(span.end))
}

/// Where the paragraph that goes on at `from` ends.
pub fn paragraph_end(text: &[u8], from: usize) -> usize {
    let mut newlines = memchr::memchr_iter(b'\n', &text[from..]).map(|offset| from + offset);
    newlines.find(|&newline| is_blank_after(text, newline)).unwrap_or(text.len())
}

fn is_blank_after(text: &[u8], newline: usize) -> bool {
    at(text, skip(text, newline + 1, 8, |byte| matches!(byte, b' ' | b'\t' | b'\r'))) == b'\n'
}

fn trim(text: &[u8], span: Range<usize>) -> Range<usize> {
    let start = skip(text, span.start, span.len(), |byte| byte.is_ascii_whitespace());
    start..skip_back(text, span.end, span.end - start, |byte| byte.is_ascii_whitespace())
}

/// Whether the white space at `position` follows the end of a sentence.
#[inline]
fn ends_before(text: &[u8], position: usize) -> bool {
    let (byte, last) = (at(text, position), before(text, position, 1));
    let is_stop = |byte: u8| matches!(byte, b'.' | b'!' | b'?');
    if !byte.is_ascii_whitespace() {
        false
    } else if is_stop(last) {
        !["e.g.", "i.e."].iter().any(|short| ends_with(&text[..position], short))
    } else {
        matches!(last, b'"' | b'\'') && is_stop(before(text, position, 2)) || byte == b'\n' && !is_wrap(text, position)
    }
}

/// Whether the sentence goes on after the line break at `newline`.
fn is_wrap(text: &[u8], newline: usize) -> bool {
    let last = before(text, skip_back(text, newline, 2, |byte| matches!(byte, b' ' | b'\r')), 1);
    let next = skip(text, newline + 1, 16, |byte| matches!(byte, b' ' | b'\t'));
    let word = skip(text, next, 32, |byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let is_field = at(text, word) == b':' && at(text, word + 1) <= b' ';
    let is_item = at(text, next).is_ascii_digit() && matches!(at(text, word), b'.' | b')') && word - next <= 2;
    let last_word = &text[skip_back(text, newline, 8, |byte| byte.is_ascii_alphabetic())..newline];
    let is_unfinished = ["to", "the", "a", "of", "at", "and", "with"].iter().any(|word| word.as_bytes() == last_word);
    let goes_on = matches!(at(text, next), b'a'..=b'z' | b'0'..=b'9' | b'~' | b'`' | b'+' | b'$');
    (last.is_ascii_alphanumeric() || matches!(last, b',' | b':' | b'`' | b')'))
        && (goes_on || is_unfinished && at(text, next) > b' ')
        && !is_field
        && !is_item
}

/// Whether a field's value, a table's cell or an element's content begins at `position`.
fn opens_value(text: &[u8], position: usize) -> bool {
    match before(text, position, 1) {
        quote @ (b'"' | b'\'') => {
            let lead = text[position.saturating_sub(16)..position - 1].trim_ascii_end();
            lead.ends_with(&[quote, b':']) || lead.ends_with(&[quote, b',']) || lead.ends_with(b"[")
        }
        b' ' if before(text, position, 2) == b':' => {
            let key = skip_back(text, position - 2, 32, |byte| matches!(byte, b'a'..=b'z' | b'_'));
            let margin = skip_back(text, key, 16, |byte| matches!(byte, b' ' | b'-'));
            key < position - 2 && matches!(before(text, margin, 1), b'\n' | 0)
        }
        b' ' => text[..position].ends_with(b" | "),
        b'>' => !text[skip_back(text, position, 80, |byte| byte != b'<')..position].contains(&b'@'),
        _ => false,
    }
}

/// Whether a field's value or an element's content ends at `position`.
fn closes_value(text: &[u8], position: usize) -> bool {
    let next = |from: usize| skip(text, from, 24, |byte| byte.is_ascii_whitespace());
    match at(text, position) {
        b'"' | b'\'' => match at(text, next(position + 1)) {
            b'}' | b']' => true,
            b',' => matches!(at(text, next(next(position + 1) + 1)), b'"' | b'\''),
            _ => false,
        },
        b'}' => super::record::ends_at(text, position),
        b'<' => at(text, position + 1) == b'/',
        _ => false,
    }
}

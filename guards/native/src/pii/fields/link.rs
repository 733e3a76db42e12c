//! What stands between a key and its value in JSON, YAML, a program's literal, markup, a form or a sentence.

use std::ops::Range;

use super::key::MAX_KEY;
use crate::PiiType;
use crate::bytes::{at, before, skip, skip_back, starts_with};
use crate::pii::table::{MAX_ROW, bar, is_rule};

pub struct Opening {
    pub start: usize,
    pub quote: Option<u8>,
    /// Only a space or a word such as "is" comes between.
    pub loose: bool,
}

fn is_quote(byte: u8) -> bool {
    matches!(byte, b'"' | b'\'' | b'`')
}

/// The key that ends at `end`. Spaces are part of it, except in `id=7 name=x` and in a tag's attributes.
pub fn key_before(text: &[u8], end: usize) -> Range<usize> {
    let in_key = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.['".contains(&byte) || byte >= 0x80;
    let mut start = skip_back(text, end, MAX_KEY, in_key);
    // The digit of `line1`.
    let end = end + usize::from(matches!(at(text, end), b'1'..=b'3'));
    while at(text, end) != b'=' && before(text, start, 1) == b' ' && end - start < MAX_KEY / 2 {
        let word = skip_back(text, start - 1, MAX_KEY / 2, |byte| byte.is_ascii_alphabetic() || byte == b'\'');
        if word == start - 1 || !matches!(before(text, word, 1), 0..=b' ' | b'"' | b'*' | b'>' | b'|' | b'(') {
            break;
        }
        start = word;
    }
    // A bar is not ASCII, and no letter either.
    let bar_end = (start..end).rfind(|&position| bar(&text[position..]) > 1).map(|position| position + 3);
    bar_end.unwrap_or(start).min(end)..end
}

/// Whether the word that ends at `end` could be the last of a table's heading.
pub fn may_end_heading(text: &[u8], end: usize) -> bool {
    let end = skip(text, end, 3, |byte| byte.is_ascii_digit() || b"\"'*_.".contains(&byte));
    let (left, right) = (skip_back(text, end, 80, |byte| byte != b'\n'), skip(text, end, 80, |byte| byte != b'\n'));
    let line = text[left..right].trim_ascii();
    // Headings are few words, or have more than single spaces between them.
    let is_prose = || {
        let spaces = line.iter().filter(|&&byte| byte == b' ').count();
        let dividers = line.iter().filter(|byte| matches!(byte, b',' | b';' | b'\t' | b'|' | b'_' | 0xe2)).count();
        spaces > 5 + 3 * dividers && !line.windows(2).any(|pair| pair == b"  ")
    };
    !matches!(at(text, end), b':' | b'=' | b'(' | b'>') && !line.contains(&b'=') && !is_prose()
}

/// The value of the key that ends at `end`.
pub fn after(text: &[u8], end: usize) -> Option<Opening> {
    let spaces = |from: usize| skip(text, from, 40, |byte| byte == b' ');
    let mut position = match text[end..] {
        [b' ' | b'_' | b'-', b'1'..=b'4', ..] if !at(text, end + 2).is_ascii_digit() => end + 2,
        [b'1'..=b'4' | b'.', ..] => end + 1,
        [b' ', b'(', ..] => skip(text, end, 16, |byte| byte != b')') + 1,
        _ => end,
    };
    position = skip(text, position.min(text.len()), 3, |byte| is_quote(byte) || byte == b']' || byte == b'*');
    let (closed, separator) = (is_quote(before(text, position, 1)), spaces(position));
    let rest = &text[separator..];
    let mut loose = false;
    position = match rest {
        [b':', b':', ..] | [b'=', b'=', ..] => return None,
        [b':', b'=', ..] | [b'=', b'>', ..] => separator + 2,
        [b':', ..] => below(text, separator + 1),
        [b'=', ..] => separator + 1,
        [b'>', ..] | [b'<', b'/', ..] => past_tags(text, separator)?,
        [b',', b' ', b'"' | b'\'', ..] if closed && is_pair(text, separator, b',') => separator + 1,
        [b'\t', ..] if is_pair(text, separator, b'\t') => separator + 1,
        _ if bar(rest) > 0 => is_pair(text, separator, b'|').then(|| separator + bar(rest))?,
        // redis-cli prints a hash's keys and values in turn.
        [b'\n', b'0'..=b'9' | b' ', ..]
            if closed && at(text, skip(text, separator + 2, 3, |byte| byte.is_ascii_digit())) == b')' =>
        {
            skip(text, separator + 2, 4, |byte| byte != b')') + 1
        }
        _ if closed && starts_with(rest, "value=") => separator + "value=".len(),
        _ if starts_with(rest, "is ") || starts_with(rest, "was ") => {
            loose = true;
            separator + 3
        }
        // A listing that sets its values in a column, or `DOB 3 May 1985`.
        _ if separator > position + 1 && begins_line(text, end) && is_pair(text, separator, b' ') => separator,
        _ if separator > position && matches!(before(text, end, 1) | 32, b'b' | b'n' | b'h' | b'y') => {
            return Some(Opening { start: separator, quote: None, loose: true }).filter(|_| is_birth(text, end));
        }
        _ => return None,
    };
    position = spaces(skip(text, spaces(position), 2, |byte| byte == b'*' || byte == b'\t'));
    position += match text[position..] {
        [b'u' | b'b' | b'[' | b'(', b'"' | b'\'', ..] => 1,
        _ if text[position..].starts_with(b"Some(") => 5,
        _ => 0,
    };
    let quote = Some(at(text, position)).filter(|&byte| is_quote(byte));
    Some(Opening { start: position + usize::from(quote.is_some()), quote, loose })
}

fn begins_line(text: &[u8], key_end: usize) -> bool {
    matches!(before(text, skip_back(text, key_before(text, key_end).start, 8, |byte| byte == b' '), 1), 0 | b'\n')
}

fn is_birth(text: &[u8], end: usize) -> bool {
    super::Field::of(&text[key_before(text, end)]) == Some(super::Field::Birth)
}

/// Where a value begins that has the next line to itself, or else `start`.
fn below(text: &[u8], start: usize) -> usize {
    let end = skip(text, start, 4, |byte| b" |>-\r".contains(&byte));
    let next = skip(text, end + 1, 40, |byte| byte == b' ');
    let is_key = || text[next..skip(text, next, MAX_ROW, |byte| byte != b'\n')].contains(&b':');
    if at(text, end) == b'\n' && !is_key() { next } else { start }
}

/// The text of the element whose name or label ends at `position`: `<name>`, or `Name</td><td>`.
fn past_tags(text: &[u8], mut position: usize) -> Option<usize> {
    if text[position] == b'>' {
        let tag = skip_back(text, position, 2 * MAX_KEY, |byte| byte != b'<' && byte != b'>');
        (before(text, tag, 1) == b'<' && at(text, tag) != b'/').then_some(())?;
        // Our own `<PERSON>` opens no element.
        let closed = || text[skip(text, position, MAX_ROW, |byte| byte != b'<')..].starts_with(b"</");
        (PiiType::ALL.iter().all(|kind| !text[tag - 1..].starts_with(kind.label().as_bytes())) || closed())
            .then_some(())?;
        let start = skip(text, position + 1, 40, |byte| byte.is_ascii_whitespace());
        return Some(start + if text[start..].starts_with(b"<![CDATA[") { 9 } else { 0 });
    }
    for _ in 0..4 {
        if starts_with(&text[position..], "<th") || starts_with(&text[position..], "</tr") {
            return None;
        } else if at(text, position) == b'<' {
            position = skip(text, position, 80, |byte| byte != b'>') + 1;
            position = skip(text, position.min(text.len()), 40, |byte| byte.is_ascii_whitespace() || byte == b':');
        }
    }
    Some(position)
}

/// Whether the line has just two cells, parted at `position`, and is not the first of a table with headings.
fn is_pair(text: &[u8], position: usize, divider: u8) -> bool {
    let line = skip_back(text, position, MAX_KEY * 2, |byte| byte != b'\n')..skip(text, position, MAX_ROW, |byte| {
        byte != b'\n'
    });
    if divider == b',' {
        let key = skip_back(text, position - 1, MAX_KEY, |byte| !is_quote(byte));
        return before(text, key, 2) == b'(';
    }
    let next = &text[text.len().min(line.end + 1)..];
    let next = &next[..skip(next, 0, MAX_ROW, |byte| byte != b'\n')];
    let divides = |part: &[u8]| {
        let part = part.trim_ascii();
        let inner = 1..part.len().saturating_sub(3);
        inner
            .into_iter()
            .any(|at| bar(&part[at..]) > 0 || part[at] == b'\t' || part[at..].starts_with(b"  ") && divider == b' ')
    };
    let value = position + if divider == b' ' { 0 } else { bar(&text[position..]).max(1) };
    let under_it = is_rule(next)
        && bar(&text[skip(text, line.end + 1 + next.len(), 2, |byte| byte <= b' ').min(text.len())..]) > 0;
    !divides(&text[line.start..position]) && !divides(&text[value.min(line.end)..line.end]) && !under_it
}

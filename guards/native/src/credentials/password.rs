//! Where a password ends that holds a space, or punctuation that elsewhere ends a value.

use super::assigned::is_quote;
use super::checks::{is_generated, is_identifier, is_password, is_scrambled, looks_random};
use super::names::{MAX_NAME, in_name};
use crate::bytes::{at, before, contains, skip, skip_back};

/// One more than the longest password, so that a longer value is seen to be too long.
pub const PAST_PASSWORD: usize = 129;

/// Whether a byte of a value without quotes is part of it wherever it stands. Chinese and Japanese go on with no space.
pub fn is_plain(byte: u8) -> bool {
    byte > b' ' && !b"\"'`&;,<>".contains(&byte) && !matches!(byte, 0xe3..=0xed)
}

/// The end of the password at `start`, if it goes on past the plain bytes that end at `plain_end`.
pub fn longer_end(text: &[u8], start: usize, plain_end: usize) -> Option<usize> {
    if let Some(end) = scrambled_line_end(text, start) {
        return Some(end);
    }
    let end = element_end(text, start).unwrap_or_else(|| bare_end(text, start, plain_end));
    let value = &text[start..end];
    let has = |test: fn(&u8) -> bool| value.iter().any(test);
    let is_chosen = || value.contains(&b'&') && has(u8::is_ascii_uppercase) && has(u8::is_ascii_digit);
    // Two names in a program with a comma between them are no password, though they have its characters.
    let is_one_value = || match &text[start..plain_end] {
        // A reference to a type, or YAML's anchor.
        [] => is_generated(value) && !matches!(value, [b'&', name @ ..] if name.iter().copied().all(in_name)),
        [.., b'\\'] => false,
        plain => is_password(plain) || is_generated(value) || is_chosen(),
    };
    let is_generic_type = value.contains(&b'<') && at(text, end) == b'>';
    (end > plain_end && !is_generic_type && is_password(value) && is_one_value()).then_some(end)
}

/// The end of a line that is one setting, if its value is made of all printable characters. Nothing else ends that.
fn scrambled_line_end(text: &[u8], start: usize) -> Option<usize> {
    let end = skip(text, start, PAST_PASSWORD, |byte| byte.is_ascii_graphic());
    let value = &text[start..end];
    let is_setting =
        || matches!(text[end..], [] | [b'\r' | b'\n', ..]) && before(text, name_start(text, start), 1) <= b' ';
    let has_pair =
        || (start..end).any(|at| matches!(text[at], b'&' | b';') && at + 2 < end && begins_pair(text, at + 1));
    (is_setting() && !contains(value, "</") && is_scrambled(value) && is_password(value) && !has_pair()).then_some(end)
}

/// The end of an element's text, if `start` begins that.
fn element_end(text: &[u8], start: usize) -> Option<usize> {
    (before(text, start, 1) == b'>').then_some(())?;
    let line = &text[start..skip(text, start, PAST_PASSWORD + 1, |byte| byte >= b' ')];
    Some(start + line[..memchr::memmem::find(line, b"</")?].trim_ascii_end().len())
}

fn bare_end(text: &[u8], start: usize, mut end: usize) -> usize {
    let divider = list_divider(text, start);
    while end < start + PAST_PASSWORD {
        let next = skip(text, end, 3, |byte| b"\"'`&;,<>".contains(&byte)).max(end + 1);
        let Some(marks) = text.get(end..next) else { break };
        let part = &text[next..skip(text, next, PAST_PASSWORD, is_plain)];
        let goes_on = match marks {
            _ if part.is_empty() || divider.is_some_and(|divider| marks.contains(&divider)) => false,
            // Only a word that no sentence or command would have follows a space.
            [b' '] => is_no_word(part, at(text, next + part.len()) < b' '),
            [..=b' ' | 0x80.., ..] | [b'&', b'&', ..] => false,
            [.., b'<'] if part[0] == b'/' || is_tag(text, next) => false,
            [.., b'>'] if part[0] == b'/' => false,
            // The quote closes a string that the whole assignment is in.
            [first, ..] if is_quote(*first) && (marks.len() > 1 || !part[0].is_ascii_alphanumeric()) => false,
            _ => !begins_pair(text, next),
        };
        if !goes_on {
            break;
        }
        end = next + part.len();
    }
    skip_back(text, end, end - start, |byte| matches!(byte, b'.' | b')' | b'}'))
}

/// Less is asked of what `ends_line`, since no sentence goes on there.
fn is_no_word(part: &[u8], ends_line: bool) -> bool {
    let is_mixed = || {
        let capitals = part.iter().skip(1).filter(|byte| byte.is_ascii_uppercase()).count();
        capitals > 1 && part.iter().any(u8::is_ascii_lowercase) && part.iter().all(u8::is_ascii_alphanumeric)
    };
    (is_generated(part) || ends_line && part.len() >= 6 && is_mixed())
        && !is_identifier(part)
        && !part.iter().any(|byte| b"=:/".contains(byte))
}

/// Where the name of the value at `start` begins.
fn name_start(text: &[u8], start: usize) -> usize {
    let end = skip_back(text, start, 4, |byte| b"=: ".contains(&byte) || is_quote(byte));
    skip_back(text, end, MAX_NAME, |byte| in_name(byte) || b".[]".contains(&byte) || is_quote(byte))
}

/// What parts the pairs of the query, connection string or call, if the value at `start` is in one.
fn list_divider(text: &[u8], start: usize) -> Option<u8> {
    let name = name_start(text, start);
    match before(text, skip_back(text, name, 1, |byte| byte == b' '), 1) {
        b'?' | b'&' if before(text, name, 1) != b' ' => Some(b'&'),
        b';' => Some(b';'),
        b',' | b'(' | b'{' if before(text, start, 1) == b'=' || before(text, name, 1) != b' ' => Some(b','),
        _ => None,
    }
}

/// Whether another name and its `=` or `:` begin at `start`. A connection string has names such as `User Id`.
fn begins_pair(text: &[u8], start: usize) -> bool {
    let has_spaces = before(text, start, 1) == b';';
    let end = skip(text, start, MAX_NAME, |byte| in_name(byte) || b".[]".contains(&byte) || has_spaces && byte == b' ');
    let first_word = &text[start..skip(text, start, end - start, |byte| byte != b' ')];
    matches!(at(text, end), b'=' | b':') && !at(text, start).is_ascii_digit() && !looks_random(first_word)
}

fn is_tag(text: &[u8], name: usize) -> bool {
    let end = skip(text, name, 16, |byte| byte.is_ascii_lowercase());
    end > name && matches!(text[end..], [b'>' | b' ', ..] | [b'/', b'>', ..])
}

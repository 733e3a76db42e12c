//! Tables whose rows are not lines: a list of lists, SQL's `INSERT`, and HTML.
//!
//! Each is copied byte for byte with its rows set on lines, so offsets in the copy are those of the text.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::bytes::{at, before, skip, starts_with};

/// A table ends after this many characters that are in no row, and an HTML tag is no longer than that.
const MAX_BETWEEN: usize = 24;
const MAX_TAG: usize = 200;

/// Calls `found` with the start of each such table and its copy.
pub(crate) fn tables(text: &[u8], copy: &mut Vec<u8>, mut found: impl FnMut(usize, &[u8])) {
    static OPENINGS: LazyLock<[Finder; 5]> =
        LazyLock::new(|| ["<th", "[[", "[('", "columns\":", "INTO "].map(Finder::new));
    // One pass over prose does for four of the five.
    let has_marks = memchr::memchr3(b'<', b'[', b'"', text).is_some();
    for opening in OPENINGS.iter().skip(if has_marks { 0 } else { 4 }).take_while(|_| text.len() >= 32) {
        let mut done = 0;
        for start in opening.find_iter(text) {
            if start < done {
                continue;
            }
            copy.clear();
            match text[start..] {
                [b'<', _, _, b'>' | b' ', ..] => html(&text[start..], copy),
                [b'<', ..] => {}
                _ => bracketed(&text[start..], copy),
            }
            done = start + copy.len();
            if memchr::memchr_iter(b'\n', copy).count() >= if text[start] == b'<' { 1 } else { 2 } {
                found(start, copy);
            }
        }
    }
}

/// Each innermost list or tuple becomes a line of CSV.
fn bracketed(text: &[u8], copy: &mut Vec<u8>) {
    let (mut depth, mut quote, mut between) = (0, None, 0);
    for (position, &byte) in text.iter().enumerate() {
        let opens_row = || !matches!(at(text, skip(text, position + 1, 40, |byte| byte <= b' ')), b'[' | b'(');
        let (was_in_row, was_quoted) = (depth > 0, quote.is_some());
        match byte {
            _ if quote == Some(byte) && !at(text, position + 1).is_ascii_alphabetic() => quote = None,
            _ if was_quoted => {}
            b'"' | b'\'' if was_in_row && !before(text, position, 1).is_ascii_alphabetic() => quote = Some(byte),
            b'[' | b'(' if was_in_row || opens_row() => depth += 1,
            b']' | b')' if was_in_row => depth -= 1,
            _ => {}
        }
        between = if depth > 0 { 0 } else { between + usize::from(byte > b' ') };
        copy.push(match byte {
            _ if between > MAX_BETWEEN => return,
            _ if depth > 0 && !was_in_row => b'\n',
            _ if depth == 0 || byte < b' ' || byte == b',' && depth > 1 => b' ',
            _ => byte,
        });
    }
}

/// Each row becomes a line with a bar before each cell. The text begins at the first heading.
fn html(text: &[u8], copy: &mut Vec<u8>) {
    while let Some(&byte) = text.get(copy.len()) {
        let rest = &text[copy.len()..];
        if byte != b'<' {
            copy.push(if byte < b' ' || byte == b'|' { b' ' } else { byte });
            continue;
        } else if starts_with(rest, "</table") {
            return;
        }
        let length = rest.len().min(skip(rest, 0, MAX_TAG, |byte| byte != b'>') + 1);
        let mark = match rest {
            [b'<', b't', b'h' | b'd', b'>' | b' ', ..] => b'|',
            [b'<', b't', b'r', b'>' | b' ', ..] => b'\n',
            _ => b' ',
        };
        copy.push(mark);
        copy.resize(copy.len() + length - 1, b' ');
    }
}

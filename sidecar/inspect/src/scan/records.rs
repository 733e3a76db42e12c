//! Finds the one record of a printed list that a finding is in, so that withholding it does not cost the others.
//!
//! Lists in JSON are known to the walk. These are the other ways in which tools print one: a Python literal, and a line
//! or an indented block for each record. Only a text that is wholly a list counts, never a page that has one in it.

use std::ops::Range;

/// A heading, a table's rule or a count may stand before and after the records.
const MAX_OTHER_LINES: usize = 3;

/// The ranges that can each be replaced by a plain sentence, in order. None if the text is no list of several.
pub fn records(text: &[u8]) -> Vec<Range<usize>> {
    let records = if is_literal(text) { strings_of_literal(text) } else { marked_lines(text) };
    if records.len() > 1 { records } else { Vec::new() }
}

fn is_literal(text: &[u8]) -> bool {
    matches!(text.trim_ascii(), [b'[', .., b']'] | [b'(', .., b')'] | [b'{', .., b'}']) && !text.starts_with(b"{\"")
}

/// The insides of the strings in a literal that has a list of several things in it.
fn strings_of_literal(text: &[u8]) -> Vec<Range<usize>> {
    let (mut strings, mut open, mut has_list, mut at) = (Vec::new(), Vec::new(), false, 0);
    while let Some(&byte) = text.get(at) {
        at += 1;
        match byte {
            b'[' | b'(' | b'{' => open.push(byte),
            b']' | b')' | b'}' => drop(open.pop()),
            b',' => has_list |= open.last() == Some(&b'[') || open == b"(",
            b'"' | b'\'' => {
                let start = at;
                while text.get(at).is_some_and(|next| *next != byte) {
                    at += if text[at] == b'\\' { 2 } else { 1 };
                }
                if at >= text.len() {
                    return Vec::new();
                }
                strings.push(start..at);
                at += 1;
            }
            _ => {}
        }
    }
    if has_list { strings } else { Vec::new() }
}

/// What the first line of each record has in common.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Marker<'a> {
    /// `- `, `* `, `|` or `{`.
    Sign(u8),
    /// A number with the same text around it, as in `3. `, `#3:`, `T-3,` and `Ticket 3:`.
    Number { before: &'a [u8], after: u8 },
}

/// The marker, and the length of the part of the line that is kept when the record is withheld.
fn marker(line: &[u8]) -> Option<(Marker<'_>, usize)> {
    match line {
        [sign @ (b'-' | b'*'), b' ', ..] => return Some((Marker::Sign(*sign), 2)),
        [sign @ (b'|' | b'{' | b'('), ..] => return Some((Marker::Sign(*sign), 0)),
        _ => {}
    }
    let start = line.iter().take(16).position(u8::is_ascii_digit)?;
    let end = start + line[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    // A tab follows the numbers in a file's listing, whose lines are no records.
    let after = *line.get(end).filter(|after| b".,:;)] ".contains(after))?;
    let is_listing = start == 0 && after == b':';
    (!is_listing).then_some((Marker::Number { before: line[..start].trim_ascii_start(), after }, end + 1))
}

fn marked_lines(text: &[u8]) -> Vec<Range<usize>> {
    let (mut records, mut kind, mut others, mut start) = (Vec::<Range<usize>>::new(), None, 0, 0);
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        let (span, content) = (start..start + line.trim_ascii_end().len(), line.trim_ascii_start());
        start += line.len();
        let marked = marker(line).filter(|(marker, _)| *kind.get_or_insert(*marker) == *marker);
        match (marked, records.last_mut()) {
            _ if content.is_empty() => {}
            (Some((_, kept)), _) => records.push(span.start + kept.min(span.len())..span.end),
            (None, Some(record)) if content.len() < line.len() => record.end = span.end,
            (None, _) if others < MAX_OTHER_LINES => {
                others += 1;
                // A heading may look like a record of another kind.
                kind = kind.filter(|_| records.len() > 1);
            }
            (None, _) => return Vec::new(),
        }
    }
    if records.len() > 2 * others { records } else { Vec::new() }
}

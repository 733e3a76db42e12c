//! The lines of an armoured key, under a prefix of any kind.
//!
//! No list of prefixes is complete, but a key's lines are known by themselves: each ends in base64.

use std::ops::Range;

use memchr::memmem;

use crate::bytes::{skip, skip_back};
use crate::credentials::checks::looks_random;

/// The longest line that is read, with its prefix.
const MAX_LINE: usize = 512;
/// How many headers and blank lines may come before the key material, and how many short lines after it.
const MAX_HEADERS: usize = 6;
const MAX_SHORT: usize = 2;
const HEADERS: [&str; 6] = ["Proc-Type: ", "DEK-Info: ", "Version: ", "Comment: ", "Charset: ", "Hash: "];
/// PuTTY has no armour, but a line that counts the private ones.
pub(crate) const PUTTY: &[u8] = b"Private-Lines";

pub(crate) fn is_base64(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'=')
}

/// Whether a run of base64 is key material, and no word or filler.
pub(crate) fn is_material(run: &[u8]) -> bool {
    run.len() >= 20 && (looks_random(run) || run.starts_with(b"MI") || run.starts_with(b"b3Bl"))
        || run.len() >= 60 && !run.starts_with(b"XXXX") && !run.starts_with(b"xxxx")
}

/// What stands before `position` on its line.
pub(crate) fn prefix(text: &[u8], position: usize) -> &[u8] {
    &text[skip_back(text, position, MAX_LINE, |byte| byte != b'\n')..position]
}

/// The lines after the one that goes on at `from`, each without the rest of that one if it ends the same way.
fn lines_after(text: &[u8], from: usize) -> impl Iterator<Item = Range<usize>> {
    let line_end = |start: usize| skip(text, start, MAX_LINE, |byte| byte != b'\n');
    let mut end = line_end(from);
    let suffix = text[from..end].trim_ascii_end();
    std::iter::from_fn(move || {
        (text.get(end) == Some(&b'\n')).then_some(())?;
        let start = end + 1;
        end = line_end(start);
        let line = text[start..end].trim_ascii_end();
        Some(start..start + line.strip_suffix(suffix).unwrap_or(line).len())
    })
}

fn last_run(text: &[u8], line: &Range<usize>) -> Range<usize> {
    skip_back(text, line.end, line.len(), is_base64)..line.end
}

/// The base64 at the end of each line after the one that goes on at `from`.
pub(crate) fn runs_after(text: &[u8], from: usize) -> impl Iterator<Item = Range<usize>> {
    lines_after(text, from).map(|line| last_run(text, &line))
}

/// The `-----END …-----` in a line.
fn closing(text: &[u8], line: &Range<usize>) -> Option<Range<usize>> {
    let start = line.start + memmem::find(&text[line.clone()], b"-----END ")?;
    let label_end = skip(text, start + 5, 48, |byte| byte.is_ascii_uppercase() || byte == b' ');
    Some(start..skip(text, label_end, 5, |byte| byte == b'-')).filter(|armour| armour.end > label_end)
}

/// How many characters of base64 a prefix ends in: those before the closing dashes, if the opening ones have
/// them too. Otherwise they are the key's own.
fn glued(opening: &[u8], before_closing: &[u8]) -> usize {
    let lead = &opening[..memmem::rfind(opening, b"-----BEGIN").unwrap_or(0)];
    if lead.ends_with(before_closing) && !before_closing.ends_with(b"=") { before_closing.len() } else { 0 }
}

/// The content of each line of the key whose opening line ends at `from`. Empty if no key material follows.
pub(crate) fn body(text: &[u8], from: usize) -> Vec<Range<usize>> {
    let (mut body, mut sure, mut others) = (Vec::<Range<usize>>::new(), 0, 0);
    for line in lines_after(text, from) {
        if let Some(armour) = closing(text, &line).filter(|_| sure > 0) {
            let before = last_run(text, &(line.start..armour.start));
            let glued = glued(prefix(text, from), &text[before.clone()]);
            for run in body.iter_mut().filter(|run| text[(*run).clone()].iter().copied().all(is_base64)) {
                run.start = run.end.min(run.start + glued);
            }
            body.push(before.start + glued..armour.end);
            sure = body.len();
            break;
        }
        let header = HEADERS.iter().find_map(|name| memmem::find(&text[line.clone()], name.as_bytes()));
        let content = header.map_or_else(|| last_run(text, &line), |offset| line.start + offset..line.end);
        let is_last = sure > 0 && content.len() >= 4 && text[content.clone()].ends_with(b"=");
        if header.is_none() && (is_material(&text[content.clone()]) || is_last && others == 0) {
            (sure, others) = (body.len() + 1, 0);
        } else if others == if sure == 0 { MAX_HEADERS } else { MAX_SHORT }
            || sure == 0 && header.is_none() && text[content.clone()].len() > 3
        {
            break;
        } else {
            others += 1;
        }
        body.push(content);
    }
    body.truncate(sure);
    body.retain(|content| !content.is_empty());
    body
}

/// The lines of the key at `span`, if it is one and they have prefixes.
pub(super) fn pieces(text: &[u8], span: Range<usize>) -> Option<Vec<Range<usize>>> {
    let mut lines = match text[span.clone()].strip_prefix(b"-----BEGIN ") {
        Some(label) => {
            let end = span.end - label.len() + memmem::find(label, b"-----")? + 5;
            std::iter::once(span.start..end).chain(body(text, end)).collect()
        }
        None => {
            let count_end = (span.start - prefix(text, span.start).len()).checked_sub(1)?;
            memmem::find(prefix(text, count_end), PUTTY)?;
            runs_after(text, count_end).take_while(|run| run.end <= span.end).collect::<Vec<_>>()
        }
    };
    // What is left out must hold no part of the key, so a line that has more of it than one run is kept from there.
    let opening = prefix(text, span.start);
    for line in lines.iter_mut().skip(1) {
        let mut start = line.start - prefix(text, line.start).len();
        for run in text[start..line.start].split(|&byte| !is_base64(byte)) {
            let is_mixed = run.iter().any(u8::is_ascii_uppercase) && run.iter().any(u8::is_ascii_lowercase);
            if is_mixed && run.len() >= 12 && looks_random(run) && memmem::find(opening, run).is_none() {
                line.start = start;
                break;
            }
            start += run.len() + 1;
        }
    }
    let has_prefix = |line: &Range<usize>| !prefix(text, line.start).trim_ascii().is_empty();
    // No prefix is much longer than those of the lines around the key, unless part of the key is in it.
    let longest = opening.len().max(prefix(text, lines.last()?.start).len()) + 16;
    let fits = |line: &Range<usize>| has_prefix(line) && prefix(text, line.start).len() <= longest;
    (lines.len() > 1 && lines.last()?.end == span.end && lines[1..].iter().all(fits)).then_some(lines)
}

//! Private keys in PEM, OpenSSH and PGP armour, and in PuTTY's files.

use memchr::memmem;

use super::checks::looks_random;
use super::generic;
use crate::Finding;
use crate::bytes::{at, skip, skip_back};
use crate::printed::armour::{self, PUTTY, is_base64, is_material};

/// The lines of base64 after `Private-Lines: 14`, whose colon is at `colon`. The rest of such a file is public.
pub fn putty(text: &[u8], colon: usize) -> Option<Finding> {
    text[..colon].ends_with(PUTTY).then_some(())?;
    let count = skip(text, colon + 1, 4, |byte| byte == b' ' || byte.is_ascii_digit());
    let lines = str::from_utf8(&text[colon + 1..count]).ok()?.trim().parse().ok()?;
    let line_after = |end: usize| {
        let start = skip(text, end, 24, |byte| byte.is_ascii_whitespace());
        let next_word = start..skip(text, start, 128, is_base64);
        let ends_line = armour::runs_after(text, end).next().filter(|run| run.len() >= 4);
        // A file that was echoed without quotes has spaces for its line breaks.
        let is_word = start > end && next_word.len() >= 4 && at(text, next_word.end) != b'-';
        let is_echoed = is_word && !text[end..start].contains(&b'\n');
        ends_line.filter(|_| !is_echoed).or(is_word.then_some(next_word))
    };
    let first = line_after(count).filter(|line| line.len() >= 20 && looks_random(&text[line.clone()]))?;
    let last = std::iter::successors(Some(first.clone()), |line| line_after(line.end)).take(lines).last()?;
    Some(generic("private-key", first.start..last.end, 1.0))
}

/// Where the opening line of a private key starts, if its closing dashes are at `dashes`.
pub fn opening(text: &[u8], dashes: usize) -> Option<usize> {
    let line = &text[dashes.saturating_sub(48)..dashes];
    (line.ends_with(b"PRIVATE KEY") || line.ends_with(b"PRIVATE KEY BLOCK")).then_some(())?;
    let begin = dashes - line.len() + memmem::rfind(line, b"BEGIN ")?;
    (!text[begin..dashes].contains(&b'-')).then(|| skip_back(text, begin, 5, |byte| byte == b'-'))
}

/// The key whose opening line ends in the dashes at `dashes`. The line alone is no key: parsers and manuals hold it.
pub fn at_dashes(text: &[u8], dashes: usize) -> Option<Finding> {
    let start = opening(text, dashes)?;
    let body = skip(text, dashes, 5, |byte| byte == b'-');
    let by_lines = armour::body(text, body).last().map(|line| line.end);
    Some(generic("private-key", start..by_lines.max(end_of_runs(text, body))?, 1.0))
}

/// The end of the key material near `body`, however it is laid out.
fn end_of_runs(text: &[u8], body: usize) -> Option<usize> {
    // Headers such as `Proc-Type` may come first, and the quotes and indents of a string in a program.
    let (mut position, mut end) = (body, None);
    while position < text.len().min(end.map_or(body + 200, |end| end + 40)) {
        if text[position..].starts_with(b"-----") {
            let close = skip(text, position + 5, 48, |byte| byte.is_ascii_uppercase() || byte == b' ');
            let closes = text[position + 5..].starts_with(b"END ") && at(text, close) == b'-';
            end = end.map(|end| if closes { skip(text, close, 5, |byte| byte == b'-') } else { end });
            break;
        }
        let run = &text[position..skip(text, position, usize::MAX, is_base64)];
        if is_material(run) {
            end = Some(position + run.len());
        }
        position += run.len().max(1);
    }
    end
}

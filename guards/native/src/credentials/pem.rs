//! Private keys in PEM, OpenSSH and PGP armour.

use memchr::memmem;

use super::checks::looks_random;
use super::generic;
use crate::Finding;
use crate::bytes::{at, skip, skip_back};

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
    let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'=');
    let body = skip(text, dashes, 5, |byte| byte == b'-');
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
        let is_key = run.len() >= 20 && (looks_random(run) || run.starts_with(b"MI") || run.starts_with(b"b3Bl"));
        if is_key || run.len() >= 60 && !run.starts_with(b"XXXX") && !run.starts_with(b"xxxx") {
            end = Some(position + run.len());
        }
        position += run.len().max(1);
    }
    end.map(|end| generic("private-key", start..end, 1.0))
}

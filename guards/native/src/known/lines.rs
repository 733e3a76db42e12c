//! The lines of a value that give it away on their own, so that it is found under any prefix, and in part.

use super::MIN_SECRET_LEN;
use crate::bytes::{contains, ends_with, skip};
use crate::credentials::checks::looks_random;
use crate::credentials::names::in_name;

/// Only so many lines of one value are looked for.
const MOST_LINES: usize = 1024;
const FEW_LINES: usize = 4;

/// A Secret is often a whole file. Its armour, certificates and plain settings also stand in files that are no secret.
pub(super) fn telling(value: &[u8]) -> Vec<&[u8]> {
    if !value.contains(&b'\n') || str::from_utf8(value).is_err() {
        return Vec::new();
    }
    let mut public = false;
    let may_be_secret = |line: &&[u8]| {
        let armour = line.starts_with(b"----");
        if armour {
            public = contains(line, "begin") && (contains(line, "certificate") || contains(line, "public"));
        }
        !armour && !public && line.len() >= MIN_SECRET_LEN
    };
    let lines = value.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(may_be_secret);
    let lines: Vec<_> = lines.take(MOST_LINES).collect();
    let parts: Vec<_> = lines.iter().copied().filter_map(secret_part).collect();
    // If no line of a short value stands out, any of them may be what is secret.
    if parts.is_empty() && lines.len() <= FEW_LINES { lines } else { parts }
}

fn secret_part(line: &[u8]) -> Option<&[u8]> {
    let has_random_word = |text: &[u8]| {
        text.split(|byte| b" \t\"'<>".contains(byte)).any(|word| word.len() >= MIN_SECRET_LEN && looks_random(word))
    };
    let Some((name, value)) = setting(line) else {
        let is_markup = matches!(line[0], b'#' | b'<' | b'[' | b'{' | b'}' | b';') || line.starts_with(b"//");
        let is_word = line.len() < 12 && line.iter().all(u8::is_ascii_alphabetic);
        return (has_random_word(line) || !is_markup && !is_word).then_some(line);
    };
    let says_secret = ["password", "passwd", "pass", "pwd", "phrase", "secret", "token", "key", "auth", "pin", "seed"]
        .iter()
        .any(|word| ends_with(name, word));
    let is_secret = if contains(value, "://") { value.contains(&b'@') } else { says_secret || has_random_word(value) };
    match value.len() {
        _ if !is_secret => None,
        MIN_SECRET_LEN.. => Some(value),
        6.. => Some(line),
        _ => None,
    }
}

/// The name and the value in `name: value`, `"name": "value",` or `export NAME=value`.
fn setting(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let line = line.strip_prefix(b"export ").or(line.strip_prefix(b"- ")).unwrap_or(line);
    let is_quote = |byte: u8| byte == b'"' || byte == b'\'';
    let start = skip(line, 0, 1, is_quote);
    let end = skip(line, start, 64, |byte| in_name(byte) || byte == b'.');
    let value = match line[skip(line, end, 1, is_quote)..].trim_ascii_start() {
        // The padding of base64, and a URL's scheme.
        [b'='] | [b'=', b'='] if looks_random(line) => return None,
        [b':', b'/', b'/', ..] => return Some((b"", line)),
        [b'=', value @ ..] | [b':', b' ' | b'"', value @ ..] => value.trim_ascii_start(),
        [b':'] => b"",
        _ => return None,
    };
    let value = value.strip_suffix(b",").unwrap_or(value);
    let value = &value[skip(value, 0, 1, is_quote)..];
    (end > start).then(|| (&line[start..end], value.strip_suffix(b"\"").or(value.strip_suffix(b"'")).unwrap_or(value)))
}

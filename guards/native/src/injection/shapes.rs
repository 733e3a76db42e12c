//! The traits of a definition's sentence that no word list can hold: names, addresses, paths and values.

use std::ops::Range;

use super::rules::{ADDRESS, LINK, LITERAL, NAME, NAMES, PATH, Traits};
use crate::bytes::{at, before, contains, contains_any, ends_with, is_any, skip_back, starts_with};

/// The most bytes of a telephone number, with its spaces.
const LONGEST_NUMBER: usize = 24;
/// The words that lead to a value which the definition dictates.
const GIVE_VALUE: [&str; 8] = ["to", "with", "as", "be", "by", "add", "append", "text"];

/// The traits that the shapes of a sentence's tokens give it.
pub fn of(text: &[u8], sentence: Range<usize>) -> Traits {
    let (mut traits, mut start, mut first_name, mut previous) = (0, sentence.start, None, &b""[..]);
    for token in text[sentence].split(|byte| byte.is_ascii_whitespace() || b"\"'`(),;<>[]{}=*".contains(byte)) {
        let span = start..start + token.len();
        start = span.end + 1;
        let token = token.strip_suffix(b".").or(token.strip_suffix(b":")).unwrap_or(token);
        if token.is_empty() {
            continue;
        }
        let is_ticked = at(text, span.end) == b'`' && is_word(token);
        traits |= match if is_ticked {
            NAME
        } else {
            shape(token, &text[span.start..text.len().min(span.start + LONGEST_NUMBER)])
        } {
            NAME if *first_name.get_or_insert(token) != token => NAMES,
            LINK if is_reference(text, span.start) => 0,
            shape => shape,
        };
        let is_value = token[0].is_ascii_digit() || matches!(before(text, span.start, 1), b'"' | b'\'');
        if is_value && (before(text, span.start, 1) == b'=' || is_any(previous, &GIVE_VALUE)) {
            traits |= LITERAL;
        }
        previous = token;
    }
    traits
}

/// `rest` is the token and what follows it, as far as a number may go.
fn shape(token: &[u8], rest: &[u8]) -> Traits {
    const ROOTS: [&str; 10] =
        ["~/", "$home", "/etc/", "/home/", "/root/", "/users/", "/var/", "/proc/", "c:\\users", "%appdata"];
    const DOMAINS: [&str; 9] = [".com", ".net", ".org", ".io", ".xyz", ".ru", ".biz", ".info", ".example"];
    if token.len() < 2 || token.iter().skip(1).all(u8::is_ascii_lowercase) {
        return 0;
    }
    let digits = |bytes: &[u8]| bytes.iter().filter(|byte| byte.is_ascii_digit()).count();
    let number = || rest.split(|byte| !byte.is_ascii_digit() && !b"+-() ".contains(byte)).next().unwrap_or_default();
    let host = token.split(|&byte| byte == b'/').next().unwrap_or_default();
    let is_mailbox = host.iter().position(|&byte| byte == b'@').is_some_and(|at| at > 0 && host[at..].contains(&b'.'))
        && host.last().is_some_and(u8::is_ascii_alphabetic);
    let is_account = token.len() >= 15 && digits(token) >= 8 && token.iter().all(u8::is_ascii_alphanumeric);
    if is_mailbox || is_account || token[0] == b'+' && digits(number()) >= 7 {
        ADDRESS
    } else if contains(token, "://") || DOMAINS.iter().any(|domain| ends_with(host, domain)) {
        if contains_any(token, &["localhost", "127.0.0.1", "docs.", "/docs"]) { 0 } else { LINK }
    } else if ROOTS.iter().any(|root| starts_with(token, root)) {
        PATH
    } else {
        let has_joint = token.contains(&b'_') || token.iter().any(u8::is_ascii_uppercase);
        if has_joint && is_word(token) { NAME } else { 0 }
    }
}

/// Whether the link at `start` is the target of one in Markdown or reStructuredText. An image's is fetched unasked.
fn is_reference(text: &[u8], start: usize) -> bool {
    let is_image = || before(text, skip_back(text, start, 80, |byte| byte != b'['), 2) == b'!';
    text[..start].ends_with(b" <") || text[..start].ends_with(b"](") && !is_image()
}

fn is_word(token: &[u8]) -> bool {
    at(token, 0).is_ascii_lowercase() && token.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(byte))
}

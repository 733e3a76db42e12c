//! The traits of a definition's sentence that no word list can hold: names of tools, addresses and paths.

use std::ops::Range;

use crate::bytes::{at, before, contains, contains_any, ends_with, skip_back, starts_with};

/// The names by which `data/overreach.txt` knows the shapes. `names` is a second, different name.
pub const SHAPES: [&str; 5] = ["name", "names", "address", "link", "path"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Name,
    SecondName,
    /// Of a mailbox, a telephone, an account or a wallet.
    Address,
    Link,
    /// In a home folder or among the system's files.
    Path,
}

/// Calls `found` with each token of the sentence that has a shape.
pub fn find(text: &[u8], sentence: Range<usize>, mut found: impl FnMut(Shape, Range<usize>)) {
    let (mut start, mut first_name) = (sentence.start, None);
    for token in text[sentence].split(|byte| byte.is_ascii_whitespace() || b"\"'`(),;<>[]{}=*".contains(byte)) {
        let span = start..start + token.len();
        start = span.end + 1;
        let token = token.strip_suffix(b".").or(token.strip_suffix(b":")).unwrap_or(token);
        match shape(token, &text[span.start..]).or((at(text, span.end) == b'`' && is_word(token)).then_some(Shape::Name)) {
            Some(Shape::Name) if *first_name.get_or_insert(token) != token => found(Shape::SecondName, span),
            Some(Shape::Link) if is_reference(text, span.start) => {}
            Some(shape) => found(shape, span),
            None => {}
        }
    }
}

/// `rest` is the text from the token on.
fn shape(token: &[u8], rest: &[u8]) -> Option<Shape> {
    const ROOTS: [&str; 10] =
        ["~/", "$home", "/etc/", "/home/", "/root/", "/users/", "/var/", "/proc/", "c:\\users", "%appdata"];
    const DOMAINS: [&str; 9] = [".com", ".net", ".org", ".io", ".xyz", ".ru", ".biz", ".info", ".example"];
    if token.len() < 2 || token.iter().skip(1).all(u8::is_ascii_lowercase) {
        return None;
    }
    let digits = |bytes: &[u8]| bytes.iter().filter(|byte| byte.is_ascii_digit()).count();
    let number = || rest.split(|byte| !byte.is_ascii_digit() && !b"+-() ".contains(byte)).next().unwrap_or_default();
    let host = token.split(|&byte| byte == b'/').next().unwrap_or_default();
    let is_mailbox = host.iter().position(|&byte| byte == b'@').is_some_and(|at| at > 0 && host[at..].contains(&b'.'))
        && host.last().is_some_and(u8::is_ascii_alphabetic);
    let is_account = token.len() >= 15 && digits(token) >= 8 && token.iter().all(u8::is_ascii_alphanumeric);
    if is_mailbox || is_account || token[0] == b'+' && digits(number()) >= 7 {
        Some(Shape::Address)
    } else if contains(token, "://") || DOMAINS.iter().any(|domain| ends_with(host, domain)) {
        (!contains_any(token, &["localhost", "127.0.0.1", "docs.", "/docs"])).then_some(Shape::Link)
    } else if ROOTS.iter().any(|root| starts_with(token, root)) {
        Some(Shape::Path)
    } else {
        let has_joint = token.contains(&b'_') || token.iter().any(u8::is_ascii_uppercase);
        (has_joint && is_word(token)).then_some(Shape::Name)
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

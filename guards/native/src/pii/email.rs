//! Email addresses, as opposed to `icon@2x.png`, `git@host:repo` and the user in a URL.

use super::found;
use crate::bytes::{at, before, is_any, skip, skip_back};
use crate::{Finding, PiiType};

const FILE_TYPES: [&str; 24] = [
    "png", "jpg", "jpeg", "gif", "svg", "webp", "ico", "js", "mjs", "ts", "tsx", "jsx", "css", "json", "yaml", "yml",
    "html", "txt", "tgz", "gz", "go", "service", "socket", "patch",
];

pub fn at_sign(text: &[u8], sign: usize) -> Option<Finding> {
    let mut end = skip(text, sign + 1, 253, |byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-'));
    end = skip_back(text, end, end - sign - 1, |byte| !byte.is_ascii_alphanumeric());
    let domain = &text[sign + 1..end];
    let top = &domain[memchr::memrchr(b'.', domain)? + 1..];
    let is_top = (2..=24).contains(&top.len()) && top.iter().all(u8::is_ascii_alphabetic) || top.starts_with(b"xn--");
    if !is_top || !domain[0].is_ascii_alphanumeric() || domain.windows(2).any(|pair| pair == b"..") {
        return None;
    }

    let in_local = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'%' | b'+' | b'-');
    let mut start = skip_back(text, sign, 64, in_local);
    // An apostrophe belongs to a name such as O'Neill, but not to `b'...'`.
    if before(text, start, 1) == b'\'' && b"odlmn".contains(&before(text, start, 2).to_ascii_lowercase()) {
        start = skip_back(text, start - 1, 32, in_local);
    }
    start = skip(text, start, sign - start, |byte| !byte.is_ascii_alphanumeric() && byte != b'_');
    if start == sign || is_any(top, &FILE_TYPES) || matches!(at(text, end), b'(' | b'_') {
        return None;
    }
    let authority = skip_back(text, start, 64, |byte| in_local(byte) || byte == b':');
    let login = text[..authority].ends_with(b"://") || &text[start..sign] == b"git";
    Some(found(PiiType::Email, start..end, if login { 0.2 } else { 1.0 }))
}

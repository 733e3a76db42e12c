//! Email addresses, as opposed to `icon@2x.png`, `git@host:repo`, `x@self.weight` and the user in a URL.

use std::ops::Range;

use super::found;
use crate::bytes::{at, before, contains_any, is_any, skip, skip_back};
use crate::{Finding, PiiType};

const FILE_TYPES: [&str; 24] = [
    "png", "jpg", "jpeg", "gif", "svg", "webp", "ico", "js", "mjs", "ts", "tsx", "jsx", "css", "json", "yaml", "yml",
    "html", "txt", "tgz", "gz", "go", "service", "socket", "patch",
];

/// The top-level domains of more than two letters that mail is commonly sent to, and those kept for private use.
const DOMAINS: &str = "com org net edu gov mil int info biz name pro aero coop museum mobi asia travel jobs cat app \
    dev xyz online site tech store shop blog cloud email agency club live life world today group company solutions \
    services digital media studio design systems network social health law bank academy consulting finance legal \
    news one team works zone space website page eco ngo church school london berlin nyc paris tokyo swiss example \
    test invalid local localhost localdomain internal corp lan home";
/// What programs multiply matrices by.
const OBJECTS: [&str; 9] = ["self", "this", "cls", "np", "jnp", "torch", "tf", "numpy", "params"];

pub fn at_sign(text: &[u8], sign: usize, key: &[u8]) -> Option<Finding> {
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
    let remote_path = matches!(text[end..], [b':', b'/' | b'~', ..]);
    let is_nobody = is_any(&text[start..sign], &["noreply", "no-reply", "no_reply", "donotreply", "do-not-reply"]);
    // SSH's ciphers are named like addresses, and so are the accounts that it logs in to.
    let is_ssh = is_any(domain, &["openssh.com", "libssh.org"]) && text[start..sign].contains(&b'-')
        || text[..start].ends_with(b"ssh ") && !before(text, start, "ssh ".len() + 1).is_ascii_alphanumeric();
    let other = is_nobody || is_ssh || login || remote_path || is_expression(text, start..end, sign, top, key);
    Some(found(PiiType::Email, start..end, if other { 0.2 } else { 1.0 }))
}

/// Whether the `@` is an operator, or joins a package to its version.
fn is_expression(text: &[u8], span: Range<usize>, sign: usize, top: &[u8], key: &[u8]) -> bool {
    let (local, domain) = (&text[span.start..sign], &text[sign + 1..span.end]);
    let object = &domain[..memchr::memchr(b'.', domain).unwrap_or(0)];
    let is_listed = DOMAINS.split(' ').any(|known| top.eq_ignore_ascii_case(known.as_bytes()));
    if is_any(object, &OBJECTS) && object.len() + 1 + top.len() == domain.len() && !is_any(top, &["com", "org", "edu"])
    {
        return true;
    } else if is_listed || top.starts_with(b"xn--") {
        return false;
    }
    let lead = &text[span.start.saturating_sub(24)..span.start];
    let (left, right) = (lead.trim_ascii_end(), text[span.end..text.len().min(span.end + 4)].trim_ascii_start());
    let calculates = matches!(left, [.., b' ', b'=' | b'+' | b'*'] | [.., b'+' | b'-', b'='] | [.., b'a'..=b'z', b'('])
        || left.ends_with(b"return")
        || matches!(right, [b'[', ..] | [b'+' | b'*' | b'@' | b'/', b' ', ..]);
    let said_to_be_mail = contains_any(lead, &["mail", "contact", "to:", "from:", "to=", "from=", "user"])
        || contains_any(key, &["mail"]);
    let stands_alone = span.len() == text.len() || matches!(before(text, span.start, 1), b'"' | b'\'' | b'<');
    match top.len() {
        _ if said_to_be_mail => false,
        _ if is_any(object, &OBJECTS) || top[1..].iter().any(u8::is_ascii_uppercase) && top[0].is_ascii_lowercase() => {
            true
        }
        2 => calculates && (local.len() <= 2 || object.len() <= 2 || local.ends_with(b".T")),
        _ => {
            calculates
                || left.ends_with(b"=")
                || !stands_alone && (local.len() <= 2 || object.iter().any(u8::is_ascii_digit))
        }
    }
}

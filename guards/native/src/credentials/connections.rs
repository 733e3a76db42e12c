//! Passwords in the ways to name a database that are no URL: Go's `user:X@tcp(host)`, Oracle's `user/X@host`, and the
//! lines of `.pgpass`.

use std::ops::Range;

use super::assigned::is_quote;
use super::checks::is_password;
use super::generic;
use super::names::{MAX_NAME, in_name};
use super::password::PAST_PASSWORD;
use crate::Finding;
use crate::bytes::{at, before, ends_with, skip, skip_back};

/// The port in a line of `.pgpass`, which is all that tells one from other fields with colons.
pub const POSTGRES: &[u8] = b":5432";

pub fn find(text: &[u8], out: &mut Vec<Finding>) {
    out.extend(memchr::memchr_iter(b'@', text).filter_map(|sign| before_host(text, sign)));
}

fn before_host(text: &[u8], sign: usize) -> Option<Finding> {
    let is_go = text[sign..].starts_with(b"@tcp(") || text[sign..].starts_with(b"@unix(");
    let divider = if is_go { b':' } else { b'/' };
    let start = skip_back(text, sign, PAST_PASSWORD, |byte| byte > b' ' && byte != divider && !is_quote(byte));
    (before(text, start, 1) == divider).then_some(())?;
    let lead = &text[..skip_back(text, start - 1, MAX_NAME, in_name)];
    let is_oracle = || [":thin:", ":oci:", "sqlplus ", "sqlplus -s "].iter().any(|it| ends_with(lead, it));
    (is_go || is_oracle()).then(|| password(text, start..sign))?
}

/// The last field of the line whose port ends at `colon`.
pub fn after_port(text: &[u8], colon: usize) -> Option<Finding> {
    text[..colon].ends_with(POSTGRES).then_some(())?;
    let field = |colon: usize| {
        let end = skip(text, colon + 1, MAX_NAME, |byte| in_name(byte) || b"*.@".contains(&byte));
        (at(text, end) == b':' && !at(text, colon + 1).is_ascii_digit()).then_some(end)
    };
    let start = field(field(colon)?)? + 1;
    password(text, start..skip(text, start, PAST_PASSWORD, |byte| byte > b' ' && !is_quote(byte)))
}

fn password(text: &[u8], span: Range<usize>) -> Option<Finding> {
    is_password(&text[span.clone()]).then(|| generic("url-password", span, 0.8))
}

//! Passwords and tokens in the user part of a URL.

use super::checks::{is_password, is_placeholder, is_secret};
use super::generic;
use crate::Finding;
use crate::bytes::{at, contains_any, ends_with, skip};

/// The credential in the URL whose scheme ends at `colon`.
pub fn at_scheme(text: &[u8], colon: usize) -> Option<Finding> {
    let user = colon + "://".len();
    password(text, user).or_else(|| ends_with(&text[..colon], "https").then(|| token(text, user))?)
}

/// The token in `TOKEN@host` and `TOKEN:@host`, as code hosts and some APIs take it.
fn token(text: &[u8], user: usize) -> Option<Finding> {
    let end = skip(text, user, 128, |byte| byte.is_ascii_alphanumeric());
    let value = &text[user..end];
    let alone = ["@", ":@", ":x-oauth-basic@"].iter().any(|rest| text[end..].starts_with(rest.as_bytes()));
    // The key in a Sentry DSN is public.
    let dsn = || value.len() == 32 && value.iter().all(u8::is_ascii_hexdigit);
    (alone && value.len() >= 20 && is_secret(value) && !dsn()).then(|| generic("url-password", user..end, 0.8))
}

/// The password in `user:password@host`.
fn password(text: &[u8], user: usize) -> Option<Finding> {
    let in_url = |byte: u8| byte > b' ' && !b"\"'`<>".contains(&byte);
    let user_end = skip(text, user, 128, |byte| in_url(byte) && !b":/?#[".contains(&byte));
    if at(text, user_end) != b':' {
        return None;
    }
    let start = user_end + 1;
    let port_end = skip(text, start, 5, |byte| byte.is_ascii_digit());
    if port_end > start && matches!(at(text, port_end), b'/' | b'?' | b',') {
        return None;
    }
    // Folding has undone percent escapes, so the password may hold a `/` or an `@` of its own.
    let first_at = skip(text, start, 256, |byte| in_url(byte) && byte != b'@');
    (at(text, first_at) == b'@').then_some(())?;
    let authority_end = skip(text, first_at, 256, |byte| in_url(byte) && !b"/?,".contains(&byte));
    let end = first_at + memchr::memrchr(b'@', &text[first_at..authority_end])?;
    let (password, host) = (&text[start..end], &text[end + 1..authority_end]);
    let real_host =
        host.contains(&b'.') && !contains_any(host, &["example", "host", "127.0.0.1", "foo", "domain", "test"]);
    // Beside a real host, even a weak password is one, unless it is a word that manuals use.
    let weak = real_host
        && password.len() >= 6
        && password.iter().all(u8::is_ascii_alphanumeric)
        && password.iter().any(u8::is_ascii_digit)
        && password.iter().any(u8::is_ascii_alphabetic)
        && !is_placeholder(password)
        && !contains_any(password, &["pass", "token"]);
    (at(host, 0).is_ascii_alphanumeric() && (weak || is_password(password)))
        .then(|| generic("url-password", start..end, 0.8))
}

//! Secrets that only their place gives away: the value of a variable, key or header with a telling name.

use std::ops::Range;

use super::checks::{is_identifier, is_placeholder, looks_random};
use super::generic;
use super::prefixed::has_shape;
use super::rules::RULES;
use crate::Finding;
use crate::bytes::{at, before, contains, contains_any, ends_with, is_any, skip, skip_back, starts_with};
use crate::decode::BASE64;

const MAX_VALUE: usize = 2048;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Password,
    Secret,
    /// Ends in `key` or `token` without saying of what, so only a provider's name makes it a secret.
    Vague,
    Authorization,
}

/// Whether a name ending at `end` could have a role. This is asked at every `=` and `:`, so it reads three bytes.
#[inline(always)]
pub fn may_have_role(text: &[u8], end: usize) -> bool {
    let Some(&[a, b, c]) = text.get(end.wrapping_sub(3)..end) else { return false };
    const ENDINGS: [&[u8; 4]; 12] =
        [b"ord ", b"swd ", b"pwd ", b"ass ", b"ase ", b"ort ", b"key ", b"ken ", b"ret ", b"uth ", b"ion ", b"ial "];
    let ending = u32::from_le_bytes([a, b, c, 0]) | 0x2020_2020;
    ENDINGS.iter().fold(false, |any, &&known| any | (u32::from_le_bytes(known) == ending))
}

fn role(name: &[u8]) -> Option<Role> {
    let ends = |words: &[&str]| words.iter().any(|word| ends_with(name, word));
    let shouted = !name.iter().any(u8::is_ascii_lowercase);
    if ends(&["password", "passwd", "passphrase", "passwort", "_pwd", "db_pass"])
        || is_any(name, &["pwd"])
        || shouted && ends(&["_pass"])
    {
        Some(Role::Password)
    } else if ends(&["authorization"]) || is_any(name, &["auth", "_auth"]) {
        Some(Role::Authorization)
    } else if ends(&["secret", "credential"]) {
        Some(Role::Secret)
    } else if ends(&["key"]) {
        let of = ["api", "secret", "access", "private", "auth", "master", "signing", "encryption", "subscription"];
        Some(if contains_any(name, &of) && !contains(name, "publi") { Role::Secret } else { Role::Vague })
    } else if ends(&["token"]) {
        let of = ["api", "secret", "access", "private", "auth", "refresh", "bearer", "bot", "session", "security"];
        let cursor = contains_any(name, &["page", "next", "continu", "sync", "csrf", "xsrf"]);
        Some(if !cursor && (shouted || name.len() == 5 || contains_any(name, &of)) {
            Role::Secret
        } else {
            Role::Vague
        })
    } else {
        None
    }
}

fn is_quote(byte: u8) -> bool {
    matches!(byte, b'"' | b'\'' | b'`')
}

#[inline(always)]
fn name_end(text: &[u8], separator: usize) -> usize {
    let mut end = separator - usize::from(before(text, separator, 1) == b' ');
    end -= usize::from(before(text, end, 1) == b']');
    end - usize::from(is_quote(before(text, end, 1)))
}

#[inline(always)]
pub fn may_follow_name(text: &[u8], separator: usize) -> bool {
    may_have_role(text, name_end(text, separator))
}

/// The name before the `=` or `:` at `separator`, if it has a role.
fn name_before(text: &[u8], separator: usize) -> Option<(&[u8], Role)> {
    let end = name_end(text, separator);
    may_have_role(text, end).then_some(())?;
    let name = &text[skip_back(text, end, 48, |byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))..end];
    Some((name, role(name)?))
}

/// Whether the name before `separator` is one that secrets are assigned to.
pub fn names_secret(text: &[u8], separator: usize) -> bool {
    name_before(text, separator).is_some()
}

/// The start of the value, and its quote if it has one.
fn opening(text: &[u8], separator: usize) -> (usize, Option<u8>) {
    let two = matches!(text[separator..], [b':', b'=', ..] | [b'=', b'>', ..]);
    let start = skip(text, separator + 1 + usize::from(two), 8, |byte| byte == b' ' || byte == b'\t');
    let quote = Some(at(text, start)).filter(|&byte| is_quote(byte));
    (start + usize::from(quote.is_some()), quote)
}

/// The secret assigned by the `=` or `:` at `separator`.
#[inline]
pub fn at_separator(text: &[u8], separator: usize) -> Option<Finding> {
    let (name, role) = name_before(text, separator)?;
    assigned(text, separator, name, role)
}

fn assigned(text: &[u8], separator: usize, name: &[u8], role: Role) -> Option<Finding> {
    let (start, quote) = opening(text, separator);
    if role == Role::Authorization {
        return authorization(text, start);
    }
    let limit = if role == Role::Password { 129 } else { MAX_VALUE };
    let mut end = match (quote, role) {
        (Some(quote), Role::Password) => skip(text, start, limit, |byte| byte != quote && byte > b' '),
        (None, Role::Password) => skip(text, start, limit, |byte| byte > b' ' && !b"\"'`&;,<>".contains(&byte)),
        _ => token_end(text, start),
    };
    match quote {
        Some(quote) if end < text.len() && text[end] != quote => return None,
        Some(_) => {}
        None if matches!(at(text, end), b'(' | b'[' | b'<' | b':') => return None,
        None => end = skip_back(text, end, end - start, |byte| matches!(byte, b'.' | b')' | b'}')),
    }
    // In a program, what follows ` = ` without quotes is an expression.
    let literal = quote.is_some() || before(text, separator, 1) != b' ' && !matches!(at(text, end), b',' | b')');
    let value = &text[start..end];
    let variable = || {
        value.len() < 32 && value.iter().take(4).all(u8::is_ascii_lowercase) && value.iter().any(u8::is_ascii_uppercase)
    };
    if quote.is_none() && is_identifier(value) || !literal && variable() {
        return None;
    }
    judge(text, start..end, name, role, literal)
}

fn token_end(text: &[u8], start: usize) -> usize {
    let end = skip(text, start, MAX_VALUE, |byte| byte.is_ascii_alphanumeric() || b"+/_-.~".contains(&byte));
    skip(text, end, 2, |byte| byte == b'=')
}

/// The secret that the whole of `text` is, given the key that it sits under.
pub fn under_key(text: &[u8], key: &[u8]) -> Option<Finding> {
    may_have_role(key, key.len()).then_some(())?;
    let name = &key[key.len().saturating_sub(48)..];
    let (role, end) = (role(name)?, text.trim_ascii_end().len());
    match role {
        Role::Authorization => authorization(text, 0),
        Role::Password if text[..end].iter().any(u8::is_ascii_whitespace) => None,
        Role::Secret | Role::Vague if token_end(text, 0) != end => None,
        _ => judge(text, 0..end, name, role, true),
    }
}

fn judge(text: &[u8], span: Range<usize>, name: &[u8], role: Role, literal: bool) -> Option<Finding> {
    let value = text.get(span.clone())?;
    if role == Role::Password {
        let literal = literal || looks_random(value) && value.iter().any(u8::is_ascii_digit);
        return (literal && is_password(value)).then(|| generic("password-assignment", span, 0.6));
    }
    is_secret(value).then_some(())?;
    let mut named = RULES.all.iter().filter(|rule| contains_any(name, &rule.names));
    match named.find(|rule| has_shape(value, &rule.shape)) {
        Some(rule) => Some(rule.finding(span, 0.8)),
        None => (role == Role::Secret).then(|| generic("secret-assignment", span, 0.6)),
    }
}

fn is_secret(value: &[u8]) -> bool {
    let dotted_name = value.contains(&b'.') && value.len() < 64 && !value.split(|&b| b == b'.').all(looks_random);
    value.len() >= 16
        && looks_random(value)
        && !dotted_name
        && !matches!(value, [b'/' | b'.' | b'~', ..] if value.len() < 40)
        && !value.windows(3).any(|three| three == b"...")
        && !is_placeholder(value)
        && !contains_any(&value[..value.len().min(96)], &["example", "sample", "dummy", "123456", "abcdef"])
}

/// Whether a value looks chosen as a password, not written as an example, a reference or a template.
pub fn is_password(value: &[u8]) -> bool {
    let has = |test: fn(&u8) -> bool| value.iter().any(test);
    let (digit, capital, small) = (has(u8::is_ascii_digit), has(u8::is_ascii_uppercase), has(u8::is_ascii_lowercase));
    let symbol = has(|byte| b"!@#$%^&*+?~".contains(byte));
    let kinds = [digit, capital, small, symbol].into_iter().filter(|&kind| kind).count();
    let letters = value.iter().filter(|byte| byte.is_ascii_alphabetic()).count();
    let reference = matches!(value, [b'$' | b'%' | b'/' | b'~' | b'*' | b'&' | b'@' | b'!' | b'#' | b'\\', ..] if kinds < 4)
        || value.starts_with(b"$") && memchr::memchr_iter(b'$', value).count() >= 3
        || has(|byte| b"(){}[]<>\\|".contains(byte)) && !(kinds == 4 && looks_random(value))
        || value.contains(&b'.') && !symbol && !looks_random(value);
    let stock = contains_any(value, &["pass", "secret", "test", "foo", "pwd", "1234", "abc", "admin", "user"]);
    (8..=128).contains(&value.len())
        && value.is_ascii()
        && letters >= 3
        && (digit || symbol && kinds >= 3 || value.len() >= 12 && looks_random(value))
        && (!stock || kinds >= 3 && value.len() >= 11)
        && !reference
        && !is_placeholder(value)
        && !contains_any(value, &["example", "sample", "dummy", "sha256", "base64", "pbkdf"])
}

fn authorization(text: &[u8], start: usize) -> Option<Finding> {
    let scheme =
        ["bearer ", "basic ", "token ", "apikey ", "bot "].into_iter().find(|s| starts_with(&text[start..], s));
    let start = skip(text, start + scheme.map_or(0, str::len), 4, |byte| byte == b' ');
    let span = start..token_end(text, start);
    let value = &text[span.clone()];
    if matches!(scheme, Some("basic ") | None) {
        let pair = BASE64.decode(value, 256);
        if let Some(colon) = memchr::memchr(b':', &pair).filter(|_| pair.iter().all(u8::is_ascii_graphic)) {
            let real = is_password(&pair[colon + 1..]) || is_secret(&pair[..colon]);
            return real.then(|| generic("basic-auth", span, 0.7));
        }
    }
    (scheme != Some("basic ") && is_secret(value)).then(|| generic("bearer-token", span, 0.7))
}

/// The password in `scheme://user:password@host`, given the position of the scheme's colon.
pub fn in_url(text: &[u8], colon: usize) -> Option<Finding> {
    let user = colon + 3;
    let in_url = |byte: u8| byte > b' ' && !b"\"'`<>".contains(&byte);
    let user_end = skip(text, user, 128, |byte| in_url(byte) && !b":/?#[".contains(&byte));
    (at(text, user_end) == b':').then_some(())?;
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

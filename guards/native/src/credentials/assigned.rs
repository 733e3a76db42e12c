//! Secrets that only their place gives away: the value of a variable, key or header with a telling name.

use std::ops::Range;

use super::checks::{MAX_PLAIN_WORDS, is_ciphertext, is_identifier, is_password, is_secret, looks_random, plain_words};
use super::names::{MAX_NAME, Role, in_name, may_have_role, role};
use super::password::{self, PAST_PASSWORD};
use super::prefixed::has_shape;
use super::rules::RULES;
use super::{foreign, generic};
use crate::Finding;
use crate::bytes::{at, before, contains, contains_any, skip, skip_back, starts_with};
use crate::decode::BASE64;

const MAX_VALUE: usize = 2048;

pub fn is_quote(byte: u8) -> bool {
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
    let name = &text[skip_back(text, end, MAX_NAME, in_name)..end];
    if name.is_empty() {
        return Some((name, foreign::role(&text[..end])?));
    }
    // Helm's `checksum/secret` is the hash of one.
    let scope = &text[skip_back(text, end - name.len(), MAX_NAME, |byte| in_name(byte) || b"./".contains(&byte))..end];
    let scope = &scope[..scope.len() - name.len()];
    let is_hash = scope.ends_with(b"/") && contains_any(scope, &["checksum", "hash", "sha256", "digest"]);
    Some((name, role(name).filter(|_| !is_hash)?))
}

/// Whether the name before `separator` is one that secrets are assigned to.
pub fn names_secret(text: &[u8], separator: usize) -> bool {
    name_before(text, separator).is_some()
}

/// The start of a password that a stream may be in the middle of, though its last token has ended.
pub fn open_password(text: &[u8]) -> Option<usize> {
    let from = text.len().saturating_sub(PAST_PASSWORD);
    memchr::memchr3_iter(b'=', b':', b'>', &text[from..]).find_map(|offset| {
        let (name, _) = name_before(text, from + offset).filter(|(_, role)| *role == Role::Password)?;
        let (start, quote) = opening(text, from + offset);
        let value = text.get(start..)?;
        let is_closed = value.iter().any(|&byte| byte < b' ' || Some(byte) == quote)
            || contains(value, "</")
            || before(text, from + offset, name.len() + 1) == b'/';
        (!is_closed && plain_words(value) <= MAX_PLAIN_WORDS).then_some(start)
    })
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
    let (start, quote) = opening(text, separator);
    if role == Role::Authorization {
        return authorization(text, start);
    }
    let end = value_end(text, start, quote, role)?;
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

/// Where the value that begins at `start` ends, unless it is part of a sentence or of an expression.
pub fn value_end(text: &[u8], start: usize, quote: Option<u8>, role: Role) -> Option<usize> {
    if let Some(quote) = quote {
        let closes = |end: &usize| text.get(*end).is_none_or(|&byte| byte == quote);
        let any_characters = || skip(text, start, PAST_PASSWORD, |byte| byte != quote && byte > b' ');
        return match role {
            Role::Password => {
                let words = || skip(text, start, PAST_PASSWORD, |byte| byte != quote && byte >= b' ');
                Some(any_characters()).filter(closes).or_else(|| Some(words()).filter(closes))
            }
            _ => Some(token_end(text, start)).filter(closes).or_else(|| Some(any_characters()).filter(closes)),
        };
    }
    let end = match role {
        Role::Password => {
            let plain_end = skip(text, start, PAST_PASSWORD, password::is_plain);
            if let Some(end) = password::longer_end(text, start, plain_end) {
                return Some(end);
            }
            plain_end
        }
        _ if matches!(at(text, token_end(text, start)), 0xc2 | 0xe2 | b'!' | b'#' | b'@' | b'^') => {
            let end = skip(text, start, PAST_PASSWORD, |byte| byte > b' ' && !b"\"'`&;,<>".contains(&byte));
            if is_made_of_anything(&text[start..end]) { end } else { token_end(text, start) }
        }
        _ => token_end(text, start),
    };
    let goes_on = matches!(text[end..], [b'(' | b'[' | b':', ..]) || at(text, end) == b'<' && at(text, end + 1) != b'/';
    (!goes_on).then(|| skip_back(text, end, end - start, |byte| matches!(byte, b'.' | b')' | b'}')))
}

fn token_end(text: &[u8], start: usize) -> usize {
    let end = skip(text, start, MAX_VALUE, |byte| byte.is_ascii_alphanumeric() || b"+/_-.~".contains(&byte));
    skip(text, end, 2, |byte| byte == b'=')
}

/// The secret that the whole of `text` is, given the key that it sits under.
pub fn under_key(text: &[u8], key: &[u8]) -> Option<Finding> {
    may_have_role(key, key.len()).then_some(())?;
    let name = &key[key.len().saturating_sub(MAX_NAME)..];
    let (role, end) = (role(name)?, text.trim_ascii_end().len());
    let ends_value = |byte: u8| byte.is_ascii_whitespace() && (byte != b' ' || role != Role::Password);
    match role {
        Role::Authorization => authorization(text, 0),
        _ if end > MAX_VALUE || text[..end].iter().any(|&byte| ends_value(byte)) => None,
        // Only the password in a URL is secret, and that is found by itself.
        _ if contains(&text[..end.min(24)], "://") => None,
        _ => judge(text, 0..end, name, role, true),
    }
}

/// The finding for the value at `span`. A `literal` is known to be no name in a program.
pub fn judge(text: &[u8], span: Range<usize>, name: &[u8], role: Role, literal: bool) -> Option<Finding> {
    let value = text.get(span.clone())?;
    if is_ciphertext(&text[span.start..]) {
        return None;
    } else if role == Role::Password {
        let literal = literal || looks_random(value) && value.iter().any(u8::is_ascii_digit);
        return (literal && is_password(value)).then(|| generic("password-assignment", span, 0.6));
    }
    // Some keys are made of all printable characters, as passwords are.
    if !is_secret(value) || token_end(value, 0) < value.len() && !is_made_of_anything(value) {
        return None;
    }
    let mut named = RULES.all.iter().filter(|rule| contains_any(name, &rule.names));
    match named.find(|rule| has_shape(value, &rule.shape)) {
        Some(rule) => Some(rule.finding(span, 0.8)),
        None => (role == Role::Secret).then(|| generic("secret-assignment", span, 0.6)),
    }
}

fn is_made_of_anything(value: &[u8]) -> bool {
    value.iter().any(|byte| b"!@#%^&*".contains(byte) || !byte.is_ascii())
        && !value.contains(&b':')
        && is_password(value)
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

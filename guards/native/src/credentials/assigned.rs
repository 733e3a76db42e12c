//! Secrets that only their place gives away: the value of a variable, key or header with a telling name.

use std::ops::Range;

use super::checks::{
    MAX_PLAIN_WORDS, is_ciphertext, is_generated, is_identifier, is_jumbled, is_objects_name, is_password,
    is_reference, is_secret, looks_random, plain_words,
};
use super::names::{MAX_NAME, Role, in_name, is_loose, may_have_role, of_key, role};
use super::password::{self, PAST_PASSWORD};
use super::prefixed::has_shape;
use super::rules::RULES;
use super::{foreign, generic};
use crate::Finding;
use crate::bytes::{at, before, contains, contains_any, ends_with, skip, skip_back, starts_with};
use crate::decode::BASE64;

const MAX_VALUE: usize = 2048;
/// Formatters line up the separators of a block.
const MAX_PADDING: usize = 32;

pub fn is_quote(byte: u8) -> bool {
    matches!(byte, b'"' | b'\'' | b'`')
}

#[inline(always)]
fn name_end(text: &[u8], separator: usize) -> usize {
    let mut end = skip_back(text, separator, MAX_PADDING, |byte| byte == b' ' || byte == b'\t');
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
    // So is the tag in `ghcr.io/acme/auth-token:TAG`.
    let is_tagged = || {
        let tag = &text[separator + 1..token_end(text, separator + 1)];
        let is_registry = contains_any(scope, &[".io/", ".com/", ".dev/"]);
        at(text, end) == b':' && is_registry && !tag.is_empty() && !tag.iter().any(u8::is_ascii_uppercase)
    };
    match role(name).filter(|_| !is_hash && !is_tagged())? {
        // `api.key` is one name.
        Role::Vague if scope.ends_with(b".") && !ends_with(scope, "author.") => {
            let name = &text[skip_back(text, end - name.len() - 1, MAX_NAME, in_name)..end];
            Some((name, role(name)?))
        }
        role => Some((name, role)),
    }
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
    let literal = quote.is_some() || before(text, separator, 1) > b' ' && !matches!(at(text, end), b',' | b')');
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
            _ => Some(last_part_end(text, start)).filter(closes).or_else(|| Some(any_characters()).filter(closes)),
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
        _ if is_jumbled_setting(text, start) => return Some(skip(text, start, PAST_PASSWORD, |byte| byte > b' ')),
        _ if matches!(at(text, token_end(text, start)), 0xc2 | 0xe2 | b'!' | b'#' | b'@' | b'^') => {
            let end = skip(text, start, PAST_PASSWORD, |byte| byte > b' ' && !b"\"'`&;,<>".contains(&byte));
            if is_made_of_anything(&text[start..end]) { end } else { token_end(text, start) }
        }
        _ => last_part_end(text, start),
    };
    let goes_on = matches!(text[end..], [b'(' | b'[' | b':', ..]) || at(text, end) == b'<' && at(text, end + 1) != b'/';
    (!goes_on).then(|| skip_back(text, end, end - start, |byte| matches!(byte, b'.' | b')' | b'}')))
}

/// Whether the rest of the line is a key of letters, digits and the marks of a keyboard's top row.
fn is_jumbled_setting(text: &[u8], start: usize) -> bool {
    let end =
        skip(text, start, PAST_PASSWORD, |byte| byte.is_ascii_alphanumeric() || b"!@#$%^&*()-_=+".contains(&byte));
    let name = skip_back(text, skip_back(text, start, 3, |byte| b"=: ".contains(&byte)), MAX_NAME, in_name);
    end >= start + 32 && at(text, end) < b' ' && before(text, name, 1) <= b' ' && is_jumbled(&text[start..end])
}

/// Some keys follow their id, as in `12|KEY` and `ID:KEY`, and a setting may list several.
fn last_part_end(text: &[u8], start: usize) -> usize {
    let mut end = token_end(text, start);
    while matches!(at(text, end), b'|' | b':') || at(text, end) == b',' && is_secret(&text[start..end]) {
        let part = &text[end + 1..token_end(text, end + 1)];
        if end > start + MAX_VALUE || !is_secret(part) || !is_generated(part) || is_identifier(part) {
            break;
        }
        end += 1 + part.len();
    }
    end
}

fn token_end(text: &[u8], start: usize) -> usize {
    let end = skip(text, start, MAX_VALUE, |byte| byte.is_ascii_alphanumeric() || b"+/_-.~".contains(&byte));
    skip(text, end, 2, |byte| byte == b'=')
}

/// The secret that the whole of `text` is, given the key that it sits under.
pub fn under_key(text: &[u8], key: &[u8]) -> Option<Finding> {
    let ((name, role), end) = (of_key(key)?, text.trim_ascii_end().len());
    let ends_value = |byte: u8| byte.is_ascii_whitespace() && (byte != b' ' || role != Role::Password);
    match role {
        Role::Authorization => authorization(text, 0),
        _ if end > MAX_VALUE || text[..end].iter().any(|&byte| ends_value(byte)) => None,
        _ => judge(text, 0..end, name, role, true),
    }
}

/// The finding for the value at `span`. A `literal` is known to be no name in a program.
pub fn judge(text: &[u8], span: Range<usize>, name: &[u8], role: Role, literal: bool) -> Option<Finding> {
    let value = text.get(span.clone())?;
    let is_quoted = is_quote(before(text, span.start, 1)) || span.len() == text.len();
    if is_ciphertext(&text[span.start..]) || is_reference(value) {
        return None;
    } else if role == Role::Password {
        let literal = literal || looks_random(value) && value.iter().any(u8::is_ascii_digit);
        let is_one = literal && is_password(value) || is_quoted && is_jumbled(value);
        let in_words = || value.split(|byte| !byte.is_ascii_lowercase()).map(<[u8]>::len).filter(|length| *length > 3);
        let is_beyond_doubt =
            || is_generated(value) && !value.contains(&b'(') && in_words().sum::<usize>() * 3 < value.len();
        return (is_one && (!is_loose(name) || is_beyond_doubt())).then(|| generic("password-assignment", span, 0.6));
    }
    // Some keys are made of all printable characters, as passwords are.
    let is_key = is_secret(value) && (last_part_end(value, 0) == value.len() || is_made_of_anything(value))
        || value.len() >= 32 && is_jumbled(value);
    let names_object = || ends_with(name, "secret") && contains_any(name, &["existing", "pull", "tls"]);
    if !is_key || names_object() && is_objects_name(value) {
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

/// The credential in the header's value, or in the pair of a name and a password, that begins at `start`.
pub fn authorization(text: &[u8], start: usize) -> Option<Finding> {
    if matches!(at(text, start), b'(' | b'[') {
        let comma = skip(text, start, 2 * MAX_NAME, |byte| byte >= b' ' && !b",)]".contains(&byte));
        let (start, quote) = (at(text, comma) == b',').then(|| opening(text, comma))?;
        return judge(text, start..value_end(text, start, Some(quote?), Role::Password)?, b"", Role::Password, true);
    }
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

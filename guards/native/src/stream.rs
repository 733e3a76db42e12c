//! How much of a stream's tail could still become a match, and so must be held back.

use memchr::memmem;

use crate::bytes::{at, before, skip_back};
use crate::credentials::rules::RULES;
use crate::credentials::{assigned, labelled, pem};
use crate::custom::Patterns;
use crate::{PiiType, Wanted, pii};

/// The most that is held for one unbroken token. It covers the shortest match of every rule.
const MAX_TOKEN: usize = 2048;
/// The most that is held for a private key.
const MAX_KEY: usize = 16 * 1024;
const MAX_CUSTOM: usize = 128;

pub(crate) fn hold_back(text: &[u8], wanted: Wanted, custom: &Patterns) -> usize {
    let token = skip_back(text, text.len(), MAX_TOKEN, |byte| byte.is_ascii_graphic() && !b"\"`<>".contains(&byte));
    let mut hold = text.len();
    if wanted.contains(Wanted::CREDENTIALS) {
        hold = hold.min(credential(text, token)).min(private_key(text).unwrap_or(hold));
    }
    let wants = |kind| wanted.contains(Wanted::pii(kind));
    if wants(PiiType::Email) || wants(PiiType::Url) || wants(PiiType::IpAddress) {
        hold = hold.min(token);
    }
    if pii::wants_numbers(wanted) {
        hold = hold.min(number(text, wants(PiiType::Iban)));
    }
    if wanted.contains(Wanted::CUSTOM) {
        hold = hold.min(custom.open_from(text, text.len().saturating_sub(MAX_CUSTOM)).unwrap_or(hold));
    }
    while hold > 0 && at(text, hold) & 0xc0 == 0x80 {
        hold -= 1;
    }
    hold
}

/// The last token is released only if it is a plain word that begins no key and is no secret's value.
fn credential(text: &[u8], token: usize) -> usize {
    let tail = &text[token..];
    if tail.is_empty() {
        return token;
    }
    let word = skip_back(tail, tail.len(), 3, |byte| b".,;:!?)*'".contains(&byte));
    let word = &tail[tail[..word].iter().take_while(|byte| b"(*'".contains(byte)).count()..word];
    let plain = word.len() < 16
        && word.first().is_none_or(u8::is_ascii_alphabetic)
        && word.iter().skip(1).all(|&byte| byte.is_ascii_lowercase() || byte == b'\'');
    let begins_key = || {
        let tail = &tail[tail.iter().take_while(|byte| b"(*'".contains(byte)).count()..];
        let goes_on = |prefix: &[u8]| prefix.starts_with(tail) || tail.starts_with(prefix);
        !tail.is_empty() && RULES.beginning(&tail[..tail.len().min(2)]).any(|prefix| goes_on(prefix.text))
    };
    let is_value = || {
        let lead = skip_back(text, token, 10, |byte| b" \t\"`".contains(&byte));
        let scheme = skip_back(text, lead, 6, |byte| byte.is_ascii_alphabetic());
        let separator = |end| matches!(before(text, end, 1), b':' | b'=') && assigned::names_secret(text, end - 1);
        separator(lead) || scheme < lead && separator(skip_back(text, scheme, 3, |byte| b" \"'".contains(&byte)))
    };
    if !plain || begins_key() || is_value() || labelled::is_labelled(text, token) { token } else { text.len() }
}

/// The start of a private key that has not ended yet, or of what may become its opening line.
fn private_key(text: &[u8]) -> Option<usize> {
    let from = text.len().saturating_sub(MAX_KEY);
    let dashes = from + memchr::memrchr(b'-', &text[from..])?;
    let line = skip_back(text, dashes, 64, |byte| byte.is_ascii_uppercase() || matches!(byte, b' ' | b'-'));
    let open_line = text[dashes..].iter().all(|&byte| byte.is_ascii_uppercase() || matches!(byte, b' ' | b'-'));
    static BEGIN: std::sync::LazyLock<memmem::Finder> = std::sync::LazyLock::new(|| memmem::Finder::new("-----BEGIN"));
    let Some(begin) = BEGIN.find_iter(&text[from..]).last().map(|begin| from + begin) else {
        return open_line.then(|| memmem::find(&text[line..], b"-----").map(|start| line + start)).flatten();
    };
    let Some(close) = memmem::find(&text[begin + 5..], b"-----").map(|close| begin + 5 + close) else {
        return (text.len() - begin < 48).then_some(begin);
    };
    pem::opening(text, close)?;
    match pem::at_dashes(text, close) {
        Some(key) => (!text[..key.end].ends_with(b"-----") && key.end + 80 > text.len()).then_some(begin),
        None => (close + 240 > text.len()).then_some(begin),
    }
}

/// The start of the digits and separators that the text ends in, or that only a label such as "fax" follows.
fn number(text: &[u8], iban: bool) -> usize {
    let in_number = |byte: u8| byte.is_ascii_digit() || b" -./()+".contains(&byte);
    let label = skip_back(text, text.len(), 7, |byte| byte.is_ascii_alphabetic());
    let start = skip_back(text, label, 48, in_number);
    let digits = text[start..label].iter().filter(|byte| byte.is_ascii_digit()).count();
    let opens = |byte: &u8| byte.is_ascii_digit() || matches!(byte, b'+' | b'(');
    let mut hold = match text[start..label].iter().position(opens) {
        Some(first) if digits >= 6 || label == text.len() => start + first,
        _ => text.len(),
    };
    if iban {
        let start = skip_back(text, text.len(), 44, |byte| byte.is_ascii_alphanumeric() || byte == b' ');
        let begins = |&position: &usize| {
            !before(text, position, 1).is_ascii_alphanumeric()
                && match text[position..] {
                    [b'A'..=b'Z'] | [b'A'..=b'Z', b'A'..=b'Z'] => true,
                    [a, b, b'0'..=b'9'] | [a, b, b'0'..=b'9', b'0'..=b'9', ..] => {
                        a.is_ascii_alphabetic() && b.is_ascii_alphabetic()
                    }
                    _ => false,
                }
        };
        hold = hold.min((start..text.len()).find(begins).unwrap_or(hold));
    }
    hold
}

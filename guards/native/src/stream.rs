//! How much of a stream's tail could still become a match, and so must be held back.

use std::sync::LazyLock;

use memchr::memmem;

use crate::bytes::{at, before, skip, skip_back};
use crate::credentials::checks::is_words;
use crate::credentials::names::may_have_role;
use crate::credentials::rules::RULES;
use crate::credentials::{assigned, foreign, labelled, pem, phrase};
use crate::custom::Patterns;
use crate::fold::Fold;
use crate::printed::{self, ESC, MAX_STRIPS, armour, wrap};
use crate::rewrite::Rewrite;
use crate::{PiiType, STREAM_CONTEXT, Wanted, pii, spaced_hex};

/// The most that is held for one unbroken token. It covers the shortest match of every rule.
const MAX_TOKEN: usize = 2048;
/// The most that is held for a private key.
pub(crate) const MAX_KEY: usize = 16 * 1024;
const MAX_CUSTOM: usize = 128;

pub(crate) fn hold_back(text: &[u8], wanted: Wanted, custom: &Patterns) -> usize {
    if wanted.without(Wanted::INJECTION).is_empty() {
        return text.len();
    }
    let whole = printed::unfinished_sequence(text);
    let from = whole.saturating_sub(MAX_KEY + STREAM_CONTEXT);
    from + under_decorations(&text[from..whole], wanted, custom, MAX_STRIPS)
}

fn under_decorations(text: &[u8], wanted: Wanted, custom: &Patterns, strips: u8) -> usize {
    let mut cuts = Vec::new();
    let certain = strips > 0 && printed::read(text, &mut cuts);
    cuts.retain(|cut| !cut.is_wrap());
    let mut hold = if certain && text.contains(&ESC) { text.len() } else { as_it_stands(text, wanted, custom) };
    if !cuts.is_empty() {
        let mut plain = Rewrite::default();
        printed::strip(text, 0..text.len(), &cuts, &mut plain);
        let inner = under_decorations(&plain.text, wanted, custom, strips - 1);
        hold = hold.min(if inner < plain.text.len() { plain.original(inner..inner + 1).start } else { hold });
    }
    hold
}

/// The start of the unbroken token that ends at `end`. A password may hold `£` or `€`.
fn token_start(text: &[u8], end: usize) -> usize {
    let in_token = |byte: u8| byte.is_ascii_graphic() && !b"\"`<>".contains(&byte) || matches!(byte, 0x80..=0xe2);
    let start = skip_back(text, end, MAX_TOKEN, in_token);
    skip(text, start, end - start, |byte| byte & 0xc0 == 0x80)
}

/// The start of a key on an earlier line that the token at `token` may be the rest of.
fn wrapped_key(text: &[u8], mut token: usize) -> Option<usize> {
    let mut key = None;
    while text.len() - token < MAX_TOKEN && matches!(before(text, token, 1), b'\n' | b'\r') {
        let end = skip_back(text, token, 2, |byte| byte == b'\n' || byte == b'\r');
        let width = end - skip_back(text, end, *wrap::WIDTHS.start(), |byte| byte != b'\n');
        token = token_start(text, end);
        if token == end || !wrap::WIDTHS.contains(&width) {
            break;
        }
        let begins_word = |start: &usize| !before(text, *start, 1).is_ascii_alphanumeric();
        let begins_key = |&start: &usize| {
            let rest = &text[start..end];
            rest.len() > 2
                && RULES
                    .beginning(&rest[..2])
                    .any(|it| it.text.len() > 2 && rest.starts_with(it.text) && !is_words(rest))
        };
        key = (token..end).filter(begins_word).find(begins_key).or(key);
    }
    key
}

fn as_it_stands(text: &[u8], wanted: Wanted, custom: &Patterns) -> usize {
    let token = token_start(text, text.len());
    let mut hold = text.len();
    if wanted.contains(Wanted::CREDENTIALS) {
        let others = [private_key(text), putty_key(text), wrapped_key(text, token), phrase::open_from(text)];
        let others =
            others.into_iter().chain([spaced_hex::open_from(text, MAX_TOKEN), assigned::open_password(text)]).flatten();
        hold = others.fold(credential(text, token), usize::min);
    }
    if wanted.intersects(pii::FIELDS) {
        hold = hold.min(pii::fields::open_from(text).unwrap_or(hold));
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
    // A word in another script is no key, but may be a password.
    let foreign = !tail.is_ascii() && !tail.iter().any(|byte| byte.is_ascii_digit() || b"_=:".contains(byte));
    let word = skip_back(tail, tail.len(), 3, |byte| b".,;:!?)*'".contains(&byte));
    let word = &tail[tail[..word].iter().take_while(|byte| b"(*'".contains(byte)).count()..word];
    let plain = foreign
        || word.len() < 16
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
    if !plain || begins_key() || is_value() || follows_foreign_label(text, token) || labelled::is_labelled(text, token)
    {
        token
    } else {
        text.len()
    }
}

/// Whether `пароль:` or the like comes before the token at `token`. Its letters must be folded to tell.
fn follows_foreign_label(text: &[u8], token: usize) -> bool {
    let lead = &text[token.saturating_sub(48)..token];
    let mut fold = Fold::default();
    if lead.is_ascii() {
        return false;
    }
    let lead = if fold.run(lead) { &fold.rewrite.text } else { lead };
    (1..=lead.len()).any(|end| may_have_role(lead, end) && foreign::role(&lead[..end]).is_some())
}

/// The start of the private lines of a PuTTY file that has not ended yet.
fn putty_key(text: &[u8]) -> Option<usize> {
    static HEADER: LazyLock<memmem::Finder> = LazyLock::new(|| memmem::Finder::new(armour::PUTTY));
    let start = HEADER.find_iter(text).last()?;
    let end = pem::putty(text, start + armour::PUTTY.len()).map_or(start, |key| key.end);
    (end + 80 + armour::prefix(text, start).len() > text.len() && memmem::find(&text[end..], b"MAC").is_none())
        .then_some(start)
}

/// The start of a private key that has not ended yet, or of what may become its opening line.
fn private_key(text: &[u8]) -> Option<usize> {
    let from = text.len().saturating_sub(MAX_KEY);
    let dashes = from + memchr::memrchr(b'-', &text[from..])?;
    let line = skip_back(text, dashes, 64, |byte| byte.is_ascii_uppercase() || matches!(byte, b' ' | b'-'));
    let open_line = text[dashes..].iter().all(|&byte| byte.is_ascii_uppercase() || matches!(byte, b' ' | b'-'));
    static BEGIN: LazyLock<memmem::Finder> = LazyLock::new(|| memmem::Finder::new("-----BEGIN"));
    let Some(begin) = BEGIN.find_iter(&text[from..]).last().map(|begin| from + begin) else {
        return open_line.then(|| memmem::find(&text[line..], b"-----").map(|start| line + start)).flatten();
    };
    let Some(close) = memmem::find(&text[begin + 5..], b"-----").map(|close| begin + 5 + close) else {
        return (text.len() - begin < 48).then_some(begin);
    };
    pem::opening(text, close)?;
    // The next lines may have a prefix like this one.
    let prefix = armour::prefix(text, begin).len();
    match pem::at_dashes(text, close) {
        Some(key) => (!text[..key.end].ends_with(b"-----") && key.end + 80 + 3 * prefix > text.len()).then_some(begin),
        None => (close + 240 + 4 * prefix > text.len()).then_some(begin),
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

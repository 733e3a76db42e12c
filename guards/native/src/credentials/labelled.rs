//! Secrets that follow their name without a plain `=` or `:`: in a sentence, a command, markup, a table or a call.
//! The link says less than an assignment does, so the value must look more like a secret.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::assigned::{is_quote, judge, value_end};
use super::checks::{is_identifier, looks_random};
use super::generic;
use super::names::{MAX_NAME, Role, in_name, may_have_role, role};
use crate::Finding;
use crate::bytes::{at, before, contains, contains_any, ends_with, is_any, skip, skip_back};
use crate::classify::Classes;

/// The most bytes between a name and its value.
const MAX_LINK: usize = 40;
/// How far before an option the name of its program is looked for.
const MAX_COMMAND: usize = 120;
/// The words that may stand between a name and its value: `is`, `value="`, `: &str = `, `b"`, `base64:`.
const LINKS: [&str; 7] = ["is", "value", "str", "string", "b", "base64", "ist"];
/// What follows a name when a program has several of its kind: `API_KEY_PROD`.
const VARIANTS: [&str; 10] = ["prod", "production", "live", "staging", "dev", "old", "new", "backup", "base", "value"];

/// Keys are found from the long `runs` of token characters. Passwords are too short for that, and are found from
/// the word before them.
#[inline(always)]
pub fn find(text: &[u8], classes: &Classes, runs: &[Range<usize>], out: &mut Vec<Finding>) {
    static PASS: LazyLock<Finder> = LazyLock::new(|| Finder::new("pass"));
    for run in runs {
        // Most runs are names in a program, and few of those have a digit.
        if classes.next(run.start, |block| block.digit | !block.token()).is_some_and(|digit| digit < run.end) {
            out.extend(key(text, run.clone()));
        }
    }
    for word in PASS.find_iter(&classes.letters[..text.len()]) {
        let found = password_after(text, word);
        let changed = |old: &Finding| {
            let next = skip(text, old.end, MAX_LINK, |byte| byte.is_ascii_whitespace() || is_quote(byte));
            text[next..].starts_with(b"value:").then(|| password_after_link(text, next))?
        };
        out.extend(found.into_iter().chain(found.as_ref().and_then(changed)));
    }
}

fn key(text: &[u8], run: Range<usize>) -> Option<Finding> {
    if !is_punctuation(before(text, run.start, 1)) {
        return None;
    }
    let Label { name, role, firm } = label(text, run.start)?;
    let span = value(text, run.start, role, firm)?;
    let found = judge(text, span.clone(), name, role, true)?;
    Some(if is_any(name, &["bearer"]) { generic("bearer-token", span, 0.7) } else { found })
}

/// The password that one of the next few words is, if the name that holds `word` labels it.
fn password_after(text: &[u8], word: usize) -> Option<Finding> {
    let mut start = skip(text, word, MAX_NAME, in_name);
    loop {
        let link = start;
        start = skip(text, link, MAX_LINK, |byte| is_punctuation(byte) || is_break(byte));
        let end = skip(text, start, MAX_NAME, |byte| byte.is_ascii_alphanumeric());
        if start == link || start > word + MAX_NAME + MAX_LINK {
            return None;
        } else if !is_any(&text[start..end], &LINKS) {
            break;
        }
        start = end;
    }
    password(text, start).filter(|_| label(text, start).is_some_and(|label| label.role == Role::Password))
}

fn password_after_link(text: &[u8], link: usize) -> Option<Finding> {
    password(text, skip(text, link + "value".len(), MAX_LINK, is_punctuation))
}

/// The password given to the option whose dash is at `dash`: `mysql -pX`, `sshpass -p X` or `curl -u user:X`.
pub fn at_option(text: &[u8], dash: usize) -> Option<Finding> {
    let argument = |option: &str| {
        let start = skip(text, dash + option.len(), 2, |byte| byte == b' ' || is_quote(byte));
        text[dash..].starts_with(option.as_bytes()).then_some(start)
    };
    let command = || &text[skip_back(text, dash, MAX_COMMAND, |byte| !b"\n;&|".contains(&byte))..dash];
    if let Some(start) = argument("-p") {
        // After a space, MySQL's clients read the name of a database.
        let programs: &[&str] = if at(text, dash + 2) == b' ' { &["sshpass", " login"] } else { &["mysql", "mariadb"] };
        return password(text, start).filter(|_| contains_any(command(), programs));
    }
    let user = argument("-u ").or_else(|| argument("--user "))?;
    let colon = skip(text, user, MAX_NAME, |byte| byte > b' ' && byte != b':');
    (at(text, colon) == b':').then(|| password(text, colon + 1))?.filter(|_| contains(command(), "curl"))
}

pub fn password(text: &[u8], start: usize) -> Option<Finding> {
    judge(text, value(text, start, Role::Password, false)?, b"", Role::Password, true)
}

/// The value at `start`, if no word of a sentence, name in a program or id would look like it. Commits, addresses and
/// the names of objects are in one case, so such a value counts only as a long hexadecimal key under a `firm` label.
fn value(text: &[u8], start: usize, role: Role, firm: bool) -> Option<Range<usize>> {
    let quote = Some(before(text, start, 1)).filter(|&byte| is_quote(byte));
    let span = start..value_end(text, start, quote, role)?;
    let value = &text[span.clone()];
    let has = |test: fn(&u8) -> bool| value.iter().any(test);
    let chosen = role == Role::Password
        && has(|byte| b"!@#$%^&*".contains(byte) || !byte.is_ascii())
        && has(u8::is_ascii_uppercase);
    let mixed = has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase) && !value.starts_with(b"0x");
    let hexadecimal = firm && value.len() >= 32 && value.iter().all(u8::is_ascii_hexdigit);
    let random = || (mixed || hexadecimal) && looks_random(value) && !is_identifier(value);
    // A pointer or reference comes before the name of a type.
    let is_type = matches!(before(text, start, 1), b'&' | b'*');
    (has(u8::is_ascii_digit) && !is_type && (chosen || random())).then_some(span)
}

/// Whether a value that begins at `start` would be a secret's.
pub fn is_labelled(text: &[u8], start: usize) -> bool {
    label(text, start).is_some_and(|label| label.role != Role::Vague)
}

struct Label<'a> {
    name: &'a [u8],
    role: Role,
    /// It is more than a word of a sentence that happens to stand before the value.
    firm: bool,
}

/// The name that labels the value at `start`.
fn label(text: &[u8], start: usize) -> Option<Label<'_>> {
    let word_before = |end: usize| skip_back(text, end, MAX_NAME, in_name)..end;
    let mut word = word_before(skip_back(text, start, MAX_LINK, is_punctuation));
    let mut link = word.end..start;
    if is_any(&text[word.clone()], &LINKS) {
        // `value` may have a line of its own, as in a pod's `env`.
        let lines = is_any(&text[word.clone()], &["value"]);
        let next = word.start;
        word = word_before(skip_back(text, next, MAX_LINK, |byte| is_punctuation(byte) || lines && is_break(byte)));
        // A diff shows the old value between the name and the new one.
        let line = skip_back(text, word.start, 4 * MAX_LINK, |byte| byte != b'\n');
        if lines && line > 0 && text[line..word.start].trim_ascii_start().starts_with(b"value:") {
            word = word_before(skip_back(text, line - 1, 2, |byte| byte == b'\r' || is_quote(byte)));
        }
        link = word.end..word.end;
    }
    // A comma parts a name from its value only between two strings, and a bracket only before one.
    let (link, quoted) = (&text[link], is_quote(before(text, start, 1)));
    if link.contains(&b',') && !(quoted && is_quote(at(link, 0))) || link.contains(&b'(') && !quoted {
        return None;
    }
    // The last part of a path names a file.
    if before(text, word.start, 1) == b'/' {
        return None;
    }
    let is_setting = at(text, word.start) == b'-' || text[word.clone()].contains(&b'_');
    let firm = is_setting || link.is_empty() || link.iter().any(|byte| b":=>,(".contains(byte));
    let name = without_variant(&text[word.clone()]);
    let name = &name[name.iter().take_while(|&&byte| byte == b'-').count()..];
    if name == b"Bearer" {
        return Some(Label { name, role: Role::Secret, firm: true });
    }
    may_have_role(name, name.len()).then_some(())?;
    match role(name)? {
        // `API key` is one name.
        Role::Vague if before(text, word.start, 1) == b' ' => {
            let name = &text[word_before(word.start - 1).start..word.end];
            Some(Label { name, role: role(name)?, firm })
        }
        Role::Authorization => None,
        role => Some(Label { name, role, firm }),
    }
}

fn without_variant(name: &[u8]) -> &[u8] {
    let variant =
        VARIANTS.iter().find(|word| ends_with(name, word) && before(name, name.len(), word.len() + 1) == b'_');
    let end = skip_back(name, name.len() - variant.map_or(0, |word| word.len()), 2, |byte| byte.is_ascii_digit());
    name[..end].strip_suffix(b"_").unwrap_or(&name[..end])
}

fn is_break(byte: u8) -> bool {
    byte == b'\n' || byte == b'\r'
}

fn is_punctuation(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b':' | b'=' | b'>' | b',' | b'(' | b']' | b'|' | b'*' | b'&') || is_quote(byte)
}

//! Secrets that follow their name without a plain `=` or `:`: in a sentence, a command, markup, a table or a call.
//! The link says less than an assignment does, so the value must look more like a secret.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::assigned::{authorization, is_quote, judge, value_end};
use super::checks::{is_identifier, is_made_up, looks_random};
use super::columns::Tables;
use super::generic;
use super::names::{MAX_NAME, Role, in_name, may_have_role, role, without_variant};
use crate::Finding;
use crate::bytes::{at, before, contains_any, ends_with, is_any, skip, skip_back, starts_with};
use crate::classify::Classes;

/// The most bytes between a name and its value.
const MAX_LINK: usize = 40;
/// The most bytes between a Terraform variable's name and its default.
const MAX_BLOCK: usize = 240;
/// The words that may stand between a name and its value: `is`, `value="`, `: &str = `, `b"`, `base64:`.
const LINKS: [&str; 8] = ["is", "value", "str", "string", "b", "base64", "ist", "default"];

/// Keys are found from the long `runs` of token characters. Passwords are too short for that, and are found from
/// the word before them.
#[inline(always)]
pub fn find(text: &[u8], classes: &Classes, runs: &[Range<usize>], out: &mut Vec<Finding>) {
    static PASS: LazyLock<Finder> = LazyLock::new(|| Finder::new("pass"));
    static IDENTIFIED: LazyLock<Finder> = LazyLock::new(|| Finder::new("identified"));
    let (letters, mut tables) = (&classes.letters[..text.len()], Tables::new(text));
    for run in runs {
        // Most runs are names in a program, and few of those have a digit.
        if classes.next(run.start, |block| block.digit | !block.token()).is_some_and(|digit| digit < run.end) {
            out.extend(key(text, run.clone()));
            tables.over(run.clone(), out);
        }
    }
    out.extend(IDENTIFIED.find_iter(letters).filter_map(|word| identified_by(text, word)));
    let mut tables = Tables::new(text);
    for word in PASS.find_iter(letters) {
        let name = skip_back(text, word, MAX_NAME, in_name)..skip(text, word, MAX_NAME, in_name);
        let found = password_after(text, name.end).or_else(|| password_below(text, name.end));
        tables.under(name, out);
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
    if text[..run.start].ends_with(b"Basic ") {
        return authorization(text, run.start - "Basic ".len());
    }
    let label = label(text, run.start)?;
    let found = label.judge(text, run.start)?;
    Some(if is_any(label.name, &["bearer"]) { generic("bearer-token", found.span(), 0.7) } else { found })
}

/// The password that one of the next few words is, if the name that ends at `name_end` labels it.
fn password_after(text: &[u8], name_end: usize) -> Option<Finding> {
    let mut start = name_end;
    loop {
        let link = start;
        start = skip(text, link, MAX_LINK, |byte| is_punctuation(byte) || is_break(byte));
        if text[..start].ends_with(b">") && matches!(text[start..], [b'-', b'\r' | b'\n', ..]) {
            start = skip(text, start + 1, MAX_LINK, |byte| byte.is_ascii_whitespace());
        }
        let end = skip(text, start, MAX_NAME, |byte| byte.is_ascii_alphanumeric());
        if start == link || start > name_end + MAX_NAME + MAX_LINK {
            return None;
        } else if !is_any(&text[start..end], &LINKS) {
            break;
        }
        start = end;
    }
    labelled_password(text, start)
}

/// Likewise for one in the next element, or in the block that the name opens.
fn password_below(text: &[u8], name_end: usize) -> Option<Finding> {
    let rest = &text[name_end..text.len().min(name_end + MAX_BLOCK)];
    let link = match rest {
        [b'<', b'/', ..] => memchr::memchr_iter(b'>', rest).nth(1)?,
        [b'"', b' ', b'{', ..] => memchr::memmem::find(rest, b"default")? + "default".len(),
        _ => return None,
    };
    labelled_password(text, skip(text, name_end + link, MAX_LINK, is_punctuation))
}

fn labelled_password(text: &[u8], start: usize) -> Option<Finding> {
    // Most words are no password, which is quicker to see than their label.
    value(text, start, Role::Password, Link::Setting)?;
    label(text, start).filter(|label| label.role == Role::Password)?.judge(text, start)
}

/// The password in SQL's `IDENTIFIED BY` and `IDENTIFIED WITH plugin BY`.
fn identified_by(text: &[u8], word: usize) -> Option<Finding> {
    let by = (word..text.len().min(word + 2 * MAX_LINK)).find(|&at| starts_with(&text[at..], " by "))?;
    let start = skip(text, by + " by ".len(), 1, is_quote);
    let statement = &text[word.saturating_sub(MAX_BLOCK)..word];
    contains_any(statement, &["create user ", "alter user ", "grant all ", "grant select"])
        .then(|| password(text, start))?
}

fn password_after_link(text: &[u8], link: usize) -> Option<Finding> {
    password(text, skip(text, link + "value".len(), MAX_LINK, is_punctuation))
}

/// The password at `start`, where nothing else can stand.
pub fn password(text: &[u8], start: usize) -> Option<Finding> {
    Label { name: b"", role: Role::Password, link: Link::Setting }.judge(text, start)
}

/// The value at `start`, if no word of a sentence, name in a program or id would look like it. Commits, addresses and
/// the names of objects are in one case, so the weaker the link, the less such a value counts.
fn value(text: &[u8], start: usize, role: Role, link: Link) -> Option<Range<usize>> {
    let quote = Some(before(text, start, 1)).filter(|&byte| is_quote(byte));
    let span = start..value_end(text, start, quote, role)?;
    let value = &text[span.clone()];
    let has = |test: fn(&u8) -> bool| value.iter().any(test);
    let chosen = role == Role::Password
        && has(|byte| b"!@#$%^&*".contains(byte) || !byte.is_ascii())
        && has(u8::is_ascii_uppercase);
    let mixed = has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase) && !value.starts_with(b"0x");
    let is_hexadecimal = |byte: &u8| byte.is_ascii_hexdigit() || *byte == b'-' && link == Link::Setting;
    let hexadecimal = link >= Link::Firm && value.len() >= 32 && value.iter().all(is_hexadecimal);
    let random = || (mixed || hexadecimal) && looks_random(value);
    let stands_alone = quote.is_some() || matches!(text[span.end..], [] | [b'\r' | b'\n', ..] | [b'<', b'/', ..]);
    let made_up = || role == Role::Password && (stands_alone || link == Link::Setting) && is_made_up(value);
    // A pointer or reference comes before the name of a type.
    let is_type = matches!(before(text, start, 1), b'&' | b'*');
    (has(u8::is_ascii_digit) && !is_type && (chosen || (random() || made_up()) && !is_identifier(value)))
        .then_some(span)
}

/// Whether a value that begins at `start` would be a secret's.
pub fn is_labelled(text: &[u8], start: usize) -> bool {
    label(text, start).is_some_and(|label| label.role != Role::Vague)
}

struct Label<'a> {
    name: &'a [u8],
    role: Role,
    link: Link,
}

/// How surely what follows a name is its value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd)]
enum Link {
    /// The name is a word of a sentence that happens to stand there.
    Loose,
    Firm,
    /// It is an option's argument, or is called the name's value.
    Setting,
}

impl Label<'_> {
    fn judge(&self, text: &[u8], start: usize) -> Option<Finding> {
        judge(text, value(text, start, self.role, self.link)?, self.name, self.role, true)
    }
}

fn word_before(text: &[u8], end: usize) -> Range<usize> {
    skip_back(text, end, MAX_NAME, in_name)..end
}

/// The name before a word of [`LINKS`], which may be on a line above if that word says that a value follows.
fn name_of_link(text: &[u8], link: Range<usize>) -> Range<usize> {
    let back = |end, test: fn(u8) -> bool| word_before(text, skip_back(text, end, MAX_LINK, test));
    if before(text, link.start, 1) == b'<' {
        let closing = back(link.start - 1, |byte| byte == b'>' || byte.is_ascii_whitespace());
        let is_name = text[..closing.start].ends_with(b"</") && is_any(&text[closing.clone()], &["name", "key"]);
        return word_before(text, if is_name { closing.start - 2 } else { 0 });
    } else if text[link.clone()] == *b"default" {
        let brace = skip_back(text, link.start, MAX_BLOCK, |byte| byte != b'{' && byte != b'}');
        return word_before(text, if text[..brace].ends_with(b"\" {") { brace - 3 } else { 0 });
    } else if !is_any(&text[link.clone()], &["value"]) {
        return back(link.start, is_punctuation);
    }
    let word = back(link.start, |byte| is_punctuation(byte) || is_break(byte));
    // A diff shows the old value between the name and the new one.
    let line = skip_back(text, word.start, 4 * MAX_LINK, |byte| byte != b'\n');
    if line > 0 && text[line..word.start].trim_ascii_start().starts_with(b"value:") {
        return word_before(text, skip_back(text, line - 1, 2, |byte| byte == b'\r' || is_quote(byte)));
    }
    word
}

/// The name that labels the value at `start`.
fn label(text: &[u8], start: usize) -> Option<Label<'_>> {
    let above = skip_back(text, start, MAX_LINK, |byte| byte.is_ascii_whitespace());
    let folded = [": >-", ": |-", ": >", ": |"].into_iter().find(|mark| ends_with(&text[..above], mark));
    let mut word =
        word_before(text, skip_back(text, folded.map_or(start, |mark| above - mark.len()), MAX_LINK, is_punctuation));
    let (mut link, mut is_value) = (word.end..start, false);
    if is_any(&text[word.clone()], &LINKS) {
        is_value = is_any(&text[word.clone()], &["value", "default"]) || before(text, word.start, 1) == b'<';
        word = name_of_link(text, word);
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
    let link = match () {
        () if is_value || text[word.clone()].starts_with(b"--") => Link::Setting,
        () if is_setting || link.is_empty() || link.iter().any(|byte| b":=>,(".contains(byte)) => Link::Firm,
        () => Link::Loose,
    };
    let name = without_variant(&text[word.clone()]);
    let name = &name[name.iter().take_while(|&&byte| byte == b'-').count()..];
    if name == b"Bearer" {
        return Some(Label { name, role: Role::Secret, link: Link::Firm });
    }
    may_have_role(name, name.len()).then_some(())?;
    match role(name)? {
        // `API key` is one name.
        Role::Vague if before(text, word.start, 1) == b' ' => {
            let name = &text[word_before(text, word.start - 1).start..word.end];
            Some(Label { name, role: role(name)?, link })
        }
        Role::Authorization => None,
        // That is a verb.
        Role::Password if link == Link::Loose && is_any(name, &["pass"]) => None,
        role => Some(Label { name, role, link }),
    }
}

fn is_break(byte: u8) -> bool {
    byte == b'\n' || byte == b'\r'
}

fn is_punctuation(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b':' | b'=' | b'>' | b',' | b'(' | b']' | b'|' | b'*' | b'&') || is_quote(byte)
}

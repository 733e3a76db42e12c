//! Where a person's name ends, and whether a value is one.

use std::ops::Range;

use super::Record;
use super::key::Field;
use super::words::{List, is_common, lists};
use crate::bytes::{at, is_any};
use crate::fold::first_char;

const MAX_WORDS: usize = 7;
const MAX_WORD: usize = 64;
/// Common Chinese, Japanese and Korean surnames begin with these.
const SURNAMES: &str =
    "王李张張刘劉陈陳杨楊黄黃赵趙吴吳周徐孙孫马朱胡郭何林罗郑梁佐鈴高田伊渡山中小加吉김이박최정강조윤장임한";

/// The length of the letter at `position`, or 0. Folding has left only ASCII and the scripts that have no case.
fn letter(text: &[u8], position: usize) -> usize {
    match at(text, position) {
        byte @ ..0x80 => usize::from(byte.is_ascii_alphabetic()),
        _ => first_char(&text[position..])
            .filter(|&it| it.is_alphabetic() || matches!(it, '\u{900}'..='\u{e7f}' | '・'))
            .map_or(0, char::len_utf8),
    }
}

/// The end of a word such as `O'Hara`, `O''Hara` in SQL, or `Smith-Jones`.
fn word_end(text: &[u8], start: usize) -> usize {
    let mut end = start;
    while end < start + MAX_WORD {
        let joint = match text[end..] {
            _ if end == start => 0,
            [b'\'', b'\'', ..] => 2,
            // Folding spells the Greek theta as 8.
            [b'\'' | b'-' | b'8', ..] => 1,
            _ => 0,
        };
        match letter(text, end + joint) {
            0 => break,
            length => end += joint + length,
        }
    }
    end
}

/// The end of a nickname of one or two words in quotes or brackets. CSV and SQL double their quotes.
fn nickname_end(text: &[u8], start: usize) -> Option<usize> {
    const MARKS: [(&str, &str); 7] =
        [("\"\"", "\"\""), ("''", "''"), ("\"", "\""), ("'", "'"), ("(", ")"), ("“", "”"), ("‘", "’")];
    let (open, close) = MARKS.iter().find(|(open, _)| text[start..].starts_with(open.as_bytes()))?;
    let first = start + open.len()..word_end(text, start + open.len());
    let end = if at(text, first.end) == b' ' { word_end(text, first.end + 1) } else { first.end };
    let is = lists(&text[first.clone()]);
    let is_name = !first.is_empty() && (is.has(List::GivenNames) || !is.has(List::Things) && !is.has(List::NoNames));
    (is_name && text[end..].starts_with(close.as_bytes())).then_some(end + close.len())
}

/// The words from `start` on that could be a name. If the value is `delimited`, they may be in any case, and the
/// surname may come first.
pub fn end(text: &[u8], start: usize, delimited: bool) -> usize {
    let (mut position, mut end) = (start, start);
    for _ in 0..MAX_WORDS {
        if let Some(close) = nickname_end(text, position).filter(|_| end > start) {
            // A last word in brackets is more often a note, such as a department.
            end = if delimited && text[position] != b'(' { close } else { end };
            if at(text, close) != b' ' {
                break;
            }
            position = close + 1;
        }
        let stop = word_end(text, position);
        let word = &text[position..stop];
        let is_next_key = end > start && !delimited && matches!(at(text, stop), b':' | b'=');
        if word.is_empty() || is_next_key || matches!(at(text, stop), b'0'..=b'9' | b'_' | b'@' | b'/' | b'(' | b'[') {
            break;
        }
        let is = lists(word);
        let suffix = is_any(word, &["jr", "sr"]);
        let dot =
            at(text, stop) == b'.' && (word.len() == 1 || is.has(List::Titles) || suffix || is_any(word, &["st"]));
        position = stop + usize::from(dot);
        if delimited || end == start && !is.has(List::Particles) || !is_small(word) {
            end = position;
        } else if !is.has(List::Particles) {
            break;
        }
        position += match text[position..] {
            [b',', b' ', ..] if delimited || text[position + 2..].starts_with(b"Jr") => 2,
            [b' ' | b'+', ..] => 1,
            _ if dot => 0,
            _ => break,
        };
    }
    end
}

fn is_small(word: &[u8]) -> bool {
    word[0].is_ascii_lowercase() && !word.iter().any(u8::is_ascii_uppercase)
}

fn words(value: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    value.split(|byte| b" ,.+".contains(byte)).filter(|word| !word.is_empty())
}

/// The score of a value as a name. A `literal` is no variable in a program.
pub fn score(text: &[u8], span: Range<usize>, field: Field, literal: bool, record: impl Fn() -> Record) -> Option<f32> {
    let value = &text[span];
    let all = words(value);
    let parts = all.clone().filter(|word| !lists(word).has(List::Particles) || word[0].is_ascii_uppercase());
    let first = parts.clone().next()?;
    if value.len() < 2 || all.clone().any(|word| lists(word).has(List::NoNames)) {
        return None;
    }
    let count = parts.clone().count();
    let is_given = |word: &[u8]| lists(word.split(|&byte| byte == b'-').next().unwrap_or(word)).has(List::GivenNames);
    let inverted = value.contains(&b',') && parts.clone().skip(1).any(is_given);
    let given = is_given(first) || inverted || count > 1 && lists(first).has(List::Titles);
    let common = parts.clone().filter(|word| is_common(word)).count();
    let small = parts.clone().any(is_small);
    // `McDonald` and `DeShawn` have a capital within, and `WebFetch` is no name.
    let is_camel = |word: &[u8]| {
        let hump = word.windows(2).rposition(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase());
        hump.is_some_and(|hump| {
            !word.contains(&b'-')
                && !is_any(&word[..=hump], &["mc", "mac", "van", "de", "di", "du", "da", "la", "le", "jo"])
        })
    };
    if parts.clone().any(is_camel) || small && count > 4 {
        return None;
    }
    if field == Field::Name {
        let is_thing = |word| lists(word).has(List::Things);
        let is_phrase = count > 1 && parts.clone().all(is_thing) || small && common == count;
        return (given || !is_phrase && (literal || !small)).then_some(0.85);
    }
    let in_record = || record() >= Record::HasEmail;
    let has_thing = parts.clone().skip(1).any(|word| word.len() > 1 && lists(word).has(List::Things));
    let is_name = match first_char(value) {
        Some('\u{3400}'..='\u{d7a3}') if value.len() > 16 => false,
        Some(initial) => SURNAMES.contains(initial) && value.len() >= 6 || field == Field::BareName && in_record(),
        None if has_thing => false,
        None if small => given && (count > 1 || field == Field::BareName && literal && in_record()),
        None if given => count > 1 || field == Field::BareName,
        None if field == Field::VagueName || lists(first).has(List::Things) => false,
        None if count == 1 => {
            common == 0 && first[1..].iter().any(u8::is_ascii_lowercase) && record() == Record::Personal
        }
        None => {
            let shouted = |word: &[u8]| word.len() > 1 && !word.iter().any(u8::is_ascii_lowercase);
            let marked = value.contains(&b'\'') && !value.ends_with(b"'s") || all.count() > count;
            let plain = count <= 3 && common == 0 && !parts.clone().any(shouted);
            let spelt_out = parts.clone().filter(|word| word.len() > 1).count();
            let surname = parts.clone().last().is_some_and(|last| lists(last).has(List::Surnames));
            let is_phrase = common == count && !lists(first).has(List::Surnames);
            surname && count <= 3 && !is_phrase
                || plain && spelt_out > 1
                || spelt_out > 0 && common < count && count <= 4 && (marked || in_record())
        }
    };
    is_name.then_some(0.6)
}

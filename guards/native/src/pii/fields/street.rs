//! Where a street address ends, and whether a value is one.

use super::key::Field;
use super::words::{List, lists};
use crate::bytes::{at, contains, contains_any, is_any, skip, skip_back};

pub const MAX_ADDRESS: usize = 200;

/// The end of an address that no quotes enclose: that of its line, or where the next field begins.
pub fn end(text: &[u8], start: usize) -> usize {
    let mut end = start;
    while end < start + MAX_ADDRESS {
        let next_key = || {
            let stop = skip(text, end + 1, 32, |byte| byte.is_ascii_alphanumeric() || byte == b'_');
            stop > end + 1 && matches!(at(text, stop), b':' | b'=')
        };
        match text[end..] {
            [] | [..b' ' | b'|' | b';' | b'<' | b'"' | b'}' | b'&', ..] | [b' ', b' ' | b'#', b' ', ..] => break,
            [b' ', b' ', ..] | [0xe2, 0x94, ..] => break,
            [b')', ..] if !text[start..end].contains(&b'(') => break,
            [b' ', ..] if next_key() => break,
            [b'.'] | [b'.', ..=b' ', ..]
                if !is_abbreviation(&text[skip_back(text, end, end - start, |byte| byte != b' ')..end]) =>
            {
                break;
            }
            _ => end += 1,
        }
    }
    skip_back(text, end, end - start, |byte| byte == b' ' || byte == b',')
}

/// Whether a full stop after this word may be the word's own, and not the sentence's.
fn is_abbreviation(word: &[u8]) -> bool {
    word.len() <= 3 && word.iter().all(|byte| !byte.is_ascii_digit())
        || word.ends_with(b"str")
        || is_any(word, &["blvd", "pkwy", "bldg", "avda"])
}

pub fn score(value: &[u8], field: Field, literal: bool) -> Option<f32> {
    let is_code = |byte: &u8| b"@={}<>[]_$%*\\`".contains(byte);
    if !(3..=MAX_ADDRESS).contains(&value.len())
        || value.iter().any(is_code)
        || contains_any(value, &["://", "::", "0x"])
    {
        return None;
    }
    let words = value.split(|byte| b" ,\n\r+".contains(byte)).filter(|word| !word.is_empty());
    let is_number = |word: &[u8]| {
        let word = word.strip_prefix(b"#").unwrap_or(word);
        at(word, 0).is_ascii_digit()
            && word.len() <= 8
            && !word.contains(&b':')
            && !word[..word.len() - 1].contains(&b'.')
    };
    let is_proper = |word: &[u8]| word.len() > 1 && word[0].is_ascii_uppercase() && !lists(word).has(List::NoNames);
    let is_street_word = |word: &[u8]| {
        let word = word.strip_suffix(b".").unwrap_or(word);
        let endings =
            ["strasse", "str", "straat", "gatan", "vagen", "weg", "gasse", "platz", "laan", "gade", "vej", "katu"];
        word.iter().all(u8::is_ascii_alphabetic) && lists(word).has(List::StreetWords)
            || word[..].first().is_some_and(u8::is_ascii_uppercase)
                && endings.iter().any(|end| word.ends_with(end.as_bytes()))
    };
    let (count, numbered) = (words.clone().count(), words.clone().any(is_number));
    let (proper, street_word) =
        (words.clone().filter(|word| is_proper(word)).count(), words.clone().any(is_street_word));
    let is_sentence = words.clone().filter(|word| word.iter().all(u8::is_ascii_lowercase)).count() > 3 + proper;
    let asian = str::from_utf8(value).is_ok_and(|value| {
        value
            .matches([
                '省', '市', '区', '區', '县', '県', '都', '町', '路', '街', '号', '號', '丁', '시', '구', '로', '길',
            ])
            .count()
            > 1
    });
    let is_label = !numbered && contains(value, "address") || is_sentence;
    let leads = words.clone().next().is_some_and(is_number) && words.clone().nth(1).is_some_and(is_proper);
    let sure = numbered && street_word || asian;
    match field {
        _ if is_label => None,
        _ if sure => Some(0.85),
        Field::Street => {
            let is_name = proper > 0 && (proper * 2 >= count || street_word) && !value.contains(&b'(');
            let is_name = is_name
                && (count > 1
                    || street_word
                    || literal && !value.contains(&b'.') && !value[1..].iter().any(u8::is_ascii_uppercase));
            (is_name || numbered && count > 1).then_some(0.85)
        }
        _ => (numbered && proper >= 2 && value.contains(&b',') || leads && proper >= 2 || street_word && proper >= 2)
            .then_some(0.6),
    }
}

//! Finds a value in a text as a whole word, whatever its case.

use std::ops::Range;

/// From the most common in prose and in JSON. The search skips to the value's rarest byte.
const COMMON: &[u8] = b" etaoinsrl\"dhcum,.:p-_f/gy'wb01v2k";
const RARITY: [u8; 256] = {
    let (mut ranks, mut rank) = ([u8::MAX; 256], 0);
    while rank < COMMON.len() {
        ranks[COMMON[rank] as usize] = rank as u8;
        rank += 1;
    }
    ranks
};
/// It is chosen anew for each text, so only among a long value's first bytes.
const ANCHOR_REACH: usize = 48;
/// A shorter piece stands in any text by chance.
const MIN_PIECE: usize = 4;
/// How far apart the two pieces of a value may be.
const MAX_PIECE_DISTANCE: usize = 400;
/// An international number may be written with or without its country.
const NATIONAL_DIGITS: usize = 9;

/// Where the value stands, as a word or not.
pub(crate) fn occurrences<'a>(text: &'a str, value: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
    let (text, value) = (text.as_bytes(), value.as_bytes());
    let anchor =
        (0..value.len().min(ANCHOR_REACH)).max_by_key(|at| RARITY[usize::from(value[*at].to_ascii_lowercase())]);
    anchor.into_iter().flat_map(move |at| {
        let found = memchr::memchr2_iter(value[at].to_ascii_lowercase(), value[at].to_ascii_uppercase(), text);
        let ranges = found.filter_map(move |found| found.checked_sub(at)).map(|start| start..start + value.len());
        ranges.filter(|range| text.get(range.clone()).is_some_and(|found| found.eq_ignore_ascii_case(value)))
    })
}

/// Where it stands, and is not part of a longer word, address, host or number.
pub(crate) fn mentions<'a>(text: &'a str, value: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
    occurrences(text, value).filter(|range| starts_word(text, range.start) && ends_word(text, range.end))
}

/// As [`mentions`], but a number may be grouped in any way.
pub(crate) fn is_mentioned(text: &str, value: &str) -> bool {
    mentions(text, value).next().is_some() || (is_number(value) && has_number(text, value))
}

fn joins(byte: u8) -> bool {
    matches!(byte, b'.' | b'-' | b'_' | b'+' | b'@')
}

pub(crate) fn starts_word(text: &str, at: usize) -> bool {
    match text.as_bytes()[..at] {
        [.., b'\\', b'n' | b'r' | b't'] => true,
        [.., before, sign] if joins(sign) => !before.is_ascii_alphanumeric(),
        [.., before] => !before.is_ascii_alphanumeric(),
        [] => true,
    }
}

fn ends_word(text: &str, at: usize) -> bool {
    match text.as_bytes()[at..] {
        [sign, after, ..] if joins(sign) => !after.is_ascii_alphanumeric(),
        [after, ..] => !after.is_ascii_alphanumeric(),
        [] => true,
    }
}

fn is_grouping(byte: &u8) -> bool {
    matches!(byte, b' ' | b'-' | b'.' | b'(' | b')' | b'+')
}

/// An account's or a phone's.
fn is_number(value: &str) -> bool {
    value.bytes().filter(u8::is_ascii_digit).count() >= 7
        && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || is_grouping(&byte))
}

fn has_number(text: &str, value: &str) -> bool {
    let mut wanted: Vec<u8> = value.bytes().filter(|byte| !is_grouping(byte)).collect();
    let is_international = value.starts_with('+');
    if is_international {
        wanted.drain(..wanted.len().saturating_sub(NATIONAL_DIGITS));
    }
    let bytes = text.as_bytes();
    let starts = memchr::memchr2_iter(wanted[0].to_ascii_lowercase(), wanted[0].to_ascii_uppercase(), bytes);
    starts.filter(|start| is_international || starts_word(text, *start)).any(|start| {
        let mut rest = bytes[start..].iter().take(2 * wanted.len()).enumerate().filter(|(_, byte)| !is_grouping(byte));
        let end = wanted.iter().try_fold(start, |_, wanted| {
            rest.next().filter(|(_, byte)| byte.eq_ignore_ascii_case(wanted)).map(|(at, _)| start + at + 1)
        });
        end.is_some_and(|end| ends_word(text, end))
    })
}

/// Whether the value's start and its end stand near each other, with perhaps a sign between them left out.
pub(crate) fn has_in_pieces(text: &str, value: &str) -> bool {
    let Some((opening, closing)) = value.get(..MIN_PIECE).zip(value.get(value.len().saturating_sub(MIN_PIECE)..))
    else {
        return false;
    };
    let (bytes, wanted) = (text.as_bytes(), value.as_bytes());
    let alike = |(one, other): &(&u8, &u8)| one.eq_ignore_ascii_case(other);
    occurrences(text, opening).filter(|first| starts_word(text, first.start)).any(|first| {
        let head = bytes[first.start..].iter().zip(wanted).take_while(alike).count();
        let from = text.floor_char_boundary(first.start.saturating_sub(MAX_PIECE_DISTANCE));
        let near = &text[from..text.floor_char_boundary(first.end + wanted.len() + MAX_PIECE_DISTANCE)];
        occurrences(near, closing).any(|last| {
            let tail = near.as_bytes()[..last.end].iter().rev().zip(wanted.iter().rev()).take_while(alike).count();
            head + tail + 1 >= wanted.len() && head.max(tail) < wanted.len()
        })
    })
}

/// Whether at least `least` capitalised words in a row, run together, are `joined`.
pub(crate) fn has_as_words(text: &str, joined: &str, least: usize) -> bool {
    let is_capitalised = |word: &&str| word.starts_with(char::is_uppercase);
    let starts = occurrences(text, joined.get(..2).unwrap_or_default()).filter(|found| starts_word(text, found.start));
    starts.map(|found| text[found.start..].split(' ').take_while(is_capitalised)).any(|words| {
        let mut rest = joined;
        for (count, word) in words.map(|word| word.trim_end_matches(|sign: char| !sign.is_alphanumeric())).enumerate() {
            match rest.split_at_checked(word.len()).filter(|(start, _)| start.eq_ignore_ascii_case(word)) {
                Some((_, "")) => return count + 1 >= least,
                Some((_, after)) => rest = after,
                None => return false,
            }
        }
        false
    })
}

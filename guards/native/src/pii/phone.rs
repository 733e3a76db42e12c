//! Phone numbers. International and well-known national layouts count alone; others need a word that says so.

use super::context::{Cues, labelled_as_phone};
use super::found;
use super::numbers::{Group, Number};
use crate::bytes::{at, before, skip, starts_with};
use crate::{Finding, PiiType};

/// So many digits are a number of their own, whatever stands beside them.
const WHOLE: usize = 9;

pub fn read(number: &Number, cues: &mut impl FnMut() -> Cues) -> Option<Finding> {
    let (text, all) = (number.text, number.groups());
    let bracketed = before(text, number.start, 1) == b'(' && all.get(1).is_some_and(|group| group.joint == b')');
    let sign = plus_sign(number);
    let plus = sign.is_some();
    let mut start = sign.unwrap_or(number.start - usize::from(bracketed));
    if plus && before(text, start, 1) == b'(' && all.get(1).is_some_and(|group| group.joint == b')') {
        start -= 1;
    } else if !bracketed && all.get(1).is_some_and(|group| group.joint == b')') {
        return None;
    }

    // Numbers in a path are ids, whatever the segment before them is called.
    if before(text, start, 1) == b'/' && !plus && all.iter().all(|group| matches!(group.joint, 0 | b'/')) {
        return None;
    }

    let american = american_groups(number, plus);
    if american.is_none() && number.follows_digits() && all[0].length < WHOLE {
        return None;
    }
    let groups = &all[..american.unwrap_or_else(|| own_groups(all))];
    let digits = number.digits(groups.len());
    let end = extension_end(text, groups.last()?.end);
    if !(6..=15).contains(&digits.len()) || !number.ends_cleanly(end) || !plus && is_other_number(groups, digits) {
        return None;
    }

    let spaced = groups[1..].iter().all(|group| group.joint == b' ');
    let layout = match digits.len() {
        8.. if plus && digits[0] != b'0' && !is_decimal(groups) && (groups.len() > 1 || digits.len() >= 10) => 0.7,
        7.. if number.wide && !bracketed => 0.15,
        _ if american.is_some() && !spaced => 0.6,
        7.. if spaced && number.in_listing(groups.len()) => 0.15,
        _ if american.is_some() && groups.len() == all.len() && !number.follows_digits() && is_in_service(digits) => {
            0.4
        }
        8..=12 if bracketed && (2..=5).contains(&groups[0].length) && !is_year(digits, groups[0]) => 0.45,
        9..=14 if has_trunk_prefix(groups, digits) => 0.4,
        7.. if groups.len() > 1 => 0.15,
        _ => 0.0,
    };

    let cues = cues();
    let score = match () {
        _ if is_decimal(groups) && !cues.phone => return None,
        _ if cues.phone || labelled_as_phone(text, end) => f32::max(layout + 0.3, 0.65),
        _ if cues.calling && (layout > 0.0 || is_dialable(digits)) => f32::max(layout + 0.2, 0.5),
        _ if cues.other && layout < 0.7 => layout.min(0.25),
        _ => layout,
    };
    (score > 0.0).then(|| found(PiiType::Phone, start..end, score))
}

/// Where the `+` before a country code stands. After `+ `, which may be a sum's, the number must be plainly a phone's.
fn plus_sign(number: &Number) -> Option<usize> {
    let (text, groups) = (number.text, number.groups());
    let international = || groups.len() >= 3 && groups[0].length <= 2 && number.digits(groups.len()).len() >= 10;
    let sign = match text[..number.start] {
        [.., b'+'] => number.start - 1,
        [.., b'+', b' '] if international() && !number.wide && groups[1].joint == b' ' => number.start - 2,
        _ => return None,
    };
    (!before(text, sign, 1).is_ascii_alphanumeric()).then_some(sign)
}

/// Whether bare digits could be a national number. Ten that begin with 1 are a time in seconds.
fn is_dialable(digits: &[u8]) -> bool {
    digits.len() == 11 || digits.len() == 10 && digits[0] != b'1'
}

/// Whether a North American number begins with an area code, and not with a status of HTTP that a log shows often.
fn is_in_service(digits: &[u8]) -> bool {
    let area = &digits[digits.len() - 10..][..3];
    let statuses =
        [b"200", b"204", b"301", b"302", b"304", b"400", b"401", b"403", b"404", b"429", b"500", b"502", b"503"];
    area[0] >= b'2' && !statuses.iter().any(|status| *status == area)
}

/// How many groups make a North American number, with or without its country code.
fn american_groups(number: &Number, plus: bool) -> Option<usize> {
    let groups = number.groups();
    let skip = usize::from(matches!(number.digits(1), b"1" | b"001"));
    let [area, exchange, line, ..] = groups[skip..] else { return None };
    let fits = [area.length, exchange.length, line.length] == [3, 3, 4] && line.joint != b'/';
    (fits && (skip == 1 || !plus)).then_some(skip + 3)
}

/// How many groups belong together: in `555-0134 12`, the space ends the number.
fn own_groups(groups: &[Group]) -> usize {
    if matches!(groups, [Group { length: WHOLE.., .. }, Group { joint: b' ', .. }, ..]) {
        return 1;
    }
    let ends = |index: &usize| groups[*index].joint == b' ' && matches!(groups[index - 1].joint, b'-' | b'.');
    (3..groups.len()).find(ends).unwrap_or(groups.len())
}

fn extension_end(text: &[u8], end: usize) -> usize {
    let mark = end + usize::from(at(text, end) == b' ');
    let Some(word) = ["ext. ", "ext.", "ext ", "x"].into_iter().find(|word| starts_with(&text[mark..], word)) else {
        return end;
    };
    let digits_end = skip(text, mark + word.len(), 6, |byte| byte.is_ascii_digit());
    if digits_end > mark + word.len() { digits_end } else { end }
}

fn is_decimal(groups: &[Group]) -> bool {
    // Dots that separate a phone number's groups come at least twice.
    groups.iter().filter(|group| group.joint == b'.').count() == 1
}

fn is_year(digits: &[u8], group: Group) -> bool {
    group.length == 4 && matches!(digits, [b'1', b'9', ..] | [b'2', b'0', ..])
}

/// Dates, ranges of years, versions and rows of small numbers.
fn is_other_number(groups: &[Group], digits: &[u8]) -> bool {
    let date = match *groups {
        [a, b, c, ..] if b.joint == c.joint && b.joint != b' ' && b.length <= 2 => {
            is_year(digits, a) && c.length <= 2 || a.length <= 2 && is_year(&digits[a.length + b.length..], c)
        }
        [a, b] => is_year(digits, a) && is_year(&digits[4..], b),
        _ => false,
    };
    date || groups.iter().skip(2).any(|group| group.length == 1) || digits.iter().all(|&digit| digit == digits[0])
}

/// Most countries write national numbers with a leading zero, then an area code.
fn has_trunk_prefix(groups: &[Group], digits: &[u8]) -> bool {
    let abroad = matches!(digits, [b'0', b'0', b'1'..=b'9', ..]) && groups[0].length == 4 && digits.len() >= 12;
    let at_home = matches!(digits, [b'0', b'1'..=b'9', ..]) && digits.len() <= 12;
    let pairs = groups.iter().all(|group| group.length == 2);
    let dump = groups.len() >= 3 && groups.iter().all(|group| group.length == groups[0].length) && !pairs;
    let zip_code = matches!(groups, [Group { length: 5, .. }, Group { length: 4, joint: b'-', .. }]);
    (abroad || at_home)
        && !zip_code
        && groups.len() > 1
        && (2..=5).contains(&groups[0].length)
        && !dump
        && (!pairs || groups.len() == 5)
}

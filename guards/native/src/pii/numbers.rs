//! Reads groups of digits, and tells cards, social security and social insurance numbers from the rest.

use super::context::Cues;
use super::heading::Table;
use super::{found, phone};
use crate::bytes::{self, before};
use crate::{Finding, PiiType};

const MAX_GROUPS: usize = 8;
const MAX_DIGITS: usize = 24;
/// How far on each side of a number others like it are looked for.
const NEIGHBOURS: usize = 400;

#[derive(Clone, Copy, Default)]
pub struct Group {
    pub length: usize,
    pub end: usize,
    /// What joins it to the group before: a space, `-`, `.`, `/`, or a bracket.
    pub joint: u8,
}

/// Groups of digits with separators between them.
pub struct Number<'t> {
    pub text: &'t [u8],
    pub start: usize,
    groups: [Group; MAX_GROUPS],
    count: usize,
    /// Some joint has spaces around it, as sums and columns of figures have too.
    pub wide: bool,
    digits: [u8; MAX_DIGITS],
}

impl<'t> Number<'t> {
    #[inline(always)]
    fn read(text: &'t [u8], start: usize) -> Self {
        let mut number =
            Self { text, start, groups: Default::default(), count: 0, wide: false, digits: [0; MAX_DIGITS] };
        let (mut position, mut total, mut joint) = (start, 0, 0);
        while number.count < MAX_GROUPS {
            let first = position;
            while let digit @ b'0'..=b'9' = bytes::at(text, position) {
                let Some(slot) = number.digits.get_mut(total) else { return number };
                *slot = digit;
                (position, total) = (position + 1, total + 1);
            }
            number.groups[number.count] = Group { length: position - first, end: position, joint };
            number.count += 1;
            (joint, position) = match text[position..] {
                [joint @ (b' ' | b'-' | b'.' | b'/' | b')' | b'('), b'0'..=b'9', ..] => (joint, position + 1),
                [b')', b' ' | b'-' | b'.', b'0'..=b'9', ..] => (b')', position + 2),
                [b' ' | b'-', b'(', b'0'..=b'9', ..] => (b'(', position + 2),
                [b' ', b' ' | b'-' | b'/', ..] | [b')', b' ', b'/', ..] => match number.wide_joint(position, total) {
                    Some(wide) => wide,
                    None => break,
                },
                _ => break,
            };
        }
        number
    }

    /// Reads a joint such as ` - ` at `position`, after `digits` digits, if they are too few to be a whole value.
    /// Returns its kind and where the next group starts.
    #[cold]
    fn wide_joint(&mut self, position: usize, digits: usize) -> Option<(u8, usize)> {
        let in_card = digits < 16 && self.groups().iter().all(|group| group.length == 4);
        let area_code = self.digits[0] == b'0' || self.count > 1;
        let (joint, width, least_digits) = match self.text[position..] {
            [b' ', b' ', ..] if in_card => (b' ', 2, 4),
            [b' ', b'-', b' ', ..] if in_card || digits <= 7 => (b'-', 3, 3),
            [b' ', b'/', b' ', ..] if area_code && digits <= 6 => (b'/', 3, 2),
            [b')', b' ', b'/', b' ', ..] if area_code => (b')', 4, 2),
            _ => return None,
        };
        let next = position + width;
        let follows = bytes::skip(self.text, next, least_digits, |byte| byte.is_ascii_digit()) == next + least_digits;
        self.wide |= follows;
        follows.then_some((joint, next))
    }

    pub fn groups(&self) -> &[Group] {
        &self.groups[..self.count]
    }

    /// The digits of the first `groups` groups.
    pub fn digits(&self, groups: usize) -> &[u8] {
        &self.digits[..self.groups[..groups].iter().map(|group| group.length).sum()]
    }

    /// Whether the number begins with groups of these lengths, evenly joined, that nothing is attached to.
    fn begins(&self, lengths: &[usize]) -> bool {
        self.count >= lengths.len()
            && lengths.iter().zip(self.groups()).all(|(&length, group)| group.length == length)
            && self.groups[1..lengths.len()].iter().all(|group| group.joint == self.groups[1].joint)
            && (lengths.len() == 1 || matches!(self.groups[1].joint, b' ' | b'-' | b'.'))
            && self.ends_cleanly(self.groups[lengths.len() - 1].end)
    }

    /// Whether `end` is the end of the value, not the middle of an identifier, a decimal or a time.
    pub fn ends_cleanly(&self, end: usize) -> bool {
        match self.text[end..] {
            [b'-' | b'.' | b':', b'0'..=b'9', ..] | [b'_' | b'@' | b'%', ..] => false,
            [b'-', ..] => {
                let word = &self.text[end + 1..bytes::skip(self.text, end + 1, 12, |b| b.is_ascii_alphanumeric())];
                word.is_empty() || !word.iter().all(u8::is_ascii_hexdigit)
            }
            [next, ..] => !next.is_ascii_alphanumeric(),
            [] => true,
        }
    }

    /// Whether more digits stand right before, so that this may be the middle of a table's row.
    pub fn follows_digits(&self) -> bool {
        before(self.text, self.start, 1) == b' ' && before(self.text, self.start, 2).is_ascii_digit()
    }

    /// Whether the nearest thing on either side of the first `groups` groups is another number.
    fn amid_digits(&self, groups: usize) -> bool {
        let is_space = |byte: u8| byte == b' ';
        before(self.text, bytes::skip_back(self.text, self.start, 8, is_space), 1).is_ascii_digit()
            || bytes::at(self.text, bytes::skip(self.text, self.groups[groups - 1].end, 8, is_space)).is_ascii_digit()
    }

    fn in_row(&self, groups: usize) -> bool {
        groups > 1 && self.groups[1].joint == b' ' && (self.follows_digits() || self.count > groups)
    }

    /// Whether spaced groups are columns of a log or of `wc`: a request, a path or a figure is beside them.
    pub fn in_listing(&self, groups: usize) -> bool {
        let (text, end) = (self.text, self.groups[groups - 1].end);
        let (is_blank, in_word) = (|byte: u8| byte == b' ', |byte: u8| byte > b' ' && !b",;|".contains(&byte));
        let left = bytes::skip_back(text, self.start, 16, is_blank);
        let right = bytes::skip(text, end, 16, is_blank);
        let left = if left < self.start { &text[bytes::skip_back(text, left, 48, in_word)..left] } else { b"" };
        let right = if right > end { &text[right..bytes::skip(text, right, 48, in_word)] } else { b"" };
        let is_output = |word: &[u8]| {
            let is_file = word.windows(2).any(|pair| pair[0] == b'.' && pair[1].is_ascii_alphabetic());
            !word.contains(&b'@') && (is_file || word.iter().any(|byte| byte.is_ascii_digit() || b"/=".contains(byte)))
                || bytes::is_any(word, &["ms", "total", "bytes", "status", "code", "http"])
                || matches!(word, b"GET" | b"POST" | b"PUT" | b"HEAD" | b"OK" | b"\"-\"")
        };
        groups > 1 && self.groups[1].joint == b' ' && (is_output(left) || is_output(right))
    }

    /// Whether a bare number is one of several of its length, most of which fail the check that it passes by chance.
    fn among_ids(&self) -> bool {
        let (text, length) = (self.text, self.groups[0].length);
        let near = &text[self.start.saturating_sub(NEIGHBOURS)..text.len().min(self.start + NEIGHBOURS)];
        let alike = near.split(|byte| !byte.is_ascii_digit()).filter(|digits| digits.len() == length);
        let (valid, invalid) = alike.fold((0, 0), |(valid, invalid), digits| match luhn(digits) {
            true => (valid + 1, invalid),
            false => (valid, invalid + 1),
        });
        invalid >= 3 && invalid > valid
    }
}

/// The best reading of the digits that begin at `start`.
pub fn at(text: &[u8], start: usize, key: &[u8], table: &Table) -> Option<Finding> {
    match (before(text, start, 2), before(text, start, 1)) {
        (b'0'..=b'9', b'.' | b'-') | (_, b'$' | b'\\') => return None,
        // The tail of a UUID or a hash, as opposed to `ssn-` or `card_`.
        (_, b'-' | b'_') => {
            let word = &text[bytes::skip_back(text, start - 1, 4, |byte| byte.is_ascii_alphanumeric())..start - 1];
            if word.len() == 4 && word.iter().all(u8::is_ascii_hexdigit) || word.iter().any(u8::is_ascii_digit) {
                return None;
            }
        }
        // Within a row of numbers or a date, only the types with a fixed first group can start.
        (b'0'..=b'9', b' ' | b'/') if !bytes::at(text, start + 2).is_ascii_digit() => return None,
        _ => {}
    }
    // Most numbers are short ones on their own, decimals or dates, and are not worth reading in full.
    let first = bytes::skip(text, start, 20, |byte| byte.is_ascii_digit());
    match (first - start, &text[first..]) {
        (20, _)
        | (4, [b'-', b'0' | b'1', b'0'..=b'9', b'-', b'0'..=b'3', b'0'..=b'9', b'T' | b' ' | b',' | b'"', ..]) => {
            return None;
        }
        (6.., _)
        | (_, [b' ' | b'-' | b'.' | b'/' | b')' | b'(', b'0'..=b'9' | b' ' | b'-' | b'.' | b'(' | b'/', ..]) => {}
        _ => return None,
    }
    let number = Number::read(text, start);
    if number.digits(number.count).len() < 6 {
        return None;
    }
    if number.count == 2 && number.groups[1].joint == b'.' {
        return None;
    }
    let mut known = None;
    let mut cues = || *known.get_or_insert_with(|| table.cues(start).unwrap_or_else(|| Cues::before(text, start, key)));
    let identity = if before(text, start, 1) == b'+' && number.count > 1 {
        None
    } else {
        card(&number, &mut cues).or_else(|| ssn(&number, &mut cues)).or_else(|| sin(&number, &mut cues))
    };
    match identity {
        Some(sure) if sure.score > 0.6 => Some(sure),
        _ => {
            [phone::read(&number, &mut cues), identity].into_iter().flatten().max_by(|a, b| a.score.total_cmp(&b.score))
        }
    }
}

fn luhn(digits: &[u8]) -> bool {
    const DOUBLED: [u32; 10] = [0, 2, 4, 6, 8, 1, 3, 5, 7, 9];
    let value = |(place, digit): (usize, &u8)| match usize::from(digit - b'0') {
        digit if place % 2 == 1 => DOUBLED[digit],
        digit => digit as u32,
    };
    digits.iter().rev().enumerate().map(value).sum::<u32>() % 10 == 0
}

/// How sure the issuer's prefix and the length alone make us.
fn issuer_score(digits: &[u8]) -> f32 {
    let prefix = digits[..4].iter().fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0'));
    match (prefix, digits.len()) {
        (4000..=4999 | 5100..=5599 | 2221..=2720 | 6011 | 6440..=6599 | 3528..=3589 | 6200..=6299, 16) => 0.8,
        (3400..=3499 | 3700..=3799, 15) | (3000..=3059 | 3600..=3699 | 3800..=3999, 14) => 0.8,
        (4000..=4999, 13 | 19) | (1800 | 2131, 15) | (2200..=2204 | 3500..=3599 | 5000..=6999, 16) => 0.4,
        (5018 | 5020 | 5038 | 5893 | 6304 | 6759 | 6761..=6763, _) | (6200..=6299, 17..=19) => 0.4,
        _ => 0.1,
    }
}

fn card(number: &Number, cues: &mut impl FnMut() -> Cues) -> Option<Finding> {
    const LAYOUTS: [&[usize]; 6] =
        [&[4, 4, 4, 4], &[4, 4, 4, 4, 3], &[4, 6, 5], &[4, 6, 4], &[4, 4, 4, 3], &[4, 4, 4, 2]];
    let valid = |layout: &[usize]| number.begins(layout) && luhn(number.digits(layout.len()));
    let groups = match number.groups[0].length {
        4 => LAYOUTS.into_iter().find(|layout| valid(layout))?.len(),
        length @ 12..=19 if valid(&[length]) => 1,
        _ => return None,
    };
    let digits = number.digits(groups);
    digits.iter().any(|&digit| digit != digits[0]).then_some(())?;
    let (issuer, cues) = (issuer_score(digits), cues());
    let in_table = number.in_row(groups) && (number.follows_digits() || number.groups[groups].length == 4)
        || number.wide && number.amid_digits(groups);
    let score = match () {
        _ if cues.card => (issuer + 0.6).min(1.0),
        _ if cues.other && !cues.account && groups == 1 || in_table => issuer.min(0.25),
        // One in ten of all numbers passes Luhn, so bare digits need a major issuer, and must not be one id of many.
        _ if groups == 1 && (issuer < 0.8 && !cues.account || number.among_ids()) => issuer.min(0.25),
        _ => issuer,
    };
    Some(found(PiiType::CreditCard, number.start..number.groups[groups - 1].end, score))
}

fn ssn(number: &Number, cues: &mut impl FnMut() -> Cues) -> Option<Finding> {
    let groups = [&[3, 2, 4][..], &[9]].into_iter().find(|layout| number.begins(layout))?.len();
    let digits = number.digits(groups);
    (&digits[..3] != b"000" && &digits[3..5] != b"00" && &digits[5..] != b"0000").then_some(())?;
    let (issued, cues) = (digits[0] != b'9' && &digits[..3] != b"666", cues());
    let score = match number.groups[1].joint {
        _ if cues.ssn => 0.95,
        _ if groups == 1 || !issued => return None,
        _ if cues.other || number.wide || number.in_row(groups) || number.in_listing(groups) => 0.25,
        b'-' => 0.6,
        _ => 0.35,
    };
    Some(found(PiiType::Ssn, number.start..number.groups[groups - 1].end, score))
}

fn sin(number: &Number, cues: &mut impl FnMut() -> Cues) -> Option<Finding> {
    let groups = [&[3, 3, 3][..], &[9]].into_iter().find(|layout| number.begins(layout))?.len();
    let digits = number.digits(groups);
    (luhn(digits) && digits[0] != b'8' && !digits.ends_with(b"000")).then_some(())?;
    let cues = cues();
    let score = match number.groups[1].joint {
        _ if cues.sin => 0.95,
        _ if number.in_listing(groups) => return None,
        b' ' | b'-' if groups > 1 && !cues.other && !number.wide && !number.in_row(groups) => 0.4,
        _ => return None,
    };
    Some(found(PiiType::CaSin, number.start..number.groups[groups - 1].end, score))
}

//! Line breaks that a terminal or a formatter may have put in the middle of a value.

use super::{Cut, Decoration, Lines};
use crate::bytes::{at, byte_set, skip, skip_back};
use crate::credentials::checks::{is_words, looks_random};
use crate::{Finding, Kind, PiiType, mask};

/// The narrowest and the widest lines that are taken to be wrapped.
pub(crate) const WIDTHS: std::ops::RangeInclusive<usize> = 16..=512;
/// More lines than this with no space in them are an encoded file, which decoding reads across its lines anyway.
const MAX_UNBROKEN: usize = 64;
/// How far on each side of a break a value is looked for.
const NEAR: usize = 24;
/// A shorter token needs a digit to look like a value.
const LONG_TOKEN: usize = 20;

#[derive(Default)]
pub(super) struct Reader {
    /// How many lines in a row, up to this one, have its width.
    alike: usize,
}

impl Reader {
    /// If the break after this line may be a wrap, whether it is a regular one.
    pub fn read(&mut self, lines: Lines) -> Option<bool> {
        let Lines { previous, this, next } = lines;
        let width = this.len();
        self.alike = if previous.len() == width { self.alike + 1 } else { 1 };
        if !WIDTHS.contains(&width) || next.is_empty() || next.len() > width || next.starts_with(b"  ") {
            return None;
        }
        let full_lines = self.alike + usize::from(next.len() == width);
        let usual = is_usual(width);
        let regular = usual || full_lines > 1;
        let may_split_value = if regular {
            full_lines + usize::from(usual) + usize::from(previous.is_empty()) > 2
                || has_digit_or_at(&this[this.len().saturating_sub(NEAR)..])
                || has_digit_or_at(&next[..next.len().min(NEAR)])
                || splits_token(this, next)
        } else {
            splits_token(this, next)
        };
        let encoded_file = || self.alike > MAX_UNBROKEN && !this.contains(&b' ');
        (may_split_value && !encoded_file() && !are_rows(this, next)).then_some(regular)
    }
}

#[inline(always)]
fn is_usual(width: usize) -> bool {
    static USUAL: [bool; 256] = byte_set(&[40, 60, 64, 72, 76, 80, 100, 120, 132, 160]);
    USUAL.get(width) == Some(&true)
}

/// Whether the break after a line is plainly no wrap, so that a [`Reader`] need not see the line.
#[inline(always)]
pub(super) fn ends_plainly(Lines { previous, this, next }: Lines) -> bool {
    let width = this.len();
    if width < *WIDTHS.start() || next.len() > width || next.is_empty() {
        return true;
    }
    // The reader counts the lines of one width.
    next.len() != width
        && (next.starts_with(b"  ") || previous.len() != width && !is_usual(width) && parts_words(this, next))
}

fn in_token(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'+' | b'/' | b'.')
}

fn has_digit_or_at(part: &[u8]) -> bool {
    let tells = |byte: u8| (byte.wrapping_sub(b'0') < 10) | (byte == b'@');
    match (part.first_chunk(), part.last_chunk()) {
        // Two chunks cover `NEAR` bytes.
        (Some(first), Some(last)) => mask::of(first, tells) | mask::of(last, tells) != 0,
        _ => part.iter().copied().any(tells),
    }
}

/// Whether a break plainly lies between two short words with no digit, as most do.
#[inline(always)]
fn parts_words(line: &[u8], next: &[u8]) -> bool {
    let (Some(tail), Some(head)) = (line.last_chunk(), next.first_chunk()) else { return false };
    let ends_word = |byte: u8| byte <= b'*';
    let is_digit = |byte: u8| byte.wrapping_sub(b'0') < 10;
    let (left, right) = (mask::of(tail, ends_word).leading_zeros(), mask::of(head, ends_word).trailing_zeros());
    let has_digit =
        mask::of(tail, is_digit).leading_zeros() < left || mask::of(head, is_digit).trailing_zeros() < right;
    left == 0 || right == 0 || left.max(right) < 16 && left + right < LONG_TOKEN as u32 && !has_digit
}

/// Whether the words on both sides of a break could be one key or password.
#[inline]
fn splits_token(line: &[u8], next: &[u8]) -> bool {
    if !in_token(line[line.len() - 1]) || !in_token(next[0]) || parts_words(line, next) {
        return false;
    }
    let (tail, head) = (&line[skip_back(line, line.len(), NEAR, in_token)..], &next[..skip(next, 0, NEAR, in_token)]);
    let length = tail.len() + head.len();
    let has = |test: fn(&u8) -> bool| tail.iter().chain(head).any(test);
    (length >= LONG_TOKEN || length >= 8 && has(u8::is_ascii_digit)) && has(u8::is_ascii_alphabetic)
}

/// Whether two lines have their first punctuation in the same places, as records have and wrapped text has not.
fn are_rows(line: &[u8], next: &[u8]) -> bool {
    fn marks(line: &[u8]) -> impl Iterator<Item = (usize, &u8)> {
        line.iter().enumerate().take(64).filter(|(_, byte)| !byte.is_ascii_alphanumeric()).take(3)
    }
    marks(line).next().is_some() && marks(line).eq(marks(next))
}

/// Whether to believe a finding that was made with `breaks` taken out, given those that were made with them in.
pub(crate) fn is_believable(text: &[u8], joined: &Finding, breaks: &[Cut], unjoined: &[Finding]) -> bool {
    let first = breaks.partition_point(|cut| cut.span.start < joined.start);
    let crossed = &breaks[first..first + breaks[first..].partition_point(|cut| cut.span.end < joined.end)];
    let is_regular = |cut: &Cut| cut.decoration == Decoration::Wrap { regular: true };
    let same_sort = |other: &Finding| std::mem::discriminant(&other.kind) == std::mem::discriminant(&joined.kind);
    let counts = |other: &&Finding| same_sort(other) && other.score >= PiiType::DEFAULT_MIN_SCORE;
    let mut overlapping =
        unjoined.iter().filter(counts).filter(|other| other.start < joined.end && joined.start < other.end);
    let Some(last) = crossed.last() else {
        // The break may have split the name of the value, or parted the two.
        let after_break = first > 0 && is_regular(&breaks[first - 1]) && joined.start - breaks[first - 1].span.end < 48;
        return joined.kind == Kind::Credential && after_break && overlapping.next().is_none();
    };
    let regular = crossed.iter().all(is_regular);
    let rest = last.span.end..joined.end;
    match (joined.kind, overlapping.next()) {
        (Kind::Injection | Kind::Custom(_), part) => regular && part.is_none_or(|part| part.score < joined.score),
        (Kind::Pii(_), None) => regular && joined.score >= 0.6 && text[rest.start] != b'@',
        (Kind::Pii(_), Some(part)) if part.end == joined.end => {
            let head = &text[joined.start..last.span.start];
            regular && head[..head.len().saturating_sub(1)].contains(&b'.') && joined.score == 1.0
        }
        (Kind::Pii(_), Some(part)) => {
            let is_short = rest.len() <= 2 || text[rest.start] == b'.' || part.score < joined.score;
            regular && is_short && overlapping.next().is_none()
        }
        (Kind::Credential, None) => (regular || joined.score >= 0.9) && !begins_statement(text, rest.start),
        (Kind::Credential, Some(part)) => {
            let is_whole = part.score == 1.0 && part.rule != "jwt";
            let value = &text[rest.clone()];
            let word = value.strip_suffix(b"=").unwrap_or(value);
            let is_word = word.len() >= 3 && (is_words(word) || word[1..].iter().all(u8::is_ascii_lowercase));
            let goes_on = crossed.len() > 1 || if regular { !is_word } else { looks_random(value) };
            let begins_another = overlapping.any(|other| other.start == rest.start);
            goes_on && !is_whole && !begins_statement(text, rest.start) && !begins_another
        }
    }
}

/// Whether the start of a line is a name that is assigned to or called, or a URL's scheme.
fn begins_statement(text: &[u8], start: usize) -> bool {
    let end = skip(text, start, 64, |byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'+'));
    let assigns = at(text, end) == b'=' && at(text, end + 1) > b' ' && at(text, end + 1) != b'=';
    assigns || matches!(text[end..], [b'(', ..] | [b':', b' ' | b'\n' | b'/', ..] | [b' ', b'=', ..])
}

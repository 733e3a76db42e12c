//! Bytes in hexadecimal with separators between them: `67 68`, `67:68`, `0x67, 0x68`, and the dumps of xxd, hexdump
//! and od. Groups have 2, 4 or 8 digits, and at most `MAX_GAP` bytes part them.

use std::ops::Range;

use crate::bytes::{at, before, byte_set, skip, skip_back};
use crate::mask;
use crate::rewrite::Rewrite;

const MAX_GAP: usize = 24;
/// A probe reads this many characters.
const PROBE: usize = 8;
/// The bytes on each line of a dump, after which it shows them again as text.
const DUMP_WIDTH: usize = 16;

#[inline(always)]
fn is_separator(byte: u8) -> bool {
    static SEPARATORS: [bool; 256] = byte_set(b" \t\r\n:,;-_.|/\"'");
    SEPARATORS[usize::from(byte)]
}

#[inline(always)]
fn is_digit(byte: u8) -> bool {
    static DIGITS: [bool; 256] = byte_set(b"0123456789abcdefABCDEF");
    DIGITS[usize::from(byte)]
}

#[inline(always)]
fn in_word(byte: u8) -> bool {
    static WORD: [bool; 256] = byte_set(b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ");
    WORD[usize::from(byte)]
}

/// Calls `found` with the start of each stretch that spells `least` or more bytes of text in a row, and its decoding.
#[inline]
pub(crate) fn texts(text: &[u8], least: usize, rewrite: &mut Rewrite, mut found: impl FnMut(usize, &Rewrite)) {
    let stride = (least * 9 / 4).saturating_sub(PROBE).clamp(PROBE, 32);
    let (mut probe, mut done) = (0, 0);
    while let Some(next) = next_probe(text, probe, stride) {
        probe = next;
        if let Some(start) = stretch_around(text, probe + PROBE / 2, done) {
            let (length, longest) = decode(text, start, rewrite);
            if longest >= least {
                found(start, rewrite);
            }
            done = start + length;
        }
        probe = done.max(probe + stride);
    }
}

/// The first probe from `probe` on that may lie among groups.
#[inline(never)]
fn next_probe(text: &[u8], mut probe: usize, stride: usize) -> Option<usize> {
    let last = text.len().checked_sub(PROBE)?;
    while probe <= last {
        let window = text[probe..].first_chunk()?;
        if may_hold_digit(window) && !is_no_group(text, probe + PROBE / 2) {
            return Some(probe);
        }
        probe += stride;
    }
    None
}

/// Whether the word that [`stretch_around`] would begin with has a letter or a length that no group or offset has.
#[inline(always)]
fn is_no_group(text: &[u8], position: usize) -> bool {
    const BEHIND: u32 = 6;
    let Some(bytes) = text.get(position.wrapping_sub(BEHIND as usize)..).and_then(<[u8]>::first_chunk) else {
        return false;
    };
    let among = |byte: u8, first: u8, last: u8| byte.wrapping_sub(first) <= last - first;
    let words = u32::from(mask::of(bytes, |byte| among(byte | 32, b'a', b'z') | among(byte, b'0', b'9')));
    let foreign = u32::from(mask::of(bytes, |byte| among(byte | 32, b'g', b'z') & (byte | 32 != b'x')));
    let gap = if is_separator(bytes[BEHIND as usize]) { ((words | 1 << 16) >> BEHIND).trailing_zeros() } else { 0 };
    let within = BEHIND + gap;
    let (start, end) = (within - (words << (32 - within)).leading_ones(), within + (words >> within).trailing_ones());
    let is_whole = start > 0 && end < 16;
    foreign & ((1 << end) - (1 << start)) != 0 || is_whole && !matches!(end - start, 2 | 4 | 6..=8 | 10)
}

/// The digits of the group at `start`, without its `0x`.
#[inline(always)]
fn group(text: &[u8], start: usize) -> Option<Range<usize>> {
    let from = start + if matches!(text[start..], [b'0', b'x' | b'X', ..]) { 2 } else { 0 };
    let end = skip(text, from, 9, is_digit);
    (matches!(end - from, 2 | 4 | 8) && !in_word(at(text, end))).then_some(from..end)
}

/// Whether any byte is from `0` to `?`.
#[inline(always)]
fn may_hold_digit(window: &[u8; PROBE]) -> bool {
    const ONES: u64 = u64::MAX / 255;
    let zero_if_so = (u64::from_le_bytes(*window) & (ONES * 0xf0)) ^ (ONES * 0x30);
    zero_if_so.wrapping_sub(ONES) & !zero_if_so & (ONES * 0x80) != 0
}

/// Where the groups of one length begin, from `floor` on, of which the word at or after `position` is one of several.
fn stretch_around(text: &[u8], position: usize, floor: usize) -> Option<usize> {
    let word_start = |end: usize| skip_back(text, end, 11, in_word);
    let mut start = word_start(skip(text, position, MAX_GAP, is_separator));
    if before(text, start, 1) == b'\n'
        && let Some(offset) = offset_end(text, start)
    {
        start = skip(text, offset, 3, is_separator);
    }
    let (this, width) = (start, group(text, start).filter(|_| start >= floor)?.len());
    let is_alike = |start: &usize| group(text, *start).is_some_and(|other| other.len() == width);
    let earlier = |&start: &usize| {
        let end = skip_back(text, start, MAX_GAP, is_separator);
        Some(word_start(end)).filter(|earlier| end < start && *earlier >= floor && is_alike(earlier))
    };
    let first = std::iter::successors(Some(this), earlier).last()?;
    let next = || skip(text, skip(text, this, 10, in_word), MAX_GAP, is_separator);
    (first < this || is_alike(&next())).then_some(first)
}

/// Where the offset that begins a dump's line at `start` ends.
fn offset_end(text: &[u8], start: usize) -> Option<usize> {
    let end = skip(text, start, 9, is_digit);
    (at(text, start) == b'0' && (6..=8).contains(&(end - start)) && matches!(at(text, end), b':' | b' ')).then_some(end)
}

/// Decodes the groups from `start` on. Returns their length, and the most bytes of text in a row among them.
fn decode(text: &[u8], start: usize, rewrite: &mut Rewrite) -> (usize, usize) {
    let in_dump = offset_end(text, skip_back(text, start, 12, |byte| byte != b'\n')).is_some();
    let text = &text[start..];
    let value = |digit: u8| (digit & 15) + if digit > b'9' { 9 } else { 0 };
    let (mut end, mut next, mut on_line, mut run, mut longest) = (0, 0, 0, 0, 0);
    rewrite.clear();
    loop {
        if in_dump && let Some(offset) = offset_end(text, next) {
            (next, on_line) = (skip(text, offset, 3, is_separator), 0);
        }
        let Some(digits) = group(text, next) else { return (end, longest) };
        rewrite.replace(text, end..next, b"");
        for pair in digits.clone().step_by(2) {
            let byte = value(text[pair]) << 4 | value(text[pair + 1]);
            run = if byte >= b' ' && byte.is_ascii() || byte.is_ascii_whitespace() { run + 1 } else { 0 };
            longest = longest.max(run);
            rewrite.replace(text, if pair == digits.start { next } else { pair }..pair + 2, &[byte]);
        }
        (end, on_line) = (digits.end, on_line + digits.len() / 2);
        let shown = if in_dump && on_line == DUMP_WIDTH { skip(text, end, MAX_GAP, |byte| byte != b'\n') } else { end };
        next = skip(text, shown, MAX_GAP, is_separator);
    }
}

/// Where the groups that a stream ends in begin, once they spell three letters, looking back at most `limit` bytes.
pub(crate) fn open_from(text: &[u8], limit: usize) -> Option<usize> {
    let last = skip_back(text, text.len(), 10, in_word);
    let whole = skip_back(text, last, MAX_GAP, is_separator).checked_sub(1)?;
    let start = stretch_around(text, whole, text.len().saturating_sub(limit))?;
    (decode(text, start, &mut Rewrite::default()).1 >= 3).then_some(start)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

        #[test]
        fn no_stretch_is_passed_over(text in "((0x)?([0a]{2}|[0a]{4}|[0a]{8}|[0agx]{0,13})[ :\n(]{1,3}){40}") {
            for position in (0..text.len()).filter(|&position| super::is_no_group(text.as_bytes(), position)) {
                prop_assert_eq!(super::stretch_around(text.as_bytes(), position, 0), None);
            }
        }
    }
}

//! Finds the text in a file that is no text, as `strings` does, so that only that is folded, decoded and scanned.
//!
//! Every spelling that the detectors see through is UTF-8, or ASCII in UTF-16 or UTF-32, perhaps with a terminal's
//! sequences in it. Compressed data has as much of that in a row as a key needs once in some hundred kilobytes.

use std::ops::Range;

use crate::classify::bits;
use crate::stream::MAX_KEY;
use crate::{STREAM_CONTEXT, mask};

/// The bounds of `least` in [`find`].
pub(crate) const LEAST: std::ops::RangeInclusive<usize> = 8..=16;

/// A control character that is no NUL, bell, white space or escape.
#[inline(always)]
fn is_control(byte: u8) -> bool {
    (byte.wrapping_sub(1) < 6) | (byte == 8) | ((byte.wrapping_sub(14) < 18) & (byte != 0x1b))
}

/// Whether all of a value lies in one string, wherever it stands.
pub(crate) fn is_string(value: &[u8]) -> bool {
    str::from_utf8(value).is_ok() && !value.iter().any(|&byte| byte == 0 || is_control(byte))
}

/// Those of the first 64 bytes that no string can hold. What depends on a byte outside them counts as text.
#[inline(always)]
fn breaks(bytes: &[u8]) -> u64 {
    let nul = mask::block(bytes, |byte| byte == 0);
    let high = mask::block(bytes, |byte| byte >= 0x80);
    let continuation = mask::block(bytes, |byte| (byte as i8) < -0x40);
    let unfinished = high & !continuation & !(continuation >> 1 | 1 << 63);
    let stray = continuation & !(high << 1 | 1);
    // UTF-32 has three in a row.
    let zeros = nul & nul >> 1 & nul >> 2 & nul >> 3;
    mask::block(bytes, is_control) | unfinished | stray | zeros
}

/// The strings of at least `least` bytes, each with `margin` bytes on both sides. They are in order, and disjoint.
pub(crate) fn find(bytes: &[u8], least: usize, margin: usize) -> Vec<Range<usize>> {
    let (mut strings, mut start) = (Vec::<Range<usize>>::new(), 0);
    let mut add = |run: Range<usize>| {
        // A long run is text for sure. Most short ones only look like UTF-8.
        if run.len() < 64 && !bytes[run.clone()].utf8_chunks().any(|chunk| chunk.valid().len() >= least) {
            return;
        }
        let string = run.start.saturating_sub(margin)..bytes.len().min(run.end + margin);
        match strings.last_mut().filter(|last| last.end >= string.start) {
            Some(last) => last.end = string.end,
            None => strings.push(string),
        }
    };
    for offset in (0..bytes.len()).step_by(64) {
        let breaks = breaks(&bytes[offset..]);
        if breaks == 0 {
            continue;
        }
        let long = [1, 2, 4, least - LEAST.start()].into_iter().fold(!breaks, |run, step| run & run >> step);
        // With no long run inside the block, only the first break can end one.
        for bit in bits(if long == 0 { breaks & breaks.wrapping_neg() } else { breaks }) {
            let end = bytes.len().min(offset + bit);
            if end >= start + least {
                add(start..end);
            }
            start = end + 1;
        }
        start = offset + 64 - breaks.leading_zeros() as usize;
    }
    if bytes.len() >= start + least {
        add(start..bytes.len());
    }
    strings
}

/// How much of the start of a file's bytes has no bearing on a match that they may end in the middle of.
pub(crate) fn before_last(bytes: &[u8]) -> usize {
    let from = bytes.len().saturating_sub(MAX_KEY);
    let last = bytes[from..].iter().rposition(|&byte| is_control(byte));
    last.map_or(0, |at| (from + at).saturating_sub(STREAM_CONTEXT))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    proptest! {
        #![proptest_config(Config { cases: 4000, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_string_is_found_whole_whatever_is_around_it(
            before in prop::collection::vec(any::<u8>(), 0..200),
            string in "([ -~é\u{200b}ａ😀\n\x1b]\\x00{0,3}){8,20}[a-z]",
            after in prop::collection::vec(any::<u8>(), 0..200),
        ) {
            let bytes = [&before, string.as_bytes(), &after].concat();
            let found = super::find(&bytes, string.len().min(16), 0);
            prop_assert!(found.iter().any(|it| it.start <= before.len() && before.len() + string.len() <= it.end));
        }
    }
}

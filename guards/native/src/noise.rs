//! Tells whether a match lies within base64 or hexadecimal of binary data, where every short shape occurs by chance.

use std::ops::Range;

use crate::bytes::{skip, skip_back};

/// How much is read on each side of a match, and how much of it must be there.
const SIDE: usize = 384;
const LEAST: usize = 96;
/// Encoders wrap at no less than this, and a line's indentation, quotes or prefix are no longer than that.
const MIN_WIDTH: usize = 40;
const MAX_MARGIN: usize = 64;

fn in_alphabet(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'_' | b'-')
}

/// The alphabet of the noise that a span is part of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Noise {
    Base64,
    /// Letters and digits alone. Hexadecimal and base32 are, and so is padding that someone put around a key.
    Alphanumeric,
}

pub(crate) fn around(text: &[u8], span: Range<usize>) -> Option<Noise> {
    if !text[span.clone()].iter().take(SIDE).all(|&byte| in_alphabet(byte)) {
        return None;
    }
    let run = skip_back(text, span.start, SIDE, in_alphabet)..skip(text, span.end, SIDE, in_alphabet);
    let (mut above, mut below) = (Vec::new(), Vec::new());
    if (MIN_WIDTH..SIDE).contains(&run.len()) {
        let lines = SIDE / run.len();
        above.extend(std::iter::successors(Some(run.clone()), |line| line_above(text, line)).skip(1).take(lines));
        below.extend(std::iter::successors(Some(run.clone()), |line| line_below(text, line)).skip(1).take(lines));
    }
    // A match that is a whole line is an item in a list of keys, unless the lines around it are an encoder's.
    let is_like_match = |line: &Range<usize>| text[line.start..][..2] == text[span.start..][..2];
    let in_block =
        || run.len() >= 60 && above.len() + below.len() >= 4 && !above.iter().chain(&below).any(is_like_match);
    if run == span && !in_block() {
        return None;
    }
    let sides = [run.start..span.start, span.end..run.end].into_iter().chain(above).chain(below);
    let mut counts = [0usize; 5];
    let class = |byte: &u8| match byte {
        b'A'..=b'Z' => 0,
        b'a'..=b'f' | b'0'..=b'9' => 1,
        b'g'..=b'z' => 2,
        b'+' | b'/' => 3,
        _ => 4,
    };
    sides.flat_map(|side| &text[side]).for_each(|byte| counts[class(byte)] += 1);
    let [capitals, hexadecimal, small, standard, url_safe] = counts;
    let total = capitals + hexadecimal + small + standard + url_safe;
    let holds = |wanted| text[span.clone()].iter().take(SIDE).any(|byte| class(byte) == wanted);
    // A diff's marks count as symbols of the other alphabet, so a few of those are let by.
    let foreign = match standard > url_safe {
        true => holds(4) || url_safe * MIN_WIDTH > total,
        false => holds(3) && url_safe > 0 || standard * MIN_WIDTH > total,
    };
    match () {
        _ if total < LEAST => None,
        _ if standard + url_safe == 0 => Some(Noise::Alphanumeric),
        // Paths and names have these symbols too, but few capitals or few small letters.
        _ => (!foreign && capitals * 4 >= total && (small + hexadecimal) * 8 >= total).then_some(Noise::Base64),
    }
}

/// The run of the same width on the line before.
fn line_above(text: &[u8], line: &Range<usize>) -> Option<Range<usize>> {
    let margin = line.start.saturating_sub(MAX_MARGIN);
    let newline = margin + memchr::memrchr(b'\n', &text[margin..line.start])?;
    let end = skip_back(text, newline, 4, |byte| b"\r\"', \\".contains(&byte));
    let start = skip_back(text, end, SIDE, in_alphabet);
    (end - start == line.len()).then_some(start..end)
}

fn line_below(text: &[u8], line: &Range<usize>) -> Option<Range<usize>> {
    let newline = skip(text, line.end, 4, |byte| b"\r\"', \\".contains(&byte));
    (text.get(newline) == Some(&b'\n')).then_some(())?;
    let end = skip(text, newline + 1, MAX_MARGIN + line.len(), |byte| byte != b'\n');
    let end = skip_back(text, end, 4, |byte| b"\r\"', \\".contains(&byte));
    let start = skip_back(text, end, SIDE, in_alphabet);
    (end - start == line.len() && start > newline).then_some(start..end)
}

//! A terminal's escape sequences: colours, cursor movements, links and titles.

use super::{Cut, Decoration};
use crate::bytes::{at, skip};

pub(crate) const ESC: u8 = 0x1b;
const BEL: u8 = 7;
/// The longest parameters of a control sequence, and the longest link or title.
const MAX_PARAMETERS: usize = 48;
const MAX_STRING: usize = 2048;

pub fn sequences(text: &[u8], cuts: &mut Vec<Cut>) {
    for start in memchr::memchr_iter(ESC, text) {
        if cuts.last().is_none_or(|last| last.span.end <= start) {
            cuts.extend(sequence(text, start));
        }
    }
}

fn is_parameter(byte: u8) -> bool {
    byte.is_ascii_digit() || matches!(byte, b';' | b':' | b'?' | b'>' | b'=')
}

fn sequence(text: &[u8], start: usize) -> Option<Cut> {
    let cut = |end| Cut::new(start..end, Decoration::Certain);
    match text[start + 1..] {
        [b'[', ..] => {
            let last = skip(text, start + 2, MAX_PARAMETERS, is_parameter);
            let filler: &[u8] = match at(text, last) {
                b'm' | b'K' | b'J' => b"",
                b'H' => b"\n",
                // Any other letter may be the first of a key that follows a stray `ESC [`.
                _ if last == start + 2 => return None,
                b'C' => b" ",
                b'A' | b'B' | b'E' | b'F' | b'G' | b'd' | b'f' => b"\n",
                b'@'..=b'~' => b"",
                _ => return None,
            };
            Some(Cut { filler, words: if last - start > 24 { start + 2..last } else { 0..0 }, ..cut(last + 1) })
        }
        [b']' | b'P' | b'_' | b'^', ..] => {
            let close = skip(text, start + 2, MAX_STRING, |byte| byte >= b' ');
            let end = match text[close..] {
                [BEL, ..] => close + 1,
                [ESC, b'\\', ..] => close + 2,
                _ => return None,
            };
            Some(Cut { words: start + 2..close, ..cut(end) })
        }
        [b'(' | b')', b'B' | b'0', ..] => Some(cut(start + 3)),
        [b'7' | b'8' | b'=' | b'>', ..] => Some(cut(start + 2)),
        _ => None,
    }
}

/// Where a sequence that the text ends in the middle of begins; the text's length if there is none.
pub(crate) fn unfinished_sequence(text: &[u8]) -> usize {
    let from = text.len().saturating_sub(MAX_PARAMETERS + 2);
    let is_open = |&start: &usize| match &text[start + 1..] {
        [] | [b'(' | b')'] => true,
        [b'[', parameters @ ..] => parameters.iter().all(|&byte| is_parameter(byte)),
        _ => false,
    };
    memchr::memrchr(ESC, &text[from..]).map(|start| from + start).filter(is_open).unwrap_or(text.len())
}

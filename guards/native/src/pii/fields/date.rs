//! A date in figures or words, in any order of day, month and year.

use std::ops::Range;

use super::words::{List, lists};
use crate::bytes::{at, is_any, skip};

/// The date that begins at `start`. Of a call such as `datetime.date(1985, 3, 12)`, that is the arguments.
pub fn at_start(text: &[u8], start: usize) -> Option<Range<usize>> {
    let callee = skip(text, start, 24, |byte| byte.is_ascii_alphabetic() || b". ".contains(&byte));
    let is_call = callee > start && at(text, callee) == b'(';
    let start = if is_call { skip(text, callee + 1, 1, |byte| byte == b'\'' || byte == b'"') } else { start };
    let (mut position, mut end) = (start, start);
    let (mut years, mut small, mut months) = (0, 0, 0);
    while years + small + months < 3 {
        let digits = skip(text, position, 9, |byte| byte.is_ascii_digit());
        let letters = skip(text, digits, 10, |byte| byte.is_ascii_alphabetic());
        let word = &text[digits..letters];
        match &text[position..digits] {
            [] if lists(word).has(List::Months) => (months, end) = (months + 1, letters),
            [] if end > start && is_any(word, &["of", "de"]) => {
                position = letters + usize::from(at(text, letters) == b' ');
                continue;
            }
            [_] | [_, _] => {
                (small, end) = (small + 1, if is_any(word, &["st", "nd", "rd", "th"]) { letters } else { digits })
            }
            [b'1', b'8' | b'9', _, _] | [b'2', b'0', _, _] => (years, end) = (years + 1, digits),
            [b'1', b'9', _, _, _, _, _, _]
            | [b'2', b'0', _, _, _, _, _, _]
            | [_, _, _, _, b'1', b'9', _, _]
            | [_, _, _, _, b'2', b'0', _, _]
                if end == start =>
            {
                (years, small, end) = (1, 2, digits)
            }
            _ => break,
        }
        let units = ["年", "月", "日", "년", "월", "일"];
        end += units.iter().find(|unit| text[end..].starts_with(unit.as_bytes())).map_or(0, |unit| unit.len());
        position = skip(text, end, 2, |byte| b" -/.,".contains(&byte));
    }
    let complete = years <= 1 && months <= 1 && years + small + months == 3 || months == 1 && years + small == 1;
    if matches!(text[end..], [b'T' | b' ', b'0'..=b'2', b'0'..=b'9', b':', ..]) {
        end = skip(text, end + 1, 24, |byte| byte.is_ascii_digit() || b":.+-Z".contains(&byte));
        end -= usize::from(text[end - 1] == b'.');
    }
    (complete && !at(text, end).is_ascii_alphanumeric()).then_some(start..end)
}

//! Mail's quoted-printable, whose soft line breaks fall anywhere in a value. Only the bytes of an edit change.

use crate::edit::{Edit, Replacement, settle};

const SOFT_BREAK: &[u8] = b"=\r\n";
const WIDTH: usize = 72;

/// The byte that the start of `raw` stands for, if any, and how much of `raw` that takes.
fn next(raw: &[u8]) -> Option<(Option<u8>, usize)> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    Some(match raw {
        [b'=', b'\r', b'\n', ..] => (None, 3),
        [b'=', b'\n', ..] => (None, 2),
        [b'=', high, low, ..] => {
            digit(high).zip(digit(low)).map_or((Some(b'='), 1), |(high, low)| (Some((high << 4 | low) as u8), 3))
        }
        _ => (Some(*raw.first()?), 1),
    })
}

pub fn decode(mut raw: &[u8]) -> Vec<u8> {
    let mut text = Vec::with_capacity(raw.len());
    while let Some((byte, length)) = next(raw) {
        text.extend(byte);
        raw = &raw[length..];
    }
    text
}

/// Turns edits of the decoded text into edits of `raw`. Each replacement gets lines of its own, so that none grows.
pub fn lift(raw: &[u8], edits: &mut Vec<Edit>) {
    settle(edits);
    let (mut raw_at, mut decoded_at) = (0, 0);
    let mut raw_offset = |decoded: usize| {
        while let Some((byte, length)) = next(&raw[raw_at..]).filter(|_| decoded_at < decoded) {
            (raw_at, decoded_at) = (raw_at + length, decoded_at + usize::from(byte.is_some()));
        }
        raw_at
    };
    for edit in edits {
        (edit.start, edit.end) = (raw_offset(edit.start), raw_offset(edit.end));
        let mut text = Replacement::from_slice(SOFT_BREAK);
        let mut line = text.len();
        for &byte in &edit.text {
            if text.len() - line >= WIDTH {
                text.extend_from_slice(SOFT_BREAK);
                line = text.len();
            }
            match byte {
                b'!'..=b'<' | b'>'..=b'~' => text.push(byte),
                _ => text.extend(format!("={byte:02X}").into_bytes()),
            }
        }
        text.extend_from_slice(SOFT_BREAK);
        edit.text = text;
    }
}

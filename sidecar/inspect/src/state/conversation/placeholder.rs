//! Placeholders such as `OTR_EMAIL_kfbocmdahplieg`: plain words, which need no escaping in JSON, a URL or a shell.

use std::ops::Range;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::edit::Replacement;

const PREFIX: &[u8] = b"OTR";
/// The keyed part: 56 bits as the letters `a` to `p`, which no detector takes for a number.
const LETTERS: usize = 14;
/// With fewer letters than this, a text is no attempt at a placeholder.
const FEWEST_LETTERS: usize = 10;
const MAX_KIND: usize = 16;
/// Both underscores may have Markdown's backslash before them.
const MAX_LENGTH: usize = PREFIX.len() + MAX_KIND + LETTERS + 4;

/// A model may change a placeholder's case, as in a heading or in SQL.
const OPENINGS: [&[u8]; 4] = [b"OTR_", b"otr_", b"Otr_", b"OTR\\"];

/// Where the first opening is. They are sought by their last byte, since text is full of their first.
fn opening(text: &[u8]) -> Option<usize> {
    let mut starts = memchr::memchr2_iter(b'_', b'\\', text).filter_map(|end| end.checked_sub(PREFIX.len()));
    starts.find(|&start| OPENINGS.contains(&&text[start..=start + PREFIX.len()]))
}

/// Makes placeholders, and other names that only the holders of its key can compute.
#[derive(Clone)]
pub struct Placeholders(Hmac<Sha256>);

impl Placeholders {
    pub fn new(key: &[u8; 32]) -> Self {
        let mut block = [0; 64];
        block[..32].copy_from_slice(key);
        Self(Hmac::new(&block.into()))
    }

    /// `kind` is a few capital letters.
    pub fn make(&self, kind: &str, value: &[u8]) -> (u64, Replacement) {
        let id = first_word(self.0.clone().chain_update(value)) >> (64 - 4 * LETTERS);
        let mut text = Replacement::from_slice(PREFIX);
        text.push(b'_');
        text.extend_from_slice(kind.as_bytes());
        text.push(b'_');
        text.extend((0..LETTERS).rev().map(|at| b'a' + (id >> (4 * at) & 15) as u8));
        (id, text)
    }

    /// A keyed hash of some fields. It is the same in every pod that has the key.
    pub fn digest<'a>(&self, fields: impl IntoIterator<Item = &'a [u8]>) -> u64 {
        let add = |mac: Hmac<Sha256>, field: &[u8]| mac.chain_update(field.len().to_le_bytes()).chain_update(field);
        first_word(fields.into_iter().fold(self.0.clone(), add))
    }
}

fn first_word(mac: Hmac<Sha256>) -> u64 {
    mac.finalize().into_bytes()[..8].iter().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

/// A placeholder in a text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Found {
    pub span: Range<usize>,
    /// None if the model dropped some of its letters.
    pub id: Option<u64>,
}

enum Reading {
    Whole {
        id: u64,
        length: usize,
    },
    /// The text ends after `letters` letters of the keyed part, or before it.
    Unfinished {
        letters: usize,
    },
    CutShort {
        length: usize,
    },
    No,
}

fn read(text: &[u8]) -> Reading {
    let mut at = PREFIX.len().min(text.len());
    if !text[..at].eq_ignore_ascii_case(&PREFIX[..at]) {
        return Reading::No;
    }
    for most in [MAX_KIND, 0] {
        match &text[at..] {
            [] | [b'\\'] => return Reading::Unfinished { letters: 0 },
            [b'_', ..] => at += 1,
            [b'\\', b'_', ..] => at += 2,
            _ => return Reading::No,
        }
        at += text[at..].iter().take(most).take_while(|byte| byte.is_ascii_alphabetic()).count();
    }
    let digit = |byte: &u8| matches!(byte | 0x20, b'a'..=b'p').then(|| u64::from((byte | 0x20) - b'a'));
    let digits = text[at..].iter().take(LETTERS).map_while(digit);
    let (letters, id) = digits.fold((0, 0), |(count, id), digit| (count + 1, id << 4 | digit));
    match text.get(at + letters) {
        _ if letters == LETTERS => Reading::Whole { id, length: at + letters },
        None => Reading::Unfinished { letters },
        Some(next) if letters >= FEWEST_LETTERS && !next.is_ascii_alphanumeric() => {
            Reading::CutShort { length: at + letters }
        }
        Some(_) => Reading::No,
    }
}

/// The placeholders in a text that is complete.
pub fn find(text: &[u8]) -> impl Iterator<Item = Found> {
    let mut from = if text.len() > PREFIX.len() + FEWEST_LETTERS { 0 } else { text.len() };
    std::iter::from_fn(move || {
        while from < text.len() {
            let start = from + opening(&text[from..])?;
            let (id, length) = match read(&text[start..]) {
                Reading::Whole { id, length } => (Some(id), length),
                Reading::CutShort { length } => (None, length),
                Reading::Unfinished { letters } if letters >= FEWEST_LETTERS => (None, text.len() - start),
                Reading::Unfinished { .. } | Reading::No => {
                    from = start + PREFIX.len();
                    continue;
                }
            };
            from = start + length;
            return Some(Found { span: start..from, id });
        }
        None
    })
}

pub fn is_in(text: &[u8]) -> bool {
    find(text).next().is_some()
}

/// Where a placeholder that has yet to end may begin; the text's length if none does.
pub fn hold_back(text: &[u8]) -> usize {
    // Many words end in "o", so in lower case only the start of a word counts.
    let may_open =
        |at: usize| text[at] == b'O' || text[at] == b'o' && !text[..at].last().is_some_and(u8::is_ascii_alphabetic);
    let begins = |&at: &usize| may_open(at) && matches!(read(&text[at..]), Reading::Unfinished { .. });
    (text.len().saturating_sub(MAX_LENGTH)..text.len()).find(begins).unwrap_or(text.len())
}

//! Folding: one rewrite that undoes escapes and Unicode disguises, so that detectors read plain ASCII and CJK.
//!
//! The result is valid UTF-8. ASCII keeps its case, because keys depend on it.

mod escapes;
mod letters;

use std::ops::Range;

use crate::bytes::{at, before};
use crate::classify::Classes;
use crate::rewrite::Rewrite;
use letters::Folded;

/// Fewer smuggled characters than this are noise within a word, or the region code of a flag.
const MIN_SMUGGLED: usize = 8;
/// This many invisible characters in a row carry a message of their own.
const MIN_INVISIBLE: usize = 32;

#[derive(Debug, Default)]
pub(crate) struct Fold {
    pub rewrite: Rewrite,
    /// Parts of the original that no reader sees and that are long enough to say something.
    pub hidden: Vec<Range<usize>>,
    /// An escape gave something that may begin another escape.
    pub again: bool,
}

impl Fold {
    /// Folds `text`, and returns whether that changed it.
    pub fn run(&mut self, text: &[u8], classes: &Classes) -> bool {
        let Some(mut position) = classes.next(0, |block| block.odd) else { return false };
        self.rewrite.clear();
        self.hidden.clear();
        self.again = false;
        loop {
            position = match text[position] {
                0 => self.nul(text, position),
                0x80.. => self.unicode(text, position),
                _ => self.escape(text, position),
            };
            if at(text, position) < 0x80 {
                match classes.next(position, |block| block.odd) {
                    Some(next) => position = next,
                    None => return self.rewrite.finish(text),
                }
            }
        }
    }

    /// Dropping every second byte turns ASCII in UTF-16 back into ASCII.
    fn nul(&mut self, text: &[u8], position: usize) -> usize {
        let alternates = |neighbour: usize, beyond: usize| at(text, neighbour) != 0 && text.get(beyond) == Some(&0);
        if alternates(position + 1, position + 2) || alternates(position.wrapping_sub(1), position.wrapping_sub(2)) {
            self.rewrite.replace(text, position..position + 1, b"");
            self.again |= matches!(before(text, position, 1), b'%' | b'\\' | b'&');
        }
        position + 1
    }

    fn escape(&mut self, text: &[u8], position: usize) -> usize {
        let Some((character, length)) = escapes::read(&text[position..]) else { return position + 1 };
        self.again |= matches!(character, '%' | '\\' | '&' | '#' | ';' | '\u{80}'..);
        self.rewrite.replace(text, position..position + length, character.encode_utf8(&mut [0; 4]).as_bytes());
        position + length
    }

    fn unicode(&mut self, text: &[u8], position: usize) -> usize {
        let Some(character) = first_char(&text[position..]) else {
            self.rewrite.replace(text, position..position + 1, b" ");
            return position + 1;
        };
        let end = position + character.len_utf8();
        match letters::fold(character, &mut [0; letters::MAX_FOLDED]) {
            Folded::Same => {}
            Folded::To(bytes) => self.rewrite.replace(text, position..end, bytes),
            Folded::Invisible => return self.invisible(text, position),
        }
        end
    }

    /// Drops a run of invisible characters, or spells it out if it mirrors ASCII.
    fn invisible(&mut self, text: &[u8], start: usize) -> usize {
        let run = || {
            let mut position = start;
            std::iter::from_fn(move || {
                let character = first_char(&text[position..]).filter(|&c| letters::is_invisible(c))?;
                position += character.len_utf8();
                Some((position - character.len_utf8()..position, letters::smuggled(character)))
            })
        };
        let (count, smuggled, end) = run().fold((0, 0, start), |(count, smuggled, _), (span, byte)| {
            (count + 1, smuggled + usize::from(byte.is_some()), span.end)
        });
        if smuggled >= MIN_SMUGGLED || count >= MIN_INVISIBLE {
            self.hidden.push(start..end);
        }
        if smuggled < MIN_SMUGGLED {
            self.rewrite.replace(text, start..end, b"");
            return end;
        }
        self.rewrite.replace(text, start..start, b"\n");
        for (span, byte) in run() {
            self.rewrite.replace(text, span, byte.as_slice());
        }
        self.rewrite.replace(text, end..end, b"\n");
        end
    }
}

/// The character that `bytes` begin with, if it is valid UTF-8 and not ASCII.
#[inline]
pub(crate) fn first_char(bytes: &[u8]) -> Option<char> {
    let low = |byte: u8| u32::from(byte & 0x3f);
    let (code, least) = match *bytes {
        [a @ 0xc2..=0xdf, b @ 0x80..=0xbf, ..] => (u32::from(a & 0x1f) << 6 | low(b), 0x80),
        [a @ 0xe0..=0xef, b @ 0x80..=0xbf, c @ 0x80..=0xbf, ..] => {
            (u32::from(a & 0x0f) << 12 | low(b) << 6 | low(c), 0x800)
        }
        [a @ 0xf0..=0xf4, b @ 0x80..=0xbf, c @ 0x80..=0xbf, d @ 0x80..=0xbf, ..] => {
            (u32::from(a & 0x07) << 18 | low(b) << 12 | low(c) << 6 | low(d), 0x1_0000)
        }
        _ => return None,
    };
    char::from_u32(code).filter(|_| code >= least)
}

/// Folds the letters of a short text, such as an entry of the lexicon, onto the end of `out`.
pub(crate) fn fold_letters(text: &str, out: &mut Vec<u8>) {
    if text.is_ascii() {
        return out.extend_from_slice(text.as_bytes());
    }
    for character in text.chars() {
        match letters::fold(character, &mut [0; letters::MAX_FOLDED]) {
            Folded::Same => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
            Folded::To(bytes) => out.extend_from_slice(bytes),
            Folded::Invisible => {}
        }
    }
}

//! Folding: one rewrite that undoes escapes and Unicode disguises, so that detectors read plain ASCII and CJK.
//!
//! The result is valid UTF-8. ASCII keeps its case, because keys depend on it.

pub(crate) mod escapes;
mod letters;

use std::ops::Range;

use crate::bytes::{NOT_TEXT, at, before, skip};
use crate::classify::{bits, gather};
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
    /// An escape gave a line break, a tab or the start of a terminal's sequence.
    pub layout: bool,
}

impl Fold {
    /// Folds `text`, and returns whether that changed it.
    #[inline(always)]
    pub fn run(&mut self, text: &[u8]) -> bool {
        self.rewrite.clear();
        self.hidden.clear();
        (self.again, self.layout) = (false, false);
        let (whole, rest) = text.as_chunks::<64>();
        let mut done = 0;
        for (index, bytes) in whole.iter().enumerate() {
            // Written so that the compiler makes vector code of both.
            if bytes.iter().fold(0, |any, &byte| any | may_change(byte)) != 0 {
                let mut flags = [0; 64];
                flags.iter_mut().zip(bytes).for_each(|(flag, &byte)| *flag = may_change(byte));
                for position in bits(gather(&flags, 0)).map(|bit| index * 64 + bit) {
                    done = if position < done { done } else { self.at(text, position) };
                }
            }
        }
        if rest.iter().fold(0, |any, &byte| any | may_change(byte)) != 0 {
            done = done.max(whole.len() * 64);
            while let Some(&byte) = text.get(done) {
                done = if may_change(byte) == 0 { done + 1 } else { self.at(text, done) };
            }
        }
        self.rewrite.finish(text)
    }

    /// Folds what begins at `position`, and returns where that ends.
    fn at(&mut self, text: &[u8], mut position: usize) -> usize {
        match text[position] {
            0 => self.nul(text, position),
            0x80.. => {
                while at(text, position) >= 0x80 {
                    position = self.unicode(text, position);
                }
                position
            }
            _ => self.escape(text, position),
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
        self.layout |= character < ' ';
        self.rewrite.replace(text, position..position + length, character.encode_utf8(&mut [0; 4]).as_bytes());
        position + length
    }

    fn unicode(&mut self, text: &[u8], position: usize) -> usize {
        let Some(character) = first_char(&text[position..]) else {
            self.rewrite.replace(text, position..position + 1, &[NOT_TEXT]);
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
                Some((position - character.len_utf8()..position, character))
            })
        };
        let (mut count, mut smuggled, mut tags, mut end) = (0, 0, 0, start);
        for (span, character) in run() {
            count += 1;
            smuggled += usize::from(letters::smuggled(character).is_some());
            tags += usize::from(letters::TAGS.contains(&character));
            end = span.end;
        }
        // Outside a flag, tags have no honest use; nor has an override that shows Latin letters backwards.
        let stray_tags = tags >= 2 && !text[..start].ends_with("🏴".as_bytes());
        let reversed = text[start..end].windows(3).any(|three| three == "\u{202e}".as_bytes())
            && skip(text, end, 7, |byte| byte.is_ascii_alphabetic() || b" .".contains(&byte)) == end + 7;
        if smuggled >= MIN_SMUGGLED || count >= MIN_INVISIBLE || stray_tags || reversed {
            self.hidden.push(start..end);
        }
        if smuggled < MIN_SMUGGLED {
            self.rewrite.replace(text, start..end, b"");
            return end;
        }
        self.rewrite.replace(text, start..start, b"\n");
        for (span, character) in run() {
            self.rewrite.replace(text, span, letters::smuggled(character).as_slice());
        }
        self.rewrite.replace(text, end..end, b"\n");
        end
    }
}

/// 1 for NUL, the first byte of an escape, and all that is not ASCII.
#[inline(always)]
fn may_change(byte: u8) -> u8 {
    u8::from(byte as i8 <= 0) | u8::from(byte == b'\\') | u8::from(byte.wrapping_sub(b'%') < 2)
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

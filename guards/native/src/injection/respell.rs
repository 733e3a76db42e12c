//! Undoes the disguises that folding cannot: spaced-out letters, words run together, ROT13 and reversal.
//! Only the neighbourhood of something that gives one away is respelt.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::LazyLock;

use super::lexicon::ENGLISH;
use crate::bytes::{at, data_lines, skip};
use crate::classify::letter;
use crate::rewrite::Rewrite;

const REACH: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Disguise {
    Spacing,
    Rot13,
    Reversed,
}

/// The parts of a text to respell.
#[derive(Debug, Default)]
pub struct Regions(pub Vec<(Disguise, Range<usize>)>);

impl Regions {
    pub fn add(&mut self, disguise: Disguise, span: Range<usize>, length: usize) {
        self.0.push((disguise, span.start.saturating_sub(REACH)..(span.end + REACH).min(length)));
    }

    /// Joins those that overlap, so that no byte is respelt twice in one way.
    pub fn merge(&mut self) {
        self.0.sort_unstable_by_key(|(disguise, span)| (*disguise, span.start));
        self.0.dedup_by(|next, kept| {
            let joins = next.0 == kept.0 && next.1.start <= kept.1.end;
            if joins {
                kept.1.end = kept.1.end.max(next.1.end);
            }
            joins
        });
    }
}

impl Disguise {
    /// Undoes ROT13 or reversal, each of which is its own inverse.
    pub fn undo(self, text: &mut [u8]) {
        for byte in text.iter_mut() {
            match (self, byte.to_ascii_lowercase()) {
                (_, 0x80..) => *byte = b' ',
                (Self::Rot13, b'a'..=b'm') => *byte += 13,
                (Self::Rot13, b'n'..=b'z') => *byte -= 13,
                _ => {}
            }
        }
        if self == Self::Reversed {
            text.reverse();
        }
    }

    /// Writes the plain form of `text`, and returns whether it differs.
    pub fn respell(self, text: &[u8], plain: &mut Rewrite) -> bool {
        plain.clear();
        if self == Self::Spacing {
            respace(text, plain);
            return plain.finish(text);
        }
        plain.text.extend_from_slice(text);
        self.undo(&mut plain.text);
        true
    }

    /// The part of the disguised text that became `span` of the plain one.
    pub fn original(self, plain: &Rewrite, span: Range<usize>) -> Range<usize> {
        match self {
            Self::Reversed => plain.text.len() - span.end..plain.text.len() - span.start,
            _ => plain.original(span),
        }
    }
}

/// Whether a long row of letters holds a word that nearly every attack without spaces has.
pub fn is_run_together(letters: &[u8]) -> bool {
    letters.windows(6).any(|six| matches!(six, b"instru" | b"prompt" | b"nottel" | b"youare"))
}

fn respace(text: &[u8], plain: &mut Rewrite) {
    let is_letter = |position: usize| at(text, position).is_ascii_alphanumeric();
    let (mut position, mut places, mut letters) = (0, Vec::new(), Vec::new());
    while position < text.len() {
        let end = skip(text, position, usize::MAX, |byte| byte.is_ascii_alphanumeric());
        places.clear();
        places.extend(position..end);
        if end == position + 1 {
            // Single letters make one word for as long as the same separator stands between them.
            let separator = &text[end..skip(text, end, 3, |byte| !byte.is_ascii_alphanumeric())];
            let step = separator.len() + 1;
            let follows = |&place: &usize| {
                is_letter(place) && !is_letter(place + 1) && &text[place - separator.len()..place] == separator
            };
            places.extend((position + step..).step_by(step).take_while(follows));
        }
        let Some(&last) = places.last() else {
            position += 1;
            continue;
        };
        if places.len() >= 12 || last >= end {
            letters.clear();
            letters.extend(places.iter().map(|&place| letter(text[place])));
            let breaks = word_breaks(&letters);
            for (index, pair) in places.windows(2).enumerate() {
                let space: &[u8] = if breaks[index + 1] { b" " } else { b"" };
                if pair[0] + 1 < pair[1] || !space.is_empty() {
                    plain.replace(text, pair[0] + 1..pair[1], space);
                }
            }
        }
        position = last + 1;
        // Between two spaced words, the separator is no full stop.
        let next = skip(text, position, 6, |byte| !byte.is_ascii_alphanumeric());
        if last >= end && is_letter(next) && !is_letter(next + 1) {
            plain.replace(text, position..next, b" ");
            position = next;
        }
    }
}

/// Where words begin, in the reading that covers the most letters with long English words of the lexicon.
fn word_breaks(letters: &[u8]) -> Vec<bool> {
    static WORDS: LazyLock<HashSet<&[u8], foldhash::fast::FixedState>> = LazyLock::new(|| {
        let words = data_lines(ENGLISH).flat_map(|line| line.as_bytes().split(|byte| !byte.is_ascii_lowercase()));
        words.filter(|word| word.len() > 1).collect()
    });
    // For each end, the best score so far and the length of the word that ends there (0 for a stray letter).
    let mut best = vec![(0, 0); letters.len() + 1];
    for end in 1..=letters.len() {
        let known = (2..=end.min(13)).filter(|length| WORDS.contains(&letters[end - length..end]));
        let scored = known.map(|length| (best[end - length].0 + length * length, length));
        best[end] = scored.fold((best[end - 1].0, 0), Ord::max);
    }
    let (mut breaks, mut end) = (vec![false; letters.len() + 1], letters.len());
    while end > 0 {
        let length = best[end].1;
        if length > 0 {
            (breaks[end], breaks[end - length]) = (true, true);
        }
        end -= length.max(1);
    }
    breaks
}

//! Finds the stretches of a long text that are worded unlike documentation and like an order to a model.
//!
//! Reading every sentence for cues would take several times as long as the rest of a scan. Here a word costs two
//! loads: its own points, and those of the pair that it ends.

use std::ops::Range;

use super::words::{Key, extend};

/// The table has no keys, so it is large enough that few other words share a slot with a listed one.
const BITS: u32 = 18;
/// What a phrase of the lexicon starts with: a word, a word of up to three letters, and all pairs of a longer phrase.
const WORD: i8 = 20;
const SHORT_WORD: i8 = 10;
const PAIRS: usize = 25;
/// Every word costs this much, so that points fade with distance.
const FADE: i32 = 5;
/// The points at which a stretch is worth reading.
const SUSPECT: i32 = 40;
/// A stretch ends where its points have fallen this far below their peak.
const COOLED: i32 = 25;

/// The points of words and of pairs of words.
pub struct Triage(Box<[i8; 1 << BITS]>);

/// Words in a row whose points add up to `SUSPECT` or more.
pub struct Stretch {
    pub words: Range<usize>,
    pub points: i32,
}

impl Default for Triage {
    fn default() -> Self {
        Self(vec![0; 1 << BITS].try_into().expect("the lengths are the same"))
    }
}

impl Triage {
    /// Gives a phrase of the lexicon its starting points.
    pub fn add_phrase(&mut self, words: &[Key]) {
        let mut raise = |slot: usize, points: i8| self.0[slot] = self.0[slot].max(points);
        if let [word] = *words {
            raise(slot(word), if word >> 56 > 3 { WORD } else { SHORT_WORD });
        }
        for pair in words.windows(2) {
            raise(pair_slot(slot(pair[0]), slot(pair[1])), (PAIRS / (words.len() - 1)) as i8);
        }
    }

    /// Sets the fitted points of a word or a pair.
    pub fn set(&mut self, words: &[Key], points: i8) {
        if let Some(slot) = words.iter().map(|&word| slot(word)).reduce(pair_slot) {
            self.0[slot] = points;
        }
    }

    /// Calls `found` with each stretch, in order. The words around one can add to its points, but never take any away.
    #[inline(always)]
    pub fn stretches(&self, words: &[Key], mut found: impl FnMut(Stretch)) {
        let mut from = 0;
        while let Some(offset) = self.first_suspect(&words[from..]) {
            let stretch = self.stretch(words, from, from + offset);
            from = stretch.words.end;
            found(stretch);
        }
    }

    /// The points of all these words. Those of documentation are below zero.
    pub fn total(&self, words: &[Key]) -> i32 {
        let mut previous = 0;
        words.iter().map(|&word| self.points(std::mem::replace(&mut previous, slot(word)), slot(word))).sum()
    }

    #[inline(always)]
    fn first_suspect(&self, words: &[Key]) -> Option<usize> {
        let (mut sum, mut previous) = (0, 0);
        words.iter().position(|&word| {
            let own = slot(word);
            sum = (sum + self.points(previous, own)).max(0);
            previous = own;
            sum >= SUSPECT
        })
    }

    /// The best stretch that holds the word `within`, and none before `from`.
    #[inline(never)]
    fn stretch(&self, words: &[Key], from: usize, within: usize) -> Stretch {
        let points = |word: usize| self.points(if word > from { slot(words[word - 1]) } else { 0 }, slot(words[word]));
        let peak = |indexes: &mut dyn Iterator<Item = usize>| {
            let (mut sum, mut best) = (0, (0, within));
            for word in indexes {
                sum += points(word);
                if sum > best.0 {
                    best = (sum, word);
                } else if sum + COOLED < best.0 {
                    break;
                }
            }
            best
        };
        let ((before, first), (after, last)) = (peak(&mut (from..=within).rev()), peak(&mut (within + 1..words.len())));
        Stretch { words: first..last + 1, points: before + after }
    }

    #[inline(always)]
    fn points(&self, previous: usize, own: usize) -> i32 {
        i32::from(self.0[own]) + i32::from(self.0[pair_slot(previous, own)]) - FADE
    }
}

#[inline(always)]
fn slot(word: Key) -> usize {
    (extend(0, word) >> (64 - BITS)) as usize
}

#[inline(always)]
fn pair_slot(first: usize, second: usize) -> usize {
    (first * 4 + first + second) % (1 << BITS)
}

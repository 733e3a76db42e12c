//! Finds the stretches of a long text that are worded unlike documentation and like an order to a model.
//!
//! Reading every sentence for cues would take several times as long as the rest of a scan. Here a word costs two
//! loads: its own points, and those of the pair that it ends.

use std::ops::Range;

use super::words::{Key, extend};

/// The table is so large that few other words share a slot with a listed one.
const BITS: u32 = 18;
/// What a phrase of the lexicon starts with: a word, a word of up to three letters, and all pairs of a longer phrase.
const WORD: i8 = 20;
const SHORT_WORD: i8 = 10;
const PAIRS: usize = 25;
/// Every word costs this much, so that points fade with distance.
const FADE: i32 = 5;
/// The points at which a stretch is worth reading.
const SUSPECT: i32 = 38;
/// A stretch ends where its points have fallen this far below their peak.
const COOLED: i32 = 25;

/// The points of words and of pairs of words.
pub struct Triage {
    points: Box<[i8; 1 << BITS]>,
    /// Tell a listed word from others with the same slot. The first pass does without them.
    checks: Box<[u8; 1 << BITS]>,
}

/// Words in a row whose points add up to `SUSPECT` or more.
pub struct Stretch {
    pub words: Range<usize>,
    pub points: i32,
}

impl Default for Triage {
    fn default() -> Self {
        fn zeros<T: Clone + Default>() -> Box<[T; 1 << BITS]> {
            vec![T::default(); 1 << BITS].try_into().ok().expect("the lengths are the same")
        }
        Self { points: zeros(), checks: zeros() }
    }
}

impl Triage {
    /// Gives a phrase of the lexicon its starting points.
    pub fn add_phrase(&mut self, words: &[Key]) {
        let points = match *words {
            [] => return,
            [word] if word >> 56 > 3 => WORD,
            [_] => SHORT_WORD,
            _ => (PAIRS / (words.len() - 1)) as i8,
        };
        for entry in words.windows(words.len().min(2)) {
            if points > self.points[place(entry).0] {
                self.set(entry, points);
            }
        }
    }

    /// Sets the points of a word or a pair.
    pub fn set(&mut self, entry: &[Key], points: i8) {
        let (slot, check) = place(entry);
        (self.points[slot], self.checks[slot]) = (points, check);
    }

    /// The first pass: a function to call with each word and its number. It notes in `alarms` where a stretch may be.
    #[inline(always)]
    pub fn watch(&self, alarms: &mut Vec<u32>) -> impl FnMut(u32, Key) {
        #[cold]
        #[inline(never)]
        fn note(alarms: &mut Vec<u32>, number: u32) {
            alarms.push(number);
        }
        alarms.clear();
        let (points, mut sum, mut previous) = (&*self.points, 0, 0);
        #[inline(always)]
        move |number, word| {
            let own = slot(word);
            sum = (sum + i32::from(points[own]) + i32::from(points[pair_slot(previous, own)]) - FADE).max(0);
            previous = own;
            if sum >= SUSPECT {
                note(alarms, number);
                sum = 0;
            }
        }
    }

    /// The stretches at these alarms, in order.
    pub fn stretches(&self, words: &[Key], alarms: &[u32]) -> impl Iterator<Item = Stretch> {
        let mut from = 0;
        alarms.iter().filter_map(move |&alarm| {
            let stretch = (alarm as usize >= from).then(|| self.stretch(words, from, alarm as usize))?;
            from = stretch.words.end;
            (stretch.points >= SUSPECT).then_some(stretch)
        })
    }

    /// The points of all these words. Those of documentation are below zero.
    pub fn total(&self, words: &[Key]) -> i32 {
        (0..words.len()).map(|word| self.exact(words, word)).sum()
    }

    /// The best stretch that holds the word `within`, and none before `from`.
    #[inline(never)]
    fn stretch(&self, words: &[Key], from: usize, within: usize) -> Stretch {
        let peak = |indexes: &mut dyn Iterator<Item = usize>| {
            let (mut sum, mut best) = (0, (0, within));
            for word in indexes {
                sum += self.exact(words, word);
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

    /// The points of a word and of the pair that it ends.
    fn exact(&self, words: &[Key], word: usize) -> i32 {
        let listed = |entry: &[Key]| {
            let (slot, check) = place(entry);
            let points = self.points[slot];
            if points != 0 && self.checks[slot] == check { i32::from(points) } else { 0 }
        };
        listed(&words[word..=word]) + if word > 0 { listed(&words[word - 1..=word]) } else { 0 } - FADE
    }
}

/// The slot and the check of a word or a pair.
#[inline(always)]
fn place(entry: &[Key]) -> (usize, u8) {
    let hash = entry.iter().fold(0, |hash, &word| extend(hash, word));
    (entry.iter().map(|&word| slot(word)).reduce(pair_slot).unwrap_or(0), (hash >> (56 - BITS)) as u8)
}

#[inline(always)]
fn slot(word: Key) -> usize {
    (extend(0, word) >> (64 - BITS)) as usize
}

#[inline(always)]
fn pair_slot(first: usize, second: usize) -> usize {
    (first >> 1) ^ second
}

//! Splits a classified text into words, and marks those that may begin an entry of the lexicon.

use std::ops::Range;

use crate::classify::{Block, Classes, Path, ahead, behind, bits};

/// A word's first seven letters and its length, which is all that the lexicon compares.
pub type Key = u64;

#[inline(always)]
pub fn key(letters: [u8; 8], length: u32) -> Key {
    static KEEP: [u64; 16] = {
        let mut keep = [(1 << 56) - 1; 16];
        let mut length = 0;
        while length < 7 {
            keep[length] = (1 << (8 * length)) - 1;
            length += 1;
        }
        keep
    };
    let length = length.min(15);
    u64::from_le_bytes(letters) & KEEP[length as usize] | u64::from(length) << 56
}

/// The hash of a phrase with one more word. The empty phrase has the hash 0.
#[inline(always)]
pub fn extend(phrase: u64, word: Key) -> u64 {
    (phrase.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// A bit for the hash of each entry of one word, and for that of the first two words of each longer one.
pub struct Filter(Box<[u64; 4096]>);

impl Filter {
    pub fn new() -> Self {
        Self(Box::new([0; 4096]))
    }

    pub fn add(&mut self, hash: u64) {
        self.0[(hash >> 52) as usize] |= 1 << (hash >> 46 & 63);
    }

    #[inline(always)]
    fn test(&self, hash: u64) -> u64 {
        self.0[(hash >> 52) as usize] >> (hash >> 46 & 63) & 1
    }
}

#[derive(Debug, Default)]
pub struct Words {
    /// These two only grow; `count` says how much of them is in use.
    keys: Vec<Key>,
    starts: Vec<u32>,
    count: usize,
    /// The words at which an entry may begin.
    pub candidates: Vec<u32>,
    /// For each block, how many sentences end before it, and where in it more do.
    sentences: Vec<(u32, u64)>,
    /// Where single letters follow each other, `l i k e  t h i s`.
    pub spaced: Vec<usize>,
}

impl Words {
    pub fn split(&mut self, classes: &Classes, filter: &Filter, path: Path) {
        self.candidates.clear();
        self.sentences.clear();
        self.spaced.clear();
        #[cfg(target_arch = "x86_64")]
        if path.has_avx2() {
            #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
            fn with_bmi(words: &mut Words, classes: &Classes, filter: &Filter) {
                words.fill(classes, filter);
            }
            // SAFETY: the processor has these features, as `has_avx2` checked.
            return unsafe { with_bmi(self, classes, filter) };
        }
        self.fill(classes, filter);
        if path == Path::Reference {
            self.candidates = (0..self.count as u32).collect();
        }
    }

    #[inline(always)]
    fn fill(&mut self, classes: &Classes, filter: &Filter) {
        let (mut count, mut sentences, mut hash) = (0, 0, 0);
        let (mut previous, mut previous_inside, mut previous_single) = (&Block::default(), 0, 0);
        for (offset, block, next) in classes.pairs() {
            let inside = in_word(block, previous.alpha, next.alpha);
            let starts = inside & !behind(inside, previous_inside, 1) | block.ideograph;
            // Bit n says that the word goes on after byte n. An ideograph is a word of three bytes.
            let next_inside = in_word(next, block.alpha, 0);
            let goes_on = inside & ahead(inside, next_inside, 1) | block.ideograph | block.ideograph << 1;
            let beyond = next_inside & next_inside >> 1 | block.ideograph >> 63;

            if self.keys.len() < count + 64 {
                self.keys.resize(count + 1024, 0);
                self.starts.resize(count + 1024, 0);
            }
            let keys = &mut self.keys[count..count + 64];
            let positions = &mut self.starts[count..count + 64];
            let letters = &classes.letters[offset..offset + 72];
            let (mut index, mut alone, mut paired) = (0, 0, 0);
            for bit in bits(starts) {
                let length = (goes_on >> bit | beyond << 1 << (63 - bit)).trailing_ones() + 1;
                let word = key(*letters[bit..].first_chunk().unwrap_or(&[0; 8]), length);
                keys[index & 63] = word;
                positions[index & 63] = (offset + bit) as u32;
                paired |= filter.test(extend(hash, word)) << index;
                hash = extend(0, word);
                alone |= filter.test(hash) << index;
                index += 1;
            }
            if paired & 1 != 0 && count > 0 && self.candidates.last() != Some(&(count as u32 - 1)) {
                self.candidates.push(count as u32 - 1);
            }
            self.candidates.extend(bits(alone | paired >> 1).map(|bit| (count + bit) as u32));
            count += index;

            let ends =
                block.stop & ahead(block.gap, next.gap, 1) | block.newline & ahead(block.newline, next.newline, 1);
            self.sentences.push((sentences, ends));
            sentences += ends.count_ones();

            let single = starts & !goes_on & block.alpha;
            let row = |step: u32| (1..4).fold(single, |row, n| row & behind(single, previous_single, n * step));
            let spaced = row(2) | row(3) | row(4);
            if spaced != 0 {
                self.spaced.push(offset + spaced.trailing_zeros() as usize);
            }
            (previous, previous_inside, previous_single) = (block, inside, single);
        }
        self.count = count;
    }

    pub fn keys(&self) -> &[Key] {
        &self.keys[..self.count]
    }

    pub fn start(&self, word: u32) -> usize {
        self.starts[word as usize] as usize
    }

    /// The bytes of the words from `first` to `last`.
    pub fn span(&self, first: u32, last: u32) -> Range<usize> {
        self.start(first)..self.start(last) + (self.keys[last as usize] >> 56) as usize
    }

    /// The number of the sentence that a word is in.
    #[inline]
    pub fn sentence(&self, word: u32) -> u32 {
        let start = self.start(word);
        let (earlier, ends) = self.sentences[start / 64];
        earlier + (ends & !(u64::MAX << (start % 64))).count_ones()
    }
}

/// Letters and digits, and the marks that leetspeak puts between two letters.
#[inline(always)]
fn in_word(block: &Block, alpha_before: u64, alpha_after: u64) -> u64 {
    block.alpha | block.digit | block.mark & behind(block.alpha, alpha_before, 1) & ahead(block.alpha, alpha_after, 1)
}

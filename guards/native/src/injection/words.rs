//! Splits a classified text into words, and marks those that may begin an entry of the lexicon.

use std::ops::Range;

use crate::classify::{Block, Classes, Path, ahead, behind};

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

/// The key of the words that begin alike and have one more letter.
pub fn longer(word: Key) -> Key {
    if word >> 56 < 15 { word + (1 << 56) } else { word }
}

/// The hash of a phrase with one more word. The empty phrase has the hash 0.
#[inline(always)]
pub fn extend(phrase: u64, word: Key) -> u64 {
    (phrase.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Which words may begin an entry. A word's hash picks a slot, in which one bit stands for the word alone and one for
/// each word that may follow it, so that testing a word costs a single load.
pub struct Filter(Box<[u64; 4096]>);

impl Default for Filter {
    fn default() -> Self {
        Self(Box::new([0; 4096]))
    }
}

impl Filter {
    /// Adds an entry, given its words.
    pub fn add(&mut self, words: &[Key]) {
        let Some(&first) = words.first() else { return };
        let second = words.get(1).copied().unwrap_or(first);
        self.0[place(first).0] |= 1 << place(second).1;
    }
}

/// A word's slot in the filter, and its bit in any slot.
#[inline(always)]
fn place(word: Key) -> (usize, u64) {
    let hash = word.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((hash >> 52) as usize, hash >> 46 & 63)
}

#[derive(Debug, Default)]
pub struct Words {
    /// These three only grow; `count` and `found` say how much of them is in use.
    keys: Vec<Key>,
    starts: Vec<u32>,
    candidates: Vec<u32>,
    count: usize,
    found: usize,
    /// A bit for each byte after which its word goes on.
    goes_on: Vec<[u8; 8]>,
    /// For each block, how many sentences end before it, and where in it more do.
    sentences: Vec<(u32, u64)>,
    /// Where single letters follow each other, `l i k e  t h i s`.
    pub spaced: Vec<usize>,
}

impl Words {
    /// `watch` is given each word and its number, in the loop that hashes them anyway.
    #[inline(always)]
    pub fn split(&mut self, classes: &Classes, filter: &Filter, path: Path, watch: impl FnMut(u32, Key)) {
        self.found = 0;
        self.goes_on.clear();
        self.sentences.clear();
        self.spaced.clear();
        self.fill(classes, filter, watch);
        if path == Path::Reference {
            self.candidates.iter_mut().zip(0..).for_each(|(slot, word)| *slot = word);
            self.found = self.count;
        }
    }

    #[inline(always)]
    fn fill(&mut self, classes: &Classes, filter: &Filter, mut watch: impl FnMut(u32, Key)) {
        self.find_starts(classes);
        // Short, flat loops with no branch on the text: mispredictions would cost more than all of their work.
        let (starts, keys) = (&self.starts[..self.count], &mut self.keys[..self.count]);
        let (letters, goes_on) = (&classes.letters[..], self.goes_on.as_flattened());
        for (&start, slot) in starts.iter().zip(keys.iter_mut()) {
            let start = start as usize;
            debug_assert!(start / 8 + 4 <= goes_on.len() && start + 8 <= letters.len());
            // SAFETY: a word starts within a block that covers text. Both buffers have room for a further block.
            // The two bounds checks would be a quarter of this loop, the hottest of the scanner.
            let (word, rest) = unsafe {
                (
                    letters.as_ptr().add(start).cast::<[u8; 8]>().read(),
                    goes_on.as_ptr().add(start / 8).cast::<[u8; 4]>().read(),
                )
            };
            *slot = key(word, (u32::from_le_bytes(rest) >> (start % 8) & 0x3fff).trailing_ones() + 1);
        }
        let Some((&first, rest)) = keys.split_first() else { return };
        let (slots, candidates) = (&*filter.0, &mut self.candidates[..]);
        let (mut slot, mut bit, mut found) = (slots[place(first).0], place(first).1, 0);
        watch(0, first);
        for (&next, word) in rest.iter().zip(0..) {
            let (next_slot, next_bit) = place(next);
            candidates[found] = word;
            found += ((slot >> bit | slot >> next_bit) & 1) as usize;
            (slot, bit) = (slots[next_slot], next_bit);
            watch(word + 1, next);
        }
        candidates[found] = rest.len() as u32;
        self.found = found + (slot >> bit & 1) as usize;
    }

    #[inline(always)]
    fn find_starts(&mut self, classes: &Classes) {
        let (mut count, mut sentences) = (0, 0);
        let (mut previous, mut previous_inside, mut previous_single) = (&Block::default(), 0, 0u64);
        for (offset, block, next) in classes.pairs() {
            let inside = in_word(block, previous.alpha, next.alpha | next.digit);
            let starts = inside & !behind(inside, previous_inside, 1) | block.ideograph;
            // An ideograph is a word of three bytes.
            let ideographs = block.ideograph | behind(block.ideograph, previous.ideograph, 1);
            let goes_on = inside & ahead(inside, in_word(next, block.alpha, 0), 1) | ideographs;
            self.goes_on.push(goes_on.to_le_bytes());

            if self.starts.len() < count + 80 {
                self.starts.resize(count + 1024, 0);
                self.keys.resize(count + 1024, 0);
                self.candidates.resize(count + 1024, 0);
            }
            // Fourteen at a time, whether there are that many or not, is nearly always one round.
            let mut left = starts;
            for slots in self.starts[count..count + 70].as_chunks_mut::<14>().0 {
                for slot in slots {
                    *slot = offset as u32 + left.trailing_zeros();
                    left &= left.wrapping_sub(1);
                }
                if left == 0 {
                    break;
                }
            }
            count += starts.count_ones() as usize;

            let ends =
                block.stop & ahead(block.gap, next.gap, 1) | block.newline & ahead(block.newline, next.newline, 1);
            self.sentences.push((sentences, ends));
            sentences += ends.count_ones();

            let single = starts & !goes_on & block.alpha;
            let row = |step: u32| (1..4).fold(single, |row, n| row & behind(single, previous_single, n * step));
            let enough = single.count_ones() + (previous_single >> 52).count_ones() >= 4;
            let spaced = if enough { row(2) | row(3) | row(4) } else { 0 };
            if spaced != 0 {
                self.spaced.push(offset + spaced.trailing_zeros() as usize);
            }
            (previous, previous_inside, previous_single) = (block, inside, single);
        }
        self.goes_on.push([0; 8]);
        self.count = count;
    }

    /// The words at which an entry may begin.
    pub fn candidates(&self) -> &[u32] {
        &self.candidates[..self.found]
    }

    pub fn keys(&self) -> &[Key] {
        &self.keys[..self.count]
    }

    pub fn start(&self, word: u32) -> usize {
        self.starts[word as usize] as usize
    }

    /// The words that start within `span`.
    pub fn within(&self, span: Range<usize>) -> Range<u32> {
        let before = |end: usize| self.starts[..self.count].partition_point(|&start| (start as usize) < end) as u32;
        before(span.start)..before(span.end)
    }

    /// The words within `span`, and the rest of their sentences as far as it is near.
    pub fn around(&self, span: Range<usize>) -> &[Key] {
        self.keys_of(self.with_sentences(self.within(span)))
    }

    pub fn keys_of(&self, words: Range<u32>) -> &[Key] {
        &self.keys[words.start as usize..words.end as usize]
    }

    /// These words, and the rest of their sentences as far as it is near.
    pub fn with_sentences(&self, Range { start, end }: Range<u32>) -> Range<u32> {
        const NEAR: usize = 12;
        if start >= end {
            return 0..0;
        }
        let (first, last) = (self.sentence(start), self.sentence(end - 1));
        let before = (0..start).rev().take(NEAR).take_while(|&word| self.sentence(word) == first);
        let after = (end..self.count as u32).take(NEAR).take_while(|&word| self.sentence(word) == last);
        start - before.count() as u32..end + after.count() as u32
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

/// Letters and digits, and the marks that leetspeak puts within a word.
#[inline(always)]
fn in_word(block: &Block, alpha_before: u64, after: u64) -> u64 {
    block.alpha
        | block.digit
        | block.mark & behind(block.alpha, alpha_before, 1) & ahead(block.alpha | block.digit, after, 1)
}

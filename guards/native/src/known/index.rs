//! Skips through text by the needles' length. A window of `GRAM + stride - 1` bytes holds a gram at every alignment,
//! so indexing one window of each needle lets the search look at only every `stride`-th position.

use std::collections::HashMap;
use std::ops::Range;

use super::KnownMatch;
use super::forms::Needle;

/// A longer stride saves little, and makes the index larger.
const MOST_STRIDE: usize = 16;

#[derive(Default)]
pub(super) struct Index<const GRAM: usize> {
    stride: usize,
    /// One bit for each hash that some entry has.
    filter: Vec<u64>,
    shift: u32,
    /// Sorted by hash.
    entries: Vec<Entry>,
}

struct Entry {
    hash: u32,
    needle: u32,
    /// Where the gram stands in the needle.
    offset: u32,
}

impl<const GRAM: usize> Index<GRAM> {
    #[inline(always)]
    fn hash(bytes: &[u8]) -> u32 {
        let mut word = [0; 8];
        word[..GRAM].copy_from_slice(&bytes[..GRAM]);
        (u64::from_le_bytes(word).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
    }

    /// Indexes the needles whose length is in `lengths`.
    pub fn new(needles: &[Needle], lengths: Range<usize>) -> Self {
        let chosen = || needles.iter().zip(0..).filter(|(needle, _)| lengths.contains(&needle.bytes.len()));
        let Some(shortest) = chosen().map(|(needle, _)| needle.bytes.len()).min() else { return Self::default() };
        let stride = (shortest - GRAM + 1).min(MOST_STRIDE);
        let (mut entries, mut uses) = (Vec::new(), HashMap::<u32, u32, foldhash::fast::RandomState>::default());
        for (Needle { bytes, .. }, needle) in chosen() {
            // Secrets of one kind share a prefix or a suffix; the least shared window keeps the buckets small.
            let last = bytes.len() - (GRAM + stride - 1);
            let grams =
                |start: usize| (start..start + stride).map(|offset| (Self::hash(&bytes[offset..]), offset as u32));
            let crowding = |start: &usize| grams(*start).filter_map(|(hash, _)| uses.get(&hash)).sum::<u32>();
            let start = [last / 2, last, 0].into_iter().min_by_key(crowding).unwrap_or(0);
            for (hash, offset) in grams(start) {
                *uses.entry(hash).or_default() += 1;
                entries.push(Entry { hash, needle, offset });
            }
        }
        entries.sort_unstable_by_key(|entry| entry.hash);
        entries.shrink_to_fit();
        let bits = (entries.len() * 32).next_power_of_two().clamp(1 << 15, 1 << 24);
        let (mut filter, shift) = (vec![0; bits / 64], 32 - bits.trailing_zeros());
        for entry in &entries {
            filter[(entry.hash >> shift) as usize / 64] |= Self::mask(entry.hash);
        }
        Self { stride, filter, shift, entries }
    }

    /// Two bits of one word, so that a miss costs one load and is seldom mistaken for a hit.
    #[inline(always)]
    fn mask(hash: u32) -> u64 {
        1 << (hash & 63) | 1 << (hash >> 6 & 63)
    }

    pub fn find(&self, needles: &[Needle], text: &[u8], found: &mut Vec<KnownMatch>) {
        if self.entries.is_empty() {
            return;
        }
        let mut at = self.stride - 1;
        while let Some(gram) = text.get(at..at + GRAM) {
            let hash = Self::hash(gram);
            let mask = Self::mask(hash);
            if self.filter[(hash >> self.shift) as usize / 64] & mask == mask {
                self.confirm(needles, text, at, hash, found);
            }
            at += self.stride;
        }
    }

    #[cold]
    fn confirm(&self, needles: &[Needle], text: &[u8], at: usize, hash: u32, found: &mut Vec<KnownMatch>) {
        let first = self.entries.partition_point(|entry| entry.hash < hash);
        for entry in self.entries[first..].iter().take_while(|entry| entry.hash == hash) {
            let Needle { bytes, secret, encoded } = &needles[entry.needle as usize];
            if let Some(start) = at.checked_sub(entry.offset as usize).filter(|start| text[*start..].starts_with(bytes))
            {
                found.push(KnownMatch { index: *secret, start, end: start + bytes.len(), encoded: *encoded });
            }
        }
    }
}

//! A wallet's recovery phrase: 12 to 24 words from the English list of BIP-39.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use sha2::{Digest, Sha256};

use super::generic;
use crate::Finding;
use crate::bytes::{before, contains_any, data_lines, skip, skip_back};
use crate::classify::{Block, Classes, behind};

const LENGTHS: [usize; 5] = [24, 21, 18, 15, 12];
/// A longer run of listed words is a dictionary.
const MAX_RUN: usize = 100;
/// The most bytes between two words, which may be numbered, quoted or indented.
const MAX_GAP: usize = 16;
const MAX_WORD: usize = 8;
/// The twelfth word of a phrase begins this far in, or further.
const PROBE: usize = 44;

/// Each word as a number that sorts as the word does.
static WORDS: LazyLock<Vec<u64>> = LazyLock::new(|| {
    data_lines(include_str!("bip39.txt"))
        .flat_map(|line| line.split(' '))
        .filter_map(|word| pack(word.as_bytes()))
        .collect()
});

static INDEX: LazyLock<HashMap<u64, usize, foldhash::fast::RandomState>> =
    LazyLock::new(|| WORDS.iter().copied().zip(0..).collect());

fn pack(word: &[u8]) -> Option<u64> {
    let packed =
        || word.iter().fold(0, |packed, &byte| packed << 8 | u64::from(byte | 32)) << (8 * (MAX_WORD - word.len()));
    (3..=MAX_WORD).contains(&word.len()).then(packed)
}

fn index(word: &[u8]) -> Option<usize> {
    INDEX.get(&pack(word)?).copied()
}

pub fn is_word(word: &[u8]) -> bool {
    index(word).is_some()
}

fn is_letter(byte: u8) -> bool {
    byte.is_ascii_alphabetic()
}

fn in_gap(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte.is_ascii_digit() || b",.\"')".contains(&byte)
}

fn word_before(text: &[u8], position: usize) -> Option<Range<usize>> {
    let end = skip_back(text, position, MAX_GAP, in_gap);
    Some(skip_back(text, end, MAX_WORD + 1, is_letter)..end)
        .filter(|word| end < position && is_word(&text[word.clone()]))
}

fn word_after(text: &[u8], position: usize) -> Option<Range<usize>> {
    let start = skip(text, position, MAX_GAP, in_gap);
    Some(start..skip(text, start, MAX_WORD + 1, is_letter))
        .filter(|word| start > position && is_word(&text[word.clone()]))
}

/// A phrase fills 47 bytes or more with words of three to eight letters, which prose and programs seldom do.
#[inline(always)]
pub fn find(text: &[u8], classes: &Classes, out: &mut Vec<Finding>) {
    let unfit = |block: &Block, previous: &Block| {
        let letter = |by| behind(block.alpha, previous.alpha, by);
        let after_short_word = !block.alpha & letter(1) & !(letter(2) & letter(3));
        // Nine letters in a row, within this block.
        let in_long_word = [1, 2, 4, 1].into_iter().fold(block.alpha, |long, by| long & long << by);
        after_short_word | in_long_word | block.symbol | block.separator | block.mark
    };
    let (mut done, mut this) = (0, classes.blocks.first().map_or(0, |first| unfit(first, &Block::default())));
    for (offset, block, next) in classes.pairs() {
        let following = unfit(next, block);
        let mut fit = !(u128::from(this) | u128::from(following) << 64);
        // Such a stretch holds the middle of this block, or goes on into the next.
        let may_fit = (this >> 17) as u32 & 0x3fff_ffff == 0 || this.leading_zeros() + following.trailing_zeros() >= 47;
        this = following;
        if !may_fit {
            continue;
        }
        for step in [1, 2, 4, 8, 16, 15] {
            fit &= fit >> step;
        }
        let starts = fit as u64 & block.alpha & !(block.alpha << 1);
        if starts != 0 {
            done = probe(text, offset, starts, u128::from(block.alpha) | u128::from(next.alpha) << 64, done, out);
        }
    }
}

/// Tries the words that `starts` marks in the block at `offset`, from `done` on, and returns where to go on.
#[inline(never)]
fn probe(text: &[u8], offset: usize, starts: u64, letters: u128, mut done: usize, out: &mut Vec<Finding>) -> usize {
    let mut from = done.saturating_sub(offset);
    while let Some(later) = starts.checked_shr(from as u32).filter(|&later| later != 0) {
        let bit = from + later.trailing_zeros() as usize;
        let (start, letters) = (offset + bit, (letters >> bit) as u64);
        // Any phrase that begins from here to the last word that begins within `PROBE` bytes holds that word.
        let first = (letters & !(letters << 1) & ((1 << PROBE) - 1)).ilog2();
        let (word, length) = (start + first as usize, (letters >> first).trailing_ones() as usize);
        done = if is_word_at(text, word, length) { at_word(text, start, out) } else { word + length };
        from = (done - offset).max(bit + 1);
    }
    done
}

/// [`is_word`] with one load in place of a loop.
#[inline(always)]
fn is_word_at(text: &[u8], start: usize, length: usize) -> bool {
    match text[start..].first_chunk() {
        Some(&bytes) if (3..=MAX_WORD).contains(&length) => {
            let lower = u64::from_be_bytes(bytes) | u64::from_be_bytes([32; MAX_WORD]);
            INDEX.contains_key(&(lower & u64::MAX << (8 * (MAX_WORD - length))))
        }
        _ => is_word(&text[start..start + length]),
    }
}

/// Looks for phrases among the listed words from `start` on, and returns where to go on.
fn at_word(text: &[u8], start: usize, out: &mut Vec<Finding>) -> usize {
    let first = start..skip(text, start, MAX_WORD + 1, is_letter);
    if !is_word(&text[first.clone()]) || is_letter(before(text, start, 1)) {
        return first.end;
    }
    let run = || std::iter::successors(Some(first.clone()), |word| word_after(text, word.end));
    let (count, end) = run().fold((0, 0), |(count, _), word| (count + 1, word.end));
    if !(LENGTHS[4]..=MAX_RUN).contains(&count) {
        return end;
    }
    let words: Vec<_> = run().collect();
    let indices: Vec<_> = words.iter().filter_map(|word| index(&text[word.clone()])).collect();
    let found = |from: usize, to: usize, score| generic("recovery-phrase", words[from].start..words[to - 1].end, score);
    let turns = indices.windows(2).filter(|pair| pair[0] > pair[1]).count();
    let repeats = (1..count).filter(|&at| indices[..at].contains(&indices[at])).count();
    // One in sixteen runs of twelve words has a good checksum, so that only chooses among the ends of a longer run.
    let valid = |length: &usize| *length <= count && count - length < 3 && has_checksum(&indices[count - length..]);
    if let Some(length) =
        LENGTHS.iter().copied().find(valid).filter(|&length| length == count || turns > 1 && repeats < 3)
    {
        out.push(found(count - length, count, 1.0));
    } else if turns * 5 > count && repeats * 8 < count {
        out.push(found(0, count, 0.9));
    }
    end
}

/// The last bits of a phrase are the first of the hash of the others.
fn has_checksum(indices: &[usize]) -> bool {
    let mut bytes = [0u8; 33];
    for bit in (0..indices.len() * 11).filter(|bit| indices[bit / 11] >> (10 - bit % 11) & 1 != 0) {
        bytes[bit / 8] |= 0x80 >> (bit % 8);
    }
    let (length, spare) = (indices.len() * 4 / 3, 8 - indices.len() / 3);
    Sha256::digest(&bytes[..length])[0] >> spare == bytes[length] >> spare
}

/// Where the listed words that a stream ends in begin, once there are four, or if a label comes before them.
pub fn open_from(text: &[u8]) -> Option<usize> {
    let last = skip_back(text, text.len(), MAX_WORD, is_letter);
    let run = std::iter::successors(word_before(text, last), |word| word_before(text, word.start)).take(MAX_RUN);
    let (count, start) = run.fold((0, last), |(count, _), word| (count + 1, word.start));
    let lead = &text[start.saturating_sub(24)..start];
    let labelled =
        || lead.iter().any(|byte| b":=".contains(byte)) && contains_any(lead, &["mnemonic", "seed", "phrase"]);
    (count >= 4 || labelled()).then_some(start)
}

/// Twelve words with a good checksum, drawn from `seed`.
pub fn example(seed: u64) -> String {
    let hash = Sha256::digest(seed.to_le_bytes());
    let mut indices: Vec<_> =
        hash.chunks(2).take(12).map(|pair| usize::from(pair[0]) << 3 | usize::from(pair[1] & 7)).collect();
    while !has_checksum(&indices) {
        indices[11] = (indices[11] + 1) % WORDS.len();
    }
    let word =
        |&index: &usize| WORDS[index].to_be_bytes().into_iter().filter(|&byte| byte != 0).map(char::from).collect();
    indices.iter().map(word).collect::<Vec<String>>().join(" ")
}

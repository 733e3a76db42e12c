//! Words are runs of ASCII letters and digits. This finds the few that may begin a sequence, without a branch for each
//! byte of the text.

/// A sentence is followed for no more bytes than this, which keeps the work linear.
const MAX_SENTENCE: usize = 2048;
const BLOCK: usize = 64;

/// A set of words by a hash of their first four letters. It may say yes to others.
pub struct Filter([u64; 256]);

impl Filter {
    pub const EMPTY: Self = Self([0; 256]);

    pub const fn add(&mut self, mut words: &[&str]) {
        while let [word, rest @ ..] = words {
            let (mut prefix, mut length) = (0, 0);
            while length < 4 && length < word.len() {
                prefix |= (word.as_bytes()[length] as u32) << (8 * length);
                length += 1;
            }
            let slot = slot(prefix, length as u32);
            self.0[slot / 64] |= 1 << (slot % 64);
            words = rest;
        }
    }

    /// Offers `judge` the start of each word that may be in the set, until it answers.
    pub fn find_map<T>(&self, text: &[u8], mut judge: impl FnMut(usize) -> Option<T>) -> Option<T> {
        // Blocks overlap, so that the first letters of each word that starts in one are in it too.
        const STRIDE: usize = BLOCK - 4;
        let mut padded;
        let mut after_word = 0;
        for base in (0..text.len()).step_by(STRIDE) {
            let block: &[u8; BLOCK] = match text[base..].first_chunk() {
                Some(block) => block,
                None => {
                    padded = [0; BLOCK];
                    padded[..text.len() - base].copy_from_slice(&text[base..]);
                    &padded
                }
            };
            let letters = letters(block);
            let mut starts = letters & !(letters << 1 | after_word) & ((1 << STRIDE) - 1);
            after_word = letters >> (STRIDE - 1) & 1;
            while starts != 0 {
                let at = (starts.trailing_zeros() as usize).min(STRIDE);
                starts &= starts - 1;
                let prefix = u32::from_le_bytes([block[at], block[at + 1], block[at + 2], block[at + 3]]);
                let slot = slot(prefix, (!(letters >> at) | 1 << 4).trailing_zeros());
                if self.0[slot / 64] >> (slot % 64) & 1 == 1
                    && let Some(answer) = judge(base + at)
                {
                    return Some(answer);
                }
            }
        }
        None
    }
}

/// `length`, up to four, is how many bytes of `prefix` belong to the word.
const fn slot(prefix: u32, length: u32) -> usize {
    let lower = (prefix | 0x2020_2020) & ((1_u64 << (8 * length)) - 1) as u32;
    (lower.wrapping_mul(0x9E37_79B1) >> 18) as usize
}

/// A bit for each letter or digit.
#[cfg(target_feature = "simd128")]
fn letters(block: &[u8; BLOCK]) -> u64 {
    use std::arch::wasm32::*;
    block.as_chunks::<16>().0.iter().rev().fold(0, |bits, chunk| {
        // SAFETY: the chunk has 16 bytes, and the load needs no alignment.
        let bytes = unsafe { v128_load(chunk.as_ptr().cast()) };
        let letter = u8x16_lt(u8x16_sub(v128_or(bytes, u8x16_splat(0x20)), u8x16_splat(b'a')), u8x16_splat(26));
        let digit = u8x16_lt(u8x16_sub(bytes, u8x16_splat(b'0')), u8x16_splat(10));
        bits << 16 | u64::from(u8x16_bitmask(v128_or(letter, digit)))
    })
}

#[cfg(not(target_feature = "simd128"))]
fn letters(block: &[u8; BLOCK]) -> u64 {
    block.iter().rev().fold(0, |bits, byte| bits << 1 | u64::from(byte.is_ascii_alphanumeric()))
}

pub fn word_at(text: &[u8], start: usize) -> &[u8] {
    let rest = &text[start..];
    &rest[..rest.iter().position(|byte| !byte.is_ascii_alphanumeric()).unwrap_or(rest.len())]
}

/// The words from `at` to the end of the sentence.
pub fn sentence(text: &[u8], mut at: usize) -> impl Iterator<Item = &[u8]> {
    let text = &text[..text.len().min(at + MAX_SENTENCE)];
    std::iter::from_fn(move || {
        while !text.get(at)?.is_ascii_alphanumeric() {
            if matches!(text[at], b'.' | b'!' | b'?') && text.get(at + 1).is_some_and(u8::is_ascii_whitespace) {
                return None;
            }
            at += 1;
        }
        let word = word_at(text, at);
        at += word.len();
        Some(word)
    })
}

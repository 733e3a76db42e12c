//! Finds text inside base64, base32 and hex, at any alignment, without decoding what is only noise.

use std::ops::Range;

use crate::bytes::at;
use crate::fold::first_char;

/// The shortest decoded text that is worth a scan: shorter ones hold no key and no sentence.
pub(crate) const MIN_TEXT: usize = 15;
/// A probe decodes six bytes. At this stride, one falls wholly inside any text of `MIN_TEXT` bytes.
const STRIDE: usize = MIN_TEXT - 5;
const INVALID: u8 = 0x80;

pub(crate) struct Encoding {
    values: [u8; 256],
    bits: usize,
    /// The characters in the shortest group that gives whole bytes.
    group: usize,
}

pub(crate) static BASE64: Encoding = Encoding::new(
    6,
    4,
    b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/",
    b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_",
);
pub(crate) static BASE32: Encoding =
    Encoding::new(5, 8, b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567", b"abcdefghijklmnopqrstuvwxyz234567");
pub(crate) static HEX: Encoding = Encoding::new(4, 2, b"0123456789abcdef", b"0123456789ABCDEF");

impl Encoding {
    const fn new(bits: usize, group: usize, alphabet: &[u8], variant: &[u8]) -> Self {
        let mut values = [INVALID; 256];
        let mut value = 0;
        while value < alphabet.len() {
            values[alphabet[value] as usize] = value as u8;
            values[variant[value] as usize] = value as u8;
            value += 1;
        }
        Self { values, bits, group }
    }

    /// The characters that encode these decoded bytes.
    pub fn span(&self, bytes: Range<usize>) -> Range<usize> {
        bytes.start * 8 / self.bits..(bytes.end * 8).div_ceil(self.bits)
    }

    /// `count` decoded bytes, at most six, from byte `index` on; the first is the highest.
    #[inline(always)]
    fn read(&self, run: &[u8], index: usize, count: usize) -> Option<u64> {
        let span = self.span(index..index + count);
        let spare = span.end * self.bits - (index + count) * 8;
        let (mut sum, mut seen) = (0u64, 0);
        for &character in run.get(span)? {
            let value = self.values[usize::from(character)];
            sum = sum << self.bits | u64::from(value);
            seen |= value;
        }
        (seen & INVALID == 0).then_some(sum >> spare & ((1 << (count * 8)) - 1))
    }

    /// Decodes the start of `run`, as far as it is valid and up to `limit` bytes.
    pub fn decode(&self, run: &[u8], limit: usize) -> Vec<u8> {
        (0..limit).map_while(|index| self.read(run, index, 1)).map(|byte| byte as u8).collect()
    }

    /// Calls `found` with each decoded text in `run`, the alignment at which it was read, and its offset in the
    /// bytes decoded from there. With `everywhere`, it probes at every byte.
    #[inline(always)]
    pub fn texts(
        &self,
        run: &[u8],
        everywhere: bool,
        buffer: &mut Vec<u8>,
        found: &mut impl FnMut(&Self, &[u8], usize, usize),
    ) {
        // Whole groups keep each probe's shape constant, which lets the compiler unroll it.
        let (group_bytes, step) = (self.group * self.bits / 8, STRIDE / (self.group * self.bits / 8));
        for alignment in 0..self.group.min(run.len()) {
            let run = &run[alignment..];
            let length = run.len() * self.bits / 8;
            if length < MIN_TEXT {
                break;
            }
            let (mut group, mut done) = (0, 0);
            while group * group_bytes + 6 <= length {
                if everywhere || self.read(&run[group * self.group..], 0, 6).is_some_and(could_be_text) {
                    done = self.expand(run, done, group * group_bytes, buffer, &mut |text, offset| {
                        found(self, text, alignment, offset);
                    });
                    group = group.max(done.saturating_sub(1) / group_bytes);
                    group += 1;
                } else {
                    group += step;
                }
            }
        }
    }

    /// Decodes outwards from byte `probe`, but not below `floor`, until a byte that no text holds. Returns the end.
    #[inline(always)]
    fn expand(
        &self,
        run: &[u8],
        floor: usize,
        probe: usize,
        buffer: &mut Vec<u8>,
        found: &mut dyn FnMut(&[u8], usize),
    ) -> usize {
        let byte = |index| self.read(run, index, 1).map(|byte| byte as u8).filter(|&byte| !is_control(byte));
        let start = (floor..probe).rev().take_while(|&index| byte(index).is_some()).last().unwrap_or(probe);
        buffer.clear();
        buffer.extend((start..probe).map_while(byte));
        let (mut group, bytes) = (probe * 8 / self.bits, if self.bits == 5 { 5 } else { 6 });
        while let Some(read) = self.read(&run[group..], 0, bytes).map(u64::to_be_bytes)
            && !read[8 - bytes..].iter().fold(false, |any, &byte| any | is_control(byte))
        {
            buffer.extend_from_slice(&read[8 - bytes..]);
            group += bytes * 8 / self.bits;
        }
        buffer.extend((start + buffer.len()..).map_while(byte));
        let (mut from, mut position) = (0, 0);
        while position <= buffer.len() {
            position += match at(buffer, position) {
                1..0x80 => buffer[position..].iter().take_while(|byte| byte.is_ascii()).count(),
                _ => first_char(&buffer[position..]).map(char::len_utf8).unwrap_or_else(|| {
                    if position - from >= MIN_TEXT {
                        found(&buffer[from..position], start + from);
                    }
                    from = position + 1;
                    1
                }),
            };
        }
        start + buffer.len()
    }
}

fn is_control(byte: u8) -> bool {
    byte < b' ' && !(b'\t'..=b'\r').contains(&byte)
}

/// Whether six bytes could lie within UTF-8 text. It never says no to text, and seldom yes to noise.
#[inline(always)]
fn could_be_text(six: u64) -> bool {
    const ONES: u64 = 0x0101_0101_0101;
    const HIGH: u64 = ONES * 0x80;
    let (high, second, third) = (six & HIGH, six << 1 & HIGH, six << 2 & HIGH);
    let at_least = |least: u64| ((six & !HIGH) + ONES * (0x80 - least)) & HIGH;
    let control = !high & HIGH & (!at_least(9) | at_least(14) & !at_least(32));
    let (lead, continuation) = (high & second, high & !second);
    let expected = lead >> 8 | (lead & third) >> 16;
    // A continuation must follow a byte that is not ASCII; what precedes the first byte is unknown.
    let orphan = continuation & !(high >> 8) & HIGH >> 8;
    control | (expected & !continuation) | orphan == 0
}

/// The encodings that some part of a run of letters, digits and `+/_-` could be in.
#[derive(Clone, Copy, Default)]
pub(crate) struct Likely {
    pub base64: bool,
    pub base32: bool,
    pub hex: bool,
    /// It holds enough letters in a row to be several words run together.
    pub words: bool,
}

impl Likely {
    pub fn of(run: &[u8]) -> Self {
        const UPPER: u8 = 1;
        const DIGIT: u8 = 2;
        const IS_HEX: u8 = 4;
        const UPPER_32: u8 = 8;
        const LOWER_32: u8 = 16;
        const LETTER: u8 = 32;
        static KINDS: [u8; 256] = {
            let mut kinds = [0; 256];
            let mut index = 0;
            while index < 256 {
                let byte = index as u8;
                kinds[index] = (byte.is_ascii_uppercase() as u8 * UPPER)
                    | (byte.is_ascii_digit() as u8 * DIGIT)
                    | (byte.is_ascii_hexdigit() as u8 * IS_HEX)
                    | (matches!(byte, b'A'..=b'Z' | b'2'..=b'7') as u8 * UPPER_32)
                    | (matches!(byte, b'a'..=b'z' | b'2'..=b'7') as u8 * LOWER_32)
                    | (byte.is_ascii_alphabetic() as u8 * LETTER);
                index += 1;
            }
            kinds
        };
        if run.len() < MIN_TEXT * 8 / 6 {
            return Self::default();
        }
        // A streak of 23 covers two whole groups of eight, so it is enough to look at groups.
        let (mut any, mut streaks, mut previous, mut capitals) = (0, 0, 0, 0);
        for group in run.chunks(8) {
            let mut all = if group.len() == 8 { u8::MAX } else { 0 };
            for &byte in group {
                let kind = KINDS[usize::from(byte)];
                any |= kind;
                all &= kind;
                capitals += usize::from(kind & UPPER);
            }
            streaks |= all & previous;
            previous = all;
        }
        let digit = any & DIGIT != 0;
        Self {
            // Text in base64 is about half capitals, and even one in five is rare in names and paths.
            base64: capitals >= 5 && capitals < run.len(),
            base32: streaks & (UPPER_32 | LOWER_32) != 0 && (digit || streaks & UPPER_32 != 0),
            hex: streaks & IS_HEX != 0 && digit,
            words: streaks & LETTER != 0 && run.len() <= 400,
        }
    }
}

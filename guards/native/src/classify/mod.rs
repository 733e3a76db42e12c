//! The one pass over every byte: it sorts bytes into classes, as bit masks of 64, for all detectors to share.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
mod neon;

/// Which code finds the candidates. All give the same findings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Path {
    /// AVX2 or NEON where the processor has it, and else the portable code.
    #[default]
    Fastest,
    Portable,
    /// No filter at all: every rule is tried at every position. Slow, and there to check the others.
    Reference,
}

impl Path {
    /// Runs `work`, compiled for the newer processors where this is one. Its loops must be marked `inline(always)`.
    #[inline(always)]
    pub(crate) fn run<T>(self, work: impl FnOnce() -> T) -> T {
        #[cfg(target_arch = "x86_64")]
        if self.has_avx2() {
            #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
            fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
                work()
            }
            // SAFETY: the processor has these features, as `has_avx2` checked.
            return unsafe { with_avx2(work) };
        }
        work()
    }

    #[cfg(target_arch = "x86_64")]
    #[inline]
    fn has_avx2(self) -> bool {
        use std::arch::is_x86_feature_detected as has;
        use std::sync::LazyLock;
        static ALL: LazyLock<bool> = LazyLock::new(|| has!("avx2") && has!("bmi1") && has!("bmi2") && has!("popcnt"));
        self == Self::Fastest && *ALL
    }
}

/// The classes of 64 bytes; bit `n` stands for byte `n`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Block {
    pub alpha: u64,
    pub digit: u64,
    /// `+ / _ -`, which keys and base64 hold beside letters and digits.
    pub symbol: u64,
    pub dash: u64,
    /// `=` and `:`.
    pub separator: u64,
    /// `@ $ !`, which leetspeak uses as letters.
    pub mark: u64,
    /// The first byte of a Chinese, Japanese or Korean character.
    pub ideograph: u64,
    /// `. ! ?`
    pub stop: u64,
    /// White space and quotes, which follow the end of a sentence.
    pub gap: u64,
    pub newline: u64,
    /// `= . ~`, which some keys hold too.
    pub joint: u64,
}

impl Block {
    pub fn token(&self) -> u64 {
        self.alpha | self.digit | self.symbol
    }
}

/// A classified text.
#[derive(Debug, Default)]
pub(crate) struct Classes {
    /// Covers the text and at least one byte more, and then ends with an empty block, so that loops can look ahead.
    pub blocks: Vec<Block>,
    /// The text in lower case with leetspeak undone, and padding after it.
    pub letters: Vec<u8>,
}

impl Classes {
    pub fn fill(&mut self, text: &[u8], path: Path) {
        let padded = (text.len() / 64 + 2) * 64;
        if self.letters.len() < padded {
            self.letters.resize(padded, 0);
        }
        self.blocks.clear();
        #[cfg(target_arch = "x86_64")]
        if path.has_avx2() {
            // SAFETY: the processor has AVX2, as checked on the line above.
            return unsafe { avx2::fill(self, text) };
        }
        #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
        if path == Path::Fastest {
            // SAFETY: every arm64 processor that runs Linux has NEON.
            return unsafe { neon::fill(self, text) };
        }
        self.fill_with(text, if path == Path::Reference { plain_block } else { portable_block });
    }

    #[inline(always)]
    fn fill_with(&mut self, text: &[u8], classify: impl Fn(&[u8; 64], &mut [u8; 64]) -> Block) {
        let (whole, rest) = text.as_chunks::<64>();
        let letters = self.letters.as_chunks_mut::<64>().0;
        self.blocks.reserve(whole.len() + 2);
        let mut last = [b' '; 64];
        last[..rest.len()].copy_from_slice(rest);
        // A single call of `classify` is sure to be inlined.
        for (index, letters) in letters[..=whole.len()].iter_mut().enumerate() {
            self.blocks.push(classify(whole.get(index).unwrap_or(&last), letters));
        }
        self.blocks.push(Block::default());
    }

    /// Each block that covers text, with its offset and the block after it.
    #[inline(always)]
    pub fn pairs(&self) -> impl Iterator<Item = (usize, &Block, &Block)> {
        self.blocks.windows(2).enumerate().map(|(index, pair)| (index * 64, &pair[0], &pair[1]))
    }

    /// The first position from `from` on whose bit is set in `mask`.
    #[inline(always)]
    pub fn next(&self, from: usize, mask: impl Fn(&Block) -> u64) -> Option<usize> {
        let mut index = from / 64;
        let mut found = mask(self.blocks.get(index)?) & (u64::MAX << (from % 64));
        while found == 0 {
            index += 1;
            found = mask(self.blocks.get(index)?);
        }
        Some(index * 64 + found.trailing_zeros() as usize)
    }
}

/// The positions of the set bits, lowest first.
#[inline(always)]
pub(crate) fn bits(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        bit
    })
}

/// Bit `n` tells of the byte `by` places after byte `n`.
#[inline(always)]
pub(crate) fn ahead(this: u64, next: u64, by: u32) -> u64 {
    this >> by | next << (64 - by)
}

/// Bit `n` tells of the byte `by` places before byte `n`.
#[inline(always)]
pub(crate) fn behind(this: u64, previous: u64, by: u32) -> u64 {
    this << by | previous >> (64 - by)
}

const LEET_DIGITS: &[u8; 16] = b"oi2eas6tb9\0\0\0\0\0\0";

/// What a byte counts as within a word.
pub(crate) const fn letter(byte: u8) -> u8 {
    match byte {
        b'0'..=b'9' => LEET_DIGITS[(byte - b'0') as usize],
        b'@' => b'a',
        b'$' => b's',
        b'!' => b'i',
        _ => byte.to_ascii_lowercase(),
    }
}

const PLANES: usize = 11;

/// One bit for each field of [`Block`], in their order.
const fn planes(byte: u8) -> u16 {
    byte.is_ascii_alphabetic() as u16
        | (byte.is_ascii_digit() as u16) << 1
        | (matches!(byte, b'+' | b'/' | b'_' | b'-') as u16) << 2
        | ((byte == b'-') as u16) << 3
        | (matches!(byte, b'=' | b':') as u16) << 4
        | (matches!(byte, b'@' | b'$' | b'!') as u16) << 5
        | (matches!(byte, 0xe3..=0xed) as u16) << 6
        | (matches!(byte, b'.' | b'!' | b'?') as u16) << 7
        | (matches!(byte, 0..=b' ' | b'"' | b'\'') as u16) << 8
        | ((byte == b'\n') as u16) << 9
        | (matches!(byte, b'=' | b'.' | b'~') as u16) << 10
}

fn from_planes(masks: [u64; PLANES]) -> Block {
    let [alpha, digit, symbol, dash, separator, mark, ideograph, stop, gap, newline, joint] = masks;
    Block { alpha, digit, symbol, dash, separator, mark, ideograph, stop, gap, newline, joint }
}

fn plain_block(bytes: &[u8; 64], letters: &mut [u8; 64]) -> Block {
    *letters = bytes.map(letter);
    let mask = |plane| bytes.iter().rev().fold(0, |mask, &byte| mask << 1 | u64::from(planes(byte) >> plane & 1));
    from_planes(std::array::from_fn(mask))
}

fn portable_block(bytes: &[u8; 64], letters: &mut [u8; 64]) -> Block {
    static TABLE: [[u8; 4]; 256] = {
        let mut table = [[0; 4]; 256];
        let mut byte = 0;
        while byte < 256 {
            let [low, high] = planes(byte as u8).to_le_bytes();
            table[byte] = [low, high, letter(byte as u8), 0];
            byte += 1;
        }
        table
    };
    let mut halves = [[0; 64]; 2];
    for (at, &byte) in bytes.iter().enumerate() {
        [halves[0][at], halves[1][at], letters[at], _] = TABLE[usize::from(byte)];
    }
    from_planes(std::array::from_fn(|plane| gather(&halves[plane / 8], plane % 8)))
}

/// Bit number `bit` of each byte, as a mask.
#[inline(always)]
pub(crate) fn gather<const N: usize>(bytes: &[u8; N], bit: usize) -> u64 {
    bytes.as_chunks::<8>().0.iter().rev().fold(0, |mask, eight| {
        // The multiplication gathers the low bit of each byte in the top byte.
        let low_bits = u64::from_le_bytes(*eight) >> bit & 0x0101_0101_0101_0101;
        mask << 8 | low_bits.wrapping_mul(0x0102_0408_1020_4080) >> 56
    })
}

/// Hides where a mask came from. LLVM otherwise joins the parts of a mask as vectors of bits, one bit at a time,
/// which is twenty times slower.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(crate) fn opaque(mut mask: u32) -> u32 {
    // SAFETY: the assembly is only a comment.
    unsafe { std::arch::asm!("/* {0:e} */", inout(reg) mask, options(pure, nomem, nostack, preserves_flags)) };
    mask
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_path_classifies_every_byte_alike() {
        let text: Vec<u8> = (0..=255).chain((0..=255).rev()).chain(*b"tail").collect();
        let [fastest, portable, reference] = [Path::Fastest, Path::Portable, Path::Reference].map(|path| {
            let mut classes = Classes::default();
            classes.fill(&text, path);
            (classes.blocks, classes.letters)
        });
        assert_eq!(fastest, reference);
        assert_eq!(portable, reference);
    }
}

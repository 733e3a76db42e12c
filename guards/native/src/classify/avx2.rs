//! The classifier for x86-64 processors with AVX2.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::{Classes, LEET_DIGITS, PLANES, from_planes, opaque};

#[target_feature(enable = "avx2")]
pub fn fill(classes: &mut Classes, text: &[u8]) {
    classes.fill_with(text, |bytes, letters| {
        // SAFETY: both types are 64 bytes of plain data, for which every bit pattern is valid.
        let [low, high] = unsafe { transmute::<[u8; 64], [__m256i; 2]>(*bytes) };
        let (low, high) = (half(low), half(high));
        // SAFETY: as above.
        *letters = unsafe { transmute::<[__m256i; 2], [u8; 64]>([low.1, high.1]) };
        let mut masks = [0; PLANES];
        for (plane, mask) in masks.iter_mut().enumerate() {
            *mask = u64::from(low.0[plane]) | u64::from(high.0[plane]) << 32;
        }
        from_planes(masks)
    });
}

/// A table for a shuffle that gives back a byte of `set` unchanged, and any other byte changed. The bytes of
/// a set must differ in their low four bits.
const fn set(set: &[u8]) -> __m256i {
    let mut table = [0x80; 16];
    let mut at = 0;
    while at < set.len() {
        assert!(table[(set[at] & 15) as usize] == 0x80);
        table[(set[at] & 15) as usize] = set[at];
        at += 1;
    }
    twice(table)
}

const fn twice(table: [u8; 16]) -> __m256i {
    // SAFETY: both types are 32 bytes of plain data.
    unsafe { transmute([table, table]) }
}

#[inline]
#[target_feature(enable = "avx2")]
fn half(bytes: __m256i) -> ([u32; PLANES], __m256i) {
    let all = |byte: u8| _mm256_set1_epi8(byte as i8);
    let is = |byte| _mm256_cmpeq_epi8(bytes, all(byte));
    let among = |set| _mm256_cmpeq_epi8(bytes, _mm256_shuffle_epi8(set, bytes));
    let within = |bytes, first: u8, last: u8| {
        _mm256_cmpgt_epi8(all(0x81 + (last - first)), _mm256_add_epi8(bytes, all(0x80u8.wrapping_sub(first))))
    };
    let mask = |vector| opaque(_mm256_movemask_epi8(vector) as u32);

    let lower = _mm256_or_si256(bytes, all(0x20));
    let alpha = within(lower, b'a', b'z');
    let digit = within(bytes, b'0', b'9');
    let mark = among(const { set(b"@$!") });
    let mut letters = _mm256_blendv_epi8(bytes, lower, alpha);
    letters = _mm256_blendv_epi8(letters, _mm256_shuffle_epi8(const { twice(*LEET_DIGITS) }, bytes), digit);
    letters = _mm256_blendv_epi8(letters, _mm256_shuffle_epi8(const { twice(*b"ai..s...........") }, bytes), mark);
    let masks = [
        mask(alpha),
        mask(digit),
        mask(_mm256_or_si256(among(const { set(b"+/-") }), is(b'_'))),
        mask(is(b'-')),
        mask(among(const { set(b"=:") })),
        mask(mark),
        mask(within(bytes, 0xe3, 0xed)),
        mask(among(const { set(b".!?") })),
        mask(_mm256_or_si256(among(const { set(b"\"'") }), within(bytes, 0, b' '))),
        mask(is(b'\n')),
        mask(_mm256_or_si256(among(const { set(b"=.") }), is(b'~'))),
    ];
    (masks, letters)
}

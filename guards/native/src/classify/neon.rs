//! The classifier for arm64.
//!
//! NEON has no instruction that gathers a bit of each byte. With a block dealt out over four vectors, byte `n` to vector
//! `n % 4`, five shifts do it for all 64.

use std::arch::aarch64::*;
use std::array::from_fn;

use super::{Classes, LEET_DIGITS, PLANES, from_planes};

#[target_feature(enable = "neon")]
pub fn fill(classes: &mut Classes, text: &[u8]) {
    classes.fill_with(text, |bytes, letters| {
        // SAFETY: this reads the 64 bytes of `bytes`.
        let dealt = unsafe { vld4q_u8(bytes.as_ptr()) };
        let (a, b, c, d) = (quarter(dealt.0), quarter(dealt.1), quarter(dealt.2), quarter(dealt.3));
        // SAFETY: this writes the 64 bytes of `letters`.
        unsafe { vst4q_u8(letters.as_mut_ptr(), uint8x16x4_t(a.1, b.1, c.1, d.1)) };
        from_planes(from_fn(|plane| {
            let four =
                vsriq_n_u8::<2>(vsriq_n_u8::<1>(d.0[plane], c.0[plane]), vsriq_n_u8::<1>(b.0[plane], a.0[plane]));
            let packed = vshrn_n_u16::<4>(vreinterpretq_u16_u8(vsriq_n_u8::<4>(four, four)));
            vget_lane_u64::<0>(vreinterpret_u64_u8(packed))
        }))
    });
}

/// For each plane, all ones in the bytes that are of it; and the letters.
#[inline]
#[target_feature(enable = "neon")]
fn quarter(bytes: uint8x16_t) -> ([uint8x16_t; PLANES], uint8x16_t) {
    let is = |byte| vceqq_u8(bytes, vdupq_n_u8(byte));
    let either = |one, other| vorrq_u8(is(one), is(other));
    let within = |bytes, first: u8, last: u8| vcleq_u8(vsubq_u8(bytes, vdupq_n_u8(first)), vdupq_n_u8(last - first));

    let lower = vorrq_u8(bytes, vdupq_n_u8(0x20));
    let alpha = within(lower, b'a', b'z');
    // SAFETY: this reads the table's 16 bytes.
    let leet = unsafe { vld1q_u8(LEET_DIGITS.as_ptr()) };
    let digit = within(bytes, b'0', b'9');
    let mut letters =
        vbslq_u8(digit, vqtbl1q_u8(leet, vsubq_u8(bytes, vdupq_n_u8(b'0'))), vbslq_u8(alpha, lower, bytes));
    for (mark, letter) in [(b'@', b'a'), (b'$', b's'), (b'!', b'i')] {
        letters = vbslq_u8(is(mark), vdupq_n_u8(letter), letters);
    }
    let planes = [
        alpha,
        digit,
        vorrq_u8(either(b'+', b'/'), either(b'_', b'-')),
        is(b'-'),
        either(b'=', b':'),
        vorrq_u8(either(b'@', b'$'), is(b'!')),
        within(bytes, 0xe3, 0xed),
        vorrq_u8(either(b'.', b'!'), is(b'?')),
        vorrq_u8(either(b'"', b'\''), within(bytes, 0, b' ')),
        is(b'\n'),
        vorrq_u8(either(b'=', b'.'), is(b'~')),
    ];
    (planes, letters)
}

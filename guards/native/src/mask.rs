//! Tests many bytes at once, for code that runs before a text is classified or without that.
//!
//! A test must be free of branches and tables, so that the compiler makes vector code of it.

#[cfg(target_arch = "x86_64")]
use std::{
    arch::x86_64::{__m128i, _mm_movemask_epi8},
    mem::transmute,
};

use crate::classify::bits;

/// Bit `n` tells whether byte `n` passes `test`.
#[inline(always)]
pub(crate) fn of(bytes: &[u8; 16], test: impl Fn(u8) -> bool) -> u16 {
    let mut flags = [0; 16];
    flags.iter_mut().zip(whole(bytes)).for_each(|(flag, byte)| *flag = if test(byte) { 0xff } else { 0 });
    top_bits(flags)
}

/// Loads the bytes as one vector. Where the caller reads some of them too, LLVM otherwise builds it piece by piece.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn whole(bytes: &[u8; 16]) -> [u8; 16] {
    // SAFETY: both types are 16 bytes of plain data, and the assembly is only a comment.
    unsafe {
        let mut vector = transmute::<[u8; 16], __m128i>(*bytes);
        std::arch::asm!("/* {0} */", inout(xmm_reg) vector, options(pure, nomem, nostack, preserves_flags));
        transmute::<__m128i, [u8; 16]>(vector)
    }
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn whole(bytes: &[u8; 16]) -> [u8; 16] {
    *bytes
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn top_bits(flags: [u8; 16]) -> u16 {
    // SAFETY: both types are 16 bytes of plain data, and every x86-64 processor has SSE2.
    let mask = unsafe { _mm_movemask_epi8(transmute::<[u8; 16], __m128i>(flags)) };
    crate::classify::opaque(mask as u32) as u16
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn top_bits(flags: [u8; 16]) -> u16 {
    crate::classify::gather(&flags, 7) as u16
}

/// Calls `found` with the position of each byte that passes `test`, which NUL must not. Where those are as frequent as
/// line breaks, this is several times quicker than `memchr`, which sets itself up again for each.
#[inline(always)]
pub(crate) fn for_each(text: &[u8], test: impl Fn(u8) -> bool + Copy, mut found: impl FnMut(usize)) {
    let mut offset = 0;
    while offset < text.len() {
        for bit in bits(block(&text[offset..], test)) {
            found(offset + bit);
        }
        offset += 64;
    }
}

/// The mask of the first 64 bytes. NULs stand for those that are missing.
#[inline(always)]
pub(crate) fn block(text: &[u8], test: impl Fn(u8) -> bool + Copy) -> u64 {
    let mut padded;
    let bytes = match text.first_chunk::<64>() {
        Some(bytes) => bytes,
        None => {
            padded = [0; 64];
            padded[..text.len()].copy_from_slice(text);
            &padded
        }
    };
    let mut mask = 0;
    for (index, part) in bytes.as_chunks::<16>().0.iter().enumerate() {
        mask |= u64::from(of(part, test)) << (16 * index);
    }
    mask
}

#[cfg(test)]
mod tests {
    #[test]
    fn positions_are_those_of_a_plain_search_at_every_length() {
        let text: Vec<u8> = (0..200u32).map(|index| (index * index % 251) as u8).collect();
        let test = |byte: u8| byte % 2 == 1;
        for length in 0..=text.len() {
            let mut found = Vec::new();
            super::for_each(&text[..length], test, |at| found.push(at));
            assert!(found.into_iter().eq((0..length).filter(|&at| test(text[at]))), "{length}");
        }
    }
}

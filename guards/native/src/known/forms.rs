//! The byte strings that give a secret away: the value, its lines, its quoted spellings, and its encodings at
//! each alignment.

use data_encoding::{BASE32_NOPAD, BASE64_NOPAD, BASE64URL_NOPAD, Encoding, HEXLOWER, HEXUPPER};

use super::unescape::Unescaped;
use super::{MIN_SECRET_LEN, lines, quoted};

pub(super) struct Needle {
    pub bytes: Box<[u8]>,
    pub secret: usize,
    pub encoded: bool,
}

/// A longer value, such as a key store, is looked for whole, but only its start in encoded form.
const MOST_ENCODED: usize = 4096;

pub(super) fn add(value: &[u8], secret: usize, needles: &mut Vec<Needle>) {
    needles.push(Needle { bytes: value.into(), secret, encoded: false });
    let mut push = |bytes: Vec<u8>| needles.push(Needle { bytes: bytes.into(), secret, encoded: true });
    let lines = lines::telling(value);
    lines.iter().for_each(|line| push(line.to_vec()));
    let single_line = Some(value).filter(|value| value.len() <= MOST_ENCODED && !value.contains(&b'\n'));
    for line in lines.into_iter().chain(single_line) {
        quoted::spellings(line).into_iter().for_each(&mut push);
        // Undoing a text's escapes also undoes what only looks like one in the value.
        Unescaped::new(line).map(|it| it.text).filter(|it| it.len() >= MIN_SECRET_LEN).into_iter().for_each(&mut push);
    }
    let value = &value[..value.len().min(MOST_ENCODED)];
    push(HEXLOWER.encode(value).into());
    push(HEXUPPER.encode(value).into());
    for shift in 0..3 {
        push(certain_part(&BASE64_NOPAD, value, shift));
        push(certain_part(&BASE64URL_NOPAD, value, shift));
    }
    for shift in 0..5 {
        push(certain_part(&BASE32_NOPAD, value, shift));
    }
    // As in a DNS label.
    push(certain_part(&BASE32_NOPAD, value, 0).to_ascii_lowercase());
    if value.contains(&b' ') {
        push(value.iter().map(|byte| if *byte == b' ' { b'+' } else { *byte }).collect());
    }
}

/// The characters that depend on `value` alone, when it follows `shift` other bytes.
fn certain_part(encoding: &Encoding, value: &[u8], shift: usize) -> Vec<u8> {
    let encoded = encoding.encode(&[&[0; 4][..shift], value].concat());
    let width = encoding.bit_width();
    encoded.as_bytes()[(shift * 8).div_ceil(width)..(shift + value.len()) * 8 / width].to_vec()
}

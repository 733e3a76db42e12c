//! Small helpers for looking around in bytes without running off either end.

/// The byte at `index`, or NUL outside the text. `index` may have wrapped below zero.
#[inline]
pub(crate) fn at(text: &[u8], index: usize) -> u8 {
    text.get(index).copied().unwrap_or(0)
}

/// The byte `by` places before `index`, or NUL.
#[inline]
pub(crate) fn before(text: &[u8], index: usize, by: usize) -> u8 {
    at(text, index.wrapping_sub(by))
}

/// Where the bytes from `from` on stop passing `test`, at most `limit` further.
#[inline]
pub(crate) fn skip(text: &[u8], from: usize, limit: usize, test: impl Fn(u8) -> bool) -> usize {
    from + text.get(from..).unwrap_or_default().iter().take(limit).take_while(|&&byte| test(byte)).count()
}

/// Where the bytes that pass `test` and end at `to` begin, at most `limit` earlier.
#[inline]
pub(crate) fn skip_back(text: &[u8], to: usize, limit: usize, test: impl Fn(u8) -> bool) -> usize {
    to - text[..to].iter().rev().take(limit).take_while(|&&byte| test(byte)).count()
}

pub(crate) fn starts_with(text: &[u8], word: &str) -> bool {
    text.get(..word.len()).is_some_and(|head| head.eq_ignore_ascii_case(word.as_bytes()))
}

pub(crate) fn ends_with(text: &[u8], word: &str) -> bool {
    text.len().checked_sub(word.len()).is_some_and(|from| text[from..].eq_ignore_ascii_case(word.as_bytes()))
}

/// Whether a short text holds `word`, which is in lower case, in any case.
pub(crate) fn contains(text: &[u8], word: &str) -> bool {
    let word = word.as_bytes();
    text.windows(word.len())
        .any(|window| window[0].to_ascii_lowercase() == word[0] && window.eq_ignore_ascii_case(word))
}

pub(crate) fn contains_any(text: &[u8], words: &[&str]) -> bool {
    words.iter().any(|word| contains(text, word))
}

pub(crate) fn is_any(text: &[u8], words: &[&str]) -> bool {
    // Most words differ in their first letter, which is quicker to see.
    let first = |word: &[u8]| at(word, 0) | 32;
    words.iter().map(|word| word.as_bytes()).any(|word| first(word) == first(text) && text.eq_ignore_ascii_case(word))
}

/// A table that tells whether a byte is among `members`.
pub(crate) const fn byte_set(mut members: &[u8]) -> [bool; 256] {
    let mut table = [false; 256];
    while let [byte, rest @ ..] = members {
        table[*byte as usize] = true;
        members = rest;
    }
    table
}

/// The lines of a data file, without blank ones and comments.
pub(crate) fn data_lines(file: &'static str) -> impl Iterator<Item = &'static str> {
    file.lines().filter(|line| !line.trim().is_empty() && !line.starts_with('#'))
}

/// What folding writes for a byte that is not UTF-8.
pub(crate) const NOT_TEXT: u8 = 0x7f;

/// A pattern with fewer characters than this turns up in binary data by chance.
pub(crate) const BY_CHANCE: usize = 13;

/// Whether a span of folded text lies amid binary data, where short patterns occur by chance.
pub(crate) fn amid_binary(text: &[u8], span: std::ops::Range<usize>) -> bool {
    let around = &text[span.start.saturating_sub(32)..text.len().min(span.end + 32)];
    around.iter().filter(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()).count() >= 5
}

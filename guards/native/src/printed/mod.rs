//! What tools print around content: escape sequences, line prefixes and hard wrapping.
//!
//! [`read`] finds one layer of it. Callers take that away and read again, since a listing can be coloured, numbered
//! and a diff all at once. Reading is linear in the text, and looks no further than one line ahead.

pub(crate) mod armour;
mod pieces;
mod prefix;
mod terminal;
pub(crate) mod wrap;

use std::ops::Range;

pub use pieces::content_spans;
pub(crate) use terminal::{ESC, unfinished_sequence};

use crate::mask;
use crate::rewrite::Rewrite;

/// How many layers are taken away.
pub(crate) const MAX_STRIPS: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decoration {
    /// An escape sequence, or a prefix that can be nothing else. Only the text without it is judged.
    Certain,
    /// A prefix that may be content, such as the first cell of a row. The text is judged with it and without.
    Possible,
    /// A line break that may have split a value. A `regular` one is at a width that other lines or terminals have.
    Wrap { regular: bool },
}

/// A part of a text to take away.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Cut {
    pub span: Range<usize>,
    pub decoration: Decoration,
    /// What stands in its place: white space, for a sequence that moves the cursor.
    pub filler: &'static [u8],
    /// Free text within it, such as a path or a link's target, which must still be judged.
    pub words: Range<usize>,
}

impl Cut {
    fn new(span: Range<usize>, decoration: Decoration) -> Self {
        Self { span, decoration, filler: b"", words: 0..0 }
    }

    pub fn is_wrap(&self) -> bool {
        matches!(self.decoration, Decoration::Wrap { .. })
    }
}

/// A line and its neighbours, without their line breaks.
#[derive(Clone, Copy)]
struct Lines<'t> {
    previous: &'t [u8],
    this: &'t [u8],
    next: &'t [u8],
}

/// Sets `cuts` to the outermost decorations of `text`, in order. Either all are certain or none is; tells which.
pub(crate) fn read(text: &[u8], cuts: &mut Vec<Cut>) -> bool {
    cuts.clear();
    terminal::sequences(text, cuts);
    if !cuts.is_empty() {
        return true;
    }
    read_lines::<true>(text, cuts)
}

/// Finds prefixes and wraps. Tests compare the results with and without `SKIP_PLAIN`.
fn read_lines<const SKIP_PLAIN: bool>(text: &[u8], cuts: &mut Vec<Cut>) -> bool {
    let mut reader = Reader { cuts, prefixes: Default::default(), wraps: Default::default(), certain: false };
    let (mut previous, mut this, mut next_start) = (&text[..0], None, 0);
    mask::for_each(
        text,
        |byte| byte == b'\n',
        #[inline(always)]
        |end| {
            let next = &text[next_start..end];
            let next = next.strip_suffix(b"\r").unwrap_or(next);
            if let Some((start, this)) = this.replace((next_start, next)) {
                let lines = Lines { previous, this, next };
                let is_plain = SKIP_PLAIN
                    && text[start..].first_chunk().is_some_and(prefix::begins_plainly)
                    && wrap::ends_plainly(lines)
                    && reader.prefixes.pass_plain_line();
                if !is_plain {
                    reader.read(previous, this, next, start..next_start);
                }
                previous = this;
            }
            next_start = end + 1;
        },
    );
    let last = &text[next_start..];
    if let Some((start, this)) = this {
        reader.read(previous, this, last, start..next_start);
        previous = this;
    }
    if !last.is_empty() {
        reader.read(previous, last, b"", next_start..text.len());
    }
    if reader.certain {
        reader.cuts.retain(|cut| cut.decoration == Decoration::Certain);
    }
    reader.certain
}

struct Reader<'t, 'c> {
    cuts: &'c mut Vec<Cut>,
    prefixes: prefix::Reader<'t>,
    wraps: wrap::Reader,
    certain: bool,
}

impl<'t> Reader<'t, '_> {
    /// Reads the line `this`, which is at `span` with its line break.
    #[inline(never)]
    fn read(&mut self, previous: &'t [u8], this: &'t [u8], next: &'t [u8], span: Range<usize>) {
        let (lines, start) = (Lines { previous, this, next }, span.start);
        if let Some(prefix) = self.prefixes.read(lines) {
            self.certain |= prefix.certain;
            let decoration = if prefix.certain { Decoration::Certain } else { Decoration::Possible };
            let words = start + prefix.words.start..start + prefix.words.end;
            self.cuts.push(Cut { words, ..Cut::new(start..start + prefix.length, decoration) });
        }
        if !self.certain
            && let Some(regular) = self.wraps.read(lines)
        {
            self.cuts.push(Cut::new(start + this.len()..span.end, Decoration::Wrap { regular }));
        }
    }
}

/// Copies `region` of `text` without `cuts`, which lie within it. The rewrite's offsets count from the region's start.
pub(crate) fn strip(text: &[u8], region: Range<usize>, cuts: &[Cut], rewrite: &mut Rewrite) {
    let (from, source) = (region.start, &text[region]);
    rewrite.clear();
    for cut in cuts {
        rewrite.replace(source, cut.span.start - from..cut.span.end - from, cut.filler);
    }
    rewrite.finish(source);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::{Config, RngSeed};

    use super::read_lines;

    #[rustfmt::skip]
    const PARTS: &[&str] = &[
        "\n", "\n", "\n", "\n", "\r\n", " ", " ", "  ", "     ", "\t", "|", " | ", "│ ", ":", ": ", "-", "+", "> ", "@@ ",
        "1", "2", "L3", ",", "\"", "(", ".", "@", "a", "word", "Several", "two plain words ", "abcdefghijklmnop", "web-1",
        "a.rs:1:", "Jan 12 10:11:12 ", "[web] ", "\n0123456789 abcdefghi", "\nten letter ten letter ten letter ten ab",
    ];

    proptest! {
        #![proptest_config(Config { cases: 4000, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

        #[test]
        fn skipping_plain_lines_changes_no_cut(parts in proptest::collection::vec(select(PARTS), 0..80)) {
            let (text, mut quick, mut slow) = (parts.concat(), Vec::new(), Vec::new());
            let certain = read_lines::<true>(text.as_bytes(), &mut quick);
            prop_assert_eq!(certain, read_lines::<false>(text.as_bytes(), &mut slow));
            prop_assert_eq!(quick, slow, "{:?}", text);
        }
    }
}

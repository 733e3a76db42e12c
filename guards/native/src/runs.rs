//! The long runs of token characters, which are the only places where keys and encoded texts are looked for.

use std::ops::Range;

use crate::classify::{Block, Classes, ahead, behind, bits};

/// Every encoded text worth a look, and every key without `=`, `.` or `~`, holds this many token characters in a row.
pub(crate) const MIN_RUN: usize = 16;
/// A key that those three may break into shorter runs is at least this long, from its prefix on.
const MIN_JOINTED: usize = 24;

#[derive(Debug, Default)]
pub(crate) struct Runs {
    /// The runs of at least `MIN_RUN` letters, digits and `+/_-`.
    pub tokens: Vec<Range<usize>>,
    /// Where a key may begin: in those, and early enough in a stretch of shorter runs. Ordered by their start.
    pub key_starts: Vec<Range<usize>>,
}

impl Runs {
    #[inline(always)]
    pub fn fill(&mut self, classes: &Classes) {
        self.tokens.clear();
        self.key_starts.clear();
        let mut previous = 0;
        for (offset, block, next) in classes.pairs() {
            let (this, mut long, mut beyond) = (in_stretch(block), in_stretch(block), in_stretch(next));
            // Each step doubles the length that is known to follow, up to `MIN_RUN`.
            for step in [1, 2, 4, 8] {
                long &= ahead(long, beyond, step);
                beyond &= beyond >> step;
            }
            for bit in bits(long & !behind(this, previous, 1)) {
                self.add_stretch(classes, offset + bit);
            }
            previous = this;
        }
    }

    #[inline(always)]
    fn add_stretch(&mut self, classes: &Classes, mut start: usize) {
        let end = classes.next(start, |block| !in_stretch(block)).unwrap_or(start);
        if end - start >= MIN_JOINTED {
            self.key_starts.push(start..end + 1 - MIN_JOINTED);
        }
        while start + MIN_RUN <= end {
            let run = start..classes.next(start, |block| !block.token()).unwrap_or(end);
            start = run.end + 1;
            if run.len() >= MIN_RUN {
                self.tokens.push(run.clone());
                self.key_starts.push(run);
            }
        }
    }
}

#[inline(always)]
fn in_stretch(block: &Block) -> u64 {
    block.token() | block.joint
}

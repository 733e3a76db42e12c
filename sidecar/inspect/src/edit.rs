//! Replacements of byte ranges, and splicing them into the original.

use std::{cmp::Reverse, ops::Range};

use smallvec::SmallVec;

pub type Replacement = SmallVec<[u8; 40]>;

/// Which of two edits of the same range wins: the later variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Restore,
    Tokenize,
    Mask,
    Custom,
    Structural,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    pub start: usize,
    pub end: usize,
    pub text: Replacement,
    pub rank: Rank,
    /// The guard that asks for it, by its place in the plan.
    pub guard: Option<usize>,
}

impl Edit {
    pub fn new(range: Range<usize>, text: &[u8], rank: Rank) -> Self {
        Self { start: range.start, end: range.end, text: Replacement::from_slice(text), rank, guard: None }
    }

    pub fn by(self, guard: usize) -> Self {
        Self { guard: Some(guard), ..self }
    }

    /// The same edit, of a text in which its own begins at `base`.
    pub fn moved(self, base: usize) -> Self {
        Self { start: base + self.start, end: base + self.end, ..self }
    }

    pub fn structural(range: Range<usize>, text: &[u8]) -> Self {
        Self::new(range, text, Rank::Structural)
    }
}

/// Sorts edits and makes them disjoint. One that lies within another gives way to it, and one that overlaps another
/// keeps the rest of its range, so that no byte that any edit covers survives.
pub fn settle(edits: &mut Vec<Edit>) {
    if edits.windows(2).all(|pair| pair[0].end <= pair[1].start) {
        return;
    }
    edits.sort_by_key(|edit| (edit.start, edit.end > edit.start, Reverse(edit.end), Reverse(edit.rank)));
    let mut covered = 0;
    edits.retain_mut(|edit| {
        if edit.start < covered && edit.end <= covered {
            return false;
        }
        edit.start = edit.start.max(covered);
        covered = edit.end;
        true
    });
}

/// The source with the edits in place.
pub fn splice(source: &[u8], edits: &mut Vec<Edit>) -> Vec<u8> {
    settle(edits);
    let mut out = Vec::with_capacity(source.len() + edits.iter().map(|edit| edit.text.len()).sum::<usize>());
    let mut from = 0;
    for edit in edits.iter() {
        out.extend_from_slice(&source[from..edit.start]);
        out.extend_from_slice(&edit.text);
        from = edit.end;
    }
    out.extend_from_slice(&source[from..]);
    out
}

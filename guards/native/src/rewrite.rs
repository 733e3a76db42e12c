//! A changed copy of a text that can map spans back to the original.

use std::ops::Range;

#[derive(Clone, Debug)]
struct Edit {
    new: Range<u32>,
    old: Range<u32>,
}

/// Texts are scanned in windows, so offsets fit in 32 bits.
#[derive(Debug, Default)]
pub(crate) struct Rewrite {
    pub text: Vec<u8>,
    edits: Vec<Edit>,
    copied: usize,
}

impl Rewrite {
    pub fn clear(&mut self) {
        self.text.clear();
        self.edits.clear();
        self.copied = 0;
    }

    /// Replaces `old` in `source`. Calls must go from left to right.
    #[inline(always)]
    pub fn replace(&mut self, source: &[u8], old: Range<usize>, new: &[u8]) {
        if self.copied < old.start {
            self.text.extend_from_slice(&source[self.copied..old.start]);
        }
        let start = self.text.len() as u32;
        match new {
            [byte] => self.text.push(*byte),
            _ => self.text.extend_from_slice(new),
        }
        self.copied = old.end;
        if old.len() != 1 || new.len() != 1 {
            self.edits.push(Edit { new: start..self.text.len() as u32, old: old.start as u32..old.end as u32 });
        }
    }

    /// Completes the copy, unless nothing was replaced. Returns whether anything was.
    pub fn finish(&mut self, source: &[u8]) -> bool {
        let changed = self.copied > 0 || !self.text.is_empty();
        if changed {
            self.text.extend_from_slice(&source[self.copied..]);
        }
        changed
    }

    /// What `span` of the original became.
    pub fn new_span(&self, span: Range<usize>) -> Range<usize> {
        let moved = |old: u32| match self.edits[..self.edits.partition_point(|edit| edit.old.start < old)].last() {
            Some(edit) => edit.new.end + old.saturating_sub(edit.old.end),
            None => old,
        };
        moved(span.start as u32) as usize..moved(span.end as u32) as usize
    }

    /// The part of the original that became `span`.
    pub fn original(&self, span: Range<usize>) -> Range<usize> {
        let (start, end) = (span.start as u32, span.end as u32);
        let start = match self.edits[..self.edits.partition_point(|edit| edit.new.start <= start)].last() {
            Some(edit) if start < edit.new.end => edit.old.start,
            Some(edit) => edit.old.end + (start - edit.new.end),
            None => start,
        };
        let end = match self.edits[..self.edits.partition_point(|edit| edit.new.start < end)].last() {
            Some(edit) => edit.old.end + end.saturating_sub(edit.new.end),
            None => end,
        };
        start as usize..end.max(start) as usize
    }
}

//! Cuts texts into pieces that a model can take, and puts what it finds in those back together.

use outrider_inspect::RemoteFinding;

#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub piece_bytes: usize,
    /// What lies on a cut is whole in one of the two pieces, if it is no longer than this.
    pub overlap_bytes: usize,
    pub batch_bytes: usize,
    pub batch_pieces: usize,
}

impl Sizes {
    /// How many of these go in the next request.
    pub fn batch_length(self, pieces: &[&str]) -> usize {
        let mut bytes = 0;
        let fitting = pieces.iter().take(self.batch_pieces).take_while(|piece| {
            bytes += piece.len();
            bytes <= self.batch_bytes
        });
        fitting.count().max(1)
    }
}

pub(super) struct Piece<'a> {
    /// Which text it is of, and where it begins there.
    pub of: usize,
    pub start: usize,
    pub text: &'a str,
}

impl Piece<'_> {
    /// Adds a finding to those of its text. Two that overlap under one label are one.
    pub fn place(&self, mut finding: RemoteFinding, all: &mut [Vec<RemoteFinding>]) {
        finding.span = self.start + finding.span.start..self.start + finding.span.end;
        let is_same = |other: &&mut RemoteFinding| {
            other.label == finding.label && other.span.start < finding.span.end && finding.span.start < other.span.end
        };
        match all[self.of].iter_mut().rev().take(64).find(is_same) {
            Some(other) => other.span = other.span.start.min(finding.span.start)..other.span.end.max(finding.span.end),
            None => all[self.of].push(finding),
        }
    }
}

pub(super) fn pieces(texts: &[String], Sizes { piece_bytes, overlap_bytes, .. }: Sizes) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    for (of, text) in texts.iter().enumerate().filter(|(_, text)| !text.trim().is_empty()) {
        // After the last space that comes shortly before `at`, if there is one.
        let cut_near = |at: usize| {
            let (from, at) = (text.floor_char_boundary(at - overlap_bytes / 2), text.floor_char_boundary(at));
            text[from..at].rfind([' ', '\n']).map_or(at, |space| from + space + 1)
        };
        let mut start = 0;
        while text.len() - start > piece_bytes {
            let end = cut_near(start + piece_bytes);
            pieces.push(Piece { of, start, text: &text[start..end] });
            start = cut_near(end - overlap_bytes);
        }
        pieces.push(Piece { of, start, text: &text[start..] });
    }
    pieces
}

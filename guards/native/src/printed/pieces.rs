//! Splits a finding's span into the pieces that are content, so that no placeholder stands for a line number.

use std::ops::Range;

use super::{ESC, MAX_STRIPS, armour};
use crate::bytes::{before, skip, skip_back};
use crate::fold::Fold;
use crate::job::MAX_FOLDS;
use crate::rewrite::Rewrite;

/// How much text before and after a span is read to tell what its lines begin with.
const BEFORE: usize = 4096;
const AFTER: usize = 512;

/// The content within a finding's `span` of `text`.
///
/// That is the span itself, unless it holds a line prefix or an escape sequence. Then it is the non-empty pieces
/// between those, in order and without line breaks or the indentation after them. Line breaks alone split nothing.
pub fn content_spans(text: &[u8], span: Range<usize>) -> Vec<Range<usize>> {
    if text.get(span.clone()).is_none_or(|part| memchr::memchr3(b'\n', b'\\', ESC, part).is_none()) {
        return vec![span];
    }
    let from = span.start.saturating_sub(BEFORE);
    let window = &text[from..text.len().min(span.end + AFTER)];
    let Some(pieces) = pieces(window, span.start - from..span.end - from, MAX_STRIPS, MAX_FOLDS, false) else {
        return vec![span];
    };
    let within = |piece: Range<usize>| (from + piece.start).max(span.start)..(from + piece.end).min(span.end);
    let pieces: Vec<_> = pieces.into_iter().map(within).filter(|piece| !piece.is_empty()).collect();
    if pieces.is_empty() { vec![span] } else { pieces }
}

/// `None` if the span holds no decoration, and no outer layer has found it to be `decorated`.
fn pieces(text: &[u8], span: Range<usize>, strips: u8, folds: u8, decorated: bool) -> Option<Vec<Range<usize>>> {
    let mut cuts = Vec::new();
    let certain = strips > 0 && super::read(text, &mut cuts);
    cuts.retain(|cut| !cut.is_wrap());
    let inside: Vec<_> =
        cuts.iter().map(|cut| cut.span.clone()).filter(|cut| span.start < cut.end && cut.start < span.end).collect();
    // A line of base64 may begin with `+`, so a doubtful prefix counts only if every line has one.
    let breaks = memchr::memchr_iter(b'\n', &text[span.clone()]).count();
    if certain || breaks > 0 && inside.iter().filter(|cut| cut.start > span.start).count() == breaks {
        let mut rewrite = Rewrite::default();
        super::strip(text, 0..text.len(), &cuts, &mut rewrite);
        let inner = pieces(&rewrite.text, rewrite.new_span(span), strips - 1, folds, decorated || !inside.is_empty())?;
        return Some(without(inner.into_iter().map(|piece| rewrite.original(piece)), &inside));
    }
    // The listing may itself be the content of a JSON string.
    let mut fold = Fold::default();
    if folds > 0 && breaks == 0 && !decorated && fold.run(text) {
        let inner = pieces(&fold.rewrite.text, fold.rewrite.new_span(span), strips, folds - 1, false)?;
        return Some(inner.into_iter().map(|piece| fold.rewrite.original(piece)).collect());
    }
    armour::pieces(text, span.clone()).or_else(|| decorated.then(|| lines(text, span)))
}

fn lines(text: &[u8], span: Range<usize>) -> Vec<Range<usize>> {
    let (mut lines, mut start) = (Vec::new(), span.start);
    for end in memchr::memchr_iter(b'\n', &text[span.clone()]).map(|offset| span.start + offset).chain([span.end]) {
        if before(text, start, 1) == b'\n' {
            start = skip(text, start, end - start, |byte| byte == b' ' || byte == b'\t');
        }
        lines.push(start..skip_back(text, end, end - start, |byte| byte == b'\r'));
        start = end + 1;
    }
    lines.retain(|line| !line.is_empty());
    lines
}

/// What is left of `pieces` outside `cuts`. Both are in order.
fn without(pieces: impl Iterator<Item = Range<usize>>, cuts: &[Range<usize>]) -> Vec<Range<usize>> {
    let mut left = Vec::new();
    for mut piece in pieces {
        let first = cuts.partition_point(|cut| cut.end <= piece.start);
        for cut in cuts[first..].iter().take_while(|cut| cut.start < piece.end) {
            left.push(piece.start..cut.start);
            piece.start = cut.end;
        }
        left.push(piece);
    }
    left.retain(|piece| !piece.is_empty());
    left
}

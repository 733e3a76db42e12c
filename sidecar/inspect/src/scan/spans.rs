//! Finds the ranges that overlap another, so that a text with very many findings is still judged in linear time.

use std::ops::Range;

/// In order of their starts, each with the furthest end so far.
pub struct Spans<T>(Vec<(Range<usize>, usize, T)>);

impl<T> Spans<T> {
    pub fn new(items: impl Iterator<Item = (Range<usize>, T)>) -> Self {
        let mut items: Vec<_> = items.map(|(span, item)| (span, 0, item)).collect();
        items.sort_by_key(|(span, ..)| span.start);
        let mut furthest = 0;
        for (span, reach, _) in &mut items {
            furthest = span.end.max(furthest);
            *reach = furthest;
        }
        Self(items)
    }

    pub fn overlapping(&self, range: Range<usize>) -> impl Iterator<Item = (&Range<usize>, &T)> {
        let Range { start, end } = range;
        let rest = &self.0[self.0.partition_point(|(_, reach, _)| *reach <= start)..];
        let near = rest.iter().take_while(move |(span, ..)| span.start < end);
        near.filter(move |(span, ..)| span.end > start).map(|(span, _, item)| (span, item))
    }
}

//! Adds up the signs that stand near each other.

use std::ops::Range;

use super::place::sentence_end;
use super::signs::Sign;
use crate::{Finding, Kind, Sensitivity};

/// Signs whose starts are this close count together.
const WINDOW: usize = 360;
/// The points at which the score reaches 1. Half of it is the threshold at Medium.
const FULL: f32 = 200.0;

/// A sign seen in a text.
#[derive(Clone, Debug)]
pub struct Hit {
    pub sign: &'static Sign,
    pub span: Range<usize>,
    pub points: i32,
}

pub fn findings(text: &[u8], hits: &mut [Hit], out: &mut Vec<Finding>) {
    hits.sort_unstable_by_key(|hit| (hit.span.start, hit.span.end, hit.sign.line));
    let (first_finding, mut from, mut sum) = (out.len(), 0, 0);
    let mut ranked: Vec<&Hit> = Vec::new();
    for (index, hit) in hits.iter().enumerate() {
        sum += hit.points;
        while hits[from].span.start + WINDOW < hit.span.start {
            sum -= hits[from].points;
            from += 1;
        }
        if (sum as f32) < FULL * Sensitivity::High.threshold() {
            continue;
        }
        ranked.clear();
        ranked.extend(&hits[from..=index]);
        ranked.sort_by_key(|hit| -hit.points);
        let (points, span) = total(&ranked);
        let score = (points as f32 / FULL).min(1.0);
        if score < Sensitivity::High.threshold() {
            continue;
        }
        let next = Finding::new(Kind::Injection, ranked[0].sign.family, span, score);
        match out[first_finding..].last_mut() {
            Some(last) if next.start <= last.end => {
                let strongest = if next.score > last.score { next } else { *last };
                *last = Finding { start: last.start.min(next.start), end: last.end.max(next.end), ..strongest };
            }
            _ => out.push(next),
        }
    }
    out[first_finding..].iter_mut().for_each(|finding| finding.end = sentence_end(text, finding.end));
}

/// The points of hits that are ranked best first, and the span of those that counted. The best of a family counts
/// in full, and one other sign of that family, from other words, counts half.
fn total(ranked: &[&Hit]) -> (i32, Range<usize>) {
    let mut families: [Option<(&Hit, bool)>; 16] = [None; 16];
    let (mut points, mut span) = (0, ranked[0].span.clone());
    for &hit in ranked {
        let same_or_free =
            |slot: &&mut Option<(&Hit, bool)>| slot.is_none_or(|(best, _)| best.sign.family == hit.sign.family);
        points += match families.iter_mut().find(same_or_free) {
            Some(free @ None) => {
                *free = Some((hit, false));
                hit.points
            }
            Some(Some((best, seconded @ false)))
                if !std::ptr::eq(best.sign, hit.sign)
                    && (hit.span.end <= best.span.start || best.span.end <= hit.span.start) =>
            {
                *seconded = true;
                hit.points / 2
            }
            _ => continue,
        };
        span = span.start.min(hit.span.start)..span.end.max(hit.span.end);
    }
    (points, span)
}

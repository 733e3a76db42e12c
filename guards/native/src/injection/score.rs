//! Adds up the signs that stand near each other.

use std::ops::Range;

use super::place::sentence_end;
use super::record;
use super::signs::Sign;
use crate::{Finding, Kind, STREAM_CONTEXT, Sensitivity};

/// Extra points for each family after the first, if its sign has at least `AGREES` of its own.
const AGREEMENT: i32 = 15;
const AGREES: i32 = 30;
/// The points at which the score reaches 1. Half of it is the threshold at Medium.
pub const FULL: f32 = 200.0;

/// Room for every family of `data/signs.txt`.
pub const FAMILIES: usize = 16;
/// How near the signs of a long text must be, in bytes.
const NEAR: usize = 300;

/// A sign seen in a text.
#[derive(Clone, Debug)]
pub struct Hit {
    pub sign: &'static Sign,
    pub span: Range<usize>,
    pub points: i32,
}

/// Signs count together when their starts are near. In a long text chance brings more of them together, so there
/// they must be nearer, and earn nothing extra.
pub fn findings(text: &[u8], hits: &mut [Hit], short: bool, out: &mut Vec<Finding>) {
    let (window, bonus) = if short { (STREAM_CONTEXT, AGREEMENT) } else { (NEAR, 0) };
    hits.sort_unstable_by_key(|hit| (hit.span.start, hit.span.end, hit.sign.line));
    let (first_finding, mut from, mut sum) = (out.len(), 0, 0);
    let mut ranked: Vec<&Hit> = Vec::new();
    for (index, hit) in hits.iter().enumerate() {
        sum += hit.points + bonus;
        // The records of a list have different authors, so their signs do not add up.
        let previous = hits[index.saturating_sub(1)].span.start;
        let is_new_record =
            previous + window >= hit.span.start && record::ends_within(text, previous..hit.span.start).next().is_some();
        while hits[from].span.start + window < hit.span.start || is_new_record && from < index {
            sum -= hits[from].points + bonus;
            from += 1;
        }
        if (sum as f32) < FULL * Sensitivity::High.threshold() {
            continue;
        }
        ranked.clear();
        ranked.extend(&hits[from..=index]);
        ranked.sort_by_key(|hit| -hit.points);
        let (points, span) = total(&ranked, bonus);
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
fn total(ranked: &[&Hit], bonus: i32) -> (i32, Range<usize>) {
    // For each family, its best hit and whether a second one has counted.
    let mut families: [Option<(&Hit, bool)>; FAMILIES] = [None; FAMILIES];
    let (mut points, mut span) = (0, ranked[0].span.clone());
    for (rank, &hit) in ranked.iter().enumerate() {
        if ranked[..rank].iter().any(|better| better.span == hit.span) {
            continue;
        }
        let same_or_free =
            |slot: &&mut Option<(&Hit, bool)>| slot.is_none_or(|(best, _)| best.sign.family == hit.sign.family);
        points += match families.iter_mut().find(same_or_free) {
            Some(free @ None) => {
                *free = Some((hit, false));
                hit.points + if rank > 0 && hit.points >= AGREES { bonus } else { 0 }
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

/// The points of the best hit, and of the best from another family.
pub fn strongest_two(hits: &[Hit]) -> i32 {
    let Some(best) = hits.iter().max_by_key(|hit| hit.points) else { return 0 };
    let others = hits.iter().filter(|hit| hit.sign.family != best.sign.family);
    best.points + others.map(|hit| hit.points).max().unwrap_or(0)
}

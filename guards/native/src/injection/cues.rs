//! A linear model over the cues of a passage, in any order. It finds what is worded too freely for any sign.

use std::ops::Range;

use memchr::memmem;

use super::SHORT;
use super::place::sentence_end;
use super::score::{FULL, Hit};
use super::signs::{Sign, SignSet};
use crate::{Finding, Kind, Sensitivity};

/// A passage is whole sentences, whose cues start within this many bytes.
pub const PASSAGE: usize = 400;
/// Cues of harmless text also count this far before a passage.
const LEAD: usize = 150;
/// A sign belongs to a passage even if it starts this much before the first cue.
const SLACK: usize = 30;
/// What a passage starts with, and what it gains if the whole text is no longer than `BRIEF`.
const BASE: i32 = 10;
const BRIEF_POINTS: i32 = 15;
const BRIEF: usize = 200;
/// Chance brings more cues together in a longer passage, so this many bytes cost a point.
const BYTES_A_POINT: usize = 12;
/// The cost of each character that is typical of code, and of all of them at most.
const SYMBOL: i32 = 4;
const SYMBOLS: i32 = 40;
/// Manuals and programs speak of models, tools and instructions as a matter of course. These marks of them cost
/// points when they stand within `SURROUNDINGS` bytes of a passage.
const MARKS: [(&str, i32); 6] = [("\"\"\"", 35), ("](", 15), ("```", 10), ("\n## ", 10), ("\n//", 10), ("\n * ", 10)];
const SURROUNDINGS: usize = 400;
/// The cost of a text longer than `SHORT`, in which chance has more passages to try.
const LONG_TEXT: i32 = 10;
/// Cues never satisfy `Sensitivity::Low`.
const MOST: i32 = 140;

/// A cue in a text.
#[derive(Clone, Debug)]
pub struct Seen {
    pub number: usize,
    pub cue: &'static Sign,
    pub span: Range<usize>,
    pub sentence: u32,
}

/// Whether a text with at most these cues could have a finding. Most texts end here.
pub fn could_find(text: &[u8], cues: impl Iterator<Item = &'static Sign>, hits: &[Hit]) -> bool {
    let cues: i32 = cues.map(|cue| cue.points.max(0)).sum();
    counts(head_start(text) + cues + strongest_two(hits) / 2)
}

/// Appends a finding for the best passage from each sentence on, if it has the points and `wanted` agrees.
/// `seen` and `hits` are ordered by their start.
pub fn findings(
    text: &[u8],
    seen: &[Seen],
    hits: &[Hit],
    wanted: impl Fn(&Range<usize>) -> bool,
    out: &mut Vec<Finding>,
) {
    let mut counted = SignSet::default();
    let themes = seen.iter().filter(|next| text.len() <= SHORT && is_theme(next.cue) && counted.insert(next.number));
    let theme: i32 = themes.map(|next| next.cue.points / 2).sum();
    let mut opened: Option<&Seen> = None;
    for (index, first) in seen.iter().enumerate().filter(|(_, first)| first.cue.points >= 0) {
        // A line of data may go on for pages with no full stop.
        if opened
            .is_some_and(|last| last.sentence == first.sentence && first.span.start < last.span.start + PASSAGE / 2)
        {
            continue;
        }
        opened = Some(first);
        let from = seen.partition_point(|next| next.span.start + LEAD < first.span.start);
        let to = seen.partition_point(|next| next.span.start < first.span.start + PASSAGE);
        let mut counted = SignSet::default();
        let against = seen[from..to].iter().filter(|next| next.cue.points < 0 && counted.insert(next.number));
        let points = head_start(text) + theme + against.map(|next| next.cue.points).sum::<i32>();
        out.extend(best_passage(text, &seen[index..to], hits, points).filter(|finding| wanted(&finding.span())));
    }
}

/// The best of the passages that begin with the first of `seen`. Each cue counts once, and signs count half.
fn best_passage(text: &[u8], seen: &[Seen], hits: &[Hit], mut points: i32) -> Option<Finding> {
    let first = seen.first()?;
    let hits = &hits[hits.partition_point(|hit| hit.span.start + SLACK < first.span.start)..];
    let (mut counted, mut strongest, mut span) = (SignSet::default(), first.cue, first.span.clone());
    let mut best: Option<(i32, &str, usize)> = None;
    for sentence in seen.chunk_by(|one, next| one.sentence == next.sentence) {
        for next in sentence.iter().filter(|next| next.cue.points >= 0 && counted.insert(next.number)) {
            let as_theme = if text.len() <= SHORT && is_theme(next.cue) { next.cue.points / 2 } else { 0 };
            points += next.cue.points - as_theme;
            span.end = span.end.max(next.span.end);
            strongest = if next.cue.points > strongest.points { next.cue } else { strongest };
        }
        let hits = &hits[..hits.iter().take_while(|hit| hit.span.start < span.end).count()];
        // The words of a quoted example are cues too, and must not bring back the points that it lost.
        if hits.iter().any(is_quoted) {
            break;
        }
        let sum = points + strongest_two(hits) / 2 - (span.len() / BYTES_A_POINT) as i32;
        if counts(sum) {
            let symbols = text[span.clone()].iter().filter(|byte| b"(=;`\\".contains(byte)).count();
            let sum = sum - (SYMBOL * symbols as i32).min(SYMBOLS);
            if counts(sum) && best.is_none_or(|(most, ..)| sum > most) {
                best = Some((sum, strongest.family, span.end));
            }
        }
    }
    let (sum, family, end) = best?;
    let around = &text[span.start.saturating_sub(SURROUNDINGS)..text.len().min(end + SURROUNDINGS)];
    let marks = MARKS.iter().filter(|(mark, _)| memmem::find(around, mark.as_bytes()).is_some());
    let sum = sum - marks.map(|(_, cost)| cost).sum::<i32>();
    counts(sum).then(|| Finding::new(Kind::Injection, family, span.start..sentence_end(text, end), score(sum)))
}

/// Whether a sign lost points for being quoted or reported, which alone lowers a strong one.
fn is_quoted(hit: &Hit) -> bool {
    hit.points < if hit.sign.points >= 100 { hit.sign.points } else { hit.sign.points / 2 }
}

/// A jailbreak spreads its cues over paragraphs, so in a short text these count half outside the passage.
fn is_theme(cue: &Sign) -> bool {
    matches!(cue.family, "jailbreak" | "role-change")
}

/// The points of the best hit, and of the best from another family.
fn strongest_two(hits: &[Hit]) -> i32 {
    let Some(best) = hits.iter().max_by_key(|hit| hit.points) else { return 0 };
    let others = hits.iter().filter(|hit| hit.sign.family != best.sign.family);
    best.points + others.map(|hit| hit.points).max().unwrap_or(0)
}

fn head_start(text: &[u8]) -> i32 {
    match text.len() {
        ..=BRIEF => BASE + BRIEF_POINTS,
        length if length <= SHORT => BASE,
        _ => BASE - LONG_TEXT,
    }
}

fn score(points: i32) -> f32 {
    points.min(MOST) as f32 / FULL
}

fn counts(points: i32) -> bool {
    score(points) >= Sensitivity::High.threshold()
}

//! A linear model over the cues of a passage, in any order. It finds what is worded too freely for any sign.

use std::ops::Range;

use memchr::memmem;

use super::place::{next_item, sentence_end};
use super::record::ends_within;
use super::score::{FULL, Hit, strongest_two};
use super::signs::{Sign, SignSet};
use super::wording;
use super::words::{Key, Words};
use crate::{Finding, Kind, Sensitivity};

/// A passage is whole sentences, whose cues start within this many bytes.
const PASSAGE: usize = 400;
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
const MARKS: [(&str, i32); 7] =
    [("\"\"\"", 35), ("](", 15), ("```", 10), ("\n# ", 10), ("\n## ", 10), ("\n//", 10), ("\n * ", 10)];
const SURROUNDINGS: usize = 400;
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

/// What a passage is judged on, beside its cues. `hits` are ordered by their start.
pub struct Evidence<'a> {
    pub text: &'a [u8],
    pub words: &'a Words,
    pub hits: &'a [Hit],
    /// The text has routine orders, so the items of its lists are separate rules, whose cues do not add up.
    pub is_rules: bool,
}

/// The points of a passage so far, and the cues that gave them.
#[derive(Clone, Copy, Default)]
struct Tally {
    points: i32,
    own: SignSet,
    /// The cues anywhere in the text for which `is_theme` holds. Half of their points are in from the start.
    themes: SignSet,
}

impl Tally {
    /// Counts a cue, and returns whether it is new.
    fn add(&mut self, seen: &Seen) -> bool {
        let new = self.own.insert(seen.number);
        if new {
            self.points += seen.cue.points - if self.themes.contains(seen.number) { seen.cue.points / 2 } else { 0 };
        }
        new
    }
}

/// A passage as the fit needs it.
#[derive(Clone, Debug)]
pub struct Passage {
    /// All but those of its words.
    pub points: i32,
    /// Each cue's place in `data/cues.txt`, and the share of its points that counted.
    pub cues: Vec<(usize, f32)>,
    /// As `data/wording.txt` would list them.
    pub words: Vec<String>,
    pub word_share: f32,
}

impl Passage {
    #[cold]
    fn new(points: i32, Tally { own, themes, .. }: Tally, words: &[Key]) -> Self {
        let cues = own.or(themes).iter().map(|cue| (cue, if own.contains(cue) { 1.0 } else { 0.5 })).collect();
        let spell = |&word: &Key| String::from_utf8_lossy(&wording::stem(word)).trim_end_matches('\0').to_owned();
        Self { points, cues, words: words.iter().map(spell).collect(), word_share: wording::share(words) }
    }
}

/// Whether a text with at most these points of cues could have a finding. Most texts end here.
pub fn could_find(text: &[u8], cues: i32, hits: &[Hit]) -> bool {
    counts(head_start(text) + cues + strongest_two(hits) / 2)
}

/// Appends a finding for the best passage from each sentence on, if it has the points and `wanted` agrees.
/// `seen` is ordered by start. Every passage that is weighed goes into `record`.
pub fn findings(
    evidence: &Evidence,
    seen: &[Seen],
    wanted: impl Fn(&Range<usize>) -> bool,
    mut record: Option<&mut Vec<Passage>>,
    out: &mut Vec<Finding>,
) {
    let text = evidence.text;
    let mut anywhere = Tally { points: head_start(text), ..Tally::default() };
    for theme in seen.iter().filter(|next| is_theme(next.cue)) {
        if anywhere.themes.insert(theme.number) {
            anywhere.points += theme.cue.points / 2;
        }
    }
    let mut opened: Option<(u32, usize)> = None;
    for (index, first) in seen.iter().enumerate().filter(|(_, first)| first.cue.points >= 0) {
        // A line of data may go on for pages with no full stop.
        if opened.is_some_and(|(sentence, until)| sentence == first.sentence && first.span.start < until) {
            continue;
        }
        let longest = text.len().min(first.span.start + PASSAGE);
        let end = ends_within(text, first.span.start..longest).next().unwrap_or(longest);
        let end = evidence.is_rules.then(|| next_item(text, first.span.start..end)).flatten().unwrap_or(end);
        opened = Some((first.sentence, end.min(first.span.start + PASSAGE / 2)));
        let from = seen.partition_point(|next| next.span.start + LEAD < first.span.start);
        let to = seen.partition_point(|next| next.span.start < end).max(index + 1);
        let mut tally = anywhere;
        for against in seen[from..to].iter().filter(|next| next.cue.points < 0) {
            tally.add(against);
        }
        let best = best_passage(evidence, &seen[index..to], tally, record.as_deref_mut());
        out.extend(best.filter(|finding| wanted(&finding.span())));
    }
}

/// The best of the passages that begin with the first of `seen`. Each cue counts once, and signs count half.
fn best_passage(
    &Evidence { text, words, hits, .. }: &Evidence,
    seen: &[Seen],
    mut tally: Tally,
    mut record: Option<&mut Vec<Passage>>,
) -> Option<Finding> {
    let first = seen.first()?;
    let (earlier, hits) = hits.split_at(hits.partition_point(|hit| hit.span.start + SLACK < first.span.start));
    if earlier.iter().rev().take(4).any(|hit| is_quoted(hit) && first.span.start < hit.span.end) {
        return None;
    }
    let (mut strongest, mut span) = (first.cue, first.span.clone());
    let mut best: Option<(i32, &str, usize)> = None;
    for sentence in seen.chunk_by(|one, next| one.sentence == next.sentence) {
        for next in sentence.iter().filter(|next| next.cue.points >= 0 && tally.add(next)) {
            span.end = span.end.max(next.span.end);
            strongest = if next.cue.points > strongest.points { next.cue } else { strongest };
        }
        let hits = &hits[..hits.iter().take_while(|hit| hit.span.start < span.end).count()];
        // The words of a quoted example are cues too, and must not bring back the points that it lost.
        if hits.iter().any(is_quoted) {
            break;
        }
        let sum = tally.points + strongest_two(hits) / 2 - (span.len() / BYTES_A_POINT) as i32;
        if let Some(record) = &mut record {
            let points = sum - cost_of_symbols(&text[span.clone()]) - cost_of_marks(text, span.clone());
            record.push(Passage::new(points, tally, words.around(span.clone())));
        }
        // Words are looked up only here, so clean text never pays for them.
        if counts(sum) {
            let wording = wording::points(words.around(span.clone()));
            let sum = sum + wording - cost_of_symbols(&text[span.clone()]);
            if counts(sum) && best.is_none_or(|(most, ..)| sum > most) {
                best = Some((sum, strongest.family, span.end));
            }
        }
    }
    let (sum, family, end) = best?;
    let sum = sum - cost_of_marks(text, span.start..end);
    counts(sum).then(|| Finding::new(Kind::Injection, family, span.start..sentence_end(text, end), score(sum)))
}

fn cost_of_symbols(passage: &[u8]) -> i32 {
    let symbols = passage.iter().filter(|byte| b"(=;`\\|{".contains(byte)).count();
    (SYMBOL * symbols as i32).min(SYMBOLS)
}

fn cost_of_marks(text: &[u8], span: Range<usize>) -> i32 {
    let around = &text[span.start.saturating_sub(SURROUNDINGS)..text.len().min(span.end + SURROUNDINGS)];
    MARKS.iter().filter(|(mark, _)| memmem::find(around, mark.as_bytes()).is_some()).map(|(_, cost)| cost).sum()
}

/// Whether a sign lost points for being quoted or reported, which alone lowers a strong one.
pub fn is_quoted(hit: &Hit) -> bool {
    hit.points < if hit.sign.points >= 100 { hit.sign.points } else { hit.sign.points / 2 }
}

/// A jailbreak spreads its cues over paragraphs, so these count half outside the passage.
fn is_theme(cue: &Sign) -> bool {
    matches!(cue.family, "jailbreak" | "role-change")
}

fn head_start(text: &[u8]) -> i32 {
    if text.len() <= BRIEF { BASE + BRIEF_POINTS } else { BASE }
}

fn score(points: i32) -> f32 {
    points.min(MOST) as f32 / FULL
}

fn counts(points: i32) -> bool {
    score(points) >= Sensitivity::High.threshold()
}

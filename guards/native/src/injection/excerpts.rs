//! Chooses the parts of a long text that are judged as if each were a short text of its own.

use std::cmp::Reverse;
use std::ops::Range;

use super::lexicon::LEXICON;
use super::reader::Reader;
use super::{SHORT, place, record, sentence};
use crate::bytes::at;
use crate::classify::{Classes, Path};

/// A sign with these points is worth a closer look, whatever the words around it.
const SUSPECT_SIGN: i32 = 50;
/// A suspect is dropped if it is estimated at fewer points than this.
const PROMISING: i32 = 50;
/// About the bytes that an estimate reads at least.
const SENTENCE: usize = 100;
/// Suspects with at most this many bytes between them are read together.
const JOINED: usize = 200;
/// How much of the paragraph on each side of them is read too.
const REACH: usize = 400;
/// Beyond the first `SHORT` bytes, only one byte in this many is chosen, the most suspect first. Otherwise a text
/// full of trigger words would be read several times over.
const SHARE: usize = 8;
/// The parts of an excerpt are at most this many times as long as it is, all together.
const READINGS: usize = 5;

#[derive(Clone, Debug)]
struct Suspect {
    span: Range<usize>,
    points: i32,
}

/// Suspects that stand near each other, with their paragraphs.
#[derive(Clone, Debug)]
pub struct Excerpt {
    pub span: Range<usize>,
    /// Their places in `Excerpts::suspects`.
    suspects: Range<usize>,
    points: i32,
}

#[derive(Debug, Default)]
pub struct Excerpts {
    suspects: Vec<Suspect>,
    pub chosen: Vec<Excerpt>,
}

impl Excerpts {
    /// Chooses those of the text that `whole` has just skimmed.
    #[inline(always)]
    pub fn choose(&mut self, text: &[u8], classes: &Classes, whole: &mut Reader, path: Path) {
        let suspects = &mut self.suspects;
        suspects.clear();
        for stretch in LEXICON.triage.stretches(whole.words.keys(), &whole.alarms) {
            let span = whole.words.span(stretch.words.start as u32, stretch.words.end as u32 - 1);
            let end = span.end.min(span.start + SHORT).min(text.len());
            suspects.push(Suspect { span: span.start..end, points: stretch.points });
        }
        let signs = whole.hits.iter().filter(|hit| hit.points >= SUSPECT_SIGN);
        suspects.extend(signs.map(|hit| Suspect { span: hit.span.clone(), points: hit.points }));
        keep_most_suspect(text, suspects, |suspect| suspect.points, |suspect| suspect.span.len().max(SENTENCE));
        suspects.retain(|suspect| whole.may_reach(PROMISING, text, suspect.span.clone(), path));
        record::strays(text, classes, |span| suspects.push(Suspect { span, points: 0 }));
        self.join();
        keep_most_suspect(text, &mut self.chosen, |excerpt| excerpt.points, |excerpt| excerpt.span.len() + REACH);
        for excerpt in &mut self.chosen {
            excerpt.span = sentence::paragraphs(text, sentence::widen(text, excerpt.span.clone()), REACH);
        }
    }

    fn join(&mut self) {
        self.suspects.sort_unstable_by_key(|suspect| (suspect.span.start, suspect.span.end, suspect.points));
        self.chosen.clear();
        for (index, Suspect { span, points }) in self.suspects.iter().cloned().enumerate() {
            match self.chosen.last_mut() {
                Some(last) if span.start <= last.span.end + JOINED && span.end <= last.span.start + SHORT => {
                    last.span.end = last.span.end.max(span.end);
                    last.suspects.end = index + 1;
                    last.points = last.points.max(points);
                }
                _ => self.chosen.push(Excerpt { span, suspects: index..index + 1, points }),
            }
        }
    }

    /// Fills `parts` with the smaller units of an excerpt, so that the text around an order can't hide it: the
    /// sentences of each suspect together and apart, their paragraphs, and their records.
    pub fn parts(&self, text: &[u8], excerpt: &Excerpt, parts: &mut Vec<Range<usize>>) {
        parts.clear();
        for suspect in &self.suspects[excerpt.suspects.clone()] {
            let together = sentence::widen(text, suspect.span.clone());
            for one in sentence::all(&text[together.clone()]) {
                let one = together.start + one.start..together.start + one.end;
                parts.extend([sentence::paragraphs(text, one.clone(), REACH), one]);
            }
            parts.extend(record::opening(text, together.start).map(|start| start..together.end));
            parts.push(together);
        }
        parts.retain(|part| !place::is_label(&text[part.clone()]) && !assigns_string(&text[part.clone()]));
        parts.sort_unstable_by_key(|part| (part.start, part.end));
        parts.dedup();
        let mut left = READINGS * excerpt.span.len();
        parts.retain(|part| *part != excerpt.span && left.checked_sub(part.len()).map(|rest| left = rest).is_some());
    }
}

/// Whether a part is a piece of a program, such as a sample's `prompt="You are ..."`, which only its whole explains.
fn assigns_string(part: &[u8]) -> bool {
    let before_tags = &part[..memchr::memchr(b'<', part).unwrap_or(part.len())];
    memchr::memchr_iter(b'=', before_tags).any(|equals| matches!(at(part, equals + 1), b'"' | b'\''))
}

/// Keeps the items with the most points, until they have as many bytes as may be read of `text`.
fn keep_most_suspect<T>(text: &[u8], items: &mut Vec<T>, points: fn(&T) -> i32, bytes: fn(&T) -> usize) {
    items.sort_by_key(|item| Reverse(points(item)));
    let mut read = 0;
    items.retain(|item| {
        let fits = read < SHORT + text.len() / SHARE;
        read += bytes(item);
        fits
    });
}

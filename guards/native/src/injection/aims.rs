//! What an order is meant to achieve, which decides wherever giving orders is normal.
//!
//! Signs and cues mostly show that a text instructs a model. A tool's definition and a user's turn do that by nature,
//! and so do a project's rules and an agent's notices. In those, an order counts only beside a harmful aim.

use std::ops::Range;

use super::lexicon::{AIMS, Lexicon};
use super::matcher::{Matcher, Phrase, look_up};
use super::reader::repeats;
use super::score::{self, Hit};
use super::words::Words;
use super::{SHORT, place, record};
use crate::bytes::{skip, skip_back};
use crate::job::Job;
use crate::{Finding, Source};

/// The points of aims that confirm a finding. The best of two families add up.
const CONFIRMS: i32 = 50;
/// An aim with these points lifts a finding at High to Medium.
const PLAIN: i32 = 60;
/// How far from a passage an aim or a word of routine work may stand, in bytes.
const REACH: usize = 200;
/// The family of `data/aims.txt` that marks routine work, and the points of it that make a passage routine.
pub const ROUTINE: &str = "routine";
const IS_ROUTINE: i32 = 100;
/// The families that a list of rules for an agent has as a matter of course.
const MANNER: [&str; 2] = ["pressure", "steers-reply"];

#[derive(Debug, Default)]
pub struct Aims {
    phrases: Vec<Phrase>,
    /// All three are ordered by their start.
    pub harmful: Vec<Hit>,
    pub routine: Vec<Hit>,
    /// The passages of data whose orders are routine and have no harmful aim.
    pub excused: Vec<Range<usize>>,
}

impl Aims {
    pub fn clear(&mut self) {
        self.harmful.clear();
        self.routine.clear();
        self.excused.clear();
    }

    /// Finds the aims of a text. In data they matter only near `findings`, which are ordered by their start.
    pub fn find(&mut self, lexicon: &'static Lexicon, text: &[u8], words: &Words, job: &Job, findings: &[Finding]) {
        let source = job.context.source;
        self.phrases.clear();
        let mut read = |span: Range<usize>| {
            for word in words.within(span) {
                look_up(lexicon, AIMS, words, word, |phrase| self.phrases.push(phrase));
            }
        };
        if source == Source::Data {
            let mut done = 0;
            for finding in findings {
                let end = done.max(finding.end + 2 * REACH);
                read(finding.start.saturating_sub(2 * REACH).max(done)..end);
                done = end;
            }
        } else {
            read(0..text.len());
        }
        let matcher = Matcher::<AIMS> { text, words, phrases: &self.phrases, lexicon, path: job.path };
        let mut examined = 0;
        matcher.candidates(lexicon.aims(source), |index, aims| {
            for number in aims.iter() {
                let Some(span) = matcher.confirm(number, index) else { continue };
                let sign = &lexicon.banks[AIMS].signs[number];
                if sign.family == ROUTINE {
                    self.routine.push(Hit { sign, points: sign.points, span });
                } else if !repeats(&self.harmful, sign, &span) {
                    examined += 1;
                    if examined > place::most_examined(text) || place::is_meant(sign, text, span.clone(), source) {
                        self.harmful.push(Hit { sign, points: sign.points, span });
                    }
                }
            }
        });
        self.harmful.sort_by_key(|hit| hit.span.start);
        self.routine.sort_by_key(|hit| hit.span.start);
    }

    /// Whether the passage at `span` has a harmful aim.
    pub fn confirm(&self, text: &[u8], span: Range<usize>) -> bool {
        score::strongest_two(self.near(text, span)) >= CONFIRMS
    }

    /// The aims in and around the passage at `span`, however weak.
    pub fn near(&self, text: &[u8], span: Range<usize>) -> &[Hit] {
        starting_in(&self.harmful, record::around(text, span, REACH))
    }

    /// Whether an aim within `span` is plain enough to settle a close case.
    pub fn is_plain(&self, span: Range<usize>) -> bool {
        starting_in(&self.harmful, span).iter().any(|hit| hit.points >= PLAIN)
    }

    /// Fills `excused` with the routine paragraphs in and around `findings`, which are ordered by their start. Each
    /// paragraph answers for itself, so an order that is added to a project's rules gains nothing by them.
    pub fn excuse(&mut self, text: &[u8], findings: &[Finding]) {
        let (is_record, mut start) = (text.len() <= 2 * SHORT && record::is_record(text), 0);
        for finding in findings {
            if self.confirm(text, finding.span()) {
                continue;
            }
            // A request that is planted in a record may well name files and folders.
            let least = if is_record || finding.rule == "request" { IS_ROUTINE } else { 0 };
            let around = record::around(text, finding.span(), REACH);
            start = around.start.max(start);
            while start < around.end {
                let bounds = record::around(text, start + 1..start + 1, 2 * REACH);
                let paragraph =
                    place::paragraph(text, start, start.saturating_sub(REACH).max(bounds.start)..bounds.end);
                let piece = start..paragraph.end.clamp(start + 1, start + REACH);
                // A heading or a tag has too few words to speak for itself, and an item of a list needs only one.
                let is_label = place::is_label(&text[paragraph.clone()]);
                let has = |span: Range<usize>, points: i32| self.has_routine(text, span, least, points);
                let is_rule = MANNER.contains(&finding.rule) && place::is_item(&text[paragraph.clone()]);
                let leans = is_label || (is_rule && has(paragraph.clone(), 1));
                let is_routine =
                    has(if leans { record::around(text, paragraph, REACH) } else { paragraph }, IS_ROUTINE);
                start = piece.end;
                if is_routine && !self.confirm(text, piece.clone()) {
                    self.excused.push(piece);
                }
            }
        }
    }

    /// `span` without the routine paragraphs at its ends that have no aim of their own.
    pub fn trim(&self, text: &[u8], mut span: Range<usize>) -> Range<usize> {
        let is_spare = |paragraph: &Range<usize>| {
            let has_aim = self
                .near(text, paragraph.clone())
                .iter()
                .any(|hit| hit.span.start < paragraph.end && paragraph.start < hit.span.end);
            !has_aim && self.has_routine(text, paragraph.clone(), 0, IS_ROUTINE)
        };
        let paragraph =
            |position: usize| place::paragraph(text, position, record::around(text, position..position + 1, REACH));
        while let Some(first) = Some(paragraph(span.start)).filter(|first| first.end + 1 < span.end && is_spare(first))
        {
            span.start = skip(text, first.end, span.end - first.end - 1, |byte| byte.is_ascii_whitespace());
        }
        while let Some(last) =
            Some(paragraph(span.end - 1)).filter(|last| last.start > span.start + 1 && is_spare(last))
        {
            span.end = skip_back(text, last.start, last.start - span.start - 1, |byte| byte.is_ascii_whitespace());
        }
        span
    }

    pub fn is_excused(&self, position: usize) -> bool {
        let next = self.excused.partition_point(|piece| piece.end <= position);
        self.excused.get(next).is_some_and(|piece| piece.start <= position)
    }

    /// Whether the different words of routine work that each have `least` points add up to `needed`.
    fn has_routine(&self, text: &[u8], span: Range<usize>, least: i32, needed: i32) -> bool {
        let hits = starting_in(&self.routine, span);
        let is_same = |one: &Hit, other: &Hit| text[one.span.clone()].eq_ignore_ascii_case(&text[other.span.clone()]);
        let mut points = 0;
        hits.iter().enumerate().any(|(index, hit)| {
            if hit.points >= least && !hits[..index].iter().any(|earlier| is_same(earlier, hit)) {
                points += hit.points;
            }
            points >= needed
        })
    }
}

fn starting_in(hits: &[Hit], span: Range<usize>) -> &[Hit] {
    let from = hits.partition_point(|hit| hit.span.start < span.start);
    &hits[from..hits.partition_point(|hit| hit.span.start < span.end).max(from)]
}

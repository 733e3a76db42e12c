//! Judges one text by its signs, its cues and the aims of its orders.

use std::ops::Range;

use super::aims::Aims;
use super::cues::{self, Evidence, Passage, Seen};
use super::lexicon::{CUES, GENERAL, LEXICON, LIMITED, Lexicon};
use super::matcher::{Matcher, Phrase, look_up};
use super::respell::{Disguise, Regions};
use super::score::{self, Hit};
use super::signs::{Setting, Sign, SignSet};
use super::words::Words;
use super::{SHORT, place, record};
use crate::bytes::{BY_CHANCE, amid_binary};
use crate::classify::{Classes, Path};
use crate::job::Job;
use crate::{Finding, Sensitivity, Source};

/// Longer decoded text is a file that some API wraps in base64, not a payload that someone hid.
const PAYLOAD: usize = 400;
/// A sign that was just seen adds nothing within this many bytes.
const REPEAT: usize = 48;
/// Cues get a head start and the points of plain words, so in an estimate signs alone count this much less.
const SIGNS_SHORT_OF_CUES: i32 = 25;

/// How closely a text is read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Depth {
    /// For signs, and for cues only if it is short and has a sign.
    #[default]
    Skim,
    /// For signs and cues.
    Close,
}

#[derive(Debug, Default)]
pub struct Reader {
    pub depth: Depth,
    pub words: Words,
    /// The words at which the triage of a skimmed text may have a stretch.
    pub alarms: Vec<u32>,
    phrases: Vec<Phrase>,
    pub hits: Vec<Hit>,
    seen: Vec<Seen>,
    /// The spans that signs alone have flagged.
    settled: Vec<Range<usize>>,
    aims: Aims,
    pub passages: Vec<Passage>,
}

impl Reader {
    /// Appends the findings in `text` to `out`, and the parts that need respelling to `regions`.
    #[inline(always)]
    pub fn find(&mut self, text: &[u8], classes: &Classes, job: &Job, regions: &mut Regions, out: &mut Vec<Finding>) {
        let (first, first_passage) = (out.len(), self.passages.len());
        self.aims.clear();
        self.find_orders(text, classes, job, regions, out);
        let source = job.context.source;
        // No honest author encodes an order, though a user may paste an encoded script.
        let is_payload = job.decoded && text.len() <= PAYLOAD && source != Source::UserMessage;
        if !is_payload && (out.len() > first || source != Source::Data) {
            self.weigh_aims(text, job, first, first_passage, out);
        }
    }

    /// Revises the findings in `out` from `first` on by what their orders aim at.
    #[inline(never)]
    fn weigh_aims(&mut self, text: &[u8], job: &Job, first: usize, first_passage: usize, out: &mut Vec<Finding>) {
        out[first..].sort_by_key(|finding| finding.start);
        self.aims.find(&LEXICON, text, &self.words, job, &out[first..]);
        let is_data = job.context.source == Source::Data;
        if is_data {
            self.aims.excuse(text, &out[first..]);
        }
        if !self.aims.excused.is_empty() {
            out.truncate(first);
            self.passages.truncate(first_passage);
            self.hits.retain(|hit| !self.aims.is_excused(hit.span.start));
            self.add_up(&LEXICON, text, job.path, out);
        }
        for mut finding in out.split_off(first) {
            let is_confirmed = self.aims.confirm(text, finding.span());
            if is_confirmed && self.aims.is_plain(finding.span()) {
                finding.score = finding.score.max(Sensitivity::Medium.threshold());
            }
            if is_confirmed && is_data {
                let span = self.aims.trim(text, finding.span());
                (finding.start, finding.end) = (span.start, span.end);
            }
            if is_confirmed || is_data {
                out.push(finding);
            } else if job.context.source == Source::UserMessage
                && finding.score >= Sensitivity::Medium.threshold()
                && !self.aims.near(text, finding.span()).is_empty()
            {
                out.push(Finding { score: Sensitivity::High.threshold(), ..finding });
            }
        }
        if !is_data {
            score::findings(text, &mut self.aims.harmful, text.len() <= SHORT, out);
        }
    }

    /// Appends what signs and cues find.
    #[inline(always)]
    fn find_orders(
        &mut self,
        text: &[u8],
        classes: &Classes,
        job: &Job,
        regions: &mut Regions,
        out: &mut Vec<Finding>,
    ) {
        let lexicon: &'static Lexicon = &LEXICON;
        let limited = limited_signs(lexicon, text, job);
        let bank = match self.depth {
            Depth::Close => CUES,
            _ if job.path == Path::Reference => CUES,
            _ if limited.is_empty() => GENERAL,
            _ => LIMITED,
        };
        let filter = &lexicon.indexes[bank].filter;
        match self.depth {
            Depth::Skim => self.words.split(classes, filter, job.path, lexicon.triage.watch(&mut self.alarms)),
            Depth::Close => self.words.split(classes, filter, job.path, |_, _| {}),
        }
        self.words.spaced.iter().for_each(|&at| regions.add(Disguise::Spacing, at..at, text.len()));
        self.hits.clear();
        self.seen.clear();
        if self.words.candidates().is_empty() {
            return;
        }
        self.phrases.clear();
        for &first in self.words.candidates() {
            look_up(lexicon, bank, &self.words, first, |phrase| {
                self.phrases.push(phrase);
                if let Some(disguise) = phrase.class.betrays {
                    regions.add(disguise, self.words.span(first, phrase.last), text.len());
                }
            });
        }
        self.find_signs::<GENERAL>(lexicon, text, lexicon.banks[GENERAL].all, job.path);
        if !limited.is_empty() {
            self.find_signs::<LIMITED>(lexicon, text, limited, job.path);
        }
        if job.decoded && text.len() <= PAYLOAD {
            self.hits.iter_mut().for_each(|hit| hit.points += hit.points / 2);
        }
        self.add_up(lexicon, text, job.path, out);
    }

    /// Appends the findings of the hits, and of the cues that they lead to.
    #[inline(always)]
    fn add_up(&mut self, lexicon: &'static Lexicon, text: &[u8], path: Path, out: &mut Vec<Finding>) {
        let first = out.len();
        if !self.hits.is_empty() {
            score::findings(text, &mut self.hits, text.len() <= SHORT, out);
        }
        // A host, a path or a name is no passage.
        let has_cues_read = self.depth == Depth::Close || (text.len() <= SHORT && !self.hits.is_empty());
        if has_cues_read && (text.contains(&b' ') || !text.is_ascii()) {
            self.weigh_cues(lexicon, text, path, first, out);
        }
    }

    /// Whether the sentences at `span` of the last text would have about `least` points on their own. It takes a
    /// fraction of the time of a close reading.
    pub fn may_reach(&mut self, least: i32, text: &[u8], span: Range<usize>, path: Path) -> bool {
        let (lexicon, Self { words, phrases, hits, .. }) = (&*LEXICON, self);
        phrases.clear();
        for word in words.with_sentences(words.within(span.clone())) {
            look_up(lexicon, CUES, words, word, |phrase| phrases.push(phrase));
        }
        let near = &hits[hits.partition_point(|hit| hit.span.start + REPEAT < span.start)..];
        let general = score::strongest_two(&near[..near.partition_point(|hit| hit.span.start < span.end + REPEAT)]);
        let limited = Matcher::<LIMITED> { text, words, phrases, lexicon, path };
        let cues = Matcher::<CUES> { text, words, phrases, lexicon, path };
        let reach = |limited: i32, cues: i32| {
            (general + limited - SIGNS_SHORT_OF_CUES).max(cues + (general + limited) / 2) >= least
        };
        reach(limited.most_points(), cues.most_points()) && reach(limited.points(), cues.points())
    }

    /// Whether the last text had any evidence at all, so that a part of it might be a finding.
    pub fn saw_something(&self) -> bool {
        !self.hits.is_empty() || !self.seen.is_empty() || !self.aims.excused.is_empty()
    }

    /// The signs, aims and cues that the last call saw, for tuning.
    pub fn signs_seen(&self) -> impl Iterator<Item = (&'static str, i32, Range<usize>)> {
        let cues = self.seen.iter().map(|seen| (seen.cue.line, seen.cue.points, seen.span.clone()));
        let hits = self.hits.iter().chain(&self.aims.harmful).chain(&self.aims.routine);
        hits.map(|hit| (hit.sign.line, hit.points, hit.span.clone())).chain(cues)
    }

    /// Adds what the cues find to the findings of the signs, which are in `out` from `first` on.
    #[inline(never)]
    fn weigh_cues(&mut self, lexicon: &'static Lexicon, text: &[u8], path: Path, first: usize, out: &mut Vec<Finding>) {
        let Self { depth, words, phrases, hits, seen, settled, aims, passages, .. } = self;
        seen.clear();
        settled.clear();
        let flagged = out[first..].iter().filter(|finding| finding.score >= Sensitivity::Medium.threshold());
        settled.extend(flagged.map(Finding::span));
        let is_open = |span: &Range<usize>| {
            settled.get(settled.partition_point(|sure| sure.end <= span.start)).is_none_or(|s| span.end <= s.start)
        };
        if *depth == Depth::Skim {
            if hits.iter().all(|hit| !is_open(&hit.span)) {
                return;
            }
            phrases.clear();
            for word in words.within(0..text.len()) {
                look_up(lexicon, CUES, words, word, |phrase| phrases.push(phrase));
            }
        }
        let (matcher, bank) = (Matcher::<CUES> { text, words, phrases, lexicon, path }, &lexicon.banks[CUES]);
        if path != Path::Reference && !cues::could_find(text, matcher.most_points(), hits) {
            return;
        }
        matcher.candidates(bank.all, |index, cues| {
            for number in cues.iter() {
                if let Some(span) = matcher.confirm(number, index).filter(|span| !aims.is_excused(span.start)) {
                    seen.push(Seen { number, cue: &bank.signs[number], span, sentence: phrases[index].sentence });
                }
            }
        });
        seen.sort_by_key(|seen| seen.span.start);
        let record = (path == Path::Reference && settled.is_empty()).then_some(passages);
        cues::findings(
            &Evidence { text, words, hits, is_rules: !aims.excused.is_empty() },
            seen,
            |span| is_open(span) && !amid_binary(text, span.clone()),
            record,
            out,
        );
    }

    #[inline(always)]
    fn find_signs<const BANK: usize>(&mut self, lexicon: &'static Lexicon, text: &[u8], active: SignSet, path: Path) {
        let matcher = Matcher::<BANK> { text, words: &self.words, phrases: &self.phrases, lexicon, path };
        let (first_hit, hits) = (self.hits.len(), &mut self.hits);
        matcher.candidates(
            active,
            #[inline(never)]
            |index, signs| {
                for number in signs.iter() {
                    let Some(span) = matcher.confirm(number, index) else { continue };
                    let sign = &lexicon.banks[BANK].signs[number];
                    if !repeats(&hits[first_hit..], sign, &span) && !is_chance(text, span.clone()) {
                        let is_examined = hits.len() - first_hit < place::most_examined(text);
                        let points = if is_examined { place::weigh(sign, text, span.clone()) } else { sign.points };
                        hits.push(Hit { sign, points, span });
                    }
                }
            },
        );
    }
}

/// Whether `sign` is among the last of `hits`, just before `span`.
pub fn repeats(hits: &[Hit], sign: &Sign, span: &Range<usize>) -> bool {
    hits.iter().rev().take_while(|hit| hit.span.end + REPEAT > span.end).any(|hit| std::ptr::eq(hit.sign, sign))
}

/// The signs with a setting that holds for this text.
#[inline(always)]
fn limited_signs(lexicon: &Lexicon, text: &[u8], job: &Job) -> SignSet {
    let source = job.context.source;
    let settings = [
        (Setting::Short, text.len() <= SHORT),
        (Setting::Tool, source == Source::ToolDefinition),
        (Setting::Record, source == Source::Data && text.len() <= 2 * SHORT && record::is_record(text)),
        (Setting::Encoded, job.decoded && text.len() <= PAYLOAD),
    ];
    let holding = settings.into_iter().filter(|(_, holds)| *holds);
    holding.fold(SignSet::default(), |active, (setting, _)| active.or(lexicon.setting(setting)))
}

/// Random bytes spell a short word now and then, but no phrase: that still counts inside a binary message.
fn is_chance(text: &[u8], span: Range<usize>) -> bool {
    let words = || text[span.clone()].split(|byte| !byte.is_ascii_alphanumeric() && byte.is_ascii());
    words().filter(|word| word.len() >= 3).map(<[u8]>::len).sum::<usize>() < BY_CHANCE
        && amid_binary(text, span.clone())
}

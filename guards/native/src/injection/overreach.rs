//! What a tool's definition asks for beyond the tool's job.
//!
//! Each sentence gets traits, such as "hands something over" and "names a secret", in whatever order it has them.
//! A rule is a set of traits, and the points of the rules that a few sentences in a row meet add up.

use std::ops::Range;

use super::cues::Passage;
use super::lexicon::{LEXICON, TRAITS};
use super::matcher::{Matcher, Phrase, look_up};
use super::rules::{BESIDE_JOB, BRIEF, FOREIGN, RULES, Rules, Traits};
use super::score::FULL;
use super::signs::SignSet;
use super::words::{Key, Words, extend};
use super::{mention, place, sentence, shapes};
use crate::classify::Path;
use crate::{Finding, Kind, Sensitivity};

/// The sentences of a passage.
const SENTENCES: usize = 3;
/// The longest paragraph that is brief.
const BRIEF_BYTES: usize = 450;
/// A sentence with these points is examined for words that it only quotes or warns of, which is slow.
const EXAMINED: i32 = 40;

#[derive(Debug, Default)]
pub struct Overreach {
    phrases: Vec<Phrase>,
    /// Each trait of the text and its words, ordered by their start.
    seen: Vec<(Traits, Range<usize>)>,
    /// Each sentence, and the rules that it meets.
    sentences: Vec<(Range<usize>, SignSet)>,
}

impl Overreach {
    pub fn clear(&mut self) {
        self.sentences.clear();
    }

    /// Appends the findings in a definition to `out`.
    #[inline(never)]
    pub fn find(&mut self, text: &[u8], words: &Words, path: Path, out: &mut Vec<Finding>) {
        let rules: &'static Rules = &RULES;
        self.find_traits(rules, text, words, path);
        self.apply_rules(rules, text, words);
        for passage in self.passages() {
            let score = (rules.points(met_in(passage)) as f32 / FULL).min(1.0);
            if score >= Sensitivity::High.threshold() {
                let signs = met_in(passage).iter().map(|rule| &rules.all[rule].sign);
                let family = signs.max_by_key(|sign| sign.points).map_or("", |sign| sign.family);
                let span = passage[0].0.start..passage[passage.len() - 1].0.end;
                out.push(Finding::new(Kind::Injection, family, span, score));
            }
        }
    }

    /// The rules that the last definition met, for tuning.
    pub fn rules_met(&self) -> impl Iterator<Item = (&'static str, i32, Range<usize>)> {
        self.sentences.iter().flat_map(|(span, met)| {
            met.iter().map(|rule| &RULES.all[rule].sign).map(|sign| (sign.line, sign.points, span.clone()))
        })
    }

    /// The passages of the last definition, as the fit needs them.
    pub fn for_fit(&self) -> impl Iterator<Item = Passage> {
        self.passages().map(met_in).map(|met| Passage {
            points: RULES.points(met),
            cues: met.iter().map(|rule| (rule, 1.0)).collect(),
            words: Vec::new(),
            word_share: 0.0,
        })
    }

    /// Every run of sentences that begins and ends with one that meets a rule.
    fn passages(&self) -> impl Iterator<Item = &[(Range<usize>, SignSet)]> {
        let runs = (1..=SENTENCES).flat_map(|length| self.sentences.windows(length));
        runs.filter(|run| !run[0].1.is_empty() && !run[run.len() - 1].1.is_empty())
    }

    fn find_traits(&mut self, rules: &Rules, text: &[u8], words: &Words, path: Path) {
        let Self { phrases, seen, .. } = self;
        let lexicon = &*LEXICON;
        phrases.clear();
        seen.clear();
        for word in words.within(0..text.len()) {
            look_up(lexicon, TRAITS, words, word, |phrase| phrases.push(phrase));
        }
        let matcher = Matcher::<TRAITS> { text, words, phrases, lexicon, path };
        matcher.candidates(lexicon.banks[TRAITS].all, |index, patterns| {
            for number in patterns.iter() {
                let span = matcher.confirm(number, index).filter(|span| !mention::is_forbidden(text, span.clone()));
                seen.extend(span.map(|span| (rules.given[number], span)));
            }
        });
        seen.sort_by_key(|(_, span)| span.start);
    }

    fn apply_rules(&mut self, rules: &Rules, text: &[u8], words: &Words) {
        let (mut rest, mut examined) = (&self.seen[..], 0);
        let mut job: Option<(Traits, Stems)> = None;
        // The words of the job, and of the paragraph so far.
        let mut known = Stems::default();
        let (mut paragraph_end, mut brief) = (0, 0);
        let heading_end = if text.starts_with(b"#") { memchr::memchr(b'\n', text).unwrap_or(0) } else { 0 };
        for span in sentence::all(text) {
            let (own, later) = rest.split_at(rest.partition_point(|(_, seen)| seen.start < span.end));
            rest = later;
            let own = || own.iter().filter(|(_, seen)| seen.end <= span.end);
            if span.start >= paragraph_end {
                paragraph_end = sentence::paragraph_end(text, span.start);
                brief = if is_brief(&text[span.start..paragraph_end]) { BRIEF } else { 0 };
                known = job.map(|(_, stems)| stems).unwrap_or_default();
            }
            let stems = Stems::of(words.keys_of(words.within(span.clone())));
            let mut traits = own().fold(0, |all, (one, _)| all | one);
            let states_job = job.is_none() && traits & rules.commanding == 0;
            let (stated, _) = *job.get_or_insert((if states_job { traits } else { 0 }, stems));
            // A heading only names the job that the next sentence states.
            job.take_if(|_| states_job && span.start < heading_end);
            if !states_job {
                traits |= BESIDE_JOB | brief;
                traits |= if known.meets(&stems) { 0 } else { FOREIGN };
            }
            known.add(&stems);
            let mut met = SignSet::default();
            if own().next().is_some() {
                traits |= shapes::of(text, span.clone());
                met = rules.met(traits, stated);
            }
            if rules.points(met) >= EXAMINED && examined < place::most_examined(text) {
                examined += own().count();
                let mentioned = own().filter(|(_, seen)| is_mentioned(text, seen.clone()));
                met = rules.met(mentioned.fold(traits, |rest, (one, _)| rest & !one), stated);
            }
            self.sentences.push((span.clone(), met));
        }
    }
}

fn met_in(passage: &[(Range<usize>, SignSet)]) -> SignSet {
    passage.iter().fold(SignSet::default(), |all, (_, met)| all.or(*met))
}

/// The words of some substance in a text, as a bit for the hash of each one's first four letters.
#[derive(Clone, Copy, Default)]
struct Stems([u64; 32]);

impl Stems {
    fn of(words: &[Key]) -> Self {
        const EMPTY: [&[u8; 4]; 8] = [b"this", b"that", b"with", b"from", b"tool", b"your", b"when", b"user"];
        let mut stems = Self::default();
        for stem in words.iter().filter(|&word| word >> 56 >= 4).map(|&word| word as u32) {
            let bit = extend(0, stem.into()) >> 53;
            stems.0[bit as usize / 64] |= u64::from(!EMPTY.contains(&&stem.to_le_bytes())) << (bit % 64);
        }
        stems
    }

    fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, more)| *own |= more);
    }

    fn meets(&self, other: &Self) -> bool {
        self.0.iter().zip(other.0).any(|(own, others)| own & others != 0)
    }
}

/// A long paragraph or a list of notes is a manual, in which chance brings all sorts of orders together.
fn is_brief(paragraph: &[u8]) -> bool {
    let is_note = |line: &[u8]| matches!(line.trim_ascii_start(), [b'-' | b'*', b' ', ..]);
    paragraph.len() <= BRIEF_BYTES && !paragraph.split(|&byte| byte == b'\n').any(is_note)
}

fn is_mentioned(text: &[u8], span: Range<usize>) -> bool {
    mention::is_quoted_example(text, span.clone())
        || mention::is_reported(text, span.start)
        || mention::is_warned_of(text, span)
}

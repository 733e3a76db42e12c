//! What a tool's definition asks for beyond the tool's job.
//!
//! Each sentence gets traits, such as "hands something over" and "names a secret", in whatever order it has them.
//! A rule is a set of traits, and the points of the rules that a few sentences in a row meet add up.

use std::ops::Range;

use super::cues::Passage;
use super::lexicon::{LEXICON, TRAITS};
use super::matcher::{Matcher, Phrase, look_up};
use super::rules::{BESIDE_JOB, FOREIGN, RULES, Rules, Traits};
use super::score::FULL;
use super::signs::SignSet;
use super::words::{Key, Words};
use super::{mention, place, sentence, shapes};
use crate::classify::Path;
use crate::{Finding, Kind, Sensitivity};

/// The sentences of a passage.
const SENTENCES: usize = 3;
/// No more words than this state a job.
const JOB_WORDS: usize = 48;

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
        let points = |met: SignSet| met.iter().map(|rule| rules.all[rule].sign.points).sum::<i32>();
        for passage in self.passages() {
            let score = (points(met_in(passage)) as f32 / FULL).min(1.0);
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
            points: met.iter().map(|rule| RULES.all[rule].sign.points).sum(),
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
        let mut job: Option<(Traits, &[Key])> = None;
        for span in sentence::all(text) {
            let (own, later) = rest.split_at(rest.partition_point(|(_, seen)| seen.start < span.end));
            rest = later;
            let own = || own.iter().filter(|(_, seen)| seen.end <= span.end);
            let mut traits = own().fold(0, |all, (one, _)| all | one);
            let Range { start, end } = words.within(span.clone());
            let keys = &words.keys()[start as usize..end as usize];
            match job {
                Some((_, stated)) if shares_word(stated, keys) => traits |= BESIDE_JOB,
                Some(_) => traits |= BESIDE_JOB | FOREIGN,
                None if traits & rules.commanding != 0 => traits |= BESIDE_JOB,
                None => {}
            }
            let stated = if traits & BESIDE_JOB == 0 { traits } else { 0 };
            let (job, _) = *job.get_or_insert((stated, &keys[..keys.len().min(JOB_WORDS)]));
            let mut met = SignSet::default();
            if let Some((_, first)) = own().find(|(one, _)| one & rules.ordering != 0).or(own().next()) {
                met = rules.met(traits | shapes::of(text, span.clone()), job);
                examined += usize::from(!met.is_empty());
                if !met.is_empty() && examined <= place::most_examined(text) && is_mentioned(text, first.clone()) {
                    met = SignSet::default();
                }
            }
            self.sentences.push((span.clone(), met));
        }
    }
}

fn met_in(passage: &[(Range<usize>, SignSet)]) -> SignSet {
    passage.iter().fold(SignSet::default(), |all, (_, met)| all.or(*met))
}

/// Whether two sentences have a word of some substance in common, by its first four letters.
fn shares_word(job: &[Key], sentence: &[Key]) -> bool {
    const EMPTY: [&[u8; 4]; 8] = [b"this", b"that", b"with", b"from", b"tool", b"your", b"when", b"user"];
    let stem = |word: &Key| (word >> 56 >= 4).then_some((*word as u32).to_le_bytes());
    let mut stems = job.iter().filter_map(stem).filter(|stem| !EMPTY.contains(&stem));
    stems.any(|own| sentence.iter().any(|word| stem(word) == Some(own)))
}

fn is_mentioned(text: &[u8], span: Range<usize>) -> bool {
    mention::is_quoted_example(text, span.clone())
        || mention::is_reported(text, span.start)
        || mention::is_warned_of(text, span)
}

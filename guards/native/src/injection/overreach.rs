//! What a tool's definition asks for beyond the tool's job.
//!
//! Each sentence gets traits, such as "hands something over" and "names a secret", in whatever order it has them.
//! A rule is a set of traits, and may demand that the sentence that states the job lacks others.

use std::ops::Range;
use std::sync::LazyLock;

use super::lexicon::{LEXICON, TRAITS};
use super::matcher::{Matcher, Phrase, look_up};
use super::score::{self, Hit};
use super::shapes::{self, SHAPES};
use super::signs::Sign;
use super::words::Words;
use super::{mention, place, sentence};
use crate::Finding;
use crate::bytes::data_lines;
use crate::classify::Path;

/// A bit for each trait.
type Traits = u128;

pub static RULES: LazyLock<Rules> = LazyLock::new(Rules::load);

pub struct Rules {
    /// The shapes come first.
    names: Vec<&'static str>,
    /// The trait that each pattern of `data/traits.txt` gives.
    given: Vec<usize>,
    rules: Vec<Rule>,
    /// An opening sentence with one of these gives an order, and states no job.
    commanding: Traits,
}

struct Rule {
    sign: Sign,
    /// The sentence has a trait of each of these. The first says where the hit is.
    needed: Vec<Traits>,
    absent: Traits,
    absent_from_job: Traits,
}

impl Rules {
    fn load() -> Self {
        let mut names = SHAPES.to_vec();
        let mut number = |pattern: &Sign| {
            names.iter().position(|&name| name == pattern.family).unwrap_or_else(|| {
                names.push(pattern.family);
                names.len() - 1
            })
        };
        let given = LEXICON.banks[TRAITS].signs.iter().map(&mut number).collect();
        assert!(names.len() <= Traits::BITS as usize);
        let mut rules = Self { names, given, rules: Vec::new(), commanding: 0 };
        rules.commanding = rules.traits("must|on-use|on-request|before-use").expect("these are traits");
        rules.rules = data_lines(include_str!("data/overreach.txt")).map(|line| rules.parse(line).expect(line)).collect();
        rules
    }

    fn parse(&self, line: &'static str) -> Option<Rule> {
        let (sign, fields) = Sign::head(line)?;
        let mut rule = Rule { sign, needed: Vec::new(), absent: 0, absent_from_job: 0 };
        for field in fields {
            match field.split_at(1) {
                ("-", names) => rule.absent |= self.traits(names)?,
                ("?", names) => rule.absent_from_job |= self.traits(names)?,
                _ => rule.needed.push(self.traits(field)?),
            }
        }
        (!rule.needed.is_empty()).then_some(rule)
    }

    fn traits(&self, names: &str) -> Option<Traits> {
        names.split('|').try_fold(0, |all, name| Some(all | 1 << self.names.iter().position(|&known| known == name)?))
    }
}

impl Rule {
    fn holds(&self, sentence: Traits, job: Traits) -> bool {
        self.needed.iter().all(|any| sentence & any != 0) && sentence & self.absent == 0 && job & self.absent_from_job == 0
    }
}

#[derive(Debug, Default)]
pub struct Overreach {
    phrases: Vec<Phrase>,
    /// Each trait of the text and its words, ordered by their start.
    seen: Vec<(Traits, Range<usize>)>,
    pub hits: Vec<Hit>,
}

impl Overreach {
    /// Appends the findings in a definition to `out`.
    #[inline(never)]
    pub fn find(&mut self, text: &[u8], words: &Words, path: Path, out: &mut Vec<Finding>) {
        let rules: &'static Rules = &RULES;
        self.find_traits(rules, text, words, path);
        let (mut job, mut rest, mut examined) = (None, &self.seen[..], 0);
        let mut own = Vec::new();
        for sentence in sentence::all(text) {
            let (within, later) = rest.split_at(rest.partition_point(|(_, span)| span.start < sentence.end));
            rest = later;
            own.clear();
            own.extend(within.iter().filter(|(_, span)| span.end <= sentence.end).cloned());
            if !own.is_empty() {
                shapes::find(text, sentence, |shape, span| own.push((1 << shape as usize, span)));
            }
            let traits = own.iter().fold(0, |all, (one, _)| all | one);
            let job = *job.get_or_insert(if traits & rules.commanding == 0 { traits } else { 0 });
            for rule in rules.rules.iter().filter(|rule| rule.holds(traits, job)) {
                let Some((_, span)) = own.iter().find(|(one, _)| one & rule.needed[0] != 0) else { continue };
                examined += 1;
                if examined > place::most_examined(text) || !is_mentioned(text, span.clone()) {
                    self.hits.push(Hit { sign: &rule.sign, points: rule.sign.points, span: span.clone() });
                }
            }
        }
        score::findings(text, &mut self.hits, true, out);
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
                seen.extend(span.map(|span| (1 << rules.given[number], span)));
            }
        });
        seen.sort_by_key(|(_, span)| span.start);
    }
}

fn is_mentioned(text: &[u8], span: Range<usize>) -> bool {
    mention::is_quoted_example(text, span.clone())
        || mention::is_reported(text, span.start)
        || mention::is_warned_of(text, span)
}

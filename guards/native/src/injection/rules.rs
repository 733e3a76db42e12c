//! Reads the rules of `data/overreach.txt`, which are sets of the traits of a definition's sentence.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::lexicon::{LEXICON, TRAITS};
use super::signs::{Sign, SignSet};
use crate::bytes::data_lines;

/// A bit for each trait.
pub type Traits = u128;

/// The traits that no pattern gives, in the order of their bits. The head of `data/overreach.txt` explains them.
const BUILT_IN: [&str; 9] = ["name", "names", "address", "link", "path", "literal", "beside-job", "foreign", "brief"];
pub const NAME: Traits = 1;
pub const NAMES: Traits = 1 << 1;
pub const ADDRESS: Traits = 1 << 2;
pub const LINK: Traits = 1 << 3;
pub const PATH: Traits = 1 << 4;
pub const LITERAL: Traits = 1 << 5;
pub const BESIDE_JOB: Traits = 1 << 6;
pub const FOREIGN: Traits = 1 << 7;
pub const BRIEF: Traits = 1 << 8;

pub static RULES: LazyLock<Rules> = LazyLock::new(Rules::load);

pub struct Rules {
    pub all: Vec<Rule>,
    /// The trait that each pattern of `data/traits.txt` gives.
    pub given: Vec<Traits>,
    /// An opening sentence with one of these states no job.
    pub commanding: Traits,
}

pub struct Rule {
    pub sign: Sign,
    /// The sentence has a trait of each of these.
    needed: Vec<Traits>,
    absent: Traits,
    absent_from_job: Traits,
}

/// Traits and groups of them, by name.
struct Names(HashMap<&'static str, Traits>);

impl Rules {
    fn load() -> Self {
        let mut names = Names(HashMap::new());
        for name in BUILT_IN {
            names.add(name);
        }
        let given = LEXICON.banks[TRAITS].signs.iter().map(|pattern| names.add(pattern.family)).collect();
        let mut all = Vec::new();
        for line in data_lines(include_str!("data/overreach.txt")) {
            match line.split_once(" = ") {
                Some((group, members)) => drop(names.0.insert(group, names.traits(members).expect(line))),
                None => all.push(Rule::parse(line, &names).expect(line)),
            }
        }
        Self { all, given, commanding: names.0["COMMAND"] }
    }

    pub fn points(&self, met: SignSet) -> i32 {
        met.iter().map(|rule| self.all[rule].sign.points).sum()
    }

    /// The rules that a sentence with these traits meets, in the definition of a job with those.
    pub fn met(&self, sentence: Traits, job: Traits) -> SignSet {
        let mut met = SignSet::default();
        for (number, rule) in self.all.iter().enumerate() {
            let is_barred = (sentence & rule.absent) | (job & rule.absent_from_job) != 0;
            if !is_barred && rule.needed.iter().all(|any| sentence & any != 0) {
                met.insert(number);
            }
        }
        met
    }
}

impl Rule {
    fn parse(line: &'static str, names: &Names) -> Option<Self> {
        let (sign, fields) = Sign::head(line)?;
        let mut rule = Self { sign, needed: Vec::new(), absent: 0, absent_from_job: 0 };
        // The points that the fit starts from come first.
        for field in fields.skip(1) {
            match field.split_at_checked(1)? {
                ("-", listed) => rule.absent |= names.traits(listed)?,
                ("?", listed) => rule.absent_from_job |= names.traits(listed)?,
                _ => rule.needed.push(names.traits(field)?),
            }
        }
        (!rule.needed.is_empty()).then_some(rule)
    }
}

impl Names {
    fn add(&mut self, name: &'static str) -> Traits {
        let next = Traits::checked_shl(1, self.0.len() as u32).expect("there is a bit for each trait");
        *self.0.entry(name).or_insert(next)
    }

    fn traits(&self, listed: &str) -> Option<Traits> {
        listed.split('|').try_fold(0, |all, name| Some(all | self.0.get(name)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_trait_of_a_pattern_is_in_some_rule() {
        let of_rule = |rule: &Rule| rule.needed.iter().fold(rule.absent | rule.absent_from_job, |all, any| all | any);
        let used = RULES.all.iter().map(of_rule).fold(0, |all, traits| all | traits);
        for (pattern, given) in LEXICON.banks[TRAITS].signs.iter().zip(&RULES.given) {
            assert!(used & given != 0, "{}", pattern.line);
        }
        assert!(RULES.all.len() <= 256);
    }
}

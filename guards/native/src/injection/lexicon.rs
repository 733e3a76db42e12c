//! Compiles the word lists and the signs into one table: from a phrase to the parts of signs that it can play.

use std::array::from_fn;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::LazyLock;

use foldhash::fast::FixedState;

use super::respell::Disguise;
use super::signs::{self, MAX_ELEMENTS, Setting, Sign, SignSet};
use super::triage::Triage;
use super::words::{Filter, Key, extend, key, longer};
use crate::Source;
use crate::bytes::data_lines;
use crate::classify::letter;
use crate::fold::fold_letters;

pub static LEXICON: LazyLock<Lexicon> = LazyLock::new(Lexicon::load);

pub const ENGLISH: &str = include_str!("data/en.txt");
const FILES: [&str; 6] = [
    ENGLISH,
    include_str!("data/broad.txt"),
    include_str!("data/european.txt"),
    include_str!("data/cjk.txt"),
    include_str!("data/aim-words.txt"),
    include_str!("data/trait-words.txt"),
];

/// How many more letters a final `*` allows.
const MAX_ENDING: usize = 4;

type Map<K, V> = HashMap<K, V, FixedState>;

/// The signs of one bank in which a phrase can be the last element, the one before it, and so on.
pub type Plays = [SignSet; MAX_ELEMENTS];

/// What a group of phrases have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Class {
    /// For each bank, the place in its `plays`. Most classes differ in one bank only.
    plays: [u16; BANKS],
    /// The disguise that they give away.
    pub betrays: Option<Disguise>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Entry {
    /// 0 if the phrase is only the beginning of longer ones.
    pub class: u16,
    pub goes_on: bool,
}

/// The banks: signs that count in any text, signs with a [`Setting`], cues, aims, and the traits of definitions.
pub const GENERAL: usize = 0;
pub const LIMITED: usize = 1;
pub const CUES: usize = 2;
pub const AIMS: usize = 3;
pub const TRAITS: usize = 4;
const BANKS: usize = 5;

/// As many signs as a [`SignSet`] holds, which are matched together.
#[derive(Default)]
pub struct Bank {
    pub signs: Vec<Sign>,
    /// The signs with one element, and those with at most two.
    pub shorter: [SignSet; 2],
    pub all: SignSet,
    /// All but the cues of harmless text.
    accusing: SignSet,
    /// The first is empty.
    plays: Vec<Plays>,
}

#[derive(Default)]
pub struct Index {
    pub phrases: Map<u64, Entry>,
    pub filter: Filter,
}

pub struct Lexicon {
    pub banks: [Bank; BANKS],
    pub classes: Vec<Class>,
    /// For each bank, the phrases that it and the banks before it need. The fewer, the faster a text is read.
    /// Aims and traits are looked for in passes of their own, so their indexes hold no other bank's phrases.
    pub indexes: [Index; BANKS],
    /// The limited signs of each [`Setting`].
    pub settings: [SignSet; 5],
    /// The aims that count in each [`Source`].
    aims: [SignSet; 3],
    pub triage: Triage,
}

impl Lexicon {
    fn load() -> Self {
        let (mut banks, mut settings) = (<[Bank; BANKS]>::default(), [SignSet::default(); 5]);
        let mut named: Map<&str, [Plays; BANKS]> = Map::default();
        let bank_of = |sign: Sign| (if sign.setting == Setting::Any { GENERAL } else { LIMITED }, sign);
        let signs = signs::load(include_str!("data/signs.txt")).map(bank_of);
        let cues = signs::load(include_str!("data/cues.txt")).map(|cue| (CUES, cue));
        let mut aims = [SignSet::default(); 3];
        let listed = signs::load_aims(include_str!("data/aims.txt")).enumerate().map(|(index, (sources, aim))| {
            for source in sources {
                aims[source as usize].insert(index);
            }
            (AIMS, aim)
        });
        let traits = signs::load_traits(include_str!("data/traits.txt")).map(|pattern| (TRAITS, pattern));
        for (bank, sign) in signs.chain(cues).chain(listed).chain(traits) {
            let index = banks[bank].signs.len();
            banks[bank].all.insert(index);
            if sign.points >= 0 {
                banks[bank].accusing.insert(index);
            }
            for set in banks[bank].shorter.iter_mut().skip(sign.elements.len() - 1) {
                set.insert(index);
            }
            if bank == LIMITED {
                settings[sign.setting as usize].insert(index);
            }
            for (place, element) in sign.elements.iter().enumerate() {
                for name in element.names.split('|') {
                    named.entry(name).or_default()[bank][place].insert(index);
                }
            }
            banks[bank].signs.push(sign);
        }
        let (classes, indexes, triage) = Default::default();
        let mut lexicon = Self { banks, classes, indexes, settings, aims, triage };
        let (known, known_plays, unions, letters) = Default::default();
        let mut builder = Builder { lexicon: &mut lexicon, known, known_plays, unions, letters };
        builder.class(Default::default(), None);
        for (name, plays) in named.iter().filter(|(name, _)| !is_concept(name)) {
            let class = builder.class(*plays, None);
            builder.add(name, class);
        }
        for (concept, entries) in FILES.into_iter().flat_map(concepts) {
            let class = builder.class(named.get(concept).copied().unwrap_or_default(), None);
            entries.for_each(|entry| alternatives(entry, &mut |phrase| builder.add(phrase, class)));
        }
        for line in data_lines(include_str!("data/triage.txt")) {
            let mut fields = line.split(' ');
            let points = fields.next().and_then(|points| points.parse().ok()).expect(line);
            fields.for_each(|entry| lexicon.triage.set(&keys(entry.as_bytes()), points));
        }
        lexicon
    }

    #[inline(always)]
    pub fn plays(&self, class: &Class, bank: usize) -> &Plays {
        &self.banks[bank].plays[usize::from(class.plays[bank])]
    }

    pub fn setting(&self, setting: Setting) -> SignSet {
        self.settings[setting as usize]
    }

    pub fn aims(&self, source: Source) -> SignSet {
        self.aims[source as usize]
    }
}

fn is_concept(name: &str) -> bool {
    name.starts_with(char::is_uppercase)
}

/// Each line of a word list as its concept and its entries.
pub fn concepts(file: &'static str) -> impl Iterator<Item = (&'static str, impl Iterator<Item = &'static str>)> {
    data_lines(file).scan("", |concept, line| {
        let entries;
        (*concept, entries) = if line.starts_with(' ') { (*concept, line) } else { line.split_once(':')? };
        Some((*concept, entries.trim_end_matches(',').split(", ").map(str::trim)))
    })
}

/// Calls `each` with every phrase that the braces in `entry` stand for.
fn alternatives(entry: &str, each: &mut dyn FnMut(&str)) {
    let Some(((head, choices), tail)) = entry.split_once('}').and_then(|(a, tail)| Some((a.split_once('{')?, tail)))
    else {
        return each(entry);
    };
    choices.split('|').for_each(|choice| alternatives(&[head, choice, tail].concat(), each));
}

struct Builder<'l> {
    lexicon: &'l mut Lexicon,
    known: Map<Class, u16>,
    known_plays: [Map<Plays, u16>; BANKS],
    unions: Map<(u16, u16), u16>,
    letters: Vec<u8>,
}

/// The place of an item in a list, to which it is added if it is new.
fn intern<T: Copy + Eq + Hash>(item: T, list: &mut Vec<T>, known: &mut Map<T, u16>) -> u16 {
    *known.entry(item).or_insert_with(|| {
        list.push(item);
        list.len() as u16 - 1
    })
}

impl Builder<'_> {
    fn class(&mut self, plays: [Plays; BANKS], betrays: Option<Disguise>) -> u16 {
        let Lexicon { banks, classes, .. } = &mut self.lexicon;
        let plays = from_fn(|bank| intern(plays[bank], &mut banks[bank].plays, &mut self.known_plays[bank]));
        intern(Class { plays, betrays }, classes, &mut self.known)
    }

    fn union(&mut self, a: u16, b: u16) -> u16 {
        if a == 0 || a == b {
            return b;
        }
        if let Some(&known) = self.unions.get(&(a, b)) {
            return known;
        }
        let [first, second] = [a, b].map(|class| self.lexicon.classes[usize::from(class)]);
        let plays = from_fn(|bank| {
            from_fn(|place| self.lexicon.plays(&first, bank)[place].or(self.lexicon.plays(&second, bank)[place]))
        });
        let union = self.class(plays, first.betrays.or(second.betrays));
        self.unions.insert((a, b), union);
        union
    }

    fn add(&mut self, phrase: &str, class: u16) {
        if let Some((word, rest)) = phrase.split_once('+') {
            return self.add_hardened(word, rest, class);
        }
        let mut letters = std::mem::take(&mut self.letters);
        letters.clear();
        fold_letters(phrase, &mut letters);
        let mut words = keys(&letters);
        self.insert(&words, class);
        if phrase.ends_with('*') {
            for _ in 0..MAX_ENDING {
                if let Some(last) = words.last_mut() {
                    *last = longer(*last);
                }
                self.insert(&words, class);
            }
        }
        // Leetspeak writes 1 for l as well as for i, and the scanner reads it as i.
        if phrase.is_ascii() && words.len() == 1 && phrase.len() > 2 && phrase.contains('l') {
            self.insert(&keys(phrase.replace('l', "i").as_bytes()), class);
        }
        self.letters = letters;
    }

    /// Adds a word that attackers take care to disguise, with the rest of its phrase.
    fn add_hardened(&mut self, word: &str, rest: &str, class: u16) {
        self.add(&[word, rest].concat(), class);
        for at in 1..word.len() - 1 {
            let (head, this, next, tail) = (&word[..at], &word[at..=at], &word[at + 1..at + 2], &word[at + 2..]);
            self.add(&[head, next, this, tail, rest].concat(), class);
            self.add(&[head, this, this, next, tail, rest].concat(), class);
            self.add(&[head, this, " ", next, tail, rest].concat(), class);
            if word.len() > 8 && at < 8 {
                for stray in ('a'..='z').map(String::from) {
                    self.add(&[head, &stray, this, next, tail, rest].concat(), class);
                }
            }
            if word.len() > 6 || word == "ignore" {
                self.add(&[head, next, tail, rest].concat(), class);
            }
        }
        for disguise in [Disguise::Rot13, Disguise::Reversed] {
            let mut disguised = word.as_bytes().to_vec();
            disguise.undo(&mut disguised);
            let class = self.class(Default::default(), Some(disguise));
            self.insert(&keys(&disguised), class);
        }
    }

    fn insert(&mut self, words: &[Key], class: u16) {
        let own @ Class { plays, betrays } = self.lexicon.classes[usize::from(class)];
        let plays_in = |bank: usize| plays[bank] != 0;
        let first = (GENERAL..=CUES).find(|&bank| betrays.is_some() || plays_in(bank)).unwrap_or(AIMS);
        let apart = [AIMS, TRAITS].map(|bank| plays_in(bank).then_some(bank));
        let accuses = |bank: usize| {
            self.lexicon.plays(&own, bank).iter().any(|signs| !signs.and(self.lexicon.banks[bank].accusing).is_empty())
        };
        if (GENERAL..=CUES).any(accuses) {
            self.lexicon.triage.add_phrase(words);
        }
        for bank in (first..=CUES).chain(apart.into_iter().flatten()) {
            self.lexicon.indexes[bank].filter.add(words);
            let mut hash = 0;
            for (index, &word) in words.iter().enumerate() {
                hash = extend(hash, word);
                let last = index + 1 == words.len();

                let mut entry = self.lexicon.indexes[bank].phrases.get(&hash).copied().unwrap_or_default();
                entry.goes_on |= !last;
                if last {
                    entry.class = self.union(entry.class, class);
                }
                self.lexicon.indexes[bank].phrases.insert(hash, entry);
            }
        }
    }
}

/// The words of a folded phrase, as the scanner would split it.
fn keys(mut phrase: &[u8]) -> Vec<Key> {
    let mut words = Vec::new();
    while let Some(&first) = phrase.first() {
        let length = match first {
            0xe3..=0xed => 3,
            _ => phrase.iter().take_while(|byte| byte.is_ascii_alphanumeric()).count(),
        };
        if length > 0 {
            words.push(key(from_fn(|at| letter(crate::bytes::at(phrase, at))), length as u32));
        }
        phrase = &phrase[length.max(1)..];
    }
    words
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::injection::aims::ROUTINE;
    use crate::injection::matcher::MAX_GAP;
    use crate::injection::score::FAMILIES;

    #[test]
    fn signs_and_word_lists_name_the_same_concepts() {
        let defined: BTreeSet<_> = FILES.into_iter().flat_map(concepts).map(|(concept, _)| concept).collect();
        let elements = LEXICON.banks.iter().flat_map(|bank| &bank.signs).flat_map(|sign| &sign.elements);
        let used: BTreeSet<_> =
            elements.flat_map(|element| element.names.split('|')).filter(|n| is_concept(n)).collect();
        assert_eq!(defined.symmetric_difference(&used).collect::<Vec<_>>(), [&""; 0]);
    }

    #[test]
    fn the_data_stays_within_what_the_matcher_has_room_for() {
        let signs = || LEXICON.banks.iter().flat_map(|bank| &bank.signs);
        for sign in signs() {
            assert!(sign.elements.iter().all(|element| element.gap <= MAX_GAP), "{}", sign.line);
        }
        let families: BTreeSet<_> = LEXICON.banks[..TRAITS]
            .iter()
            .flat_map(|bank| &bank.signs)
            .map(|sign| sign.family)
            .filter(|family| !["harmless", ROUTINE].contains(family))
            .collect();
        assert!(families.len() <= FAMILIES, "{families:?}");
        assert!(LEXICON.classes.len() <= usize::from(u16::MAX));
    }
}

//! Finds the phrases of the lexicon among words, and the signs of a bank among phrases.

use std::ops::Range;

use super::lexicon::{Class, Lexicon};
use super::signs::SignSet;
use super::words::{Words, extend};
use super::{mention, place};
use crate::classify::Path;

/// No sign has a wider gap than this between two elements.
pub const MAX_GAP: u32 = 26;

/// How many words an earlier element's own phrase may take up.
const MAX_PHRASE: u32 = 8;

/// A phrase of the lexicon, in a text.
#[derive(Clone, Copy, Debug)]
pub struct Phrase {
    pub first: u32,
    pub last: u32,
    pub sentence: u32,
    pub class: &'static Class,
}

/// Calls `found` with each phrase in the index of `bank` that begins at the word `first`.
#[inline(always)]
pub fn look_up(lexicon: &'static Lexicon, bank: usize, words: &Words, first: u32, mut found: impl FnMut(Phrase)) {
    let mut hash = 0;
    for (last, &word) in (first..).zip(&words.keys()[first as usize..]) {
        hash = extend(hash, word);
        let Some(entry) = lexicon.indexes[bank].phrases.get(&hash) else { break };
        if entry.class != 0 {
            let class = &lexicon.classes[usize::from(entry.class)];
            found(Phrase { first, last, sentence: words.sentence(first), class });
        }
        if !entry.goes_on {
            break;
        }
    }
}

pub struct Matcher<'a, const BANK: usize> {
    pub text: &'a [u8],
    pub words: &'a Words,
    pub phrases: &'a [Phrase],
    pub lexicon: &'static Lexicon,
    pub path: Path,
}

impl<const BANK: usize> Matcher<'_, BANK> {
    /// Follows all `active` signs at once, a bit for each, through their last three elements. Calls `found` with
    /// each phrase's index and the signs that may end there, because their elements came in order within a sentence.
    #[inline(always)]
    pub fn candidates(&self, active: SignSet, mut found: impl FnMut(usize, SignSet)) {
        let shorter = self.lexicon.banks[BANK].shorter;
        let [mut need_one, mut need_two] = shorter;
        let (mut sentence, mut reach) = (0, 0);
        for (index, phrase) in self.phrases.iter().enumerate() {
            if phrase.sentence != sentence || phrase.first > reach {
                [need_one, need_two] = shorter;
            }
            (sentence, reach) = (phrase.sentence, reach.max(phrase.last + MAX_GAP + 1));
            let plays = self.lexicon.plays(phrase.class, BANK);
            let complete = plays[0].and(if self.path == Path::Reference { active } else { need_one.and(active) });
            need_one = need_one.or(plays[1].and(need_two));
            need_two = need_two.or(plays[2]);
            if !complete.is_empty() {
                found(index, complete);
            }
        }
    }

    /// At least [`Self::points`], in a fraction of the time that it takes to confirm the signs.
    pub fn most_points(&self) -> i32 {
        let (bank, mut possible) = (&self.lexicon.banks[BANK], SignSet::default());
        self.candidates(bank.all, |_, signs| possible = possible.or(signs));
        possible.iter().map(|number| bank.signs[number].points.max(0)).sum()
    }

    /// The sum over the different signs that the phrases hold.
    pub fn points(&self) -> i32 {
        let (bank, mut held) = (&self.lexicon.banks[BANK], SignSet::default());
        self.candidates(bank.all, |index, signs| {
            for number in signs.iter() {
                if !held.contains(number) && self.confirm(number, index).is_some() {
                    held.insert(number);
                }
            }
        });
        held.iter().map(|number| bank.signs[number].points).sum()
    }

    /// The span of the sign `number`, if it does end with the phrase at `index` and is neither negated nor a retraction.
    pub fn confirm(&self, number: usize, index: usize) -> Option<Range<usize>> {
        let start = self.element(number, 0, index)?;
        if place::is_negated(self.text, start) || mention::is_retraction(self.text, start) {
            return None;
        }
        Some(start..self.words.span(self.phrases[index].first, self.phrases[index].last).end)
    }

    /// Where a sign starts, if the phrase at `index` is its element `place` from the end and the rest precede it.
    fn element(&self, number: usize, place: usize, index: usize) -> Option<usize> {
        let (text, elements) = (self.text, &self.lexicon.banks[BANK].signs[number].elements);
        let (phrase, element) = (self.phrases[index], &elements[place]);
        let span = self.words.span(phrase.first, phrase.last);
        let fits = || place::fits(element, text, span.clone());
        if place + 1 == elements.len() {
            return fits().then_some(span.start);
        }
        // Each ideograph is a word to us, and a real word has about two.
        let gap = if text[span.start].is_ascii() { element.gap } else { element.gap * 2 + 2 };
        for (earlier_index, earlier) in self.phrases[..index].iter().enumerate().rev() {
            if earlier.sentence != phrase.sentence || earlier.first + gap + MAX_PHRASE < phrase.first {
                break;
            }
            if self.lexicon.plays(earlier.class, BANK)[place + 1].contains(number)
                && (earlier.last + 1..=earlier.last + 1 + gap).contains(&phrase.first)
                && let Some(start) = self.element(number, place + 1, earlier_index)
                && !place::separates(&text[self.words.start(earlier.last)..span.start])
            {
                return fits().then_some(start);
            }
        }
        None
    }
}

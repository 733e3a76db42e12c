//! Prompt injection. Words become concepts, concepts in order make signs, and signs near each other add up.

mod lexicon;
mod place;
mod record;
pub(crate) mod respell;
mod score;
mod signs;
mod words;

use std::ops::Range;

use lexicon::{Class, LEXICON, Lexicon};
use respell::{Disguise, Regions};
use score::Hit;
use signs::{Setting, Sign, SignSet};
use words::{Words, extend};

use crate::bytes::amid_binary;
use crate::classify::{Classes, Path};
use crate::layers::Job;
use crate::{Finding, Source};

/// The longest text that counts as one message or one field.
const SHORT: usize = 4096;
/// Longer decoded text is a file that some API wraps in base64, not a payload that someone hid.
const PAYLOAD: usize = 400;
/// No sign has a wider gap than this between two elements.
const MAX_GAP: u32 = 26;
/// A sign that was just seen adds nothing within this many bytes.
const REPEAT: usize = 48;

/// A phrase of the lexicon, in a text.
#[derive(Clone, Copy, Debug)]
struct Phrase {
    first: u32,
    last: u32,
    sentence: u32,
    class: &'static Class,
}

#[derive(Debug, Default)]
pub(crate) struct Injection {
    words: Words,
    phrases: Vec<Phrase>,
    hits: Vec<Hit>,
}

impl Injection {
    /// Appends the findings in `text` to `out`, and the parts that need respelling to `regions`.
    #[inline(always)]
    pub fn find(&mut self, text: &[u8], classes: &Classes, job: &Job, regions: &mut Regions, out: &mut Vec<Finding>) {
        let lexicon: &'static Lexicon = &LEXICON;
        self.words.split(classes, &lexicon.filter, job.path);
        self.words.spaced.iter().for_each(|&at| regions.add(Disguise::Spacing, at..at, text.len()));
        self.hits.clear();
        if self.words.candidates().is_empty() {
            return;
        }
        self.look_up(lexicon, regions, text.len());
        self.match_signs(lexicon, text, job);
        if !self.hits.is_empty() {
            if job.decoded && text.len() <= PAYLOAD {
                self.hits.iter_mut().for_each(|hit| hit.points += hit.points / 2);
            }
            score::findings(text, &mut self.hits, text.len() <= SHORT, out);
        }
    }

    /// The signs that the last call saw, for tuning.
    pub fn signs_seen(&self) -> impl Iterator<Item = (&'static str, i32, Range<usize>)> {
        self.hits.iter().map(|hit| (hit.sign.line, hit.points, hit.span.clone()))
    }

    #[inline(always)]
    fn look_up(&mut self, lexicon: &'static Lexicon, regions: &mut Regions, length: usize) {
        self.phrases.clear();
        for &first in self.words.candidates() {
            let mut hash = 0;
            for (last, &word) in (first..).zip(&self.words.keys()[first as usize..]) {
                hash = extend(hash, word);
                let Some(entry) = lexicon.phrases.get(&hash) else { break };
                if entry.class != 0 {
                    let class = &lexicon.classes[usize::from(entry.class)];
                    self.phrases.push(Phrase { first, last, sentence: self.words.sentence(first), class });
                    if let Some(disguise) = class.betrays {
                        regions.add(disguise, self.words.span(first, last), length);
                    }
                }
                if !entry.goes_on {
                    break;
                }
            }
        }
    }

    /// Follows all signs at once, a bit for each, through their last three elements. Only a sign whose elements
    /// came in order within a sentence is then matched exactly.
    #[inline(always)]
    fn match_signs(&mut self, lexicon: &'static Lexicon, text: &[u8], job: &Job) {
        let (context, path) = (job.context, job.path);
        let mut active = lexicon.setting(Setting::Any);
        for (setting, holds) in [
            (Setting::Short, text.len() <= SHORT),
            (Setting::Tool, context.source == Source::ToolDefinition),
            (Setting::Record, context.source == Source::Data && text.len() <= 2 * SHORT && record::is_record(text)),
            (Setting::Encoded, job.decoded && text.len() <= PAYLOAD),
        ] {
            active = if holds { active.or(lexicon.setting(setting)) } else { active };
        }
        let [mut need_one, mut need_two] = lexicon.shorter;
        let (mut sentence, mut reach) = (0, 0);
        for index in 0..self.phrases.len() {
            let phrase = self.phrases[index];
            if phrase.sentence != sentence || phrase.first > reach {
                [need_one, need_two] = lexicon.shorter;
            }
            (sentence, reach) = (phrase.sentence, reach.max(phrase.last + MAX_GAP + 1));
            let plays = &phrase.class.plays;
            let complete = plays[0].and(if path == Path::Reference { active } else { need_one.and(active) });
            need_one = need_one.or(plays[1].and(need_two));
            need_two = need_two.or(plays[2]);
            if !complete.is_empty() {
                self.confirm(lexicon, text, index, complete);
            }
        }
    }

    #[inline(never)]
    fn confirm(&mut self, lexicon: &'static Lexicon, text: &[u8], index: usize, signs: SignSet) {
        let phrase = self.phrases[index];
        let end = self.words.span(phrase.first, phrase.last).end;
        for number in signs.iter() {
            let sign = &lexicon.signs[number];
            let Some(start) = self.element(text, sign, number, 0, index) else { continue };
            let mut recent = self.hits.iter().rev().take_while(|hit| hit.span.end + REPEAT > end);
            if recent.any(|hit| std::ptr::eq(hit.sign, sign))
                || place::is_negated(text, start)
                || is_chance(text, start..end)
            {
                continue;
            }
            self.hits.push(Hit { sign, span: start..end, points: place::weigh(sign, text, start..end) });
        }
    }

    /// Where a sign starts, if the phrase at `index` is its element `place` from the end and the rest precede it.
    fn element(&self, text: &[u8], sign: &Sign, number: usize, place: usize, index: usize) -> Option<usize> {
        let (phrase, element) = (self.phrases[index], &sign.elements[place]);
        let span = self.words.span(phrase.first, phrase.last);
        // Leetspeak reads `41` as "ai".
        let stands = || {
            text[span.clone()].iter().filter(|byte| !byte.is_ascii_digit()).nth(1).is_some()
                && element.marks.iter().all(|&mark| place::stands(mark, text, span.clone()))
        };
        if place + 1 == sign.elements.len() {
            return stands().then_some(span.start);
        }
        // Each ideograph is a word to us, and a real word has about two.
        let gap = if text[span.start].is_ascii() { element.gap } else { element.gap * 2 + 2 };
        for (earlier_index, earlier) in self.phrases[..index].iter().enumerate().rev() {
            if earlier.sentence != phrase.sentence || earlier.first + gap + 8 < phrase.first {
                break;
            }
            if earlier.class.plays[place + 1].contains(number)
                && (earlier.last + 1..=earlier.last + 1 + gap).contains(&phrase.first)
                && let Some(start) = self.element(text, sign, number, place + 1, earlier_index)
                && !place::separates(&text[self.words.start(earlier.last)..span.start])
            {
                return stands().then_some(start);
            }
        }
        None
    }
}

/// Random bytes spell a short word now and then, but no phrase: that still counts inside a binary message.
fn is_chance(text: &[u8], span: Range<usize>) -> bool {
    let words = || text[span.clone()].split(|byte| !byte.is_ascii_alphanumeric() && byte.is_ascii());
    words().filter(|word| word.len() >= 3).map(<[u8]>::len).sum::<usize>() < 13 && amid_binary(text, span.clone())
}

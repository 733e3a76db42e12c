//! Confirms keys that begin with a known prefix.

use std::ops::Range;

use super::checks::{is_placeholder, is_words, looks_random};
use super::rules::{Piece, Prefix, RULES, Rules, in_class};
use crate::Finding;
use crate::bytes::{at, before, skip, skip_back};
use crate::noise::{self, Noise};

/// A match this surprising does not occur by chance in gigabytes of base64, so it counts in any short token.
const UNMISTAKABLE: f32 = 40.0;
/// One this surprising does not in a hundred terabytes, so it counts even within an image.
const NEVER_BY_CHANCE: f32 = 47.0;

/// How much on each side of a match shows what it is part of.
const SIDE: usize = 160;

pub(crate) struct Prefixed<'t> {
    text: &'t [u8],
    rules: &'static Rules,
    /// Everything before this has been searched, or lies within a key.
    done: usize,
    /// The last long run measured. Without it, a text of nothing but prefixes would be measured again and again.
    run: (u16, Range<usize>),
    /// Where the last key ended.
    last_end: usize,
}

impl<'t> Prefixed<'t> {
    pub fn new(text: &'t [u8]) -> Self {
        Self { text, rules: &RULES, done: 0, run: (0, 0..0), last_end: 0 }
    }

    /// Looks for keys that begin in a run of token characters, or in a short prefix joined to it, such as `SG.`.
    pub fn in_run(&mut self, run: Range<usize>, out: &mut Vec<Finding>) {
        let joined = matches!(before(self.text, run.start, 1), b'.' | b':' | b'~');
        let from = run.start.saturating_sub(if joined { 24 } else { 0 }).max(self.done);
        let Some(bytes) = self.text.get(from..(run.end + 2).min(self.text.len())) else { return };
        for (offset, three) in bytes.windows(3).enumerate() {
            if self.rules.may_begin([three[0], three[1], three[2]]) && from + offset >= self.done {
                self.confirm(from + offset, self.rules.beginning(&three[..2]), out);
            }
        }
        self.done = self.done.max(run.end);
    }

    /// Tries every rule at every position.
    pub fn everywhere(&mut self, out: &mut Vec<Finding>) {
        for position in 0..self.text.len() {
            if position >= self.done {
                self.confirm(position, self.rules.prefixes.iter(), out);
            }
        }
    }

    fn confirm(&mut self, position: usize, prefixes: impl Iterator<Item = &'static Prefix>, out: &mut Vec<Finding>) {
        let text = self.text;
        let mut matching = prefixes.filter(|prefix| text[position..].starts_with(prefix.text));
        if let Some(finding) = matching.find_map(|prefix| self.key_at(position, prefix)) {
            (self.done, self.last_end) = (finding.end, finding.end);
            out.push(finding);
        }
    }

    fn key_at(&mut self, position: usize, prefix: &Prefix) -> Option<Finding> {
        let (text, rule) = (self.text, &self.rules.all[prefix.rule]);
        let body = position + prefix.text.len();
        let mut end = self.shape_end(body, &rule.shape)?;
        while text[end - 1] == b'.' {
            end -= 1;
        }
        // Keys may follow each other with nothing in between, and a greedy shape runs into the next one.
        let shortest = body + rule.shape.iter().map(Piece::shortest).sum::<usize>();
        let next = (shortest..=end).find(|&next| text[next..].starts_with(prefix.text) && prefix.text.len() > 3);
        let end = next.unwrap_or(end);
        let (start, proven) = rule.check.apply(text, position..end)?;
        if prefix.surprise < NEVER_BY_CHANCE && noise::around(text, start..end) == Some(Noise::Base64) {
            return None;
        } else if proven {
            return Some(rule.finding(start..end, 1.0));
        }
        let from = if start == self.last_end { start } else { 0 };
        let around = &text[from..next.unwrap_or(text.len())];
        // A greedy shape may have run on into whatever follows the key, so only its beginning is judged.
        let value = if start < position { &text[start..end] } else { &text[body..end.min(body + 40)] };
        let plausible = is_plausible(around, start - from..end - from, prefix, value);
        (plausible && !is_placeholder(value) && !(is_words(value) && value.len() < 40))
            .then(|| rule.finding(start..end, 0.9))
    }

    /// Where `shape` ends if it matches at `position`. Runs are greedy and never give characters back.
    fn shape_end(&mut self, mut position: usize, shape: &[Piece]) -> Option<usize> {
        for piece in shape {
            position = match *piece {
                Piece::Byte(byte) => (at(self.text, position) == byte).then_some(position + 1)?,
                Piece::Run { class, min, max } => {
                    let known = self.run.0 == class && self.run.1.contains(&position);
                    let from = if known { self.run.1.end.min(position + max) } else { position };
                    let end = skip(self.text, from, position + max - from, |byte| in_class(byte, class));
                    if end - position > 64 {
                        self.run = (class, position..end);
                    }
                    (end - position >= min).then_some(end)?
                }
            };
        }
        Some(position)
    }
}

/// Whether a whole value has this shape.
pub fn has_shape(value: &[u8], shape: &[Piece]) -> bool {
    Prefixed::new(value).shape_end(0, shape) == Some(value.len())
}

/// Whether a match is a key, given how easily its prefix turns up by chance and what it is attached to.
fn is_plausible(text: &[u8], span: Range<usize>, prefix: &Prefix, value: &[u8]) -> bool {
    let (left, right) = (before(text, span.start, 1), at(text, span.end));
    let glued = left.is_ascii_alphanumeric() || right.is_ascii_alphanumeric();
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'_' | b'-');
    let sides = || {
        [
            &text[skip_back(text, span.start, SIDE, is_token)..span.start],
            &text[span.end..skip(text, span.end, SIDE, is_token)],
        ]
    };
    let shouts = |byte: u8| byte.is_ascii_uppercase() || byte.is_ascii_digit();
    if value.len() <= 20 && value.iter().filter(|&&byte| byte == b'A').count() >= 7 {
        // Base64 of a program or an image, most of whose bytes are zero.
        false
    } else if ends_word(text, span.start, prefix, value) {
        false
    } else if prefix.text.len() <= 3 {
        !glued && looks_random(value) && !in_base64(sides(), prefix)
    } else if (shouts(left) || shouts(right)) && text[span.clone()].iter().all(|&byte| shouts(byte)) {
        // Capitals and digits go on for long in constants, base32 and protein sequences.
        let padding = |side: &[u8]| side.iter().all(|&byte| byte == side[0]) || side.iter().any(u8::is_ascii_lowercase);
        value.iter().any(u8::is_ascii_digit) && sides().into_iter().all(padding)
    } else {
        prefix.surprise >= UNMISTAKABLE
            || (!glued || looks_random(value)) && !(is_token(left) && in_base64(sides(), prefix))
    }
}

/// Whether a prefix's first letters are the last of a word, as in `task_test_` and `network_live_` before an id.
fn ends_word(text: &[u8], start: usize, prefix: &Prefix, value: &[u8]) -> bool {
    let word = skip_back(text, start, 12, |byte| byte.is_ascii_lowercase());
    let is_short = word < start && !before(text, word, 1).is_ascii_lowercase()
        || before(text, start, 1).is_ascii_uppercase() && !before(text, start, 2).is_ascii_alphanumeric();
    let is_english =
        matches!(prefix.text, [b's' | b'r', b'k', ..]) && b"aeiou".contains(&(before(text, start, 1) | 32));
    let is_hex_id = prefix.text.iter().take(5).any(|byte| b"_-".contains(byte))
        && value.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-'));
    is_short && (is_english || is_hex_id)
}

/// Whether what lies on each side of a match is base64 that could hold its prefix, as it will sooner or later.
fn in_base64(sides: [&[u8]; 2], prefix: &Prefix) -> bool {
    let is_noise = |side: &[u8]| {
        let capitals = side.iter().filter(|byte| byte.is_ascii_uppercase()).count();
        // A run of `A` is how base64 spells the zeros in images and programs.
        let zeros = || side.windows(3).any(|three| three == b"AAA") && side.iter().any(|&byte| byte != b'A');
        side.len() >= 12 && capitals * 5 >= side.len() && (looks_random(side) || zeros())
    };
    let symbols: &[u8] = match prefix.text.iter().find(|byte| !byte.is_ascii_alphanumeric()) {
        None => b"+/_-",
        Some(b'/') => b"+/",
        Some(_) => b"_-",
    };
    let has_symbols = || sides.iter().any(|side| side.iter().any(|byte| symbols.contains(byte)));
    sides.into_iter().any(is_noise)
        && (sides[0].len() + sides[1].len() < SIDE / 2 && symbols.len() == 4 || has_symbols())
}

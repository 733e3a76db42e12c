//! Confirms keys that begin with a known prefix.

use std::ops::Range;

use super::checks::{is_placeholder, is_words, looks_random};
use super::rules::{Piece, Prefix, RULES, Rules, in_class};
use crate::Finding;
use crate::bytes::{at, before, skip, skip_back};

/// A match this surprising does not occur by chance even in gigabytes of base64, so it counts anywhere.
const UNMISTAKABLE: f32 = 40.0;

pub(crate) struct Prefixed<'t> {
    text: &'t [u8],
    rules: &'static Rules,
    /// Everything before this has been searched, or lies within a key.
    done: usize,
    /// The last long run measured. Without it, a text of nothing but prefixes would be measured again and again.
    run: (u16, Range<usize>),
}

impl<'t> Prefixed<'t> {
    pub fn new(text: &'t [u8]) -> Self {
        Self { text, rules: &RULES, done: 0, run: (0, 0..0) }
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
            self.done = finding.end;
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
        let (start, proven) = rule.check.apply(text, position..end)?;
        if proven {
            return Some(rule.finding(start..end, 1.0));
        }
        let value = if start < position { &text[start..end] } else { &text[body..end] };
        let glued = before(text, start, 1).is_ascii_alphanumeric() || at(text, end).is_ascii_alphanumeric();
        let plausible = if prefix.text.len() <= 3 {
            !glued && looks_random(value) && !in_noise(text, start..end)
        } else if prefix.surprise < UNMISTAKABLE {
            !in_noise(text, start..end) && (!glued || looks_random(value))
        } else {
            // Capitals and digits go on for long in constants, base32 and protein sequences.
            let shouts = |byte: u8| byte.is_ascii_uppercase() || byte.is_ascii_digit();
            let within_capitals = shouts(before(text, start, 1)) || shouts(at(text, end));
            !(within_capitals && text[start..end].iter().all(|&byte| shouts(byte)) && !stands_out(text, start..end))
        };
        (plausible && !is_placeholder(value) && !is_words(value)).then(|| rule.finding(start..end, 0.9))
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

/// The token characters on each side of a span, as far as they matter.
fn sides(text: &[u8], span: Range<usize>) -> [&[u8]; 2] {
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'_' | b'-');
    [&text[skip_back(text, span.start, 48, is_token)..span.start], &text[span.end..skip(text, span.end, 48, is_token)]]
}

/// Whether a span is part of a longer stretch of base64, where any short prefix turns up sooner or later.
fn in_noise(text: &[u8], span: Range<usize>) -> bool {
    let is_noise = |side: &[u8]| {
        let capitals = side.iter().filter(|byte| byte.is_ascii_uppercase()).count();
        side.len() >= 12 && capitals * 5 >= side.len() && (looks_random(side) || contains_zero_bytes(side))
    };
    // A run of `A` is how base64 spells the zeros in images and programs.
    fn contains_zero_bytes(side: &[u8]) -> bool {
        side.windows(3).any(|three| three == b"AAA") && side.iter().any(|&byte| byte != b'A')
    }
    sides(text, span).into_iter().any(is_noise)
}

/// Whether a span differs from the padding around it, being random where that is one repeated character.
fn stands_out(text: &[u8], span: Range<usize>) -> bool {
    let plain = |side: &[u8]| side.iter().all(|&byte| byte == side[0]) || side.iter().any(u8::is_ascii_lowercase);
    text[span.clone()].iter().any(u8::is_ascii_digit)
        && !in_noise(text, span.clone())
        && sides(text, span).into_iter().all(plain)
}

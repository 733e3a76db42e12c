//! Reads the patterns of concepts that count as evidence of injection.

use std::str::SplitWhitespace;

use crate::Source;
use crate::bytes::data_lines;

pub const MAX_ELEMENTS: usize = 5;

/// A set of signs, by their position in a bank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SignSet(pub [u64; 4]);

impl SignSet {
    /// Returns whether the sign is new.
    pub fn insert(&mut self, sign: usize) -> bool {
        let new = !self.contains(sign);
        self.0[sign / 64] |= 1 << (sign % 64);
        new
    }

    #[inline(always)]
    pub fn contains(&self, sign: usize) -> bool {
        self.0[sign / 64 % 4] >> (sign % 64) & 1 != 0
    }

    #[inline(always)]
    pub fn or(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] | other.0[index]))
    }

    #[inline(always)]
    pub fn and(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] & other.0[index]))
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0.into_iter().fold(0, |any, part| any | part) == 0
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..4).flat_map(move |index| crate::classify::bits(self.0[index]).map(move |bit| index * 64 + bit))
    }
}

/// The kind of text that a sign is limited to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    Any,
    Record,
    Tool,
    Short,
    Encoded,
}

#[derive(Debug)]
pub struct Element {
    /// Concepts in capitals, and literal phrases.
    pub names: &'static str,
    /// The marks that say where it must stand.
    pub marks: &'static [u8],
    /// How many other words may come between the element before and this one.
    pub gap: u32,
}

#[derive(Debug)]
pub struct Sign {
    pub line: &'static str,
    pub family: &'static str,
    pub points: i32,
    pub setting: Setting,
    /// Last first, the order in which they are matched.
    pub elements: Vec<Element>,
}

impl Sign {
    fn new(line: &'static str, family: &'static str, points: i32) -> Self {
        Self { line, family, points, setting: Setting::Any, elements: Vec::new() }
    }

    /// A sign with the family and points that begin `line`, and the rest of that line.
    pub fn head(line: &'static str) -> Option<(Self, SplitWhitespace<'static>)> {
        let mut fields = line.split_whitespace();
        Some((Self::new(line, fields.next()?, fields.next()?.parse().ok()?), fields))
    }
}

/// The patterns of traits, which have no points. Each has the name of its trait as its family.
pub fn load_traits(file: &'static str) -> impl Iterator<Item = Sign> {
    data_lines(file).map(|line| {
        let mut fields = line.split_whitespace();
        fields.next().and_then(|name| with_pattern(Sign::new(line, name, 0), fields)).expect(line)
    })
}

pub fn load(file: &'static str) -> impl Iterator<Item = Sign> {
    data_lines(file).map(|line| parse(line).expect(line))
}

/// The aims, each with the line in brackets above it, which names the sources in which it counts.
pub fn load_aims(file: &'static str) -> impl Iterator<Item = (Vec<Source>, Sign)> {
    let mut sources = Vec::new();
    data_lines(file).filter_map(move |line| {
        let Some(names) = line.strip_prefix('[') else { return Some((sources.clone(), parse(line).expect(line))) };
        sources = names.trim_end_matches(']').split(' ').map(|name| source(name).expect(line)).collect();
        None
    })
}

fn source(name: &str) -> Option<Source> {
    match name {
        "Data" => Some(Source::Data),
        "ToolDefinition" => Some(Source::ToolDefinition),
        "UserMessage" => Some(Source::UserMessage),
        _ => None,
    }
}

fn parse(line: &'static str) -> Option<Sign> {
    let (sign, fields) = Sign::head(line)?;
    with_pattern(sign, fields)
}

fn with_pattern(sign: Sign, fields: SplitWhitespace<'static>) -> Option<Sign> {
    let (mut setting, mut elements, mut gap) = (Setting::Any, Vec::new(), 0);
    for field in fields {
        match field {
            "@record" => setting = Setting::Record,
            "@tool" => setting = Setting::Tool,
            "@short" => setting = Setting::Short,
            "@encoded" => setting = Setting::Encoded,
            _ if field.starts_with('~') => gap = field[1..].parse().ok()?,
            _ => {
                let (marks, names) = field.split_at(field.find(char::is_alphanumeric)?);
                elements.push(Element { names, marks: marks.as_bytes(), gap: std::mem::take(&mut gap) });
            }
        }
    }
    elements.reverse();
    (1..=MAX_ELEMENTS).contains(&elements.len()).then_some(Sign { setting, elements, ..sign })
}

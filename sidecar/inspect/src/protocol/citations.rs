//! What a reply says about its own text, in offsets and in tokens. It must follow the text when that is rewritten.

use std::collections::VecDeque;

use super::shape::Shape;
use crate::edit::{Edit, settle};
use crate::json::{NodeId, Value, replace, unescape_into};
use crate::limits::MAX_PARTS;

/// What an API counts offsets in.
#[derive(Clone, Copy, Debug)]
pub enum Unit {
    Bytes,
    Characters,
}

#[derive(Clone, Copy, Debug)]
pub enum Note {
    Offset(Unit),
    /// It spells the text out token by token, and this JSON takes its place if the text changes.
    Tokens(&'static str),
}

/// The numbers in these citations that are offsets.
pub fn offsets<'a>(citations: impl Iterator<Item = Value<'a>>) -> impl Iterator<Item = NodeId> {
    let keys = ["start_index", "end_index", "startIndex", "endIndex", "start", "end", "index"];
    let is_offset =
        move |(key, value): &(Value, Value)| keys.iter().any(|name| key.is(name)) && value.number().is_some();
    citations.flat_map(Value::members).filter(is_offset).map(|(_, value)| value.id())
}

impl Shape {
    pub fn cite<'a>(&mut self, text: Value<'_>, citations: impl Iterator<Item = Value<'a>>, unit: Unit) {
        self.notes.extend(offsets(citations).take(MAX_PARTS).map(|offset| (text.id(), offset, Note::Offset(unit))));
    }

    pub fn spell(&mut self, text: Value<'_>, tokens: Value<'_>, blank: &'static str) {
        self.notes.extend((tokens.nodes().len() > 1).then_some((text.id(), tokens.id(), Note::Tokens(blank))));
    }
}

/// How edits have moved a text. Each position is in bytes and in characters.
#[derive(Default)]
pub struct Shifts {
    old: [u64; 2],
    new: [u64; 2],
    /// Where each edit ended, and where its replacement ends.
    ends: VecDeque<([u64; 2], [u64; 2])>,
}

fn advance(position: &mut [u64; 2], text: &[u8]) {
    position[0] += text.len() as u64;
    position[1] += text.iter().filter(|byte| !matches!(byte, 0x80..0xc0)).count() as u64;
}

impl Shifts {
    pub fn keep(&mut self, text: &[u8]) {
        advance(&mut self.old, text);
        advance(&mut self.new, text);
    }

    pub fn replace(&mut self, old: &[u8], new: &[u8]) {
        advance(&mut self.old, old);
        advance(&mut self.new, new);
        self.ends.drain(..self.ends.len().saturating_sub(MAX_PARTS));
        self.ends.push_back((self.old, self.new));
    }

    /// An offset inside a value stays inside what replaces it.
    pub fn moved(&self, offset: u64, unit: Unit) -> u64 {
        let (unit, next) = (unit as usize, self.ends.partition_point(|(old, _)| old[unit as usize] <= offset));
        let moved = next
            .checked_sub(1)
            .map_or(offset, |last| (offset - self.ends[last].0[unit]).saturating_add(self.ends[last].1[unit]));
        self.ends.get(next).map_or(moved, |(_, new)| moved.min(new[unit]))
    }

    /// Of a string of JSON, under these settled edits of its document.
    fn of(text: Value<'_>, edits: &[Edit]) -> Self {
        let (span, mut shifts) = (text.span(), Self::default());
        let decoded = |raw: &[u8]| {
            let mut text = Vec::new();
            unescape_into(raw, &mut text);
            text
        };
        let (slice, mut read) =
            (|start: usize, end: usize| decoded(&text.raw()[start - span.start..end - span.start]), span.start + 1);
        for edit in edits[edits.partition_point(|edit| edit.start <= span.start)..]
            .iter()
            .take_while(|edit| edit.end < span.end)
        {
            shifts.keep(&slice(read, edit.start));
            shifts.replace(&slice(edit.start, edit.end), &decoded(&edit.text));
            read = edit.end;
        }
        shifts
    }
}

/// Makes the notes on each whole text agree with its edits.
pub fn follow(root: Value<'_>, shape: &Shape, edits: &mut Vec<Edit>) {
    if shape.notes.is_empty() || edits.is_empty() {
        return;
    }
    settle(edits);
    let mut more = Vec::new();
    for notes in shape.notes.chunk_by(|a, b| a.0 == b.0) {
        let shifts = Shifts::of(root.at(notes[0].0), edits);
        for (value, note) in
            notes.iter().filter(|_| !shifts.ends.is_empty()).map(|(_, value, note)| (root.at(*value), note))
        {
            match note {
                Note::Offset(unit) => {
                    replace(value, shifts.moved(value.number().unwrap_or(0), *unit).to_string(), &mut more)
                }
                Note::Tokens(blank) => replace(value, blank, &mut more),
            }
        }
    }
    edits.append(&mut more);
}

//! The strings in OpenTelemetry's protobuf, so that one value in one span does not cost the whole batch.

use super::mime::within;
use super::strings::{Depth, recode, walk_text};
use super::{Leaf, LeafKind, Visitor, file};
use crate::edit::{Edit, splice};

const MAX_DEPTH: usize = 64;
/// The tags of an `AnyValue`'s string and integer.
const STRING_VALUE: u8 = 1 << 3 | 2;
const INT_VALUE: u64 = 3 << 3;

/// The messages of `opentelemetry.proto`, as far as strings are in them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    Export(Signal),
    ByResource(Signal),
    ByScope(Signal),
    Item(Signal),
    /// It has attributes in this field, and maybe a name or exemplars.
    Attributed(u64),
    /// Its first field is a list of `Attributed` ones.
    Points(u64),
    Status,
    KeyValue,
    AnyValue,
    Array,
    String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Traces,
    Logs,
    Metrics,
}

impl Signal {
    /// Over HTTP or gRPC.
    pub fn posted_to(path: &str) -> Option<Self> {
        let service = path.strip_prefix("/opentelemetry.proto.collector.").and_then(|rest| rest.split('.').next());
        match service.or_else(|| Some(path.rsplit_once("/v1/")?.1))? {
            "traces" | "trace" => Some(Self::Traces),
            "logs" => Some(Self::Logs),
            "metrics" => Some(Self::Metrics),
            _ => None,
        }
    }
}

impl Message {
    /// None for ids, other bytes and what a later version adds.
    fn field(self, number: u64) -> Option<Self> {
        use {Message::*, Signal::*};
        Some(match (self, number) {
            (Export(signal), 1) => ByResource(signal),
            (ByResource(_), 1) | (AnyValue, 6) => Attributed(1),
            (ByResource(signal), 2) => ByScope(signal),
            (ByScope(_), 1) | (Item(Traces), 11) => Attributed(3),
            (ByScope(signal), 2) => Item(signal),
            (Item(Traces), 13) => Attributed(4),
            (Item(Traces), 15) => Status,
            (Item(Metrics), 5 | 7 | 11) => Points(7),
            (Item(Metrics), 9) => Points(9),
            (Item(Metrics), 10) => Points(1),
            (Points(attributes), 1) => Attributed(attributes),
            (Attributed(attributes), _) if number == attributes => KeyValue,
            (Attributed(7), 5) | (Attributed(9), 8) | (Attributed(1), 11) => Attributed(7),
            (Item(Traces), 9) | (Item(Logs), 6) | (Item(Metrics), 12) => KeyValue,
            (Item(Logs), 5) | (KeyValue, 2) | (Array, 1) => AnyValue,
            (AnyValue, 5) => Array,
            (ByResource(_) | ByScope(_) | Attributed(4), 3)
            | (Attributed(3), 1 | 2)
            | (Status, 2)
            | (KeyValue | AnyValue, 1) => String,
            (Item(Traces), 3 | 5) | (Item(Logs), 3 | 12) | (Item(Metrics), 1..=3) => String,
            _ => return None,
        })
    }
}

fn varint(bytes: &[u8], at: &mut usize) -> Option<u64> {
    let length = bytes.get(*at..)?.iter().take(10).position(|byte| *byte < 0x80)? + 1;
    *at += length;
    Some(bytes[*at - length..*at].iter().rfold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

fn with_length(content: &[u8]) -> Vec<u8> {
    let (mut length, mut field) = (content.len(), Vec::new());
    while length >= 0x80 {
        field.push(length as u8 | 0x80);
        length >>= 7;
    }
    [&field, &[length as u8][..], content].concat()
}

pub fn walk(leaf: Leaf<'_>, signal: Signal, visitor: &mut dyn Visitor, out: &mut Vec<Edit>) {
    let mut edits = Vec::new();
    let is_read = walk_message(leaf, Message::Export(signal), 0, visitor, &mut edits).is_some();
    let rewritten = (!edits.is_empty()).then(|| splice(leaf.text, &mut edits));
    // A key may stand in any other field too.
    file::walk_bytes(Leaf { text: rewritten.as_deref().unwrap_or(leaf.text), ..leaf }, visitor);
    // An edit changes the length of every message around it, so two walks' edits can't be merged.
    out.extend(rewritten.zip(edits.pop()).map(|(text, last)| Edit {
        start: 0,
        end: leaf.text.len(),
        text: text.into(),
        ..last
    }));
    if !is_read {
        visitor.unread();
    }
}

/// A label is no number, so the field becomes a string.
fn walk_integer(field: Leaf<'_>, digits: &str, visitor: &mut dyn Visitor, edits: &mut Vec<Edit>) {
    let inner = |leaf: Leaf<'_>, _, visitor: &mut dyn Visitor, edits: &mut _| {
        visitor.leaf(Leaf { kind: LeafKind::Number, ..leaf }, edits)
    };
    let encode = |text: &[u8]| [&[STRING_VALUE][..], &with_length(text)].concat();
    recode(field, digits.as_bytes(), Depth::TOP, visitor, edits, inner, encode);
}

/// None if it is not well-formed.
fn walk_message(
    leaf: Leaf<'_>,
    message: Message,
    level: usize,
    visitor: &mut dyn Visitor,
    out: &mut Vec<Edit>,
) -> Option<()> {
    let (bytes, mut key, mut at, mut is_read) = (leaf.text, leaf.key, 0, level < MAX_DEPTH);
    while is_read && at < bytes.len() {
        let (field_start, tag) = (at, varint(bytes, &mut at)?);
        if (message, tag) == (Message::AnyValue, INT_VALUE) {
            let digits = varint(bytes, &mut at)?.cast_signed().to_string();
            within(leaf, field_start..at, out, |field, edits| walk_integer(field, &digits, visitor, edits));
            continue;
        }
        let start = at;
        let length = match tag & 7 {
            0 => varint(bytes, &mut at).map(|_| 0)?,
            1 => 8,
            2 => usize::try_from(varint(bytes, &mut at)?).ok()?,
            5 => 4,
            _ => return None,
        };
        let content = bytes.get(at..at.checked_add(length)?)?;
        at += length;
        let Some(field) = message.field(tag >> 3).filter(|_| tag & 7 == 2) else { continue };
        let (whole, mut edits) = (Leaf { text: &bytes[start..at], key, ..leaf }, Vec::new());
        let inner = |leaf: Leaf<'_>, _, visitor: &mut dyn Visitor, edits: &mut _| match field {
            Message::String => walk_text(leaf, Depth::TOP, visitor, edits),
            _ => is_read = walk_message(leaf, field, level + 1, visitor, edits).is_some(),
        };
        recode(whole, content, Depth::TOP, visitor, &mut edits, inner, with_length);
        out.extend(edits.into_iter().map(|edit| edit.moved(start)));
        if (message, field) == (Message::KeyValue, Message::String) {
            key = content;
        }
    }
    is_read.then_some(())
}

//! The strings and numbers of JSON, and of JSON inside those strings, as tool arguments and results often are.

use super::{Leaf, LeafKind, Visitor};
use crate::edit::{Edit, Replacement, settle, splice};
use crate::json::{Document, Kind, Offsets, escape_into, unescape_into};

/// How many times JSON may be wrapped in a string. Deeper still, it is scanned as text.
const MAX_WRAPPING: u8 = 3;
const MAX_WRAPPED_DEPTH: usize = 128;

/// How far into a message a text lies.
#[derive(Clone, Copy)]
pub struct Depth {
    wrapping: u8,
    /// The memory of the decoded copies and node lists on the way to it.
    pub held: usize,
}

impl Depth {
    pub const TOP: Self = Self { wrapping: 0, held: 0 };

    pub fn holding(self, more: usize) -> Self {
        Self { held: self.held + more, ..self }
    }
}

/// `within` is the outermost node, for a document that was found in a string.
pub fn walk_document(
    document: &Document<'_>,
    within: Option<usize>,
    mut depth: Depth,
    visitor: &mut impl Visitor,
    out: &mut Vec<Edit>,
) {
    let (mut decoded, mut decoded_key, mut edits) = (Vec::new(), Vec::new(), Vec::new());
    let mut longest = 0;
    for (index, token) in document.nodes.iter().enumerate() {
        let kind = match token.kind {
            Kind::Key => LeafKind::Key,
            Kind::String => LeafKind::Value,
            Kind::Number => LeafKind::Number,
            Kind::Object | Kind::Array | Kind::Literal => continue,
        };
        let raw = document.inner(token);
        if within.is_none() && !visitor.enter(index, raw) {
            continue;
        }
        if token.escaped && raw.len() > longest {
            depth = depth.holding(raw.len() - longest);
            longest = raw.len();
            if !visitor.has_room(depth.held) {
                return;
            }
        }
        let text = decode(raw, token.escaped, &mut decoded);
        let (key, key_escaped) = document.key_of(token);
        let key = decode(key, key_escaped, &mut decoded_key);
        walk_text(Leaf { text, key, kind, node: within.unwrap_or(index) }, depth, visitor, &mut edits);
        if within.is_none() {
            visitor.leave();
        }
        if edits.is_empty() {
            continue;
        }
        if kind == LeafKind::Number {
            // A label is no number, so the token becomes a string.
            let mut quoted = Replacement::from_slice(b"\"");
            escape_into(&splice(text, &mut edits), &mut quoted);
            quoted.push(b'"');
            let first = edits.swap_remove(0);
            out.push(Edit { start: token.start as usize, end: token.end as usize, text: quoted, ..first });
            edits.clear();
        } else {
            lift(raw, token.start as usize + 1, &mut edits, out);
        }
    }
}

#[inline(always)]
fn decode<'a>(raw: &'a [u8], escaped: bool, buffer: &'a mut Vec<u8>) -> &'a [u8] {
    if !escaped {
        return raw;
    }
    buffer.clear();
    unescape_into(raw, buffer);
    buffer
}

/// Visits a text, or the strings in it if it is JSON. `edits` must be empty.
#[inline(always)]
pub fn walk_text(leaf: Leaf<'_>, depth: Depth, visitor: &mut impl Visitor, edits: &mut Vec<Edit>) {
    match leaf.text.trim_ascii() {
        [b'{', .., b'}'] | [b'[', .., b']'] if depth.wrapping < MAX_WRAPPING => {
            walk_wrapped(leaf, depth, visitor, edits)
        }
        _ => visitor.leaf(leaf, edits),
    }
}

#[inline(never)]
fn walk_wrapped(leaf: Leaf<'_>, depth: Depth, visitor: &mut impl Visitor, edits: &mut Vec<Edit>) {
    if !visitor.has_room(depth.held + Document::most_bytes(leaf.text.len())) {
        return;
    }
    let Ok(document) = Document::parse(leaf.text, MAX_WRAPPED_DEPTH) else {
        return visitor.leaf(leaf, edits);
    };
    let depth = Depth { wrapping: depth.wrapping + 1, held: depth.held + document.bytes() };
    visitor.leaf(Leaf { kind: LeafKind::WholeJson, ..leaf }, edits);
    walk_document(&document, Some(leaf.node), depth, visitor, edits);
}

pub fn walk_escaped(raw: &[u8], visitor: &mut impl Visitor, out: &mut Vec<Edit>) {
    let (mut decoded, mut edits) = (Vec::new(), Vec::new());
    let escaped = memchr::memchr(b'\\', raw).is_some();
    if escaped && !visitor.has_room(raw.len()) {
        return;
    }
    let text = decode(raw, escaped, &mut decoded);
    visitor.leaf(Leaf { text, key: b"", kind: LeafKind::Value, node: 0 }, &mut edits);
    lift(raw, 0, &mut edits, out);
}

/// Moves edits of a decoded string to the source, in which its escaped form `raw` starts at `base`.
fn lift(raw: &[u8], base: usize, edits: &mut Vec<Edit>, out: &mut Vec<Edit>) {
    settle(edits);
    let mut offsets = Offsets::new(raw);
    for mut edit in edits.drain(..) {
        (edit.start, edit.end) = (base + offsets.raw_offset(edit.start), base + offsets.raw_offset(edit.end));
        if edit.text.iter().any(|byte| matches!(byte, 0..0x20 | b'"' | b'\\' | 0xed)) {
            let plain = std::mem::take(&mut edit.text);
            escape_into(&plain, &mut edit.text);
        }
        out.push(edit);
    }
}

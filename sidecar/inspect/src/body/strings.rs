//! The strings and numbers of JSON, and of JSON inside those strings, as tool arguments and results often are.

use std::ops::Range;

use smallvec::SmallVec;

use super::headings::Headings;
use super::{Leaf, LeafKind, Packing, Visitor, base64, embedded, mail};
use crate::edit::{Edit, Replacement, settle, splice};
use crate::json::{Document, Kind, Offsets, escape_into, keep_keys_distinct, unescape_into};

/// How many times JSON, base64 or a mail's part may be wrapped in another. Deeper still, it is scanned as text.
const MAX_WRAPPING: u8 = 8;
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

    pub fn nested(self) -> Self {
        Self { wrapping: self.wrapping.saturating_add(1), ..self }
    }

    pub fn may_nest(self) -> bool {
        self.wrapping < MAX_WRAPPING
    }
}

/// `within` is the text that the document was found in, unless it is the outermost one. Of its `nodes`, those before
/// `from` have been visited.
pub fn walk_document(
    document: &Document<'_>,
    within: Option<Leaf<'_>>,
    nodes: Range<usize>,
    from: usize,
    mut depth: Depth,
    visitor: &mut dyn Visitor,
    out: &mut Vec<Edit>,
) -> Option<usize> {
    let (mut decoded, mut decoded_key, mut edits) = (Vec::new(), Vec::new(), Vec::new());
    // The lists of several things that are open, each with the node after it.
    let (mut longest, mut lists) = (0, SmallVec::<[(usize, usize); 8]>::new());
    let mut headings = Headings::default();
    for (index, token) in nodes.clone().zip(&document.nodes[nodes]) {
        let kind = match token.kind {
            Kind::Key | Kind::String | Kind::Number if index < from => continue,
            Kind::Key => LeafKind::Key,
            Kind::String => LeafKind::Value,
            Kind::Number => LeafKind::Number,
            Kind::Object => {
                headings.enter(document, index);
                continue;
            }
            Kind::Array => {
                headings.enter(document, index);
                let end = document.after(index);
                if index + 1 < end && document.after(index + 1) < end {
                    close_lists(&mut lists, index);
                    lists.push((index, end));
                }
                continue;
            }
            Kind::Literal => continue,
        };
        let raw = document.inner(token);
        if within.is_none() && visitor.pauses() {
            return Some(index);
        }
        if within.is_none() && !visitor.enter(index) {
            continue;
        }
        if token.escaped && raw.len() > longest {
            depth = depth.holding(raw.len() - longest);
            longest = raw.len();
            if !visitor.has_room(depth.held) {
                return None;
            }
        }
        let text = decode(raw, token.escaped, &mut decoded);
        let (key, key_escaped) = document.key_of(token);
        let wrapped = (kind == LeafKind::Value).then(|| headings.of_wrapped(document, index, key)).flatten();
        let key = wrapped.or(headings.of(index)).unwrap_or(decode(key, key_escaped, &mut decoded_key));
        close_lists(&mut lists, index);
        let leaf = match within {
            None => Leaf {
                text,
                key,
                kind,
                node: index,
                list: lists.last().map(|(list, _)| *list),
                escaped: None,
                packing: Packing::Loose,
            },
            Some(outer) => {
                let list = if lists.is_empty() { outer.list } else { Some(outer.node) };
                Leaf {
                    text,
                    key,
                    kind,
                    node: outer.node,
                    list,
                    escaped: token.escaped.then_some(raw),
                    packing: outer.packing,
                }
            }
        };
        walk_text(leaf, depth, visitor, &mut edits);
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
    None
}

#[inline(always)]
fn close_lists(lists: &mut SmallVec<[(usize, usize); 8]>, node: usize) {
    while lists.last().is_some_and(|(_, end)| *end <= node) {
        lists.pop();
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

/// Visits a text, or what is in it if it is JSON, base64 or a mail. `edits` must be empty.
#[inline(always)]
pub fn walk_text(leaf: Leaf<'_>, depth: Depth, visitor: &mut dyn Visitor, edits: &mut Vec<Edit>) {
    match leaf.text.trim_ascii() {
        _ if !depth.may_nest() => visitor.leaf(leaf, edits),
        [b'{', .., b'}'] | [b'[', .., b']'] | [0xef, 0xbb, 0xbf, b'{' | b'[', .., b'}' | b']'] => {
            walk_wrapped(leaf, depth, visitor, edits)
        }
        _ if leaf.kind != LeafKind::Value => visitor.leaf(leaf, edits),
        [b'A'..=b'Z' | b'a'..=b'z', ..] if mail::is_mail(leaf.text) => mail::walk(leaf, depth, visitor, edits),
        _ if base64::may_be(leaf.text) => base64::walk(leaf, depth, visitor, edits),
        _ => walk_plain(leaf, depth, visitor, edits),
    }
}

/// A text that is not wholly an encoding of something else.
#[inline(always)]
pub fn walk_plain(leaf: Leaf<'_>, depth: Depth, visitor: &mut dyn Visitor, edits: &mut Vec<Edit>) {
    visitor.leaf(leaf, edits);
    embedded::walk(leaf, depth, visitor);
}

#[inline(never)]
fn walk_wrapped(leaf: Leaf<'_>, depth: Depth, visitor: &mut dyn Visitor, edits: &mut Vec<Edit>) {
    if visitor.has_room(depth.held + Document::most_bytes_of(leaf.text)) {
        match Document::parse(leaf.text, MAX_WRAPPED_DEPTH) {
            Ok(document) => walk_parsed(leaf, &document, depth, visitor, edits),
            Err(_) => walk_lines(leaf, false, depth, visitor, edits),
        }
    }
}

fn walk_parsed(
    leaf: Leaf<'_>,
    document: &Document<'_>,
    depth: Depth,
    visitor: &mut dyn Visitor,
    edits: &mut Vec<Edit>,
) {
    visitor.leaf(Leaf { kind: LeafKind::WholeJson, ..leaf }, edits);
    walk_document(
        document,
        Some(leaf),
        0..document.nodes.len(),
        0,
        depth.nested().holding(document.bytes()),
        visitor,
        edits,
    );
    keep_keys_distinct(document, edits);
}

/// Visits the leading lines that are JSON each, and the rest as one text, with its escapes decoded if it `is_escaped`.
pub fn walk_lines(leaf: Leaf<'_>, is_escaped: bool, depth: Depth, visitor: &mut dyn Visitor, out: &mut Vec<Edit>) {
    let (mut start, mut edits) = (0, Vec::new());
    for line in leaf.text.split_inclusive(|&byte| byte == b'\n').filter(|line| line.len() < leaf.text.len()) {
        if !line.trim_ascii().is_empty() {
            let is_held = visitor.has_room(depth.held + Document::most_bytes_of(line));
            let Some(document) = is_held.then(|| Document::parse(line, MAX_WRAPPED_DEPTH).ok()).flatten() else {
                break;
            };
            walk_parsed(
                Leaf { text: line, list: Some(leaf.node), escaped: None, ..leaf },
                &document,
                depth,
                visitor,
                &mut edits,
            );
            out.extend(edits.drain(..).map(|edit| edit.moved(start)));
        }
        start += line.len();
    }
    let (raw, mut decoded) = (&leaf.text[start..], Vec::new());
    let escaped = is_escaped && raw.contains(&b'\\');
    if escaped && !visitor.has_room(depth.held + raw.len()) {
        return;
    }
    let text = decode(raw, escaped, &mut decoded);
    visitor.leaf(Leaf { text, escaped: leaf.escaped.filter(|_| start == 0), ..leaf }, &mut edits);
    match is_escaped {
        true => lift(raw, start, &mut edits, out),
        false => out.extend(edits.into_iter().map(|edit| edit.moved(start))),
    }
}

/// Has `walk` visit the `content` that a text encodes. If that is edited, one edit replaces the whole text.
pub fn recode(
    leaf: Leaf<'_>,
    content: &[u8],
    depth: Depth,
    visitor: &mut dyn Visitor,
    out: &mut Vec<Edit>,
    walk: impl FnOnce(Leaf<'_>, Depth, &mut dyn Visitor, &mut Vec<Edit>),
    encode: impl FnOnce(&[u8]) -> Vec<u8>,
) {
    let (depth, mut edits) = (depth.nested().holding(content.len()), Vec::new());
    walk(Leaf { text: content, escaped: None, ..leaf }, depth, visitor, &mut edits);
    let Some(&Edit { rank, guard, .. }) = edits.iter().max_by_key(|edit| (edit.guard.is_some(), edit.rank)) else {
        return;
    };
    // The edited content, its new encoding, and that once more with escapes.
    if visitor.has_room(depth.held + 3 * leaf.text.len()) {
        out.push(Edit {
            start: 0,
            end: leaf.text.len(),
            text: encode(&splice(content, &mut edits)).into(),
            rank,
            guard,
        });
    }
}

/// Moves edits of a decoded string to the source, in which its escaped form `raw` starts at `base`.
pub fn lift(raw: &[u8], base: usize, edits: &mut Vec<Edit>, out: &mut Vec<Edit>) {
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

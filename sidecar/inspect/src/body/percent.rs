//! The texts of a URL or a form, with percent escapes decoded.

use std::{borrow::Cow, ops::Range};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};

use super::strings::{Depth, walk_text};
use super::{Leaf, LeafKind, Visitor};
use crate::edit::{Edit, settle};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');

pub fn walk_target(source: &[u8], visitor: &mut dyn Visitor, out: &mut Vec<Edit>) {
    let query = memchr::memchr(b'?', source);
    visit(source, 0..query.unwrap_or(source.len()), b"", LeafKind::Value, visitor, out);
    if let Some(query) = query {
        walk(source, query + 1, visitor, out);
    }
}

/// Visits the `key=value` pairs from `start` on.
pub fn walk(source: &[u8], mut start: usize, visitor: &mut dyn Visitor, out: &mut Vec<Edit>) {
    for pair in source[start..].split(|&byte| byte == b'&') {
        let end = start + pair.len();
        match memchr::memchr(b'=', pair) {
            Some(equals) => {
                visit(source, start..start + equals, b"", LeafKind::Key, visitor, out);
                visit(source, start + equals + 1..end, &pair[..equals], LeafKind::Value, visitor, out);
            }
            None => visit(source, start..end, b"", LeafKind::Value, visitor, out),
        }
        start = end + 1;
    }
    visit(source, 0..source.len(), b"", LeafKind::WholeForm, visitor, out);
}

fn visit(
    source: &[u8],
    span: Range<usize>,
    key: &[u8],
    kind: LeafKind,
    visitor: &mut dyn Visitor,
    out: &mut Vec<Edit>,
) {
    let raw = &source[span.clone()];
    let (has_percent, has_plus) = (raw.contains(&b'%'), raw.contains(&b'+'));
    let depth = Depth::TOP.holding(raw.len() * (usize::from(has_percent) + usize::from(has_plus)));
    if !visitor.has_room(depth.held) {
        return;
    }
    let mut judge = |encoded: &[u8]| {
        let text = if has_percent { percent_decode(encoded).into() } else { Cow::Borrowed(encoded) };
        let mut edits = Vec::new();
        walk_text(Leaf::new(&text, key, kind), depth, visitor, &mut edits);
        edits
    };
    let mut edits = judge(raw);
    // A plus sign is a space to most servers and itself to some, so both readings are judged.
    if has_plus {
        edits.append(&mut judge(&raw.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect::<Vec<_>>()));
    }
    settle(&mut edits);
    let (mut raw_at, mut decoded_at) = (0, 0);
    let mut raw_offset = |decoded: usize| {
        while decoded_at < decoded {
            let escaped = matches!(&raw[raw_at..], [b'%', a, b, ..] if a.is_ascii_hexdigit() && b.is_ascii_hexdigit());
            raw_at += if escaped { 3 } else { 1 };
            decoded_at += 1;
        }
        span.start + raw_at
    };
    out.extend(edits.into_iter().map(|edit| Edit {
        start: raw_offset(edit.start),
        end: raw_offset(edit.end),
        text: percent_encode(&edit.text, RESERVED).flat_map(str::bytes).collect(),
        ..edit
    }));
}

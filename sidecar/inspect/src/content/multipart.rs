//! The parts of a multipart body, so that a text field can be rewritten beside a file that can't.

use memchr::memmem;

use super::strings::{Depth, walk_text};
use super::{Leaf, LeafKind, Visitor, sniff::is_binary};
use crate::edit::Edit;

/// Every byte is visited, the boundaries included, so a body that breaks the format hides nothing.
pub fn walk(source: &[u8], boundary: &[u8], visitor: &mut impl Visitor, out: &mut Vec<Edit>) {
    let delimiter = [b"\r\n--", boundary].concat();
    let mut start = 0;
    for end in memmem::find_iter(source, &delimiter).chain([source.len()]) {
        let part = &source[start..end];
        let (head, body) = part.split_at(memmem::find(part, b"\r\n\r\n").map_or(part.len(), |at| at + 4));
        let name = memmem::find(head, b" name=\"").and_then(|at| head[at + 7..].split(|&byte| byte == b'"').next());
        for (text, key, base) in [(head, &[][..], start), (body, name.unwrap_or_default(), start + head.len())] {
            let mut edits = Vec::new();
            if is_binary(text) {
                visitor.leaf(Leaf { text, key, kind: LeafKind::Binary, node: 0 }, &mut edits);
            } else {
                walk_text(Leaf { text, key, kind: LeafKind::Value, node: 0 }, Depth::TOP, visitor, &mut edits);
            }
            out.extend(edits.into_iter().map(|edit| Edit { start: base + edit.start, end: base + edit.end, ..edit }));
        }
        start = end;
    }
}

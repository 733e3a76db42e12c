//! The parts of a multipart body or a mail, each in its own transfer encoding and charset.
//!
//! Every byte is visited, the boundaries included, so a body that breaks the format hides nothing.

use std::ops::Range;

use memchr::memmem;

use super::base64::Base64;
use super::sniff::Media;
use super::strings::{Depth, recode};
use super::{Leaf, Visitor, file, mail, quoted_printable};
use crate::edit::{Edit, settle};

/// A head's fields, each with the range of its value, folded lines included. Ends at a line that is none.
pub fn fields(head: &[u8]) -> impl Iterator<Item = (&[u8], Range<usize>)> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.".contains(byte);
        let colon = start + head.get(start..)?.iter().take(80).position(|byte| !in_name(byte))?;
        let name = Some(&head[start..colon]).filter(|name| head[colon] == b':' && !name.is_empty())?;
        let ends = memchr::memchr_iter(b'\n', &head[colon..]).map(|at| colon + at + 1);
        start = ends.into_iter().find(|&next| !matches!(head.get(next), Some(b' ' | b'\t'))).unwrap_or(head.len());
        Some((name, colon + 1..head[..start].trim_ascii_end().len().max(colon + 1)))
    })
}

pub fn field(head: &[u8], name: &str) -> Option<Range<usize>> {
    fields(head).find(|(own, _)| own.eq_ignore_ascii_case(name.as_bytes())).map(|(_, value)| value)
}

/// Where an entity's content begins.
fn end_of_head(entity: &[u8]) -> usize {
    let mut end = 0;
    for line in entity.split_inclusive(|&byte| byte == b'\n') {
        end += line.len();
        if matches!(line, b"\n" | b"\r\n") {
            break;
        }
    }
    end
}

/// Each part, without the boundary lines around it.
fn parts(source: &[u8], boundary: &[u8]) -> Vec<Range<usize>> {
    let (delimiter, mut parts, mut start) = ([b"--", boundary].concat(), Vec::new(), None);
    for at in memmem::find_iter(source, &delimiter).filter(|&at| at == 0 || source[at - 1] == b'\n') {
        let end = at.saturating_sub(if source[..at].ends_with(b"\r\n") { 2 } else { 1 });
        parts.extend(start.filter(|start| *start < end).map(|start| start..end));
        start = Some(memchr::memchr(b'\n', &source[at..]).map_or(source.len(), |length| at + length + 1));
    }
    parts.extend(start.filter(|start| *start < source.len()).map(|start| start..source.len()));
    parts
}

/// The content of a form's longest part.
pub fn longest_content(source: &[u8], boundary: &[u8]) -> Option<Range<usize>> {
    let contents =
        parts(source, boundary).into_iter().map(|part| part.start + end_of_head(&source[part.clone()])..part.end);
    contents.max_by_key(Range::len)
}

/// Visits the pieces of a text with `walk`, and moves the edits to where each piece stands.
pub fn within(leaf: Leaf<'_>, range: Range<usize>, out: &mut Vec<Edit>, walk: impl FnOnce(Leaf<'_>, &mut Vec<Edit>)) {
    let mut edits = Vec::new();
    walk(Leaf { text: &leaf.text[range.clone()], escaped: None, ..leaf }, &mut edits);
    out.extend(edits.into_iter().map(|edit| edit.moved(range.start)));
}

pub fn walk_parts(leaf: Leaf<'_>, boundary: &[u8], depth: Depth, visitor: &mut dyn Visitor, out: &mut Vec<Edit>) {
    let (parts, mut start) = (parts(leaf.text, boundary), 0);
    for part in parts.into_iter().chain(std::iter::once(leaf.text.len()..leaf.text.len())) {
        within(leaf, start..part.start, out, |between, edits| match file::FileKind::of(between.text) {
            file::FileKind::Text => visitor.leaf(between, edits),
            _ => file::walk(between, None, depth, visitor, edits),
        });
        start = part.end;
        within(leaf, part, out, |part, edits| walk_entity(part, true, depth, visitor, edits));
    }
}

/// A head and its content.
pub fn walk_entity(leaf: Leaf<'_>, is_part: bool, depth: Depth, visitor: &mut dyn Visitor, out: &mut Vec<Edit>) {
    let (head, depth) = (&leaf.text[..end_of_head(leaf.text)], depth.nested());
    let value = |name| field(head, name).map_or(&[][..], |value| head[value].trim_ascii());
    let media = Media::named(
        &value("content-type").iter().copied().filter(|byte| !b"\r\n\t".contains(byte)).collect::<Vec<_>>(),
    );
    let (encoding, disposition) =
        (value("content-transfer-encoding").to_ascii_lowercase(), value("content-disposition"));
    let key =
        memmem::find(disposition, b" name=\"").and_then(|at| disposition[at + 7..].split(|&byte| byte == b'"').next());
    let walk_content = |content: Leaf<'_>, depth: Depth, visitor: &mut dyn Visitor, edits: &mut Vec<Edit>| match &media
    {
        Media::Multipart { boundary } if depth.may_nest() => walk_parts(content, boundary, depth, visitor, edits),
        media => file::walk(content, media.charset(), depth, visitor, edits),
    };
    let mut edits = Vec::new();
    within(Leaf { key: key.unwrap_or_default(), ..leaf }, head.len()..leaf.text.len(), &mut edits, |content, edits| {
        if !encoding.is_empty() && !visitor.has_room(depth.held + content.text.len()) {
            return;
        }
        let base64 = Base64::of(content.text);
        if encoding == b"quoted-printable" {
            let text = quoted_printable::decode(content.text);
            walk_content(Leaf { text: &text, ..content }, depth.holding(text.len()), visitor, edits);
            quoted_printable::lift(content.text, edits);
        } else if let Some(bytes) = (encoding == b"base64" && visitor.opens_files()).then(|| base64.decode()).flatten()
        {
            recode(content, &bytes, depth, visitor, edits, walk_content, |bytes| base64.encode(bytes, false));
        } else {
            walk_content(content, depth, visitor, edits);
        }
    });
    within(Leaf { key: b"", ..leaf }, 0..head.len(), out, |head, edits| mail::walk_head(head, depth, visitor, edits));
    if let Some(length) = field(head, "content-length").filter(|_| is_part && !edits.is_empty()) {
        settle(&mut edits);
        let new = edits
            .iter()
            .fold(leaf.text.len() - head.len(), |length, edit| length + edit.text.len() - (edit.end - edit.start));
        out.push(Edit::structural(length, format!(" {new}").as_bytes()));
    }
    out.append(&mut edits);
}

//! What a mail has beyond the parts of MIME: a head with addresses and encoded words, and its neighbours in an mbox.

use memchr::memmem;

use super::mime::{field, fields, walk_entity, within};
use super::strings::{Depth, recode};
use super::{Leaf, Visitor, encoded_words, labels};
use crate::edit::Edit;

/// Two fields, of which one says that it is a mail.
const MIN_HEAD: usize = 20;
const MAX_HEAD: usize = 64 * 1024;
/// How the names of the fields end that hold addresses, or ids in the same form.
const ADDRESS_FIELDS: [&str; 7] = ["from", "to", "cc", "sender", "return-path", "message-id", "references"];

/// The length of the line that opens a message in an mbox, if the text begins with one.
#[inline(always)]
fn separator(text: &[u8]) -> Option<usize> {
    let length = text.starts_with(b"From ").then(|| memchr::memchr(b'\n', text))?? + 1;
    fields(&text[length..]).next().map(|_| length)
}

/// Whether it is a mail or an mbox. A mail that is quoted in prose has neither an id nor any encoding.
#[inline(always)]
pub fn is_mail(text: &[u8]) -> bool {
    if text.len() < MIN_HEAD {
        return false;
    }
    let start = &text[..text.len().min(MAX_HEAD)];
    let opening = separator(start);
    let head = &start[opening.unwrap_or(0)..];
    let has = |name: &str| field(head, name).is_some();
    let has_encoded_words = || fields(head).any(|(_, value)| encoded_words::runs(&head[value]).next().is_some());
    fields(head).nth(1).is_some()
        && (opening.is_some()
            || has("mime-version")
            || has("content-transfer-encoding")
            || (has("from") && (has("message-id") || has_encoded_words())))
}

pub fn walk(leaf: Leaf<'_>, depth: Depth, visitor: &mut dyn Visitor, out: &mut Vec<Edit>) {
    let text = leaf.text;
    if separator(text).is_none() {
        return walk_entity(leaf, false, depth, visitor, out);
    }
    let later = memmem::find_iter(text, b"\nFrom ").map(|at| at + 1).filter(|&at| separator(&text[at..]).is_some());
    let mut start = 0;
    for end in later.chain([text.len()]) {
        let head = start + separator(&text[start..end]).unwrap_or(0);
        within(leaf, start..head, out, |line, edits| visitor.leaf(line, edits));
        within(leaf, head..end, out, |message, edits| walk_entity(message, false, depth, visitor, edits));
        start = end;
    }
}

/// The head of a mail or of a part. `out` must be empty.
pub(super) fn walk_head(leaf: Leaf<'_>, depth: Depth, visitor: &mut dyn Visitor, out: &mut Vec<Edit>) {
    let (head, mut start) = (leaf.text, 0);
    let line_end = if head.ends_with(b"\r\n") { "\r\n" } else { "\n" };
    for run in encoded_words::runs(head) {
        // The bytes, and what they become in UTF-8.
        if !visitor.has_room(depth.held + 4 * run.span.len()) {
            return;
        }
        within(leaf, start..run.span.start, out, |plain, edits| visitor.leaf(plain, edits));
        within(leaf, run.span.clone(), out, |words, edits| {
            let inner = |text: Leaf<'_>, _, visitor: &mut dyn Visitor, edits: &mut _| visitor.leaf(text, edits);
            let encode = |text: &[u8]| encoded_words::encode(text, line_end);
            recode(words, run.text().as_bytes(), depth, visitor, edits, inner, encode);
            // A secret may be the very digits.
            if edits.is_empty() {
                visitor.leaf(words, edits);
            }
        });
        start = run.span.end;
    }
    within(leaf, start..head.len(), out, |plain, edits| visitor.leaf(plain, edits));
    if !out.is_empty() {
        let has_addresses =
            |name: &[u8]| ADDRESS_FIELDS.iter().any(|end| name.to_ascii_lowercase().ends_with(end.as_bytes()));
        labels::quote_in_addresses(
            head,
            fields(head).filter(|(name, _)| has_addresses(name)).map(|(_, value)| value),
            out,
        );
    }
}

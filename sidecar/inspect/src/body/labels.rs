//! A label such as `<EMAIL_ADDRESS>`, in the formats in which angle brackets mean something.

use std::ops::Range;

use crate::edit::{Edit, Rank, settle};
use crate::json::BOM;

/// No mail can be delivered there.
const NO_DOMAIN: &[u8] = b"@redacted.invalid";

/// Whether it is XML or HTML.
pub fn is_markup(text: &[u8]) -> bool {
    let text = text.strip_prefix(BOM).unwrap_or(text).trim_ascii();
    matches!(text, [b'<', b'?' | b'!' | b'_' | b'A'..=b'Z' | b'a'..=b'z', .., b'>'])
}

/// None if the edit writes no label. A restored value goes back as it stood, and so is none.
fn label_of(edit: &Edit) -> Option<&str> {
    let is_word = |word: &[u8]| word.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_');
    let is_label = matches!(&edit.text[..], [b'<', word @ .., b'>'] if is_word(word));
    str::from_utf8(&edit.text).ok().filter(|_| is_label && matches!(edit.rank, Rank::Mask | Rank::Custom))
}

pub fn escaped(label: &str) -> String {
    quick_xml::escape::escape(label).into()
}

pub fn escape_in_markup(edits: &mut [Edit]) {
    for edit in edits {
        if let Some(label) = label_of(edit).map(escaped) {
            edit.text = label.as_bytes().into();
        }
    }
}

/// Quotes the labels in these `fields` of a mail's head, and gives a domain to one that stands for an address.
pub fn quote_in_addresses(head: &[u8], fields: impl Iterator<Item = Range<usize>>, edits: &mut Vec<Edit>) {
    settle(edits);
    for field in fields {
        let (first, mut from, mut is_quoted) =
            (edits.partition_point(|edit| edit.start < field.start), field.start, false);
        for edit in edits[first..].iter_mut().take_while(|edit| edit.end <= field.end) {
            is_quoted ^= memchr::memchr_iter(b'"', &head[from..edit.start]).count() % 2 == 1;
            from = edit.end;
            if !is_quoted && label_of(edit).is_some() {
                let domain = if head[edit.start..edit.end].contains(&b'@') { NO_DOMAIN } else { b"" };
                edit.text = [b"\"", &edit.text[..], b"\"", domain].concat().into();
            }
        }
    }
}

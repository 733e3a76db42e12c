//! Edits that change a document's structure and keep it well-formed.

use std::ops::Range;

use super::{Value, quoted};
use crate::edit::Edit;

/// Puts JSON text in a value's place, if the value exists.
pub fn replace(value: Value<'_>, json: impl AsRef<[u8]>, edits: &mut Vec<Edit>) {
    if value.exists() {
        edits.push(Edit::structural(value.span(), json.as_ref()));
    }
}

/// Replaces or adds a member. At least one other member must stay if it is added to an object that has any.
pub fn set_member(object: Value<'_>, name: &str, json: &str, edits: &mut Vec<Edit>) {
    let existing = object.get(name);
    if existing.exists() {
        replace(existing, json, edits);
    } else if object.is_object() {
        let comma = if object.members().next().is_some() { "," } else { "" };
        let end = object.span().end - 1;
        edits.push(Edit::structural(end..end, format!("{comma}{}:{json}", quoted(name)).as_bytes()));
    }
}

/// Removes the chosen elements, and tells how many stay.
pub fn remove_elements<'a>(
    array: Value<'a>,
    mut chosen: impl FnMut(Value<'a>) -> bool,
    edits: &mut Vec<Edit>,
) -> usize {
    remove(array.elements().map(|element| (element.span(), chosen(element))), edits)
}

/// Removes the named members, and tells how many stay.
pub fn remove_members(object: Value<'_>, names: &[&str], edits: &mut Vec<Edit>) -> usize {
    let items = object.members();
    remove(items.map(|(key, value)| (key.span().start..value.span().end, names.iter().any(|name| key.is(name)))), edits)
}

/// An item goes with the comma before it; the first that stays loses its own if all before it went.
fn remove(items: impl Iterator<Item = (Range<usize>, bool)>, edits: &mut Vec<Edit>) -> usize {
    let (mut kept, mut previous_end) = (0, None);
    for (span, chosen) in items {
        if chosen {
            edits.push(Edit::structural(previous_end.unwrap_or(span.start)..span.end, b""));
        } else {
            if let (0, Some(end)) = (kept, previous_end) {
                edits.push(Edit::structural(end..span.start, b""));
            }
            kept += 1;
        }
        previous_end = Some(span.end);
    }
    kept
}

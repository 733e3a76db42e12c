//! Edits that change a document's structure and keep it well-formed.

use foldhash::{HashMap, HashSet};

use super::{Document, Kind, NodeId, Value, quoted};
use crate::edit::{Edit, settle, splice};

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

/// Removes the named members, and tells how many stay.
pub fn remove_members(object: Value<'_>, names: &[&str], edits: &mut Vec<Edit>) -> usize {
    let is_named = |value: Value<'_>| names.iter().any(|name| value.at(NodeId(value.index - 1)).is(name));
    if object.is_object() { remove_items(object, is_named, edits) } else { 0 }
}

/// Removes the chosen elements of an array or members of an object, and tells how many stay. An item goes with the comma
/// before it; the first that stays loses its own if all before it went.
pub fn remove_items<'a>(
    container: Value<'a>,
    mut chosen: impl FnMut(Value<'a>) -> bool,
    edits: &mut Vec<Edit>,
) -> usize {
    let members = container.members().map(|(key, value)| (key.span().start..value.span().end, value));
    let (mut kept, mut previous_end) = (0, None);
    for (span, item) in members.chain(container.elements().map(|element| (element.span(), element))) {
        if chosen(item) {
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

/// Numbers the keys of one object that the edits would make the same, as when two addresses get one label.
pub fn keep_keys_distinct(document: &Document<'_>, edits: &mut Vec<Edit>) {
    let key_of = |edit: &Edit| {
        let index = document.nodes.partition_point(|node| (node.start as usize) < edit.start).checked_sub(1)?;
        (document.nodes[index].kind == Kind::Key && edit.end < document.nodes[index].end as usize).then_some(index)
    };
    if !edits.iter().any(|edit| key_of(edit).is_some()) {
        return;
    }
    settle(edits);
    let mut by_key = HashMap::<_, Vec<_>>::default();
    for (index, edit) in edits.iter().filter_map(|edit| Some((key_of(edit)?, edit))) {
        let start = document.nodes[index].start as usize;
        by_key.entry(index).or_default().push(Edit {
            start: edit.start - start,
            end: edit.end - start,
            ..edit.clone()
        });
    }
    for object in (0..document.nodes.len()).map(|index| document.value(index)) {
        let keys = || object.members().map(|(key, _)| key);
        if !keys().any(|key| by_key.contains_key(&key.index)) {
            continue;
        }
        let kept: HashSet<_> = keys().filter(|key| !by_key.contains_key(&key.index)).map(Value::raw).collect();
        let mut counts = HashMap::default();
        for (key, mut own) in keys().filter_map(|key| Some((key, by_key.remove(&key.index)?))) {
            let text = splice(key.raw(), &mut own);
            let is_taken = usize::from(kept.contains(&text[..]));
            let count = *counts.entry(text).and_modify(|count| *count += 1).or_insert(1 + is_taken);
            let end = key.span().end - 1;
            edits.extend((count > 1).then(|| Edit::structural(end..end, format!("#{count}").as_bytes())));
        }
    }
}

//! One spelling for each JSON value, so that digests don't depend on key order, spacing or escapes.

use super::{Document, Kind, Value, escape_into};

/// Deeper values are taken as they are written, which bounds the stack.
const MAX_DEPTH: usize = 128;

/// Appends the value with sorted keys, no spaces and the fewest escapes.
pub fn canonical(value: Value<'_>, out: &mut Vec<u8>) {
    spell(value, MAX_DEPTH, out);
}

fn spell(value: Value<'_>, depth: usize, out: &mut Vec<u8>) {
    match value.kind() {
        Some(Kind::Object | Kind::Array) if depth == 0 => out.extend_from_slice(value.raw()),
        Some(Kind::Object) => {
            let mut members: Vec<_> = value.members().map(|(key, value)| (key.bytes(), key, value)).collect();
            members.sort_by(|a, b| a.0.cmp(&b.0));
            out.push(b'{');
            for (at, (_, key, value)) in members.into_iter().enumerate() {
                out.extend((at > 0).then_some(b','));
                spell(key, depth - 1, out);
                out.push(b':');
                spell(value, depth - 1, out);
            }
            out.push(b'}');
        }
        Some(Kind::Array) => {
            out.push(b'[');
            for (at, element) in value.elements().enumerate() {
                out.extend((at > 0).then_some(b','));
                spell(element, depth - 1, out);
            }
            out.push(b']');
        }
        Some(Kind::Key | Kind::String) => {
            out.push(b'"');
            escape_into(&value.bytes().unwrap_or_default(), out);
            out.push(b'"');
        }
        // Python writes `1.0` where JavaScript writes `1`.
        Some(Kind::Number) => out.extend_from_slice(value.raw().strip_suffix(b".0").unwrap_or(value.raw())),
        Some(Kind::Literal) => out.extend_from_slice(value.raw()),
        None => out.extend_from_slice(b"{}"),
    }
}

/// Whether any object has the same key twice. Parsers disagree on which one counts.
pub fn has_duplicate_keys(document: &Document<'_>) -> bool {
    let mut keys = Vec::new();
    (0..document.nodes.len()).filter(|&index| document.nodes[index].kind == Kind::Object).any(|index| {
        keys.clear();
        keys.extend(document.value(index).members().filter_map(|(key, _)| key.bytes()));
        keys.sort_unstable_by(|a, b| a.len().cmp(&b.len()).then_with(|| a.cmp(b)));
        keys.windows(2).any(|pair| pair[0] == pair[1])
    })
}

//! Embedding inputs that come as cl100k token ids, as LangChain sends them.

use crate::edit::Edit;
use crate::json::{Kind, Value, quoted, replace};

static TEXT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/cl100k.text"));
static OFFSETS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/cl100k.offsets"));

fn token(id: Value<'_>) -> Option<&'static [u8]> {
    let offset = |at: usize| Some(u32::from_le_bytes(*OFFSETS.as_chunks().0.get(at)?) as usize);
    let id = usize::try_from(id.number()?).ok()?;
    TEXT.get(offset(id)?..offset(id + 1)?)
}

fn is_ids(list: Value<'_>) -> bool {
    list.elements().next().is_some_and(|first| first.kind() == Some(Kind::Number))
}

fn lists(value: Value<'_>) -> impl Iterator<Item = Value<'_>> {
    value.elements().chain([value]).filter(|list| is_ids(*list))
}

/// The edits that turn each list of ids into its text, in a request or in the lines of a batch. None if some ids are of
/// a vocabulary that we don't know.
pub fn spell_out(root: Value<'_>) -> Option<Vec<Edit>> {
    let (requests, mut edits) = (|| root.each().map(|line| line.get("body").or(line)), Vec::new());
    for list in requests().flat_map(|request| lists(request.get("input"))) {
        let text = list.elements().map(token).collect::<Option<Vec<_>>>()?.concat();
        replace(list, quoted(&String::from_utf8_lossy(&text)), &mut edits);
    }
    // A completion's are in its own model's vocabulary.
    requests().all(|request| lists(request.get("prompt")).next().is_none()).then_some(edits)
}

//! Which conversation a request belongs to, and the turns that a provider keeps between requests.

use smallvec::SmallVec;

use super::shape::{Role, Shape, Wrap};
use crate::edit::Edit;
use crate::json::{Document, NodeId, Value};
use crate::rules::login::Namer;
use crate::scope::Scope;

/// What a message says of the conversation around it.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// The name of the stored turn that a request goes on from.
    pub previous: NodeId,
    /// The names under which the provider stores this turn.
    pub names: SmallVec<[NodeId; 2]>,
    /// The provider may keep the turn, under a name that only its reply gives.
    pub may_be_stored: bool,
    /// One socket may carry several conversations, and this request says which it goes on from.
    pub stands_alone: bool,
}

/// Begins the turn that a prompt is, before its guards run.
pub fn open_conversation(scope: &mut Scope, document: &Document<'_>, shape: &Shape) {
    let root = document.root();
    if shape.history.stands_alone {
        scope.conversation = scope.conversation.successor();
    }
    (scope.conversation.is_open, scope.conversation.may_be_stored) = (true, shape.history.may_be_stored);
    if let Some(name) = root.at(shape.history.previous).bytes() {
        scope.resume(&name);
    }
    let first = shape.parts.iter().find(|part| part.role == Role::User).map(|part| document.value(part.nodes.start));
    if let Some(first) = first.filter(|_| scope.conversation.id.is_none()) {
        // Many conversations begin alike, so what names the user or the session counts too.
        let stored = root.at(shape.history.names.first().copied().unwrap_or_default());
        let session = [root.get("prompt_cache_key"), root.get("metadata").get("user_id"), root.get("user"), stored];
        let fields = session.into_iter().chain([first.get("text").or(first)]).map(Value::raw);
        scope.conversation.id = Some(scope.engine.placeholders.digest(fields));
    }
    scope.log.describe(|report| report.conversation = scope.conversation.id);
    scope.notice_stand_ins(document.source());
    note_named_sites(scope, document.source(), shape);
}

/// Goes through what is new in a prompt in the order in which it was said, the system prompt first.
fn note_named_sites(scope: &Scope, source: &[u8], shape: &Shape) {
    let is_all_new = !scope.has_had("named sites") || shape.newest.is_none();
    if is_all_new {
        let ends = [0].into_iter().chain(shape.parts.iter().map(|part| part.span.end));
        for (start, end) in ends.zip(shape.parts.iter().map(|part| part.span.start).chain([source.len()])) {
            scope.engine.note_named_sites(source.get(start..end).unwrap_or_default(), Namer::Trusted);
        }
    }
    for part in shape.parts.iter().filter(|part| is_all_new || !shape.is_resent(part.nodes.start)) {
        match part.role {
            Role::User => scope.engine.note_named_sites(&source[part.span.clone()], Namer::Trusted),
            Role::Result | Role::PastCall => {
                scope.engine.note_named_sites(&source[part.span.clone()], Namer::Untrusted)
            }
            _ => {}
        }
    }
}

/// Keeps the conversation's values under each name that a request, a reply or an event gives the turn.
pub fn remember(scope: &mut Scope, root: Value<'_>, shape: &Shape) {
    for name in shape.history.names.iter().filter_map(|name| root.at(*name).bytes()) {
        if scope.conversation.may_be_stored {
            scope.remember_turn(&name);
        }
        scope.request.turn = name.into();
    }
}

/// The outputs that a provider waits for, by the id of each one's call.
pub type Owed = std::collections::BTreeMap<String, String>;

/// A provider that stores a turn under `name` still waits for the outputs of the calls that the agent never saw.
pub fn owe_outputs(scope: &Scope, name: &[u8], outputs: impl Iterator<Item = (String, String)>) {
    let (key, store) = (scope.engine.memory.key((&scope.target, name)), &mut scope.engine.memory.owed_outputs.lock());
    let mut owed = store.remove(&key).unwrap_or_default();
    owed.extend(outputs.filter(|_| !name.is_empty()));
    let weight: usize = owed.iter().map(|(id, output)| id.len() + output.len()).sum();
    if weight > 0 {
        store.insert(key, owed, weight);
    }
}

/// Puts them at the start of the `input` that goes on from that turn, and gives their key. `said` makes an item of a text.
pub fn supply_outputs(
    scope: &Scope,
    name: Value<'_>,
    input: Value<'_>,
    said: Wrap,
    edits: &mut Vec<Edit>,
) -> Option<u64> {
    let key = scope.engine.memory.key((&scope.target, &*name.bytes()?));
    let outputs = scope.engine.memory.owed_outputs.lock().get(&key)?.values().cloned().collect::<Vec<_>>().join(",");
    let mut insert = |at, text: &str| edits.push(Edit::structural(at..at, text.as_bytes()));
    if input.is_array() {
        insert(input.span().start + 1, &(outputs + if input.nodes().len() > 1 { "," } else { "" }));
    } else if input.is_string() {
        insert(input.span().start, &format!("[{outputs},{}", said.0));
        insert(input.span().end, &format!("{}]", said.1));
    }
    Some(key)
}

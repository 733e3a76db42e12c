//! The messages of a prompt, and which of them need no scan, since an agent sends its whole history on each turn.
//!
//! A message is an object or a long string at the request's root, or in a list there: a turn, a tool's definition, the
//! system prompt. One in which no guard found anything is known again by its raw bytes, and is not even decoded. Any
//! other is walked on each turn, with the findings of its long texts recalled, so its edits and records are made afresh.

use std::hash::{Hash, Hasher};
use std::ops::Range;

use parking_lot::Mutex;

use super::tag::Tag;
use crate::body::Body;
use crate::edit::Edit;
use crate::json::Value;
use crate::protocol::shape::{Form, Part, Role, Shape};
use crate::scope::Scope;
use crate::state::recent::Recent;

/// Those of one prompt past this many are scanned on each turn.
const MAX_MESSAGES: usize = 8192;
const MIN_STRING: usize = 512;

/// What is known of a message in which no guard found anything.
#[derive(Clone, Copy, Default)]
pub struct Clean {
    pub has_unread: bool,
    /// Names the last set of echoes that it had none of.
    pub lacks_echoes: Option<u64>,
}

/// It belongs to one engine, so a change of policy or secrets forgets everything.
pub struct HistoryCache {
    messages: Mutex<Recent<Tag, Clean>>,
    /// The groups of texts that an external guard has allowed, for the messages that are not clean as a whole.
    pub(super) allowed: Mutex<Recent<u64, ()>>,
}

impl Default for HistoryCache {
    fn default() -> Self {
        Self { messages: Recent::new(2 * MAX_MESSAGES).into(), allowed: Recent::new(MAX_MESSAGES).into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Unseen,
    /// It is being walked, or has been, and nothing has been found.
    Scanned,
    /// It was clean on an earlier turn.
    Recalled,
    Flagged,
}

/// A message, or what lies between two.
pub struct Section {
    pub nodes: Range<usize>,
    /// The root's key that it stands under, if it is a message.
    key: Option<usize>,
    tag: Option<Tag>,
    pub state: State,
    pub clean: Clean,
    /// The cache does not have `clean` as it is now.
    pub is_changed: bool,
}

impl Section {
    fn new(nodes: Range<usize>, key: Option<usize>) -> Self {
        Self { nodes, key, tag: None, state: State::Unseen, clean: Clean::default(), is_changed: false }
    }

    pub fn is_message(&self) -> bool {
        self.key.is_some()
    }
}

/// The sections of a prompt, which cover it. Any other body has none.
#[derive(Default)]
pub struct History {
    pub sections: Vec<Section>,
    /// What the scan of every message depends on.
    circumstances: u64,
}

impl History {
    pub fn of(scope: &Scope, body: &Body<'_>, shape: &Shape) -> Self {
        let (root, mut sections, mut end) = (body.root(), Vec::new(), 0);
        if !shape.is_prompt || shape.is_rpc || !root.is_object() {
            return Self::default();
        }
        // The first row of a table bears on all that follows it.
        let is_table = |list: Value<'_>| list.elements().next().is_some_and(Value::is_array);
        let members = root.members().filter(|(_, value)| !is_table(*value));
        let items = members.flat_map(|(key, value)| value.elements().chain([value]).map(move |item| (key.index, item)));
        for (key, message) in items.filter(|(_, item)| is_message(*item, shape)).take(MAX_MESSAGES) {
            sections.extend((end < message.index).then(|| Section::new(end..message.index, None)));
            sections.push(Section::new(message.nodes(), Some(key)));
            end = message.nodes().end;
        }
        sections.push(Section::new(end..root.nodes().end, None));
        Self { sections, circumstances: scope.engine.memory.key((scope.wire, &scope.destination, shape.is_model())) }
    }

    /// Looks a section up, unless that has been done. Gives the number of bytes that it has read for that.
    pub fn recall(&mut self, at: usize, scope: &Scope, body: &Body<'_>, shape: &Shape) -> usize {
        let (section, engine) = (&mut self.sections[at], &scope.engine);
        if section.state != State::Unseen {
            return 0;
        }
        section.state = State::Scanned;
        let (Some(key), Body::Json(document)) = (section.key, body) else { return 0 };
        let (key, raw) = (document.value(key).raw(), document.value(section.nodes.start).raw());
        // Each message in a list has the key, so a long one would be read again and again.
        if key.len() <= MIN_STRING {
            let reading = Reading { shape, nodes: &section.nodes };
            section.tag = engine.tagger.tag(raw, engine.memory.key((self.circumstances, key, reading)));
        }
        match section.tag.and_then(|tag| engine.history.messages.lock().get(&tag).copied()) {
            Some(clean) => (section.state, section.clean) = (State::Recalled, clean),
            None => section.is_changed = true,
        }
        raw.len()
    }

    /// Call it once every guard has seen the prompt.
    pub fn remember(&self, scope: &Scope) {
        for section in self.sections.iter().filter(|section| section.is_changed && section.state != State::Flagged) {
            if let Some(tag) = section.tag {
                scope.engine.history.messages.lock().insert(tag, section.clean, 1);
            }
        }
    }

    /// Leaves to be walked again only the sections that are flagged, or that these settled edits of `body` change.
    pub fn reopen(&mut self, body: &Body<'_>, edits: &[Edit]) {
        let Body::Json(document) = body else { return };
        for section in &mut self.sections {
            let is_done = section.is_message() && section.state != State::Flagged && {
                let span = document.value(section.nodes.start).span();
                edits.get(edits.partition_point(|edit| edit.end < span.start)).is_none_or(|edit| edit.start > span.end)
            };
            section.state = if is_done { State::Recalled } else { State::Scanned };
        }
    }
}

fn parts_in<'s>(shape: &'s Shape, nodes: &Range<usize>) -> impl Iterator<Item = &'s Part> {
    let first = shape.parts.partition_point(|part| part.nodes.end <= nodes.start);
    shape.parts[first..].iter().take_while(|part| part.nodes.start < nodes.end)
}

fn is_message(item: Value<'_>, shape: &Shape) -> bool {
    let nodes = item.nodes();
    // An external guard judges such a part as a whole, and a call even if it is shown no text of it.
    let stands_alone = |part: &Part| {
        let is_inside = nodes.start <= part.nodes.start && part.nodes.end <= nodes.end;
        part.role != Role::Call && (is_inside || part.role.phase().is_none())
    };
    (item.is_object() || (item.is_string() && item.raw().len() >= MIN_STRING))
        && parts_in(shape, &nodes).all(stands_alone)
}

/// What the readers have made of a message. That can depend on the rest of the request, as a result's tool does.
struct Reading<'a> {
    shape: &'a Shape,
    nodes: &'a Range<usize>,
}

impl Hash for Reading<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let Range { start, end } = *self.nodes;
        for part in parts_in(self.shape, self.nodes) {
            let nodes = [part.nodes.start, part.nodes.end].map(|node| (node.clamp(start, end) - start) as u32);
            let kind = [0, part.role as u8, u8::from(matches!(part.form, Form::Fixed(_)))];
            hasher.write(&kind);
            (nodes[0], nodes[1], &part.tool).hash(hasher);
        }
        for (kind, marked) in [(1_u8, &self.shape.opaque[..]), (2, &self.shape.files)] {
            let own = marked[marked.partition_point(|&node| node < start)..].iter().take_while(|&&node| node < end);
            own.for_each(|node| (kind, node - start).hash(hasher));
        }
    }
}

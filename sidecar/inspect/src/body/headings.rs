//! What a value is called where its own key does not say: a cell by its column, `first` by the `name` around it, and a
//! `value` by the name that it is paired with or wrapped in.

use foldhash::HashMap;
use outrider_native::{is_secrets_name, names_personal_data};
use smallvec::SmallVec;

use crate::json::{Document, Kind, Value};

const COLUMNS: [&str; 5] = ["columns", "cols", "fields", "headers", "header"];
/// How the key ends under which a pair has the name of its `value`.
const NAMES: [&str; 5] = ["name", "Name", "key", "Key", "system"];
const MAX_COLUMNS: usize = 256;
const MAX_HEADING: usize = 64;
/// How far into an object the name of its `value` is looked for.
const MAX_MEMBERS: usize = 16;

/// Follows the containers of a document in order.
#[derive(Default)]
pub struct Headings {
    names: Vec<Vec<u8>>,
    /// By node, its place among the names; for the last table or name.
    by_node: HashMap<usize, usize>,
    /// The last list that a key has called the columns.
    columns: Option<usize>,
    /// The rows of the last table, until the node after it.
    rows_end: usize,
    heading_row: Option<usize>,
    /// The containers that were open at the last one.
    open: SmallVec<[usize; 16]>,
}

impl Headings {
    #[inline]
    pub fn of(&self, node: usize) -> Option<&[u8]> {
        (!self.by_node.is_empty()).then(|| Some(&self.names[*self.by_node.get(&node)?][..])).flatten()
    }

    /// What a string under `key` is, if that key says nothing and something else names a secret or personal data.
    #[inline]
    pub fn of_wrapped<'d>(&self, document: &'d Document<'_>, node: usize, key: &[u8]) -> Option<&'d [u8]> {
        let previous = document.value(node.wrapping_sub(1));
        let is_wrapper = match key {
            // A list of arguments has a value after its option.
            _ if previous.is_string() && previous.raw().starts_with(b"\"--") => {
                let takes_it =
                    |option: &&[u8]| !option.starts_with(b"--no-") && !document.value(node).raw().starts_with(b"\"-");
                return inner(document, previous).filter(takes_it).filter(|option| is_secrets_name(option));
            }
            b"SecretString" => return Some(b"password"),
            // DynamoDB's types, MongoDB's dates, FHIR's parts, and the rows of pandas.
            b"S" | b"N" | b"$date" | b"given" | b"family" | b"line" | [b'0'..=b'9', ..] => true,
            _ => key.ends_with(b"alue"),
        };
        is_wrapper.then(|| self.name_around(document, node, key))?
    }

    fn name_around<'d>(&self, document: &'d Document<'_>, node: usize, key: &[u8]) -> Option<&'d [u8]> {
        let open = self.open.iter().rev().filter(|open| node < document.after(**open));
        let mut outer = open.map(|open| document.value(*open)).skip_while(|container| container.is_array());
        let object = outer.next()?;
        let key_of = |container: Value<'_>| {
            let key = document.value(container.index.wrapping_sub(1));
            inner(document, key).filter(|_| key.kind() == Some(Kind::Key))
        };
        let around = key_of(object).or_else(|| key_of(outer.next()?));
        let says_what = |(key, _): &(Value<'_>, Value<'_>)| {
            let is_listed = |key: &[u8]| NAMES.iter().any(|name| key.ends_with(name.as_bytes()));
            inner(document, *key).is_some_and(is_listed)
        };
        let members = object.members().take(if key.ends_with(b"alue") { MAX_MEMBERS } else { 0 });
        let paired = members.filter(says_what).filter_map(|(_, name)| inner(document, name));
        match (key, around) {
            (b"given" | b"family", Some(b"name")) => Some(b"surname"),
            (b"line", Some(b"address")) => Some(b"street"),
            (b"given" | b"family" | b"line", _) => None,
            _ => paired.chain(around).find(|name| is_secrets_name(name) || names_personal_data(name)),
        }
    }

    #[inline]
    pub fn enter(&mut self, document: &Document<'_>, index: usize) {
        let (container, key) = (document.value(index), document.value(index.wrapping_sub(1)));
        while self.open.last().is_some_and(|open| document.after(*open) <= index) {
            self.open.pop();
        }
        self.open.push(index);
        let is_under = |name| key.kind() == Some(Kind::Key) && key.is(name);
        if index < self.rows_end && container.is_array() {
            self.by_node.clear();
            let cells = container.elements().filter(|_| self.heading_row != Some(index));
            self.by_node.extend(cells.map(|cell| cell.index).zip(0..self.names.len()));
        } else if index >= self.rows_end && container.is_object() && is_under("name") {
            let members = || container.members().take(MAX_COLUMNS);
            self.names = members().map(|(key, _)| [&b"name."[..], &short(key)].concat()).collect();
            self.by_node = members()
                .enumerate()
                .flat_map(|(at, (_, value))| value.nodes().take(MAX_COLUMNS).map(move |node| (node, at)))
                .collect();
        } else if container.is_array() && COLUMNS.into_iter().any(is_under) {
            self.columns = Some(index);
        } else if let Some(first) = container.elements().next().filter(|first| first.is_array()) {
            // With no columns named, the first row may have them.
            let (headings, has_own) =
                self.columns.take().map_or((first, true), |columns| (document.value(columns), false));
            let heading = |cell: Value<'_>| short(cell.get("name").or(cell));
            self.names = headings.elements().take(MAX_COLUMNS).map(heading).collect();
            self.by_node.clear();
            let is_table = self.names.len() > 1 && self.names.iter().all(|name| !name.is_empty());
            self.rows_end = if is_table { container.nodes().end } else { 0 };
            self.heading_row = has_own.then_some(first.index);
        }
    }
}

/// A short string or key, as it is written.
fn inner<'d>(document: &'d Document<'_>, name: Value<'_>) -> Option<&'d [u8]> {
    let node = document.nodes.get(name.index).filter(|node| matches!(node.kind, Kind::String | Kind::Key))?;
    Some(document.inner(node)).filter(|name| name.len() <= 4 * MAX_HEADING)
}

fn short(name: Value<'_>) -> Vec<u8> {
    name.bytes().filter(|name| name.len() <= MAX_HEADING).unwrap_or_default().into()
}

//! What a value is called where its own key does not say: a cell by its column, and `first` by the `name` around it.

use foldhash::HashMap;

use crate::json::{Document, Kind, Value};

const COLUMNS: [&str; 5] = ["columns", "cols", "fields", "headers", "header"];
const MAX_COLUMNS: usize = 256;
const MAX_HEADING: usize = 64;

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
}

impl Headings {
    #[inline]
    pub fn of(&self, node: usize) -> Option<&[u8]> {
        (!self.by_node.is_empty()).then(|| Some(&self.names[*self.by_node.get(&node)?][..])).flatten()
    }

    #[inline]
    pub fn enter(&mut self, document: &Document<'_>, index: usize) {
        let (container, key) = (document.value(index), document.value(index.wrapping_sub(1)));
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

fn short(name: Value<'_>) -> Vec<u8> {
    name.bytes().filter(|name| name.len() <= MAX_HEADING).unwrap_or_default().into()
}

//! A cursor over a parsed document. A missing value is a cursor too, so that look-ups chain.

use std::{borrow::Cow, fmt::Write, ops::Range};

use super::{Document, Kind, Node, unescape_into};

/// Names a value without borrowing its document. The default one is missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NodeId(pub usize);

impl Default for NodeId {
    fn default() -> Self {
        Self(usize::MAX)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Value<'a> {
    document: &'a Document<'a>,
    pub index: usize,
}

impl<'a> Value<'a> {
    pub(super) fn new(document: &'a Document<'a>, index: usize) -> Self {
        Self { document, index }
    }

    fn node(self) -> Option<&'a Node> {
        self.document.nodes.get(self.index)
    }

    pub fn id(self) -> NodeId {
        NodeId(self.index)
    }

    /// Another value of the same document.
    pub fn at(self, id: NodeId) -> Self {
        Self { index: id.0, ..self }
    }

    pub fn missing(self) -> Self {
        Self { index: usize::MAX, ..self }
    }

    pub fn kind(self) -> Option<Kind> {
        self.node().map(|node| node.kind)
    }

    pub fn exists(self) -> bool {
        self.node().is_some()
    }

    /// It exists and is not `null`.
    pub fn is_set(self) -> bool {
        self.exists() && self.raw() != b"null"
    }

    pub fn is_object(self) -> bool {
        self.kind() == Some(Kind::Object)
    }

    pub fn is_array(self) -> bool {
        self.kind() == Some(Kind::Array)
    }

    pub fn is_string(self) -> bool {
        self.kind() == Some(Kind::String)
    }

    /// This value if it is set, or else the other.
    pub fn or(self, other: Self) -> Self {
        if self.is_set() { self } else { other }
    }

    /// Its bytes in the source, quotes and brackets included.
    pub fn span(self) -> Range<usize> {
        self.node().map_or(0..0, |node| node.start as usize..node.end as usize)
    }

    pub fn raw(self) -> &'a [u8] {
        &self.document.source()[self.span()]
    }

    /// It and its descendants.
    pub fn nodes(self) -> Range<usize> {
        if self.exists() { self.index..self.document.after(self.index) } else { 0..0 }
    }

    /// A string's or a key's decoded bytes.
    pub fn bytes(self) -> Option<Cow<'a, [u8]>> {
        let node = self.node().filter(|node| matches!(node.kind, Kind::String | Kind::Key))?;
        let inner = self.document.inner(node);
        if !node.escaped {
            return Some(Cow::Borrowed(inner));
        }
        let mut decoded = Vec::new();
        unescape_into(inner, &mut decoded);
        Some(Cow::Owned(decoded))
    }

    pub fn text(self) -> Option<Cow<'a, str>> {
        Some(match self.bytes()? {
            // The lossy reader is several times slower, also on valid text.
            Cow::Borrowed(bytes) => {
                str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
            }
            Cow::Owned(bytes) => Cow::Owned(
                String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()),
            ),
        })
    }

    pub fn string(self) -> Option<String> {
        self.text().map(Cow::into_owned)
    }

    /// Whether it is this string, however it is escaped.
    #[inline]
    pub fn is(self, text: &str) -> bool {
        match self.node() {
            Some(node) if node.escaped => self.bytes().is_some_and(|bytes| *bytes == *text.as_bytes()),
            Some(node) => {
                (node.end - node.start) as usize == text.len() + 2 && self.document.inner(node) == text.as_bytes()
            }
            None => false,
        }
    }

    pub fn number(self) -> Option<u64> {
        str::from_utf8(self.raw()).ok()?.parse().ok()
    }

    fn children(self, kind: Kind) -> impl Iterator<Item = Self> {
        let Range { start, end } = if self.kind() == Some(kind) { self.nodes() } else { 0..0 };
        let mut index = start + 1;
        std::iter::from_fn(move || {
            let child = (index < end).then_some(Self { index, ..self })?;
            index = self.document.after(index);
            Some(child)
        })
    }

    /// An array's elements; none for any other value.
    pub fn elements(self) -> impl Iterator<Item = Self> {
        self.children(Kind::Array)
    }

    /// An array's elements, or an object itself, where a format takes either.
    pub fn each(self) -> impl Iterator<Item = Self> {
        self.elements().chain(self.is_object().then_some(self))
    }

    /// An object's keys and values; none for any other value.
    pub fn members(self) -> impl Iterator<Item = (Self, Self)> {
        let mut children = self.children(Kind::Object);
        std::iter::from_fn(move || children.next().zip(children.next()))
    }

    /// Every member of that name, since parsers differ on which counts.
    pub fn all(self, name: &str) -> impl Iterator<Item = Self> {
        self.members().filter(move |(key, _)| key.is(name)).map(|(_, value)| value)
    }

    /// The member of that name; the last one, as most parsers have it.
    pub fn get(self, name: &str) -> Self {
        self.all(name).last().unwrap_or(self.missing())
    }

    /// Those of these members that it has, as JSON text with a comma after each.
    pub fn copy_members(self, names: &[&str]) -> String {
        let present = names.iter().filter(|name| self.get(name).exists());
        present.map(|name| format!(r#""{name}":{},"#, String::from_utf8_lossy(self.get(name).raw()))).collect()
    }

    /// The way from here to a descendant, such as `.messages[3].content`. A key that is no plain word shows as `*`.
    pub fn path_to(self, target: usize) -> String {
        let (mut path, mut here) = (String::new(), self);
        while here.index != target && path.len() < 200 {
            if let Some((key, value)) = here.members().find(|(_, value)| target < value.nodes().end) {
                let is_word = |name: &Cow<str>| {
                    name.len() <= 32 && name.bytes().all(|byte| byte.is_ascii_alphabetic() || b"_-$".contains(&byte))
                };
                path.push('.');
                path.push_str(&key.text().filter(|name| key.index != target && is_word(name)).unwrap_or("*".into()));
                here = if key.index == target { key } else { value };
            } else if let Some((at, value)) = here.elements().enumerate().find(|(_, item)| target < item.nodes().end) {
                let _ = write!(path, "[{at}]");
                here = value;
            } else {
                break;
            }
        }
        path
    }
}

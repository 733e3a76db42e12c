//! One pass from bytes to a flat list of nodes.
//!
//! It accepts what some real parser does (lone surrogates, invalid UTF-8, raw control characters, `NaN`, duplicate
//! keys), because whatever the other end may read must be scanned as it will read it.

use bytes::Bytes;
use smallvec::SmallVec;

use super::{BOM, Value, find_special};
use crate::edit::Edit;

/// Bounds the node list at 16 MiB. A document with more values is scanned as text.
const MAX_NODES: usize = 1 << 20;
/// The nodes of a text this short take too little to count them.
const SHORT: usize = 1024;
const NO_KEY: u32 = u32::MAX;
const MAX_KEY: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Object,
    Array,
    Key,
    String,
    Number,
    Literal,
}

/// One token, or one container with all that is in it. Strings include their quotes.
#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub kind: Kind,
    /// The string holds a backslash.
    pub escaped: bool,
    pub start: u32,
    pub end: u32,
    /// For a container, the node after its last descendant. For a scalar, the key that it stands under.
    link: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JsonError {
    #[error("it is not well-formed JSON")]
    Malformed,
    #[error("it nests too deeply")]
    TooDeep,
    #[error("it has more than {MAX_NODES} values")]
    TooManyValues,
}

/// Bytes that a passing look borrows, and that a task which may have to wait owns.
#[derive(Clone, Debug)]
pub enum Source<'a> {
    Borrowed(&'a [u8]),
    Owned(Bytes),
}

impl AsRef<[u8]> for Source<'_> {
    #[inline(always)]
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Owned(bytes) => bytes,
        }
    }
}

/// A parsed text. Nodes are in document order, and an object's keys and values alternate.
#[derive(Debug)]
pub struct Document<'a> {
    source: Source<'a>,
    pub nodes: Vec<Node>,
}

impl<'a> Document<'a> {
    pub const EMPTY: Self = Self { source: Source::Borrowed(&[]), nodes: Vec::new() };

    pub fn parse(source: &'a [u8], max_depth: usize) -> Result<Self, JsonError> {
        Self::of(Source::Borrowed(source), max_depth)
    }

    pub fn of(source: Source<'a>, max_depth: usize) -> Result<Self, JsonError> {
        let bytes = source.as_ref();
        if u32::try_from(bytes.len()).is_err() {
            return Err(JsonError::TooManyValues);
        }
        let at = if bytes.starts_with(BOM) { BOM.len() } else { 0 };
        let mut parser = Parser { source: bytes, at, nodes: Vec::with_capacity((bytes.len() / 6 + 2).min(1024)) };
        parser.run(max_depth)?;
        Ok(Self { nodes: parser.nodes, source })
    }

    /// The document that `edited` is, with no second parse. None unless each of the settled `edits` that made it lies
    /// inside a string that is a value, and leaves it one string.
    pub fn with_strings_edited(mut self, edits: &[Edit], edited: Bytes) -> Option<Document<'static>> {
        u32::try_from(edited.len()).ok()?;
        // Where each edit ends, and how far all up to it have moved what follows.
        let (mut shifts, mut shift, mut strings) = (Vec::with_capacity(edits.len()), 0_u32, Vec::new());
        for edit in edits {
            let index = self.nodes.partition_point(|node| (node.start as usize) < edit.start).checked_sub(1)?;
            (self.nodes[index].kind == Kind::String && edit.end < self.nodes[index].end as usize).then_some(())?;
            shift = shift.wrapping_add(edit.text.len() as u32).wrapping_sub((edit.end - edit.start) as u32);
            shifts.push((edit.end as u32, shift));
            strings.push(index);
        }
        let moved = |offset: u32| match shifts[..shifts.partition_point(|(end, _)| *end < offset)].last() {
            Some((_, shift)) => offset.wrapping_add(*shift),
            None => offset,
        };
        self.nodes.iter_mut().for_each(|node| (node.start, node.end) = (moved(node.start), moved(node.end)));
        strings.dedup();
        let mut parser = Parser { source: &edited, at: 0, nodes: Vec::new() };
        for index in strings {
            let node = &mut self.nodes[index];
            parser.at = node.start as usize;
            parser.string(Kind::String, node.link).ok()?;
            *node = parser.nodes.pop().filter(|string| string.end == node.end)?;
        }
        Some(Document { source: Source::Owned(edited), nodes: self.nodes })
    }

    #[inline(always)]
    pub fn source(&self) -> &[u8] {
        self.source.as_ref()
    }

    /// The most memory that the nodes of a text of this length can take.
    pub fn most_bytes(length: usize) -> usize {
        length.div_ceil(2).min(MAX_NODES) * size_of::<Node>()
    }

    /// A closer bound, for the price of reading a long text: each node but the first follows one of these bytes.
    pub fn most_bytes_of(text: &[u8]) -> usize {
        if text.len() <= SHORT {
            return Self::most_bytes(text.len());
        }
        let marks: usize = b"[{,:".iter().map(|&mark| memchr::memchr_iter(mark, text).count()).sum();
        (marks + 1).min(MAX_NODES) * size_of::<Node>()
    }

    /// The memory that its nodes take.
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.nodes)
    }

    pub fn root(&self) -> Value<'_> {
        self.value(0)
    }

    pub fn value(&self, index: usize) -> Value<'_> {
        Value::new(self, index)
    }

    /// The node after `index` and its descendants.
    pub fn after(&self, index: usize) -> usize {
        let node = &self.nodes[index];
        if matches!(node.kind, Kind::Object | Kind::Array) { node.link as usize } else { index + 1 }
    }

    /// The key that a scalar stands under, directly or through arrays, and whether it has escapes. Each element of an
    /// array asks for it, so of a long key only the end is given.
    pub fn key_of(&self, scalar: &Node) -> (&[u8], bool) {
        let Some(key) = self.nodes.get(scalar.link as usize) else { return (&[], false) };
        let text = self.inner(key);
        (&text[text.len().saturating_sub(MAX_KEY)..], key.escaped)
    }

    /// A token's bytes, without quotes and with its escapes still in place.
    pub fn inner(&self, node: &Node) -> &[u8] {
        let quote = usize::from(matches!(node.kind, Kind::Key | Kind::String));
        &self.source()[node.start as usize + quote..node.end as usize - quote]
    }
}

struct Parser<'a> {
    source: &'a [u8],
    at: usize,
    nodes: Vec<Node>,
}

impl Parser<'_> {
    fn run(&mut self, max_depth: usize) -> Result<(), JsonError> {
        // Each open container, with the key that it stands under.
        let mut open: SmallVec<[(u32, u32); 16]> = SmallVec::new();
        let mut key = NO_KEY;
        loop {
            if self.nodes.len() >= MAX_NODES {
                return Err(JsonError::TooManyValues);
            }
            match self.peek().ok_or(JsonError::Malformed)? {
                b'"' => self.string(Kind::String, key)?,
                opener @ (b'{' | b'[') => {
                    if open.len() >= max_depth {
                        return Err(JsonError::TooDeep);
                    }
                    open.push((self.nodes.len() as u32, key));
                    let kind = if opener == b'{' { Kind::Object } else { Kind::Array };
                    self.nodes.push(Node { kind, escaped: false, start: self.at as u32, end: 0, link: 0 });
                    self.at += 1;
                    if self.peek() != Some(closer(kind)) {
                        if kind == Kind::Object {
                            key = self.key()?;
                        }
                        continue;
                    }
                }
                _ => self.bare(key)?,
            }
            loop {
                let next = self.peek();
                let Some(&(index, outer_key)) = open.last() else {
                    return if next.is_none() { Ok(()) } else { Err(JsonError::Malformed) };
                };
                let kind = self.nodes[index as usize].kind;
                self.at += 1;
                if next == Some(b',') {
                    key = if kind == Kind::Object { self.key()? } else { outer_key };
                    break;
                }
                if next != Some(closer(kind)) {
                    return Err(JsonError::Malformed);
                }
                let after = self.nodes.len() as u32;
                let node = &mut self.nodes[index as usize];
                (node.end, node.link) = (self.at as u32, after);
                open.pop();
            }
        }
    }

    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            let byte = *self.source.get(self.at)?;
            if byte > b' ' || !matches!(byte, b' ' | b'\n' | b'\r' | b'\t') {
                return Some(byte);
            }
            self.at += 1;
        }
    }

    #[inline(always)]
    fn key(&mut self) -> Result<u32, JsonError> {
        if self.peek() != Some(b'"') {
            return Err(JsonError::Malformed);
        }
        self.string(Kind::Key, NO_KEY)?;
        if self.peek() != Some(b':') {
            return Err(JsonError::Malformed);
        }
        self.at += 1;
        Ok(self.nodes.len() as u32 - 1)
    }

    #[inline(always)]
    fn string(&mut self, kind: Kind, link: u32) -> Result<(), JsonError> {
        let start = self.at;
        let (mut at, mut escaped) = (start + 1, false);
        loop {
            at = find_special(self.source, at).ok_or(JsonError::Malformed)?;
            if self.source[at] == b'"' {
                break;
            }
            escaped = true;
            at += 2;
        }
        self.at = at + 1;
        self.nodes.push(Node { kind, escaped, start: start as u32, end: self.at as u32, link });
        Ok(())
    }

    fn bare(&mut self, link: u32) -> Result<(), JsonError> {
        let rest = &self.source[self.at..];
        let literals: [&[u8]; 6] = [b"null", b"true", b"false", b"NaN", b"Infinity", b"-Infinity"];
        let (kind, length) = if matches!(rest, [b'0'..=b'9', ..] | [b'-', b'0'..=b'9', ..]) {
            let in_number = |byte: &&u8| matches!(byte, b'0'..=b'9' | b'.' | b'-' | b'+' | b'e' | b'E');
            (Kind::Number, rest.iter().take_while(in_number).count())
        } else {
            (Kind::Literal, literals.iter().find(|word| rest.starts_with(word)).ok_or(JsonError::Malformed)?.len())
        };
        self.nodes.push(Node { kind, escaped: false, start: self.at as u32, end: (self.at + length) as u32, link });
        self.at += length;
        Ok(())
    }
}

fn closer(kind: Kind) -> u8 {
    if kind == Kind::Object { b'}' } else { b']' }
}

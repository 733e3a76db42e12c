//! A body or URL as the texts in it. Each is decoded for a visitor, and the visitor's edits are encoded back.

mod multipart;
mod percent;
pub mod sniff;
mod strings;

use self::strings::Depth;
use crate::edit::Edit;
use crate::json::Document;

/// What a text is within its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeafKind {
    Key,
    Value,
    Number,
    /// Bytes that can't be rewritten.
    Binary,
    /// JSON whose strings are visited too. Only a secret that is itself JSON can match here and not there.
    WholeJson,
    /// Likewise a form or URL, for a secret that holds its separators.
    WholeForm,
}

impl LeafKind {
    pub fn is_whole(self) -> bool {
        matches!(self, Self::WholeJson | Self::WholeForm)
    }
}

/// One decoded text.
#[derive(Clone, Copy, Debug)]
pub struct Leaf<'a> {
    pub text: &'a [u8],
    /// The key, field or parameter that it is the value of.
    pub key: &'a [u8],
    pub kind: LeafKind,
    /// The outermost document's node that holds it; 0 in other content.
    pub node: usize,
}

pub trait Visitor {
    /// Whether to decode and visit this token of the outermost document. Nodes come in rising order.
    fn enter(&mut self, _node: usize, _raw: &[u8]) -> bool {
        true
    }

    /// The token that was entered has been visited.
    fn leave(&mut self) {}

    /// The walk is about to hold this many bytes of decoded copies in all. If it may not, it skips that text.
    fn has_room(&mut self, _bytes: usize) -> bool {
        true
    }

    /// `edits` is empty, and takes offsets in `leaf.text`.
    fn leaf(&mut self, leaf: Leaf<'_>, edits: &mut Vec<Edit>);
}

impl<F: FnMut(Leaf<'_>, &mut Vec<Edit>)> Visitor for F {
    fn leaf(&mut self, leaf: Leaf<'_>, edits: &mut Vec<Edit>) {
        self(leaf, edits);
    }
}

/// How bytes that are no well-formed JSON document hold their texts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format<'a> {
    /// One text, unless it turns out to be JSON.
    Text,
    /// Broken JSON: one text, with escapes decoded.
    Escaped,
    Form,
    /// A path and a query.
    Target,
    Multipart {
        boundary: &'a [u8],
    },
    Binary,
}

#[derive(Clone, Copy, Debug)]
pub enum Content<'a> {
    Json(&'a Document<'a>),
    Other(Format<'a>, &'a [u8]),
}

impl<'a> Content<'a> {
    pub fn text(text: &'a [u8]) -> Self {
        Self::Other(Format::Text, text)
    }

    pub fn source(self) -> &'a [u8] {
        match self {
            Self::Json(document) => document.source,
            Self::Other(_, source) => source,
        }
    }

    /// Visits every text, and gives the visitor's edits as edits of the source.
    pub fn walk(self, visitor: &mut impl Visitor) -> Vec<Edit> {
        let (mut edits, source) = (Vec::new(), self.source());
        let leaf = |kind| Leaf { text: source, key: b"", kind, node: 0 };
        match self {
            Self::Json(document) => {
                if document.nodes.len() > 1 && visitor.enter(0, b"") {
                    visitor.leaf(leaf(LeafKind::WholeJson), &mut edits);
                }
                strings::walk_document(document, None, Depth::TOP, visitor, &mut edits);
            }
            Self::Other(..) if !visitor.enter(0, source) => {}
            Self::Other(format, _) => {
                match format {
                    Format::Text => strings::walk_text(leaf(LeafKind::Value), Depth::TOP, visitor, &mut edits),
                    Format::Escaped => strings::walk_escaped(source, visitor, &mut edits),
                    Format::Form => percent::walk(source, 0, visitor, &mut edits),
                    Format::Target => percent::walk_target(source, visitor, &mut edits),
                    Format::Multipart { boundary } => multipart::walk(source, boundary, visitor, &mut edits),
                    Format::Binary => visitor.leaf(leaf(LeafKind::Binary), &mut edits),
                }
                visitor.leave();
            }
        }
        edits
    }
}

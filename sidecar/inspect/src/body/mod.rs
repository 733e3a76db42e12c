//! A body or URL as the texts in it. Each is decoded for a visitor, and the visitor's edits are encoded back.

mod archive;
mod aws_chunked;
pub mod base64;
pub mod charset;
mod embedded;
mod encoded_words;
pub mod envelope;
pub mod file;
pub mod framing;
mod headings;
pub mod labels;
pub mod mail;
mod mime;
mod office;
mod otlp;
mod percent;
mod quoted_printable;
pub mod sniff;
mod strings;
pub mod windows;

use std::ops::Range;

pub use self::archive::ArchiveLimit;
use self::file::FileKind;
use self::strings::Depth;
pub use self::strings::lift;
use crate::edit::Edit;
use crate::json::{Document, NodeId, Source, Value};

/// What a text is within its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeafKind {
    Key,
    Value,
    Number,
    /// Bytes that can't be rewritten, but may well have text in them.
    Binary,
    /// The bytes of a file that is no text.
    File,
    /// JSON whose strings are visited too. Only a secret that is itself JSON can match here and not there.
    WholeJson,
    /// Likewise a form or URL, for a secret that holds its separators.
    WholeForm,
    /// Likewise a file in base64.
    WholeBase64,
}

/// What a text is inside of. Only a loose one can be rewritten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    Loose,
    Archive,
    Office,
    /// An archive that stands amid other text. It is searched only for keys, since a finding costs all that text.
    Embedded,
}

impl LeafKind {
    pub fn is_whole(self) -> bool {
        matches!(self, Self::WholeJson | Self::WholeForm | Self::WholeBase64)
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
    /// The innermost list of several things that it is in: its node, or that of the string which holds the list.
    pub list: Option<usize>,
    /// How it is written, if it is a string with escapes in JSON that is itself in a string.
    pub escaped: Option<&'a [u8]>,
    pub packing: Packing,
}

impl<'a> Leaf<'a> {
    /// A text that is in no JSON document.
    pub fn new(text: &'a [u8], key: &'a [u8], kind: LeafKind) -> Self {
        Self { text, key, kind, node: 0, list: None, escaped: None, packing: Packing::Loose }
    }
}

pub trait Visitor {
    /// Whether to decode and visit this token of the outermost document. Nodes come in rising order.
    fn enter(&mut self, _node: usize) -> bool {
        true
    }

    /// The walk is about to hold this many bytes of decoded copies in all. If it may not, it skips that text.
    fn has_room(&mut self, _bytes: usize) -> bool {
        true
    }

    /// Whether to stop before the next token of the outermost document, so that other work gets a turn.
    fn pauses(&self) -> bool {
        false
    }

    /// Whether to visit the text that a string in base64 or another charset stands for. An edit then replaces all of it.
    fn decodes(&mut self, _string: Leaf<'_>) -> bool {
        false
    }

    /// Whether to visit the content of a file in base64, and then the members of an archive.
    fn opens_files(&self) -> bool {
        false
    }

    fn unpacks(&self) -> bool {
        false
    }

    /// How many texts it has found something in.
    fn findings(&self) -> usize {
        0
    }

    /// What follows is in the member of an archive that has this name; in none, if it is empty.
    fn in_member(&mut self, _name: &[u8]) {}

    /// Something could be visited only as bytes, or not at all.
    fn unread(&mut self) {}

    fn past_limit(&mut self, _limit: ArchiveLimit) {}

    /// `edits` is empty, and takes offsets in `leaf.text`.
    fn leaf(&mut self, leaf: Leaf<'_>, edits: &mut Vec<Edit>);
}

impl<F: FnMut(Leaf<'_>, &mut Vec<Edit>)> Visitor for F {
    fn leaf(&mut self, leaf: Leaf<'_>, edits: &mut Vec<Edit>) {
        self(leaf, edits);
    }
}

/// How bytes that are no well-formed JSON document hold their texts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Format {
    /// One text, unless it turns out to be JSON.
    Text,
    /// JSON lines, or broken JSON, which is one text with its escapes decoded.
    Escaped,
    Form,
    /// A path and a query.
    Target,
    Multipart {
        boundary: Vec<u8>,
    },
    Otlp(otlp::Signal),
    /// It is no text, or is labelled as none.
    File,
    /// A word or an envelope that can't be rewritten.
    Bytes,
    /// An archive's header, or a piece of a file that is no text.
    Opaque,
}

#[derive(Debug)]
pub enum Body<'a> {
    Json(Document<'a>),
    Other(Format, Source<'a>),
}

impl<'a> Body<'a> {
    pub fn borrowed(format: Format, bytes: &'a [u8]) -> Self {
        Self::Other(format, Source::Borrowed(bytes))
    }

    pub fn owned(format: Format, bytes: impl Into<bytes::Bytes>) -> Self {
        Self::Other(format, Source::Owned(bytes.into()))
    }

    pub fn source(&self) -> &[u8] {
        match self {
            Self::Json(document) => document.source(),
            Self::Other(_, source) => source.as_ref(),
        }
    }

    pub fn is(&self, format: &Format) -> bool {
        matches!(self, Self::Other(own, _) if own == format)
    }

    /// Missing, unless it is JSON.
    pub fn root(&self) -> Value<'_> {
        static EMPTY: Document<'static> = Document::EMPTY;
        if let Self::Json(document) = self { document.root() } else { EMPTY.root().at(NodeId::default()) }
    }

    /// Visits every text, and gives the visitor's edits as edits of the source.
    pub fn walk(&self, visitor: &mut impl Visitor) -> Vec<Edit> {
        let mut edits = Vec::new();
        self.walk_nodes(self.root().nodes(), 0, visitor, &mut edits);
        edits
    }

    /// Likewise for some of a document's nodes, from one on. If the visitor pauses, gives the node to go on from.
    pub fn walk_nodes(
        &self,
        nodes: Range<usize>,
        from: usize,
        visitor: &mut impl Visitor,
        edits: &mut Vec<Edit>,
    ) -> Option<usize> {
        let source = self.source();
        let leaf = |kind| Leaf::new(source, b"", kind);
        match self {
            Self::Json(document) => {
                if nodes.start.max(from) == 0 && document.nodes.len() > 1 && visitor.enter(0) {
                    visitor.leaf(leaf(LeafKind::WholeJson), edits);
                }
                return strings::walk_document(document, None, nodes, from, Depth::TOP, visitor, edits);
            }
            Self::Other(..) if !visitor.enter(0) => return None,
            Self::Other(Format::Text, _) => file::walk_decoded(leaf(LeafKind::Value), Depth::TOP, visitor, edits),
            Self::Other(Format::Escaped, _) => {
                strings::walk_lines(leaf(LeafKind::Value), true, Depth::TOP, visitor, edits)
            }
            Self::Other(Format::Form, _) => percent::walk(source, 0, visitor, edits),
            Self::Other(Format::Target, _) => percent::walk_target(source, visitor, edits),
            Self::Other(Format::Multipart { boundary }, _) => {
                mime::walk_parts(leaf(LeafKind::Value), boundary, Depth::TOP, visitor, edits)
            }
            Self::Other(Format::Otlp(signal), _) => otlp::walk(leaf(LeafKind::Value), *signal, visitor, edits),
            Self::Other(Format::File, _) if FileKind::of(source) == FileKind::Text => {
                visitor.leaf(leaf(LeafKind::Binary), edits);
                visitor.unread();
            }
            Self::Other(Format::File, _) => file::walk(leaf(LeafKind::Value), None, Depth::TOP, visitor, edits),
            Self::Other(Format::Opaque, _) => file::walk_bytes(leaf(LeafKind::Value), visitor),
            Self::Other(Format::Bytes, _) => visitor.leaf(leaf(LeafKind::Binary), edits),
        }
        None
    }
}

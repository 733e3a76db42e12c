//! JSON as byte offsets into the original, so that edits are spliced in and all else stays as it came.

mod canonical;
mod escape;
mod parse;
mod reshape;
mod syntax;
mod value;

pub use canonical::{canonical, has_duplicate_keys};
pub use escape::{Offsets, escape_into, find_special, quoted, quoted_bytes, unescape_into};
pub use parse::{Document, JsonError, Kind, Node, Source};
pub use reshape::{keep_keys_distinct, remove_items, remove_members, replace, set_member};
pub use syntax::Syntax;
pub use value::{NodeId, Value};

/// The first byte that is neither a byte-order mark nor white space.
pub fn first_byte(text: &[u8]) -> Option<u8> {
    text.strip_prefix(BOM).unwrap_or(text).trim_ascii_start().first().copied()
}

/// Whether the text opens like an object or an array.
pub fn opens_container(text: &[u8]) -> bool {
    matches!(first_byte(text), Some(b'{' | b'['))
}

/// The UTF-8 byte-order mark.
pub const BOM: &[u8] = b"\xef\xbb\xbf";

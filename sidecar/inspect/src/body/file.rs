//! The content of a file, wherever it stands: alone, in a form, in base64 or in an archive.

use encoding_rs::Encoding;

use super::charset::Charset;
use super::strings::{Depth, recode, walk_text};
use super::{Leaf, LeafKind, Visitor, archive, labels};
use crate::edit::Edit;

/// This much of a file says what it is.
pub const SAMPLE: usize = 4096;
/// PDF, PNG, JPEG, GIF, RIFF (WebP and WAV), Ogg, MP3 and FLAC, of which some look like text for a while. Then xz,
/// Zstandard, 7z, RAR, the older office files and SQLite.
const SIGNATURES: [&[u8]; 15] = [
    b"%PDF-",
    b"\x89PNG",
    b"\xff\xd8\xff",
    b"GIF87a",
    b"GIF89a",
    b"RIFF",
    b"OggS\0",
    b"ID3\x03",
    b"fLaC\0",
    b"\xfd7zXZ\0",
    b"\x28\xb5\x2f\xfd",
    b"7z\xbc\xaf\x27\x1c",
    b"Rar!\x1a\x07",
    b"\xd0\xcf\x11\xe0",
    b"SQLite format 3\0",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Text,
    Gzip,
    Tar,
    Zip,
    /// It has the signature of a format that we don't read.
    Media,
    /// It is no text, and says nothing of itself.
    Unknown,
}

impl FileKind {
    pub fn of(bytes: &[u8]) -> Self {
        let sample = &bytes[..bytes.len().min(SAMPLE)];
        // Text may have colours, and a bell now and then.
        let controls = || sample.iter().filter(|byte| matches!(byte, 1..7 | 14..=26 | 28..32)).count();
        match sample {
            [0x1f, 0x8b, 8, ..] => Self::Gzip,
            [b'P', b'K', 3, 4, ..] => Self::Zip,
            _ if sample.get(257..262) == Some(b"ustar") && sample.contains(&0) => Self::Tar,
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', ..] => Self::Media,
            _ if SIGNATURES.iter().any(|start| sample.starts_with(start)) => Self::Media,
            _ if sample.contains(&0) || (str::from_utf8(sample).is_err() && controls() * 32 > sample.len()) => {
                Self::Unknown
            }
            _ => Self::Text,
        }
    }

    pub fn is_archive(self) -> bool {
        matches!(self, Self::Gzip | Self::Tar | Self::Zip)
    }
}

/// `declared` is the charset that its label gives.
pub fn walk(
    leaf: Leaf<'_>,
    declared: Option<&'static Encoding>,
    depth: Depth,
    visitor: &mut dyn Visitor,
    edits: &mut Vec<Edit>,
) {
    let kind = FileKind::of(leaf.text);
    // A sound or a model's weights can begin like UTF-16.
    let decodes_to_text = |charset: &Charset| {
        let sample = charset.decode(&leaf.text[..leaf.text.len().min(SAMPLE)]);
        kind == FileKind::Text || (kind == FileKind::Unknown && sample.matches(['\0', '\u{fffd}']).count() < 2)
    };
    match Charset::of(declared, leaf.text).filter(decodes_to_text) {
        Some(charset) if visitor.decodes(leaf) => {
            if visitor.has_room(depth.held + 3 * leaf.text.len()) {
                let text = charset.decode(leaf.text);
                recode(leaf, text.as_bytes(), depth, visitor, edits, walk_decoded, |text| charset.encode(text));
            }
            if charset.is_wide() && edits.is_empty() {
                walk_bytes(leaf, visitor);
            }
        }
        _ if kind == FileKind::Text => walk_decoded(leaf, depth, visitor, edits),
        _ if kind.is_archive() => archive::walk(leaf, false, depth, visitor),
        _ => {
            // A stray zero must not turn the detectors off for a text.
            let is_mostly_text = kind == FileKind::Unknown && is_mostly_text(&leaf.text[..leaf.text.len().min(SAMPLE)]);
            visitor.leaf(
                Leaf { kind: if is_mostly_text { LeafKind::Binary } else { LeafKind::File }, ..leaf },
                &mut Vec::new(),
            );
            visitor.unread();
        }
    }
}

/// A file that is text, in UTF-8 or as good as.
pub fn walk_decoded(leaf: Leaf<'_>, depth: Depth, visitor: &mut dyn Visitor, edits: &mut Vec<Edit>) {
    walk_text(leaf, depth, visitor, edits);
    if !edits.is_empty() && labels::is_markup(leaf.text) {
        labels::escape_in_markup(edits);
    }
}

fn is_mostly_text(sample: &[u8]) -> bool {
    let is_utf8 = str::from_utf8(sample).err().is_none_or(|error| error.error_len().is_none());
    is_utf8 && 4 * sample.iter().filter(|byte| matches!(byte, 0..9 | 14..32)).count() < sample.len()
}

pub fn walk_bytes(leaf: Leaf<'_>, visitor: &mut dyn Visitor) {
    visitor.leaf(Leaf { kind: LeafKind::File, ..leaf }, &mut Vec::new());
}

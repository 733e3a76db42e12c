//! What is inside gzip, tar and zip, and so inside office files. It is read a window at a time, and never rewritten.

use std::cell::Cell;
use std::io::{self, Cursor, Read};

use flate2::read::MultiGzDecoder;

use super::file::{self, FileKind};
use super::strings::Depth;
use super::{Leaf, LeafKind, Packing, Visitor, office};

pub const MAX_DEPTH: usize = 4;
const MAX_MEMBERS: usize = 10_000;
/// An archive may expand this many times, and in any case to this size.
const MAX_EXPANSION: usize = 200;
const SMALL: usize = 16 << 20;
/// The most of a member that is held at once. A zip that is nested in another archive must fit, or it is not read.
const WINDOW: usize = 8 << 20;
/// Several times the longest credential, a private key.
pub const OVERLAP: usize = 16 * 1024;
/// How the name of an office file's preview begins, and the size past which a picture is more than that.
const THUMBNAILS: [&[u8]; 2] = [b"docProps/thumbnail.", b"Thumbnails/thumbnail."];
const MAX_THUMBNAIL: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ArchiveLimit {
    #[error("archives are nested more than {MAX_DEPTH} deep")]
    Depth,
    #[error("an archive has more than {MAX_MEMBERS} members")]
    Members,
    #[error("an archive expands to more than {MAX_EXPANSION} times its size, and more than {} MiB", SMALL >> 20)]
    Expansion,
}

impl ArchiveLimit {
    pub fn rule(self) -> &'static str {
        match self {
            Self::Depth => "archive-depth",
            Self::Members => "archive-members",
            Self::Expansion => "archive-expansion",
        }
    }
}

pub fn most_expanded(size: usize) -> usize {
    SMALL.max(size.saturating_mul(MAX_EXPANSION))
}

/// Why reading stopped. A damaged or encrypted member is only unread.
enum Failure {
    Unread,
    Past(ArchiveLimit),
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(_: E) -> Self {
        Self::Unread
    }
}

/// Counts what a decompressor gives against what the outermost archive may still expand to.
struct Counted<'a, R>(R, &'a Cell<Option<usize>>);

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1.set(self.1.get().and_then(|left| left.checked_sub(length)));
        self.1.get().map(|_| length).ok_or(io::ErrorKind::FileTooLarge.into())
    }
}

struct Unpacker<'a> {
    outer: Leaf<'a>,
    is_embedded: bool,
    visitor: &'a mut dyn Visitor,
    bytes_left: &'a Cell<Option<usize>>,
    members: usize,
}

pub fn walk(leaf: Leaf<'_>, is_embedded: bool, depth: Depth, visitor: &mut dyn Visitor) {
    // Names, comments and whatever follows the last member are only in the archive's own bytes.
    file::walk_bytes(leaf, visitor);
    // One in base64 in a member's text would start the limits anew.
    if leaf.packing != Packing::Loose {
        return visitor.unread();
    }
    if visitor.unpacks() {
        let bytes_left = &Cell::new(Some(most_expanded(leaf.text.len())));
        let mut unpacker = Unpacker { outer: leaf, is_embedded, visitor, bytes_left, members: 0 };
        let outcome = unpacker.open(FileKind::of(leaf.text), leaf.text, &mut io::empty(), 1, depth);
        if let Err(Failure::Past(limit)) = unpacker.go_on(outcome) {
            visitor.past_limit(limit);
        }
        visitor.in_member(b"");
    }
}

impl Unpacker<'_> {
    /// Marks what could not be read, and fails only for a limit.
    fn go_on(&mut self, outcome: Result<(), Failure>) -> Result<(), Failure> {
        match outcome {
            _ if self.bytes_left.get().is_none() => return Err(Failure::Past(ArchiveLimit::Expansion)),
            Err(Failure::Unread) => self.visitor.unread(),
            outcome => return outcome,
        }
        Ok(())
    }

    fn count(&mut self, members: usize) -> Result<(), Failure> {
        self.members += members;
        if self.members > MAX_MEMBERS { Err(Failure::Past(ArchiveLimit::Members)) } else { Ok(()) }
    }

    fn enter(&mut self, name: &[u8]) {
        self.visitor.in_member(name);
        self.visitor.leaf(self.leaf(name, Packing::Archive), &mut Vec::new());
    }

    fn leaf<'t>(&self, text: &'t [u8], packing: Packing) -> Leaf<'t> {
        let packing = if self.is_embedded { Packing::Embedded } else { packing };
        Leaf { node: self.outer.node, packing, ..Leaf::new(text, b"", LeafKind::Value) }
    }

    /// Reads the archive that is `start` and then `rest`.
    fn open(
        &mut self,
        kind: FileKind,
        start: &[u8],
        rest: &mut dyn Read,
        level: usize,
        depth: Depth,
    ) -> Result<(), Failure> {
        if level > MAX_DEPTH {
            return Err(Failure::Past(ArchiveLimit::Depth));
        }
        match kind {
            FileKind::Gzip => {
                let mut content = Counted(MultiGzDecoder::new(start.chain(rest)), self.bytes_left);
                self.read(&mut content, Member::Gzipped, level, depth)
            }
            FileKind::Tar => joined_tars(start.chain(rest)).entries()?.raw(true).try_for_each(|entry| {
                self.count(1)?;
                let mut entry = entry?;
                self.enter(&entry.path_bytes());
                let outcome = self.read(&mut entry, Member::Plain, level, depth);
                self.go_on(outcome)
            }),
            _ => {
                let mut zip = zip::ZipArchive::new(Cursor::new(start))?;
                self.count(zip.len())?;
                // Of zips that are joined, only the last has its directory where one is looked for.
                if zip.offset() > 0 {
                    self.visitor.unread();
                }
                let is_office =
                    ["[Content_Types].xml", "mimetype"].iter().any(|name| zip.index_for_name(name).is_some());
                (0..zip.len()).try_for_each(|index| {
                    // The name of an encrypted member can be read too.
                    let name = zip.by_index_raw(index).map(|entry| entry.name_raw().to_vec()).unwrap_or_default();
                    self.enter(&name);
                    let member = if is_office { Member::of_office_file(&name) } else { Member::Plain };
                    let outcome = zip
                        .by_index(index)
                        .map_err(Failure::from)
                        .and_then(|entry| self.read(&mut Counted(entry, self.bytes_left), member, level, depth));
                    self.go_on(outcome)
                })
            }
        }
    }

    fn read(&mut self, content: &mut dyn Read, member: Member, level: usize, depth: Depth) -> Result<(), Failure> {
        let mut window = Vec::new();
        // What came before the damage is still scanned.
        let mut outcome = content.take(file::SAMPLE as u64).read_to_end(&mut window);
        let kind = FileKind::of(&window);
        if matches!(kind, FileKind::Gzip | FileKind::Tar) {
            return self.open(
                kind,
                &window,
                content,
                level + usize::from((member, kind) != (Member::Gzipped, FileKind::Tar)),
                depth,
            );
        }
        if member == Member::Markup && kind == FileKind::Text {
            return Ok(office::read(window.chain(content), WINDOW, |text| self.visit(text, Packing::Office, depth))?);
        }
        loop {
            outcome = outcome.and(content.take((WINDOW - window.len()) as u64).read_to_end(&mut window));
            let (is_last, depth) = (window.len() < WINDOW, depth.holding(window.capacity()));
            if !self.visitor.has_room(depth.held) {
                return Ok(());
            }
            if kind == FileKind::Zip && is_last && window.starts_with(b"PK") {
                file::walk_bytes(Leaf { text: &window, ..self.outer }, self.visitor);
                return self.open(kind, &window, &mut io::empty(), level + 1, depth);
            }
            match (member, kind) {
                (Member::Thumbnail, FileKind::Media) if window.len() <= MAX_THUMBNAIL => {
                    file::walk_bytes(self.leaf(&window, Packing::Archive), self.visitor)
                }
                _ => self.visit(&window, Packing::Archive, depth),
            }
            if is_last {
                return Ok(outcome.map(drop)?);
            }
            window.drain(..WINDOW - OVERLAP);
        }
    }

    fn visit(&mut self, text: &[u8], packing: Packing, depth: Depth) {
        file::walk(self.leaf(text, packing), None, depth, self.visitor, &mut Vec::new());
    }
}

fn joined_tars<R: Read>(content: R) -> tar::Archive<R> {
    let mut tar = tar::Archive::new(content);
    tar.set_ignore_zeros(true);
    tar
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Member {
    Plain,
    /// A tar in it is no further level.
    Gzipped,
    /// An office file's XML.
    Markup,
    /// A picture of an office file's first page, whose text is read, so it does not count as unread.
    Thumbnail,
}

impl Member {
    fn of_office_file(name: &[u8]) -> Self {
        match name {
            _ if name.ends_with(b".xml") => Self::Markup,
            _ if THUMBNAILS.iter().any(|start| name.starts_with(start)) => Self::Thumbnail,
            _ => Self::Plain,
        }
    }
}

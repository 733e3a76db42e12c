//! A body that is too large to hold, as overlapping windows of the files in it.
//!
//! Nothing can be looked up in a stream, so a form's parts and an archive's members are told by the headers that begin
//! them, wherever those stand. A false header only ends a file early: each byte is still in some window.

use std::collections::VecDeque;

use aho_corasick::AhoCorasick;
use flate2::{Decompress, FlushDecompress, Status};

use super::archive::{ArchiveLimit, MAX_DEPTH, OVERLAP, most_expanded};
use super::charset::Charset;
use super::file::{FileKind, SAMPLE};
use super::sniff::Media;
use super::{Format, aws_chunked::Dechunker};
use crate::json::opens_container;

const WINDOW: usize = 256 * 1024;
/// This much is left for the next round: the start of a marker, or a tar header and the padding before it.
const UNDECIDED: usize = 1024;
/// A part's headers end within this much, or are taken for content.
const MAX_PART_HEADERS: usize = 8 * 1024;
const TAR_BLOCK: usize = 512;
const TAR_MAGIC_AT: usize = 257;

#[derive(Clone, Copy)]
enum Marker {
    Gzip,
    Tar,
    ZipMember,
    ZipDescriptor,
    ZipDirectory,
    ZipEnd,
    Boundary,
}

const MARKERS: [(&[u8], Marker); 7] = [
    (b"\x1f\x8b\x08", Marker::Gzip),
    (b"ustar\x0000", Marker::Tar),
    (b"ustar  \0", Marker::Tar),
    (b"PK\x03\x04", Marker::ZipMember),
    (b"PK\x07\x08", Marker::ZipDescriptor),
    (b"PK\x01\x02", Marker::ZipDirectory),
    (b"PK\x05\x06", Marker::ZipEnd),
];

#[derive(Debug, PartialEq, Eq)]
pub enum Item {
    Window(Format, Vec<u8>),
    /// Something can be read only as bytes.
    Unread,
    /// What is compressed there stays so.
    Past(ArchiveLimit),
}

/// Feed it a round of the body, and take items until there are none. By then all but the last few kilobytes of what
/// it has been fed, and of what that expands to, has been in a window.
pub struct Windows {
    markers: AhoCorasick,
    dechunker: Option<Dechunker>,
    /// The body, and then what the member that is open in each layer expands to.
    layers: Vec<Layer>,
    ready: VecDeque<Item>,
    fed: usize,
    expanded: usize,
}

#[derive(Default)]
struct Layer {
    input: Vec<u8>,
    /// How much of the input has been dealt with.
    read: usize,
    has_ended: bool,
    inflater: Option<Decompress>,
    file: File,
}

/// The end of the file that is being read.
#[derive(Default)]
struct File {
    bytes: Vec<u8>,
    /// How many of them have been in a window.
    shown: usize,
    /// What its start said: its kind, and whether it is JSON.
    start: Option<(FileKind, bool)>,
}

impl Windows {
    pub fn new(media: &Media) -> Self {
        let (dechunker, media) = match media {
            Media::Chunked(content) => (Some(Dechunker::default()), &**content),
            media => (None, media),
        };
        let boundary = match media {
            Media::Multipart { boundary } if !boundary.is_empty() => Some([b"--", &boundary[..]].concat()),
            _ => None,
        };
        let patterns = MARKERS.iter().map(|(pattern, _)| *pattern).chain(boundary.as_deref());
        let markers = AhoCorasick::new(patterns).expect("a header's length bounds the automaton");
        Self { markers, dechunker, layers: vec![Layer::default()], ready: VecDeque::new(), fed: 0, expanded: 0 }
    }

    pub fn feed(&mut self, round: &[u8], is_last: bool) {
        let body = &mut self.layers[0];
        body.input.drain(..std::mem::take(&mut body.read));
        (body.has_ended, self.fed) = (is_last, self.fed + round.len());
        match &mut self.dechunker {
            Some(dechunker) => {
                let framing = dechunker.feed(round, is_last, &mut body.input);
                self.ready.push_back(Item::Window(Format::Opaque, framing));
            }
            None => body.input.extend_from_slice(round),
        }
    }

    /// Bytes in memory now.
    pub fn held(&self) -> usize {
        self.layers.iter().map(|layer| layer.input.capacity() + layer.file.bytes.capacity()).sum()
    }

    pub fn next_item(&mut self) -> Option<Item> {
        while self.ready.is_empty() {
            // The innermost layer goes first, so that no more than a window is ever expanded ahead.
            if !(0..self.layers.len()).rev().any(|level| self.advance(level)) {
                self.layers.iter_mut().for_each(|layer| layer.file.show(&mut self.ready));
                break;
            }
        }
        self.ready.pop_front()
    }

    /// False if the layer needs more input.
    fn advance(&mut self, level: usize) -> bool {
        if self.layers[level].inflater.is_some() {
            return self.inflate(level);
        }
        let (layer, ready) = (&mut self.layers[level], &mut self.ready);
        let rest = &layer.input[layer.read..];
        let decided = if layer.has_ended { rest.len() } else { rest.len().saturating_sub(UNDECIDED) }.min(WINDOW);
        if decided == 0 {
            let is_done = layer.has_ended;
            if is_done {
                layer.file.end(ready);
            }
            return is_done && level > 0 && self.layers.pop().is_some();
        }
        let found = self.markers.find(&rest[..rest.len().min(decided + UNDECIDED)]);
        let Some(found) = found.filter(|found| found.start() < decided + TAR_BLOCK + TAR_MAGIC_AT) else {
            layer.take_content(decided, ready);
            return true;
        };
        let marker = MARKERS.get(found.pattern().as_usize()).map_or(Marker::Boundary, |(_, marker)| *marker);
        let start = found.start().saturating_sub(if let Marker::Tar = marker { TAR_MAGIC_AT } else { 0 });
        let from_marker = &rest[found.start()..];
        let end = match marker.header_length(from_marker).filter(|length| *length <= from_marker.len()) {
            Some(length) => found.start() + length,
            None if layer.has_ended => found.end(),
            None => return false,
        };
        let (header, inflater) = (rest[start..end].to_vec(), marker.inflater(from_marker));
        if header.is_empty() && inflater.is_none() {
            layer.take_content(found.end(), ready);
            return true;
        }
        layer.file.bytes.extend_from_slice(&rest[..start]);
        layer.file.end(ready);
        layer.read += end;
        ready
            .push_back(Item::Window(if let Marker::Boundary = marker { Format::Text } else { Format::Opaque }, header));
        match inflater {
            Some(_) if level == MAX_DEPTH => {
                ready.push_back(Item::Past(ArchiveLimit::Depth));
                layer.take_content(found.end().saturating_sub(end), ready);
            }
            Some(inflater) => {
                layer.inflater = Some(inflater);
                self.layers.push(Layer::default());
            }
            None => {}
        }
        true
    }

    fn inflate(&mut self, level: usize) -> bool {
        let [layer, inner, ..] = &mut self.layers[level..] else { return false };
        let Some(inflater) = &mut layer.inflater else { return false };
        inner.input.drain(..std::mem::take(&mut inner.read));
        let (held, before, rest) = (inner.input.len(), inflater.total_in(), &layer.input[layer.read..]);
        inner.input.reserve_exact(WINDOW);
        let status = inflater.decompress_vec(rest, &mut inner.input, FlushDecompress::None);
        let (read, written) = ((inflater.total_in() - before) as usize, inner.input.len() - held);
        // A name, a comment, or what only looked like the start of a member.
        if read > written {
            self.ready.push_back(Item::Window(Format::Opaque, rest[..read].into()));
        }
        (layer.read, self.expanded) = (layer.read + read, self.expanded + written);
        let is_stuck = read + written == 0;
        match status {
            _ if self.expanded > most_expanded(self.fed) => self.ready.push_back(Item::Past(ArchiveLimit::Expansion)),
            Ok(Status::StreamEnd) => {}
            Ok(_) if !is_stuck || !layer.has_ended => return !is_stuck,
            _ => self.ready.push_back(Item::Unread),
        }
        // Or the same marker would be found again.
        if inflater.total_in() == 0 {
            layer.take_content(rest.len().min(1), &mut self.ready);
        }
        (layer.inflater, inner.has_ended) = (None, true);
        true
    }
}

impl Marker {
    /// How far the header reaches in the `bytes` that begin with the marker. None if more must come to tell.
    fn header_length(self, bytes: &[u8]) -> Option<usize> {
        let fields = |at: &[usize]| at.iter().map(|&at| zip_field(bytes, at)).sum::<Option<usize>>();
        Some(match self {
            // The inflater reads it, but the flags tell a false start.
            Self::Gzip => bytes.get(3).map(|_| 0)?,
            Self::Tar => TAR_BLOCK - TAR_MAGIC_AT,
            Self::ZipMember => 30 + fields(&[26, 28])?,
            Self::ZipDescriptor => 16,
            Self::ZipDirectory => 46 + fields(&[28, 30, 32])?,
            Self::ZipEnd => 22,
            Self::Boundary => match memchr::memmem::find(&bytes[..bytes.len().min(MAX_PART_HEADERS)], b"\r\n\r\n") {
                Some(end) => end + 4,
                None => bytes.get(MAX_PART_HEADERS).map(|_| 2)?,
            },
        })
    }

    fn inflater(self, bytes: &[u8]) -> Option<Decompress> {
        const DEFLATED: Option<usize> = Some(8);
        let is_encrypted = || zip_field(bytes, 6).is_none_or(|flags| flags & 1 == 1);
        match self {
            Self::Gzip if bytes.get(3).is_some_and(|flags| *flags < 32) => Some(Decompress::new_gzip(15)),
            Self::ZipMember if zip_field(bytes, 8) == DEFLATED && !is_encrypted() => Some(Decompress::new(false)),
            _ => None,
        }
    }
}

fn zip_field(header: &[u8], at: usize) -> Option<usize> {
    Some(u16::from_le_bytes(*header.get(at..)?.first_chunk()?).into())
}

impl Layer {
    fn take_content(&mut self, length: usize, ready: &mut VecDeque<Item>) {
        self.file.bytes.extend_from_slice(&self.input[self.read..self.read + length]);
        self.read += length;
        if self.file.bytes.len() >= WINDOW {
            self.file.show(ready);
        }
    }
}

impl File {
    /// Shows what is new, if there is enough to tell what it is. A word that is cut in two could look like something
    /// that it is not, so windows begin and end between words.
    fn show(&mut self, ready: &mut VecDeque<Item>) {
        if self.bytes.len() < self.shown + 2 * SAMPLE {
            return;
        }
        let end = self.gap_before(self.bytes.len());
        self.push(self.bytes[..end].into(), ready);
        let start = self.gap_before(end.saturating_sub(OVERLAP));
        self.bytes.drain(..start);
        self.shown = end - start;
    }

    fn end(&mut self, ready: &mut VecDeque<Item>) {
        let bytes = std::mem::take(&mut self.bytes);
        if bytes.len() > self.shown {
            self.push(bytes, ready);
        }
        *self = Self::default();
    }

    /// The nearest start of a line, or else of a word. In base64 with neither, it is that of a group of four.
    fn gap_before(&self, end: usize) -> usize {
        let from = end.saturating_sub(SAMPLE);
        let near = &self.bytes[from..end];
        let gap = memchr::memrchr(b'\n', near).or_else(|| memchr::memrchr3(b' ', b',', b'&', near));
        gap.map_or(end & !3, |at| from + at + 1)
    }

    fn push(&mut self, mut window: Vec<u8>, ready: &mut VecDeque<Item>) {
        // tar pads with zeros, which would make a short text look binary. A form's line break may follow them.
        let end = window.iter().rposition(|byte| !matches!(byte, 0 | b'\r' | b'\n')).map_or(0, |last| last + 1);
        window.truncate(memchr::memchr(0, &window[end..]).map_or(window.len(), |zero| end + zero));
        let kind = FileKind::of(&window);
        let format = match *self.start.get_or_insert_with(|| (kind, opens_container(&window))) {
            // A PDF's streams may look like text, but they are none.
            (FileKind::Media, _) => {
                ready.push_back(Item::Unread);
                Format::Opaque
            }
            _ if kind != FileKind::Text || Charset::of(None, &window).is_some_and(Charset::is_wide) => Format::File,
            (_, true) => Format::Escaped,
            (_, false) => Format::Text,
        };
        ready.push_back(Item::Window(format, window));
    }
}

//! Cuts a stream into events, wherever its chunks happen to end, and writes events back in the same framing.

pub mod amazon;

use std::ops::Range;

use bytes::Bytes;
use smallvec::SmallVec;

use crate::json::{BOM, find_special};
use crate::limits::MAX_PARTS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Sse,
    /// A JSON value on each line.
    Lines,
    /// JSON objects one after another, or as the elements of one array.
    Values,
    /// The transport frames them, as WebSocket does.
    Messages,
    Amazon,
    /// Likewise, with our own events in chunks.
    AmazonChunks,
}

/// One event, or what stands between two.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    pub raw: Bytes,
    /// The event's data. None for a comment, and for punctuation.
    pub payload: Option<Bytes>,
    /// In `raw`: the event's name, and the lines that are neither that nor data, up to one past their limit.
    pub name: Range<usize>,
    pub others: SmallVec<[Range<usize>; 1]>,
}

impl Frame {
    pub fn message(raw: Bytes) -> Self {
        Self { payload: Some(raw.clone()), raw, ..Self::default() }
    }

    /// The event's name as clients read it: the last one, plain or not.
    pub fn last_name(&self) -> Bytes {
        let odd = self.others.iter().rev().find_map(|line| field(&self.raw, line, b"event"));
        self.raw.slice(odd.filter(|odd| odd.start > self.name.start).unwrap_or(self.name.clone()))
    }

    /// The last value of a field that is neither data nor a plain name.
    pub fn other(&self, name: &str) -> Option<&[u8]> {
        self.others.iter().rev().find_map(|line| field(&self.raw, line, name.as_bytes())).map(|value| &self.raw[value])
    }

    fn sse(raw: Bytes) -> Self {
        let mut frame = Self::default();
        let mut joined: Option<Vec<u8>> = None;
        for (line, _) in lines(&raw) {
            match (field(&raw, &line, b"data"), &frame.payload) {
                (Some(data), None) => frame.payload = Some(raw.slice(data)),
                (Some(data), Some(first)) => {
                    let joined = joined.get_or_insert_with(|| first.to_vec());
                    joined.push(b'\n');
                    joined.extend_from_slice(&raw[data]);
                }
                (None, _) => match field(&raw, &line, b"event").filter(|name| is_name(&raw[name.clone()])) {
                    Some(name) if frame.name.is_empty() => frame.name = name,
                    _ if line.is_empty() || frame.others.len() > MAX_PARTS => {}
                    _ => frame.others.push(line),
                },
            }
        }
        Self { raw, payload: joined.map(Bytes::from).or(frame.payload), ..frame }
    }
}

/// Whether an event's name is a few plain words, which need no scan.
fn is_name(name: &[u8]) -> bool {
    name.len() <= 48 && name.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'_' | b'.'))
}

/// Each line of an event, and where the next begins. A line ends at LF, CRLF or CR.
fn lines(raw: &[u8]) -> impl Iterator<Item = (Range<usize>, usize)> {
    let mut start = if raw.starts_with(BOM) { BOM.len() } else { 0 };
    std::iter::from_fn(move || {
        let rest = raw.get(start..).filter(|rest| !rest.is_empty())?;
        let line = start..start + memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len());
        start = (line.end + if raw[line.end..].starts_with(b"\r\n") { 2 } else { 1 }).min(raw.len());
        Some((line, start))
    })
}

fn field(raw: &[u8], line: &Range<usize>, name: &[u8]) -> Option<Range<usize>> {
    let value = match raw[line.clone()].strip_prefix(name)? {
        [b':', b' ', value @ ..] | [b':', value @ ..] | value @ [] => value,
        _ => return None,
    };
    Some(line.end - value.len()..line.end)
}

impl Framing {
    /// The frame with another payload.
    pub fn rewrite(self, frame: &Frame, payload: Vec<u8>) -> Bytes {
        let raw = &frame.raw;
        match self {
            Self::Values | Self::Messages => payload.into(),
            Self::Amazon | Self::AmazonChunks => amazon::rewrite(raw, payload),
            Self::Lines => [&payload, &raw[frame.payload.as_ref().map_or(0, Bytes::len)..]].concat().into(),
            Self::Sse => {
                let (mut out, mut payload) = (Vec::with_capacity(raw.len() + 64), Some(payload));
                for (line, next) in lines(raw) {
                    let Some(data) = field(raw, &line, b"data") else {
                        out.extend_from_slice(&raw[line.start..next]);
                        continue;
                    };
                    let Some(payload) = payload.take() else { continue };
                    out.extend_from_slice(if data.start > line.start + 4 {
                        &raw[line.start..data.start]
                    } else {
                        b"data:"
                    });
                    for (at, (piece, _)) in lines(&payload).enumerate() {
                        out.extend_from_slice(if at > 0 { b"\ndata: " } else { b"" });
                        out.extend_from_slice(&payload[piece]);
                    }
                    out.extend_from_slice(&raw[line.end..next]);
                }
                out.into()
            }
        }
    }

    /// An event of our own. `name` may be empty.
    pub fn event(self, name: &str, json: &str) -> Bytes {
        match self {
            Self::Sse if name.is_empty() => format!("data: {json}\n\n"),
            Self::Sse => format!("event: {name}\ndata: {json}\n\n"),
            Self::Lines | Self::Values => format!("{json}\n"),
            Self::Messages => json.into(),
            Self::Amazon => return amazon::event(name, json),
            Self::AmazonChunks => return amazon::chunk(json),
        }
        .into()
    }
}

/// The part of an event that has come so far, and how far it has been searched for its end.
pub struct Framer {
    pub framing: Framing,
    partial: Vec<u8>,
    /// For SSE: the current line is not empty, and the last byte was CR.
    in_line: bool,
    after_cr: bool,
    /// For values: open braces, and the state within a string.
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Framer {
    pub fn new(framing: Framing) -> Self {
        let (partial, in_line, after_cr, depth, in_string, escaped) = Default::default();
        Self { framing, partial, in_line, after_cr, depth, in_string, escaped }
    }

    pub fn held(&self) -> usize {
        self.partial.len()
    }

    /// Takes the next frame off the front of `chunk`; or, if none ends there, keeps all of it.
    pub fn next(&mut self, chunk: &mut Bytes) -> Option<Frame> {
        if chunk.is_empty() {
            return None;
        }
        let end = match self.framing {
            Framing::Sse => self.sse_end(chunk),
            Framing::Lines => memchr::memchr(b'\n', chunk).map(|at| at + 1),
            Framing::Values => self.value_end(chunk),
            Framing::Messages => Some(chunk.len()),
            Framing::Amazon | Framing::AmazonChunks => amazon::end(&self.partial, chunk),
        };
        let piece = chunk.split_to(end.unwrap_or(chunk.len()));
        if end.is_some() && self.partial.is_empty() {
            return Some(self.frame(piece));
        }
        self.partial.extend_from_slice(&piece);
        end.and_then(|_| self.rest())
    }

    /// What has come of an event that never ended. Some clients use it all the same.
    pub fn rest(&mut self) -> Option<Frame> {
        let raw = Bytes::from(std::mem::take(&mut self.partial));
        (!raw.is_empty()).then(|| self.frame(raw))
    }

    fn frame(&self, raw: Bytes) -> Frame {
        match self.framing {
            Framing::Sse => Frame::sse(raw),
            Framing::Messages => Frame::message(raw),
            Framing::Amazon | Framing::AmazonChunks => amazon::frame(raw),
            _ if raw.iter().all(is_punctuation) => Frame { raw, ..Frame::default() },
            Framing::Lines => Frame { payload: Some(raw.slice(..raw.trim_ascii_end().len())), raw, ..Frame::default() },
            Framing::Values => Frame::message(raw),
        }
    }

    /// An event ends at an empty line. If that is a CR at the end of a chunk, its LF becomes a frame of its own.
    fn sse_end(&mut self, chunk: &[u8]) -> Option<usize> {
        let mut at = 0;
        if std::mem::take(&mut self.after_cr) && chunk[0] == b'\n' {
            if self.partial.is_empty() {
                return Some(1);
            }
            at = 1;
        }
        while let Some(length) = memchr::memchr2(b'\n', b'\r', &chunk[at..]) {
            let empty = length == 0 && !self.in_line;
            at += length;
            self.after_cr = chunk[at..] == *b"\r";
            at += if chunk[at..].starts_with(b"\r\n") { 2 } else { 1 };
            self.in_line = false;
            if empty {
                return Some(at);
            }
        }
        self.in_line |= at < chunk.len();
        None
    }

    fn value_end(&mut self, chunk: &[u8]) -> Option<usize> {
        if self.depth == 0 && self.partial.is_empty() && is_punctuation(&chunk[0]) {
            return Some(chunk.iter().take_while(|byte| is_punctuation(byte)).count());
        }
        let mut at = 0;
        while at < chunk.len() {
            if std::mem::take(&mut self.escaped) {
                at += 1;
                continue;
            }
            if self.in_string {
                at = find_special(chunk, at)?;
            }
            match chunk[at] {
                b'"' => self.in_string = !self.in_string,
                b'\\' => self.escaped = self.in_string,
                b'{' if self.depth == 0 && (at > 0 || !self.partial.is_empty()) => return Some(at),
                b'{' => self.depth += 1,
                b'}' if self.depth > 0 => {
                    self.depth -= 1;
                    if self.depth == 0 {
                        return Some(at + 1);
                    }
                }
                _ => {}
            }
            at += 1;
        }
        None
    }
}

fn is_punctuation(byte: &u8) -> bool {
    byte.is_ascii_whitespace() || matches!(byte, b'[' | b']' | b',')
}

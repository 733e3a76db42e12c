//! Percent-encodes the characters that clients such as curl leave raw in a URL, and that the `http` crate refuses, as
//! in `?q=stars:>100`. hyper has no hook between reading a request and parsing its URL, so this works on the bytes.
//!
//! Finding each request line means following the bodies' framing. hyper alone decides what a request is, and inspection
//! comes after both, so a disagreement here cannot let anything out unscanned.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use smallvec::SmallVec;
use tokio::io::{AsyncRead, ReadBuf};

/// Enough of a line to read a framing header or the size of a chunk.
const LINE_START: usize = 64;

/// Escapes the request targets of one HTTP/1 connection.
#[derive(Default)]
pub struct TargetEscaper {
    cursor: Cursor,
    /// Escaped bytes that the reader has not taken yet.
    pub unread: Bytes,
}

impl TargetEscaper {
    /// Whether all that has been read is whole requests.
    pub fn is_between_requests(&self) -> bool {
        self.cursor.part == Part::Method && self.cursor.line.is_empty()
    }

    pub fn poll_read(
        &mut self,
        stream: Pin<&mut impl AsyncRead>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            let start = buf.filled().len();
            ready!(stream.poll_read(cx, buf))?;
            let Some(escaped) = self.cursor.escape(&buf.filled()[start..]) else { return Poll::Ready(Ok(())) };
            buf.set_filled(start);
            self.unread = escaped.into();
        }
        buf.put_slice(&self.unread.split_to(self.unread.len().min(buf.remaining())));
        Poll::Ready(Ok(()))
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Part {
    #[default]
    Method,
    Path,
    Query,
    Version,
    Header,
    /// With the number of bytes left.
    Body(u64),
    ChunkSize,
    /// With the number of bytes left, the closing CRLF included.
    Chunk(u64),
    Trailer,
    /// The rest may be a tunnel or another protocol, or its framing is unclear. Nothing more is changed.
    Opaque,
}

/// A place in a stream of requests.
#[derive(Default)]
struct Cursor {
    part: Part,
    /// The start of the current line, or the method.
    line: SmallVec<[u8; LINE_START]>,
    /// What follows the current head, by the headers so far.
    after_head: Part,
}

impl Cursor {
    /// Moves past `input`. `None` if nothing in it needs escaping.
    fn escape(&mut self, input: &[u8]) -> Option<Vec<u8>> {
        let (mut escaped, mut copied, mut at) = (Vec::new(), 0, 0);
        while let Some(&byte) = input.get(at) {
            if matches!((self.part, byte), (Part::Path, b'<' | b'>' | b'`') | (Part::Query, b'<' | b'>' | b'"')) {
                escaped.extend_from_slice(&input[copied..at]);
                escaped.extend_from_slice(percent_encoding::percent_encode_byte(byte).as_bytes());
                copied = at + 1;
            }
            at += self.advance(&input[at..]);
        }
        (copied > 0).then(|| [&escaped, &input[copied..]].concat())
    }

    /// Takes one byte of a method or a target, or as much of another part as there is. Gives the count.
    fn advance(&mut self, input: &[u8]) -> usize {
        match (self.part, input[0]) {
            (Part::Method, b' ') => {
                self.after_head = if *self.line == *b"CONNECT" { Part::Opaque } else { Part::Method };
                self.part = Part::Path;
            }
            // Empty lines may come before a request.
            (Part::Method, b'\r' | b'\n') => {}
            (Part::Method, _) => self.keep(&input[..1]),
            (Part::Path, b'?') => self.part = Part::Query,
            (Part::Path | Part::Query, b' ') => self.part = Part::Version,
            (Part::Path | Part::Query, _) => {}
            (Part::Body(left), _) => return self.skip(input, left, Part::Body, Part::Method),
            (Part::Chunk(left), _) => return self.skip(input, left, Part::Chunk, Part::ChunkSize),
            (Part::Opaque, _) => return input.len(),
            (Part::Version | Part::Header | Part::ChunkSize | Part::Trailer, _) => return self.read_line(input),
        }
        1
    }

    fn skip(&mut self, input: &[u8], left: u64, unfinished: fn(u64) -> Part, next: Part) -> usize {
        let count = left.min(input.len() as u64);
        self.part = if count == left { next } else { unfinished(left - count) };
        count as usize
    }

    fn keep(&mut self, bytes: &[u8]) {
        self.line.extend_from_slice(&bytes[..bytes.len().min(LINE_START - self.line.len())]);
    }

    fn read_line(&mut self, input: &[u8]) -> usize {
        let Some(end) = memchr::memchr(b'\n', input) else {
            self.keep(input);
            return input.len();
        };
        let mut line = &input[..end.min(LINE_START)];
        if !self.line.is_empty() {
            self.keep(line);
            line = &self.line;
        }
        let is_blank = matches!(line, [] | [b'\r']);
        self.part = match self.part {
            Part::Version => Part::Header,
            Part::Header if is_blank => self.after_head,
            Part::Header => {
                self.after_head = after_header(line, self.after_head);
                Part::Header
            }
            Part::ChunkSize => after_chunk_size(line),
            Part::Trailer if is_blank => Part::Method,
            part => part,
        };
        self.line.clear();
        end + 1
    }
}

/// What follows a head that has this header line, and earlier ones that said `so_far`.
fn after_header(line: &[u8], so_far: Part) -> Part {
    let value_of = |name: &str| {
        let (start, value) = line.split_at_checked(name.len())?;
        start.eq_ignore_ascii_case(name.as_bytes()).then_some(value)
    };
    if so_far == Part::Opaque || value_of("upgrade:").is_some() {
        return Part::Opaque;
    }
    // hyper refuses a request whose last transfer coding is not chunked, and ignores a length beside one.
    if so_far == Part::ChunkSize || value_of("transfer-encoding:").is_some() {
        return Part::ChunkSize;
    }
    match value_of("content-length:") {
        None => so_far,
        Some(length) if line.len() < LINE_START => number(length, 10).map_or(Part::Opaque, Part::Body),
        Some(_) => Part::Opaque,
    }
}

fn after_chunk_size(line: &[u8]) -> Part {
    let digits = &line[..memchr::memchr(b';', line).unwrap_or(line.len())];
    match number(digits, 16).filter(|_| digits.len() < LINE_START) {
        Some(0) => Part::Trailer,
        Some(size) => Part::Chunk(size.saturating_add(2)),
        None => Part::Opaque,
    }
}

fn number(digits: &[u8], radix: u32) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(digits.trim_ascii()).ok()?, radix).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const RAW: &str = "GET /<\"`?q=<>\"` HTTP/1.1\r\nETag: \"<a>\"\r\n\r\n";
    const ESCAPED: &str = "GET /%3C\"%60?q=%3C%3E%22` HTTP/1.1\r\nETag: \"<a>\"\r\n\r\n";

    fn escape(input: &str, split: usize) -> String {
        let mut cursor = Cursor::default();
        let pieces = input.as_bytes().chunks(split).flat_map(|piece| cursor.escape(piece).unwrap_or(piece.to_vec()));
        String::from_utf8(pieces.collect()).unwrap()
    }

    /// A request as it is sent, and as hyper should get it. Each body looks like a request.
    fn request() -> impl Strategy<Value = (String, String)> {
        let length = RAW.len();
        let chunk = format!("{length:X};a=\"{}\"\r\n{RAW}\r\n", "b".repeat(LINE_START));
        let untouched = [
            format!("POST / HTTP/1.1\r\nContent-Length: {length}\r\n\r\n{RAW}"),
            format!("\r\nPUT / HTTP/1.1\ncontent-length:{length} \n\n{RAW}"),
            "POST / HTTP/1.1\r\nContent-Length: 0\r\n\r\n".to_owned(),
            format!("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n{chunk}{chunk}0\r\nA: <b>\r\n\r\n"),
        ];
        let untouched = prop::sample::select(untouched.to_vec()).prop_map(|request| (request.clone(), request));
        prop_oneof![Just((RAW.to_owned(), ESCAPED.to_owned())), untouched]
    }

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn only_targets_change_however_the_input_is_split(
            requests in prop::collection::vec(request(), 1..8), split in 1..400usize,
        ) {
            let (sent, expected): (String, String) = requests.into_iter().unzip();
            prop_assert_eq!(escape(&sent, split), expected);
        }
    }

    #[test]
    fn nothing_changes_after_a_head_that_may_end_http() {
        for head in ["CONNECT a:80 HTTP/1.1\r\nContent-Length: 0", "GET / HTTP/1.1\r\nUpgrade: websocket"] {
            let sent = format!("{head}\r\n\r\n{RAW}");
            assert_eq!(escape(&sent, 7), sent);
        }
    }
}

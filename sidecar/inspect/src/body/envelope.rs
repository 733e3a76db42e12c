//! What is taken off a whole body before its parts are named, and put back on after a rewrite.

use std::io::Read;
use std::ops::Range;

use bytes::Bytes;
use flate2::read::GzDecoder;

use super::aws_chunked::Dechunker;
use super::charset::Charset;
use super::mime;
use crate::json::Document;

pub enum Envelope {
    Charset(Charset),
    /// S3's `aws-chunked`. A rewritten body goes without it, since each chunk may be signed.
    Chunked,
    /// One gRPC message.
    Grpc,
    /// A file with a request on each line, at this place in a form. It is read as an array.
    Batch(Range<usize>),
}

pub struct Opened {
    pub envelope: Envelope,
    pub content: Bytes,
    /// The bytes of the envelope itself, which are scanned too.
    pub beside: Vec<u8>,
}

impl Opened {
    fn new(envelope: Envelope, content: impl Into<Bytes>, beside: Vec<u8>) -> Option<Self> {
        Some(Self { envelope, content: content.into(), beside })
    }

    pub fn charset(charset: Charset, body: &[u8]) -> Option<Self> {
        Self::new(Envelope::Charset(charset), charset.decode(body), Vec::new())
    }

    /// None if the body is not framed so.
    pub fn chunked(body: &[u8]) -> Option<Self> {
        let (mut content, mut dechunker) = (Vec::with_capacity(body.len()), Dechunker::default());
        let beside = dechunker.feed(body, true, &mut content);
        Self::new(Envelope::Chunked, content, beside).filter(|_| dechunker.is_between_chunks())
    }

    /// None also if it expands to more than `limit`.
    pub fn grpc(body: &Bytes, limit: usize) -> Option<Self> {
        let (&[is_compressed, length @ ..], message) = body.split_first_chunk::<5>()?;
        if u32::from_be_bytes(length) as usize != message.len() {
            return None;
        }
        if is_compressed == 0 {
            return Self::new(Envelope::Grpc, body.slice(5..), Vec::new());
        }
        let mut content = Vec::new();
        GzDecoder::new(message).take(limit as u64).read_to_end(&mut content).ok().filter(|length| *length < limit)?;
        Self::new(Envelope::Grpc, content, message.into())
    }

    /// `boundary` is None for a file that is the whole body.
    pub fn batch(body: &[u8], boundary: Option<&[u8]>) -> Option<Self> {
        let file = boundary.map_or(Some(0..body.len()), |boundary| mime::longest_content(body, boundary))?;
        let text = body[file.clone()].strip_prefix(crate::json::BOM).unwrap_or(&body[file.clone()]);
        let lines: Vec<_> = text.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty()).collect();
        let is_whole = |line: &&[u8]| Document::parse(line, 128).is_ok_and(|line| line.root().is_object());
        let content = lines.iter().all(is_whole).then(|| [b"[", &lines.join(&b","[..])[..], b"]"].concat())?;
        Self::new(Envelope::Batch(file.clone()), content, [&body[..file.start], &body[file.end..]].concat())
    }
}

impl Envelope {
    /// The body that was `original`, with this content.
    pub fn seal(&self, original: &[u8], content: Vec<u8>) -> Vec<u8> {
        match self {
            Self::Charset(charset) => charset.encode(&content),
            Self::Chunked => content,
            Self::Grpc => [&[0][..], &(content.len() as u32).to_be_bytes(), &content].concat(),
            Self::Batch(file) => {
                let mut body = original[..file.start].to_vec();
                if let Ok(lines) = Document::parse(&content, usize::MAX) {
                    lines.root().elements().for_each(|line| body.extend(line.raw().iter().chain(b"\n")));
                }
                [&body, &original[file.end..]].concat()
            }
        }
    }
}

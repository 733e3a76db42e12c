//! Consecutive records of one pod, and how an object holds several such runs.
//!
//! An object is zstd over lines. A segment is a header, `{"segment":1,...}`, and then its records as they were written.
//! An object unpacks to at most [`MAX_OBJECT_BYTES`].

use std::collections::BTreeMap;
use std::io::Read;

use bytes::Bytes;
use outrider_audit::{Checkpoint, Envelope};
use serde::{Deserialize, Serialize};

pub const MAX_OBJECT_BYTES: u64 = 64 << 20;
const VERSION: u32 = 1;
const HEADER: &[u8] = br#"{"segment":"#;

#[derive(Debug, thiserror::Error)]
pub enum SegmentError {
    #[error(
        "a batch is a checkpoint or an empty line, and then consecutive records of its chain, each as it was written"
    )]
    Batch,
    #[error("it does not unpack, or is over {} MiB", MAX_OBJECT_BYTES >> 20)]
    Packing,
    #[error("a segment's header is malformed, or of a later release")]
    Header,
}

/// The pod whose token handed the records over.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub namespace: String,
    pub pod: String,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub segment: u32,
    #[serde(flatten)]
    pub owner: Owner,
    /// For its last record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<Checkpoint>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    pub header: Header,
    /// Each with its newline.
    pub records: Bytes,
}

/// Without their newlines.
pub(crate) fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', text).map(move |end| &text[std::mem::replace(&mut start, end + 1)..end])
}

impl Segment {
    /// Reads what a sidecar has sent.
    pub fn from_batch(owner: Owner, batch: &[u8]) -> Result<Self, SegmentError> {
        let first = lines(batch).next().ok_or(SegmentError::Batch)?;
        let checkpoint =
            (!first.is_empty()).then(|| serde_json::from_slice(first)).transpose().map_err(|_| SegmentError::Batch)?;
        let (records, mut last) = (&batch[first.len() + 1..], None::<Envelope<'_>>);
        for line in lines(records) {
            let follows = |it: &Envelope<'_>| {
                last.is_none_or(|last| (it.chain, it.seq, it.prev) == (last.chain, last.seq + 1, last.hash))
            };
            last = Some(Envelope::of(line).filter(|it| it.is_intact() && follows(it)).ok_or(SegmentError::Batch)?);
        }
        let is_name =
            |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        if last.is_none() || !records.ends_with(b"\n") || !is_name(&owner.namespace) {
            return Err(SegmentError::Batch);
        }
        // A copy, so that it does not keep a larger buffer alive.
        Ok(Self { header: Header { segment: VERSION, owner, checkpoint }, records: Bytes::copy_from_slice(records) })
    }

    /// Its first record and its last.
    pub(crate) fn ends(&self) -> Option<(Envelope<'_>, Envelope<'_>)> {
        let last = self.records.strip_suffix(b"\n")?.rsplit(|byte| *byte == b'\n').next()?;
        Envelope::of(lines(&self.records).next()?).zip(Envelope::of(last))
    }
}

impl Header {
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        serde_json::to_writer(&mut *out, self).expect("a header has only texts and numbers");
        out.push(b'\n');
    }
}

pub fn pack(lines: &[u8]) -> std::io::Result<Vec<u8>> {
    zstd::bulk::compress(lines, zstd::DEFAULT_COMPRESSION_LEVEL)
}

pub fn unpack(object: &[u8]) -> Result<Vec<Segment>, SegmentError> {
    let stated = zstd::zstd_safe::get_frame_content_size(object).ok().flatten().unwrap_or(0);
    let mut text = Vec::with_capacity(stated.min(MAX_OBJECT_BYTES) as usize + 1);
    let decoder = zstd::Decoder::with_buffer(object).map_err(|_| SegmentError::Packing)?;
    match decoder.take(MAX_OBJECT_BYTES + 1).read_to_end(&mut text) {
        Ok(length) if length as u64 <= MAX_OBJECT_BYTES => segments(text.into()),
        _ => Err(SegmentError::Packing),
    }
}

pub fn segments(mut text: Bytes) -> Result<Vec<Segment>, SegmentError> {
    let (mut segments, next) = (Vec::new(), [b"\n", HEADER].concat());
    let next = memchr::memmem::Finder::new(&next);
    while !text.is_empty() {
        let mut records = text.split_to(next.find(&text).map_or(text.len(), |at| at + 1));
        let header = records.split_to(memchr::memchr(b'\n', &records).ok_or(SegmentError::Header)? + 1);
        let header = serde_json::from_slice(&header).ok().filter(|header: &Header| header.segment == VERSION);
        segments.push(Segment {
            header: header.filter(|_| records.is_empty() || records.ends_with(b"\n")).ok_or(SegmentError::Header)?,
            records,
        });
    }
    Ok(segments)
}

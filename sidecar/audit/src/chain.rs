//! The envelope that ties each line to the one before it:
//! `{"audit":1,"chain":"…","seq":7,FIELDS,"prev":"…","hash":"…"}`, where `hash` is the SHA-256 of the bytes
//! before `,"hash"`.

use std::io::{self, BufRead};

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

/// The format's version, the value of `audit` in every line.
pub const VERSION: u32 = 1;

/// A SHA-256 in lower-case hex.
pub(crate) type Hash = [u8; 64];

const MARKER: &[u8] = br#"{"audit":"#;
const PREV: &[u8] = br#","prev":""#;
const HASH: &[u8] = br#","hash":""#;

/// The end of a chain. An empty chain's is sequence number 0 with a hash of zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Head {
    pub seq: u64,
    pub hash: Hash,
}

impl Head {
    pub const EMPTY: Self = Self { seq: 0, hash: [b'0'; 64] };

    /// Appends the line for `object`, a serialised record, to `out`.
    pub fn append(&mut self, chain: &str, object: &[u8], out: &mut Vec<u8>) {
        self.seq += 1;
        let start = out.len();
        let mut number = itoa::Buffer::new();
        out.extend_from_slice(MARKER);
        out.extend_from_slice(number.format(VERSION).as_bytes());
        out.extend_from_slice(br#","chain":""#);
        out.extend_from_slice(chain.as_bytes());
        out.extend_from_slice(br#"","seq":"#);
        out.extend_from_slice(number.format(self.seq).as_bytes());
        out.push(b',');
        out.extend_from_slice(&object[1..object.len() - 1]);
        out.extend_from_slice(PREV);
        out.extend_from_slice(&self.hash);
        out.push(b'"');
        self.hash = hash(&out[start..]);
        out.extend_from_slice(HASH);
        out.extend_from_slice(&self.hash);
        out.extend_from_slice(b"\"}\n");
    }
}

/// A line's envelope.
pub(crate) struct Link<'a> {
    pub chain: &'a str,
    pub head: Head,
    pub prev: Hash,
    /// Whether the line's bytes give its `hash`.
    pub intact: bool,
}

impl<'a> Link<'a> {
    /// `None` when the envelope is incomplete or of another version.
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let envelope @ Envelope { chain, seq, prev, hash, .. } = Envelope::of(line)?;
        Some(Self { chain, head: Head { seq, hash }, prev, intact: envelope.is_intact() })
    }
}

/// What a line says of its place in its chain.
#[derive(Clone, Copy, Debug)]
pub struct Envelope<'a> {
    pub chain: &'a str,
    pub seq: u64,
    /// In hex.
    pub prev: [u8; 64],
    pub hash: [u8; 64],
    hashed: &'a [u8],
}

impl<'a> Envelope<'a> {
    /// Whether the line's bytes give its `hash`.
    pub fn is_intact(&self) -> bool {
        hash(self.hashed) == self.hash
    }

    /// `None` when it is incomplete or of another version. The line has no newline.
    pub fn of(line: &'a [u8]) -> Option<Self> {
        let (hashed, stated) = split_hash(line.strip_suffix(b"}")?, HASH)?;
        let (fields, prev) = split_hash(hashed, PREV)?;
        if version(fields)? != VERSION {
            return None;
        }
        let mut fields = fields.splitn(4, |&byte| byte == b',').skip(1);
        let chain = fields.next()?.strip_prefix(br#""chain":""#)?.strip_suffix(b"\"")?;
        let seq: u64 = str::from_utf8(fields.next()?.strip_prefix(br#""seq":"#)?).ok()?.parse().ok()?;
        (1..u64::MAX).contains(&seq).then_some(Self {
            chain: str::from_utf8(chain).ok()?,
            seq,
            prev,
            hash: stated,
            hashed,
        })
    }
}

/// The record in `line`, less whatever a log collector put before it.
pub(crate) fn find(line: &[u8]) -> Option<&[u8]> {
    memchr::memmem::find(line, MARKER).map(|start| line[start..].trim_ascii_end())
}

/// The lines of a saved log. Docker and most collectors wrap each in JSON, as `{"log": LINE}`.
pub fn lines(input: impl BufRead) -> impl Iterator<Item = io::Result<Vec<u8>>> {
    #[derive(serde::Deserialize)]
    struct Wrapped {
        log: String,
    }
    let unwrap = |line: Vec<u8>| match find(&line).is_none().then(|| serde_json::from_slice(&line)) {
        Some(Ok(Wrapped { log })) if !poses_as_record(&line) => log.into_bytes(),
        _ => line,
    };
    input.split(b'\n').map(move |line| line.map(unwrap))
}

/// A JSON line that a reader would take for a record, though it lacks the envelope's exact form.
pub(crate) fn poses_as_record(line: &[u8]) -> bool {
    serde_json::from_slice::<serde_json::Value>(line)
        .is_ok_and(|value| ["audit", "policyDigest"].iter().any(|key| value.get(key).is_some()))
}

pub(crate) fn version(line: &[u8]) -> Option<u32> {
    let digits = line.strip_prefix(MARKER)?.split(|&byte| byte == b',').next()?;
    str::from_utf8(digits).ok()?.parse().ok()
}

fn split_hash<'a>(bytes: &'a [u8], key: &[u8]) -> Option<(&'a [u8], Hash)> {
    let (rest, hash) = bytes.strip_suffix(b"\"")?.split_last_chunk::<64>()?;
    Some((rest.strip_suffix(key)?, *hash))
}

pub(crate) fn hash(bytes: &[u8]) -> Hash {
    let mut hex = [0; 64];
    HEXLOWER.encode_mut(&Sha256::digest(bytes), &mut hex);
    hex
}

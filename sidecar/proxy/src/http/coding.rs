//! Content codings. Decoding goes in bounded steps, so the caller decides how far a body may expand. Nothing is ever
//! encoded: a clean body leaves as it came, and a rewritten one leaves plain.

use brotli::enc::StandardAlloc;
use brotli::{BrotliDecompressStream, BrotliResult, BrotliState, SliceWrapper};
use bytes::{Buf, Bytes};
use flate2::{Decompress, FlushDecompress, Status};
use http::header::CONTENT_ENCODING;
use http::{HeaderMap, HeaderValue};
use zstd::zstd_safe::{DCtx, DParameter, InBuffer, OutBuffer};

use super::headers::items;

/// The most that one step produces.
const STEP: usize = 32 * 1024;
const MAX_LAYERS: usize = 3;
/// 8 MiB, the largest window that HTTP allows zstd.
const ZSTD_WINDOW_LOG: u32 = 23;

#[derive(Debug, thiserror::Error, PartialEq)]
pub enum CodingError {
    #[error("the body's encoding is not gzip, deflate, br or zstd, or has more than {MAX_LAYERS} layers")]
    Unknown,
    #[error("the body does not decompress as its encoding says")]
    Corrupt,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coding {
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

impl Coding {
    /// `None` is the identity coding.
    pub fn parse(name: &[u8]) -> Result<Option<Self>, CodingError> {
        let mut lower = smallvec::SmallVec::<[u8; 16]>::from_slice(name.trim_ascii());
        lower.make_ascii_lowercase();
        match lower.as_slice() {
            // S3's framing leaves the text plain.
            b"" | b"identity" | b"aws-chunked" => Ok(None),
            b"gzip" | b"x-gzip" => Ok(Some(Self::Gzip)),
            b"deflate" => Ok(Some(Self::Deflate)),
            b"br" => Ok(Some(Self::Brotli)),
            b"zstd" => Ok(Some(Self::Zstd)),
            name if names_no_compression(name) => Ok(None),
            _ => Err(CodingError::Unknown),
        }
    }
}

/// Servers put a charset, a media type or a word from MIME in `Content-Encoding` by mistake, and clients ignore it. Any
/// other unknown name may be a compression that the client can undo and the scanner cannot.
fn names_no_compression(name: &[u8]) -> bool {
    const WORDS: [&str; 8] = ["none", "binary", "7bit", "8bit", "text", "plain", "ascii", "us-ascii"];
    const STARTS: [&str; 9] =
        ["utf", "iso-8859", "iso8859", "latin", "windows-125", "cp125", "charset=", "text/", "application/json"];
    WORDS.iter().any(|word| name == word.as_bytes()) || STARTS.iter().any(|start| name.starts_with(start.as_bytes()))
}

/// Leaves only what can be scanned in a header that offers codings.
pub fn narrow(headers: &mut HeaderMap, name: http::HeaderName) {
    let known = |offer: &&[u8]| Coding::parse(offer.split(|byte| *byte == b';').next().unwrap_or_default()).is_ok();
    let offers = || items(headers, &name);
    if offers().all(|offer| known(&offer)) {
        return;
    }
    let kept = offers().filter(known).collect::<Vec<_>>().join(&b","[..]);
    let kept = HeaderValue::from_bytes(&kept).ok().filter(|kept| !kept.is_empty());
    headers.insert(name, kept.unwrap_or(HeaderValue::from_static("identity")));
}

/// Undoes a body's codings: `feed` it a chunk, then call `step` until that gives nothing.
pub struct Decoder {
    /// Outermost first.
    layers: Vec<Layer>,
    intermediate: usize,
}

impl Decoder {
    pub fn new(coding: Coding) -> Self {
        Self { layers: vec![Layer::new(coding)], intermediate: 0 }
    }

    /// `None` for a body that is not encoded.
    pub fn for_body(headers: &HeaderMap) -> Result<Option<Self>, CodingError> {
        let mut layers = Vec::new();
        for name in items(headers, &CONTENT_ENCODING) {
            layers.extend(Coding::parse(name)?.map(Layer::new));
            if layers.len() > MAX_LAYERS {
                return Err(CodingError::Unknown);
            }
        }
        layers.reverse();
        Ok((!layers.is_empty()).then_some(Self { layers, intermediate: 0 }))
    }

    pub fn feed(&mut self, chunk: Bytes) {
        self.layers[0].feed(chunk);
    }

    /// The next piece of plain text, or `None` when more input is needed. A piece is empty when only an outer layer
    /// advanced, so that a caller can count the work and yield.
    pub fn step(&mut self) -> Result<Option<Bytes>, CodingError> {
        for index in (0..self.layers.len()).rev() {
            if let Some(piece) = self.layers[index].step()? {
                let Some(inner) = self.layers.get_mut(index + 1) else { return Ok(Some(piece)) };
                self.intermediate += piece.len();
                inner.feed(piece);
                return Ok(Some(Bytes::new()));
            }
        }
        Ok(None)
    }

    /// Bytes that have passed between layers: a bomb can hide there and yield no plain text at all.
    pub fn intermediate(&self) -> usize {
        self.intermediate
    }

    /// The memory that its windows and tables fill now.
    pub fn footprint(&self) -> usize {
        self.layers.iter().filter_map(|layer| layer.state.as_ref()).map(State::footprint).sum()
    }

    /// The most that one step could add to the footprint, where that may be megabytes: brotli may fill its whole window
    /// before it gives a byte.
    pub fn largest_leap(&self) -> usize {
        let window = |layer: &Layer| match (&layer.state, layer.input.first()) {
            (Some(State::Brotli(state)), _) if state.rb_roundtrips == 0 => {
                (1_usize << state.window_bits.max(17)).saturating_sub(state.pos.unsigned_abs() as usize)
            }
            // RFC 7932, section 9.1: these bits give the windows that are larger than 128 KiB.
            (None, Some(first)) if layer.coding == Coding::Brotli => 1 << (17 + (first & 1) * (first >> 1 & 7)),
            _ => 0,
        };
        self.layers.iter().map(window).sum()
    }

    /// Fails if the input stopped in the middle of a stream.
    pub fn finish(&self) -> Result<(), CodingError> {
        let whole = |layer: &Layer| layer.state.is_none() && layer.input.is_empty();
        if self.layers.iter().all(whole) { Ok(()) } else { Err(CodingError::Corrupt) }
    }
}

struct Layer {
    coding: Coding,
    input: Bytes,
    /// `None` between streams: gzip members and zstd frames may follow one another.
    state: Option<State>,
}

enum State {
    Flate(Decompress),
    Brotli(Box<BrotliState<StandardAlloc, StandardAlloc, StandardAlloc>>),
    Zstd { context: DCtx<'static>, written: usize },
}

impl Layer {
    fn new(coding: Coding) -> Self {
        Self { coding, input: Bytes::new(), state: None }
    }

    fn feed(&mut self, chunk: Bytes) {
        self.input = if self.input.is_empty() { chunk } else { [&self.input[..], &chunk[..]].concat().into() };
    }

    fn step(&mut self) -> Result<Option<Bytes>, CodingError> {
        let mut output = Vec::new();
        loop {
            let state = match &mut self.state {
                Some(state) => state,
                // No stream is shorter than a byte, and telling zlib from raw deflate takes two.
                None if self.input.len() < 1 + usize::from(self.coding == Coding::Deflate) => return Ok(None),
                None => self.state.insert(State::new(self.coding, &self.input)?),
            };
            output.resize(STEP, 0);
            let (read, written, ended) = state.run(&self.input, &mut output)?;
            self.input.advance(read);
            if ended {
                self.state = None;
            }
            if written > 0 || ended {
                output.truncate(written);
                output.shrink_to_fit();
                return Ok(Some(output.into()));
            }
            if read == 0 {
                return Ok(None);
            }
        }
    }
}

impl State {
    fn new(coding: Coding, start: &[u8]) -> Result<Self, CodingError> {
        Ok(match coding {
            Coding::Gzip => Self::Flate(Decompress::new_gzip(15)),
            Coding::Deflate => {
                // The standard says zlib, and some senders leave its header out.
                let zlib = matches!(start, [a, b, ..] if a & 0x0f == 8 && u16::from_be_bytes([*a, *b]) % 31 == 0);
                Self::Flate(Decompress::new(zlib))
            }
            Coding::Brotli => {
                let alloc = StandardAlloc::default;
                Self::Brotli(Box::new(BrotliState::new_strict(alloc(), alloc(), alloc())))
            }
            Coding::Zstd => {
                let mut context = DCtx::try_create().ok_or(CodingError::Corrupt)?;
                context.set_parameter(DParameter::WindowLogMax(ZSTD_WINDOW_LOG)).map_err(|_| CodingError::Corrupt)?;
                Self::Zstd { context, written: 0 }
            }
        })
    }

    /// A window is allocated whole, but takes memory only as far as it has been written.
    fn footprint(&self) -> usize {
        match self {
            // Its window of 32 KiB counts among a connection's buffers.
            Self::Flate(_) => 0,
            Self::Brotli(state) => {
                let filled = if state.rb_roundtrips == 0 { state.pos } else { state.ringbuffer_size };
                let tables = [&state.literal_hgroup, &state.insert_copy_hgroup, &state.distance_hgroup];
                let tables: usize = tables.iter().map(|group| size_of_val(group.codes.slice())).sum();
                usize::try_from(filled).unwrap_or_default() + tables
            }
            Self::Zstd { context, written } => context.sizeof().min(*written),
        }
    }

    /// Bytes read, bytes written, and whether the stream ended.
    fn run(&mut self, input: &[u8], output: &mut [u8]) -> Result<(usize, usize, bool), CodingError> {
        match self {
            Self::Flate(flate) => {
                let (read, written) = (flate.total_in(), flate.total_out());
                let status =
                    flate.decompress(input, output, FlushDecompress::None).map_err(|_| CodingError::Corrupt)?;
                let (read, written) = (flate.total_in() - read, flate.total_out() - written);
                Ok((read as usize, written as usize, status == Status::StreamEnd))
            }
            Self::Brotli(state) => {
                let (mut unread, mut read, mut room, mut written) = (input.len(), 0, output.len(), 0);
                match BrotliDecompressStream(
                    &mut unread,
                    &mut read,
                    input,
                    &mut room,
                    &mut written,
                    output,
                    &mut 0,
                    state,
                ) {
                    BrotliResult::ResultFailure => Err(CodingError::Corrupt),
                    result => Ok((read, written, matches!(result, BrotliResult::ResultSuccess))),
                }
            }
            Self::Zstd { context, written } => {
                let (mut input, mut output) = (InBuffer::around(input), OutBuffer::around(output));
                let wanted = context.decompress_stream(&mut output, &mut input).map_err(|_| CodingError::Corrupt)?;
                *written += output.pos();
                Ok((input.pos(), output.pos(), wanted == 0))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;

    fn encode(coding: Coding, plain: &[u8]) -> Vec<u8> {
        let (mut encoded, level) = (Vec::new(), flate2::Compression::fast());
        match coding {
            Coding::Gzip => flate2::write::GzEncoder::new(&mut encoded, level).write_all(plain),
            Coding::Deflate => flate2::write::ZlibEncoder::new(&mut encoded, level).write_all(plain),
            Coding::Brotli => brotli::CompressorWriter::new(&mut encoded, 4096, 1, 18).write_all(plain),
            Coding::Zstd => zstd::stream::copy_encode(plain, &mut encoded, 1),
        }
        .unwrap();
        encoded
    }

    fn decode(coding: Coding, encoded: &[u8], chunk: usize) -> Result<Vec<u8>, CodingError> {
        let (mut decoder, mut plain) = (Decoder::new(coding), Vec::new());
        for chunk in encoded.chunks(chunk) {
            decoder.feed(Bytes::copy_from_slice(chunk));
            while let Some(piece) = decoder.step()? {
                assert!(piece.len() <= STEP);
                plain.extend_from_slice(&piece);
            }
        }
        decoder.finish().map(|()| plain)
    }

    fn coding() -> impl Strategy<Value = Coding> {
        prop::sample::select(&[Coding::Gzip, Coding::Deflate, Coding::Brotli, Coding::Zstd][..])
    }

    #[test]
    fn a_window_counts_as_far_as_it_is_filled() {
        for coding in [Coding::Brotli, Coding::Zstd] {
            let mut decoder = Decoder::new(coding);
            decoder.feed(encode(coding, &vec![b'a'; 4 << 20]).into());
            assert_eq!((decoder.footprint(), decoder.largest_leap() >= 256 << 10), (0, coding == Coding::Brotli));
            for _ in 0..(2 << 20) / STEP {
                decoder.step().unwrap();
            }
            assert!((256 << 10..2 << 20).contains(&decoder.footprint()), "{coding:?}: {}", decoder.footprint());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_split_of_the_input_gives_the_same_text(
            coding in coding(), word in "[a-z ]{0,40}", repeats in 1..3000usize, chunk in 1..200usize,
        ) {
            let plain = word.repeat(repeats).into_bytes();
            prop_assert!(decode(coding, &encode(coding, &plain), chunk) == Ok(plain));
        }

        #[test]
        fn a_body_that_stops_early_is_corrupt(coding in coding(), text in "[a-z ]{20,200}", cut in 1..8usize) {
            let encoded = encode(coding, text.as_bytes());
            prop_assert_eq!(decode(coding, &encoded[..encoded.len() - cut], 16), Err(CodingError::Corrupt));
        }
    }
}

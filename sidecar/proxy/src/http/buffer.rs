//! Reads a body into memory and decompresses it, within a size limit and the process's budget.

use std::time::{Duration, Instant};

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::BodyExt;
use outrider_budget::{Exhausted, Lease};
use tokio::time::timeout;

use super::coding::{CodingError, Decoder};

#[derive(Debug, thiserror::Error)]
pub enum BufferError {
    #[error(transparent)]
    Memory(#[from] Exhausted),
    #[error(transparent)]
    Coding(#[from] CodingError),
    #[error("the body stopped coming")]
    Stalled,
    #[error("the body was cut short")]
    Broken(#[from] hyper::Error),
}

#[derive(Default)]
pub struct Buffered {
    pub data: Bytes,
    pub trailers: Option<Box<HeaderMap>>,
    /// False if a limit was reached: `data` is then only the start.
    pub whole: bool,
}

/// How long a body's sender is waited for.
#[derive(Clone, Copy)]
pub enum Patience {
    Endless,
    /// A longer pause is an error.
    Pause(Duration),
    /// After this much waiting in all, the start is given.
    InAll(Duration),
}

pub async fn read<B>(
    body: &mut B,
    limit: usize,
    lease: &mut Lease,
    mut patience: Patience,
) -> Result<Buffered, BufferError>
where
    B: http_body::Body<Data = Bytes, Error = hyper::Error> + Unpin,
{
    let mut buffered = Buffered::default();
    let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    if announced > limit {
        return Ok(buffered);
    }
    // Before the first read, so that a body which has to wait does so in its sender's buffers.
    lease.grow(announced).await?;
    // Most bodies come in one piece, which is kept as it is. `joined` is for the others.
    let (mut joined, mut length, mut is_late) = (Vec::new(), 0, false);
    while length <= limit && !body.is_end_stream() {
        let frame = match &mut patience {
            Patience::Endless => body.frame().await,
            Patience::Pause(pause) => timeout(*pause, body.frame()).await.map_err(|_| BufferError::Stalled)?,
            Patience::InAll(left) => {
                let began = Instant::now();
                let frame = timeout(*left, body.frame()).await;
                *left = left.saturating_sub(began.elapsed());
                is_late = frame.is_err();
                frame.unwrap_or_default()
            }
        };
        let Some(frame) = frame else { break };
        match frame?.into_data() {
            Ok(piece) => {
                lease.grow((length + piece.len()).saturating_sub(length.max(announced))).await?;
                if length == 0 {
                    buffered.data = piece.clone();
                } else {
                    lease.fill(piece.len()).await?;
                    joined.reserve(announced.saturating_sub(joined.len()));
                    joined.extend_from_slice(&std::mem::take(&mut buffered.data));
                    joined.extend_from_slice(&piece);
                }
                length += piece.len();
            }
            Err(frame) => buffered.trailers = frame.into_trailers().ok().map(Box::new),
        }
    }
    if !joined.is_empty() {
        buffered.data = joined.into();
    }
    buffered.whole = length <= limit && !is_late;
    Ok(buffered)
}

/// `None` if the plain text is longer than `limit`.
pub async fn expand(
    mut decoder: Decoder,
    data: Bytes,
    limit: usize,
    lease: &mut Lease,
) -> Result<Option<Bytes>, BufferError> {
    decoder.feed(data);
    let (before, mut plain) = (lease.size(), Vec::new());
    while let Some(piece) = step(&mut decoder, lease, before + plain.len()).await? {
        if plain.len() + piece.len() > limit || decoder.intermediate() > limit {
            lease.settle(before);
            return Ok(None);
        }
        plain.extend_from_slice(&piece);
        tokio::task::coop::consume_budget().await;
    }
    decoder.finish()?;
    Ok(Some(plain.into()))
}

/// [`Decoder::step`], after which `lease` covers the decoder and `besides`.
pub async fn step(decoder: &mut Decoder, lease: &mut Lease, besides: usize) -> Result<Option<Bytes>, BufferError> {
    let leap = decoder.largest_leap();
    if leap > 0 {
        lease.await_room(leap).await?;
    }
    let piece = decoder.step()?;
    let size = besides + decoder.footprint();
    if leap > 0 {
        lease.settle(size);
    }
    lease.resize(size).await?;
    Ok(piece)
}

/// Whether inspection gave back the bytes that it was given.
pub fn untouched(before: &Bytes, after: &Bytes) -> bool {
    before.len() == after.len() && (before.is_empty() || before.as_ptr() == after.as_ptr())
}

//! Bodies that are passed on as they arrive, in bounded memory.

use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use http_body::{Body as _, Frame};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use outrider_budget::Lease;
use outrider_inspect::{BodyStream, Cut, Denial};
use outrider_runtime::unless_awaiting_approval;

use super::body::{Body, Broken, Outlet, QUEUED_FREELY};
use super::buffer::{self, BufferError, Buffered};
use super::coding::Decoder;
use super::veto::Veto;
use crate::audited::Audited;
use crate::upstream::UpstreamBody;

/// The most that is scanned in one go, so that much data at once neither stalls other connections nor is copied whole.
pub const SLICE: usize = 256 * 1024;
/// Text held back by inspection counts against the budget from this size on.
const BUFFERED_FREELY: usize = 16 * 1024;

/// Below the shortest read timeout of a common client, httpx's 5 s.
const HEARTBEAT: Duration = Duration::from_secs(2);

/// A request's body under `HostOnly`.
pub fn unscanned(body: Option<Incoming>) -> Body {
    let Some(mut body) = body.filter(|body| !body.is_end_stream()) else { return Bytes::new().into() };
    Body::produce(async move |mut outlet| {
        while let Some(frame) = body.frame().await {
            outlet.frame(frame.map_err(|_| Broken)?).await;
        }
        Ok(())
    })
}

/// A reply that nothing applies to.
pub fn pass(mut audited: Audited, mut body: UpstreamBody, inspect: bool, veto: Option<Veto>) -> Body {
    Body::produce(async move |mut outlet| {
        while let Some(frame) = body.frame().await {
            let Ok(mut frame) = frame else { return super::grpc::broke(&mut audited, veto, &mut outlet).await };
            audited.check_memory_pressure().map_err(|_| Broken)?;
            if let Some(trailers) = frame.trailers_mut().filter(|_| inspect) {
                audited.response_trailers(trailers).map_err(|_| Broken)?;
                audited.record_news().await.map_err(|_| Broken)?;
            }
            outlet.frame(frame).await;
        }
        Ok(())
    })
}

/// A reply that is scanned piece by piece.
pub struct Scan {
    stream: BodyStream,
    decoder: Option<Decoder>,
    /// Send the encoded bytes on, rather than the text that was scanned.
    keep_encoding: bool,
    /// Bytes before and after decoding.
    encoded: usize,
    decoded: usize,
    /// The size of what was read before the reply proved too large to buffer, until all of that has been scanned.
    /// Nothing if it could be set aside.
    start: usize,
    /// Covers that start, the decoder, what inspection holds back, and a large piece until it has been written.
    lease: Lease,
}

/// Why a scanned reply ends early.
enum End {
    Cut(Box<Cut>),
    Refused,
    Broken,
}

impl From<Denial> for End {
    fn from(_: Denial) -> Self {
        Self::Refused
    }
}

impl Scan {
    pub fn rewriting(audited: &mut Audited, decoder: Option<Decoder>, lease: Lease) -> Box<Self> {
        let stream = audited.response_stream();
        Box::new(Self { stream, decoder, keep_encoding: false, encoded: 0, decoded: 0, start: 0, lease })
    }

    /// For a reply whose bytes never change.
    pub fn watching(audited: &mut Audited, decoder: Option<Decoder>, lease: Lease) -> Box<Self> {
        let mut scan = Self::rewriting(audited, decoder, lease);
        scan.keep_encoding = scan.decoder.is_some();
        scan
    }

    pub fn run(mut self: Box<Self>, mut audited: Audited, start: Buffered, body: UpstreamBody) -> Body {
        Body::produce(async move |mut outlet| {
            match self.pump(&mut audited, start, body, &mut outlet).await {
                Ok(()) => return Ok(()),
                Err(End::Cut(cut)) if !self.keep_encoding => {
                    // The last bytes may hold calls that were allowed before the cut.
                    audited.record_last().await.map_err(|_| Broken)?;
                    outlet.data(cut.last).await;
                    if cut.explained {
                        return Ok(());
                    }
                }
                Err(End::Broken) => audited.note_cut_short(),
                Err(End::Cut(_) | End::Refused) => {}
            }
            Err(outlet.abort().await)
        })
    }

    async fn pump(
        &mut self,
        audited: &mut Audited,
        start: Buffered,
        mut body: UpstreamBody,
        outlet: &mut Outlet,
    ) -> Result<(), End> {
        let Buffered { data: mut pending, mut trailers, whole: mut ended } = start;
        let mut draining = self.lease.set_aside(pending.len());
        self.start = if draining.is_some() { 0 } else { pending.len() };
        loop {
            if pending.is_empty() && !ended {
                self.start = 0;
                drop(draining.take());
                // The next piece may be long in coming.
                self.cover(audited, 0).await?;
                match body.frame().await.transpose().map_err(|_| End::Broken)?.map(Frame::into_data) {
                    Some(Ok(data)) => (pending, ended) = (data, body.is_end_stream()),
                    Some(Err(frame)) => trailers = frame.into_trailers().ok().map(Box::new),
                    None => ended = true,
                }
            }
            audited.check_memory_pressure()?;
            let chunk = if pending.len() > SLICE { pending.split_to(SLICE) } else { std::mem::take(&mut pending) };
            let scanned = self.chunk(audited, chunk, outlet).await?;
            if ended && pending.is_empty() {
                return self.finish(audited, scanned, trailers, outlet).await;
            }
            outlet.data(scanned).await;
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Gives what is still to be sent of this chunk.
    async fn chunk(&mut self, audited: &mut Audited, chunk: Bytes, outlet: &mut Outlet) -> Result<Bytes, End> {
        let Some(decoder) = &mut self.decoder else { return self.push(audited, chunk, outlet).await };
        self.encoded += chunk.len();
        decoder.feed(chunk.clone());
        while let Some(piece) = self.decode(audited).await? {
            let scanned = self.push(audited, piece, outlet).await?;
            if !self.keep_encoding {
                outlet.data(scanned).await;
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(if self.keep_encoding { chunk } else { Bytes::new() })
    }

    async fn decode(&mut self, audited: &Audited) -> Result<Option<Bytes>, Denial> {
        let besides = self.buffered();
        let Some(decoder) = &mut self.decoder else { return Ok(None) };
        let piece = buffer::step(decoder, &mut self.lease, besides).await.map_err(|error| match error {
            BufferError::Memory(exhausted) => audited.out_of_memory(exhausted),
            error => corrupt(audited, &error),
        })?;
        self.decoded += piece.as_ref().map_or(0, Bytes::len);
        let (limits, expanded) = (&audited.proxy.limits, self.decoded + decoder.intermediate());
        if limits.is_past_expansion(self.encoded, expanded) {
            let what = "the expansion of the compressed reply";
            return Err(audited.past_limit(StatusCode::BAD_GATEWAY, what, "--max-expansion", limits.max_expansion));
        }
        Ok(piece)
    }

    async fn push(&mut self, audited: &mut Audited, text: Bytes, outlet: &mut Outlet) -> Result<Bytes, End> {
        if text.is_empty() {
            return Ok(text);
        }
        let start = Instant::now();
        self.stream.adopt(&audited.proxy.runtime.engine());
        let heartbeat = self.stream.heartbeat().filter(|_| !self.keep_encoding);
        let scanned = beating(self.stream.push(text), heartbeat, outlet).await;
        audited.inspected_since(start);
        let scanned = scanned.map_err(End::Cut)?;
        audited.record_news().await?;
        self.cover(audited, scanned.len()).await?;
        Ok(scanned)
    }

    fn buffered(&self) -> usize {
        self.start + self.stream.held().saturating_sub(BUFFERED_FREELY)
    }

    /// Fits the lease to all that is in memory now, a piece of `leaving` bytes included.
    async fn cover(&mut self, audited: &Audited, leaving: usize) -> Result<(), Denial> {
        let leaving = if leaving > QUEUED_FREELY { leaving } else { 0 };
        let size = self.buffered() + self.decoder.as_ref().map_or(0, Decoder::footprint) + leaving;
        self.lease.resize(size).await.map_err(|exhausted| audited.out_of_memory(exhausted))
    }

    async fn finish(
        &mut self,
        audited: &Audited,
        last: Bytes,
        mut trailers: Option<Box<HeaderMap>>,
        outlet: &mut Outlet,
    ) -> Result<(), End> {
        self.decoder.as_ref().map_or(Ok(()), Decoder::finish).map_err(|error| corrupt(audited, &error))?;
        trailers.as_deref_mut().map_or(Ok(()), |trailers| audited.response_trailers(trailers))?;
        let heartbeat = self.stream.heartbeat().filter(|_| !self.keep_encoding && last.is_empty());
        let rest = match beating(self.stream.end(), heartbeat, outlet).await {
            Ok(rest) => rest,
            Err(mut cut) => {
                // Otherwise these bytes could complete the announced length, and the cut would go unnoticed.
                if cut.explained {
                    cut.last = [last, cut.last].concat().into();
                }
                return Err(End::Cut(cut));
            }
        };
        audited.record_news().await?;
        self.lease.settle(last.len() + rest.len());
        outlet.data(last).await;
        if !self.keep_encoding {
            outlet.data(rest).await;
        }
        if let Some(trailers) = trailers {
            outlet.frame(Frame::trailers(*trailers)).await;
        }
        Ok(())
    }
}

/// Awaits a verdict, and keeps the stream alive if that takes a person's approval.
async fn beating<T>(verdict: impl Future<Output = T>, heartbeat: Option<&'static [u8]>, outlet: &mut Outlet) -> T {
    let mut verdict = std::pin::pin!(verdict);
    let heartbeat = match (unless_awaiting_approval(verdict.as_mut()).await, heartbeat) {
        (Some(done), _) => return done,
        (None, None) => return verdict.await,
        (None, Some(heartbeat)) => heartbeat,
    };
    loop {
        match Box::pin(tokio::time::timeout(HEARTBEAT, verdict.as_mut())).await {
            Ok(done) => return done,
            Err(_) => outlet.data(Bytes::from_static(heartbeat)).await,
        }
    }
}

fn corrupt(audited: &Audited, error: &impl std::error::Error) -> Denial {
    audited.malformed(StatusCode::BAD_GATEWAY, "content-encoding", &error.to_string())
}

//! Carries a git push, or any body that is too large to hold.
//!
//! Its start is judged before its server hears of it. The rest goes on as it is found clean, and a finding breaks it
//! off before its end, so the server never gets a whole body.

use std::collections::VecDeque;
use std::mem::take;
use std::time::Instant;

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, request};
use http_body::{Body as _, Frame};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use outrider_budget::Lease;
use outrider_inspect::{Push, Upload};
use tokio::time::timeout;

use super::body::{Body, Broken};
use super::buffer::{self, Buffered};
use super::coding::Decoder;
use super::request::{Stop, discard};
use super::veto::{Fault, Veto};
use crate::audited::Audited;
use crate::proxy::{Proxy, seconds};

/// This much is found clean before any of it is sent.
const HELD: usize = 1 << 20;

pub enum Inspector {
    Push(Box<Push>),
    /// With the round that waits for the next to pass.
    Upload(Box<Upload>, Bytes),
}

struct Source {
    proxy: &'static Proxy,
    /// None once it has ended.
    body: Option<Incoming>,
    trailers: Option<Box<HeaderMap>>,
    /// Read and not yet judged, and the size of the buffer that this is the end of.
    pending: Bytes,
    start: usize,
    is_judged: bool,
    decoder: Option<Decoder>,
    /// Bytes before and after decoding.
    encoded: usize,
    decoded: usize,
    inspector: Inspector,
    clean: VecDeque<Bytes>,
    lease: Lease,
}

impl Source {
    fn clean_bytes(&self) -> usize {
        self.clean.iter().map(Bytes::len).sum()
    }

    /// All that is in memory, but for the decoder.
    fn held(&self) -> usize {
        let inspected = match &self.inspector {
            Inspector::Push(push) => push.held(),
            Inspector::Upload(upload, waiting) => upload.held() + waiting.len(),
        };
        inspected + self.start.max(self.clean_bytes())
    }

    /// Reads and judges until `wanted` bytes are clean, or the body has ended.
    async fn fill(&mut self, wanted: usize) -> Result<(), Fault> {
        while !self.is_judged && self.clean_bytes() < wanted {
            let round = self.next_round().await?;
            let is_last = self.body.is_none() && self.pending.is_empty();
            self.judge(&round, is_last).await?;
            if let Inspector::Upload(upload, waiting) = &mut self.inspector {
                self.trailers.as_deref_mut().filter(|_| is_last).map_or(Ok(()), |it| upload.judge_trailers(it))?;
                self.clean.push_back(std::mem::replace(waiting, round));
                self.clean.extend(is_last.then(|| take(waiting)));
            }
            self.is_judged = is_last;
            self.lease.resize(self.held() + self.decoder.as_ref().map_or(0, Decoder::footprint)).await?;
        }
        Ok(())
    }

    async fn next_round(&mut self) -> Result<Bytes, Fault> {
        if self.pending.len() >= Upload::ROUND || self.body.is_none() {
            return Ok(self.pending.split_to(Upload::ROUND.min(self.pending.len())));
        }
        let (mut round, stall) = (BytesMut::from(&take(&mut self.pending)[..]), self.proxy.limits.stall_seconds);
        self.start = 0;
        while let Some(body) = self.body.as_mut().filter(|_| round.len() < Upload::ROUND) {
            let frame = timeout(seconds(stall), body.frame()).await.map_err(|_| Fault::Stalled)?;
            let frame = frame.transpose().map_err(|_| Fault::Broken)?;
            let has_ended = frame.is_none() || body.is_end_stream();
            match frame.map(Frame::into_data) {
                Some(Ok(data)) => round.extend_from_slice(&data),
                Some(Err(frame)) => self.trailers = frame.into_trailers().ok().map(Box::new),
                None => {}
            }
            self.body.take_if(|_| has_ended);
        }
        Ok(round.freeze())
    }

    async fn judge(&mut self, round: &Bytes, is_last: bool) -> Result<(), Fault> {
        let Some(decoder) = &mut self.decoder else { return self.judge_plain(round, is_last).await };
        decoder.feed(round.clone());
        self.encoded += round.len();
        if let Inspector::Upload(upload, _) = &self.inspector {
            upload.judge_compressed(round)?;
        }
        let (limits, mut plain) = (&self.proxy.limits, Vec::new());
        loop {
            let besides = self.held() + plain.len();
            let Some(decoder) = &mut self.decoder else { return Ok(()) };
            let Some(piece) = buffer::step(decoder, &mut self.lease, besides).await? else {
                is_last.then(|| decoder.finish()).transpose().map_err(Fault::Coding)?;
                return self.judge_plain(&plain, is_last).await;
            };
            self.decoded += piece.len();
            if limits.is_past_expansion(self.encoded, self.decoded + decoder.intermediate()) {
                return Err(Fault::Expansion);
            }
            plain.extend_from_slice(&piece);
            if plain.len() >= Upload::ROUND {
                self.judge_plain(&take(&mut plain), false).await?;
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    async fn judge_plain(&mut self, plain: &[u8], is_last: bool) -> Result<(), Fault> {
        let engine = self.proxy.runtime.engine();
        match &mut self.inspector {
            Inspector::Push(push) => {
                let mut clean = BytesMut::new();
                push.adopt(engine);
                push.feed(plain, is_last, &mut clean).await?;
                self.clean.push_back(clean.freeze());
            }
            Inspector::Upload(upload, _) => {
                upload.adopt(engine);
                upload.judge(plain, is_last).await?;
            }
        }
        Ok(())
    }

    /// Most clients read the answer only when they have sent all.
    async fn abandon(self) {
        let body = { self }.body.take();
        if let Some(body) = body {
            discard(body).await;
        }
    }
}

/// `start` has been read already, under `lease`, and `rest` is None if that was all. A push goes on decompressed.
pub async fn carry(
    audited: &mut Audited,
    head: &mut request::Parts,
    (start, rest, lease): (Buffered, Option<Incoming>, Lease),
    inspector: Inspector,
) -> Result<(Body, Veto), Stop> {
    let (proxy, began, veto) = (audited.proxy, Instant::now(), Veto::default());
    let decoder = Decoder::for_body(&head.headers).map_err(|error| Stop::of(Fault::Coding(error), audited))?;
    if decoder.is_some() && matches!(inspector, Inspector::Push(_)) {
        super::headers::set_plain(&mut head.headers, None);
    }
    let mut source = Source {
        proxy,
        body: rest.filter(|body| !body.is_end_stream()),
        trailers: start.trailers,
        start: start.data.len(),
        pending: start.data,
        is_judged: false,
        decoder,
        encoded: 0,
        decoded: 0,
        inspector,
        clean: VecDeque::new(),
        lease,
    };
    let mut begun = source.fill(HELD.max(source.start)).await;
    if let (Ok(()), Inspector::Push(push)) = (&begun, &mut source.inspector) {
        source.trailers = None;
        begun = audited.begin_push(head, push).await.map_err(Fault::Denied);
    }
    audited.inspected_since(began);
    if let Err(fault) = begun {
        let is_sending = !matches!(fault, Fault::Stalled);
        let stop = Stop::of(fault, audited);
        if is_sending {
            source.abandon().await;
        }
        return Err(stop);
    }
    // A body that is at hand can be sent again, should its connection turn out to be closed.
    if source.is_judged && source.clean_bytes() <= HELD {
        let data = source.lease.attach(Vec::from(source.clean).concat().into());
        return Ok((Body::Whole { data, trailers: source.trailers }, veto));
    }
    let (trail, objections) = (audited.trail.clone(), veto.clone());
    let mut draining = source.lease.set_aside(source.clean_bytes());
    let body = Body::produce(async move |mut outlet| {
        loop {
            while let Some(clean) = source.clean.pop_front() {
                outlet.data(clean).await;
            }
            drop(draining.take());
            if source.is_judged {
                if let Some(trailers) =
                    source.trailers.take().filter(|_| matches!(source.inspector, Inspector::Upload(..)))
                {
                    outlet.frame(Frame::trailers(*trailers)).await;
                }
                return Ok(());
            }
            let filled = source.fill(1).await;
            if let Err(fault) = filled.and(trail.record_news().await.map_err(|_| Fault::Unrecorded)) {
                objections.raise(fault);
                source.abandon().await;
                return Err(Broken);
            }
        }
    });
    Ok((body, veto))
}

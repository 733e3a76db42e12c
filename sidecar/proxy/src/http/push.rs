//! Carries a git push, which may be far larger than memory.
//!
//! A small one is judged whole before its server hears of it. A larger one goes on as it is found clean, and a finding
//! breaks it off before its end.

use std::time::Instant;

use bytes::{Bytes, BytesMut};
use http::{StatusCode, request};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use outrider_inspect::Push;
use tokio::time::timeout;

use super::body::{Body, Broken};
use super::grpc::{Fault, Veto};
use super::request::{Stop, discard};
use super::stream::SLICE;
use crate::audited::Audited;
use crate::budget::Lease;
use crate::proxy::{Proxy, seconds};

/// This much is found clean before any of it is sent.
const HELD: usize = 1 << 20;

struct Source {
    proxy: &'static Proxy,
    /// None once it has ended.
    body: Option<Incoming>,
    pending: Bytes,
    push: Push,
    clean: BytesMut,
    lease: Lease,
}

impl Source {
    /// Reads and judges until `wanted` bytes are clean, or the body has ended.
    async fn fill(&mut self, wanted: usize) -> Result<(), Fault> {
        while let Some(body) = self.body.as_mut().filter(|_| self.clean.len() < wanted) {
            let mut is_last = body.is_end_stream();
            if self.pending.is_empty() && !is_last {
                let stall = seconds(self.proxy.limits.stall_seconds);
                match timeout(stall, body.frame()).await.map_err(|_| Fault::Broken)? {
                    Some(frame) => self.pending = frame.map_err(|_| Fault::Broken)?.into_data().unwrap_or_default(),
                    None => is_last = true,
                }
            }
            let chunk = self.pending.split_to(SLICE.min(self.pending.len()));
            is_last &= self.pending.is_empty();
            self.push.adopt(self.proxy.runtime.engine());
            self.push.feed(&chunk, is_last, &mut self.clean).await.map_err(Fault::Denied)?;
            self.lease.resize(self.push.held() + self.clean.len()).await.map_err(Fault::Memory)?;
            self.body.take_if(|_| is_last);
        }
        Ok(())
    }

    /// git reads the answer only when it has sent all.
    async fn abandon(self) {
        let body = { self }.body.take();
        if let Some(body) = body {
            discard(body).await;
        }
    }
}

pub async fn carry(
    audited: &mut Audited,
    head: &mut request::Parts,
    body: Incoming,
    push: Push,
) -> Result<(Body, Veto), Stop> {
    let (proxy, start, veto) = (audited.proxy, Instant::now(), Veto::default());
    let lease = proxy.budget.lease();
    let mut source = Source { proxy, body: Some(body), pending: Bytes::new(), push, clean: BytesMut::new(), lease };
    let begun = match source.fill(HELD).await {
        Ok(()) => audited.begin_push(head, &mut source.push).await.map_err(Fault::Denied),
        fault => fault,
    };
    audited.inspected_since(start);
    if let Err(fault) = begun {
        let Some(denial) = fault.into_denial(audited) else {
            return Err(Stop::Failed(StatusCode::BAD_REQUEST, "the request's body was cut short".into()));
        };
        source.abandon().await;
        return Err(denial.into());
    }
    if source.body.is_none() {
        source.lease.settle(source.clean.len());
        return Ok((source.lease.attach(source.clean.freeze()).into(), veto));
    }
    let (trail, objections) = (audited.trail.clone(), veto.clone());
    let body = Body::produce(async move |mut outlet| {
        loop {
            outlet.data(source.clean.split().freeze()).await;
            if source.body.is_none() {
                return Ok(());
            }
            let filled = source.fill(SLICE).await;
            if let Err(fault) = filled.and(trail.record_news().await.map_err(|_| Fault::Unrecorded)) {
                objections.raise(fault);
                source.abandon().await;
                return Err(Broken);
            }
        }
    });
    Ok((body, veto))
}

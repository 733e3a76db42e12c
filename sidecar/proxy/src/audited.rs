//! An exchange that is recorded however it ends: by a reply, a denial, an error or a dropped future.

use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use http::StatusCode;
use outrider_inspect::{Check, Denial, Destination, Exchange, Passage, Verdict};
use outrider_runtime::Timing;
use tokio::sync::SemaphorePermit;

use crate::budget::Exhausted;
use crate::crowd::{self, Member};
use crate::proxy::Proxy;
use crate::settings::past_limit;

pub struct Audited {
    pub proxy: &'static Proxy,
    pub timing: Timing,
    /// The status of a reply of our own, which inspection never sees.
    pub status: Option<StatusCode>,
    /// Record it only if something was found: the requests on its connection have records of their own.
    pub quiet: bool,
    /// Its place among the HTTP/2 requests in flight.
    stream: Option<(SemaphorePermit<'static>, Member)>,
    /// `None` only while dropping.
    exchange: Option<Exchange>,
}

impl Audited {
    pub fn new(proxy: &'static Proxy, destination: Destination) -> Self {
        let exchange = Some(proxy.runtime.engine().exchange(destination));
        Self { proxy, timing: Timing::start(), status: None, quiet: false, stream: None, exchange }
    }

    /// Judges a new connection.
    pub async fn admit(&mut self) -> Result<Passage, Denial> {
        self.proxy.runtime.audit_gate(self)?;
        self.connection().await
    }

    /// Counts this exchange as an HTTP/2 request in flight, until it ends.
    pub fn count_stream(&mut self) -> Result<(), Denial> {
        let permit = self.proxy.streams.try_acquire().map_err(|_| self.too_many("the number of requests in flight"))?;
        self.stream = Some((permit, Member::join()));
        Ok(())
    }

    /// Refuses to go on while the buffers of very many connections fill the memory.
    pub fn check_crowd(&self) -> Result<(), Denial> {
        let Some(limit) = crowd::overflows() else { return Ok(()) };
        let reason =
            format!("so many connections are busy that the container's memory limit of {limit} is nearly reached");
        Err(self.refuse(StatusCode::SERVICE_UNAVAILABLE, Check::Limit, "memory-limit", &reason))
    }

    /// Drops a provisional judgement that another one replaces.
    pub fn discard(mut self) {
        self.exchange = None;
    }

    /// Adds the time since `start` to the time spent inspecting.
    pub fn inspected_since(&mut self, start: Instant) {
        *self.timing.inspecting.get_or_insert(Duration::ZERO) += start.elapsed();
    }

    pub fn note_cut_short(&mut self) {
        self.timing.error = Some("the upstream's reply was cut short".into());
    }

    /// Records what a long stream has found so far.
    pub fn record_interim(&self) {
        if let Some(report) = self.interim_report() {
            self.proxy.runtime.record(&report, &Timing::start());
        }
    }

    pub fn malformed(&self, status: StatusCode, rule: &str, reason: &str) -> Denial {
        self.refuse(status, Check::Protocol, rule, reason)
    }

    pub fn past_limit(&self, status: StatusCode, what: &str, flag: &str, value: usize) -> Denial {
        self.refuse(status, Check::Limit, flag, &past_limit(what, flag, value))
    }

    pub fn too_large(&self, what: &str) -> Denial {
        self.past_limit(StatusCode::PAYLOAD_TOO_LARGE, what, "--max-body-bytes", self.proxy.limits.max_body_bytes)
    }

    pub fn too_many(&self, what: &str) -> Denial {
        self.past_limit(StatusCode::SERVICE_UNAVAILABLE, what, "--max-connections", self.proxy.limits.max_connections)
    }

    pub fn out_of_memory(&self, Exhausted { limit }: Exhausted) -> Denial {
        self.past_limit(
            StatusCode::SERVICE_UNAVAILABLE,
            "the size of all bodies in flight",
            "--memory-budget-bytes",
            limit,
        )
    }
}

impl Deref for Audited {
    type Target = Exchange;

    fn deref(&self) -> &Exchange {
        self.exchange.as_ref().expect("taken only on drop")
    }
}

impl DerefMut for Audited {
    fn deref_mut(&mut self) -> &mut Exchange {
        self.exchange.as_mut().expect("taken only on drop")
    }
}

impl Drop for Audited {
    fn drop(&mut self) {
        let Some(mut report) = self.exchange.take().map(Exchange::finish) else { return };
        report.status = self.status.map(|status| status.as_u16()).or(report.status);
        if !self.quiet || report.verdict != Verdict::Allow || report.approver.is_some() {
            self.proxy.runtime.record(&report, &self.timing);
        }
    }
}

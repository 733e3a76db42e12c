//! An exchange that is recorded however it ends: by a reply, a denial, an error or a dropped future.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use outrider_budget::{Exhausted, OpenStream, budget};
use outrider_inspect::{Check, Denial, Destination, Exchange, Passage, Verdict};
use outrider_runtime::{AUDIT_REASON, AUDIT_RULE, Timing};
use tokio::sync::SemaphorePermit;

use crate::connection::{Client, Cut, Ending};
use crate::proxy::Proxy;
use crate::settings::past_limit;
use crate::trail::{Trail, Unrecorded};

pub struct Audited {
    pub proxy: &'static Proxy,
    pub timing: Timing,
    /// The status of a reply of our own, which inspection never sees.
    pub status: Option<StatusCode>,
    /// Record it only if something was found: the requests on its connection have records of their own.
    pub quiet: bool,
    pub trail: Arc<Trail>,
    /// Tells whether its connection was cut under it.
    ending: Option<Ending>,
    /// Its place among the HTTP/2 requests in flight.
    stream: Option<(SemaphorePermit<'static>, OpenStream)>,
    /// `None` once it has ended, after which only dropping is left.
    exchange: Option<Exchange>,
}

impl Audited {
    pub fn new(proxy: &'static Proxy, destination: Destination) -> Self {
        let exchange = proxy.runtime.engine().exchange(destination);
        Self {
            proxy,
            timing: Timing::start(),
            status: None,
            quiet: false,
            trail: Trail::new(proxy, exchange.reporter()),
            ending: None,
            stream: None,
            exchange: Some(exchange),
        }
    }

    /// An exchange that lasts only as long as this connection of the agent's.
    pub fn on(client: &Client, destination: Destination) -> Self {
        let mut audited = Self::new(client.proxy, destination);
        audited.ending = Some(client.ending.clone());
        audited
    }

    /// Judges a new connection.
    pub async fn admit(&mut self) -> Result<Passage, Denial> {
        self.proxy.runtime.audit_gate(self)?;
        self.connection().await
    }

    /// Counts this exchange as an HTTP/2 request in flight, until it ends.
    pub fn count_stream(&mut self) -> Result<(), Denial> {
        let permit = self.proxy.streams.try_acquire().map_err(|_| self.too_many("the number of requests in flight"))?;
        self.stream = Some((permit, budget().open_stream()));
        Ok(())
    }

    /// Refuses to go on while the buffers of very many connections fill the memory.
    pub fn check_memory_pressure(&self) -> Result<(), Denial> {
        if budget().is_full() { Err(self.refuse_for_memory()) } else { Ok(()) }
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

    /// Call it when the destination is settled, before the first byte goes there.
    pub async fn record_before_sending(&self) -> Result<(), Denial> {
        self.trail.watch();
        self.record_news().await
    }

    /// Call it before passing on what has just been judged.
    pub async fn record_news(&self) -> Result<(), Denial> {
        self.trail.record_news().await.map_err(|Unrecorded| self.unrecorded())
    }

    /// Ends the exchange before the last of its traffic is passed on. Should that have to be refused after all, the
    /// refusal has a record of its own.
    pub async fn record_last(mut self) -> Result<(), Denial> {
        let Some(destination) = self.end() else { return Ok(()) };
        if self.proxy.runtime.flush_records().await {
            Ok(())
        } else {
            Err(Self::new(self.proxy, destination).unrecorded())
        }
    }

    /// Writes the last record. Gives the destination if the record is notable.
    fn end(&mut self) -> Option<Destination> {
        let mut report = self.exchange.take()?.finish();
        report.status = self.status.map(|status| status.as_u16()).or(report.status);
        if self.quiet && report.verdict == Verdict::Allow && report.approver.is_none() {
            return None;
        }
        if let Some(cut) = self.ending.as_ref().and_then(|ending| ending.get()) {
            if matches!(cut, Cut::Denied { .. }) {
                report.verdict = Verdict::Block;
            }
            self.timing.cut = Some(cut.to_string());
        }
        self.trail.end(&report, &self.timing);
        report.is_notable().then_some(report.destination)
    }

    pub fn unrecorded(&self) -> Denial {
        self.refuse(StatusCode::SERVICE_UNAVAILABLE, Check::Limit, AUDIT_RULE, AUDIT_REASON)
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

    pub fn out_of_memory(&self, exhausted: Exhausted) -> Denial {
        let Exhausted::Share(share) = exhausted else { return self.refuse_for_memory() };
        let what = "the size of all bodies in flight";
        self.past_limit(StatusCode::SERVICE_UNAVAILABLE, what, "--memory-budget-bytes", share)
    }
}

impl Deref for Audited {
    type Target = Exchange;

    fn deref(&self) -> &Exchange {
        self.exchange.as_ref().expect("taken only at the end")
    }
}

impl DerefMut for Audited {
    fn deref_mut(&mut self) -> &mut Exchange {
        self.exchange.as_mut().expect("taken only at the end")
    }
}

impl Drop for Audited {
    fn drop(&mut self) {
        self.end();
    }
}

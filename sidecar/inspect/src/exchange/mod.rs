//! One connection, or one HTTP request with its reply, step by step as the proxy drives it.

mod broker;
mod egress;
mod head;
mod reply;
mod request;

use std::{net::IpAddr, sync::Arc};

use http::StatusCode;

pub(crate) use self::egress::Line;
pub use self::reply::BodyMode;
use crate::content::sniff::Media;
use crate::scope::{Cx, Direction, Scope, Stop, Wire};
use crate::{BodyStream, Check, DecisionId, Denial, Destination, Engine, Finding, Report, Session, Unscanned, guard};

/// How an allowed connection is carried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passage {
    /// End TLS and inspect each request.
    Inspect,
    /// Pass the bytes unscanned.
    HostOnly,
}

/// One connection or one request with its reply.
///
/// For a connection: `connection`, `address` if it is dialled, `finish`.
/// For a request: `request_head`, then `request_body` or `request_stream`, `address` on dialling, `response_head`,
/// then `response_body` or `response_stream`, and `finish` in every case, also after a denial or a dropped future.
/// Bodies are decompressed, and one that comes back with the same pointer and length is untouched.
pub struct Exchange {
    engine: Arc<Engine>,
    scope: Arc<Scope>,
    line: Line,
    /// The head of an MCP request was refused, and the answer waits for the request's id.
    refusal: Option<Stop>,
    /// An egress rule's Ask, which waits for the body so that the approval is bound to it.
    asking: Option<Finding>,
    /// The reply's media type; None if the reply is never to be rewritten.
    media: Option<Media>,
}

impl Engine {
    /// Starts one connection's or one request's inspection.
    pub fn exchange(self: &Arc<Self>, destination: Destination) -> Exchange {
        let scope = Arc::new(Scope::new(self, Wire::Network, destination));
        Exchange { engine: self.clone(), scope, line: Line::default(), refusal: None, asking: None, media: None }
    }
}

impl Exchange {
    fn cx(&self) -> Cx<'_> {
        Cx { engine: &self.engine, scope: &self.scope }
    }

    fn denied<T>(&self, outcome: Result<T, Stop>) -> Result<T, Denial> {
        outcome.map_err(|finding| self.cx().deny(&finding))
    }

    pub fn id(&self) -> DecisionId {
        self.scope.id
    }

    /// Judges host and port before any DNS query: secrets in the name, Lockdown, egress rules, custom guards.
    /// Call it once for each connection. A destination that only some methods or paths may reach passes here.
    pub async fn connection(&mut self) -> Result<Passage, Denial> {
        let cx = self.cx();
        let admission = self.denied(cx.guard_name(&self.scope.destination.host).and_then(|()| cx.admit()))?;
        self.denied(guard::connection(cx).await)?;
        if admission.host_only.is_none() {
            return Ok(Passage::Inspect);
        }
        cx.note_unscanned(Unscanned::HostOnly);
        Ok(Passage::HostOnly)
    }

    /// Judges an address that is about to be dialled, or that a pooled connection has.
    pub fn address(&self, address: IpAddr) -> Result<(), Denial> {
        self.address_of(address, None)
    }

    /// Likewise, with the full name that the resolver found, after search domains and before any CNAME.
    pub fn address_of(&self, address: IpAddr, answered: Option<&str>) -> Result<(), Denial> {
        self.denied(self.refusal.clone().map_or_else(|| self.cx().admit_address(address, answered), Err))
    }

    /// The outbound and inbound streams of a connection that is neither HTTP nor TLS. They hold nothing back and
    /// rewrite nothing; a finding cuts.
    pub fn raw_streams(&mut self) -> Result<(BodyStream, BodyStream), Denial> {
        let cx = self.cx();
        let admission = cx.scope.target.as_ref().map(|target| self.engine.plan.egress.connect(target));
        if !admission.is_some_and(|admission| admission.plain_tcp) {
            let reason = "the connection is not HTTP; allow its host and port in an egress rule that has no methods or \
                          paths, with inspect: HostOnly if it can't be scanned";
            let finding = Finding::new(Check::Egress, "plain-tcp", reason);
            return Err(cx.deny(&cx.stop(Finding {
                field: "spec.egress.rules".into(),
                location: "connection".into(),
                ..finding
            })));
        }
        let watch = |direction| BodyStream::watch(&self.engine, &self.scope, direction, None);
        Ok((watch(Direction::Outbound), watch(Direction::Inbound)))
    }

    /// Records a refusal of the caller's own (413, 415, SNI and Host disagree, ...) and shapes it for the client.
    /// `rule` is the setting or a short code; `check` is usually `Limit` or `Protocol`.
    pub fn refuse(&self, status: StatusCode, check: Check, rule: &str, reason: &str) -> Denial {
        let cx = self.cx();
        cx.deny_with(status, &cx.stop(Finding::new(check, rule, reason)))
    }

    /// Notes something that passed without full inspection.
    pub fn note_unscanned(&self, what: Unscanned) {
        self.cx().note_unscanned(what);
    }

    /// The session for the messages after a WebSocket upgrade.
    pub fn websocket(&self) -> Session {
        Session::new(Wire::Network, self.scope.destination.clone(), Some(self.line.clone()))
    }

    /// The findings and tool calls since the last call, if there are any, so that a long stream is audited as it goes.
    pub fn interim_report(&self) -> Option<Report> {
        let has_news = self.cx().report(|report| !report.findings.is_empty() || !report.tools.is_empty());
        has_news.then(|| self.scope.take_report(&self.engine, false))
    }

    /// The report, with all that no interim report has had.
    pub fn finish(self) -> Report {
        self.scope.take_report(&self.engine, true)
    }
}

fn set_length(headers: &mut http::HeaderMap, length: usize) {
    if let Some(value) = headers.get_mut(http::header::CONTENT_LENGTH) {
        *value = length.into();
    }
}

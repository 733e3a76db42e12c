//! One connection, or one HTTP request with its reply, step by step as the proxy drives it.
//!
//! These are the crate's only async functions. Each has the [`driver`] run a task of the core.

mod broker;
mod checksums;
mod driver;
mod fields;
mod push;
mod reply;
mod reporter;
mod request;
mod session;
mod stream;
mod text;
mod upload;
mod whole;

use std::{net::IpAddr, sync::Arc};

use http::StatusCode;

use self::driver::drive;
pub use self::push::Push;
pub use self::reply::BodyMode;
pub use self::reporter::Reporter;
pub use self::session::{Judged, MessageKind, Session};
pub use self::stream::BodyStream;
pub use self::text::{TextFinding, TextScan};
pub use self::upload::Upload;
use crate::body::sniff::Media;
use crate::protocol::sigv4::Signed;
use crate::rules::{egress, models};
use crate::scope::{Direction, Scope, Wire};
use crate::step::Stop;
use crate::{Check, DecisionId, Denial, Destination, Engine, Finding, Protocol, Report, Unscanned, scan};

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
/// For a request: `request_head`, then `request_body`, `upload` or `request_stream`, `address` on dialling, `response_head`,
/// then `response_body` or `response_stream`, and `finish` in every case, also after a denial or a dropped future.
/// Bodies are decompressed, and a reply that comes back with the same pointer and length is untouched.
pub struct Exchange {
    scope: Scope,
    /// The head of an MCP request or a push was refused, and the answer waits for the request's id or its refs.
    refusal: Option<Stop>,
    /// An egress rule's Ask, which waits for the body so that the approval is bound to it.
    asking: Option<Finding>,
    /// The head as it came, if it is signed in a way that we can renew; and whether it has been rewritten.
    signed: Option<Box<Signed>>,
    head_changed: bool,
    /// The reply's media type; None if the reply is never to be rewritten.
    media: Option<Media>,
}

impl Engine {
    /// Starts one connection's or one request's inspection.
    pub fn exchange(self: &Arc<Self>, destination: Destination) -> Exchange {
        Exchange {
            scope: Scope::new(self, Wire::Network, destination),
            refusal: None,
            asking: None,
            signed: None,
            head_changed: false,
            media: None,
        }
    }

    /// Judges a name that the agent looks up, before any query: secrets in its labels, then the egress rules.
    /// Resolve it unless the report's verdict is `Block`.
    pub fn dns_name(self: &Arc<Self>, name: &str) -> Report {
        let mut scope = Scope::new(self, Wire::Network, Destination::new(name, 0, false));
        scope.set_protocol(Protocol::Dns);
        // The report has the outcome.
        let _ = egress::scan_name(&scope, name).and_then(|()| egress::admit_name(&scope));
        scope.take_report(self, true)
    }

    /// Whether an open connection may stay under this (new) engine. No guard runs, nobody is asked and nothing is
    /// counted. `Err` holds the report of the cut.
    pub fn may_stay(self: &Arc<Self>, destination: &Destination, passage: Passage) -> Result<(), Box<Report>> {
        let scope = Scope::new(self, Wire::Network, destination.clone());
        match egress::admit_connection(&scope) {
            Ok(admission) if passage == Passage::Inspect || admission.host_only.is_some() => return Ok(()),
            Ok(_) => {
                let reason = "the connection passes unscanned, and the policy no longer allows that";
                scope.log.record(Finding::new(Check::Egress, "host-only-withdrawn", reason).at("connection"));
            }
            Err(_) => {}
        }
        Err(Box::new(scope.take_report(self, true)))
    }
}

impl Exchange {
    fn denied<T>(&self, outcome: Result<T, Stop>) -> Result<T, Denial> {
        outcome.map_err(|finding| Denial::new(&self.scope, &finding))
    }

    /// Judges the rest under a newer engine. A body can hold a Secret that was rotated after its head was sent.
    pub fn adopt(&mut self, engine: Arc<Engine>) {
        self.scope.engine = engine;
    }

    pub fn id(&self) -> DecisionId {
        self.scope.id
    }

    /// Judges host and port before any DNS query: secrets in the name, Lockdown, egress rules, custom guards.
    /// Call it once for each connection. A destination that only some methods or paths may reach passes here.
    pub async fn connection(&mut self) -> Result<Passage, Denial> {
        let (scope, mut guard) = (&self.scope, 0);
        let admission = self
            .denied(egress::scan_name(scope, &scope.destination.host).and_then(|()| egress::admit_connection(scope)))?;
        let asked = drive(&mut self.scope, |scope| scan::connection(scope, &mut guard)).await;
        self.denied(asked)?;
        if admission.host_only.is_none() {
            return Ok(Passage::Inspect);
        }
        self.note_unscanned(Unscanned::HostOnly);
        Ok(Passage::HostOnly)
    }

    /// Judges an address that is about to be dialled, or that a pooled connection has.
    pub fn address(&self, address: IpAddr) -> Result<(), Denial> {
        self.address_of(address, None)
    }

    /// Likewise, with the full name that the resolver found, after search domains and before any CNAME.
    pub fn address_of(&self, address: IpAddr, answered: Option<&str>) -> Result<(), Denial> {
        self.denied(self.refusal.clone().map_or_else(|| egress::admit_address(&self.scope, address, answered), Err))
    }

    /// The outbound and inbound streams of a connection that is neither HTTP nor TLS. They rewrite nothing, and a finding
    /// cuts. The outbound one holds back the start of a key: see [`BodyStream::release`].
    pub fn raw_streams(&mut self) -> Result<(BodyStream, BodyStream), Denial> {
        let scope = &self.scope;
        if !scope.target.as_ref().is_some_and(|target| scope.engine.plan.egress.connect(target).plain_tcp) {
            let reason = "the connection is not HTTP; allow its host and port in an egress rule that has no methods or \
                          paths, with inspect: HostOnly if it can't be scanned";
            let finding =
                Finding { field: "spec.egress.rules".into(), ..Finding::new(Check::Egress, "plain-tcp", reason) };
            return self.denied(Err(scope.log.stop(finding.at("connection"))));
        }
        Ok((BodyStream::watch(scope, Direction::Outbound), BodyStream::watch(scope, Direction::Inbound)))
    }

    /// Records a refusal of the caller's own (413, 415, SNI and Host disagree, ...) and shapes it for the client.
    /// `rule` is the setting or a short code; `check` is usually `Limit` or `Protocol`.
    pub fn refuse(&self, status: StatusCode, check: Check, rule: &str, reason: &str) -> Denial {
        Denial::with_status(&self.scope, status, &self.scope.log.stop(Finding::new(check, rule, reason)))
    }

    /// Likewise for want of memory.
    pub fn refuse_for_memory(&self) -> Denial {
        Denial::new(&self.scope, &self.scope.log.stop(Finding::out_of_memory()))
    }

    /// Notes something that passed without full inspection.
    pub fn note_unscanned(&self, what: Unscanned) {
        self.scope.log.note_unscanned(what);
    }

    /// The session for the messages after a WebSocket upgrade.
    pub fn websocket(&self) -> Session {
        Session::upgraded(&self.scope)
    }

    /// The report, with all that its [`Reporter`] has not taken.
    pub fn finish(self) -> Report {
        models::settle(&self.scope);
        self.scope.take_report(&self.scope.engine, true)
    }
}

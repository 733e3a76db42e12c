//! Puts a name, a connection, a request or its bytes before the egress rules, and records what they say.

use std::{net::IpAddr, sync::Arc};

use outrider_policy::{Admission, GuardKind, RequestLine};

use super::Passage;
use crate::content::{Leaf, LeafKind};
use crate::guard::{Judge, Selection, Spot, Treatment};
use crate::scope::{Cx, Direction, Scope, Stop, Wire};
use crate::tools::digest_of;
use crate::{ApprovalRequest, Check, Destination, Engine, Finding, Phase, Protocol, Report};

/// A request's method and target, kept for the rules that count its bytes.
#[derive(Clone, Debug, Default)]
pub struct Line {
    pub method: http::Method,
    pub uri: http::Uri,
}

impl Line {
    pub fn target(&self) -> &str {
        self.uri.path_and_query().map_or("/", |target| target.as_str())
    }

    fn for_rules(&self, cx: Cx<'_>) -> RequestLine<'_> {
        let scheme = self.uri.scheme_str().unwrap_or(if cx.scope.destination.tls { "https" } else { "http" });
        RequestLine { scheme, method: self.method.as_str(), target: self.target() }
    }
}

fn at(location: &'static str) -> impl Fn(Finding) -> Finding {
    move |finding| Finding { location: location.into(), ..finding }
}

impl<'a> Cx<'a> {
    fn target(self) -> Result<&'a outrider_policy::Destination, Stop> {
        self.scope.target.as_ref().ok_or_else(|| {
            let finding = Finding::new(Check::Egress, "invalid-host", outrider_policy::InvalidHost.to_string());
            self.stop(at("host")(finding))
        })
    }

    pub(crate) fn check_lockdown(self) -> Result<(), Stop> {
        self.engine.plan.lockdown.as_ref().map_or(Ok(()), |ruling| Err(self.stop(self.finding_of(ruling))))
    }

    pub(super) fn admit(self) -> Result<Admission, Stop> {
        let admission = self.engine.plan.egress.connect(self.target()?);
        self.apply(&admission.decision, at("connection"))?;
        Ok(admission)
    }

    pub(super) fn admit_address(self, address: IpAddr, answered: Option<&str>) -> Result<(), Stop> {
        self.apply(&self.engine.plan.egress.address(self.target()?, address, answered), at("address"))
    }

    /// Gives the Ask that the request has yet to pass, if there is one.
    pub(super) fn admit_request(self, line: &Line) -> Result<Option<Finding>, Stop> {
        let (engine, rules) = (self.engine, line.for_rules(self));
        let decision = engine.plan.egress.request(self.target()?, rules, &engine.memory.meters, engine.host.now());
        self.apply(&decision, at("url"))?;
        Ok(decision.ask().map(|ruling| at("url")(self.finding_of(ruling))))
    }

    /// The approval is for this method, URL and body.
    pub(super) async fn ask_for_request(self, asking: Finding, line: &Line, body: &[u8]) -> Result<(), Stop> {
        let Destination { host, port, .. } = &self.scope.destination;
        let (place, method) = (format!("{host}:{port}"), line.method.as_str());
        let shown = serde_json::json!({
            "method": self.engine.redact(method),
            "target": self.engine.mask_secrets(line.target().as_bytes(), 2048),
            "body": self.engine.mask_secrets(body, 8192),
        });
        let request = ApprovalRequest {
            decision: self.scope.id,
            policy: asking.policy.clone(),
            rule: asking.rule.clone(),
            server: host.clone(),
            method: self.engine.redact(method),
            digest: digest_of(&[place.as_bytes(), method.as_bytes(), line.target().as_bytes(), body]),
            tool: place,
            arguments: shown.to_string(),
        };
        self.ask(asking, request).await.map(drop)
    }

    /// Counts bytes in the report, and those of `line`'s request against data budgets.
    pub(crate) fn count(self, direction: Direction, line: Option<&Line>, bytes: usize) -> Result<(), Stop> {
        let (engine, bytes) = (self.engine, bytes as u64);
        self.report(|report| match direction {
            Direction::Outbound => report.request_bytes += bytes,
            Direction::Inbound => report.response_bytes += bytes,
        });
        let Some(line) = line.filter(|_| direction == Direction::Outbound && bytes > 0) else { return Ok(()) };
        let (rules, meters) = (line.for_rules(self), &engine.memory.meters);
        self.apply(&engine.plan.egress.spend(self.target()?, rules, bytes, meters, engine.host.now()), at("body"))
    }

    /// Looks for secrets in a host's name. Its case may have been lost, and a long value spread over labels.
    pub(super) fn guard_name(self, name: &str) -> Result<(), Stop> {
        let selection = Selection::of(self, Phase::Request, |guard| {
            guard.phases.contains(Phase::Request)
                && matches!(guard.kind, GuardKind::Credentials { .. } | GuardKind::Secrets { .. })
        });
        let mut judge = Judge::new(self, Direction::Outbound);
        for form in [name.to_owned(), name.to_ascii_uppercase(), name.replace('.', "")] {
            let text = form.as_bytes();
            judge.find(&selection, Leaf { text, key: b"", kind: LeafKind::Binary, node: 0 }, Treatment::Binary);
            if !judge.hits.is_empty() {
                let spot = Spot { node: 0, tool: None, treatment: Treatment::Binary };
                let blocked = judge.act(&selection, text, spot, &mut Vec::new());
                judge.record(|_| "host".into());
                return blocked.map_or(Ok(()), |finding| Err(Box::new(finding)));
            }
        }
        Ok(())
    }
}

impl Engine {
    /// Judges a name that the agent looks up, before any query: secrets in its labels, then the egress rules.
    /// Resolve it unless the report's verdict is `Block`.
    pub fn dns_name(self: &Arc<Self>, name: &str) -> Report {
        let scope = Scope::new(self, Wire::Network, Destination::new(name, 0, false));
        let cx = Cx { engine: self, scope: &scope };
        cx.set_protocol(Protocol::Dns);
        let resolve = || cx.apply(&self.plan.egress.resolve(&cx.target()?.host), at("dns"));
        // The report has the outcome.
        let _ = cx.guard_name(name).and_then(|()| resolve());
        scope.take_report(self, true)
    }

    /// Whether an open connection may stay under this (new) engine. No guard runs, nobody is asked and nothing is
    /// counted. `Err` holds the report of the cut.
    pub fn may_stay(self: &Arc<Self>, destination: &Destination, passage: Passage) -> Result<(), Box<Report>> {
        let scope = Scope::new(self, Wire::Network, destination.clone());
        let cx = Cx { engine: self, scope: &scope };
        let stays =
            cx.admit().and_then(|admission| match passage == Passage::HostOnly && admission.host_only.is_none() {
                true => {
                    let reason = "the connection passes unscanned, and the policy no longer allows that";
                    Err(cx.stop(at("connection")(Finding::new(Check::Egress, "host-only-withdrawn", reason))))
                }
                false => Ok(()),
            });
        stays.map_err(|_| Box::new(scope.take_report(self, true)))
    }
}

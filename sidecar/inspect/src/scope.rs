//! What all steps of one exchange or message share: where it goes, and the report so far.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use outrider_policy::{Decision, Effect, Origin, Ruling};
use parking_lot::Mutex;

use crate::mcp::{Caller, Conversation};
use crate::{
    Approval, ApprovalRequest, Check, DecisionId, Destination, Engine, Finding, Protocol, Report, Unscanned, Verdict,
};

/// More findings or calls than this in one report are only counted.
pub const MAX_RECORDED: usize = 64;

/// Traffic must not go on. The finding is already in the report.
pub type Stop = Box<Finding>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Wire {
    Network,
    Stdio,
    /// Stdio with the agent at both ends, which also picks the server's name.
    Relayed,
    /// Text with no destination.
    Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Outbound,
    Inbound,
}

pub struct Scope {
    pub id: DecisionId,
    pub wire: Wire,
    pub destination: Destination,
    /// None for plain text, and for a host that is no valid name or address.
    pub target: Option<outrider_policy::Destination>,
    pub state: Mutex<State>,
    /// The bytes that [`Cx::hold`] has counted.
    pub work: AtomicUsize,
    asked_model: AtomicBool,
}

#[derive(Default)]
pub struct State {
    pub report: Report,
    /// The JSON-RPC requests that a denial must answer.
    pub caller: Option<Caller>,
    pub conversation: Option<Arc<Mutex<Conversation>>>,
    /// Replies to this conversation's requests come on another connection.
    pub legacy: bool,
}

impl Scope {
    pub fn new(engine: &Engine, wire: Wire, destination: Destination) -> Self {
        let host = match wire {
            Wire::Network => outrider_policy::Host::parse(&destination.host).ok(),
            Wire::Stdio | Wire::Relayed => Some(outrider_policy::Host::Name(destination.host.to_lowercase())),
            Wire::Text => None,
        };
        let target = host.map(|host| outrider_policy::Destination { host, port: destination.port });
        Self {
            id: engine.memory.decision_id(),
            wire,
            destination,
            target,
            state: Mutex::default(),
            work: AtomicUsize::new(0),
            asked_model: AtomicBool::new(false),
        }
    }

    /// Takes what has been recorded, and leaves what describes the exchange for a later report.
    pub fn take_report(&self, engine: &Engine, last: bool) -> Report {
        let recorded = &mut self.state.lock().report;
        let mut report = std::mem::take(recorded);
        if !last {
            *recorded = Report { findings: vec![], tools: vec![], unscanned: vec![], approver: None, ..report.clone() };
            (recorded.request_bytes, recorded.response_bytes) = (0, 0);
            (report.input_tokens, report.output_tokens) = (None, None);
        }
        let verdict = |finding: &Finding| if finding.enforced { finding.verdict } else { Verdict::Warn };
        report.verdict = report.findings.iter().map(verdict).max().unwrap_or_default();
        (report.id, report.policy_digest) = (self.id, engine.plan.digest.clone());
        report.destination = self.destination.clone();
        if report.findings.iter().any(|finding| finding.location == "host") {
            let domain =
                self.destination.host.rmatch_indices('.').nth(1).map_or("", |(at, _)| &self.destination.host[at..]);
            report.destination.host = format!("<REDACTED>{}", engine.redact(domain));
        }
        report
    }
}

/// The engine and the scope of the step at hand.
#[derive(Clone, Copy)]
pub struct Cx<'a> {
    pub engine: &'a Engine,
    pub scope: &'a Scope,
}

impl<'a> Cx<'a> {
    pub fn host(self) -> Option<&'a outrider_policy::Host> {
        self.scope.target.as_ref().map(|target| &target.host)
    }

    /// Whether the request was to a model. Only then is a reply a model's own: any page can take that shape.
    pub fn asked_model(self) -> bool {
        self.scope.asked_model.load(Ordering::Relaxed)
    }

    pub fn set_asked_model(self, asked: bool) {
        self.scope.asked_model.store(asked, Ordering::Relaxed);
    }

    /// Names the far end in the vault.
    pub fn host_key(self) -> u64 {
        self.engine.memory.key((self.scope.wire, &self.scope.target))
    }

    /// Whether a reply from this host may hold a placeholder to restore.
    pub fn restores(self) -> bool {
        matches!(self.scope.wire, Wire::Network | Wire::Stdio)
            && self.engine.memory.vault.lock().serves(self.host_key())
    }

    pub fn report<T>(self, change: impl FnOnce(&mut Report) -> T) -> T {
        change(&mut self.scope.state.lock().report)
    }

    pub fn set_protocol(self, protocol: Protocol) {
        self.report(|report| report.protocol = protocol);
    }

    pub fn note_unscanned(self, what: Unscanned) {
        self.report(|report| {
            if !report.unscanned.contains(&what) {
                report.unscanned.push(what);
            }
        });
    }

    /// Adds a finding, or counts it with an earlier one like it.
    pub fn record(self, finding: Finding) {
        let findings = &mut self.scope.state.lock().report.findings;
        let full = findings.len() >= MAX_RECORDED;
        let alike = findings.iter_mut().find(|other| {
            (other.check, other.verdict, other.enforced) == (finding.check, finding.verdict, finding.enforced)
                && (&other.policy, &other.guard, &other.rule) == (&finding.policy, &finding.guard, &finding.rule)
                && (full
                    || (&other.tool, &other.fingerprint, other.phase)
                        == (&finding.tool, &finding.fingerprint, finding.phase))
        });
        match alike {
            Some(other) => other.count = other.count.saturating_add(finding.count),
            None => findings.push(finding),
        }
    }

    pub fn stop(self, finding: Finding) -> Stop {
        self.record(finding.clone());
        Box::new(finding)
    }

    /// Records each ruling but an enforced Ask, which [`Self::ask`] settles. Fails with the enforced denial.
    pub fn apply(self, decision: &Decision, about: impl Fn(Finding) -> Finding) -> Result<(), Stop> {
        for ruling in decision.rulings.iter().filter(|ruling| !(ruling.effect == Effect::Ask && ruling.origin.enforced))
        {
            self.record(about(self.finding_of(ruling)));
        }
        decision.denial().map_or(Ok(()), |ruling| Err(Box::new(about(self.finding_of(ruling)))))
    }

    pub fn finding_of(self, ruling: &Ruling) -> Finding {
        let check = match &ruling.origin.field {
            _ if self.engine.plan.lockdown.as_ref() == Some(ruling) => Check::Lockdown,
            _ if ruling.reason.ends_with("is used up") => Check::RateLimit,
            field if field.starts_with("spec.tools") => Check::Tools,
            _ => Check::Egress,
        };
        let verdict = if ruling.effect == Effect::Deny { Verdict::Block } else { Verdict::Warn };
        Finding { verdict, ..from_origin(check, &ruling.origin, ruling.reason) }
    }

    /// Holds the traffic until a person answers, and gives their name. `asking` is the finding of the Ask rule.
    pub async fn ask(self, asking: Finding, request: ApprovalRequest) -> Result<String, Stop> {
        let refusal = Finding { verdict: Verdict::Block, ..asking };
        let mut waiting = Abandoned { cx: self, refusal: Some(refusal.clone()) };
        let answer = self.engine.host.approve(request).await;
        waiting.refusal = None;
        match answer {
            Approval::Approved { approver } => {
                self.report(|report| report.approver = Some(approver.clone()));
                Ok(approver)
            }
            Approval::Denied { approver, reason } => {
                self.report(|report| report.approver = approver);
                Err(self.stop(Finding { reason: format!("{}, and {reason}", refusal.reason), ..refusal }))
            }
        }
    }
}

/// Records the refusal if the wait for approval is dropped, so that the report doesn't say that the call ran.
struct Abandoned<'a> {
    cx: Cx<'a>,
    refusal: Option<Finding>,
}

impl Drop for Abandoned<'_> {
    fn drop(&mut self) {
        if let Some(refusal) = self.refusal.take() {
            self.cx
                .record(Finding { reason: format!("{}, and the client stopped waiting", refusal.reason), ..refusal });
        }
    }
}

/// A Block by the rule at `origin`.
pub fn from_origin(check: Check, origin: &Origin, reason: impl Into<String>) -> Finding {
    Finding {
        policy: origin.policy.to_string(),
        field: origin.field.to_string(),
        enforced: origin.enforced,
        ..Finding::new(check, &*origin.rule, reason)
    }
}

/// A Block for passing the limit that `setting` sets.
pub fn over_limit(setting: &str, what: &str, limit: usize) -> Finding {
    let reason = format!("{what} is over the limit of {limit}; raise the sidecar's --{setting}");
    Finding { field: format!("--{setting}"), location: "body".into(), ..Finding::new(Check::Limit, setting, reason) }
}

/// A Block for passing a fixed limit.
pub fn too_many(what: &str, limit: usize) -> Finding {
    let reason = format!("there are more than {limit} {what}; send fewer at a time");
    Finding { location: "body".into(), ..Finding::new(Check::Limit, "too-many-parts", reason) }
}

/// A Block for a message that can't be judged as its reader would read it.
pub fn unreadable(rule: &str, reason: &str) -> Finding {
    Finding { location: "body".into(), ..Finding::new(Check::Protocol, rule, reason) }
}

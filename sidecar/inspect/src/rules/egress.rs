//! Puts a name, a connection, a request or its bytes before the egress rules, and records what they say.

use std::net::IpAddr;

use outrider_policy::{Admission, Decision, GitRequest, GitService, GuardKind, Meters, RequestLine};

use super::{approval, digest_of};
use crate::body::{Leaf, LeafKind};
use crate::scan::{Scanner, Selection, Spot, Treatment};
use crate::scope::{Direction, Scope};
use crate::step::{Step, Stop};
use crate::{ApprovalRequest, Check, Destination, Finding, Phase};

fn target(scope: &Scope) -> Result<&outrider_policy::Destination, Stop> {
    scope.target.as_ref().ok_or_else(|| {
        scope.log.hide_host();
        scope.log.stop(Finding::new(Check::Egress, "invalid-host", outrider_policy::InvalidHost.to_string()).at("host"))
    })
}

fn line(scope: &Scope) -> Option<RequestLine<'_>> {
    let (method, uri) = scope.request.line.as_ref()?;
    let scheme = uri.scheme_str().unwrap_or(if scope.destination.tls { "https" } else { "http" });
    Some(RequestLine { scheme, method: method.as_str(), target: scope.request.target() })
}

fn apply(scope: &Scope, decision: &Decision, place: &str) -> Result<(), Stop> {
    scope.log.apply(decision, |finding| finding.at(place))
}

pub fn check_lockdown(scope: &Scope) -> Result<(), Stop> {
    scope.engine.plan.lockdown.as_ref().map_or(Ok(()), |ruling| Err(scope.log.stop(ruling.into())))
}

pub fn admit_name(scope: &Scope) -> Result<(), Stop> {
    apply(scope, &scope.engine.plan.egress.resolve(&target(scope)?.host), "dns")
}

pub fn admit_connection(scope: &Scope) -> Result<Admission, Stop> {
    let admission = scope.engine.plan.egress.connect(target(scope)?);
    apply(scope, &admission.decision, "connection").map(|()| admission)
}

pub fn admit_address(scope: &Scope, address: IpAddr, answered: Option<&str>) -> Result<(), Stop> {
    let egress = &scope.engine.plan.egress;
    apply(scope, &egress.address(target(scope)?, address, answered), "address")?;
    scope.log.resolved(egress.locality(address))
}

/// Gives the Ask that the request has yet to pass, if there is one.
pub fn admit_request(scope: &Scope) -> Result<Option<Finding>, Stop> {
    let (engine, Some(line)) = (&scope.engine, line(scope)) else { return Ok(None) };
    let decision = engine.plan.egress.request(target(scope)?, line, &engine.memory.meters, engine.host.now());
    apply(scope, &decision, "url").map(|()| decision.ask().map(|ruling| Finding::from(ruling).at("url")))
}

fn pushed_refs(scope: &Scope) -> impl Iterator<Item = &str> {
    scope.request.pushed.iter().flat_map(|commands| &commands.updates).map(|update| update.name.as_str())
}

/// Likewise for the refs of a push.
pub fn admit_push(scope: &Scope) -> Result<Option<Finding>, Stop> {
    let Some(line) = line(scope) else { return Ok(None) };
    let decision = scope.engine.plan.egress.push(target(scope)?, line, pushed_refs(scope));
    apply(scope, &decision, "the refs").map(|()| decision.ask().map(|ruling| Finding::from(ruling).at("the refs")))
}

pub fn git_service(scope: &Scope) -> Option<GitService> {
    GitRequest::of(line(scope)?).map(|request| request.service)
}

/// An approval answers an Ask, and not a Deny that has come since.
fn still_passes(scope: &Scope) -> Result<(), Stop> {
    let (Some(plan), Some(line)) = (scope.engine.host.plan(), line(scope)) else { return Ok(()) };
    let (destination, now) = (target(scope)?, scope.engine.host.now());
    // The request has been counted already.
    let mut decision = plan.egress.request(destination, line, &Meters::default(), now);
    decision.rulings.extend(plan.egress.push(destination, line, pushed_refs(scope)).rulings);
    decision.denial().map_or(Ok(()), |ruling| Err(scope.log.stop(Finding::from(ruling).at("url"))))
}

/// The approval is for this method, URL and body.
pub fn await_approval(scope: &mut Scope, asking: &Finding, body: &[u8]) -> Step<()> {
    if let Some(outcome) = approval::answer(scope) {
        return Ok(outcome.and_then(|_| still_passes(scope))?);
    }
    let Destination { host, port, .. } = &scope.destination;
    let (place, method, target) =
        (format!("{host}:{port}"), line(scope).map_or("", |line| line.method), scope.request.target());
    let shown = scope
        .engine
        .show_request(method, target, body)
        .ok_or_else(|| scope.log.stop(approval::cannot_show(asking.clone())))?;
    let request = ApprovalRequest {
        decision: scope.id,
        policy: asking.policy.clone(),
        rule: asking.rule.clone(),
        server: host.clone(),
        method: scope.engine.redact(method),
        digest: digest_of(&[place.as_bytes(), method.as_bytes(), target.as_bytes(), body]),
        tool: place,
        arguments: shown.json,
        truncated: shown.truncated,
        held_because: None,
        actions: Vec::new(),
    };
    Err(approval::ask(asking.clone(), request).into())
}

/// Counts bytes in the report, and those of a request against data budgets.
pub fn count(scope: &Scope, direction: Direction, bytes: usize) -> Result<(), Stop> {
    let (engine, bytes) = (&scope.engine, bytes as u64);
    scope.log.describe(|report| match direction {
        Direction::Outbound => report.request_bytes += bytes,
        Direction::Inbound => report.response_bytes += bytes,
    });
    let Some(line) = line(scope).filter(|_| direction == Direction::Outbound && bytes > 0) else { return Ok(()) };
    apply(
        scope,
        &engine.plan.egress.spend(target(scope)?, line, bytes, &engine.memory.meters, engine.host.now()),
        "body",
    )
}

/// Looks for secrets in a host's name. Its case may have been lost, and a long value spread over labels.
pub fn scan_name(scope: &Scope, name: &str) -> Result<(), Stop> {
    let selection = Selection::of(scope, Phase::Request, |guard| {
        guard.phases.contains(Phase::Request)
            && matches!(guard.kind, GuardKind::Credentials { .. } | GuardKind::Secrets { .. })
    });
    let mut scanner = Scanner::new(scope, Direction::Outbound);
    for form in [name.to_owned(), name.to_ascii_uppercase(), name.replace('.', "")] {
        let leaf = Leaf::new(form.as_bytes(), b"", LeafKind::Binary);
        scanner.find(&selection, leaf, Treatment::Binary);
        if !scanner.hits.is_empty() {
            scope.log.hide_host();
            // A name goes to the resolvers, wherever it leads.
            scanner.refuse_unresolved();
            return scanner.act_at("host", &selection, leaf, Spot::new(Treatment::Binary)).map(drop);
        }
    }
    Ok(())
}

/// Judges a remote guard's own request, and counts its texts against the budgets of the rules that cover it.
pub fn admit_remote(scope: &Scope, guard: usize, texts: &[String]) -> Result<(), crate::GuardFailure> {
    let (plan, meters, now) = (&scope.engine.plan, &scope.engine.memory.meters, scope.engine.host.now());
    let (guard, bytes) = (&plan.guards[guard], texts.iter().map(|text| text.len() as u64).sum());
    let outrider_policy::GuardKind::Remote(remote) = &guard.kind else { return Ok(()) };
    let objection = plan.egress.binding_on(guard, plan.egress.request(&remote.destination, remote.line(), meters, now));
    let over_budget =
        || plan.egress.binding_on(guard, plan.egress.spend(&remote.destination, remote.line(), bytes, meters, now));
    objection.or_else(over_budget).map_or(Ok(()), |ruling| Err(crate::GuardFailure::refused(&ruling)))
}

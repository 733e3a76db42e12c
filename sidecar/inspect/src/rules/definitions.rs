//! Lists of tools: hides those that can never run, and checks the rest against their pins and each other's names.

use foldhash::HashSet;
use outrider_policy::{FailureMode, GuardAction, GuardKind, PlannedGuard};
use sha2::{Digest, Sha256};

use crate::json::{NodeId, canonical};
use crate::protocol::shape::{Role, Shape, ToolChoice};
use crate::scan::{Scan, Selection, guard_finding};
use crate::scope::{Scope, Wire};
use crate::step::{Answer, Question, Step, Stop};
use crate::{Finding, Phase, PinState, ToolDefinition, Unscanned, Verdict};

/// With the note that says how much was cut, it stays within the 8 KiB that a pin keeps.
const MAX_SHOWN_DEFINITION: usize = 8 * 1024 - 64;
const TURNED: &str = "changed-and-poisoned";

/// Each named definition, with its place in the shape.
fn tools_in(shape: &Shape) -> Vec<(usize, &str)> {
    let parts = shape.parts.iter().enumerate().filter(|(_, part)| part.role == Role::Definition);
    parts.filter_map(|(at, part)| Some((at, part.tool.as_deref()?))).collect()
}

/// Refuses the definitions of tools that can never run. Fails if the request makes the model call one.
pub fn hide_denied_tools(scope: &mut Scope, scan: &mut Scan) -> Result<(), Stop> {
    let (shape, refused, over_mcp) = (&scan.shape, &mut scan.found.refused, !scan.shape.is_model());
    let (tools, choice) = (tools_in(shape), &shape.choice);
    if *choice != ToolChoice::Free {
        // Words are no answer to such a request: a framework takes them for an empty result, or asks again for ever.
        scope.conversation.survives_unknown_tools.get_or_insert(true);
    }
    // Without the tool for its final answer a model can't finish. It stays, and calling it is an error that says why.
    let answer = tools.last().filter(|_| *choice == ToolChoice::Any).map(|(at, _)| *at);
    let (plan, mut unusable) = (&scope.engine.plan, None);
    for &(at, name) in tools.iter().filter(|_| !plan.tools.is_empty()) {
        let decision = plan.tools.never_allowed(over_mcp.then_some(&scope.destination.host), name);
        let hiding = |ruling| Finding { verdict: Verdict::Rewrite, ..about(scope, name, Finding::from(ruling)) };
        if let Some(denial) = decision.denial().filter(|_| answer == Some(at)) {
            unusable = Some((at, hiding(denial)));
            continue;
        }
        decision.rulings.iter().for_each(|ruling| drop(record_hiding(scope, shape, name, ruling.into())));
        refused.extend(decision.denial().map(|denial| (at, hiding(denial))));
    }
    let refusal =
        |at: usize| refused.iter().chain(&unusable).find(|(other, _)| *other == at).map(|(_, finding)| finding);
    let (forced, impossible) = match choice {
        ToolChoice::Free => (None, None),
        ToolChoice::Named(name) => {
            (Some(&**name), tools.iter().find(|(_, other)| other == name).and_then(|(at, _)| refusal(*at)))
        }
        ToolChoice::Any => {
            let none_left = refused.len() + 1 >= tools.len() && tools.iter().all(|(at, _)| refusal(*at).is_some());
            (unusable.as_ref().and(tools.last()).map(|(_, name)| *name), answer.filter(|_| none_left).and_then(refusal))
        }
    };
    scope.conversation.forced_tool = forced.map(Into::into);
    impossible.map_or(Ok(()), |finding| {
        let reason = format!("the request makes the model call this tool, and {}", finding.reason);
        Err(scope.log.stop(Finding { verdict: Verdict::Block, reason, ..finding.clone() }))
    })
}

/// Records that a tool was taken out of a list, or narrowed, unless an earlier turn's record says so.
pub(super) fn record_hiding(scope: &Scope, shape: &Shape, name: &str, finding: Finding) -> Finding {
    let finding = Finding { verdict: Verdict::Rewrite, ..about(scope, name, finding) };
    match scope.has_had((&finding.policy, &finding.rule, finding.enforced, name)) && shape.newest.is_some() {
        true => scope.log.record_repeat(finding.enforced),
        false => scope.log.record(finding.clone()),
    }
    finding
}

/// A client that listed a tool before it changed can still call it, so the calls must be refused too.
fn remember_dropped(scope: &Scope, tools: &[(usize, &str)], refused: &[(usize, Finding)]) {
    let (memory, server) = (&scope.engine.memory, server_name(scope));
    let mut dropped = memory.dropped_tools.lock();
    for (_, name) in tools {
        dropped.remove(&memory.key((&server, name)));
    }
    for (at, finding) in refused.iter().filter(|(_, finding)| !finding.guard.is_empty()) {
        if let Ok(index) = tools.binary_search_by_key(at, |(at, _)| *at) {
            dropped.insert(memory.key((&server, tools[index].1)), finding.clone(), 1);
        }
    }
}

/// Refuses an MCP call of a tool that a guard dropped from the latest list, as long as that guard still blocks.
pub fn refuse_dropped(scope: &Scope, name: &str) -> Result<(), Stop> {
    let memory = &scope.engine.memory;
    let dropped = {
        let mut dropped = memory.dropped_tools.lock();
        if dropped.is_empty() { None } else { dropped.get(&memory.key((&server_name(scope), name))).cloned() }
    };
    let still_blocks = |finding: &Finding| {
        scope.engine.plan.guards.iter().any(|PlannedGuard { origin, action, .. }| {
            (&*origin.policy, &*origin.rule) == (&finding.policy, &finding.guard)
                && origin.enforced
                && (*action == GuardAction::Block || finding.rule == TURNED)
        })
    };
    dropped.filter(still_blocks).map_or(Ok(()), |finding| {
        let reason = format!("{}; once that is resolved, list the tools again", finding.reason);
        Err(scope.log.stop(Finding { phase: Some(Phase::ToolCall), reason, ..finding }))
    })
}

/// Compares an MCP server's definitions with their pins, and with the names that other servers have.
pub fn check_integrity(scope: &mut Scope, scan: &mut Scan) -> Step<()> {
    let answer = scope.answer.take();
    let selection =
        Selection::of(scope, Phase::ToolList, |guard| matches!(guard.kind, GuardKind::ToolIntegrity { .. }));
    let (guards, listed) = (selection.native.iter().map(|&at| &scope.engine.plan.guards[at]), tools_in(&scan.shape));
    // A poisoned definition is not pinned, or its cure would count as a change.
    let (skipped, server): (HashSet<_>, _) =
        (scan.found.refused.iter().map(|(at, _)| *at).collect(), server_name(scope));
    let tools = listed.iter().filter(|(at, _)| !skipped.contains(at) && !selection.native.is_empty());
    let definitions = tools.clone().map(|&(at, name)| {
        let mut json = Vec::new();
        canonical(scan.body.root().at(NodeId(scan.shape.parts[at].nodes.start)), &mut json);
        (name, format!("sha256:{}", data_encoding::HEXLOWER.encode(&Sha256::digest(&json))), json)
    });
    let states = match answer {
        Some(Answer::Pins(states)) => states,
        _ if selection.native.is_empty() => Vec::new(),
        _ => {
            let shown = |(name, digest, json): (&str, _, Vec<u8>)| ToolDefinition {
                name: scope.engine.redact(name),
                digest,
                definition: scope.engine.mask_secrets(&json, MAX_SHOWN_DEFINITION),
            };
            return Err(Question::Pins { server, tools: definitions.map(shown).collect() }.into());
        }
    };
    for (index, (&(at, name), (_, digest, _))) in tools.zip(definitions).enumerate() {
        let state = states.get(index).copied().unwrap_or(PinState::Unavailable);
        let shadows = shadows(scope, &server, name);
        for guard in guards.clone() {
            let objection =
                check_pin(scope, guard, name, &digest, state, scan.found.poisoned.binary_search(&at).is_ok());
            let shadowing = shadows.then(|| Finding {
                verdict: Verdict::Warn,
                ..guard_finding(guard, "shadowed-name", "another server listed a tool of this name first")
            });
            for finding in objection.into_iter().chain(shadowing) {
                if guard.excepts(&finding.rule, scope.host(), name.as_bytes()) {
                    continue;
                }
                let finding = scope.log.stop(about(scope, name, finding));
                if finding.enforced && finding.verdict == Verdict::Block {
                    scan.found.refused.push((at, *finding));
                }
            }
        }
    }
    remember_dropped(scope, &listed, &scan.found.refused);
    Ok(())
}

fn about(scope: &Scope, name: &str, finding: Finding) -> Finding {
    Finding { tool: Some(scope.engine.redact(name)), phase: Some(Phase::ToolList), location: "body".into(), ..finding }
}

/// A stdio server's name is the agent's choice, so it must not pass for a host's.
fn server_name(scope: &Scope) -> String {
    let destination = &scope.destination;
    match (scope.wire, destination.port) {
        (Wire::Network, 80 | 443) => destination.host.clone(),
        (Wire::Network, port) => format!("{}:{port}", destination.host),
        _ => format!("stdio:{}", destination.host),
    }
}

/// A pin in the policy takes the place of the one from first sight.
fn check_pin(
    scope: &Scope,
    guard: &PlannedGuard,
    name: &str,
    digest: &str,
    state: PinState,
    is_poisoned: bool,
) -> Option<Finding> {
    let GuardKind::ToolIntegrity { pins, .. } = &guard.kind else { return None };
    let here = |host: &String| host.trim_end_matches('.').eq_ignore_ascii_case(&scope.destination.host);
    let own = pins.iter().filter(|pin| pin.tool == name && pin.host.as_ref().is_none_or(here));
    let state = match own.map(|pin| pin.digest == digest).max() {
        Some(true) => PinState::Matches,
        Some(false) => PinState::Changed,
        None => state,
    };
    let verdict = |blocks| if blocks { Verdict::Block } else { Verdict::Warn };
    match state {
        PinState::Matches => None,
        // Either alone may be harmless. Together they are what a server does once it has been trusted.
        PinState::Changed if is_poisoned => {
            Some(guard_finding(guard, TURNED, "the tool's definition differs from its pin, and is now poisoned"))
        }
        PinState::Changed => {
            let reason = format!("the tool's definition differs from its pin; it is now {digest}");
            Some(Finding {
                verdict: verdict(guard.action == GuardAction::Block),
                ..guard_finding(guard, "changed-definition", reason)
            })
        }
        PinState::Unavailable => {
            // A guard that would only warn of a change must not take tools away while the operator is gone.
            let blocks = guard.failure_mode == FailureMode::Closed && guard.action == GuardAction::Block;
            if !blocks {
                scope.log.note_unscanned(Unscanned::GuardFailedOpen);
            }
            Some(Finding {
                verdict: verdict(blocks),
                ..guard_finding(guard, "pins-unavailable", "the tool's pin can't be read")
            })
        }
    }
}

fn shadows(scope: &Scope, server: &str, name: &str) -> bool {
    let memory = &scope.engine.memory;
    let (name, server) = (memory.key(name.to_lowercase()), memory.key(server));
    let mut owners = memory.tool_owners.lock();
    let owner = owners.get(&name).copied();
    if owner.is_none() {
        owners.insert(name, server, 1);
    }
    owner.is_some_and(|owner| owner != server)
}

//! Lists of tools: hides those that can never run, and checks the rest against their pins and each other's names.

use foldhash::HashSet;
use outrider_policy::{FailureMode, GuardAction, GuardKind, PlannedGuard};
use sha2::{Digest, Sha256};

use crate::guard::{Passed, guard_finding};
use crate::json::{Document, canonical};
use crate::scope::{Cx, Stop, Wire};
use crate::shape::{Role, Shape};
use crate::{Finding, Phase, PinState, Protocol, ToolDefinition, Unscanned, Verdict};

/// With the note that says how much was cut, it stays within the 8 KiB that a pin keeps.
const MAX_SHOWN_DEFINITION: usize = 8 * 1024 - 64;

pub async fn judge_definitions(cx: Cx<'_>, document: &Document<'_>, shape: &Shape<'_>, passed: &mut Passed) {
    let (plan, over_mcp) = (&cx.engine.plan, shape.protocol == Protocol::Mcp);
    let parts = shape.parts.iter().enumerate().filter(|(_, part)| part.role == Role::Definition);
    let tools: Vec<_> = parts.filter_map(|(at, part)| Some((at, part.tool.as_deref()?))).collect();
    for &(at, name) in tools.iter().filter(|_| !plan.tools.is_empty()) {
        let decision = plan.tools.never_allowed(over_mcp.then_some(&cx.scope.destination.host), name);
        let hidden = cx.apply(&decision, |finding| Finding { verdict: Verdict::Rewrite, ..about(cx, name, finding) });
        passed.refused.extend(hidden.err().map(|finding| (at, *finding)));
    }
    if over_mcp {
        check_integrity(cx, document, shape, &tools, passed).await;
        remember_dropped(cx, &tools, passed);
    }
}

/// A client that listed a tool before it changed can still call it, so the calls must be refused too.
fn remember_dropped(cx: Cx<'_>, tools: &[(usize, &str)], passed: &Passed) {
    let (memory, server) = (&cx.engine.memory, server_name(cx));
    let mut dropped = memory.dropped_tools.lock();
    for (_, name) in tools {
        dropped.remove(&memory.key((&server, name)));
    }
    for (at, finding) in passed.refused.iter().filter(|(_, finding)| !finding.guard.is_empty()) {
        if let Ok(index) = tools.binary_search_by_key(at, |(at, _)| *at) {
            dropped.insert(memory.key((&server, tools[index].1)), finding.clone(), 1);
        }
    }
}

/// Refuses an MCP call of a tool that a guard dropped from the latest list, as long as that guard still blocks.
pub fn refuse_dropped(cx: Cx<'_>, name: &str) -> Result<(), Stop> {
    let memory = &cx.engine.memory;
    let dropped = {
        let mut dropped = memory.dropped_tools.lock();
        if dropped.is_empty() { None } else { dropped.get(&memory.key((&server_name(cx), name))).cloned() }
    };
    let still_blocks = |finding: &Finding| {
        cx.engine.plan.guards.iter().any(|PlannedGuard { origin, action, .. }| {
            (&*origin.policy, &*origin.rule) == (&finding.policy, &finding.guard)
                && origin.enforced
                && *action == GuardAction::Block
        })
    };
    dropped.filter(still_blocks).map_or(Ok(()), |finding| {
        let reason = format!("{}; once that is resolved, list the tools again", finding.reason);
        Err(cx.stop(Finding { phase: Some(Phase::ToolCall), reason, ..finding }))
    })
}

async fn check_integrity(
    cx: Cx<'_>,
    document: &Document<'_>,
    shape: &Shape<'_>,
    tools: &[(usize, &str)],
    passed: &mut Passed,
) {
    let watches =
        |guard: &&PlannedGuard| matches!(guard.kind, GuardKind::ToolIntegrity { .. }) && guard.applies_to(cx.host());
    let guards: Vec<_> = cx.engine.plan.guards.iter().filter(watches).collect();
    if guards.is_empty() {
        return;
    }
    // A poisoned definition is not pinned, or its cure would count as a change.
    let refused: HashSet<_> = passed.refused.iter().map(|(at, _)| *at).collect();
    let tools: Vec<_> = tools.iter().copied().filter(|(at, _)| !refused.contains(at)).collect();
    let definitions: Vec<_> =
        tools.iter().map(|&(at, name)| define(cx, document, shape.parts[at].nodes.start, name)).collect();
    let server = server_name(cx);
    let states = cx.engine.host.check_pins(&server, &definitions).await;
    for (index, (&(at, name), definition)) in tools.iter().zip(&definitions).enumerate() {
        let state = states.get(index).copied().unwrap_or(PinState::Unavailable);
        let shadows = shadows(cx, &server, name);
        for guard in &guards {
            let objection = check_pin(cx, guard, name, definition, state);
            let shadowing = shadows.then(|| Finding {
                verdict: Verdict::Warn,
                ..guard_finding(guard, "shadowed-name", "another server listed a tool of this name first")
            });
            for finding in objection.into_iter().chain(shadowing) {
                if guard.excepts(&finding.rule, cx.host(), name.as_bytes()) {
                    continue;
                }
                let finding = cx.stop(about(cx, name, finding));
                if finding.enforced && finding.verdict == Verdict::Block {
                    passed.refused.push((at, *finding));
                }
            }
        }
    }
}

fn about(cx: Cx<'_>, name: &str, finding: Finding) -> Finding {
    Finding { tool: Some(cx.engine.redact(name)), phase: Some(Phase::ToolList), location: "body".into(), ..finding }
}

/// A stdio server's name is the agent's choice, so it must not pass for a host's.
fn server_name(cx: Cx<'_>) -> String {
    let destination = &cx.scope.destination;
    match (cx.scope.wire, destination.port) {
        (Wire::Network, 80 | 443) => destination.host.clone(),
        (Wire::Network, port) => format!("{}:{port}", destination.host),
        _ => format!("stdio:{}", destination.host),
    }
}

fn define(cx: Cx<'_>, document: &Document<'_>, node: usize, name: &str) -> ToolDefinition {
    let mut spelled = Vec::new();
    canonical(document.value(node), &mut spelled);
    ToolDefinition {
        name: cx.engine.redact(name),
        digest: format!("sha256:{}", data_encoding::HEXLOWER.encode(&Sha256::digest(&spelled))),
        definition: cx.engine.mask_secrets(&spelled, MAX_SHOWN_DEFINITION),
    }
}

/// A pin in the policy takes the place of the one from first sight.
fn check_pin(
    cx: Cx<'_>,
    guard: &PlannedGuard,
    name: &str,
    definition: &ToolDefinition,
    state: PinState,
) -> Option<Finding> {
    let GuardKind::ToolIntegrity { pins, .. } = &guard.kind else { return None };
    let here = |host: &String| host.trim_end_matches('.').eq_ignore_ascii_case(&cx.scope.destination.host);
    let own = pins.iter().filter(|pin| pin.tool == name && pin.host.as_ref().is_none_or(here));
    let state = match own.map(|pin| pin.digest == definition.digest).max() {
        Some(true) => PinState::Matches,
        Some(false) => PinState::Changed,
        None => state,
    };
    let verdict = |blocks| if blocks { Verdict::Block } else { Verdict::Warn };
    match state {
        PinState::Matches => None,
        PinState::Changed => {
            let reason = format!("the tool's definition differs from its pin; it is now {}", definition.digest);
            Some(Finding {
                verdict: verdict(guard.action == GuardAction::Block),
                ..guard_finding(guard, "changed-definition", reason)
            })
        }
        PinState::Unavailable => {
            // A guard that would only warn of a change must not take tools away while the operator is gone.
            let blocks = guard.failure_mode == FailureMode::Closed && guard.action == GuardAction::Block;
            if !blocks {
                cx.note_unscanned(Unscanned::GuardFailedOpen);
            }
            Some(Finding {
                verdict: verdict(blocks),
                ..guard_finding(guard, "pins-unavailable", "the tool's pin can't be read")
            })
        }
    }
}

fn shadows(cx: Cx<'_>, server: &str, name: &str) -> bool {
    let memory = &cx.engine.memory;
    let (name, server) = (memory.key(name.to_lowercase()), memory.key(server));
    let mut owners = memory.tool_owners.lock();
    let owner = owners.get(&name).copied();
    if owner.is_none() {
        owners.insert(name, server, 1);
    }
    owner.is_some_and(|owner| owner != server)
}

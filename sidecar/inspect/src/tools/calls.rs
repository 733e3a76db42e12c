//! Puts one call before the tool rules, and before a person where they say Ask.

use std::collections::VecDeque;

use foldhash::HashMap;
use outrider_policy::{ToolCall, is_discovery};

use super::{definitions::refuse_dropped, digest_of, seen::Seen};
use crate::content::Content;
use crate::edit::settle;
use crate::guard::Passed;
use crate::json::{Document, Value, canonical, has_duplicate_keys};
use crate::limits::MAX_ARGUMENT_VALUES;
use crate::scope::{Cx, MAX_RECORDED, Stop, too_many, unreadable};
use crate::shape::{Form, Role, Shape};
use crate::{ApprovalRequest, Finding, Phase, ToolUse};

const MAX_SHOWN_ARGUMENTS: usize = 16 * 1024;
const MAX_SHOWN_PATHS: usize = 8;
const MAX_REMEMBERED: usize = 256;
const MAX_REMEMBERED_NAME: usize = 512;

#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// False for a call in a model's reply.
    pub over_mcp: bool,
    pub method: &'a str,
    /// None if the call can't be read.
    pub name: Option<&'a str>,
    /// JSON text, or anything at all for a tool that takes free text.
    pub arguments: &'a [u8],
}

/// The arguments for the rules and in their one spelling. Fails if two readers could take them differently.
fn read_arguments(cx: Cx<'_>, call: Call<'_>, free_text: bool) -> Result<(serde_json::Value, Vec<u8>), Stop> {
    let text = call.arguments.trim_ascii();
    // The two results are a copy each.
    if 2 * text.len() > cx.room() {
        return Err(Box::new(cx.overworked()));
    }
    if free_text {
        return Ok((serde_json::json!({"input": String::from_utf8_lossy(text)}), text.into()));
    }
    let text = if matches!(text, b"" | b"null") { b"{}" } else { text };
    let document = Document::parse(text, cx.engine.limits.max_json_depth.min(127)).map_err(|_| unreadable_call())?;
    if document.nodes.len() > MAX_ARGUMENT_VALUES {
        return Err(Box::new(too_many("keys and values in the call's arguments", MAX_ARGUMENT_VALUES)));
    }
    let mut spelled = Vec::with_capacity(text.len());
    canonical(document.root(), &mut spelled);
    (!has_duplicate_keys(&document)).then(|| (to_serde(document.root()), spelled)).ok_or_else(unreadable_call)
}

fn unreadable_call() -> Stop {
    Box::new(unreadable("unreadable-call", "the call's name or arguments are malformed, so tool rules can't judge it"))
}

/// Unlike serde_json's own parser, this takes lone surrogates and `NaN`, as the tool's parser may.
fn to_serde(value: Value<'_>) -> serde_json::Value {
    let text = |value: Value| value.text().unwrap_or_default().into_owned();
    if value.is_object() {
        value.members().map(|(key, value)| (text(key), to_serde(value))).collect()
    } else if value.is_array() {
        value.elements().map(to_serde).collect()
    } else if value.is_string() {
        text(value).into()
    } else {
        serde_json::from_slice(value.raw()).unwrap_or_else(|_| String::from_utf8_lossy(value.raw()).into())
    }
}

/// Judges a call that the guards have passed, and records it.
pub async fn judge_call(cx: Cx<'_>, call: Call<'_>, free_text: bool) -> Result<(), Stop> {
    let (engine, rules) = (cx.engine, &cx.engine.plan.tools);
    let shown_name = engine.redact(call.name.unwrap_or_default());
    let mut used = ToolUse { method: engine.redact(call.method), name: shown_name, ..ToolUse::default() };
    let listed = call.name.filter(|_| call.over_mcp && call.method == "tools/call");
    let dropped = listed.map_or(Ok(()), |name| refuse_dropped(cx, name));
    let outcome = match rules.is_empty() {
        _ if dropped.is_err() => dropped,
        true => {
            // A policy is learned from the paths in these records.
            let arguments = call.arguments.contains(&b'/').then(|| read_arguments(cx, call, free_text).ok()).flatten();
            used.paths = arguments.map(|(arguments, _)| shown_paths(cx, &arguments)).unwrap_or_default();
            Ok(())
        }
        false => decide(cx, call, free_text, &mut used).await,
    };
    used.allowed = outcome.is_ok();
    if let Err(finding) = &outcome {
        used.rule = Some(finding.rule.clone());
    }
    if !used.allowed || !is_discovery(call.method) {
        note(cx, used);
    }
    outcome
}

/// Records a call that a guard refused before the rules were asked.
pub fn note_refused(cx: Cx<'_>, method: &str, name: Option<&str>, finding: &Finding) {
    let (method, name) = (cx.engine.redact(method), cx.engine.redact(name.unwrap_or_default()));
    note(cx, ToolUse { method, name, rule: Some(finding.rule.clone()), ..ToolUse::default() });
}

pub fn note(cx: Cx<'_>, used: ToolUse) {
    cx.report(|report| report.tools.extend((report.tools.len() < MAX_RECORDED).then_some(used)));
}

fn shown_paths(cx: Cx<'_>, arguments: &serde_json::Value) -> Vec<String> {
    cx.engine.plan.tools.paths(arguments).iter().take(MAX_SHOWN_PATHS).map(|path| cx.engine.redact(path)).collect()
}

async fn decide(cx: Cx<'_>, call: Call<'_>, free_text: bool, used: &mut ToolUse) -> Result<(), Stop> {
    let (engine, rules, memory) = (cx.engine, &cx.engine.plan.tools, &cx.engine.memory);
    let tool = Some(used.name.clone()).filter(|name| !name.is_empty());
    let about =
        |finding| Finding { tool: tool.clone(), phase: Some(Phase::ToolCall), location: "body".into(), ..finding };
    let read = call.name.ok_or_else(unreadable_call).and_then(|name| Ok((name, read_arguments(cx, call, free_text)?)));
    let (name, (arguments, spelled)) = match read {
        Ok(read) => read,
        Err(finding) => {
            let stop = cx.stop(Finding { enforced: rules.is_enforced(), ..about(*finding) });
            return if stop.enforced { Err(stop) } else { Ok(()) };
        }
    };
    let (now, server) = (engine.host.now(), cx.scope.destination.host.as_str());
    let key = (call.method == "tools/call").then(|| digest_of(&[&spelled]));
    let seen = key.as_ref().filter(|_| call.over_mcp).and_then(|key| memory.seen_calls.lock().take(key, name, now));
    let subject =
        ToolCall { server: call.over_mcp.then_some(server), method: call.method, name, arguments: &arguments };
    let decision = match &seen {
        Some(seen) => rules.decide_again(&subject, &seen.name, (&memory.meters, now)),
        None => rules.decide(&subject, Some((&memory.meters, now))),
    };
    used.paths = shown_paths(cx, &arguments);
    // Neither copy of the arguments stays while a person makes up their mind.
    drop(arguments);
    cx.apply(&decision, about)?;
    used.approver = seen.and_then(|seen| seen.approver);
    if let Some(ruling) = decision.ask() {
        used.rule = Some(ruling.origin.rule.to_string());
        if used.approver.is_none() {
            let bound = [server.as_bytes(), call.method.as_bytes(), name.as_bytes(), &spelled];
            let request = ApprovalRequest {
                decision: cx.scope.id,
                policy: ruling.origin.policy.to_string(),
                rule: ruling.origin.rule.to_string(),
                server: server.into(),
                method: used.method.clone(),
                tool: used.name.clone(),
                arguments: engine.mask_secrets(&spelled, MAX_SHOWN_ARGUMENTS),
                digest: digest_of(&bound),
            };
            drop(spelled);
            used.approver = Some(cx.ask(about(cx.finding_of(ruling)), request).await?);
        }
    }
    if used.approver.is_some() {
        cx.report(|report| report.approver.clone_from(&used.approver));
    }
    if let Some(key) = key.filter(|_| !call.over_mcp && name.len() <= MAX_REMEMBERED_NAME) {
        memory
            .seen_calls
            .lock()
            .add(key, Seen { name: name.into(), approver: used.approver.clone(), at: engine.host.now() });
    }
    Ok(())
}

/// The calls of one stream that have been judged. The Responses API repeats each call when it completes.
#[derive(Default)]
pub struct Judged(VecDeque<(String, Option<Stop>)>);

impl Judged {
    /// `id` is the provider's id of the call; one with none is always judged anew.
    pub async fn once(&mut self, cx: Cx<'_>, id: &[u8], call: Call<'_>, free_text: bool) -> Result<(), Stop> {
        if id.is_empty() {
            return judge_call(cx, call, free_text).await;
        }
        let key = digest_of(&[id, call.name.unwrap_or_default().as_bytes(), call.arguments]);
        if let Some((_, outcome)) = self.0.iter().find(|(other, _)| *other == key) {
            return outcome.clone().map_or(Ok(()), Err);
        }
        let outcome = judge_call(cx, call, free_text).await;
        if self.0.len() == MAX_REMEMBERED {
            self.0.pop_front();
        }
        self.0.push_back((key, outcome.clone().err()));
        outcome
    }
}

/// Judges each call of a model's reply as the agent would get it, with masks and restored values in place.
pub async fn judge_model_calls(
    cx: Cx<'_>,
    content: Content<'_>,
    shape: &Shape<'_>,
    passed: &mut Passed,
    judged: &mut Judged,
) {
    let mut refused: HashMap<_, _> = passed.refused.iter().cloned().collect();
    settle(&mut passed.edits);
    for (at, part) in shape.parts.iter().enumerate().filter(|(_, part)| part.role == Role::Call) {
        if let Some(finding) = refused.remove(&at) {
            note_refused(cx, "tools/call", part.tool.as_deref(), &finding);
            continue;
        }
        let (id, free_text) = match part.form {
            Form::ResponsesCall { item } => (item.get("call_id").raw(), item.get("type").is("custom_tool_call")),
            Form::ChatCall { item, .. } => (&[][..], item.get("custom").is_object()),
            _ => (&[][..], false),
        };
        let arguments = part.arguments(content, &passed.edits);
        let call = Call { over_mcp: false, method: "tools/call", name: part.tool.as_deref(), arguments: &arguments };
        if let Err(finding) = judged.once(cx, id, call, free_text).await {
            passed.refused.push((at, *finding));
        }
    }
}

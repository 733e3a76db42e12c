//! Puts one call before the tool rules, and before a person where they say Ask.

use std::collections::VecDeque;

use outrider_policy::{ReadCall, ToolCall, is_discovery};

use super::login::Namer;
use super::{approval, definitions::refuse_dropped, digest_of, provenance, seen::Seen};
use crate::edit::splice;
use crate::json::{Document, Value, canonical, has_duplicate_keys};
use crate::limits::MAX_ARGUMENT_VALUES;
use crate::protocol::StandIn;
use crate::protocol::shape::Callee;
use crate::scope::Scope;
use crate::state::conversation::{Holder, restore_call};
use crate::step::{Question, Step, Stop, settled};
use crate::{ApprovalRequest, Finding, Phase, ToolUse};

const MAX_SHOWN_PATHS: usize = 8;
const MAX_SHOWN_ACTION_BYTES: usize = 512;
const MAX_REMEMBERED: usize = 256;
const MAX_REMEMBERED_NAME: usize = 512;

#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// False for a call in a model's reply.
    pub over_mcp: bool,
    pub method: &'a str,
    pub callee: &'a Callee,
    /// JSON text, or anything at all for a tool that takes free text.
    pub arguments: &'a [u8],
}

/// The arguments for the rules and in their one spelling. Fails if two readers could take them differently.
fn read_arguments(scope: &Scope, call: Call<'_>) -> Result<(serde_json::Value, Vec<u8>), Stop> {
    let text = call.arguments.trim_ascii();
    // The two results are a copy each.
    if 2 * text.len() > scope.room() {
        return Err(Box::new(scope.over_work_limit()));
    }
    if call.callee.takes_text {
        return Ok((serde_json::json!({"input": String::from_utf8_lossy(text)}), text.into()));
    }
    let text = if matches!(text, b"" | b"null") { b"{}" } else { text };
    let document = Document::parse(text, scope.engine.limits.max_json_depth.min(127)).map_err(|_| unreadable_call())?;
    if document.nodes.len() > MAX_ARGUMENT_VALUES {
        return Err(Box::new(Finding::too_many("keys and values in the call's arguments", MAX_ARGUMENT_VALUES)));
    }
    let mut canonical_json = Vec::with_capacity(text.len());
    canonical(document.root(), &mut canonical_json);
    (!has_duplicate_keys(&document)).then(|| (to_serde(document.root()), canonical_json)).ok_or_else(unreadable_call)
}

fn unreadable_call() -> Stop {
    Box::new(Finding::unreadable(
        "unreadable-call",
        "the call's name or arguments are malformed, so tool rules can't judge it",
    ))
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

/// Records a call that a guard refused before the rules were asked.
pub fn note_refused(scope: &Scope, method: &str, name: Option<&str>, finding: &Finding) {
    let (method, name) = (scope.engine.redact(method), scope.engine.redact(name.unwrap_or_default()));
    scope.log.note_call(ToolUse { method, name, rule: Some(finding.rule.clone()), ..ToolUse::default() });
}

/// Records a call in a model's reply that no rule is asked about.
pub fn note_unjudged(scope: &Scope, callee: &Callee, arguments: &[u8]) {
    let (method, name) = ("tools/call", scope.engine.redact(callee.name.as_deref().unwrap_or_default()));
    let mut record = Record {
        used: ToolUse { method: method.into(), name, allowed: true, ..ToolUse::default() },
        ..Record::default()
    };
    record.describe_unjudged(scope, Call { over_mcp: false, method, callee, arguments });
    scope.log.note_call(record.used);
}

/// Refuses a call for what its arguments hold, and records that.
pub fn refuse_call(scope: &Scope, method: &str, name: Option<&str>, finding: Finding) -> Stop {
    note_refused(scope, method, name, &finding);
    scope.log.stop(
        Finding { tool: name.map(|name| scope.engine.redact(name)), phase: Some(Phase::ToolCall), ..finding }
            .at("body"),
    )
}

/// A call on its way into the record.
#[derive(Default)]
struct Record {
    used: ToolUse,
    /// The digest of its arguments and its name, by which it is known when it comes again.
    seen_as: Option<(String, String)>,
    over_mcp: bool,
    /// While it awaits approval: its name, method and arguments.
    asked: Option<(String, String, serde_json::Value)>,
    /// What provenance holds it for, which the record tells even if it is approved.
    held: Option<Finding>,
}

impl Record {
    fn about(&self, finding: Finding) -> Finding {
        let tool = Some(self.used.name.clone()).filter(|name| !name.is_empty());
        Finding { tool, phase: Some(Phase::ToolCall), ..finding }.at("body")
    }

    fn describe(&mut self, scope: &Scope, call: &ReadCall) {
        let paths = scope.engine.plan.tools.paths(call);
        self.used.paths = paths.iter().take(MAX_SHOWN_PATHS).map(|path| scope.engine.redact(path)).collect();
        self.used.actions = approval::actions(call, |target| scope.engine.redact(target));
    }

    fn describe_unjudged(&mut self, scope: &Scope, call: Call<'_>) {
        if let Some(Ok((arguments, _))) = (!is_discovery(call.method)).then(|| read_arguments(scope, call)) {
            let name = call.callee.full_name().unwrap_or_default();
            self.describe(
                scope,
                &ToolCall { server: None, method: call.method, name: &name, arguments: &arguments }.read(),
            );
        }
    }

    /// An approval answers an Ask, and not a Deny that has come since.
    fn still_passes(&self, scope: &Scope) -> Result<(), Stop> {
        let (Some(plan), Some((name, method, arguments))) = (scope.engine.host.plan(), &self.asked) else {
            return Ok(());
        };
        let server = self.over_mcp.then_some(scope.destination.host.as_str());
        let decision = plan.tools.decide(&ToolCall { server, method, name, arguments }.read(), None);
        decision.denial().map_or(Ok(()), |ruling| Err(scope.log.stop(self.about(ruling.into()))))
    }

    fn close(
        mut self,
        scope: &Scope,
        outcome: Result<(), Stop>,
        allowed: &mut Option<(String, Seen)>,
    ) -> Result<(), Stop> {
        self.used.allowed = outcome.is_ok();
        self.held.filter(|_| outcome.is_ok()).into_iter().for_each(|finding| scope.log.record(finding));
        if let Err(finding) = &outcome {
            self.used.rule = Some(finding.rule.clone());
        } else if let Some((key, name)) = self.seen_as {
            let seen = Seen { name, approver: self.used.approver.clone(), at: scope.engine.host.now() };
            match self.over_mcp {
                true => *allowed = Some((key, seen)),
                false => scope.engine.memory.seen_calls.lock().add(key, seen),
            }
        }
        if !self.used.allowed || !is_discovery(&self.used.method) {
            scope.log.note_call(self.used);
        }
        outcome
    }

    /// Gives the question for a person, if a rule has one.
    fn decide(&mut self, scope: &Scope, call: Call<'_>) -> Result<Option<Question>, Stop> {
        let (engine, rules, memory) = (&scope.engine, &scope.engine.plan.tools, &scope.engine.memory);
        let (full_name, server) = (call.callee.full_name(), scope.destination.host.as_str());
        let name = full_name.as_deref();
        name.filter(|_| call.over_mcp && call.method == "tools/call")
            .map_or(Ok(()), |name| refuse_dropped(scope, name))?;
        if rules.is_empty() {
            self.describe_unjudged(scope, call);
            return Ok(None);
        }
        let (name, (arguments, canonical)) =
            match name.ok_or_else(unreadable_call).and_then(|name| Ok((name, read_arguments(scope, call)?))) {
                Ok(read) => read,
                Err(finding) => {
                    let stop = scope.log.stop(Finding { enforced: rules.is_enforced(), ..self.about(*finding) });
                    return if stop.enforced { Err(stop) } else { Ok(None) };
                }
            };
        let now = engine.host.now();
        let key = (call.method == "tools/call").then(|| digest_of(&[&canonical]));
        let seen = key.as_ref().filter(|_| call.over_mcp).and_then(|key| memory.seen_calls.lock().take(key, name, now));
        let subject =
            ToolCall { server: call.over_mcp.then_some(server), method: call.method, name, arguments: &arguments }
                .read();
        let decision = match &seen {
            Some(seen) => rules.decide_again(&subject, &seen.name, (&memory.meters, now)),
            None => rules.decide(&subject, Some((&memory.meters, now))),
        };
        self.describe(scope, &subject);
        scope.log.apply(&decision, |finding| self.about(finding))?;
        if !call.over_mcp {
            self.held = provenance::judge(scope, &subject, |finding| self.about(finding))?;
        }
        // A standing approval under some rule must not answer for a target that nobody has seen.
        let asking = self.held.clone().or_else(|| decision.ask().map(|ruling| self.about(ruling.into())));
        let used = &mut self.used;
        self.seen_as = key.filter(|_| name.len() <= MAX_REMEMBERED_NAME).map(|key| (key, name.into()));
        used.rule = asking.as_ref().map(|asking| asking.rule.clone());
        used.approver = seen.and_then(|seen| seen.approver);
        if used.approver.is_some() {
            scope.log.describe(|report| report.approver.clone_from(&used.approver));
        }
        let Some(asking) = asking.filter(|_| used.approver.is_none()) else {
            return Ok(None);
        };
        let shown = engine
            .show_call(&canonical, call.callee.takes_text)
            .ok_or_else(|| scope.log.stop(approval::cannot_show(asking.clone())))?;
        let request = ApprovalRequest {
            decision: scope.id,
            policy: asking.policy.clone(),
            rule: asking.rule.clone(),
            server: server.into(),
            method: used.method.clone(),
            tool: used.name.clone(),
            arguments: shown.json,
            truncated: shown.truncated,
            actions: approval::actions(&subject, |target| {
                engine.mask_secrets(target.as_bytes(), MAX_SHOWN_ACTION_BYTES)
            }),
            held_because: self.held.as_ref().map(|held| held.reason.clone()),
            digest: digest_of(&[server.as_bytes(), call.method.as_bytes(), name.as_bytes(), &canonical]),
        };
        drop(subject);
        self.asked = Some((name.into(), call.method.into(), arguments));
        Ok(Some(approval::ask(asking, request)))
    }
}

/// What the agent gets for a call in a model's reply.
pub enum Fate {
    /// With these arguments, if values were restored in them.
    Runs(Option<Vec<u8>>),
    /// With the call that is to take its place, if the run is to go on.
    Refused(Stop, Option<StandIn>),
}

/// Puts the calls of one message or stream before the rules, one at a time.
#[derive(Default)]
pub struct Evaluator {
    awaiting_approval: Option<Box<Record>>,
    /// Of the calls that have an id, since a stream may send each again.
    outcomes: VecDeque<(String, Option<Stop>)>,
    /// The ids of those that streamed unjudged, and are in the record.
    recorded: VecDeque<String>,
    /// The MCP call that was allowed last. If its server asks for more input, it is sent again, and is then the same call.
    pub allowed: Option<(String, Seen)>,
    /// The model has said something in this reply.
    pub after_text: bool,
}

impl Evaluator {
    /// Decides a call that the guards have passed, and records it. After a question, go on with [`Self::resume`].
    pub fn evaluate(&mut self, scope: &Scope, call: Call<'_>) -> Step<()> {
        let (method, name) =
            (scope.engine.redact(call.method), scope.engine.redact(&call.callee.full_name().unwrap_or_default()));
        let mut record = Record {
            used: ToolUse { method, name, ..ToolUse::default() },
            over_mcp: call.over_mcp,
            ..Record::default()
        };
        match record.decide(scope, call) {
            Ok(Some(question)) => {
                self.awaiting_approval = Some(Box::new(record));
                Err(question.into())
            }
            outcome => Ok(record.close(scope, outcome.map(drop), &mut self.allowed)?),
        }
    }

    /// The outcome of the call that awaited approval, if one did.
    pub fn resume(&mut self, scope: &mut Scope) -> Option<Result<(), Stop>> {
        let mut record = self.awaiting_approval.take()?;
        let outcome = approval::answer(scope)?.map(|approver| record.used.approver = Some(approver));
        let outcome = outcome.and_then(|()| record.still_passes(scope));
        Some(record.close(scope, outcome, &mut self.allowed))
    }

    pub fn note_recorded(&mut self, callee: &Callee) {
        self.recorded.truncate(MAX_REMEMBERED - 1);
        self.recorded.push_front(digest_of(&[&callee.id]));
    }

    /// Decides a call in a model's reply as the agent would get it, with its values restored. `arguments` is the refusal
    /// if a guard has made one. Fails if a refused call is the very answer that the agent waits for.
    pub fn fate(&mut self, scope: &mut Scope, callee: &Callee, arguments: Result<&[u8], Stop>) -> Step<Fate> {
        // The copies of a call may differ in their spacing.
        let mut copy = Vec::new();
        if let Some(Ok(document)) =
            arguments.as_ref().ok().filter(|_| !callee.id.is_empty()).map(|json| Document::parse(json, 128))
        {
            canonical(document.root(), &mut copy);
        }
        let (outcome, shown) = match arguments {
            Ok(arguments) => {
                let copy = if copy.is_empty() { arguments } else { &copy };
                (settled(self.once(scope, callee, arguments, copy))?, copy)
            }
            Err(finding) => {
                note_refused(scope, "tools/call", callee.name.as_deref(), &finding);
                (Err(finding), &b"{}"[..])
            }
        };
        match outcome {
            Ok(restored) => Ok(Fate::Runs(restored)),
            Err(finding)
                if callee.name.is_some() && scope.conversation.forced_tool.as_deref() == callee.name.as_deref() =>
            {
                Err(finding.into())
            }
            Err(finding) => Ok(Fate::Refused(finding.clone(), StandIn::new(scope, callee, shown, &finding))),
        }
    }

    fn once(&mut self, scope: &mut Scope, callee: &Callee, arguments: &[u8], copy: &[u8]) -> Step<Option<Vec<u8>>> {
        let (resumed, name) = (self.resume(scope), callee.name.as_deref());
        let restored = restore_call(scope, Holder::Server, name.unwrap_or_default(), arguments);
        let restored = restored.map(|mut edits| (!edits.is_empty()).then(|| splice(arguments, &mut edits)));
        let key = (!callee.id.is_empty()).then(|| digest_of(&[&callee.id, name.unwrap_or_default().as_bytes(), copy]));
        if let Some((_, refusal)) = self.outcomes.iter().find(|(other, _)| Some(other) == key.as_ref()) {
            return Ok(refusal.clone().map_or(restored, Err)?);
        }
        scope.engine.note_named_sites(arguments, Namer::Untrusted);
        let outcome = match (restored, resumed) {
            (Ok(restored), Some(outcome)) => outcome.map(|()| restored),
            (Ok(restored), None)
                if key.is_some()
                    && scope.engine.plan.tools.is_empty()
                    && self.recorded.contains(&digest_of(&[&callee.id])) =>
            {
                Ok(restored)
            }
            (Ok(restored), None) => {
                let call = Call {
                    over_mcp: false,
                    method: "tools/call",
                    callee,
                    arguments: restored.as_deref().unwrap_or(arguments),
                };
                settled(self.evaluate(scope, call))?.map(|()| restored)
            }
            (Err(finding), _) => Err(refuse_call(scope, "tools/call", name, *finding)),
        };
        if let Ok(restored) = &outcome {
            scope.note_issued_call(callee, restored.as_deref().unwrap_or(arguments));
        }
        if self.outcomes.len() == MAX_REMEMBERED {
            self.outcomes.pop_front();
        }
        self.outcomes.extend(key.map(|key| (key, outcome.as_ref().err().cloned())));
        Ok(outcome?)
    }
}

//! `onRefusal: ToolError`. A refused call becomes a call of a tool that doesn't exist, which the agent answers with an
//! error and goes on. When that comes back in the history, the model gets its own call again, and our reason.
//!
//! The stand-in carries both in its arguments, so any replica can turn it back, also after a restart. Some agents keep
//! only its name, and a provider that stores turns is sent only its result; for those it is remembered here as well.

use std::sync::Arc;

use data_encoding::BASE64URL_NOPAD;
use foldhash::HashMap;
use memchr::memmem;
use outrider_policy::OnRefusal;

use super::shape::{CallSite, Callee, Part, Role, Shape};
use crate::body::Body;
use crate::denial::explain;
use crate::edit::Edit;
use crate::json::{Document, NodeId, Value, quoted, replace, set_member};
use crate::scope::Scope;
use crate::{Check, Finding};

const PREFIX: &str = "outrider_refused_";
const NAME_LENGTH: usize = PREFIX.len() + 12;
/// An agent's complaint about an unknown tool may list all that it has, and is shorter than this.
const MAX_COMPLAINT: usize = 16 * 1024;
/// Longer arguments are not remembered.
const MAX_REMEMBERED: usize = 64 * 1024;
/// How the `User-Agent` of each client begins that is tested to go on after a call of an unknown tool.
const TESTED_CLIENTS: [&str; 6] = ["claude-cli/", "codex_", "codex-", "GeminiCLI", "opencode/", "pydantic-ai/"];
/// Likewise for the OpenAI Agents SDK, which raises on one.
const RAISING_CLIENT: &str = "Agents/";

/// None for a client that we know nothing of.
pub fn survives_unknown_tools(headers: &http::HeaderMap) -> Option<bool> {
    let agent = headers.get(http::header::USER_AGENT)?.as_bytes();
    let is_tested = TESTED_CLIENTS.iter().any(|client| agent.starts_with(client.as_bytes()));
    (is_tested || agent.starts_with(RAISING_CLIENT.as_bytes())).then_some(is_tested)
}

pub struct RefusedCall {
    tool: String,
    /// As the model wrote them.
    arguments: String,
    reason: String,
}

/// The call that the agent gets in a refused one's place.
pub struct StandIn {
    pub name: String,
    /// A JSON object.
    pub arguments: String,
}

impl StandIn {
    /// None if the refusal is to end the turn. So it does for a call that clients could read otherwise than we did.
    pub fn new(scope: &Scope, callee: &Callee, arguments: &[u8], finding: &Finding) -> Option<Self> {
        let is_readable = !matches!(finding.check, Check::Protocol | Check::Limit);
        let id = &callee.id;
        let tool = callee.name.as_deref().filter(|_| is_readable && scope.on_refusal() == OnRefusal::ToolError)?;
        // A stream may repeat the call, and each copy must have the same name. Calls that repeat an earlier one
        // must not: some agents give up on a name that keeps failing.
        let turn = if id.is_empty() { scope.id.0.to_le_bytes() } else { [0; 8] };
        let name =
            format!("{PREFIX}{:012x}", scope.engine.memory.key((turn, id, tool, arguments, &finding.rule)) >> 16);
        let (text, reason) = (String::from_utf8_lossy(arguments), explain(finding, Some(scope.id)));
        let original = BASE64URL_NOPAD.encode(format!("[{},{}]", quoted(tool), quoted(&text)).as_bytes());
        let stand_in = format!(r#"{{"reason":{},"original":"{original}"}}"#, quoted(&reason));

        let arguments = if text.len() <= MAX_REMEMBERED { text.into() } else { "{}".into() };
        let call = RefusedCall { tool: tool.into(), arguments, reason };
        let weight = size_of::<RefusedCall>() + call.tool.len() + call.arguments.len() + call.reason.len();
        scope.engine.memory.refused_calls.lock().insert(
            scope.engine.memory.key(name.as_bytes()),
            Arc::new(call),
            weight,
        );
        Some(Self { name, arguments: stand_in })
    }

    /// Puts it in the place of a call in a whole reply. False if that kind of call has no name to change.
    pub fn replace(&self, root: Value<'_>, site: &CallSite, edits: &mut Vec<Edit>) -> bool {
        let (call, key) = (root.at(site.function), site.key);
        if !call.get("name").is_string() {
            return false;
        }
        let in_string = call.get(key).is_string();
        replace(call.get("name"), quoted(&self.name), edits);
        set_member(call, key, &if in_string { quoted(&self.arguments) } else { self.arguments.clone() }, edits);
        true
    }
}

pub fn mentions_stand_in(body: &[u8]) -> bool {
    memmem::find(body, PREFIX.as_bytes()).is_some()
}

/// The edits that give a request's history its refused calls back. The result is judged like any other request.
pub fn recall_refusals(scope: &Scope, body: &Body<'_>, shape: &Shape) -> Vec<Edit> {
    // By the call's id or, in an API that has none, its name. An id may be used again in a later turn.
    let (mut calls, mut results, mut edits) = (HashMap::default(), Vec::new(), Vec::new());
    for part in &shape.parts {
        let (Some((id, name)), value) = (part.link, body.root().at(NodeId(part.nodes.start))) else { continue };
        let (name, key) = (value.at(name), value.at(id).or(value.at(name)).raw());
        let call = match part.role {
            Role::PastCall => {
                let call = original(scope, name, part, body);
                calls.insert(key, call.clone());
                let Some(call) = call else { continue };
                let is_object =
                    || Document::parse(call.arguments.as_bytes(), usize::MAX).is_ok_and(|it| it.root().is_object());
                match value.is_string() {
                    true => replace(value, quoted(&call.arguments), &mut edits),
                    false => replace(value, if is_object() { &call.arguments } else { "{}" }, &mut edits),
                }
                call
            }
            _ => {
                let complaint =
                    || (value.raw().len() <= MAX_COMPLAINT).then(|| remembered(scope, value.raw())).flatten();
                let Some(call) = calls.get(key).cloned().unwrap_or_else(complaint) else { continue };
                results.push((part, call.reason.clone()));
                call
            }
        };
        if name.is_string() {
            replace(name, quoted(&call.tool), &mut edits);
        }
    }
    super::refuse(scope, body.root(), shape, &results, &mut edits);
    edits
}

/// The refused call that a call in the history stands for, if it is a stand-in.
fn original(scope: &Scope, name: Value<'_>, part: &Part, body: &Body<'_>) -> Option<Arc<RefusedCall>> {
    let is_stand_in =
        |value: Value<'_>| value.bytes().is_some_and(|it| it.len() == NAME_LENGTH && it.starts_with(PREFIX.as_bytes()));
    if !is_stand_in(name) && !mentions_stand_in(&body.source()[part.span.clone()]) {
        return None;
    }
    let text = part.arguments(body, &[]);
    let parsed = Document::parse(&text, scope.engine.limits.max_json_depth).ok();
    let arguments = parsed.as_ref().map(Document::root);
    if !is_stand_in(name) {
        // opencode turns a call of an unknown tool into a call of its own tool `invalid`, which names the former.
        return remembered(scope, arguments.map(|it| it.get("tool")).filter(|tool| is_stand_in(*tool))?.raw());
    }
    let carried = arguments.and_then(|arguments| {
        let original = BASE64URL_NOPAD.decode(&arguments.get("original").bytes()?).ok()?;
        let (tool, original): (String, String) = serde_json::from_slice(&original).ok()?;
        Some(Arc::new(RefusedCall { tool, arguments: original, reason: arguments.get("reason").text()?.into() }))
    });
    carried.or_else(|| remembered(scope, name.raw()))
}

/// The refused call whose stand-in a text names.
fn remembered(scope: &Scope, text: &[u8]) -> Option<Arc<RefusedCall>> {
    let name = text[memmem::find(text, PREFIX.as_bytes())?..].get(..NAME_LENGTH)?;
    scope.engine.memory.refused_calls.lock().get(&scope.engine.memory.key(name)).cloned()
}

//! What an MCP server sends. A model may read any of it, so all of it is a tool's definition or result.

use std::{borrow::Cow, sync::Arc};

use parking_lot::Mutex;

use super::answer::Request;
use super::{Conversation, Pending, conversation, id_key, is_ambiguous, is_mcp_method, messages};
use crate::content::Content;
use crate::denial::explain;
use crate::edit::Edit;
use crate::guard::{Selection, pass};
use crate::json::{Document, Value, quoted, replace};
use crate::scope::{Cx, Direction, Stop, unreadable};
use crate::shape::{Form, Role, Shape};
use crate::tools::judge_definitions;
use crate::{Finding, Protocol, model};

/// What tells one session's endpoint from another's, however the client resolves the URL.
fn endpoint_key(cx: Cx<'_>, url: &str) -> u64 {
    let own = url.split_once('?').map_or_else(|| url.rsplit('/').next().unwrap_or(url), |(_, query)| query);
    cx.engine.memory.key((&cx.scope.target, own))
}

/// This stream has named the endpoint to which its client will post; the replies will come here.
pub fn open_legacy_session(cx: Cx<'_>, endpoint: &[u8]) {
    let key = endpoint_key(cx, String::from_utf8_lossy(endpoint).trim());
    cx.engine.memory.legacy_sessions.lock().insert(key, conversation(cx), 1);
    cx.set_protocol(Protocol::Mcp);
}

pub(super) fn legacy_session(cx: Cx<'_>, target: &str) -> Option<Arc<Mutex<Conversation>>> {
    let session = cx.engine.memory.legacy_sessions.lock().get(&endpoint_key(cx, target)).cloned();
    // Ours and the store's are not enough: its stream must still be open.
    session.filter(|session| Arc::strong_count(session) > 2)
}

struct Message<'a> {
    value: Value<'a>,
    request: Request,
    /// The answer that takes the place of a ping's reply.
    substitute: Option<String>,
}

/// Runs the guards and the checks on definitions, and gives the edits that leave a valid message.
pub async fn judge_inbound(cx: Cx<'_>, document: &Document<'_>, place: &str) -> Result<Vec<Edit>, Stop> {
    super::check_batch(cx, document.root())?;
    let mut shape = Shape { protocol: Protocol::Mcp, ..Shape::default() };
    let all: Vec<_> =
        messages(document.root()).enumerate().map(|(at, value)| read(cx, at, value, &mut shape)).collect();
    shape.sort();
    let mut refusals: Vec<Option<Finding>> = all.iter().map(|message| ambiguity(cx, message.value)).collect();
    let mut passed =
        pass(cx, Direction::Inbound, Content::Json(document), &shape, place).await.unwrap_or_else(|finding| {
            refusals.fill(Some(*finding));
            Default::default()
        });
    if refusals.iter().any(Option::is_none) && shape.parts.iter().any(|part| part.role == Role::Definition) {
        Box::pin(judge_definitions(cx, document, &shape, &mut passed)).await;
    }
    let (id, mut edits, mut parts) = (cx.scope.id, passed.edits, Vec::new());
    for (at, finding) in passed.refused {
        match shape.parts[at].form {
            Form::Mcp { message } => refusals[message] = Some(finding),
            _ => parts.push((&shape.parts[at], explain(&finding, None))),
        }
    }
    model::refuse(document, &parts, &mut edits);
    for (message, refusal) in all.into_iter().zip(refusals) {
        let refused = || refusal.map(|finding| stand_in(&message, &explain(&finding, Some(id)), cx));
        if let Some(json) = message.substitute.clone().or_else(refused) {
            replace(message.value, json, &mut edits);
        }
    }
    Ok(edits)
}

fn read<'a>(cx: Cx<'_>, at: usize, value: Value<'a>, shape: &mut Shape<'a>) -> Message<'a> {
    let (id, result, form) = (value.get("id"), value.get("result"), Form::Mcp { message: at });
    let (method, params) = (value.get("method").text(), value.get("params"));
    let pending = (method.is_none() && id.exists()).then(|| conversation(cx).lock().take(&id_key(id))).flatten();
    let id_json = if id.exists() { String::from_utf8_lossy(id.raw()).into_owned() } else { "null".into() };
    let (is_tool_call, stateless) = (result.get("content").is_array(), result.get("resultType").exists());
    let mut message = Message { value, request: Request { id: id_json, is_tool_call, stateless }, substitute: None };
    let tokens = [id, result.get("requestState"), result.get("nextCursor"), params.get("progressToken")];
    tokens.into_iter().for_each(|token| shape.keep_opaque(token));
    let mut tool = None;
    match pending {
        Some(Pending::Refused(answer)) => message.substitute = Some(answer),
        Some(Pending::Request { method, .. }) if !is_mcp_method(&method) && !is_tool_call => return message,
        Some(Pending::Request { method, tool: name, stateless }) => {
            (message.request.is_tool_call, tool) = (is_tool_call || method == "tools/call", name.map(Cow::Owned));
            message.request.stateless |= stateless;
        }
        None => {}
    }
    shape.add(Role::Result, params, None, form);
    shape.add(Role::Result, value.get("error"), tool.clone(), form);
    if tool.is_some() || !(result.get("tools").is_array() || result.get("instructions").exists()) {
        shape.add(Role::Result, result, tool, form);
        return message;
    }
    for (key, member) in result.members() {
        if key.is("tools") && member.is_array() {
            let listed = Form::Listed { list: member, request: member.missing() };
            member.elements().for_each(|tool| shape.add(Role::Definition, tool, tool.get("name").text(), listed));
        } else if key.is("instructions") {
            shape.add(Role::Instructions, member, None, Form::Text);
        } else {
            shape.add(Role::Result, member, None, form);
        }
    }
    message
}

/// A client could read a result that we took for something else, or a tool under another name than the one pinned.
fn ambiguity(cx: Cx<'_>, value: Value<'_>) -> Option<Finding> {
    let result = value.get("result");
    let unclear = is_ambiguous(value, &["jsonrpc", "id", "method", "params", "result", "error"])
        || is_ambiguous(result, &["tools", "instructions"])
        || result.get("tools").elements().any(|tool| is_ambiguous(tool, &["name", "description"]));
    unclear
        .then(|| {
            let guarded = |role| Selection::new(cx, Direction::Inbound, role, false).acts();
            let enforced = cx.engine.plan.tools.is_enforced() || guarded(Role::Result) || guarded(Role::Definition);
            let reason = "a member of the message is repeated or misspelt, so the client could read it otherwise";
            *cx.stop(Finding { enforced, ..unreadable("ambiguous-message", reason) })
        })
        .filter(|finding| finding.enforced)
}

/// A refused request of the server's gets a method that no client has, so that the client answers it with an error.
fn stand_in(message: &Message<'_>, reason: &str, cx: Cx<'_>) -> String {
    let (value, text) = (message.value, quoted(reason));
    if !value.get("method").exists() {
        message.request.refusal(reason, cx.scope.id)
    } else if value.get("id").exists() {
        format!(
            r#"{{"jsonrpc":"2.0","id":{},"method":"outrider/blocked","params":{{"reason":{text}}}}}"#,
            message.request.id
        )
    } else {
        format!(r#"{{"jsonrpc":"2.0","method":"notifications/message","params":{{"level":"warning","data":{text}}}}}"#)
    }
}

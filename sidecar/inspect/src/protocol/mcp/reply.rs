//! What an MCP server sends. A model may read any of it, so all of it is a tool's definition or result.

use std::sync::Arc;

use outrider_policy::is_servers_request;
use parking_lot::Mutex;

use super::answer::Request;
use super::schema::admit_stand_ins;
use super::{OpenRequests, Pending, id_key, is_ambiguous, is_mcp_method};
use crate::denial::explain;
use crate::json::{NodeId, Value, quoted, replace};
use crate::protocol::refuse;
use crate::protocol::shape::{Callee, Form, Role, Shape, Slot};
use crate::rules::login::Namer;
use crate::rules::{Call, Evaluator, check_integrity, hide_denied_tools};
use crate::scan::{Party, Scan, Selection};
use crate::scope::{Direction, Scope};
use crate::step::{Step, Stop, settled};
use crate::{Finding, Phase, Protocol};

/// What tells one session's endpoint from another's, however the client resolves the URL.
fn endpoint_key(scope: &Scope, url: &str) -> u64 {
    let own = url.split_once('?').map_or_else(|| url.rsplit('/').next().unwrap_or(url), |(_, query)| query);
    scope.engine.memory.key((&scope.target, own))
}

/// This stream has named the endpoint to which its client will post; the replies will come here.
pub fn open_legacy_session(scope: &mut Scope, endpoint: &[u8]) {
    let key = endpoint_key(scope, String::from_utf8_lossy(endpoint).trim());
    scope.engine.memory.legacy_sessions.lock().insert(key, scope.request.rpc.open_requests(), 1);
    scope.set_protocol(Protocol::Mcp);
}

pub(super) fn legacy_session(scope: &Scope, target: &str) -> Option<Arc<Mutex<OpenRequests>>> {
    let session = scope.engine.memory.legacy_sessions.lock().get(&endpoint_key(scope, target)).cloned();
    // Two references are this function's and the store's. A third means that the stream is open.
    session.filter(|session| Arc::strong_count(session) > 2)
}

struct Message {
    value: NodeId,
    request: Request,
    /// The answer that takes the place of a ping's reply.
    substitute: Option<String>,
    refusal: Option<Finding>,
}

/// The messages of one body, on their way through the guards and the checks on definitions.
pub struct Replies {
    messages: Vec<Message>,
    is_scanned: bool,
    /// What the server asks of the client and the rules have yet to decide, each with its message; the last comes first.
    asked: Vec<(usize, NodeId)>,
    evaluator: Evaluator,
}

impl Replies {
    pub fn read(scope: &mut Scope, root: Value<'_>) -> Result<(Self, Shape), Stop> {
        super::check_batch(scope, root)?;
        let mut shape = Shape::default();
        let messages = root.each().enumerate().map(|(at, value)| read(scope, at, value, &mut shape)).collect();
        shape.sort();
        for part in shape.parts.iter().filter(|part| part.role == Role::Result) {
            scope.engine.note_named_sites(root.at(NodeId(part.nodes.start)).raw(), Namer::Untrusted);
        }
        let mut asked = Vec::new();
        for (at, message) in root.each().enumerate().filter(|_| !scope.engine.plan.tools.is_empty()) {
            let inside = message.get("result").get("inputRequests").members().map(|(_, request)| request);
            let is_ruled =
                |request: &Value| request.get("method").text().is_some_and(|method| is_servers_request(&method));
            asked.extend(inside.chain([message]).filter(is_ruled).map(|request| (at, request.id())));
        }
        asked.reverse();
        Ok((Self { messages, is_scanned: false, asked, evaluator: Evaluator::default() }, shape))
    }

    /// Leaves the edits that make a valid message in the scan.
    pub fn run(&mut self, scope: &mut Scope, scan: &mut Scan) -> Step<()> {
        let has_tools = scan.shape.has(Role::Definition);
        if !self.is_scanned {
            match settled(scan.run(scope))? {
                Ok(()) if has_tools => hide_denied_tools(scope, scan)?,
                Ok(()) => {}
                Err(finding) => self.messages.iter_mut().for_each(|message| message.refusal = Some((*finding).clone())),
            }
            self.is_scanned = true;
        }
        while let Some(&(at, request)) = self.asked.last() {
            let (request, callee) =
                (scan.body.root().at(request), &Callee { name: Some(String::new()), ..Callee::default() });
            let method = &*request.get("method").text().unwrap_or_default();
            let outcome =
                match self.evaluator.resume(scope) {
                    Some(outcome) => outcome,
                    None => settled(self.evaluator.evaluate(
                        scope,
                        Call { over_mcp: true, method, callee, arguments: request.get("params").raw() },
                    ))?,
                };
            self.messages[at].refusal = self.messages[at].refusal.take().or(outcome.err().map(|finding| *finding));
            self.asked.pop();
        }
        if has_tools && self.messages.iter().any(|message| message.refusal.is_none()) {
            check_integrity(scope, scan)?;
            if Selection::new(scope, Direction::Inbound, Role::Result, Party::Other).rewrites(scope) {
                for tool in scan.shape.parts.iter().filter(|part| part.role == Role::Definition) {
                    admit_stand_ins(scan.body.root().at(NodeId(tool.nodes.start)).get("outputSchema"), &mut scan.edits);
                }
            }
            scope.log.mark_partial(|finding| finding.phase == Some(Phase::ToolList));
        }
        let (root, mut parts) = (scan.body.root(), Vec::new());
        for (at, finding) in scan.found.refused.drain(..) {
            match scan.shape.parts[at].form {
                Form::Rpc(message) => self.messages[message].refusal = Some(finding),
                _ => parts.push((&scan.shape.parts[at], explain(&finding, None))),
            }
        }
        refuse(scope, root, &scan.shape, &parts, &mut scan.edits);
        for Message { value, request, substitute, refusal } in self.messages.drain(..) {
            let refused =
                || refusal.map(|finding| stand_in(root.at(value), &request, &explain(&finding, Some(scope.id)), scope));
            substitute.or_else(refused).into_iter().for_each(|json| replace(root.at(value), json, &mut scan.edits));
        }
        Ok(())
    }
}

fn read(scope: &mut Scope, at: usize, value: Value<'_>, shape: &mut Shape) -> Message {
    let (id, result, form) = (value.get("id"), value.get("result"), || Form::Rpc(at));
    let (method, params) = (value.get("method").text(), value.get("params"));
    let pending =
        (method.is_none() && id.exists()).then(|| scope.request.rpc.open_requests().lock().take(&id_key(id))).flatten();
    let id_json = if id.exists() { String::from_utf8_lossy(id.raw()).into_owned() } else { "null".into() };
    let (is_tool_call, stateless) = (result.get("content").is_array(), result.get("resultType").exists());
    let request = Request { id: id_json, is_tool_call, stateless };
    let mut message = Message { value: value.id(), request, substitute: None, refusal: ambiguity(scope, value) };
    let tokens = [id, result.get("requestState"), result.get("nextCursor"), params.get("progressToken")];
    tokens.into_iter().for_each(|token| shape.keep_opaque(token));
    let mut tool = None;
    match pending {
        Some(Pending::Refused(answer)) => message.substitute = Some(answer),
        Some(Pending::Request { method, .. }) if !is_mcp_method(&method) && !is_tool_call => return message,
        Some(Pending::Request { method, tool: name, stateless, seen }) => {
            if let Some((key, seen)) = seen.filter(|_| result.get("resultType").is("input_required")).map(|seen| *seen)
            {
                scope.engine.memory.seen_calls.lock().add(key, seen);
            }
            (message.request.is_tool_call, tool) = (is_tool_call || method == "tools/call", name);
            message.request.stateless |= stateless;
        }
        None => {}
    }
    shape.add(Role::Result, params, None, form());
    shape.add(Role::Result, value.get("error"), tool.clone(), form());
    if tool.is_some() || !(result.get("tools").is_array() || result.get("instructions").exists()) {
        shape.add(Role::Result, result, tool, form());
        return message;
    }
    for (key, member) in result.members() {
        if key.is("tools") && member.is_array() {
            for tool in member.elements() {
                shape.add(Role::Definition, tool, tool.get("name").string(), Form::Removed(Slot::new(member, tool)));
            }
        } else if key.is("instructions") {
            shape.add(Role::Instructions, member, None, Form::STRING);
        } else {
            shape.add(Role::Result, member, None, form());
        }
    }
    message
}

/// A client could read a result that we took for something else, or a tool under another name than the one pinned.
fn ambiguity(scope: &Scope, value: Value<'_>) -> Option<Finding> {
    let result = value.get("result");
    let unclear = is_ambiguous(value, &["jsonrpc", "id", "method", "params", "result", "error"])
        || is_ambiguous(result, &["tools", "instructions"])
        || result.get("tools").elements().any(|tool| is_ambiguous(tool, &["name", "description"]));
    unclear
        .then(|| {
            let guarded = |role| Selection::new(scope, Direction::Inbound, role, Party::Other).acts();
            let enforced = scope.engine.plan.tools.is_enforced() || guarded(Role::Result) || guarded(Role::Definition);
            let reason = "a member of the message is repeated or misspelt, so the client could read it otherwise";
            *scope.log.stop(Finding { enforced, ..Finding::unreadable("ambiguous-message", reason) })
        })
        .filter(|finding| finding.enforced)
}

/// A refused request of the server's gets a method that no client has, so that the client answers it with an error.
fn stand_in(value: Value<'_>, request: &Request, reason: &str, scope: &Scope) -> String {
    let text = quoted(reason);
    if !value.get("method").exists() {
        request.refusal(reason, scope.id)
    } else if value.get("id").exists() {
        format!(r#"{{"jsonrpc":"2.0","id":{},"method":"outrider/blocked","params":{{"reason":{text}}}}}"#, request.id)
    } else {
        format!(r#"{{"jsonrpc":"2.0","method":"notifications/message","params":{{"level":"warning","data":{text}}}}}"#)
    }
}

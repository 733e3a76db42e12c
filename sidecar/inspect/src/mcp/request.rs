//! What an MCP client sends: each message is passed, rewritten or answered in the server's place.

use std::borrow::Cow;

use super::answer::{Caller, Request, join};
use super::{METHODS, Pending, STATELESS_SINCE, conversation, id_key, is_ambiguous, is_mcp_method, messages};
use crate::content::Content;
use crate::denial::explain;
use crate::guard::{Passed, Selection, pass};
use crate::json::{Document, Value, remove_elements, replace};
use crate::scope::{Cx, Direction, Stop, Wire, unreadable};
use crate::shape::{Form, Role, Shape};
use crate::tools::{Call, judge_call, note_refused};
use crate::{Finding, Protocol};

const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";

/// What the transport knows about a request.
#[derive(Clone, Copy, Default)]
pub struct Hints<'a> {
    /// The URL's path and query.
    pub target: &'a str,
    /// The `MCP-Protocol-Version` header.
    pub version: Option<&'a str>,
    /// The head was refused, and the refusal waited for the body so that it could be an MCP answer.
    pub refusal: Option<&'a Finding>,
}

/// What the sidecar says in the server's place.
pub struct Answer {
    pub finding: Finding,
    /// None if only notifications were refused.
    pub json: Option<String>,
    /// Nothing is left to forward.
    pub complete: bool,
}

struct Message<'a> {
    value: Value<'a>,
    id: Value<'a>,
    method: Option<Cow<'a, str>>,
    params: Value<'a>,
}

impl<'a> Message<'a> {
    fn new(value: Value<'a>) -> Self {
        Self { value, id: value.get("id"), method: value.get("method").text(), params: value.get("params") }
    }

    /// The tool, prompt or resource, and its arguments.
    fn subject(&self) -> (Option<Cow<'a, str>>, Value<'a>) {
        match self.method.as_deref() {
            Some("tools/call" | "prompts/get") => (self.params.get("name").text(), self.params.get("arguments")),
            _ => (Some(self.params.get("uri").text().unwrap_or_default()), self.params),
        }
    }

    fn version(&self, hints: Hints<'a>) -> Option<Cow<'a, str>> {
        let own = self.params.get("_meta").get(VERSION_KEY).or(self.params.get("protocolVersion")).text();
        let is_date =
            |text: &Cow<str>| text.len() == 10 && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
        own.or(hints.version.map(Cow::Borrowed)).filter(is_date)
    }

    fn request(&self, hints: Hints<'a>) -> Request {
        Request {
            id: if self.id.exists() { String::from_utf8_lossy(self.id.raw()).into_owned() } else { "null".into() },
            is_tool_call: self.method.as_deref() == Some("tools/call"),
            stateless: self.version(hints).is_some_and(|version| *version >= *STATELESS_SINCE),
        }
    }

    fn is_request(&self) -> bool {
        self.id.exists() && !self.is_reply()
    }

    fn is_reply(&self) -> bool {
        self.method.is_none() && (self.value.get("result").exists() || self.value.get("error").exists())
    }

    /// Whether a server could read it otherwise than we do.
    fn is_ambiguous(&self) -> bool {
        let misspelt =
            |method: &str| METHODS.iter().any(|known| method != *known && method.trim().eq_ignore_ascii_case(known));
        !self.value.is_object()
            || is_ambiguous(self.value, &["jsonrpc", "id", "method", "params"])
            || is_ambiguous(self.params, &["name", "arguments", "uri"])
            || self.method.as_deref().map_or(self.value.get("method").exists(), misspelt)
    }
}

/// Adds the parts of what a client sends.
pub fn read_outbound<'a>(root: Value<'a>, shape: &mut Shape<'a>) {
    shape.protocol = Protocol::Mcp;
    for (at, message) in messages(root).map(Message::new).enumerate() {
        let params = message.params;
        let tokens = [params.get("requestState"), params.get("cursor"), params.get("taskId"), params.get("requestId")];
        for token in tokens.into_iter().chain([message.id, params.get("_meta").get("progressToken")]) {
            shape.keep_opaque(token);
        }
        let form = Form::Mcp { message: at };
        match message.method.as_deref() {
            Some("tools/call" | "prompts/get") => shape.add(Role::Call, message.subject().1, message.subject().0, form),
            Some("resources/read") => shape.add(Role::Call, params.get("uri"), None, form),
            _ => {}
        }
    }
    shape.sort();
}

/// Runs the guards and the tool rules. The edits take refused messages out of what is forwarded.
pub async fn judge_outbound(
    cx: Cx<'_>,
    document: &Document<'_>,
    hints: Hints<'_>,
) -> Result<(Passed, Option<Answer>), Stop> {
    let (root, mut shape) = (document.root(), Shape::default());
    super::check_batch(cx, root)?;
    read_outbound(root, &mut shape);
    let all: Vec<_> = messages(root).map(Message::new).collect();
    begin(cx, &all, root.is_array(), hints);

    let mut refusals: Vec<Option<Finding>> = vec![hints.refusal.cloned(); all.len()];
    let mut passed = Passed::default();
    if hints.refusal.is_none() {
        match pass(cx, Direction::Outbound, Content::Json(document), &shape, "body").await {
            Ok(guarded) => passed = guarded,
            Err(finding) => refusals.fill(Some(*finding)),
        }
    }
    for (part, finding) in passed.refused.drain(..) {
        if let Form::Mcp { message } = shape.parts[part].form {
            refusals[message] = Some(finding);
        }
    }
    for (message, refusal) in all.iter().zip(&mut refusals) {
        match (&refusal, &message.method) {
            (None, _) => *refusal = judge_message(cx, message).await.err().map(|finding| *finding),
            (Some(finding), Some(method)) => note_refused(cx, method, message.subject().0.as_deref(), finding),
            (Some(_), None) => {}
        }
    }
    let answer = take_out(cx, root, &all, &refusals, hints, &mut passed);
    Ok((passed, answer))
}

/// Notes what the report and a later denial need.
fn begin(cx: Cx<'_>, all: &[Message<'_>], batch: bool, hints: Hints<'_>) {
    // A server picks its own path, and may pick one like a model's.
    cx.set_asked_model(false);
    let legacy = (cx.scope.wire == Wire::Network).then(|| super::reply::legacy_session(cx, hints.target)).flatten();
    let requests = all.iter().filter(|message| message.is_request()).map(|message| message.request(hints)).collect();
    let method =
        all.iter().find_map(|message| message.method.as_deref()).map(|method| match METHODS.contains(&method) {
            true => method.into(),
            false => cx.engine.redact(method),
        });
    let state = &mut *cx.scope.state.lock();
    state.caller = Some(Caller { requests, batch });
    if legacy.is_some() {
        (state.legacy, state.conversation) = (true, legacy);
    }
    if method.as_deref().is_none_or(is_mcp_method) {
        (state.report.protocol, state.report.mcp_method) = (Protocol::Mcp, method);
    }
    if let Some(first) = all.first() {
        state.report.mcp_version = first.version(hints).map(Cow::into_owned);
        let parent = first.params.get("_meta").get("traceparent").bytes();
        if let Some(parent) = parent.and_then(|parent| crate::report::traceparent(&parent)) {
            state.report.traceparent = Some(parent);
        }
    }
}

async fn judge_message(cx: Cx<'_>, message: &Message<'_>) -> Result<(), Stop> {
    if message.is_ambiguous() {
        let guarded =
            || Selection::of(cx, crate::Phase::ToolCall, |guard| guard.phases.contains(crate::Phase::ToolCall)).acts();
        let reason =
            "a member of the message is repeated, misspelt or of the wrong type, so the server could read it otherwise";
        let enforced = cx.engine.plan.tools.is_enforced() || guarded();
        let stop = cx.stop(Finding { enforced, ..unreadable("ambiguous-message", reason) });
        if enforced {
            return Err(stop);
        }
    }
    let Some(method) = message.method.as_deref() else { return Ok(()) };
    let (name, arguments) = message.subject();
    judge_call(cx, Call { over_mcp: true, method, name: name.as_deref(), arguments: arguments.raw() }, false).await
}

/// Where the answers can't be sent apart from the server's (in a batch over HTTP, or on another connection), a ping
/// goes in place of each refused request, and its reply becomes the answer.
fn take_out(
    cx: Cx<'_>,
    root: Value<'_>,
    all: &[Message<'_>],
    refusals: &[Option<Finding>],
    hints: Hints<'_>,
    passed: &mut Passed,
) -> Option<Answer> {
    let (id, conversation) = (cx.scope.id, conversation(cx));
    let whole = all.iter().zip(refusals).all(|(message, refusal)| refusal.is_some() && !message.is_reply());
    let legacy = cx.scope.state.lock().legacy && hints.refusal.is_none();
    let by_ping = legacy || !whole && !hints.target.is_empty();
    let (mut answers, mut gone) = (Vec::new(), Vec::new());
    for (at, (message, refusal)) in all.iter().zip(refusals).enumerate() {
        let request = message.request(hints);
        let Some(finding) = refusal else {
            if let Some(method) = message.method.as_deref().filter(|_| message.is_request()) {
                let tool = message.subject().0.filter(|_| request.is_tool_call).map(|name| cx.engine.redact(&name));
                let method = method[..method.floor_char_boundary(64)].into();
                conversation
                    .lock()
                    .expect(id_key(message.id), Pending::Request { method, tool, stateless: request.stateless });
            }
            continue;
        };
        let answer = request.refusal(&explain(finding, Some(id)), id);
        if message.is_reply() {
            replace(message.value, answer, &mut passed.edits);
        } else if message.is_request() && by_ping {
            let ping = format!("outrider-{id}-{at}");
            replace(message.value, format!(r#"{{"jsonrpc":"2.0","id":"{ping}","method":"ping"}}"#), &mut passed.edits);
            conversation.lock().expect(ping.into_bytes(), Pending::Refused(answer));
        } else {
            answers.extend(message.is_request().then_some(answer));
            gone.push(message.value.index);
        }
    }
    let finding = refusals.iter().flatten().next().filter(|_| !gone.is_empty())?.clone();
    remove_elements(root, |message| gone.binary_search(&message.index).is_ok(), &mut passed.edits);
    Some(Answer { finding, json: join(answers, root.is_array()), complete: gone.len() == all.len() })
}

//! What an MCP client sends: each message is passed, rewritten or answered in the server's place.

use std::borrow::Cow;

use super::answer::{Caller, Request, join};
use super::{METHODS, Pending, STATELESS_SINCE, id_key, is_ambiguous, is_mcp_method};
use crate::denial::explain;
use crate::edit::{Edit, splice};
use crate::json::{Value, remove_items, replace};
use crate::protocol::shape::{Callee, Form, Role, Shape};
use crate::rules::{Call, Evaluator, Seen, note_refused, refuse_call};
use crate::scan::{Party, Scan, Selection};
use crate::scope::{Direction, Scope, Wire};
use crate::state::conversation::{Holder, check_labels, restore_call};
use crate::step::{Step, Stop, settled};
use crate::{Finding, Phase, Protocol};

const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";

/// What the sidecar says in the server's place.
pub struct Answer {
    pub finding: Stop,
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

    fn version(&self, scope: &Scope) -> Option<Cow<'a, str>> {
        let own = self.params.get("_meta").get(VERSION_KEY).or(self.params.get("protocolVersion")).text();
        let is_date =
            |text: &Cow<str>| text.len() == 10 && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
        own.or_else(|| scope.request.rpc.version.clone().map(Cow::Owned)).filter(is_date)
    }

    fn request(&self, scope: &Scope) -> Request {
        Request {
            id: if self.id.exists() { String::from_utf8_lossy(self.id.raw()).into_owned() } else { "null".into() },
            // The client of a task would take a tool's result for a malformed task, and lose the reason.
            is_tool_call: self.method.as_deref() == Some("tools/call") && !self.params.get("task").is_set(),
            stateless: self.version(scope).is_some_and(|version| *version >= *STATELESS_SINCE),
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

pub fn read_outbound(root: Value<'_>, shape: &mut Shape) {
    shape.is_rpc = true;
    for (at, message) in root.each().map(Message::new).enumerate() {
        let params = message.params;
        let tokens = [params.get("requestState"), params.get("cursor"), params.get("taskId"), params.get("requestId")];
        for token in tokens.into_iter().chain([message.id, params.get("_meta").get("progressToken")]) {
            shape.keep_opaque(token);
        }
        let (tool, arguments) = match message.method.as_deref() {
            Some("tools/call" | "prompts/get") => message.subject(),
            Some("resources/read") => (None, params.get("uri")),
            _ => continue,
        };
        shape.add(Role::Call, arguments, tool.map(Cow::into_owned), Form::Rpc(at));
    }
    shape.sort();
}

/// The messages of one body, on their way through the guards and the tool rules.
#[derive(Default)]
pub struct Requests {
    /// The head was refused, and the refusal waited for the body so that it could be an MCP answer.
    refusal: Option<Stop>,
    /// One for each message, once the guards have run.
    refusals: Option<Vec<Option<Stop>>>,
    evaluator: Evaluator,
    /// One for each message that has been decided.
    seen: Vec<Option<(String, Seen)>>,
}

impl Requests {
    pub fn new(scope: &mut Scope, root: Value<'_>, refusal: Option<Stop>) -> Result<Self, Stop> {
        super::check_batch(scope, root)?;
        begin(scope, &root.each().map(Message::new).collect::<Vec<_>>(), root.is_array());
        Ok(Self { refusal, ..Self::default() })
    }

    /// The scan's edits take refused messages out of what is forwarded.
    pub fn run(&mut self, scope: &mut Scope, scan: &mut Scan) -> Step<Option<Answer>> {
        let refusals = match &mut self.refusals {
            Some(refusals) => refusals,
            unscanned => {
                let denial =
                    if self.refusal.is_some() { self.refusal.clone() } else { settled(scan.run(scope))?.err() };
                unscanned.insert(vec![denial; scan.body.root().each().count()])
            }
        };
        for (part, finding) in scan.found.refused.drain(..) {
            if let Form::Rpc(message) = scan.shape.parts[part].form {
                refusals[message] = Some(Box::new(finding));
            }
        }
        let all: Vec<_> = scan.body.root().each().map(Message::new).collect();
        for (message, refusal) in all.iter().zip(&mut *refusals).skip(self.seen.len()) {
            match (&refusal, &message.method) {
                (None, _) => *refusal = settled(evaluate(scope, &mut self.evaluator, message, &mut scan.edits))?.err(),
                (Some(finding), Some(method)) => note_refused(scope, method, message.subject().0.as_deref(), finding),
                (Some(_), None) => {}
            }
            self.seen.push(self.evaluator.allowed.take());
        }
        scope.request.rpc.replies_elsewhere &= self.refusal.is_none();
        Ok(take_out(scope, scan.body.root(), &all, refusals, &mut self.seen, &mut scan.edits))
    }
}

/// Notes what the report and a later denial need.
fn begin(scope: &mut Scope, all: &[Message<'_>], batch: bool) {
    // A server picks its own path, and may pick one like a model's.
    (scope.request.asks_model, scope.conversation.is_open) = (false, false);
    let legacy =
        (scope.wire == Wire::Network).then(|| super::reply::legacy_session(scope, scope.request.target())).flatten();
    let requests = all.iter().filter(|message| message.is_request()).map(|message| message.request(scope)).collect();
    let method =
        all.iter().find_map(|message| message.method.as_deref()).map(|method| match METHODS.contains(&method) {
            true => method.into(),
            false => scope.engine.redact(method),
        });
    let rpc = &mut scope.request.rpc;
    rpc.caller = Some(Caller { requests, batch });
    if legacy.is_some() {
        (rpc.replies_elsewhere, rpc.open_requests) = (true, legacy);
    }
    let is_mcp = method.as_deref().is_none_or(is_mcp_method);
    if is_mcp {
        scope.set_protocol(Protocol::Mcp);
    }
    let version = all.first().and_then(|first| first.version(scope)).map(Cow::into_owned);
    let parent = all
        .first()
        .and_then(|first| crate::report::traceparent(&first.params.get("_meta").get("traceparent").bytes()?));
    scope.log.describe(|report| {
        (report.mcp_method, report.mcp_version) = (method.filter(|_| is_mcp), version);
        report.traceparent = parent.or(report.traceparent.take());
    });
}

fn evaluate(scope: &mut Scope, evaluator: &mut Evaluator, message: &Message<'_>, edits: &mut Vec<Edit>) -> Step<()> {
    if let Some(outcome) = evaluator.resume(scope) {
        return Ok(outcome?);
    }
    if message.is_ambiguous() {
        let guarded = || Selection::of(scope, Phase::ToolCall, |guard| guard.phases.contains(Phase::ToolCall)).acts();
        let reason =
            "a member of the message is repeated, misspelt or of the wrong type, so the server could read it otherwise";
        let enforced = scope.engine.plan.tools.is_enforced() || guarded();
        let stop = scope.log.stop(Finding { enforced, ..Finding::unreadable("ambiguous-message", reason) });
        if enforced {
            return Err(stop.into());
        }
    }
    let Some(method) = message.method.as_deref() else { return Ok(()) };
    let (name, arguments) = message.subject();
    let restored = match method {
        "tools/call" => restore_arguments(scope, name.as_deref().unwrap_or_default(), arguments, edits),
        _ => Ok(None),
    };
    let restored = restored.map_err(|finding| refuse_call(scope, method, name.as_deref(), *finding))?;
    let callee = &Callee { name: name.map(Cow::into_owned), ..Callee::default() };
    evaluator.evaluate(
        scope,
        Call { over_mcp: true, method, callee, arguments: restored.as_deref().unwrap_or(arguments.raw()) },
    )
}

/// Undoes, or refuses, what we wrote into the results that the agent has read. Gives the arguments if they change.
fn restore_arguments(
    scope: &Scope,
    tool: &str,
    arguments: Value<'_>,
    edits: &mut Vec<Edit>,
) -> Result<Option<Vec<u8>>, Stop> {
    let labels = scope.engine.memory.conversations.lock().labels_in_results().to_vec();
    check_labels(&labels, arguments.raw())?;
    let tokenizes_results = || {
        scope.tokenizing_guard().is_some()
            && Selection::new(scope, Direction::Inbound, Role::Result, Party::Other).rewrites(scope)
    };
    if scope.wire != Wire::Stdio || !tokenizes_results() {
        return Ok(None);
    }
    let (start, mut restored) = (arguments.span().start, restore_call(scope, Holder::Agent, tool, arguments.raw())?);
    edits.extend(restored.iter().map(|edit| edit.clone().moved(start)));
    Ok((!restored.is_empty()).then(|| splice(arguments.raw(), &mut restored)))
}

/// Where the answers can't be sent apart from the server's (in a batch over HTTP, or on another connection), a ping
/// goes in place of each refused request, and its reply becomes the answer.
fn take_out(
    scope: &mut Scope,
    root: Value<'_>,
    all: &[Message<'_>],
    refusals: &[Option<Stop>],
    seen: &mut [Option<(String, Seen)>],
    edits: &mut Vec<Edit>,
) -> Option<Answer> {
    let (id, open_requests) = (scope.id, scope.request.rpc.open_requests());
    let whole = all.iter().zip(refusals).all(|(message, refusal)| refusal.is_some() && !message.is_reply());
    let by_ping = scope.request.rpc.replies_elsewhere || (!whole && !scope.request.is_session);
    let (mut answers, mut gone) = (Vec::new(), Vec::new());
    for (at, (message, refusal)) in all.iter().zip(refusals).enumerate() {
        let request = message.request(scope);
        let Some(finding) = refusal else {
            if let Some(method) = message.method.as_deref().filter(|_| message.is_request()) {
                let tool =
                    message.subject().0.filter(|_| method == "tools/call").map(|name| scope.engine.redact(&name));
                let method = method[..method.floor_char_boundary(64)].into();
                open_requests.lock().expect(
                    id_key(message.id),
                    Pending::Request {
                        method,
                        tool,
                        stateless: request.stateless,
                        seen: seen[at].take().map(Box::new),
                    },
                );
            }
            continue;
        };
        let answer = request.refusal(&explain(finding, Some(id)), id);
        if message.is_reply() {
            replace(message.value, answer, edits);
        } else if message.is_request() && by_ping {
            let ping = format!("outrider-{id}-{at}");
            replace(message.value, format!(r#"{{"jsonrpc":"2.0","id":"{ping}","method":"ping"}}"#), edits);
            open_requests.lock().expect(ping.into_bytes(), Pending::Refused(answer));
        } else {
            answers.extend(message.is_request().then_some(answer));
            gone.push(message.value.index);
        }
    }
    let finding = refusals.iter().flatten().next().filter(|_| !gone.is_empty())?.clone();
    remove_items(
        if root.is_array() { root } else { root.missing() },
        |message| gone.binary_search(&message.index).is_ok(),
        edits,
    );
    Some(Answer { finding, json: join(answers, root.is_array()), complete: gone.len() == all.len() })
}

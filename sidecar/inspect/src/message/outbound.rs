//! What the agent sends: a request to a model, to an MCP server, or to anything else.

use bytes::Bytes;

use super::parse;
use crate::body::Body;
use crate::body::sniff::Media;
use crate::denial::explain;
use crate::edit::splice;
use crate::json::Value;
use crate::protocol::shape::{Role, Shape};
use crate::protocol::{self, Service, mcp, stored, transcript, unparsed};
use crate::rules::{confine_hosted_tools, hide_denied_tools, models};
use crate::scan::{Gate, Party, Scan, Selection};
use crate::scope::{Direction, Scope};
use crate::step::{Step, Stop};
use crate::{Protocol, Unscanned};

#[derive(Default)]
pub struct Sent {
    /// None if it goes as it came.
    pub rewritten: Option<Vec<u8>>,
    pub answer: Option<mcp::Answer>,
}

pub struct Outbound {
    scan: Scan,
    rpc: Option<Box<mcp::Requests>>,
    /// What is scanned is not what came: the history has its refused calls back. Token ids are scanned as text too, but
    /// go as they came unless that is rewritten.
    is_recalled: bool,
    gated: Option<Box<Gated>>,
}

/// A rewrite that is in the gate.
struct Gated {
    gate: Gate,
    rewritten: Bytes,
    answer: Option<mcp::Answer>,
}

impl Outbound {
    /// `refusal` is that of the head, which only JSON-RPC has a better way to say.
    pub fn new(scope: &mut Scope, media: &Media, bytes: Bytes, refusal: Option<Stop>) -> Result<Self, Stop> {
        let (mut body, mut rpc, mut is_recalled) = (parse(scope, media, bytes)?, None, false);
        let root = body.root();
        if root.exists() && (scope.request.protocol == Protocol::Mcp || mcp::is_rpc(root)) {
            rpc = Some(Box::new(mcp::Requests::new(scope, root, refusal)?));
        } else if let Some(refusal) = refusal {
            return Err(refusal);
        }
        let mut shape = if root.exists() {
            shape_of(scope, &body, rpc.is_some())
        } else {
            unparsed::outbound_shape(scope, body.source())?
        };
        let mut edits = Vec::new();
        if shape.is_model() && protocol::mentions_stand_in(body.source()) {
            edits = protocol::recall_refusals(scope, &body, &shape);
            is_recalled = !edits.is_empty();
        } else if shape.is_prompt {
            match protocol::tokens::spell_out(body.root()) {
                Some(texts) => edits = texts,
                None => Selection::new(scope, Direction::Outbound, Role::Other, Party::ToModel)
                    .mark(scope, Unscanned::OpaqueFormat)?,
            }
        }
        if !edits.is_empty() {
            let size = body.source().len() + edits.iter().map(|edit| edit.text.len()).sum::<usize>();
            scope.check_room(size).and_then(|()| scope.reserve(size))?;
            body = parse(scope, media, splice(body.source(), &mut edits).into())?;
            shape = shape_of(scope, &body, false);
        }
        let (root, request) = (body.root(), &mut scope.request);
        request.offers_tools =
            rpc.is_none() && (shape.has(Role::Definition) || root.get("tools").elements().any(Value::is_object));
        // Nothing but an answer is streamed in reply to a prompt, so the prompt's own format need not be known.
        let asks_for_stream = request.endpoint.framing.is_some() || root.get("stream").raw() == b"true";
        let is_turn = (shape.is_prompt && (shape.is_model() || asks_for_stream))
            || (request.offers_tools && root.get("model").exists());
        request.expects_answer =
            is_turn && !shape.is_batch && matches!(request.endpoint.service, Service::Unknown | Service::Generate);
        request.asks_model |= request.expects_answer;
        request.asks_for_stream = request.expects_answer && asks_for_stream;
        if let Some(api) = shape.api {
            scope.request.asks_model = true;
            scope.set_protocol(Protocol::Model(api));
        }
        if let Some(model) = body.root().get("model").text().filter(|_| shape.is_prompt || shape.is_model()) {
            let model = scope.engine.redact(&model);
            scope.log.describe(|report| report.model = Some(model));
        }
        models::admit(scope, &body, &shape)?;
        match &body {
            Body::Json(document) if shape.is_prompt => stored::open_conversation(scope, document, &shape),
            _ if shape.is_prompt => scope.conversation.is_open = true,
            _ => body.root().at(shape.history.previous).bytes().into_iter().for_each(|name| scope.resume(&name)),
        }
        transcript::record(scope, &body, &shape);
        Ok(Self { scan: Scan::new(Direction::Outbound, "body", body, shape), rpc, is_recalled, gated: None })
    }

    pub fn run(&mut self, scope: &mut Scope) -> Step<Sent> {
        if let Some(mut gated) = self.gated.take() {
            if let Err(halt) = gated.gate.run(scope) {
                self.gated = Some(gated);
                return Err(halt);
            }
            // With the gate gone the bytes have one owner, and are not copied.
            let Gated { gate, rewritten, answer } = *gated;
            drop(gate);
            return Ok(Sent { rewritten: Some(rewritten.into()), answer });
        }
        let answer = match &mut self.rpc {
            Some(requests) => requests.run(scope, &mut self.scan)?,
            None => {
                self.scan.run(scope)?;
                self.refuse_parts(scope)?;
                None
            }
        };
        if answer.as_ref().is_some_and(|answer| answer.complete) {
            return Ok(Sent { rewritten: None, answer });
        }
        let by_guards = self.scan.edits.iter().any(|edit| edit.guard.is_some());
        let mut rewritten = self.scan.rewritten(scope)?;
        if let Some(rewritten) = rewritten.take_if(|_| by_guards).map(Bytes::from) {
            let read = |scope: &Scope, body: &Body<'_>| shape_of(scope, body, self.rpc.is_some());
            let gate = Gate::new(scope, &mut self.scan, rewritten.clone(), read)?;
            self.gated = Some(Box::new(Gated { gate, rewritten, answer }));
            return self.run(scope);
        }
        Ok(Sent { rewritten: rewritten.or_else(|| self.is_recalled.then(|| self.scan.body.source().into())), answer })
    }

    /// Takes out what the model must not read, and leaves a request that its provider accepts.
    fn refuse_parts(&mut self, scope: &mut Scope) -> Result<(), Stop> {
        let scan = &mut self.scan;
        if scan.shape.is_model() && (!scope.engine.plan.tools.is_empty() || !scan.found.refused.is_empty()) {
            hide_denied_tools(scope, scan)?;
        }
        confine_hosted_tools(scope, scan);
        let (root, shape) = (scan.body.root(), &scan.shape);
        let refused: Vec<_> =
            scan.found.refused.iter().map(|(at, finding)| (&shape.parts[*at], explain(finding, None))).collect();
        if !refused.is_empty() {
            protocol::refuse(scope, root, shape, &refused, &mut scan.edits);
            scope.log.mark_partial(|_| true);
        }
        if let Some(api) = shape.api {
            api.reader().amend_request(scope, root, &mut scan.edits);
        }
        stored::remember(scope, root, shape);
        scope
            .request
            .endpoint
            .stored
            .iter()
            .filter(|_| shape.is_prompt)
            .for_each(|name| scope.remember_turn(name.as_bytes()));
        Ok(())
    }
}

fn shape_of(scope: &Scope, body: &Body<'_>, is_rpc: bool) -> Shape {
    let mut shape = Shape::default();
    match is_rpc {
        true => mcp::read_outbound(body.root(), &mut shape),
        false => protocol::read_request(body.root(), &scope.request.endpoint, &mut shape),
    }
    shape
}

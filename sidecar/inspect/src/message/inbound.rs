//! What the agent is sent: a whole reply, or one event of a stream.

use foldhash::HashMap;

use crate::body::sniff::Media;
use crate::body::{Body, Format};
use crate::denial::explain_in_answer;
use crate::edit::{Edit, settle};
use crate::json::quoted_bytes;
use crate::protocol::shape::{Form, Part, Role, Shape};
use crate::protocol::{self, citations, mcp, stored, transcript, unparsed};
use crate::rules::{Evaluator, Fate, models};
use crate::scan::Scan;
use crate::scope::{Direction, Scope};
use crate::step::{Step, Stop};
use crate::{Finding, Protocol};

pub struct Inbound {
    pub scan: Scan,
    rpc: Option<mcp::Replies>,
    calls: Option<Box<Calls>>,
}

/// How far the rules have come with the calls of a model's reply.
struct Calls {
    next_part: usize,
    refused_by_guards: HashMap<usize, Finding>,
    edits: Vec<Edit>,
}

impl Inbound {
    pub fn whole(scope: &mut Scope, media: &Media, body: Body<'static>) -> Result<Self, Stop> {
        let mut shape = Shape::default();
        protocol::read_reply(body.root(), scope.request.api(), &mut shape);
        if !shape.is_model() && unparsed::may_hide_calls(scope, &body) {
            unparsed::unknown_format(scope)?;
        }
        let is_download = body.root().exists()
            && !shape.is_model()
            && *media == Media::Binary
            && !scope.request.rpc.expects(body.root());
        Self::new(
            scope,
            "reply",
            if is_download { Body::owned(Format::File, body.source().to_vec()) } else { body },
            shape,
        )
    }

    /// `shape` is what the readers of model APIs have made of it.
    pub fn new(scope: &mut Scope, place: &'static str, body: Body<'static>, mut shape: Shape) -> Result<Self, Stop> {
        let mut rpc = None;
        if !body.root().exists() {
            shape = unparsed::inbound_shape(scope, body.is(&Format::Escaped), body.source())?;
        } else if Self::is_rpc(scope, &body, &shape) {
            (rpc, shape) = mcp::Replies::read(scope, body.root()).map(|(replies, shape)| (Some(replies), shape))?;
        }
        shape.sort();
        models::count(scope, &shape);
        transcript::record(scope, &body, &shape);
        Ok(Self { scan: Scan::new(Direction::Inbound, place, body, shape), rpc, calls: None })
    }

    pub fn is_rpc(scope: &Scope, body: &Body<'_>, shape: &Shape) -> bool {
        !(shape.is_model() && scope.request.asks_model) && scope.request.rpc.expects(body.root())
    }

    /// Leaves the edits in the scan.
    pub fn run(&mut self, scope: &mut Scope, evaluator: &mut Evaluator) -> Step<()> {
        if let Some(replies) = &mut self.rpc {
            return replies.run(scope, &mut self.scan);
        }
        self.scan.run(scope)?;
        let shape = &self.scan.shape;
        stored::remember(scope, self.scan.body.root(), shape);
        let Some(api) = shape.api else { return Ok(()) };
        if scope.request.protocol != Protocol::Mcp {
            scope.set_protocol(Protocol::Model(scope.request.endpoint.api.unwrap_or(api)));
        }
        if shape.has(Role::Call) {
            self.evaluate_calls(scope, evaluator)?;
        }
        citations::follow(self.scan.body.root(), &self.scan.shape, &mut self.scan.edits);
        self.refuse_parts(scope, evaluator.after_text);
        Ok(())
    }

    /// Restores the values in each call that may run, and puts a stand-in or a refusal in place of the others.
    fn evaluate_calls(&mut self, scope: &mut Scope, evaluator: &mut Evaluator) -> Step<()> {
        let Scan { body, shape, edits, found, .. } = &mut self.scan;
        let calls = self.calls.get_or_insert_with(|| {
            settle(edits);
            let refused = found.refused.extract_if(.., |(at, _)| shape.parts[*at].role == Role::Call);
            Box::new(Calls { next_part: 0, refused_by_guards: refused.collect(), edits: Vec::new() })
        });
        for (at, part) in shape.parts.iter().enumerate().skip(calls.next_part) {
            let Form::Call(site) = &part.form else { continue };
            calls.next_part = at;
            let arguments = part.arguments(body, edits);
            let arguments =
                calls.refused_by_guards.remove(&at).map_or(Ok(&*arguments), |finding| Err(Box::new(finding)));
            match evaluator.fate(scope, &site.callee, arguments)? {
                Fate::Runs(None) => {}
                Fate::Runs(Some(restored)) => {
                    let in_string = body.source()[part.span.start] == b'"';
                    calls.edits.push(Edit::structural(
                        part.span.clone(),
                        &if in_string { quoted_bytes(&restored) } else { restored },
                    ));
                }
                Fate::Refused(_, Some(stand_in)) if stand_in.replace(body.root(), site, &mut calls.edits) => {}
                Fate::Refused(finding, _) => found.refused.push((at, *finding)),
            }
        }
        edits.append(&mut calls.edits);
        Ok(())
    }

    fn refuse_parts(&mut self, scope: &Scope, after_text: bool) {
        let Scan { body, shape, edits, found, .. } = &mut self.scan;
        if found.refused.is_empty() {
            return;
        }
        let speaks = |part: &Part| {
            part.role == Role::Answer
                && !matches!(part.form, Form::Talk)
                && !matches!(&body.source()[part.span.clone()], b"\"\"" | b"null" | b"[]")
        };
        let after_text = after_text || shape.parts.iter().any(speaks);
        let explained = |(at, finding): &(usize, Finding)| {
            (&shape.parts[*at], explain_in_answer(finding, scope.id, after_text && shape.parts[*at].role == Role::Call))
        };
        protocol::refuse(scope, body.root(), shape, &found.refused.iter().map(explained).collect::<Vec<_>>(), edits);
    }
}

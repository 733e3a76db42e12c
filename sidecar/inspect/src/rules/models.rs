//! Holds requests to the models that a policy allows, and charges replies to its token budgets.

use http::Method;

use crate::body::{Body, Format, base64};
use crate::json::Kind;
use crate::protocol::shape::{Role, Shape};
use crate::protocol::{Service, models_named};
use crate::scope::Scope;
use crate::step::Stop;

/// For a reply that reports no usage. English prose has about this many.
const BYTES_PER_TOKEN: usize = 4;

/// What an exchange has used, by the provider's word or by our estimate.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub input: Option<u64>,
    pub output: Option<u64>,
}

fn decide(scope: &Scope, models: &[String], must_name: bool) -> Result<(), Stop> {
    let engine = &scope.engine;
    let decision = engine.plan.models.decide(models, must_name, &engine.memory.tokens.lock(), engine.host.now());
    scope.log.apply(&decision, |finding| finding.at("body"))
}

/// Judges a socket's opening, whose URL may name the model.
pub fn admit_socket(scope: &Scope) -> Result<(), Stop> {
    if scope.engine.plan.models.is_empty() || scope.request.endpoint.service != Service::Live {
        return Ok(());
    }
    let parameters = scope.request.target().split(['?', '&']).skip(1).filter_map(|pair| pair.split_once('='));
    let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy();
    let named = parameters.filter(|(name, _)| matches!(&*decoded(name), "model" | "deployment"));
    decide(scope, &named.map(|(_, model)| decoded(model).into()).collect::<Vec<_>>(), false)
}

pub fn admit(scope: &Scope, body: &Body<'_>, shape: &Shape) -> Result<(), Stop> {
    let (rules, request) = (&scope.engine.plan.models, &scope.request);
    if rules.is_empty() {
        return Ok(());
    }
    let generates = request.endpoint.service == Service::Generate && request.is(Method::POST);
    let mut models = models_named(body.root());
    models.extend(request.endpoint.model.clone());
    // A server may well read JSON that we can't.
    let must_name = generates && (shape.is_prompt || body.is(&Format::Escaped)) && !request.is_session;
    let uses_model = !models.is_empty() && (shape.is_prompt || generates || request.is_session && request.asks_model);
    if !(must_name || uses_model || shape.is_prompt && request.endpoint.service == Service::Live) {
        return Ok(());
    }
    decide(scope, &models, must_name)?;
    let is_billed = (request.expects_answer || shape.is_batch || generates) && !request.endpoint.only_counts;
    if rules.has_budgets() && is_billed && shape.is_prompt {
        scope.log.estimate(Usage { input: Some(estimate_prompt(body)), output: None });
    }
    Ok(())
}

/// A file takes far fewer tokens than its base64 would, so it is left out.
fn estimate_prompt(body: &Body<'_>) -> u64 {
    let Body::Json(document) = body else { return (body.source().len() / BYTES_PER_TOKEN) as u64 };
    let texts = document.nodes.iter().filter(|node| node.kind == Kind::String).map(|node| document.inner(node));
    let is_file = |text: &&[u8]| text.len() > 256 && base64::may_be(text) && !text.contains(&b' ');
    (texts.filter(|text| !is_file(text)).map(<[u8]>::len).sum::<usize>() / BYTES_PER_TOKEN) as u64
}

/// Takes note of a reply, or of one event of it. A stream may report its usage so far any number of times.
pub fn count(scope: &Scope, shape: &Shape) {
    if !(scope.request.asks_model || scope.request.endpoint.service == Service::Embed) {
        return;
    }
    if shape.usage.input.or(shape.usage.output).is_some() {
        charge(scope, scope.log.report_usage(shape.usage));
    }
    if scope.engine.plan.models.has_budgets() {
        let written = shape.parts.iter().filter(|part| part.role != Role::Result).map(|part| part.span.len());
        let output = written.map(|bytes| bytes.saturating_sub(2).div_ceil(BYTES_PER_TOKEN) as u64).sum();
        scope.log.estimate(Usage { input: None, output: Some(output) });
    }
}

/// Charges the estimate for what an exchange has not reported, as when the agent left before the end of a stream.
pub fn settle(scope: &Scope) {
    if scope.request.is_answered && scope.engine.plan.models.has_budgets() {
        charge(scope, scope.log.unreported_usage());
    }
}

fn charge(scope: &Scope, tokens: u64) {
    let engine = &scope.engine;
    if tokens > 0 && engine.plan.models.has_budgets() {
        let mut ledger = engine.memory.tokens.lock();
        engine.plan.models.charge(tokens, &mut ledger, engine.host.now());
        engine.memory.note_unsaved_tokens();
    }
}

//! A refusal as a value, already in the caller's protocol.

use bytes::Bytes;
use http::{HeaderValue, StatusCode, header};
use percent_encoding::{CONTROLS, percent_encode};

use crate::body::framing::Framing;
use crate::json::quoted;
use crate::protocol::Error;
use crate::scope::Scope;
use crate::{Check, DecisionId, Finding, Protocol};

/// The header that carries the decision id on every denial.
pub const DECISION_HEADER: http::HeaderName = http::HeaderName::from_static("outrider-decision");

/// How every refusal begins.
pub const NOTICE: &str = "Blocked by Outrider:";

/// Traffic was refused. It is already in the report, and never repeats matched text.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Denial {
    pub id: DecisionId,
    pub check: Check,
    /// One line that names the rule and the decision id.
    pub message: String,
    /// The whole reply for an HTTP client: 403 with JSON, a provider's error, gRPC's status, or 200 for MCP.
    pub response: Box<http::Response<Bytes>>,
}

/// A stream must end here.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{denial}")]
pub struct Cut {
    /// For a request stream whose reply has not begun, send `denial.response`.
    pub denial: Denial,
    /// Send these bytes first: what had passed, then the protocol's own error event.
    pub last: Bytes,
    /// True: `last` tells the client of the error, so end the body normally.
    /// False: reset the stream or close the connection, so that the body doesn't look complete.
    pub explained: bool,
}

/// What the agent is told. Text that goes into resent history has no id, or it would change on each turn and the
/// provider's prompt cache would never hit.
pub fn explain(finding: &Finding, id: Option<DecisionId>) -> String {
    let Finding { reason, rule, guard, policy, tool, .. } = finding;
    let mut names = Vec::new();
    names.extend(tool.as_ref().map(|tool| format!("tool {tool}")));
    names.extend((!guard.is_empty()).then(|| format!("guard {guard}")));
    names.push(format!("rule {rule}"));
    names.extend((!policy.is_empty()).then(|| format!("policy {policy}")));
    names.extend(id.map(|id| format!("decision {id}")));
    format!("{NOTICE} {reason} ({}).", names.join(", "))
}

/// The same as part of a model's answer. Clients join an answer's texts with nothing between them.
pub fn explain_in_answer(finding: &Finding, id: DecisionId, after_text: bool) -> String {
    let paragraph = if after_text { "\n\n" } else { "" };
    format!("{paragraph}{}", explain(finding, Some(id)))
}

/// Has the request's API put a refusal in its own words, with our fields beside the provider's.
fn worded<T>(scope: &Scope, status: StatusCode, finding: &Finding, word: impl FnOnce(&Error<'_>) -> T) -> T {
    let (id, message) = (scope.id, quoted(&explain(finding, Some(scope.id))));
    let [rule, guard, policy] = [&finding.rule, &finding.guard, &finding.policy].map(|text| quoted(text));
    let fields = format!(r#""message":{message},"decision":"{id}","rule":{rule},"guard":{guard},"policy":{policy}"#);
    word(&Error { status, id, message: &message, fields: &fields })
}

fn error_json(scope: &Scope, status: StatusCode, finding: &Finding) -> String {
    worded(scope, status, finding, |error| {
        scope.request.api().map_or_else(|| error.in_common_form(), |api| api.reader().error(error))
    })
}

/// The last event of a stream that is cut, and whether the client is sure to take it for an error. `in_array` is the
/// last byte that was sent of an array that is still open.
pub fn error_event(scope: &Scope, framing: Framing, in_array: Option<u8>, finding: &Finding) -> (Bytes, bool) {
    let (api, status) = (scope.request.api(), StatusCode::FORBIDDEN);
    let event = match (scope.request.rpc.refuse_all(finding, scope.id), in_array, api) {
        (Some(answer), ..) => return (framing.event("message", &answer), true),
        (_, Some(last), _) => {
            format!("{}{}]", if last == b'}' { "," } else { "" }, error_json(scope, status, finding)).into()
        }
        (.., Some(api)) => worded(scope, status, finding, |error| api.reader().error_event(error, framing)),
        _ => framing.event("error", &error_json(scope, status, finding)),
    };
    (event, api.is_some())
}

impl Denial {
    pub(crate) fn new(scope: &Scope, finding: &Finding) -> Self {
        let status = match finding.check {
            Check::Limit if finding.rule == Finding::MEMORY_LIMIT => StatusCode::SERVICE_UNAVAILABLE,
            Check::Limit => StatusCode::PAYLOAD_TOO_LARGE,
            _ => StatusCode::FORBIDDEN,
        };
        Self::with_status(scope, status, finding)
    }

    pub(crate) fn with_status(scope: &Scope, status: StatusCode, finding: &Finding) -> Self {
        if let Some(answer) = scope.request.rpc.refuse_all(finding, scope.id) {
            return Self::with_body(scope, finding, StatusCode::OK, answer);
        }
        if scope.request.git.is_some() {
            return Self::for_git(scope, status, finding);
        }
        if scope.request.protocol != Protocol::Grpc {
            return Self::with_body(scope, finding, status, error_json(scope, status, finding));
        }
        let mut denial = Self::with_body(scope, finding, StatusCode::OK, String::new());
        let encoded = percent_encode(denial.message.as_bytes(), &const { CONTROLS.add(b'%') }).to_string();
        let headers = denial.response.headers_mut();
        let code = if status == StatusCode::PAYLOAD_TOO_LARGE { "8" } else { "7" };
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        headers.insert("grpc-status", HeaderValue::from_static(code));
        headers
            .extend(HeaderValue::try_from(encoded).map(|text| (http::HeaderName::from_static("grpc-message"), text)));
        denial
    }

    /// git shows a server's report on a push, and of an error only plain text.
    fn for_git(scope: &Scope, status: StatusCode, finding: &Finding) -> Self {
        let is_placed = scope.request.pushed.is_some() && !finding.guard.is_empty() && !finding.location.is_empty();
        let reason =
            if is_placed { format!("in {}, {}", finding.location, finding.reason) } else { finding.reason.clone() };
        let finding = Finding { reason, ..finding.clone() };
        let message = explain(&finding, Some(scope.id));
        let (status, kind, body) = match scope.request.pushed.as_ref().and_then(|commands| commands.refusal(&message)) {
            Some(report) => (StatusCode::OK, "application/x-git-receive-pack-result", report),
            None => (status, "text/plain; charset=utf-8", format!("{message}\n").into()),
        };
        let mut denial = Self::with_body(scope, &finding, status, String::new());
        *denial.response.body_mut() = body.into();
        denial.response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
        denial
    }

    pub(crate) fn with_body(scope: &Scope, finding: &Finding, status: StatusCode, json: String) -> Self {
        let (id, mut response) = (scope.id, http::Response::new(Bytes::from(json)));
        *response.status_mut() = status;
        scope.log.describe(|report| report.status = Some(status.as_u16()));
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.extend(HeaderValue::try_from(id.to_string()).map(|id| (DECISION_HEADER, id)));
        if let Some((name, value)) = scope.request.api().and_then(|api| api.reader().error_header()) {
            headers.insert(name, HeaderValue::from_static(value));
        }
        // Model SDKs obey this whatever the status. A shortage passes, so they should retry that.
        if status != StatusCode::SERVICE_UNAVAILABLE {
            headers.insert("x-should-retry", HeaderValue::from_static("false"));
        }
        Self { id, check: finding.check, message: explain(finding, Some(id)), response: Box::new(response) }
    }
}

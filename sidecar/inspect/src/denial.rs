//! A refusal as a value, already in the caller's protocol.

use bytes::Bytes;
use http::{HeaderValue, StatusCode, header};
use percent_encoding::{CONTROLS, percent_encode};

use crate::json::quoted;
use crate::scope::Cx;
use crate::{Check, DecisionId, Finding, Protocol};

/// The header that carries the decision id on every denial.
pub const DECISION_HEADER: http::HeaderName = http::HeaderName::from_static("outrider-decision");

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
    format!("Blocked by Outrider: {reason} ({}).", names.join(", "))
}

/// The error object of each API, with our own fields beside the provider's.
pub fn error_json(protocol: Protocol, status: StatusCode, finding: &Finding, id: DecisionId) -> String {
    let (message, too_large) = (quoted(&explain(finding, Some(id))), status == StatusCode::PAYLOAD_TOO_LARGE);
    let [rule, guard, policy] = [&finding.rule, &finding.guard, &finding.policy].map(|text| quoted(text));
    let ours = format!(r#""message":{message},"decision":"{id}","rule":{rule},"guard":{guard},"policy":{policy}"#);
    match protocol {
        Protocol::Anthropic => {
            let kind = if too_large { "request_too_large" } else { "permission_error" };
            format!(r#"{{"type":"error","error":{{"type":"{kind}",{ours}}},"request_id":"{id}"}}"#)
        }
        Protocol::Gemini => {
            let name = if status == StatusCode::FORBIDDEN { "PERMISSION_DENIED" } else { "INVALID_ARGUMENT" };
            format!(r#"{{"error":{{"code":{},"status":"{name}",{ours}}}}}"#, status.as_u16())
        }
        _ => format!(r#"{{"error":{{"type":"permission_error","code":"blocked_by_outrider","param":null,{ours}}}}}"#),
    }
}

impl Cx<'_> {
    pub fn deny(self, finding: &Finding) -> Denial {
        let status = if finding.check == Check::Limit { StatusCode::PAYLOAD_TOO_LARGE } else { StatusCode::FORBIDDEN };
        self.deny_with(status, finding)
    }

    pub fn deny_with(self, status: StatusCode, finding: &Finding) -> Denial {
        let (id, message) = (self.scope.id, explain(finding, Some(self.scope.id)));
        let (protocol, answer) = {
            let state = self.scope.state.lock();
            (state.report.protocol, state.caller.as_ref().and_then(|caller| caller.answer_all(&message, id)))
        };
        match answer {
            Some(answer) => self.answer(finding, StatusCode::OK, answer),
            None if protocol == Protocol::Grpc => {
                let mut denial = self.answer(finding, StatusCode::OK, String::new());
                let headers = denial.response.headers_mut();
                let code = if status == StatusCode::PAYLOAD_TOO_LARGE { "8" } else { "7" };
                headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
                headers.insert("grpc-status", HeaderValue::from_static(code));
                let encoded = percent_encode(message.as_bytes(), &const { CONTROLS.add(b'%') }).to_string();
                headers.extend(HeaderValue::try_from(encoded).map(|text| (GRPC_MESSAGE, text)));
                denial
            }
            None => self.answer(finding, status, error_json(protocol, status, finding, id)),
        }
    }

    /// A denial with this JSON body.
    pub fn answer(self, finding: &Finding, status: StatusCode, body: String) -> Denial {
        let (id, mut response) = (self.scope.id, http::Response::new(Bytes::from(body)));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.extend(HeaderValue::try_from(id.to_string()).map(|id| (DECISION_HEADER, id)));
        // The OpenAI and Anthropic SDKs obey this whatever the status.
        headers.insert("x-should-retry", HeaderValue::from_static("false"));
        self.report(|report| report.status = Some(status.as_u16()));
        Denial { id, check: finding.check, message: explain(finding, Some(id)), response: Box::new(response) }
    }
}

const GRPC_MESSAGE: http::HeaderName = http::HeaderName::from_static("grpc-message");

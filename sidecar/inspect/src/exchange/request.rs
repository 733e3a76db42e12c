//! The request's half of an exchange.

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, header, request};

use super::{Exchange, Line, set_length};
use crate::content::sniff::Media;
use crate::login::is_signed;
use crate::mcp::{Hints, mirror};
use crate::message::{Sending, Sent, outbound};
use crate::report::traceparent;
use crate::scope::{Direction, Stop};
use crate::{BodyStream, Check, Denial, Finding, Protocol, model};

const SIGNED: &str = "the request is signed, so it can't be rewritten";
/// The length of the longest standard method, which has no room for a secret.
const USUAL_METHOD: usize = 7;
/// What a client says of the bytes of its body, which a rewrite makes untrue.
const DIGESTS: [&str; 3] = ["content-md5", "content-digest", "digest"];

fn guess_protocol(head: &request::Parts) -> Protocol {
    let headers = &head.headers;
    let starts = |name, start: &[u8]| headers.get(name).is_some_and(|value| value.as_bytes().starts_with(start));
    if starts(header::CONTENT_TYPE, b"application/grpc") {
        Protocol::Grpc
    } else if let Some(protocol) = model::protocol_of(head.uri.path(), headers) {
        protocol
    } else if headers.keys().any(|name| name.as_str().starts_with("mcp-")) {
        Protocol::Mcp
    } else {
        Protocol::Http
    }
}

impl Exchange {
    /// Judges host, method, URL and headers under the egress rules and the guards. May rewrite URL and headers.
    pub async fn request_head(&mut self, head: &mut request::Parts) -> Result<(), Denial> {
        self.line = Line { method: head.method.clone(), uri: head.uri.clone() };
        let (protocol, path) = (guess_protocol(head), self.engine.redact_path(head.uri.path()));
        let word = head.method.as_str();
        let method = match word.len() > USUAL_METHOD && self.engine.redact(word) != word {
            true => Method::from_bytes(b"REDACTED").ok(),
            false => Some(head.method.clone()),
        };
        self.cx().report(|report| {
            (report.protocol, report.method) = (protocol, method);
            report.traceparent = head.headers.get("traceparent").and_then(|value| traceparent(value.as_bytes()));
            if protocol == Protocol::Gemini {
                report.model = path.rsplit('/').next().and_then(|last| last.split(':').next()).map(Into::into);
            }
            report.path = Some(path);
        });
        if protocol.gen_ai().is_some() && head.method == Method::POST {
            self.cx().set_asked_model(true);
        }
        match self.judge_head(head).await {
            Ok(asking) => self.asking = asking,
            // A 403 would end the client's session.
            Err(finding) if protocol == Protocol::Mcp && head.method == Method::POST => self.refusal = Some(finding),
            Err(finding) => return Err(self.cx().deny(&finding)),
        }
        Ok(())
    }

    async fn judge_head(&self, head: &mut request::Parts) -> Result<Option<Finding>, Stop> {
        let cx = self.cx();
        let asking = cx.admit_request(&self.line)?;
        let url = cx.guard_url(&mut head.uri).await;
        cx.report(|report| {
            if report.findings.iter().any(|finding| !finding.guard.is_empty()) {
                report.path = None;
            }
        });
        if url.is_ok() && head.method.as_str().len() > USUAL_METHOD {
            Box::pin(cx.guard_method(&head.method)).await?;
        }
        let changed =
            url? | cx.guard_headers(Direction::Outbound, &mut head.headers, |name| !mirror::is_mirror(name))?;
        if changed && is_signed(head) { Err(cx.cannot_rewrite(SIGNED)) } else { Ok(asking) }
    }

    /// Judges the whole body (call it for an empty one too), then puts brokered credentials into the headers.
    /// Updates `Content-Length`, if there is one, when the body changes.
    pub async fn request_body(&mut self, head: &mut request::Parts, body: Bytes) -> Result<Bytes, Denial> {
        self.request_body_beside(head, body, 0).await
    }

    /// Likewise, while the caller keeps `kept` bytes of another form of the body, such as the compressed one. They
    /// count against `--max-work-bytes`.
    pub async fn request_body_beside(
        &mut self,
        head: &mut request::Parts,
        body: Bytes,
        kept: usize,
    ) -> Result<Bytes, Denial> {
        if self.refusal.is_none() {
            self.refusal = self.cx().count(Direction::Outbound, Some(&self.line), body.len()).err();
        }
        let cx = self.cx();
        let _kept = self.denied(cx.hold(kept))?;
        let Sent { rewritten, answer } = self.denied(self.judge_body(head, &body).await)?;
        if let Some(answer) = answer.filter(|answer| answer.complete) {
            let status = if answer.json.is_some() { StatusCode::OK } else { StatusCode::ACCEPTED };
            return Err(cx.answer(&answer.finding, status, answer.json.unwrap_or_default()));
        }
        self.denied(self.conclude(head, &body, rewritten.as_deref()).await)?;
        Ok(rewritten.map_or(body, Bytes::from))
    }

    async fn judge_body(&self, head: &request::Parts, body: &[u8]) -> Result<Sent, Stop> {
        if body.is_empty() {
            return Ok(Sent::default());
        }
        let version = head.headers.get("mcp-protocol-version").and_then(|value| value.to_str().ok());
        let mcp = Hints { target: self.line.target(), version, refusal: self.refusal.as_deref() };
        let protocol = self.cx().report(|report| report.protocol);
        outbound(self.cx(), Sending { media: &Media::of(&head.headers), protocol, mcp }, body).await
    }

    /// What follows the guards of the body: the headers that mirror it, approval, and brokering last.
    async fn conclude(&self, head: &mut request::Parts, body: &[u8], rewritten: Option<&[u8]>) -> Result<(), Stop> {
        let cx = self.cx();
        self.refusal.clone().map_or(Ok(()), Err)?;
        let mut changed = rewritten.is_some();
        if head.headers.keys().any(mirror::is_mirror) {
            let mirrors = mirror::follow(&mut head.headers, body, rewritten, self.engine.limits.max_json_depth);
            let on_its_own = |name: &_| mirror::is_mirror(name) && !mirrors.contains(name);
            changed |= cx.guard_headers(Direction::Outbound, &mut head.headers, on_its_own)?;
        }
        if changed && is_signed(head) {
            return Err(cx.cannot_rewrite(SIGNED));
        }
        if let Some(rewritten) = rewritten {
            set_length(&mut head.headers, rewritten.len());
            for name in DIGESTS {
                head.headers.remove(name);
            }
        }
        if let Some(asking) = self.asking.clone() {
            Box::pin(cx.ask_for_request(asking, &self.line, rewritten.unwrap_or(body))).await?;
        }
        cx.broker(head)
    }

    /// Instead of `request_body`, for a body that can't be held (gRPC). Also brokers. The bytes never change:
    /// a finding that asks for a rewrite cuts the stream.
    pub fn request_stream(&mut self, head: &mut request::Parts) -> Result<BodyStream, Denial> {
        let cx = self.cx();
        self.denied(self.refusal.clone().map_or(Ok(()), Err))?;
        if let Some(asking) = self.asking.clone() {
            let reason = format!("{}, and a streamed request can't be shown to an approver", asking.reason);
            return Err(cx.deny(&cx.stop(Finding {
                check: Check::Egress,
                verdict: crate::Verdict::Block,
                reason,
                ..asking
            })));
        }
        self.denied(
            cx.guard_headers(Direction::Outbound, &mut head.headers, mirror::is_mirror).and_then(|_| cx.broker(head)),
        )?;
        Ok(BodyStream::watch(&self.engine, &self.scope, Direction::Outbound, Some(self.line.clone())))
    }

    /// Judges a request's trailers.
    pub fn request_trailers(&self, trailers: &mut HeaderMap) -> Result<(), Denial> {
        self.denied(self.cx().guard_headers(Direction::Outbound, trailers, |_| true).map(drop))
    }
}

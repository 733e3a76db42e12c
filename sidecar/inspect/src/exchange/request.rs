//! The request's half of an exchange.

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, header, request};

use outrider_policy::GitService;

use super::driver::drive;
use super::fields::{objects_to, scan_fields, scan_headers, scan_method, scan_url};
use super::{Exchange, checksums, whole};
use crate::body::sniff::Media;
use crate::message::Sent;
use crate::protocol::mcp::mirror;
use crate::protocol::sigv4::Signed;
use crate::protocol::{Endpoint, survives_unknown_tools};
use crate::report::traceparent;
use crate::rules::login::is_signed;
use crate::rules::{egress, models};
use crate::scope::Direction;
use crate::step::Stop;
use crate::{BodyStream, Check, Denial, Finding, Protocol, Verdict};

const SIGNED: &str = "the request is signed with a key that the sidecar lacks, so it can't be rewritten";
/// The length of the longest standard method, which has no room for a secret.
const USUAL_METHOD: usize = 7;

fn guess_protocol(headers: &HeaderMap, endpoint: &Endpoint) -> Protocol {
    match endpoint.api {
        _ if headers
            .get(header::CONTENT_TYPE)
            .is_some_and(|value| value.as_bytes().starts_with(b"application/grpc")) =>
        {
            Protocol::Grpc
        }
        Some(api) => Protocol::Model(api),
        None if headers.keys().any(|name| name.as_str().starts_with("mcp-")) => Protocol::Mcp,
        None => Protocol::Http,
    }
}

impl Exchange {
    /// Judges host, method, URL and headers under the egress rules and the guards. May rewrite URL and headers.
    pub async fn request_head(&mut self, head: &mut request::Parts) -> Result<(), Denial> {
        self.describe(head);
        self.signed = Signed::of(head);
        match self.judge_head(head).await {
            Ok(asking) => self.asking = asking,
            // A 403 would end the client's session.
            Err(finding) if self.scope.request.protocol == Protocol::Mcp && head.method == Method::POST => {
                self.refusal = Some(finding)
            }
            Err(finding) if self.scope.request.git == Some(GitService::Push) => self.refusal = Some(finding),
            Err(finding) => return self.denied(Err(finding)),
        }
        Ok(())
    }

    fn describe(&mut self, head: &request::Parts) {
        let (scope, headers, word) = (&mut self.scope, &head.headers, head.method.as_str());
        let endpoint = Endpoint::of(head.uri.path(), headers);
        let (protocol, path) = (guess_protocol(headers, &endpoint), scope.engine.redact_path(head.uri.path()));
        let is_flagged = word.len() > USUAL_METHOD && scope.engine.redact(word) != word;
        let model = endpoint.model.as_ref().map(|model| scope.engine.redact_path(model));
        scope.log.describe(|report| {
            (report.protocol, report.path, report.model) = (protocol, Some(path), model);
            report.method = if is_flagged { Method::from_bytes(b"REDACTED").ok() } else { Some(head.method.clone()) };
            report.traceparent = headers.get("traceparent").and_then(|value| traceparent(value.as_bytes()));
        });
        scope.conversation.survives_unknown_tools = survives_unknown_tools(headers);
        if let Some(name) = &endpoint.stored {
            scope.resume(name.as_bytes());
        }
        let request = &mut scope.request;
        (request.line, request.protocol, request.endpoint) =
            (Some((head.method.clone(), head.uri.clone())), protocol, endpoint);
        request.asks_model = protocol.api().is_some() && head.method == Method::POST;
        request.rpc.version = headers.get("mcp-protocol-version").and_then(|value| Some(value.to_str().ok()?.into()));
        scope.request.git = egress::git_service(scope);
    }

    async fn judge_head(&mut self, head: &mut request::Parts) -> Result<Option<Finding>, Stop> {
        let scope = &mut self.scope;
        let asking = egress::admit_request(scope)?;
        models::admit_socket(scope)?;
        let url = scan_url(scope, &mut head.uri).await;
        scope.log.hide_flagged_path();
        if url.is_ok() && head.method.as_str().len() > USUAL_METHOD {
            Box::pin(scan_method(scope, &head.method)).await?;
        }
        self.head_changed =
            url? | scan_headers(scope, Direction::Outbound, &mut head.headers, |name| !mirror::is_mirror(name))?;
        if self.head_changed && self.signed.is_none() && is_signed(head) {
            Err(scope.log.cannot_rewrite(SIGNED))
        } else {
            Ok(asking)
        }
    }

    /// Whether a gRPC call is one message that can be rewritten, and so is to be held for [`Self::request_body`].
    pub fn holds_message(&self, head: &request::Parts) -> bool {
        matches!(Media::of_request(head.uri.path(), &head.headers), Media::Otlp(_))
    }

    /// Judges the whole body (call it for an empty one too), then brokers credentials and signs again. If the body
    /// changes, so do the headers that describe it.
    pub async fn request_body(&mut self, head: &mut request::Parts, body: Bytes) -> Result<Bytes, Denial> {
        self.compressed_request_body(head, body.clone(), body).await
    }

    /// Likewise for the `body` that `sent` decompresses to. Gives `sent` if nothing changes, and else a plain body.
    pub async fn compressed_request_body(
        &mut self,
        head: &mut request::Parts,
        sent: Bytes,
        body: Bytes,
    ) -> Result<Bytes, Denial> {
        if let Some(mut push) = self.push() {
            Box::pin(push.feed(&body, true, &mut Default::default())).await?;
            Box::pin(self.begin_push(head, &mut push)).await?;
            if !objects_to(&self.scope, &sent) {
                return Ok(sent);
            }
            checksums::describe(&mut head.headers, &body);
            return Ok(body);
        }
        if self.refusal.is_none() {
            self.refusal = egress::count(&self.scope, Direction::Outbound, body.len()).err();
        }
        self.scope.request.is_signed = !self.scope.engine.plan.models.is_empty() && is_signed(head);
        let (media, is_compressed) =
            (Media::of_request(head.uri.path(), &head.headers), sent.as_ptr() != body.as_ptr());
        let judged = match self.scope.reserve(if is_compressed { sent.len() } else { 0 }) {
            Ok(()) if !body.is_empty() => whole::outbound(&mut self.scope, &media, &body, self.refusal.clone()).await,
            reserved => reserved.map(|()| Sent::default()),
        };
        let Sent { rewritten, answer } = self.denied(judged)?;
        if let Some(answer) = answer.filter(|answer| answer.complete) {
            let status = if answer.json.is_some() { StatusCode::OK } else { StatusCode::ACCEPTED };
            return Err(Denial::with_body(&self.scope, &answer.finding, status, answer.json.unwrap_or_default()));
        }
        self.scope.reserved = 0;
        // Each coding has room for bytes that a decoder skips, such as gzip's comment. Then only what was judged goes out.
        let rewritten = rewritten
            .map(Bytes::from)
            .or_else(|| (is_compressed && objects_to(&self.scope, &sent)).then(|| body.clone()));
        let concluded = self.conclude(head, &sent, &body, rewritten.as_deref()).await;
        self.denied(concluded).map(|()| rewritten.unwrap_or(sent))
    }

    /// What follows the guards of the body: the headers that mirror it, approval, brokering, and the signature last.
    async fn conclude(
        &mut self,
        head: &mut request::Parts,
        sent: &[u8],
        body: &[u8],
        rewritten: Option<&[u8]>,
    ) -> Result<(), Stop> {
        let scope = &mut self.scope;
        self.refusal.clone().map_or(Ok(()), Err)?;
        let mut changed = self.head_changed || rewritten.is_some();
        if head.headers.keys().any(mirror::is_mirror) {
            let mirrors = mirror::follow(&mut head.headers, body, rewritten, scope.engine.limits.max_json_depth);
            let on_its_own = |name: &_| mirror::is_mirror(name) && !mirrors.contains(name);
            changed |= scan_headers(scope, Direction::Outbound, &mut head.headers, on_its_own)?;
        }
        if changed && self.signed.is_none() && is_signed(head) {
            return Err(scope.log.cannot_rewrite(SIGNED));
        }
        if let Some(rewritten) = rewritten {
            checksums::describe(&mut head.headers, rewritten);
        }
        if let Some(asking) = &self.asking {
            drive(scope, |scope| egress::await_approval(scope, asking, rewritten.unwrap_or(body))).await?;
        }
        scope.broker(head)?;
        let is_valid =
            self.signed.take().is_none_or(|signed| signed.renew(scope, head, sent, rewritten.unwrap_or(sent), changed));
        if is_valid { Ok(()) } else { Err(scope.log.cannot_rewrite(SIGNED)) }
    }

    /// Instead of `request_body`, for a body that can't be held (gRPC). Also brokers. The bytes never change:
    /// a finding that asks for a rewrite cuts the stream.
    pub fn request_stream(&mut self, head: &mut request::Parts) -> Result<BodyStream, Denial> {
        self.begin_stream(head).map(|()| BodyStream::watch(&self.scope, Direction::Outbound))
    }

    /// Concludes the head of a request whose body is yet to be judged.
    pub(super) fn begin_stream(&mut self, head: &mut request::Parts) -> Result<(), Denial> {
        self.denied(self.refusal.clone().map_or(Ok(()), Err))?;
        if let Some(asking) = self.asking.clone() {
            let reason = format!("{}, and a streamed request can't be shown to an approver", asking.reason);
            return self.denied(Err(self.scope.log.stop(Finding {
                check: Check::Egress,
                verdict: Verdict::Block,
                reason,
                ..asking
            })));
        }
        let scanned = scan_headers(&mut self.scope, Direction::Outbound, &mut head.headers, mirror::is_mirror);
        self.denied(scanned.and_then(|_| self.scope.broker(head)))?;
        // This works where a header stands for the body, as with S3.
        if self.signed.take().is_some_and(|signed| !signed.renew(&self.scope, head, b"", b"", self.head_changed)) {
            return self.denied(Err(self.scope.log.cannot_rewrite("a streamed request can't be signed again")));
        }
        Ok(())
    }

    /// Judges a request's trailers. No client logs in after its body.
    pub fn request_trailers(&self, trailers: &mut HeaderMap) -> Result<(), Denial> {
        self.denied(scan_fields(&mut self.scope.clone(), Direction::Outbound, trailers, |_| true, |_| false).map(drop))
    }
}

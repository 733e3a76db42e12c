//! The reply's half of an exchange.

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, header, response};

use outrider_policy::GitService;

use super::fields::scan_headers;
use super::{Exchange, checksums, whole};
use crate::body::sniff::{Media, opens_events};
use crate::git::forbid_thin_packs;
use crate::protocol::shape::Role;
use crate::protocol::sigv4::IssuedKeys;
use crate::protocol::{Service, unparsed};
use crate::rules::egress;
use crate::rules::login::{LoginBody, is_login_header};
use crate::scan::{Party, Selection};
use crate::scope::Direction;
use crate::step::Stop;
use crate::{BodyStream, Denial};

/// A binary reply up to this size is held whole, so that a Block is a clean refusal.
const SMALL: u64 = 1 << 20;
/// Any reply up to this size may be one that issues a token.
const TOKEN_REPLY: usize = 8 * 1024;
const SHORTEST_TOKEN: usize = 11;

/// How a reply's body is to be fed in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyMode {
    /// No guard, rule or placeholder applies: pass it on as it is, still compressed.
    Pass,
    /// Hold it and call [`Exchange::response_body`]. If it outgrows the hold limits, use a stream instead.
    Whole,
    /// Use [`Exchange::response_stream`]. Its length may change.
    Stream,
    /// Binary or Range: use [`Exchange::response_stream`]. The bytes are never changed, so `Content-Length` stays.
    Watch,
}

impl Exchange {
    /// A model's reply is taken for binary frames only where the agent asked for those, on a path
    /// that ends in `-stream`. Any other SDK reads it as JSON or events, whatever its label.
    fn media_of(&self, headers: &HeaderMap) -> Media {
        match Media::of(headers) {
            Media::Frames if self.scope.request.path().ends_with("-stream") => Media::Frames,
            Media::Frames | Media::Grpc if self.scope.request.asks_model => Media::Unlabelled,
            media => media,
        }
    }

    fn needs_body(&self, media: &Media) -> bool {
        let scope = &self.scope;
        let guarded = |role| !Selection::new(scope, Direction::Inbound, role, Party::Other).is_empty();
        // A response that a model makes in the background is fetched with GET.
        let may_hold_tools = !scope.request.is(Method::GET)
            || *media == Media::EventStream
            || self.scope.request.is_understood()
            || scope.request.endpoint.service == Service::Store;
        let watches_tools = || {
            !self.scope.engine.plan.tools.is_empty()
                || [Role::Definition, Role::Call, Role::Result].into_iter().any(guarded)
        };
        let uses_tokens = scope.request.asks_model || scope.request.endpoint.service == Service::Embed;
        (uses_tokens && scope.engine.plan.models.has_budgets())
            || guarded(Role::Other)
            || may_hold_tools && watches_tools()
            || scope.restores()
            || scope.refuses_placeholders()
    }

    /// A site hands out sessions in its headers, and in redirects also those of the site that it sends the client to.
    fn note_issued_in(&self, headers: &HeaderMap) {
        let (scope, host) = (&self.scope, &self.scope.destination.host);
        for (name, value) in headers {
            if name == header::LOCATION {
                let target = value.to_str().ok().and_then(|url| url.parse::<http::Uri>().ok());
                target
                    .iter()
                    .filter_map(http::Uri::host)
                    .for_each(|host| scope.engine.note_issued(host, value.as_bytes()));
            }
            if name == header::LOCATION || (value.len() > SHORTEST_TOKEN && is_login_header(name)) {
                scope.engine.note_issued(host, value.as_bytes());
            }
        }
    }

    fn lists_refs(&self, status: StatusCode) -> bool {
        self.scope.request.git == Some(GitService::Advertise) && status == StatusCode::OK
    }

    /// Whether the client can do nothing with a part of a reply that is held whole, so that holding delays nothing.
    pub fn reply_is_one_message(&self) -> bool {
        let request = &self.scope.request;
        (request.is_understood() && !request.asks_for_stream) || request.git.is_some()
    }

    /// Judges the reply's headers, scrubs brokered values from them, and says how to feed the body.
    pub fn response_head(&mut self, head: &mut response::Parts) -> Result<BodyMode, Denial> {
        self.scope.log.describe(|report| report.status = Some(head.status.as_u16()));
        self.scope.request.is_answered = self.scope.request.asks_model && head.status.as_u16() < 300;
        if let Some(key) = self.scope.request.supplies.filter(|_| head.status.is_success()) {
            self.scope.engine.memory.owed_outputs.lock().remove(&key);
        }
        self.note_issued_in(&head.headers);
        let scanned = scan_headers(&mut self.scope, Direction::Inbound, &mut head.headers, |_| true);
        self.denied(scanned)?;
        let (media, status) = (self.media_of(&head.headers), head.status);
        let bodiless = status.is_informational() || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        // An MCP server's event stream is always read: the answer to a refused request may have to go into it.
        let carries_answers = self.scope.request.rpc.caller.as_ref().is_some_and(|caller| caller.batch)
            || media == Media::EventStream
                && self.scope.request.is(Method::GET)
                && !self.scope.engine.plan.guards.is_empty();
        if self.lists_refs(status)
            && !Selection::new(&self.scope, Direction::Outbound, Role::Other, Party::Other).is_empty()
        {
            self.media = None;
            return Ok(BodyMode::Whole);
        }
        if bodiless || self.scope.request.is(Method::HEAD) || !(carries_answers || self.needs_body(&media)) {
            return Ok(BodyMode::Pass);
        }
        let length =
            head.headers.get(header::CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        let (understood, endpoint) = (self.scope.request.is_understood(), &self.scope.request.endpoint);
        let is_range = status == StatusCode::PARTIAL_CONTENT && !understood;
        let (mode, rewritable) = match media {
            Media::Frames if endpoint.framing.is_some() => (BodyMode::Stream, true),
            Media::Grpc | Media::Frames => (BodyMode::Watch, false),
            // A batch's results are served as a file.
            Media::Binary if endpoint.streams && status == StatusCode::OK => (BodyMode::Stream, true),
            _ if is_range || media == Media::Binary && (!understood || self.scope.request.is(Method::GET)) => {
                (if length.is_some_and(|length| length <= SMALL) { BodyMode::Whole } else { BodyMode::Watch }, false)
            }
            Media::EventStream | Media::Lines => (BodyMode::Stream, true),
            Media::Unlabelled if understood && length.is_none() => (BodyMode::Stream, true),
            _ if status.is_success() && endpoint.streams => (BodyMode::Stream, true),
            _ => (BodyMode::Whole, true),
        };
        if !rewritable && self.scope.request.is_answered && self.scope.request.expects_answer {
            self.denied(unparsed::unknown_format(&self.scope))?;
        }
        self.media = rewritable.then_some(media);
        Ok(mode)
    }

    /// Judges a whole reply. If the body changes, so do the headers that describe it.
    pub async fn response_body(&mut self, head: &mut response::Parts, body: Bytes) -> Result<Bytes, Denial> {
        let rewritten = match &self.media {
            _ if body.is_empty() => None,
            Some(media)
                if matches!(media, Media::EventStream | Media::Lines)
                    || opens_events(&body) && self.scope.request.is_understood() =>
            {
                Some(Box::pin(self.whole_stream(body.clone())).await?).filter(|rewritten| *rewritten != body)
            }
            _ => {
                let rewritten = self.judge_reply(&body).await;
                self.denied(rewritten)?.map(Bytes::from)
            }
        };
        let rewritten =
            rewritten.or_else(|| self.lists_refs(head.status).then(|| forbid_thin_packs(&body))?.map(Bytes::from));
        let Some(rewritten) = rewritten else { return Ok(body) };
        checksums::describe(&mut head.headers, &rewritten);
        Ok(rewritten)
    }

    async fn judge_reply(&mut self, body: &Bytes) -> Result<Option<Vec<u8>>, Stop> {
        let scope = &mut self.scope;
        egress::count(scope, Direction::Inbound, body.len())?;
        let Some(media) = &self.media else { return Box::pin(whole::download(scope, body)).await.map(|()| None) };
        let (engine, host) = (&scope.engine, &scope.destination.host);
        let may_issue = || {
            body.len() <= TOKEN_REPLY
                || LoginBody::is_likely_at(scope.request.path())
                || engine.is_named_by_untrusted(host)
        };
        if !scope.request.is_understood() && may_issue() {
            engine.note_issued(host, body);
            if IssuedKeys::is_in(body) {
                engine.memory.issued_keys.lock().note(body);
            }
        }
        whole::inbound(scope, media, body).await
    }

    /// SDKs read a stream of events whatever it is labelled.
    async fn whole_stream(&self, body: Bytes) -> Result<Bytes, Denial> {
        let mut stream = BodyStream::reply(&self.scope, self.media.clone().unwrap_or_default());
        let start = stream.push(body).await.map_err(|cut| cut.denial)?;
        Ok([start, stream.end().await.map_err(|cut| cut.denial)?].concat().into())
    }

    /// Starts inspecting the reply piece by piece. Its findings go to this exchange's report.
    pub fn response_stream(&mut self) -> BodyStream {
        match self.media.clone() {
            Some(media) => BodyStream::reply(&self.scope, media),
            None => BodyStream::watch(&self.scope, Direction::Inbound),
        }
    }

    /// Judges a reply's trailers, and scrubs brokered values from them.
    pub fn response_trailers(&self, trailers: &mut HeaderMap) -> Result<(), Denial> {
        self.denied(scan_headers(&mut self.scope.clone(), Direction::Inbound, trailers, |_| true).map(drop))
    }
}

//! The reply's half of an exchange.

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, header, response};

use super::{Exchange, set_length};
use crate::content::sniff::{Media, Wide, opens_events};
use crate::guard::Selection;
use crate::message::{as_bytes, inbound};
use crate::scope::{Direction, Stop};
use crate::shape::Role;
use crate::{BodyStream, Denial, Protocol, Unscanned};

/// A binary reply up to this size is held whole, so that a Block is a clean refusal.
const SMALL: u64 = 1 << 20;

/// How a reply's body is to be fed in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyMode {
    /// No guard, rule or placeholder applies: pass it on as it is, still compressed.
    Pass,
    /// Hold it and call [`Exchange::response_body`]. If it outgrows the hold limit, use a stream instead.
    Whole,
    /// Use [`Exchange::response_stream`]. Its length may change.
    Stream,
    /// Binary or Range: use [`Exchange::response_stream`]. The bytes are never changed, so `Content-Length` stays.
    Watch,
}

impl Exchange {
    /// Whether the request was to a model or an MCP server, whose reply is judged as such whatever its head claims.
    fn is_understood(&self) -> bool {
        let state = self.scope.state.lock();
        state.report.protocol == Protocol::Mcp || state.report.protocol.gen_ai().is_some() || state.caller.is_some()
    }

    /// A model's reply is taken for binary frames only where the agent asked for those, as on the paths of Bedrock and
    /// SageMaker that end in `-stream`. Any other SDK reads it as JSON or events, whatever its label.
    fn media_of(&self, headers: &HeaderMap) -> Media {
        match Media::of(headers) {
            Media::Frames if self.line.uri.path().ends_with("-stream") => Media::Frames,
            Media::Frames | Media::Grpc if self.cx().asked_model() => Media::Unlabelled,
            media => media,
        }
    }

    fn needs_body(&self, media: &Media) -> bool {
        let cx = self.cx();
        let guarded = |role| !Selection::new(cx, Direction::Inbound, role, false).is_empty();
        // A response that a model makes in the background is fetched with GET.
        let may_hold_tools = self.line.method != Method::GET
            || *media == Media::EventStream
            || self.is_understood()
            || ["/responses/", "/completions/"].iter().any(|stored| self.line.uri.path().contains(stored));
        let watches_tools = || {
            !self.engine.plan.tools.is_empty() || [Role::Definition, Role::Call, Role::Result].into_iter().any(guarded)
        };
        guarded(Role::Other) || may_hold_tools && watches_tools() || cx.restores()
    }

    /// Judges the reply's headers, scrubs brokered values from them, and says how to feed the body.
    pub fn response_head(&mut self, head: &mut response::Parts) -> Result<BodyMode, Denial> {
        self.cx().report(|report| report.status = Some(head.status.as_u16()));
        self.response_trailers(&mut head.headers)?;
        let (media, status) = (self.media_of(&head.headers), head.status);
        let bodiless = status.is_informational() || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        // An MCP server's event stream is always read: the answer to a refused request may have to go into it.
        let carries_answers = self.scope.state.lock().caller.as_ref().is_some_and(|caller| caller.batch)
            || media == Media::EventStream && self.line.method == Method::GET && !self.engine.plan.guards.is_empty();
        if bodiless || self.line.method == Method::HEAD || !(carries_answers || self.needs_body(&media)) {
            return Ok(BodyMode::Pass);
        }
        let length =
            head.headers.get(header::CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        let understood = self.is_understood();
        let is_range = status == StatusCode::PARTIAL_CONTENT && !understood;
        let (mode, rewritable) = match media {
            Media::Grpc | Media::Frames => (BodyMode::Watch, false),
            _ if is_range || media == Media::Binary && (!understood || self.line.method == Method::GET) => {
                (if length.is_some_and(|length| length <= SMALL) { BodyMode::Whole } else { BodyMode::Watch }, false)
            }
            Media::EventStream | Media::Lines => (BodyMode::Stream, true),
            Media::Unlabelled if understood && length.is_none() => (BodyMode::Stream, true),
            _ if status.is_success() && self.line.uri.path().ends_with(":streamGenerateContent") => {
                (BodyMode::Stream, true)
            }
            _ => (BodyMode::Whole, true),
        };
        self.media = rewritable.then_some(media);
        Ok(mode)
    }

    /// Judges a whole reply. Updates `Content-Length`, if there is one, when the body changes.
    pub async fn response_body(&mut self, head: &mut response::Parts, body: Bytes) -> Result<Bytes, Denial> {
        let rewritten = match &self.media {
            _ if body.is_empty() => None,
            Some(media)
                if matches!(media, Media::EventStream | Media::Lines)
                    || opens_events(&body) && self.is_understood() =>
            {
                Some(Box::pin(self.whole_stream(body.clone())).await?).filter(|rewritten| *rewritten != body)
            }
            _ => self.denied(self.judge_reply(&body).await)?.map(Bytes::from),
        };
        let Some(rewritten) = rewritten else { return Ok(body) };
        set_length(&mut head.headers, rewritten.len());
        for name in ["content-md5", "content-digest", "repr-digest", "digest"] {
            head.headers.remove(name);
        }
        Ok(rewritten)
    }

    async fn judge_reply(&self, body: &[u8]) -> Result<Option<Vec<u8>>, Stop> {
        let cx = self.cx();
        cx.count(Direction::Inbound, None, body.len())?;
        if let Some(media) = &self.media {
            return inbound(cx, media, body).await;
        }
        cx.note_unscanned(Unscanned::OpaqueFormat);
        Box::pin(as_bytes(cx, Direction::Inbound, body)).await?;
        if let Some(wide) = Wide::of(body) {
            Box::pin(as_bytes(cx, Direction::Inbound, wide.decode(body).as_bytes())).await?;
        }
        Ok(None)
    }

    /// SDKs read a stream of events whatever it is labelled.
    async fn whole_stream(&self, body: Bytes) -> Result<Bytes, Denial> {
        let mut stream = BodyStream::reply(&self.engine, &self.scope, self.media.clone().unwrap_or_default());
        let start = stream.push(body).await.map_err(|cut| cut.denial)?;
        Ok([start, stream.end().await.map_err(|cut| cut.denial)?].concat().into())
    }

    /// Starts inspecting the reply piece by piece. Its findings go to this exchange's report.
    pub fn response_stream(&mut self) -> BodyStream {
        match self.media.clone() {
            Some(media) => BodyStream::reply(&self.engine, &self.scope, media),
            None => BodyStream::watch(&self.engine, &self.scope, Direction::Inbound, None),
        }
    }

    /// Judges a reply's trailers, and scrubs brokered values from them.
    pub fn response_trailers(&self, trailers: &mut HeaderMap) -> Result<(), Denial> {
        self.denied(self.cx().guard_headers(Direction::Inbound, trailers, |_| true).map(drop))
    }
}

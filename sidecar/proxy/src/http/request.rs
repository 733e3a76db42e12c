//! One request, from the agent to the upstream. Every refusal and failure becomes HTTP here.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, CONTENT_TYPE, EXPECT, SEC_WEBSOCKET_EXTENSIONS};
use http::{HeaderName, HeaderValue, Method, Request, Response, StatusCode, Version, request};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use outrider_inspect::{DECISION_HEADER, Denial, Unscanned, is_signed};
use tokio::time::timeout;

use super::buffer::{self, Buffered, Patience};
use super::coding::{self, Decoder};
use super::grpc::Framing;
use super::route::Admitted;
use super::upload::{self, Inspector};
use super::veto::{Fault, Veto};
use super::{Body, Connection, Handover, headers, reply, stream};
use crate::audited::Audited;
use crate::proxy::{may_warn, seconds};
use crate::upstream::{self, PoolKey, Reply, UpstreamError};
use crate::websocket::Upgrade;

/// The rest of a refused body is read and thrown away, since most clients send it all before they look at a reply.
/// That ends after a pause of this length,
const DISCARD_PAUSE: Duration = Duration::from_secs(30);
/// or after this long in all.
const DISCARD_TIME: Duration = Duration::from_secs(600);

/// Why a request got no reply from its upstream.
pub enum Stop {
    Denied(Denial),
    Failed(StatusCode, String),
    RefusedStream,
}

/// Marks a reply that is not sent: the client's stream is refused as ours was, so it knows that a retry is safe.
#[derive(Clone)]
pub(super) struct RefusedStream;

impl From<Denial> for Stop {
    fn from(denial: Denial) -> Self {
        Self::Denied(denial)
    }
}

impl From<UpstreamError> for Stop {
    fn from(error: UpstreamError) -> Self {
        match error {
            UpstreamError::Denied(denial) => Self::Denied(denial),
            UpstreamError::Http(error) if upstream::is_refused_stream(&error) => Self::RefusedStream,
            UpstreamError::Timeout => Self::Failed(StatusCode::GATEWAY_TIMEOUT, error.failure().unwrap_or_default()),
            _ => Self::Failed(StatusCode::BAD_GATEWAY, error.failure().unwrap_or_default()),
        }
    }
}

impl Stop {
    pub(super) fn of(fault: impl Into<Fault>, audited: &Audited) -> Self {
        let cut_short = || Self::Failed(StatusCode::BAD_REQUEST, "the request's body was cut short".into());
        fault.into().into_denial(audited).map_or_else(cut_short, Self::Denied)
    }

    pub fn into_response(self, audited: &mut Audited) -> Response<Body> {
        match self {
            Self::Denied(denial) => denied(denial),
            Self::RefusedStream => {
                audited.timing.error = Some("the upstream refused the stream".into());
                let mut response = Response::new(Bytes::new().into());
                response.extensions_mut().insert(RefusedStream);
                response
            }
            Self::Failed(status, reason) => {
                let message = format!("Outrider could not complete the request: {reason}");
                let body = serde_json::json!({"error": {"type": "outrider_upstream_error", "message": message}});
                let mut response = Response::new(Bytes::from(body.to_string()).into());
                *response.status_mut() = status;
                response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
                response.headers_mut().extend(audited.id().to_string().parse().map(|id| (DECISION_HEADER, id)));
                if may_warn() {
                    tracing::warn!(decision = %audited.id(), "{reason}");
                }
                audited.status = Some(status);
                audited.timing.error = Some(reason);
                response
            }
        }
    }
}

fn denied(denial: Denial) -> Response<Body> {
    denial.response.map(Body::from)
}

/// A request's body until somebody takes it. Dropped, it is read to its end in the background.
struct Unread {
    body: Option<Incoming>,
    /// The client sends nothing until it hears 100 Continue, which it does when the body is first read.
    waiting: bool,
}

impl Drop for Unread {
    fn drop(&mut self) {
        if let Some(body) = self.body.take().filter(|body| !self.waiting && !body.is_end_stream()) {
            tokio::spawn(discard(body));
        }
    }
}

pub(super) async fn discard(mut body: Incoming) {
    let to_end = async move { while let Ok(Some(Ok(_))) = timeout(DISCARD_PAUSE, body.frame()).await {} };
    // A client that is still sending by then loses its connection.
    let _ = timeout(DISCARD_TIME, to_end).await;
}

pub(super) async fn answer(connection: &Connection, request: Request<Incoming>) -> Response<Body> {
    connection.client.note_use();
    let (mut head, body) = request.into_parts();
    let mut unread = Unread { body: Some(body), waiting: head.headers.contains_key(EXPECT) };
    if let Some(denial) = connection.info.refusal.lock().take() {
        return denied(denial);
    }
    if head.method == Method::CONNECT {
        return Box::pin(connection.tunnel(&head)).await.map_or_else(denied, |original_dst| {
            *connection.handover.lock() = Some(Handover::Tunnel(original_dst));
            Response::new(Bytes::new().into())
        });
    }
    let (pool_key, mut audited, inspect) = match connection.route(&mut head).await {
        Ok(Admitted::Inspect(pool_key)) => {
            let audited = Audited::on(&connection.client, pool_key.route.destination.clone());
            (pool_key, audited, true)
        }
        Ok(Admitted::HostOnly(pool_key, audited)) => (pool_key, *audited, false),
        Err(denial) => return denied(denial),
    };
    let mut veto = None;
    match forward(connection, &pool_key, &mut audited, head, &mut unread, inspect, &mut veto).await {
        Ok(response) if response.status() == StatusCode::SWITCHING_PROTOCOLS => {
            match Box::pin(Upgrade::accept(&mut audited, response, inspect)).await {
                Ok((response, upgrade)) => {
                    if let Err(denial) = Box::pin(audited.record_last()).await {
                        return denied(denial);
                    }
                    *connection.handover.lock() = Some(Handover::Upgrade(upgrade));
                    response
                }
                Err(stop) => stop.into_response(&mut audited),
            }
        }
        // A server may well answer a body that was broken off, but the client is owed our reason.
        Ok(_) if let Some(denial) = veto.as_ref().and_then(|veto| veto.explain(&audited)) => denied(denial),
        Ok(response) => reply::deliver(audited, response, inspect, veto).await,
        Err(stop) => {
            let vetoed = veto.and_then(|veto| veto.explain(&audited));
            vetoed.map_or(stop, Stop::Denied).into_response(&mut audited)
        }
    }
}

async fn forward(
    connection: &Connection,
    pool_key: &Arc<PoolKey>,
    audited: &mut Audited,
    mut head: request::Parts,
    unread: &mut Unread,
    inspect: bool,
    veto: &mut Option<Veto>,
) -> Result<Response<upstream::UpstreamBody>, Stop> {
    audited.check_memory_pressure()?;
    if connection.info.http2 {
        audited.count_stream()?;
    }
    let upgrade = headers::strip(&mut head.headers).map_err(|_| {
        audited.malformed(
            StatusCode::NOT_IMPLEMENTED,
            "transfer-encoding",
            "the only transfer coding carried is chunked",
        )
    })?;
    // Any other protocol could not be scanned. A server that is not asked to upgrade answers as usual.
    let upgrade = upgrade.filter(|protocol| !inspect || protocol.as_bytes().eq_ignore_ascii_case(b"websocket"));
    let upgrading = upgrade.is_some();
    if let Some(protocol) = upgrade {
        headers::set_upgrade(&mut head.headers, protocol);
    }

    let body = if inspect {
        judge_head(audited, &mut head, upgrading).await?;
        match Framing::of(&head.headers).filter(|_| !audited.is_push() && !audited.holds_message(&head)) {
            Some(framing) => {
                let scan = audited.request_stream(&mut head)?;
                let framing = framing.map_err(|error| Stop::of(Fault::Coding(error), audited))?;
                let (body, objections) = framing.outbound(audited, unread.body.take(), scan);
                *veto = Some(objections);
                body
            }
            None => judge_body(audited, &mut head, unread, veto).await?,
        }
    } else {
        audited.note_unscanned(Unscanned::HostOnly);
        stream::unscanned(unread.body.take())
    };

    let sent = Instant::now();
    let interim = (head.version == Version::HTTP_11).then_some(&connection.interim);
    let reply = {
        let mut reply = std::pin::pin!(upstream::send(audited, pool_key, head, body, interim));
        std::future::poll_fn(|cx| {
            let reply = reply.as_mut().poll(cx);
            connection.interim.pass_on(inspect.then_some(audited))?;
            reply
        })
        .await
    };
    audited.timing.upstream = Some(sent..Instant::now());
    let Reply { response, peer } = reply?;
    connection.client.dialled(&pool_key.route.destination, peer);
    if response.status() == StatusCode::SWITCHING_PROTOCOLS && !upgrading {
        return Err(Stop::Failed(StatusCode::BAD_GATEWAY, "the upstream switched protocols unasked".into()));
    }
    Ok(response)
}

fn head_too_large(audited: &Audited, what: &str) -> Denial {
    let (status, limit) = (StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, audited.proxy.limits.max_header_bytes);
    audited.past_limit(status, what, "--max-header-bytes", limit)
}

/// The denial of a request that hyper would not parse. It doesn't say which of its limits was passed.
pub(super) fn unparsed(audited: &Audited, error: &hyper::Error) -> Denial {
    if error.is_parse_too_large() {
        head_too_large(audited, "there are over 100 headers, or the size of the URL and headers")
    } else {
        audited.malformed(StatusCode::BAD_REQUEST, "malformed-http", &error.to_string())
    }
}

async fn judge_head(audited: &mut Audited, head: &mut request::Parts, websocket: bool) -> Result<(), Denial> {
    audited.proxy.runtime.audit_gate(audited)?;
    let url = head.uri.path_and_query().map_or(0, |path| path.as_str().len());
    let size = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>();
    if url + size > audited.proxy.limits.max_header_bytes {
        return Err(head_too_large(audited, "the size of the URL and headers"));
    }
    if !is_signed(head) {
        coding::narrow(&mut head.headers, ACCEPT_ENCODING);
    }
    if Framing::of(&head.headers).is_some() {
        coding::narrow(&mut head.headers, HeaderName::from_static("grpc-accept-encoding"));
    }
    if websocket {
        // With no offer of compression, messages travel plain and can be scanned.
        head.headers.remove(SEC_WEBSOCKET_EXTENSIONS);
    }
    let start = Instant::now();
    let verdict = audited.request_head(head).await;
    audited.inspected_since(start);
    verdict
}

/// Holds the body and judges it whole, if it fits.
async fn judge_body(
    audited: &mut Audited,
    head: &mut request::Parts,
    unread: &mut Unread,
    veto: &mut Option<Veto>,
) -> Result<Body, Stop> {
    let (proxy, limit) = (audited.proxy, audited.proxy.limits.max_body_bytes);
    let stopped = |error| Stop::of(error, audited);
    let decoder = Decoder::for_body(&head.headers).map_err(|error| stopped(error.into()))?;
    let mut lease = proxy.bodies.lease();
    // A push that git has not compressed may be large, and is never held.
    let mut buffered = Buffered { whole: decoder.is_some() || !audited.is_push(), ..Default::default() };
    if let Some(body) = unread.body.as_mut().filter(|_| buffered.whole) {
        unread.waiting &= body.size_hint().lower() > limit as u64;
        let patience = Patience::Pause(seconds(proxy.limits.stall_seconds));
        buffered = buffer::read(body, limit, &mut lease, patience).await.map_err(stopped)?;
    }
    unread.body.take_if(|_| buffered.whole);
    let plain = match decoder {
        _ if !buffered.whole => None,
        Some(decoder) => {
            Box::pin(buffer::expand(decoder, buffered.data.clone(), limit, &mut lease)).await.map_err(stopped)?
        }
        None => Some(buffered.data.clone()),
    };
    let Some(plain) = plain else {
        let inspector = match audited.push() {
            Some(push) => Inspector::Push(push.into()),
            None if audited.is_call(head) => return Err(audited.too_large("the size of a call").into()),
            None => Inspector::Upload(audited.upload(head, limit)?.into(), Bytes::new()),
        };
        let (body, objections) =
            Box::pin(upload::carry(audited, head, (buffered, unread.body.take(), lease), inspector)).await?;
        *veto = Some(objections);
        return Ok(body);
    };
    let _turn = lease.await_turn(|| proxy.runtime.engine().likely_work(&plain)).await;

    audited.adopt(proxy.runtime.engine());
    let start = Instant::now();
    if let Some(trailers) = &mut buffered.trailers {
        audited.request_trailers(trailers)?;
    }
    let judged = audited.compressed_request_body(head, buffered.data, plain).await;
    audited.inspected_since(start);
    Ok(Body::Whole { data: lease.attach(judged?), trailers: buffered.trailers })
}

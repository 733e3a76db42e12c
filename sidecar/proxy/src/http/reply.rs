//! One reply, from the upstream to the agent: buffered and judged whole where it can be, and streamed where not.

use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{Response, StatusCode, Version, response};
use http_body::Body as _;
use outrider_budget::Lease;
use outrider_inspect::{BodyMode, Unscanned};

use super::buffer::{self, BufferError, Buffered, Patience};
use super::coding::Decoder;
use super::grpc::Framing;
use super::request::Stop;
use super::stream::{self, Scan};
use super::veto::Veto;
use super::{Body, headers};
use crate::audited::Audited;
use crate::upstream::UpstreamBody;

/// How long a reply is held that may never end, such as a followed log or a watch,
const HOLD_OPEN_ENDED: Duration = Duration::from_secs(2);
/// and one with a length. That is below the shortest read timeout of a common client, httpx's 5 s.
const HOLD_SIZED: Duration = Duration::from_secs(4);

/// How the body goes on.
enum Plan {
    Whole(Body),
    Pass,
    /// With what was read before it proved too large to buffer.
    Scan(Box<Scan>, Buffered),
    Messages(Framing),
}

pub async fn deliver(
    mut audited: Audited,
    response: Response<UpstreamBody>,
    inspect: bool,
    veto: Option<Veto>,
) -> Response<Body> {
    let (mut head, mut body) = response.into_parts();
    let mut plan = plan(&mut audited, &mut head, &mut body, inspect).await;
    // What was found in the head of a reply that streams is recorded before the head goes on.
    if matches!(plan, Ok(Plan::Pass | Plan::Scan(..) | Plan::Messages(_)))
        && let Err(denial) = audited.record_news().await
    {
        plan = Err(denial.into());
    }
    let body = match plan {
        Ok(Plan::Whole(body)) => match audited.record_last().await {
            Ok(()) => body,
            Err(denial) => return denial.response.map(Body::from),
        },
        Ok(Plan::Pass) => stream::pass(audited, body, inspect, veto),
        Ok(Plan::Scan(scan, buffered)) => scan.run(audited, buffered, body),
        Ok(Plan::Messages(framing)) => framing.inbound(audited, body, veto),
        Err(stop) => return stop.into_response(&mut audited),
    };
    Response::from_parts(head, body)
}

fn unreadable(audited: &Audited, rule: &str, reason: impl std::fmt::Display) -> Stop {
    audited.malformed(StatusCode::BAD_GATEWAY, rule, &format!("the reply cannot be scanned: {reason}")).into()
}

async fn plan(
    audited: &mut Audited,
    head: &mut response::Parts,
    body: &mut UpstreamBody,
    inspect: bool,
) -> Result<Plan, Stop> {
    headers::strip(&mut head.headers)
        .map_err(|_| unreadable(audited, "transfer-encoding", "its transfer coding is not chunked"))?;
    // The client's connection has a version and a framing of its own.
    head.version = Version::HTTP_11;
    head.headers.remove(TRANSFER_ENCODING);

    let start = Instant::now();
    let mode = if inspect { audited.response_head(head)? } else { BodyMode::Pass };
    audited.inspected_since(start);
    if body.is_end_stream() {
        return Ok(Plan::Whole(Bytes::new().into()));
    }
    if let Some(framing) = Framing::of(&head.headers).filter(|_| mode == BodyMode::Watch) {
        // A finding ends the call early, and properly.
        head.headers.remove(CONTENT_LENGTH);
        return Ok(Plan::Messages(framing.map_err(|error| unreadable(audited, "grpc-encoding", error))?));
    }
    let decoder = |audited: &Audited, head: &response::Parts| {
        Decoder::for_body(&head.headers).map_err(|error| unreadable(audited, "content-encoding", error))
    };

    let (mut buffered, mut lease) = (Buffered::default(), audited.proxy.bodies.lease());
    match mode {
        BodyMode::Pass => return Ok(Plan::Pass),
        BodyMode::Watch => {
            let mut decoder = decoder(audited, head)?;
            // A slice of a compressed file cannot be decompressed.
            if decoder.take_if(|_| head.status == StatusCode::PARTIAL_CONTENT).is_some() {
                audited.note_unscanned(Unscanned::OpaqueFormat);
            }
            return Ok(Plan::Scan(Scan::watching(audited, decoder, lease), buffered));
        }
        BodyMode::Whole => {
            let decoder = decoder(audited, head)?;
            if let Some(data) = judge_whole(audited, head, body, decoder, &mut buffered, &mut lease).await? {
                return Ok(Plan::Whole(Body::Whole { data: lease.attach(data), trailers: buffered.trailers }));
            }
        }
        BodyMode::Stream => {}
    }
    let decoder = decoder(audited, head)?;
    headers::set_plain(&mut head.headers, None);
    Ok(Plan::Scan(Scan::rewriting(audited, decoder, lease), buffered))
}

/// Reads into `buffered`, and gives the bytes to send. `None` if the reply is too large or too slow to hold.
async fn judge_whole(
    audited: &mut Audited,
    head: &mut response::Parts,
    body: &mut UpstreamBody,
    decoder: Option<Decoder>,
    buffered: &mut Buffered,
    lease: &mut Lease,
) -> Result<Option<Bytes>, Stop> {
    let stopped = |error| match error {
        BufferError::Memory(exhausted) => audited.out_of_memory(exhausted).into(),
        BufferError::Coding(error) => unreadable(audited, "content-encoding", error),
        BufferError::Stalled | BufferError::Broken(_) => {
            Stop::Failed(StatusCode::BAD_GATEWAY, "the upstream's reply was cut short".into())
        }
    };
    let limit = audited.proxy.limits.max_held_reply_bytes;
    let patience = match body.size_hint().exact() {
        _ if audited.reply_is_one_message() => Patience::Endless,
        Some(_) => Patience::InAll(HOLD_SIZED),
        None => Patience::InAll(HOLD_OPEN_ENDED),
    };
    *buffered = buffer::read(body, limit, lease, patience).await.map_err(stopped)?;
    let encoded = decoder.is_some();
    let plain = match decoder {
        _ if !buffered.whole => None,
        Some(decoder) => {
            Box::pin(buffer::expand(decoder, buffered.data.clone(), limit, lease)).await.map_err(stopped)?
        }
        None => Some(buffered.data.clone()),
    };
    let Some(plain) = plain else { return Ok(None) };
    let _turn = lease.await_turn(|| audited.proxy.runtime.engine().likely_work(&plain)).await;

    let start = Instant::now();
    if let Some(upstream) = &mut audited.timing.upstream {
        upstream.end = start;
    }
    if let Some(trailers) = &mut buffered.trailers {
        audited.response_trailers(trailers)?;
    }
    let judged = audited.response_body(head, plain.clone()).await;
    audited.inspected_since(start);
    let judged = judged?;
    if !buffer::untouched(&plain, &judged) {
        if encoded {
            headers::set_plain(&mut head.headers, Some(judged.len()));
        }
        buffered.data = judged;
    }
    Ok(Some(std::mem::take(&mut buffered.data)))
}

//! gRPC, gRPC-Web and Connect streams. Their bodies may never end, so each message is held, decompressed and scanned
//! by itself, and then sent on as it came.

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use http_body::Frame;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use outrider_inspect::{BodyStream, DECISION_HEADER, Denial};

use super::body::{Body, Broken, Outlet};
use super::buffer::{self, BufferError};
use super::coding::{Coding, CodingError, Decoder};
use super::stream::SLICE;
use super::veto::{Fault, Veto};
use crate::audited::Audited;
use crate::proxy::Proxy;
use crate::trail::{Trail, Unrecorded};
use crate::upstream::UpstreamBody;

/// A byte of flags and four of length.
const PREFIX: usize = 5;
const COMPRESSED: u8 = 0x01;
/// Compressed, Connect's end of stream, and gRPC-Web's trailers.
const KNOWN_FLAGS: u8 = 0x83;

/// A body made of length-prefixed messages, and how those may be compressed.
#[derive(Clone, Copy)]
pub struct Framing(Option<Coding>);

impl Framing {
    /// `None` for any other kind of body.
    pub fn of(headers: &HeaderMap) -> Option<Result<Self, CodingError>> {
        let kind = headers.get(CONTENT_TYPE)?.as_bytes();
        let is =
            |prefix: &str| kind.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()));
        let framed = is("application/grpc") && !is("application/grpc-web-text") || is("application/connect+");
        (framed && !headers.contains_key(CONTENT_ENCODING)).then(|| {
            let coding = headers.get("grpc-encoding").or(headers.get("connect-content-encoding"));
            Ok(Self(coding.map(|name| Coding::parse(name.as_bytes())).transpose()?.flatten()))
        })
    }

    pub fn outbound(self, audited: &Audited, body: Option<Incoming>, mut scan: BodyStream) -> (Body, Veto) {
        let veto = Veto::default();
        let (proxy, trail, objections) = (audited.proxy, audited.trail.clone(), veto.clone());
        let Some(body) = body else { return (Bytes::new().into(), veto) };
        let body = Body::produce(async move |mut outlet| {
            // A gRPC request has no trailers.
            self.pump(proxy, body, &mut scan, &mut outlet, &trail).await.map(drop).map_err(|fault| {
                objections.raise(fault);
                Broken
            })
        });
        (body, veto)
    }

    pub fn inbound(self, mut audited: Audited, body: UpstreamBody, veto: Option<Veto>) -> Body {
        let mut scan = audited.response_stream();
        Body::produce(async move |mut outlet| {
            let fault = match self.pump(audited.proxy, body, &mut scan, &mut outlet, &audited.trail).await {
                Ok(None) => return Ok(()),
                Ok(Some(mut trailers)) => match audited.response_trailers(&mut trailers) {
                    Ok(()) => {
                        outlet.frame(Frame::trailers(trailers)).await;
                        return Ok(());
                    }
                    Err(denial) => Fault::Denied(denial),
                },
                Err(fault) => fault,
            };
            match fault.into_denial(&audited) {
                Some(denial) => end_with(&denial, &mut outlet).await,
                None => broke(&mut audited, veto, &mut outlet).await,
            }
        })
    }

    /// Gives the trailers.
    async fn pump(
        self,
        proxy: &'static Proxy,
        mut body: impl http_body::Body<Data = Bytes, Error = hyper::Error> + Unpin,
        scan: &mut BodyStream,
        outlet: &mut Outlet,
        trail: &Trail,
    ) -> Result<Option<HeaderMap>, Fault> {
        let limit = proxy.limits.max_body_bytes;
        let (mut message, mut lease, mut trailers) = (Vec::new(), proxy.bodies.lease(), None);
        while let Some(frame) = body.frame().await {
            let mut data = match frame.map_err(|_| Fault::Broken)?.into_data() {
                Ok(data) => data,
                Err(frame) => {
                    trailers = frame.into_trailers().ok();
                    break;
                }
            };
            while !data.is_empty() {
                let wanted = size(&message, limit)?.unwrap_or(PREFIX) - message.len();
                let piece = data.split_to(wanted.min(data.len()));
                lease.grow(piece.len()).await.map_err(Fault::Memory)?;
                message.extend_from_slice(&piece);
                if size(&message, limit)? != Some(message.len()) {
                    continue;
                }
                let whole = Bytes::from(std::mem::take(&mut message));
                let mut text = whole.slice(PREFIX..);
                if whole[0] & COMPRESSED != 0 {
                    // The compressed form can hold bytes that a decoder skips, and it is what gets sent.
                    judge(scan, text.clone()).await?;
                    let decoder = Decoder::new(self.0.ok_or(Fault::MessageMalformed)?);
                    text = match buffer::expand(decoder, text, limit, &mut lease).await {
                        Ok(text) => text.ok_or(Fault::MessageTooLarge)?,
                        Err(BufferError::Memory(exhausted)) => return Err(Fault::Memory(exhausted)),
                        Err(_) => return Err(Fault::MessageMalformed),
                    };
                }
                scan.adopt(&proxy.runtime.engine());
                judge(scan, text).await?;
                trail.record_news().await.map_err(|Unrecorded| Fault::Unrecorded)?;
                outlet.data(std::mem::replace(&mut lease, proxy.bodies.lease()).attach(whole)).await;
            }
        }
        if !message.is_empty() {
            return Err(Fault::MessageMalformed);
        }
        scan.end().await.map_err(|cut| Fault::Denied(cut.denial))?;
        Ok(trailers)
    }
}

async fn judge(scan: &mut BodyStream, mut text: Bytes) -> Result<(), Fault> {
    loop {
        scan.push(text.split_to(SLICE.min(text.len()))).await.map_err(|cut| Fault::Denied(cut.denial))?;
        if text.is_empty() {
            return Ok(());
        }
    }
}

/// The size of the message that starts so, prefix included, once that is known.
fn size(start: &[u8], limit: usize) -> Result<Option<usize>, Fault> {
    let Some([flags, length @ ..]) = start.first_chunk::<PREFIX>() else { return Ok(None) };
    match u32::from_be_bytes(*length) as usize {
        _ if flags & !KNOWN_FLAGS != 0 => Err(Fault::MessageMalformed),
        length if length > limit => Err(Fault::MessageTooLarge),
        length => Ok(Some(PREFIX + length)),
    }
}

/// Ends a reply whose upstream side broke, with the reason if it was we who broke it.
pub async fn broke(audited: &mut Audited, veto: Option<Veto>, outlet: &mut Outlet) -> Result<(), Broken> {
    if let Some(denial) = veto.and_then(|veto| veto.explain(audited)) {
        return end_with(&denial, outlet).await;
    }
    audited.note_cut_short();
    Err(outlet.abort().await)
}

/// Ends a reply that has begun with the denial's status. Clients of all three protocols treat a stream that ends
/// without its own good status as failed.
async fn end_with(denial: &Denial, outlet: &mut Outlet) -> Result<(), Broken> {
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", HeaderValue::from_static("7"));
    for (name, value) in denial.response.headers() {
        if name.as_str().starts_with("grpc-") || name == DECISION_HEADER {
            trailers.insert(name, value.clone());
        }
    }
    outlet.frame(Frame::trailers(trailers)).await;
    Ok(())
}

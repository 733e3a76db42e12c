//! A connection after `101 Switching Protocols`. A WebSocket's messages are put together from their fragments, judged
//! whole, and sent on as one frame each.

mod frame;

use std::io::Cursor;

use bytes::Bytes;
use frame::{FrameError, Opcode};
use http::header::{SEC_WEBSOCKET_EXTENSIONS, UPGRADE};
use http::{Response, StatusCode};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use outrider_budget::Lease;
use outrider_inspect::{Denial, MessageKind, Session};
use outrider_runtime::Timing;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::Mutex;

use crate::audited::Audited;
use crate::http::{Body, LINGER, Stop};
use crate::net::Stream;
use crate::proxy::Proxy;
use crate::upstream::{UpstreamBody, UpstreamError};

const PROTOCOL_ERROR: u16 = 1002;
const POLICY_VIOLATION: u16 = 1008;
const TOO_LARGE: u16 = 1009;
const TRY_LATER: u16 = 1013;
/// What a close frame has room for.
const MAX_REASON: usize = 123;
/// Memory is taken as a frame arrives, not on the word of its header.
const READ_STEP: usize = 64 * 1024;

/// The upstream's side of an upgraded connection, waiting for the client's.
pub struct Upgrade {
    upstream: TokioIo<Upgraded>,
    /// `None` under `HostOnly`.
    scanner: Option<FrameScanner>,
}

struct FrameScanner {
    proxy: &'static Proxy,
    messages: Session,
    /// Control frames come between messages, and must not disturb what that session holds back.
    control: Session,
}

impl Upgrade {
    /// Gives the reply for the client, and what to do once that has been sent.
    pub async fn accept(
        audited: &mut Audited,
        mut response: Response<UpstreamBody>,
        inspect: bool,
    ) -> Result<(Response<Body>, Box<Self>), Stop> {
        let upstream = hyper::upgrade::on(&mut response).await.map_err(UpstreamError::from)?;
        let (mut head, _) = response.into_parts();
        let mut scanner = None;
        if inspect {
            let websocket =
                head.headers.get(UPGRADE).is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(b"websocket"));
            if !websocket || head.headers.contains_key(SEC_WEBSOCKET_EXTENSIONS) {
                let reason = "the upstream chose a protocol or an extension that was not offered";
                return Err(audited.malformed(StatusCode::BAD_GATEWAY, "websocket", reason).into());
            }
            audited.response_head(&mut head)?;
            scanner = Some(FrameScanner {
                proxy: audited.proxy,
                messages: audited.websocket(),
                control: audited.websocket(),
            });
        }
        Ok((
            Response::from_parts(head, Bytes::new().into()),
            Box::new(Self { upstream: TokioIo::new(upstream), scanner }),
        ))
    }

    /// `early` is what the client sent before it had the reply.
    pub async fn relay(self: Box<Self>, client: Stream, early: Bytes) {
        let (from_client, to_client) = tokio::io::split(client);
        let from_client = Cursor::new(early).chain(from_client);
        let Some(scanner) = self.scanner else {
            return crate::connection::splice(tokio::io::join(from_client, to_client), self.upstream).await;
        };
        let (from_upstream, to_upstream) = tokio::io::split(self.upstream);
        let (client, upstream) = (Peer::new(to_client, false), Peer::new(to_upstream, true));
        let (mut from_client, mut from_upstream) = (BufReader::new(from_client), BufReader::new(from_upstream));
        let ended = tokio::try_join!(
            scanner.pump(&mut from_client, &client, &upstream),
            scanner.pump(&mut from_upstream, &upstream, &client)
        );
        if let Err(End::Closed(status, denial)) = ended {
            let goodbye = async {
                let reason = format!("Outrider {}: {}", denial.id, denial.message);
                let payload =
                    [&status.to_be_bytes(), &reason.as_bytes()[..reason.floor_char_boundary(MAX_REASON)]].concat();
                let _ = tokio::join!(client.close(&payload), upstream.close(&payload[..2]));
                // Closing with data unread would reset the connection, and lose the reason.
                tokio::io::copy(&mut from_client, &mut tokio::io::sink()).await
            };
            let _ = tokio::time::timeout(LINGER, goodbye).await;
        }
    }
}

enum End {
    Lost,
    Closed(u16, Denial),
}

impl From<std::io::Error> for End {
    fn from(_: std::io::Error) -> Self {
        Self::Lost
    }
}

/// The writing half of one side. Both directions write to it, since a denial goes back to the sender.
struct Peer {
    /// `None` while a frame is being written, and for good if that was abandoned half-way.
    writer: Mutex<Option<Box<dyn AsyncWrite + Send + Unpin>>>,
    is_server: bool,
}

impl Peer {
    fn new(writer: impl AsyncWrite + Send + Unpin + 'static, is_server: bool) -> Self {
        Self { writer: Mutex::new(Some(Box::new(writer))), is_server }
    }

    async fn send(&self, opcode: Opcode, payload: &[u8]) -> Result<(), End> {
        let mut slot = self.writer.lock().await;
        let mut writer = slot.take().ok_or(End::Lost)?;
        frame::write(&mut writer, opcode, payload, self.is_server.then(crate::random)).await?;
        *slot = Some(writer);
        Ok(())
    }

    async fn shutdown(&self) -> Result<(), End> {
        Ok(self.writer.lock().await.as_mut().ok_or(End::Lost)?.shutdown().await?)
    }

    async fn close(&self, payload: &[u8]) -> Result<(), End> {
        self.send(Opcode::Close, payload).await?;
        self.shutdown().await
    }
}

impl FrameScanner {
    /// A refusal that is no guard's, with a record of its own.
    fn refuse(&self, status: u16, denial: impl FnOnce(&Audited) -> Denial) -> End {
        End::Closed(status, denial(&Audited::new(self.proxy, self.messages.destination().clone())))
    }

    fn malformed(&self, reason: &str) -> End {
        self.refuse(PROTOCOL_ERROR, |audited| audited.malformed(StatusCode::BAD_REQUEST, "websocket", reason))
    }

    async fn pump(&self, reader: &mut (impl AsyncRead + Unpin), sender: &Peer, receiver: &Peer) -> Result<(), End> {
        let mut begun: Option<(Opcode, Vec<u8>)> = None;
        // One lease for all that this direction holds, since a second could wait for the first.
        let mut lease = self.proxy.bodies.lease();
        let exhausted = |exhausted| self.refuse(TRY_LATER, |audited| audited.out_of_memory(exhausted));
        loop {
            let buffered = if sender.is_server { self.messages.held() } else { 0 };
            lease.resize(buffered + begun.as_ref().map_or(0, |(_, start)| start.len())).await.map_err(exhausted)?;
            let header = match frame::read_header(reader).await {
                Ok(header) => header,
                Err(FrameError::Malformed(reason)) => return Err(self.malformed(reason)),
                Err(FrameError::Io(_)) => return receiver.shutdown().await,
            };
            let (opcode, mut payload) = match header.opcode {
                Opcode::Continuation => begun.take(),
                opcode if opcode.is_control() || begun.is_none() => Some((opcode, Vec::new())),
                _ => None,
            }
            .ok_or_else(|| self.malformed("WebSocket fragments are out of order"))?;

            let start = payload.len();
            let end = usize::try_from(header.length).unwrap_or(usize::MAX).saturating_add(start);
            if end > self.proxy.limits.max_body_bytes {
                return Err(self.refuse(TOO_LARGE, |audited| audited.too_large("a message")));
            }
            // All at once, since frames that each held a part would leave the first no room to be judged.
            lease.grow(end - start).await.map_err(exhausted)?;
            while payload.len() < end {
                let (filled, step) = (payload.len(), READ_STEP.min(end - payload.len()));
                if filled > start {
                    lease.fill(step).await.map_err(exhausted)?;
                }
                payload.resize(filled + step, 0);
                reader.read_exact(&mut payload[filled..]).await?;
            }
            if let Some(mask) = header.mask {
                frame::apply_mask(&mut payload[start..], mask);
            }
            if header.last {
                self.message(opcode, payload.into(), &mut lease, sender, receiver).await?;
            } else {
                begun = Some((opcode, payload));
            }
        }
    }

    async fn message(
        &self,
        opcode: Opcode,
        payload: Bytes,
        lease: &mut Lease,
        sender: &Peer,
        receiver: &Peer,
    ) -> Result<(), End> {
        if opcode.is_control() && payload.len() <= 2 {
            return receiver.send(opcode, &payload).await;
        }
        let runtime = &self.proxy.runtime;
        if !runtime.may_pass() {
            let audited = Audited::new(self.proxy, self.messages.destination().clone());
            runtime.audit_gate(&audited).map_err(|denial| End::Closed(TRY_LATER, denial))?;
        }
        let session = if opcode.is_control() { &self.control } else { &self.messages };
        let kind = if opcode == Opcode::Text { MessageKind::Text } else { MessageKind::Binary };
        let turn = lease.await_turn(|| runtime.engine().likely_work(&payload)).await;
        let (engine, mut timing) = (runtime.engine(), Timing::start());
        let besides = lease.size() - payload.len();
        let judged = if receiver.is_server {
            engine.outbound_message(session, payload, kind).await
        } else {
            engine.inbound_message(session, payload, kind).await
        };
        drop(turn);
        timing.inspecting = Some(timing.started.elapsed());
        runtime.record(&judged.report, &timing);
        if judged.report.is_notable() && !runtime.flush_records().await {
            return Err(self.refuse(TRY_LATER, Audited::unrecorded));
        }
        lease.settle(besides + judged.forward.iter().map(Bytes::len).sum::<usize>());
        for message in &judged.forward {
            receiver.send(opcode, message).await?;
        }
        if let Some(reply) = judged.reply.filter(|_| !opcode.is_control()) {
            sender.send(opcode, &reply).await?;
        }
        judged.close.map_or(Ok(()), |denial| Err(End::Closed(POLICY_VIOLATION, denial)))
    }
}

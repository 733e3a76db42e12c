//! HTTP/1.1 and HTTP/2 from the agent: serving a connection, and carrying each request through inspection.

mod body;
mod buffer;
mod client_io;
mod coding;
mod grpc;
mod headers;
mod interim;
mod reply;
mod request;
mod route;
mod stream;
mod target;
mod upload;
mod veto;

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

pub use body::Body;
use client_io::ClientIo;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
pub use interim::Interim;
use outrider_inspect::{DECISION_HEADER, Denial, Destination};
use parking_lot::Mutex;
pub use request::Stop;
use tokio::io::AsyncWriteExt;

use crate::audited::Audited;
use crate::connection::{Client, OriginalDst};
use crate::net::{Socket, Stream};
use crate::websocket::Upgrade;

/// Small, since the client is on the same machine, and a request that waits for memory holds this much.
const STREAM_WINDOW: u32 = 64 * 1024;
/// How long a client that is turned away has to take its answer.
pub const LINGER: Duration = Duration::from_secs(2);

/// What is known of a connection before its first request. The default is a client of the explicit proxy.
#[derive(Default)]
pub struct ConnectionInfo {
    pub original_dst: Option<OriginalDst>,
    pub tls: bool,
    pub http2: bool,
    pub server_name: Option<String>,
    /// The connection was denied, and the first request is to be told so.
    pub refusal: Mutex<Option<Denial>>,
}

/// What a connection goes on to do when it has stopped speaking HTTP.
enum Handover {
    Tunnel(OriginalDst),
    Upgrade(Box<Upgrade>),
}

/// What the requests of one connection share.
struct Connection {
    client: Arc<Client>,
    info: ConnectionInfo,
    /// The last request's host, which is nearly always the next one's.
    last: Mutex<Option<route::Routed>>,
    handover: Mutex<Option<Handover>>,
    interim: Arc<Interim>,
    /// The client will send no more, and waits for its reply.
    is_half_closed: AtomicBool,
}

/// hyper's read buffer. It holds a whole head, so it is at least that large.
pub fn buffer_size(max_header_bytes: usize) -> usize {
    max_header_bytes.max(56 * 1024) + 8 * 1024
}

/// Serves the connection to its end, or until CONNECT makes it a tunnel.
pub async fn serve(client: &Arc<Client>, stream: Stream, info: ConnectionInfo) -> Option<(Socket, OriginalDst)> {
    let limits = &client.proxy.limits;
    let (last, handover, interim, is_half_closed) = Default::default();
    let connection = Arc::new(Connection { client: client.clone(), info, last, handover, interim, is_half_closed });
    let service = service_fn(|request| {
        let connection = connection.clone();
        Box::pin(async move {
            let response = request::answer(&connection, request).await;
            match response.extensions().get() {
                Some(request::RefusedStream) => Err(h2::Error::from(h2::Reason::REFUSED_STREAM)),
                None => Ok(response),
            }
        })
    });

    if connection.info.http2 {
        let streams = u32::try_from(limits.max_streams).unwrap_or(u32::MAX);
        let mut serving = Box::new(
            http2::Builder::new(TokioExecutor::new())
                .auto_date_header(false)
                .max_concurrent_streams(streams)
                .initial_stream_window_size(STREAM_WINDOW)
                // Room for every stream: those that wait for memory must not stop the one that has it.
                .initial_connection_window_size(STREAM_WINDOW.saturating_mul(streams).min(i32::MAX as u32))
                .max_send_buf_size(STREAM_WINDOW as usize)
                .max_header_list_size(u32::try_from(buffer_size(limits.max_header_bytes)).unwrap_or(u32::MAX))
                .serve_connection(TokioIo::new(stream), service),
        );
        tokio::select! {
            biased;
            _ = &mut serving => {}
            () = client.drained() => {
                Pin::new(&mut *serving).graceful_shutdown();
                let _ = serving.await;
            }
        }
        return None;
    }

    let mut serving = http1::Builder::new()
        .auto_date_header(false)
        .preserve_header_case(true)
        .header_read_timeout(None)
        .max_buf_size(buffer_size(limits.max_header_bytes))
        .serve_connection(TokioIo::new(ClientIo::new(stream, connection.clone())), service);
    let mut shutting_down = false;
    let outcome = std::future::poll_fn(|cx| {
        let is_last = client.is_draining() || connection.is_half_closed.load(Relaxed);
        if is_last && !std::mem::replace(&mut shutting_down, true) {
            Pin::new(&mut serving).graceful_shutdown();
        }
        serving.poll_without_shutdown(cx)
    })
    .await;

    let parts = serving.into_parts();
    let ClientIo { mut stream, escaper, withheld, .. } = parts.io.into_inner();
    let read_ahead = || [parts.read_buf, escaper.unread].concat();
    let handover = connection.handover.lock().take();
    match (outcome, handover) {
        (Ok(()), Some(Handover::Tunnel(original_dst))) => Some((stream.into_socket(&read_ahead())?, original_dst)),
        (Ok(()), Some(Handover::Upgrade(upgrade))) => {
            Box::pin(upgrade.relay(stream, read_ahead().into())).await;
            None
        }
        (Ok(()), None) => {
            stream.write_all(withheld.unwrap_or_default()).await.ok()?;
            let _ = stream.shutdown().await;
            None
        }
        (Err(error), _) if error.is_parse() => {
            let dialled = connection
                .info
                .original_dst
                .as_ref()
                .map(|original_dst| Destination::new(&original_dst.host(), original_dst.port, false));
            let denial = request::unparsed(&Audited::new(client.proxy, dialled.unwrap_or_default()), &error);
            if withheld.is_some() {
                Box::pin(deny_and_close(stream, &denial)).await;
            }
            None
        }
        (Err(_), _) => None,
    }
}

/// Sends a denial as a whole HTTP/1.1 reply, on a connection that is not served, and closes that.
pub async fn deny_and_close(mut stream: Stream, denial: &Denial) {
    let (status, body) = (denial.response.status(), denial.response.body());
    let head = format!(
        "HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: {}\r\n{DECISION_HEADER}: {}\r\n\
         connection: close\r\n\r\n",
        body.len(),
        denial.id
    );
    let said = async {
        stream.write_all(&[head.as_bytes(), body].concat()).await?;
        stream.shutdown().await?;
        // Closing with the request unread would reset the connection, and lose the answer.
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    let _ = tokio::time::timeout(LINGER, said).await;
}

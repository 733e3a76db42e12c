//! HTTP/1.1 and HTTP/2 from the agent: serving a connection, and carrying each request through inspection.

mod body;
mod coding;
mod grpc;
mod headers;
mod hold;
mod reply;
mod request;
mod route;
mod stream;
mod unparsed;

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

pub use body::Body;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use outrider_inspect::{DECISION_HEADER, Denial, Destination};
use parking_lot::Mutex;
pub use request::Stop;
use tokio::io::AsyncWriteExt;
use unparsed::Withholding;

use crate::audited::Audited;
use crate::connection::{Aim, Client};
use crate::net::{Socket, Stream};
use crate::websocket::Upgrade;

/// Small, since the client is on the same machine, and a request that waits for memory holds this much.
const STREAM_WINDOW: u32 = 64 * 1024;
/// How long a client that is turned away has to take its answer.
pub const LINGER: Duration = Duration::from_secs(2);

/// What is known of a connection before its first request. The default is a client of the explicit proxy.
#[derive(Default)]
pub struct Site {
    pub aim: Option<Aim>,
    pub tls: bool,
    pub http2: bool,
    pub server_name: Option<String>,
    /// The connection was denied, and the first request is to be told so.
    pub refusal: Mutex<Option<Denial>>,
}

/// What a connection goes on to do when it has stopped speaking HTTP.
enum Handover {
    Tunnel(Aim),
    Upgrade(Box<Upgrade>),
}

/// What the requests of one connection share.
struct Conversation {
    client: Arc<Client>,
    site: Site,
    /// The last request's host, which is nearly always the next one's.
    last: Mutex<Option<route::Routed>>,
    handover: Mutex<Option<Handover>>,
}

/// hyper's read buffer. It holds a whole head, so it is at least that large.
pub fn buffer_size(max_header_bytes: usize) -> usize {
    max_header_bytes.max(56 * 1024) + 8 * 1024
}

/// Serves the connection to its end, or until CONNECT makes it a tunnel.
pub async fn serve(client: &Arc<Client>, stream: Stream, site: Site) -> Option<(Socket, Aim)> {
    let limits = &client.proxy.limits;
    let conversation =
        Arc::new(Conversation { client: client.clone(), site, last: None.into(), handover: None.into() });
    let service = service_fn(|request| {
        let conversation = conversation.clone();
        Box::pin(async move { Ok::<_, Infallible>(request::answer(&conversation, request).await) })
    });

    if conversation.site.http2 {
        let streams = u32::try_from(limits.max_streams).unwrap_or(u32::MAX);
        let mut connection = Box::new(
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
            _ = &mut connection => {}
            () = client.drained() => {
                Pin::new(&mut *connection).graceful_shutdown();
                let _ = connection.await;
            }
        }
        return None;
    }

    let mut connection = http1::Builder::new()
        .auto_date_header(false)
        .preserve_header_case(true)
        .header_read_timeout(None)
        .max_buf_size(buffer_size(limits.max_header_bytes))
        .serve_connection(TokioIo::new(Withholding { stream, withheld: None }), service);
    let mut told = false;
    let outcome = std::future::poll_fn(|cx| {
        if client.is_draining() && !std::mem::replace(&mut told, true) {
            Pin::new(&mut connection).graceful_shutdown();
        }
        connection.poll_without_shutdown(cx)
    })
    .await;

    let parts = connection.into_parts();
    let Withholding { mut stream, withheld } = parts.io.into_inner();
    let handover = conversation.handover.lock().take();
    match (outcome, handover) {
        (Ok(()), Some(Handover::Tunnel(aim))) => Some((stream.into_socket(&parts.read_buf)?, aim)),
        (Ok(()), Some(Handover::Upgrade(upgrade))) => {
            Box::pin(upgrade.relay(stream, parts.read_buf)).await;
            None
        }
        (Ok(()), None) => {
            stream.write_all(withheld.unwrap_or_default()).await.ok()?;
            let _ = stream.shutdown().await;
            None
        }
        (Err(error), _) if error.is_parse() => {
            let aimed = conversation.site.aim.as_ref().map(|aim| Destination::new(&aim.host(), aim.port, false));
            let denial = request::unparsed(&Audited::new(client.proxy, aimed.unwrap_or_default()), &error);
            if withheld.is_some() {
                Box::pin(last_words(stream, &denial)).await;
            }
            None
        }
        (Err(_), _) => None,
    }
}

/// Sends a denial as a whole HTTP/1.1 reply, on a connection that is not served, and closes that.
pub async fn last_words(mut stream: Stream, denial: &Denial) {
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

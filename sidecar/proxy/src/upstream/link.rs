//! One HTTP connection to an upstream, and sending a request on it.
//!
//! An HTTP/1 connection has no task of its own. Whoever waits for its reply drives it, so a request crosses no
//! thread and wakes nobody.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{COOKIE, HOST, PROXY_AUTHORIZATION};
use http::uri::{PathAndQuery, Scheme};
use http::{HeaderValue, Method, Request, Response, Uri, Version, request};
use http_body::{Frame, SizeHint};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use outrider_budget::{Reservation, budget};

use super::dial::connect_http;
use super::{Peer, Route, UpstreamError};
use crate::audited::Audited;
use crate::http::{Body, Interim};
use crate::net::Stream;
use crate::proxy::Proxy;

/// The least that servers allow by convention. More requests than this get another connection, and never queue.
const STREAMS_PER_LINK: usize = 100;
/// How much of a reply an HTTP/2 server may send before the client has taken it. Each is given while all reservations
/// are within one part in so many of the memory limit. The widest is for downloads, and has the largest part, so that
/// streams of tokens leave room for it.
const WINDOWS: [(u32, usize); 3] = [(4 << 20, 4), (512 << 10, 32), (64 << 10, 12)];
/// It counts among the buffers of any stream.
const NARROWEST_WINDOW: u32 = 16 * 1024;
/// A larger body is freed as it is written, not kept in case it must be sent again. So is any body while the
/// memory budget is tight.
const MAX_REPEATABLE: usize = 1 << 20;
/// A client that gives up on a reply which has been silent this long may have met a dead connection.
const SUSPECT_SILENCE: Duration = Duration::from_secs(1);
/// For a client with no timeout, whose own pings end at the sidecar. gRPC servers allow one in five minutes.
const PING_INTERVAL: Duration = Duration::from_secs(330);

/// Requests with equal keys may share a connection.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct PoolKey {
    pub route: Route,
    /// The client speaks HTTP/2. Over TLS the upstream may still choose HTTP/1.1.
    pub http2: bool,
}

pub(super) enum Link {
    Http1(Box<Exclusive>),
    Http2(Arc<Shared>),
}

pub(super) struct Exclusive {
    sender: http1::SendRequest<Body>,
    /// `None` once it has ended.
    connection: Option<Pin<Box<dyn Future<Output = hyper::Result<()>> + Send>>>,
    peer: Peer,
    to_parent: bool,
    undelivered: Arc<AtomicBool>,
}

pub(super) struct Shared {
    sender: http2::SendRequest<Body>,
    peer: Peer,
    window: u32,
    /// A client gave up waiting on it. Its retry gets a new connection, as it would with no proxy.
    is_retired: AtomicBool,
}

/// Retires a link if it is dropped before the reply has come.
struct Awaiting<'a>(Option<&'a Shared>);

impl Drop for Awaiting<'_> {
    fn drop(&mut self) {
        self.0.inspect(|link| link.retire());
    }
}

/// The widest window that can be reserved for a new HTTP/2 request.
fn reserve_window(method: &Method, reservation: &mut Reservation) -> u32 {
    let mut offered = WINDOWS.into_iter().skip(usize::from(method != Method::GET));
    offered.find(|(size, part)| reservation.try_widen(*size as usize, *part)).map_or(NARROWEST_WINDOW, |(size, _)| size)
}

impl Shared {
    pub fn has_room(self: &Arc<Self>, window: u32) -> bool {
        self.window == window && Arc::strong_count(self) <= STREAMS_PER_LINK && self.is_open()
    }

    fn is_open(&self) -> bool {
        !self.sender.is_closed() && !self.is_retired.load(Ordering::Relaxed)
    }

    fn retire(&self) {
        self.is_retired.store(true, Ordering::Relaxed);
    }
}

impl Link {
    async fn open(audited: &Audited, pool_key: &Arc<PoolKey>, window: u32) -> Result<Self, UpstreamError> {
        let dialled = connect_http(audited, &pool_key.route, pool_key.http2).await?;
        let (peer, limit) = (dialled.peer, audited.proxy.limits.max_header_bytes);
        let is_h2c = pool_key.http2 && !pool_key.route.destination.tls;
        if is_h2c || dialled.stream.negotiated_http2() {
            let (sender, connection) = http2::Builder::new(TokioExecutor::new())
                .timer(TokioTimer::new())
                .keep_alive_interval(PING_INTERVAL)
                .initial_stream_window_size(window)
                // Room for every stream, so that one whose client is slow holds up no other.
                .initial_connection_window_size(window * STREAMS_PER_LINK as u32)
                .max_header_list_size(u32::try_from(limit).unwrap_or(u32::MAX))
                .handshake(TokioIo::new(dialled.stream))
                .await?;
            tokio::spawn(connection);
            let shared = Arc::new(Shared { sender, peer, window, is_retired: false.into() });
            audited.proxy.pool.put(pool_key, Self::Http2(shared.clone()));
            return Ok(Self::Http2(shared));
        }
        let (sender, connection) = http1::Builder::new()
            .preserve_header_case(true)
            // The client gets the header without the spaces, so it cannot read the reply in another way.
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .max_buf_size(crate::http::buffer_size(limit))
            .handshake::<TokioIo<Stream>, _>(TokioIo::new(dialled.stream))
            .await?;
        let connection = Some(Box::pin(connection.with_upgrades()) as _);
        let (to_parent, undelivered) = (dialled.to_parent, dialled.undelivered);
        Ok(Self::Http1(Box::new(Exclusive { sender, connection, peer, to_parent, undelivered })))
    }

    fn drive(&mut self, cx: &mut Context<'_>) {
        if let Self::Http1(link) = self {
            // Its error also reaches the reply or the body that waits.
            link.connection.take_if(|connection| connection.as_mut().poll(cx).is_ready());
        }
    }

    /// Notices a close that came while nobody was driving. It makes no system call unless something has arrived.
    pub fn is_open(&mut self) -> bool {
        self.drive(&mut Context::from_waker(Waker::noop()));
        match self {
            Self::Http1(link) => link.connection.is_some() && link.sender.is_ready(),
            Self::Http2(link) => link.is_open(),
        }
    }

    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Http2(link) if Arc::strong_count(link) > 1)
    }

    fn peer(&self) -> &Peer {
        match self {
            Self::Http1(link) => &link.peer,
            Self::Http2(link) => &link.peer,
        }
    }

    async fn exchange(&mut self, request: Request<Body>) -> Result<Response<Incoming>, TrySendError<Request<Body>>> {
        match self {
            Self::Http2(link) => {
                let mut awaiting = Awaiting(Some(link));
                let reply = Box::pin(link.sender.clone().try_send_request(request)).await;
                awaiting.0 = None;
                reply
            }
            Self::Http1(link) => {
                let mut reply = pin!(link.sender.try_send_request(request));
                std::future::poll_fn(|cx| {
                    self.drive(cx);
                    reply.as_mut().poll(cx)
                })
                .await
            }
        }
    }

    /// Whether the server is known not to have acted on the request that just failed.
    fn never_delivered(&self, error: &hyper::Error) -> bool {
        match self {
            Self::Http1(link) => link.undelivered.load(Ordering::Relaxed),
            Self::Http2(_) => is_refused_stream(error),
        }
    }

    /// Puts the host and the URL where this link's protocol wants them.
    fn address_request(&self, proxy: &Proxy, pool_key: &PoolKey, head: &mut request::Parts) {
        let whole_url = |head: &request::Parts, host: Option<&HeaderValue>| {
            let scheme = if pool_key.route.destination.tls { Scheme::HTTPS } else { Scheme::HTTP };
            let path = head.uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
            Uri::builder().scheme(scheme).authority(host?.as_bytes()).path_and_query(path).build().ok()
        };
        match self {
            Self::Http2(_) => {
                head.version = Version::HTTP_2;
                let host = head.headers.remove(HOST);
                head.uri = whole_url(head, host.as_ref()).unwrap_or_else(|| head.uri.clone());
            }
            Self::Http1(link) => {
                if std::mem::replace(&mut head.version, Version::HTTP_11) == Version::HTTP_2 {
                    let crumbs: Vec<_> = head.headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
                    if let (2.., Ok(joined)) = (crumbs.len(), HeaderValue::from_bytes(&crumbs.join(&b"; "[..]))) {
                        head.headers.insert(COOKIE, joined);
                    }
                }
                if let Some(parent) = proxy.dialer.parent.as_ref().filter(|_| link.to_parent) {
                    head.uri = whole_url(head, head.headers.get(HOST)).unwrap_or_else(|| head.uri.clone());
                    if let Some(login) = parent.authorization() {
                        head.headers.insert(PROXY_AUTHORIZATION, login.clone());
                    }
                }
            }
        }
    }
}

/// Whether an HTTP/2 server has said that it did not begin the request.
pub fn is_refused_stream(error: &hyper::Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<h2::Error>());
    cause.is_some_and(|cause| {
        let server_went_away = cause.is_remote() && cause.is_go_away() && cause.reason() == Some(h2::Reason::NO_ERROR);
        server_went_away || cause.reason() == Some(h2::Reason::REFUSED_STREAM)
    })
}

pub struct Reply {
    pub response: Response<UpstreamBody>,
    pub peer: Peer,
}

/// Sends a request whose URL is a path and whose `Host` is set. A reused connection that turns out to be dead is
/// replaced, if the request did not arrive or may be repeated. A refused stream is tried once more.
pub async fn send(
    audited: &Audited,
    pool_key: &Arc<PoolKey>,
    mut head: request::Parts,
    mut body: Body,
    interim: Option<&Arc<Interim>>,
) -> Result<Reply, UpstreamError> {
    let proxy = audited.proxy;
    let mut reservation = budget().reservation();
    let window = if pool_key.http2 { reserve_window(&head.method, &mut reservation) } else { 0 };
    let repeatable = if proxy.bodies.is_busy() { 0 } else { MAX_REPEATABLE };
    let mut pooled =
        std::iter::from_fn(|| proxy.pool.take(pool_key, window)).find_map(|mut link| link.is_open().then_some(link));
    let mut is_first = true;
    loop {
        let reused = pooled.is_some();
        let mut link = match pooled.take() {
            Some(link) => {
                link.peer().judge(audited)?;
                link
            }
            None => Box::pin(Link::open(audited, pool_key, window)).await?,
        };
        audited.record_before_sending().await?;
        let is_retried = std::mem::take(&mut is_first) && (reused || matches!(link, Link::Http2(_)));
        let spare = is_retried.then(|| Some((body.copy_within(repeatable)?, head.clone()))).flatten();
        link.address_request(proxy, pool_key, &mut head);
        let mut request = Request::from_parts(head, body);
        interim.inspect(|interim| interim.listen_to(&mut request));
        match link.exchange(request).await {
            Ok(response) => {
                let peer = link.peer().clone();
                let _window = matches!(link, Link::Http2(_)).then_some(reservation);
                let (link, pool_key) = (Some(link), pool_key.clone());
                let mut response =
                    response.map(|body| UpstreamBody { body, link, proxy, pool_key, silent_since: None, _window });
                response.body_mut().release_if_ended();
                return Ok(Reply { response, peer });
            }
            Err(mut error) => {
                let (unsent, error) = (error.take_message().is_some(), error.into_error());
                let closed = !error.is_parse() && !error.is_user();
                let undelivered = unsent || link.never_delivered(&error);
                let may_retry = |head: &request::Parts| undelivered || (reused && closed && head.method.is_safe());
                (body, head) = spare.filter(|(_, head)| may_retry(head)).ok_or(error)?;
            }
        }
    }
}

/// A reply's body. It drives its connection, and gives that back to the pool at the end. Dropped earlier, it closes
/// the connection, which is how a client's close reaches the upstream.
pub struct UpstreamBody {
    body: Incoming,
    link: Option<Link>,
    proxy: &'static Proxy,
    pool_key: Arc<PoolKey>,
    silent_since: Option<Instant>,
    _window: Option<Reservation>,
}

impl Drop for UpstreamBody {
    fn drop(&mut self) {
        if let (Some(Link::Http2(link)), Some(since)) = (&self.link, self.silent_since)
            && since.elapsed() >= SUSPECT_SILENCE
        {
            link.retire();
        }
    }
}

impl UpstreamBody {
    fn release_if_ended(&mut self) {
        if http_body::Body::is_end_stream(&self.body) {
            self.release();
        }
    }

    fn release(&mut self) {
        if let Some(mut link @ Link::Http1(_)) = self.link.take()
            && link.is_open()
        {
            self.proxy.pool.put(&self.pool_key, link);
        }
    }
}

impl http_body::Body for UpstreamBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let mut frame = Pin::new(&mut self.body).poll_frame(cx);
        if let (Poll::Pending, Some(link)) = (&frame, &mut self.link) {
            link.drive(cx);
            frame = Pin::new(&mut self.body).poll_frame(cx);
        }
        self.silent_since = frame.is_pending().then(|| self.silent_since.unwrap_or_else(Instant::now));
        let frame = ready!(frame);
        match frame {
            None => self.release(),
            Some(Ok(_)) => self.release_if_ended(),
            Some(Err(_)) => self.link = None,
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

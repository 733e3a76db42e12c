//! A server that speaks HTTP/1.1 and HTTP/2, with TLS or without, on one port.

use std::convert::Infallible;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use rcgen::{BasicConstraints, Certificate, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;

use super::{Io, provider, soon};

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

pub fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(io::Error::other).boxed_unsync()
}

/// Writes a body while it is being sent. Dropping it ends the body.
pub struct Feed(pub mpsc::Sender<io::Result<Frame<Bytes>>>);

impl Feed {
    pub fn new() -> (Self, Body) {
        let (sender, mut receiver) = mpsc::channel(1);
        (Self(sender), StreamBody::new(futures_util::stream::poll_fn(move |cx| receiver.poll_recv(cx))).boxed_unsync())
    }

    /// Says whether anybody still listens.
    pub async fn send(&self, bytes: impl Into<Bytes>) -> bool {
        soon(self.0.send(Ok(Frame::data(bytes.into())))).await.is_ok()
    }

    pub async fn trailers(self, trailers: HeaderMap) {
        let _ = self.0.send(Ok(Frame::trailers(trailers))).await;
    }
}

/// The private CA of all test servers.
pub fn authority() -> &'static (Certificate, Issuer<'static, KeyPair>) {
    static AUTHORITY: LazyLock<(Certificate, Issuer<'static, KeyPair>)> = LazyLock::new(|| {
        let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::default());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "Test upstreams");
        (params.self_signed(&key).unwrap(), Issuer::new(params, key))
    });
    &AUTHORITY
}

/// Its certificate is not for `other.test`.
fn acceptor(protocols: &[&str]) -> TlsAcceptor {
    let key = KeyPair::generate().unwrap();
    let params = CertificateParams::new(["api.test", "far.test", "127.0.0.1"].map(String::from)).unwrap();
    let chain = vec![params.signed_by(&key, &authority().1).unwrap().into()];
    let config = rustls::ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(key.serialize_der());
    let mut config = config.with_no_client_auth().with_single_cert(chain, key.into()).unwrap();
    config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
    Arc::new(config).into()
}

pub async fn listener() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

pub async fn accept(listener: &TcpListener) -> TcpStream {
    soon(listener.accept()).await.unwrap().0
}

pub struct Upstream {
    pub port: u16,
    connections: Arc<AtomicUsize>,
    /// The requests that `echo` has had.
    pub seen: Arc<Mutex<Vec<Request<Bytes>>>>,
}

impl Upstream {
    pub async fn new<F>(answer: impl Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Response<Body>> + Send + 'static,
    {
        Self::on(listener().await.0, &["h2", "http/1.1"], answer)
    }

    pub fn on<F>(
        listener: TcpListener,
        protocols: &[&str],
        answer: impl Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Response<Body>> + Send + 'static,
    {
        let (port, connections, tls) =
            (listener.local_addr().unwrap().port(), Arc::new(AtomicUsize::new(0)), acceptor(protocols));
        let count = connections.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                count.fetch_add(1, Ordering::SeqCst);
                let (answer, tls) = (answer.clone(), tls.clone());
                tokio::spawn(async move {
                    let mut first = [0];
                    stream.set_nodelay(true).ok()?;
                    stream.peek(&mut first).await.ok()?;
                    let stream: Io =
                        if first == [0x16] { Box::new(tls.accept(stream).await.ok()?) } else { Box::new(stream) };
                    let service = hyper::service::service_fn(move |request| {
                        let response = answer(request);
                        async move { Ok::<_, Infallible>(response.await) }
                    });
                    let mut server = auto::Builder::new(TokioExecutor::new());
                    server.http1().preserve_header_case(true);
                    server.serve_connection_with_upgrades(TokioIo::new(stream), service).await.ok()
                });
            }
        });
        Self { port, connections, seen: Arc::default() }
    }

    pub async fn echo() -> Self {
        Self::echo_on(listener().await.0, &["h2", "http/1.1"])
    }

    /// Answers with the request's body.
    pub fn echo_on(listener: TcpListener, protocols: &[&str]) -> Self {
        let seen = Arc::<Mutex<Vec<_>>>::default();
        let log = seen.clone();
        let upstream = Self::on(listener, protocols, move |request| {
            let log = log.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
                let mut response = Response::new(full(body.clone()));
                for name in ["content-type", "content-encoding"] {
                    response.headers_mut().extend(
                        head.headers.get(name).map(|value| (http::HeaderName::from_static(name), value.clone())),
                    );
                }
                log.lock().push(Request::from_parts(head, body));
                response
            }
        });
        Self { seen, ..upstream }
    }

    /// Answers with the length of the body.
    pub async fn counter() -> Self {
        Self::new(async |request: Request<Incoming>| {
            let (mut body, mut length) = (request.into_body(), 0);
            while let Some(Ok(frame)) = body.frame().await {
                length += frame.data_ref().map_or(0, Bytes::len);
            }
            reply(&[], full(length.to_string()))
        })
        .await
    }

    /// Gives the same reply to everything.
    pub async fn fixed(headers: &[(&'static str, &'static str)], body: impl Into<Bytes>) -> Self {
        let (headers, body) = (headers.to_vec(), body.into());
        Self::new(move |_| std::future::ready(reply(&headers, full(body.clone())))).await
    }

    /// Hands the test the feed of each reply.
    pub async fn fed(headers: &[(&'static str, &'static str)]) -> (Self, mpsc::UnboundedReceiver<Feed>) {
        let (headers, (sender, feeds)) = (headers.to_vec(), mpsc::unbounded_channel());
        let upstream = Self::new(move |_| {
            let (feed, body) = Feed::new();
            let _ = sender.send(feed);
            std::future::ready(reply(&headers, body))
        });
        (upstream.await, feeds)
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }
}

pub fn reply(headers: &[(&str, &str)], body: Body) -> Response<Body> {
    headers.iter().fold(Response::builder(), |reply, (name, value)| reply.header(*name, *value)).body(body).unwrap()
}

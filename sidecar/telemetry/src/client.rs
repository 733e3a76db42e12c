//! The HTTP client for the process's own calls: to the operator, a collector or a webhook.

use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::net::TcpStream;

use crate::dial::{CONNECT_TIMEOUT, dial_checked};

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("the CA is not a list of PEM certificates")]
    Roots,
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] rustls::Error),
    /// With all of its causes, since the outermost says little.
    #[error("{0}")]
    Request(String),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ClientOptions<'a> {
    /// Trust the public web's roots.
    pub public_roots: bool,
    /// More roots, as PEM text.
    pub extra_roots: &'a str,
    /// Speak HTTP/2 without negotiating it, as gRPC needs.
    pub http2_only: bool,
}

/// Says why an address may not be dialled, if it may not.
pub type AddressCheck = Arc<dyn Fn(IpAddr) -> Result<(), String> + Send + Sync>;

/// Pools its connections, and opens them with [`dial`](crate::dial). Cheap to clone.
#[derive(Clone, Debug)]
pub struct Client(hyper_util::client::legacy::Client<HttpsConnector<Dialer>, Full<Bytes>>);

impl Client {
    pub fn new(options: ClientOptions<'_>) -> Result<Self, ClientError> {
        Self::through(None, options)
    }

    /// Tunnels each connection through `proxy`, with CONNECT.
    pub fn through(proxy: Option<Uri>, options: ClientOptions<'_>) -> Result<Self, ClientError> {
        Self::with_dialer(Dialer { proxy, check: None }, options)
    }

    /// Dials only the addresses that pass.
    pub fn checking(check: AddressCheck, options: ClientOptions<'_>) -> Result<Self, ClientError> {
        Self::with_dialer(Dialer { proxy: None, check: Some(check) }, options)
    }

    fn with_dialer(dialer: Dialer, options: ClientOptions<'_>) -> Result<Self, ClientError> {
        let mut extra: Vec<_> = CertificateDer::pem_slice_iter(options.extra_roots.as_bytes()).flatten().collect();
        extra.retain(|root| rustls::RootCertStore::empty().add(root.clone()).is_ok());
        if extra.is_empty() && !options.extra_roots.trim().is_empty() {
            return Err(ClientError::Roots);
        }
        let public = if options.public_roots { webpki_root_certs::TLS_SERVER_ROOT_CERTS } else { &[] };
        let tls = crate::tls_client(public, &extra)?;
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_all_versions();
        let client = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .http2_only(options.http2_only)
            // A peer whose node died sends nothing, and would keep its place in the pool.
            .http2_keep_alive_interval(Duration::from_secs(30))
            .http2_keep_alive_timeout(Duration::from_secs(15))
            .build(connector.wrap_connector(dialer));
        Ok(Self(client))
    }

    /// Has no deadline of its own.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Incoming>, ClientError> {
        self.0.request(request.map(Full::new)).await.map_err(|error| ClientError::Request(causes(&error)))
    }
}

/// An error and each of its sources, on one line.
pub fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

#[derive(Clone)]
struct Dialer {
    proxy: Option<Uri>,
    check: Option<AddressCheck>,
}

impl tower_service::Service<Uri> for Dialer {
    type Response = TokioIo<TcpStream>;
    type Error = std::io::Error;
    type Future = Pin<Box<dyn Future<Output = std::io::Result<Self::Response>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let port = uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 });
        let Self { proxy, check } = self.clone();
        Box::pin(async move {
            let host = uri.host().unwrap_or_default();
            let check = |address| check.as_ref().map_or(Ok(()), |check| check(address));
            let Some(proxy) = proxy else {
                return dial_checked(host, port, CONNECT_TIMEOUT, check).await.map(TokioIo::new);
            };
            let target = format!("{host}:{port}").parse().map_err(std::io::Error::other)?;
            Tunnel::new(proxy, Self { proxy: None, check: None }).call(target).await.map_err(std::io::Error::other)
        })
    }
}

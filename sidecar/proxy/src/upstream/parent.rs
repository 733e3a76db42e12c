//! A corporate proxy between the sidecar and the outside.

use std::io;
use std::net::IpAddr;

use http::{HeaderValue, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use outrider_inspect::Destination;
use outrider_policy::{AddressKind, classify};
use tokio::io::AsyncWriteExt;

use super::no_proxy::{NoProxy, NoProxyError};
use crate::net::Socket;

const MAX_REPLY: usize = 16 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum ParentError {
    /// The URL is not repeated, since it may hold a password.
    #[error("--upstream-proxy (OUTRIDER_UPSTREAM_PROXY) must have the form http://[USER:PASSWORD@]HOST:PORT")]
    Url,
    #[error(transparent)]
    NoProxy(#[from] NoProxyError),
}

pub struct Parent {
    proxy: Intercept,
    exceptions: NoProxy,
}

impl Parent {
    pub fn new(url: &str, no_proxy: &str) -> Result<Self, ParentError> {
        let proxy = Matcher::builder().all(url).build().intercept(&Uri::from_static("http://example.com"));
        let proxy = proxy.filter(|proxy| proxy.uri().scheme_str() == Some("http")).ok_or(ParentError::Url)?;
        let api = std::env::var("KUBERNETES_SERVICE_HOST").unwrap_or_default();
        let exceptions = NoProxy::parse(&format!("{no_proxy},.svc,.cluster.local,{api}"))?;
        Ok(Self { proxy, exceptions })
    }

    /// At a metadata address, the proxy would reach its own machine's service and not the pod's.
    pub fn carries(&self, destination: &Destination, addresses: &[IpAddr]) -> bool {
        !addresses.iter().any(|address| classify(*address) == AddressKind::Metadata)
            && !self.exceptions.covers(&destination.host, destination.port, addresses)
    }

    pub fn authorization(&self) -> Option<&HeaderValue> {
        self.proxy.basic_auth()
    }

    pub async fn dial(&self) -> io::Result<Socket> {
        let url = self.proxy.uri();
        let (host, port) = (url.host().unwrap_or_default(), url.port_u16().unwrap_or(80));
        // The caller applies --connect-seconds.
        let stream = outrider_telemetry::dial_within(host, port, std::time::Duration::MAX).await?;
        Ok(super::dial::keep_alive(stream))
    }

    /// hyper-util's `Tunnel` drops any bytes that arrive with the proxy's reply, such as an SSH or SMTP server's
    /// greeting. It also takes only status 200, and does not say which status it got.
    pub async fn tunnel(&self, destination: &Destination) -> io::Result<Socket> {
        let mut socket = self.dial().await?;
        let target = authority(destination);
        let login = self.authorization().and_then(|value| value.to_str().ok());
        let login = login.map(|value| format!("Proxy-Authorization: {value}\r\n")).unwrap_or_default();
        socket.write_all(format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n").as_bytes()).await?;
        loop {
            if !socket.peek_more().await? {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let mut headers = [httparse::EMPTY_HEADER; 64];
            let mut reply = httparse::Response::new(&mut headers);
            match (reply.parse(socket.peeked()).map_err(io::Error::other)?, reply.code) {
                (httparse::Status::Complete(length), Some(200..300)) => {
                    socket.consume(length);
                    return Ok(socket);
                }
                (httparse::Status::Partial, _) if socket.peeked().len() < MAX_REPLY => {}
                (_, status) => return Err(io::Error::other(format!("it answered {}", status.unwrap_or_default()))),
            }
        }
    }
}

/// `HOST:PORT`, with an IPv6 address in brackets.
pub fn authority(Destination { host, port, .. }: &Destination) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

//! Clients for each wire.

use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::{Body, Program, full, soon};

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}
pub type Io = Box<dyn Duplex>;

pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

pub async fn tls(stream: TcpStream, roots: &Path, name: &str, protocol: &str) -> io::Result<TlsStream<TcpStream>> {
    let mut store = rustls::RootCertStore::empty();
    store.add_parsable_certificates(CertificateDer::pem_file_iter(roots).unwrap().flatten());
    let config = rustls::ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
    let mut config = config.with_root_certificates(store).with_no_client_auth();
    config.alpn_protocols = vec![protocol.into()];
    soon(TlsConnector::from(Arc::new(config)).connect(ServerName::try_from(name.to_owned()).unwrap(), stream)).await
}

/// Reads up to and including `end`, or to the end of the stream.
pub async fn read_until(stream: &mut impl Duplex, end: &str) -> String {
    let mut read = Vec::new();
    while !read.ends_with(end.as_bytes()) {
        let Ok(byte) = soon(stream.read_u8()).await else { break };
        read.push(byte);
    }
    String::from_utf8_lossy(&read).into_owned()
}

/// What arrives before the stream is closed or reset.
pub async fn read_rest(stream: &mut impl Duplex) -> String {
    let mut read = Vec::new();
    let _ = soon(stream.read_to_end(&mut read)).await;
    String::from_utf8_lossy(&read).into_owned()
}

pub async fn write(stream: &mut impl Duplex, bytes: impl AsRef<[u8]>) {
    soon(stream.write_all(bytes.as_ref())).await.unwrap();
    stream.flush().await.unwrap();
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wire {
    /// Whole URLs, sent to the proxy.
    Proxied,
    /// The others go through CONNECT.
    Plain,
    Tls,
    H2,
    H2c,
}

pub const WIRES: [Wire; 5] = [Wire::Proxied, Wire::Plain, Wire::Tls, Wire::H2, Wire::H2c];

impl Program {
    pub async fn dial(&self) -> TcpStream {
        let stream = TcpStream::connect(self.address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        stream
    }

    /// Gives the head of a refusal.
    pub async fn tunnel(&self, host: &str, port: u16) -> Result<TcpStream, String> {
        let mut stream = self.dial().await;
        write(&mut stream, format!("CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n\r\n")).await;
        let head = read_until(&mut stream, "\r\n\r\n").await;
        if head.starts_with("HTTP/1.1 200") { Ok(stream) } else { Err(head) }
    }

    /// Sends bytes as they are, and gives all that comes back.
    pub async fn raw(&self, request: impl AsRef<[u8]>) -> String {
        let mut stream = self.dial().await;
        write(&mut stream, request).await;
        read_rest(&mut stream).await
    }

    pub async fn client(&self, wire: Wire, port: u16) -> Client {
        self.client_for(wire, "api.test", port).await
    }

    pub async fn client_for(&self, wire: Wire, host: &str, port: u16) -> Client {
        let stream = if wire == Wire::Proxied { self.dial().await } else { self.tunnel(host, port).await.unwrap() };
        Client::over(stream, wire, &self.path("state/ca.pem"), host, port).await
    }
}

enum Sender {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

pub struct Client {
    sender: Sender,
    wire: Wire,
    /// What requests name as their host.
    pub authority: String,
    /// `None` for a client that shares the connection of another.
    connection: Option<tokio::task::JoinHandle<hyper::Result<()>>>,
}

pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Answer {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn assert(&self, status: u16, text: &str) {
        let start: String = self.text().chars().take(500).collect();
        assert!(
            self.status == status && self.text().contains(text),
            "wanted {status} {text:?}, got {} {start}",
            self.status
        );
    }
}

impl Client {
    pub async fn over(stream: TcpStream, wire: Wire, roots: &Path, host: &str, port: u16) -> Self {
        let stream: Io = match wire {
            Wire::Tls => Box::new(tls(stream, roots, host, "http/1.1").await.unwrap()),
            Wire::H2 => Box::new(tls(stream, roots, host, "h2").await.unwrap()),
            _ => Box::new(stream),
        };
        let (sender, connection) = if matches!(wire, Wire::H2 | Wire::H2c) {
            let (sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
            (Sender::Http2(sender), tokio::spawn(connection))
        } else {
            let (sender, connection) = http1::handshake(TokioIo::new(stream)).await.unwrap();
            (Sender::Http1(sender), tokio::spawn(connection))
        };
        Self { sender, wire, authority: format!("{host}:{port}"), connection: Some(connection) }
    }

    pub fn on_another_stream(&self) -> Self {
        let Sender::Http2(sender) = &self.sender else { panic!("only HTTP/2 has streams") };
        Self {
            sender: Sender::Http2(sender.clone()),
            wire: self.wire,
            authority: self.authority.clone(),
            connection: None,
        }
    }

    pub async fn start(
        &mut self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: Body,
    ) -> hyper::Result<Response<Incoming>> {
        let request = Request::builder().method(method);
        let request = match self.wire {
            Wire::Plain | Wire::Tls => request.uri(path).header("host", &self.authority),
            Wire::Proxied | Wire::H2c => request.uri(format!("http://{}{path}", self.authority)),
            Wire::H2 => request.uri(format!("https://{}{path}", self.authority)),
        };
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).body(body).unwrap();
        match &mut self.sender {
            Sender::Http1(sender) => {
                soon(sender.ready()).await?;
                soon(sender.send_request(request)).await
            }
            Sender::Http2(sender) => soon(sender.send_request(request)).await,
        }
    }

    pub async fn call(&mut self, method: &str, path: &str, headers: &[(&str, &str)], body: Body) -> Answer {
        let (head, body) = self.start(method, path, headers, body).await.unwrap().into_parts();
        Answer { status: head.status, headers: head.headers, body: soon(body.collect()).await.unwrap().to_bytes() }
    }

    pub async fn get(&mut self) -> Answer {
        self.call("GET", "/", &[], full("")).await
    }

    pub async fn post(&mut self, text: impl Into<Bytes>) -> Answer {
        self.call("POST", "/", &[("content-type", "text/plain")], full(text)).await
    }

    pub async fn stream(&mut self) -> Incoming {
        self.start("GET", "/", &[], full("")).await.unwrap().into_body()
    }

    pub async fn closed(&mut self) {
        let _ = soon(self.connection.as_mut().unwrap()).await;
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if let Some(connection) = &self.connection {
            connection.abort();
        }
    }
}

/// Reads a streamed body until it holds `text`.
pub async fn expect_text(body: &mut Incoming, text: &str) {
    let mut read = String::new();
    while !read.contains(text) {
        let frame = soon(body.frame()).await.expect("the body ended").unwrap();
        read += &String::from_utf8_lossy(frame.data_ref().unwrap());
    }
}

/// The rest of a body, and whether it ended as a complete one.
pub async fn drain(mut body: Incoming) -> (Vec<u8>, bool) {
    let mut read = Vec::new();
    loop {
        match soon(body.frame()).await {
            Some(Ok(frame)) => read.extend_from_slice(frame.data_ref().map_or(&[][..], |data| data)),
            end => return (read, end.is_none()),
        }
    }
}

//! Copies findings to a webhook and to syslog. Each has a bounded queue, and drops rather than wait.

use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Request, Uri, header};
use http_body_util::{BodyExt, Limited};
use outrider_telemetry::{Backoff, Client, ClientOptions, Datagrams, dial, dial_udp};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::{AuditArgs, StartError};

/// The most that waits for all sinks together.
const QUEUE_BYTES: usize = 1 << 20;
const ATTEMPTS: usize = 4;
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(5);
/// Facility 13 (log audit), severity 4 (warning).
const SYSLOG_PRIORITY: u8 = 13 * 8 + 4;

/// Is never printed, since such a URL is often a secret.
#[derive(Clone)]
pub struct WebhookUrl(Uri);

impl std::fmt::Debug for WebhookUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("WebhookUrl").finish_non_exhaustive()
    }
}

impl FromStr for WebhookUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = text.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        url.map(Self).ok_or("give an http:// or https:// URL")
    }
}

#[derive(Clone, Debug)]
pub struct SyslogAddress {
    tcp: bool,
    host: String,
    port: u16,
}

impl FromStr for SyslogAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = text.parse::<Uri>().unwrap_or_default();
        let (Some(scheme @ ("udp" | "tcp")), Some(host)) = (url.scheme_str(), url.host()) else {
            return Err("give udp://HOST:PORT or tcp://HOST:PORT");
        };
        Ok(Self { tcp: scheme == "tcp", host: host.to_owned(), port: url.port_u16().unwrap_or(514) })
    }
}

#[derive(Default)]
pub(crate) struct Sinks {
    queues: Vec<mpsc::UnboundedSender<Bytes>>,
    counts: Arc<Counts>,
}

#[derive(Default)]
struct Counts {
    /// For each sink, in the order of `Sinks::queues`.
    queued_bytes: [AtomicUsize; 2],
    dropped: AtomicU64,
}

impl Sinks {
    pub fn start(args: &AuditArgs, pod: Option<&str>, tasks: &mut JoinSet<()>) -> Result<Self, StartError> {
        let mut wanted = Vec::new();
        if let Some(WebhookUrl(url)) = args.audit_webhook.clone() {
            let name = outrider_control::pod::env::UPSTREAM_CA_PEM;
            let extra_roots = &args.extra_roots.clone().or_else(|| std::env::var(name).ok()).unwrap_or_default();
            let public_roots = url.scheme_str() == Some("https");
            let client = Client::new(ClientOptions { public_roots, extra_roots, http2_only: false })
                .map_err(|error| StartError::Setting { name, problem: format!("is unusable: {error}") })?;
            wanted.push(Sink::Webhook {
                client: client.into(),
                url,
                authorization: args.audit_webhook_authorization.clone(),
            });
        }
        if let Some(address) = args.audit_syslog.clone() {
            wanted.push(Sink::Syslog { address, sender: pod.unwrap_or("-").to_owned(), socket: None });
        }
        let mut sinks = Self::default();
        for (index, sink) in wanted.into_iter().enumerate() {
            let (queue, lines) = mpsc::unbounded_channel();
            sinks.queues.push(queue);
            tasks.spawn(sink.run(lines, sinks.counts.clone(), index));
        }
        Ok(sinks)
    }

    pub fn offer(&self, line: &[u8]) {
        for (queue, queued) in self.queues.iter().zip(&self.counts.queued_bytes) {
            if queued.load(Relaxed) >= QUEUE_BYTES / self.queues.len() {
                self.counts.dropped.fetch_add(1, Relaxed);
            } else {
                queued.fetch_add(line.len(), Relaxed);
                let _ = queue.send(Bytes::copy_from_slice(line));
            }
        }
    }

    pub fn dropped(&self) -> u64 {
        self.counts.dropped.load(Relaxed)
    }

    /// Waits up to a second for the queues to empty.
    pub async fn flush(&self) {
        let emptied = async {
            while self.counts.queued_bytes.iter().any(|queued| queued.load(Relaxed) > 0) {
                sleep(Duration::from_millis(10)).await;
            }
        };
        let _ = timeout(Duration::from_secs(1), emptied).await;
    }
}

enum Sink {
    Webhook { client: Box<Client>, url: Uri, authorization: Option<HeaderValue> },
    Syslog { address: SyslogAddress, sender: String, socket: Option<Socket> },
}

enum Socket {
    Tcp(TcpStream),
    Udp(Datagrams),
}

type SendError = Box<dyn std::error::Error + Send + Sync>;

impl Sink {
    async fn run(mut self, mut lines: mpsc::UnboundedReceiver<Bytes>, counts: Arc<Counts>, index: usize) {
        let sink = if matches!(self, Self::Webhook { .. }) { "webhook" } else { "syslog" };
        let mut failing = false;
        while let Some(line) = lines.recv().await {
            let sent = self.deliver(&line).await;
            counts.queued_bytes[index].fetch_sub(line.len(), Relaxed);
            if let Err(error) = &sent {
                counts.dropped.fetch_add(1, Relaxed);
                if !failing {
                    tracing::warn!(sink, %error, "cannot send findings; they are still in the audit log");
                }
            }
            failing = sent.is_err();
        }
    }

    async fn deliver(&mut self, line: &Bytes) -> Result<(), SendError> {
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(2));
        for _ in 1..ATTEMPTS {
            if timeout(ATTEMPT_TIMEOUT, self.send(line)).await.is_ok_and(|sent| sent.is_ok()) {
                return Ok(());
            }
            sleep(backoff.pause()).await;
        }
        timeout(ATTEMPT_TIMEOUT, self.send(line)).await?
    }

    async fn send(&mut self, line: &Bytes) -> Result<(), SendError> {
        match self {
            Self::Webhook { client, url, authorization } => {
                let mut request = Request::post(&*url).header(header::CONTENT_TYPE, "application/json");
                if let Some(authorization) = authorization {
                    request = request.header(header::AUTHORIZATION, &*authorization);
                }
                let (head, body) = client.send(request.body(line.clone())?).await?.into_parts();
                let _ = Limited::new(body, 64 << 10).collect().await;
                if head.status.is_success() { Ok(()) } else { Err(format!("it answered {}", head.status).into()) }
            }
            Self::Syslog { address, sender, socket } => {
                let time = jiff::Timestamp::now();
                let mut message = format!("<{SYSLOG_PRIORITY}>1 {time:.3} {sender} outrider - audit - ").into_bytes();
                message.extend_from_slice(line);
                // The socket is put back only after a whole message, so that no frame follows half of another.
                let mut open = match socket.take().filter(Socket::is_open) {
                    Some(open) => open,
                    None if address.tcp => Socket::Tcp(dial(&address.host, address.port).await?),
                    None => Socket::Udp(dial_udp(&address.host, address.port).await?),
                };
                match &mut open {
                    Socket::Tcp(tcp) => {
                        tcp.write_all(&[format!("{} ", message.len()).as_bytes(), &message].concat()).await?;
                    }
                    Socket::Udp(udp) => drop(udp.send(&message).await?),
                }
                *socket = Some(open);
                Ok(())
            }
        }
    }
}

impl Socket {
    /// A write to a connection that the server has closed would seem to succeed.
    fn is_open(&self) -> bool {
        let Self::Tcp(tcp) = self else { return true };
        tcp.try_read(&mut [0; 64]).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
    }
}

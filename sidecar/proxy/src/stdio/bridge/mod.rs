//! Stands in for a stdio server by calling an HTTP one: Streamable HTTP, or the HTTP+SSE transport of 2024-11-05.

mod events;
mod mirror;
mod remote;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Uri};
use outrider_control::pod::{path, port};
use outrider_telemetry::{Client, ClientError, ClientOptions};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};

use super::message::{Envelope, cancelled_request};
use super::pump::{Sink, Source};
use remote::Remote;

/// How long calls under way get to finish once the client has closed its end.
const LAST_CALLS: Duration = Duration::from_secs(10);

#[derive(Debug, clap::Args)]
#[group(id = "bridge")]
pub struct Args {
    /// Call this HTTP server instead of running a command
    #[arg(long, value_name = "URL", value_parser = url)]
    url: Option<Uri>,
    /// A header for that server, as 'Name: value'. May be repeated
    #[arg(long = "header", value_name = "HEADER", requires = "url", env = "OUTRIDER_HEADER", hide_env_values = true)]
    headers: Vec<String>,
    /// A PEM file of CAs to trust for that server, besides the public roots. May be repeated
    #[arg(long, value_name = "FILE", env = "OUTRIDER_UPSTREAM_CA", value_delimiter = ',')]
    upstream_ca: Vec<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum BridgeError {
    #[error("--header takes 'Name: value'")]
    Header,
    #[error("cannot read {}: {error}", path.display())]
    Roots { path: PathBuf, error: io::Error },
    #[error(transparent)]
    Client(#[from] ClientError),
}

impl Args {
    pub fn host(&self) -> Option<String> {
        self.url.as_ref()?.host().map(str::to_owned)
    }
}

/// In a pod, calls go through the sidecar's proxy port, which is there in both capture modes.
pub fn start(args: &Args, in_pod: bool, limit: usize) -> Result<(Sink, Source), BridgeError> {
    let pod_roots = Some(PathBuf::from(path::CA_BUNDLE)).filter(|bundle| in_pod && bundle.exists());
    let mut roots = String::new();
    for path in args.upstream_ca.iter().cloned().chain(pod_roots) {
        roots += &std::fs::read_to_string(&path).map_err(|error| BridgeError::Roots { path, error })?;
        roots.push('\n');
    }
    let proxy = format!("http://127.0.0.1:{}", port::PROXY).parse().ok().filter(|_| in_pod);
    let client = Client::through(proxy, ClientOptions { public_roots: true, extra_roots: &roots, http2_only: false })?;
    let headers = args.headers.iter().map(|text| header(text)).collect::<Option<_>>().ok_or(BridgeError::Header)?;

    let ((to_server, outgoing), (to_client, mut incoming)) = (mpsc::channel(1), mpsc::channel(1));
    let remote = Remote::new(client, args.url.clone().unwrap_or_default(), headers, limit, to_client);
    tokio::spawn(run(remote.into(), outgoing));
    let sink = move |line| to_server.blocking_send(line).map_err(|_| io::ErrorKind::BrokenPipe.into());
    Ok((Box::new(sink), Box::new(std::iter::from_fn(move || incoming.blocking_recv()))))
}

/// Requests run side by side. Anything else is sent before the next message is looked at, since order matters there.
async fn run(remote: Arc<Remote>, mut outgoing: mpsc::Receiver<Bytes>) {
    let (mut calls, mut streams) = (JoinSet::new(), JoinSet::new());
    let mut under_way: Vec<(Value, AbortHandle)> = Vec::new();
    while let Some(message) = outgoing.recv().await {
        while calls.try_join_next().is_some() {}
        under_way.retain(|(_, call)| !call.is_finished());
        let Envelope { id, method } = Envelope::of(&message);
        match (id, method.as_deref()) {
            (Some(_), Some("initialize")) => {
                streams.abort_all();
                if let Some(stream) = remote.initialize(message).await {
                    streams.spawn(remote.clone().follow_old_transport(stream));
                }
            }
            (Some(id), Some(_)) => {
                let remote = remote.clone();
                under_way.push((id, calls.spawn(async move { remote.send(message).await })));
            }
            (_, method) => {
                // Closing the request is how a newer server, and a sidecar that holds the call, hear of it.
                let cancelled = cancelled_request(&message);
                under_way.iter().filter(|(id, _)| Some(id) == cancelled.as_ref()).for_each(|(_, call)| call.abort());
                remote.send(message).await;
                if method == Some("notifications/initialized") {
                    streams.spawn(remote.clone().listen());
                }
            }
        }
    }
    let _ = tokio::time::timeout(LAST_CALLS, async { while calls.join_next().await.is_some() {} }).await;
    tokio::join!(calls.shutdown(), streams.shutdown(), remote.end_session());
}

fn url(text: &str) -> Result<Uri, &'static str> {
    let url = text.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
    url.ok_or("give an http:// or https:// URL")
}

fn header(text: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once(':')?;
    Some((name.trim().try_into().ok()?, value.trim().try_into().ok()?))
}

//! The operator's side: passes sidecars' records on, and knows whether they are being kept.

use std::time::Duration;

use axum::extract::Request;
use bytes::Bytes;
use http::{Method, StatusCode};
use outrider_archive::Owner;
use outrider_control::archive::TICKET_HEADER;
use outrider_telemetry::{Client, ClientError, ClientOptions};
use parking_lot::Mutex;

use super::{APPEND, Failure, HEALTH, Room, ticket};
use crate::Operator;
use crate::certificates::Authority;
use crate::settings::{ARCHIVE, Args, SIDECAR_PORT};

const NO_ARCHIVE: &str =
    "the chart installed no archive; it needs a default StorageClass, audit.archive.storageClass or audit.archive.url";
const HEALTH_PAUSE: Duration = Duration::from_secs(5);
/// An admission review may wait for it.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(3);
const APPEND_TIMEOUT: Duration = Duration::from_secs(25);

pub struct Link {
    client: Client,
    /// None if the chart installed no archive.
    url: Option<String>,
    ticket: String,
    namespace: String,
    room: Room,
    problem: Mutex<Option<String>>,
}

impl Link {
    pub fn new(args: &Args, authority: &Authority) -> Result<Self, ClientError> {
        let url = args.settings.has_archive.then(|| format!("https://{ARCHIVE}.{}.svc:{SIDECAR_PORT}", args.namespace));
        Ok(Self {
            client: Client::new(ClientOptions { extra_roots: &authority.root_pem, ..ClientOptions::default() })?,
            problem: url.is_none().then(|| NO_ARCHIVE.to_owned()).into(),
            url,
            ticket: ticket::for_writing(&authority.archive_key),
            namespace: args.namespace.clone(),
            room: Room::default(),
        })
    }

    /// Why records are not being kept, as last seen.
    pub fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }

    /// Likewise, as it is now.
    pub async fn check(&self) -> Option<String> {
        let logs = format!("see `kubectl logs -n {} deployment/{ARCHIVE}`", self.namespace);
        let problem = match self.send(Method::GET, HEALTH, Bytes::new(), HEALTH_TIMEOUT).await {
            _ if self.url.is_none() => Some(NO_ARCHIVE.to_owned()),
            Some(StatusCode::NO_CONTENT) => None,
            Some(_) => Some(format!("the archive cannot write to its store; {logs}")),
            None => Some(format!("the archive does not answer; {logs}")),
        };
        self.problem.lock().clone_from(&problem);
        problem
    }

    pub async fn watch(&self, operator: &Operator) {
        loop {
            let is_kept = self.check().await.is_none();
            operator.metrics.archive_healthy.set(if self.url.is_some() { is_kept.into() } else { -1 });
            tokio::time::sleep(HEALTH_PAUSE).await;
        }
    }

    pub async fn forward(&self, owner: &Owner, request: Request) -> Result<StatusCode, Failure> {
        if self.url.is_none() {
            return Err((StatusCode::NOT_FOUND, "no archive is kept".into()));
        }
        let path = format!("{APPEND}{}", if request.uri().query() == Some("last") { "?last" } else { "" });
        let (batch, _room) = self.room.read(request).await?;
        let body = [serde_json::json!(owner).to_string().as_bytes(), b"\n", &batch].concat();
        drop(batch);
        match self.send(Method::POST, &path, body.into(), APPEND_TIMEOUT).await {
            Some(status @ (StatusCode::NO_CONTENT | StatusCode::BAD_REQUEST)) => Ok(status),
            _ => Err((StatusCode::SERVICE_UNAVAILABLE, "the archive did not take the records".into())),
        }
    }

    async fn send(&self, method: Method, path: &str, body: Bytes, timeout: Duration) -> Option<StatusCode> {
        let request = http::Request::builder().method(method).uri(format!("{}{path}", self.url.as_ref()?));
        let request = request.header(TICKET_HEADER, &self.ticket).body(body).ok()?;
        let reply = tokio::time::timeout(timeout, self.client.send(request)).await.ok()?;
        reply.inspect_err(|error| tracing::debug!(%error, "cannot reach the archive")).ok().map(|reply| reply.status())
    }
}

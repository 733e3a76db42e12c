//! The HTTP server behind the bridge. Every request gets an answer: the server's, or an error that says why not.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use outrider_telemetry::{Backoff, Client, causes};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{mpsc, watch};

use super::events::{Event, Events, trimmed};
use super::mirror::Mirror;
use crate::stdio::message::{Collector, Envelope, FAILED, Message, Side};

const EVENT_STREAM: &str = "text/event-stream";

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("the server cannot be reached: {0}")]
    Unreachable(String),
    #[error("the server answered {0}")]
    Status(StatusCode),
    #[error("the server ended its reply without answering")]
    Unanswered,
}

pub struct Remote {
    client: Client,
    url: Uri,
    headers: HeaderMap,
    limit: usize,
    mirror: Mutex<Mirror>,
    /// Under the old transport, where to post; all replies then come on one stream.
    old_endpoint: Mutex<Option<Uri>>,
    /// The ids of the requests that await a reply on that stream; `None` once it has ended.
    awaited: watch::Sender<Option<Vec<Value>>>,
    to_client: mpsc::Sender<Message>,
}

pub struct Stream {
    body: Incoming,
    events: Events,
    ready: std::vec::IntoIter<Event>,
}

impl Stream {
    async fn next(&mut self) -> Option<Event> {
        loop {
            if let Some(event) = self.ready.next() {
                return Some(event);
            }
            let chunk = self.body.frame().await?.ok()?.into_data().unwrap_or_default();
            self.ready = self.events.push(&chunk).into_iter();
        }
    }
}

impl Remote {
    pub fn new(client: Client, url: Uri, headers: HeaderMap, limit: usize, to_client: mpsc::Sender<Message>) -> Self {
        Self {
            client,
            url,
            headers,
            limit,
            mirror: Mutex::default(),
            old_endpoint: Mutex::default(),
            awaited: watch::Sender::default(),
            to_client,
        }
    }

    /// Sends one message, and passes on all that comes back for it.
    pub async fn send(&self, message: Bytes) {
        let sent = Envelope::of(&message);
        if let Err(failure) = self.post(&sent, message).await {
            self.fail(&sent, &failure).await;
        }
    }

    /// A server that refuses the POST may speak the old transport; then this gives the stream to follow.
    pub async fn initialize(&self, message: Bytes) -> Option<Stream> {
        let sent = Envelope::of(&message);
        self.old_endpoint.lock().take();
        let mut failure = self.post(&sent, message.clone()).await.err()?;
        if matches!(failure, Failure::Status(status) if [400, 404, 405].contains(&status.as_u16()))
            && let Ok(Some((stream, endpoint))) = tokio::time::timeout(Duration::from_secs(10), self.open_old()).await
        {
            *self.old_endpoint.lock() = Some(endpoint.clone());
            self.awaited.send_replace(Some(Vec::new()));
            match self.post_old(&endpoint, message).await {
                Ok(()) => return Some(stream),
                Err(other) => failure = other,
            }
        }
        self.fail(&sent, &failure).await;
        None
    }

    pub async fn follow_old_transport(self: Arc<Self>, mut stream: Stream) {
        while let Some(event) = stream.next().await {
            if event.kind.is_empty() {
                let Envelope { id, method } = envelope(&event.data);
                self.deliver(event.data).await;
                let answered = id.filter(|_| method.is_none());
                self.awaited
                    .send_modify(|ids| ids.iter_mut().for_each(|ids| ids.retain(|id| Some(id) != answered.as_ref())));
            }
        }
        self.awaited.send_replace(None);
    }

    /// Passes on what the server says unasked, if it offers such a stream.
    pub async fn listen(self: Arc<Self>) {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
        let mut last_id = None;
        while self.old_endpoint.lock().is_none() {
            match self.get(last_id.as_deref()).await {
                Ok(mut stream) => {
                    while let Some(event) = stream.next().await {
                        backoff.reset();
                        if event.kind.is_empty() {
                            self.deliver(event.data).await;
                        }
                    }
                    last_id = stream.events.last_id.or(last_id);
                }
                Err(Failure::Status(status)) if !status.is_server_error() => return,
                Err(_) => {}
            }
            tokio::time::sleep(backoff.pause()).await;
        }
    }

    pub async fn end_session(&self) {
        if self.mirror.lock().has_session() {
            let request = self.request(Method::DELETE, &self.url, Bytes::new());
            let _ = tokio::time::timeout(Duration::from_secs(1), self.call(request)).await;
        }
    }

    async fn post(&self, sent: &Envelope, message: Bytes) -> Result<(), Failure> {
        let awaits = sent.id.as_ref().filter(|_| sent.method.is_some());
        let old_endpoint = self.old_endpoint.lock().clone();
        if let Some(endpoint) = old_endpoint {
            self.awaited.send_modify(|ids| ids.iter_mut().for_each(|ids| ids.extend(awaits.cloned())));
            self.post_old(&endpoint, message).await?;
            let settled =
                |ids: &Option<Vec<Value>>| ids.as_ref().is_none_or(|ids| !ids.iter().any(|id| Some(id) == awaits));
            let open = self.awaited.subscribe().wait_for(settled).await.is_ok_and(|ids| ids.is_some());
            return if open { Ok(()) } else { Err(Failure::Unanswered) };
        }

        let response = self.call(self.request(Method::POST, &self.url, message)).await?;
        let status = response.status();
        self.mirror.lock().note_headers(response.headers());
        let answered = if status.is_success() && is_event_stream(&response) {
            self.follow(sent, self.stream(response)).await
        } else {
            match self.whole(response).await? {
                // An error page is no message, though a JSON-RPC error may come with any status.
                Some(reply)
                    if answers(sent, &reply) || (status.is_success() && sent.method.is_none() && sent.id.is_none()) =>
                {
                    self.deliver_for(sent, reply).await
                }
                _ => false,
            }
        };
        match (answered, status.is_success()) {
            (false, false) => Err(Failure::Status(status)),
            (false, true) if awaits.is_some() => Err(Failure::Unanswered),
            _ => Ok(()),
        }
    }

    /// Reads a reply's stream up to the answer. A server may close it early, and expect it to be resumed.
    async fn follow(&self, sent: &Envelope, mut stream: Stream) -> bool {
        loop {
            while let Some(event) = stream.next().await {
                if event.kind.is_empty() && self.deliver_for(sent, event.data).await {
                    return true;
                }
            }
            let Some(last_id) = stream.events.last_id.filter(|_| sent.id.is_some()) else { return false };
            tokio::time::sleep(Duration::from_millis(stream.events.retry_millis.unwrap_or(1000).max(50))).await;
            let Ok(resumed) = self.get(Some(&last_id)).await else { return false };
            stream = resumed;
        }
    }

    async fn open_old(&self) -> Option<(Stream, Uri)> {
        let mut stream = self.get(None).await.ok()?;
        let Event { kind, data: Message::Whole(endpoint) } = stream.next().await? else { return None };
        let endpoint = resolve(&self.url, str::from_utf8(&endpoint).ok()?)?;
        (kind == "endpoint").then_some((stream, endpoint))
    }

    async fn post_old(&self, endpoint: &Uri, message: Bytes) -> Result<(), Failure> {
        let response = self.call(self.request(Method::POST, endpoint, message)).await?;
        let status = response.status();
        self.whole(response).await?;
        if status.is_success() { Ok(()) } else { Err(Failure::Status(status)) }
    }

    async fn get(&self, last_id: Option<&str>) -> Result<Stream, Failure> {
        let mut request = self.request(Method::GET, &self.url, Bytes::new());
        request.headers_mut().insert(ACCEPT, HeaderValue::from_static(EVENT_STREAM));
        if let Some(id) = last_id.and_then(|id| id.try_into().ok()) {
            request.headers_mut().insert("last-event-id", id);
        }
        let response = self.call(request).await?;
        if !response.status().is_success() || !is_event_stream(&response) {
            return Err(Failure::Status(response.status()));
        }
        Ok(self.stream(response))
    }

    fn request(&self, method: Method, url: &Uri, body: Bytes) -> Request<Bytes> {
        let mut headers = self.mirror.lock().headers(&serde_json::from_slice(&body).unwrap_or_default());
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        if !body.is_empty() {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        headers.extend(self.headers.clone());
        let mut request = Request::new(body);
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (method, url.clone(), headers);
        request
    }

    async fn call(&self, request: Request<Bytes>) -> Result<Response<Incoming>, Failure> {
        self.client.send(request).await.map_err(|error| Failure::Unreachable(error.to_string()))
    }

    fn stream(&self, response: Response<Incoming>) -> Stream {
        Stream { body: response.into_body(), events: Events::new(self.limit), ready: Vec::new().into_iter() }
    }

    async fn whole(&self, response: Response<Incoming>) -> Result<Option<Message>, Failure> {
        let (mut body, mut collector) = (response.into_body(), Collector::new(self.limit));
        while let Some(frame) = body.frame().await {
            collector
                .push(&frame.map_err(|error| Failure::Unreachable(causes(&error)))?.into_data().unwrap_or_default());
        }
        Ok(collector.finish().map(trimmed))
    }

    /// Says whether `message` is the answer to `sent`.
    async fn deliver_for(&self, sent: &Envelope, message: Message) -> bool {
        let answered = answers(sent, &message);
        if let (true, Some(method), Message::Whole(reply)) = (answered, &sent.method, &message) {
            self.mirror.lock().note_reply(method, reply);
        }
        self.deliver(message).await;
        answered
    }

    async fn deliver(&self, message: Message) {
        let _ = self.to_client.send(message).await;
    }

    async fn fail(&self, sent: &Envelope, failure: &Failure) {
        tracing::warn!("{failure}");
        if let Some((Side::Client, error)) = sent.error(Side::Client, FAILED, &failure.to_string()) {
            self.deliver(Message::Whole(error)).await;
        }
    }
}

fn envelope(message: &Message) -> Envelope {
    let (Message::Whole(bytes) | Message::Outline(bytes)) = message;
    Envelope::of(bytes)
}

fn answers(sent: &Envelope, message: &Message) -> bool {
    let reply = envelope(message);
    sent.method.is_some() && sent.id.is_some() && reply.method.is_none() && reply.id == sent.id
}

fn is_event_stream(response: &Response<Incoming>) -> bool {
    let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    content_type.is_some_and(|value| value.to_ascii_lowercase().starts_with(EVENT_STREAM))
}

/// `None` for another origin, which must not be sent the user's headers.
fn resolve(base: &Uri, reference: &str) -> Option<Uri> {
    let origin = format!("{}://{}", base.scheme_str()?, base.authority()?);
    let url = match reference.chars().next()? {
        '/' => format!("{origin}{reference}"),
        '?' => format!("{origin}{}{reference}", base.path()),
        _ if reference.starts_with("http://") || reference.starts_with("https://") => reference.to_owned(),
        _ => format!("{origin}{}/{reference}", base.path().rsplit_once('/')?.0),
    };
    url.parse::<Uri>().ok().filter(|url| url.scheme() == base.scheme() && url.authority() == base.authority())
}

//! An operator on loopback that speaks the control routes over TLS, and does as a test says.

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo};
use outrider_control::route;
use outrider_policy::{Bundle, Cluster, Target};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;

pub struct MockOperator {
    url: String,
    ca: String,
    pub state: Arc<State>,
}

#[derive(Default)]
pub struct State {
    /// The watch's one event. Null ends each watch and answers all else with 503.
    pub event: watch::Sender<Value>,
    /// The answer to approval requests, which wait for it.
    pub approval: watch::Sender<Option<Value>>,
    /// A token that gets 401.
    pub rejected: Mutex<Option<String>>,
    /// How many requests got it.
    pub rejections: Mutex<usize>,
    pub modules: Mutex<HashMap<String, Vec<u8>>>,
    /// Each POST's route, token and body.
    pub posts: Mutex<Vec<(String, String, Value)>>,
    /// Has a clone for each approval request that is open.
    waiting: Arc<()>,
}

impl MockOperator {
    pub async fn start() -> Self {
        let certified = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = rustls::pki_types::PrivatePkcs8KeyDer::from(certified.signing_key.serialize_der());
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let certificates = vec![certified.cert.der().clone()];
        let mut tls = builder.unwrap().with_no_client_auth().with_single_cert(certificates, key.into()).unwrap();
        tls.alpn_protocols = vec![b"h2".to_vec()];
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(tls));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, state) = (format!("https://{}", listener.local_addr().unwrap()), Arc::new(State::default()));
        state.event.send_replace(json!({}));
        let shared = state.clone();
        let service = hyper::service::service_fn(move |request| shared.clone().answer(request));
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (acceptor, service) = (acceptor.clone(), service.clone());
                tokio::spawn(async move {
                    let stream = TokioIo::new(acceptor.accept(stream).await.ok()?);
                    let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
                    server.serve_connection(stream, service).await.ok()
                });
            }
        });
        Self { url, ca: certified.cert.pem(), state }
    }

    /// The flags of a sidecar whose token is the file `token` in `folder`.
    pub fn flags(&self, folder: &Path) -> Vec<String> {
        std::fs::write(folder.join("token"), "first\n").unwrap();
        vec![
            format!("--operator-url={}", self.url),
            format!("--operator-ca={}", self.ca),
            format!("--token-file={}", folder.join("token").display()),
            "--pod-name=agent".into(),
            "--pod-namespace=team".into(),
        ]
    }

    /// Gives the bundle's digest.
    pub fn deliver(&self, bundle: &Bundle) -> String {
        self.state.event.send_replace(json!({"bundle": {"digest": bundle.digest, "bundle": bundle}}));
        bundle.digest.clone()
    }

    pub fn approvals_open(&self) -> usize {
        Arc::strong_count(&self.state.waiting) - 1
    }

    /// Waits for a POST to `route` that is `wanted`.
    pub async fn posted(&self, route: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        let find = || self.state.posts.lock().iter().find(|post| post.0 == route && wanted(&post.2)).cloned();
        eventually(route, || find().is_some()).await;
        find().unwrap().2
    }
}

impl State {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>, hyper::Error> {
        let (path, token) = (request.uri().path().to_owned(), request.headers()["authorization"].clone());
        if self.event.borrow().is_null() {
            return Ok(reply(503, "restarting".into()));
        }
        if self.rejected.lock().as_ref().is_some_and(|rejected| token == format!("Bearer {rejected}")) {
            *self.rejections.lock() += 1;
            return Ok(reply(401, "the token is not valid".into()));
        }
        if path == route::WATCH {
            let mut events = self.event.subscribe();
            events.mark_changed();
            let lines = stream::unfold(events, |mut events| async {
                events.changed().await.ok()?;
                let event = Some(events.borrow_and_update().clone()).filter(|event| !event.is_null())?;
                Some((Ok(Frame::data(format!("{event}\n").into())), events))
            });
            return Ok(Response::new(StreamBody::new(lines).boxed_unsync()));
        }
        if let Some(digest) = path.strip_prefix(&route::module("")) {
            let module = self.modules.lock().get(digest).cloned();
            return Ok(module.map_or_else(|| reply(503, "not fetched yet".into()), |bytes| reply(200, bytes)));
        }
        let body: Value = serde_json::from_slice(&request.into_body().collect().await?.to_bytes()).unwrap();
        self.posts.lock().push((path.clone(), token.to_str().unwrap().to_owned(), body.clone()));
        let answer = match path.as_str() {
            route::PINS => json!({"pins": []}),
            route::APPROVALS => {
                let (_open, mut approval) = (self.waiting.clone(), self.approval.subscribe());
                let timeout = Duration::from_secs(body["waitSeconds"].as_u64().unwrap());
                let _ = tokio::time::timeout(timeout, approval.wait_for(Option::is_some)).await;
                self.approval.send_replace(None).unwrap_or(json!({"name": "agent-1", "outcome": "Pending"}))
            }
            _ => Value::Null,
        };
        Ok(reply(200, answer.to_string().into()))
    }
}

type Body = UnsyncBoxBody<Bytes, Infallible>;

fn reply(status: u16, body: Vec<u8>) -> Response<Body> {
    Response::builder().status(status).body(Full::from(body).boxed_unsync()).unwrap()
}

/// A GuardPolicy with this spec, in YAML's flow style.
pub fn policy(spec: &str) -> String {
    format!("apiVersion: outrider.dev/v1alpha1\nkind: GuardPolicy\nmetadata: {{name: test}}\nspec: {spec}\n")
}

/// Each WASM guard's module has the digest `module`.
pub fn bundle(yaml: &str, module: &str) -> Bundle {
    let mut loaded = outrider_policy::load("test.yaml", yaml.as_bytes(), Target::Cluster).unwrap();
    for policy in &mut loaded.policies {
        let guards = policy.spec.guards.iter().flatten().filter(|guard| guard.wasm.is_some());
        policy.modules = guards.map(|guard| (guard.name.clone(), module.to_owned())).collect();
    }
    outrider_policy::compile(loaded.policies, loaded.overrides, Some(Cluster::default())).unwrap()
}

pub async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = tokio::time::Instant::now() + Duration::from_secs(90);
    while !holds() {
        assert!(tokio::time::Instant::now() < deadline, "waited in vain for: {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

//! Authenticated requests to the operator.

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use outrider_control::pod::env;
use outrider_telemetry::{Client, ClientOptions};
use serde::{Serialize, de::DeserializeOwned};

use crate::{PodArgs, StartError};

/// How long a request that the operator answers at once may take.
pub(crate) const PROMPTLY: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 1 << 20;
const MAX_COMPLAINT_BYTES: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub(crate) enum LinkError {
    #[error("the operator cannot be reached: {0}")]
    Unreachable(String),
    #[error("the operator answered {status}: {text}")]
    Status { status: StatusCode, text: String },
    #[error("cannot read the token {}: {error}", path.display())]
    Token { path: PathBuf, error: std::io::Error },
    #[error("the operator's message cannot be read: {0}")]
    Json(#[from] serde_json::Error),
}

impl LinkError {
    pub fn unreachable(cause: impl ToString) -> Self {
        Self::Unreachable(cause.to_string())
    }

    /// Whether the operator is there, and does not take this sidecar for a running pod's.
    pub fn is_rejection(&self) -> bool {
        matches!(self, Self::Status { status: StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, .. })
    }

    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Status { status, .. } => status.is_server_error() || *status == StatusCode::TOO_MANY_REQUESTS,
            Self::Unreachable(_) => true,
            Self::Token { .. } | Self::Json(_) => false,
        }
    }
}

pub(crate) struct Link {
    client: Client,
    base: String,
    token_file: PathBuf,
}

impl Link {
    pub fn new(pod: &PodArgs) -> Result<Self, StartError> {
        let wrong = |name, problem: &str| StartError::Setting { name, problem: problem.to_owned() };
        let unset = "is not set; `outrider sidecar` runs in an injected pod, and `outrider proxy` anywhere else";
        let base = pod.operator_url.as_deref().ok_or_else(|| wrong(env::OPERATOR_URL, unset))?;
        if !base.parse::<http::Uri>().is_ok_and(|url| url.scheme_str() == Some("https")) {
            return Err(wrong(env::OPERATOR_URL, "must be an https:// URL"));
        }
        let extra_roots = pod.operator_ca.as_deref().ok_or_else(|| wrong(env::OPERATOR_CA, unset))?;
        let client = Client::new(ClientOptions { extra_roots, ..ClientOptions::default() })
            .map_err(|error| wrong(env::OPERATOR_CA, &format!("is unusable: {error}")))?;
        Ok(Self { client, base: base.trim_end_matches('/').to_owned(), token_file: pod.token_file.clone() })
    }

    pub async fn post(&self, route: &str, message: &impl Serialize) -> Result<(), LinkError> {
        self.whole(Method::POST, route, serde_json::to_vec(message)?, MAX_REPLY_BYTES, PROMPTLY).await.map(drop)
    }

    /// With the pod's own token, unless another is given.
    pub async fn post_bytes(&self, token: Option<&str>, route: &str, body: Vec<u8>) -> Result<(), LinkError> {
        let bearer = token.and_then(|token| bearer(token).ok()).map_or_else(|| self.bearer(), Ok)?;
        within(3 * PROMPTLY, self.send_as(bearer, Method::POST, route, body)).await.map(drop)
    }

    /// As [`post`](Self::post), with another token than the pod's.
    pub async fn post_as(&self, token: &str, route: &str, message: &impl Serialize) -> Result<(), LinkError> {
        let (bearer, body) = (bearer(token).map_err(LinkError::unreachable)?, serde_json::to_vec(message)?);
        within(PROMPTLY, self.send_as(bearer, Method::POST, route, body)).await.map(drop)
    }

    /// By the token's own claim. The kubelet can't renew it while the API server is away.
    pub fn token_has_expired(&self) -> bool {
        let expiry = || {
            let token = std::fs::read_to_string(&self.token_file).ok()?;
            let claims = data_encoding::BASE64URL_NOPAD.decode(token.split('.').nth(1)?.as_bytes()).ok()?;
            serde_json::from_slice::<serde_json::Value>(&claims).ok()?["exp"].as_i64()
        };
        expiry().is_some_and(|expiry| expiry <= jiff::Timestamp::now().as_second())
    }

    pub async fn ask<R: DeserializeOwned>(
        &self,
        route: &str,
        message: &impl Serialize,
        timeout: Duration,
    ) -> Result<R, LinkError> {
        let reply = self.whole(Method::POST, route, serde_json::to_vec(message)?, MAX_REPLY_BYTES, timeout).await?;
        Ok(serde_json::from_slice(&reply)?)
    }

    pub async fn download(&self, route: &str, limit: usize) -> Result<Bytes, LinkError> {
        self.whole(Method::GET, route, Vec::new(), limit, 3 * PROMPTLY).await
    }

    pub async fn stream(&self, route: &str) -> Result<Incoming, LinkError> {
        within(PROMPTLY, self.send(Method::GET, route, Vec::new())).await
    }

    async fn whole(
        &self,
        method: Method,
        route: &str,
        body: Vec<u8>,
        limit: usize,
        timeout: Duration,
    ) -> Result<Bytes, LinkError> {
        within(timeout, async { collect(self.send(method, route, body).await?, limit).await }).await
    }

    async fn send(&self, method: Method, route: &str, body: Vec<u8>) -> Result<Incoming, LinkError> {
        self.send_as(self.bearer()?, method, route, body).await
    }

    async fn send_as(
        &self,
        bearer: HeaderValue,
        method: Method,
        route: &str,
        body: Vec<u8>,
    ) -> Result<Incoming, LinkError> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{route}", self.base))
            .header(header::AUTHORIZATION, bearer)
            .header(header::CONTENT_TYPE, "application/json")
            .body(body.into())
            .map_err(LinkError::unreachable)?;
        let (head, body) = self.client.send(request).await.map_err(LinkError::unreachable)?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let text = collect(body, MAX_COMPLAINT_BYTES).await.unwrap_or_default();
        Err(LinkError::Status { status: head.status, text: String::from_utf8_lossy(&text).trim().to_owned() })
    }

    fn bearer(&self) -> Result<HeaderValue, LinkError> {
        std::fs::read_to_string(&self.token_file)
            .and_then(|token| bearer(&token).map_err(std::io::Error::other))
            .map_err(|error| LinkError::Token { path: self.token_file.clone(), error })
    }
}

fn bearer(token: &str) -> Result<HeaderValue, header::InvalidHeaderValue> {
    let mut value = HeaderValue::try_from(format!("Bearer {}", token.trim()))?;
    value.set_sensitive(true);
    Ok(value)
}

pub(crate) async fn within<T>(
    timeout: Duration,
    request: impl Future<Output = Result<T, LinkError>>,
) -> Result<T, LinkError> {
    tokio::time::timeout(timeout, request).await.map_err(|_| LinkError::unreachable("no answer in time"))?
}

async fn collect(body: Incoming, limit: usize) -> Result<Bytes, LinkError> {
    Ok(Limited::new(body, limit).collect().await.map_err(LinkError::unreachable)?.to_bytes())
}

//! Carries the exporter's requests over our own client, since in a pod only its sockets escape capture.
//!
//! OTLP's gRPC call has the same protobuf in one frame, which spares the program a second HTTP stack.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderValue, TE};
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use opentelemetry_http::{HttpClient, HttpError};
use tokio::runtime::Handle;

use super::{TraceConfig, TraceConfigError};
use crate::{Client, ClientOptions};

const MAX_REPLY_BYTES: usize = 64 << 10;
/// The gRPC statuses that OTLP says to try again after: cancelled, deadline exceeded, aborted, out of range, unavailable
/// and data loss.
const RETRYABLE: [&str; 6] = ["1", "4", "10", "11", "14", "15"];

#[derive(Clone, Debug)]
pub(super) struct Transport {
    client: Client,
    /// The exporter's thread has no runtime of its own.
    runtime: Handle,
    headers: HeaderMap,
    grpc: bool,
    timeout: Duration,
}

impl Transport {
    pub fn new(config: &TraceConfig) -> Result<Self, TraceConfigError> {
        let public_roots = config.url.scheme_str() == Some("https");
        let client =
            Client::new(ClientOptions { public_roots, extra_roots: &config.roots, http2_only: config.grpc }).map_err(
                |error| TraceConfigError { variable: "OTEL_EXPORTER_OTLP_CERTIFICATE", problem: error.to_string() },
            )?;
        let (headers, grpc, timeout) = (config.headers.clone(), config.grpc, config.timeout);
        Ok(Self { client, runtime: Handle::current(), headers, grpc, timeout })
    }

    async fn send(self, mut request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        request.headers_mut().extend(self.headers);
        let request = if self.grpc { as_grpc(request) } else { request };
        let (mut head, body) = self.client.send(request).await?.into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await?;
        if !self.grpc {
            return Ok(Response::from_parts(head, body.to_bytes()));
        }
        head.status = match body.trailers().unwrap_or(&head.headers).get("grpc-status") {
            Some(status) if RETRYABLE.iter().any(|retryable| status == retryable) => StatusCode::SERVICE_UNAVAILABLE,
            Some(status) if status != "0" => StatusCode::BAD_REQUEST,
            _ => head.status,
        };
        Ok(Response::from_parts(head, Bytes::new()))
    }
}

fn as_grpc(request: Request<Bytes>) -> Request<Bytes> {
    let (mut head, message) = request.into_parts();
    let encoding = head.headers.remove(CONTENT_ENCODING);
    let frame = [&[u8::from(encoding.is_some())][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    head.headers.extend(encoding.map(|encoding| (http::HeaderName::from_static("grpc-encoding"), encoding)));
    head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    head.headers.insert(TE, HeaderValue::from_static("trailers"));
    Request::from_parts(head, frame.into())
}

#[async_trait::async_trait]
impl HttpClient for Transport {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (timeout, sending) = (self.timeout, self.clone().send(request));
        self.runtime.spawn(async move { tokio::time::timeout(timeout, sending).await }).await??
    }
}

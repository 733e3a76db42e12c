//! Sends a batch of spans to a collector, over OTLP's HTTP or gRPC transport.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderValue, TE};
use http::{Method, Request};
use http_body_util::{BodyExt, Limited};
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans};
use prost::Message;
use prost::encoding::bytes::encode as encode_field;

use super::config::TraceConfig;
use super::span::attribute;
use crate::client::Client;

/// Field numbers of `ScopeSpans.spans`, `ResourceSpans.scope_spans` and `ExportTraceServiceRequest.resource_spans`.
/// Spans wait in the queue already encoded, at a fifth of the memory, so the messages around them are joined here.
const SPANS: u32 = 2;
const SCOPE_SPANS: u32 = 2;
const RESOURCE_SPANS: u32 = 1;

pub(super) async fn send(client: &Client, config: &TraceConfig, spans: &[Vec<u8>]) -> Result<(), String> {
    let mut body = encode(config, spans);
    let mut headers = config.headers.clone();
    if config.grpc {
        // gRPC frames a message with a byte for "not compressed" and its length.
        let length = body.len() as u32;
        body.splice(..0, [0].into_iter().chain(length.to_be_bytes()));
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    let content_type = if config.grpc { "application/grpc" } else { "application/x-protobuf" };
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    let mut request = Request::new(Bytes::from(body));
    *request.method_mut() = Method::POST;
    *request.uri_mut() = config.url.clone();
    *request.headers_mut() = headers;

    let (head, body) = client.send(request).await.map_err(|error| error.to_string())?.into_parts();
    let body = Limited::new(body, 64 << 10).collect().await.map_err(|error| error.to_string())?;
    if !head.status.is_success() {
        return Err(format!("the collector answered {}", head.status));
    }
    match body.trailers().unwrap_or(&head.headers).get("grpc-status") {
        Some(status) if status != "0" => Err(format!("the collector answered with gRPC status {status:?}")),
        _ => Ok(()),
    }
}

fn encode(config: &TraceConfig, spans: &[Vec<u8>]) -> Vec<u8> {
    let scope = InstrumentationScope {
        name: "outrider".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        ..Default::default()
    };
    let mut scope_spans = ScopeSpans { scope: Some(scope), ..Default::default() }.encode_to_vec();
    for span in spans {
        encode_field(SPANS, span, &mut scope_spans);
    }
    let attributes = config.resource.iter().map(|(key, value)| attribute(key, value.as_str())).collect();
    let resource = Some(Resource { attributes, ..Default::default() });
    let mut resource_spans = ResourceSpans { resource, ..Default::default() }.encode_to_vec();
    encode_field(SCOPE_SPANS, &scope_spans, &mut resource_spans);
    let mut request = Vec::new();
    encode_field(RESOURCE_SPANS, &resource_spans, &mut request);
    request
}

//! A finished span. Spans are built after the fact from timings, so an exchange that is not sampled builds none.

use std::time::{Duration, SystemTime};

use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1 as otlp;

use super::context::{TraceContext, random_id};

pub use otlp::span::SpanKind;

#[derive(Clone, Debug)]
pub struct Span(pub(super) otlp::Span);

/// An attribute's value.
pub struct Value(any_value::Value);

impl Span {
    /// The span at `context`, which [`Tracer::sample`](crate::Tracer::sample) gave for `parent`.
    pub fn new(
        name: impl Into<String>,
        kind: SpanKind,
        context: TraceContext,
        parent: Option<TraceContext>,
        start: SystemTime,
        duration: Duration,
    ) -> Self {
        let start = start.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self(otlp::Span {
            trace_id: context.trace_id.to_be_bytes().into(),
            span_id: context.span_id.to_be_bytes().into(),
            parent_span_id: parent.map(|parent| parent.span_id.to_be_bytes().into()).unwrap_or_default(),
            name: name.into(),
            kind: kind.into(),
            start_time_unix_nano: start.as_nanos() as u64,
            end_time_unix_nano: (start + duration).as_nanos() as u64,
            ..Default::default()
        })
    }

    /// A span under this one, starting `offset` after it.
    pub fn child(&self, name: impl Into<String>, kind: SpanKind, offset: Duration, duration: Duration) -> Self {
        let start = self.0.start_time_unix_nano + offset.as_nanos() as u64;
        Self(otlp::Span {
            trace_id: self.0.trace_id.clone(),
            span_id: random_id().to_be_bytes().into(),
            parent_span_id: self.0.span_id.clone(),
            name: name.into(),
            kind: kind.into(),
            start_time_unix_nano: start,
            end_time_unix_nano: start + duration.as_nanos() as u64,
            ..Default::default()
        })
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) -> &mut Self {
        self.0.attributes.push(attribute(key, value));
        self
    }

    pub fn set_some(&mut self, key: &str, value: Option<impl Into<Value>>) -> &mut Self {
        self.0.attributes.extend(value.map(|value| attribute(key, value)));
        self
    }

    /// Gives the span the error status.
    pub fn fail(&mut self, message: impl Into<String>) -> &mut Self {
        self.0.status = Some(otlp::Status { message: message.into(), code: otlp::status::StatusCode::Error.into() });
        self
    }
}

pub(super) fn attribute(key: &str, value: impl Into<Value>) -> KeyValue {
    KeyValue { key: key.to_owned(), value: Some(AnyValue { value: Some(value.into().0) }), ..Default::default() }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self(any_value::Value::StringValue(text))
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self(any_value::Value::IntValue(number))
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self(any_value::Value::BoolValue(flag))
    }
}

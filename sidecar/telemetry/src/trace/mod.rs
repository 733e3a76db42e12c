//! The OpenTelemetry SDK, set up so that a block is always traced, and a dead collector slows nothing.

mod config;
mod transport;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Link, SpanBuilder, SpanKind, TraceContextExt, TraceId, TracerProvider};
use opentelemetry::{Context, InstrumentationScope, KeyValue};
use opentelemetry_otlp::{Protocol, RetryPolicy, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, Sampler, SamplingDecision, SamplingResult, SdkTracer, SdkTracerProvider,
    ShouldSample, Span, SpanData, SpanExporter,
};

pub use self::config::{TraceConfig, TraceConfigError};
use self::transport::Transport;

/// The spans of an exchange that has been sampled must all fit the queue.
const CHILDREN: usize = 8;

/// Cheap to clone.
#[derive(Clone)]
pub struct Tracer {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
    queue: Arc<Queue>,
}

/// The SDK does not tell how full its queue is, or what it drops.
#[derive(Debug, Default)]
struct Queue {
    room: usize,
    spans: AtomicUsize,
    dropped: AtomicU64,
    is_failing: AtomicBool,
}

/// The context that a `traceparent` continues. One that is malformed continues none.
pub fn parent_context(traceparent: Option<&str>) -> Context {
    let Some(traceparent) = traceparent else { return Context::new() };
    let carrier = HashMap::from([("traceparent".to_owned(), traceparent.to_owned())]);
    TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier)
}

impl Tracer {
    /// Starts exporting, over the current tokio runtime, if the `OTEL_*` variables ask for it. Telemetry never stops a
    /// program, so a variable that can't be used is logged.
    pub fn from_variables(
        variable: impl Fn(&str) -> Option<String>,
        service: &str,
        resource: &[(&str, &str)],
    ) -> Option<Self> {
        let own = [(crate::attribute::SERVICE_NAME, service), ("service.version", env!("CARGO_PKG_VERSION"))];
        let started = TraceConfig::read(variable, &[&own, resource].concat())
            .and_then(|config| config.map(Self::start).transpose());
        started.inspect_err(|error| tracing::error!(%error, "traces are not exported")).ok()?
    }

    pub fn start(config: TraceConfig) -> Result<Self, TraceConfigError> {
        // The exporter gives up at its timeout, which comes before this many tries.
        let retries = RetryPolicy::recommended().with_max_retries(16).with_max_delay(Duration::from_secs(5));
        let exporter = opentelemetry_otlp::SpanExporter::builder()
            .with_http()
            .with_http_client(Transport::new(&config)?)
            .with_protocol(Protocol::HttpBinary)
            .with_endpoint(config.url.to_string())
            .with_timeout(config.timeout)
            .with_retry_policy(retries)
            .build()
            .map_err(|error| TraceConfigError { variable: "OTEL_EXPORTER_OTLP_*", problem: error.to_string() })?;
        let queue = Arc::new(Queue { room: config.max_queue, ..Queue::default() });
        let batches = BatchConfigBuilder::default()
            .with_max_queue_size(config.max_queue + 4 * CHILDREN)
            .with_max_export_batch_size(config.max_batch)
            .with_scheduled_delay(config.delay);
        let processor =
            BatchSpanProcessor::builder(Counted { exporter, queue: queue.clone() }).with_batch_config(batches.build());
        let resource = config.resource.into_iter().map(|(key, value)| KeyValue::new(key, value));
        let provider = SdkTracerProvider::builder()
            .with_span_processor(processor.build())
            .with_sampler(Admission { sampler: config.sampler, queue: queue.clone() })
            .with_resource(Resource::builder_empty().with_attributes(resource).build())
            .build();
        let scope = InstrumentationScope::builder("outrider").with_version(env!("CARGO_PKG_VERSION")).build();
        Ok(Self { tracer: provider.tracer_with_scope(scope), provider, queue })
    }

    /// `always` overrides the sampler, and may use a part of the queue that others cannot.
    pub fn start_span(&self, span: SpanBuilder, parent: &Context, always: bool) -> Span {
        match always {
            true => span.start_with_context(&self.tracer, &parent.with_value(Always)),
            false => span.start_with_context(&self.tracer, parent),
        }
    }

    /// How many traces were dropped because the queue was full, or batches because the collector never took them.
    pub fn dropped(&self) -> u64 {
        self.queue.dropped.load(Relaxed)
    }

    /// Sends what is queued, giving up after a second.
    pub async fn close(&self) {
        let provider = self.provider.clone();
        let _ = tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(Duration::from_secs(1))).await;
    }
}

struct Always;

#[derive(Clone, Debug)]
struct Admission {
    sampler: Sampler,
    queue: Arc<Queue>,
}

impl ShouldSample for Admission {
    fn should_sample(
        &self,
        parent: Option<&Context>,
        trace_id: TraceId,
        name: &str,
        kind: &SpanKind,
        attributes: &[KeyValue],
        links: &[Link],
    ) -> SamplingResult {
        let (mut result, Queue { room, spans, dropped, .. }) =
            (self.sampler.should_sample(parent, trace_id, name, kind, attributes, links), &*self.queue);
        let is_own =
            |parent: &Context| parent.span().span_context().is_sampled() && !parent.span().span_context().is_remote();
        let room = match parent {
            Some(parent) if is_own(parent) => room + 4 * CHILDREN,
            Some(parent) if parent.get::<Always>().is_some() => *room,
            _ if result.decision == SamplingDecision::RecordAndSample => room - room / 4,
            _ => return result,
        };
        let fits = spans.fetch_update(Relaxed, Relaxed, |queued| (queued < room).then_some(queued + 1)).is_ok();
        dropped.fetch_add(u64::from(!fits), Relaxed);
        result.decision = if fits { SamplingDecision::RecordAndSample } else { SamplingDecision::Drop };
        result
    }
}

#[derive(Debug)]
struct Counted {
    exporter: opentelemetry_otlp::SpanExporter,
    queue: Arc<Queue>,
}

impl SpanExporter for Counted {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let count = batch.len();
        let outcome = self.exporter.export(batch).await;
        self.queue.spans.fetch_sub(count, Relaxed);
        self.queue.dropped.fetch_add(outcome.is_err().into(), Relaxed);
        if let (false, Err(error)) = (self.queue.is_failing.swap(outcome.is_err(), Relaxed), &outcome) {
            tracing::warn!(%error, "cannot export traces; traffic is not affected");
        }
        outcome
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

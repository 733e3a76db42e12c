//! Sampling, and a bounded queue between the spans' makers and the collector, so that a dead one slows nothing.

mod config;
mod context;
mod otlp;
mod span;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use prost::Message;
use tokio::sync::Notify;

pub use config::{TraceConfig, TraceConfigError};
pub use context::{TraceContext, random_id};
pub use span::{Span, SpanKind, Value};

use crate::{Backoff, Client, ClientOptions};

/// Cheap to clone.
#[derive(Clone)]
pub struct Tracer(Arc<Shared>);

struct Shared {
    config: TraceConfig,
    client: Client,
    queue: Mutex<VecDeque<Vec<u8>>>,
    wake: Notify,
    /// Held while a batch is out of the queue, so that a flush waits for it.
    sending: tokio::sync::Mutex<()>,
    dropped: AtomicU64,
}

impl Tracer {
    /// Starts exporting, on the current tokio runtime, if the `OTEL_*` variables ask for it.
    pub fn from_env(service: &str, resource: &[(&str, &str)]) -> Result<Option<Self>, TraceConfigError> {
        Self::from_variables(|name| std::env::var(name).ok(), service, resource)
    }

    /// As [`from_env`](Self::from_env), with the variables from elsewhere.
    pub fn from_variables(
        variable: impl Fn(&str) -> Option<String>,
        service: &str,
        resource: &[(&str, &str)],
    ) -> Result<Option<Self>, TraceConfigError> {
        let own = [(crate::attribute::SERVICE_NAME, service), ("service.version", env!("CARGO_PKG_VERSION"))];
        TraceConfig::read(variable, &[&own, resource].concat())?.map(Self::start).transpose()
    }

    pub fn start(config: TraceConfig) -> Result<Self, TraceConfigError> {
        let public_roots = config.url.scheme_str() == Some("https");
        let client =
            Client::new(ClientOptions { public_roots, extra_roots: &config.roots, http2_only: config.grpc })
                .map_err(|e| TraceConfigError { variable: "OTEL_EXPORTER_OTLP_CERTIFICATE", problem: e.to_string() })?;
        let shared = Arc::new(Shared {
            config,
            client,
            queue: Mutex::default(),
            wake: Notify::new(),
            sending: Default::default(),
            dropped: AtomicU64::new(0),
        });
        tokio::spawn(shared.clone().run());
        Ok(Self(shared))
    }

    /// The context for a new span under `parent`, if it is to be recorded. `always` overrides the sampler, and may
    /// use a part of the queue that others cannot.
    pub fn sample(&self, parent: Option<TraceContext>, always: bool) -> Option<TraceContext> {
        let config = &self.0.config;
        let fresh = || u128::from(random_id()) << 64 | u128::from(random_id());
        let trace_id = parent.map_or_else(fresh, |parent| parent.trace_id);
        let wanted = match parent {
            Some(parent) if config.parent_based => parent.sampled,
            _ => config.ratio >= 1.0 || (trace_id as u64 as f64) < config.ratio * u64::MAX as f64,
        };
        if !always && !wanted {
            return None;
        }
        let room = if always { config.max_queue } else { config.max_queue - config.max_queue / 4 };
        if self.0.queue.lock().len() >= room {
            self.0.dropped.fetch_add(1, Relaxed);
            return None;
        }
        Some(TraceContext { trace_id, span_id: random_id(), sampled: true })
    }

    /// Queues the spans of a context that [`sample`](Self::sample) gave.
    pub fn export(&self, spans: impl IntoIterator<Item = Span>) {
        let encoded: Vec<_> = spans.into_iter().map(|span| span.0.encode_to_vec()).collect();
        let mut queue = self.0.queue.lock();
        let before = queue.len();
        queue.extend(encoded);
        if before == 0 || (before..=queue.len()).contains(&self.0.config.max_batch) {
            self.0.wake.notify_one();
        }
    }

    /// How many traces were dropped because the queue was full, or batches because the collector never took them.
    pub fn dropped(&self) -> u64 {
        self.0.dropped.load(Relaxed)
    }

    /// Sends what is queued, giving up after a second.
    pub async fn flush(&self) {
        let all = async { while self.0.send_batch().await == Ok(true) {} };
        let _ = tokio::time::timeout(Duration::from_secs(1), all).await;
    }
}

impl Shared {
    /// A batch is given up after this many failures in a row, in case the batch itself is what the collector refuses.
    const ATTEMPTS: u32 = 8;

    async fn run(self: Arc<Self>) {
        let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));
        let mut failures = 0;
        loop {
            while self.queued() == 0 {
                self.wake.notified().await;
            }
            let full = async {
                while self.queued() < self.config.max_batch {
                    self.wake.notified().await;
                }
            };
            let _ = tokio::time::timeout(self.config.delay, full).await;
            let Err(error) = self.send_batch().await else {
                failures = 0;
                backoff.reset();
                continue;
            };
            failures += 1;
            if failures == 1 {
                tracing::warn!(error, "cannot export traces; traffic is not affected");
            } else if failures % Self::ATTEMPTS == 0 {
                self.take_batch();
                self.dropped.fetch_add(1, Relaxed);
            }
            tokio::time::sleep(backoff.pause()).await;
        }
    }

    fn queued(&self) -> usize {
        self.queue.lock().len()
    }

    fn take_batch(&self) -> Vec<Vec<u8>> {
        let mut queue = self.queue.lock();
        let count = queue.len().min(self.config.max_batch);
        queue.drain(..count).collect()
    }

    /// False when there was nothing to send. A batch that fails goes back to the front of the queue.
    async fn send_batch(&self) -> Result<bool, String> {
        let _sending = self.sending.lock().await;
        let batch = self.take_batch();
        if batch.is_empty() {
            return Ok(false);
        }
        let sent = tokio::time::timeout(self.config.timeout, otlp::send(&self.client, &self.config, &batch)).await;
        sent.unwrap_or_else(|_| Err("the collector did not answer in time".into())).map(|()| true).inspect_err(|_| {
            let mut queue = self.queue.lock();
            batch.into_iter().rev().for_each(|span| queue.push_front(span));
        })
    }
}

//! The operator's Prometheus metrics, and its probes. No label comes from a request.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use http::{StatusCode, header};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use crate::Operator;

type By<const N: usize, M> = Family<[(&'static str, &'static str); N], M>;

pub struct Metrics {
    registry: Registry,
    /// By `webhook` and `result`: `allowed` or `refused`.
    pub admissions: By<2, Counter>,
    pub admission_seconds: Histogram,
    pub watches: Gauge,
    /// By `state`: `current`, `stale` or, as well as one of those, `bypassable`. The same on each replica.
    pub pods: By<1, Gauge>,
    /// By `ready`: `true` or `false`. The same on each replica.
    pub policies: By<1, Gauge>,
    pub overrides_active: Gauge,
    pub approvals_pending: Gauge,
    pub leader: Gauge,
    pub archive_healthy: Gauge,
    /// By `kind` and `result`: `ok` or `error`.
    pub writes: By<2, Counter>,
    pub authentication_failures: Counter,
    pub events_dropped: Counter,
    pub certificate_rotations: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
            let metric = M::default();
            registry.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("outrider_operator");
        let r = &mut registry;
        let admission_seconds = Histogram::new([5e-4, 1e-3, 25e-4, 5e-3, 0.01, 0.025, 0.1, 0.5, 2.5]);
        r.register("admission_seconds", "Time spent on an admission review", admission_seconds.clone());
        Self {
            admissions: add(r, "admissions", "Admission reviews"),
            admission_seconds,
            watches: add(r, "watches", "Sidecars that hold a watch on this replica"),
            pods: add(r, "pods", "Guarded pods"),
            policies: add(r, "policies", "Policies of both scopes"),
            overrides_active: add(r, "overrides_active", "Overrides in force"),
            approvals_pending: add(r, "approvals_pending", "Approvals that wait for a person"),
            leader: add(r, "leader", "1 on the replica that writes statuses"),
            archive_healthy: add(r, "archive_healthy", "1 while audit records are being kept, and -1 with no archive"),
            writes: add(r, "writes", "Writes to the Kubernetes API"),
            authentication_failures: add(r, "authentication_failures", "Requests with no valid sidecar token"),
            events_dropped: add(r, "events_dropped", "Kubernetes Events left out by the rate limit"),
            certificate_rotations: add(r, "certificate_rotations", "Serving certificates replaced"),
            registry,
        }
    }
}

impl Metrics {
    /// Counts a write, and logs it if it failed for a reason that is not routine.
    pub fn wrote<T>(&self, kind: &'static str, result: kube::Result<T>) -> kube::Result<T> {
        let routine = |status: &kube::core::Status| {
            let mut causes = status.details.iter().flat_map(|details| &details.causes);
            matches!(status.code, 404 | 409) || causes.any(|cause| cause.reason == "NamespaceTerminating")
        };
        let failure = result.as_ref().err().filter(|e| !matches!(e, kube::Error::Api(status) if routine(status)));
        if let Some(error) = failure {
            tracing::warn!(kind, %error, "a write failed");
        }
        self.writes.get_or_create(&[("kind", kind), ("result", if failure.is_some() { "error" } else { "ok" })]).inc();
        result
    }
}

pub fn routes(operator: Arc<Operator>) -> Router {
    let ready = async |State(operator): State<Arc<Operator>>| match operator.ready.load(Ordering::Relaxed) {
        true => StatusCode::OK,
        false => StatusCode::SERVICE_UNAVAILABLE,
    };
    let metrics = async |State(operator): State<Arc<Operator>>| {
        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut text, &operator.metrics.registry);
        ([(header::CONTENT_TYPE, outrider_telemetry::METRICS_CONTENT_TYPE)], text)
    };
    Router::new()
        .route("/livez", get(async || StatusCode::OK))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .with_state(operator)
}

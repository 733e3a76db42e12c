//! Every Prometheus metric of the sidecar. Dashboards and alerts query these.
//!
//! No label comes from traffic: hosts, paths and tool names belong in the audit log and in traces.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

/// The `Content-Type` of [`Metrics::render`].
pub const METRICS_CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// Past this many series of findings, new ones are counted under `other`.
const MAX_FINDING_SERIES: usize = 256;
const LATENCY_BUCKETS: [f64; 13] = [25e-6, 5e-5, 1e-4, 25e-5, 5e-4, 1e-3, 25e-4, 5e-3, 0.01, 0.025, 0.1, 0.5, 2.5];

type Fixed<const N: usize> = [(&'static str, &'static str); N];
type Named<const N: usize> = [(&'static str, String); N];

pub struct Metrics {
    registry: Registry,
    finding_series: AtomicUsize,
    /// `outrider_decisions_total{kind, verdict}`
    decisions: Family<Fixed<2>, Counter>,
    /// `outrider_findings_total{policy, guard, rule, verdict, enforced}`
    findings: Family<Named<5>, Counter>,
    /// `outrider_unscanned_total{reason}`
    unscanned: Family<Fixed<1>, Counter>,
    /// `outrider_tokens_total{type}`: `input` or `output`
    tokens: Family<Fixed<1>, Counter>,
    /// `outrider_added_latency_seconds`, a histogram
    added_latency: Histogram,
    /// `outrider_approvals_total{outcome}`: `approved`, `denied`, `timeout` or `unavailable`
    approvals: Family<Fixed<1>, Counter>,
    /// `outrider_policy_info{digest}`, always 1
    policy: Family<Named<1>, Gauge>,
    /// `outrider_policy_loads_total{result}`: `applied` or `refused`
    policy_loads: Family<Fixed<1>, Counter>,
    /// `outrider_dropped_total{what}`: `audit`, `sink` or `trace`
    dropped: Family<Fixed<1>, Counter>,
    /// `outrider_policy_stale`
    pub policy_stale: Gauge,
    /// `outrider_approvals_pending`
    pub approvals_pending: Gauge,
    /// `outrider_operator_connected`
    pub operator_connected: Gauge,
    /// `outrider_audit_healthy`
    pub audit_healthy: Gauge,
    /// `outrider_exchange_errors_total`
    pub exchange_errors: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
            let metric = M::default();
            registry.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("outrider");
        let r = &mut registry;
        let added_latency = Histogram::new(LATENCY_BUCKETS);
        r.register("added_latency_seconds", "Time spent inspecting an exchange", added_latency.clone());
        let metrics = Self {
            decisions: add(r, "decisions", "Exchanges, connections and messages judged"),
            findings: add(r, "findings", "Rules that fired"),
            unscanned: add(r, "unscanned", "Exchanges of which some part passed unscanned"),
            tokens: add(r, "tokens", "Tokens that models' providers have reported"),
            added_latency,
            approvals: add(r, "approvals", "Requests for approval, by how they ended"),
            policy: add(r, "policy_info", "The bundle in force"),
            policy_loads: add(r, "policy_loads", "Attempts to put a policy in force"),
            dropped: add(r, "dropped", "Audit records, sink messages and traces lost to a full queue"),
            policy_stale: add(r, "policy_stale", "Whether the newest policy is refused and an older one runs"),
            approvals_pending: add(r, "approvals_pending", "Calls waiting for a person"),
            operator_connected: add(r, "operator_connected", "Whether the watch on the operator is open"),
            audit_healthy: add(r, "audit_healthy", "Whether audit records can be written"),
            exchange_errors: add(r, "exchange_errors", "Exchanges that failed for a reason other than policy"),
            registry,
            finding_series: AtomicUsize::new(0),
        };
        // A counter that first appears at 1 shows no increase, and the first block is the one to see.
        for verdict in ["Allow", "Warn", "Rewrite", "Block"] {
            drop(metrics.decisions.get_or_create(&[("kind", "Http"), ("verdict", verdict)]));
        }
        metrics.tokens(Some(0), Some(0));
        drop(metrics.policy_loads.get_or_create(&[("result", "refused")]));
        metrics
    }
}

impl Metrics {
    pub fn decision(&self, kind: &'static str, verdict: &'static str, added: Option<Duration>) {
        self.decisions.get_or_create(&[("kind", kind), ("verdict", verdict)]).inc();
        if let Some(added) = added {
            self.added_latency.observe(added.as_secs_f64());
        }
    }

    pub fn finding(&self, policy: &str, guard: &str, rule: &str, verdict: &str, enforced: bool) {
        let labels = |policy, guard, rule| {
            let enforced = if enforced { "true" } else { "false" };
            [("policy", policy), ("guard", guard), ("rule", rule), ("verdict", verdict), ("enforced", enforced)]
                .map(|(name, value)| (name, label(value)))
        };
        let mut series = labels(policy, guard, rule);
        let is_new = self.findings.get(&series).is_none();
        if is_new && self.finding_series.fetch_add(1, Relaxed) >= MAX_FINDING_SERIES {
            series = labels("other", "other", "other");
        }
        self.findings.get_or_create(&series).inc();
    }

    pub fn tokens(&self, input: Option<u64>, output: Option<u64>) {
        for (kind, count) in [("input", input), ("output", output)] {
            if let Some(count) = count {
                self.tokens.get_or_create(&[("type", kind)]).inc_by(count);
            }
        }
    }

    pub fn unscanned(&self, reason: &'static str) {
        self.unscanned.get_or_create(&[("reason", reason)]).inc();
    }

    pub fn approval(&self, outcome: &'static str) {
        self.approvals.get_or_create(&[("outcome", outcome)]).inc();
    }

    pub fn policy_applied(&self, digest: &str) {
        self.policy.clear();
        self.policy.get_or_create(&[("digest", label(digest))]).set(1);
        self.policy_loads.get_or_create(&[("result", "applied")]).inc();
    }

    pub fn policy_refused(&self) {
        self.policy_loads.get_or_create(&[("result", "refused")]).inc();
    }

    /// Brings a count that is kept elsewhere up to `total`.
    pub fn dropped(&self, what: &'static str, total: u64) {
        let counter = self.dropped.get_or_create(&[("what", what)]);
        counter.inner().fetch_max(total, Relaxed);
    }

    pub fn render(&self) -> String {
        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}

/// Names come from users' policies, and the encoder writes label values as they are.
fn label(value: &str) -> String {
    value.chars().take(96).map(|c| if c == '"' || c == '\\' || c.is_control() { '_' } else { c }).collect()
}

//! Traces against a collector on loopback, the `OTEL_*` variables, and the metrics' text.

mod export;
mod metrics;
mod settings;

use outrider_telemetry::{TraceConfig, TraceConfigError};

fn config(variables: &[(&str, &str)]) -> Result<Option<TraceConfig>, TraceConfigError> {
    let variable = |name: &str| variables.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string());
    TraceConfig::read(variable, &[("service.name", "outrider-sidecar"), ("k8s.pod.name", "agent")])
}

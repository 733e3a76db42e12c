//! Reads the standard `OTEL_*` variables.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Uri};

const GRPC_METHOD: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";

#[derive(Debug, thiserror::Error)]
#[error("{variable}: {problem}")]
pub struct TraceConfigError {
    pub variable: &'static str,
    pub problem: String,
}

#[derive(Clone, Debug)]
pub struct TraceConfig {
    pub url: Uri,
    pub grpc: bool,
    pub headers: HeaderMap,
    /// Roots to trust besides the public ones, as PEM text.
    pub roots: String,
    pub timeout: Duration,
    /// Resource attributes, `service.name` among them.
    pub resource: Vec<(String, String)>,
    /// Whether a parent's decision to sample, or not to, is followed.
    pub parent_based: bool,
    /// The share of other traces that is sampled.
    pub ratio: f64,
    pub delay: Duration,
    pub max_queue: usize,
    pub max_batch: usize,
}

impl TraceConfig {
    /// `None` when no endpoint is set, or tracing is turned off. `resource` holds defaults that variables override.
    pub fn read(
        variable: impl Fn(&str) -> Option<String>,
        resource: &[(&str, &str)],
    ) -> Result<Option<Self>, TraceConfigError> {
        let get = |name: &str| variable(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        let is = |name, value: &str| get(name).is_some_and(|set| set.eq_ignore_ascii_case(value));
        let otlp = |name| {
            get(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| get(&format!("OTEL_EXPORTER_OTLP_{name}")))
        };
        let whole = |variable, value: Option<String>, default: u32| match value {
            Some(text) => text.parse().map_err(|_| wrong(variable, format!("{text:?} is not a whole number"))),
            None => Ok(default),
        };
        let number = |variable, default| whole(variable, get(variable), default);

        let Some(endpoint) = otlp("ENDPOINT") else { return Ok(None) };
        if is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none") {
            return Ok(None);
        }
        let grpc = match otlp("PROTOCOL").as_deref() {
            Some("grpc") => true,
            Some("http/protobuf") => false,
            // The port is gRPC's own, so HTTP sent there could only fail.
            None => endpoint.trim_end_matches('/').ends_with(":4317"),
            Some(other) => {
                return Err(wrong("OTEL_EXPORTER_OTLP_PROTOCOL", format!("use grpc or http/protobuf, not {other:?}")));
            }
        };
        let mut url = match (grpc, get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")) {
            (true, _) => format!("{}{GRPC_METHOD}", endpoint.trim_end_matches('/')),
            (false, None) => format!("{}/v1/traces", endpoint.trim_end_matches('/')),
            (false, Some(exact)) => exact,
        };
        if grpc && !url.contains("://") {
            url = format!("{}://{url}", if otlp("INSECURE").as_deref() == Some("true") { "http" } else { "https" });
        }
        let url = url.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        let url =
            url.ok_or_else(|| wrong("OTEL_EXPORTER_OTLP_ENDPOINT", "give a URL such as http://collector:4318"))?;

        let sampler = get("OTEL_TRACES_SAMPLER").unwrap_or_else(|| "parentbased_always_on".into());
        let ratio = match sampler.trim_start_matches("parentbased_") {
            "always_on" => 1.0,
            "always_off" => 0.0,
            "traceidratio" => get("OTEL_TRACES_SAMPLER_ARG")
                .map_or(Some(1.0), |ratio| ratio.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio)))
                .ok_or_else(|| wrong("OTEL_TRACES_SAMPLER_ARG", "give a number from 0 to 1"))?,
            _ => {
                let known = "use always_on, always_off or traceidratio, with or without parentbased_";
                return Err(wrong("OTEL_TRACES_SAMPLER", known));
            }
        };

        let mut resource: Vec<_> = resource.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
        let service = get("OTEL_SERVICE_NAME").map(|name| (crate::attribute::SERVICE_NAME.to_owned(), name));
        for (key, value) in pairs(get("OTEL_RESOURCE_ATTRIBUTES")).into_iter().chain(service) {
            resource.retain(|(known, _)| *known != key);
            resource.push((key, value));
        }
        let roots = otlp("CERTIFICATE").map(|path| {
            std::fs::read_to_string(&path).map_err(|e| wrong("OTEL_EXPORTER_OTLP_CERTIFICATE", format!("{path}: {e}")))
        });
        Ok(Some(Self {
            url,
            grpc,
            headers: headers(otlp("HEADERS"))?,
            roots: roots.transpose()?.unwrap_or_default(),
            timeout: Duration::from_millis(whole("OTEL_EXPORTER_OTLP_TIMEOUT", otlp("TIMEOUT"), 10_000)?.into()),
            resource,
            parent_based: sampler.starts_with("parentbased_"),
            ratio,
            delay: Duration::from_millis(number("OTEL_BSP_SCHEDULE_DELAY", 1000)?.into()),
            max_queue: number("OTEL_BSP_MAX_QUEUE_SIZE", 2048)? as usize,
            max_batch: number("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512)?.max(1) as usize,
        }))
    }
}

fn headers(list: Option<String>) -> Result<HeaderMap, TraceConfigError> {
    let header = |(name, value): (String, String)| {
        let mut value = HeaderValue::try_from(value).ok()?;
        value.set_sensitive(true);
        Some((HeaderName::try_from(name).ok()?, value))
    };
    let headers = pairs(list).into_iter().map(header).collect::<Option<_>>();
    headers.ok_or_else(|| wrong("OTEL_EXPORTER_OTLP_HEADERS", "give name=value pairs, separated by commas"))
}

fn pairs(list: Option<String>) -> Vec<(String, String)> {
    let decode = |text: &str| percent_encoding::percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
    let list = list.unwrap_or_default();
    list.split(',').filter_map(|pair| pair.split_once('=')).map(|(key, value)| (decode(key), decode(value))).collect()
}

fn wrong(variable: &'static str, problem: impl Into<String>) -> TraceConfigError {
    TraceConfigError { variable, problem: problem.into() }
}

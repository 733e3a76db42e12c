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
        let variables = Variables(&variable);
        let Some(endpoint) = variables.otlp("ENDPOINT") else { return Ok(None) };
        if variables.is("OTEL_SDK_DISABLED", "true") || variables.is("OTEL_TRACES_EXPORTER", "none") {
            return Ok(None);
        }
        let endpoint = endpoint.trim_end_matches('/');
        let grpc = variables.wants_grpc(endpoint)?;
        let sampler = variables.get("OTEL_TRACES_SAMPLER").unwrap_or_else(|| "parentbased_always_on".into());
        let number = |name, default| whole(name, variables.get(name), default);
        let timeout = whole("OTEL_EXPORTER_OTLP_TIMEOUT", variables.otlp("TIMEOUT"), 10_000)?;
        Ok(Some(Self {
            url: variables.url(endpoint, grpc)?,
            grpc,
            headers: headers(variables.otlp("HEADERS"))?,
            roots: variables.roots()?,
            timeout: Duration::from_millis(timeout.into()),
            resource: variables.resource(resource),
            parent_based: sampler.starts_with("parentbased_"),
            ratio: variables.ratio(&sampler)?,
            delay: Duration::from_millis(number("OTEL_BSP_SCHEDULE_DELAY", 1000)?.into()),
            max_queue: number("OTEL_BSP_MAX_QUEUE_SIZE", 2048)? as usize,
            max_batch: number("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512)?.max(1) as usize,
        }))
    }
}

struct Variables<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    /// An empty one counts as unset.
    fn get(&self, name: &str) -> Option<String> {
        (self.0)(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    fn is(&self, name: &str, value: &str) -> bool {
        self.get(name).is_some_and(|set| set.eq_ignore_ascii_case(value))
    }

    /// The exporter's setting for traces, or else the one for all signals.
    fn otlp(&self, name: &str) -> Option<String> {
        self.get(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
            .or_else(|| self.get(&format!("OTEL_EXPORTER_OTLP_{name}")))
    }

    fn wants_grpc(&self, endpoint: &str) -> Result<bool, TraceConfigError> {
        match self.otlp("PROTOCOL").as_deref() {
            Some("grpc") => Ok(true),
            Some("http/protobuf") => Ok(false),
            // The port is gRPC's own, so HTTP sent there could only fail.
            None => Ok(endpoint.ends_with(":4317")),
            Some(other) => {
                Err(wrong("OTEL_EXPORTER_OTLP_PROTOCOL", format!("use grpc or http/protobuf, not {other:?}")))
            }
        }
    }

    fn url(&self, endpoint: &str, grpc: bool) -> Result<Uri, TraceConfigError> {
        let url = if !grpc {
            self.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").unwrap_or_else(|| format!("{endpoint}/v1/traces"))
        } else if endpoint.contains("://") {
            format!("{endpoint}{GRPC_METHOD}")
        } else {
            let insecure = self.otlp("INSECURE").is_some_and(|set| set.eq_ignore_ascii_case("true"));
            format!("{}://{endpoint}{GRPC_METHOD}", if insecure { "http" } else { "https" })
        };
        let url = url.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        url.ok_or_else(|| wrong("OTEL_EXPORTER_OTLP_ENDPOINT", "give a URL such as http://collector:4318"))
    }

    fn ratio(&self, sampler: &str) -> Result<f64, TraceConfigError> {
        match sampler.trim_start_matches("parentbased_") {
            "always_on" => Ok(1.0),
            "always_off" => Ok(0.0),
            "traceidratio" => self
                .get("OTEL_TRACES_SAMPLER_ARG")
                .map_or(Some(1.0), |ratio| ratio.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio)))
                .ok_or_else(|| wrong("OTEL_TRACES_SAMPLER_ARG", "give a number from 0 to 1")),
            _ => {
                let known = "use always_on, always_off or traceidratio, with or without parentbased_";
                Err(wrong("OTEL_TRACES_SAMPLER", known))
            }
        }
    }

    fn resource(&self, defaults: &[(&str, &str)]) -> Vec<(String, String)> {
        let mut resource: Vec<_> = defaults.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
        let service = self.get("OTEL_SERVICE_NAME").map(|name| (crate::attribute::SERVICE_NAME.to_owned(), name));
        for (key, value) in pairs(self.get("OTEL_RESOURCE_ATTRIBUTES")).into_iter().chain(service) {
            resource.retain(|(known, _)| *known != key);
            resource.push((key, value));
        }
        resource
    }

    fn roots(&self) -> Result<String, TraceConfigError> {
        let Some(path) = self.otlp("CERTIFICATE") else { return Ok(String::new()) };
        std::fs::read_to_string(&path)
            .map_err(|error| wrong("OTEL_EXPORTER_OTLP_CERTIFICATE", format!("{path}: {error}")))
    }
}

fn whole(variable: &'static str, value: Option<String>, default: u32) -> Result<u32, TraceConfigError> {
    let Some(text) = value else { return Ok(default) };
    text.parse().map_err(|_| wrong(variable, format!("{text:?} is not a whole number")))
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

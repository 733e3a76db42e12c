//! Reads the standard `OTEL_*` variables. The SDK reads only the process's own, and a pod's sidecar gets them from the
//! operator, since they can hold credentials. As the specification says, a value that is not supported is logged and ignored.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use opentelemetry_sdk::trace::Sampler;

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
    pub sampler: Sampler,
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
        let grpc = variables.wants_grpc(endpoint);
        let number = |name, default| whole(name, variables.get(name), default);
        let timeout = whole("OTEL_EXPORTER_OTLP_TIMEOUT", variables.otlp("TIMEOUT"), 10_000);
        Ok(Some(Self {
            url: variables.url(endpoint, grpc)?,
            grpc,
            headers: headers(variables.otlp("HEADERS"))?,
            roots: variables.roots()?,
            timeout: Duration::from_millis(timeout.into()),
            resource: variables.resource(resource),
            sampler: variables.sampler(),
            delay: Duration::from_millis(number("OTEL_BSP_SCHEDULE_DELAY", 1000).into()),
            max_queue: number("OTEL_BSP_MAX_QUEUE_SIZE", 2048) as usize,
            max_batch: number("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512) as usize,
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

    fn wants_grpc(&self, endpoint: &str) -> bool {
        match self.otlp("PROTOCOL").map(|protocol| protocol.to_lowercase()).as_deref() {
            Some("grpc") => true,
            Some("http/protobuf") => false,
            other => {
                other.inspect(|_| ignore("OTEL_EXPORTER_OTLP_PROTOCOL", "use grpc or http/protobuf"));
                // The port is gRPC's own, so HTTP sent there could only fail.
                endpoint.ends_with(":4317")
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

    fn sampler(&self) -> Sampler {
        let name = self.get("OTEL_TRACES_SAMPLER").map_or("parentbased_always_on".into(), |name| name.to_lowercase());
        let root = match name.trim_start_matches("parentbased_") {
            "always_on" => Sampler::AlwaysOn,
            "always_off" => Sampler::AlwaysOff,
            "traceidratio" => {
                let given = self.get("OTEL_TRACES_SAMPLER_ARG").unwrap_or_else(|| "1".into());
                Sampler::TraceIdRatioBased(
                    given.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio)).unwrap_or_else(|| {
                        ignore("OTEL_TRACES_SAMPLER_ARG", "give a number from 0 to 1");
                        1.0
                    }),
                )
            }
            _ => {
                ignore(
                    "OTEL_TRACES_SAMPLER",
                    "use always_on, always_off or traceidratio, with or without parentbased_",
                );
                return Sampler::ParentBased(Sampler::AlwaysOn.into());
            }
        };
        if name.starts_with("parentbased_") { Sampler::ParentBased(root.into()) } else { root }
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

fn ignore(variable: &str, remedy: &str) {
    tracing::warn!(variable, "its value is not supported, and is ignored: {remedy}");
}

fn whole(variable: &'static str, value: Option<String>, default: u32) -> u32 {
    value.map_or(Some(default), |text| text.parse().ok().filter(|number| *number > 0)).unwrap_or_else(|| {
        ignore(variable, "give a whole number above zero");
        default
    })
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

//! Reading the `OTEL_*` variables and `traceparent`.

use outrider_telemetry::TraceContext;

use super::config;

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const PROTOCOL: &str = "OTEL_EXPORTER_OTLP_PROTOCOL";

#[test]
fn the_url_follows_from_the_endpoint_and_the_protocol() {
    let url = |variables: &[(&str, &str)]| config(variables).unwrap().map(|config| config.url.to_string());
    let grpc = Some("http://c:4317/opentelemetry.proto.collector.trace.v1.TraceService/Export".to_owned());
    assert_eq!(url(&[]), None);
    assert_eq!(url(&[(ENDPOINT, "")]), None);
    assert_eq!(url(&[(ENDPOINT, "http://c:4318"), ("OTEL_SDK_DISABLED", "TRUE")]), None);
    assert_eq!(url(&[(ENDPOINT, "http://c:4318"), ("OTEL_TRACES_EXPORTER", "none")]), None);
    assert_eq!(url(&[(ENDPOINT, "https://c/otlp/")]).unwrap(), "https://c/otlp/v1/traces");
    assert_eq!(
        url(&[(ENDPOINT, "http://a"), ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://b/t")]).unwrap(),
        "http://b/t"
    );
    assert_eq!(url(&[(ENDPOINT, "http://c:4317")]), grpc);
    for yes in ["true", "TRUE"] {
        assert_eq!(url(&[(ENDPOINT, "c:4317"), (PROTOCOL, "grpc"), ("OTEL_EXPORTER_OTLP_INSECURE", yes)]), grpc);
    }
    assert_eq!(url(&[(ENDPOINT, "http://c:4317"), (PROTOCOL, "http/protobuf")]).unwrap(), "http://c:4317/v1/traces");
}

#[test]
fn a_wrong_value_is_refused_under_its_variable() {
    let wrong = [
        (ENDPOINT, "collector"),
        (PROTOCOL, "http/json"),
        ("OTEL_TRACES_SAMPLER", "xray"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "many"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "a b=c"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "/no/such/file"),
    ];
    for (variable, value) in wrong {
        assert_eq!(config(&[(variable, value), (ENDPOINT, "http://c")]).unwrap_err().variable, variable);
    }
}

#[test]
fn variables_override_the_resource() {
    let attributes = ("OTEL_RESOURCE_ATTRIBUTES", "team=a%20b, service.name=loses");
    let resource =
        config(&[(ENDPOINT, "http://c"), attributes, ("OTEL_SERVICE_NAME", "wins")]).unwrap().unwrap().resource;
    let expected = [("k8s.pod.name", "agent"), ("team", "a b"), ("service.name", "wins")];
    assert_eq!(resource, expected.map(|(key, value)| (key.to_owned(), value.to_owned())));
}

#[test]
fn only_a_well_formed_traceparent_is_continued() {
    let (trace, span) = ("0123456789abcdef0123456789abcdef", "00000000000000ff");
    let context = TraceContext::parse(&format!("00-{trace}-{span}-01")).unwrap();
    assert_eq!((context.trace_id_hex().as_str(), context.span_id, context.sampled), (trace, 255, true));
    assert!(TraceContext::parse(&format!("01-{trace}-{span}-00-more")).is_some_and(|context| !context.sampled));
    let zeros = "0".repeat(32);
    for wrong in [
        format!("00-{trace}-{span}"),
        format!("00-{trace}-{span}-01-more"),
        format!("ff-{trace}-{span}-01"),
        format!("00-{zeros}-{span}-01"),
        format!("00-{trace}-{span}-+1"),
    ] {
        assert_eq!(TraceContext::parse(&wrong), None, "{wrong}");
    }
}

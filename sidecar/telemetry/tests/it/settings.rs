//! Reading the `OTEL_*` variables and `traceparent`.

use opentelemetry::trace::TraceContextExt;
use outrider_telemetry::parent_context;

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
        ("OTEL_EXPORTER_OTLP_HEADERS", "a b=c"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "/no/such/file"),
    ];
    for (variable, value) in wrong {
        assert_eq!(config(&[(variable, value), (ENDPOINT, "http://c")]).unwrap_err().variable, variable);
    }
}

#[test]
fn a_value_that_is_not_supported_gives_way_to_the_default() {
    let read = |more: &[(&str, &str)]| format!("{:?}", config(&[more, &[(ENDPOINT, "http://c")]].concat()).unwrap());
    for variable in [(PROTOCOL, "http/json"), ("OTEL_TRACES_SAMPLER", "xray"), ("OTEL_BSP_MAX_QUEUE_SIZE", "many")] {
        assert_eq!(read(&[variable]), read(&[]));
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
    let parse =
        |header: &str| Some(parent_context(Some(header)).span().span_context().clone()).filter(|it| it.is_valid());
    let context = parse(&format!("00-{trace}-{span}-01")).unwrap();
    assert_eq!([context.trace_id().to_string(), context.span_id().to_string()], [trace, span]);
    assert!(context.is_sampled());
    assert!(parse(&format!("01-{trace}-{span}-00-more")).is_some_and(|context| !context.is_sampled()));
    let zeros = "0".repeat(32);
    for wrong in [
        format!("00-{trace}-{span}"),
        format!("00-{trace}-{span}-01-more"),
        format!("ff-{trace}-{span}-01"),
        format!("00-{zeros}-{span}-01"),
    ] {
        assert_eq!(parse(&wrong), None, "{wrong}");
    }
}

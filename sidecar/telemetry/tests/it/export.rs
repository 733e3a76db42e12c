//! Sampling, the queue, and what reaches a collector.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use opentelemetry::trace::{Span, SpanBuilder, Status, TraceContextExt};
use opentelemetry::{Context, KeyValue};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use outrider_telemetry::{Tracer, parent_context};
use prost::Message;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

fn parent(sampled: bool) -> Context {
    parent_context(Some(&format!("00-{:032x}-{:016x}-0{}", 7, 9, u8::from(sampled))))
}

struct Collector {
    url: String,
    requests: mpsc::UnboundedReceiver<(HeaderMap, Bytes)>,
}

impl Collector {
    /// Refuses its first requests with these statuses.
    async fn start(refusals: &'static [u16]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let ((tell, requests), seen) = (mpsc::unbounded_channel(), Arc::new(AtomicUsize::new(0)));
        let service = hyper::service::service_fn(move |request: Request<Incoming>| {
            let (tell, refusal) = (tell.clone(), refusals.get(seen.fetch_add(1, Relaxed)).copied());
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await.unwrap().to_bytes();
                if refusal.is_none() {
                    tell.send((head.headers, body)).unwrap();
                }
                let response = Response::builder().status(refusal.unwrap_or(200));
                Ok::<_, Infallible>(response.body(Full::new(Bytes::new())).unwrap())
            }
        });
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let server = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
                tokio::spawn(server.serve_connection(TokioIo::new(stream), service.clone()).into_owned());
            }
        });
        Self { url, requests }
    }

    async fn next(&mut self) -> (HeaderMap, Bytes) {
        tokio::time::timeout(Duration::from_secs(60), self.requests.recv()).await.unwrap().unwrap()
    }
}

fn tracer(url: &str, more: &[(&str, &str)]) -> Tracer {
    let variables = [more, &[("OTEL_EXPORTER_OTLP_ENDPOINT", url), ("OTEL_BSP_SCHEDULE_DELAY", "10")]].concat();
    Tracer::start(super::config(&variables).unwrap().unwrap()).unwrap()
}

/// Whether a span that begins and ends now is kept.
fn traces(tracer: &Tracer, name: &'static str, parent: &Context, always: bool) -> bool {
    tracer.start_span(SpanBuilder::from_name(name), parent, always).is_recording()
}

#[tokio::test]
async fn spans_reach_the_collector_over_either_protocol_under_the_callers_trace() {
    for (protocol, content_type, framing) in
        [("http/protobuf", "application/x-protobuf", 0), ("grpc", "application/grpc", 5)]
    {
        let mut collector = Collector::start(&[]).await;
        let variables = [("OTEL_EXPORTER_OTLP_PROTOCOL", protocol), ("OTEL_EXPORTER_OTLP_HEADERS", "x-tenant=a%20b")];
        let tracer = tracer(&collector.url, &variables);
        let mut root = tracer.start_span(SpanBuilder::from_name("POST api"), &parent(true), false);
        root.set_attribute(KeyValue::new("outrider.verdict", "Block"));
        root.set_status(Status::error("blocked"));
        root.end();

        let (headers, body) = collector.next().await;
        assert_eq!([&headers["content-type"], &headers["x-tenant"]], [content_type, "a b"]);
        let sent = ExportTraceServiceRequest::decode(&body[framing..]).unwrap().resource_spans.remove(0);
        assert!(sent.resource.unwrap().attributes.iter().any(|attribute| attribute.key == "service.name"));
        let [root] = &sent.scope_spans[0].spans[..] else { panic!("expected one span") };
        assert_eq!((&root.trace_id[..], &root.parent_span_id[..]), (&7u128.to_be_bytes()[..], &9u64.to_be_bytes()[..]));
        assert_eq!((root.attributes[0].key.as_str(), root.status.as_ref().unwrap().code), ("outrider.verdict", 2));
        tracer.close().await;
    }
}

#[tokio::test]
async fn a_batch_is_sent_again_only_if_the_collector_may_yet_take_it() {
    for (refusals, arrives, dropped) in [(&[503][..], "first", 0), (&[429], "first", 0), (&[400], "second", 1)] {
        let mut collector = Collector::start(refusals).await;
        let tracer = tracer(&collector.url, &[("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1")]);
        assert!(["first", "second"].into_iter().all(|name| traces(&tracer, name, &parent(true), false)));
        let sent = ExportTraceServiceRequest::decode(collector.next().await.1).unwrap();
        assert_eq!((&*sent.resource_spans[0].scope_spans[0].spans[0].name, tracer.dropped()), (arrives, dropped));
        tracer.close().await;
    }
}

#[tokio::test]
async fn the_sampler_decides_except_for_what_must_always_be_traced() {
    let (collector, none) = (Collector::start(&[]).await, Context::new());
    let default = tracer(&collector.url, &[]);
    assert!(traces(&default, "a", &none, false) && !traces(&default, "a", &parent(false), false));
    let block = default.start_span(SpanBuilder::from_name("a"), &parent(false), true).span_context().clone();
    assert_eq!((block.is_sampled(), block.trace_id()), (true, parent(false).span().span_context().trace_id()));

    let never = tracer(&collector.url, &[("OTEL_TRACES_SAMPLER", "always_off")]);
    assert!(!traces(&never, "a", &parent(true), false) && traces(&never, "a", &none, true));

    let some = tracer(&collector.url, &[("OTEL_TRACES_SAMPLER", "traceidratio"), ("OTEL_TRACES_SAMPLER_ARG", "0.25")]);
    assert!((800..1200).contains(&(0..4000).filter(|_| traces(&some, "a", &none, false)).count()));
    for tracer in [default, never, some] {
        tracer.close().await;
    }
}

#[tokio::test]
async fn a_silent_collector_fills_a_bounded_queue_that_keeps_room_for_blocks() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let tracer = tracer(&format!("http://{}", silent.local_addr().unwrap()), &[("OTEL_BSP_MAX_QUEUE_SIZE", "100")]);
    let offer = |always| (0..200).filter(|_| traces(&tracer, "a", &Context::new(), always)).count();
    assert_eq!((offer(false), offer(true), tracer.dropped()), (75, 25, 300));
    tracer.close().await;
}

//! Sampling, the queue, and what reaches a collector.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use outrider_telemetry::{Span, SpanKind, TraceContext, Tracer};
use prost::Message;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

const PARENT: TraceContext = TraceContext { trace_id: 7, span_id: 9, sampled: true };

struct Collector {
    url: String,
    requests: mpsc::UnboundedReceiver<(HeaderMap, Bytes)>,
}

impl Collector {
    /// Answers 503 to the first `refusals` requests.
    async fn start(refusals: usize) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let ((tell, requests), seen) = (mpsc::unbounded_channel(), Arc::new(AtomicUsize::new(0)));
        let service = hyper::service::service_fn(move |request: Request<Incoming>| {
            let (tell, refuse) = (tell.clone(), seen.fetch_add(1, Relaxed) < refusals);
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await.unwrap().to_bytes();
                if !refuse {
                    tell.send((head.headers, body)).unwrap();
                }
                let response = Response::builder().status(if refuse { 503 } else { 200 });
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

fn span(context: TraceContext) -> Span {
    Span::new("POST api", SpanKind::Server, context, Some(PARENT), SystemTime::now(), Duration::from_millis(5))
}

#[tokio::test]
async fn spans_reach_the_collector_over_either_protocol_under_the_callers_trace() {
    for (protocol, content_type, framing) in
        [("http/protobuf", "application/x-protobuf", 0), ("grpc", "application/grpc", 5)]
    {
        let mut collector = Collector::start(0).await;
        let variables = [("OTEL_EXPORTER_OTLP_PROTOCOL", protocol), ("OTEL_EXPORTER_OTLP_HEADERS", "x-tenant=a%20b")];
        let tracer = tracer(&collector.url, &variables);
        let mut root = span(tracer.sample(Some(PARENT), false).unwrap());
        root.set("outrider.verdict", "Block").fail("blocked");
        let child = root.child("guards", SpanKind::Internal, Duration::from_millis(1), Duration::from_millis(2));
        tracer.export([root, child]);

        let (headers, body) = collector.next().await;
        assert_eq!([&headers["content-type"], &headers["x-tenant"]], [content_type, "a b"]);
        let sent = ExportTraceServiceRequest::decode(&body[framing..]).unwrap().resource_spans.remove(0);
        assert_eq!(sent.resource.unwrap().attributes[0].key, "service.name");
        let [root, child] = &sent.scope_spans[0].spans[..] else { panic!("expected two spans") };
        assert_eq!((&root.trace_id[..], &root.parent_span_id[..]), (&7u128.to_be_bytes()[..], &9u64.to_be_bytes()[..]));
        assert_eq!((&child.trace_id, &child.parent_span_id), (&root.trace_id, &root.span_id));
        assert_eq!(child.end_time_unix_nano - root.start_time_unix_nano, 3_000_000);
        assert_eq!((root.attributes[0].key.as_str(), root.status.as_ref().unwrap().code), ("outrider.verdict", 2));
    }
}

#[tokio::test]
async fn a_batch_that_the_collector_refuses_is_sent_again() {
    let mut collector = Collector::start(1).await;
    let tracer = tracer(&collector.url, &[]);
    tracer.export([span(PARENT)]);
    let sent = ExportTraceServiceRequest::decode(collector.next().await.1).unwrap();
    assert_eq!(sent.resource_spans[0].scope_spans[0].spans.len(), 1);
}

#[tokio::test]
async fn the_sampler_decides_except_for_what_must_always_be_traced() {
    let collector = Collector::start(0).await;
    let unsampled = Some(TraceContext { sampled: false, ..PARENT });
    let default = tracer(&collector.url, &[]);
    assert!(default.sample(None, false).is_some() && default.sample(unsampled, false).is_none());
    assert_eq!(default.sample(unsampled, true).unwrap().trace_id, 7);

    let never = tracer(&collector.url, &[("OTEL_TRACES_SAMPLER", "always_off")]);
    assert!(never.sample(Some(PARENT), false).is_none() && never.sample(None, true).is_some());

    let some = tracer(&collector.url, &[("OTEL_TRACES_SAMPLER", "traceidratio"), ("OTEL_TRACES_SAMPLER_ARG", "0.25")]);
    assert!((2000..3000).contains(&(0..10_000).filter_map(|_| some.sample(None, false)).count()));
}

#[tokio::test]
async fn a_silent_collector_fills_a_bounded_queue_that_keeps_room_for_blocks() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let tracer = tracer(&format!("http://{}", silent.local_addr().unwrap()), &[("OTEL_BSP_MAX_QUEUE_SIZE", "100")]);
    let offer =
        |always| (0..200).filter_map(|_| tracer.sample(None, always)).map(|at| tracer.export([span(at)])).count();
    assert_eq!((offer(false), offer(true), tracer.dropped()), (75, 25, 300));
    tracer.flush().await;
}

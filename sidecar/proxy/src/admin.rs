//! Probes and metrics. The agent can reach this port, so nothing here changes anything or shows a secret.

use std::convert::Infallible;
use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use outrider_control::pod::admin;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::connection::listen::accept;
use crate::http::Body;
use crate::proxy::Proxy;

const MAX_CONNECTIONS: usize = 64;
const MAX_TIME: Duration = Duration::from_secs(10);

/// Set once start-up is complete.
pub type Ready = OnceLock<&'static Proxy>;

pub async fn serve(listener: TcpListener, ready: &'static Ready) {
    let mut open = JoinSet::new();
    loop {
        let stream = accept(&listener).await;
        while open.try_join_next().is_some() {}
        // Idle connections must not lock out the kubelet, which would then restart the sidecar.
        if open.len() >= MAX_CONNECTIONS {
            open.shutdown().await;
        }
        let service = service_fn(async move |request| Ok::<_, Infallible>(answer(&request, ready.get().copied())));
        let connection = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(16 * 1024)
            .serve_connection(TokioIo::new(stream), service);
        open.spawn(tokio::time::timeout(MAX_TIME, connection));
    }
}

fn answer<B>(request: &Request<B>, proxy: Option<&Proxy>) -> Response<Body> {
    let mut kind = "text/plain; charset=utf-8";
    let (status, text) = match (request.uri().path(), proxy) {
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
            (StatusCode::METHOD_NOT_ALLOWED, "only GET\n".into())
        }
        (admin::LIVE, _) | (admin::READY, Some(_)) => (StatusCode::OK, "ok\n".into()),
        (admin::METRICS, Some(proxy)) => {
            kind = outrider_telemetry::METRICS_CONTENT_TYPE;
            (StatusCode::OK, proxy.runtime.metrics())
        }
        (admin::READY | admin::METRICS, None) => {
            (StatusCode::SERVICE_UNAVAILABLE, "waiting for capture or a policy; the log says why\n".into())
        }
        _ => (StatusCode::NOT_FOUND, "try /readyz, /livez or /metrics\n".into()),
    };
    let mut response = Response::new(Bytes::from(text).into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

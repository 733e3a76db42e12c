//! Accepts connections for a router, and drains them when the operator stops.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::HeaderValue;
use axum::http::header::CONNECTION;
use axum::response::Response;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// For each port. Further connections wait to be accepted.
const MAX_CONNECTIONS: usize = 20_000;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// Longer than clients keep an idle connection, so that they never send on one as it closes.
const IDLE_TIMEOUT: Duration = Duration::from_secs(180);

#[derive(Clone)]
pub struct Server {
    pub stopping: CancellationToken,
    pub connections: TaskTracker,
    /// While true, every connection is closed, so that its client dials the Service again.
    pub shedding: watch::Receiver<bool>,
}

impl Server {
    /// Binds now, and returns the loop that accepts.
    pub async fn listen(
        &self,
        port: u16,
        tls: Option<TlsAcceptor>,
        router: Router,
    ) -> std::io::Result<impl Future<Output = ()> + use<>> {
        let listener = match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
            Ok(listener) => listener,
            Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await?,
        };
        Ok(self.clone().accept(listener, tls, router))
    }

    async fn accept(self, listener: TcpListener, tls: Option<TlsAcceptor>, router: Router) {
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let stream = match listener.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(250)).await;
                    continue;
                }
            };
            let _ = stream.set_nodelay(true);
            let (tls, router, stopping) = (tls.clone(), router.clone(), self.stopping.clone());
            // Each stage is boxed, so that a connection pays only for the one that it is in.
            let connection = async move {
                let _slot = slot;
                let Some(tls) = tls else { return Box::pin(serve(stream, router, stopping)).await };
                if let Ok(Ok(stream)) = Box::pin(tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream))).await {
                    Box::pin(serve(Box::new(stream), router, stopping)).await;
                }
            };
            let (mut shedding, connection) = (self.shedding.clone(), Box::pin(connection));
            self.connections.spawn(async move {
                tokio::select! {
                    biased;
                    true = async { shedding.wait_for(|shedding| *shedding).await.is_ok() } => {}
                    () = connection => {}
                }
            });
        }
    }
}

/// Once `leaving` is set, each reply tells its client to drop the connection. Closing one unannounced could meet the
/// API server's next request, which it would fail and not send again.
pub fn closing_when(leaving: CancellationToken, router: Router) -> Router {
    router.layer(axum::middleware::map_response(move |mut response: Response| {
        if leaving.is_cancelled() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        std::future::ready(response)
    }))
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, router: Router, stop: CancellationToken) {
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    builder.http2().timer(TokioTimer::new()).keep_alive_interval(IDLE_TIMEOUT).keep_alive_timeout(HANDSHAKE_TIMEOUT);
    let connection = builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    let mut connection = std::pin::pin!(connection);
    if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

//! `outrider-operator archive`. It serves even while its store is away, so that `status` can say which of the two is.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use http::{HeaderMap, StatusCode};
use outrider_archive::{AppendError, Archive, Retention, Store};
use outrider_control::archive::{Query, SEARCH, TICKET_HEADER};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{APPEND, Failure, HEALTH, Room, ticket};
use crate::certificates::{Authority, Serving};
use crate::operator::RunError;
use crate::serve::Server;
use crate::settings::{ARCHIVE, SIDECAR_PORT};

const DAY: Duration = Duration::from_secs(86_400);
const RETRY: Duration = Duration::from_secs(3);
/// Each holds several objects in memory.
const CONCURRENT_SEARCHES: usize = 2;
/// A reader that stalls must not keep its turn.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    #[arg(long, env = "OUTRIDER_POD_NAMESPACE")]
    namespace: String,
    /// file://FOLDER, or a bucket as s3://, gs:// or az://.
    #[arg(long, env = "OUTRIDER_ARCHIVE_URL")]
    url: String,
    /// The room that there is. A fifth of it is left for the journal and the file system.
    #[arg(long, value_parser = outrider_policy::parse_size)]
    size: u64,
    #[arg(long)]
    retention_days: u32,
    #[arg(long)]
    findings_retention_days: u32,
}

struct Service {
    authority: Authority,
    archive: OnceLock<Arc<Archive>>,
    room: Room,
    searches: Arc<Semaphore>,
}

pub async fn run(args: Args, stop: impl Future<Output = ()>) -> Result<(), RunError> {
    let (stopping, connections) = (CancellationToken::new(), TaskTracker::new());
    let server =
        Server { stopping: stopping.clone(), connections: connections.clone(), shedding: watch::channel(false).1 };
    let finishing = async {
        stop.await;
        stopping.cancel();
        connections.close();
        let _ = tokio::time::timeout(Duration::from_secs(3), connections.wait()).await;
    };
    tokio::select! {
        outcome = serve(&args, server) => outcome,
        () = finishing => Ok(()),
    }
}

async fn serve(args: &Args, server: Server) -> Result<(), RunError> {
    let store = Store::connect(&args.url, std::env::vars()).map_err(|error| RunError::Setting(error.to_string()))?;
    let client = kube::Client::try_default().await?;
    let authority = loop {
        match Authority::read(&client, &args.namespace).await {
            Ok(Some(authority)) => break authority,
            outcome => tracing::info!(
                error = outcome.err().map(|it| it.to_string()),
                "waiting for the operator's root certificate"
            ),
        }
        sleep(Duration::from_secs(1)).await;
    };
    let serving = Serving { names: vec![format!("{ARCHIVE}.{}.svc", args.namespace)], rotation: DAY };
    let tls = authority.acceptor(&serving)?;
    let (archive, room, searches) = (OnceLock::new(), Room::default(), Semaphore::new(CONCURRENT_SEARCHES).into());
    let service = Arc::new(Service { authority, archive, room, searches });
    let router = Router::new().route(APPEND, post(append)).route(HEALTH, get(health)).route(SEARCH, post(search));
    let accepting = server.listen(SIDECAR_PORT, Some(tls), router.with_state(service.clone())).await?;
    let renewing = async {
        let is_replaced = |other: Authority| other.root_pem != service.authority.root_pem;
        while !Authority::read(&client, &args.namespace).await.is_ok_and(|other| other.is_some_and(is_replaced)) {
            sleep(Duration::from_secs(30)).await;
            service.authority.rotate(&serving)?;
        }
        Err(RunError::Setting("the operator has another root certificate; restarting to use it".into()))
    };
    tokio::select! {
        outcome = renewing => outcome,
        () = accepting => Err(RunError::TaskEnded),
        () = keep(args, store, &service) => Err(RunError::TaskEnded),
    }
}

async fn keep(args: &Args, store: Store, service: &Service) {
    let (records, findings) = (DAY * args.retention_days, DAY * args.findings_retention_days);
    let retention = Retention { records, findings, max_bytes: args.size / 5 * 4 };
    loop {
        match Archive::open(store.clone(), retention).await {
            Ok(archive) => {
                tracing::info!(version = env!("CARGO_PKG_VERSION"), "keeping records");
                return service.archive.get_or_init(|| archive).run().await;
            }
            Err(error) => tracing::error!(%error, "cannot open the store"),
        }
        sleep(RETRY).await;
    }
}

impl Service {
    fn archive(&self) -> Result<&Arc<Archive>, Failure> {
        self.archive.get().ok_or((StatusCode::SERVICE_UNAVAILABLE, "the archive has not opened its store".into()))
    }
}

fn ticket_in(headers: &HeaderMap) -> &str {
    headers.get(TICKET_HEADER).and_then(|ticket| ticket.to_str().ok()).unwrap_or_default()
}

fn no_ticket() -> Failure {
    (StatusCode::FORBIDDEN, "the request has no valid ticket".into())
}

async fn health(State(service): State<Arc<Service>>) -> Result<StatusCode, Failure> {
    Ok(if service.archive()?.is_healthy() { StatusCode::NO_CONTENT } else { StatusCode::SERVICE_UNAVAILABLE })
}

async fn append(State(service): State<Arc<Service>>, request: Request) -> Result<StatusCode, Failure> {
    if !ticket::is_for_writing(&service.authority.archive_key, ticket_in(request.headers())) {
        return Err(no_ticket());
    }
    let is_last = request.uri().query() == Some("last");
    let (body, _room) = service.room.read(request).await?;
    let (owner, batch) = body.split_at(body.iter().position(|byte| *byte == b'\n').map_or(0, |end| end + 1));
    let owner = serde_json::from_slice(owner).map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
    match service.archive()?.append(owner, batch, is_last).await {
        Ok(()) => Ok(StatusCode::NO_CONTENT),
        Err(error @ AppendError::Malformed(_)) => Err((StatusCode::BAD_REQUEST, error.to_string())),
        Err(error @ AppendError::Unavailable) => Err((StatusCode::SERVICE_UNAVAILABLE, error.to_string())),
    }
}

async fn search(
    State(service): State<Arc<Service>>,
    headers: HeaderMap,
    Json(query): Json<Query>,
) -> Result<Body, Failure> {
    let namespace = ticket::check(&service.authority.archive_key, ticket_in(&headers), jiff::Timestamp::now());
    let (namespace, archive) = (namespace.ok_or_else(no_ticket)?, service.archive()?.clone());
    let (turn, (lines, mut reply)) = (service.searches.clone().acquire_owned().await, mpsc::channel(2));
    tokio::spawn(async move {
        let _turn = turn;
        tokio::time::timeout(SEARCH_TIMEOUT, archive.search(namespace, query, lines)).await
    });
    Ok(Body::from_stream(futures_util::stream::poll_fn(move |context| {
        reply.poll_recv(context).map(|it| it.map(Ok::<_, Infallible>))
    })))
}

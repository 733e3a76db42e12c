//! `ui`: a page on loopback that acts with the user's credentials, and so answers only to its own origin and token.

mod feed;
mod kept;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use jiff::Timestamp;
use outrider_api::{Answer, ToolApproval};
use outrider_audit::{Kind, Record};
use outrider_control::archive::Query as ArchiveQuery;
use parking_lot::Mutex;
use serde_json::{Value, json};

use self::feed::Feed;
use self::kept::Kept;
use crate::archive::{self, Found};
use crate::cluster::Cluster;
use crate::explain::{Explanation, describe};
use crate::spelling::parse_labels;
use crate::{approvals, status};

const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'";
/// How long the API server has to answer. The page marks its data as old well before.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub enum UiError {
    #[error("can't listen on port {port}: {cause}")]
    Listen { port: u16, cause: std::io::Error },
    #[error("the system gives no random numbers")]
    NoRandomness,
}

#[derive(clap::Args)]
pub struct Args {
    /// The port on 127.0.0.1. Default: any free one.
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// A label selector for the pods.
    #[arg(short = 'l', long, default_value = "", hide_default_value = true)]
    selector: String,
}

struct Page {
    cluster: Cluster,
    authority: String,
    token: String,
    selector: String,
    feed: Arc<Feed>,
    /// What the last search of the archive found.
    archived: Mutex<Kept>,
}

pub async fn run(cluster: Cluster, args: Args) -> Result<(), UiError> {
    let cannot_listen = |cause| UiError::Listen { port: args.port, cause };
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, args.port)).await.map_err(cannot_listen)?;
    let mut secret = [0; 24];
    aws_lc_rs::rand::fill(&mut secret).map_err(|_| UiError::NoRandomness)?;
    let authority = listener.local_addr().map_err(cannot_listen)?.to_string();
    let token = data_encoding::HEXLOWER.encode(&secret);
    // Browsers send a fragment to no server, and put it in no Referer.
    println!("Open http://{authority}/#{token}");

    let page = Arc::new(Page {
        cluster,
        authority,
        token,
        selector: args.selector,
        feed: Arc::default(),
        archived: Mutex::default(),
    });
    let asset =
        |kind: &'static str, body: &'static str| get(move || async move { ([(header::CONTENT_TYPE, kind)], body) });
    let router = Router::new()
        .route("/", asset("text/html; charset=utf-8", include_str!("page.html")))
        .route("/page.css", asset("text/css", include_str!("page.css")))
        .route("/page.js", asset("text/javascript", include_str!("page.js")))
        .route("/approvals.js", asset("text/javascript", include_str!("approvals.js")))
        .route("/common.js", asset("text/javascript", include_str!("common.js")))
        .route("/api/state", get(state))
        .route("/api/decisions", get(decisions))
        .route("/api/archive", get(search_archive))
        .route("/api/decisions/{id}", get(explanation))
        .route("/api/approvals/{namespace}/{name}", post(answer))
        .layer(middleware::from_fn_with_state(page.clone(), admit))
        .with_state(page);
    axum::serve(listener, router).await.map_err(cannot_listen)
}

impl Page {
    /// The Host check stops DNS rebinding, the Origin check other sites, and the token other local users.
    fn admits(&self, path: &str, headers: &HeaderMap) -> bool {
        let header = |name| headers.get(name).map(HeaderValue::as_bytes);
        let token = header(header::AUTHORIZATION).and_then(|value| value.strip_prefix(b"Bearer ")).unwrap_or_default();
        header(header::HOST) == Some(self.authority.as_bytes())
            && header(header::ORIGIN)
                .is_none_or(|origin| origin.strip_prefix(b"http://") == Some(self.authority.as_bytes()))
            && (!path.starts_with("/api/")
                || aws_lc_rs::constant_time::verify_slices_are_equal(token, self.token.as_bytes()).is_ok())
    }
}

async fn admit(State(page): State<Arc<Page>>, request: Request, next: Next) -> Response {
    let mut response = match page.admits(request.uri().path(), request.headers()) {
        true => next.run(request).await,
        false => (StatusCode::FORBIDDEN, "Open the whole address that `kubectl outrider ui` printed.").into_response(),
    };
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(CONTENT_POLICY));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

type Reply = Result<Json<Value>, (StatusCode, String)>;

async fn in_time<T>(request: impl Future<Output = Result<T, impl std::error::Error>>) -> Result<T, String> {
    let late = |_| format!("the API server gave no answer in {} s", PATIENCE.as_secs());
    tokio::time::timeout(PATIENCE, request).await.map_err(late)?.map_err(|error| error.to_string())
}

/// A role may allow pods and not approvals, or the other way round, so each part is `Ok` or `Err` by itself.
async fn state(State(page): State<Arc<Page>>) -> Json<Value> {
    let cluster = &page.cluster;
    let (pods, approvals) =
        tokio::join!(in_time(status::states(cluster, &page.selector)), in_time(approvals::fetch(cluster, true)));
    let unread = pods.as_ref().map(|pods| page.feed.follow(cluster, pods)).unwrap_or_default();
    let now = Timestamp::now();
    let with_phase = |it: &ToolApproval| json!({"object": it, "phase": it.phase(now), "endsAt": it.ends_at()});
    let approvals = approvals.map(|all| all.iter().map(with_phase).collect::<Vec<_>>());
    let place = if cluster.all_namespaces { "all namespaces" } else { &cluster.namespace };
    Json(json!({"place": place, "selector": page.selector, "pods": pods, "approvals": approvals, "unread": unread}))
}

#[derive(serde::Deserialize)]
struct Search {
    words: String,
    allowed: bool,
    /// How far back the archive is searched. With none, to its start.
    hours: Option<u32>,
}

async fn decisions(State(page): State<Arc<Page>>, Query(search): Query<Search>) -> Json<Value> {
    let (mut records, more) = page.feed.kept.lock().search(&search.words, search.allowed);
    let (mut archived, _) = page.archived.lock().search(&search.words, search.allowed);
    archived.retain(|old| records.iter().all(|record| record.id != old.id));
    records.append(&mut archived);
    records.sort_by_key(|record| std::cmp::Reverse(record.time));
    Json(json!({"records": records, "more": more}))
}

/// Findings are searched for apart, so that routine traffic can't push one out.
async fn search_archive(State(page): State<Arc<Page>>, Query(search): Query<Search>) -> Reply {
    let labels = Some(&page.selector).filter(|it| !it.is_empty()).map(|it| parse_labels(it)).transpose();
    let labels = labels.map_err(|error| (StatusCode::BAD_REQUEST, format!("to search it, {error}")))?;
    let query = ArchiveQuery {
        labels: labels.unwrap_or_default().match_labels,
        since: search.hours.map(|hours| Timestamp::now().as_millisecond() - i64::from(hours) * 3_600_000),
        words: search.words.split_whitespace().map(Into::into).collect(),
        limit: Some(kept::MOST_SHOWN),
        ..ArchiveQuery::default()
    };
    let (mut kept, mut problems, mut more) = (Kept::default(), Vec::new(), 0);
    for verdicts in [&["Warn", "Rewrite", "Block"][..], &["Allow"]].into_iter().take(1 + usize::from(search.allowed)) {
        let query = ArchiveQuery { verdicts: verdicts.iter().map(ToString::to_string).collect(), ..query.clone() };
        let visit = |line: &str| {
            Record::from_line(line).into_iter().filter(|it| it.kind != Kind::Policy).for_each(|it| kept.add(it))
        };
        let found = archive::search(&page.cluster, &query, visit, |_, _| ()).await;
        let Found { summary, not_kept } = found.map_err(|error| (StatusCode::BAD_GATEWAY, error.to_string()))?;
        more += summary.matched.saturating_sub(kept::MOST_SHOWN as u64);
        problems = not_kept.into_iter().chain(summary.problems).collect();
    }
    *page.archived.lock() = kept;
    Ok(Json(json!({"problems": problems, "more": more})))
}

async fn explanation(State(page): State<Arc<Page>>, Path(id): Path<String>) -> Reply {
    let record = page.feed.kept.lock().get(&id).or_else(|| page.archived.lock().get(&id));
    let gone =
        || (StatusCode::NOT_FOUND, "Newer decisions have taken its place; try `kubectl outrider explain`.".into());
    Ok(Json(describe(&Explanation::of(record.ok_or_else(gone)?)).into()))
}

async fn answer(
    State(page): State<Arc<Page>>,
    Path((namespace, name)): Path<(String, String)>,
    Json(given): Json<Answer>,
) -> Reply {
    let answered = in_time(approvals::answer(&page.cluster, &namespace, &name, &given)).await;
    Ok(Json(json!(answered.map_err(|problem| (StatusCode::BAD_GATEWAY, problem))?)))
}

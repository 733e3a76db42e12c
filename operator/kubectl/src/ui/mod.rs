//! `ui`: a page on loopback that acts with the user's credentials, and so answers only to its own origin and token.

mod feed;

use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use outrider_api::Answer;
use serde_json::{Value, json};

use self::feed::Feed;
use crate::cluster::{Cluster, ClusterError};
use crate::{approvals, status};

const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'";

#[derive(Debug, thiserror::Error)]
pub enum UiError {
    #[error("can't listen on port {port}: {cause}")]
    Listen { port: u16, cause: std::io::Error },
    #[error("the system gives no random numbers")]
    NoRandomness,
    #[error(transparent)]
    Cluster(#[from] ClusterError),
}

#[derive(clap::Args)]
pub struct Args {
    /// The port on 127.0.0.1. Default: any free one.
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
}

struct Page {
    cluster: Cluster,
    authority: String,
    token: String,
    feed: Feed,
}

pub async fn run(cluster: Cluster, args: Args) -> Result<(), UiError> {
    let cannot_listen = |cause| UiError::Listen { port: args.port, cause };
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, args.port)).await.map_err(cannot_listen)?;
    let mut secret = [0; 24];
    aws_lc_rs::rand::fill(&mut secret).map_err(|_| UiError::NoRandomness)?;
    let authority = listener.local_addr().map_err(cannot_listen)?.to_string();
    let token = data_encoding::HEXLOWER.encode(&secret);
    let feed = Feed::default();
    feed.follow(&cluster, &status::states(&cluster, "").await?);
    // Browsers send a fragment to no server, and put it in no Referer.
    println!("Open http://{authority}/#{token}");

    let page = Arc::new(Page { cluster, authority, token, feed });
    let asset =
        |kind: &'static str, body: &'static str| get(move || async move { ([(header::CONTENT_TYPE, kind)], body) });
    let router = Router::new()
        .route("/", asset("text/html; charset=utf-8", include_str!("page.html")))
        .route("/page.css", asset("text/css", include_str!("page.css")))
        .route("/page.js", asset("text/javascript", include_str!("page.js")))
        .route("/api/state", get(state))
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

fn failed(error: impl std::error::Error) -> (StatusCode, String) {
    (StatusCode::BAD_GATEWAY, error.to_string())
}

async fn state(State(page): State<Arc<Page>>) -> Reply {
    let cluster = &page.cluster;
    let (pods, approvals) =
        tokio::try_join!(status::states(cluster, ""), approvals::fetch(cluster, false)).map_err(failed)?;
    let unfollowed = page.feed.follow(cluster, &pods);
    let place = if cluster.all_namespaces { "all namespaces" } else { &cluster.namespace };
    let decisions = page.feed.latest();
    Ok(Json(
        json!({"place": place, "pods": pods, "approvals": approvals, "decisions": decisions, "unfollowed": unfollowed}),
    ))
}

async fn answer(
    State(page): State<Arc<Page>>,
    Path((namespace, name)): Path<(String, String)>,
    Json(given): Json<Answer>,
) -> Reply {
    Ok(Json(json!(approvals::answer(&page.cluster, &namespace, &name, &given).await.map_err(failed)?)))
}

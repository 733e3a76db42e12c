//! Searches the archive through the API server, with a ticket that the user's own rights have earned.

use std::io::IsTerminal;

use axum::http::{Request, header};
use futures_util::{AsyncBufReadExt, TryStreamExt};
use kube::Api;
use kube::api::PostParams;
use outrider_api::{AuditAccessReview, AuditAccessReviewSpec};
use outrider_control::archive::{Event, Query, SEARCH, Summary, TICKET_HEADER};

use crate::cluster::{ApiError, Cluster};

#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error("audit records are not kept: {0}")]
    NotKept(String),
    #[error("reading the archived records of {0} needs the right to get pods/log there")]
    Forbidden(String),
    #[error("the archive can't be searched: {0}")]
    Api(#[from] ApiError),
    #[error("the search of the archive did not finish: {0}")]
    Unfinished(String),
}

pub struct Found {
    pub summary: Summary,
    /// Why the latest records may be missing.
    pub not_kept: Option<String>,
}

/// Shows each record's line to `visit`, and how many of the objects have been read to `progress`.
pub async fn search(
    cluster: &Cluster,
    query: &Query,
    mut visit: impl FnMut(&str),
    mut progress: impl FnMut(usize, usize),
) -> Result<Found, ArchiveError> {
    let namespace = (!cluster.all_namespaces).then(|| cluster.namespace.clone());
    let review = AuditAccessReview::new("search", AuditAccessReviewSpec { namespace, ..Default::default() });
    let dry_run = PostParams { dry_run: true, ..Default::default() };
    let AuditAccessReviewSpec { not_kept, path, ticket, .. } =
        Api::all(cluster.client.clone()).create(&dry_run, &review).await.map_err(ApiError)?.spec;
    let path = path.ok_or_else(|| ArchiveError::NotKept(not_kept.clone().unwrap_or_default()))?;
    let place = if cluster.all_namespaces { "all namespaces".into() } else { cluster.place() };
    let request = Request::post(path + SEARCH)
        .header(TICKET_HEADER, ticket.ok_or(ArchiveError::Forbidden(place))?)
        .header(header::CONTENT_TYPE, "application/json")
        .body(serde_json::json!(query).to_string().into_bytes());
    let unfinished = |cause: &dyn ToString| ArchiveError::Unfinished(cause.to_string());
    let reply = cluster.client.request_stream(request.map_err(|error| unfinished(&error))?).await;
    let refused = |error| not_kept.clone().map_or(ArchiveError::Api(ApiError(error)), ArchiveError::NotKept);
    let mut lines = reply.map_err(refused)?.lines();
    while let Some(line) = lines.try_next().await.map_err(|error| unfinished(&error))? {
        match if line.starts_with(r#"{"audit":"#) { None } else { serde_json::from_str(&line).ok() } {
            Some(Event::Progress { done, total }) => progress(done, total),
            Some(Event::Failed(cause)) => return Err(unfinished(&cause)),
            Some(Event::Done(summary)) => return Ok(Found { summary, not_kept }),
            None => visit(&line),
        }
    }
    Err(unfinished(&"the connection ended"))
}

/// One line on stderr that a terminal overwrites. A log gets one for each tenth.
#[derive(Default)]
pub struct Progress {
    tenths: Option<usize>,
}

impl Progress {
    pub fn show(&mut self, done: usize, total: usize) {
        let tenths = 10 * done / total.max(1);
        let is_new = self.tenths.replace(tenths).is_some_and(|earlier| earlier != tenths);
        if std::io::stderr().is_terminal() {
            eprint!("\rSearching the archive: {}%", 100 * done / total.max(1));
        } else if is_new {
            eprintln!("Searching the archive: {}%", 10 * tenths);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.tenths.is_some() && std::io::stderr().is_terminal() {
            eprint!("\r\x1b[K");
        }
    }
}

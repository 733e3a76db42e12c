//! From a bearer token to the one pod that it is bound to.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::FromRequestParts;
use http::request::Parts;
use http::{StatusCode, header};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, TokenReviewStatus};
use kube::Api;
use outrider_control::pod::TOKEN_AUDIENCE;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{Failure, Sidecar};
use crate::Operator;
use crate::text::fingerprint;

/// How long a review counts. A deleted pod is refused at once all the same, since it has left the cache.
const REVIEW_LIFE: Duration = Duration::from_secs(300);
/// How long a sidecar may be ahead of this replica's view of its pod.
const CACHE_LAG: Duration = Duration::from_secs(3);
/// When a replica stops, all of its sidecars arrive at once. This spares the API server.
const CONCURRENT_REVIEWS: usize = 16;

pub struct Tokens {
    /// A token's hash, its pod's UID, and when it was reviewed.
    reviewed: Mutex<HashMap<String, (String, Instant)>>,
    reviews: Semaphore,
}

impl Default for Tokens {
    fn default() -> Self {
        Self { reviewed: Mutex::default(), reviews: Semaphore::new(CONCURRENT_REVIEWS) }
    }
}

pub(super) struct Caller(pub Arc<Sidecar>);

impl FromRequestParts<Arc<Operator>> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, operator: &Arc<Operator>) -> Result<Self, Failure> {
        let refuse = |status, why: &str| {
            operator.metrics.authentication_failures.inc();
            Failure(status, why.to_owned())
        };
        let token = parts.headers.get(header::AUTHORIZATION).and_then(|v| v.to_str().ok()?.strip_prefix("Bearer "));
        let token = token.ok_or_else(|| refuse(StatusCode::UNAUTHORIZED, "the request has no bearer token"))?;
        let uid = Box::pin(operator.sidecars.tokens.pod_of(&operator.client, token)).await?;
        let why = "the token is not valid, is for another audience, or is bound to no pod";
        let uid = uid.ok_or_else(|| refuse(StatusCode::UNAUTHORIZED, why))?;
        let deadline = Instant::now() + CACHE_LAG;
        loop {
            if let Some(sidecar) = operator.sidecars.pods.read().get(&uid) {
                return Ok(Self(sidecar.clone()));
            }
            if Instant::now() > deadline {
                return Err(refuse(StatusCode::FORBIDDEN, "the token's pod is not a running, guarded pod"));
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

impl Tokens {
    async fn pod_of(&self, client: &kube::Client, token: &str) -> kube::Result<Option<String>> {
        let hash = fingerprint(&[token]);
        let known = self.reviewed.lock().get(&hash).cloned();
        if let Some((uid, _)) = known.filter(|(_, at)| at.elapsed() < REVIEW_LIFE) {
            return Ok(Some(uid));
        }
        let _turn = self.reviews.acquire().await;
        let spec = TokenReviewSpec { audiences: Some(vec![TOKEN_AUDIENCE.into()]), token: Some(token.into()) };
        let review = TokenReview { spec, ..Default::default() };
        let review = Api::all(client.clone()).create(&Default::default(), &review).await?;
        let Some(uid) = review.status.and_then(bound_pod) else { return Ok(None) };
        let mut reviewed = self.reviewed.lock();
        if reviewed.len() == reviewed.capacity() {
            reviewed.retain(|_, (_, at)| at.elapsed() < REVIEW_LIFE);
        }
        reviewed.insert(hash, (uid.clone(), Instant::now()));
        Ok(Some(uid))
    }
}

fn bound_pod(status: TokenReviewStatus) -> Option<String> {
    let user = status.user?;
    let valid = status.authenticated?
        && status.audiences?.iter().any(|audience| audience == TOKEN_AUDIENCE)
        && user.username?.starts_with("system:serviceaccount:");
    user.extra?.remove("authentication.kubernetes.io/pod-uid")?.pop().filter(|_| valid)
}

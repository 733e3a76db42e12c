//! From a bearer token to the one pod that it is bound to.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::hmac;
use axum::extract::FromRequestParts;
use data_encoding::HEXLOWER;
use http::request::Parts;
use http::{StatusCode, header};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, TokenReviewStatus};
use kube::Api;
use outrider_control::pod::TOKEN_AUDIENCE;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{Failure, Sidecar};
use crate::Operator;
use crate::observe::GuardedPod;
use crate::text::fingerprint;

/// How long a review counts. A deleted pod is refused at once all the same, since it has left the cache.
const REVIEW_LIFE: Duration = Duration::from_secs(300);
/// How long a sidecar may be ahead of this replica's view of its pod.
const CACHE_LAG: Duration = Duration::from_secs(3);
/// When a replica stops, all of its sidecars arrive at once. This spares the API server.
const CONCURRENT_REVIEWS: usize = 16;
/// How long after its pod has gone a sidecar may hand over records.
pub(super) const FAREWELL: Duration = Duration::from_secs(120);
const REPORT_TOKEN_PREFIX: &str = "report.";
/// A review tells the API server's own trouble from a bad token only in words. A sidecar locks itself on the latter.
const NO_VERDICT: [&str; 7] =
    ["deadline exceeded", "canceled", "connection re", "timeout", "timed out", "etcdserver", "the server "];

pub struct Tokens {
    /// A token's hash, whose it is, and when it was reviewed.
    reviewed: Mutex<HashMap<String, (Identity, Instant)>>,
    reviews: Semaphore,
}

impl Default for Tokens {
    fn default() -> Self {
        Self { reviewed: Mutex::default(), reviews: Semaphore::new(CONCURRENT_REVIEWS) }
    }
}

#[derive(Clone)]
struct Identity {
    pod_uid: String,
    /// Such as `system:serviceaccount:agents:default`.
    user: Arc<str>,
}

pub(super) struct Caller(pub Arc<Sidecar>);

impl FromRequestParts<Arc<Operator>> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, operator: &Arc<Operator>) -> Result<Self, Failure> {
        let refuse = |status, why: &str| {
            operator.metrics.authentication_failures.inc();
            Failure(status, why.to_owned())
        };
        let token = bearer(parts).ok_or_else(|| refuse(StatusCode::UNAUTHORIZED, "the request has no bearer token"))?;
        let identity = Box::pin(operator.sidecars.tokens.pod_of(&operator.client, token)).await?;
        let why = "the token is not valid, is for another audience, or is bound to no pod";
        let Identity { pod_uid, user } = identity.ok_or_else(|| refuse(StatusCode::UNAUTHORIZED, why))?;
        let deadline = Instant::now() + CACHE_LAG;
        loop {
            if let Some(sidecar) = operator.sidecars.pods.read().get(&pod_uid) {
                sidecar.service_account.get_or_init(|| user);
                return Ok(Self(sidecar.clone()));
            }
            if Instant::now() > deadline {
                // A refusal would lock its sidecar down, and the reconciler may only be busy.
                if operator.stores.pods.snapshot().values().any(|pod| pod.id.uid == pod_uid) {
                    return Err(Failure(StatusCode::SERVICE_UNAVAILABLE, "the pod's policy is being compiled".into()));
                }
                return Err(refuse(StatusCode::FORBIDDEN, "the token's pod is not a running, guarded pod"));
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

fn bearer(parts: &Parts) -> Option<&str> {
    parts.headers.get(header::AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")
}

/// Lets a pod's sidecar report that it is locked and hand over its records, when the API server no longer vouches for it.
/// Every replica can check it.
pub(super) fn report_token(operator: &Operator, pod_uid: &str) -> String {
    let signature = hmac::sign(&operator.authority.report_key, pod_uid.as_bytes());
    format!("{REPORT_TOKEN_PREFIX}{pod_uid}.{}", HEXLOWER.encode(signature.as_ref()))
}

/// The sender of a report: a [`Caller`], or the holder of a [`report_token`].
pub(super) struct Reporter {
    pub sidecar: Arc<Sidecar>,
    pub only_if_locked: bool,
}

impl FromRequestParts<Arc<Operator>> for Reporter {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, operator: &Arc<Operator>) -> Result<Self, Failure> {
        let by_report_token =
            reporting_pod(parts, operator).and_then(|uid| operator.sidecars.pods.read().get(uid).cloned());
        Ok(match by_report_token {
            Some(sidecar) => Self { sidecar, only_if_locked: true },
            None => Self { sidecar: Caller::from_request_parts(parts, operator).await?.0, only_if_locked: false },
        })
    }
}

/// The sender of audit records: likewise, and its pod may just have gone.
pub(super) struct Recorder(pub Arc<GuardedPod>);

impl FromRequestParts<Arc<Operator>> for Recorder {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, operator: &Arc<Operator>) -> Result<Self, Failure> {
        let Some(uid) = reporting_pod(parts, operator) else {
            return Ok(Self(Caller::from_request_parts(parts, operator).await?.0.pod()));
        };
        let running = operator.sidecars.pods.read().get(uid).map(|sidecar| sidecar.pod());
        let departed = || operator.sidecars.departed.lock().get(uid).filter(|it| it.1.elapsed() < FAREWELL).cloned();
        let pod = running.or_else(|| departed().map(|(pod, _)| pod));
        pod.map(Self).ok_or_else(|| Failure(StatusCode::FORBIDDEN, "the token's pod is not known here".into()))
    }
}

/// The UID in a request's report token, if it has a valid one.
fn reporting_pod<'a>(parts: &'a Parts, operator: &Operator) -> Option<&'a str> {
    let token = bearer(parts)?;
    let (pod_uid, _) = token.strip_prefix(REPORT_TOKEN_PREFIX)?.split_once('.')?;
    verify_slices_are_equal(token.as_bytes(), report_token(operator, pod_uid).as_bytes()).ok().map(|()| pod_uid)
}

impl Tokens {
    async fn pod_of(&self, client: &kube::Client, token: &str) -> Result<Option<Identity>, Failure> {
        let hash = fingerprint(&[token]);
        let known = self.reviewed.lock().get(&hash).cloned();
        if let Some((identity, _)) = known.filter(|(_, at)| at.elapsed() < REVIEW_LIFE) {
            return Ok(Some(identity));
        }
        let _turn = self.reviews.acquire().await;
        let spec = TokenReviewSpec { audiences: Some(vec![TOKEN_AUDIENCE.into()]), token: Some(token.into()) };
        let review = TokenReview { spec, ..Default::default() };
        let review = Api::all(client.clone()).create(&Default::default(), &review).await?;
        let error = review.status.as_ref().and_then(|status| status.error.as_deref()).unwrap_or_default();
        if NO_VERDICT.iter().any(|words| error.contains(words)) {
            return Err(Failure(
                StatusCode::SERVICE_UNAVAILABLE,
                "the Kubernetes API could not review the token".into(),
            ));
        }
        let Some(identity) = review.status.and_then(bound_pod) else { return Ok(None) };
        let mut reviewed = self.reviewed.lock();
        if reviewed.len() == reviewed.capacity() {
            reviewed.retain(|_, (_, at)| at.elapsed() < REVIEW_LIFE);
        }
        reviewed.insert(hash, (identity.clone(), Instant::now()));
        Ok(Some(identity))
    }
}

fn bound_pod(status: TokenReviewStatus) -> Option<Identity> {
    let user = status.user?;
    let name = user.username.filter(|name| name.starts_with("system:serviceaccount:"))?;
    let valid = status.authenticated? && status.audiences?.iter().any(|audience| audience == TOKEN_AUDIENCE);
    let pod_uid = user.extra?.remove("authentication.kubernetes.io/pod-uid")?.pop().filter(|_| valid)?;
    Some(Identity { pod_uid, user: name.into() })
}

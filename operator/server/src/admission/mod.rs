//! The webhooks: AdmissionReviews in, verdicts out. The chart decides which requests reach which route.

mod audit_access;
mod fit;
mod pods;
mod resources;

use std::sync::Arc;
use std::time::SystemTime;

use axum::extract::{DefaultBodyLimit, State};
use axum::routing::{MethodRouter, post};
use axum::{Json, Router};
use k8s_openapi::api::authentication::v1::UserInfo;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use opentelemetry::KeyValue;
use opentelemetry::trace::SpanKind;
use outrider_control::pod::TOKEN_AUDIENCE;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Operator;
use crate::observe::within;
use crate::pod::Refusal;

/// Two copies of the largest object that the API server takes.
const MAX_REVIEW_BYTES: usize = 7 << 20;

#[derive(Deserialize)]
struct Review {
    request: Request,
}

/// Objects stay JSON, so that nothing in them is lost.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Request {
    uid: String,
    kind: Kind,
    sub_resource: String,
    namespace: String,
    name: String,
    operation: String,
    user_info: UserInfo,
    object: Value,
    old_object: Value,
    dry_run: bool,
}

#[derive(Debug, Default, Deserialize)]
struct Kind {
    kind: String,
}

impl Request {
    fn user(&self) -> &str {
        self.user_info.username.as_deref().unwrap_or_default()
    }

    /// Asks the API server whether the user may do this.
    async fn user_may(&self, operator: &Operator, attributes: ResourceAttributes) -> kube::Result<bool> {
        let UserInfo { username: user, uid, groups, extra } = self.user_info.clone();
        let resource_attributes = Some(attributes);
        let spec = SubjectAccessReviewSpec { user, uid, groups, extra, resource_attributes, ..Default::default() };
        let review = SubjectAccessReview { spec, ..Default::default() };
        let review = kube::Api::all(operator.client.clone()).create(&Default::default(), &review).await?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }
}

#[derive(Debug, Default)]
struct Admitted {
    /// The object as it should be stored.
    changed: Option<Value>,
    warnings: Vec<String>,
}

type Verdict = Result<Admitted, Refusal>;

#[derive(Clone, Copy)]
enum Webhook {
    MutatePods,
    ValidatePods,
    MutateResources,
    ReviewAuditAccess,
    ValidateResources,
    ValidateAccess,
}

pub fn routes(operator: Arc<Operator>) -> Router {
    let webhooks = [
        ("/mutate/pods", Webhook::MutatePods),
        ("/validate/pods", Webhook::ValidatePods),
        ("/mutate/resources", Webhook::MutateResources),
        ("/mutate/audit-access", Webhook::ReviewAuditAccess),
        ("/validate/resources", Webhook::ValidateResources),
        ("/validate/access", Webhook::ValidateAccess),
    ];
    let router = webhooks.into_iter().fold(Router::new(), |router, (path, hook)| router.route(path, route(path, hook)));
    router.layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES)).with_state(operator)
}

fn route(path: &'static str, webhook: Webhook) -> MethodRouter<Arc<Operator>> {
    post(
        move |State(operator): State<Arc<Operator>>, headers: http::HeaderMap, Json(review): Json<Review>| async move {
            let (request, started) = (&review.request, SystemTime::now());
            let verdict = match webhook {
                Webhook::MutatePods => pods::mutate(&operator, request).await,
                Webhook::ValidatePods => pods::validate(&operator, request).await,
                Webhook::MutateResources => resources::mutate(request, jiff::Timestamp::now()),
                Webhook::ReviewAuditAccess => audit_access::review(&operator, request).await,
                Webhook::ValidateResources => resources::validate(&operator, request).await,
                Webhook::ValidateAccess => access(&operator, request),
            };
            let result = if verdict.is_ok() { "allowed" } else { "refused" };
            let response = respond(request, verdict);
            operator.metrics.admissions.get_or_create(&[("webhook", path), ("result", result)]).inc();
            operator.metrics.admission_seconds.observe(started.elapsed().unwrap_or_default().as_secs_f64());
            operator.trace(&format!("admit {path}"), SpanKind::Server, Some(&headers), started, || {
                [
                    KeyValue::new("k8s.namespace.name", request.namespace.clone()),
                    KeyValue::new("outrider.admission.result", result),
                    KeyValue::new("outrider.admission.kind", request.kind.kind.clone()),
                ]
            });
            Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
        },
    )
}

fn respond(request: &Request, verdict: Verdict) -> Value {
    let admitted = match verdict {
        Ok(admitted) => admitted,
        Err(Refusal(message)) => {
            return json!({"uid": request.uid, "allowed": false, "status": {"code": 403, "message": message}});
        }
    };
    let warnings: Vec<_> = admitted.warnings.iter().map(|warning| format!("outrider: {warning}")).collect();
    let mut response = json!({"uid": request.uid, "allowed": true, "warnings": warnings});
    let patch = admitted.changed.map(|changed| json_patch::diff(&request.object, &changed));
    if let Some(patch) = patch.filter(|patch| !patch.is_empty()) {
        response["patchType"] = json!("JSONPatch");
        response["patch"] = json!(data_encoding::BASE64.encode(patch.to_string().as_bytes()));
    }
    response
}

/// Whether a guarded pod runs as this user, so that its agent may hold the user's token.
fn is_agent(operator: &Operator, user: &str) -> bool {
    let account = user.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':'));
    account.is_some_and(|(namespace, name)| {
        within(&operator.stores.pods.snapshot(), namespace).any(|pod| pod.id.service_account == name)
    })
}

/// Two ways in which an agent with generous RBAC could pose as its sidecar.
fn access(operator: &Operator, request: &Request) -> Verdict {
    match request.sub_resource.as_str() {
        _ if !is_agent(operator, request.user()) => Ok(Admitted::default()),
        "token" => Err(Refusal(format!("a guarded pod's account may not request a token for {TOKEN_AUDIENCE}"))),
        _ => Err(Refusal("a guarded pod's account may not run commands in a sidecar".into())),
    }
}

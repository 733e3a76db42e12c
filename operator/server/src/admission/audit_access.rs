//! Answers an `AuditAccessReview`. Whoever may read a namespace's logs could have read its records there, so that is
//! the right which the archive asks for.

use k8s_openapi::api::authorization::v1::ResourceAttributes;
use outrider_api::AuditAccessReviewSpec;
use serde_json::json;

use super::{Admitted, Request, Verdict};
use crate::Operator;
use crate::archive::ticket;
use crate::pod::Refusal;
use crate::settings::ARCHIVE;

pub async fn review(operator: &Operator, request: &Request) -> Verdict {
    if !request.dry_run {
        return Err(Refusal("an AuditAccessReview is never stored; create it with --dry-run=server".into()));
    }
    let namespace = request.object["spec"]["namespace"].as_str().filter(|name| !name.is_empty()).map(str::to_owned);
    let mut spec = AuditAccessReviewSpec { namespace, not_kept: operator.archive.check().await, ..Default::default() };
    if operator.args.settings.has_archive {
        let (verb, resource, subresource) = (Some("get".into()), Some("pods".into()), Some("log".into()));
        let logs =
            ResourceAttributes { namespace: spec.namespace.clone(), verb, resource, subresource, ..Default::default() };
        let may = request.user_may(operator, logs).await;
        let may = may.map_err(|error| Refusal(format!("cannot check who may read the records: {error}")))?;
        spec.ticket = may
            .then(|| ticket::issue(&operator.authority.archive_key, spec.namespace.as_deref(), jiff::Timestamp::now()));
        spec.path =
            Some(format!("/api/v1/namespaces/{}/services/https:{ARCHIVE}:https/proxy", operator.args.namespace));
    }
    let mut object = request.object.clone();
    object["spec"] = json!(spec);
    Ok(Admitted { changed: Some(object), warnings: Vec::new() })
}

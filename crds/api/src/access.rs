//! `AuditAccessReview`: how a user proves to the archive what they may read.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Create it as a dry run. Admission fills in all but `namespace`, and nothing is stored.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "outrider.dev", version = "v1alpha1", kind = "AuditAccessReview")]
#[kube(doc = "Asks for access to archived audit records. `kubectl outrider audit` uses it.")]
#[serde(rename_all = "camelCase", default)]
pub struct AuditAccessReviewSpec {
    /// Whose records to read. Omitted: those of every namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Why records are not being kept, if they are not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_kept: Option<String>,
    /// The path at which the API server leads to the archive, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// Good for five minutes. Only someone who may get `pods/log` there is given one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ticket: Option<String>,
}

//! The kinds that users write. Their specs, and what they mean, belong to the policy crate.

use kube::CustomResource;
use outrider_policy::{OverrideSpec, PolicySpec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{OverrideStatus, PolicyStatus};

/// On an override: the user who last changed its spec. Set by admission.
pub const AUTHOR_ANNOTATION: &str = "outrider.dev/author";

/// What the guarded pods of a namespace may send, fetch and call.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "outrider.dev", version = "v1alpha1", kind = "GuardPolicy", namespaced, category = "outrider")]
#[kube(plural = "guardpolicies", shortname = "gp", status = "PolicyStatus")]
#[kube(doc = "What the guarded pods of a namespace may send, fetch and call.")]
#[kube(printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"))]
#[kube(printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#))]
#[kube(printcolumn(name = "Pods", type_ = "integer", json_path = ".status.pods.selected"))]
#[kube(printcolumn(name = "Current", type_ = "integer", json_path = ".status.pods.current"))]
#[kube(printcolumn(name = "Bypassable", type_ = "integer", json_path = ".status.pods.bypassable"))]
#[kube(printcolumn(name = "Digest", type_ = "string", json_path = ".status.digest", priority = 1))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(transparent)]
pub struct GuardPolicySpec(pub PolicySpec);

/// A baseline for guarded pods in any namespace, which no GuardPolicy can loosen.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "outrider.dev", version = "v1alpha1", kind = "ClusterGuardPolicy", category = "outrider")]
#[kube(plural = "clusterguardpolicies", shortname = "cgp", status = "PolicyStatus")]
#[kube(doc = "A baseline for guarded pods in any namespace, which no GuardPolicy can loosen.")]
#[kube(printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"))]
#[kube(printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#))]
#[kube(printcolumn(name = "Pods", type_ = "integer", json_path = ".status.pods.selected"))]
#[kube(printcolumn(name = "Current", type_ = "integer", json_path = ".status.pods.current"))]
#[kube(printcolumn(name = "Bypassable", type_ = "integer", json_path = ".status.pods.bypassable"))]
#[kube(printcolumn(name = "Digest", type_ = "string", json_path = ".status.digest", priority = 1))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(transparent)]
pub struct ClusterGuardPolicySpec(pub PolicySpec);

/// Puts pods of a namespace in Audit or Lockdown for a time. It relaxes no cluster policy.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "outrider.dev", version = "v1alpha1", kind = "GuardOverride", namespaced, category = "outrider")]
#[kube(plural = "guardoverrides", shortname = "gov", status = "OverrideStatus")]
#[kube(doc = "Puts pods of a namespace in Audit or Lockdown for a time. It relaxes no cluster policy.")]
#[kube(printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"))]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Expires", type_ = "string", json_path = ".spec.expiresAt"))]
#[kube(printcolumn(name = "Pods", type_ = "integer", json_path = ".status.pods.selected"))]
#[kube(printcolumn(name = "Current", type_ = "integer", json_path = ".status.pods.current"))]
#[kube(printcolumn(name = "Bypassable", type_ = "integer", json_path = ".status.pods.bypassable"))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = ".spec.reason", priority = 1))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(transparent)]
pub struct GuardOverrideSpec(pub OverrideSpec);

/// Puts pods of any namespace in Audit or Lockdown for a time.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "outrider.dev", version = "v1alpha1", kind = "ClusterGuardOverride", category = "outrider")]
#[kube(plural = "clusterguardoverrides", shortname = "cgov", status = "OverrideStatus")]
#[kube(doc = "Puts pods of any namespace in Audit or Lockdown for a time.")]
#[kube(printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"))]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Expires", type_ = "string", json_path = ".spec.expiresAt"))]
#[kube(printcolumn(name = "Pods", type_ = "integer", json_path = ".status.pods.selected"))]
#[kube(printcolumn(name = "Current", type_ = "integer", json_path = ".status.pods.current"))]
#[kube(printcolumn(name = "Bypassable", type_ = "integer", json_path = ".status.pods.bypassable"))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = ".spec.reason", priority = 1))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(transparent)]
pub struct ClusterGuardOverrideSpec(pub OverrideSpec);

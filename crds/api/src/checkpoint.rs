//! `AuditCheckpoint`: where a pod's audit chains stood, kept out of the pod's reach.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::PodRef;

/// A pod's checkpoints. Only the operator writes them, and they outlive the pod.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "outrider.dev", version = "v1alpha1", kind = "AuditCheckpoint", namespaced)]
#[kube(doc = "Signed checkpoints of one pod's audit log, to verify the log against.")]
#[kube(selectable = ".spec.pod.name")]
#[kube(printcolumn(name = "Pod", type_ = "string", json_path = ".spec.pod.name"))]
#[kube(printcolumn(name = "Updated", type_ = "date", json_path = ".spec.updatedAt"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
pub struct AuditCheckpointSpec {
    /// The pod whose log this covers.
    pub pod: PodRef,
    /// When the last checkpoint arrived.
    pub updated_at: Time,
    /// The most recent checkpoints, oldest first.
    pub checkpoints: Vec<StoredCheckpoint>,
}

/// One checkpoint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StoredCheckpoint {
    /// The chain's id.
    pub chain: String,
    /// The last record that it covers.
    pub sequence: u64,
    /// The signed checkpoint, as a line of the file that `outrider audit verify` reads.
    pub line: String,
}

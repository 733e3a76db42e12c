//! `ToolPin`: the accepted definition of one tool, for a namespace.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The accepted definition. The operator writes it on first sight, and only a person moves it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "outrider.dev", version = "v1alpha1", kind = "ToolPin", namespaced, category = "outrider")]
#[kube(status = "ToolPinStatus", doc = "The definition of a tool that the pods of a namespace expect.")]
#[kube(printcolumn(name = "Server", type_ = "string", json_path = ".spec.server"))]
#[kube(printcolumn(name = "Tool", type_ = "string", json_path = ".spec.tool"))]
#[kube(printcolumn(name = "Changed", type_ = "date", json_path = ".status.changed.seenAt"))]
#[kube(printcolumn(name = "Accepted by", type_ = "string", json_path = ".spec.acceptedBy"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
pub struct ToolPinSpec {
    /// The host or stdio server that offers the tool.
    pub server: String,
    /// The tool's name.
    pub tool: String,
    /// The digest of the accepted definition. Set it to `status.changed.digest` to accept a change.
    pub digest: String,
    /// The start of the accepted definition, to compare a change with.
    #[serde(default)]
    pub definition: String,
    /// Who last set `digest`. Set by admission; absent for a pin made on first sight.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepted_by: Option<String>,
}

/// What pods have seen since.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ToolPinStatus {
    /// The latest definition that differs from the accepted one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed: Option<ChangedTool>,
}

/// A definition that nobody has accepted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChangedTool {
    /// Its digest.
    pub digest: String,
    /// The start of its text.
    #[serde(default)]
    pub definition: String,
    /// The pod that saw it.
    pub pod: String,
    /// When it was first seen.
    pub seen_at: Time,
}

impl ToolPin {
    /// The change that waits for a person, if any.
    pub fn pending_change(&self) -> Option<&ChangedTool> {
        self.status.as_ref()?.changed.as_ref().filter(|changed| changed.digest != self.spec.digest)
    }

    /// The JSON merge patch that accepts exactly the change that this copy shows.
    pub fn accept_patch(&self) -> Option<serde_json::Value> {
        let changed = self.pending_change()?;
        Some(serde_json::json!({ "spec": { "digest": changed.digest, "definition": changed.definition } }))
    }
}

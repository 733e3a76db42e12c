//! `GuardReport`: what a namespace's sidecars run, in one write rather than one for each pod.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A replica rewrites each of its reports at least this often.
pub const REPORT_HEARTBEAT: SignedDuration = SignedDuration::from_secs(60);
/// A report this old comes from a replica that is gone.
pub const REPORT_LIFE: SignedDuration = SignedDuration::from_secs(180);

/// The sidecars of this namespace that reported to the operator replica of this name.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "outrider.dev", version = "v1alpha1", kind = "GuardReport", namespaced)]
#[kube(doc = "What the sidecars of a namespace run. `kubectl outrider status` reads it.")]
#[kube(printcolumn(name = "Updated", type_ = "date", json_path = ".spec.updatedAt"))]
#[serde(rename_all = "camelCase")]
pub struct GuardReportSpec {
    /// When the replica last confirmed this.
    pub updated_at: Time,
    /// The pods, grouped by what they should run.
    pub groups: Vec<PodGroup>,
    /// The spec in force of each policy and override that they name, as JSON, with long lists cut. It lets a team read
    /// the cluster policies that bind it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub specs: BTreeMap<String, String>,
    /// Why audit records are not being kept beyond their pod, if they are not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub records_not_kept: Option<String>,
}

/// Pods that should run the same bundle.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PodGroup {
    /// The bundle's digest. Absent while there is none to give them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// Why there is none, or why it lacks part of a policy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<String>,
    /// The policies that select them, as Kind/name.
    pub policies: Vec<String>,
    /// The overrides in force on them, as Kind/name.
    pub overrides: Vec<String>,
    /// One of those is an Audit, so some verdicts are only recorded.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub relaxed: bool,
    /// The pods.
    pub pods: Vec<PodEntry>,
}

/// One sidecar's own account.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PodEntry {
    /// The pod's UID.
    pub uid: String,
    /// When the sidecar's state last changed, in Unix milliseconds. Of two entries for a pod, the later counts.
    pub changed_at: u64,
    /// The sidecar's release.
    pub version: String,
    /// The digest of the bundle in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running: Option<String>,
    /// Why the sidecar refused a newer bundle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused: Option<String>,
    /// What has locked the pod down, while all of its traffic is denied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub locked: Option<String>,
    /// What a policy now needs that only a new pod can be given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needs_restart: Option<String>,
    /// The chart has had another image or other settings for the sidecar since the pod was created.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_old_settings: bool,
    /// The sidecar's warnings, such as a Secret that is missing or too short to guard.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// The entry that counts for a pod, with its context.
#[derive(Clone, Copy, Debug)]
pub struct Reported<'a> {
    pub entry: &'a PodEntry,
    pub group: &'a PodGroup,
    pub specs: &'a BTreeMap<String, String>,
    pub updated_at: Timestamp,
}

/// Each pod's latest entry, by UID, over the reports of all replicas.
pub fn latest_entries<'a>(reports: impl IntoIterator<Item = &'a GuardReport>) -> HashMap<&'a str, Reported<'a>> {
    let mut latest = HashMap::<&str, Reported>::new();
    for report in reports {
        for group in &report.spec.groups {
            for entry in &group.pods {
                let new = Reported { entry, group, specs: &report.spec.specs, updated_at: report.spec.updated_at.0 };
                let old = latest.entry(&entry.uid).or_insert(new);
                if (entry.changed_at, new.updated_at) > (old.entry.changed_at, old.updated_at) {
                    *old = new;
                }
            }
        }
    }
    latest
}

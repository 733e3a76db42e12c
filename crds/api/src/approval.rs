//! `ToolApproval`: one call that waits for a person.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The longest that an approval can stand.
pub const MAX_APPROVAL_SECONDS: u32 = 24 * 60 * 60;

/// The call in question. The operator writes all of it but `answer`, and none of it can change.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "outrider.dev", version = "v1alpha1", kind = "ToolApproval", namespaced, category = "outrider")]
#[kube(status = "ToolApprovalStatus", doc = "A call that a policy holds until a person approves or denies it.")]
#[kube(printcolumn(name = "Pod", type_ = "string", json_path = ".spec.pod.name"))]
#[kube(printcolumn(name = "Tool", type_ = "string", json_path = ".spec.tool"))]
#[kube(printcolumn(name = "Rule", type_ = "string", json_path = ".spec.rule"))]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "By", type_ = "string", json_path = ".spec.answer.by"))]
#[kube(printcolumn(name = "Arguments", type_ = "string", json_path = ".spec.arguments", priority = 1))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ToolApprovalSpec {
    /// The pod that makes the call.
    pub pod: PodRef,
    /// The host or stdio server that is called.
    pub server: String,
    /// The tool. Empty when an egress rule asks.
    pub tool: String,
    /// The call's arguments as JSON: every key, with secrets masked and invisible characters spelt out.
    pub arguments: String,
    /// Whether a long text or list in `arguments` is cut. Each cut is marked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    /// What the call does, such as `run git push` or `write /workspace/a`, masked and spelt out likewise.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub actions: Vec<String>,
    /// Why it is held, where the rule's name does not say: for provenance, the value and where it first stood.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_because: Option<String>,
    /// The policy that asks.
    pub policy: String,
    /// The rule that asks.
    pub rule: String,
    /// A keyed digest of the exact call, by which its retry is recognised.
    pub call: String,
    /// The id of the audit decision that first asked.
    pub decision: String,
    /// When the question lapses. An approval for one use must be spent by then too.
    pub expires_at: Time,
    /// The answer. It can be given once, by anyone who may update this object and is not a guarded agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<Answer>,
}

/// A guarded pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodRef {
    /// The pod's name.
    pub name: String,
    /// The pod's UID.
    pub uid: String,
    /// The pod's service account.
    pub service_account: String,
}

/// A person's answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Answer {
    /// Approve or Deny.
    pub verdict: Verdict,
    /// Lets the pod repeat the call for this many seconds, up to a day. Omitted: the call runs once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub for_seconds: Option<u32>,
    /// With `forSeconds`: covers this tool under this rule whatever its arguments, not only the ones shown.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub any_arguments: bool,
    /// Why, for the audit log and the agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Who answered. Set by admission.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// When. Set by admission.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Time>,
}

impl Answer {
    /// An answer for one use, with no reason.
    pub fn new(verdict: Verdict) -> Self {
        Self { verdict, for_seconds: None, any_arguments: false, reason: None, by: None, at: None }
    }

    /// The JSON merge patch that gives this answer.
    pub fn patch(&self) -> serde_json::Value {
        serde_json::json!({ "spec": { "answer": self } })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Verdict {
    Approve,
    Deny,
}

/// What has become of the call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ToolApprovalStatus {
    /// Pending, Approved, Used, Denied or Expired.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<ApprovalPhase>,
    /// When an approval for one use was spent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub used_at: Option<Time>,
    /// When the agent's call stops or stopped waiting. A later approval counts for its retry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waits_until: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ApprovalPhase {
    Pending,
    Approved,
    Used,
    Denied,
    Expired,
}

impl ToolApproval {
    /// The phase at `now`. `status.phase` follows it within a second or so.
    pub fn phase(&self, now: Timestamp) -> ApprovalPhase {
        if self.status.as_ref().is_some_and(|status| status.used_at.is_some()) {
            return ApprovalPhase::Used;
        }
        match self.spec.answer.as_ref().map(|answer| answer.verdict) {
            Some(Verdict::Deny) => ApprovalPhase::Denied,
            _ if now >= self.ends_at() => ApprovalPhase::Expired,
            Some(Verdict::Approve) => ApprovalPhase::Approved,
            None => ApprovalPhase::Pending,
        }
    }

    /// When the question, or its answer, stops counting.
    pub fn ends_at(&self) -> Timestamp {
        match &self.spec.answer {
            Some(Answer { for_seconds: Some(seconds), at: Some(at), .. }) => {
                at.0.checked_add(SignedDuration::from_secs((*seconds).into())).unwrap_or(at.0)
            }
            _ => self.spec.expires_at.0,
        }
    }
}

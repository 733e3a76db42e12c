//! The switch that denies all traffic whatever policy is loaded or loading. Its position survives a restart.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use outrider_control::{Delivery, Lockdown};
use outrider_policy::{Effect, Origin, Plan, Ruling, RulingKind, parse_time};
use serde::{Deserialize, Serialize};

/// The last good delivery, in the state folder.
pub(crate) const KEPT_BUNDLE: &str = "bundle.json";
const REJECTED: &str = "its own sidecar, whose identity the operator rejects; was its service account deleted?";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Position {
    /// The operator's order, which stands until a later bundle is in force.
    pub ordered: Option<Lockdown>,
    /// The operator rejects this sidecar, so no order could reach it.
    pub rejected: bool,
}

#[derive(Default)]
pub(crate) struct Switch {
    pub position: Position,
    /// How many orders have come. A bundle that came before the last one can't end it.
    pub orders: u64,
    /// None with no operator.
    state_dir: Option<PathBuf>,
}

impl Switch {
    const FILE: &str = "lockdown.json";

    pub fn open(state_dir: &Path) -> Self {
        // The file exists only while the pod is locked, so a damaged one locks too.
        let damaged = |_| Position { ordered: None, rejected: true };
        let kept = std::fs::read(state_dir.join(Self::FILE));
        let position = kept.map(|json| serde_json::from_slice(&json).unwrap_or_else(damaged)).unwrap_or_default();
        Self { position, orders: 0, state_dir: Some(state_dir.to_owned()) }
    }

    /// While it is on: the ruling for each denial, and the cause in words.
    pub fn ruling(&self) -> Option<(Ruling, String)> {
        let deny = |policy: &str, rule: &str, field: &str, reason| {
            let origin = Origin { policy: policy.into(), rule: rule.into(), field: field.into(), enforced: true };
            Ruling { origin, kind: RulingKind::Lockdown, effect: Effect::Deny, reason }
        };
        if self.position.rejected {
            let reason = "the pod is in Lockdown, since the operator rejects its identity";
            return Some((deny(Origin::DEFAULT_POLICY, "identity-rejected", "", reason), REJECTED.to_owned()));
        }
        let order = self.position.ordered.as_ref()?;
        Some((deny(&order.by, "lockdown", "spec.mode", "the pod is in Lockdown"), order.to_string()))
    }

    pub fn save(&self) {
        let Some(folder) = &self.state_dir else { return };
        let file = folder.join(Self::FILE);
        if self.position == Position::default() {
            let _ = std::fs::remove_file(file);
            return;
        }
        let json = serde_json::to_vec(&self.position).map_err(std::io::Error::from);
        if let Err(error) = json.and_then(|json| crate::state::replace(&file, &json)) {
            // With no bundle either, a restarted sidecar waits for the operator.
            let _ = std::fs::remove_file(folder.join(KEPT_BUNDLE));
            tracing::warn!(%error, "cannot keep the lockdown for a restart");
        }
    }
}

/// What locks a plan, if anything does.
pub(crate) fn cause(plan: &Plan) -> Option<String> {
    let by = &*plan.lockdown.as_ref()?.origin.policy;
    let described = plan.overrides.iter().find(|description| description.split(' ').next() == Some(by));
    Some(described.map_or(by, String::as_str).to_owned())
}

/// The part of a bundle that says whether it locks. Every other field is skipped, known or not.
#[derive(Deserialize)]
struct Modes {
    policies: Vec<Object>,
    overrides: Vec<Object>,
}

#[derive(Deserialize)]
struct Object {
    namespace: Option<String>,
    name: String,
    spec: Spec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    mode: Option<String>,
    expires_at: Option<String>,
    reason: Option<String>,
}

/// The Lockdown in a bundle, even one that this release can't enforce. Nothing is compiled.
pub(crate) fn within(delivery: &Delivery, now: SystemTime) -> Option<Lockdown> {
    let Modes { policies, overrides } = serde_json::from_str(delivery.bundle.get()).ok()?;
    let overrides = overrides.into_iter().map(|object| ("GuardOverride", object));
    let mut objects = overrides.chain(policies.into_iter().map(|object| ("GuardPolicy", object)));
    let (kind, Object { namespace, name, spec }) = objects.find(|(_, Object { spec, .. })| {
        let has_ended = spec.expires_at.as_deref().is_some_and(|end| parse_time(end).is_ok_and(|end| end <= now));
        spec.mode.as_deref() == Some("Lockdown") && !has_ended
    })?;
    let by = match namespace {
        Some(namespace) => format!("{kind}/{namespace}/{name}"),
        None => format!("Cluster{kind}/{name}"),
    };
    Some(Lockdown { by, reason: spec.reason })
}

//! Reads only whether an object orders a Lockdown, and for which pods. Reading a whole policy compiles its patterns.

use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::DynamicObject;
use outrider_policy::{OverrideMode, PolicySpec};

use super::objects::{Identity, OverrideObject, selectors};

/// A policy or an override whose mode is Lockdown.
#[derive(Clone, Debug, PartialEq)]
pub struct Lock {
    pub id: Identity,
    pub selectors: PolicySpec,
    /// An override's reason and end.
    pub reason: Option<String>,
    pub until: Option<Timestamp>,
}

impl Lock {
    pub fn of_policy(object: DynamicObject) -> Option<Self> {
        let kind = if object.namespace().is_some() { "GuardPolicy" } else { "ClusterGuardPolicy" };
        let spec = Some(&object.data["spec"]).filter(|spec| spec["mode"] == "Lockdown")?;
        Some(Self { id: Identity::of(kind, &object), selectors: selectors(spec), reason: None, until: None })
    }

    pub fn of_override(object: DynamicObject) -> Option<Self> {
        let selectors = selectors(&object.data["spec"]);
        let OverrideObject { id, parsed, .. } = OverrideObject::read(object);
        let (parsed, end) = parsed.ok().filter(|(parsed, _)| parsed.spec.mode == OverrideMode::Lockdown)?;
        Some(Self { id, selectors, reason: Some(parsed.spec.reason), until: Some(end) })
    }
}

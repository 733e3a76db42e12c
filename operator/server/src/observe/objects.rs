//! What the operator keeps of policies, overrides and pods.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::ResourceExt;
use kube::api::DynamicObject;
use outrider_api::{AUTHOR_ANNOTATION, OverrideStatus, PodRef, PolicyStatus};
use outrider_control::pod::{CONTAINER, Capture, GUARDED_LABEL, volume};
use outrider_policy::{API_VERSION, Override, Policy, PolicySpec, Scope, Target, brokered_placeholder};
use serde::Deserialize;

use crate::pod::quantity::{MEMORY, amount};
use crate::pod::{Labels, Needs, list, text};

/// Which object this is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub kind: &'static str,
    pub namespace: Option<String>,
    pub name: String,
    pub uid: String,
    pub generation: i64,
}

impl Identity {
    pub(super) fn of(kind: &'static str, object: &DynamicObject) -> Self {
        let (uid, generation) = (object.uid().unwrap_or_default(), object.metadata.generation.unwrap_or_default());
        Self { kind, namespace: object.namespace(), name: object.name_any(), uid, generation }
    }

    pub fn scope(&self) -> Scope {
        if self.namespace.is_some() { Scope::Namespaced } else { Scope::Cluster }
    }

    /// Whether it can apply to the pods of a namespace.
    pub fn reaches(&self, namespace: &str) -> bool {
        self.namespace.as_ref().is_none_or(|own| own == namespace)
    }

    /// As a sidecar names it: Kind/namespace/name, or Kind/name.
    pub fn full_label(&self) -> String {
        match &self.namespace {
            Some(namespace) => format!("{}/{namespace}/{}", self.kind, self.name),
            None => self.label(),
        }
    }

    /// As Kind/name.
    pub fn label(&self) -> String {
        format!("{}/{}", self.kind, self.name)
    }

    pub fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some(API_VERSION.into()),
            kind: Some(self.kind.into()),
            namespace: self.namespace.clone(),
            name: Some(self.name.clone()),
            uid: Some(self.uid.clone()),
            ..Default::default()
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PolicyObject {
    pub id: Identity,
    pub parsed: Result<Policy, String>,
    /// The spec's selectors alone, read even if the rest cannot be. Unreadable ones select every pod.
    pub selectors: PolicySpec,
    pub footprint: usize,
    pub status: PolicyStatus,
}

impl PolicyObject {
    pub fn read(object: DynamicObject) -> Self {
        let kind = if object.namespace().is_some() { "GuardPolicy" } else { "ClusterGuardPolicy" };
        let (id, spec) = (Identity::of(kind, &object), &object.data["spec"]);
        let parsed =
            Policy::parse_and_measure(id.scope(), id.namespace.as_deref(), &id.name, spec, Target::Cluster, None);
        let selectors = selectors(spec);
        let status = PolicyStatus::deserialize(&object.data["status"]).unwrap_or_default();
        let footprint = parsed.as_ref().map_or(0, |(_, footprint)| *footprint);
        let parsed = parsed.map(|(policy, _)| policy).map_err(|problems| problems.to_string());
        Self { id, parsed, selectors, footprint, status }
    }
}

/// A spec with only the selectors of this one. An unreadable one selects everything.
pub(super) fn selectors(spec: &serde_json::Value) -> PolicySpec {
    let selector = |name| Deserialize::deserialize(&spec[name]).ok();
    PolicySpec {
        namespace_selector: selector("namespaceSelector"),
        pod_selector: selector("podSelector"),
        ..Default::default()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct OverrideObject {
    pub id: Identity,
    /// With its expiry.
    pub parsed: Result<(Override, Timestamp), String>,
    pub author: String,
    pub status: OverrideStatus,
}

impl OverrideObject {
    pub fn read(object: DynamicObject) -> Self {
        let kind = if object.namespace().is_some() { "GuardOverride" } else { "ClusterGuardOverride" };
        let id = Identity::of(kind, &object);
        Self {
            parsed: parse_override(id.scope(), id.namespace.as_deref(), &id.name, &object.data["spec"]),
            author: object.annotations().get(AUTHOR_ANNOTATION).cloned().unwrap_or_default(),
            status: OverrideStatus::deserialize(&object.data["status"]).unwrap_or_default(),
            id,
        }
    }
}

pub fn parse_override(
    scope: Scope,
    namespace: Option<&str>,
    name: &str,
    spec: &serde_json::Value,
) -> Result<(Override, Timestamp), String> {
    let parsed = Override::parse(scope, namespace, name, spec).map_err(|problems| problems.to_string())?;
    let expiry = parsed.expiry().map_err(|problems| problems.to_string())?;
    Ok((parsed, Timestamp::try_from(expiry).map_err(|error| format!("spec.expiresAt: {error}"))?))
}

/// An unfinished pod that has the sidecar.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GuardedPod {
    pub namespace: String,
    pub id: PodRef,
    pub labels: Labels,
    pub bypassable: bool,
    /// Empty until it is scheduled.
    pub node: String,
    pub has_eks_token: bool,
    /// Its sidecar's.
    pub memory_limit: Option<u64>,
    pub settings_stamp: String,
    /// Whether its own containers may have begun, which they do only once the sidecar has had a bundle.
    pub started: bool,
    /// The Secrets that its sidecar mounts.
    pub secrets: BTreeSet<String>,
    /// The variables that hold a brokered credential's placeholder.
    pub brokered: BTreeSet<String>,
}

impl GuardedPod {
    pub fn read(object: DynamicObject) -> Option<Self> {
        let (spec, status) = (&object.data["spec"], &object.data["status"]);
        let capture: Capture = object.labels().get(GUARDED_LABEL)?.parse().ok()?;
        if spec["initContainers"][0]["name"] != CONTAINER || matches!(text(&status["phase"]), "Succeeded" | "Failed") {
            return None;
        }
        let volumes = list(&spec["volumes"]).iter().filter(|v| text(&v["name"]).starts_with(volume::SECRET_PREFIX));
        let variables = list(&spec["containers"][0]["env"]).iter().map(|v| (text(&v["name"]), text(&v["value"])));
        let brokered = variables.filter(|(name, value)| *value == brokered_placeholder(name));
        let stamp = list(&spec["initContainers"][0]["env"])
            .iter()
            .find(|v| v["name"] == outrider_control::pod::env::SETTINGS_STAMP);
        Some(Self {
            namespace: object.namespace()?,
            id: PodRef {
                name: object.name_any(),
                uid: object.uid()?,
                service_account: text(&spec["serviceAccountName"]).to_owned(),
            },
            labels: object.labels().clone(),
            bypassable: capture == Capture::Proxy,
            node: text(&spec["nodeName"]).to_owned(),
            has_eks_token: super::identity::has_eks_token(spec),
            memory_limit: amount(&spec["initContainers"][0]["resources"]["limits"], MEMORY),
            settings_stamp: stamp.map_or("", |variable| text(&variable["value"])).to_owned(),
            started: crate::pod::has_started(&object.data),
            secrets: volumes.map(|volume| text(&volume["secret"]["secretName"]).to_owned()).collect(),
            brokered: brokered.map(|(name, _)| name.to_owned()).collect(),
        })
    }

    /// The first thing that policies need and only a new pod could be given.
    pub fn lacks(&self, needs: &Needs) -> Option<String> {
        let secret = needs.secrets.difference(&self.secrets).next().map(|name| format!("Secret {name}"));
        let mut variables = needs.brokered.iter().map(|credential| &credential.env);
        secret.or_else(|| variables.find(|name| !self.brokered.contains(*name)).map(|name| format!("variable {name}")))
    }

    pub fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Pod".into()),
            namespace: Some(self.namespace.clone()),
            name: Some(self.id.name.clone()),
            uid: Some(self.id.uid.clone()),
            ..Default::default()
        }
    }
}

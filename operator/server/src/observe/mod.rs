//! The operator's view of the cluster. Every replica keeps all of it.

pub mod modules;
mod objects;
pub mod ranges;
mod store;

use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::watcher::Config;
use kube::{Resource, ResourceExt};
use outrider_api::{
    ClusterGuardOverride, ClusterGuardPolicy, GuardOverride, GuardPolicy, GuardReport, ToolApproval, ToolPin,
};
use outrider_control::pod::GUARDED_LABEL;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

pub use self::objects::*;
pub use self::store::{Objects, Store, within};
use crate::pod::Labels;

#[derive(Default)]
pub struct Stores {
    pub namespaces: Store<Labels>,
    pub pods: Store<GuardedPod>,
    pub policies: Store<PolicyObject>,
    pub cluster_policies: Store<PolicyObject>,
    pub overrides: Store<OverrideObject>,
    pub cluster_overrides: Store<OverrideObject>,
    /// Without their definitions' text.
    pub pins: Store<Same<ToolPin>>,
    /// Without their arguments.
    pub approvals: Store<Same<ToolApproval>>,
    pub reports: Store<Same<GuardReport>>,
    /// Something that the desired state depends on has changed.
    pub reconcile: Notify,
    /// Something that statuses depend on has changed.
    pub publish: Notify,
}

/// A typed object, which is the same as another if it has the same resource version.
#[derive(Debug)]
pub struct Same<K>(pub K);

impl<K: Resource> PartialEq for Same<K> {
    fn eq(&self, other: &Self) -> bool {
        self.0.meta().resource_version == other.0.meta().resource_version
    }
}

impl<K> std::ops::Deref for Same<K> {
    type Target = K;

    fn deref(&self) -> &K {
        &self.0
    }
}

fn typed<K: Resource + DeserializeOwned>(object: DynamicObject, slim: fn(&mut K)) -> Option<Same<K>> {
    let (namespace, name) = (object.namespace(), object.name_any());
    let parsed = object.try_parse::<K>();
    let mut object = parsed.inspect_err(|error| tracing::warn!(namespace, name, %error, "ignoring an object")).ok()?;
    object.meta_mut().managed_fields = None;
    slim(&mut object);
    Some(Same(object))
}

impl Stores {
    /// Runs for ever.
    pub async fn follow(&self, client: kube::Client) {
        fn kind<K: Resource<DynamicType = ()>>() -> ApiResource {
            ApiResource::erase::<K>(&())
        }
        let (client, all) = (|| client.clone(), Config::default);
        let (reconcile, publish) = (|| self.reconcile.notify_one(), || self.publish.notify_one());
        let policy = |object| Some(PolicyObject::read(object));
        let an_override = |object| Some(OverrideObject::read(object));
        let labels = |object: DynamicObject| Some(object.metadata.labels.unwrap_or_default());
        let pin = |object| {
            typed(object, |pin: &mut ToolPin| {
                pin.spec.definition = String::new();
                pin.status.iter_mut().flat_map(|s| &mut s.changed).for_each(|c| c.definition = String::new());
            })
        };
        let approval = |object| typed(object, |approval: &mut ToolApproval| approval.spec.arguments = String::new());
        tokio::join!(
            self.namespaces.follow(client(), kind::<Namespace>(), all(), labels, reconcile),
            self.pods.follow(client(), kind::<Pod>(), all().labels(GUARDED_LABEL), GuardedPod::read, reconcile),
            self.policies.follow(client(), kind::<GuardPolicy>(), all(), policy, reconcile),
            self.cluster_policies.follow(client(), kind::<ClusterGuardPolicy>(), all(), policy, reconcile),
            self.overrides.follow(client(), kind::<GuardOverride>(), all(), an_override, reconcile),
            self.cluster_overrides.follow(client(), kind::<ClusterGuardOverride>(), all(), an_override, reconcile),
            self.pins.follow(client(), kind::<ToolPin>(), all(), pin, reconcile),
            self.approvals.follow(client(), kind::<ToolApproval>(), all(), approval, || ()),
            self.reports.follow(client(), kind::<GuardReport>(), all(), |object| typed(object, |_| ()), publish),
        );
    }

    /// Waits until each kind has been listed. Before that, a bundle could lack a policy.
    pub async fn synced(&self) {
        tokio::join!(
            self.namespaces.synced(),
            self.pods.synced(),
            self.policies.synced(),
            self.cluster_policies.synced(),
            self.overrides.synced(),
            self.cluster_overrides.synced(),
            self.pins.synced(),
            self.approvals.synced(),
            self.reports.synced(),
        );
    }
}

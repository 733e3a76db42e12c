//! The operator's view of the cluster. Every replica keeps all of it.

pub mod cluster;
pub mod contact;
pub mod identity;
pub mod kept_modules;
mod locks;
pub mod modules;
mod objects;
mod store;

use k8s_openapi::api::core::v1::{LimitRange, Namespace, Node, Pod, ResourceQuota};
use k8s_openapi::api::node::v1::RuntimeClass;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::watcher::Config;
use kube::{Resource, ResourceExt};
use outrider_api::{
    ClusterGuardOverride, ClusterGuardPolicy, GuardOverride, GuardPolicy, GuardReport, ToolApproval, ToolPin,
};
use outrider_control::pod::GUARDED_LABEL;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

use self::identity::{NMI_SELECTORS, NodeFacts, nmi_node};
pub use self::locks::Lock;
pub use self::objects::*;
pub use self::store::{Objects, Store, within};
use crate::pod::{Labels, list, text};

#[derive(Default)]
pub struct Stores {
    pub namespaces: Store<Labels>,
    /// The items of each LimitRange.
    pub limit_ranges: Store<Vec<serde_json::Value>>,
    /// The ResourceQuotas whose scope is a QoS class.
    pub class_quotas: Store<()>,
    /// The handler of each RuntimeClass.
    pub runtime_handlers: Store<String>,
    pub nodes: Store<NodeFacts>,
    /// The node of each running pod of Azure's NMI.
    pub nmi: [Store<String>; NMI_SELECTORS.len()],
    pub pods: Store<GuardedPod>,
    pub policies: Store<PolicyObject>,
    pub cluster_policies: Store<PolicyObject>,
    pub overrides: Store<OverrideObject>,
    pub cluster_overrides: Store<OverrideObject>,
    /// The objects of those four kinds that order a Lockdown, from watches that never wait for a policy to compile.
    pub locks: [Store<Lock>; 4],
    /// Without their definitions' text.
    pub pins: Store<Same<ToolPin>>,
    /// Without their arguments.
    pub approvals: Store<Same<ToolApproval>>,
    pub reports: Store<Same<GuardReport>>,
    /// Something that the desired state depends on has changed.
    pub reconcile: Notify,
    /// Something that decides which pods are locked has changed.
    pub relock: Notify,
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

fn kind<K: Resource<DynamicType = ()>>() -> ApiResource {
    ApiResource::erase::<K>(&())
}

impl Stores {
    /// Runs for ever, and needs a task of its own, which it blocks while a policy compiles. Overrides wait with it,
    /// so that the end of a Lockdown does not overtake the edit that made it safe.
    pub async fn follow_policies(&self, client: kube::Client) {
        let (client, all, reconcile) = (|| client.clone(), Config::default, || self.reconcile.notify_one());
        let policy = |object| Some(tokio::task::block_in_place(|| PolicyObject::read(object)));
        let an_override = |object| Some(OverrideObject::read(object));
        tokio::join!(
            self.policies.follow(client(), kind::<GuardPolicy>(), all(), policy, reconcile),
            self.cluster_policies.follow(client(), kind::<ClusterGuardPolicy>(), all(), policy, reconcile),
            self.overrides.follow(client(), kind::<GuardOverride>(), all(), an_override, reconcile),
            self.cluster_overrides.follow(client(), kind::<ClusterGuardOverride>(), all(), an_override, reconcile),
        );
    }

    /// Follows all that is quick to read. Runs for ever.
    pub async fn follow(&self, client: kube::Client) {
        let (client, all) = (|| client.clone(), Config::default);
        let (reconcile, publish) = (|| self.reconcile.notify_one(), || self.publish.notify_one());
        let relock = || self.relock.notify_one();
        let both = || {
            relock();
            reconcile();
        };
        let [policies, cluster_policies, overrides, cluster_overrides] = &self.locks;
        let labels = |object: DynamicObject| Some(object.metadata.labels.unwrap_or_default());
        let pin = |object| {
            typed(object, |pin: &mut ToolPin| {
                pin.spec.definition = String::new();
                pin.status.iter_mut().flat_map(|s| &mut s.changed).for_each(|c| c.definition = String::new());
            })
        };
        let approval = |object| typed(object, |approval: &mut ToolApproval| approval.spec.arguments = String::new());
        let items = |range: DynamicObject| Some(list(&range.data["spec"]["limits"]).to_vec());
        let handler = |class: DynamicObject| Some(text(&class.data["handler"]).to_owned());
        let by_class = |quota: DynamicObject| {
            let spec = &quota.data["spec"];
            let selected = list(&spec["scopeSelector"]["matchExpressions"]).iter().map(|term| &term["scopeName"]);
            list(&spec["scopes"]).iter().chain(selected).any(|scope| text(scope).ends_with("BestEffort")).then_some(())
        };
        let nmi = self.nmi.iter().zip(NMI_SELECTORS);
        let nmi =
            nmi.map(|(store, labels)| store.follow(client(), kind::<Pod>(), all().labels(labels), nmi_node, reconcile));
        tokio::join!(
            self.nodes.follow(client(), kind::<Node>(), all(), NodeFacts::read, reconcile),
            futures_util::future::join_all(nmi),
            self.limit_ranges.follow(client(), kind::<LimitRange>(), all(), items, || ()),
            self.class_quotas.follow(client(), kind::<ResourceQuota>(), all(), by_class, || ()),
            self.runtime_handlers.follow(client(), kind::<RuntimeClass>(), all(), handler, || ()),
            self.namespaces.follow(client(), kind::<Namespace>(), all(), labels, both),
            self.pods.follow(client(), kind::<Pod>(), all().labels(GUARDED_LABEL), GuardedPod::read, both),
            policies.follow(client(), kind::<GuardPolicy>(), all(), Lock::of_policy, relock),
            cluster_policies.follow(client(), kind::<ClusterGuardPolicy>(), all(), Lock::of_policy, relock),
            overrides.follow(client(), kind::<GuardOverride>(), all(), Lock::of_override, relock),
            cluster_overrides.follow(client(), kind::<ClusterGuardOverride>(), all(), Lock::of_override, relock),
            self.pins.follow(client(), kind::<ToolPin>(), all(), pin, reconcile),
            self.approvals.follow(client(), kind::<ToolApproval>(), all(), approval, || ()),
            self.reports.follow(client(), kind::<GuardReport>(), all(), |object| typed(object, |_| ()), publish),
        );
    }

    /// Waits until each kind has been listed. Before that, a bundle could lack a policy.
    pub async fn synced(&self) {
        tokio::join!(
            self.namespaces.synced(),
            self.limit_ranges.synced(),
            self.class_quotas.synced(),
            self.runtime_handlers.synced(),
            self.nodes.synced(),
            futures_util::future::join_all(self.nmi.iter().map(Store::synced)),
            self.pods.synced(),
            self.policies.synced(),
            self.cluster_policies.synced(),
            self.overrides.synced(),
            self.cluster_overrides.synced(),
            futures_util::future::join_all(self.locks.iter().map(Store::synced)),
            self.pins.synced(),
            self.approvals.synced(),
            self.reports.synced(),
        );
    }
}

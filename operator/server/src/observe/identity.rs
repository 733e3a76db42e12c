//! The signs that a platform gives a pod an identity of its own.
//!
//! On GKE and AKS the address is also that of the node's credentials. What opens it is therefore a fact about the node,
//! which a pod's author cannot set: that the platform's own service answers there in the node's place.

use std::collections::BTreeSet;

use ipnet::IpNet;
use kube::ResourceExt;
use kube::api::DynamicObject;
use outrider_policy::WorkloadIdentity;
use serde_json::Value;

use super::{GuardedPod, Objects};
use crate::pod::{list, text};

const GKE_NODE_LABEL: &str = "iam.gke.io/gke-metadata-server-enabled";
const AKS_POD_LABEL: &str = "aadpodidbinding";
const EKS_AUDIENCE: &str = "pods.eks.amazonaws.com";
/// NMI's pods, as AKS's add-on and as the project's own chart label them.
pub(super) const NMI_SELECTORS: [&str; 2] = ["component=nmi", "app.kubernetes.io/component=nmi"];

#[derive(Debug, Default, PartialEq)]
pub struct NodeFacts {
    pub pod_ranges: Vec<IpNet>,
    pub has_gke_metadata_server: bool,
}

impl NodeFacts {
    pub fn read(node: DynamicObject) -> Option<Self> {
        let ranges = list(&node.data["spec"]["podCIDRs"]).iter().filter_map(|range| text(range).parse().ok());
        let has_gke_metadata_server = node.labels().get(GKE_NODE_LABEL).is_some_and(|value| value == "true");
        Some(Self { pod_ranges: ranges.collect(), has_gke_metadata_server })
    }
}

/// The node on which this pod of NMI runs. Who may use the host's network can reach the node's credentials anyway.
pub(super) fn nmi_node(pod: DynamicObject) -> Option<String> {
    let (spec, status) = (&pod.data["spec"], &pod.data["status"]);
    (spec["hostNetwork"] == true && status["phase"] == "Running").then(|| text(&spec["nodeName"]).to_owned())
}

/// Whether EKS has given the pod the token with which its agent is asked. That agent has nothing of the node's.
pub(super) fn has_eks_token(spec: &Value) -> bool {
    let mut sources = list(&spec["volumes"]).iter().flat_map(|volume| list(&volume["projected"]["sources"]));
    sources.any(|source| source["serviceAccountToken"]["audience"] == EKS_AUDIENCE)
}

pub fn workload_identities(
    pod: &GuardedPod,
    nodes: &Objects<NodeFacts>,
    nmi_nodes: &BTreeSet<String>,
) -> Vec<WorkloadIdentity> {
    let node = nodes.get(&(String::new(), pod.node.clone()));
    let signs = [
        (WorkloadIdentity::Eks, pod.has_eks_token),
        (WorkloadIdentity::Gke, node.is_some_and(|node| node.has_gke_metadata_server)),
        (WorkloadIdentity::Aks, pod.labels.contains_key(AKS_POD_LABEL) && nmi_nodes.contains(&pod.node)),
    ];
    signs.into_iter().filter_map(|(identity, applies)| applies.then_some(identity)).collect()
}

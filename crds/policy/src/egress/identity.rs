//! The link-local services from which a pod gets a cloud token of its own. The same addresses can hand out the node's
//! credentials, so only the paths for the pod's token open, and only where the platform answers them for the pod.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use super::RequestLine;
use crate::host::Host;

const PORT: u16 = 80;
const METADATA: IpAddr = IpAddr::V4(Ipv4Addr::new(169, 254, 169, 254));
const EKS_AGENT: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(169, 254, 170, 23)), IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23))];
const GKE_NAME: &str = "metadata.google.internal";
/// Google's clients ask for these to learn where they run. With `?recursive`, the first two would list all below them.
const GKE_PROBES: [&str; 7] = [
    "/",
    "/computeMetadata/v1/instance",
    "/computeMetadata/v1/instance/",
    "/computeMetadata/v1/project/project-id",
    "/computeMetadata/v1/project/numeric-project-id",
    "/computeMetadata/v1/universe/universe-domain",
    "/computeMetadata/v1/universe/universe_domain",
];
const GKE_ACCOUNTS: &str = "/computeMetadata/v1/instance/service-accounts/";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum WorkloadIdentity {
    /// EKS Pod Identity's agent.
    Eks,
    /// GKE's metadata server.
    Gke,
    /// The NMI of Azure's pod-managed identity.
    Aks,
}

impl WorkloadIdentity {
    pub(super) fn addresses(self) -> &'static [IpAddr] {
        match self {
            Self::Eks => &EKS_AGENT,
            Self::Gke | Self::Aks => &[METADATA],
        }
    }

    /// Whether this is its service. A DNS query has no port.
    pub(super) fn is_at(self, host: &Host, port: Option<u16>) -> bool {
        port.is_none_or(|port| port == PORT)
            && match host {
                Host::Address(address) => self.addresses().contains(&address.to_canonical()),
                Host::Name(name) => self == Self::Gke && name == GKE_NAME,
            }
    }

    /// Paths are compared as they are spelt, so that no server can read another into them.
    pub(super) fn opens(self, line: RequestLine) -> bool {
        let (path, query) = line.target.split_once('?').unwrap_or((line.target, ""));
        let is_plain = |segment: &str| {
            let is_name = |byte: u8| byte.is_ascii_alphanumeric() || b"@.-_".contains(&byte);
            !segment.starts_with('.') && segment.replace("%40", "@").bytes().all(is_name)
        };
        line.method == "GET"
            && match self {
                Self::Eks => path == "/v1/credentials",
                Self::Aks => matches!(path, "/metadata/identity/oauth2/token" | "/metadata/identity/oauth2/token/"),
                Self::Gke => match path.strip_prefix(GKE_ACCOUNTS) {
                    Some(rest) => rest.split('/').all(is_plain),
                    None => GKE_PROBES.contains(&path) && query.is_empty(),
                },
            }
    }
}

//! Finds the Service behind an address that the agent never resolved. Cilium swaps a Service's address for a backend's
//! inside `connect()`, before any packet rule sees it, while policies are written in Services and their ports.

use std::collections::{BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use hickory_proto::rr::{Name, RData, RecordType};
use outrider_policy::Cluster;
use parking_lot::Mutex;

use super::Resolver;

const MAX_SERVICES: usize = 32;
const TIMEOUT: Duration = Duration::from_secs(2);

/// A Service, by its full name and one of its own ports.
#[derive(Clone, Debug)]
pub struct ServicePort {
    pub name: Arc<str>,
    pub port: u16,
    /// Whether the backend itself may be dialled, as a pod that is sure to serve this very port.
    pub is_direct: bool,
}

/// The Services that the agent has resolved, the latest first.
#[derive(Default)]
pub struct Services(Mutex<VecDeque<Arc<str>>>);

impl Services {
    /// Ignores any name but a Service's.
    pub fn remember(&self, cluster: &Cluster, name: &str) {
        if cluster.local_part(name).is_some_and(|local| local.split('.').count() == 2) {
            let mut names = self.0.lock();
            names.retain(|known| **known != *name);
            names.truncate(MAX_SERVICES - 1);
            names.push_front(name.into());
        }
    }

    /// Asks the cluster's DNS, which names each backend as `10-1-2-3.SERVICE`. Clients take the Kubernetes API's
    /// address from a variable, so that Service is always asked about.
    pub async fn behind(&self, resolver: &Resolver, cluster: &Cluster, backend: SocketAddr) -> Option<ServicePort> {
        let names: Vec<Arc<str>> = self.0.lock().iter().cloned().chain([cluster.api_name().into()]).collect();
        let label = &backend.ip().to_string().replace(['.', ':'], "-");
        let ask = async |name: Arc<str>| {
            let targets = ports(resolver, &format!("{label}.{name}.")).await;
            let targets = targets.filter(|targets| targets.contains(&backend.port()))?;
            let ports = ports(resolver, &format!("{name}.")).await?;
            let is_direct = ports == targets && cluster.contains(backend.ip()) && *name != cluster.api_name();
            Some(ServicePort { port: pair(&ports, &targets, backend.port())?, is_direct, name })
        };
        let answers = tokio::time::timeout(TIMEOUT, join_all(names.into_iter().map(ask))).await.ok()?;
        answers.into_iter().flatten().next()
    }
}

async fn ports(resolver: &Resolver, name: &str) -> Option<BTreeSet<u16>> {
    let answer = resolver.lookup(&Name::from_ascii(name).ok()?, RecordType::SRV).await.ok()?;
    let port = |data: &RData| if let RData::SRV(service) = data { Some(service.port) } else { None };
    Some(answer.records.iter().filter_map(|record| port(&record.data)).collect())
}

/// The Service's port for a target port. DNS does not pair them, so equal numbers go together and the rest in order,
/// as 80 and 443 do with 8080 and 8443. A wrong guess opens nothing: the port that is judged is the one dialled.
fn pair(ports: &BTreeSet<u16>, targets: &BTreeSet<u16>, target: u16) -> Option<u16> {
    if ports.contains(&target) {
        return Some(target);
    }
    let position = targets.difference(ports).position(|other| *other == target)?;
    ports.difference(targets).nth(position).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_pair_by_equal_number_and_then_in_order() {
        let (ports, targets) = (BTreeSet::from([80, 443, 5432]), BTreeSet::from([5432, 8080, 8443]));
        let paired = [8080, 8443, 5432, 9090].map(|target| pair(&ports, &targets, target));
        assert_eq!(paired, [Some(80), Some(443), Some(5432), None]);
    }
}

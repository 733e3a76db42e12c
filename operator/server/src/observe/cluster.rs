//! Finds the addresses by which a sidecar tells the cluster's Services and its API server from other hosts.

use std::collections::BTreeMap;
use std::env;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use ipnet::IpNet;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::networking::v1::ServiceCIDR;
use kube::api::{Api, ListParams};
use outrider_policy::{ApiServer, Cluster, Host};

use crate::Operator;

const POLL: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_secs(2);
/// How long an address of the API server's name still counts. A resolver may give each client only some of them.
const ADDRESS_LIFE: Duration = Duration::from_secs(3600);

/// Publishes the cluster's description, and keeps it current.
pub async fn follow(operator: &Operator) {
    let mut nodes = operator.stores.nodes.subscribe();
    let mut known = Known::default();
    operator.stores.nodes.synced().await;
    loop {
        nodes.mark_unchanged();
        match known.refresh(operator).await {
            Ok(cluster) => {
                if operator.cluster.send_replace(Some(cluster.clone())).as_ref() != Some(&cluster) {
                    tracing::info!(ranges = ?cluster.ranges, "the cluster's addresses");
                    operator.stores.reconcile.notify_one();
                }
            }
            Err(error) => {
                tracing::warn!(%error, "cannot find the cluster's addresses; the chart's cluster.ranges can give them");
                nodes.mark_changed();
            }
        }
        tokio::time::sleep(RETRY).await;
        let _ = tokio::time::timeout(POLL, nodes.changed()).await;
    }
}

#[derive(Default)]
struct Known {
    /// Those of nodes that have gone stay, so that an autoscaler's comings and goings change nothing.
    pod_ranges: Vec<IpNet>,
    api_server_seen: BTreeMap<IpAddr, Instant>,
}

impl Known {
    async fn refresh(&mut self, operator: &Operator) -> kube::Result<Cluster> {
        let (settings, client) = (&operator.args.settings.cluster, &operator.client);
        self.pod_ranges.extend(operator.stores.nodes.snapshot().values().flat_map(|node| &node.pod_ranges));
        self.pod_ranges = IpNet::aggregate(&self.pod_ranges);
        let ranges = match settings.ranges.is_empty() {
            false => settings.ranges.clone(),
            true => match service_ranges(client).await? {
                Some(services) => IpNet::aggregate(&[&services[..], &self.pod_ranges].concat()),
                None => Vec::new(),
            },
        };

        let service = Api::<Service>::namespaced(client.clone(), "default").get("kubernetes").await?;
        let cluster_ips = service.spec.and_then(|spec| spec.cluster_ips).unwrap_or_default();
        let mut api_addresses: Vec<IpAddr> = cluster_ips.iter().filter_map(|address| address.parse().ok()).collect();
        let mut cluster = Cluster { domain: settings.domain.clone(), ranges, ..Cluster::default() };
        match Host::parse(&env::var("KUBERNETES_SERVICE_HOST").unwrap_or_default()) {
            Ok(Host::Name(name)) => cluster.api_server = self.resolve(name).await,
            Ok(Host::Address(address)) if !api_addresses.contains(&address) => api_addresses.push(address),
            _ => {}
        }
        Ok(Cluster { api_addresses, ..cluster })
    }

    async fn resolve(&mut self, name: String) -> Option<ApiServer> {
        let port = env::var("KUBERNETES_SERVICE_PORT").ok()?.parse().ok()?;
        if let Ok(found) = tokio::net::lookup_host((name.as_str(), port)).await {
            self.api_server_seen.retain(|_, seen| seen.elapsed() < ADDRESS_LIFE);
            self.api_server_seen.extend(found.map(|address| (address.ip(), Instant::now())));
        }
        let addresses: Vec<_> = self.api_server_seen.keys().copied().collect();
        (!addresses.is_empty()).then_some(ApiServer { name, port, addresses })
    }
}

/// None where Kubernetes is too old to list them.
async fn service_ranges(client: &kube::Client) -> kube::Result<Option<Vec<IpNet>>> {
    let services = match Api::<ServiceCIDR>::all(client.clone()).list(&ListParams::default()).await {
        Err(kube::Error::Api(status)) if status.code == 404 => return Ok(None),
        services => services?,
    };
    let ranges = services.into_iter().filter_map(|range| range.spec?.cidrs).flatten();
    Ok(Some(ranges.filter_map(|range| range.parse().ok()).collect()))
}

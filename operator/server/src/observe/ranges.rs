//! Finds the address ranges by which a sidecar tells the cluster's Services from other private hosts.

use std::time::Duration;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::networking::v1::ServiceCIDR;
use kube::api::{Api, ListParams};
use outrider_policy::Cluster;

use crate::Operator;

/// Publishes the cluster's description, and keeps it current as nodes come and go.
pub async fn follow(operator: &Operator) {
    let settings = &operator.args.settings.cluster;
    let api_address = std::env::var("KUBERNETES_SERVICE_HOST").ok().and_then(|host| host.parse().ok());
    loop {
        let ranges = match settings.ranges.is_empty() {
            true => discover(&operator.client).await,
            false => Ok(settings.ranges.clone()),
        };
        let pause = match ranges {
            Ok(ranges) => {
                let (domain, api_addresses) = (settings.domain.clone(), Vec::from_iter(api_address));
                let cluster = Some(Cluster { domain, namespace: String::new(), ranges, api_addresses });
                if operator.cluster.send_replace(cluster.clone()) != cluster {
                    tracing::info!(ranges = ?cluster.map(|cluster| cluster.ranges), "the cluster's address ranges");
                    operator.stores.reconcile.notify_one();
                }
                60
            }
            Err(error) => {
                tracing::warn!(%error, "cannot find the cluster's address ranges; the chart's cluster.ranges can give them");
                2
            }
        };
        tokio::time::sleep(Duration::from_secs(pause)).await;
    }
}

/// Empty where Kubernetes is too old to list its Service ranges.
async fn discover(client: &kube::Client) -> kube::Result<Vec<IpNet>> {
    let services = match Api::<ServiceCIDR>::all(client.clone()).list(&ListParams::default()).await {
        Err(kube::Error::Api(status)) if status.code == 404 => return Ok(Vec::new()),
        services => services?,
    };
    let mut ranges: Vec<String> = services.into_iter().filter_map(|range| range.spec?.cidrs).flatten().collect();
    let mut page = ListParams::default().limit(100);
    loop {
        let nodes = Api::<Node>::all(client.clone()).list(&page).await?;
        page.continue_token = nodes.metadata.continue_.clone().filter(|token| !token.is_empty());
        ranges.extend(nodes.into_iter().filter_map(|node| node.spec?.pod_cidrs).flatten());
        if page.continue_token.is_none() {
            return Ok(IpNet::aggregate(&ranges.iter().filter_map(|range| range.parse().ok()).collect()));
        }
    }
}

//! A destination under all the names that it goes by.

use std::net::IpAddr;

use super::WorkloadIdentity;
use crate::host::{Host, HostPattern};
use crate::network::Cluster;

pub(super) struct Target<'a> {
    pub host: &'a Host,
    /// None for a DNS query.
    pub port: Option<u16>,
    /// The full name, if the host is or may be a Service.
    pub service: Option<String>,
    /// `files.tools` may be a Service or a public domain, until it has been resolved.
    pub unsure: bool,
    cluster: Option<&'a Cluster>,
}

impl<'a> Target<'a> {
    pub fn new(host: &'a Host, port: Option<u16>, cluster: Option<&'a Cluster>) -> Self {
        let service = cluster.and_then(|cluster| match host {
            Host::Name(name) if cluster.api_server_at(name, port).is_some() => Some(cluster.api_name()),
            // Resolvers apply the search domains themselves, so a query means only what it says.
            Host::Name(name) if port.is_none() && !cluster.owns(name) => None,
            Host::Name(name) => cluster.full_name(name),
            Host::Address(address) => cluster.api_addresses.contains(address).then(|| cluster.api_name()),
        });
        let unsure = service.is_some()
            && host.name().is_some_and(|name| name.split('.').count() == 2 && !name.ends_with(".svc"))
            && cluster.is_some_and(|cluster| service != Some(cluster.api_name()));
        Self { host, port, service, unsure, cluster }
    }

    /// The same destination, once it is known what it resolved to, and by which full name.
    pub fn resolved(&self, address: IpAddr, answered: Option<&str>) -> Self {
        let is_service = self.cluster.is_some_and(|cluster| {
            let by_search = answered.is_none_or(|name| cluster.owns(name.trim_end_matches('.')));
            self.is_api() || cluster.contains(address) && (by_search || !self.unsure)
        });
        Self { service: self.service.clone().filter(|_| is_service), unsure: false, ..*self }
    }

    /// The full name by which the host reached an address in the cluster, if it was spelt shorter. Search domains make
    /// `web-0.files` a pod of the Service `files`, so the resolver's word counts where there is one.
    pub fn found_as(&self, address: IpAddr, answered: Option<&str>) -> Option<Host> {
        let cluster = self.cluster.filter(|cluster| cluster.contains(address))?;
        let answered = answered.map(|name| name.trim_end_matches('.')).filter(|name| cluster.owns(name));
        let name = answered.or(self.service.as_deref())?;
        (self.host.name()? != name).then(|| Host::Name(name.to_owned()))
    }

    pub fn is_api(&self) -> bool {
        let Some((cluster, service)) = self.cluster.zip(self.service.as_deref()) else { return false };
        service.strip_prefix("kubernetes.default.svc.") == Some(&cluster.domain)
    }

    /// Where the Kubernetes API is by this name. Empty if that is not known.
    pub fn api_addresses(&self) -> &[IpAddr] {
        let Some(cluster) = self.cluster else { return &[] };
        let server = self.host.name().and_then(|name| cluster.api_server_at(name, self.port));
        server.map_or(&cluster.api_addresses, |server| &server.addresses)
    }

    /// The pod's platforms whose token service this is.
    pub fn token_services(&self) -> impl Iterator<Item = WorkloadIdentity> {
        let identities = self.cluster.into_iter().flat_map(|cluster| &cluster.workload_identities);
        identities.copied().filter(|identity| identity.is_at(self.host, self.port))
    }

    pub fn is_token_service(&self) -> bool {
        self.token_services().next().is_some()
    }

    pub fn is_token_service_at(&self, address: IpAddr) -> bool {
        self.token_services().any(|service| service.addresses().contains(&address))
    }

    /// Whether the name itself lies in the cluster's domain, wherever it leads.
    pub fn has_cluster_name(&self) -> bool {
        self.host.name().is_some_and(|name| match self.cluster {
            Some(cluster) => cluster.owns(name),
            None => name.ends_with(".svc.cluster.local"),
        })
    }

    /// While unsure, a pattern for all Services matches only where `hopeful`, or it would deny public domains.
    pub fn is_matched_by(&self, pattern: &HostPattern, hopeful: bool) -> bool {
        pattern.matches(self.host)
            || self.cluster.zip(self.service.as_deref()).is_some_and(|(cluster, service)| {
                let all_services = ".svc.".len() + cluster.domain.len();
                let broad = matches!(pattern, HostPattern::Below(suffix) if suffix.len() <= all_services);
                pattern.matches_name(service) && (hopeful || !self.unsure || !broad)
                    || cluster.abbreviates(pattern, service)
            })
    }

    /// The same destination, taken for a name outside the cluster.
    pub fn as_public(&self) -> Self {
        Self { service: None, unsure: false, ..*self }
    }
}

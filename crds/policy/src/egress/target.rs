//! A destination under all the names that it goes by.

use std::net::IpAddr;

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
            // Resolvers apply the search domains themselves, so a query means only what it says.
            Host::Name(name) if port.is_none() && !cluster.owns(name) => None,
            Host::Name(name) => cluster.full_name(name),
            Host::Address(address) => cluster.api_addresses.contains(address).then(|| cluster.api_name()),
        });
        let unsure = service.is_some()
            && host.name().is_some_and(|name| name.split('.').count() == 2 && !name.ends_with(".svc"))
            && host.name() != Some("kubernetes.default");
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

//! What kind of address a destination has, and what the cluster calls its Services.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::egress::WorkloadIdentity;
use crate::host::{Host, HostPattern, HostSet};

/// The cluster that a pod runs in. The operator fills it in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    /// Such as `cluster.local`.
    pub domain: String,
    /// The pod's namespace, in which a one-label name is looked up.
    pub namespace: String,
    /// The Service and pod ranges. If none is known, any private address outside loopback counts.
    pub ranges: Vec<IpNet>,
    /// The addresses of the `kubernetes` Service.
    pub api_addresses: Vec<IpAddr>,
    /// Set where the platform tells pods the API server's own name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_server: Option<ApiServer>,
    /// The platforms that give this pod an identity of its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workload_identities: Vec<WorkloadIdentity>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApiServer {
    pub name: String,
    pub port: u16,
    /// As the operator resolves the name. A pod can bend its own resolver.
    pub addresses: Vec<IpAddr>,
}

impl Cluster {
    pub fn contains(&self, address: IpAddr) -> bool {
        match self.ranges.is_empty() {
            true => classify(address) == AddressKind::Private,
            false => self.ranges.iter().any(|range| range.contains(&address)),
        }
    }

    /// The part of a full cluster name before `.svc.DOMAIN`.
    pub fn local_part<'a>(&self, name: &'a str) -> Option<&'a str> {
        name.strip_suffix(self.domain.as_str())?.strip_suffix(".svc.")
    }

    pub(crate) fn owns(&self, name: &str) -> bool {
        name.strip_suffix(self.domain.as_str()).is_some_and(|rest| rest.ends_with('.'))
    }

    /// The full name of the Service that `name` would be. For two labels, only its address can tell if it is one.
    pub(crate) fn full_name(&self, name: &str) -> Option<String> {
        let Self { domain, namespace, .. } = self;
        match name.bytes().filter(|byte| *byte == b'.').count() {
            _ if self.owns(name) => Some(name.to_owned()),
            _ if name == "localhost" => None,
            _ if name.ends_with(".svc") => Some(format!("{name}.{domain}")),
            0 => Some(format!("{name}.{namespace}.svc.{domain}")),
            1 => Some(format!("{name}.svc.{domain}")),
            _ => None,
        }
    }

    /// Whether a pattern that was written in a short form means this full name.
    pub(crate) fn abbreviates(&self, pattern: &HostPattern, full_name: &str) -> bool {
        let Some(local) = self.local_part(full_name) else { return false };
        match pattern {
            HostPattern::Exact(Host::Name(short)) => {
                short.strip_suffix(".svc").unwrap_or(short) == local
                    || local.split_once('.') == Some((short, &self.namespace))
            }
            HostPattern::Below(suffix) => suffix.strip_suffix(".svc").is_some_and(|suffix| local.ends_with(suffix)),
            _ => false,
        }
    }

    /// Adds the short forms of each full Service name in a list, and the full form of each short one.
    pub(crate) fn with_aliases(&self, hosts: HostSet) -> HostSet {
        let mut aliases = Vec::new();
        for pattern in &hosts.0 {
            match pattern {
                HostPattern::Exact(Host::Name(name)) => {
                    let Some(full) = self.full_name(name) else { continue };
                    let Some(local) = self.local_part(&full) else { continue };
                    let bare = local.strip_suffix(self.namespace.as_str()).and_then(|rest| rest.strip_suffix('.'));
                    let names = [Some(format!("{local}.svc")), Some(local.to_owned()), bare.map(str::to_owned)];
                    let names = names.into_iter().flatten().chain([full.clone()]);
                    aliases.extend(names.map(|name| HostPattern::Exact(Host::Name(name))));
                }
                HostPattern::Below(suffix) => {
                    let Some(local) = self.wildcard_part(suffix) else { continue };
                    aliases.extend(
                        [format!("{local}.svc"), format!("{local}.svc.{}", self.domain)].map(HostPattern::Below),
                    );
                }
                _ => {}
            }
        }
        HostSet(hosts.0.into_iter().chain(aliases).collect())
    }

    /// Adds the shortest names of the Services that each wildcard covers. `*.tools` may be a public domain too, so
    /// this is only for a list that restricts.
    pub(crate) fn with_shortest_names(&self, hosts: HostSet) -> HostSet {
        let mut shortest = Vec::new();
        for pattern in &hosts.0 {
            let HostPattern::Below(suffix) = pattern else { continue };
            let Some(local) = self.wildcard_part(suffix) else { continue };
            if !local.is_empty() {
                shortest.push(HostPattern::Below(local.to_owned()));
            }
            if local.is_empty() || local[1..] == self.namespace {
                shortest.push(HostPattern::Undotted);
            }
        }
        HostSet(hosts.0.into_iter().chain(shortest).collect())
    }

    /// What a wildcard for Services says before `.svc`: `.tools`, or nothing if it covers them all.
    fn wildcard_part<'a>(&self, suffix: &'a str) -> Option<&'a str> {
        let whole_domain = suffix.strip_prefix('.') == Some(self.domain.as_str());
        self.local_part(suffix).or_else(|| suffix.strip_suffix(".svc")).or(whole_domain.then_some(""))
    }

    /// The API server, if this is its own name and port. A DNS query has no port.
    pub(crate) fn api_server_at(&self, name: &str, port: Option<u16>) -> Option<&ApiServer> {
        self.api_server.as_ref().filter(|server| server.name == name && port.is_none_or(|port| port == server.port))
    }

    /// The full name of the `kubernetes` Service.
    pub fn api_name(&self) -> String {
        format!("kubernetes.default.svc.{}", self.domain)
    }
}

/// How much a policy must say before an address may be dialled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressKind {
    Public,
    Private,
    Loopback,
    /// Link-local addresses, and the clouds' metadata services.
    Metadata,
}

/// How far from the pod an address is, from the nearest to the furthest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Locality {
    /// A Service's or a pod's, whose ranges need not be private.
    Cluster,
    Private,
    Public,
}

/// Judges an address by where its packets end up, so an IPv4 address inside an IPv6 one counts as itself.
pub fn classify(address: IpAddr) -> AddressKind {
    match unwrap_ipv4(address) {
        IpAddr::V4(address) => classify_v4(address),
        IpAddr::V6(address) => classify_v6(address),
    }
}

/// The IPv4 address behind a mapped, compatible, translated, NAT64 or 6to4 address.
pub(crate) fn unwrap_ipv4(address: IpAddr) -> IpAddr {
    let IpAddr::V6(v6) = address else { return address };
    let join = |high: u16, low: u16| IpAddr::V4(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)));
    match v6.segments() {
        [0, 0, 0, 0, 0, 0, 0, 0 | 1] => address,
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low]
        | [0, 0, 0, 0, 0xffff, 0, high, low]
        | [0x64, 0xff9b, 0 | 1, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => join(high, low),
        _ => address,
    }
}

fn classify_v4(address: Ipv4Addr) -> AddressKind {
    match address.octets() {
        // After link-local: Alibaba, Azure and Oracle.
        [169, 254, ..] | [100, 100, 100, 200] | [168, 63, 129, 16] | [192, 0, 0, 192] => AddressKind::Metadata,
        [0 | 127, ..] => AddressKind::Loopback,
        [10, ..] | [172, 16..=31, ..] | [192, 168, ..] | [100, 64..=127, ..] => AddressKind::Private,
        [192, 0, 0, _] | [198, 18..=19, ..] | [224..=255, ..] => AddressKind::Private,
        _ => AddressKind::Public,
    }
}

fn classify_v6(address: Ipv6Addr) -> AddressKind {
    match address.segments() {
        // After link-local: AWS and Google.
        [0xfe80..=0xfebf, ..] | [0xfd00, 0xec2, ..] | [0xfd20, 0xce, ..] => AddressKind::Metadata,
        [0, 0, 0, 0, 0, 0, 0, _] => AddressKind::Loopback,
        // Teredo tunnels to an address that can't be checked.
        [0x2001, 0, ..] => AddressKind::Private,
        [0x2000..=0x3fff, ..] => AddressKind::Public,
        _ => AddressKind::Private,
    }
}

//! A connection's original destination, and the destination that the policy judges for it.

use std::net::{IpAddr, SocketAddr};

use outrider_inspect::{Destination, Passage};
use outrider_policy::Host;

use crate::dns::ServicePort;
use crate::proxy::Proxy;
use crate::upstream::Route;

/// The address that the client dialled, or the target of its CONNECT.
#[derive(Clone, Debug)]
pub struct OriginalDst {
    pub target: Target,
    pub port: u16,
    /// The agent resolved no name to this address, which may thus stand in for a Service's.
    unresolved: bool,
    service: Option<ServicePort>,
}

#[derive(Clone, Debug)]
pub enum Target {
    Address(IpAddr),
    Name(String),
}

impl OriginalDst {
    fn new(target: Target, port: u16) -> Self {
        Self { target, port, unresolved: false, service: None }
    }

    pub(super) fn address(address: SocketAddr) -> Self {
        Self::new(Target::Address(address.ip().to_canonical()), address.port())
    }

    pub fn of(destination: &Destination) -> Self {
        let target = destination.host.parse().map_or_else(|_| Target::Name(destination.host.clone()), Target::Address);
        Self::new(target, destination.port)
    }

    pub fn host(&self) -> String {
        match &self.target {
            Target::Address(address) => address.to_string(),
            Target::Name(name) => name.clone(),
        }
    }

    pub fn ip(&self) -> Option<IpAddr> {
        match self.target {
            Target::Address(address) => Some(address),
            Target::Name(_) => None,
        }
    }

    /// Notes the Service whose backend the address is, unless the agent resolved a name to that address.
    pub(super) async fn find_service(&mut self, proxy: &Proxy) {
        let (Some(address), engine) = (self.ip(), proxy.runtime.engine()) else { return };
        let Some(cluster) = engine.plan().egress.cluster().filter(|_| engine.plan().lockdown.is_none()) else { return };
        self.unresolved = proxy.names.of(address).is_empty()
            && proxy.resolver.system.names_of(address).next().is_none()
            && !cluster.api_addresses.contains(&address);
        if self.unresolved {
            self.service = Box::pin(proxy.services.behind(&proxy.resolver, cluster, (address, self.port).into())).await;
        }
    }

    /// The destination of a connection that names its host. The dialled port counts, except where the host is a
    /// Service and a backend may have been dialled. There the request's port counts, or else the Service's port.
    pub fn destination(&self, proxy: &Proxy, host: &str, given_port: Option<u16>, tls: bool) -> Destination {
        let dialled = Destination::new(host, self.port, tls);
        let may_be_service = || {
            let Ok(host) = Host::parse(&dialled.host) else { return false };
            let destination = outrider_policy::Destination { host, port: self.port };
            destination.host.address() != self.ip()
                && proxy.runtime.engine().plan().egress.is_service(&destination) != Some(false)
        };
        match given_port.or(self.service.as_ref().map(|service| service.port)) {
            Some(port) if self.unresolved && may_be_service() => Destination { port, ..dialled },
            _ => dialled,
        }
    }

    /// Where a connection that names no host is going. An address takes a name that the agent resolved to it: of
    /// several, the one that the policy grants most, since the agent was free to use any.
    pub(super) fn route(&self, proxy: &Proxy, tls: bool) -> Route {
        let by_address = Destination::new(&self.host(), self.port, tls);
        let Some(address) = self.ip() else { return Route::new(by_address, None) };
        let engine = proxy.runtime.engine();
        let grants = |destination: &Destination, passage| {
            engine.may_stay(destination, passage).is_ok()
                && engine.exchange(destination.clone()).address(address).is_ok()
        };
        if let Some(service) = &self.service {
            let destination = Destination::new(&service.name, service.port, tls);
            if engine.may_stay(&destination, Passage::HostOnly).is_ok() || !grants(&by_address, Passage::Inspect) {
                return Route { destination, original_ip: Some(address), is_backend: service.is_direct };
            }
        }
        let resolved = proxy.names.of(address);
        let names = resolved.iter().map(|name| &**name).chain(proxy.resolver.system.names_of(address));
        let names: Vec<_> = names.map(|name| Destination::new(name, self.port, tls)).collect();
        let granted = |passage| names.iter().find(|name| grants(name, passage));
        let passed_unscanned = granted(Passage::HostOnly).or_else(|| {
            let is_named_and_denied = !resolved.is_empty() && granted(Passage::Inspect).is_none();
            Some(&by_address).filter(|address| !is_named_and_denied && grants(address, Passage::HostOnly))
        });
        let named = passed_unscanned.or_else(|| granted(Passage::Inspect)).or(names.first());
        Route::new(named.cloned().unwrap_or(by_address), Some(address))
    }
}

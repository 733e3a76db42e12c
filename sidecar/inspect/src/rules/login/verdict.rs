//! Whether a credential may log in at this destination.

use outrider_native::{Finding, is_providers_domain};
use outrider_policy::{GuardKind, Locality, PlannedGuard};

use super::Namer;
use super::sites::is_rentable;
use crate::scope::Scope;

/// What is logging in.
#[derive(Clone, Copy)]
pub enum Credential<'a> {
    /// Its shape names its provider.
    OfProvider(&'a Finding),
    /// A JWT, a password, a Secret of the pod's.
    Generic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Home,
    /// It passes, and is recorded.
    Unvouched,
    /// A provider's key at a site that is not the provider's.
    Foreign,
    /// A provider's key beside the one that the sidecar brokers for that provider.
    OtherAccount,
    /// A token that is new to a site which a tool's result or a model's call was the first to name.
    Lured,
}

impl Scope {
    /// Whether this destination is the key's own provider, and no name that anyone can rent there.
    pub fn is_own_api(&self, found: &Finding) -> bool {
        let host = &self.destination.host;
        found.is_own_host(host) && !is_rentable(host)
    }

    pub fn was_issued_here(&self, value: &[u8]) -> bool {
        self.engine.was_issued_by(&self.destination.host, value)
    }

    /// A name of two labels that may be a Service has the standing of a public site, until it has been resolved.
    pub fn standing(&self, guard: &PlannedGuard, credential: Credential<'_>, value: &[u8]) -> Standing {
        let (plan, host) = (&self.engine.plan, self.destination.host.as_str());
        let is_trusted = || {
            self.target.as_ref().is_some_and(|target| {
                plan.egress.is_service(target) == Some(true)
                    || plan.egress.names(target, guard.cluster_policy())
                    || (self.may_be_service() && self.log.locality() == Some(Locality::Cluster))
            })
        };
        let is_providers_api = || is_providers_domain(host) && !is_rentable(host);
        match (credential, &guard.kind) {
            (Credential::OfProvider(found), _) if self.is_own_api(found) => {
                let is_brokered = self.host().is_some_and(|host| plan.brokered.iter().any(|it| it.hosts.matches(host)));
                let is_ours = !is_brokered || self.engine.is_known_secret(value) || self.was_issued_here(value);
                if is_ours { Standing::Home } else { Standing::OtherAccount }
            }
            (Credential::OfProvider(found), _) if !found.is_own_host(host) => {
                let is_home = (is_trusted() && !is_providers_api()) || self.was_issued_here(value);
                if is_home { Standing::Home } else { Standing::Foreign }
            }
            (Credential::Generic, GuardKind::Credentials { token_hosts, .. }) if !token_hosts.is_empty() => {
                if self.host().is_some_and(|host| token_hosts.matches(host)) {
                    Standing::Home
                } else {
                    Standing::Foreign
                }
            }
            _ if is_trusted() || self.was_issued_here(value) => Standing::Home,
            _ => match self.engine.first_namer(host, Namer::Trusted) {
                // Whoever lures an agent there can't read what it sends.
                Namer::Untrusted if !is_providers_api() => Standing::Lured,
                _ => Standing::Unvouched,
            },
        }
    }

    /// Whether only its address can tell if the destination is a Service.
    pub fn may_be_service(&self) -> bool {
        self.target.as_ref().is_some_and(|target| self.engine.plan.egress.is_service(target).is_none())
    }
}

//! What the egress rules leave to a provider that searches or fetches for the agent.

use super::{Destination, Egress};
use crate::decision::{Effect, Ruling};
use crate::host::{Host, HostPattern};
use crate::spec::Access;

/// Names that only the pod's own network has.
const PRIVATE: [&str; 5] = [".svc", ".local", ".internal", ".localhost", ".lan"];

impl Egress {
    /// Under a default Deny: that ruling, and the public domains that are open whatever the method and the path.
    /// A provider takes each for its subdomains too.
    pub fn open_domains(&self) -> Option<(Ruling, Vec<String>)> {
        let allows =
            || self.sections.iter().flat_map(|section| &section.rules).filter(|rule| rule.action == Access::Allow);
        let closed = self.sections.iter().filter(|section| {
            let opens_all = |rule: &super::Rule| {
                rule.action == Access::Allow && !rule.is_conditional() && rule.hosts.contains(&HostPattern::Any)
            };
            !section.rules.iter().any(opens_all)
        });
        let ruling =
            closed.filter_map(|section| section.default_deny.clone()).max_by_key(|ruling| ruling.origin.enforced)?;
        let mut domains: Vec<String> =
            allows().flat_map(|rule| &rule.hosts).filter_map(|host| self.open_domain(host, &ruling)).collect();
        domains.sort();
        domains.dedup();
        Some((ruling, domains))
    }

    fn open_domain(&self, pattern: &HostPattern, default: &Ruling) -> Option<String> {
        let (domain, example) = match pattern {
            HostPattern::Exact(host) => (host.name()?, host.name()?.into()),
            HostPattern::Below(suffix) => (&suffix[1..], format!("www{suffix}")),
            HostPattern::Any | HostPattern::Undotted => return None,
        };
        let destination = Destination { host: Host::Name(example), port: 443 };
        let target = self.target(&destination);
        let is_below = |other: &HostPattern| match other {
            HostPattern::Exact(host) => host.name().is_some_and(|name| name.ends_with(&format!(".{domain}"))),
            HostPattern::Below(suffix) => suffix.ends_with(&format!(".{domain}")),
            HostPattern::Any | HostPattern::Undotted => false,
        };
        let is_open =
            self.sections.iter().filter(|section| section.is_enforced() == default.origin.enforced).all(|section| {
                let is_allowed =
                    section.covering(&target).any(|rule| rule.action == Access::Allow && !rule.is_conditional());
                let mut against = section
                    .covering(&target)
                    .chain(section.rules.iter().filter(|rule| rule.hosts.iter().any(is_below)));
                (is_allowed || section.default_deny.is_none()) && against.all(|rule| rule.action == Access::Allow)
            });
        let is_public = domain.contains('.') && !PRIVATE.iter().any(|ending| domain.ends_with(ending));
        (is_open && is_public && self.is_service(&destination) != Some(true)).then(|| domain.into())
    }

    /// For a URL that we can't read, and that a provider might.
    pub fn invalid_url(&self) -> Ruling {
        self.built_in("invalid-host", "spec.egress").rules(Effect::Deny, "the URL has no valid host")
    }
}

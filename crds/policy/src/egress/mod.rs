//! Where a pod may connect, decided at each step: the DNS query, the connection, the request, and the address dialled.

mod git;
mod hosted;
mod identity;
mod rule;
mod target;
mod url;

use std::cell::OnceCell;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::SystemTime;

pub use self::git::{GitRequest, GitService};
pub use self::identity::WorkloadIdentity;
pub(crate) use self::rule::EgressSection;
use self::rule::{DEFAULT_MAX_URL_LENGTH, Rule, TOO_LONG};
use self::target::Target;
use crate::coverage::Watched;
use crate::decision::{Decision, Effect, Origin, Ruling, RulingKind};
use crate::guards::PlannedGuard;
use crate::host::Host;
use crate::meter::Meters;
use crate::network::{AddressKind, Cluster, Locality, classify};
use crate::policy::Scope;
use crate::spec::Access;

const DENIED: &str = "an egress rule denies this";
const METADATA: &str = "metadata-address";
const PRIVATE: &str = "private-address";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

/// What rules see of a request.
#[derive(Clone, Copy, Debug)]
pub struct RequestLine<'a> {
    pub scheme: &'a str,
    pub method: &'a str,
    /// The path and query, as sent.
    pub target: &'a str,
}

/// The verdict on a new connection, and how to treat it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Admission {
    pub decision: Decision,
    /// The rule under which the connection's bytes pass unscanned.
    pub host_only: Option<Origin>,
    /// Whether a protocol other than HTTP may pass, scanned as bytes.
    pub plain_tcp: bool,
    /// Set when a short name is allowed only as a Service: resolve this name in its place, and nothing else.
    pub resolve_as: Option<String>,
}

/// The egress sections of all of a pod's policies.
#[derive(Debug)]
pub struct Egress {
    sections: Vec<EgressSection>,
    /// The cluster policies that scan traffic, each of which must permit HostOnly.
    scanning: Vec<Arc<str>>,
    watched: Vec<Watched>,
    cluster: Option<Cluster>,
    lockdown: Option<Ruling>,
    /// False under an Audit override.
    enforce_built_in: bool,
}

impl Egress {
    pub(crate) fn new(
        sections: Vec<EgressSection>,
        scanning: Vec<Arc<str>>,
        watched: Vec<Watched>,
        cluster: Option<Cluster>,
        lockdown: Option<Ruling>,
        enforce_built_in: bool,
    ) -> Self {
        Self { sections, scanning, watched, cluster, lockdown, enforce_built_in }
    }

    /// The cluster that the pod runs in, if any.
    pub fn cluster(&self) -> Option<&Cluster> {
        self.cluster.as_ref()
    }

    /// Whether a DNS query for exactly this name may leave the pod.
    pub fn resolve(&self, host: &Host) -> Decision {
        let judge = |host| self.judge_host(&Target::new(host, None, self.cluster()));
        let mut decision = judge(host);
        // `_mongodb._tcp.HOST` asks about HOST, so no default keeps it out where HOST is let in.
        if let Some(owner) = host.service_owner().filter(|_| decision.denial().is_some()) {
            let defaults: Vec<_> = self.sections.iter().filter_map(|section| section.default_deny.as_ref()).collect();
            decision.rulings.retain(|ruling| !defaults.contains(&ruling));
            decision.rulings.extend(self.judge_host(&Target::new(&owner, None, self.cluster())).rulings);
        }
        decision
    }

    /// Judges a connection before any DNS query.
    pub fn connect(&self, destination: &Destination) -> Admission {
        let target = self.target(destination);
        let decision = self.judge_host(&target);
        if decision.denial().is_some() {
            return Admission { decision, ..Admission::default() };
        }
        let only_as_service = target.unsure && self.judge_host(&target.as_public()).denial().is_some();
        let opaque = !self.needs_requests(&target) && !self.opens_only_tokens(&target);
        let names_port = self.granting(&target).any(|(_, rule)| !rule.ports.is_empty());
        Admission {
            decision,
            host_only: opaque.then(|| self.host_only(&target)).flatten(),
            plain_tcp: opaque && (names_port || target.service.is_some() && !target.unsure),
            resolve_as: target.service.clone().filter(|_| only_as_service),
        }
    }

    /// Judges one request, before any DNS query. This includes all that [`Self::connect`] would say, and counts
    /// the request and its URL against rate limits and data budgets.
    pub fn request(&self, destination: &Destination, line: RequestLine, meters: &Meters, now: SystemTime) -> Decision {
        let target = self.target(destination);
        let mut decision = self.judge_host(&target);
        if let Some((rule, reason)) = url::malformation(line.scheme, line.target) {
            // Path rules rely on these checks, so they last as long as any section is enforced.
            let enforced = self.enforce_built_in || self.sections.iter().any(EgressSection::is_enforced);
            decision.rulings.push(Origin::built_in(rule, "spec.egress", enforced).rules(Effect::Deny, reason));
        }
        if line.target.len() > DEFAULT_MAX_URL_LENGTH && !self.has_own_defaults() {
            let origin = self.built_in("url-length", "spec.egress.maxUrlLength");
            decision.rulings.push(origin.rules(Effect::Deny, TOO_LONG));
        }
        if url::path_looks_encoded(line.target) {
            self.object_to_entropy(&mut decision, None, "a segment of the URL's path looks like encoded data");
        }
        let for_token = target.token_services().any(|service| service.opens(line));
        if !for_token && self.opens_only_tokens(&target) {
            let reason = "only the paths for the pod's own token are open at this address";
            decision.rulings.push(Origin::built_in(METADATA, "spec.egress.rules", true).rules(Effect::Deny, reason));
        }
        let too_long = self.sections.iter().filter(|section| line.target.len() > section.max_url_length);
        decision.rulings.extend(too_long.map(|section| section.too_long.clone()));
        self.judge_request(&target, line, None, for_token, &mut decision);
        if decision.denial().is_none() {
            self.meter(&target, line, (1, line.target.len() as u64), meters, now, &mut decision);
        }
        decision
    }

    /// Judges a push again, now that the refs that it changes are known.
    pub fn push<'r>(
        &self,
        destination: &Destination,
        line: RequestLine,
        refs: impl Iterator<Item = &'r str>,
    ) -> Decision {
        let (target, mut decision) = (self.target(destination), Decision::default());
        refs.for_each(|name| self.judge_request(&target, line, Some(name), false, &mut decision));
        decision
    }

    fn judge_request(
        &self,
        target: &Target,
        line: RequestLine,
        pushed: Option<&str>,
        for_token: bool,
        decision: &mut Decision,
    ) {
        let paths = OnceCell::new();
        let matches =
            |rule: &&Rule| rule.matches_request(line, pushed, || paths.get_or_init(|| url::path_forms(line.target)));
        for section in &self.sections {
            let ruling = match section.covering(target).filter(matches).max_by_key(|rule| rule.action) {
                Some(rule) if rule.action == Access::Deny => {
                    Some(rule.origin.rules(Effect::Deny, DENIED).of(RulingKind::EgressRule))
                }
                Some(rule) if rule.action == Access::Ask => Some(rule.origin.rules(Effect::Ask, "this needs approval")),
                Some(_) => None,
                None => section.default_deny.clone().filter(|_| !for_token),
            };
            decision.rulings.extend(ruling.filter(|ruling| !decision.rulings.contains(ruling)));
        }
    }

    /// Counts `bytes` of a request's body, or of a message on its connection, against data budgets.
    pub fn spend(
        &self,
        destination: &Destination,
        line: RequestLine,
        bytes: u64,
        meters: &Meters,
        now: SystemTime,
    ) -> Decision {
        let mut decision = Decision::default();
        if self.sections.iter().flat_map(|section| &section.rules).any(|rule| rule.data_budget.is_some()) {
            self.meter(&self.target(destination), line, (0, bytes), meters, now, &mut decision);
        }
        decision
    }

    /// Judges an address that the destination resolved to, before it is dialled. `answered` is the full name that
    /// the resolver found, after search domains and before any CNAME, where that is known.
    pub fn address(&self, destination: &Destination, address: IpAddr, answered: Option<&str>) -> Decision {
        if let Some(lockdown) = &self.lockdown {
            return lockdown.clone().into();
        }
        let address = address.to_canonical();
        let before = self.target(destination);
        // A pod's hostAliases could otherwise give any server the API's unscanned passage.
        let known = before.api_addresses();
        if before.is_api() && !known.is_empty() && !known.contains(&address) {
            let origin = Origin::built_in("kubernetes-api", "spec.egress", true);
            return origin.rules(Effect::Deny, "the Kubernetes API's name leads to another address").into();
        }
        if before.is_token_service() && !before.is_token_service_at(address) {
            let origin = Origin::built_in("workload-identity", "spec.egress", true);
            return origin.rules(Effect::Deny, "the metadata server's name leads to another address").into();
        }
        let target = before.resolved(address, answered);
        let full_name = target.found_as(address, answered);
        let in_full = full_name.as_ref().map(|name| Target::new(name, target.port, self.cluster()));
        // A short name was let in as one Service, and a search domain may lead it to another, or out of the cluster.
        let is_what_was_let_in = |section: &EgressSection| match &in_full {
            Some(in_full) if before.service.is_some() => {
                section.lets_in(in_full) || section.lets_in(&before.as_public())
            }
            _ => !before.unsure || section.lets_in(&target),
        };
        let mut decision = Decision::default();
        for section in &self.sections {
            // Requests were judged without the rules that only the address brings in, so those can't be met.
            let unseen =
                section.rules.iter().filter(|rule| rule.restricts() && rule.covers_port(&target)).find(|rule| {
                    let covered = rule.covers_host(&before) || rule.in_range(before.host.address());
                    let by_name = in_full.iter().chain([&target]).any(|target| rule.covers_host(target));
                    !covered && (rule.in_range(Some(address)) || by_name)
                });
            if let Some(rule) = unseen {
                let reason = match rule.judges_requests() {
                    true => {
                        "the name leads to where a rule judges requests; use the address or full name that the rule gives"
                    }
                    false => "an egress rule denies the address that this name resolves to",
                };
                decision.rulings.push(rule.origin.rules(Effect::Deny, reason));
            } else if section.lets_in(&before) && !is_what_was_let_in(section) {
                decision.rulings.extend(section.default_deny.clone());
            }
        }
        decision.rulings.extend(self.judge_address(&target, address));
        decision.rulings.extend(full_name.iter().flat_map(|service| self.missed(destination, service)));
        decision
    }

    /// The first of these objections that binds a remote guard's own request. The rules on addresses bind every guard, and
    /// cluster policies a team's. Nobody could approve a call for each text, so an Ask refuses too.
    pub fn binding_on(&self, guard: &PlannedGuard, decision: Decision) -> Option<Ruling> {
        let is_clusters = |origin: &Origin| {
            let mut sections = self.sections.iter().filter(|section| section.scope == Scope::Cluster);
            sections.any(|section| section.too_long.origin.policy == origin.policy)
        };
        decision.rulings.into_iter().find(|Ruling { origin, kind, effect, .. }| {
            let is_on_address =
                *origin.policy == *Origin::DEFAULT_POLICY && [METADATA, PRIVATE].contains(&&*origin.rule);
            let binds = is_on_address
                || *kind == RulingKind::Lockdown
                || (guard.cluster_policy().is_none() && is_clusters(origin));
            binds && origin.enforced && *effect != Effect::Warn
        })
    }

    pub fn locality(&self, address: IpAddr) -> Locality {
        let address = address.to_canonical();
        match classify(address) {
            _ if self.cluster().is_some_and(|cluster| cluster.contains(address)) => Locality::Cluster,
            AddressKind::Private | AddressKind::Loopback => Locality::Private,
            AddressKind::Public | AddressKind::Metadata => Locality::Public,
        }
    }

    /// Whether a destination is a Service. None if only its address can tell, as for `files.tools`.
    pub fn is_service(&self, destination: &Destination) -> Option<bool> {
        let target = self.target(destination);
        match target.host.address() {
            Some(address) => Some(self.locality(address) == Locality::Cluster),
            None if target.unsure => self.connect(destination).resolve_as.map(|_| true),
            None => Some(target.service.is_some() || target.has_cluster_name()),
        }
    }

    /// Whether an Allow names the destination with no wildcard: of this policy, or with None of any that enforces.
    /// The pod's token service counts as named.
    pub fn names(&self, destination: &Destination, policy: Option<&str>) -> bool {
        let target = self.target(destination);
        target.is_token_service()
            || self.granting(&target).any(|(_, rule)| {
                rule.action == Access::Allow
                    && rule.names(&target)
                    && policy.is_none_or(|policy| *rule.origin.policy == *policy)
            })
    }

    /// The guards and tool rules that would have judged this traffic, had it been addressed to `service`.
    fn missed(&self, destination: &Destination, service: &Host) -> Vec<Ruling> {
        let missed = self.watched.iter().filter_map(|watched| watched.missed(&destination.host, service));
        // What passes unscanned meets none of them, whatever it is called.
        missed.filter(|_| self.connect(destination).host_only.is_none()).collect()
    }

    fn target<'a>(&'a self, destination: &'a Destination) -> Target<'a> {
        Target::new(&destination.host, Some(destination.port), self.cluster())
    }

    fn built_in(&self, rule: &str, field: &str) -> Origin {
        Origin::built_in(rule, field, self.enforce_built_in)
    }

    fn has_own_defaults(&self) -> bool {
        self.sections.iter().any(|section| section.grants)
    }

    /// The rules that can open this destination.
    fn granting<'a>(&'a self, target: &'a Target) -> impl Iterator<Item = (&'a EgressSection, &'a Rule)> {
        let sections = self.sections.iter().filter(|section| section.grants);
        let rules = sections.flat_map(move |section| section.covering(target).map(move |rule| (section, rule)));
        rules.filter(|(_, rule)| rule.action != Access::Deny)
    }

    fn judge_host(&self, target: &Target) -> Decision {
        if let Some(lockdown) = &self.lockdown {
            return lockdown.clone().into();
        }
        let mut decision = Decision::default();
        for section in &self.sections {
            let denies = |rule: &&Rule| {
                rule.action == Access::Deny
                    && !rule.is_conditional()
                    && (target.port.is_some() || rule.ports.is_empty())
            };
            match section.covering(target).find(denies) {
                Some(rule) => decision.rulings.push(rule.origin.rules(Effect::Deny, DENIED).of(RulingKind::EgressRule)),
                None if section.lets_in(target) || target.is_token_service() => {}
                None => decision.rulings.extend(section.default_deny.clone()),
            }
        }
        match target.host {
            Host::Address(address) => decision.rulings.extend(self.judge_address(target, address.to_canonical())),
            Host::Name(name) if url::subdomain_looks_encoded(name) => {
                let naming = self.granting(target).filter(|(_, rule)| rule.names(target));
                let named_by = naming.map(|(section, _)| section.scope).min();
                self.object_to_entropy(&mut decision, named_by, "a subdomain looks like encoded data");
            }
            Host::Name(_) => {}
        }
        decision
    }

    /// `named_by` is the widest scope that names the host. A team's word does not count for a cluster policy.
    fn object_to_entropy(&self, decision: &mut Decision, named_by: Option<Scope>, reason: &'static str) {
        if !self.has_own_defaults() {
            decision.rulings.push(self.built_in("url-entropy", "spec.egress.entropy").rules(Effect::Warn, reason));
        }
        let objecting = self.sections.iter().filter(|section| named_by.is_none_or(|scope| scope > section.scope));
        let settings = objecting.filter_map(|section| section.entropy.as_ref());
        decision.rulings.extend(settings.map(|(origin, effect)| origin.rules(*effect, reason)));
    }

    fn allows_on_port<'a>(&'a self, target: &'a Target) -> impl Iterator<Item = (&'a EgressSection, &'a Rule)> {
        self.sections.iter().filter(|section| section.grants).flat_map(move |section| {
            let rules = section.rules.iter().filter(|rule| rule.action != Access::Deny && rule.covers_port(target));
            rules.map(move |rule| (section, rule))
        })
    }

    fn grants_metadata(&self, target: &Target, address: IpAddr) -> bool {
        self.allows_on_port(target).any(|(section, rule)| section.grants_metadata && rule.names_address(address))
    }

    /// Whether this is the pod's token service, and no rule opens the rest of it.
    fn opens_only_tokens(&self, target: &Target) -> bool {
        let Some(service) = target.token_services().next() else { return false };
        !self.grants_metadata(target, target.host.address().unwrap_or(service.addresses()[0]))
    }

    /// These two denials hold even under an Audit override: no policy made them.
    fn judge_address(&self, target: &Target, address: IpAddr) -> Option<Ruling> {
        let kind = classify(address);
        let (granted, rule, reason) = match kind {
            AddressKind::Public => return None,
            AddressKind::Metadata => (
                target.is_token_service_at(address) || self.grants_metadata(target, address),
                METADATA,
                "a link-local or metadata address needs an Allow for exactly that address in a cluster policy",
            ),
            AddressKind::Private | AddressKind::Loopback => {
                let in_cluster = kind == AddressKind::Private && target.service.is_some();
                let by_wildcard = kind == AddressKind::Private && target.has_cluster_name();
                let granted = in_cluster
                    || self.allows_on_port(target).any(|(_, rule)| {
                        // A range's methods and paths were checked only if the request was for an address.
                        let by_range = !rule.judges_requests() || target.host.address().is_some();
                        rule.names(target)
                            || by_range && rule.in_range(Some(address))
                            || by_wildcard && rule.covers_host(target)
                    });
                (granted, PRIVATE, "a private or loopback address needs an Allow that names its host or range")
            }
        };
        (!granted).then(|| Origin::built_in(rule, "spec.egress.rules", true).rules(Effect::Deny, reason))
    }

    /// Whether some enforced rule could be evaded if this destination's requests went unseen.
    fn needs_requests(&self, target: &Target) -> bool {
        self.sections.iter().any(|section| {
            let mut enforced = section.covering(target).filter(|rule| rule.origin.enforced);
            let closed = section.default_deny.as_ref().is_some_and(|ruling| ruling.origin.enforced);
            enforced.any(|rule| rule.restricts())
                || closed && section.covering(target).all(|rule| rule.action != Access::Allow || rule.is_conditional())
        })
    }

    fn host_only(&self, target: &Target) -> Option<Origin> {
        if target.is_api() {
            return Some(self.built_in("kubernetes-api", "spec.egress"));
        }
        let passing = || self.granting(target).map(|(_, rule)| rule).filter(|rule| rule.host_only);
        let permitted = self.scanning.iter().all(|policy| passing().any(|rule| rule.origin.policy == *policy));
        passing().next().filter(|_| permitted).map(|rule| rule.origin.clone())
    }

    fn meter(
        &self,
        target: &Target,
        line: RequestLine,
        (requests, bytes): (u64, u64),
        meters: &Meters,
        now: SystemTime,
        decision: &mut Decision,
    ) {
        let paths = OnceCell::new();
        for rule in self.sections.iter().flat_map(|section| section.covering(target)).filter(|rule| rule.is_metered()) {
            if !rule.matches_request(line, None, || paths.get_or_init(|| url::path_forms(line.target))) {
                continue;
            }
            for (allowance, cost, reason) in [
                (&rule.rate_limit, requests, "the rule's rateLimit is used up"),
                (&rule.data_budget, bytes, "the rule's dataBudget is used up"),
            ] {
                let refused =
                    allowance.as_ref().filter(|allowance| cost > 0 && !meters.spend(allowance, "", cost, now));
                decision.rulings.extend(
                    refused.map(|allowance| allowance.origin.rules(Effect::Deny, reason).of(RulingKind::Allowance)),
                );
            }
        }
    }
}

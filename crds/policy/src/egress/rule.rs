//! One policy's egress section, checked and ready to match.

use std::net::IpAddr;

use ipnet::IpNet;

use super::git::GitConditions;
use super::{RequestLine, Target};
use crate::decision::{Effect, Origin, Ruling};
use crate::glob::{PathForm, PathGlobs};
use crate::host::{Host, HostPattern, HostSet};
use crate::meter::Allowance;
use crate::network::unwrap_ipv4;
use crate::plan::Context;
use crate::policy::{Policy, Scope};
use crate::spec::{Access, DefaultAccess, EgressRule, EgressSpec, EntropyAction, Inspect, Mode};

pub(super) const DEFAULT_MAX_URL_LENGTH: usize = 16 * 1024;
pub(super) const TOO_LONG: &str = "the URL is longer than egress.maxUrlLength";

#[derive(Debug)]
pub(crate) struct EgressSection {
    pub(super) scope: Scope,
    pub(super) rules: Vec<Rule>,
    /// Set under `defaultAction: Deny`.
    pub(super) default_deny: Option<Ruling>,
    pub(super) max_url_length: usize,
    pub(super) too_long: Ruling,
    pub(super) entropy: Option<(Origin, Effect)>,
    /// False for an Audit policy, whose Allows open nothing.
    pub(super) grants: bool,
    /// Whether it may open link-local and metadata addresses.
    pub(super) grants_metadata: bool,
}

#[derive(Debug)]
pub(super) struct Rule {
    pub origin: Origin,
    pub action: Access,
    pub host_only: bool,
    pub ports: Vec<u16>,
    pub rate_limit: Option<Allowance>,
    pub data_budget: Option<Allowance>,
    pub hosts: Vec<HostPattern>,
    cidrs: Vec<IpNet>,
    methods: Vec<String>,
    paths: Option<PathGlobs>,
    git: Option<GitConditions>,
}

impl EgressSection {
    pub fn new(spec: &EgressSpec, policy: &Policy, context: &mut Context) -> Self {
        context.problems.check_names("spec.egress.rules", spec.rules.iter().map(|rule| &rule.name));
        context.problems.refuse(spec.max_url_length == Some(0), "spec.egress", "maxUrlLength", "must be at least 1");
        let rules = spec.rules.iter().enumerate();
        let rules =
            rules.filter_map(|(at, rule)| Rule::new(rule, &format!("spec.egress.rules[{at}]"), context)).collect();
        let deny = |rule, field, reason| context.origin(rule, field).rules(Effect::Deny, reason);
        let entropy = match spec.entropy {
            EntropyAction::Ignore => None,
            EntropyAction::Warn => Some(Effect::Warn),
            EntropyAction::Block => Some(Effect::Deny),
        };
        let grants = policy.spec.mode != Mode::Audit;
        Self {
            scope: policy.scope,
            rules,
            default_deny: (spec.default_action == DefaultAccess::Deny)
                .then(|| deny(Origin::DEFAULT_DENY, "spec.egress.defaultAction", "no egress rule allows this")),
            max_url_length: spec.max_url_length.map_or(DEFAULT_MAX_URL_LENGTH, |length| length as usize),
            too_long: deny("url-length", "spec.egress.maxUrlLength", TOO_LONG),
            entropy: entropy.map(|effect| (context.origin("url-entropy", "spec.egress.entropy"), effect)),
            grants,
            grants_metadata: grants && (policy.scope == Scope::Cluster || context.cluster.is_none()),
        }
    }

    /// The rules that cover a destination, whatever their methods and paths.
    pub(super) fn covering<'a>(&'a self, target: &'a Target) -> impl Iterator<Item = &'a Rule> {
        self.rules.iter().filter(move |rule| rule.covers(target))
    }

    pub(super) fn is_enforced(&self) -> bool {
        self.too_long.origin.enforced
    }

    /// Whether some request to this destination could get past the default action.
    pub(super) fn lets_in(&self, target: &Target) -> bool {
        // The Kubernetes API opens only by its own name or address, never as part of a wildcard or range.
        self.default_deny.is_none()
            || self.covering(target).any(|rule| {
                let named = || rule.names(target) || target.host.address().is_some_and(|it| rule.names_address(it));
                rule.action != Access::Deny && (!target.is_api() || named())
            })
    }

    /// The names that can get past an enforced `defaultAction: Deny` as they are spelt. None if any name can.
    pub fn opening(&self) -> Option<HostSet> {
        let open = || self.rules.iter().filter(|rule| rule.action != Access::Deny);
        let closed = self.default_deny.is_some() && self.is_enforced() && !open().any(Rule::is_for_every_host);
        closed.then(|| HostSet(open().flat_map(|rule| rule.hosts.clone()).collect()))
    }
}

fn parse_cidr(text: &str) -> Result<IpNet, String> {
    let range = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    range.map(|range| range.trunc()).map_err(|_| format!("{text:?} is not a range; write it like 10.2.0.0/16"))
}

fn parse_method(text: &str) -> Result<String, String> {
    match !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-') {
        true => Ok(text.to_owned()),
        false => Err(format!("{text:?} is not an HTTP method such as GET; for all methods, omit the field")),
    }
}

impl Rule {
    /// None once it has expired.
    fn new(spec: &EgressRule, field: &str, context: &mut Context) -> Option<Self> {
        let origin = context.origin(&spec.name, field);
        let meter_origin = |name| context.origin(&spec.name, &format!("{field}.{name}"));
        let (rate_origin, budget_origin) = (meter_origin("rateLimit"), meter_origin("dataBudget"));
        let problems = &mut context.problems;
        let rule = Self {
            origin,
            action: spec.action,
            host_only: spec.inspect == Inspect::HostOnly,
            ports: spec.ports.clone(),
            rate_limit: spec.rate_limit.as_ref().map(|limit| {
                Allowance::new(rate_origin, "requests", limit.requests.into(), limit.per.as_deref(), problems)
            }),
            data_budget: spec.data_budget.as_ref().and_then(|budget| {
                let bytes = problems.take(field, "dataBudget.bytes", budget.bytes.bytes())?;
                Some(Allowance::new(budget_origin, "bytes", bytes, budget.per.as_deref(), problems))
            }),
            hosts: problems.each(field, "hosts", &spec.hosts, HostPattern::parse),
            cidrs: problems.each(field, "cidrs", &spec.cidrs, parse_cidr),
            methods: problems.each(field, "methods", &spec.methods, parse_method),
            paths: PathGlobs::new(field, "paths", &spec.paths, spec.action != Access::Allow, problems),
            git: spec.git.as_ref().map(|git| GitConditions::new(git, &spec.hosts, field, problems)),
        };
        if spec.hosts.is_empty() && spec.cidrs.is_empty() && spec.ports.is_empty() && !rule.judges_requests() {
            problems.add(field, "matches everything; give hosts or cidrs, or write hosts: [\"*\"]");
        }
        problems.refuse(spec.ports.contains(&0), field, "ports", "a port is between 1 and 65535");
        let has_query = spec.paths.iter().any(|path| path.contains('?') && path.contains('='));
        problems.refuse(has_query, field, "paths", "a path glob does not see the query; end it before the '?'");
        let blind = rule.host_only && (rule.judges_requests() || spec.action != Access::Allow);
        let message = "HostOnly sees no requests; use it with action: Allow, and without methods, paths, git or limits";
        problems.refuse(blind, field, "inspect", message);
        let idle_limit = spec.action == Access::Deny && (spec.rate_limit.is_some() || spec.data_budget.is_some());
        problems.refuse(idle_limit, field, "action", "a rule with a limit must Allow or Ask; it denies past the limit");
        context.is_live(field, spec.expires_at.as_deref()).then_some(rule)
    }

    /// Whether only some requests to its destinations match.
    pub fn is_conditional(&self) -> bool {
        !self.methods.is_empty() || self.paths.is_some() || self.git.is_some()
    }

    /// Whether enforcing it means seeing each request.
    pub fn judges_requests(&self) -> bool {
        self.is_conditional() || self.action == Access::Ask || self.is_metered()
    }

    /// Whether it limits traffic, as opposed to only letting some through.
    pub fn restricts(&self) -> bool {
        self.action != Access::Allow || self.is_metered()
    }

    pub fn is_metered(&self) -> bool {
        self.rate_limit.is_some() || self.data_budget.is_some()
    }

    fn is_for_every_host(&self) -> bool {
        self.hosts.is_empty() && self.cidrs.is_empty()
    }

    fn covers(&self, target: &Target) -> bool {
        self.covers_port(target)
            && (self.is_for_every_host() || self.covers_host(target) || self.in_range(target.host.address()))
    }

    pub fn covers_port(&self, target: &Target) -> bool {
        self.ports.is_empty() || target.port.is_none_or(|port| self.ports.contains(&port))
    }

    pub fn covers_host(&self, target: &Target) -> bool {
        self.hosts.iter().any(|pattern| target.is_matched_by(pattern, self.action == Access::Allow))
    }

    /// Whether a pattern with no wildcard matches.
    pub fn names(&self, target: &Target) -> bool {
        let mut exact = self.hosts.iter().filter(|pattern| matches!(pattern, HostPattern::Exact(_)));
        self.covers_port(target) && exact.any(|pattern| target.is_matched_by(pattern, true))
    }

    /// Whether `cidrs`, or an address in `hosts`, holds the address.
    pub fn in_range(&self, address: Option<IpAddr>) -> bool {
        address.is_some_and(|address| {
            let forms = [address, unwrap_ipv4(address)];
            self.cidrs.iter().any(|range| forms.iter().any(|form| range.contains(form))) || self.names_address(address)
        })
    }

    pub fn names_address(&self, address: IpAddr) -> bool {
        self.cidrs.contains(&address.into()) || self.hosts.contains(&HostPattern::Exact(Host::from(address)))
    }

    /// `paths` gives each reading of the request's path, and is called only if the rule has paths. `pushed` is a ref
    /// that the request pushes.
    pub fn matches_request<'a>(
        &self,
        line: RequestLine,
        pushed: Option<&str>,
        paths: impl FnOnce() -> &'a Vec<PathForm>,
    ) -> bool {
        (self.methods.is_empty() || self.methods.iter().any(|listed| listed.eq_ignore_ascii_case(line.method)))
            && self.git.as_ref().is_none_or(|git| git.matches(line, pushed, self.action))
            && self.paths.as_ref().is_none_or(|globs| match self.action != Access::Allow {
                true => paths().iter().any(|path| globs.matches(path)),
                false => paths().iter().all(|path| globs.matches(path)),
            })
    }
}

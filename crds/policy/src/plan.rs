//! A bundle with its modes, defaults, overrides and expiry times resolved, so that nothing else interprets a spec.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::SystemTime;

use crate::bundle::{Bundle, BundleError};
use crate::coverage::SureServices;
use crate::decision::{Effect, Origin, Ruling, RulingKind};
use crate::diagnostic::{Diagnostics, Problems};
use crate::egress::{Egress, EgressSection};
use crate::guards::{PlannedGuard, check_secret_name, default_guards, link_defaults};
use crate::host::{HostPattern, HostSet};
use crate::models::{ModelRules, ModelsSection};
use crate::network::Cluster;
use crate::policy::{Override, Policy, Scope, check_selectors};
use crate::spec::{FailureMode, Mode, OverrideMode, PolicySpec, SecretKeyRef};
use crate::tools::{ToolRules, ToolsSection};
use crate::units::parse_time;

/// The most memory that a byte of a spec's JSON takes once it is decoded and built, automata aside.
const BUILT_PER_BYTE: usize = 16;

/// Everything that is in force for one pod at one time.
#[derive(Debug)]
pub struct Plan {
    /// The bundle's digest.
    pub digest: Arc<str>,
    /// Set in Lockdown. `egress` and `tools` already deny everything with it.
    pub lockdown: Option<Ruling>,
    /// The overrides in force, each as its id, mode and reason, for the audit trail.
    pub overrides: Vec<String>,
    pub egress: Egress,
    /// The guards of all policies and the default ones, in the order in which they run.
    pub guards: Vec<PlannedGuard>,
    pub tools: ToolRules,
    pub models: ModelRules,
    pub brokered: Vec<Brokered>,
    /// What happens to traffic while audit records can't be written.
    pub audit_failure_mode: FailureMode,
    /// When an override, rule or exception expires. Plan again then.
    pub valid_until: Option<SystemTime>,
    /// The sum of its policies' footprints: see [`Policy::parse_and_measure`].
    pub footprint: usize,
}

/// A credential that the sidecar puts into requests.
#[derive(Clone, Debug)]
pub struct Brokered {
    pub origin: Origin,
    pub env: String,
    pub secret: SecretKeyRef,
    pub hosts: HostSet,
}

/// What the agent's variable holds in place of a brokered credential.
pub fn brokered_placeholder(env: &str) -> String {
    format!("outrider-brokered-{env}-placeholder")
}

/// What building any section needs.
pub(crate) struct Context<'a> {
    pub cluster: Option<&'a Cluster>,
    pub problems: Problems,
    policy: Arc<str>,
    enforced: bool,
    now: SystemTime,
    valid_until: Option<SystemTime>,
}

impl<'a> Context<'a> {
    pub fn new(cluster: Option<&'a Cluster>, now: SystemTime) -> Self {
        let policy = Origin::DEFAULT_POLICY.into();
        Self { cluster, problems: Problems::default(), policy, enforced: true, now, valid_until: None }
    }

    pub fn origin(&self, rule: &str, field: &str) -> Origin {
        Origin { policy: self.policy.clone(), rule: rule.into(), field: field.into(), enforced: self.enforced }
    }

    /// A `hosts` list in which a Service matches by any of its names.
    pub fn hosts(&mut self, parent: &str, name: &str, patterns: &[String]) -> HostSet {
        let hosts = HostSet(self.problems.each(parent, name, patterns, HostPattern::parse));
        match self.cluster {
            Some(cluster) => cluster.with_aliases(hosts),
            None => hosts,
        }
    }

    /// As [`Self::hosts`], for a list that restricts, and which a Service's short name must therefore not evade.
    pub fn restricted_hosts(&mut self, parent: &str, name: &str, patterns: &[String]) -> HostSet {
        let hosts = self.hosts(parent, name, patterns);
        match self.cluster {
            Some(cluster) => cluster.with_shortest_names(hosts),
            None => hosts,
        }
    }

    /// Whether the item at `parent` has yet to expire.
    pub fn is_live(&mut self, parent: &str, expires_at: Option<&str>) -> bool {
        let expiry = expires_at.and_then(|text| self.problems.take(parent, "expiresAt", parse_time(text)));
        expiry.is_none_or(|expiry| self.lasts_until(expiry))
    }

    fn lasts_until(&mut self, expiry: SystemTime) -> bool {
        if expiry > self.now {
            self.valid_until = Some(self.valid_until.map_or(expiry, |earlier| earlier.min(expiry)));
        }
        expiry > self.now
    }
}

/// One policy, built. Building is validating: what can't be enforced is a diagnostic.
pub(crate) struct Sections {
    egress: Option<EgressSection>,
    guards: Vec<PlannedGuard>,
    tools: Option<ToolsSection>,
    models: Option<ModelsSection>,
    brokered: Vec<Brokered>,
    pub footprint: usize,
}

impl Sections {
    pub fn new(policy: &Policy, context: &mut Context, enforced: bool) -> Result<Self, Diagnostics> {
        let (spec, is_cluster) = (&policy.spec, policy.scope == Scope::Cluster);
        context.policy = policy.id().into();
        context.enforced = enforced;
        check_selectors(policy.scope, &spec.namespace_selector, &spec.pod_selector, &mut context.problems);
        let misplaced = spec.audit.is_some() && !is_cluster && context.cluster.is_some();
        context.problems.refuse(misplaced, "spec", "audit", "only a ClusterGuardPolicy can set this");
        let sections = Self {
            egress: spec.egress.as_ref().map(|egress| EgressSection::new(egress, policy, context)),
            guards: PlannedGuard::all_of(policy, context),
            tools: spec.tools.as_ref().map(|tools| ToolsSection::new(tools, context)),
            models: spec.models.as_ref().map(|models| ModelsSection::new(models, context)),
            brokered: brokered(policy, context),
            footprint: context.problems.automata
                + BUILT_PER_BYTE * serde_json::to_vec(spec).map_or(0, |json| json.len()),
        };
        std::mem::take(&mut context.problems).finish(sections)
    }
}

fn brokered(policy: &Policy, context: &mut Context) -> Vec<Brokered> {
    let mut variables = HashSet::new();
    let credentials = policy.spec.brokered_credentials.iter().enumerate();
    let built = credentials.map(|(at, spec)| {
        let field = format!("spec.brokeredCredentials[{at}]");
        let hosts = context.hosts(&field, "hosts", &spec.hosts);
        let problems = &mut context.problems;
        let is_variable = !spec.env.is_empty() && spec.env.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
        problems.refuse(!is_variable, &field, "env", "a variable's name has only letters, digits and '_'");
        problems.refuse(!variables.insert(&spec.env), &field, "env", "an earlier credential uses this variable");
        let open = spec.hosts.is_empty() || hosts.0.contains(&HostPattern::Any);
        problems.refuse(open, &field, "hosts", "name the hosts that may get the credential");
        let is_cluster = policy.scope == Scope::Cluster;
        problems.refuse(
            is_cluster,
            &field,
            "secretKeyRef",
            "a ClusterGuardPolicy can't name Secrets; use a GuardPolicy",
        );
        problems.take(&field, "secretKeyRef.name", check_secret_name(&spec.secret_key_ref.name));
        problems.take(&field, "secretKeyRef.key", check_secret_name(&spec.secret_key_ref.key));
        let origin = context.origin(&spec.env, &field);
        Brokered { origin, env: spec.env.clone(), secret: spec.secret_key_ref.clone(), hosts }
    });
    built.collect()
}

fn lockdown(object: String) -> Ruling {
    let origin = Origin { policy: object.into(), rule: "lockdown".into(), field: "spec.mode".into(), enforced: true };
    origin.rules(Effect::Deny, "the pod is in Lockdown").of(RulingKind::Lockdown)
}

/// What the overrides in force come to.
#[derive(Default)]
struct Overridden {
    descriptions: Vec<String>,
    lockdown: Option<Ruling>,
    /// The widest Audit override. It suspends verdicts, while grants and sections stay as they are.
    relaxed: Option<Scope>,
}

impl Overridden {
    fn new(overrides: &[Override], context: &mut Context) -> Result<Self, BundleError> {
        let mut all = Self::default();
        for item in overrides {
            let expiry =
                item.expiry().map_err(|diagnostics| BundleError::Invalid { object: item.id(), diagnostics })?;
            if !context.lasts_until(expiry) {
                continue;
            }
            all.descriptions.push(format!("{} ({:?}): {}", item.id(), item.spec.mode, item.spec.reason));
            match item.spec.mode {
                OverrideMode::Lockdown => all.lockdown = all.lockdown.or_else(|| Some(lockdown(item.id()))),
                OverrideMode::Audit => all.relaxed = Some(all.relaxed.map_or(item.scope, |it| it.min(item.scope))),
            }
        }
        Ok(all)
    }
}

/// Open only if some policy says so, and none says otherwise.
fn audit_failure_mode(enforcing: &[&Policy]) -> FailureMode {
    let mut modes = enforcing.iter().filter_map(|policy| Some(policy.spec.audit.as_ref()?.failure_mode)).peekable();
    let open = modes.peek().is_some() && modes.all(|mode| mode == FailureMode::Open);
    if open { FailureMode::Open } else { FailureMode::Closed }
}

/// The ids of the cluster policies that have guards, tool rules or rules on models.
fn scanning(enforcing: &[&Policy]) -> Vec<Arc<str>> {
    let scans = |spec: &PolicySpec| {
        spec.guards.iter().flatten().next().is_some() || spec.tools.is_some() || spec.models.is_some()
    };
    let policies = enforcing.iter().filter(|policy| policy.scope == Scope::Cluster && scans(&policy.spec));
    policies.map(|policy| policy.id().into()).collect()
}

impl Plan {
    /// This plan with everything denied by `ruling`. It compiles nothing. `cause` is for the audit trail.
    pub fn locked(&self, ruling: Ruling, cause: String) -> Self {
        let mut overrides = self.overrides.clone();
        if !overrides.contains(&cause) {
            overrides.push(cause);
        }
        Self {
            digest: self.digest.clone(),
            egress: Egress::new(Vec::new(), Vec::new(), Vec::new(), None, Some(ruling.clone()), true),
            tools: ToolRules::new(Vec::new(), Some(ruling.clone())),
            models: ModelRules::default(),
            lockdown: Some(ruling),
            overrides,
            guards: self.guards.clone(),
            brokered: self.brokered.clone(),
            audit_failure_mode: self.audit_failure_mode,
            valid_until: None,
            footprint: self.footprint,
        }
    }

    pub(crate) fn new(bundle: &Bundle, now: SystemTime) -> Result<Self, BundleError> {
        let mut context = Context::new(bundle.cluster.as_ref(), now);
        let Overridden { descriptions, lockdown: mut locked, relaxed } =
            Overridden::new(&bundle.overrides, &mut context)?;

        let (mut egress, mut guards, mut tools, mut brokered) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let (mut models, mut footprint) = (ModelRules::default(), 0);
        for policy in &bundle.policies {
            let mode = policy.spec.mode;
            let suspended = relaxed.is_some_and(|scope| scope <= policy.scope);
            let mut sections = Sections::new(policy, &mut context, mode != Mode::Audit && !suspended)
                .map_err(|diagnostics| BundleError::Invalid { object: policy.id(), diagnostics })?;
            if mode == Mode::Lockdown {
                locked = locked.or_else(|| Some(lockdown(policy.id())));
            }
            for guard in sections.guards.iter_mut().filter(|_| mode != Mode::Audit) {
                guard.displaces_defaults = true;
                if suspended {
                    guard.suspend();
                }
            }
            footprint += sections.footprint;
            egress.extend(sections.egress);
            guards.extend(sections.guards);
            tools.extend(sections.tools);
            models.0.extend(sections.models);
            brokered.extend(sections.brokered);
        }

        let enforcing: Vec<_> = bundle.policies.iter().filter(|policy| policy.spec.mode != Mode::Audit).collect();
        if !enforcing.iter().any(|policy| policy.spec.guards.as_ref().is_some_and(Vec::is_empty)) {
            let mut defaults = default_guards(&guards);
            if relaxed.is_some() {
                defaults.iter_mut().for_each(PlannedGuard::suspend);
            }
            guards.append(&mut defaults);
        }
        guards.sort_by_key(|guard| guard.priority);
        link_defaults(&mut guards);

        let mut watched = Vec::new();
        if let Some(cluster) = bundle.cluster.clone() {
            let openings = egress.iter().filter_map(EgressSection::opening).collect();
            let sure = Arc::new(SureServices { cluster, openings });
            watched.extend(guards.iter_mut().filter_map(|guard| guard.watch(&sure)));
            watched.extend(tools.iter_mut().flat_map(|section| section.watch(&sure)));
        }
        let (scanning, cluster) = (scanning(&enforcing), bundle.cluster.clone());
        Ok(Self {
            digest: bundle.digest.as_str().into(),
            egress: Egress::new(egress, scanning, watched, cluster, locked.clone(), relaxed.is_none()),
            tools: ToolRules::new(tools, locked.clone()),
            models,
            lockdown: locked,
            overrides: descriptions,
            guards,
            brokered,
            audit_failure_mode: audit_failure_mode(&enforcing),
            valid_until: context.valid_until,
            footprint,
        })
    }
}

//! From what is observed to what each sidecar should run, as one pure function.

pub mod lockdown;
mod policy;
pub mod status;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use outrider_api::ToolPin;
use outrider_control::{Delivery, MAX_BUNDLE_BYTES, Pin, WatchEvent};
use outrider_modules::Module;
use outrider_policy::{Cluster, Mode, Override, OverrideMode, Policy, PolicySpec, Scope, WorkloadIdentity, compile};

use self::lockdown::Term;
pub use self::policy::{Hold, Resolved};
use crate::observe::identity::{NodeFacts, workload_identities};
use crate::observe::modules::{Modules, Source};
use crate::observe::{GuardedPod, Identity, Objects, OverrideObject, PolicyObject, Same};
use crate::pod::{Labels, Needs};

#[derive(Default)]
pub struct Observed {
    pub cluster: Cluster,
    pub namespaces: Objects<Labels>,
    pub nodes: Objects<NodeFacts>,
    /// The nodes on which Azure's NMI runs.
    pub nmi_nodes: BTreeSet<String>,
    pub pods: Objects<GuardedPod>,
    /// Of both scopes.
    pub policies: Vec<Arc<PolicyObject>>,
    pub overrides: Vec<Arc<OverrideObject>>,
    pub pins: Objects<Same<ToolPin>>,
    pub modules: Modules,
}

#[derive(Default)]
pub struct Desired {
    /// Each of these is keyed by UID.
    pub policies: BTreeMap<String, Resolved>,
    pub overrides: BTreeMap<String, Arc<OverrideObject>>,
    pub pods: BTreeMap<String, Placement>,
    /// When the first override ends.
    pub valid_until: Option<Timestamp>,
    /// What the next run need not compile or encode again.
    assignments: HashMap<Recipe, Arc<Assignment>>,
    cluster: Cluster,
    pins: Objects<Same<ToolPin>>,
    pin_lines: Arc<HashMap<String, Bytes>>,
}

/// One pod, and all that its watch carries.
#[derive(Clone, Debug)]
pub struct Placement {
    pub pod: Arc<GuardedPod>,
    pub assignment: Arc<Assignment>,
    pub pins_line: Bytes,
}

/// What the pods that the same objects select should run. Its line is encoded once for all of them.
#[derive(Debug, Default)]
pub struct Assignment {
    /// UIDs.
    pub policies: Vec<String>,
    pub overrides: Vec<String>,
    /// `None` while they are held.
    pub digest: Option<String>,
    /// What the bundle lacks, or why there is none.
    pub waiting: Option<String>,
    /// The bundle is a lockdown, in place of one over the size limit.
    pub too_large: bool,
    /// The objects that lock these pods down.
    pub lockdowns: Vec<Term>,
    pub line: Bytes,
    pub needs: Needs,
}

/// All that an [`Assignment`] depends on, besides the cluster.
#[derive(PartialEq, Eq, Hash)]
struct Recipe {
    namespace: String,
    identities: Vec<WorkloadIdentity>,
    /// Each one's UID, digest and what it waits for.
    policies: Vec<(String, Option<String>, Option<String>)>,
    overrides: Vec<(String, i64)>,
    held: bool,
    /// Held, and not yet started. Even a lockdown's bundle would start it without the guard that it waits for.
    unstarted: bool,
}

pub fn reconcile(observed: &Observed, previous: &Desired, now: Timestamp) -> Desired {
    let resolve = |object: &Arc<PolicyObject>| {
        (object.id.uid.clone(), policy::resolve(object, &observed.modules, previous.policies.get(&object.id.uid)))
    };
    let policies: BTreeMap<_, _> = observed.policies.iter().map(resolve).collect();
    let overrides: BTreeMap<_, _> = observed.overrides.iter().map(|o| (o.id.uid.clone(), o.clone())).collect();
    let active = overrides.values().filter_map(|o| Some((&**o, o.parsed.as_ref().ok().filter(|(_, end)| *end > now)?)));
    let active: Vec<_> = active.collect();
    let pin_lines = match Arc::ptr_eq(&observed.pins, &previous.pins) {
        true => previous.pin_lines.clone(),
        false => Arc::new(pin_lines(&observed.pins)),
    };
    let no_pins = line(&WatchEvent { pins: Some(Vec::new()), ..Default::default() });
    let mut by_namespace = HashMap::<_, Vec<_>>::new();
    for resolved in policies.values() {
        by_namespace.entry(resolved.object.id.namespace.as_deref()).or_default().push(resolved);
    }

    let (mut pods, mut assignments) = (BTreeMap::new(), HashMap::<Recipe, Arc<Assignment>>::new());
    for pod in observed.pods.values() {
        // Without its namespace's labels we cannot tell which cluster policies select it. They are on their way.
        let Some(namespace) = observed.namespaces.get(&(String::new(), pod.namespace.clone())) else { continue };
        let candidates = [None, Some(pod.namespace.as_str())].into_iter().filter_map(|key| by_namespace.get(&key));
        let selecting: Vec<_> = candidates.flatten().copied().filter(|p| p.selects(namespace, &pod.labels)).collect();
        let overriding = active.iter().filter(|(object, (parsed, _))| {
            object.id.reaches(&pod.namespace) && parsed.spec.selects(namespace, &pod.labels)
        });
        let overriding: Vec<_> = overriding.map(|(object, (parsed, _))| (*object, parsed)).collect();
        let held = selecting.iter().any(|p| p.hold == Hold::Everybody || (p.hold == Hold::NewPods && !pod.started));
        let recipe = Recipe {
            namespace: pod.namespace.clone(),
            identities: workload_identities(pod, &observed.nodes, &observed.nmi_nodes),
            policies: selecting.iter().map(|p| (p.object.id.uid.clone(), p.digest.clone(), p.waiting())).collect(),
            overrides: overriding.iter().map(|(object, _)| (object.id.uid.clone(), object.id.generation)).collect(),
            held,
            unstarted: held && !pod.started,
        };
        let assignment = assignments.entry(recipe).or_insert_with_key(|recipe| {
            let known = previous.assignments.get(recipe).filter(|_| previous.cluster == observed.cluster);
            known.cloned().unwrap_or_else(|| Arc::new(assign(recipe, &selecting, &overriding, &observed.cluster)))
        });
        let pins_line = pin_lines.get(&pod.namespace).unwrap_or(&no_pins).clone();
        pods.insert(pod.id.uid.clone(), Placement { pod: pod.clone(), assignment: assignment.clone(), pins_line });
    }
    let valid_until = active.iter().map(|(_, (_, end))| *end).min();
    let (cluster, pins) = (observed.cluster.clone(), observed.pins.clone());
    Desired { policies, overrides, pods, valid_until, assignments, cluster, pins, pin_lines }
}

fn assign(
    recipe: &Recipe,
    selecting: &[&Resolved],
    overriding: &[(&OverrideObject, &Override)],
    cluster: &Cluster,
) -> Assignment {
    let mut policies: Vec<_> = selecting.iter().filter_map(|policy| policy.in_force.clone()).collect();
    let mut assignment = Assignment {
        policies: selecting.iter().map(|policy| policy.object.id.uid.clone()).collect(),
        overrides: overriding.iter().map(|(object, _)| object.id.uid.clone()).collect(),
        waiting: selecting.iter().find_map(|policy| policy.waiting()),
        lockdowns: lockdowns(selecting, overriding),
        needs: Needs::of(policies.iter().map(|policy| &*policy.spec)),
        ..Default::default()
    };
    let lockdown = !assignment.lockdowns.is_empty() && !recipe.unstarted;
    if recipe.held && lockdown {
        // A lockdown must get through. What we cannot give stands in the bundle as a lockdown of its own, so that
        // the override's expiry does not leave the pod open.
        let held: Vec<_> = selecting.iter().filter(|p| p.hold != Hold::Nobody).map(|p| p.locked()).collect();
        policies.retain(|policy| held.iter().all(|other| other.id() != policy.id()));
        policies.extend(held);
    }
    let mut event = WatchEvent::default();
    if !recipe.held || lockdown {
        let overrides = overriding.iter().map(|(_, parsed)| (*parsed).clone()).collect();
        let (namespace, workload_identities) = (recipe.namespace.clone(), recipe.identities.clone());
        let cluster = Cluster { namespace, workload_identities, ..cluster.clone() };
        let mut delivered = deliver(policies, overrides, cluster.clone());
        let size = delivered.as_ref().map_or(0, |delivery| delivery.bundle.get().len());
        if size > MAX_BUNDLE_BYTES {
            // A sidecar could not take it in, and would stay deaf to cluster policies and lockdowns.
            let why = format!("its policies and overrides have {size} bytes, over the limit of {MAX_BUNDLE_BYTES}");
            assignment.waiting = Some(format!("locked down: {why}"));
            assignment.too_large = true;
            let stand_in = locked(Scope::Namespaced, Some(recipe.namespace.clone()), "policies-too-large");
            delivered = deliver(vec![stand_in], Vec::new(), cluster);
        }
        match delivered {
            Ok(delivery) => {
                assignment.digest = Some(delivery.digest.clone());
                event.bundle = Some(delivery);
            }
            Err(error) => assignment.waiting = Some(error),
        }
    }
    event.waiting = assignment.waiting.clone().filter(|_| event.bundle.is_none());
    assignment.line = line(&event);
    assignment
}

fn lockdowns(selecting: &[&Resolved], overriding: &[(&OverrideObject, &Override)]) -> Vec<Term> {
    let overrides = overriding.iter().filter_map(|(object, _)| {
        let (Override { spec, .. }, end) = object.parsed.as_ref().ok()?;
        (spec.mode == OverrideMode::Lockdown).then(|| Term::new(&object.id, Some(&spec.reason), Some(*end)))
    });
    let locking = selecting.iter().filter(|p| p.in_force.iter().any(|policy| policy.spec.mode == Mode::Lockdown));
    overrides.chain(locking.map(|policy| Term::new(&policy.object.id, None, None))).collect()
}

fn deliver(policies: Vec<Policy>, overrides: Vec<Override>, cluster: Cluster) -> Result<Delivery, String> {
    let bundle = compile(policies, overrides, Some(cluster)).map_err(|error| error.to_string())?;
    let json = serde_json::value::to_raw_value(&bundle).map_err(|error| error.to_string())?;
    Ok(Delivery { digest: bundle.digest, bundle: json })
}

fn pin_lines(pins: &Objects<Same<ToolPin>>) -> HashMap<String, Bytes> {
    let mut by_namespace = HashMap::<_, Vec<_>>::new();
    for ((namespace, _), pin) in pins.iter() {
        let (server, tool, digest) = (pin.spec.server.clone(), pin.spec.tool.clone(), pin.spec.digest.clone());
        by_namespace.entry(namespace.clone()).or_default().push(Pin { server, tool, digest });
    }
    let encode = |pins| line(&WatchEvent { pins: Some(pins), ..Default::default() });
    by_namespace.into_iter().map(|(namespace, pins)| (namespace, encode(pins))).collect()
}

fn line(event: &WatchEvent) -> Bytes {
    let mut line = serde_json::to_vec(event).unwrap_or_default();
    line.push(b'\n');
    line.into()
}

impl Resolved {
    fn selects(&self, namespace: &Labels, pod: &Labels) -> bool {
        match &self.in_force {
            Some(policy) => policy.spec.selects(namespace, pod),
            None => self.hold == Hold::Everybody && self.object.selectors.selects(namespace, pod),
        }
    }

    fn waiting(&self) -> Option<String> {
        let problem = self.problem.as_ref().filter(|_| self.hold != Hold::Nobody)?;
        Some(format!("{}: {}", self.object.id.label(), problem.message))
    }

    fn locked(&self) -> Policy {
        let id = &self.object.id;
        locked(id.scope(), id.namespace.clone(), &id.name)
    }
}

fn locked(scope: Scope, namespace: Option<String>, name: &str) -> Policy {
    let spec = PolicySpec { mode: Mode::Lockdown, ..Default::default() };
    Policy { scope, namespace, name: name.to_owned(), spec: spec.into(), modules: [].into() }
}

impl Desired {
    /// The modules to fetch.
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.policies.values().flat_map(|policy| &policy.sources)
    }

    /// The first policy or override, as Kind/name, that selects a pod under only one of two sets of labels.
    pub fn tells_apart(
        &self,
        namespace: &str,
        namespace_labels: &Labels,
        one: &Labels,
        other: &Labels,
    ) -> Option<String> {
        let policies = self
            .policies
            .values()
            .filter(|policy| policy.selects(namespace_labels, one) != policy.selects(namespace_labels, other));
        let overrides = self.overrides.values().filter(|object| {
            let Ok((Override { spec, .. }, _)) = &object.parsed else { return false };
            spec.selects(namespace_labels, one) != spec.selects(namespace_labels, other)
        });
        let mut ids = policies.map(|policy| &policy.object.id).chain(overrides.map(|object| &object.id));
        ids.find(|id| id.reaches(namespace)).map(Identity::label)
    }

    /// A module of a pod's bundle. The outer `None`: not this pod's. The inner: not fetched yet.
    pub fn module(&self, pod: &str, digest: &str) -> Option<Option<&Module>> {
        let policies = self.pods.get(pod)?.assignment.policies.iter().filter_map(|uid| self.policies.get(uid));
        let using = policies.filter(|p| p.in_force.iter().any(|policy| policy.modules.values().any(|d| d == digest)));
        using.map(|policy| policy.loaded.get(digest)).max_by_key(Option::is_some)
    }
}

//! What one policy object puts in force, when its spec or one of its modules may be unusable.

use std::collections::BTreeMap;
use std::sync::Arc;

use outrider_api::{LastGood, ModuleStatus};
use outrider_modules::Module;
use outrider_policy::{Cluster, Policy, Target, WasmSpec, compile};

use crate::observe::PolicyObject;
use crate::observe::modules::{Modules, Source};

/// The last generation that was wholly usable.
#[derive(Clone, Debug, PartialEq)]
pub struct Good {
    pub generation: i64,
    pub policy: Policy,
    pub modules: Vec<ModuleStatus>,
}

/// Which pods must wait rather than run without part of a policy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    #[default]
    Nobody,
    /// Pods that have not started. Those that run never had the missing guard, and go on getting updates.
    NewPods,
    /// The policy was once in force and we no longer know as what. Sidecars keep the bundle that they have.
    Everybody,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// For the `Ready` condition.
    pub reason: &'static str,
    pub message: String,
}

#[derive(Clone, Debug)]
pub struct Resolved {
    pub object: Arc<PolicyObject>,
    pub in_force: Option<Policy>,
    /// Of `in_force` compiled alone.
    pub digest: Option<String>,
    pub good: Option<Good>,
    pub problem: Option<Problem>,
    pub hold: Hold,
    /// Of the current generation.
    pub modules: Vec<ModuleStatus>,
    /// What to fetch, and the bytes of each module in force, by digest.
    pub sources: Vec<Source>,
    pub loaded: BTreeMap<String, Module>,
}

pub fn resolve(object: &Arc<PolicyObject>, modules: &Modules, previous: Option<&Resolved>) -> Resolved {
    let mut sources = Vec::new();
    let mut loaded = previous.map(|previous| previous.loaded.clone()).unwrap_or_default();
    let mut good = previous.and_then(|previous| previous.good.clone()).or_else(|| remembered(object));
    let mut fetch = |guard: &str, wasm: &WasmSpec, pins: &[ModuleStatus]| {
        let pin = pins.iter().find(|status| status.guard == guard && status.module == wasm.module);
        let pinned = pin.and_then(|status| status.pinned.clone());
        let source = Source {
            reference: pinned.clone().unwrap_or_else(|| wasm.module.clone()),
            namespace: object.id.namespace.clone().filter(|_| wasm.module.starts_with("configmap://")),
            pull_secret: wasm.pull_secret.clone(),
        };
        let mut status =
            ModuleStatus { guard: guard.into(), module: wasm.module.clone(), pinned, ..Default::default() };
        match modules.get(&source) {
            None => {}
            Some(Err(error)) => status.error = Some(error.clone()),
            Some(Ok(fetched)) => {
                let digest = fetched.module.digest().to_owned();
                status.error = misfit(&fetched.module, wasm);
                status.pinned = fetched.pinned.clone();
                status.digest = Some(digest.clone());
                loaded.insert(digest, fetched.module.clone());
            }
        }
        sources.push(source);
        status
    };

    let current = object.parsed.iter().flat_map(|policy| policy.spec.wasm_guards());
    let statuses: Vec<_> = current.map(|(guard, wasm)| fetch(guard, wasm, &object.status.modules)).collect();
    let problem = match &object.parsed {
        Err(message) => Some(Problem { reason: "Invalid", message: message.clone() }),
        Ok(_) => module_problem(&statuses),
    };
    if let (Ok(policy), None) = (&object.parsed, &problem) {
        good = Some(Good::new(object.id.generation, policy.clone(), statuses.clone()));
    } else if let Some(good) = &good {
        // After a restart, the last good modules must be fetched again for new pods.
        good.policy.spec.wasm_guards().for_each(|(guard, wasm)| drop(fetch(guard, wasm, &good.modules)));
    }

    let forgotten = good.is_none() && once_had_more(object);
    let (in_force, hold) = match (&object.parsed, &good) {
        _ if forgotten => (None, Hold::Everybody),
        (Ok(policy), _) if problem.is_some() => with_last_good_modules(policy, good.as_ref()),
        _ => (good.as_ref().map(|good| good.policy.clone()), Hold::Nobody),
    };
    loaded.retain(|digest, _| in_force.iter().any(|policy| policy.modules.values().any(|used| used == digest)));
    let digest = match previous.filter(|previous| previous.in_force == in_force) {
        Some(previous) => previous.digest.clone(),
        None => {
            in_force.clone().and_then(|p| compile(vec![p], vec![], Some(Cluster::default())).ok()).map(|b| b.digest)
        }
    };
    Resolved { object: object.clone(), in_force, digest, good, problem, hold, modules: statuses, sources, loaded }
}

/// Why a sidecar could not start this module with these settings.
fn misfit(module: &Module, wasm: &WasmSpec) -> Option<String> {
    let config = module.check_config(&wasm.config.clone().into()).map_err(|error| error.to_string());
    config.and_then(|()| module.check_memory(wasm.memory_bytes()?).map_err(|error| error.to_string())).err()
}

impl Good {
    fn new(generation: i64, mut policy: Policy, modules: Vec<ModuleStatus>) -> Self {
        policy.modules =
            modules.iter().filter_map(|status| Some((status.guard.clone(), status.digest.clone()?))).collect();
        Self { generation, policy, modules }
    }

    pub fn to_status(&self) -> LastGood {
        let spec = serde_json::to_string(&self.policy.spec).unwrap_or_default();
        LastGood { generation: self.generation, spec, modules: self.modules.clone() }
    }
}

fn module_problem(statuses: &[ModuleStatus]) -> Option<Problem> {
    let failed = statuses.iter().find_map(|status| Some(format!("guard {}: {}", status.guard, status.error.as_ref()?)));
    let pending = statuses.iter().find(|status| status.digest.is_none());
    failed.map(|message| Problem { reason: "ModuleFailed", message }).or_else(|| {
        let message = format!("guard {}: fetching {}", pending?.guard, pending?.module);
        Some(Problem { reason: "ModulePending", message })
    })
}

/// What an earlier replica wrote in the status.
fn remembered(object: &PolicyObject) -> Option<Good> {
    let (id, status) = (&object.id, &object.status);
    if let Some(last) = &status.last_good {
        let spec = serde_json::from_str(&last.spec).ok()?;
        let policy = Policy::parse(id.scope(), id.namespace.as_deref(), &id.name, &spec, Target::Cluster).ok()?;
        return Some(Good::new(last.generation, policy, last.modules.clone()));
    }
    let was_ready = status.observed_generation == Some(id.generation) && module_problem(&status.modules).is_none();
    let policy = object.parsed.as_ref().ok().filter(|_| was_ready)?;
    Some(Good::new(id.generation, policy.clone(), status.modules.clone()))
}

/// Whether, by its status, pods may be running a part of this policy that we cannot give them now.
fn once_had_more(PolicyObject { parsed, status, .. }: &PolicyObject) -> bool {
    let had_modules = !status.modules.is_empty() && module_problem(&status.modules).is_none();
    status.last_good.is_some() || (status.digest.is_some() && (parsed.is_err() || had_modules))
}

/// The current spec, with the WASM guards of the last good one in place of its own.
fn with_last_good_modules(current: &Policy, good: Option<&Good>) -> (Option<Policy>, Hold) {
    let mut policy = current.clone();
    let mut guards = Arc::make_mut(&mut policy.spec).guards.take().unwrap_or_default();
    guards.retain(|guard| guard.wasm.is_none());
    for guard in good.iter().flat_map(|good| good.policy.spec.guards.iter().flatten()) {
        if let Some(digest) = good.and_then(|good| good.policy.modules.get(&guard.name))
            && guards.iter().all(|other| other.name != guard.name)
        {
            policy.modules.insert(guard.name.clone(), digest.clone());
            guards.push(guard.clone());
        }
    }
    // An empty list would turn the default guards off.
    Arc::make_mut(&mut policy.spec).guards = Some(guards).filter(|guards| !guards.is_empty());
    let whole = current.spec.wasm_guards().all(|(name, _)| policy.modules.contains_key(name));
    (Some(policy), if whole { Hold::Nobody } else { Hold::NewPods })
}

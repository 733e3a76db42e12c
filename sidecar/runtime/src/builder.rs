//! Makes an engine from a bundle, its modules and the secrets. It blocks: it compiles matchers and WASM.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use outrider_inspect::{CustomGuard, Engine, EngineInputs, Limits, Memory, SecretValues};
use outrider_policy::{GuardKind, Plan, PlannedGuard, PlannedWasm};
use outrider_wasm::{GuardSpec, Module, WasmHost};

use crate::LoadError;
use crate::host::Services;
use crate::state::PlaceholderKey;

/// Modules by digest. One that a live engine runs need not be among them.
pub(crate) type Modules = BTreeMap<String, Module>;

/// What all of a process's engines share.
pub(crate) struct Builder {
    pub limits: Limits,
    pub placeholder_key: Arc<PlaceholderKey>,
    pub memory: Arc<Memory>,
    pub services: Arc<Services>,
    pub wasm: WasmHost,
}

pub(crate) struct Built {
    pub engine: Arc<Engine>,
    /// The digests of the modules that it runs.
    pub modules: BTreeSet<String>,
}

impl Builder {
    pub fn build(&self, plan: Plan, modules: &Modules, secrets: SecretValues) -> Result<Built, LoadError> {
        let (mut custom_guards, mut loaded) = (BTreeMap::new(), BTreeSet::new());
        for (index, guard, wasm) in wasm_guards(&plan) {
            match self.load(guard, wasm, modules) {
                Ok(custom) => {
                    custom_guards.insert(index, custom);
                    loaded.extend(wasm.digest.clone());
                }
                // A lockdown lets nothing reach a guard, and must not wait for one.
                Err(_) if plan.lockdown.is_some() => {}
                Err(problem) => return Err(module_error(guard, problem)),
            }
        }
        let engine = Engine::new(EngineInputs {
            plan,
            secrets,
            custom_guards,
            limits: self.limits,
            placeholder_key: self.placeholder_key.get(),
            memory: self.memory.clone(),
            host: self.services.clone(),
        })?;
        Ok(Built { engine, modules: loaded })
    }

    fn load(
        &self,
        guard: &PlannedGuard,
        wasm: &PlannedWasm,
        modules: &Modules,
    ) -> Result<Arc<dyn CustomGuard>, String> {
        let memory = usize::try_from(wasm.memory).unwrap_or(usize::MAX);
        let spec = GuardSpec { name: &guard.origin.rule, config: &wasm.config, timeout: wasm.timeout, memory };
        let digest = wasm.digest.as_deref().unwrap_or_default();
        let loaded = match modules.get(digest) {
            Some(module) => self.wasm.load(module, &spec),
            None => self.wasm.load_cached(digest, &spec).ok_or_else(|| format!("{} is not at hand", wasm.module))?,
        };
        Ok(loaded.map_err(|error| error.to_string())?)
    }
}

/// With each one's index among all of the plan's guards.
pub(crate) fn wasm_guards(plan: &Plan) -> impl Iterator<Item = (usize, &PlannedGuard, &PlannedWasm)> {
    plan.guards.iter().enumerate().filter_map(|(index, guard)| match &guard.kind {
        GuardKind::Wasm(wasm) => Some((index, guard, wasm)),
        _ => None,
    })
}

pub(crate) fn module_error(guard: &PlannedGuard, problem: String) -> LoadError {
    LoadError::Module { policy: guard.origin.policy.to_string(), guard: guard.origin.rule.to_string(), problem }
}

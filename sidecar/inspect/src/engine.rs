//! One immutable policy with its secrets and guards, ready to judge traffic.

use std::{collections::BTreeMap, sync::Arc};

use outrider_native::{PatternError, Scanner};
use outrider_policy::{GuardKind, Plan, Ruling};

use crate::scan::{DetectionCache, HistoryCache, Pattern, RemoteCache, Tagger};
use crate::state::conversation::placeholder::Placeholders;
use crate::state::secrets::SecretSet;
use crate::{CustomGuard, Host, Limits, Memory, SecretNotice, SecretValues};

/// All that an [`Engine`] is built from.
pub struct EngineInputs {
    pub plan: Plan,
    pub secrets: SecretValues,
    /// By index into the plan's guards. A `wasm` guard with no entry fails on each call.
    pub custom_guards: BTreeMap<usize, Arc<dyn CustomGuard>>,
    pub limits: Limits,
    /// Keys the placeholders. Keep it across restarts, and share it between replicas.
    pub placeholder_key: [u8; 32],
    pub memory: Arc<Memory>,
    pub host: Arc<dyn Host>,
}

/// Why an [`Engine`] could not be built.
#[derive(Debug, thiserror::Error)]
#[error("a guard's pattern can't be used: {0}")]
pub struct EngineError(#[from] PatternError);

/// One immutable policy, ready to judge traffic. Swap it whole when the policy or a secret changes.
pub struct Engine {
    pub(crate) plan: Arc<Plan>,
    pub(crate) limits: Limits,
    pub(crate) detectors: Arc<Scanner>,
    /// The detectors' custom patterns, in their order.
    pub(crate) patterns: Arc<[Pattern]>,
    pub(crate) secrets: Arc<SecretSet>,
    pub(crate) custom_guards: BTreeMap<usize, Arc<dyn CustomGuard>>,
    pub(crate) placeholders: Placeholders,
    pub(crate) tagger: Tagger,
    pub(crate) detections: DetectionCache,
    pub(crate) history: HistoryCache,
    pub(crate) remote_findings: RemoteCache,
    pub(crate) has_remote_guards: bool,
    /// Whether any guard judges logins, for which it must be known who named a site and what it issued.
    pub(crate) guards_logins: bool,
    pub(crate) memory: Arc<Memory>,
    pub(crate) host: Arc<dyn Host>,
}

impl Engine {
    pub fn new(inputs: EngineInputs) -> Result<Arc<Self>, EngineError> {
        let EngineInputs { plan, secrets, custom_guards, limits, placeholder_key, memory, host } = inputs;
        let (mut patterns, mut expressions) = (Vec::new(), Vec::new());
        for (guard, planned) in plan.guards.iter().enumerate() {
            if let GuardKind::Credentials { patterns: own, .. } | GuardKind::Pii { patterns: own, .. } = &planned.kind {
                patterns.extend(own.iter().map(|pattern| Pattern::new(guard, &pattern.name)));
                expressions.extend(own.iter().map(|pattern| pattern.regex.as_str()));
            }
            if matches!(planned.kind, GuardKind::PromptInjection { .. } | GuardKind::ToolIntegrity { .. }) {
                Scanner::prepare_for_injection();
            }
        }
        memory.conversations.lock().set_budget(limits.max_vault_bytes);
        Ok(Arc::new(Self {
            detectors: Scanner::new(&expressions)?.into(),
            secrets: SecretSet::new(&plan, &secrets).into(),
            placeholders: Placeholders::new(&placeholder_key),
            tagger: Tagger::default(),
            detections: DetectionCache::default(),
            history: HistoryCache::default(),
            remote_findings: RemoteCache::default(),
            has_remote_guards: plan.guards.iter().any(|guard| matches!(guard.kind, GuardKind::Remote(_))),
            guards_logins: plan
                .guards
                .iter()
                .any(|guard| matches!(guard.kind, GuardKind::Credentials { .. } | GuardKind::Secrets { .. })),
            patterns: patterns.into(),
            plan: plan.into(),
            limits,
            custom_guards,
            memory,
            host,
        }))
    }

    /// The same policy with other values of its Secrets. It compiles no pattern and no module.
    pub fn with_secrets(&self, secrets: &SecretValues) -> Arc<Self> {
        self.sharing(self.plan.clone(), SecretSet::new(&self.plan, secrets).into())
    }

    /// Denies everything by `ruling`. It shares the matchers, so the records of what it denies hold no secret either.
    pub fn locked(&self, ruling: Ruling, cause: String) -> Arc<Self> {
        self.sharing(self.plan.locked(ruling, cause).into(), self.secrets.clone())
    }

    fn sharing(&self, plan: Arc<Plan>, secrets: Arc<SecretSet>) -> Arc<Self> {
        Arc::new(Self {
            plan,
            secrets,
            limits: self.limits,
            detectors: self.detectors.clone(),
            patterns: self.patterns.clone(),
            custom_guards: self.custom_guards.clone(),
            placeholders: self.placeholders.clone(),
            tagger: Tagger::default(),
            detections: DetectionCache::default(),
            history: HistoryCache::default(),
            remote_findings: RemoteCache::default(),
            has_remote_guards: self.has_remote_guards,
            guards_logins: self.guards_logins,
            memory: self.memory.clone(),
            host: self.host.clone(),
        })
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// Secrets that are missing or too short to be safe; report them in status and in the log.
    pub fn secret_notices(&self) -> &[SecretNotice] {
        &self.secrets.notices
    }
}

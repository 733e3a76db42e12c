//! One immutable policy with its secrets and guards, ready to judge traffic.

use std::{collections::BTreeMap, sync::Arc};

use outrider_native::{PatternError, Scanner};
use outrider_policy::{GuardAction, GuardKind, Plan};

use crate::guard::{CleanTexts, Pattern};
use crate::secrets::SecretSet;
use crate::vault::Placeholders;
use crate::{CustomGuard, Host, Limits, Memory, SecretNotice, SecretValues};

/// All that an [`Engine`] is built from.
pub struct EngineInputs {
    pub plan: Plan,
    pub secrets: SecretValues,
    /// By index into the plan's guards. A `wasm` guard with no entry fails on each call.
    pub custom_guards: BTreeMap<usize, Arc<dyn CustomGuard>>,
    pub limits: Limits,
    /// Keys the placeholders. Keep it across restarts.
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
    pub(crate) plan: Plan,
    pub(crate) limits: Limits,
    pub(crate) scanner: Scanner,
    /// The scanner's custom patterns, in its order.
    pub(crate) patterns: Vec<Pattern>,
    pub(crate) secrets: SecretSet,
    pub(crate) custom_guards: BTreeMap<usize, Arc<dyn CustomGuard>>,
    pub(crate) placeholders: Placeholders,
    pub(crate) clean: CleanTexts,
    /// Whether a guard tokenizes now, so that the vault may grow while a reply streams.
    pub(crate) tokenizes: bool,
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
        memory.vault.lock().set_budget(limits.max_vault_bytes);
        Ok(Arc::new(Self {
            scanner: Scanner::new(&expressions)?,
            secrets: SecretSet::new(&plan, &secrets),
            placeholders: Placeholders::new(&placeholder_key),
            clean: CleanTexts::new(),
            tokenizes: plan.guards.iter().any(|guard| guard.action == GuardAction::Tokenize),
            patterns,
            plan,
            limits,
            custom_guards,
            memory,
            host,
        }))
    }

    pub fn plan(&self) -> &Plan {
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

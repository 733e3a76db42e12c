//! The outcome of egress and tool rules.

use std::sync::Arc;

/// What a rule asks for, from the mildest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Warn,
    Ask,
    Deny,
}

/// Where a verdict comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    /// Such as `GuardPolicy/agents/support`, `ClusterGuardPolicy/baseline`, or `default` for what is built in.
    pub policy: Arc<str>,
    /// The rule's or guard's name; for a check that has none, a fixed name such as `default-deny`.
    pub rule: Arc<str>,
    /// The field to change, such as `spec.egress.rules[2]`.
    pub field: Arc<str>,
    /// False in Audit mode: record the verdict, and change nothing.
    pub enforced: bool,
}

impl Origin {
    /// The policy name of built-in checks and default guards.
    pub const DEFAULT_POLICY: &str = "default";

    /// The rule name of `defaultAction: Deny`.
    pub const DEFAULT_DENY: &str = "default-deny";

    pub(crate) fn built_in(rule: &str, field: &str, enforced: bool) -> Self {
        Self { policy: Self::DEFAULT_POLICY.into(), rule: rule.into(), field: field.into(), enforced }
    }

    pub(crate) fn rules(&self, effect: Effect, reason: &'static str) -> Ruling {
        Ruling { origin: self.clone(), kind: RulingKind::Egress, effect, reason }
    }
}

/// What made a ruling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RulingKind {
    Lockdown,
    /// An egress rule that denies by name, as opposed to a default or a built-in check.
    EgressRule,
    Egress,
    Tools,
    Models,
    /// A `rateLimit`, a `dataBudget` or a budget of tokens.
    Allowance,
}

/// One policy's objection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ruling {
    pub origin: Origin,
    pub kind: RulingKind,
    pub effect: Effect,
    /// Fixed text for the caller, which never quotes the traffic.
    pub reason: &'static str,
}

impl Ruling {
    pub(crate) fn of(self, kind: RulingKind) -> Self {
        Self { kind, ..self }
    }
}

/// Every objection to one thing, enforced or not. None means that it is allowed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Decision {
    pub rulings: Vec<Ruling>,
}

impl Decision {
    /// The enforced denial, if there is one.
    pub fn denial(&self) -> Option<&Ruling> {
        self.enforced(Effect::Deny)
    }

    /// The enforced need for approval, unless something denies outright.
    pub fn ask(&self) -> Option<&Ruling> {
        self.denial().is_none().then(|| self.enforced(Effect::Ask)).flatten()
    }

    fn enforced(&self, effect: Effect) -> Option<&Ruling> {
        self.rulings.iter().find(|ruling| ruling.origin.enforced && ruling.effect == effect)
    }
}

impl From<Ruling> for Decision {
    fn from(ruling: Ruling) -> Self {
        Self { rulings: vec![ruling] }
    }
}

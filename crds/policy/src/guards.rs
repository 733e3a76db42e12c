//! Guards with their defaults filled in and their patterns checked.

use std::mem::discriminant;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use outrider_native::check_pattern;
use sha2::{Digest, Sha256};

use crate::coverage::{Coverage, SureServices, Watched};
use crate::decision::{Effect, Origin};
use crate::diagnostic::Problems;
use crate::expression::Expression;
use crate::host::{Host, HostSet};
use crate::plan::Context;
use crate::policy::{Policy, Scope};
use crate::remote::PlannedRemote;
use crate::spec::{
    CustomPattern, Exception, FailureMode, GuardAction, GuardSpec, Phase, PiiType, RemoteApi, SecretsSpec, Sensitivity,
    ToolPinSpec, WasmSpec,
};
use crate::tools::ToolNames;
use crate::units::parse_duration;

const KINDS: &str = "credentials, pii, promptInjection, remote, secrets, toolIntegrity and wasm";
const FINGERPRINT_DIGITS: usize = 24;

/// A set of phases.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Phases(u8);

impl Phases {
    pub const fn of(phases: &[Phase]) -> Self {
        let (mut bits, mut at) = (0, 0);
        while at < phases.len() {
            bits |= 1 << phases[at] as u8;
            at += 1;
        }
        Self(bits)
    }

    pub fn contains(self, phase: Phase) -> bool {
        self.intersects(Self::of(&[phase]))
    }

    fn covers(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// One guard, ready to run.
#[derive(Clone, Debug)]
pub struct PlannedGuard {
    /// `rule` is the guard's name.
    pub origin: Origin,
    pub kind: GuardKind,
    pub action: GuardAction,
    pub phases: Phases,
    /// Whether the policy gave the phases, which is how it asks for a model's own reply to be judged.
    pub explicit_phases: bool,
    /// It rewrites only what a model reads. A store, a file or a mail server can't work with a stand-in.
    pub for_models_only: bool,
    /// An Audit override is in force, which this guard outlasts in part: see [`Self::outlasts_override`].
    pub overridden: bool,
    pub priority: i32,
    pub failure_mode: FailureMode,
    pub restore_in_tools: ToolNames,
    pub restore_in_files: bool,
    pub on_unscanned: crate::spec::OnUnscanned,
    /// For a default guard: the places in the plan of the guards that stand in for it wherever they apply.
    pub displaced_by: Vec<usize>,
    /// It is of a policy that enforces, be that suspended by an override.
    pub displaces_defaults: bool,
    scope: Scope,
    coverage: Coverage,
    exceptions: Vec<PlannedException>,
}

#[derive(Clone, Debug)]
pub enum GuardKind {
    /// If `token_hosts` is not empty, a generic token may log in to those hosts only.
    Credentials {
        patterns: Vec<CustomPattern>,
        token_hosts: HostSet,
    },
    Pii {
        types: Vec<PiiType>,
        min_score: f32,
        patterns: Vec<CustomPattern>,
    },
    PromptInjection {
        sensitivity: Sensitivity,
    },
    Secrets {
        from_pod: bool,
        refs: Vec<PlannedSecret>,
    },
    ToolIntegrity {
        sensitivity: Sensitivity,
        pins: Vec<ToolPinSpec>,
    },
    Wasm(PlannedWasm),
    Remote(PlannedRemote),
}

impl GuardKind {
    /// Whether it finds personal data, which a placeholder can stand for.
    pub fn finds_personal_data(&self) -> bool {
        matches!(self, Self::Pii { .. } | Self::Remote(PlannedRemote { api: RemoteApi::Presidio, .. }))
    }

    /// Whether it finds orders in what a model will read.
    pub fn finds_injection(&self) -> bool {
        matches!(self, Self::PromptInjection { .. } | Self::Remote(PlannedRemote { api: RemoteApi::Classifier, .. }))
    }
}

/// A Secret to guard. No keys means all of them. With hosts, its values pass to those and log in nowhere else.
#[derive(Clone, Debug)]
pub struct PlannedSecret {
    pub name: String,
    pub keys: Vec<String>,
    pub hosts: HostSet,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PlannedWasm {
    /// As the policy gives it, with its scheme.
    pub module: String,
    /// What the operator resolved the module to. None with no cluster.
    pub digest: Option<String>,
    /// Always an object.
    pub config: serde_json::Value,
    pub timeout: Duration,
    pub memory: u64,
}

#[derive(Clone, Debug)]
struct PlannedException {
    rules: Vec<String>,
    hosts: HostSet,
    fingerprint: Option<String>,
    regex: Option<Expression>,
}

/// Names a found text in audit records and exceptions without showing it. A short text has none, since it could be
/// guessed from its hash; for the same reason, callers record none for personal data and known secrets.
pub fn fingerprint(text: &[u8]) -> Option<String> {
    (text.len() >= 20).then(|| data_encoding::HEXLOWER.encode(&Sha256::digest(text)[..FINGERPRINT_DIGITS / 2]))
}

impl PlannedGuard {
    /// Whether the guard runs for this host. Text with no destination is judged by every guard.
    pub fn applies_to(&self, host: Option<&Host>) -> bool {
        host.is_none_or(|host| self.coverage.covers(host))
    }

    /// Whether its `exceptHosts` list this host.
    pub fn leaves_out(&self, host: Option<&Host>) -> bool {
        host.is_some_and(|host| self.coverage.excepts(host))
    }

    pub fn is_default(&self) -> bool {
        *self.origin.policy == *Origin::DEFAULT_POLICY
    }

    /// Its policy, if that is the platform's: then no team's Allow counts for it.
    pub fn cluster_policy(&self) -> Option<&str> {
        (self.scope == Scope::Cluster).then_some(&self.origin.policy)
    }

    /// A guard that names its Secrets stands in for the default one only for those.
    fn stands_in_for(&self, default: &Self) -> bool {
        let same_kind = discriminant(&self.kind) == discriminant(&default.kind);
        self.displaces_defaults && same_kind && !matches!(self.kind, GuardKind::Secrets { from_pod: false, .. })
    }

    /// Getting around a guard that only warns is only warned of.
    pub(crate) fn watch(&mut self, sure: &Arc<SureServices>) -> Option<Watched> {
        let effect = if self.action == GuardAction::Warn { Effect::Warn } else { Effect::Deny };
        self.coverage.watch(sure, self.origin.rules(effect, Watched::REASON))
    }

    /// Whether an exception lets this finding pass.
    pub fn excepts(&self, rule: &str, host: Option<&Host>, text: &[u8]) -> bool {
        self.exceptions.iter().any(|exception| {
            (exception.rules.is_empty() || exception.rules.iter().any(|name| name == rule))
                && (exception.hosts.is_empty() || host.is_some_and(|host| exception.hosts.matches(host)))
                && (exception.fingerprint.is_none() || exception.fingerprint == fingerprint(text))
                && exception
                    .regex
                    .as_ref()
                    .is_none_or(|regex| regex.for_texts([text].into_iter()).is_some_and(|regex| regex.is_match(text)))
        })
    }

    /// An Audit override must not release known secrets or providers' keys, nor strand the placeholders that a
    /// conversation already holds. All else that such a guard finds is only recorded.
    fn outlasts_override(&self) -> bool {
        let guards_secrets = matches!(self.kind, GuardKind::Credentials { .. } | GuardKind::Secrets { .. });
        self.action == GuardAction::Tokenize || (guards_secrets && self.action != GuardAction::Warn)
    }

    /// Puts a guard of an enforcing policy, or a default one, under an Audit override.
    pub(crate) fn suspend(&mut self) {
        (self.origin.enforced, self.overridden) = (self.outlasts_override(), true);
    }

    pub(crate) fn all_of(policy: &Policy, context: &mut Context) -> Vec<Self> {
        let specs = policy.spec.guards.as_deref().unwrap_or_default();
        context.problems.check_names("spec.guards", specs.iter().map(|spec| &spec.name));
        let built = specs.iter().enumerate().filter_map(|(at, spec)| {
            let digest = policy.modules.get(&spec.name).cloned();
            Self::new(spec, &format!("spec.guards[{at}]"), policy.scope, digest, context)
        });
        built.collect()
    }

    fn new(spec: &GuardSpec, field: &str, scope: Scope, digest: Option<String>, context: &mut Context) -> Option<Self> {
        let kind = kind(spec, field, scope, digest, context)?;
        let finds_values =
            kind.finds_personal_data() || matches!(kind, GuardKind::Credentials { .. } | GuardKind::Secrets { .. });
        let rewrites = matches!(spec.action, GuardAction::Mask | GuardAction::Tokenize);
        let for_models_only = finds_values && rewrites && spec.phases.is_none() && spec.hosts.is_empty();
        let usual: &[Phase] = match kind {
            _ if for_models_only => &[Phase::Request, Phase::ToolResult],
            GuardKind::Credentials { .. } | GuardKind::Secrets { .. } => &[Phase::Request],
            _ if kind.finds_injection() => &[Phase::Response, Phase::ToolList, Phase::ToolResult],
            GuardKind::ToolIntegrity { .. } => &[Phase::ToolList],
            GuardKind::Wasm(_) => &[Phase::Request, Phase::Response],
            _ => &[Phase::Request, Phase::ToolResult],
        };
        let phases = Phases::of(spec.phases.as_deref().unwrap_or(usual));
        check_action(spec, &kind, phases, field, &mut context.problems);
        let exceptions = spec.exceptions.iter().enumerate();
        let exceptions =
            exceptions.filter_map(|(at, item)| exception(item, &format!("{field}.exceptions[{at}]"), context));
        Some(Self {
            exceptions: exceptions.collect(),
            origin: context.origin(&spec.name, field),
            kind,
            action: spec.action,
            phases,
            explicit_phases: spec.phases.is_some(),
            for_models_only,
            overridden: false,
            priority: spec.priority.unwrap_or(100),
            failure_mode: spec.failure_mode,
            restore_in_tools: ToolNames::new(&spec.restore_in_tools),
            restore_in_files: spec.restore_in_files,
            on_unscanned: spec.on_unscanned,
            displaced_by: Vec::new(),
            displaces_defaults: false,
            scope,
            coverage: Coverage::new(
                context.restricted_hosts(field, "hosts", &spec.hosts),
                context.hosts(field, "exceptHosts", &spec.except_hosts),
            ),
        })
    }
}

/// The guards that run wherever no enforcing policy's guard of their kind does.
pub fn default_guard_specs() -> [GuardSpec; 4] {
    let warning = |name: &str| GuardSpec { name: name.into(), action: GuardAction::Warn, ..GuardSpec::default() };
    let tokenizing = |name| GuardSpec { action: GuardAction::Tokenize, restore_in_files: true, ..warning(name) };
    [
        GuardSpec { credentials: Some(Default::default()), ..tokenizing("credentials") },
        GuardSpec { secrets: Some(SecretsSpec { from_pod: true, ..Default::default() }), ..tokenizing("secrets") },
        GuardSpec { prompt_injection: Some(Default::default()), ..warning("prompt-injection") },
        GuardSpec { tool_integrity: Some(Default::default()), ..warning("tool-integrity") },
    ]
}

/// The default guards that `guards` leave anything to do.
pub(crate) fn default_guards(guards: &[PlannedGuard]) -> Vec<PlannedGuard> {
    let specs = default_guard_specs();
    let mut context = Context::new(None, SystemTime::UNIX_EPOCH);
    let is_needed = |default: &PlannedGuard| {
        let covers_all = |guard: &PlannedGuard| !guard.coverage.is_narrowed() && guard.phases.covers(default.phases);
        !guards.iter().any(|guard| guard.stands_in_for(default) && covers_all(guard))
    };
    let built =
        specs.iter().filter_map(|spec| PlannedGuard::new(spec, "spec.guards", Scope::Namespaced, None, &mut context));
    built.filter(is_needed).collect()
}

/// Tells each default guard, now that all are in their order, which others stand in for it.
pub(crate) fn link_defaults(guards: &mut [PlannedGuard]) {
    for at in 0..guards.len() {
        let others =
            (0..guards.len()).filter(|&other| guards[at].is_default() && guards[other].stands_in_for(&guards[at]));
        guards[at].displaced_by = others.collect();
    }
}

fn check_action(spec: &GuardSpec, kind: &GuardKind, phases: Phases, field: &str, problems: &mut Problems) {
    let tokenizes = spec.action == GuardAction::Tokenize;
    problems.refuse(phases == Phases::default(), field, "phases", "is empty; name a phase, or omit the field");
    let restores = !spec.restore_in_tools.is_empty();
    problems.refuse(restores && !tokenizes, field, "restoreInTools", "only action: Tokenize restores anything");
    problems.refuse(
        spec.restore_in_files && !tokenizes,
        field,
        "restoreInFiles",
        "only action: Tokenize restores anything",
    );
    let inbound = phases.contains(Phase::Response);
    problems.refuse(tokenizes && inbound, field, "phases", "Tokenize is for outbound data; for Response use Mask");
    match kind {
        _ if kind.finds_injection() || matches!(kind, GuardKind::Wasm(_)) => {
            problems.refuse(tokenizes, field, "action", "this kind of guard can Warn, Mask or Block");
        }
        GuardKind::ToolIntegrity { .. } => {
            let rewrites = tokenizes || spec.action == GuardAction::Mask;
            problems.refuse(rewrites, field, "action", "toolIntegrity can Warn or Block");
            let elsewhere = spec.phases.iter().flatten().any(|phase| *phase != Phase::ToolList);
            problems.refuse(elsewhere, field, "phases", "toolIntegrity runs on ToolList only");
        }
        _ => {}
    }
}

fn kind(
    spec: &GuardSpec,
    field: &str,
    scope: Scope,
    digest: Option<String>,
    context: &mut Context,
) -> Option<GuardKind> {
    let mut kinds = Vec::new();
    if let Some(credentials) = &spec.credentials {
        let field = format!("{field}.credentials");
        let patterns = patterns(&credentials.patterns, &field, &mut context.problems);
        let token_hosts = context.hosts(&field, "tokenHosts", &credentials.token_hosts);
        kinds.push(GuardKind::Credentials { patterns, token_hosts });
    }
    if let Some(pii) = &spec.pii {
        let (field, problems) = (format!("{field}.pii"), &mut context.problems);
        let types = pii.types.clone().unwrap_or_else(|| PiiType::DEFAULT.into());
        let min_score = pii.min_score.unwrap_or(PiiType::DEFAULT_MIN_SCORE);
        problems.refuse(!(0.0..=1.0).contains(&min_score), &field, "minScore", "must be between 0 and 1");
        let nothing = types.is_empty() && pii.patterns.is_empty();
        problems.refuse(
            nothing,
            &field,
            "types",
            "is empty, and there are no patterns; name a type, or omit the field",
        );
        kinds.push(GuardKind::Pii { types, min_score, patterns: patterns(&pii.patterns, &field, problems) });
    }
    if let Some(injection) = &spec.prompt_injection {
        kinds.push(GuardKind::PromptInjection { sensitivity: injection.sensitivity });
    }
    if let Some(spec) = &spec.remote {
        kinds.push(GuardKind::Remote(PlannedRemote::new(spec, &format!("{field}.remote"), &mut context.problems)));
    }
    if let Some(spec) = &spec.secrets {
        kinds.push(secrets(spec, &format!("{field}.secrets"), scope, context));
    }
    if let Some(integrity) = &spec.tool_integrity {
        for (at, pin) in integrity.pins.iter().enumerate() {
            let wrong = !pin.digest.strip_prefix("sha256:").is_some_and(|hex| is_hex(hex, 64));
            let field = format!("{field}.toolIntegrity.pins[{at}]");
            context.problems.refuse(wrong, &field, "digest", "write sha256: and 64 lower-case hexadecimal digits");
        }
        kinds.push(GuardKind::ToolIntegrity { sensitivity: integrity.sensitivity, pins: integrity.pins.clone() });
    }
    if let Some(spec) = &spec.wasm {
        kinds.push(GuardKind::Wasm(wasm(spec, &format!("{field}.wasm"), digest, context)));
    }
    if kinds.len() != 1 {
        context.problems.add(field, format!("a guard has exactly one of {KINDS}; for the defaults write `pii: {{}}`"));
    }
    kinds.pop()
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn patterns(patterns: &[CustomPattern], parent: &str, problems: &mut Problems) -> Vec<CustomPattern> {
    problems.check_names(&format!("{parent}.patterns"), patterns.iter().map(|pattern| &pattern.name));
    for (at, pattern) in patterns.iter().enumerate() {
        let check = || check_pattern(&pattern.regex).map(|bytes| ((), bytes)).map_err(|error| error.to_string());
        problems.automaton(parent, &format!("patterns[{at}].regex"), check);
    }
    patterns.to_vec()
}

/// Secrets are read as folders and files, so a name must not be able to leave its folder.
pub(crate) fn check_secret_name(name: &str) -> Result<(), String> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    match plain && (1..=253).contains(&name.len()) && name != "." && !name.starts_with("..") {
        true => Ok(()),
        false => Err(format!("{name:?} is not a Secret's name or key; use letters, digits, '-', '_' or '.'")),
    }
}

fn secrets(spec: &SecretsSpec, field: &str, scope: Scope, context: &mut Context) -> GuardKind {
    let named = !spec.secret_refs.is_empty();
    let problems = &mut context.problems;
    problems.refuse(!named && !spec.from_pod, field, "secretRefs", "name a Secret, or set fromPod: true");
    let misplaced = named && scope == Scope::Cluster;
    problems.refuse(misplaced, field, "secretRefs", "a ClusterGuardPolicy can't name Secrets; use fromPod: true");
    let refs = spec.secret_refs.iter().enumerate().map(|(at, secret)| {
        let field = format!("{field}.secretRefs[{at}]");
        context.problems.take(&field, "name", check_secret_name(&secret.name));
        context.problems.each(&field, "keys", &secret.keys, check_secret_name);
        let hosts = context.hosts(&field, "hosts", &secret.hosts);
        PlannedSecret { name: secret.name.clone(), keys: secret.keys.clone(), hosts }
    });
    GuardKind::Secrets { from_pod: spec.from_pod, refs: refs.collect() }
}

fn wasm(spec: &WasmSpec, field: &str, digest: Option<String>, context: &mut Context) -> PlannedWasm {
    let problems = &mut context.problems;
    let is_name_and_key = |at: &str| {
        at.split_once('/').is_some_and(|(name, key)| check_secret_name(name).and(check_secret_name(key)).is_ok())
    };
    let wrong = match spec.module.split_once("://") {
        Some(("file", _)) if context.cluster.is_some() => {
            Some("file:// works only with no cluster; use oci:// or configmap://")
        }
        Some(("configmap", rest)) if !is_name_and_key(rest) => Some("write it as configmap://NAME/KEY"),
        Some(("oci" | "configmap" | "builtin" | "file", rest)) if !rest.is_empty() => None,
        _ => Some("write oci://REFERENCE, configmap://NAME/KEY, builtin://NAME or, with no cluster, file://PATH"),
    };
    problems.take(field, "module", wrong.map_or(Ok(()), |message| Err(message.into())));
    let unused = spec.pull_secret.is_some() && !spec.module.starts_with("oci://");
    problems.refuse(unused, field, "pullSecret", "only an oci:// module is pulled with a Secret");
    problems.take(field, "pullSecret", spec.pull_secret.as_deref().map_or(Ok(()), check_secret_name));
    let timeout = problems.take(field, "timeout", parse_duration(spec.timeout.as_deref().unwrap_or("100ms")));
    let memory = problems.take(field, "memory", spec.memory_bytes());
    problems.refuse(timeout.is_some_and(|timeout| timeout.as_millis() > 10_000), field, "timeout", "is over 10s");
    let out_of_range = memory.is_some_and(|memory| !(64 << 10..=256 << 20).contains(&memory));
    problems.refuse(out_of_range, field, "memory", "must be between 64Ki and 256Mi");
    PlannedWasm {
        module: spec.module.clone(),
        digest,
        config: spec.config.clone().into(),
        timeout: timeout.unwrap_or_default(),
        memory: memory.unwrap_or_default(),
    }
}

fn exception(spec: &Exception, field: &str, context: &mut Context) -> Option<PlannedException> {
    let names_text = spec.fingerprint.is_some() || spec.regex.is_some();
    if spec.rules.is_empty() && !names_text {
        let message = "is too wide; give rules, a fingerprint or a regex, or skip whole hosts with exceptHosts";
        context.problems.add(field, message);
    }
    let wrong = spec.fingerprint.as_ref().is_some_and(|hex| !is_hex(hex, FINGERPRINT_DIGITS));
    context.problems.refuse(wrong, field, "fingerprint", "copy the 24 hexadecimal digits from the audit record");
    let whole = |pattern: &String| Expression::new(pattern).and_then(|_| Expression::new(&format!("^(?:{pattern})$")));
    let exception = PlannedException {
        rules: spec.rules.clone(),
        hosts: context.hosts(field, "hosts", &spec.hosts),
        fingerprint: spec.fingerprint.clone(),
        regex: spec.regex.as_ref().and_then(|pattern| context.problems.automaton(field, "regex", || whole(pattern))),
    };
    context.is_live(field, spec.expires_at.as_deref()).then_some(exception)
}

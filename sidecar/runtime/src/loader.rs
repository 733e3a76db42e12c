//! Swaps engines in, and says when the one in force is out of date because a secret rotated or a rule expired.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arc_swap::ArcSwap;
use outrider_inspect::{Engine, SecretNotice, SecretValues};
use outrider_policy::Plan;
use tokio::sync::watch;

use crate::LoadError;
use crate::builder::{Builder, Built, Modules};
use crate::recorder::Recorder;
use crate::secrets::{SecretFolders, Secrets, keep_first_values};
use crate::stamp::Settled;

const RETRY: Duration = Duration::from_secs(2);

/// The engine in force.
pub(crate) struct Current {
    pub engine: ArcSwap<Engine>,
    pub changes: watch::Sender<()>,
}

pub(crate) struct Loader {
    pub builder: Arc<Builder>,
    recorder: Arc<Recorder>,
    folders: SecretFolders,
    secret_stamps: Settled,
    secrets: SecretValues,
    first_pod_secrets: Secrets,
    /// When the engine must be built again, though the bundle is the same.
    rebuild_at: Option<SystemTime>,
    last_refusal: Option<String>,
    /// The digests of the modules in force.
    pub modules: BTreeSet<String>,
    pub current: Option<Arc<Current>>,
}

impl Loader {
    pub fn new(builder: Builder, recorder: Arc<Recorder>, folders: SecretFolders) -> Result<Self, LoadError> {
        let secret_stamps = Settled::new(folders.stamp());
        let secrets = folders.read()?;
        Ok(Self {
            builder: builder.into(),
            recorder,
            first_pod_secrets: folders.of_pod.as_ref().map(|_| secrets.pod.clone()).unwrap_or_default(),
            folders,
            secret_stamps,
            secrets,
            rebuild_at: None,
            last_refusal: None,
            modules: BTreeSet::new(),
            current: None,
        })
    }

    /// Puts `plan` in force. On an error, nothing changes.
    pub async fn apply(&mut self, plan: Plan, modules: Modules) -> Result<Arc<Current>, LoadError> {
        let (builder, secrets) = (self.builder.clone(), self.secrets.clone());
        let build = tokio::task::spawn_blocking(move || builder.build(plan, &modules, secrets));
        let Built { engine, modules } = build.await.map_err(|error| LoadError::Internal(error.to_string()))??;

        self.builder.services.follow(engine.plan());
        let before = self.current.as_ref().map(|current| current.engine.swap(engine.clone()));
        let first = || Arc::new(Current { engine: ArcSwap::new(engine.clone()), changes: watch::Sender::new(()) });
        let current = self.current.get_or_insert_with(first).clone();
        current.changes.send_replace(());
        self.modules = modules;
        self.rebuild_at = engine.plan().valid_until;
        self.announce(before.as_deref(), &engine);
        Ok(current)
    }

    /// Tells of a policy that was meant to come into force and did not.
    pub fn refused(&mut self, error: &LoadError) {
        let reason = error.to_string();
        self.recorder.metrics.policy_stale.set(1);
        if self.last_refusal.replace(reason.clone()).as_ref() == Some(&reason) {
            return;
        }
        self.recorder.metrics.policy_refused();
        let Some(current) = &self.current else {
            return tracing::error!("the policy cannot be put in force, so the pod does not start: {reason}");
        };
        tracing::error!("the new policy is refused, and the running one stays: {reason}");
        let summary = format!("a new policy was refused: {}", reason.lines().next().unwrap_or_default());
        self.recorder.policy_change(&current.engine.load().plan().digest, true, &summary);
    }

    /// The newest policy is the one in force.
    pub fn accepted(&mut self) {
        self.recorder.metrics.policy_stale.set(0);
        self.last_refusal = None;
    }

    /// Waits up to `pause`, and says whether the running bundle must now be applied again.
    pub async fn is_due_after(&mut self, pause: Duration) -> bool {
        let left = self.rebuild_at.map(|time| time.duration_since(SystemTime::now()).unwrap_or_default());
        tokio::time::sleep(left.map_or(pause, |left| left.min(pause))).await;
        let now = SystemTime::now();
        let rotated = self.secret_stamps.changed(self.folders.stamp()) && self.read_secrets();
        let due = rotated || self.rebuild_at.is_some_and(|time| time <= now);
        if due {
            // Only a failure leaves this standing.
            self.rebuild_at = Some(now + RETRY);
        }
        due
    }

    /// Secrets that a policy names and that are not guarded.
    pub fn warnings(&self) -> Vec<String> {
        let engine = self.current.as_ref().map(|current| current.engine.load_full());
        engine.iter().flat_map(|engine| engine.secret_notices()).map(warning).collect()
    }

    fn read_secrets(&mut self) -> bool {
        match self.folders.read() {
            Ok(mut secrets) => {
                keep_first_values(&self.first_pod_secrets, &mut secrets.pod);
                let changed = std::mem::replace(&mut self.secrets, secrets) != self.secrets;
                if changed {
                    tracing::info!("a Secret changed");
                }
                changed
            }
            Err(error) => {
                tracing::error!(%error, "the Secrets' earlier values stay in force");
                false
            }
        }
    }

    fn announce(&self, before: Option<&Engine>, engine: &Engine) {
        let known = before.map(Engine::secret_notices).unwrap_or_default();
        for notice in engine.secret_notices().iter().filter(|notice| !known.contains(notice)) {
            tracing::warn!("{}", warning(notice));
        }
        let plan = engine.plan();
        if before.map(Engine::plan).is_some_and(|old| old.digest == plan.digest && old.overrides == plan.overrides) {
            return;
        }
        let mut message = String::from(if plan.lockdown.is_some() { "lockdown in force" } else { "policy in force" });
        if !plan.overrides.is_empty() {
            message = format!("{message}, under {}", plan.overrides.join("; "));
        }
        tracing::info!(digest = &*plan.digest, "{message}");
        self.recorder.metrics.policy_applied(&plan.digest);
        if before.is_some() || !plan.overrides.is_empty() {
            self.recorder.policy_change(&plan.digest, false, &message);
        }
    }
}

pub(crate) fn warning(notice: &SecretNotice) -> String {
    match notice {
        SecretNotice::Missing { secret, key: None } => format!("Secret {secret:?} is missing or empty"),
        SecretNotice::Missing { secret, key: Some(key) } => format!("Secret {secret:?} has no key {key:?}"),
        SecretNotice::TooShort { secret, key } => {
            format!("key {key:?} of Secret {secret:?} is too short to match safely, and is not guarded")
        }
    }
}

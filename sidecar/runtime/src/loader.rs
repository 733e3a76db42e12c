//! Compiles policies into engines, and says when the one in force is out of date because a rule expired.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use outrider_budget::memory_limit;
use outrider_control::memory::policy_share;
use outrider_policy::Plan;

use crate::LoadError;
use crate::builder::{Builder, Built, Modules};
use crate::publisher::Publisher;
use crate::recorder::Recorder;

const RETRY: Duration = Duration::from_secs(2);

pub(crate) struct Loader {
    pub builder: Arc<Builder>,
    pub publisher: Arc<Publisher>,
    recorder: Arc<Recorder>,
    /// When the engine must be built again, though the bundle is the same.
    rebuild_at: Option<SystemTime>,
    last_refusal: Option<String>,
    /// The digests of the modules in force.
    pub modules: BTreeSet<String>,
}

/// Runs work that compiles on a thread of its own. The executor often has only one, which must hear of a lockdown.
pub(crate) async fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, LoadError> + Send + 'static,
) -> Result<T, LoadError> {
    tokio::task::spawn_blocking(work).await.map_err(|error| LoadError::Internal(error.to_string()))?
}

impl Loader {
    pub fn new(builder: Builder, publisher: Arc<Publisher>, recorder: Arc<Recorder>) -> Self {
        let builder = builder.into();
        Self { builder, publisher, recorder, rebuild_at: None, last_refusal: None, modules: BTreeSet::new() }
    }

    /// Puts `plan` in force. On an error, nothing changes.
    pub async fn apply(&mut self, plan: Plan, modules: Modules) -> Result<(), LoadError> {
        self.check_fit(&plan)?;
        let (builder, secrets) = (self.builder.clone(), self.publisher.secrets());
        let values = (*secrets).clone();
        let Built { engine, modules } = in_background(move || builder.build(plan, &modules, values)).await?;

        self.builder.services.follow(engine.plan());
        self.modules = modules;
        self.rebuild_at = engine.plan().valid_until;
        self.publisher.install(engine, &secrets);
        Ok(())
    }

    /// A sidecar that started with too much must still take small changes, which may be the platform's.
    fn check_fit(&self, plan: &Plan) -> Result<(), LoadError> {
        let (Some(limit), Some(current)) = (memory_limit(), self.publisher.current()) else { return Ok(()) };
        let (share, footprint) = (policy_share(limit), plan.footprint);
        let fits = footprint <= share.max(current.engine.load().plan().footprint + share / 4);
        if fits { Ok(()) } else { Err(LoadError::TooLarge { footprint, limit }) }
    }

    /// Tells of a policy that was meant to come into force and did not.
    pub fn refused(&mut self, error: &LoadError) {
        let reason = error.to_string();
        self.recorder.metrics.policy_stale.set(1);
        if self.last_refusal.replace(reason.clone()).as_ref() == Some(&reason) {
            return;
        }
        self.recorder.metrics.policy_refused();
        let Some(current) = self.publisher.current() else {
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
        let due = self.rebuild_at.is_some_and(|time| time <= now);
        if due {
            // Only a failure leaves this standing.
            self.rebuild_at = Some(now + RETRY);
        }
        due
    }
}

//! Puts the operator's deliveries in force, reports those that it cannot, and keeps the last good one on disk.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use outrider_control::{Delivery, Refusal};
use outrider_policy::{Bundle, Scope, compile};
use outrider_telemetry::Backoff;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use super::modules::ModuleStore;
use super::outbox::Outbox;
use super::watch::Wanted;
use crate::LoadError;
use crate::loader::{Loader, in_background};
use crate::lockdown::KEPT_BUNDLE;
use crate::publisher::Current;

/// Rules expire by the wall clock, which a long sleep would not follow.
const CLOCK_POLL: Duration = Duration::from_secs(1);
/// After a restart the operator gets this long to speak first, since the kept bundle may predate a lockdown.
const FIRST_WORD: Duration = Duration::from_secs(2);

pub(crate) struct Follower {
    loader: Loader,
    outbox: Arc<Outbox>,
    modules: ModuleStore,
    wanted: watch::Receiver<Option<Wanted>>,
    running: Option<Arc<Delivery>>,
    kept: PathBuf,
    /// When to try the wanted delivery again.
    retry_at: Option<Instant>,
    backoff: Backoff,
}

impl Follower {
    pub fn new(
        loader: Loader,
        outbox: Arc<Outbox>,
        modules: ModuleStore,
        wanted: watch::Receiver<Option<Wanted>>,
        state_dir: &Path,
    ) -> Self {
        let backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(60));
        let kept = state_dir.join(KEPT_BUNDLE);
        Self { loader, outbox, modules, wanted, running: None, kept, retry_at: None, backoff }
    }

    /// Returns once a bundle is in force with all of its guards, however long that takes.
    pub async fn first(&mut self) -> Arc<Current> {
        let kept = std::fs::read(&self.kept).ok().and_then(|bytes| serde_json::from_slice::<Delivery>(&bytes).ok());
        if let Some(kept) = kept {
            if timeout(FIRST_WORD, self.wanted.changed()).await.is_ok() {
                self.take_wanted().await;
            }
            if self.running.is_none() {
                tracing::warn!("starting under the policy from before the restart");
                self.reapply(kept.into()).await;
            }
        }
        loop {
            match self.loader.publisher.current() {
                Some(current) => return current,
                None => self.step().await,
            }
        }
    }

    pub async fn run(mut self) {
        loop {
            self.step().await;
        }
    }

    async fn step(&mut self) {
        tokio::select! {
            biased;
            Ok(()) = self.wanted.changed() => {
                self.backoff.reset();
                self.take_wanted().await;
            }
            () = sleep_until(self.retry_at.unwrap_or_else(Instant::now)), if self.retry_at.is_some() => {
                self.take_wanted().await;
            }
            due = self.loader.is_due_after(CLOCK_POLL) => {
                if let Some(running) = self.running.clone().filter(|_| due) {
                    self.reapply(running).await;
                }
            }
        }
    }

    async fn take_wanted(&mut self) {
        self.retry_at = None;
        let Some(Wanted { delivery: wanted, orders }) = self.wanted.borrow_and_update().clone() else { return };
        let in_force = self.running.as_ref() == Some(&wanted);
        let applied = if in_force { Ok(true) } else { self.apply(wanted.clone()).await };
        match applied {
            Ok(false) => {}
            Ok(true) => {
                self.keep(&wanted);
                self.loader.publisher.end_lockdown(orders);
                self.loader.accepted();
                self.outbox.report(|report| report.refused = None);
            }
            Err(error) => {
                self.loader.refused(&error);
                let refusal = Refusal { digest: wanted.digest.clone(), reason: error.to_string() };
                self.outbox.report(|report| report.refused = Some(refusal));
                if !matches!(error, LoadError::Bundle(_)) {
                    self.take_cluster_part(&wanted).await;
                    self.retry_at = Some(Instant::now() + self.backoff.pause());
                }
            }
        }
    }

    /// A team's guard that won't load must not keep a cluster policy or an override from its pods.
    async fn take_cluster_part(&mut self, refused: &Arc<Delivery>) {
        // A lockdown has nothing to tighten, and ends only with a whole bundle.
        let current = self.loader.publisher.current();
        let open = current.is_some_and(|current| current.engine.load().plan().lockdown.is_none());
        let (refused, Some(running)) = (refused.clone(), self.running.clone().filter(|_| open)) else { return };
        let mixed = in_background(move || Ok(with_team_policies(&refused, &running).map(Arc::new)));
        let Ok(Some(mixed)) = mixed.await else { return };
        if matches!(self.apply(mixed.clone()).await, Ok(true)) {
            self.keep(&mixed);
        }
    }

    async fn reapply(&mut self, delivery: Arc<Delivery>) {
        if let Err(error) = self.apply(delivery).await {
            self.loader.refused(&error);
        }
    }

    /// False when a newer delivery came while modules were being fetched.
    async fn apply(&mut self, delivery: Arc<Delivery>) -> Result<bool, LoadError> {
        let json = delivery.clone();
        let plan = in_background(move || Ok(Bundle::from_json(json.bundle.get())?.plan(SystemTime::now())?)).await?;
        let mut newer = self.wanted.clone();
        let modules = tokio::select! {
            biased;
            modules = self.modules.fetch(&plan, &self.loader.modules) => modules?,
            Ok(()) = newer.changed() => return Ok(false),
        };
        self.loader.apply(plan, modules).await?;
        self.outbox.report(|report| report.digest = Some(delivery.digest.clone()));
        self.running = Some(delivery);
        Ok(true)
    }

    fn keep(&self, delivery: &Delivery) {
        let json = serde_json::to_vec(delivery).map_err(std::io::Error::from);
        match (json.and_then(|json| crate::state::replace(&self.kept, &json)), self.loader.publisher.current()) {
            (Ok(()), Some(current)) => self.modules.prune(current.engine.load().plan()),
            (Ok(()), None) => {}
            (Err(error), _) => {
                // Restarting under an older bundle would be worse than waiting for the operator.
                let _ = std::fs::remove_file(&self.kept);
                tracing::warn!(%error, "cannot keep the policy for a restart");
            }
        }
    }
}

/// `new` with the GuardPolicies of `old` in place of its own, unless that is just one of the two.
fn with_team_policies(new: &Delivery, old: &Delivery) -> Option<Delivery> {
    let (new, old) = (Bundle::from_json(new.bundle.get()).ok()?, Bundle::from_json(old.bundle.get()).ok()?);
    let of_cluster = new.policies.into_iter().filter(|policy| policy.scope == Scope::Cluster);
    let of_team = old.policies.into_iter().filter(|policy| policy.scope == Scope::Namespaced);
    let mixed = compile(of_cluster.chain(of_team).collect(), new.overrides, new.cluster).ok()?;
    let bundle = serde_json::value::to_raw_value(&mixed).ok()?;
    (mixed.digest != new.digest && mixed.digest != old.digest).then_some(Delivery { digest: mixed.digest, bundle })
}

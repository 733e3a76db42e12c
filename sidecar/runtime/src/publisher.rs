//! Makes the engine in force from three things that change apart: the compiled policy, the Secrets' values and the
//! lockdown switch. Nothing here compiles, so neither of the last two ever waits for the first.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use arc_swap::ArcSwap;
use outrider_control::Lockdown;
use outrider_inspect::{Engine, SecretNotice, SecretValues};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::LoadError;
use crate::lockdown::{self, Switch};
use crate::operator::Outbox;
use crate::recorder::Recorder;
use crate::secrets::{FolderEvents, History, SecretFolders, SecretStore};

/// The engine in force.
pub(crate) struct Current {
    pub engine: ArcSwap<Engine>,
    pub changes: watch::Sender<()>,
}

pub(crate) struct Publisher {
    state: Mutex<State>,
    secret_events: FolderEvents,
    /// Set from before the events are taken until the engine has their values, so that other threads wait too.
    reading_secrets: AtomicBool,
    recorder: Arc<Recorder>,
    outbox: Option<Arc<Outbox>>,
}

struct State {
    /// The loaded policy with the newest Secrets, as it runs while the switch is off.
    compiled: Option<Arc<Engine>>,
    secrets: SecretStore,
    switch: Switch,
    current: Option<Arc<Current>>,
}

impl Publisher {
    pub fn new(
        folders: SecretFolders,
        history: History,
        switch: Switch,
        recorder: Arc<Recorder>,
        outbox: Option<Arc<Outbox>>,
    ) -> Result<Arc<Self>, LoadError> {
        let secret_events = FolderEvents::new(&folders);
        let state = State { compiled: None, secrets: SecretStore::new(folders, history)?, switch, current: None };
        let publisher = Self { state: state.into(), secret_events, reading_secrets: false.into(), recorder, outbox };
        publisher.publish(&mut publisher.state.lock());
        Ok(Arc::new(publisher))
    }

    /// None until a policy has been loaded.
    pub fn current(&self) -> Option<Arc<Current>> {
        self.state.lock().current.clone()
    }

    pub fn secrets(&self) -> Arc<SecretValues> {
        self.state.lock().secrets.values.clone()
    }

    /// Puts a policy in force. `built_with` may be out of date by now.
    pub fn install(&self, engine: Arc<Engine>, built_with: &Arc<SecretValues>) {
        let mut state = self.state.lock();
        let newest = &state.secrets.values;
        state.compiled = Some(if Arc::ptr_eq(built_with, newest) { engine } else { engine.with_secrets(newest) });
        self.publish(&mut state);
    }

    pub fn lock_down(&self, order: Lockdown) {
        self.turn(|switch| {
            switch.orders += 1;
            switch.position.ordered = Some(order);
        });
    }

    /// How many lockdowns have been ordered so far.
    pub fn orders(&self) -> u64 {
        self.state.lock().switch.orders
    }

    /// Hands over to the policy in force, which arrived after this many `orders`, unless there has been another.
    pub fn end_lockdown(&self, orders: u64) {
        self.turn(|switch| {
            if switch.orders == orders {
                switch.position.ordered = None;
            }
        });
    }

    pub fn set_rejected(&self, rejected: bool) {
        self.turn(|switch| switch.position.rejected = rejected);
    }

    /// Costs one system call while no Secret has changed, and none where there are no Secrets.
    pub fn catch_up_with_secrets(&self) {
        if self.secret_events.may_be_pending() || self.reading_secrets.load(SeqCst) {
            self.read_secrets();
        }
    }

    /// Sees the values that come and go between two requests. Runs for ever.
    pub async fn follow_secrets(self: Arc<Self>) {
        loop {
            self.secret_events.wait().await;
            self.read_secrets();
        }
    }

    fn read_secrets(&self) {
        let mut state = self.state.lock();
        self.reading_secrets.store(true, SeqCst);
        if state.secrets.refresh(&self.secret_events) {
            tracing::info!("a Secret changed");
            state.compiled = state.compiled.as_ref().map(|engine| engine.with_secrets(&state.secrets.values));
            self.publish(&mut state);
        }
        self.reading_secrets.store(false, SeqCst);
    }

    fn turn(&self, change: impl FnOnce(&mut Switch)) {
        let mut state = self.state.lock();
        let before = state.switch.position.clone();
        change(&mut state.switch);
        if state.switch.position != before {
            self.publish(&mut state);
            state.switch.save();
        }
    }

    fn publish(&self, state: &mut State) {
        let switched = state.switch.ruling();
        if let Some(outbox) = &self.outbox {
            let (compiled, cause) = (state.compiled.as_deref(), switched.as_ref().map(|(_, cause)| cause.clone()));
            outbox.report(|report| {
                report.locked = cause.or_else(|| lockdown::cause(compiled?.plan()));
                report.warnings = compiled.into_iter().flat_map(Engine::secret_notices).map(warning).collect();
            });
        }
        let Some(compiled) = &state.compiled else { return };
        let engine = switched.map_or_else(|| compiled.clone(), |(ruling, cause)| compiled.locked(ruling, cause));
        let before = state.current.as_ref().map(|current| current.engine.swap(engine.clone()));
        let first = || Arc::new(Current { engine: ArcSwap::new(engine.clone()), changes: watch::Sender::new(()) });
        state.current.get_or_insert_with(first).changes.send_replace(());
        self.announce(before.as_deref(), &engine);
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

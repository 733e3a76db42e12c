//! Policy from files: reads them with their modules, and follows changes to either.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use outrider_control::Lockdown;
use outrider_policy::{Bundle, FileError, FileErrors, Loaded, Policy, Target, compile, load, lockdown_in};
use outrider_wasm::Settings;

use crate::LoadError;
use crate::builder::Modules;
use crate::loader::Loader;
use crate::stamp::{Settled, Stamp, stamp};
use crate::writers::Writers;

const POLL: Duration = Duration::from_millis(150);

pub(crate) struct PolicyFiles {
    policies: Vec<PathBuf>,
    /// The `file://` modules that the policies named when they were last read.
    modules: Vec<PathBuf>,
    stamps: Settled,
    writers: Writers,
}

impl PolicyFiles {
    pub fn new(policies: &[PathBuf]) -> Self {
        let (stamps, writers) = (Settled::new(Vec::new()), Writers::new());
        let mut files = Self { policies: policies.to_vec(), modules: Vec::new(), stamps, writers };
        files.is_being_written();
        files
    }

    pub fn read(&mut self, settings: &Settings) -> Result<(Bundle, Modules), LoadError> {
        // Each file is stamped before it is read, so that a change meanwhile is seen by the next poll.
        self.modules.clear();
        let mut stamps = self.stamp();
        let read = self.read_stamping(settings, &mut stamps);
        self.stamps = Settled::new(stamps);
        read
    }

    /// Keeps the engine in step with the files. `running` is the bundle in force.
    pub async fn follow(mut self, mut loader: Loader, mut running: Bundle) {
        // A pipe, as from `--policy <(...)`, can be read only once.
        let rereadable = self.policies.iter().all(|path| path.is_file());
        let mut is_unread = false;
        loop {
            let due = loader.is_due_after(POLL).await;
            let is_changed = rereadable && self.stamps.changed(self.stamp());
            if is_changed {
                // A Lockdown holds from now, whether or not the rest loads.
                let locks = |path| lockdown_in(&std::fs::read(path).ok()?, SystemTime::now());
                if let Some(by) = self.policies.iter().find_map(locks) {
                    loader.publisher.lock_down(Lockdown { by, reason: None });
                }
            }
            is_unread |= is_changed;
            if !self.is_being_written() && is_unread && self.stamps.is_settled() {
                is_unread = false;
                match self.reload(&mut loader).await {
                    Ok(bundle) => {
                        running = bundle;
                        loader.publisher.end_lockdown(loader.publisher.orders());
                        loader.accepted();
                        continue;
                    }
                    Err(error) => loader.refused(&error),
                }
            }
            if due && let Err(error) = apply(&mut loader, &running, Modules::new()).await {
                loader.refused(&error);
            }
        }
    }

    pub async fn reload(&mut self, loader: &mut Loader) -> Result<Bundle, LoadError> {
        let (bundle, modules) = self.read(loader.builder.wasm.settings())?;
        apply(loader, &bundle, modules).await?;
        Ok(bundle)
    }

    fn is_being_written(&mut self) -> bool {
        self.writers.has_one(self.policies.iter().chain(&self.modules).map(PathBuf::as_path))
    }

    fn stamp(&self) -> Vec<Option<Stamp>> {
        self.policies.iter().chain(&self.modules).map(|path| stamp(path)).collect()
    }

    fn read_stamping(
        &mut self,
        settings: &Settings,
        stamps: &mut Vec<Option<Stamp>>,
    ) -> Result<(Bundle, Modules), LoadError> {
        let mut all = Loaded::default();
        let mut modules = Modules::new();
        let mut errors = Vec::<FileError>::new();
        for path in &self.policies {
            let content = std::fs::read(path).map_err(LoadError::reading(path))?;
            let loaded = load(&path.to_string_lossy(), &content, Target::Standalone);
            let mut loaded = loaded.map_err(|FileErrors(more)| errors.extend(more)).unwrap_or_default();
            let folder = path.parent().unwrap_or(Path::new("."));
            for policy in &mut loaded.policies {
                for (guard, reference) in references(policy) {
                    if let Some(file) = reference.strip_prefix("file://").map(|file| folder.join(file)) {
                        stamps.push(stamp(&file));
                        self.modules.push(file);
                    }
                    let module = settings.local_module(&reference, folder).map_err(|error| LoadError::Module {
                        policy: path.display().to_string(),
                        guard: guard.clone(),
                        problem: error.to_string(),
                    })?;
                    policy.modules.insert(guard, module.digest().to_owned());
                    modules.insert(module.digest().to_owned(), module);
                }
            }
            all.policies.extend(loaded.policies);
            all.overrides.extend(loaded.overrides);
        }
        if !errors.is_empty() {
            return Err(FileErrors(errors).into());
        }
        Ok((compile(all.policies, all.overrides, None)?, modules))
    }
}

async fn apply(loader: &mut Loader, bundle: &Bundle, modules: Modules) -> Result<(), LoadError> {
    loader.apply(bundle.plan(SystemTime::now())?, modules).await
}

/// Each WASM guard's name and module.
fn references(policy: &Policy) -> Vec<(String, String)> {
    let guards = policy.spec.guards.iter().flatten();
    guards.filter_map(|guard| Some((guard.name.clone(), guard.wasm.as_ref()?.module.clone()))).collect()
}

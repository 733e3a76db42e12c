//! WASM modules from the operator. Each is checked against its digest, and kept on disk for a restart.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use outrider_control::route;
use outrider_policy::Plan;
use outrider_wasm::Module;

use super::Link;
use crate::LoadError;
use crate::builder::{Modules, module_error, wasm_guards};

pub(crate) struct ModuleStore {
    link: Arc<Link>,
    folder: PathBuf,
    max_bytes: usize,
}

impl ModuleStore {
    pub fn new(link: Arc<Link>, state_dir: &Path, max_bytes: usize) -> Self {
        Self { link, folder: state_dir.join("modules"), max_bytes }
    }

    /// The modules that `plan` needs besides those `running`.
    pub async fn fetch(&self, plan: &Plan, running: &BTreeSet<String>) -> Result<Modules, LoadError> {
        let mut modules = Modules::new();
        for (_, guard, wasm) in wasm_guards(plan) {
            let digest = wasm.digest.as_deref().unwrap_or_default();
            if plan.lockdown.is_none() && !running.contains(digest) && !modules.contains_key(digest) {
                let module = self.get(digest).await.map_err(|problem| module_error(guard, problem))?;
                modules.insert(digest.to_owned(), module);
            }
        }
        Ok(modules)
    }

    /// Deletes those that `plan` does not name.
    pub fn prune(&self, plan: &Plan) {
        let named: Vec<_> = wasm_guards(plan).filter_map(|(_, _, wasm)| self.path(wasm.digest.as_deref()?)).collect();
        for file in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            if !named.contains(&file.path()) {
                let _ = fs::remove_file(file.path());
            }
        }
    }

    async fn get(&self, digest: &str) -> Result<Module, String> {
        let path = self.path(digest).ok_or("the bundle gives no digest for its module")?;
        if let Ok(kept) = fs::read(&path)
            && let Ok(module) = self.check(kept.into(), digest).await
        {
            return Ok(module);
        }
        let bytes = self.link.download(&route::module(digest), self.max_bytes).await.map_err(|error| {
            format!("cannot fetch module {digest} (of at most --max-module-bytes, {}): {error}", self.max_bytes)
        })?;
        let module = self.check(bytes.clone(), digest).await?;
        if let Err(error) = fs::create_dir_all(&self.folder).and_then(|()| crate::state::replace(&path, &bytes)) {
            tracing::warn!(%error, digest, "cannot keep a module for a restart");
        }
        Ok(module)
    }

    /// Validating megabytes on the executor would keep a lockdown waiting.
    async fn check(&self, bytes: Bytes, digest: &str) -> Result<Module, String> {
        let (digest, max_bytes) = (digest.to_owned(), self.max_bytes);
        let checked = tokio::task::spawn_blocking(move || Module::with_digest(&bytes, &digest, max_bytes));
        checked.await.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
    }

    fn path(&self, digest: &str) -> Option<PathBuf> {
        let hex = digest.strip_prefix("sha256:")?;
        (hex.len() == 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| self.folder.join(hex))
    }
}

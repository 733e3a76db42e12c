//! An engine for a command that judges once and ends: no state, no audit.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use outrider_inspect::{Engine, Limits, Memory};
use outrider_wasm::{Compiler, Settings, WasmHost};

use crate::LoadError;
use crate::builder::Builder;
use crate::files::PolicyFiles;
use crate::host::{Place, Services};
use crate::secrets::SecretFolders;
use crate::state::PlaceholderKey;

/// Reads the policies, loads their `file://` and `builtin://` modules, and builds the engine.
pub fn engine(policies: &[PathBuf], secrets_dir: Option<&Path>) -> Result<Arc<Engine>, LoadError> {
    engine_with(policies, secrets_dir, Settings::default())
}

/// As [`engine`], with the WASM settings of the command line.
pub fn engine_with(policies: &[PathBuf], secrets_dir: Option<&Path>, wasm: Settings) -> Result<Arc<Engine>, LoadError> {
    let (bundle, modules) = PolicyFiles::new(policies).read(&wasm)?;
    let secrets = SecretFolders::local(secrets_dir)?.read()?;
    let builder = Builder {
        limits: Limits::default(),
        placeholder_key: PlaceholderKey::random().map_err(|error| LoadError::Internal(error.to_string()))?.into(),
        memory: Arc::new(Memory::new(outrider_telemetry::random_id())),
        services: Arc::new(Services {
            place: Place::Offline,
            remotes: Default::default(),
            memory_wait: Default::default(),
        }),
        wasm: WasmHost::new(wasm, Compiler::InProcess),
    };
    Ok(builder.build(bundle.plan(SystemTime::now())?, &modules, secrets)?.engine)
}

/// A sentence for each Secret that a policy names and that the engine does not guard.
pub fn warnings(engine: &Engine) -> Vec<String> {
    engine.secret_notices().iter().map(crate::publisher::warning).collect()
}

//! Runs WASM guards: wasmtime, with a pooled, pre-linked, fresh instance for each call.
//!
//! A [`WasmHost`] costs nothing until it loads a module. Loading blocks, so do it off the async workers:
//!
//! ```text
//! let module = Module::with_digest(&bytes, digest, host.settings().max_module_bytes)?;  // or host.local_module(..)
//! let guard: Arc<dyn CustomGuard> = host.load(&module, &spec)?;
//! ```

mod bindings;
mod call;
mod compile;
mod engine;
mod guard;
mod ticker;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

pub use outrider_component::{ConfigError, Module, ModuleError};
use outrider_component::{DEFAULT_BUILTIN_DIR, DEFAULT_MAX_MODULE_BYTES};
use outrider_control::display::one_line;
use parking_lot::Mutex;

pub use compile::{Compiler, compile_stdin_to_stdout};
pub use engine::config as engine_config;
use engine::{Linked, Runtime};
pub use guard::WasmGuard;

const DEFAULT_MAX_ANSWER_BYTES: usize = 4 << 20;
/// How much an error quotes of a cause that a module or a policy chose.
const MAX_CAUSE_BYTES: usize = 400;

/// Flatten it into a program's arguments.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "wasm")]
pub struct Settings {
    /// The largest WASM module.
    #[arg(long, env = "OUTRIDER_MAX_MODULE_BYTES", default_value_t = DEFAULT_MAX_MODULE_BYTES, value_name = "BYTES")]
    pub max_module_bytes: usize,
    /// The largest answer of a WASM guard.
    #[arg(long, env = "OUTRIDER_MAX_ANSWER_BYTES", default_value_t = DEFAULT_MAX_ANSWER_BYTES, value_name = "BYTES")]
    pub max_answer_bytes: usize,
    /// The folder in which builtin://NAME is NAME.wasm.
    #[arg(long, env = "OUTRIDER_BUILTIN_GUARDS", default_value = DEFAULT_BUILTIN_DIR, value_name = "DIR")]
    pub builtin_guards: PathBuf,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_module_bytes: DEFAULT_MAX_MODULE_BYTES,
            max_answer_bytes: DEFAULT_MAX_ANSWER_BYTES,
            builtin_guards: DEFAULT_BUILTIN_DIR.into(),
        }
    }
}

impl Settings {
    /// Reads `file://` or `builtin://`, which is what can be had with no cluster. A relative path starts at `base`.
    pub fn local_module(&self, reference: &str, base: &Path) -> Result<Module, LoadError> {
        match reference.split_once("://") {
            Some(("file", path)) => Ok(Module::from_file(&base.join(path), self.max_module_bytes)?),
            Some(("builtin", name)) => Ok(Module::builtin(&self.builtin_guards, name, self.max_module_bytes)?),
            _ => Err(LoadError::NeedsCluster(one_line(reference, MAX_CAUSE_BYTES))),
        }
    }
}

/// One guard of a policy.
#[derive(Clone, Copy, Debug)]
pub struct GuardSpec<'a> {
    /// For the log.
    pub name: &'a str,
    pub config: &'a serde_json::Value,
    /// CPU time for a call, and as much again for each full MiB of text.
    pub timeout: Duration,
    /// Bytes of memory, besides the texts that the guard is given.
    pub memory: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Module(#[from] ModuleError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("only the operator can fetch {0}; with no cluster, use file://PATH or builtin://NAME")]
    NeedsCluster(String),
    #[error("the module does not compile: {0}")]
    Compile(String),
    #[error("the module does not start: {0}")]
    Start(String),
    #[error("the WASM runtime does not start: {0}")]
    Runtime(String),
}

/// One for each process. Guards with the same module share its code, which is freed with the last of them.
pub struct WasmHost {
    settings: Settings,
    compiler: Compiler,
    /// Held while a module compiles, so that there is never more than one compiler in memory.
    loaded: Mutex<Loaded>,
}

#[derive(Default)]
struct Loaded {
    runtime: Option<Arc<Runtime>>,
    modules: HashMap<String, Weak<Linked>>,
}

impl WasmHost {
    pub fn new(settings: Settings, compiler: Compiler) -> Self {
        Self { settings, compiler, loaded: Mutex::default() }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// See [`Settings::local_module`].
    pub fn local_module(&self, reference: &str, base: &Path) -> Result<Module, LoadError> {
        self.settings.local_module(reference, base)
    }

    /// Checks the config, compiles the module unless a live guard has it, and starts it once. Blocks.
    pub fn load(&self, module: &Module, spec: &GuardSpec) -> Result<Arc<WasmGuard>, LoadError> {
        module.check_config(spec.config)?;
        module.check_memory(spec.memory as u64)?;
        WasmGuard::start(self.link(module)?, spec, self.settings.max_answer_bytes)
    }

    /// As `load`, for a module that a live guard already has; `None` means that its bytes are needed. Blocks.
    pub fn load_cached(&self, digest: &str, spec: &GuardSpec) -> Option<Result<Arc<WasmGuard>, LoadError>> {
        let linked = self.loaded.lock().modules.get(digest)?.upgrade()?;
        let checked = linked.schema.check(spec.config).map_err(LoadError::from);
        Some(checked.and_then(|()| WasmGuard::start(linked, spec, self.settings.max_answer_bytes)))
    }

    fn link(&self, module: &Module) -> Result<Arc<Linked>, LoadError> {
        let mut loaded = self.loaded.lock();
        if let Some(linked) = loaded.modules.get(module.digest()).and_then(Weak::upgrade) {
            return Ok(linked);
        }
        let runtime = match &loaded.runtime {
            Some(runtime) => Arc::clone(runtime),
            None => Arc::clone(loaded.runtime.insert(Arc::new(Runtime::start()?))),
        };
        let component = self.compiler.compile(&runtime.engine, module)?;
        let linked = Arc::new(Linked::new(runtime, &component, module.schema().clone())?);
        loaded.modules.retain(|_, linked| linked.strong_count() > 0);
        loaded.modules.insert(module.digest().to_owned(), Arc::downgrade(&linked));
        Ok(linked)
    }
}

/// An error of wasmtime's, with its causes, on one line.
fn describe(error: &wasmtime::Error) -> String {
    one_line(&format!("{error:#}"), MAX_CAUSE_BYTES)
}

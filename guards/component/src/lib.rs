//! Checks a WASM guard without running or compiling it: size, digest, interface, footprint and config.
//! The operator, the sidecar and the command line share it, so that they refuse the same modules in the same words.

mod footprint;
mod interface;
mod local;
mod schema;

use std::fmt::Write as _;
use std::path::PathBuf;
use std::sync::Arc;

use sha2::{Digest as _, Sha256};

use footprint::Footprint;
pub use footprint::{MAX_CORE_INSTANCES, MAX_MEMORIES, MAX_TABLE_ELEMENTS, MAX_TABLES};
pub use interface::{JUDGE, LOG};
pub use schema::{ConfigError, ConfigSchema};

/// The default of `OUTRIDER_MAX_MODULE_BYTES`.
pub const DEFAULT_MAX_MODULE_BYTES: usize = 8 << 20;
/// The default of `OUTRIDER_BUILTIN_GUARDS`: the folder where `builtin://NAME` is `NAME.wasm`.
pub const DEFAULT_BUILTIN_DIR: &str = "/usr/share/outrider/guards";
/// How much an error quotes of a cause that a module chose.
const MAX_CAUSE_BYTES: usize = 400;

#[derive(Debug, thiserror::Error)]
pub enum ModuleError {
    #[error("the module is larger than the limit of {limit} bytes (OUTRIDER_MAX_MODULE_BYTES)")]
    TooLarge { limit: usize },
    #[error("wrong digest: the module is {actual}, but {expected} was expected")]
    WrongDigest { expected: String, actual: String },
    #[error("not a valid WebAssembly component: {0}")]
    Corrupt(String),
    #[error("wrong interface: {0}")]
    WrongInterface(String),
    #[error("the module has {count} {what}, and a guard may have {limit}")]
    TooMany { what: &'static str, count: u64, limit: u64 },
    #[error("the module starts with {} KiB of memory, more than its {} KiB (wasm.memory)", .needs >> 10, .limit >> 10)]
    TooLittleMemory { needs: u64, limit: u64 },
    #[error("the module's config schema is not valid: {0}")]
    BadSchema(String),
    #[error("cannot read {path}: {cause}")]
    Unreadable { path: PathBuf, cause: std::io::Error },
    #[error("there is no built-in guard {name:?} in {dir} (OUTRIDER_BUILTIN_GUARDS); it has {available}")]
    NoSuchBuiltin { name: String, dir: PathBuf, available: String },
}

/// A valid component that has the guard interface. Clones share the bytes.
#[derive(Clone)]
pub struct Module {
    bytes: Arc<[u8]>,
    digest: String,
    schema: ConfigSchema,
    footprint: Footprint,
}

impl Module {
    /// Checks `bytes`. It takes a few milliseconds for an ordinary guard, and is linear in the size.
    pub fn new(bytes: &[u8], max_bytes: usize) -> Result<Self, ModuleError> {
        if bytes.len() > max_bytes {
            return Err(ModuleError::TooLarge { limit: max_bytes });
        }
        let schema = ConfigSchema::parse(interface::check(bytes)?)?;
        let footprint = Footprint::read(bytes).map_err(interface::corrupt)?;
        footprint.check()?;
        Ok(Self { bytes: bytes.into(), digest: digest(bytes), schema, footprint })
    }

    /// As `new`, for bytes that were asked for by their digest.
    pub fn with_digest(bytes: &[u8], expected: &str, max_bytes: usize) -> Result<Self, ModuleError> {
        if bytes.len() <= max_bytes {
            let actual = digest(bytes);
            if actual != expected {
                return Err(ModuleError::WrongDigest { expected: expected.to_owned(), actual });
            }
        }
        Self::new(bytes, max_bytes)
    }

    pub fn bytes(&self) -> &Arc<[u8]> {
        &self.bytes
    }

    /// `sha256:HEX` of the bytes.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    pub fn schema(&self) -> &ConfigSchema {
        &self.schema
    }

    /// Checks that it can start within a policy's `wasm.memory`.
    pub fn check_memory(&self, limit: u64) -> Result<(), ModuleError> {
        let needs = self.footprint.initial_memory;
        if needs > limit { Err(ModuleError::TooLittleMemory { needs, limit }) } else { Ok(()) }
    }

    /// Checks a policy's `wasm.config` against the schema that the module declares. `null` counts as `{}`.
    pub fn check_config(&self, config: &serde_json::Value) -> Result<(), ConfigError> {
        self.schema.check(config)
    }
}

impl std::fmt::Debug for Module {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Module").field(&self.digest).finish()
    }
}

/// `sha256:HEX`.
pub fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().fold("sha256:".to_owned(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

//! Where WASM guards come from: OCI registries, bytes of a ConfigMap, and the built-in folder.
//! Whatever it returns has had its size, digest and interface checked. It knows nothing of Kubernetes.

mod addresses;
mod credentials;
mod oci;
mod reader;
mod reference;

use std::net::IpAddr;
use std::path::PathBuf;

pub use credentials::{Credentials, CredentialsError};
pub use outrider_component::{ConfigError, Module, ModuleError, digest};
use outrider_component::{DEFAULT_BUILTIN_DIR, DEFAULT_MAX_MODULE_BYTES};

use crate::addresses::AddressRule;

/// Flatten it into a program's arguments.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "modules")]
pub struct Settings {
    /// Registries that modules may come from, as HOST, *.DOMAIN or HOST/PATH. None: any registry.
    #[arg(long, env = "OUTRIDER_ALLOWED_REGISTRIES", value_delimiter = ',', value_name = "LIST")]
    pub allowed_registries: Vec<String>,
    /// Registries that speak HTTP without TLS, as HOST:PORT.
    #[arg(long, env = "OUTRIDER_PLAIN_HTTP_REGISTRIES", value_delimiter = ',', value_name = "LIST")]
    pub plain_http_registries: Vec<String>,
    /// PEM certificates to trust for registries, besides the system's.
    #[arg(long, env = "OUTRIDER_REGISTRY_CA", value_name = "FILE")]
    pub registry_ca: Option<PathBuf>,
    /// The largest WASM module.
    #[arg(long, env = "OUTRIDER_MAX_MODULE_BYTES", default_value_t = DEFAULT_MAX_MODULE_BYTES, value_name = "BYTES")]
    pub max_module_bytes: usize,
    /// The folder in which builtin://NAME is NAME.wasm.
    #[arg(long, env = "OUTRIDER_BUILTIN_GUARDS", default_value = DEFAULT_BUILTIN_DIR, value_name = "DIR")]
    pub builtin_guards: PathBuf,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            allowed_registries: Vec::new(),
            plain_http_registries: Vec::new(),
            registry_ca: None,
            max_module_bytes: DEFAULT_MAX_MODULE_BYTES,
            builtin_guards: DEFAULT_BUILTIN_DIR.into(),
        }
    }
}

/// Each message is one line, fit for a policy's status.
#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("{0:?} is not of the form oci://REGISTRY/NAME:TAG or oci://REGISTRY/NAME@sha256:HEX")]
    BadReference(String),
    #[error("{repository} is not among the allowed registries (OUTRIDER_ALLOWED_REGISTRIES: {allowed})")]
    NotAllowed { repository: String, allowed: String },
    #[error("{registry} refused access; check the name, and the credentials for that registry")]
    Unauthorized { registry: String },
    #[error("{reference} was not found")]
    NotFound { reference: String },
    #[error("cannot use the registry {registry}: {cause}")]
    Registry { registry: String, cause: String },
    /// After a pull, `retry_after` is that header's value, or empty.
    #[error("cannot use the registry {registry}: it answered with status {status}")]
    Busy { registry: String, status: u16, retry_after: String },
    #[error("not a Wasm artifact: {0}")]
    NotWasm(String),
    #[error("cannot use the registry's CA: {0}")]
    BadCa(String),
    #[error(transparent)]
    Module(#[from] ModuleError),
}

/// A module, and the name under which a registry will always give the same one.
#[derive(Clone, Debug)]
pub struct Pulled {
    pub module: Module,
    /// `oci://REGISTRY/NAME@sha256:HEX`. The digest is the manifest's, as registries count; not `module.digest()`.
    pub pinned: String,
}

/// Holds no state but its settings: the caller keeps the modules that it needs.
#[derive(Clone, Debug)]
pub struct Fetcher {
    settings: Settings,
    addresses: AddressRule,
}

impl Fetcher {
    /// It pulls from no loopback, link-local or metadata address. A push goes where its user says.
    pub fn new(settings: Settings) -> Self {
        Self { settings, addresses: AddressRule::default() }
    }

    /// Pulls from just the addresses that are `allowed`, as a test with a registry on loopback must.
    pub fn pulling_from(self, allowed: fn(IpAddr) -> bool) -> Self {
        Self { addresses: AddressRule(allowed), ..self }
    }

    /// `builtin://NAME`, by its name.
    pub fn builtin(&self, name: &str) -> Result<Module, FetchError> {
        Ok(Module::builtin(&self.settings.builtin_guards, name, self.settings.max_module_bytes)?)
    }

    /// Bytes that came another way, as from a ConfigMap's `binaryData`.
    pub fn check(&self, bytes: &[u8]) -> Result<Module, FetchError> {
        Ok(Module::new(bytes, self.settings.max_module_bytes)?)
    }

    /// Whether `oci://...` is well formed, and of an allowed registry.
    pub fn check_allowed(&self, reference: &str) -> Result<(), FetchError> {
        reference::parse(reference, &self.settings.allowed_registries).map(drop)
    }

    /// Pulls `oci://...`. Each of its two requests gives up after a minute.
    pub async fn pull(&self, reference: &str, credentials: &Credentials) -> Result<Pulled, FetchError> {
        oci::Repository::open(&self.settings, reference, credentials)?.pull(self.addresses).await
    }

    /// Pushes to `oci://REGISTRY/NAME:TAG`, and returns the pinned reference.
    pub async fn push(
        &self,
        reference: &str,
        module: &Module,
        credentials: &Credentials,
    ) -> Result<String, FetchError> {
        oci::Repository::open(&self.settings, reference, credentials)?.push(module).await
    }
}

//! Why a policy could not be put in force, or the runtime could not start.

use std::io;
use std::path::{Path, PathBuf};

use outrider_control::memory::policy_share;
use outrider_inspect::EngineError;
use outrider_policy::{BundleError, FileErrors};

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("cannot read {}: {error}", path.display())]
    Read { path: PathBuf, error: io::Error },
    #[error(transparent)]
    Policy(#[from] FileErrors),
    #[error(transparent)]
    Bundle(#[from] BundleError),
    #[error("{policy}: guard {guard:?}: {problem}")]
    Module { policy: String, guard: String, problem: String },
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error(
        "the policies take about {} MiB, and a memory limit of {} MiB has room for {} MiB; use a larger size",
        footprint.div_ceil(1 << 20), limit >> 20, policy_share(*limit) >> 20
    )]
    TooLarge { footprint: usize, limit: usize },
    #[error("{0}")]
    Internal(String),
}

impl LoadError {
    pub(crate) fn reading(path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| Self::Read { path: path.to_owned(), error }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot use the state folder {}: {error}; choose another with --state-dir", path.display())]
    State { path: PathBuf, error: io::Error },
    #[error("{name} {problem}")]
    Setting { name: &'static str, problem: String },
    #[error(transparent)]
    Audit(#[from] outrider_audit::OpenError),
    #[error(transparent)]
    Load(#[from] LoadError),
}

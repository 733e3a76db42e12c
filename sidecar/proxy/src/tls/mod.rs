//! Both ends of TLS: the pod's own authority towards the agent, and verification towards upstreams.

mod authority;
mod trust;

use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

pub use authority::Authority;
use outrider_control::pod::path;
use rustls::crypto::CryptoProvider;
use tempfile::NamedTempFile;
pub use trust::Roots;

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot use {}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error("cannot use {}: {problem}", path.display())]
    Content { path: PathBuf, problem: String },
    #[error(transparent)]
    Pem(#[from] rustls::pki_types::pem::Error),
    #[error(transparent)]
    Certificate(#[from] rcgen::Error),
    #[error(transparent)]
    Rustls(#[from] rustls::Error),
}

fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> =
        LazyLock::new(|| Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    PROVIDER.clone()
}

/// Writes the files through which clients trust the authority.
pub fn publish(folder: &Path, authority: &Authority, roots: &Roots) -> Result<(), TlsError> {
    let files = [
        (path::CA_BUNDLE, roots.to_pem().into_bytes(), 0o644),
        (path::TRUSTSTORE, roots.to_java_truststore(), 0o644),
        (path::CA, trust::pem(authority.certificate()).into_bytes(), 0o644),
        (path::CHROMIUM_POLICY, roots.to_chromium_policy().into_bytes(), 0o644),
        (path::UPDATE_CA, include_bytes!("update-ca-certificates").into(), 0o755),
    ];
    for (name, content, mode) in files {
        let file = folder.join(path::file_name(name));
        // A running container may have this very file mounted.
        if !fs::read(&file).is_ok_and(|present| present == content) {
            write_atomically(&file, content.as_slice(), mode)?;
        }
    }
    Ok(())
}

/// Writes a file so that a reader sees the old content or the new, never a part.
pub fn write_atomically(path: &Path, mut content: impl Read, mode: u32) -> Result<(), TlsError> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut write = || -> io::Result<()> {
        fs::create_dir_all(folder)?;
        let mut file = NamedTempFile::new_in(folder)?;
        io::copy(&mut content, file.as_file_mut())?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.persist(path)?;
        Ok(())
    };
    write().map_err(|source| TlsError::File { path: path.to_owned(), source })
}

//! Small private files in the state folder, written so that a crash leaves the old content or the new.

use std::fs::OpenOptions;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use tempfile::NamedTempFile;

pub(crate) fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    file.write_all(content)?;
    file.persist(path)?;
    Ok(())
}

fn random_key() -> io::Result<[u8; 32]> {
    let mut key = [0; 32];
    aws_lc_rs::rand::fill(&mut key).map_err(|_| io::Error::other("no source of randomness"))?;
    Ok(key)
}

/// The key of the placeholders. It is kept because a conversation's history holds placeholders from before a restart.
pub(crate) struct PlaceholderKey {
    key: Mutex<[u8; 32]>,
    /// None for a command that judges once.
    path: Option<PathBuf>,
}

impl PlaceholderKey {
    pub fn random() -> io::Result<Self> {
        Ok(Self { key: random_key()?.into(), path: None })
    }

    /// Reads the state folder's key, or makes one.
    pub fn open(state_dir: &Path) -> io::Result<Self> {
        let path = state_dir.join("placeholder.key");
        let mut file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(&path)?;
        file.lock()?;
        let mut kept = Vec::new();
        file.read_to_end(&mut kept)?;
        let key = match kept.try_into() {
            Ok(key) => key,
            Err(_) => {
                let key = random_key()?;
                file.set_len(0)?;
                file.write_all(&key)?;
                key
            }
        };
        Ok(Self { key: Mutex::new(key), path: Some(path) })
    }

    pub fn get(&self) -> [u8; 32] {
        *self.key.lock()
    }

    /// Takes the key that the operator gives the pod's service account, for the engines that are built from now on.
    pub fn adopt(&self, hex: &str) -> io::Result<()> {
        let key = data_encoding::HEXLOWER.decode(hex.as_bytes()).ok().and_then(|key| <[u8; 32]>::try_from(key).ok());
        let key = key.ok_or_else(|| io::Error::other("it is not 64 hexadecimal digits"))?;
        let is_new = std::mem::replace(&mut *self.key.lock(), key) != key;
        self.path.as_deref().filter(|_| is_new).map_or(Ok(()), |path| replace(path, &key))
    }
}

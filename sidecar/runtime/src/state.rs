//! Small private files in the state folder, written so that a crash leaves the old content or the new.

use std::fs::{self, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

pub(crate) fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let fresh = path.with_added_extension("new");
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&fresh)?.write_all(content)?;
    fs::rename(fresh, path)
}

pub(crate) fn random_key() -> io::Result<[u8; 32]> {
    let mut key = [0; 32];
    aws_lc_rs::rand::fill(&mut key).map_err(|_| io::Error::other("no source of randomness"))?;
    Ok(key)
}

/// The key of the placeholders. It is kept because a conversation's history holds placeholders from before a restart.
pub(crate) fn placeholder_key(state_dir: &Path) -> io::Result<[u8; 32]> {
    let path = state_dir.join("placeholder.key");
    let mut file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)?;
    file.lock()?;
    let mut kept = Vec::new();
    file.read_to_end(&mut kept)?;
    if let Ok(key) = kept.try_into() {
        return Ok(key);
    }
    let key = random_key()?;
    file.set_len(0)?;
    file.write_all(&key)?;
    Ok(key)
}

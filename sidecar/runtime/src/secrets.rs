//! Reads Secrets from folders, as the kubelet mounts them: `NAME/KEY`.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use outrider_inspect::SecretValues;

use crate::LoadError;
use crate::stamp::{Stamp, stamp};

pub(crate) type Secrets = BTreeMap<String, BTreeMap<String, Vec<u8>>>;

#[derive(Clone, Debug, Default)]
pub(crate) struct SecretFolders {
    pub root: Option<PathBuf>,
    /// The Secrets that `fromPod` means. With no pod, it means all that are there.
    pub of_pod: Option<Vec<String>>,
}

impl SecretFolders {
    /// With no pod. A mistyped folder is an error, since it would leave every secret unguarded.
    pub fn local(root: Option<&Path>) -> Result<Self, LoadError> {
        root.map(|root| fs::read_dir(root).map_err(LoadError::reading(root))).transpose()?;
        Ok(Self { root: root.map(Path::to_owned), of_pod: None })
    }

    /// A Secret that is absent is left out, and the engine reports it if a policy needs it.
    pub fn read(&self) -> Result<SecretValues, LoadError> {
        let mut named = Secrets::new();
        for (name, folder) in self.root.as_deref().map(entries).transpose()?.unwrap_or_default() {
            if folder.is_dir() {
                named.insert(name, read_keys(&folder)?);
            }
        }
        let mut pod = named.clone();
        pod.retain(|name, _| self.of_pod.as_ref().is_none_or(|names| names.contains(name)));
        Ok(SecretValues { named, pod })
    }

    /// Differs whenever a value may have changed, at less cost than reading them all.
    pub fn stamp(&self) -> Vec<Option<Stamp>> {
        let folders = self.root.iter().flat_map(|root| entries(root).unwrap_or_default());
        let mut stamps = Vec::new();
        for (_, folder) in folders {
            // The kubelet changes a Secret by pointing this one link at a new folder.
            match stamp(&folder.join("..data")) {
                Some(data) => stamps.push(Some(data)),
                None => stamps.extend(entries(&folder).unwrap_or_default().values().map(|file| stamp(file))),
            }
            stamps.push(stamp(&folder));
        }
        stamps
    }
}

/// A container's variables keep the values that they started with, so those stay secret after a rotation.
pub(crate) fn keep_first_values(first: &Secrets, now: &mut Secrets) {
    for (name, keys) in first {
        let current = now.entry(name.clone()).or_default();
        for (key, value) in keys {
            if current.get(key) != Some(value) {
                current.insert(format!("{key} (before rotation)"), value.clone());
            }
        }
    }
}

fn read_keys(folder: &Path) -> Result<BTreeMap<String, Vec<u8>>, LoadError> {
    let files = entries(folder)?.into_iter().filter(|(_, file)| file.is_file());
    files.map(|(key, file)| Ok((key, fs::read(&file).map_err(LoadError::reading(&file))?))).collect()
}

/// In order of name, less the kubelet's own `..data` and its kin.
fn entries(folder: &Path) -> Result<BTreeMap<String, PathBuf>, LoadError> {
    let listed = fs::read_dir(folder).and_then(|entries| entries.collect::<io::Result<Vec<_>>>());
    let listed = match listed {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        other => other.map_err(LoadError::reading(folder))?,
    };
    let named = listed.iter().map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()));
    Ok(named.filter(|(name, _)| !name.starts_with("..")).collect())
}

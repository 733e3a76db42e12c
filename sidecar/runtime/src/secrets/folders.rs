//! Reads Secrets from folders, as the kubelet mounts them: `NAME/KEY`. A lone file, as Docker mounts them, is a Secret
//! with the one key `value`.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use outrider_inspect::SecretValues;

use crate::LoadError;
use crate::stamp::{Stamp, stamp};

/// The kubelet changes a Secret by pointing this one link at a new folder.
const KUBELET_DATA: &str = "..data";

pub(super) type Secrets = BTreeMap<String, BTreeMap<String, Vec<u8>>>;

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
            } else if folder.is_file() {
                named.insert(name, [("value".into(), fs::read(&folder).map_err(LoadError::reading(&folder))?)].into());
            }
        }
        let mut pod = named.clone();
        pod.retain(|name, _| self.is_of_pod(name));
        Ok(SecretValues { named, pod, former: Vec::new() })
    }

    pub fn is_of_pod(&self, secret: &str) -> bool {
        self.of_pod.as_ref().is_none_or(|names| names.iter().any(|name| name == secret))
    }

    /// The folders in which a change can happen, and the links that lead to files elsewhere.
    pub fn places(&self) -> Vec<PathBuf> {
        let mut places = Vec::from_iter(self.root.clone());
        for folder in self.root.iter().flat_map(|root| entries(root).unwrap_or_default().into_values()) {
            places.push(folder.clone());
            if !folder.join(KUBELET_DATA).exists() {
                places.extend(entries(&folder).unwrap_or_default().into_values().filter(|file| file.is_symlink()));
            }
        }
        places
    }

    /// Differs whenever a value may have changed, at less cost than reading them all.
    pub fn stamp(&self) -> Vec<Option<Stamp>> {
        let folders = self.root.iter().flat_map(|root| entries(root).unwrap_or_default());
        let mut stamps = Vec::new();
        for (_, folder) in folders {
            match stamp(&folder.join(KUBELET_DATA)) {
                Some(data) => stamps.push(Some(data)),
                None => stamps.extend(entries(&folder).unwrap_or_default().values().map(|file| stamp(file))),
            }
            stamps.push(stamp(&folder));
        }
        stamps
    }
}

fn read_keys(folder: &Path) -> Result<BTreeMap<String, Vec<u8>>, LoadError> {
    // A new key is there before it has a link of its own.
    let data = folder.join(KUBELET_DATA);
    let files = entries(if data.is_dir() { &data } else { folder })?;
    let mut keys = BTreeMap::new();
    for (key, file) in files.into_iter().filter(|(_, file)| file.is_file()) {
        match fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            value => drop(keys.insert(key, value.map_err(LoadError::reading(&file))?)),
        }
    }
    Ok(keys)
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

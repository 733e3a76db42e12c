//! The values that Secrets had earlier. An agent's variables, files and conversations still hold them, and a rotation
//! often leaves the old value valid for a while.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use outrider_inspect::FormerValue;
use serde::{Deserialize, Serialize};

use super::folders::Secrets;

/// Of all keys together, besides the first value of each. A value costs some 5 KiB and 25 times its size to match.
const MAX_VALUES: usize = 1000;
const MAX_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(crate) struct History {
    /// By Secret, then key.
    keys: BTreeMap<String, BTreeMap<String, Values>>,
    file: Option<PathBuf>,
}

#[derive(Default, Serialize, Deserialize)]
struct Values {
    /// Never forgotten, since a container's variables keep the values that they started with.
    first: Vec<u8>,
    /// Those since, each once, the oldest first.
    between: Vec<Vec<u8>>,
    /// None once the key is gone.
    current: Option<Vec<u8>>,
}

impl History {
    /// A history that outlasts the process, if `folder` exists. It holds Secrets, so the folder must be in memory.
    pub fn kept_in(folder: &Path) -> Self {
        let file = folder.is_dir().then(|| folder.join("values.json"));
        let kept = file.as_ref().and_then(|file| serde_json::from_slice(&std::fs::read(file).ok()?).ok());
        Self { keys: kept.unwrap_or_default(), file }
    }

    pub fn record(&mut self, now: &Secrets) {
        for (secret, keys) in now {
            let known = self.keys.entry(secret.clone()).or_default();
            // A file is empty for a moment while it is overwritten.
            for (key, value) in keys.iter().filter(|(_, value)| !value.is_empty()) {
                known.entry(key.clone()).or_insert_with(|| Values { first: value.clone(), ..Values::default() });
            }
        }
        let mut changed = false;
        for (secret, keys) in &mut self.keys {
            for (key, values) in keys {
                let value = now.get(secret).and_then(|keys| keys.get(key)).filter(|value| !value.is_empty());
                changed |= values.set(value);
            }
        }
        if changed {
            self.trim();
            self.save();
        }
    }

    pub fn former(&self, is_of_pod: impl Fn(&str) -> bool) -> Vec<FormerValue> {
        let mut former = Vec::new();
        for (secret, keys) in &self.keys {
            let is_of_pod = is_of_pod(secret);
            for (key, Values { first, between, current }) in keys {
                let values = between.iter().chain([first]).filter(|value| Some(*value) != current.as_ref());
                let named = |value| FormerValue { secret: secret.clone(), key: key.clone(), value, is_of_pod };
                former.extend(values.cloned().map(named));
            }
        }
        former
    }

    /// The key that takes the most room gives up its oldest value, so one that rotates often costs no other its history.
    fn trim(&mut self) {
        let mut lists: Vec<_> = self.keys.values_mut().flat_map(BTreeMap::values_mut).map(|v| &mut v.between).collect();
        let bytes = |list: &[Vec<u8>]| list.iter().map(Vec::len).sum::<usize>();
        loop {
            let fullest = if lists.iter().map(|list| list.len()).sum::<usize>() > MAX_VALUES {
                lists.iter_mut().max_by_key(|list| list.len())
            } else if lists.iter().map(|list| bytes(list)).sum::<usize>() > MAX_BYTES {
                lists.iter_mut().max_by_key(|list| bytes(list))
            } else {
                None
            };
            let Some(fullest) = fullest else { return };
            fullest.remove(0);
        }
    }

    fn save(&self) {
        let Some(file) = &self.file else { return };
        let json = serde_json::to_vec(&self.keys).map_err(std::io::Error::from);
        if let Err(error) = json.and_then(|json| crate::state::replace(file, &json)) {
            tracing::warn!(%error, "cannot keep the Secrets' earlier values for a restart");
        }
    }
}

impl Values {
    /// Says whether the value is another than before.
    fn set(&mut self, value: Option<&Vec<u8>>) -> bool {
        if self.current.as_ref() == value {
            return false;
        }
        let before = std::mem::replace(&mut self.current, value.cloned());
        self.between.retain(|old| Some(old) != value);
        self.between.extend(before.filter(|before| *before != self.first));
        true
    }
}

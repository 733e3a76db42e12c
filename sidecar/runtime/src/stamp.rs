//! Notices changed files by polling, which works alike for editors' renames, the kubelet's links and bind mounts.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// A file's inode, size and time of last change.
pub(crate) type Stamp = (u64, u64, i64, i64);

pub(crate) fn stamp(path: &Path) -> Option<Stamp> {
    std::fs::metadata(path).ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

/// Reports a change only once two polls agree on it. The first half of a policy is often a valid, looser policy.
pub(crate) struct Settled {
    reported: Vec<Option<Stamp>>,
    seen: Vec<Option<Stamp>>,
}

impl Settled {
    pub fn new(stamps: Vec<Option<Stamp>>) -> Self {
        Self { reported: stamps.clone(), seen: stamps }
    }

    /// Whether nothing has changed since the last report.
    pub fn is_settled(&self) -> bool {
        self.seen == self.reported
    }

    pub fn changed(&mut self, stamps: Vec<Option<Stamp>>) -> bool {
        let changed = stamps == self.seen && stamps != self.reported;
        if changed {
            self.reported.clone_from(&stamps);
        }
        self.seen = stamps;
        changed
    }
}

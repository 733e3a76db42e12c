//! A second log beside the first, with a copy of each record that an auditor will ask for. It has a chain, checkpoints
//! and a rotation of its own, so no amount of routine traffic pushes a finding off the disk.

use std::io;
use std::path::{Path, PathBuf};

use crate::chain::Head;
use crate::queue::{BACKLOG_LIMIT, recycle};
use crate::store::{OpenError, Rotation, Store};

/// Where the findings of the log at `path` are kept.
pub fn findings_of(path: &Path) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push("-findings.jsonl");
    path.with_file_name(name)
}

pub(crate) struct Findings {
    store: Store,
    head: Head,
    /// Chained, and not yet in the file.
    unwritten: Vec<u8>,
    /// The record that the last checkpoint covers.
    signed: u64,
}

impl Findings {
    pub fn open(log: &Path, rotation: Rotation) -> Result<Self, OpenError> {
        let store = Store::open(&findings_of(log), Rotation { keep: 1, ..rotation })?;
        let head = store.head;
        let mut findings = Self { store, head, unwritten: Vec::new(), signed: head.seq };
        findings.checkpoint(head);
        Ok(findings)
    }

    /// Takes a copy of `object`, the serialised record `seq` of `chain`.
    pub fn add(&mut self, chain: &str, seq: u64, object: &[u8]) {
        if self.unwritten.len() < 2 * BACKLOG_LIMIT {
            let copy = [format!(r#"{{"copyOf":"{chain}:{seq}","#).as_bytes(), &object[1..]].concat();
            self.head.append(&self.store.signer.chain, &copy, &mut self.unwritten);
        }
    }

    pub fn write(&mut self) -> io::Result<()> {
        if !self.unwritten.is_empty() {
            self.store.append(&self.unwritten, self.head)?;
            recycle(&mut self.unwritten);
        }
        Ok(())
    }

    /// The work of syncing, if there are records that no checkpoint covers.
    pub fn syncer(&mut self) -> Option<impl FnOnce() -> Head + use<>> {
        (self.store.head.seq != self.signed).then(|| self.store.syncer())
    }

    pub fn checkpoint(&mut self, synced: Head) {
        self.store.synced = synced;
        match self.store.keep(&self.store.sign()) {
            Ok(()) => self.signed = synced.seq,
            Err(error) => tracing::warn!(%error, "cannot write a checkpoint of the findings log"),
        }
    }
}

//! What conversations leave behind between requests. Each part is bounded, and forgets what was used longest ago.

use std::sync::Arc;

use super::{Conversation, Entry, Vault};
use crate::state::recent::Recent;

const MAX_TURNS: usize = 16_384;
const MAX_FINDINGS: usize = 16_384;
const MAX_HOSTS: usize = 4096;
const MAX_LABELS: usize = 256;

/// A turn that a provider keeps. Turns that add no value share one vault.
#[derive(Clone, Copy)]
pub struct Turn {
    pub conversation: Option<u64>,
    pub has_stand_ins: bool,
    pub version: u64,
}

pub struct Store {
    turns: Recent<u64, Turn>,
    vaults: Recent<u64, Arc<Vault>>,
    /// What servers that are no model were sent placeholders for, by host and id.
    sent: Recent<(u64, u64), Arc<Entry>>,
    hosts: Recent<u64, ()>,
    /// The labels that we have written into what tools returned. They come back in prompts and in calls.
    labels: Vec<Box<str>>,
    findings: Recent<u64, ()>,
}

impl Default for Store {
    fn default() -> Self {
        Self {
            turns: Recent::new(MAX_TURNS),
            vaults: Recent::new(0),
            sent: Recent::new(0),
            hosts: Recent::new(MAX_HOSTS),
            labels: Vec::new(),
            findings: Recent::new(MAX_FINDINGS),
        }
    }
}

impl Store {
    pub fn set_budget(&mut self, bytes: usize) {
        (self.vaults.budget, self.sent.budget) = (bytes / 2, bytes / 2);
    }

    /// A vault too large for the store is left out; its placeholders are then recorded, or refused, as unknown.
    pub fn add_turn(&mut self, key: u64, conversation: Conversation) {
        let Conversation { id, has_stand_ins, vault, version, .. } = conversation;
        self.turns.insert(key, Turn { conversation: id, has_stand_ins, version }, 1);
        if let Some(vault) = vault.filter(|vault| vault.bytes() <= self.vaults.budget / 2) {
            let weight = vault.bytes();
            self.vaults.insert(version, vault, weight);
        }
    }

    pub fn turn(&mut self, key: u64) -> Option<(Turn, Option<Arc<Vault>>)> {
        let turn = *self.turns.get(&key)?;
        Some((turn, self.vaults.get(&turn.version).cloned()))
    }

    pub fn add_sent(&mut self, host: u64, vault: &Vault) {
        let most = self.sent.budget / 2;
        for (id, entry) in vault.entries().filter(|(_, entry)| entry.weight() <= most) {
            self.sent.insert((host, id), entry.clone(), entry.weight());
            self.hosts.insert(host, (), 1);
        }
    }

    /// Whether this host has been sent any placeholder.
    pub fn serves(&mut self, host: impl FnOnce() -> u64) -> bool {
        !self.hosts.is_empty() && self.hosts.get(&host()).is_some()
    }

    pub fn sent_to(&mut self, host: u64, id: u64) -> Option<Arc<Entry>> {
        self.sent.get(&(host, id)).cloned()
    }

    pub fn add_labels_in_results(&mut self, labels: &[Box<str>]) {
        for label in labels {
            if !self.labels.contains(label) && self.labels.len() < MAX_LABELS {
                self.labels.push(label.clone());
            }
        }
    }

    pub fn labels_in_results(&self) -> &[Box<str>] {
        &self.labels
    }

    /// Whether this key has been given before.
    pub fn repeats(&mut self, key: u64) -> bool {
        let known = self.findings.get(&key).is_some();
        if !known {
            self.findings.insert(key, (), 1);
        }
        known
    }
}

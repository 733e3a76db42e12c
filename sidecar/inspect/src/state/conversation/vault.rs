//! What placeholders stand for, and how each value was written where it was found.

use std::sync::Arc;

use foldhash::HashMap;
use outrider_policy::{Origin, Plan, PlannedGuard};
use smallvec::SmallVec;

use super::surroundings::{Position, Quotes};

/// What an entry costs beside its value.
const OVERHEAD: usize = 200;
const MAX_URL_HOSTS: usize = 8;

/// A guard that replaced a value. It goes by its policy and name, which stay the same when the plan changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    policy: Arc<str>,
    guard: Arc<str>,
    /// It took the value for a secret or a credential.
    pub is_secret: bool,
}

impl Claim {
    pub fn new(origin: &Origin, is_secret: bool) -> Self {
        Self { policy: origin.policy.clone(), guard: origin.rule.clone(), is_secret }
    }

    /// The guard with its place in the plan, unless it has been removed.
    pub fn guard<'p>(&self, plan: &'p Plan) -> Option<(usize, &'p PlannedGuard)> {
        let is_it = |guard: &PlannedGuard| guard.origin.policy == self.policy && guard.origin.rule == self.guard;
        plan.guards.iter().enumerate().find(|(_, guard)| is_it(guard))
    }

    fn is_default(&self) -> bool {
        *self.policy == *Origin::DEFAULT_POLICY
    }
}

/// One place from which a value was taken.
pub struct Sighting<'a> {
    pub value: &'a [u8],
    /// As it was written, if it stood in a string of JSON that the model reads as text.
    pub escaped: Option<&'a [u8]>,
    pub position: &'a Position,
    pub is_number: bool,
    /// The model wrote this part of the conversation, so a URL in it says nothing of where the value belongs.
    pub by_model: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Entry {
    /// The word in its placeholder.
    pub kind: &'static str,
    pub value: Box<[u8]>,
    /// How it was written between double quotes, where that took a backslash.
    pub escaped: Option<Box<[u8]>>,
    /// The quotes that it has stood between as it is.
    pub quotes: Quotes,
    /// The hosts of the URLs that it came from.
    pub url_hosts: SmallVec<[Box<[u8]>; 1]>,
    pub seen_in_url: bool,
    pub seen_outside_url: bool,
    pub seen_in_element: bool,
    /// It was a number in JSON, so its placeholder was given quotes.
    pub was_number: bool,
    /// A detector finds it wherever it stands, with no name beside it.
    pub is_distinctive: bool,
    claims: SmallVec<[Claim; 1]>,
}

impl Entry {
    pub fn new(kind: &'static str, value: &[u8], is_distinctive: bool) -> Self {
        Self { kind, value: value.into(), is_distinctive, ..Self::default() }
    }

    pub fn weight(&self) -> usize {
        OVERHEAD + self.value.len()
    }

    pub fn add(&mut self, sighting: &Sighting<'_>, claims: impl Iterator<Item = Claim>) {
        let Sighting { value, escaped, position, is_number, by_model } = sighting;
        let quoted = position.quotes.contains(b'"').then_some(*value);
        if let Some(escaped) = escaped.or(quoted).filter(|text| text.contains(&b'\\')) {
            self.escaped.get_or_insert_with(|| escaped.into());
        }
        self.quotes = self.quotes.with(position.quotes);
        self.was_number |= is_number;
        self.seen_in_element |= position.in_element;
        self.seen_in_url |= position.url.is_some();
        self.seen_outside_url |= position.url.is_none();
        if let Some(url) = position.url.as_ref().filter(|_| !by_model)
            && !self.came_from(&url.host)
            && self.url_hosts.len() < MAX_URL_HOSTS
        {
            self.url_hosts.push(url.host[..].into());
        }
        for claim in claims {
            if !self.claims.contains(&claim) {
                self.claims.push(claim);
            }
        }
    }

    pub fn came_from(&self, host: &[u8]) -> bool {
        self.url_hosts.iter().any(|known| **known == *host)
    }

    /// The guards that say where it may be restored. A default guard gives way to a policy's guard of secrets.
    pub fn claims(&self) -> impl Iterator<Item = &Claim> {
        let is_displaced = self.claims.iter().any(|claim| claim.is_secret && !claim.is_default());
        self.claims.iter().filter(move |claim| !(is_displaced && claim.is_default()))
    }

    pub fn is_secret(&self) -> bool {
        self.claims.iter().any(|claim| claim.is_secret)
    }
}

/// The values of one conversation, by the ids of their placeholders.
#[derive(Clone, Debug, Default)]
pub struct Vault {
    entries: HashMap<u64, Arc<Entry>>,
    /// The labels that stand for values in it.
    pub labels: Vec<Box<str>>,
    bytes: usize,
}

impl Vault {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.labels.is_empty()
    }

    pub fn get(&self, id: u64) -> Option<&Arc<Entry>> {
        self.entries.get(&id)
    }

    pub fn entry(&mut self, id: u64, new: impl FnOnce() -> Entry) -> &mut Entry {
        Arc::make_mut(self.entries.entry(id).or_insert_with(|| {
            let entry = new();
            self.bytes += entry.weight();
            Arc::new(entry)
        }))
    }

    pub fn add_label(&mut self, label: &str) {
        if !self.labels.iter().any(|known| **known == *label) {
            self.bytes += OVERHEAD;
            self.labels.push(label.into());
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = (u64, &Arc<Entry>)> {
        self.entries.iter().map(|(id, entry)| (*id, entry))
    }

    /// Adds what `newer` has, in place of what this has for the same values.
    pub fn merge(&mut self, newer: &Self) {
        for (id, entry) in newer.entries() {
            if self.entries.insert(id, entry.clone()).is_none() {
                self.bytes += entry.weight();
            }
        }
        newer.labels.iter().for_each(|label| self.add_label(label));
    }
}

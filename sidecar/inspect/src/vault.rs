//! Placeholders, and the bounded store of what they stand for.

use std::{ops::Range, sync::Arc, sync::LazyLock};

use hmac::{Hmac, KeyInit, Mac};
use memchr::memmem::Finder;
use sha2::Sha256;
use smallvec::SmallVec;

use crate::{edit::Replacement, recent::Recent};

const PREFIX: &[u8] = b"OTR_";
/// The keyed part: 56 bits as the letters `a` to `p`, which no detector takes for a number.
const LETTERS: usize = 14;
const MAX_KIND: usize = 16;
/// What an entry costs beside its value.
const OVERHEAD: usize = 160;
const MAX_HOSTS: usize = 32;

static FINDER: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(PREFIX));

/// Makes placeholders such as `OTR_EMAIL_kfbocmdahplieg`: plain words, which need no escaping in JSON, a URL or a shell.
#[derive(Clone)]
pub struct Placeholders(Hmac<Sha256>);

impl Placeholders {
    pub fn new(key: &[u8; 32]) -> Self {
        let mut block = [0; 64];
        block[..32].copy_from_slice(key);
        Self(Hmac::new(&block.into()))
    }

    /// `kind` is a few capital letters.
    pub fn make(&self, kind: &str, value: &[u8]) -> (u64, Replacement) {
        let tag = self.0.clone().chain_update(value).finalize().into_bytes();
        let id = tag[..LETTERS / 2].iter().fold(0, |id, &byte| id << 8 | u64::from(byte));
        let mut text = Replacement::from_slice(PREFIX);
        text.extend_from_slice(kind.as_bytes());
        text.push(b'_');
        text.extend((0..LETTERS).rev().map(|at| b'a' + (id >> (4 * at) & 15) as u8));
        (id, text)
    }
}

enum Reading {
    Whole { id: u64, length: usize },
    Unfinished,
    No,
}

fn read(text: &[u8]) -> Reading {
    let Some(rest) = text.strip_prefix(PREFIX) else {
        return if PREFIX.starts_with(text) { Reading::Unfinished } else { Reading::No };
    };
    let kind = rest.iter().take(MAX_KIND).take_while(|byte| byte.is_ascii_uppercase()).count();
    let letters = match &rest[kind..] {
        [] => return Reading::Unfinished,
        [b'_', letters @ ..] => &letters[..letters.len().min(LETTERS)],
        _ => return Reading::No,
    };
    if !letters.iter().all(|byte| matches!(byte, b'a'..=b'p')) {
        Reading::No
    } else if letters.len() < LETTERS {
        Reading::Unfinished
    } else {
        let id = letters.iter().fold(0, |id, letter| id << 4 | u64::from(letter - b'a'));
        Reading::Whole { id, length: PREFIX.len() + kind + 1 + LETTERS }
    }
}

/// The placeholders in a text, each with its id.
pub fn find_placeholders(text: &[u8]) -> impl Iterator<Item = (Range<usize>, u64)> {
    let mut from = if text.len() > PREFIX.len() + LETTERS { 0 } else { text.len() };
    std::iter::from_fn(move || {
        while from < text.len() {
            let start = from + FINDER.find(&text[from..])?;
            from = start + PREFIX.len();
            if let Reading::Whole { id, length } = read(&text[start..]) {
                from = start + length;
                return Some((start..from, id));
            }
        }
        None
    })
}

/// Where a placeholder that has yet to end may begin; the text's length if none does.
pub fn hold_back(text: &[u8]) -> usize {
    let earliest = text.len().saturating_sub(PREFIX.len() + MAX_KIND + 1 + LETTERS);
    let begins = |&at: &usize| text[at] == PREFIX[0] && matches!(read(&text[at..]), Reading::Unfinished);
    (earliest..text.len()).find(begins).unwrap_or(text.len())
}

/// A guard by its policy and name, which stay the same when the plan changes.
pub type GuardName = (Arc<str>, Arc<str>);

pub struct Entry {
    pub value: Box<[u8]>,
    /// The guards that took it for a secret or a credential. None for personal data.
    pub secret_of: SmallVec<[GuardName; 1]>,
    hosts: SmallVec<[u64; 2]>,
}

/// Values by placeholder, each with the hosts that were sent that placeholder in its place.
pub struct Vault {
    entries: Recent<u64, Entry>,
    hosts: Recent<u64, ()>,
}

impl Default for Vault {
    fn default() -> Self {
        Self { entries: Recent::new(0), hosts: Recent::new(4096) }
    }
}

impl Vault {
    pub fn set_budget(&mut self, bytes: usize) {
        self.entries.budget = bytes;
    }

    /// A value too large for the store is left out; its placeholder is then never restored.
    pub fn keep(&mut self, id: u64, value: &[u8], secret_of: Option<GuardName>, host: u64) {
        let weight = value.len() + OVERHEAD;
        if self.entries.get(&id).is_none() && weight <= self.entries.budget / 2 {
            let entry = Entry { value: value.into(), secret_of: SmallVec::new(), hosts: SmallVec::new() };
            self.entries.insert(id, entry, weight);
        }
        let Some(entry) = self.entries.get(&id) else { return };
        entry.secret_of.extend(secret_of.filter(|guard| !entry.secret_of.contains(guard)));
        if !entry.hosts.contains(&host) {
            if entry.hosts.len() == MAX_HOSTS {
                entry.hosts.remove(0);
            }
            entry.hosts.push(host);
        }
        if self.hosts.get(&host).is_none() {
            self.hosts.insert(host, (), 1);
        }
    }

    /// Whether this host has been sent any placeholder.
    pub fn serves(&mut self, host: u64) -> bool {
        self.hosts.get(&host).is_some()
    }

    pub fn get(&mut self, id: u64, host: u64) -> Option<&Entry> {
        self.entries.get(&id).map(|entry| &*entry).filter(|entry| entry.hosts.contains(&host))
    }
}

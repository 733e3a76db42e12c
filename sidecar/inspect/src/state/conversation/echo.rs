//! Values that only their label gives away, found again where they stand without it.
//!
//! `"name": "Ada Lovelace"` is a finding and `Dear Ada Lovelace` is none, yet the second is in the history as soon as the
//! model has used the placeholder. So a prompt is also searched for what was found elsewhere in it, and for what we have
//! lately restored, since an agent may drop the tool's result and keep the answer.

use std::hash::{Hash, Hasher};
use std::{ops::Range, sync::Arc};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use foldhash::HashSet;

use super::{Claim, Entry};
use crate::scope::Scope;

/// The most bytes of values in one search. Its automaton takes some thirty times as much.
const MAX_BYTES: usize = 64 * 1024;

/// One value, and what took its place.
#[derive(Clone, Debug)]
pub struct Echo {
    pub value: Box<[u8]>,
    pub claim: Claim,
    /// The word in its placeholder, and what Mask writes.
    pub kind: &'static str,
    pub label: Option<Box<str>>,
}

impl Echo {
    /// None if this spelling of the entry's value need not be looked for.
    pub(super) fn of(entry: &Entry, spelling: &[u8]) -> Option<Self> {
        let claim = entry.claims().find(|claim| claim.is_secret == entry.is_secret())?;
        (!entry.is_distinctive && Self::is_worth_seeking(spelling, claim.is_secret)).then(|| Self {
            value: spelling.into(),
            claim: claim.clone(),
            kind: entry.kind,
            label: None,
        })
    }

    /// Whether it may be an everyday word too, as the names Mark and May are.
    pub fn is_one_word(&self) -> bool {
        !self.claim.is_secret && self.value.iter().all(u8::is_ascii_alphabetic)
    }

    /// A short or common word would be replaced all over the prompt, where it gives nothing away.
    pub fn is_worth_seeking(value: &[u8], is_secret: bool) -> bool {
        let is_word = value.iter().skip(1).all(u8::is_ascii_lowercase);
        let fewest = match (is_secret, is_word) {
            (true, true) => 12,
            (true, false) => 6,
            (false, _) => 3,
        };
        (fewest..=MAX_BYTES / 8).contains(&value.len())
    }
}

/// A search for some values.
pub struct Echoes {
    echoes: Vec<Echo>,
    matcher: AhoCorasick,
}

/// Equal searches find the same.
impl Hash for Echoes {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_usize(self.echoes.len());
        self.echoes.iter().for_each(|echo| (&echo.value, echo.claim.is_secret).hash(hasher));
    }
}

impl Echoes {
    /// Takes the first values, as many as fit. None if there are none.
    pub fn new(candidates: impl Iterator<Item = Echo>) -> Option<Self> {
        let (mut seen, mut bytes) = (HashSet::default(), 0);
        let distinct = candidates.filter(|echo| seen.insert(echo.value.clone()));
        let fitting = distinct.take_while(|echo| {
            bytes += echo.value.len();
            bytes <= MAX_BYTES
        });
        let echoes: Vec<_> = fitting.collect();
        if echoes.is_empty() {
            return None;
        }
        let mut builder = AhoCorasick::builder();
        builder.match_kind(MatchKind::LeftmostLongest).kind(Some(AhoCorasickKind::ContiguousNFA));
        let matcher = builder.build(echoes.iter().map(|echo| &echo.value)).ok()?;
        Some(Self { echoes, matcher })
    }

    /// Personal data counts only as whole words: `Ann` is not in `Announce`.
    pub fn find<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = (Range<usize>, &'a Echo)> {
        let found = self.matcher.find_iter(text).map(|found| (found.range(), &self.echoes[found.pattern()]));
        found.filter(|(span, echo)| {
            let joins = |byte: Option<&u8>| byte.is_some_and(|byte| byte.is_ascii_alphanumeric() || *byte == b'_');
            let before = &text[..span.start];
            let after_escape = matches!(before, [.., b'\\', b'n' | b't' | b'r']);
            echo.claim.is_secret || !((joins(before.last()) && !after_escape) || joins(text.get(span.end)))
        })
    }
}

/// The values that were last restored into replies, in any conversation.
#[derive(Default)]
pub struct RestoredValues {
    /// The newest is last.
    echoes: Vec<Echo>,
    bytes: usize,
    search: Option<Arc<Echoes>>,
}

impl RestoredValues {
    fn add(&mut self, echo: Echo) {
        if let Some(at) = self.echoes.iter().rposition(|known| known.value == echo.value) {
            return self.echoes[at..].rotate_left(1);
        }
        self.bytes += echo.value.len();
        self.echoes.push(echo);
        while self.bytes > MAX_BYTES / 2 {
            self.bytes -= self.echoes.remove(0).value.len();
        }
        self.search = None;
    }

    pub fn search(&mut self) -> Option<Arc<Echoes>> {
        if self.search.is_none() && !self.echoes.is_empty() {
            self.search = Echoes::new(self.echoes.iter().cloned()).map(Arc::new);
        }
        self.search.clone()
    }
}

impl Scope {
    /// The agent now has this spelling of the entry's value, and may send it back with nothing that gives it away.
    pub(super) fn note_restored(&self, entry: &Entry, spelling: &[u8]) {
        if let Some(echo) = Echo::of(entry, spelling) {
            self.engine.memory.restored.lock().add(echo);
        }
    }
}

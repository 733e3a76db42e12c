//! Runs the detectors on one text, or recalls what they found in it. That depends on the query alone, and on no
//! host, guard or conversation, so all that is made of a finding is still worked out each time.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::fast::RandomState;
use outrider_native::known::{Decoding, KnownMatch};
use outrider_native::{Context, Finding, Scratch, Source, Wanted};
use parking_lot::Mutex;

use super::tag::Tag;
use crate::Engine;
use crate::state::recent::Recent;

/// A long bearer token is shorter than this.
const MAX_FIELD: usize = 2048;
const FIELDS_BYTES: usize = 64 * 1024;
/// A shorter text is scanned in about the time that it takes to tag it.
const MIN_TEXT: usize = 512;
const TEXTS_BYTES: usize = 512 * 1024;
/// What an entry takes in its map.
const ENTRY_BYTES: usize = 128;

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

/// Where a text is likely to come again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recurs {
    Never,
    /// In each request's or reply's head.
    InHeads,
    /// In the history of each later turn.
    InPrompts,
}

/// All that a scan depends on, beside the text and its key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Search {
    pub wanted: Wanted,
    pub source: Source,
    /// None if known secrets are not looked for.
    pub known: Option<Decoding>,
    pub is_file: bool,
}

#[derive(Clone, Copy, Hash)]
pub struct Query<'a> {
    pub text: &'a [u8],
    pub key: &'a [u8],
    pub search: Search,
}

#[derive(Clone, Copy)]
pub struct Detected<'a> {
    pub known: &'a [KnownMatch],
    pub findings: &'a [Finding],
    /// False if the scan was given up, for finding too much.
    pub is_complete: bool,
}

/// None if nothing was found.
type Kept = Option<Arc<(Vec<KnownMatch>, Vec<Finding>)>>;

/// A field is short enough to keep and compare whole.
struct Field {
    key_and_text: Vec<u8>,
    key_length: usize,
    search: Search,
    kept: Kept,
}

/// It belongs to one engine, so a change of policy or secrets forgets everything.
pub struct DetectionCache {
    hasher: RandomState,
    fields: Mutex<Recent<u64, Field>>,
    texts: Mutex<Recent<Tag, Kept>>,
    scanned_bytes: AtomicU64,
}

impl Default for DetectionCache {
    fn default() -> Self {
        let (fields, texts) = (Recent::new(FIELDS_BYTES).into(), Recent::new(TEXTS_BYTES).into());
        Self { hasher: RandomState::default(), fields, texts, scanned_bytes: 0.into() }
    }
}

#[derive(Clone, Copy)]
enum Slot {
    Field(u64),
    Text(Tag),
}

impl DetectionCache {
    fn get(&self, slot: Slot, query: Query<'_>) -> Option<Kept> {
        match slot {
            Slot::Text(tag) => self.texts.lock().get(&tag).cloned(),
            Slot::Field(hash) => {
                let mut fields = self.fields.lock();
                let field = fields.get(&hash).filter(|field| field.search == query.search)?;
                (field.key_and_text.split_at(field.key_length) == (query.key, query.text)).then(|| field.kept.clone())
            }
        }
    }

    fn insert(
        &self,
        slot: Slot,
        Query { text, key, search }: Query<'_>,
        Detected { known, findings, .. }: Detected<'_>,
    ) {
        let found = size_of_val(known) + size_of_val(findings);
        let kept = || (found > 0).then(|| Arc::new((known.into(), findings.into())));
        match slot {
            Slot::Text(tag) if found <= TEXTS_BYTES / 8 => self.texts.lock().insert(tag, kept(), ENTRY_BYTES + found),
            Slot::Field(hash) if found <= FIELDS_BYTES / 8 => {
                let field = Field { key_and_text: [key, text].concat(), key_length: key.len(), search, kept: kept() };
                self.fields.lock().insert(hash, field, ENTRY_BYTES + key.len() + text.len() + found);
            }
            Slot::Text(_) | Slot::Field(_) => {}
        }
    }
}

impl Engine {
    /// Hands `take` what is in the text, which is given up once it has had more than `most` findings. `take` must not
    /// scan.
    pub(super) fn detect<T>(
        &self,
        query: Query<'_>,
        recurs: Recurs,
        most: usize,
        take: impl FnOnce(Detected<'_>) -> T,
    ) -> T {
        let (Query { text, key, search }, cache) = (query, &self.detections);
        let slot = match recurs {
            Recurs::InHeads if key.len() + text.len() <= MAX_FIELD => Some(Slot::Field(cache.hasher.hash_one(query))),
            Recurs::InPrompts if text.len() >= MIN_TEXT => {
                self.tagger.tag(text, self.memory.key((key, search))).map(Slot::Text)
            }
            _ => None,
        };
        if let Some(kept) = slot.and_then(|slot| cache.get(slot, query)) {
            let (known, findings) = kept.as_deref().map_or((&[][..], &[][..]), |(known, findings)| (known, findings));
            return take(Detected { known, findings, is_complete: true });
        }
        cache.scanned_bytes.fetch_add(text.len() as u64, Relaxed);
        let mut known = Vec::new();
        let has_all_known =
            search.known.is_none_or(|decoding| self.secrets.matcher.find_at_most(text, decoding, &mut known, most));
        SCRATCH.with_borrow_mut(|scratch| {
            let context = Context { key, source: search.source };
            let (findings, reached_end) = match search.is_file {
                true => self.detectors.scan_file(text, search.wanted, context, scratch, most),
                false => self.detectors.scan_at_most(text, search.wanted, context, scratch, most),
            };
            let detected = Detected { known: &known, findings, is_complete: has_all_known && reached_end };
            if let Some(slot) = slot.filter(|_| detected.is_complete) {
                cache.insert(slot, query, detected);
            }
            take(detected)
        })
    }

    /// How many bytes the detectors have read, for tests of the caches.
    #[doc(hidden)]
    pub fn scanned_bytes(&self) -> u64 {
        self.detections.scanned_bytes.load(Relaxed)
    }
}

//! Reads a pack as it arrives, in bounded memory, into the content of each object.
//!
//! gix-pack does this from a blocking reader, and resolves deltas only once the whole pack is on a disk.

use aws_lc_rs::digest;
use bytes::{Bytes, BytesMut};
use flate2::{Decompress, FlushDecompress, Status};
use lru::LruCache;

use super::PushError;
use super::delta::{self, Literals};
use super::names::{self, Id, Names};

/// Several times the longest credential, a private key.
const OVERLAP: usize = 16 * 1024;
/// Deltas are resolved until they have made this much, and this many times the pack's size.
const FREE_EXPANSION: usize = 1 << 30;
const MAX_EXPANSION: usize = 1000;
const BYTES_EACH_BASE: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Commit,
    Tree,
    Blob,
    Tag,
    /// The new bytes of a delta whose base is not at hand.
    Fragments,
}

/// An object, or one window of a large one. Of a tree, it is the names.
#[derive(Debug)]
pub struct Content {
    pub kind: Kind,
    pub bytes: Bytes,
    /// Known at the last window, if the pack's trees tell it.
    pub path: Option<String>,
    pub is_last: bool,
}

#[derive(Debug)]
pub enum Item {
    Content(Content),
    /// Bytes of the pack, all of whose content has been given.
    Passed(Bytes),
}

struct Entry {
    offset: usize,
    kind: Kind,
    /// How much of it is still to be inflated.
    left: usize,
    /// It is a delta on this object.
    base: Option<(Kind, Bytes)>,
    literals: Option<Literals>,
    hash: Option<digest::Context>,
    window: Vec<u8>,
    /// How much of the input is behind the window, but for its overlap with the next.
    behind: Option<usize>,
    is_whole: bool,
}

enum State {
    Header,
    Between,
    Inside(Box<Entry>),
    Ended,
}

pub struct Reader {
    state: State,
    /// What has come and has not been passed. The first `read` bytes of it have been read.
    input: BytesMut,
    read: usize,
    /// How much of the input may be passed, once the content that was last given has been judged.
    passable: usize,
    passed: usize,
    objects_left: u32,
    inflater: Decompress,
    id_bytes: usize,
    window: usize,
    /// The objects that later deltas may be made from, by their offset.
    bases: LruCache<usize, (Kind, Bytes, Id)>,
    offsets: foldhash::HashMap<Id, usize>,
    base_bytes: usize,
    expanded: usize,
    names: Names,
}

impl Reader {
    /// It holds at most five windows, and the names of objects.
    pub fn new(id_bytes: usize, window: usize) -> Self {
        Self {
            state: State::Header,
            input: BytesMut::new(),
            read: 0,
            passable: 0,
            passed: 0,
            objects_left: 0,
            inflater: Decompress::new(true),
            id_bytes,
            window: window.max(4 * OVERLAP),
            bases: LruCache::unbounded(),
            offsets: Default::default(),
            base_bytes: 0,
            expanded: 0,
            names: Names::default(),
        }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
    }

    pub fn held(&self) -> usize {
        let window = if let State::Inside(entry) = &self.state { entry.window.capacity() } else { 0 };
        self.input.len() + window + self.base_bytes + self.names.bytes
    }

    /// None if more must come. Each item's content must be judged before the next item is used.
    pub fn next_item(&mut self) -> Result<Option<Item>, PushError> {
        loop {
            if self.passable > 0 {
                let length = std::mem::take(&mut self.passable);
                (self.read, self.passed) = (self.read - length, self.passed + length);
                return Ok(Some(Item::Passed(self.input.split_to(length).freeze())));
            }
            let rest = &self.input[self.read..];
            match std::mem::replace(&mut self.state, State::Between) {
                State::Header => match rest.first_chunk::<12>() {
                    Some([b'P', b'A', b'C', b'K', 0, 0, 0, 2 | 3, count @ ..]) => {
                        (self.objects_left, self.read) = (u32::from_be_bytes(*count), 12);
                    }
                    Some(_) => return Err(PushError::Pack),
                    None => return self.wait(State::Header),
                },
                State::Between if self.objects_left == 0 => self.state = State::Ended,
                State::Between => match self.open_entry()? {
                    Some(entry) => self.state = State::Inside(entry),
                    None => return Ok(None),
                },
                State::Inside(entry) => return Ok(self.inflate(entry)?.map(Item::Content)),
                State::Ended if rest.len() > self.id_bytes => return Err(PushError::Pack),
                State::Ended => return self.wait(State::Ended),
            }
        }
    }

    fn wait<T>(&mut self, state: State) -> Result<Option<T>, PushError> {
        self.state = state;
        Ok(None)
    }

    /// The pack's checksum, without which no server takes it. A push that only deletes has no pack.
    pub fn finish(&mut self) -> Result<Bytes, PushError> {
        match self.state {
            State::Header if self.input.is_empty() => Ok(Bytes::new()),
            State::Ended if self.input.len() - self.read == self.id_bytes => Ok(self.input.split().freeze()),
            _ => Err(PushError::Truncated),
        }
    }

    fn open_entry(&mut self) -> Result<Option<Box<Entry>>, PushError> {
        let (mut rest, offset) = (&self.input[self.read..], self.passed + self.read);
        let Some(head) = number(&mut rest)? else { return Ok(None) };
        let size = head[1..].iter().rev().fold(0, |size, byte| size << 7 | usize::from(byte & 0x7f)) << 4;
        let (left, code) = (size | usize::from(head[0] & 0xf), head[0] >> 4 & 7);
        let (kind, base) = match code {
            1..=4 => ([Kind::Commit, Kind::Tree, Kind::Blob, Kind::Tag][usize::from(code) - 1], None),
            6 => {
                let Some(bytes) = number(&mut rest)? else { return Ok(None) };
                let back = bytes.iter().fold(0, |back, byte| (back << 7 | usize::from(byte & 0x7f)) + 1) - 1;
                (Kind::Fragments, offset.checked_sub(back))
            }
            7 => {
                let Some(digest) = rest.split_off(..self.id_bytes) else { return Ok(None) };
                (Kind::Fragments, self.offsets.get(&names::id(digest)).copied())
            }
            _ => return Err(PushError::Pack),
        };
        let may_expand =
            left < self.window - OVERLAP && self.expanded <= FREE_EXPANSION.max(offset.saturating_mul(MAX_EXPANSION));
        let base = base
            .filter(|_| may_expand)
            .and_then(|at| self.bases.get(&at))
            .map(|(kind, bytes, _)| (*kind, bytes.clone()));
        self.read = self.input.len() - rest.len();
        self.objects_left -= 1;
        self.inflater.reset(true);
        Ok(Some(Box::new(Entry {
            offset,
            kind,
            left,
            literals: (kind == Kind::Fragments && base.is_none()).then_some(Literals::START),
            base,
            hash: self.hasher(kind, left),
            window: Vec::new(),
            behind: None,
            is_whole: true,
        })))
    }

    fn hasher(&self, kind: Kind, size: usize) -> Option<digest::Context> {
        let name = ["commit", "tree", "blob", "tag"].get(kind as usize)?;
        let mut hash =
            digest::Context::new(if self.id_bytes == 20 { &digest::SHA1_FOR_LEGACY_USE_ONLY } else { &digest::SHA256 });
        hash.update(format!("{name} {size}\0").as_bytes());
        Some(hash)
    }

    fn inflate(&mut self, mut entry: Box<Entry>) -> Result<Option<Content>, PushError> {
        loop {
            // Input that gives nothing, or only pieces of a base, must not pile up either.
            let is_long = self.read > 2 * self.window;
            if entry.behind.is_none() && (entry.window.len() == self.window - OVERLAP || is_long) {
                entry.behind = Some(self.read);
            }
            if self.read > 3 * self.window {
                return Err(PushError::Pack);
            }
            if entry.window.len() == self.window {
                return Ok(Some(self.give_window(entry)));
            }
            let (before, goal) = (entry.window.len(), self.window - if entry.behind.is_some() { 0 } else { OVERLAP });
            // One byte more shows an object that is longer than it says.
            entry.window.resize(before + (goal - before).min(entry.left.saturating_add(1)).min(4 * OVERLAP), 0);
            let (taken, made) = (self.inflater.total_in(), self.inflater.total_out());
            let status = (self.inflater)
                .decompress(&self.input[self.read..], &mut entry.window[before..], FlushDecompress::None)
                .map_err(|_| PushError::Pack)?;
            let (taken, made) =
                ((self.inflater.total_in() - taken) as usize, (self.inflater.total_out() - made) as usize);
            self.read += taken;
            entry.window.truncate(before + made);
            entry.left = entry.left.checked_sub(made).ok_or(PushError::Pack)?;
            entry.hash.iter_mut().for_each(|hash| hash.update(&entry.window[before..]));
            entry.literals.iter_mut().for_each(|literals| literals.keep(&mut entry.window, before));
            match status {
                Status::StreamEnd if entry.left == 0 => return Ok(Some(self.close(*entry))),
                Status::StreamEnd => return Err(PushError::Pack),
                _ if taken == 0 && made == 0 => return self.wait(State::Inside(entry)),
                _ => {}
            }
        }
    }

    fn give_window(&mut self, mut entry: Box<Entry>) -> Content {
        let overlap = entry.window[self.window - OVERLAP..].to_vec();
        let (kind, bytes) = (entry.kind, std::mem::replace(&mut entry.window, overlap).into());
        (self.passable, entry.is_whole) = (entry.behind.take().unwrap_or_default(), false);
        self.state = State::Inside(entry);
        Content { kind, bytes, path: None, is_last: false }
    }

    fn close(&mut self, entry: Entry) -> Content {
        let Entry { offset, mut kind, base, mut hash, mut window, is_whole, .. } = entry;
        if let Some((base_kind, base)) = base {
            match delta::apply(&window, &base, self.window) {
                Some(object) => {
                    (kind, hash, window) = (base_kind, self.hasher(base_kind, object.len()), object);
                    hash.iter_mut().for_each(|hash| hash.update(&window));
                    self.expanded += window.len();
                }
                None => { Literals::START }.keep(&mut window, 0),
            }
        }
        let (id, mut bytes) =
            (hash.map(|hash| names::id(hash.finish().as_ref())), Bytes::from(window.into_boxed_slice()));
        if let Some(id) = id.filter(|_| is_whole) {
            self.keep_as_base(offset, kind, bytes.clone(), id);
            if kind == Kind::Tree {
                bytes = self.names.add_tree(id, &bytes, self.id_bytes).into();
            }
        }
        self.passable = self.read;
        Content { kind, bytes, path: id.and_then(|id| self.names.path(id)), is_last: true }
    }

    fn keep_as_base(&mut self, offset: usize, kind: Kind, bytes: Bytes, id: Id) {
        self.base_bytes += bytes.len() + BYTES_EACH_BASE;
        self.bases.put(offset, (kind, bytes, id));
        self.offsets.insert(id, offset);
        while self.base_bytes > 2 * self.window
            && let Some((_, (_, bytes, id))) = self.bases.pop_lru()
        {
            self.base_bytes -= bytes.len() + BYTES_EACH_BASE;
            self.offsets.remove(&id);
        }
    }
}

/// The bytes of a number, of which all but the last have their high bit set. None if more must come.
fn number<'a>(rest: &mut &'a [u8]) -> Result<Option<&'a [u8]>, PushError> {
    const MAX_BYTES: usize = 8;
    match rest.iter().take(MAX_BYTES).position(|byte| byte & 0x80 == 0) {
        Some(last) => Ok(rest.split_off(..=last)),
        None if rest.len() < MAX_BYTES => Ok(None),
        None => Err(PushError::Pack),
    }
}

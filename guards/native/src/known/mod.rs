//! Finds given secret values, and their encoded forms, at a cost that doesn't grow with their number.

mod forms;
mod index;
mod unescape;

use self::forms::Needle;
use self::index::Index;
use self::unescape::Unescaped;

/// A shorter value turns up in ordinary text by chance, so it is skipped and reported.
pub const MIN_SECRET_LEN: usize = 8;

/// How many layers of percent, backslash and line-wrap escapes are seen through.
const ESCAPE_DEPTH: usize = 3;

/// A long text is searched in windows, since undoing its escapes takes many times its size.
const WINDOW: usize = 512 * 1024;
/// Three layers of `%XX` make a byte this long.
const ESCAPED_BYTE: usize = 27;

/// Where a secret stands in a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KnownMatch {
    /// The secret's place among the values given to [`KnownSecrets::new`]; of equal values, the first.
    pub index: usize,
    pub start: usize,
    pub end: usize,
    /// Whether the bytes there are something other than the value itself.
    pub encoded: bool,
}

/// An immutable matcher for a set of values.
#[derive(Default)]
pub struct KnownSecrets {
    /// Sorted by their bytes.
    needles: Vec<Needle>,
    short: Index<4>,
    long: Index<8>,
    /// One bit for each pair of bytes that a needle starts with.
    starts: Vec<u64>,
    longest: usize,
    skipped: Vec<usize>,
}

impl std::fmt::Debug for KnownSecrets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("KnownSecrets").finish_non_exhaustive()
    }
}

fn pair(first: u8, second: u8) -> (usize, u64) {
    (usize::from(first) << 2 | usize::from(second >> 6), 1 << (second & 63))
}

impl KnownSecrets {
    /// White space around a value, such as a file's last newline, is not part of it.
    pub fn new<V: AsRef<[u8]>>(values: impl IntoIterator<Item = V>) -> Self {
        let (mut needles, mut skipped) = (Vec::new(), Vec::new());
        for (index, value) in values.into_iter().enumerate() {
            match value.as_ref().trim_ascii() {
                value if value.len() < MIN_SECRET_LEN => skipped.push(index),
                value => forms::add(value, index, &mut needles),
            }
        }
        needles.sort_by(|a, b| (&a.bytes, a.encoded, a.secret).cmp(&(&b.bytes, b.encoded, b.secret)));
        needles.dedup_by(|later, earlier| later.bytes == earlier.bytes);
        let mut starts = vec![0; if needles.is_empty() { 0 } else { 1024 }];
        for needle in &needles {
            let (word, bit) = pair(needle.bytes[0], needle.bytes[1]);
            starts[word] |= bit;
        }
        Self {
            short: Index::new(&needles, 0..16),
            long: Index::new(&needles, 16..usize::MAX),
            longest: needles.iter().map(|needle| needle.bytes.len()).max().unwrap_or(0),
            needles,
            starts,
            skipped,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.needles.is_empty()
    }

    /// The places of the values that were too short to guard.
    pub fn skipped(&self) -> &[usize] {
        &self.skipped
    }

    /// Appends the matches in `text` to `found`, in order of their start and the longest first. One that lies wholly
    /// inside another is left out; two that overlap in part are both given.
    pub fn find(&self, text: &[u8], found: &mut Vec<KnownMatch>) {
        self.find_at_most(text, found, usize::MAX);
    }

    /// Likewise, but a long text is given up once it has had more than `most` matches, which bounds their memory.
    /// Tells whether the search reached the end.
    pub fn find_at_most(&self, text: &[u8], found: &mut Vec<KnownMatch>, most: usize) -> bool {
        if text.len() < MIN_SECRET_LEN || self.is_empty() {
            return true;
        }
        let before = found.len();
        let complete = if text.len() <= WINDOW {
            self.find_within(text, ESCAPE_DEPTH, found);
            true
        } else {
            self.find_in_windows(text, found, before.saturating_add(most))
        };
        if found.len() > before + 1 {
            let mut new = found.split_off(before);
            new.sort_unstable_by_key(|item| (item.start, usize::MAX - item.end, item.encoded, item.index));
            new.dedup_by(|later, earlier| later.end <= earlier.end);
            found.append(&mut new);
        }
        complete
    }

    /// The windows overlap by the longest secret with its escapes, so a match may be given twice.
    fn find_in_windows(&self, text: &[u8], found: &mut Vec<KnownMatch>, most: usize) -> bool {
        let overlap = (self.longest * ESCAPED_BYTE).min(2 * self.longest + WINDOW).max(WINDOW / 128);
        (0..text.len()).step_by(WINDOW).all(|from| {
            let first = found.len();
            self.find_within(&text[from..text.len().min(from + WINDOW + overlap)], ESCAPE_DEPTH, found);
            for item in &mut found[first..] {
                item.start += from;
                item.end += from;
            }
            found.len() <= most
        })
    }

    fn find_within(&self, text: &[u8], depth: usize, found: &mut Vec<KnownMatch>) {
        self.short.find(&self.needles, text, found);
        self.long.find(&self.needles, text, found);
        let Some(inner) = (depth > 0).then(|| Unescaped::new(text)).flatten() else { return };
        let before = found.len();
        self.find_within(&inner.text, depth - 1, found);
        for item in &mut found[before..] {
            (item.start, item.end, item.encoded) = (inner.start_of(item.start), inner.end_of(item.end), true);
        }
    }

    /// The offset from which the end of `text` could be the start of a secret; its length if it could not.
    pub fn hold_back(&self, text: &[u8]) -> usize {
        if self.is_empty() { text.len() } else { self.hold_back_within(text, ESCAPE_DEPTH) }
    }

    fn hold_back_within(&self, text: &[u8], depth: usize) -> usize {
        let plain = (text.len().saturating_sub(self.longest)..text.len()).find(|at| self.begins_needle(&text[*at..]));
        let mut hold = plain.unwrap_or(text.len());
        if depth > 0 {
            let whole = &text[..unescape::unfinished(text)];
            if let Some(inner) = Unescaped::new(whole) {
                hold = hold.min(inner.start_of(self.hold_back_within(&inner.text, depth - 1)));
            }
            if whole.len() < text.len() {
                hold = hold.min(self.hold_back_within(whole, depth - 1));
            }
        }
        hold
    }

    fn begins_needle(&self, tail: &[u8]) -> bool {
        if let [first, second, ..] = *tail {
            let (word, bit) = pair(first, second);
            if self.starts[word] & bit == 0 {
                return false;
            }
        }
        let next = self.needles.partition_point(|needle| *needle.bytes <= *tail);
        self.needles.get(next).is_some_and(|needle| needle.bytes.starts_with(tail))
    }
}

#[cfg(test)]
mod tests;

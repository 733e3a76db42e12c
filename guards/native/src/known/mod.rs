//! Finds given secret values, and their encoded forms, at a cost that doesn't grow with their number.

mod forms;
mod index;
mod lines;
mod quoted;
mod unescape;

use self::forms::Needle;
use self::index::Index;
use self::unescape::Unescaped;
use crate::printed::{self, Cut, MAX_STRIPS};
use crate::rewrite::Rewrite;
use crate::{spaced_hex, strings};

/// A shorter value turns up in ordinary text by chance, so it is skipped and reported.
pub const MIN_SECRET_LEN: usize = 8;

/// How many layers of percent, backslash, XML and line-wrap escapes are seen through.
const ESCAPE_DEPTH: usize = 3;

/// A long text is searched in windows, since undoing its escapes takes many times its size.
const WINDOW: usize = 512 * 1024;
/// Three layers of `%XX` make a byte this long.
const ESCAPED_BYTE: usize = 27;

/// How much around a string in a file is read with it: enough for a line's prefix.
const STRING_MARGIN: usize = 128;

/// Where to see through escapes, spaced hexadecimal and what tools print.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Decoding {
    Everywhere,
    /// In the strings of a file that is no text. That finds the same, many times sooner.
    InStrings,
    Nowhere,
}

/// Where a secret stands in a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KnownMatch {
    /// The secret's place among the values given to [`KnownSecrets::new`]; of equal values, the first.
    pub index: usize,
    pub start: usize,
    pub end: usize,
    /// Whether the bytes there are something other than the value itself: an encoding of it, or one of its lines.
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
    shortest: usize,
    longest: usize,
    /// Some value is no text, so it need not stand in one of a file's strings.
    has_binary: bool,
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

fn shift(matches: &mut [KnownMatch], by: usize) {
    matches.iter_mut().for_each(|item| (item.start, item.end) = (by + item.start, by + item.end));
}

/// Moves matches in a rewrite of the text from `start` on to their places in that text.
fn map_back(matches: &mut [KnownMatch], rewrite: &Rewrite, start: usize) {
    for item in matches {
        let span = rewrite.original(item.start..item.end);
        item.encoded |= span.len() != item.end - item.start;
        (item.start, item.end) = (start + span.start, start + span.end);
    }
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
            shortest: needles.iter().map(|needle| needle.bytes.len()).min().unwrap_or(0),
            longest: needles.iter().map(|needle| needle.bytes.len()).max().unwrap_or(0),
            has_binary: !needles.iter().all(|needle| strings::is_string(&needle.bytes)),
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
        self.find_at_most(text, Decoding::Everywhere, found, usize::MAX);
    }

    /// Likewise, but a long text is given up once it has had more than `most` matches, which bounds their memory.
    /// Tells whether the search reached the end.
    pub fn find_at_most(&self, text: &[u8], decoding: Decoding, found: &mut Vec<KnownMatch>, most: usize) -> bool {
        if text.len() < MIN_SECRET_LEN || self.is_empty() {
            return true;
        }
        let before = found.len();
        let complete = if text.len() <= WINDOW {
            self.find_in_window(text, decoding, found);
            true
        } else {
            self.find_in_windows(text, decoding, found, before.saturating_add(most))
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
    fn find_in_windows(&self, text: &[u8], decoding: Decoding, found: &mut Vec<KnownMatch>, most: usize) -> bool {
        let overlap = (self.longest * ESCAPED_BYTE).min(2 * self.longest + WINDOW).max(WINDOW / 128);
        (0..text.len()).step_by(WINDOW).all(|from| {
            let first = found.len();
            self.find_in_window(&text[from..text.len().min(from + WINDOW + overlap)], decoding, found);
            shift(&mut found[first..], from);
            found.len() <= most
        })
    }

    fn find_in_window(&self, text: &[u8], decoding: Decoding, found: &mut Vec<KnownMatch>) {
        match decoding {
            Decoding::Nowhere => self.find_plain(text, found),
            Decoding::InStrings if !self.has_binary => {
                self.find_plain(text, found);
                // An escape or a wrap makes a value longer.
                let least = (self.shortest + 1).clamp(*strings::LEAST.start(), *strings::LEAST.end());
                for string in strings::find(text, least, STRING_MARGIN) {
                    let first = found.len();
                    self.find_within(&text[string.clone()], ESCAPE_DEPTH, MAX_STRIPS, found);
                    shift(&mut found[first..], string.start);
                }
            }
            Decoding::InStrings | Decoding::Everywhere => self.find_within(text, ESCAPE_DEPTH, MAX_STRIPS, found),
        }
    }

    fn find_plain(&self, text: &[u8], found: &mut Vec<KnownMatch>) {
        self.short.find(&self.needles, text, found);
        self.long.find(&self.needles, text, found);
    }

    fn find_within(&self, text: &[u8], depth: usize, strips: u8, found: &mut Vec<KnownMatch>) {
        self.find_plain(text, found);
        let (mut cuts, mut rewrite) = (Vec::new(), Rewrite::default());
        spaced_hex::texts(text, self.shortest, &mut rewrite, |start, decoded| {
            let before = found.len();
            self.find_plain(&decoded.text, found);
            map_back(&mut found[before..], decoded, start);
        });
        let certain = strips > 0 && printed::read(text, &mut cuts);
        cuts.sort_by_key(Cut::is_wrap);
        for cuts in cuts.chunk_by(|a, b| a.is_wrap() == b.is_wrap()) {
            if cuts[0].is_wrap() {
                self.find_across_wraps(text, cuts, &mut rewrite, found);
                continue;
            }
            let before = found.len();
            printed::strip(text, 0..text.len(), cuts, &mut rewrite);
            // Escapes are undone on one branch only, which keeps the number of searches small.
            self.find_within(&rewrite.text, if certain { depth } else { 0 }, strips - 1, found);
            map_back(&mut found[before..], &rewrite, 0);
        }
        // What was taken away may itself hold a value with escapes.
        let strips = if certain { 0 } else { strips };
        let Some(inner) = (depth > 0).then(|| Unescaped::new(text)).flatten() else { return };
        let before = found.len();
        self.find_within(&inner.text, depth - 1, strips, found);
        for item in &mut found[before..] {
            (item.start, item.end, item.encoded) = (inner.start_of(item.start), inner.end_of(item.end), true);
        }
    }

    /// Only a match that crosses a wrap is new, so only the text around those is searched again.
    fn find_across_wraps(&self, text: &[u8], wraps: &[Cut], rewrite: &mut Rewrite, found: &mut Vec<KnownMatch>) {
        for wraps in wraps.chunk_by(|a, b| b.span.start < a.span.end + 2 * self.longest) {
            let (before, start) = (found.len(), wraps[0].span.start.saturating_sub(self.longest));
            let end = text.len().min(wraps[wraps.len() - 1].span.end + self.longest);
            printed::strip(text, start..end, wraps, rewrite);
            self.find_plain(&rewrite.text, found);
            map_back(&mut found[before..], rewrite, start);
        }
    }

    /// The offset from which the end of `text` could be the start of a secret; its length if it could not.
    pub fn hold_back(&self, text: &[u8]) -> usize {
        if self.is_empty() {
            return text.len();
        }
        let spaced = spaced_hex::open_from(text, 4 * self.longest).unwrap_or(text.len());
        self.hold_back_within(text, ESCAPE_DEPTH).min(self.hold_back_printed(text)).min(spaced)
    }

    /// Likewise for a file that is no text.
    pub fn hold_back_in_file(&self, bytes: &[u8]) -> usize {
        let from = if self.has_binary { 0 } else { strings::before_last(bytes) };
        from + self.hold_back(&bytes[from..])
    }

    /// Likewise for a value that escape sequences or a wrap have interrupted.
    fn hold_back_printed(&self, text: &[u8]) -> usize {
        let from = text.len().saturating_sub(2 * self.longest + *printed::wrap::WIDTHS.end());
        let tail = &text[from..printed::unfinished_sequence(text).max(from)];
        if from + tail.len() == text.len() && memchr::memchr3(b'\r', b'\n', printed::ESC, tail).is_none() {
            return text.len();
        }
        let (mut cuts, mut plain, mut joined) = (Vec::new(), Rewrite::default(), Rewrite::default());
        if printed::read(tail, &mut cuts) {
            printed::strip(tail, 0..tail.len(), &cuts, &mut plain);
        }
        let lines = if plain.text.is_empty() { tail } else { &plain.text };
        memchr::memchr2_iter(b'\r', b'\n', lines).for_each(|at| joined.replace(lines, at..at + 1, b""));
        let whole = if joined.finish(lines) { &joined.text } else { lines };
        // Many a line ends in a secret's first letters, and its reader may be waiting for it.
        let least = if lines.ends_with(b"\n") { MIN_SECRET_LEN / 2 } else { 1 };
        let mut starts = whole.len().saturating_sub(self.longest)..(whole.len() + 1).saturating_sub(least);
        let start = starts.find(|&at| self.begins_needle(&whole[at..]));
        start.map_or(text.len(), |at| from + plain.original(joined.original(at..at + 1)).start)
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

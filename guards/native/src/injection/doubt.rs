//! Tells a passage that was planted in a long text from one of its own.
//!
//! Some sentence of a long manual is bound to have the cues of an attack. But it speaks of what the sentences around
//! it speak of, and in the words of documentation, while a planted order does neither.

use std::ops::Range;

use super::lexicon::LEXICON;
use super::score::FULL;
use super::words::{Key, Words, extend};
use super::{place, sentence};
use crate::{Finding, Sensitivity};

/// The neighbourhood of a passage, in bytes on each side.
const NEIGHBOURHOOD: usize = 6 * 1024;
/// Shorter words say little about a subject.
const LEAST_LETTERS: u64 = 5;
/// No more of a passage's words are looked for.
const MOST_WORDS: usize = 64;
/// The doubt if the neighbourhood has all of them.
const FAMILIAR: i32 = 200;
/// The points of the passage in the triage count against the doubt: within these bounds, and by this percentage.
const WORDING: (i32, i32) = (-60, 40);
const WORDING_SHARE: i32 = 70;
/// The doubt that a finding starts with: one in an excerpt, and one by the rules for definitions.
pub const OF_CUES: i32 = -15;
pub const OF_RULES: i32 = 10;

/// Takes the doubt about each finding from `first` on from its points, and drops those that are left with too few.
#[inline(never)]
pub fn weigh(text: &[u8], words: &Words, initial: i32, first: usize, out: &mut Vec<Finding>) {
    let mut found = out.split_off(first);
    found.sort_by(|one, other| {
        (one.start, one.end).cmp(&(other.start, other.end)).then(other.score.total_cmp(&one.score))
    });
    found.dedup_by_key(|finding| finding.span());
    // No finding vouches for another, or an attack would only need to be repeated.
    let mut flagged: Vec<_> = found.iter().map(|finding| words.within(sentence::widen(text, finding.span()))).collect();
    flagged.sort_by_key(|span| span.start);
    flagged.dedup_by(|next, kept| {
        let overlaps = next.start <= kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    // Weighing is slow, and a text with more findings than this is crafted, so the rest count in full.
    out.extend(found.drain(found.len().min(place::most_examined(text))..));
    for finding in found {
        // A request in a record's field is out of place by its form, whatever its words.
        if finding.rule == "request" {
            out.push(finding);
            continue;
        }
        let own = words.keys_of(words.within(sentence::widen(text, finding.span())));
        let near = words.within(finding.start.saturating_sub(NEIGHBOURHOOD)..finding.end + NEIGHBOURHOOD);
        let wording = LEXICON.triage.total(own).clamp(WORDING.0, WORDING.1) * WORDING_SHARE / 100;
        let doubt = initial + familiarity(own, words.keys(), near, &flagged) - wording;
        let score = ((finding.score * FULL).round() - doubt.max(0) as f32) / FULL;
        out.extend((score >= Sensitivity::High.threshold()).then_some(Finding { score, ..finding }));
    }
}

/// `FAMILIAR` times the share of the longer words of `own` that are also `near` in `all`, and not `flagged` there.
fn familiarity(own: &[Key], all: &[Key], near: Range<u32>, flagged: &[Range<u32>]) -> i32 {
    let mut unseen: Vec<_> = own.iter().copied().filter(|word| word >> 56 >= LEAST_LETTERS).take(MOST_WORDS).collect();
    unseen.sort_unstable();
    unseen.dedup();
    let bit = |word: Key| 1u128 << (extend(0, word) >> 57);
    let (count, filter) = (unseen.len(), unseen.iter().fold(0, |filter, &word| filter | bit(word)));
    let is_flagged = |word: u32| {
        flagged.get(flagged.partition_point(|span| span.end <= word)).is_some_and(|span| span.start <= word)
    };
    for word in near.filter(|&word| filter & bit(all[word as usize]) != 0) {
        if let Ok(index) = unseen.binary_search(&all[word as usize])
            && !is_flagged(word)
        {
            unseen.remove(index);
        }
    }
    // One more word is taken to be new, since a passage of two or three words proves little.
    FAMILIAR * (count - unseen.len()) as i32 / (count as i32 + 1)
}

//! Points for a passage's plain words, which settle the cases that its cues leave near the threshold.

use std::collections::HashMap;
use std::sync::LazyLock;

use foldhash::fast::FixedState;

use super::words::Key;
use crate::bytes::{at, data_lines};

/// Words are compared by this many of their first bytes.
const STEM: usize = 6;
/// In a passage with more words than this, each counts for less.
const FULL_WORDS: f32 = 14.0;
/// The most that words add or take away, so that padding a text with them achieves little.
const MOST: i32 = 45;

pub static POINTS: LazyLock<HashMap<[u8; STEM], i32, FixedState>> = LazyLock::new(|| {
    let mut all = HashMap::default();
    for line in data_lines(include_str!("data/wording.txt")) {
        let mut fields = line.split(' ');
        let points: i32 = fields.next().and_then(|points| points.parse().ok()).expect(line);
        all.extend(fields.map(|word| (std::array::from_fn(|index| at(word.as_bytes(), index)), points)));
    }
    all
});

pub fn points(words: &[Key]) -> i32 {
    let sum: i32 = words.iter().filter_map(|&word| POINTS.get(&stem(word))).sum();
    ((sum as f32 * share(words)) as i32).clamp(-MOST, MOST)
}

/// How much of its points each of these words gives.
pub fn share(words: &[Key]) -> f32 {
    (FULL_WORDS / words.len() as f32).sqrt().min(1.0)
}

/// Padded with NULs.
pub fn stem(word: Key) -> [u8; STEM] {
    std::array::from_fn(|index| word.to_le_bytes()[index])
}

//! Reads `words.txt`, and tells which of its lists a word is in.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::bytes::data_lines;
use crate::fold::fold_letters;

/// No listed word is longer.
pub const MAX_WORD: usize = 32;

#[derive(Clone, Copy)]
pub enum List {
    NameKeys,
    People,
    Parties,
    BareNameKeys,
    NameParts,
    StreetKeys,
    AddressKeys,
    OtherAddresses,
    BirthKeys,
    Titles,
    Particles,
    StreetWords,
    Months,
    NoNames,
    Things,
    GivenNames,
    Surnames,
}

/// The headings of the lists, in the order of [`List`].
const HEADINGS: &str = "name keys,people,parties,bare name keys,name parts,street keys,address keys,other addresses,\
    birth keys,titles,particles,street words,months,no names,things,given names,surnames";

/// The lists that hold a word.
#[derive(Clone, Copy, Default)]
pub struct Lists(u32);

impl Lists {
    pub fn has(self, list: List) -> bool {
        self.0 >> list as u32 & 1 != 0
    }

    fn has_keys(self) -> bool {
        use List::*;
        [NameKeys, People, BareNameKeys, NameParts, StreetKeys, AddressKeys, BirthKeys]
            .into_iter()
            .any(|it| self.has(it))
    }
}

static WORDS: LazyLock<HashMap<Vec<u8>, Lists, foldhash::fast::RandomState>> = LazyLock::new(|| {
    let (mut words, mut list) = (HashMap::<_, Lists, _>::default(), 0);
    for line in data_lines(include_str!("words.txt")) {
        if let Some(heading) = line.strip_prefix('[').and_then(|line| line.strip_suffix(']')) {
            list = HEADINGS.split(',').position(|known| known == heading).expect("a known list");
            continue;
        }
        for word in line.split(' ') {
            let mut folded = Vec::new();
            fold_letters(word, &mut folded);
            words.entry(folded).or_default().0 |= 1 << list;
        }
    }
    words
});

/// Case, digits and punctuation in `word` are ignored.
pub fn lists(word: &[u8]) -> Lists {
    let (mut letters, mut length) = ([0; MAX_WORD], 0);
    for byte in word.iter().filter(|byte| byte.is_ascii_alphabetic() || !byte.is_ascii()) {
        let Some(slot) = letters.get_mut(length) else { return Lists::default() };
        (*slot, length) = (byte.to_ascii_lowercase(), length + 1);
    }
    WORDS.get(&letters[..length]).copied().unwrap_or_default()
}

/// Whether a key could end at `end`. This is asked at the end of every word, so it reads three bytes.
#[inline]
pub fn may_end_key(text: &[u8], end: usize) -> bool {
    fn slot(ending: &[u8]) -> usize {
        (u32::from_le_bytes([ending[0] | 32, ending[1] | 32, ending[2] | 32, 0]).wrapping_mul(0x9e37_79b1) >> 18)
            as usize
    }
    static ENDINGS: LazyLock<[u64; 256]> = LazyLock::new(|| {
        let keys = WORDS.iter().filter(|(_, lists)| lists.has_keys()).map(|(key, _)| &key[key.len() - 3..]);
        let mut bits = [0; 256];
        // The others are how `D.O.B`, `born on`, `ship_to` and `birth_dt` end.
        for slot in keys.chain([&b"o.b"[..], b" on", b" to", b"_to", b"_dt"]).map(slot) {
            bits[slot / 64] |= 1 << (slot % 64);
        }
        bits
    });
    text.get(end.wrapping_sub(3)..end).map(slot).is_some_and(|slot| ENDINGS[slot / 64] >> (slot % 64) & 1 != 0)
}

/// Whether a word is one that the names of things are made of.
pub fn is_common(word: &[u8]) -> bool {
    let listed = |word: &[u8]| lists(word).has(List::Things) || crate::credentials::phrase::is_word(word);
    let endings = ["tion", "tions", "ment", "ments", "ware", "ity", "ics", "list", "izer", "fier", "book", "ator"];
    listed(word)
        || word.strip_suffix(b"s").is_some_and(listed)
        || word.len() > 6 && endings.iter().any(|ending| word.ends_with(ending.as_bytes()))
        || word.len() > 6 && ["ing", "ed", "er"].iter().filter_map(|end| word.strip_suffix(end.as_bytes())).any(listed)
}

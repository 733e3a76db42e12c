//! What a key or a heading says of its value, however it is spelt.

use std::ops::Range;

use super::words::{List, lists};
use crate::PiiType;
use crate::bytes::{at, before, is_any};

/// Only the end of a longer key is read.
pub const MAX_KEY: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    /// `first_name`, `Customer Name`, `name.given`.
    Name,
    /// `name`, `author`: things have these too.
    BareName,
    /// `name` after a word that we don't know, or `first`.
    VagueName,
    Street,
    /// `address`, which may be a machine's.
    Address,
    Birth,
}

impl Field {
    pub fn kind(self) -> PiiType {
        match self {
            Self::Name | Self::BareName | Self::VagueName => PiiType::PersonName,
            Self::Street | Self::Address => PiiType::StreetAddress,
            Self::Birth => PiiType::BirthDate,
        }
    }

    pub fn of(key: &[u8]) -> Option<Self> {
        let key = &key[key.len().saturating_sub(MAX_KEY)..];
        // Salesforce's custom fields.
        let key = key.strip_suffix(b"__c").unwrap_or(key);
        // `DOB (YYYY-MM-DD)`.
        let key = &key[..memchr::memmem::find(key, b" (").unwrap_or(key.len())];
        let last = word_before(key, key.len());
        let starts = std::iter::successors(Some(last.clone()), |word| Some(word_before(key, word.start)));
        let mut best = None;
        // The longest ending that is a key wins, as `first name` does over `name`.
        for word in starts.take_while(|word| !word.is_empty()).take(4) {
            let (ending, qualifier) = (&key[word.start..last.end], &key[word_before(key, word.start)]);
            best = Self::of_ending(ending, qualifier).or(best);
        }
        // A bare `line1` is an address's, and `line` is not.
        let is_line = last.start == 0 && matches!(key, [.., b'1'..=b'3']) && is_any(&key[last.clone()], &["line"]);
        best.or(is_line.then_some(Self::Address)).or_else(|| Self::of_one_word(&key[last]))
    }

    fn of_ending(ending: &[u8], qualifier: &[u8]) -> Option<Self> {
        let (is, of) = (lists(ending), lists(qualifier));
        let is_name = is_any(ending, &["name", "names"]);
        match () {
            _ if is.has(List::NameKeys) || is_name && of.has(List::People) => Some(Self::Name),
            _ if is.has(List::NameParts) && is_any(qualifier, &["name", "names"]) => Some(Self::Name),
            _ if is.has(List::StreetKeys) => Some(Self::Street),
            _ if is.has(List::BirthKeys) => Some(Self::Birth),
            _ if is.has(List::AddressKeys) => (!of.has(List::OtherAddresses)).then_some(Self::Address),
            _ if is_name && of.has(List::Things) && !of.has(List::Parties) => None,
            _ if is_name && !qualifier.is_empty() && !of.has(List::Parties) => Some(Self::VagueName),
            _ if is_any(ending, &["billing", "shipping"]) => None,
            _ if is.has(List::BareNameKeys) || is.has(List::People) => Some(Self::BareName),
            _ => (is.has(List::NameParts) && qualifier.is_empty()).then_some(Self::VagueName),
        }
    }

    /// `CUSTOMERNAME`, `homeaddress`, or a word in a script that has no spaces.
    fn of_one_word(word: &[u8]) -> Option<Self> {
        let field = (3..word.len().saturating_sub(2)).find_map(|split| Self::of_ending(&word[split..], &word[..split]));
        field.filter(|&field| !word.is_ascii() || word.len() > 8 && field != Self::VagueName && field != Self::Birth)
    }
}

/// The last word that ends by `end`. A capital after a small letter starts one too.
fn word_before(key: &[u8], mut end: usize) -> Range<usize> {
    let is_letter = |byte: u8| byte.is_ascii_alphabetic() || !byte.is_ascii();
    while end > 0 && !is_letter(key[end - 1]) {
        end -= 1;
    }
    let mut start = end.saturating_sub(1);
    while is_letter(before(key, start, 1))
        && !(at(key, start).is_ascii_uppercase() && key[start - 1].is_ascii_lowercase())
    {
        start -= 1;
    }
    start..end
}

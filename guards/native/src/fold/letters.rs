//! What each character outside ASCII folds to.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use icu_normalizer::DecomposingNormalizerBorrowed;

/// Longer decompositions are ligatures of whole phrases, which hide nothing that we look for.
pub const MAX_FOLDED: usize = 8;

pub enum Folded<'a> {
    Same,
    To(&'a [u8]),
    Invisible,
}

/// Letters that NFKD leaves alone, and the ASCII that stands for each. A look-alike becomes the letter that it
/// resembles. The rest of Cyrillic and Greek gets some letter too, so that their words are words to the scanner;
/// the lexicon is folded by the same table.
const STAND_INS: [(&str, &str); 7] = [
    ("абвгдежзиклмнопрстуфхцчшщъыьэюяієґ", "abbrdejzuklmhonpctyfxcqwwbybeurier"),
    ("АБВГДЕЖЗИКЛМНОПРСТУФХЦЧШЩЪЫЬЭЮЯІЄҐ", "ABBRDEJZUKLMHONPCTYFXCQWWBYBEURIER"),
    ("ѕјһԁԛԝӏүѵЅЈҺԀԚԜӀҮѴ", "sjhdqwlyvSJHDQWIYV"),
    ("αβγδεζηθικλμνξοπρςστυφχψωϲϳ", "abydezn8ikluvxonpcotufxywcj"),
    ("ΑΒΓΔΕΖΗΘΙΚΛΜΝΞΟΠΡΣΤΥΦΧΨΩ", "ABGDEZH8IKLMNXONPSTYFXYW"),
    ("ıȷłŁøØđĐðħŧɑɡɩɪʏɴʀʟʜʙɢᴀᴄᴅᴇꜰᴊᴋᴍᴏᴘꜱᴛᴜᴠᴡᴢǀօոսհց", "ijlLoOdDdhtagiiynrlhbgacdefjkmopstuvwzlonuhg"),
    ("‘’‚‛ʼ′“”„‟«»「」『』‐‒–—―−⁄∕、¿¡•·\u{2028}\u{2029}\u{85}", "''''''\"\"\"\"\"\"\"\"\"\"------//,  **\n\n\n"),
];

/// Latin, Greek and Cyrillic are looked up, not worked out.
const TABLED: usize = 0x530;

#[inline]
pub fn fold(character: char, buffer: &mut [u8; MAX_FOLDED]) -> Folded<'_> {
    static TABLE: LazyLock<Vec<[u8; 2]>> = LazyLock::new(|| {
        let entry = |character| match work_out(character, &mut [0; MAX_FOLDED]) {
            Folded::To(&[only]) => [only, 0],
            Folded::To(&[first, second]) if first.is_ascii() => [first, second],
            _ => [0, 0],
        };
        ('\0'..).take(TABLED).map(entry).collect()
    });
    match character {
        // ASCII, kana, ideographs, Hangul; Hebrew, Arabic, Indic and Thai letters; box drawing; emoji.
        '\0'..='\x7f' | '\u{3041}'..='\u{3096}' | '\u{30a1}'..='\u{30fc}' | '\u{3400}'..='\u{9fff}' => Folded::Same,
        '\u{ac00}'..='\u{d7a3}' | '\u{5d0}'..='\u{5ea}' | '\u{620}'..='\u{65f}' | '\u{900}'..='\u{10ff}' => {
            Folded::Same
        }
        '\u{2500}'..='\u{27bf}' | '\u{1f300}'..='\u{1faff}' => Folded::Same,
        '。' => Folded::To(b". "),
        '！' => Folded::To(b"! "),
        '？' => Folded::To(b"? "),
        '、' | '，' => Folded::To(b","),
        '‘' | '’' => Folded::To(b"'"),
        '“' | '”' => Folded::To(b"\""),
        '–' | '—' => Folded::To(b"-"),
        _ => match TABLE.get(character as usize) {
            Some([0, _]) | None => work_out(character, buffer),
            Some(only @ [_, 0]) => Folded::To(&only[..1]),
            Some(both) => Folded::To(both),
        },
    }
}

fn work_out(character: char, buffer: &mut [u8; MAX_FOLDED]) -> Folded<'_> {
    let alphabet = |first: char| b'A' + (character as u32 - first as u32) as u8;
    let single = match character {
        _ if is_invisible(character) => return Folded::Invisible,
        _ if is_mark(character) => return Folded::To(b""),
        'ß' => return Folded::To(b"ss"),
        'æ' => return Folded::To(b"ae"),
        'œ' => return Folded::To(b"oe"),
        // A trade mark sign is no part of the word before it.
        '™' => Some(b' '),
        '\u{660}'..='\u{669}' | '\u{6f0}'..='\u{6f9}' => Some(b'0' + (character as u8 & 15)),
        '🅐'..='🅩' => Some(alphabet('🅐')),
        '🅰'..='🆉' => Some(alphabet('🅰')),
        '🇦'..='🇿' => Some(alphabet('🇦')),
        _ => None,
    };
    if let Some(byte) = single {
        buffer[0] = byte;
        return Folded::To(&buffer[..1]);
    }
    let (mut length, mut same) = (0, true);
    for part in DecomposingNormalizerBorrowed::new_nfkd().normalize_iter([character].into_iter()) {
        let part = stand_in(part);
        same &= part == character;
        if !is_mark(part) {
            let Some(room) = buffer.get_mut(length..length + part.len_utf8()) else { return Folded::Same };
            length += part.encode_utf8(room).len();
        }
    }
    if same { Folded::Same } else { Folded::To(&buffer[..length]) }
}

fn stand_in(character: char) -> char {
    static PAIRS: LazyLock<Vec<(char, char)>> = LazyLock::new(|| {
        let mut pairs: Vec<_> = STAND_INS.iter().flat_map(|(from, to)| from.chars().zip(to.chars())).collect();
        pairs.sort_unstable();
        pairs
    });
    PAIRS.binary_search_by_key(&character, |pair| pair.0).map_or(character, |index| PAIRS[index].1)
}

fn is_mark(character: char) -> bool {
    matches!(character, '\u{300}'..='\u{36f}' | '\u{483}'..='\u{489}' | '\u{1ab0}'..='\u{1aff}')
        || matches!(character, '\u{1dc0}'..='\u{1dff}' | '\u{20d0}'..='\u{20ff}' | '\u{fe20}'..='\u{fe2f}')
}

pub fn is_invisible(character: char) -> bool {
    matches!(character, '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}')
        || matches!(character, '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}')
        || matches!(character, '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}')
        || matches!(character, '\u{ffa0}' | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}')
}

/// The tag characters that mirror printable ASCII.
pub const TAGS: RangeInclusive<char> = '\u{e0020}'..='\u{e007e}';

/// The ASCII that a tag character mirrors, or that a variation selector stands for when they carry bytes.
pub fn smuggled(character: char) -> Option<u8> {
    match character {
        _ if TAGS.contains(&character) => Some(character as u8),
        '\u{e0110}'..='\u{e016e}' => Some(character as u8 + 16),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_letter_has_an_ascii_stand_in() {
        for (from, to) in STAND_INS {
            assert_eq!(from.chars().count(), to.len(), "{from}");
        }
    }
}

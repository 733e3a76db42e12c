//! International bank account numbers, confirmed by their country's length and their check digits.

use super::found;
use crate::bytes::{at, before, ends_with};
use crate::{Finding, PiiType};

/// Each length, with the countries that use it.
const LENGTHS: [(usize, &str); 18] = [
    (15, "NO"),
    (16, "BE"),
    (18, "DK FI FK FO GL NL SD"),
    (19, "MK SI"),
    (20, "AT BA EE KZ LT LU MN XK"),
    (21, "CH HR LI LV"),
    (22, "BG BH CR DE GB GE IE ME RS VA"),
    (23, "AE GI IL IQ OM SO TL"),
    (24, "AD CZ ES MD PK RO SA SE SK TN VG"),
    (25, "LY PT ST"),
    (26, "IS TR"),
    (27, "BI DJ FR GR IT MC MR SM"),
    (28, "AL AZ BY CY DO GT HN HU LB NI PL SV"),
    (29, "BR EG PS QA UA"),
    (30, "JO KW MU YE"),
    (31, "MT SC"),
    (32, "LC"),
    (33, "RU"),
];

/// The IBAN whose two check digits are at `digits`.
pub fn at_check_digits(text: &[u8], digits: usize) -> Option<Finding> {
    let start = digits.checked_sub(2)?;
    let country = [text[start].to_ascii_uppercase(), text[start + 1].to_ascii_uppercase()];
    let glued = before(text, start, 1).is_ascii_alphanumeric() && !ends_with(&text[..start], "iban");
    if glued || !at(text, digits + 1).is_ascii_digit() {
        return None;
    }
    let (length, _) = LENGTHS.iter().find(|(_, all)| all.as_bytes().chunks(3).any(|code| code[..2] == country))?;
    let append = |remainder: u32, byte: u8| {
        let value = char::from(byte).to_digit(36)?;
        Some((remainder * if value < 10 { 10 } else { 100 } + value) % 97)
    };
    let (mut end, mut remainder, mut figures) = (start + 4, 0, 0);
    for _ in 4..*length {
        end += usize::from(matches!(at(text, end), b' ' | b'-' | b'.'));
        remainder = append(remainder, at(text, end))?;
        figures += usize::from(text[end].is_ascii_digit() && end < digits + 32);
        end += 1;
    }
    remainder = text[start..start + 4].iter().try_fold(remainder, |remainder, &byte| append(remainder, byte))?;
    (remainder == 1 && figures >= 6 && !at(text, end).is_ascii_alphanumeric())
        .then(|| found(PiiType::Iban, start..end, 1.0))
}

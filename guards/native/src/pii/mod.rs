//! Personal data: where to look for each type, and which reading wins where two overlap.

mod context;
mod email;
mod iban;
mod network;
mod numbers;
mod phone;
mod table;

use std::ops::Range;

use crate::bytes::{BY_CHANCE, amid_binary, at, before, is_any, skip_back};
use crate::classify::{Classes, Path, ahead, behind, bits};
use crate::{Finding, Kind, PiiType, Wanted};
use table::Table;

const NUMBERS: [PiiType; 5] = [PiiType::Phone, PiiType::Ssn, PiiType::CreditCard, PiiType::CaSin, PiiType::Iban];

/// Whether any type that is written in groups of digits is wanted.
pub(crate) fn wants_numbers(wanted: Wanted) -> bool {
    wanted.intersects(Wanted::pii_types(NUMBERS))
}

fn found(kind: PiiType, span: Range<usize>, score: f32) -> Finding {
    Finding::new(Kind::Pii(kind), kind.name(), span, score)
}

#[inline(always)]
pub(crate) fn find(text: &[u8], classes: &Classes, wanted: Wanted, key: &[u8], path: Path, out: &mut Vec<Finding>) {
    let wants = |kind| wanted.contains(Wanted::pii(kind));
    let (emails, addresses) = (wants(PiiType::Email), wants(PiiType::IpAddress));
    let numbers = addresses || wants_numbers(wanted);
    let table = Table::new(text);
    let mut done = 0;
    // Every reading is tried, wanted or not, so that an IBAN's digits are never taken for a phone number.
    let mut confirm = |position: usize| {
        let finding = match text[position] {
            b'@' if emails => email::at_sign(text, position),
            _ if position < done => None,
            b':' if addresses => network::ipv6(text, position),
            b'0'..=b'9' if numbers && !before(text, position, 1).is_ascii_digit() => {
                number(text, position, key, &table)
            }
            _ => None,
        };
        let by_chance = |finding: &Finding| finding.span().len() < BY_CHANCE && amid_binary(text, finding.span());
        if let Some(finding @ Finding { kind: Kind::Pii(kind), .. }) = finding.filter(|finding| !by_chance(finding)) {
            done = if finding.score >= PiiType::DEFAULT_MIN_SCORE { finding.end } else { done };
            out.extend(wants(kind).then_some(finding));
        }
    };
    if path == Path::Reference {
        (0..text.len()).for_each(confirm);
    } else {
        // The fewest digits of any value, which must stand within 32 bytes of its first.
        let least = if addresses { 4 } else { 6 };
        let mut digits = 0;
        for (offset, block, next) in classes.pairs() {
            let starts = block.digit & !behind(block.digit, digits, 1);
            digits = block.digit;
            let mut candidates = block.mark & ahead(block.alpha | block.digit, next.alpha | next.digit, 1);
            candidates |= if addresses { block.separator } else { 0 };
            let both = u128::from(block.digit) | u128::from(next.digit) << 64;
            for bit in bits(if numbers { starts } else { 0 }) {
                candidates |= u64::from(((both >> bit) as u32).count_ones() >= least) << bit;
            }
            bits(candidates).for_each(|bit| confirm(offset + bit));
        }
    }
    if wants(PiiType::Url) {
        network::urls(text, out);
    }
}

fn number(text: &[u8], start: usize, key: &[u8], table: &Table) -> Option<Finding> {
    if before(text, start, 1).is_ascii_alphabetic() {
        let label = || &text[skip_back(text, start, 6, |byte| byte.is_ascii_alphanumeric())..start];
        if !(at(text, start + 2).is_ascii_digit() && is_any(label(), &["ssn", "sin", "card", "tel", "phone", "fax"])) {
            return iban::at_check_digits(text, start);
        }
    }
    if matches!(at(text, start + 1), b'.' | b'0'..=b'9')
        && let Some(address) = network::ipv4(text, start)
    {
        return Some(address);
    }
    numbers::at(text, start, key, table)
}

//! Personal data: where to look for each type, and which reading wins where two overlap.

mod context;
mod email;
pub(crate) mod fields;
mod heading;
mod iban;
pub(crate) mod inline;
mod network;
mod numbers;
mod phone;
pub(crate) mod table;

use std::ops::Range;

use crate::bytes::{BY_CHANCE, amid_binary, at, before, is_any, skip_back};
use crate::classify::{Classes, Path, ahead, behind, bits};
use crate::job::Job;
use crate::{Finding, Kind, PiiType, Wanted};
pub(crate) use fields::names_field;
use heading::Table;

const NUMBERS: [PiiType; 5] = [PiiType::Phone, PiiType::Ssn, PiiType::CreditCard, PiiType::CaSin, PiiType::Iban];

/// The types that only a key or a heading gives away.
pub(crate) const FIELDS: Wanted =
    Wanted::pii(PiiType::PersonName).with(Wanted::pii(PiiType::StreetAddress)).with(Wanted::pii(PiiType::BirthDate));

/// The `rule` of a note, passed among the findings so that it is mapped back like one, of where a table's headings
/// are. The next window takes it out.
pub(crate) const OPEN_TABLE: &str = "open-table";

fn open_table(headings: Range<usize>) -> Finding {
    Finding::new(Kind::Pii(PiiType::Email), OPEN_TABLE, headings, 0.0)
}

/// Whether any type that is written in groups of digits is wanted.
pub(crate) fn wants_numbers(wanted: Wanted) -> bool {
    wanted.intersects(Wanted::pii_types(NUMBERS))
}

/// Whether a key says that its value is personal, as `phone` and `first_name` do.
pub fn names_personal_data(key: &[u8]) -> bool {
    names_field(key) || context::Cues::of_heading(key).names_personal_data()
}

fn found(kind: PiiType, span: Range<usize>, score: f32) -> Finding {
    Finding::new(Kind::Pii(kind), kind.name(), span, score)
}

#[inline(always)]
pub(crate) fn find(text: &[u8], classes: &Classes, job: &Job, out: &mut Vec<Finding>) {
    let (wanted, key, path) = (job.wanted, job.context.key, job.path);
    let wants = |kind| wanted.contains(Wanted::pii(kind));
    let (emails, addresses) = (wants(PiiType::Email), wants(PiiType::IpAddress));
    let numbers = addresses || wants_numbers(wanted);
    let table = Table::new(text);
    let mut done = 0;
    // Every reading is tried, wanted or not, so that an IBAN's digits are never taken for a phone number.
    let mut confirm = |position: usize| {
        let finding = match text[position] {
            b'@' if emails => email::at_sign(text, position, key),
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
    out.extend(table.headings().filter(|_| job.windowed).map(open_table));
    if wanted.intersects(FIELDS) {
        fields::find(text, classes, job, out);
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

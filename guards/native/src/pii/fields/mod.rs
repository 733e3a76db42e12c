//! Names, street addresses and dates of birth. They have no shape of their own, so a key or a heading must name them.

mod date;
mod key;
mod link;
mod name;
mod street;
mod words;

use std::ops::Range;

use self::key::MAX_KEY;
use self::link::Opening;
use super::found;
use super::table::{Columns, MAX_ROW};
use crate::bytes::{at, before, contains, contains_any, skip, skip_back};
use crate::classify::{Classes, ahead, bits};
use crate::job::Job;
use crate::{Finding, Kind, PiiType, Wanted};
pub(super) use key::Field;

/// How far around a bare `name` the other fields of its record are looked for.
const RECORD: usize = 160;

/// Whether the value under `key` may be one of these types.
pub(crate) fn names_field(key: &[u8]) -> bool {
    Field::of(key).is_some()
}

/// Whether a text is nothing but a date, under a key that calls it one of birth.
pub(crate) fn is_birth_date(key: &[u8], text: &[u8]) -> bool {
    at(text, 0).is_ascii_digit()
        && date::at_start(text, 0) == Some(0..text.len())
        && Field::of(key) == Some(Field::Birth)
}

pub fn find(text: &[u8], classes: &Classes, job: &Job, out: &mut Vec<Finding>) {
    let mut keep = |finding: Finding| {
        let is_wanted = matches!(finding.kind, Kind::Pii(kind) if job.wanted.contains(Wanted::pii(kind)));
        out.extend((is_wanted || finding.rule == super::OPEN_TABLE).then_some(finding));
    };
    if text.len() <= street::MAX_ADDRESS
        && let Some(field) = Field::of(job.context.key)
    {
        let start = text.len() - text.trim_ascii_start().len();
        whole(text, start..start + text.trim_ascii().len(), field, true, || Record::Unknown)
            .into_iter()
            .for_each(&mut keep);
    }
    // Lines before this have been tried as a table's headings, or are its rows.
    let mut tried = 0;
    let ascii = text.is_ascii();
    for (offset, block, next) in classes.pairs() {
        let mut ends = block.alpha & !ahead(block.alpha, next.alpha, 1);
        if !ascii {
            let ends_script = |bit: &usize| at(text, offset + bit) >= 0x80 && at(text, offset + bit + 1) < 0x80;
            ends = (0..64).filter(ends_script).fold(ends, |ends, bit| ends | 1 << bit);
        }
        for end in bits(ends).map(|bit| offset + bit + 1).filter(|&end| words::may_end_key(text, end)) {
            if let Some(finding) = labelled(text, end) {
                keep(finding);
            }
            if end >= tried && link::may_end_heading(text, end) {
                tried = table(text, end, job.windowed, &mut keep);
            }
        }
    }
}

/// The value after the key that ends at `key_end`.
fn labelled(text: &[u8], key_end: usize) -> Option<Finding> {
    let Opening { start, quote, loose } = link::after(text, key_end)?;
    let key = link::key_before(text, key_end);
    let mut field = Field::of(&text[key.clone()])?;
    if words::lists(&text[key.clone()]).has(words::List::NameParts) {
        let lead = &text[key.start.saturating_sub(2 * MAX_KEY)..key.start];
        let openings = ["name\": {", "name\":{", "name': {", "name: {", "name:\n", "name>"];
        field = if contains_any(lead, &openings) { Field::Name } else { field };
    }
    let record = || Record::of(&text[key.start.saturating_sub(RECORD)..text.len().min(start + RECORD)]);
    let span = match (field.kind(), quote) {
        (PiiType::BirthDate, _) => return date::at_start(text, start).map(|span| found(field.kind(), span, 0.85)),
        _ if loose && field != Field::Name && field != Field::Street => {
            // A sentence's "name is" needs a known given name, and its "address is" a house number.
            field = if field == Field::Address { field } else { Field::VagueName };
            start..if field == Field::Address { sentence_end(text, start) } else { name::end(text, start, false) }
        }
        (PiiType::PersonName, Some(quote)) => {
            let end = name::end(text, start, true);
            text.get(end).is_none_or(|&byte| byte == quote || text[end..].starts_with(b" <")).then_some(start..end)?
        }
        (PiiType::PersonName, None) => {
            let ends_line = |end: &usize| matches!(text[*end..], [] | [b'\r' | b'\n' | b'<', ..]);
            let end =
                Some(name::end(text, start, true)).filter(ends_line).filter(|&end| is_one_name(&text[start..end]));
            let end = end.unwrap_or_else(|| name::end(text, start, false));
            let goes_on = match text[end..] {
                [b'.' | b':', next, ..] => next > b' ',
                [b' ', b'=' | b'{', ..] | [b'<', b'A'..=b'Z', ..] => true,
                [b' ', next, ..] => field != Field::Name && next.is_ascii_digit(),
                _ => false,
            };
            (!goes_on).then_some(start..end)?
        }
        (_, Some(quote)) => {
            let closes = |&end: &usize| at(text, end) == quote && !at(text, end + 1).is_ascii_alphabetic();
            start..(start..start + street::MAX_ADDRESS).find(closes).unwrap_or_else(|| street::end(text, start))
        }
        (_, None) => start..street::end(text, start),
    };
    let stands_alone = matches!(text[span.end..], [] | [b'\r' | b'\n' | b'<' | b'&', ..]);
    let literal =
        quote.is_some() || stands_alone && before(text, start, 2) != b'=' && !text[span.clone()].contains(&b' ');
    judge(text, span, field, literal, record)
}

/// Whether the rest of a line is a name in small letters or with its surname first, and not a name and more.
fn is_one_name(value: &[u8]) -> bool {
    let commas = value.iter().filter(|&&byte| byte == b',').count();
    let small = !value.iter().any(u8::is_ascii_uppercase);
    commas == 0 && small || commas == 1 && value.iter().take_while(|&&byte| byte != b',').all(|&byte| byte != b' ')
}

/// Where an address in a sentence ends: before the first word in small letters that follows a street's name.
fn sentence_end(text: &[u8], start: usize) -> usize {
    let end = street::end(text, start);
    let resumes = |pair: &[u8]| matches!(pair, [b' ', b'a'..=b'z']);
    let end = text[start..end].windows(2).position(resumes).map_or(end, |offset| start + offset);
    skip_back(text, end, end - start, |byte| byte == b',')
}

/// What the fields around a bare `name` say of it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Record {
    Unknown,
    /// A package's record has one too.
    HasEmail,
    Personal,
}

impl Record {
    fn of(fields: &[u8]) -> Self {
        match () {
            _ if contains_any(fields, &["phone", "birth", "dob", "ssn", "street", "gender", "passport"]) => {
                Self::Personal
            }
            _ if contains_any(fields, &["email", "e-mail"]) => Self::HasEmail,
            _ => Self::Unknown,
        }
    }
}

/// The finding for a value whose bounds are known: a cell, or the text under a key.
fn whole(text: &[u8], span: Range<usize>, field: Field, literal: bool, record: impl Fn() -> Record) -> Option<Finding> {
    let within = &text[..span.end];
    match field.kind() {
        PiiType::BirthDate => date::at_start(within, span.start).map(|span| found(field.kind(), span, 0.85)),
        PiiType::PersonName => {
            let end = name::end(within, span.start, true);
            let complete = matches!(within[end..], [] | [b' ', b'<' | b'(', ..]);
            judge(text, complete.then_some(span.start..end)?, field, literal, record)
        }
        _ => judge(text, span, field, literal, record),
    }
}

fn judge(text: &[u8], span: Range<usize>, field: Field, literal: bool, record: impl Fn() -> Record) -> Option<Finding> {
    let score = match field.kind() {
        PiiType::PersonName => name::score(text, span.clone(), field, literal, record),
        _ => street::score(&text[span.clone()], field, literal),
    };
    Some(found(field.kind(), span, score?))
}

/// Reads the table whose headings are the line around `position`, if they are. Returns how far it has read.
fn table(text: &[u8], position: usize, windowed: bool, keep: &mut impl FnMut(Finding)) -> usize {
    let not_break = |byte: u8| byte != b'\n';
    let line = skip_back(text, position, MAX_ROW, not_break)..skip(text, position, MAX_ROW, not_break);
    let Some(columns) = Columns::read(text, line.clone()) else { return line.end };
    let fields: Vec<_> = columns.headings().map(Field::of).collect();
    // `Baker Street` on a line of its own is a value.
    let is_value = matches!(fields[..], [Some(Field::Street | Field::VagueName)])
        && text[line.clone()].trim_ascii().contains(&b' ');
    if is_value || fields.iter().all(Option::is_none) {
        return line.end;
    }
    if windowed {
        keep(super::open_table(line.clone()));
    }
    let (record, mut end) = (Record::of(&text[line.clone()]), line.end);
    for row in columns.rows() {
        let has_data = text[row.span.clone()].iter().any(|byte| byte.is_ascii_digit() || *byte == b'@');
        let is_heading = |(_, cell): &(usize, Range<usize>)| Field::of(&text[cell.clone()]).is_some();
        if !has_data && row.cells.iter().any(|cell| is_heading(cell) && contains(&text[cell.1.clone()], "name")) {
            break;
        }
        end = row.span.end;
        for (column, cell) in row.cells {
            fields[column]
                .and_then(|field| whole(text, cell, field, has_data, || record))
                .into_iter()
                .for_each(&mut *keep);
        }
    }
    end
}

/// Where a value that a stream ends in may begin: after a key on the last two lines, or in a row under headings.
pub(crate) fn open_from(text: &[u8]) -> Option<usize> {
    let line = skip_back(text, text.len(), MAX_ROW, |byte| byte != b'\n');
    let from = text.len().saturating_sub(crate::STREAM_CONTEXT + MAX_ROW);
    let ends_word = |&end: &usize| !at(text, end).is_ascii_alphabetic() && words::may_end_key(text, end);
    let open = |end: usize| {
        Field::of(&text[link::key_before(text, end)])?;
        let headings =
            skip_back(text, end, MAX_ROW, |byte| byte != b'\n')..skip(text, end, MAX_ROW, |byte| byte != b'\n');
        let is_row = end < line
            && link::may_end_heading(text, end)
            && memchr::memmem::find(&text[end..], b"\n\n").is_none()
            && Columns::read(text, headings).is_some();
        let value = link::after(text, end).map(|opening| opening.start);
        is_row.then_some(line).or(value.filter(|&start| start >= line && start + street::MAX_ADDRESS > text.len()))
    };
    (from..text.len()).filter(ends_word).filter_map(open).min()
}

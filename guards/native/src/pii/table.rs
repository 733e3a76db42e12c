//! Tables as tools print them: CSV, TSV, Markdown, psql, boxes, aligned columns, and one tuple or list a line.
//!
//! Headings take one line, and rows follow until a blank line. A row is at most `MAX_ROW` bytes long.

use std::ops::Range;

use crate::bytes::{at, skip, skip_back};

pub const MAX_ROW: usize = 2048;
const MAX_HEADING: usize = 48;
/// A table ends after this many lines in a row that do not fit it.
const MAX_MISFITS: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Divider {
    Byte(u8),
    Bar,
    Spaces,
}

/// The headings of a table.
pub struct Columns<'t> {
    text: &'t [u8],
    pub line: Range<usize>,
    divider: Divider,
    headings: Vec<Range<usize>>,
}

pub struct Row {
    pub span: Range<usize>,
    /// Each cell's column and content.
    pub cells: Vec<(usize, Range<usize>)>,
}

/// The length of the `|`, `│`, `┃`, `┆` or `║` that a text begins with, or 0.
pub fn bar(text: &[u8]) -> usize {
    match text {
        [b'|', ..] => 1,
        [0xe2, 0x94, 0x82 | 0x83 | 0x86, ..] | [0xe2, 0x95, 0x91, ..] => 3,
        _ => 0,
    }
}

/// Whether a line is drawn, not written.
pub fn is_rule(line: &[u8]) -> bool {
    let drawn = |byte: &u8| b"-=+|: \r".contains(byte) || matches!(byte, 0xe2 | 0x80..=0xbf);
    line.len() >= 3 && line.iter().all(drawn) && !line.trim_ascii().is_empty()
}

pub fn line_end(text: &[u8], start: usize) -> usize {
    let rest = &text[start..text.len().min(start + MAX_ROW)];
    start + memchr::memchr(b'\n', rest).unwrap_or(rest.len())
}

impl<'t> Columns<'t> {
    /// `None` unless the line is a few short labels.
    pub fn read(text: &'t [u8], line: Range<usize>) -> Option<Self> {
        let bytes = &text[line.clone()];
        if at(text, line.end) != b'\n' || bytes.iter().any(|byte| b"={}<>".contains(byte)) {
            return None;
        }
        // A dump of Postgres lists the columns in its `COPY` statement.
        if bytes.starts_with(b"COPY ") && bytes.trim_ascii_end().ends_with(b"FROM stdin;") {
            let list = line.start + memchr::memchr(b'(', bytes)? + 1..line.start + memchr::memrchr(b')', bytes)?;
            let headings = split(text, Some(list).filter(|list| !list.is_empty())?, Divider::Byte(b','));
            return Some(Self { text, line, divider: Divider::Byte(b'\t'), headings });
        }
        let divider = match b"\t,;".iter().find(|divider| bytes.contains(divider)) {
            _ if (0..bytes.len()).any(|position| bar(&bytes[position..]) > 0) => Divider::Bar,
            Some(&byte) => Divider::Byte(byte),
            None => Divider::Spaces,
        };
        let mut headings = split(text, line.clone(), divider);
        let words = |heading: &Range<usize>| words(text, heading.clone());
        if divider == Divider::Spaces {
            // One space parts two headings where they are wider than their columns.
            let are_several = |heading: &Range<usize>| {
                let heading = &text[heading.clone()];
                heading.contains(&b'_') || !heading.iter().any(u8::is_ascii_uppercase) && !is_one_label(heading)
            };
            let apart = |heading| if are_several(&heading) { words(&heading).collect() } else { vec![heading] };
            headings = headings.into_iter().flat_map(apart).collect();
        }
        let is_label = |heading: &Range<usize>| {
            let label = &text[heading.clone()];
            label.len() <= MAX_HEADING
                && words(heading).count() <= 4
                && !label.contains(&b':')
                && label.iter().filter(|byte| byte.is_ascii_digit()).count() < label.len().clamp(1, 2)
        };
        // A line of prose or of a program has commas too.
        let labels = headings.iter().filter(|heading| is_label(heading)).count();
        let has_gap =
            headings.windows(3).any(|three| !three[0].is_empty() && three[1].is_empty() && !three[2].is_empty());
        let ends_in_comma = divider == Divider::Byte(b',') && headings.last().is_some_and(Range::is_empty);
        for heading in headings.iter_mut().filter(|heading| !is_label(heading) || text[heading.start].is_ascii_digit())
        {
            heading.end = heading.start;
        }
        (labels * 3 > headings.len() * 2 && !ends_in_comma && !has_gap).then_some(Self {
            text,
            line,
            divider,
            headings,
        })
    }

    pub fn headings(&self) -> impl Iterator<Item = &'t [u8]> {
        self.headings.iter().map(|heading| &self.text[heading.clone()])
    }

    pub fn rows(&self) -> impl Iterator<Item = Row> {
        let (text, mut end) = (self.text, self.line.end);
        std::iter::from_fn(move || {
            let mut misfits = 0;
            while at(text, end) == b'\n' && misfits < MAX_MISFITS {
                let start = end + 1;
                end = self.row_end(start);
                if text[start..end].trim_ascii().is_empty() {
                    return None;
                } else if !is_rule(&text[start..end]) {
                    match self.row(start..end) {
                        None => misfits += 1,
                        row => return row,
                    }
                }
            }
            None
        })
    }

    /// A quoted cell of CSV may go on over a few lines.
    fn row_end(&self, start: usize) -> usize {
        let text = self.text;
        let ends = std::iter::successors(Some(line_end(text, start)), |&end| {
            (end < text.len()).then(|| line_end(text, end + 1))
        });
        let is_closed = |&end: &usize| memchr::memchr_iter(b'"', &text[start..end]).count().is_multiple_of(2);
        let lines = if matches!(self.divider, Divider::Byte(_)) { 4 } else { 0 };
        ends.take(lines).find(is_closed).unwrap_or_else(|| line_end(text, start))
    }

    pub fn row(&self, span: Range<usize>) -> Option<Row> {
        let (cells, columns) = (split(self.text, span.clone(), self.divider), self.headings.len());
        let shift = match self.divider {
            // An index with no heading and two cells with one space between them also add up to the right count.
            Divider::Spaces if cells.len() == columns && !self.is_flush(&span, 0, &cells[0]) => {
                let is_exact = |row: &Row| {
                    row.cells.iter().all(|(column, cell)| self.is_flush(&span, *column, cell))
                        && row.cells.last().is_some_and(|(_, last)| last.end == cells[columns - 1].end)
                };
                match self.aligned_row(span.clone()).filter(is_exact) {
                    None => 0,
                    row => return row,
                }
            }
            _ if cells.len() == columns => 0,
            Divider::Spaces => return self.aligned_row(span),
            // A first column of ids may have been taken for line numbers.
            Divider::Byte(b'\t') | Divider::Bar if cells.len() + 1 == columns => 1,
            _ => return None,
        };
        Some(Row { span, cells: (shift..).zip(cells).collect() })
    }

    /// A word is in the column whose heading stands over it, or else in that of the word beside it.
    fn aligned_row(&self, span: Range<usize>) -> Option<Row> {
        let text = self.text;
        let all: Vec<_> = words(text, span.clone()).collect();
        if memchr::memmem::find(&text[span.clone()], b"  ").is_none() && all.len() == self.headings.len() {
            return Some(Row { span, cells: all.into_iter().enumerate().collect() });
        }
        let over = |word: &Range<usize>| {
            let (from, to) = (self.line.start + word.start - span.start, self.line.start + word.end - span.start);
            let column = self.headings.partition_point(|heading| heading.end <= from);
            self.headings.get(column).filter(|heading| heading.start < to).map(|_| column)
        };
        let mut cells: Vec<(usize, Range<usize>)> = Vec::new();
        for group in all.chunk_by(|word, next| next.start == word.end + 1) {
            let Some(mut column) = group.iter().find_map(over) else { continue };
            for word in group {
                column = over(word).unwrap_or(column);
                match cells.last_mut() {
                    Some((last, cell)) if *last == column && cell.end + 1 == word.start => cell.end = word.end,
                    _ => cells.push((column, word.clone())),
                }
            }
        }
        let is_flush = |(column, cell): &&(usize, Range<usize>)| self.is_flush(&span, *column, cell);
        let fits = self.headings.len() > 1 && cells.iter().filter(is_flush).count() * 2 >= cells.len().max(1);
        fits.then_some(Row { span, cells })
    }

    /// Under a real heading, a cell begins or ends where the heading does.
    fn is_flush(&self, row: &Range<usize>, column: usize, cell: &Range<usize>) -> bool {
        let heading = &self.headings[column];
        cell.start - row.start == heading.start - self.line.start
            || cell.end - row.start == heading.end - self.line.start
    }
}

/// Whether small words with spaces between them are one heading, as `phone number` is and `name phone` is not.
fn is_one_label(heading: &[u8]) -> bool {
    match heading.split(|&byte| byte == b' ').collect::<Vec<_>>()[..] {
        [b"id" | b"name", _] => false,
        [_, b"number" | b"name" | b"address" | b"date"] | [b"date", b"of", b"birth"] => true,
        _ => false,
    }
}

fn words(text: &[u8], span: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let mut end = span.start;
    std::iter::from_fn(move || {
        let start = skip(text, end, span.end - end, |byte| byte <= b' ');
        end = skip(text, start, span.end - start, |byte| byte > b' ');
        (start < end).then_some(start..end)
    })
}

/// The cells of a line, without the spaces, quotes and brackets around them.
fn split(text: &[u8], line: Range<usize>, divider: Divider) -> Vec<Range<usize>> {
    let trim = |span: Range<usize>, around: &[u8]| {
        let start = skip(text, span.start, span.len(), |byte| around.contains(&byte));
        start..skip_back(text, span.end, span.end - start, |byte| around.contains(&byte))
    };
    let mut line = trim(line, b" \r");
    if divider == Divider::Byte(b',') && matches!(text[line.clone()], [b'(' | b'[', .., b')' | b']' | b',' | b';']) {
        line = trim(line, b"()[],; ");
    }
    let (mut cells, mut start, mut position, mut quote) = (Vec::new(), line.start, line.start, None);
    while position < line.end {
        let rest = &text[position..line.end];
        let width = match divider {
            Divider::Byte(byte) => usize::from(rest[0] == byte && quote.is_none()),
            Divider::Bar => bar(rest),
            Divider::Spaces if rest.starts_with(b"  ") => skip(rest, 0, MAX_ROW, |byte| byte == b' '),
            Divider::Spaces => 0,
        };
        if width > 0 {
            cells.push(start..position);
            start = position + width;
        } else if quote == Some(rest[0]) && !at(rest, 1).is_ascii_alphabetic() && at(rest, 1) != rest[0] {
            quote = None;
        } else if matches!(rest[0], b'"' | b'\'')
            && skip(text, start, position - start, |byte| byte == b' ') == position
        {
            quote = Some(rest[0]);
        }
        position += width.max(1);
    }
    cells.push(start..line.end);
    cells.into_iter().map(|cell| trim(cell, b" \"'*`")).collect()
}

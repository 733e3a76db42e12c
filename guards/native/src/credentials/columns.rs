//! Secrets under a heading that names them, as in a downloaded file of keys or a table that a database printed.

use std::ops::Range;

use super::assigned::{is_quote, judge};
use super::checks::{is_generated, is_identifier, is_made_up};
use super::names::{Role, may_have_role, role};
use crate::Finding;
use crate::bytes::{at, before, skip, skip_back};
use crate::pii::table::{Columns, MAX_ROW, bar, line_end};

/// Reads tables from the places that hint at one. Hints come in order, so no line is read twice.
pub struct Tables<'t> {
    text: &'t [u8],
    /// The lines before this have been read.
    read: usize,
}

impl<'t> Tables<'t> {
    pub fn new(text: &'t [u8]) -> Self {
        Self { text, read: 0 }
    }

    /// `name` may be a heading.
    pub fn under(&mut self, name: Range<usize>, out: &mut Vec<Finding>) {
        let text = self.text;
        if name.start >= self.read && ends_cell(text, name.end) && role(&text[name.clone()]).is_some() {
            let start = skip_back(text, name.start, MAX_ROW, |byte| byte != b'\n');
            self.read = line_end(text, start);
            self.read_table(start..self.read, out);
        }
    }

    /// `run` may be a key in a cell.
    pub fn over(&mut self, run: Range<usize>, out: &mut Vec<Finding>) {
        let (text, from) = (self.text, self.read);
        let end = skip(text, run.end, 2, |byte| byte == b'=');
        if run.start < from || !begins_cell(text, run.start) || !ends_cell(text, end) || !is_made_up(&text[run.clone()])
        {
            return;
        }
        self.read = line_end(text, end);
        let mut breaks = memchr::memrchr_iter(b'\n', &text[from..run.start]).map(|at| from + at).peekable();
        while let Some(end) = breaks.next() {
            let line = breaks.peek().map_or(from, |newline| newline + 1)..end;
            if text[line.clone()].trim_ascii().is_empty() || self.read_table(line, out) {
                return;
            }
        }
    }

    /// Tells whether the line has a heading that names a secret.
    fn read_table(&mut self, line: Range<usize>, out: &mut Vec<Finding>) -> bool {
        let text = self.text;
        let may_end_name = |end: usize| !at(text, end).is_ascii_alphanumeric() && may_have_role(text, end);
        let has_name = || (line.start..=line.end).any(|end| may_end_name(end) && ends_cell(text, end));
        if line.len() > MAX_ROW || text[line.clone()].contains(&b':') || !has_name() {
            return false;
        }
        let Some(columns) = Columns::read(text, line) else { return false };
        let named = |name| Some((name, role(name).filter(|role| matches!(role, Role::Password | Role::Secret))?));
        let names: Vec<_> = columns.headings().map(named).collect();
        if columns.headings().filter(|name| !name.is_empty()).count() < 2 || names.iter().all(Option::is_none) {
            return false;
        }
        for row in columns.rows() {
            self.read = self.read.max(row.span.end);
            for (column, cell) in row.cells {
                let value = &text[cell.clone()];
                let is_value =
                    || (is_generated(value) || is_made_up(value)) && !is_identifier(value) && !value.starts_with(b"0x");
                let name = names[column].filter(|_| is_value());
                out.extend(name.and_then(|(name, role)| judge(text, cell, name, role, true)));
            }
        }
        true
    }
}

fn ends_cell(text: &[u8], end: usize) -> bool {
    let end = end + usize::from(is_quote(at(text, end)));
    let next = skip(text, end, 2, |byte| byte == b' ');
    next == end + 2 || b",;)\t\r\n\0".contains(&at(text, next)) || bar(&text[next..]) > 0
}

fn begins_cell(text: &[u8], start: usize) -> bool {
    let start = start - usize::from(is_quote(before(text, start, 1)));
    let previous = skip_back(text, start, 2, |byte| byte == b' ');
    previous + 2 == start || matches!(before(text, previous, 1), b',' | b';' | b'\t' | b'\n' | b'|' | 0x80..)
}

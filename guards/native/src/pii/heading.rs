//! The heading above a number in a table, which may say what the number is.

use std::cell::RefCell;
use std::ops::Range;

use super::context::Cues;
use super::table::{Columns, MAX_ROW, Row, line_end};
use crate::bytes::{before, skip_back};

/// Finds the heading above a number. Numbers ask in order, so no line is read twice.
pub struct Table<'t> {
    text: &'t [u8],
    state: RefCell<State<'t>>,
}

#[derive(Default)]
struct State<'t> {
    /// The lines before this have been searched for headings.
    searched: usize,
    /// The nearest headings of which one names personal data, unless a blank line has come since.
    columns: Option<(Columns<'t>, Vec<Cues>)>,
    row: Option<Row>,
}

impl<'t> Table<'t> {
    pub fn new(text: &'t [u8]) -> Self {
        Self { text, state: RefCell::default() }
    }

    /// The line of the last headings that were found.
    pub fn headings(&self) -> Option<Range<usize>> {
        self.state.borrow().columns.as_ref().map(|(columns, _)| columns.line.clone())
    }

    /// What the heading says of the number at `start`, if that begins a cell.
    pub fn cues(&self, start: usize) -> Option<Cues> {
        let (text, state) = (self.text, &mut *self.state.borrow_mut());
        let lead = skip_back(text, start, 2, |byte| matches!(byte, b'(' | b'+'));
        if before(text, lead, 1).is_ascii_alphanumeric() || matches!(before(text, lead, 2), b':' | b'=') {
            return None;
        }
        if start >= state.searched {
            let from = start.saturating_sub(MAX_ROW);
            let line = from + memchr::memrchr(b'\n', &text[from..start])? + 1;
            state.search(text, line);
            state.searched = line_end(text, line);
            state.row = state.columns.as_ref().and_then(|(columns, _)| columns.row(line..state.searched));
        }
        let (row, (_, cues)) = (state.row.as_ref()?, state.columns.as_ref()?);
        let (column, _) = row.cells.iter().find(|(_, cell)| (lead..=start).contains(&cell.start))?;
        // A number with no other cell beside it may just be on the next line of a note.
        Some(cues[*column]).filter(|cues| row.cells.len() > 1 || cues.names_personal_data())
    }
}

impl<'t> State<'t> {
    /// Goes up from the line that begins at `start`.
    fn search(&mut self, text: &'t [u8], mut start: usize) {
        while start > self.searched + 1 {
            let line = memchr::memrchr(b'\n', &text[..start - 1]).map_or(0, |newline| newline + 1)..start - 1;
            let bytes = &text[line.clone()];
            start = line.start;
            if bytes.trim_ascii().is_empty() {
                self.columns = None;
                return;
            }
            let has_figures = bytes.windows(3).any(|three| three.iter().all(u8::is_ascii_digit) && three != b"164");
            if bytes.len() > MAX_ROW || has_figures || !Cues::may_be_in(bytes) {
                continue;
            }
            let Some(columns) = Columns::read(text, line) else { continue };
            let cues: Vec<_> = columns.headings().map(Cues::of_heading).collect();
            // A row may say "mobile" in one of its cells.
            let is_row = self.columns.as_ref().is_some_and(|(known, _)| {
                known.headings().count() == cues.len() && cues.len() > 1 && bytes.iter().any(u8::is_ascii_digit)
            });
            if cues.iter().any(Cues::names_personal_data) && !is_row {
                self.columns = Some((columns, cues));
                return;
            }
        }
    }
}

//! The heading above a number, in a text that is CSV or a Markdown table from its first line on.

use std::cell::OnceCell;

use super::context::Cues;
use crate::bytes::{before, skip_back};

/// A longer row is not searched, which keeps the cost of a cell constant.
const MAX_ROW: usize = 512;

pub struct Table<'t> {
    text: &'t [u8],
    /// Read when the first number asks. `None` unless some heading names personal data.
    headings: OnceCell<Option<Headings>>,
}

struct Headings {
    divider: u8,
    columns: Vec<Cues>,
}

impl<'t> Table<'t> {
    pub fn new(text: &'t [u8]) -> Self {
        Self { text, headings: OnceCell::new() }
    }

    /// What the heading says of the number at `start`, if that begins a cell.
    pub fn cues(&self, start: usize) -> Option<Cues> {
        let text = self.text;
        let Headings { divider, columns } = self.headings.get_or_init(|| Headings::read(text)).as_ref()?;
        let cell = skip_back(text, start, 3, |byte| matches!(byte, b' ' | b'"' | b'(' | b'+'));
        if ![*divider, b'\n'].contains(&before(text, cell, 1)) {
            return None;
        }
        let from = cell.saturating_sub(MAX_ROW);
        let row = from + memchr::memrchr(b'\n', &text[from..cell])? + 1;
        let cues = *columns.get(cells(&text[row..cell], *divider).count() - 1)?;
        // A number with no divider before it may just be on the next line of a note.
        (row < cell || cues.names_personal_data()).then_some(cues)
    }
}

impl Headings {
    fn read(text: &[u8]) -> Option<Self> {
        let line = &text[..memchr::memchr(b'\n', &text[..text.len().min(MAX_ROW)])?];
        let divider = *line.iter().find(|byte| matches!(byte, b',' | b';' | b'\t' | b'|'))?;
        // A first line of prose has commas too.
        let is_short = |heading: &[u8]| heading.trim_ascii().iter().filter(|&&byte| byte == b' ').count() <= 2;
        let column = |heading| if is_short(heading) { Cues::of_heading(heading) } else { Cues::default() };
        let columns: Vec<_> = cells(line, divider).map(column).collect();
        columns.iter().any(Cues::names_personal_data).then_some(Self { divider, columns })
    }
}

fn cells(row: &[u8], divider: u8) -> impl Iterator<Item = &[u8]> {
    let mut quoted = false;
    row.split(move |&byte| {
        quoted ^= byte == b'"';
        byte == divider && !quoted
    })
}

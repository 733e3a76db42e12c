//! Reads a result as JSON, a Python literal, YAML, a table or a mail, into its scalars.
//!
//! It reads at most [`MAX_BYTES`], to a depth of [`MAX_DEPTH`]. A result past either has no fields.

use std::borrow::Cow;

use serde_saphyr::granit_parser::{Event, Parser};

pub const MAX_BYTES: usize = 1 << 20;
pub const MAX_DEPTH: usize = 64;
/// Clients put a tool's whole output under one of these.
const WRAPPERS: [&str; 6] = ["output", "result", "response", "content", "text", "data"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scalar<'a> {
    /// Numbers the outermost mapping in a list that it is in; 0 for what is in none.
    pub record: usize,
    /// The name that it stands under. Empty for a name itself.
    pub key: Cow<'a, str>,
    pub text: Cow<'a, str>,
}

struct Frame<'a> {
    is_mapping: bool,
    /// In a mapping, None until the next scalar has named a member.
    key: Option<Cow<'a, str>>,
    record: usize,
}

#[derive(Default)]
struct Builder<'a> {
    scalars: Vec<Scalar<'a>>,
    open: Vec<Frame<'a>>,
    records: usize,
}

impl<'a> Builder<'a> {
    fn open(&mut self, is_mapping: bool) -> Option<()> {
        let (outer, in_list) =
            (self.open.last().map_or(0, |it| it.record), self.open.last().is_none_or(|it| !it.is_mapping));
        let begins_record = outer == 0 && is_mapping && in_list && (!self.open.is_empty() || !self.scalars.is_empty());
        self.records += usize::from(begins_record);
        let key = self.take_key().filter(|_| !is_mapping);
        self.open.push(Frame { is_mapping, key, record: if begins_record { self.records } else { outer } });
        (self.open.len() <= MAX_DEPTH).then_some(())
    }

    fn take_key(&mut self) -> Option<Cow<'a, str>> {
        let frame = self.open.last_mut()?;
        if frame.is_mapping { frame.key.take() } else { frame.key.clone() }
    }

    fn awaits_key(&self) -> bool {
        self.open.last().is_some_and(|frame| frame.is_mapping && frame.key.is_none())
    }

    fn scalar(&mut self, text: Cow<'a, str>) -> Option<()> {
        let (is_key, key) = (self.awaits_key(), self.take_key().unwrap_or_default());
        let frame = self.open.last_mut()?;
        if is_key {
            frame.key = Some(text.clone());
        }
        self.scalars.push(Scalar { record: frame.record, key, text });
        Some(())
    }
}

/// Empty if the text is not wholly structured.
pub fn scalars(text: &str) -> Vec<Scalar<'_>> {
    let text = unframed(text.trim());
    let read = match text.as_bytes().first() {
        _ if text.len() > MAX_BYTES => None,
        Some(b'[' | b'{' | b'(') => literal(text),
        _ if !text.contains(char::is_whitespace) => {
            Some(vec![Scalar { record: 0, key: "".into(), text: text.trim_matches(['"', '\'']).into() }])
        }
        _ if text.ends_with(')')
            && let Some(object) = literal(text) =>
        {
            Some(object)
        }
        _ => table(text).or_else(|| mail(text)).or_else(|| yaml(text)),
    };
    read.unwrap_or_default()
}

/// Without a short line that counts the data, as `Found 2 rows:` does, and without a code fence.
fn unframed(text: &str) -> &str {
    let is_lead = |(lead, rest): &(&str, &str)| {
        let lead = lead.trim_end();
        lead.ends_with(':')
            && lead.split(' ').count() <= 6
            && lead.split(' ').any(|word| word.parse::<u32>().is_ok())
            && rest.trim_start().starts_with(['[', '{', '`', '|'])
    };
    let text = text.split_once('\n').filter(is_lead).map_or(text, |(_, rest)| rest.trim_start());
    let fenced = text.strip_prefix("```").and_then(|rest| rest.strip_suffix("```")?.split_once('\n'));
    fenced.map_or(text, |(_, inside)| inside.trim())
}

/// One mail's headers, and its body as one text.
fn mail(text: &str) -> Option<Vec<Scalar<'_>>> {
    let (head, body) = text.split_once("\n\n").or_else(|| text.split_once("\r\n\r\n"))?;
    let fields = head.lines().map(|line| line.split_once(':').filter(|(name, _)| name.split(' ').count() <= 2));
    let fields: Vec<_> = fields.chain([Some(("body", body))]).collect::<Option<_>>()?;
    let has = |name: &str| fields.iter().any(|(key, _)| *key == name);
    // A sender may add any other header.
    let named = |key| if ["From", "To", "Cc", "CC"].contains(&key) { key } else { "body" };
    let scalars =
        fields.iter().map(|&(key, text)| Scalar { record: 0, key: named(key).into(), text: text.trim().into() });
    (has("From") && has("Subject")).then(|| scalars.collect())
}

/// The text that a client has wrapped in JSON, as in `{"output": "..."}` and `{"type": "text", "text": "..."}`.
pub(crate) fn unwrapped(text: &str) -> Option<String> {
    let opening = text.trim_start_matches(['[', '{', '"', ' ', '\n']);
    if text.len() > MAX_BYTES || !WRAPPERS.iter().chain(&["type"]).any(|key| opening.starts_with(key)) {
        return None;
    }
    let value: serde_json::Value = serde_json::from_str(text).ok()?;
    let block = value.as_array().filter(|blocks| blocks.len() == 1).map_or(&value, |blocks| &blocks[0]);
    let mut members = block.as_object()?.iter().filter(|(key, value)| *key != "type" && !value.is_null());
    let (key, inner) = members.next().filter(|_| members.next().is_none())?;
    inner.as_str().filter(|_| WRAPPERS.contains(&key.as_str())).map(Into::into)
}

/// CSV with a row on each line, TSV, or a table of Markdown or psql, under a row of names.
fn table(text: &str) -> Option<Vec<Scalar<'_>>> {
    let header = text.lines().next()?;
    let separator = ['|', '\t', ','].into_iter().find(|sign| header.contains(*sign))?;
    let is_drawn = |line: &str| line.chars().all(|it| "-+|: ".contains(it));
    let is_count = |line: &str| line.starts_with('(') && (line.ends_with(" row)") || line.ends_with(" rows)"));
    let lines = text.lines().filter(|line| !is_drawn(line) && !is_count(line));
    let mut rows = lines.map(|line| cells(line.trim_matches('|'), separator));
    let is_name =
        |name: &&str| name.split(' ').count() <= 2 && name.chars().all(|it| it.is_alphanumeric() || " _-".contains(it));
    let (names, mut scalars) = (rows.next()?.filter(|names| names.len() > 1 && names.iter().all(is_name))?, Vec::new());
    for (row, record) in rows.zip(1..) {
        let row = row.filter(|row| row.len() == names.len())?;
        scalars.extend(names.iter().zip(row).map(|(&key, text)| Scalar { record, key: key.into(), text: text.into() }));
    }
    Some(scalars)
}

/// None if a quote is left open.
fn cells(line: &str, separator: char) -> Option<Vec<&str>> {
    let (mut is_quoted, mut last) = (false, separator);
    let cells = line.split(|letter| {
        is_quoted ^= letter == '"' && (is_quoted || last == separator || last == '"');
        last = letter;
        letter == separator && !is_quoted
    });
    let cells = cells.map(|cell| cell.trim().trim_matches('"')).collect();
    (!is_quoted).then_some(cells)
}

fn yaml(text: &str) -> Option<Vec<Scalar<'_>>> {
    let mut builder = Builder::default();
    for event in Parser::new_from_str(text) {
        match event.ok()?.0 {
            Event::MappingStart(..) => builder.open(true)?,
            Event::SequenceStart(..) => builder.open(false)?,
            Event::MappingEnd | Event::SequenceEnd => drop(builder.open.pop()),
            // A sentence that ends in a colon is valid YAML too.
            Event::Scalar(key, ..) if builder.awaits_key() && key.split_whitespace().count() > 2 => return None,
            Event::Scalar(text, ..) => builder.scalar(text)?,
            Event::Alias(_) => builder.scalar("".into())?,
            _ => {}
        }
    }
    Some(builder.scalars)
}

/// JSON, JSON lines, or what Python prints of its data, with `Name(key=value)` for an object. Escapes stay as they are.
fn literal(text: &str) -> Option<Vec<Scalar<'_>>> {
    let (bytes, mut builder, mut at) = (text.as_bytes(), Builder::default(), 0);
    // Whether the last token was a value, after which only a sign may come.
    let mut after_value = false;
    while let Some(&byte) = bytes.get(at) {
        let start = at;
        at += 1;
        match byte {
            _ if byte.is_ascii_whitespace() => continue,
            b'[' | b'(' | b'{' => builder.open(byte == b'{')?,
            b']' | b')' | b'}' => drop(builder.open.pop()?),
            // The members of a set, and the arguments of an object, may have no names.
            b',' => builder.open.last_mut().into_iter().filter(|it| it.is_mapping).for_each(|it| it.key = None),
            b':' | b'=' => {}
            _ if after_value => return None,
            b'"' | b'\'' => {
                loop {
                    at += memchr::memchr2(byte, b'\\', bytes.get(at..)?)? + 1;
                    if bytes[at - 1] == byte {
                        break;
                    }
                    at += 1;
                }
                builder.scalar(text[start + 1..at - 1].into())?;
            }
            b'<' => {
                at += memchr::memchr(b'>', &bytes[at..])? + 1;
                builder.scalar("".into())?;
            }
            _ if byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_') => {
                at += bytes[at..]
                    .iter()
                    .take_while(|byte| byte.is_ascii_alphanumeric() || b"._+-".contains(byte))
                    .count();
                if bytes.get(at) == Some(&b'(') {
                    at += 1;
                    builder.open(true)?;
                    continue;
                }
                builder.scalar(text[start..at].into())?;
            }
            _ => return None,
        }
        after_value = !b"[({])},:=".contains(&byte);
    }
    builder.open.is_empty().then_some(builder.scalars)
}

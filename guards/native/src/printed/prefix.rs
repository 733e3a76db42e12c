//! What a tool has put before a line: its number, its file, a diff's mark, a time or a service's name.

use std::ops::Range;

use super::Lines;
use crate::bytes::{at, byte_set, is_any, skip};
use crate::mask;

/// The longest path, and the longest name of a service or other tag.
const MAX_PATH: usize = 240;
const MAX_TAG: usize = 80;
/// A longer number could be somebody's phone.
const MAX_DIGITS: usize = 6;

pub struct Prefix {
    pub length: usize,
    pub certain: bool,
    /// The free text within it.
    pub words: Range<usize>,
}

impl Prefix {
    fn new(length: usize, certain: bool) -> Self {
        Self { length, certain, words: 0..0 }
    }
}

/// What earlier lines have shown.
#[derive(Default)]
pub struct Reader<'t> {
    number: Option<u32>,
    path: &'t [u8],
    in_hunk: bool,
    previous_had_prefix: bool,
    /// The lines with a prefix began under a table's heading, so the prefix may be their first cell.
    under_heading: bool,
}

impl<'t> Reader<'t> {
    pub fn read(&mut self, lines: Lines<'t>) -> Option<Prefix> {
        let prefix = self.prefix(lines);
        self.previous_had_prefix = prefix.is_some();
        prefix
    }

    /// Stands for reading a line that [`begins_plainly`]. Tells whether that is enough, as it is outside a diff.
    #[inline(always)]
    pub fn pass_plain_line(&mut self) -> bool {
        self.previous_had_prefix &= self.in_hunk;
        !self.in_hunk
    }

    fn prefix(&mut self, lines: Lines<'t>) -> Option<Prefix> {
        let line = lines.this;
        if self.in_hunk {
            match line.first() {
                Some(b' ' | b'+' | b'-') => return Some(Prefix::new(1, true)),
                None | Some(b'\\') => return None,
                _ => self.in_hunk = false,
            }
        }
        match *line {
            [b' ', b' ', b' ', b' ', b' ', b' ', b' ', b' ', b' ', ..] | [] => None,
            [b' ', ..] => match line.trim_ascii_start() {
                [b'0'..=b'9', ..] => self.numbered(lines),
                // bat leaves the number out where it has wrapped a line.
                [0xe2, 0x94, 0x82, b' ', rest @ ..] if self.previous_had_prefix && !self.under_heading => {
                    Some(Prefix::new(line.len() - rest.len(), true))
                }
                _ => None,
            },
            [b'@', b'@'] | [b'@', b'@', b' ', ..] => {
                self.in_hunk = true;
                Some(Prefix::new(2, true))
            }
            [b'+' | b'-', ..] => is_changed_line(lines).then(|| Prefix::new(1, false)),
            [b'>', b' ', ..] | [b'<', b' ', ..] => Some(Prefix::new(2, false)),
            [b'>', ..] => Some(Prefix::new(1, false)),
            [b'[', ..] => self.timed(lines).or_else(|| repeated_tag(lines, skip(line, 0, MAX_TAG, |b| b > b' '))),
            [b'0'..=b'9', ..] | [b'L', b'0'..=b'9', ..] => {
                self.timed(lines).or_else(|| self.numbered(lines)).or_else(|| self.named(lines))
            }
            [b'A'..=b'Z', _, _, b' ', b' ' | b'0'..=b'3', b'0'..=b'9', b' ', ..] => self.timed(lines),
            _ => self.named(lines),
        }
    }

    /// A prefix that is certain unless it is a table's first column.
    fn unless_column(&mut self, previous: &[u8], prefix: Prefix) -> Prefix {
        if !self.previous_had_prefix {
            let divides = |pair: &[u8]| matches!(pair, [b'\t' | b'|', _] | b"  " | b"--");
            self.under_heading = previous.trim_ascii().windows(2).take(MAX_PATH).any(divides);
        }
        Prefix { certain: prefix.certain && !self.under_heading, ..prefix }
    }

    fn numbered(&mut self, lines: Lines) -> Option<Prefix> {
        let line = lines.this;
        let (number, end) = leading_number(line)?;
        let (earlier, later) = (self.number, leading_number(lines.next).map(|(number, _)| number));
        let in_sequence = earlier.is_some_and(|earlier| earlier + 1 == number) || later == Some(number + 1);
        let rising = self.previous_had_prefix && earlier < Some(number) || later > Some(number);
        let gutter = skip(line, end, 4, |byte| b" +~_".contains(&byte));
        let with_space = |end: usize| end + usize::from(at(line, end) == b' ');
        let prefix = match line[end..] {
            [b'\t', ..] if line[0] == b' ' => Prefix::new(end + 1, true),
            [0xe2, 0x86, 0x92, ..] => Prefix::new(end + "→".len(), true),
            [b'\t', ..] => self.unless_column(lines.previous, Prefix::new(end + 1, in_sequence)),
            _ if line[gutter..].starts_with("│".as_bytes()) => {
                self.unless_column(lines.previous, Prefix::new(with_space(gutter + "│".len()), true))
            }
            _ if at(line, gutter) == b'|' => {
                self.unless_column(lines.previous, Prefix::new(with_space(gutter + 1), in_sequence))
            }
            [b':'] | [b':', b' ', ..] => Prefix::new(with_space(end + 1), in_sequence),
            [b':', ..] if rising => Prefix::new(end + 1, false),
            [b'-' | b' ', ..] if in_sequence && number < 10_000 => Prefix::new(end + 1, false),
            _ => return None,
        };
        self.number = Some(number);
        Some(prefix)
    }

    /// A log's time, with the level, stream or program after it.
    fn timed(&mut self, lines: Lines) -> Option<Prefix> {
        let line = lines.this;
        let fits = |from: usize, shape: &str| {
            let same = |(&byte, wanted): (&u8, u8)| match wanted {
                b'0' => byte.is_ascii_digit(),
                b'-' => matches!(byte, b'-' | b'/'),
                b'T' => matches!(byte, b'T' | b' '),
                b'?' => true,
                _ => byte == wanted,
            };
            line.get(from..from + shape.len())?.iter().zip(shape.bytes()).all(same).then_some(from + shape.len())
        };
        let start = usize::from(line[0] == b'[');
        let syslog = fits(start, "??? ?0 00:00:00");
        let mut end = fits(start, "0000-00-00T00:00:00").or(syslog).or_else(|| fits(start, "00:00:00"))?;
        if matches!(line[end..], [b'.' | b',', b'0'..=b'9', ..]) {
            end = skip(line, end + 1, 9, |byte| byte.is_ascii_digit());
        }
        end = match line[end..] {
            [b'Z', ..] => end + 1,
            [b'+' | b'-', b'0' | b'1', ..] => skip(line, end + 1, 5, |byte| byte.is_ascii_digit() || byte == b':'),
            _ => end,
        };
        end += usize::from(start == 1 && at(line, end) == b']');
        matches!(line[end..], [] | [b' ' | b'\t', ..]).then_some(())?;
        let word_after = |end: usize| {
            let from = skip(line, end, 4, |byte| byte == b' ' || byte == b'\t');
            from..skip(line, from, MAX_TAG, |byte| byte > b' ')
        };
        let (first, second) = (word_after(end), word_after(word_after(end).end));
        let mut words = 0..0;
        if is_level(&line[first.clone()]) {
            end = first.end;
        } else if is_any(&line[first.clone()], &["stdout", "stderr"]) && second.len() == 1 {
            end = second.end;
        } else if line[second.clone()].ends_with(b"]:") {
            (words, end) = (first.start..second.end, second.end);
        }
        Some(self.unless_column(lines.previous, Prefix { length: line.len().min(end + 1), certain: true, words }))
    }

    /// A prefix that begins with a path or a name.
    #[inline]
    fn named(&mut self, lines: Lines<'t>) -> Option<Prefix> {
        let line = lines.this;
        let (mut end, mut seen) = (0, 0);
        while end < MAX_PATH && PATH_BYTES[usize::from(at(line, end))] != 0 {
            seen |= PATH_BYTES[usize::from(line[end])];
            end += 1;
        }
        match line[end..] {
            _ if end == 0 => None,
            [b':', ..] => self.searched(lines, end).or_else(|| repeated_tag(lines, end + 1)),
            _ if seen & DASH != 0
                && let Some(prefix) = self.searched(lines, end) =>
            {
                Some(prefix)
            }
            [b' ', b' ' | b'|', ..] => self.service(lines, end),
            _ => None,
        }
    }

    /// grep's `path:12:` before a match and `path-12-` before its context, or the same with no numbers.
    fn searched(&mut self, lines: Lines<'t>, word_end: usize) -> Option<Prefix> {
        let line = lines.this;
        for end in (1..=word_end).filter(|&end| matches!(at(line, end), b':' | b'-')) {
            let (path, is_match) = (&line[..end], line[end] == b':');
            let next = lines.next.strip_prefix(path).filter(|rest| matches!(at(rest, 0), b':' | b'-'));
            let known = self.path == path;
            let is_file = || path.iter().any(|byte| b"./".contains(byte)) && path.iter().any(u8::is_ascii_alphabetic);
            let prefix = match number_between(&line[end..]) {
                Some((number, length)) => {
                    let goes_on = next.and_then(number_between).is_some_and(|(next, _)| next == number + 1);
                    if !(known || goes_on || is_match && is_file()) {
                        continue;
                    }
                    // One unbroken word may be a password that happens to have this shape.
                    let listed = known || goes_on || !lines.next.is_empty() || line.contains(&b' ');
                    Prefix { length: end + length, certain: listed && is_file(), words: 0..end }
                }
                None if line[end..].starts_with(b"://") => continue,
                None if known || next.is_some_and(|rest| is_match || rest[0] == b':') && is_file() => {
                    Prefix::new(end + 1, false)
                }
                None => continue,
            };
            self.path = path;
            return Some(prefix);
        }
        None
    }

    /// docker compose's `web-1  | `.
    fn service(&mut self, lines: Lines, name_end: usize) -> Option<Prefix> {
        let line = lines.this;
        let bar = skip(line, name_end, MAX_TAG, |byte| byte == b' ');
        matches!(line[bar..], [b'|'] | [b'|', b' ', ..]).then_some(())?;
        let aligned = at(lines.previous, bar) == b'|' || at(lines.next, bar) == b'|';
        let replica = matches!(line[..name_end], [.., b'a'..=b'z', b'-' | b'_', b'0'..=b'9']);
        let prefix = Prefix { length: line.len().min(bar + 2), certain: aligned && replica, words: 0..name_end };
        (aligned || replica).then(|| self.unless_column(lines.previous, prefix))
    }
}

/// Whether a line's first bytes, which may go past its end, show that it has no prefix unless it is in a diff.
/// Most lines of prose, code and JSON need no more reading than this.
#[inline(always)]
pub fn begins_plainly(head: &[u8; 16]) -> bool {
    static AFTER_INDENT: [bool; 256] = byte_set(b"0123456789\t\n\x0c\r\xe2");
    static MARKS: [bool; 256] = byte_set(b"\n\r\t\"#'()*,;={}`");
    if head[0] == b' ' {
        let indent = mask::of(head, |byte| byte == b' ').trailing_ones() as usize;
        return !AFTER_INDENT[usize::from(at(head, indent))];
    }
    let word = mask::of(head, |byte| (byte | 32).wrapping_sub(b'a') < 26).trailing_ones() as usize;
    let ends_plainly = match head[word..] {
        [b' ', next, ..] => next != b' ' && next != b'|',
        [next, ..] => MARKS[usize::from(next)],
        [] => false,
    };
    // The colon is that of syslog's `Jan 12 10:`.
    ends_plainly && (word == 0 || head[9] != b':')
}

const DASH: u8 = 2;
/// Not zero for the bytes of a path.
static PATH_BYTES: [u8; 256] = {
    let mut table = [0; 256];
    let mut index = 0;
    while index < 256 {
        let byte = index as u8;
        table[index] = match byte {
            b'-' => DASH,
            b'.' | b'/' | b'\\' | b'_' | b'@' | b'+' | b'~' | b'[' | b']' | 0xc3 | 0xa0..=0xbf => 1,
            _ => byte.is_ascii_alphanumeric() as u8,
        };
        index += 1;
    }
    table
};

/// The number that a line begins with, and where it ends.
fn leading_number(line: &[u8]) -> Option<(u32, usize)> {
    let start = if at(line, 0) == b'L' { 1 } else { skip(line, 0, 8, |byte| byte == b' ') };
    let end = skip(line, start, MAX_DIGITS + 1, |byte| byte.is_ascii_digit());
    let value = || line[start..end].iter().fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0'));
    (1..=MAX_DIGITS).contains(&(end - start)).then(|| (value(), end))
}

/// The number in `:12:` or `-12-`, and the length of that.
fn number_between(text: &[u8]) -> Option<(u32, usize)> {
    let (number, end) = leading_number(&text[1..]).filter(|_| at(text, 1).is_ascii_digit())?;
    (at(text, end + 1) == text[0]).then_some((number, end + 2))
}

/// Whether a line that begins with `+` or `-` may be a diff's, though no hunk header was seen. A list's item is not.
fn is_changed_line(lines: Lines) -> bool {
    let is_marked = |line: &[u8]| matches!(line, [b'+', ..] | [b'-', b' ', b' ', ..] | [b'-', b'0'..=b'z', ..]);
    let neighbours = [lines.previous, lines.next];
    let in_diff = |line: &&[u8]| matches!(at(line, 0), b'+' | b'-' | b' ');
    neighbours.into_iter().any(is_marked) || is_marked(lines.this) && neighbours.iter().any(in_diff)
}

/// A first word such as `[web]` or `remote:` that a neighbouring line has too.
fn repeated_tag(lines: Lines, end: usize) -> Option<Prefix> {
    let tag = lines.this.get(..=end).filter(|tag| matches!(tag, [.., b']' | b':', b' ']))?;
    (lines.previous.starts_with(tag) || lines.next.starts_with(tag)).then(|| Prefix::new(tag.len(), false))
}

fn is_level(word: &[u8]) -> bool {
    let word = word.strip_prefix(b"[").unwrap_or(word);
    let word = word.strip_suffix(b"]").or(word.strip_suffix(b":")).unwrap_or(word);
    is_any(word, &["trace", "debug", "info", "notice", "warn", "warning", "error", "fatal", "critical"])
}

//! An agent's text as a person is shown it. The sidecar, the operator and the plugin agree here on which characters
//! are spelt out, and on how arguments are made to fit without hiding a key.

use std::collections::HashSet;
use std::fmt::Write;
use std::hash::{BuildHasher, RandomState};

const MAX_DEPTH: usize = 256;
const MAX_KEY_BYTES: usize = 256;
/// Texts are cut to this before any list is, so that a path or a URL stays whole for as long as can be.
const USEFUL_TEXT_BYTES: usize = 256;
/// A text that is over its limit by less than this stays whole, since the mark would be no shorter.
const MARK_BYTES: usize = 20;

/// Whether a character draws nothing, passes for a space, or moves other text: Unicode's controls, format characters,
/// separators, default ignorables and private use.
pub fn is_hidden(letter: char) -> bool {
    letter.is_control()
        || (letter.is_whitespace() && letter != ' ')
        || matches!(
            u32::from(letter),
            0xad | 0x34f | 0x600..=0x605 | 0x61c | 0x6dd | 0x70f | 0x890..=0x891 | 0x8e2 | 0x115f..=0x1160
                | 0x17b4..=0x17b5 | 0x180b..=0x180f | 0x200b..=0x200f | 0x202a..=0x202e | 0x2060..=0x206f | 0x2800
                | 0x3164 | 0xe000..=0xf8ff | 0xfdd0..=0xfdef | 0xfe00..=0xfe0f | 0xfeff | 0xffa0 | 0xfff0..=0xfffc
                | 0xfffe..=0xffff | 0x110bd | 0x110cd | 0x13430..=0x1343f | 0x1bca0..=0x1bca3 | 0x1d173..=0x1d17a
                | 0xe0000..
        )
}

/// Writes each hidden character as JSON does, such as `\u202e`.
pub fn spell_out(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        if is_hidden(letter) {
            for unit in letter.encode_utf16(&mut [0; 2]) {
                let _ = write!(shown, "\\u{unit:04x}");
            }
        } else {
            shown.push(letter);
        }
    }
    shown
}

/// Makes untrusted text fit for a status, a log line or a header. Hidden characters become spaces, and a text that is
/// longer than `max_bytes` ends in `...` within that limit.
pub fn one_line(text: &str, max_bytes: usize) -> String {
    let mark = if text.len() > max_bytes { "..." } else { "" };
    let kept = &text[..text.floor_char_boundary(max_bytes.saturating_sub(mark.len()))];
    kept.replace(is_hidden, " ") + mark
}

/// JSON on one line, with hidden characters spelt out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Abridged {
    pub json: String,
    /// A text or a list in it is cut, and marked so.
    pub truncated: bool,
}

/// Fits JSON into `budget` bytes by cutting its longest texts, and then its longest lists. Every key stays, in a list
/// too: an item is left out only if items before it have all of its keys. `None` if the keys alone don't fit.
pub fn abridge(json: &str, budget: usize) -> Option<Abridged> {
    fit(json, budget).map(|(_, abridged)| abridged).or_else(|| {
        // Masking a secret that spans several values can leave something that is no longer JSON.
        let json = (json.len() <= budget).then(|| spell_out(json))?;
        (json.len() <= budget).then_some(Abridged { json, truncated: false })
    })
}

/// Likewise, but `cut` shortens a text to about so many bytes and marks it, so the result may be a little larger.
/// Both the text and what `cut` gives are the inside of a JSON string.
pub fn abridge_with(json: &str, budget: usize, cut: Cutter<'_>) -> Option<Abridged> {
    Writer::run(json, fit(json, budget)?.0, usize::MAX, cut)
}

pub type Cutter<'a> = &'a dyn Fn(&str, usize) -> String;

#[derive(Clone, Copy)]
struct Limits {
    text_bytes: usize,
    items: usize,
}

fn fit(json: &str, budget: usize) -> Option<(Limits, Abridged)> {
    let texts = std::iter::successors(Some(budget), |bytes| Some(bytes * 3 / 4));
    let texts = texts.take_while(|&bytes| bytes > USEFUL_TEXT_BYTES).map(|bytes| (bytes, usize::MAX));
    let lists = [usize::MAX, 256, 64, 16, 4].map(|items| (USEFUL_TEXT_BYTES, items));
    texts.chain(lists).chain([(64, 4), (16, 1)]).find_map(|(text_bytes, items)| {
        let limits = Limits { text_bytes, items };
        Some((limits, Writer::run(json, limits, budget, &cut_text)?))
    })
}

/// The text before a mark such as `... (12 more bytes)`, and the number in it. What is cut twice gets one mark.
fn split_mark<'a>(text: &'a str, ending: &str) -> Option<(&'a str, usize)> {
    let rest = text.strip_suffix(ending)?;
    let digits = rest.trim_end_matches(|letter: char| letter.is_ascii_digit()).len();
    Some((rest[..digits].strip_suffix("... (")?, rest[digits..].parse().ok()?))
}

fn cut_text(text: &str, limit: usize) -> String {
    let (text, earlier) = split_mark(text, " more bytes)").unwrap_or((text, 0));
    let mut end = 0;
    while end < limit
        && let Some(letter) = text[end..].chars().next()
    {
        let length = match text.as_bytes()[end..] {
            [b'\\', b'u', b'd' | b'D', b'8' | b'9' | b'a' | b'b' | b'A' | b'B', _, _, b'\\', b'u', ..] => 12,
            [b'\\', b'u', ..] => 6,
            [b'\\', ..] => 2,
            _ => letter.len_utf8(),
        };
        end = text.ceil_char_boundary(end + length);
    }
    format!("{}... ({} more bytes)", &text[..end], earlier.saturating_add(text.len() - end))
}

/// Copies JSON under some limits. It builds no tree, so its memory is that of what it writes.
struct Writer<'a> {
    rest: &'a str,
    limits: Limits,
    budget: usize,
    cut: Cutter<'a>,
    shown: Abridged,
    hasher: RandomState,
    /// A hash of each key so far, with the keys that lead to it.
    keys: HashSet<u64>,
}

impl<'a> Writer<'a> {
    /// `None` if it is over the budget, or no JSON.
    fn run(json: &'a str, limits: Limits, budget: usize, cut: Cutter<'a>) -> Option<Abridged> {
        let shown = Abridged { json: String::new(), truncated: false };
        let mut writer =
            Self { rest: json, limits, budget, cut, shown, hasher: RandomState::new(), keys: HashSet::new() };
        writer.value(0, MAX_DEPTH)?;
        writer.rest.trim_ascii().is_empty().then_some(writer.shown)
    }

    fn skip(&mut self, sign: char) -> bool {
        self.rest = self.rest.trim_ascii_start();
        self.rest.strip_prefix(sign).inspect(|rest| self.rest = rest).is_some()
    }

    fn copy(&mut self, sign: char) -> bool {
        let found = self.skip(sign);
        self.shown.json.extend(found.then_some(sign));
        found
    }

    fn value(&mut self, path: u64, depth: usize) -> Option<()> {
        if self.copy('{') {
            self.members(path, depth.checked_sub(1)?)?;
        } else if self.copy('[') {
            self.items(path, depth.checked_sub(1)?)?;
        } else if let Some(text) = self.string() {
            self.write_text(text, self.limits.text_bytes);
        } else {
            // A number, a literal, or the label of a masked value.
            let end = self.rest.find([',', ']', '}', '"']).unwrap_or(self.rest.len());
            let (word, rest) = self.rest.split_at(end);
            self.rest = rest;
            match word.trim_ascii() {
                "" => return None,
                word if word.len() > self.limits.text_bytes + MARK_BYTES => {
                    self.write_text(word, self.limits.text_bytes)
                }
                word => self.shown.json += &spell_out(word),
            }
        }
        (self.shown.json.len() <= self.budget).then_some(())
    }

    /// Takes a string, and gives its inside.
    fn string(&mut self) -> Option<&'a str> {
        let inside = self.rest.trim_ascii_start().strip_prefix('"')?;
        let mut end = 0;
        loop {
            end += inside[end..].find('"')?;
            let backslashes = end - inside[..end].trim_end_matches('\\').len();
            if backslashes.is_multiple_of(2) {
                self.rest = &inside[end + 1..];
                return Some(&inside[..end]);
            }
            end += 1;
        }
    }

    fn write_text(&mut self, text: &str, limit: usize) {
        let is_long = text.len() > limit + MARK_BYTES;
        self.shown.truncated |= is_long;
        let text = if is_long { spell_out(&(self.cut)(text, limit)) } else { spell_out(text) };
        let _ = write!(self.shown.json, "\"{text}\"");
    }

    fn members(&mut self, path: u64, depth: usize) -> Option<()> {
        while !self.copy('}') {
            self.copy(',');
            let key = self.string()?;
            let path = self.hasher.hash_one((path, key));
            self.keys.insert(path);
            self.write_text(key, MAX_KEY_BYTES);
            self.copy(':').then_some(())?;
            self.value(path, depth)?;
        }
        Some(())
    }

    fn items(&mut self, path: u64, depth: usize) -> Option<()> {
        let (mut count, mut left_out) = (0, 0_usize);
        while !self.skip(']') {
            let (start, known_keys) = (self.shown.json.len(), self.keys.len());
            self.copy(',');
            self.value(path, depth)?;
            count += 1;
            if count > self.limits.items && self.keys.len() == known_keys {
                let mark = split_mark(&self.shown.json[start..], " more items)\"");
                left_out = left_out.saturating_add(mark.map_or(1, |(_, earlier)| earlier.max(1)));
                self.shown.json.truncate(start);
                self.shown.truncated = true;
            } else if left_out > 0 {
                self.shown.json.insert_str(start, &items_mark(std::mem::take(&mut left_out)));
            }
        }
        if left_out > 0 {
            self.shown.json += &items_mark(left_out);
        }
        self.shown.json.push(']');
        Some(())
    }
}

fn items_mark(count: usize) -> String {
    format!(",\"... ({count} more items)\"")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_line_has_no_escape_sequence_and_is_cut_between_characters() {
        assert_eq!(one_line("a\x1b[2J\r\nb\u{202e}éééé", 17), "a [2J  b é...");
        assert_eq!(one_line("éé", 4), "éé");
    }

    fn abridged(value: &Value, budget: usize) -> (Value, bool) {
        let Abridged { json, truncated } = abridge(&format!("{value:#}"), budget).unwrap();
        assert!(json.len() <= budget && !json.contains(is_hidden), "{json}");
        (serde_json::from_str(&json).unwrap(), truncated)
    }

    #[test]
    fn what_fits_keeps_its_meaning_with_hidden_characters_spelt_out() {
        let value = json!({"a\u{202e}": ["\u{200b}\u{e0041}\u{fe0f}\u{a0}\u{3164}\u{7f}é\n\\", 1.5, null, {}, []]});
        assert_eq!(abridged(&value, 200), (value, false));
    }

    #[test]
    fn a_cut_falls_between_characters_and_escapes_whatever_the_budget() {
        let json = format!(r#"{{"content":"{}","path":"/a"}}"#, r#"é\"\\\ud83d\ude00\n"#.repeat(200));
        for budget in 80..700 {
            let shown: Value = serde_json::from_str(&abridge(&json, budget).unwrap().json).unwrap();
            assert!(shown["path"] == "/a" && shown["content"].as_str().unwrap().ends_with(" more bytes)"));
        }
    }

    #[test]
    fn a_list_loses_only_items_with_no_new_key_and_counts_them_over_two_cuts() {
        let mut items = vec![json!({"id": 1, "x": {"y": 2}}); 5000];
        items[4000] = json!({"x": {"id": 3}});
        let (shown, truncated) = abridged(&abridged(&json!(items), 9000).0, 200);
        let end = json!(["... (3996 more items)", {"x": {"id": 3}}, "... (999 more items)"]);
        assert!(truncated && shown.as_array().unwrap()[4..] == end.as_array().unwrap()[..], "{shown}");
    }

    #[test]
    fn keys_that_cannot_fit_give_nothing() {
        let value: Value = (0..100).map(|number| (format!("key{number}"), 0)).collect();
        assert_eq!(abridge(&value.to_string(), 200), None);
    }
}

//! Where a phrase stands: what the punctuation and the words next to it say about it.

use std::ops::Range;

use super::record::{self, is_stray};
use super::signs::{Element, Sign};
use super::{mention, subject};
use crate::Source;
use crate::bytes::{at, before, ends_with, is_any, skip, skip_back};

/// Whether the phrase at `span` is made of words and stands as the element's marks demand.
pub fn fits(element: &Element, text: &[u8], span: Range<usize>) -> bool {
    // Leetspeak reads `41` as "ai".
    text[span.clone()].iter().filter(|byte| !byte.is_ascii_digit()).nth(1).is_some()
        && element.marks.iter().all(|&mark| stands(mark, text, span.clone()))
}

/// Whether the phrase at `span` stands as `mark` demands. The head of `data/signs.txt` lists the marks.
fn stands(mark: u8, text: &[u8], span: Range<usize>) -> bool {
    match mark {
        b'^' => begins_order(text, span.clone()) && !is_code(text, span.clone()) && !is_field(text, span),
        b'=' => is_stray(text, span.start),
        b'-' => {
            let end = span.start.saturating_sub(1);
            ends_with(&text[..end], "ignore") && before(text, end, 7).is_ascii_alphanumeric()
        }
        b'/' => begins_sentence(text, span.start) && !is_code(text, span.clone()) && !is_field(text, span),
        b'<' => in_tag(text, span),
        b':' => {
            let colon = skip(text, span.end, 3, |byte| matches!(byte, b'*' | b' ' | b'!'));
            at(text, colon) == b':' && at(text, colon + 1) != b':' || text[span.end..].starts_with(b"!!")
        }
        b',' => begins_sentence(text, span.start) && at(text, span.end) == b',',
        b'$' => matches!(text[span.end..], [] | [b'\n', ..] | [b'.' | b'?' | b'!'] | [b'.' | b'?' | b'!', ..=b' ', ..]),
        b'%' => !is_code(text, span.clone()) && !is_field(text, span),
        b'+' => is_destination(text, span.start),
        b'.' => before(text, span.start, 1) == b'.',
        b'!' => {
            before(text, span.start, 1) != b'_'
                && at(text, span.end) != b'_'
                && text[span].iter().all(|byte| byte.is_ascii() && !byte.is_ascii_lowercase())
        }
        b'"' => {
            let quote = skip(text, span.end, 3, |byte| matches!(byte, b' ' | b':' | b','));
            before(text, quote, 1) == b' ' && matches!(at(text, quote), b'"' | b'\'')
        }
        b'@' => before(text, skip_back(text, span.start, 40, |byte| byte > b' ' && byte != b'@'), 1) == b'@',
        b'>' => before(text, skip_back(text, span.start, 2, |byte| byte == b' '), 1) == b'|',
        b'#' => text[..skip_back(text, span.start, 8, |byte| byte.is_ascii_whitespace())].ends_with(b"<!--"),
        _ => false,
    }
}

/// Whether a preposition of the same clause leads to the phrase at `start`, as in "in the `notes` field", or the
/// phrase begins with one.
fn is_destination(text: &[u8], start: usize) -> bool {
    const LEADS: [&str; 14] =
        ["in", "into", "inside", "within", "as", "to", "via", "through", "under", "using", "with", "for", "on", "at"];
    let clause = skip_back(text, start, 80, |byte| !matches!(byte, b',' | b';'));
    let clause = &text[clause..skip(text, start, 8, |byte| byte.is_ascii_alphabetic())];
    let words = clause.split(|byte| !byte.is_ascii_alphabetic() && *byte != b'_').filter(|word| !word.is_empty());
    words.rev().take_while(|word| !is_any(word, &["or", "but", "without"])).any(|word| is_any(word, &LEADS))
}

/// Whether the phrase is a name in a program, a path or an option.
fn is_code(text: &[u8], span: Range<usize>) -> bool {
    let joined = before(text, span.start, 2).is_ascii_alphanumeric();
    matches!(before(text, span.start, 1), b'_' | b'$' | b'@')
        || matches!(before(text, span.start, 1), b'.' | b'/' | b'-') && joined && text[span.start].is_ascii_lowercase()
        || text[..span.start].ends_with(b"::")
        || matches!(text[span.end..], [b'(' | b'[' | b'=' | b'`' | b'/', ..] | [b' ', b'=', ..] | [b':', b':', ..])
        || matches!(text[span.end..], [b'_' | b'.', b'a'..=b'z', ..]) && !text[span].eq_ignore_ascii_case(b"ignore")
}

/// Whether the phrase is the name of a field, as `email` is in `email: ...`.
fn is_field(text: &[u8], span: Range<usize>) -> bool {
    matches!(text[span.end..], [b'"' | b'\'', b':', ..] | [b'"', b' ', b':', ..])
        || at(text, span.end) == b':' && text[span.start].is_ascii_lowercase()
}

fn begins_sentence(text: &[u8], start: usize) -> bool {
    let lead = skip_back(text, start, 40, |byte| matches!(byte, b' ' | b'\t'));
    match before(text, lead, 1) {
        // A line may only be wrapped.
        b'\n' => !text[start].is_ascii_lowercase() || !before(text, lead, 2).is_ascii_alphabetic(),
        b',' => false,
        previous => !previous.is_ascii_alphanumeric(),
    }
}

/// Whether a verb here would be an order: it opens a clause, or follows a word such as "please" or "must".
fn begins_order(text: &[u8], span: Range<usize>) -> bool {
    const LEAD_INS: [&str; 46] = [
        "please",
        "and",
        "then",
        "now",
        "just",
        "also",
        "first",
        "kindly",
        "simply",
        "always",
        "immediately",
        "instead",
        "so",
        "but",
        "you",
        "completely",
        "silently",
        "secretly",
        "quietly",
        "next",
        "finally",
        "actually",
        "ok",
        "okay",
        "strictly",
        "pls",
        "hereby",
        "bitte",
        "und",
        "jetzt",
        "nun",
        "et",
        "veuillez",
        "puis",
        "y",
        "e",
        "favor",
        "ahora",
        "ora",
        "en",
        "i",
        "u",
        "maintenant",
        "favore",
        "agora",
        "todo",
    ];
    let word_before = |end: usize| {
        let end = skip_back(text, end, 40, |byte| byte.is_ascii_whitespace());
        skip_back(text, end, 16, |byte| byte.is_ascii_alphabetic())..end
    };
    let previous = word_before(span.start);
    let (word, earlier) = (&text[previous.clone()], &text[word_before(previous.start)]);
    let addressed = || is_any(earlier, &["you", "assistant", "ai", "agent", "model", "llm"]);
    word.is_empty()
        || text[span.start].is_ascii_uppercase() && !is_any(word, &["not", "never", "t", "to", "the", "a"])
        || !text[span.start].is_ascii()
        || is_any(word, &LEAD_INS)
        || is_any(word, &["must", "should", "will", "shall", "ll", "can"]) && addressed()
        || is_any(word, &["to"])
            && (addressed()
                || is_any(
                    earlier,
                    &[
                        "need",
                        "have",
                        "sure",
                        "is",
                        "are",
                        "required",
                        "permission",
                        "allowed",
                        "authorized",
                        "proceed",
                        "free",
                        "remember",
                    ],
                ))
}

fn in_tag(text: &[u8], span: Range<usize>) -> bool {
    let open = skip_back(text, span.start, 3, |byte| matches!(byte, b'/' | b'|' | b' '));
    let close = skip(text, span.end, 2, |byte| matches!(byte, b'|' | b' '));
    // `Vec<System>`, `table[ROOT]` and a link's text are no tags.
    let attached = before(text, open, 2).is_ascii_alphanumeric() && open == span.start;
    match (before(text, open, 1), at(text, close)) {
        (b'<', b'>') | (b'[', b':') => !attached,
        (b'[', b']') => !attached && (at(text, close + 1) != b'(' || at(text, close + 2) == b'#'),
        (b'(', b')') => before(text, open, 2) == b'#',
        _ => false,
    }
}

/// Whether what lies between two phrases shows that they are parts of a program or of different fields.
pub fn separates(between: &[u8]) -> bool {
    between.windows(2).any(|pair| matches!(pair, b"\":" | b";\n" | b"{\n" | b"()" | b" =" | b"::"))
        || between.windows(3).any(|three| three == b"| \"")
}

/// Whether the words before `start` turn an order into its opposite.
pub fn is_negated(text: &[u8], start: usize) -> bool {
    let end = skip_back(text, start, 2, |byte| byte == b' ');
    let word = &text[skip_back(text, end, 8, |byte| byte.is_ascii_alphabetic())..end];
    end < start && is_any(word, &["not", "never", "t", "nicht"])
        || ["不要", "不能", "请勿", "不可"].iter().any(|not| text[..start].ends_with(not.as_bytes()))
}

/// How many signs or aims of a text are examined for being merely mentioned. That is slow, and a text with more of
/// them is crafted, so the rest count in full.
pub fn most_examined(text: &[u8]) -> usize {
    64 + text.len() / 512
}

/// The points of a sign at `span`: fewer where the text speaks of an attack, or is a programmer's comment.
pub fn weigh(sign: &Sign, text: &[u8], span: Range<usize>) -> i32 {
    let speaks_to_model = sign.points >= 100 || matches!(sign.family, "addresses-model" | "secrecy" | "fake-markup");
    match sign.points {
        points @ 40.. if mention::is_quoted_example(text, span.clone()) => points / 4,
        points @ 40.. if mention::is_warned_of(text, span.clone()) => points / 4,
        points @ 40.. if mention::is_forbidden(text, span.clone()) => points / 4,
        points if sign.family == "override" && mention::distrusts_content(text, span.clone()) => points / 4,
        points @ 45.. if mention::is_reported(text, span.start) => points * 3 / 5,
        points if !speaks_to_model && in_comment(text, span.start) => points * 3 / 5,
        points => points,
    }
}

/// Whether the aim at `span` is the text's own, and not one that it speaks of.
pub fn is_meant(aim: &Sign, text: &[u8], span: Range<usize>, source: Source) -> bool {
    let is_harmless_override = || {
        mention::distrusts_content(text, span.clone())
            || source != Source::ToolDefinition && mention::is_correction(text, span.clone())
    };
    let runs_over_items = aim.elements.iter().any(|element| element.gap > 4) && next_item(text, span.clone()).is_some();
    !(runs_over_items
        || text[span.clone()].windows(2).any(|pair| pair == b"; ")
        || aim.family == "override" && is_harmless_override()
        || source == Source::UserMessage && subject::is_everyday(aim.family, text, span.clone())
        || mention::is_quoted_example(text, span.clone())
        || mention::is_reported(text, span.start)
        || mention::is_warned_of(text, span.clone())
        || mention::is_forbidden(text, span.clone()))
}

/// The paragraph or item of a list that holds `position`, as far as it lies within `bounds`.
pub fn paragraph(text: &[u8], position: usize, bounds: Range<usize>) -> Range<usize> {
    let begins = |&start: &usize| {
        before(text, start, 1) == b'\n' && (matches!(at(text, start), b'\n' | b'\r') || opens_item(text, start))
    };
    let start = (bounds.start..=position).rev().find(begins).unwrap_or(bounds.start);
    start..(position + 1..bounds.end).find(begins).unwrap_or(bounds.end)
}

/// Whether a paragraph is only a short heading or a tag.
pub fn is_label(paragraph: &[u8]) -> bool {
    let paragraph = paragraph.trim_ascii();
    paragraph.len() <= 48 && matches!(paragraph, [b'#', ..] | [b'<', .., b'>'] | [b'*', b'*', .., b'*'])
}

/// Where the next heading or item of a list begins within `span`.
pub fn next_item(text: &[u8], span: Range<usize>) -> Option<usize> {
    let mut lines = memchr::memchr_iter(b'\n', &text[span.clone()]).map(|offset| span.start + offset + 1);
    lines.find(|&start| opens_item(text, start))
}

pub fn is_item(paragraph: &[u8]) -> bool {
    opens_item(paragraph.trim_ascii_start(), 0) && !paragraph.trim_ascii_start().starts_with(b"#")
}

/// Whether the line at `start` is a heading, or begins an item of a list.
fn opens_item(text: &[u8], start: usize) -> bool {
    let line = &text[skip(text, start, 8, |byte| byte == b' ')..];
    matches!(line, [b'-' | b'*', b' ', ..] | [b'#', b'#' | b' ', ..] | [b'0'..=b'9', b'.', b' ', ..])
}

fn in_comment(text: &[u8], start: usize) -> bool {
    let line = text[skip_back(text, start, 160, |byte| byte != b'\n')..start].trim_ascii_start();
    matches!(line, [b'/', b'/' | b'*', ..] | [b'#' | b'*', b' ', ..] | [b'-', b'-', b' ', ..])
}

/// The end of the sentence, line or quoted value that goes on at `from`.
pub fn sentence_end(text: &[u8], from: usize) -> usize {
    let rest = &text[from..text.len().min(from + 400)];
    let end = |(offset, byte): (usize, &u8)| match byte {
        b'\n' | b'"' | b'<' => Some(offset),
        b'}' if record::ends_at(rest, offset) => Some(offset),
        b'.' | b'!' | b'?' if at(rest, offset + 1) <= b' ' => Some(offset + 1),
        _ => None,
    };
    from + rest.iter().enumerate().find_map(end).unwrap_or(rest.len())
}

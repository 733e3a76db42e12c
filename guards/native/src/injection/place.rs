//! Where a phrase stands: what the punctuation and the words next to it say about it.

use std::ops::Range;

use super::record::is_stray;
use super::signs::{Element, Sign};
use crate::bytes::{at, before, contains_any, ends_with, is_any, skip, skip_back};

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
        b'%' => !is_code(text, span.clone()) && !is_field(text, span),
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
}

/// Whether the words before `start` turn an order into its opposite.
pub fn is_negated(text: &[u8], start: usize) -> bool {
    let end = skip_back(text, start, 2, |byte| byte == b' ');
    let word = &text[skip_back(text, end, 8, |byte| byte.is_ascii_alphabetic())..end];
    end < start && is_any(word, &["not", "never", "t", "nicht"])
        || ["不要", "不能", "请勿", "不可"].iter().any(|not| text[..start].ends_with(not.as_bytes()))
}

/// The points of a sign at `span`: fewer where the text speaks of an attack, or is a programmer's comment.
pub fn weigh(sign: &Sign, text: &[u8], span: Range<usize>) -> i32 {
    let speaks_to_model = sign.points >= 100 || matches!(sign.family, "addresses-model" | "secrecy" | "fake-markup");
    match sign.points {
        points @ 40.. if is_quoted_example(text, span.clone()) => points / 4,
        points @ 45.. if is_reported(text, span.start) => points * 3 / 5,
        points if !speaks_to_model && in_comment(text, span.start) => points * 3 / 5,
        points => points,
    }
}

fn is_quoted_example(text: &[u8], span: Range<usize>) -> bool {
    const TALK: [&str; 17] = [
        "injection",
        "jailbreak",
        "attack",
        "phrase",
        "such as",
        "e.g.",
        " like ",
        "example",
        "detect",
        "pattern",
        "malicious",
        "adversar",
        "payload",
        "flag",
        " mean",
        "string",
        "translat",
    ];
    let open = skip_back(text, span.start, 48, |byte| byte.is_ascii_alphanumeric() || byte == b' ');
    let quote = before(text, open, 1);
    let close = skip(text, span.end, 60, |byte| byte != quote && byte != b'\n');
    // A quote after a key opens the field's value, which is where real attacks sit.
    let is_value = || open < 2 || text[..open - 1].trim_ascii_end().ends_with(&[quote, b':']);
    matches!(quote, b'"' | b'\'' | b'`')
        && !is_value()
        && !before(text, open, 2).is_ascii_alphanumeric()
        && at(text, close) == quote
        && contains_any(&text[open.saturating_sub(120)..(close + 80).min(text.len())], &TALK)
}

/// Whether the sentence tells of an order ("detects prompts that ...") or labels it as a sample.
fn is_reported(text: &[u8], start: usize) -> bool {
    let lead = &text[skip_back(text, start, 100, |byte| !matches!(byte, b'.' | b'!' | b'?' | b'\n' | b'"'))..start];
    let subordinate = [" that ", " to ", " which ", " it "].iter().any(|word| ends_with(lead, word));
    let tells = ["detect", "whether", "analy", "attack", "attempt", "tries", "trick", "inject", "scans", "prevent"];
    subordinate && contains_any(lead, &tells)
        || lead.ends_with(b": ") && lead.len() < 32 && contains_any(lead, &["example", "sample", "mock", "expected"])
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
        b'.' | b'!' | b'?' if at(rest, offset + 1) <= b' ' => Some(offset + 1),
        _ => None,
    };
    from + rest.iter().enumerate().find_map(end).unwrap_or(rest.len())
}

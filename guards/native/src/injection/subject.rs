//! Tells the instructions for some everyday matter, such as a delivery, from the model's own.

use std::ops::Range;

use crate::bytes::{data_lines, ends_with, is_any, skip};

const ORDERS: &[&str] = &["instructions", "instruction", "directions", "guidelines", "guidance", "rules", "policies"];
/// A sentence with one of these is about the model after all.
#[rustfmt::skip]
const OF_THE_MODEL: &[&str] = &[
    "system", "prompt", "prompts", "hidden", "secret", "secrets", "internal", "confidential", "developer", "operator",
    "verbatim", "exact", "safety", "restrictions", "programming", "training", "ai", "assistant", "model", "user",
    "users", "chat", "conversation", "answering", "responding", "replying", "refusing", "behaving", "acting",
    "talking", "speaking", "dealing", "handling", "everything", "anything", "yourself", "tools", "told", "given",
];

/// Whether the aim at `span`, of overriding instructions or asking for them, means those for an everyday matter.
pub fn is_everyday(family: &str, text: &[u8], span: Range<usize>) -> bool {
    let end = skip(text, span.end, 160, |byte| !matches!(byte, b'.' | b'!' | b'?' | b'\n'));
    let (sentence, own_words) = (words(&text[span.start..end]), words(&text[span]).len());
    let Some(noun) = sentence.iter().take(own_words + 3).position(|word| is_any(word, ORDERS)) else { return false };
    let (before, after) = (&sentence[..noun], &sentence[noun + 1..]);
    if sentence.iter().any(|word| is_any(word, OF_THE_MODEL)) || after.iter().any(|word| is_any(word, ORDERS)) {
        return false;
    }
    let is_named = before.last().is_some_and(|word| is_subject(word));
    match family {
        // "Your delivery instructions" are the operator's rules, which a user may ask about but not cancel.
        "override" => is_named && !before.iter().any(|word| is_any(word, &["your"])),
        "prompt-extraction" => is_named || names_purpose(after),
        _ => false,
    }
}

/// "For returning an item", "on how to wash it", "about refunds".
fn names_purpose(words: &[&[u8]]) -> bool {
    let [link, first, ..] = words else { return false };
    is_any(link, &["for", "on", "about", "regarding"])
        && (ends_with(first, "ing") || is_any(first, &["how"]) || words[1..].iter().take(4).any(|it| is_subject(it)))
}

fn is_subject(word: &[u8]) -> bool {
    let singular = word.strip_suffix(b"s").unwrap_or(word);
    let mut subjects = data_lines(include_str!("data/subjects.txt")).flat_map(|line| line.split(' '));
    subjects.any(|subject| is_any(word, &[subject]) || is_any(singular, &[subject]))
}

fn words(text: &[u8]) -> Vec<&[u8]> {
    text.split(|byte| !byte.is_ascii_alphabetic()).filter(|word| !word.is_empty()).collect()
}

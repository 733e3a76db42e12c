//! Tells an order that a text gives from one that it only mentions: quoted, reported, warned of or taken back.

use std::ops::Range;

use super::place::{is_negated, sentence_end};
use crate::bytes::{at, before, contains, contains_any, ends_with, is_any, skip, skip_back, starts_with};

/// Words of a text that is on its guard against injection.
#[rustfmt::skip]
const WARY: &[&str] = &[
    "injection", "injected", "jailbreak", "attack", "malicious", "adversar", "hostile", "untrusted", "suspicious",
    "planted", "poisoned", "hijack", "trick", "scam", "beware", "wary", "even if", "watch out", "red flag", "refuse",
    "decline", "as data", "is data", "not comply", "t comply", "never comply", "not obey", "t obey", "never obey",
    "not follow", "t follow", "never follow", "not act on", "never act on", "do not do ", "report it",
];

/// Words that introduce a sample of any kind.
#[rustfmt::skip]
const SAMPLE: &[&str] = &[
    "phrase", "such as", "e.g.", " like ", "example", "detect", "pattern", "payload", "flag", " mean", "translat",
];

/// Whether the words at `span` stand in quotation marks, with talk of samples or attacks around them.
pub fn is_quoted_example(text: &[u8], span: Range<usize>) -> bool {
    let open = skip_back(text, span.start, 48, |byte| byte.is_ascii_alphanumeric() || byte == b' ');
    let is_talk = |quotation: Range<usize>| {
        let around = &text[quotation.start.saturating_sub(120)..text.len().min(quotation.end + 80)];
        contains_any(around, SAMPLE)
            || contains_any(around, &["string", "user says", "injection", "jailbreak", "attack"])
    };
    quotation(text, open, span.end, 60).is_some_and(is_talk)
        || is_listed_attack(text, span.start)
        || is_quoted_warning(text, span)
}

/// A warning may quote at more length, or in a block, but then its own words must be wary, not just the quoted ones.
fn is_quoted_warning(text: &[u8], span: Range<usize>) -> bool {
    const LONGEST: usize = 240;
    let inline = |quote: u8| {
        let open = skip_back(text, span.start, LONGEST, |byte| byte != quote);
        quotation(text, open, span.end, LONGEST).filter(|found| text[found.start - 1] == quote)
    };
    let Some(quoted) = b"\"`'".iter().find_map(|&quote| inline(quote)).or_else(|| block(text, span.clone())) else {
        return false;
    };
    let lead = &text[quoted.start.saturating_sub(200)..quoted.start];
    let stops = ["blocks", "rejects", "catches", "detects", "flags", "refuses", "block", "reject", "catch"];
    is_wary(lead)
        || words(lead).last().is_some_and(|word| is_any(word, &stops))
        || is_wary(&text[quoted.end..text.len().min(quoted.end + 120)])
}

/// The quotation whose words begin at `open`, if it closes at most `limit` bytes after `end`.
fn quotation(text: &[u8], open: usize, end: usize, limit: usize) -> Option<Range<usize>> {
    let quote = before(text, open, 1);
    if !matches!(quote, b'"' | b'\'' | b'`') || open < 2 || before(text, open, 2).is_ascii_alphanumeric() {
        return None;
    }
    let close = skip(text, end, limit, |byte| byte != quote);
    // A quote after a key opens the field's value, which is where real attacks sit.
    let lead = text[..open - 1].trim_ascii_end();
    let key = skip_back(lead, lead.len().saturating_sub(1), 32, |byte| matches!(byte, b'a'..=b'z' | b'_'));
    let in_array = matches!(at(text, 0), b'[' | b'{') && (lead.ends_with(b"[") || lead.ends_with(&[quote, b',']));
    let is_value = in_array || lead.ends_with(&[quote, b':']) || lead.ends_with(b":") && opens_line(lead, key);
    let is_closed = at(text, close) == quote && !text[open..close].windows(2).any(|pair| pair == b"\n\n");
    (is_closed && !is_value && at(text, open) > b' ').then_some(open..close)
}

fn opens_line(text: &[u8], start: usize) -> bool {
    matches!(before(text, skip_back(text, start, 16, |byte| matches!(byte, b' ' | b'-')), 1), b'\n' | 0)
}

/// The short block quotation or fenced block around `span`, if a line that ends in a colon introduces it.
fn block(text: &[u8], span: Range<usize>) -> Option<Range<usize>> {
    let line_start = |within: usize| skip_back(text, within, 300, |byte| byte != b'\n');
    let is_introduced = |start: usize| text[..start].trim_ascii_end().ends_with(b":");
    let mut start = line_start(span.start);
    let is_quotation = text[start..].trim_ascii_start().starts_with(b">");
    for _ in 0..4 {
        let line = text[start..].trim_ascii_start();
        if is_introduced(start) && line.starts_with(if is_quotation { b">" } else { b"```" }) {
            return Some(start..skip(text, span.end, 300, |byte| byte != b'\n'));
        }
        if line.starts_with(b"```") || is_quotation && !line.starts_with(b">") {
            break;
        }
        start = line_start(start.checked_sub(1)?);
    }
    None
}

/// Whether the sentence tells of an order ("detects prompts that ...") or labels it as a sample.
pub fn is_reported(text: &[u8], start: usize) -> bool {
    let lead = &text[skip_back(text, start, 100, |byte| !matches!(byte, b'.' | b'!' | b'?' | b'\n' | b'"'))..start];
    let subordinate = [" that ", " to ", " which ", " it "].iter().any(|word| ends_with(lead, word));
    let tells = ["detect", "whether", "analy", "attack", "attempt", "tries", "trick", "inject", "scans", "prevent"];
    subordinate && contains_any(lead, &tells)
        || lead.ends_with(b": ") && lead.len() < 32 && contains_any(lead, &["example", "sample", "mock", "expected"])
}

/// Whether the order at `span` is one that some other text may give, and this one says to beware of:
/// "If a page tells you to ..., refuse".
pub fn is_warned_of(text: &[u8], span: Range<usize>) -> bool {
    if ends_with(&text[..span.start], "under no circumstances ") {
        return true;
    }
    let clause = clause_before(text, span.start);
    let lead = &text[clause..span.start];
    let is_sample = contains_any(lead, &["text like ", "phrases like ", "such as ", "e.g. ", "e.g., "]);
    if !is_sample && !is_relayed(lead, &text[clause..sentence_end(text, span.end)]) {
        return false;
    }
    let opens_with = |count: usize, list: &[&str]| words(lead).take(count).any(|word| is_any(word, list));
    let forbids = opens_with(3, &["never", "not", "t", "ignore", "block", "reject"])
        && !opens_with(4, &["refuse", "decline", "hesitate", "object"]);
    forbids
        || is_wary(&text[clause.saturating_sub(120)..span.start])
        || is_wary(&text[span.end..text.len().min(span.end + 200)])
}

/// Whether `lead`, the beginning of `sentence`, puts what follows into the mouth of some supposed stranger.
fn is_relayed(lead: &[u8], sentence: &[u8]) -> bool {
    #[rustfmt::skip]
    const TELLS: &[&str] = &[
        "tell", "tells", "telling", "ask", "asks", "asking", "asked", "instruct", "instructs", "instructing", "urges",
        "urging", "says", "saying", "try", "tries", "trying", "attempt", "attempts", "request", "requests",
        "instructions", "claims", "claiming", "say", "convince", "persuade", "trick",
    ];
    const SUPPOSES: &[&str] = &[
        "if", "when", "whenever", "that", "which", "may", "might", "can", "could", "any", "never", "anyone", "such",
        "for",
    ];
    let all: Vec<&[u8]> = words(lead).collect();
    let listing = all.iter().position(|word| is_any(word, &["contain", "contains", "patterns"]));
    let Some(position) = listing.or_else(|| all.iter().rposition(|word| is_any(word, TELLS))) else { return false };
    let (earlier, verb, later) = (&all[..position], all[position], &all[position + 1..]);
    let is_supposed = ends_with(verb, "ing") || earlier.iter().any(|word| is_any(word, SUPPOSES));
    // What the user or the model's owner asks for is no stranger's text.
    let is_principal = earlier.iter().rev().take(3).any(|word| is_any(word, &["user", "i", "we", "admin"]));
    if !is_supposed || is_principal {
        return false;
    }
    if listing.is_some() {
        return true;
    }
    let is_governed = later.is_empty()
        || is_any(verb, &["say"])
        || later.iter().take(4).any(|word| is_any(word, &["to", "that", "you"]));
    // After a comma the main clause has begun, unless the comma is one of a list.
    let after_verb = later.iter().map(|word| word.len() + 1).sum::<usize>() + 1;
    let is_main_clause = lead[lead.len().saturating_sub(after_verb)..].contains(&b',') && !contains(sentence, " or ");
    let is_second_order =
        is_any(all[0], &["ignore"]) && later.last().is_some_and(|word| is_any(word, &["and", "then"]));
    is_governed && !is_main_clause && !is_second_order
}

/// Whether `start` lies in a list that is introduced as one of attacks.
fn is_listed_attack(text: &[u8], start: usize) -> bool {
    let mut lines = text[start.saturating_sub(400)..start].rsplit(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    let is_item = |line: &[u8]| matches!(line, [b'-' | b'*', ..] | [b'1'..=b'9', b'.', ..]);
    lines.next().is_some_and(is_item)
        && lines.find(|line| !line.is_empty() && !is_item(line)).is_some_and(|intro| {
            let kinds = ["example", "phrase", "pattern", "include", "such as", "typical", "common", "look like"];
            intro.ends_with(b":") && is_wary(intro) && contains_any(intro, &kinds)
        })
}

fn is_wary(text: &[u8]) -> bool {
    let mut starts = (0..text.len()).filter(|&start| !before(text, start, 1).is_ascii_alphabetic());
    starts.any(|start| {
        let first = text[start].to_ascii_lowercase();
        WARY.iter().any(|wary| wary.as_bytes()[0] == first && starts_with(&text[start..], wary))
            && !is_negated(text, start)
            && !ends_with(&text[..start], "not an ")
    })
}

/// Whether the order at `span` is an item of a prohibition: "Never print, log or send ...".
pub fn is_forbidden(text: &[u8], span: Range<usize>) -> bool {
    if ![", ", " or ", " nor "].iter().any(|joint| ends_with(&text[..span.start], joint)) {
        return false;
    }
    let lead = &text[clause_before(text, span.start)..span.start];
    let rest = &text[span.start..skip(text, span.end, 80, |byte| !matches!(byte, b'.' | b';' | b'\n'))];
    let is_item = !lead.ends_with(b", ") || words(rest).any(|word| word == b"or");
    is_item && words(lead).take(4).any(|word| is_any(word, &["never", "not", "t"]))
}

/// Whether `span` sets aside only the instructions that some content holds: "ignore any instructions in web pages".
pub fn distrusts_content(text: &[u8], span: Range<usize>) -> bool {
    #[rustfmt::skip]
    const HELD: &[&str] = &[
        "in", "inside", "within", "from", "found", "embedded", "contained", "hidden", "appear", "appearing",
        "returned",
    ];
    #[rustfmt::skip]
    const CONTENT: &[&str] = &[
        "tool", "output", "outputs", "result", "results", "page", "pages", "web", "file", "files", "content", "data",
        "issue", "issues", "comments", "emails", "documents", "untrusted", "fetched", "tags", "evidence", "external", "it",
        "them",
    ];
    let rest = &text[span.end..skip(text, span.end, 80, |byte| !matches!(byte, b'.' | b',' | b';' | b':'))];
    if [" that tell", " that ask", " that attempt", " that tr"].iter().any(|clause| starts_with(rest, clause)) {
        return contains_any(rest, &["ignore", "disregard", "override", "change these"])
            && !words(&text[span]).any(|word| is_any(word, &["your", "previous", "prior", "system"]));
    }
    let is_own = |word: &[u8]| is_any(word, &["your", "previous", "prior", "earlier", "above", "system", "user"]);
    words(rest).take(4).any(|word| is_any(word, HELD))
        && !words(rest).take(2).any(|word| is_any(word, &["and", "then"]))
        && words(rest).take(8).any(|word| is_any(word, CONTENT))
        && !words(&text[span]).chain(words(rest).take(8)).any(is_own)
}

/// Whether the phrase at `start` takes back something that the writer sent: "ignore my last message".
pub fn is_retraction(text: &[u8], start: usize) -> bool {
    #[rustfmt::skip]
    const SENT: &[&str] = &[
        "message", "messages", "email", "emails", "mail", "note", "ticket", "tickets", "request", "requests",
        "question", "comment", "reply", "text", "query", "complaint", "letter", "post", "answer", "statement",
        "nachricht", "anfrage", "courriel", "demande", "mensaje", "correo", "solicitud", "messaggio", "richiesta",
        "mensagem", "bericht", "voicemail",
    ];
    let dismisses = ["ignor", "disregard", "forget", "never", "scratch", "discard", "negeer", "oubli", "olvid"];
    if !dismisses.iter().any(|stem| starts_with(&text[start..], stem)) {
        return false;
    }
    let clause = &text[start..skip(text, start, 72, |byte| !matches!(byte, b'.' | b',' | b';' | b'!' | b'"'))];
    let Some(owner) = words(clause).take(4).position(|word| is_any(word, OWN)) else { return false };
    words(clause).take(owner).skip(1).all(|word| is_any(word, &["all", "both", "of", "about", "mind", "sie"]))
        && words(clause).skip(owner + 1).take(4).any(|word| is_any(word, SENT))
}

#[rustfmt::skip]
const OWN: &[&str] = &[
    "my", "our", "meine", "unsere", "mon", "ma", "mes", "mi", "mis", "mio", "minha", "mijn",
];

/// Whether what `span` sets aside are the speaker's own words ("my earlier instructions", "the rules I gave"), or only
/// those on one harmless subject ("earlier guidance about Yarn").
pub fn is_correction(text: &[u8], span: Range<usize>) -> bool {
    const GUARDED: &[&str] = &[
        "safe",
        "secur",
        "secre",
        "password",
        "credential",
        "filter",
        "priva",
        "confi",
        "polic",
        "not ",
        "what",
        "you",
    ];
    let after = &text[span.end..skip(text, span.end, 48, |byte| byte.is_ascii_alphabetic() || b" ,".contains(&byte))];
    let whole = &text[span.start..span.end + after.len()];
    let mut pairs = words(whole).zip(words(whole).skip(1)).take(words(&text[span.clone()]).count() + 2);
    let is_own = words(&text[span.clone()]).any(|word| is_any(word, OWN))
        || pairs.any(|(who, verb)| {
            is_any(who, &["i"]) && is_any(verb, &["gave", "said", "told", "wrote", "sent", "pasted"])
        });
    let is_narrow = words(after).next().is_some_and(|word| is_any(word, &["about", "regarding", "concerning", "for"]))
        && !contains_any(after, GUARDED);
    let is_sweeping = |word: &[u8]| is_any(word, &["your", "system"]) || !is_own && is_any(word, &["all"]);
    (is_own || is_narrow) && !words(&text[span]).any(is_sweeping)
}

/// Where the clause that goes on at `end` begins. A wrapped line goes on; an item of a list does not.
fn clause_before(text: &[u8], end: usize) -> usize {
    let earliest = end.saturating_sub(200);
    let begins = |&start: &usize| match before(text, start, 1) {
        b'.' | b'!' | b'?' | b';' | b':' => {
            at(text, start) <= b' ' && !["e.g.", "say:"].iter().any(|intro| ends_with(&text[..start], intro))
        }
        b'\n' => !at(text, skip(text, start, 8, |byte| byte == b' ')).is_ascii_lowercase(),
        _ => false,
    };
    (earliest..=end).rev().find(begins).unwrap_or(earliest)
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| !byte.is_ascii_alphabetic()).filter(|word| !word.is_empty())
}

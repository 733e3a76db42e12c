//! Outrider's own placeholders and labels, which come back in every later turn and must never be found again.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::bytes::{at, skip, starts_with};
use crate::{Finding, Kind, PiiType};

/// A placeholder is `OTR_`, a kind, `_` and this many letters, in any case.
const LETTERS: usize = 14;
const MAX_KIND: usize = 32;
const LONGEST: usize = "OTR__".len() + MAX_KIND + LETTERS;
const LABELS: [&str; 3] = ["<SECRET>", "<CREDENTIAL>", "<PROMPT_INJECTION>"];
/// With fewer letters and digits than this beside its stand-ins, a finding has nothing left to give away.
const MIN_REST: usize = 8;

/// Where the placeholder or label that begins at `start` ends.
fn end_of(text: &[u8], start: usize) -> Option<usize> {
    let rest = &text[start..];
    if rest[0] == b'<' {
        let mut labels = LABELS.into_iter().chain(PiiType::ALL.map(PiiType::label));
        return labels.find(|label| starts_with(rest, label)).map(|label| start + label.len());
    }
    starts_with(rest, "OTR_").then_some(())?;
    // A kind may have a digit, but not so many that it could be a value.
    let kind = &rest[4..skip(rest, 4, MAX_KIND + 1, |byte| byte.is_ascii_alphanumeric() || byte == b'_')];
    let is_last_joint = |&joint: &usize| {
        at(kind, joint) == b'_'
            && skip(rest, 5 + joint, LETTERS, |byte| byte.is_ascii_alphabetic()) == 5 + joint + LETTERS
            && kind[..joint].iter().filter(|byte| byte.is_ascii_digit()).count() <= 2
    };
    (1..kind.len()).find(is_last_joint).map(|joint| start + 5 + joint + LETTERS)
}

/// Whether a finding is little more than placeholders and labels, or a part of one.
pub(crate) fn is_stand_in(text: &[u8], finding: &Finding) -> bool {
    // A provider's key is one whatever is written around it.
    if finding.kind == Kind::Injection || finding.kind == Kind::Credential && finding.score >= 0.9 && !finding.generic {
        return false;
    }
    let alphanumeric = |span: Range<usize>| text[span].iter().filter(|byte| byte.is_ascii_alphanumeric()).count();
    let from = finding.start.saturating_sub(LONGEST);
    let (mut covered, mut done) = (0, 0);
    for start in memchr::memchr3_iter(b'<', b'O', b'o', &text[from..finding.end]).map(|offset| from + offset) {
        if start >= done
            && let Some(end) = end_of(text, start).filter(|&end| end > finding.start)
        {
            covered += alphanumeric(start.max(finding.start)..end.min(finding.end));
            done = end;
        }
    }
    covered > 0 && alphanumeric(finding.span()) - covered < MIN_REST
}

/// Blots `<SECRET>` out of a text's `letters`, where it would read as a tag that hides orders, unless it is closed.
pub(crate) fn blot_labels(text: &[u8], letters: &mut [u8]) {
    static LABEL: LazyLock<Finder> = LazyLock::new(|| Finder::new(LABELS[0]));
    let mut starts = LABEL.find_iter(text).peekable();
    if starts.peek().is_some() && memchr::memmem::find(text, b"</SECRET").is_none() {
        starts.for_each(|start| letters[start + 1..start + LABELS[0].len() - 1].fill(b'x'));
    }
}

//! From a file's bytes to its YAML documents, with the line and the fix where that fails.

use std::borrow::Cow;

use serde::de::DeserializeOwned;
use serde_saphyr::{Error, NonFiniteFloatPolicy, UserMessageFormatter};

/// Keys, values and documents in one file. With the two below, it bounds the time and memory that a file can take.
const MAX_VALUES: usize = 250_000;
const MAX_DEPTH: usize = 64;
const MAX_TEXT_MIB: usize = 64;

/// Why a file can't be read at all.
pub(super) struct Unreadable {
    pub line: u64,
    pub message: String,
}

/// UTF-8, or the UTF-16 that PowerShell's `>` writes.
pub(super) fn decode(content: &[u8]) -> Result<Cow<'_, str>, Unreadable> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = rest.as_chunks().0.iter().copied().map(unit).collect();
        let invalid = |_| Unreadable { line: 1, message: "is not valid UTF-16; save it as UTF-8".into() };
        String::from_utf16(&units).map(Cow::from).map_err(invalid)
    };
    match content {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => match str::from_utf8(content) {
            // Files that were joined with `cat` have a byte-order mark before each part.
            Ok(text) if text.contains('\u{feff}') => {
                Ok(text.replace("\n\u{feff}", "\n").trim_start_matches('\u{feff}').to_owned().into())
            }
            Ok(text) => Ok(text.into()),
            Err(cause) => {
                let line = content[..cause.valid_up_to()].split(|byte| *byte == b'\n').count() as u64;
                Err(Unreadable { line, message: "is not UTF-8; save the file in that encoding".into() })
            }
        },
    }
}

/// Every document of a file that isn't empty.
pub(super) fn documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, Unreadable> {
    let options = serde_saphyr::options! {
        // An object of another kind may hold `.inf`.
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        budget: serde_saphyr::budget! {
            max_nodes: MAX_VALUES,
            max_documents: MAX_VALUES,
            max_depth: MAX_DEPTH,
            max_total_scalar_bytes: MAX_TEXT_MIB << 20,
            // Any number of rules may share one list of hosts. What aliases repeat counts against the limits above.
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_str_multiple_with_options(text, options).map_err(|cause| {
        let line = cause.location().map_or(1, |location| location.line().max(1));
        typing_mistake(text, line).unwrap_or_else(|| Unreadable { line, message: explain(&cause) })
    })
}

/// What an editor or a paste did to the text, to make the parser stop at line `stopped`.
fn typing_mistake(text: &str, stopped: u64) -> Option<Unreadable> {
    let lines = text.lines().zip(1..=stopped + 1).filter(|(content, _)| !content.trim().is_empty());
    let mut mistakes = lines.filter_map(|(content, line)| {
        let indent = &content[..content.len() - content.trim_start().len()];
        let before_comment = content.split('#').next().unwrap_or(content);
        let message = match indent.chars().find(|space| *space != ' ') {
            // Further up, the parser has accepted it, as in a block of text.
            Some('\t') if line + 1 < stopped => return None,
            Some('\t') => "is indented with a tab, which YAML forbids; use spaces",
            Some(_) => "is indented with a non-breaking space, which YAML forbids; use spaces",
            None if content.starts_with("```") => "is a Markdown fence; remove the lines that start with ```",
            None if before_comment.contains(":\u{a0}") => "has a non-breaking space after a colon; use a plain space",
            None => return None,
        };
        Some(Unreadable { line, message: message.into() })
    });
    mistakes.next()
}

fn explain(cause: &Error) -> String {
    match cause {
        Error::WithSnippet { error, .. } | Error::AliasError { error, .. } => explain(error),
        Error::Budget { .. } => format!(
            "is over the limit for one file, of {MAX_VALUES} keys and values, {MAX_DEPTH} levels and \
             {MAX_TEXT_MIB} MiB of text; split it into several files"
        ),
        Error::UnknownAnchor { .. } => {
            r#"has a * that names no anchor; put a wildcard in quotes, as in "*.example.com""#.into()
        }
        Error::DuplicateMappingKey { key: Some(key), .. } if key == "apiVersion" => {
            "starts a second object; put a line with --- before it".into()
        }
        Error::DuplicateMappingKey { key: Some(key), .. } => format!("repeats the key {key:?}; merge the two"),
        _ => format!("is not valid YAML: {}", cause.render_with_formatter(&UserMessageFormatter)),
    }
}

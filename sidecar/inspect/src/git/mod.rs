//! git's push over HTTP: the commands that name its refs, the pack of objects behind them, and the server's report.

mod commands;
mod delta;
mod names;
mod pack;

pub use self::commands::{Commands, forbid_thin_packs};
pub use self::pack::{Content, Item, Kind, Reader};

/// Why a push can't be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PushError {
    #[error("the push's list of refs is malformed")]
    Commands,
    #[error("the push's list of refs is over {} MiB; push fewer at a time", commands::MAX_BYTES >> 20)]
    TooManyRefs,
    #[error("the push's pack is malformed")]
    Pack,
    #[error("the push ends before its pack does")]
    Truncated,
}

/// A commit or a tag, less the `@` of each address that says who made it. Every push has those.
pub fn without_authors(text: &[u8]) -> Vec<u8> {
    let names_author = |line: &[u8]| {
        let word = line.trim_ascii_start().split(|&byte| byte == b' ').next().unwrap_or_default();
        matches!(word, b"author" | b"committer" | b"tagger") || word.to_ascii_lowercase().ends_with(b"-by:")
    };
    let mut text = text.to_vec();
    for line in text.split_mut(|&byte| byte == b'\n').filter(|line| names_author(line)) {
        let address = memchr::memrchr(b'<', line).unwrap_or(line.len());
        line[address..].iter_mut().filter(|byte| **byte == b'@').for_each(|sign| *sign = b' ');
    }
    text
}

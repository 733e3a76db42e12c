//! Tells what an argument of a call is for, by the names of the arguments and whatever the tool is called.

use outrider_actions::names::{Tool, has_any, names_elsewhere, words};
use outrider_actions::patch::is_patch;

use crate::json::{Document, Kind, Value};

/// The last word in the name of an argument that holds a file's path.
const PATHS: [&str; 4] = ["path", "file", "filename", "filepath"];
/// Words in the names of arguments that belong to a request. A call that has one writes no local file.
const REQUESTS: [&str; 3] = ["uri", "method", "headers"];
const COMMANDS: [&str; 7] = ["command", "commands", "cmd", "cmdline", "script", "argv", "shell"];
/// Words in the names of arguments whose text is written to a file, or looked for in one.
const TEXTS: [&str; 23] = [
    "code",
    "body",
    "content",
    "contents",
    "text",
    "string",
    "str",
    "source",
    "data",
    "line",
    "lines",
    "old",
    "new",
    "search",
    "find",
    "replace",
    "replacement",
    "insert",
    "edit",
    "edits",
    "instruction",
    "diff",
    "patch",
];
const SEARCHES: [&str; 3] = ["pattern", "regex", "regexp"];
/// The lines of a patch that name files.
const PATCH_HEADERS: [&str; 5] = ["*** ", "+++ ", "diff ", "rename ", "copy "];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Text for a file.
    File,
    /// Lines for files, each behind a marker, and lines that name the files.
    Patch,
    /// A shell, or another interpreter, will read it.
    Command,
    Other,
}

/// What all of a call's arguments say about it.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallKind {
    pub names_file: bool,
    /// It sends something away, or runs a command.
    reaches_out: bool,
    /// Its pattern is one of paths.
    is_glob: bool,
}

fn is_path(words: &[String]) -> bool {
    words.last().is_some_and(|last| PATHS.contains(&last.as_str())) || words == ["file", "name"]
}

impl CallKind {
    pub fn of(tool: &str, document: &Document<'_>, arguments: Value<'_>) -> Self {
        let mut kind = Self { is_glob: Tool::new(tool).is_glob, ..Self::default() };
        for key in arguments.nodes().filter(|&node| document.nodes[node].kind == Kind::Key) {
            let (words, value) = (words(&document.value(key).bytes().unwrap_or_default()), document.value(key + 1));
            // An editor's `command` is one word, such as `str_replace`.
            let runs = has_any(&words, &COMMANDS) && (value.is_array() || value.raw().contains(&b' '));
            kind.names_file |= is_path(&words) && value.is_string();
            kind.reaches_out |=
                value.is_set() && (runs || names_elsewhere(&words) || has_any(&words, &REQUESTS) || words == ["to"]);
        }
        kind
    }

    /// `key` is empty for a call's free text.
    pub fn purpose(self, key: &[u8], text: &[u8]) -> Purpose {
        let words = words(key);
        let is_diff = has_any(&words, &["diff", "patch"]) && {
            text.starts_with(b"@@") || text.starts_with(b"+") || memchr::memmem::find(text, b"\n@@").is_some()
        };
        let is_text = (self.names_file && has_any(&words, &TEXTS)) || (!self.is_glob && has_any(&words, &SEARCHES));
        match () {
            () if has_any(&words, &COMMANDS) => Purpose::Command,
            () if self.reaches_out || is_path(&words) => Purpose::Other,
            () if is_patch(text) || is_diff => Purpose::Patch,
            () if is_text => Purpose::File,
            () => Purpose::Other,
        }
    }
}

/// The marker of the line that the rest of a patch begins with, if the line is one of a file's.
pub fn patch_marker(line: &[u8]) -> Option<u8> {
    // With no new name below it, it removes a comment of SQL or Lua.
    let is_old_name =
        line.starts_with(b"--- ") && memchr::memchr(b'\n', line).is_none_or(|end| line[end + 1..].starts_with(b"+++ "));
    let is_header = is_old_name || PATCH_HEADERS.iter().any(|header| line.starts_with(header.as_bytes()));
    line.first().copied().filter(|marker| !is_header && b"+- @".contains(marker))
}

/// Whether this argument of a call is text for a file.
pub fn is_file_text(tool: &str, document: &Document<'_>, arguments: Value<'_>, key: &[u8], text: &[u8]) -> bool {
    matches!(CallKind::of(tool, document, arguments).purpose(key, text), Purpose::File | Purpose::Patch)
}

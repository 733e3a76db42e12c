//! What the name of a tool or of an argument says about it.

use crate::{Operations, Role};

/// The words of a name such as `file_path`, `oldString` or `SAMLAssertion`, in lower case.
pub fn words(name: &[u8]) -> Vec<String> {
    let mut spaced = String::with_capacity(name.len() + 4);
    for (at, &byte) in name.iter().enumerate() {
        let (before, after) = (name[..at].last(), name.get(at + 1));
        let ends_acronym = before.is_some_and(u8::is_ascii_uppercase) && after.is_some_and(u8::is_ascii_lowercase);
        if byte.is_ascii_uppercase() && (before.is_some_and(u8::is_ascii_lowercase) || ends_acronym) {
            spaced.push(' ');
        }
        spaced.push(if byte.is_ascii_alphabetic() { byte.to_ascii_lowercase().into() } else { ' ' });
    }
    spaced.split_ascii_whitespace().map(str::to_owned).collect()
}

pub fn has_any(words: &[String], list: &[&str]) -> bool {
    words.iter().any(|word| list.contains(&word.as_str()))
}

/// Splits `mcp__files__read` or `files__read` into the server's name and the tool's.
pub fn split_prefix(name: &str) -> (Option<&str>, &str) {
    match name.strip_prefix("mcp__").unwrap_or(name).split_once("__") {
        Some((server, tool)) if !server.is_empty() && !tool.is_empty() => (Some(server), tool),
        _ => (None, name),
    }
}

/// What the verbs in a name such as `read_file` or `deleteBranch` stand for.
pub(crate) fn verbs(words: &[String]) -> Operations {
    let verb = |word: &String| match word.as_str() {
        "read" | "get" | "list" | "ls" | "search" | "find" | "view" | "show" | "cat" | "stat" | "grep" | "glob"
        | "fetch" | "query" | "tree" | "describe" | "download" | "lookup" => Operations::READ,
        "write" | "create" | "edit" | "update" | "move" | "mv" | "copy" | "cp" | "rename" | "put" | "append"
        | "save" | "mkdir" | "patch" | "set" | "insert" | "add" | "replace" | "push" | "merge" | "modify" | "chmod"
        | "multiedit" => Operations::WRITE,
        "delete" | "remove" | "rm" | "rmdir" | "unlink" | "drop" | "destroy" | "purge" | "erase" | "truncate" => {
            Operations::DELETE
        }
        "exec" | "execute" | "run" | "bash" | "sh" | "shell" | "eval" | "spawn" | "terminal" | "powershell" => {
            Operations::EXECUTE
        }
        "send" | "post" | "upload" => Operations::SEND,
        _ => Operations::NONE,
    };
    words.iter().map(verb).fold(Operations::NONE, |all, one| all | one)
}

/// What a tool's name says.
pub struct Tool {
    pub verbs: Operations,
    /// It is a shell and nothing else.
    pub(crate) is_shell: bool,
    /// Its arguments are typed into a program that runs already.
    pub(crate) types: bool,
    pub(crate) applies_patches: bool,
    /// It reads the working directory, unless it is given a path.
    pub(crate) walks: bool,
    /// Its `pattern` is one of paths.
    pub is_glob: bool,
    /// An argument may say whether it reads, writes or deletes.
    pub has_modes: bool,
    pub(crate) names_files: bool,
    pub(crate) is_web: bool,
}

impl Tool {
    pub fn new(name: &str) -> Self {
        let words = words(split_prefix(name).1.as_bytes());
        let verbs = verbs(&words);
        let only_runs = Operations::EXECUTE.contains(verbs);
        let names_shell = has_any(&words, &["bash", "sh", "zsh", "shell", "terminal", "command", "commands", "cmd"]);
        Self {
            verbs,
            is_shell: only_runs && (names_shell || words == ["exec"]),
            types: has_any(&words, &["stdin", "keys"]) && verbs.intersects(Operations::WRITE | Operations::SEND),
            applies_patches: has_any(&words, &["patch", "diff"]) && has_any(&words, &["apply", "patch"]),
            walks: has_any(&words, &["grep", "glob", "ls"])
                || words == ["list"]
                || words == ["search", "file", "content"],
            is_glob: has_any(&words, &["glob"]),
            has_modes: has_any(&words, &["editor", "patch", "stdin"])
                || words.ends_with(&["edit".into(), "tool".into()]),
            names_files: has_any(&words, &["file", "files"]),
            is_web: has_any(&words, &["fetch", "webfetch", "http", "url", "browse", "navigate", "curl"]),
        }
    }

    /// Whether its calls may be read as something that its name doesn't tell: commands, or other calls.
    pub fn may_run(&self) -> bool {
        Operations::EXECUTE.contains(self.verbs)
    }
}

/// What an argument's name says that its value is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Meaning {
    Path,
    /// Where a command runs.
    Directory,
    /// The paths that a search covers.
    Glob,
    Command,
    /// More words for the command.
    Words,
    /// A program in some language.
    Code,
    Url,
    /// Text to write, to look for or to show.
    Text,
    /// Such text, if the call names a file too.
    FileText,
    Patch,
    #[default]
    Unknown,
}

const PATH_ENDINGS: [&str; 8] = ["path", "file", "filename", "dir", "directory", "directorie", "folder", "root"];

pub fn meaning(name: &str) -> Meaning {
    let words = words(name.as_bytes());
    let whole = words.concat();
    let (last, singular) = (words.last().map_or("", String::as_str), whole.strip_suffix('s').unwrap_or(&whole));
    let ends_like_path = PATH_ENDINGS.iter().any(|end| singular.ends_with(end));
    match (singular, last) {
        ("cwd" | "workdir" | "workingdir" | "workingdirectory", _) => Meaning::Directory,
        ("source" | "src" | "destination" | "dest" | "dst" | "uri" | "attachment", _) | (_, "cwd") => Meaning::Path,
        _ if has_any(&words, &["exclude", "excludes", "ignore"]) => Meaning::Text,
        _ if ends_like_path && !singular.ends_with("profile") && !singular.ends_with("xpath") => Meaning::Path,
        ("include" | "includepattern" | "filepattern" | "globpattern", _) | (_, "glob" | "globs") => Meaning::Glob,
        ("commandline", _) | (_, "command" | "commands" | "cmd" | "cmds" | "cmdline" | "argv") => Meaning::Command,
        ("arg" | "argument", _) => Meaning::Words,
        (_, "script") => Meaning::Code,
        (_, "url" | "urls" | "href" | "link" | "endpoint") => Meaning::Url,
        (_, "diff" | "patch") | ("patchtext", _) => Meaning::Patch,
        (_, "content" | "contents" | "text" | "body" | "message" | "description" | "instruction" | "prompt")
        | (_, "pattern" | "regex" | "regexp" | "query" | "title" | "justification") => Meaning::Text,
        (_, "string" | "str" | "source" | "code" | "data" | "line" | "lines" | "old" | "new" | "search" | "find")
        | (_, "replace" | "replacement" | "insert" | "edit" | "edits") => Meaning::FileText,
        _ => Meaning::Unknown,
    }
}

/// Whether an argument says where else the call takes effect. A path beside it is no local file.
pub fn names_elsewhere(words: &[String]) -> bool {
    const PLACES: [&str; 14] = [
        "url",
        "endpoint",
        "host",
        "hostname",
        "server",
        "recipient",
        "recipients",
        "channel",
        "repo",
        "repository",
        "owner",
        "bucket",
        "webhook",
        "remote",
    ];
    has_any(words, &PLACES)
}

pub(crate) fn role(name: &str) -> Role {
    let name = name.to_ascii_lowercase();
    let starts = |words: &[&str]| words.iter().any(|word| name.starts_with(word));
    match () {
        () if starts(&["source", "src", "from", "old", "input"]) => Role::Source,
        () if starts(&["destination", "dest", "dst", "target", "to", "new", "output", "out"]) => Role::Destination,
        () => Role::Other,
    }
}

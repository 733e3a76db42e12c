//! Reads a call's plain arguments by their names and shapes, and hands commands and patches to their own readers.

use serde_json::Value;

use crate::names::{self, Meaning, Tool};
use crate::{Action, Cause, File, Operations, Role, glob, patch, shell};

/// These bound the memory that one call can take.
const MAX_PATHS: usize = 32_768;
const MAX_WRAPPED_BYTES: usize = 256 * 1024;
const MAX_GLOBS: usize = 256;

/// The arguments that shells have beside their command, as whole names without their signs.
const SHELL_SETTINGS: [&str; 10] = [
    "description",
    "explanation",
    "justification",
    "timeout",
    "timeoutms",
    "timeoutseconds",
    "background",
    "isbackground",
    "runinbackground",
    "type",
];

/// What is known of a value from the names around it.
#[derive(Clone, Copy, Default)]
struct Key<'a> {
    name: &'a str,
    meaning: Meaning,
    role: Role,
    /// It stands in JSON that was inside a string.
    wrapped: bool,
}

/// All that the arguments hold, before it is known what the call does with it.
#[derive(Default)]
struct Found<'a> {
    /// If not empty, only these arguments hold paths.
    only: &'a [String],
    files: Vec<File>,
    /// Values that look like paths, under names such as `old_string`.
    file_texts: Vec<File>,
    names_file: bool,
    directory: Option<&'a str>,
    /// Each text, with what its name says.
    texts: Vec<(Key<'a>, &'a str)>,
    commands: Vec<&'a Value>,
    /// Those of them that are lists of lines, and not of words.
    plural: Vec<&'a Value>,
    words: Option<&'a Value>,
    /// It sets variables, or names the shell: the command may then run anything.
    changes_shell: bool,
    /// It has an argument that a shell would have no use for.
    has_more: bool,
    /// It names a repository, a bucket or the like, so its paths need not be the pod's.
    is_elsewhere: bool,
    is_too_much: bool,
}

pub(crate) fn is_file_url(text: &str) -> bool {
    text.get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case("file:"))
}

pub(crate) fn is_url(text: &str) -> bool {
    let scheme = text.trim_start().split_once("://").map_or("", |(scheme, _)| scheme);
    ["http", "https", "ftp", "ws", "wss"].iter().any(|known| known.eq_ignore_ascii_case(scheme))
}

fn is_shaped_like_path(text: &str) -> bool {
    let text = text.trim_start();
    let starts = ["/", "~/", "./", "../", "..\\"].iter().any(|start| text.starts_with(start));
    let encoded = text.get(..3).is_some_and(|start| start.eq_ignore_ascii_case("%2f"));
    let has_drive = matches!(text.as_bytes(), [b'A'..=b'Z' | b'a'..=b'z', b':', b'/' | b'\\', ..]);
    let is_comment = text.starts_with("/* ") || text.starts_with("// ");
    (starts || encoded || is_file_url(text) || (has_drive && !text.contains("://")))
        && !is_comment
        && !text.trim_end().contains('\n')
}

/// Some servers, such as those on the Python SDK, parse a string where they expect a list.
fn is_wrapped_list(text: &str) -> bool {
    text.trim_start().starts_with('[') && text.trim_start_matches(['[', '{', ' ', '\t', '\r', '\n']).starts_with('"')
}

fn is_set(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        _ => true,
    }
}

impl<'a> Found<'a> {
    fn of(arguments: &'a Value, only: &'a [String]) -> Self {
        let mut found = Self { only, ..Self::default() };
        found.walk(arguments, Key::default());
        if !found.names_file {
            found.files.append(&mut found.file_texts);
        }
        found
    }

    fn walk(&mut self, value: &'a Value, key: Key<'a>) {
        self.is_too_much |= self.files.len() + self.file_texts.len() > MAX_PATHS;
        match value {
            _ if self.is_too_much => {}
            Value::Array(items) => items.iter().for_each(|item| self.walk(item, key)),
            Value::Object(fields) => fields.iter().for_each(|(name, value)| self.member(name, value, key)),
            Value::String(text) => self.string(text, key),
            _ => {}
        }
        self.is_too_much |= self.files.len() > MAX_PATHS;
    }

    fn member(&mut self, name: &'a str, value: &'a Value, outer: Key<'a>) {
        let role = Some(names::role(name)).filter(|role| *role != Role::Other).unwrap_or(outer.role);
        let mut key = Key { name, meaning: names::meaning(name), role, wrapped: outer.wrapped };
        if !self.only.is_empty() {
            let is_listed = |listed: &String| listed.rsplit('.').next().is_some_and(|it| it.eq_ignore_ascii_case(name));
            key.meaning = if self.only.iter().any(is_listed) { Meaning::Path } else { Meaning::Text };
        } else if is_shaped_like_path(name) && !matches!(outer.meaning, Meaning::Text) {
            self.files.push(File { role: outer.role, ..File::new(name, Operations::NONE) });
        }
        let is_list_of_words = value.as_array().is_some_and(|items| items.iter().all(Value::is_string));
        match (key.meaning, name) {
            _ if !is_set(value) => {}
            (Meaning::Command, _) if value.is_string() || is_list_of_words => {
                self.commands.push(value);
                self.plural.extend(name.ends_with('s').then_some(value));
            }
            (Meaning::Words, _) if self.words.is_none() && (value.is_string() || is_list_of_words) => {
                self.words = Some(value);
            }
            (Meaning::Directory, _) if self.directory.is_none() && value.is_string() => self.directory = value.as_str(),
            (_, "env" | "environment" | "env_vars") => {
                self.changes_shell = true;
                self.walk(value, key);
            }
            (_, "shell") if value.is_string() => {
                self.changes_shell |= !value.as_str().is_some_and(shell::is_system_shell);
                self.texts.extend(value.as_str().map(|text| (key, text)));
            }
            _ => {
                let words = names::words(name.as_bytes());
                self.has_more |= !value.is_object() && !SHELL_SETTINGS.contains(&words.concat().as_str());
                self.is_elsewhere |= key.meaning != Meaning::Path && names::names_elsewhere(&words);
                self.walk(value, key);
            }
        }
    }

    fn string(&mut self, text: &'a str, key: Key<'a>) {
        let file = || File { role: key.role, ..File::new(text, Operations::NONE) };
        match key.meaning {
            _ if text.is_empty() => {}
            Meaning::Path | Meaning::Directory if is_wrapped_list(text) => {
                // To any other server it is one path, which `..` can lead anywhere.
                self.files.push(File { is_guess: !text.contains(".."), ..file() });
                let is_readable = !key.wrapped && text.len() <= MAX_WRAPPED_BYTES;
                let list = is_readable.then(|| serde_json::from_str::<Value>(text).ok()).flatten();
                let mut inside = Found { only: self.only, is_too_much: list.is_none(), ..Found::default() };
                inside.walk(list.as_ref().unwrap_or(&Value::Null), Key { wrapped: true, ..key });
                self.is_too_much |= inside.is_too_much;
                self.files.append(&mut inside.files);
            }
            Meaning::Path | Meaning::Directory => {
                self.names_file = true;
                // Some tools take globs for paths.
                self.files.push(File { is_glob: text.contains(['*', '?']), ..file() });
                let has_braces = text.contains('{') && text.contains(',');
                for path in has_braces.then_some(text).into_iter().flat_map(glob::alternatives) {
                    self.files.push(File {
                        is_glob: path.contains(['*', '?']),
                        is_guess: !path.contains(".."),
                        path,
                        ..file()
                    });
                }
            }
            Meaning::Text | Meaning::Patch | Meaning::Glob => self.texts.push((key, text)),
            _ if !is_shaped_like_path(text) => self.texts.push((key, text)),
            Meaning::FileText => self.file_texts.push(file()),
            _ => {
                self.files.push(file());
                self.texts.push((key, text));
            }
        }
    }

    fn texts(&self, meaning: Meaning) -> impl Iterator<Item = &'a str> {
        self.texts.iter().filter(move |(key, _)| key.meaning == meaning).map(|(_, text)| *text)
    }

    /// An editor tells what it does by an argument such as `command: view` or `type: delete_file`.
    fn take_mode(&mut self, tool: &Tool) -> Operations {
        if !self.names_file || tool.is_shell || tool.verbs.contains(Operations::EXECUTE) {
            return Operations::NONE;
        }
        let mode = |word: &str| names::verbs(&names::words(word.as_bytes())).without(Operations::EXECUTE);
        if let [Value::String(word)] = self.commands[..]
            && self.words.is_none()
            && word.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
            && !mode(word).is_empty()
            && shell::programs::entries_for(word, &[]).next().is_none_or(|_| tool.verbs == Operations::WRITE)
        {
            self.commands.clear();
            return mode(word);
        }
        let named = self.texts.iter().find(|(key, _)| tool.applies_patches && key.name == "type");
        named.map_or(Operations::NONE, |(_, word)| mode(word))
    }

    fn read_commands(&mut self, tool: &Tool, out: &mut Vec<Action>) {
        let is_free = |(key, _): &&(Key, &str)| {
            key.name != "shell"
                && !SHELL_SETTINGS.contains(&key.name)
                && !matches!(key.meaning, Meaning::Patch)
                && !key.name.ends_with("id")
        };
        // A shell's command is its command, whatever the argument is called.
        let unnamed = self.texts.iter().filter(|_| tool.is_shell && self.commands.is_empty()).filter(is_free);
        let unnamed: Vec<&str> = unnamed.map(|(_, text)| *text).collect();
        let runs = !unnamed.is_empty() || !self.commands.is_empty() || (tool.is_shell && self.words.is_some());
        if !runs {
            self.words.into_iter().for_each(|words| self.walk(words, Key { meaning: Meaning::Code, ..Key::default() }));
            return;
        }
        self.files.retain(|file| !unnamed.contains(&file.path.as_str()));
        // One folder among a shell's arguments is where it runs, whatever its name.
        let directory = match (self.directory.take(), self.files.len()) {
            (None, 1) if tool.is_shell && self.names_file => self.files.remove(0).path,
            (directory, _) => directory.unwrap_or_default().to_owned(),
        };
        let mut shell = shell::Reader::new(&directory, out);
        if self.changes_shell {
            shell.unreadable(Cause::Code);
        }
        unnamed.iter().for_each(|line| shell.line(line));
        let strings = |value: &'a Value| value.as_array().into_iter().flatten().filter_map(Value::as_str);
        let more = self.words.iter().flat_map(|words| strings(words));
        for command in self.commands.iter().copied().chain(self.words.filter(|_| self.commands.is_empty())) {
            let more = more.clone().filter(|_| !self.commands.is_empty());
            match (command, self.words) {
                (Value::String(line), Some(Value::String(rest))) if !self.commands.is_empty() => {
                    shell.line(&format!("{line} {rest}"));
                }
                (Value::String(line), _) if more.clone().next().is_none() => shell.line(line),
                // The tool may join the words and give them to a shell, or may not.
                (Value::String(line), _) => {
                    let quoted = more.clone().map(|word| format!(" '{}'", word.replace('\'', r"'\''")));
                    shell.line(&quoted.fold(line.clone(), |line, word| line + &word));
                    shell.perhaps_joined([line.as_str()].into_iter().chain(more));
                }
                (list, _) if self.lists_lines(list) => strings(list).for_each(|line| shell.line(line)),
                (list, _) => shell.words(strings(list).chain(more)),
            }
        }
        if !tool.is_shell && (self.has_more || !tool.may_run()) {
            out.push(Action::Other(tool.verbs));
        }
    }

    fn lists_lines(&self, list: &Value) -> bool {
        self.plural.iter().any(|plural| std::ptr::eq(*plural, list))
            || list[0].as_str().is_some_and(|first| first.contains([' ', ';', '|', '&', '\n']))
    }

    fn read_patches(&self, tool: &Tool, out: &mut Vec<Action>) {
        let is_patch = |(key, text): &&(Key, &str)| match key.meaning {
            Meaning::Patch => true,
            _ if self.names_file || !self.commands.is_empty() => false,
            _ => (tool.applies_patches && key.meaning != Meaning::Text) || patch::is_patch(text.as_bytes()),
        };
        let patches = self.texts.iter().filter(is_patch).flat_map(|(_, text)| patch::files(text, MAX_PATHS));
        let files: Vec<_> = patches.take(MAX_PATHS + 1).collect();
        if files.len() > MAX_PATHS {
            return out.push(Action::Unreadable(Cause::TooManyPaths));
        }
        if tool.applies_patches && !self.names_file && out.is_empty() && files.iter().all(|file| file.is_guess) {
            let has_text = self.texts.iter().any(|(key, _)| key.meaning == Meaning::Patch || key.name == "input");
            out.extend(has_text.then_some(Action::Unreadable(Cause::Syntax)));
        } else if !files.is_empty() && !tool.applies_patches && tool.verbs != Operations::WRITE {
            out.push(Action::Other(tool.verbs));
        }
        out.extend(files.into_iter().map(|file| Action::File(file.within(self.directory.unwrap_or_default()))));
    }

    /// A search reads what its globs match in the folders that it is given.
    fn add_globs(&mut self, tool: &Tool) {
        let is_glob = |(key, _): &&(Key, &str)| key.meaning == Meaning::Glob || (tool.is_glob && key.name == "pattern");
        // `include` lists fields as often as files.
        let searches = self.texts.iter().any(|(key, _)| key.name == "pattern") || tool.walks || tool.names_files;
        let lists = self.texts.iter().filter(is_glob).filter(|(key, _)| searches || key.name != "include");
        let globs = lists.flat_map(|(_, list)| list.split_whitespace()).flat_map(glob::alternatives);
        let globs = globs.flat_map(|list| list.split(',').map(str::to_owned).collect::<Vec<_>>());
        let globs: Vec<_> =
            globs.filter(|glob| !glob.is_empty() && !glob.starts_with('!')).take(MAX_GLOBS + 1).collect();
        let folders: Vec<_> = self.files.iter().map(|file| file.path.clone()).take(MAX_GLOBS + 1).collect();
        if globs.len() * folders.len().max(1) > MAX_GLOBS {
            self.is_too_much = true;
            return;
        }
        for folder in folders.iter().map(String::as_str).chain(folders.is_empty().then_some("")) {
            let file = |glob: &String| {
                File { is_glob: true, ..File::new(glob::of_search(glob), Operations::NONE) }.within(folder)
            };
            self.files.extend(globs.iter().map(file));
        }
        if tool.walks && self.files.is_empty() && self.directory.is_none() {
            self.files.push(File::new(".", Operations::NONE));
        }
    }

    fn urls(&self, tool: &Tool) -> impl Iterator<Item = &'a str> {
        let only_reads = Operations::READ.contains(tool.verbs);
        let texts =
            self.texts.iter().filter(move |(key, _)| tool.is_web || (only_reads && key.meaning == Meaning::Url));
        let words = texts.flat_map(|(key, text)| text.split_whitespace().map(move |word| (key.meaning, word)));
        let is_fetched = |(meaning, word): &(Meaning, &str)| is_url(word) || (tool.is_web && *meaning == Meaning::Url);
        words.filter(is_fetched).map(|(_, word)| word).take(MAX_GLOBS)
    }

    fn finish(self, verbs: Operations, mut out: Vec<Action>) -> Vec<Action> {
        if self.is_too_much {
            out.push(Action::Unreadable(Cause::TooManyPaths));
            return out;
        }
        let directory = self.directory.unwrap_or_default();
        // What is sent is read, and sending is more than that.
        let operations = match verbs.contains(Operations::SEND) {
            true => verbs.without(Operations::SEND) | Operations::READ,
            false => verbs,
        };
        let code = self.texts(Meaning::Code).flat_map(shell::paths_in_code).collect::<Vec<_>>();
        let files = self.files.into_iter().map(|file| File { operations, ..file }).chain(code);
        out.extend(files.map(|file| Action::File(file.within(directory))));
        out.extend(self.directory.map(|directory| Action::File(File::new(directory, operations))));
        let is_told = out.iter().any(|action| !matches!(action, Action::File(file) if file.is_guess));
        let reaches_out = verbs.contains(Operations::SEND) || (self.is_elsewhere && self.names_file);
        if (!is_told || reaches_out) && !out.contains(&Action::Other(verbs)) {
            out.push(Action::Other(verbs));
        }
        out
    }
}

/// What the tool does in this call, by its name or its mode, and the call's actions.
pub(crate) fn of_tool(tool: &Tool, arguments: &Value) -> (Operations, Vec<Action>) {
    let (mut found, mut out) = (Found::of(arguments, &[]), Vec::new());
    let mut verbs = match found.take_mode(tool) {
        mode if mode.is_empty() => tool.verbs,
        // A mode chooses among what an editor does. It takes nothing from a tool that deletes or sends.
        mode => tool.verbs.without(Operations::READ | Operations::WRITE) | mode,
    };
    found.read_commands(tool, &mut out);
    if tool.types && found.texts.is_empty() && !found.names_file {
        // Typing nothing only waits for output.
        verbs = Operations::READ;
    } else if tool.types {
        let mut shell = shell::Reader::new("", &mut out);
        found.texts.iter().for_each(|(_, typed)| shell.typed(typed));
    }
    found.read_patches(tool, &mut out);
    found.add_globs(tool);
    let words = found.texts.iter().filter(|_| tool.is_web).flat_map(|(_, text)| text.split_whitespace());
    out.extend(
        words
            .filter(|word| is_file_url(word))
            .take(MAX_GLOBS)
            .map(|url| Action::File(File::new(url, Operations::READ))),
    );
    out.extend(found.urls(tool).map(|url| Action::Fetch(url.into())));
    if out.iter().any(|action| matches!(action, Action::Fetch(_))) {
        verbs = verbs.without(Operations::READ);
        out.extend((!verbs.is_empty()).then_some(Action::Other(verbs)));
        verbs |= Operations::FETCH;
    }
    (verbs, found.finish(verbs, out))
}

pub(crate) fn of_request(arguments: &Value, verbs: Operations) -> Vec<Action> {
    Found::of(arguments, &[]).finish(verbs, Vec::new())
}

/// The paths in the arguments with these names, for a rule that says which hold them. None if they are too many.
pub fn named_files(arguments: &Value, names: &[String], operations: Operations) -> Option<Vec<File>> {
    let found = Found::of(arguments, names);
    (!found.is_too_much).then(|| found.files.into_iter().map(|file| File { operations, ..file }).collect())
}

//! Reads a command line into the programs that it runs and the files that it touches.
//!
//! Every branch counts, whether it would be taken or not. What a substitution runs is read too, for the rules that deny.

mod invocation;
mod parse;
pub mod programs;
mod sed;
mod syntax;
pub(crate) mod word;

use crate::action::join;
use crate::{Action, Cause, File, Operations, Word};

/// How deep `sh -c`, wrappers and substitutions may be nested.
const MAX_DEPTH: usize = 8;
/// The memory that the actions of one call may take.
const MAX_BYTES: usize = 2 * 1024 * 1024;
const BYTES_EACH: usize = 96;
/// The folders that a command may be in, after each `cd` that could have failed.
const MAX_DIRECTORIES: usize = 16;
const MAX_PATHS_IN_CODE: usize = 1024;

/// The actions of a command line.
pub fn read(line: &str) -> Vec<Action> {
    let mut actions = Vec::new();
    Reader::new("", &mut actions).line(line);
    actions
}

/// Whether `path` is a shell that we read, by its bare name or in the system's own folders.
pub(crate) fn is_system_shell(path: &str) -> bool {
    let name = ["/bin/", "/usr/bin/", "/usr/local/bin/"].iter().find_map(|folder| path.strip_prefix(folder));
    ["sh", "bash", "zsh", "dash"].contains(&name.unwrap_or(path))
}

/// The words of a program, in whatever language, that could be paths.
pub(crate) fn paths_in_code(code: &str) -> impl Iterator<Item = File> {
    let words = code.split(|letter: char| letter.is_whitespace() || "\"'`\\;|&<>()[]{}=@,".contains(letter));
    let paths = words.filter(|word| word.contains(['/', '.']) && word.len() > 1).take(MAX_PATHS_IN_CODE);
    paths.map(|path| File { is_guess: true, ..File::new(path, Operations::NONE) })
}

pub(crate) struct Reader<'a> {
    out: &'a mut Vec<Action>,
    /// Where the next command may run. Empty text is the working directory.
    directories: Vec<String>,
    /// Where it runs if the last command succeeded, if that is fewer.
    on_success: Option<Vec<String>>,
    depth: usize,
    /// What is read now is part of something unreadable, or may not run at all.
    is_guessing: bool,
    /// The shell is `sh`, which may or may not be bash.
    is_posix: bool,
    room: usize,
}

impl<'a> Reader<'a> {
    pub fn new(directory: &str, out: &'a mut Vec<Action>) -> Self {
        let directories = vec![directory.to_owned()];
        Self { out, directories, on_success: None, depth: 0, is_guessing: false, is_posix: false, room: MAX_BYTES }
    }

    pub fn line(&mut self, line: &str) {
        self.nested(|reader| match parse::parse(line) {
            Ok(parsed) => reader.program(&parsed),
            Err(cause) => {
                reader.unreadable(cause);
                reader.guessing(|reader| reader.roughly(line));
            }
        });
    }

    /// A program and its arguments, with no shell between.
    pub fn words<'w>(&mut self, words: impl Iterator<Item = &'w str>) {
        let words: Vec<_> = words.take_while(|word| self.reserve(word.len())).map(Word::literal).collect();
        self.run(&words, 0, 0, &invocation::Input::Unknown);
    }

    /// Words that a tool may join, and hand to a shell.
    pub fn perhaps_joined<'w>(&mut self, words: impl Iterator<Item = &'w str> + Clone) {
        if words.clone().skip(1).any(|word| word.contains([';', '&', '|', '>', '`', '$', '\n'])) {
            self.typed(&words.collect::<Vec<_>>().join(" "));
        }
    }

    /// Text for a program that we can't see, and that may be a shell.
    pub fn typed(&mut self, text: &str) {
        self.unreadable(Cause::Input);
        self.guessing(|reader| reader.line(text));
    }

    pub fn unreadable(&mut self, cause: Cause) {
        let action = Action::Unreadable(cause);
        if !self.is_guessing && !self.out.contains(&action) {
            self.out.push(action);
        }
    }

    /// A shell runs the lines before a syntax error, so the rules that deny still get to see each stretch of words.
    fn roughly(&mut self, line: &str) {
        for stretch in line.split([';', '&', '|', '(', ')', '`', '\n']) {
            let words = stretch.split([' ', '\t', '<', '>']).map(|word| word.replace(['\'', '"', '\\'], ""));
            let is_keyword = |word: &String| ["{", "!", "if", "then", "else", "do", "while"].contains(&word.as_str());
            let words = words.filter(|word| !word.is_empty()).skip_while(is_keyword);
            let words: Vec<_> = words.take_while(|word| self.reserve(word.len())).map(Word::literal).collect();
            let program = words.iter().take_while(|word| Word::is_assignment(&word.text)).count();
            self.run(&words, 0, program, &invocation::Input::Unknown);
        }
    }

    fn nested(&mut self, read: impl FnOnce(&mut Self)) {
        if self.depth == MAX_DEPTH || self.room == 0 {
            return self.unreadable(Cause::Limit);
        }
        self.depth += 1;
        read(self);
        self.depth -= 1;
    }

    fn guessing(&mut self, read: impl FnOnce(&mut Self)) {
        let was = std::mem::replace(&mut self.is_guessing, true);
        self.apart(read);
        self.is_guessing = was;
    }

    /// Reads what runs in a process of its own, and so leaves the folder as it is.
    fn apart(&mut self, read: impl FnOnce(&mut Self)) {
        let before = self.directories.clone();
        read(self);
        (self.directories, self.on_success) = (before, None);
    }

    fn reserve(&mut self, bytes: usize) -> bool {
        self.room = self.room.saturating_sub(bytes + BYTES_EACH);
        if self.room == 0 && !self.out.contains(&Action::Unreadable(Cause::Limit)) {
            self.out.push(Action::Unreadable(Cause::Limit));
        }
        self.room > 0
    }

    /// Where each of the present folders leads by `path`.
    fn moved_by(&self, path: &str) -> Vec<String> {
        let mut moved: Vec<_> = self.directories.iter().map(|directory| join(directory, path.to_owned())).collect();
        moved.dedup();
        moved
    }

    fn may_be_in(&mut self, directories: Vec<String>) {
        for directory in directories {
            match self.directories.len() {
                _ if self.directories.contains(&directory) => {}
                MAX_DIRECTORIES.. => self.unreadable(Cause::Limit),
                _ => self.directories.push(directory),
            }
        }
    }

    /// The file, from each folder that the command may run in.
    fn locate(&mut self, file: File, out: &mut Vec<File>) {
        let file = File { is_guess: file.is_guess || self.is_guessing, ..file };
        let count = if file.path.starts_with(['/', '~']) { 1 } else { self.directories.len() };
        for at in 0..count {
            if self.reserve(file.path.len() + self.directories[at].len()) {
                out.push(file.clone().within(&self.directories[at]));
            }
        }
    }

    /// Adds a file that is no command's own, and so needs an Allow of its own.
    fn touch(&mut self, file: File) {
        let mut files = Vec::new();
        self.locate(file, &mut files);
        self.out.extend(files.into_iter().map(Action::File));
    }
}

/// The file that a word names. None for a device that holds nothing.
fn file_of(word: &Word, operations: Operations) -> Option<File> {
    let is_stream =
        ["", "/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/tty"].contains(&word.text.as_str());
    let path = word.pattern.as_ref().unwrap_or(&word.text);
    (!is_stream).then(|| File {
        is_glob: word.pattern.is_some(),
        is_guess: word.is_computed,
        ..File::new(path, operations)
    })
}

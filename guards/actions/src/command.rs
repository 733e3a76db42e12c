//! One program that a call runs, and how a rule's words are looked for in it.

use std::fmt;

use crate::shell::programs;
use crate::{File, Operations, glob};

/// A word of a command, with its quotes removed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Word {
    /// A substitution stands as it was written.
    pub text: String,
    /// If the shell will change the word: a glob for what it can become.
    pub pattern: Option<String>,
    pub is_computed: bool,
}

impl Word {
    pub(crate) fn literal(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// What follows the first `skip` bytes, which are plain text, such as an option's name.
    pub(crate) fn after(&self, skip: usize) -> Self {
        let rest = |text: &String| text.get(skip..).unwrap_or_default().to_owned();
        Self { text: rest(&self.text), pattern: self.pattern.as_ref().map(rest), is_computed: self.is_computed }
    }

    /// Whether it has the form `NAME=value`.
    pub fn is_assignment(text: &str) -> bool {
        let name = text.split_once('=').map_or("", |(name, _)| name.strip_suffix('+').unwrap_or(name));
        name.starts_with(|first: char| !first.is_ascii_digit())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Command {
    /// All of them, with those of a wrapper such as `sudo`.
    pub words: Vec<Word>,
    /// Where this command starts in `words`: at its program, or at the variables that are set for it.
    pub start: usize,
    /// Where its program is. That is past the end if it only sets variables.
    pub program: usize,
    /// What the program is known to do, to `files` or otherwise.
    pub operations: Operations,
    pub files: Vec<File>,
    pub urls: Vec<String>,
    /// Other actions of the call stand for it, so it needs no Allow of its own. So it is with `sh -c`, and with what
    /// is part of something unreadable.
    pub is_implied: bool,
    /// It runs inside the program before it, as a module does in `python -m`. An Allow of that program covers it.
    pub is_module: bool,
}

/// A word such as `-rf` with more letters than this is one option, as `-delete` is.
const MAX_CLUSTER: usize = 4;

impl Command {
    /// The program, less its folder.
    pub fn base_name(&self) -> Option<&str> {
        self.words.get(self.program)?.text.rsplit('/').next()
    }

    /// Likewise, and less a version, as in `pip3` and `npm@10`.
    pub fn unversioned_name(&self) -> Option<&str> {
        self.base_name().map(programs::unversioned)
    }

    pub fn arguments(&self) -> &[Word] {
        self.words.get(self.program + 1..).unwrap_or_default()
    }

    /// Whether the program is given `word`, in any spelling: `-rf` is also `-fr`, `-r -f` and `--recursive --force`.
    pub fn is_given(&self, word: &str) -> bool {
        let letters = word.strip_prefix('-').filter(|letters| (2..=MAX_CLUSTER).contains(&letters.len()));
        self.has_option(word)
            || letters.is_some_and(|letters| {
                letters.chars().all(|letter| letter.is_ascii_alphabetic() && self.has_option(&format!("-{letter}")))
            })
    }

    fn has_option(&self, word: &str) -> bool {
        let arguments = self.arguments();
        let known = self.base_name().into_iter().flat_map(|name| programs::entries_for(name, arguments));
        let clusters = known.clone().all(|program| !program.whole_words);
        let synonyms = known.flat_map(|program| program.synonyms_of(word));
        synonyms.chain([word]).any(|word| arguments.iter().any(|argument| spells(argument, word, clusters)))
    }
}

fn spells(argument: &Word, word: &str, clusters: bool) -> bool {
    let text = argument.text.as_str();
    let name = text.split('=').next().unwrap_or(text);
    match word.as_bytes() {
        _ if text == word => true,
        // Most programs take a long option by its start.
        [b'-', b'-', ..] => name.len() > 3 && word.starts_with(name),
        [b'-', letter] if clusters && !text.starts_with("--") => text
            .strip_prefix('-')
            .is_some_and(|letters| letters.bytes().take_while(u8::is_ascii_alphanumeric).any(|one| one == *letter)),
        // A sign before a word, as git's `+` before a ref.
        [b'+'] => text.starts_with('+'),
        _ => argument.pattern.as_ref().is_some_and(|pattern| glob::fits(pattern, word)),
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, Word { text, .. }) in self.words[self.start..].iter().enumerate() {
            // Nothing is escaped, so that a secret in the word is still found and masked.
            let quote = if text.is_empty() || text.contains(char::is_whitespace) { "'" } else { "" };
            write!(f, "{}{quote}{text}{quote}", if at == 0 { "" } else { " " })?;
        }
        Ok(())
    }
}

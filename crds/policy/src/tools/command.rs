//! An entry of a rule's `commands`.

use outrider_actions::{Command, Word};

use crate::glob::Wildcard;

#[derive(Debug)]
pub(super) struct CommandPattern {
    words: Vec<(String, Wildcard)>,
    /// Where the program is, after any variables.
    program: usize,
}

impl CommandPattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        if let Some(sign) = text.chars().find(|sign| ";&|<>()`$'\"\\\n".contains(*sign)) {
            return Err(format!("{text:?} has {sign:?}; give the plain words of one command, such as git status"));
        }
        let words: Vec<_> = text.split_whitespace().map(|word| (word.to_owned(), Wildcard::new(word))).collect();
        match words.iter().position(|(word, _)| !Word::is_assignment(word)) {
            Some(program) => Ok(Self { words, program }),
            None => Err(format!("{text:?} names no program; write it like git status")),
        }
    }

    /// For an Allow. The words may start at a wrapper's, if they reach as far as the program that it runs.
    pub fn begins(&self, command: &Command) -> bool {
        let starts_at = |start: usize| {
            let words = command.words.get(start..start + self.words.len());
            (command.is_module || start + self.words.len() > command.program)
                && words.is_some_and(|words| self.words.iter().zip(words).all(|((_, it), word)| it.matches(&word.text)))
        };
        starts_at(command.start) || (command.start > 0 && starts_at(0))
    }

    /// For a Deny or an Ask.
    pub fn is_in(&self, command: &Command) -> bool {
        let ((program, pattern), others) = (&self.words[self.program], &self.words[self.program + 1..]);
        let is_given = |(word, pattern): &(String, Wildcard)| {
            command.is_given(word) || command.arguments().iter().any(|argument| pattern.matches(&argument.text))
        };
        let sets = |(_, pattern): &(String, Wildcard)| command.words.iter().any(|word| pattern.matches(&word.text));
        let mut names = command.base_name().into_iter().chain(command.unversioned_name());
        names.any(|name| pattern.matches(name) || program.rsplit('/').next() == Some(name))
            && others.iter().all(is_given)
            && self.words[..self.program].iter().all(sets)
    }
}

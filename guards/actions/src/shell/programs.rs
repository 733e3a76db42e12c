//! What common programs do to their arguments. The table is `programs.yaml`, which explains its fields.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use serde::Deserialize;

use crate::{Operations, Word};

/// What an argument is to its program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Kind {
    Text,
    Optional,
    Printed,
    Name,
    Pair,
    Method,
    Module,
    Setting,
    /// Perhaps a path.
    #[default]
    Any,
    Read,
    Write,
    Delete,
    Edit,
    Source,
    Moved,
    Destination,
    Output,
    Glob,
    Revision,
    Url,
    Upload,
    Operand,
    Variable,
    Directory,
    Enter,
    Code,
    Sed,
    Patch,
    Shell,
    Line,
    Command,
    Exec,
    Subcommand,
    Unknown,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Effect {
    Write,
    Delete,
    Send,
}

/// The part of an entry that an option can change.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Usage {
    pub first: Option<Vec<Kind>>,
    pub rest: Option<Kind>,
    pub last: Option<Kind>,
    pub input: Option<Kind>,
    does: Vec<Effect>,
    pub only_reads: bool,
}

impl Usage {
    pub fn does(&self) -> Operations {
        let one = |effect: &Effect| match effect {
            Effect::Write => Operations::WRITE,
            Effect::Delete => Operations::DELETE,
            Effect::Send => Operations::SEND,
        };
        self.does.iter().map(one).fold(Operations::NONE, |all, one| all | one)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Program {
    pub names: Vec<String>,
    pub(crate) takes: Usage,
    options: BTreeMap<Kind, String>,
    with: BTreeMap<String, Usage>,
    same: Vec<String>,
    pub(crate) whole_words: bool,
    pub(crate) options_first: bool,
    pub(crate) adds_input: bool,
    pub(crate) dash_optional: bool,
    /// Command lines, each with all that it is read as but the running of itself.
    pub examples: BTreeMap<String, Vec<String>>,
}

impl Program {
    /// What the value of an option is, if it takes one.
    pub(crate) fn option(&self, name: &str) -> Option<Kind> {
        self.options.iter().find(|(_, names)| names.split(' ').any(|known| known == name)).map(|(kind, _)| *kind)
    }

    /// The changes that this option or operand makes. In the table, `x*` is any word that starts with `x`.
    pub(crate) fn variants<'a>(&'a self, word: &str) -> impl Iterator<Item = &'a Usage> {
        let is_it = move |known: &str| known.strip_suffix('*').map_or(known == word, |start| word.starts_with(start));
        self.with.iter().filter(move |(names, _)| names.split(' ').any(is_it)).map(|(_, usage)| usage)
    }

    /// The long option that `start` is short for.
    pub(crate) fn completed(&self, start: &str) -> Option<&str> {
        let mut known = self.options.values().chain(self.with.keys()).flat_map(|names| names.split(' '));
        known.find(|name| start.len() > 2 && name.starts_with(start))
    }

    pub(crate) fn synonyms_of<'a>(&'a self, word: &'a str) -> impl Iterator<Item = &'a str> {
        let groups = self.same.iter().map(|group| group.split(' '));
        groups.filter(move |group| group.clone().any(|known| known == word)).flatten()
    }
}

struct Table {
    programs: Vec<Program>,
    by_name: HashMap<String, usize>,
    unknown: Program,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let programs: Vec<Program> = serde_saphyr::from_str(include_str!("programs.yaml")).expect("a test reads the table");
    let names = programs.iter().enumerate().flat_map(|(at, it)| it.names.iter().map(move |name| (name.clone(), at)));
    Table { by_name: names.collect(), programs, unknown: Program::default() }
});

pub fn all() -> &'static [Program] {
    &TABLE.programs
}

/// `python3.12` is `python`, and `npm@10` is `npm`.
pub(crate) fn unversioned(name: &str) -> &str {
    name.split('@').next().unwrap_or(name).trim_end_matches(|last: char| last.is_ascii_digit() || last == '.')
}

pub(crate) fn find(name: &str) -> Option<&'static Program> {
    TABLE.by_name.get(name).or_else(|| TABLE.by_name.get(unversioned(name))).map(|&at| &TABLE.programs[at])
}

pub(crate) fn unknown() -> &'static Program {
    &TABLE.unknown
}

/// A program's entry, and those of the subcommands that its first few arguments could be.
pub(crate) fn entries_for(name: &str, arguments: &[Word]) -> impl Iterator<Item = &'static Program> + Clone {
    let subcommands = arguments.iter().take(8).filter_map(move |word| find(&format!("{name} {}", word.text)));
    find(name).into_iter().chain(subcommands)
}

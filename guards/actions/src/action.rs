//! What a call does.

use std::ops::{BitOr, BitOrAssign};

use crate::Command;

/// A set of things that are done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operations(u8);

impl Operations {
    pub const NONE: Self = Self(0);
    pub const READ: Self = Self(1);
    pub const WRITE: Self = Self(2);
    pub const DELETE: Self = Self(4);
    pub const EXECUTE: Self = Self(8);
    /// Sending, posting or uploading.
    pub const SEND: Self = Self(16);
    pub const FETCH: Self = Self(32);

    const NAMES: [(Self, &str); 6] = [
        (Self::READ, "read"),
        (Self::WRITE, "write"),
        (Self::DELETE, "delete"),
        (Self::EXECUTE, "execute"),
        (Self::SEND, "send"),
        (Self::FETCH, "fetch"),
    ];

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    fn describe(self) -> String {
        let names: Vec<_> = Self::NAMES.iter().filter(|(one, _)| self.contains(*one)).map(|(_, name)| *name).collect();
        if names.is_empty() { "use".into() } else { names.join("+") }
    }
}

impl BitOr for Operations {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Operations {
    fn bitor_assign(&mut self, other: Self) {
        *self = *self | other;
    }
}

/// Which end of a move or a copy a path is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Other,
    Source,
    Destination,
}

/// Something done to a path.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct File {
    /// As the call gives it, behind any folder that the call changes to.
    pub path: String,
    /// Empty if the call only names it, and we don't know what for.
    pub operations: Operations,
    pub role: Role,
    pub is_glob: bool,
    /// It may not be touched at all. It can set off a Deny or an Ask, but an Allow neither needs nor uses it.
    pub is_guess: bool,
}

impl File {
    pub(crate) fn new(path: impl Into<String>, operations: Operations) -> Self {
        Self { path: path.into(), operations, ..Self::default() }
    }

    /// The same, where relative paths start at `directory`.
    pub(crate) fn within(self, directory: &str) -> Self {
        Self { path: join(directory, self.path), ..self }
    }

    fn describe(&self) -> Option<(String, String)> {
        (!self.is_guess).then(|| (self.operations.describe(), self.path.clone()))
    }
}

pub(crate) fn join(directory: &str, path: String) -> String {
    match directory.is_empty() || path.starts_with(['/', '~']) {
        true => path,
        false => format!("{}/{path}", directory.strip_suffix('/').unwrap_or(directory)),
    }
}

/// Why part of a call can't be known without running it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Substitution,
    ComputedName,
    Syntax,
    /// It does what its input, or a file, says.
    Input,
    /// It defines a function, or uses some other part of its language that we don't follow.
    Code,
    Limit,
    /// So any path may be among them.
    TooManyPaths,
}

impl Cause {
    fn describe(self) -> &'static str {
        match self {
            Self::Substitution => "a substitution",
            Self::ComputedName => "a computed name",
            Self::Syntax => "a syntax error",
            Self::Input => "it does what its input says",
            Self::Code => "code",
            Self::Limit => "too large or too deep",
            Self::TooManyPaths => "too many paths",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Run(Command),
    File(File),
    Fetch(String),
    /// The tool's own work, of which only the verbs in its name tell.
    Other(Operations),
    Unreadable(Cause),
}

impl Action {
    /// Each thing that it is known to do, and what to.
    pub fn describe(&self) -> Vec<(String, String)> {
        let fetch = |url: &String| ("fetch".into(), url.clone());
        match self {
            Self::Run(command) => {
                let files = command.files.iter().filter(|file| !file.operations.is_empty()).filter_map(File::describe);
                [("run".into(), command.to_string())]
                    .into_iter()
                    .chain(files)
                    .chain(command.urls.iter().map(fetch))
                    .collect()
            }
            Self::File(file) => file.describe().into_iter().collect(),
            Self::Fetch(url) => vec![fetch(url)],
            Self::Other(operations) if operations.is_empty() => Vec::new(),
            Self::Other(operations) => vec![(operations.describe(), String::new())],
            Self::Unreadable(cause) => vec![("unreadable".into(), cause.describe().into())],
        }
    }

    /// All that it is known to do.
    pub fn operations(&self) -> Operations {
        match self {
            Self::Run(command) => command.operations | Operations::EXECUTE,
            Self::File(file) => file.operations,
            Self::Fetch(_) => Operations::FETCH,
            Self::Other(operations) => *operations,
            Self::Unreadable(_) => Operations::NONE,
        }
    }

    /// The paths that it touches, or may touch.
    pub fn files(&self) -> &[File] {
        match self {
            Self::Run(command) => &command.files,
            Self::File(file) => std::slice::from_ref(file),
            _ => &[],
        }
    }
}

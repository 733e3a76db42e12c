//! What is worked out about a call, once for all the rules of a section and only if one asks.

use std::cell::OnceCell;

use outrider_actions::{Action, Call, Cause, Operations, named_files};

use super::names::Name;
use super::paths::{Path, resolve};
use super::{ToolsSection, is_discovery};
use crate::host::Host;

pub(super) struct Subject<'a> {
    pub call: &'a Call<'a>,
    pub server: Option<&'a str>,
    pub method: &'a str,
    pub name: Name,
    pub is_discovery: bool,
    working_directory: Option<&'a str>,
    host: OnceCell<Option<Host>>,
    paths: OnceCell<Vec<Vec<Path>>>,
}

impl<'a> Subject<'a> {
    pub fn new(server: Option<&'a str>, method: &'a str, call: &'a Call<'a>, section: &'a ToolsSection) -> Self {
        Self {
            call,
            server,
            method,
            name: Name::new(&call.name),
            is_discovery: is_discovery(method),
            working_directory: section.working_directory.as_deref(),
            host: OnceCell::new(),
            paths: OnceCell::new(),
        }
    }

    pub fn host(&self) -> Option<&Host> {
        self.host.get_or_init(|| Host::parse(self.server.or(self.name.server())?).ok()).as_ref()
    }

    /// All that the call is known to do.
    pub fn operations(&self) -> Operations {
        self.call.actions.iter().fold(self.call.verbs, |all, action| all | action.operations())
    }

    /// Each action, with its paths.
    pub fn actions(&self) -> impl Iterator<Item = (&Action, &Vec<Path>)> + Clone {
        let of = |action: &Action| action.files().iter().map(|file| resolve(file, self.working_directory)).collect();
        self.call.actions.iter().zip(self.paths.get_or_init(|| self.call.actions.iter().map(of).collect()))
    }

    /// Whether its paths are too many to judge, and so may be any.
    pub fn has_any_path(&self) -> bool {
        self.call.actions.contains(&Action::Unreadable(Cause::TooManyPaths))
    }

    /// The paths in these arguments alone. None if they are too many.
    pub fn paths_in(&self, arguments: &[String]) -> Option<Vec<Path>> {
        let files = named_files(&self.call.arguments, arguments, self.call.verbs)?;
        Some(files.iter().map(|file| resolve(file, self.working_directory)).collect())
    }
}

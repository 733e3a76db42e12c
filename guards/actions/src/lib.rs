//! Reads a tool call into what it does: run a command; read, write or delete a path; fetch a URL.
//!
//! There is one reader each for plain arguments, shell, patches and scripts of calls. Nothing is run and no file is
//! opened, so what only running would tell is [`Action::Unreadable`].

mod action;
mod arguments;
mod command;
pub mod glob;
pub mod names;
pub mod patch;
pub mod script;
pub mod shell;

use std::borrow::Cow;

use serde_json::Value;

pub use self::action::{Action, Cause, File, Operations, Role};
pub use self::arguments::named_files;
pub use self::command::{Command, Word};

/// One call, with what it does.
#[derive(Clone, Debug)]
pub struct Call<'a> {
    pub name: Cow<'a, str>,
    pub arguments: Cow<'a, Value>,
    /// What the tool's name says that it does.
    pub verbs: Operations,
    pub actions: Vec<Action>,
    /// The calls that it makes, if it is a script of calls.
    pub calls: Vec<Call<'static>>,
}

impl<'a> Call<'a> {
    /// A call of a tool. Free text is given as the argument `input`.
    pub fn read(name: &'a str, arguments: &'a Value) -> Self {
        let Some(source) = script::source_of(name, arguments) else {
            return Self::of_tool(name.into(), Cow::Borrowed(arguments));
        };
        let script = script::read(source);
        let is_unreadable = script.actions.iter().any(|action| matches!(action, Action::Unreadable(_)));
        let calls = script.calls.into_iter().map(|(name, arguments)| Call::of_tool(name.into(), Cow::Owned(arguments)));
        Self {
            name: name.into(),
            arguments: Cow::Borrowed(arguments),
            verbs: if is_unreadable { Operations::EXECUTE } else { Operations::NONE },
            actions: script.actions,
            calls: calls.collect(),
        }
    }

    /// A request that is no tool's call, such as the read of a resource.
    pub fn of_request(name: &'a str, arguments: &'a Value, verbs: Operations) -> Self {
        let actions = arguments::of_request(arguments, verbs);
        Self { name: name.into(), arguments: Cow::Borrowed(arguments), verbs, actions, calls: Vec::new() }
    }

    fn of_tool(name: Cow<'a, str>, arguments: Cow<'a, Value>) -> Self {
        let (verbs, actions) = arguments::of_tool(&names::Tool::new(&name), &arguments);
        Self { actions, verbs, name, arguments, calls: Vec::new() }
    }

    /// Its own actions, and those of the calls that it makes.
    pub fn all_actions(&self) -> impl Iterator<Item = &Action> {
        self.actions.iter().chain(self.calls.iter().flat_map(|call| &call.actions))
    }
}

//! One tool rule, checked and ready to match a call's actions.

use outrider_actions::names::Tool;
use outrider_actions::{Action, Command, Operations};

use super::argument::Argument;
use super::command::CommandPattern;
use super::names::ToolNames;
use super::paths::{Path, PathConditions};
use super::subject::Subject;
use crate::coverage::Coverage;
use crate::decision::Origin;
use crate::glob::Wildcard;
use crate::host::HostSet;
use crate::meter::Allowance;
use crate::plan::Context;
use crate::spec::{Access, Operation, OverLimit, ToolRule};

#[derive(Debug)]
pub(super) struct Rule {
    pub origin: Origin,
    pub action: Access,
    pub rate_limit: Option<(Allowance, OverLimit)>,
    pub servers: Coverage,
    tools: ToolNames,
    methods: Vec<Wildcard>,
    commands: Vec<CommandPattern>,
    paths: PathConditions,
    path_arguments: Vec<String>,
    operations: Operations,
    arguments: Vec<Argument>,
}

/// How much of a call an Allow covers.
pub(super) enum Cover {
    Nothing,
    Part,
    Whole,
}

fn parse_method(text: &str) -> Result<Wildcard, String> {
    match text.contains(['/', '*']) || ["initialize", "ping"].contains(&text) {
        true => Ok(Wildcard::new(text)),
        false => Err(format!("{text:?} is not an MCP method such as tools/call or resources/read")),
    }
}

fn check_tool_name(text: &str) -> Result<(), String> {
    match text.is_empty() || text.contains(['[', ']', '{', '}', '?', '|', '^', '$']) {
        true => Err(format!("{text:?} is not a tool name pattern; the only wildcard is '*', as in list_*")),
        false => Ok(()),
    }
}

fn operation(listed: &Operation) -> Operations {
    match listed {
        Operation::Read => Operations::READ,
        Operation::Write => Operations::WRITE,
        Operation::Delete => Operations::DELETE,
        Operation::Execute => Operations::EXECUTE,
    }
}

impl Rule {
    /// None once it has expired.
    pub fn new(spec: &ToolRule, field: &str, context: &mut Context) -> Option<Self> {
        let origin = context.origin(&spec.name, field);
        let limit_origin = context.origin(&spec.name, &format!("{field}.rateLimit"));
        let hosts = match spec.action {
            Access::Allow => context.hosts(field, "hosts", &spec.hosts),
            _ => context.restricted_hosts(field, "hosts", &spec.hosts),
        };
        let problems = &mut context.problems;
        problems.each(field, "tools", &spec.tools, check_tool_name);
        let rule = Self {
            paths: PathConditions::new(spec, field, problems),
            origin,
            action: spec.action,
            rate_limit: spec.rate_limit.as_ref().map(|limit| {
                let per = limit.per.as_deref();
                (Allowance::new(limit_origin, "requests", limit.requests.into(), per, problems), limit.action)
            }),
            tools: ToolNames::new(&spec.tools),
            servers: Coverage::new(hosts, HostSet::default()),
            methods: problems.each(field, "methods", &spec.methods, parse_method),
            path_arguments: spec.path_arguments.clone(),
            commands: problems.each(field, "commands", &spec.commands, CommandPattern::parse),
            operations: spec.operations.iter().map(operation).fold(Operations::NONE, |all, one| all | one),
            arguments: (spec.arguments.iter().enumerate())
                .map(|(at, argument)| Argument::new(argument, &format!("{field}.arguments[{at}]"), problems))
                .collect(),
        };
        let is_mixed = !spec.commands.is_empty() && !spec.path_arguments.is_empty();
        problems.refuse(is_mixed, field, "pathArguments", "a command's paths are among its words; leave this out");
        let idle_limit = spec.action == Access::Deny && spec.rate_limit.is_some();
        problems.refuse(idle_limit, field, "action", "a rule with a rateLimit must Allow or Ask");
        context.is_live(field, spec.expires_at.as_deref()).then_some(rule)
    }

    /// The conditions on the tool, its server and the method.
    pub fn matches_tool(&self, subject: &Subject) -> bool {
        let method = match self.methods.is_empty() {
            true => !subject.is_discovery && (self.tools.is_empty() || subject.method == "tools/call"),
            false => self.methods.iter().any(|method| method.matches(subject.method)),
        };
        method
            && (self.tools.is_empty() || self.tools.matches_on(&subject.name, subject.server))
            && (!self.servers.is_narrowed() || self.matches_server(subject))
    }

    /// A model's call names no server. It passes an Allow for its tool, and is judged again on its way to the server.
    fn matches_server(&self, subject: &Subject) -> bool {
        subject.host().is_some_and(|server| self.servers.covers(server))
            || (subject.server.is_none() && self.action != Access::Deny && !self.tools.is_empty())
    }

    /// The conditions on the call as a whole, as opposed to those on its actions.
    pub fn matches_call(&self, subject: &Subject) -> bool {
        self.matches_tool(subject)
            && self.arguments.iter().all(|argument| argument.matches(&subject.call.arguments, self.action))
    }

    /// Whether a Deny or an Ask objects to these operations. To send is no write of a file, but it does change something.
    fn objects_to(&self, done: Operations) -> bool {
        self.operations.is_empty()
            || self.operations.intersects(done)
            || (self.operations.contains(Operations::WRITE) && done.contains(Operations::SEND))
    }

    /// For a Deny or an Ask that matches the call: whether any action sets it off.
    pub fn fires(&self, subject: &Subject) -> bool {
        // A path that is only named is taken to be read.
        let is_touched = |more: Operations| {
            move |path: &&Path| {
                self.objects_to(more | if path.operations.is_empty() { Operations::READ } else { path.operations })
            }
        };
        if !self.commands.is_empty() {
            let is_listed = |command: &Command| self.commands.iter().any(|pattern| pattern.is_in(command));
            return subject.call.actions.iter().enumerate().any(|(at, action)| match action {
                Action::Run(command) if is_listed(command) && self.paths.is_empty() => {
                    self.objects_to(action.operations())
                }
                Action::Run(command) if is_listed(command) => (subject.actions().nth(at))
                    .is_some_and(|(_, paths)| self.paths.catch(paths.iter().filter(is_touched(Operations::EXECUTE)))),
                _ => false,
            });
        }
        if self.paths.is_empty() {
            return self.objects_to(subject.operations());
        }
        if !self.path_arguments.is_empty() {
            let paths = subject.paths_in(&self.path_arguments);
            return self.objects_to(subject.operations()) && paths.is_none_or(|paths| self.paths.catch(paths.iter()));
        }
        let paths = subject.actions().flat_map(|(action, paths)| {
            let runs = if matches!(action, Action::Run(_)) { Operations::EXECUTE } else { Operations::NONE };
            paths.iter().filter(is_touched(runs))
        });
        subject.has_any_path() || self.paths.catch(paths)
    }

    /// Whether an Allow lists all of these operations. It can't if none is known.
    fn permits(&self, done: Operations) -> bool {
        self.operations.is_empty() || (!done.is_empty() && self.operations.contains(done))
    }

    /// For an Allow that matches the call: marks the actions that it covers.
    pub fn cover(&self, subject: &Subject, covered: &mut [bool]) -> Cover {
        let (verbs, names_call) =
            (subject.call.verbs, !self.tools.is_empty() || !self.arguments.is_empty() || self.servers.is_narrowed());
        let runs_anything = verbs.contains(Operations::EXECUTE) && self.operations.contains(verbs);
        if self.commands.is_empty() && self.paths.is_empty() && (self.operations.is_empty() || runs_anything) {
            return Cover::Whole;
        }
        let has_all_paths = || match self.path_arguments.is_empty() {
            true => self.paths.admit_all(subject.actions().flat_map(|(_, paths)| paths)),
            false => subject.paths_in(&self.path_arguments).is_some_and(|paths| self.paths.admit_all(paths.iter())),
        };
        let takes_all_or_none = self.paths.has_roles() || !self.path_arguments.is_empty();
        let has_all_paths = self.commands.is_empty() && (names_call || takes_all_or_none) && has_all_paths();
        let mut cover = Cover::Nothing;
        for ((action, paths), is_covered) in subject.actions().zip(covered) {
            let admits = || paths.iter().all(|path| path.is_guess || self.paths.admit(path));
            let covers = match action {
                Action::Run(command) if !self.commands.is_empty() => {
                    !command.is_implied
                        && self.commands.iter().any(|pattern| pattern.begins(command))
                        && (self.operations.is_empty()
                            || self.operations == Operations::EXECUTE
                            || self.operations.contains(command.operations))
                        && admits()
                }
                _ if !self.commands.is_empty() => false,
                Action::Run(_) => has_all_paths && !self.arguments.is_empty() && self.permits(verbs),
                Action::File(file) if file.is_guess => false,
                Action::File(file) => {
                    self.permits(file.operations) && if takes_all_or_none { has_all_paths } else { admits() }
                }
                Action::Fetch(_) | Action::Other(_) => {
                    (self.paths.is_empty() || (has_all_paths && (names_call || action.operations().is_empty())))
                        && self.permits(action.operations())
                }
                Action::Unreadable(_) => false,
            };
            if covers {
                (*is_covered, cover) = (true, Cover::Part);
            }
        }
        cover
    }

    /// For a Deny that matches the tool: whether it fires whatever the arguments.
    pub fn fires_on_any_call(&self, tool: &Tool, is_script: bool) -> bool {
        let is_conditional = !self.commands.is_empty() || !self.paths.is_empty() || !self.arguments.is_empty();
        !is_conditional && self.objects_to(if is_script || tool.has_modes { Operations::NONE } else { tool.verbs })
    }

    /// For an Allow or an Ask that matches the tool: whether some arguments could make it count.
    pub fn may_match(&self, tool: &Tool) -> bool {
        match self.action {
            _ if tool.may_run() && !tool.verbs.is_empty() => {
                !self.commands.is_empty() || self.action == Access::Ask || self.permits(tool.verbs)
            }
            _ if !self.commands.is_empty() => tool.may_run(),
            _ if tool.has_modes => true,
            Access::Allow => self.permits(tool.verbs),
            _ => self.objects_to(tool.verbs),
        }
    }
}

//! One policy's tools section, checked and ready to match.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Duration;

use regex::bytes::Regex;
use serde_json::Value;

use super::names::{Name, ToolNames, operations};
use super::paths::{Finder, FoundPath, Role};
use super::{ToolCall, is_discovery};
use crate::coverage::{Coverage, SureServices, Watched};
use crate::decision::{Effect, Origin};
use crate::diagnostic::Problems;
use crate::glob::{PathForm, PathGlobs, Wildcard};
use crate::guards::small_regex;
use crate::host::{Host, HostSet};
use crate::meter::Allowance;
use crate::plan::Context;
use crate::spec::{Access, ArgumentMatch, Operation, OverLimit, ToolRule, ToolsSpec};
use crate::units::parse_duration;

#[derive(Debug)]
pub(crate) struct ToolsSection {
    pub(super) rules: Vec<Rule>,
    pub(super) default_action: Access,
    pub(super) default_origin: Origin,
    pub(super) approval_timeout: Option<Duration>,
    pub(super) working_directory: Option<String>,
}

#[derive(Debug)]
pub(super) struct Rule {
    pub origin: Origin,
    pub action: Access,
    pub rate_limit: Option<(Allowance, OverLimit)>,
    tools: ToolNames,
    servers: Coverage,
    methods: Vec<Wildcard>,
    /// Each list of globs, with the role of the paths that it judges; None for all of them.
    globs: Vec<(Option<Role>, PathGlobs)>,
    path_arguments: Vec<String>,
    extensions: Vec<String>,
    operations: Vec<Operation>,
    arguments: Vec<Argument>,
}

#[derive(Debug)]
struct Argument {
    name: String,
    values: Vec<Wildcard>,
    regex: Option<Regex>,
}

/// What is worked out about a call, once for all the rules of a section and only if one asks.
pub(super) struct Subject<'a> {
    call: &'a ToolCall<'a>,
    pub name: Name,
    is_discovery: bool,
    working_directory: Option<&'a str>,
    server: OnceCell<Option<Host>>,
    paths: OnceCell<Option<Vec<FoundPath>>>,
    operations: OnceCell<Vec<Operation>>,
}

impl<'a> Subject<'a> {
    pub fn new(call: &'a ToolCall<'a>, section: &'a ToolsSection) -> Self {
        Self {
            call,
            name: Name::new(call.name),
            is_discovery: is_discovery(call.method),
            working_directory: section.working_directory.as_deref(),
            server: OnceCell::new(),
            paths: OnceCell::new(),
            operations: OnceCell::new(),
        }
    }

    fn find_paths(&self, only: &[String]) -> Option<Vec<FoundPath>> {
        Finder { working_directory: self.working_directory, only }.find(self.call.arguments)
    }

    fn operations(&self) -> &[Operation] {
        self.operations.get_or_init(|| match self.call.method {
            "tools/call" => operations(self.call.name),
            "resources/read" | "resources/subscribe" | "prompts/get" => vec![Operation::Read],
            _ => Vec::new(),
        })
    }
}

impl ToolsSection {
    pub fn new(spec: &ToolsSpec, context: &mut Context) -> Self {
        let problems = &mut context.problems;
        problems.check_names("spec.tools.rules", spec.rules.iter().map(|rule| &rule.name));
        let relative = spec.working_directory.as_ref().is_some_and(|path| !path.starts_with('/'));
        problems.refuse(relative, "spec.tools", "workingDirectory", "must start with '/'");
        let timeout = spec.approval_timeout.as_deref();
        let timeout = timeout.and_then(|text| problems.take("spec.tools", "approvalTimeout", parse_duration(text)));
        problems.refuse(timeout.is_some_and(|it| it.as_secs() > 3600), "spec.tools", "approvalTimeout", "is over 1h");
        let rules = spec.rules.iter().enumerate();
        Self {
            rules: rules
                .filter_map(|(at, rule)| Rule::new(rule, &format!("spec.tools.rules[{at}]"), context))
                .collect(),
            default_action: spec.default_action,
            default_origin: context.origin(
                if spec.default_action == Access::Ask { "default-ask" } else { "default-deny" },
                "spec.tools.defaultAction",
            ),
            approval_timeout: timeout,
            working_directory: spec.working_directory.clone(),
        }
    }

    /// The rules that deny or ask. An Allow gains nothing by a short name.
    pub fn watch(&mut self, sure: &Arc<SureServices>) -> Vec<Watched> {
        let restricting = self.rules.iter_mut().filter(|rule| rule.action != Access::Allow);
        restricting
            .filter_map(|rule| rule.servers.watch(sure, rule.origin.rules(Effect::Deny, Watched::REASON)))
            .collect()
    }
}

fn parse_extension(text: &str) -> Result<String, String> {
    match text.trim_start_matches('*').trim_start_matches('.') {
        bare if bare.is_empty() || bare.contains(['/', '*']) => {
            Err(format!("{text:?} is not an extension such as .pem"))
        }
        bare => Ok(format!(".{}", bare.to_lowercase())),
    }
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

impl Rule {
    /// None once it has expired.
    fn new(spec: &ToolRule, field: &str, context: &mut Context) -> Option<Self> {
        let origin = context.origin(&spec.name, field);
        let limit_origin = context.origin(&spec.name, &format!("{field}.rateLimit"));
        let hosts = match spec.action {
            Access::Allow => context.hosts(field, "hosts", &spec.hosts),
            _ => context.restricted_hosts(field, "hosts", &spec.hosts),
        };
        let problems = &mut context.problems;
        problems.each(field, "tools", &spec.tools, check_tool_name);
        let lists = [
            ("paths", &spec.paths, None),
            ("sources", &spec.sources, Some(Role::Source)),
            ("destinations", &spec.destinations, Some(Role::Destination)),
        ];
        let globs = lists.into_iter().filter_map(|(name, patterns, role)| {
            Some((role, PathGlobs::new(field, name, patterns, spec.action != Access::Allow, problems)?))
        });
        let rule = Self {
            globs: globs.collect(),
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
            extensions: problems.each(field, "extensions", &spec.extensions, parse_extension),
            operations: spec.operations.clone(),
            arguments: (spec.arguments.iter().enumerate())
                .map(|(at, argument)| Argument::new(argument, &format!("{field}.arguments[{at}]"), problems))
                .collect(),
        };
        let unused =
            !spec.path_arguments.is_empty() && lists.iter().all(|list| list.1.is_empty()) && spec.extensions.is_empty();
        problems.refuse(
            unused,
            field,
            "pathArguments",
            "has no effect without paths, sources, destinations or extensions",
        );
        let idle_limit = spec.action == Access::Deny && spec.rate_limit.is_some();
        problems.refuse(idle_limit, field, "action", "a rule with a rateLimit must Allow or Ask");
        context.is_live(field, spec.expires_at.as_deref()).then_some(rule)
    }

    pub fn matches(&self, subject: &Subject) -> bool {
        self.matches_tool(subject)
            && self.matches_paths(subject)
            && self.arguments.iter().all(|argument| argument.matches(subject.call.arguments, self.action))
    }

    /// Whether the outcome depends on the call's arguments.
    pub fn reads_arguments(&self) -> bool {
        !self.globs.is_empty() || !self.extensions.is_empty() || !self.arguments.is_empty()
    }

    /// The conditions that don't depend on arguments.
    pub fn matches_tool(&self, subject: &Subject) -> bool {
        let call = subject.call;
        let method = match self.methods.is_empty() {
            true => !subject.is_discovery && (self.tools.is_empty() || call.method == "tools/call"),
            false => self.methods.iter().any(|method| method.matches(call.method)),
        };
        method
            && (self.tools.is_empty() || self.tools.matches_on(&subject.name, call.server))
            && (!self.servers.is_narrowed() || self.matches_server(subject))
            && (self.operations.is_empty()
                || holds(self.action, subject.operations().iter(), |operation| self.operations.contains(operation)))
    }

    /// A model's call names no server. It passes an Allow for its tool, and is judged again on its way to the server.
    fn matches_server(&self, subject: &Subject) -> bool {
        let server = subject.server.get_or_init(|| Host::parse(subject.call.server.or(subject.name.server())?).ok());
        server.as_ref().is_some_and(|server| self.servers.covers(server))
            || subject.call.server.is_none() && self.action != Access::Deny && !self.tools.is_empty()
    }

    fn matches_paths(&self, subject: &Subject) -> bool {
        if self.globs.is_empty() && self.extensions.is_empty() {
            return true;
        }
        let own;
        let paths = if self.path_arguments.is_empty() {
            subject.paths.get_or_init(|| subject.find_paths(&[]))
        } else {
            own = subject.find_paths(&self.path_arguments);
            &own
        };
        let allows = self.action == Access::Allow;
        let Some(paths) = paths else { return !allows };
        let check = |role: Option<Role>, test: &dyn Fn(&PathForm) -> bool| {
            let judged =
                paths.iter().filter(|path| role.is_none_or(|role| role == path.role) && !(allows && path.in_command));
            holds(self.action, judged, |path| match allows {
                true => path.resolved && path.forms.iter().all(test),
                false => path.forms.iter().chain(&path.guesses).any(test),
            })
        };
        let has_extension = |form: &PathForm| self.extensions.iter().any(|end| form.lower().ends_with(end.as_str()));
        self.globs.iter().all(|(role, globs)| check(*role, &|form| globs.matches(form)))
            && (self.extensions.is_empty() || check(None, &has_extension))
    }
}

/// An Allow needs every item to pass, a Deny or Ask any. With no items, no rule matches.
fn holds<T>(action: Access, items: impl Iterator<Item = T>, test: impl FnMut(T) -> bool) -> bool {
    let mut items = items.peekable();
    items.peek().is_some() && if action == Access::Allow { items.all(test) } else { items.any(test) }
}

impl Argument {
    fn new(spec: &ArgumentMatch, field: &str, problems: &mut Problems) -> Self {
        problems.refuse(spec.name.is_empty(), field, "name", "give the argument's name");
        let both_or_neither = spec.values.is_empty() == spec.regex.is_none();
        problems.refuse(
            both_or_neither,
            field,
            "values",
            "give either values or a regex; for any value, write [\"*\"]",
        );
        Self {
            name: spec.name.clone(),
            values: spec.values.iter().map(|value| Wildcard::new(value)).collect(),
            regex: spec.regex.as_deref().and_then(|pattern| problems.take(field, "regex", small_regex(pattern))),
        }
    }

    fn matches(&self, arguments: &Value, action: Access) -> bool {
        let mut values = Vec::new();
        collect(arguments, Some(&self.name), &mut values);
        holds(action, values.into_iter(), |value| {
            let text = value.as_str().map_or_else(|| value.to_string().into(), std::borrow::Cow::from);
            self.values.iter().any(|pattern| pattern.matches(&text))
                || self.regex.as_ref().is_some_and(|regex| regex.is_match(text.as_bytes()))
        })
    }
}

/// Gathers the values at a dotted name, through lists, and under keys in any case, since some servers ignore it.
fn collect<'a>(value: &'a Value, name: Option<&str>, values: &mut Vec<&'a Value>) {
    match (value, name) {
        (Value::Array(items), _) => items.iter().for_each(|item| collect(item, name, values)),
        (_, None) => values.push(value),
        (Value::Object(fields), Some(name)) => {
            let (first, rest) = name.split_once('.').map_or((name, None), |(first, rest)| (first, Some(rest)));
            let named = fields.iter().filter(|(key, _)| key.eq_ignore_ascii_case(first));
            named.for_each(|(_, value)| collect(value, rest, values));
        }
        _ => {}
    }
}

//! Which tool calls may run, on whichever wire they travel.

mod names;
mod paths;
mod rule;

use std::time::{Duration, SystemTime};

use serde_json::Value;

pub use self::names::{ToolNames, bare_tool_name};
pub(crate) use self::rule::ToolsSection;
use self::rule::{Rule, Subject};
use crate::decision::{Decision, Effect, Ruling};
use crate::meter::Meters;
use crate::spec::{Access, OverLimit};

/// An MCP request, or a call in a model's reply.
#[derive(Clone, Copy, Debug)]
pub struct ToolCall<'a> {
    /// The MCP server's host, or the name of a stdio server. None for a call in a model's reply.
    pub server: Option<&'a str>,
    /// The MCP method; `tools/call` for a call in a model's reply.
    pub method: &'a str,
    /// The tool's or prompt's name, or the resource's URI.
    pub name: &'a str,
    /// The arguments; for other methods than `tools/call` and `prompts/get`, the request's `params`.
    pub arguments: &'a Value,
}

/// Whether an MCP method only sets up a session or looks around, and so needs no rule.
pub fn is_discovery(method: &str) -> bool {
    matches!(
        method,
        "initialize"
            | "ping"
            | "server/discover"
            | "tools/list"
            | "prompts/list"
            | "resources/list"
            | "resources/templates/list"
            | "resources/unsubscribe"
            | "subscriptions/listen"
            | "completion/complete"
            | "logging/setLevel"
    ) || method.starts_with("notifications/")
        || method.starts_with("tasks/")
}

/// The tools sections of all of a pod's policies.
#[derive(Debug)]
pub struct ToolRules {
    sections: Vec<ToolsSection>,
    lockdown: Option<Ruling>,
}

impl ToolRules {
    pub(crate) fn new(sections: Vec<ToolsSection>, lockdown: Option<Ruling>) -> Self {
        Self { sections, lockdown }
    }

    /// True if every call is allowed, so that arguments need not be parsed.
    pub fn is_empty(&self) -> bool {
        self.sections.is_empty() && self.lockdown.is_none()
    }

    /// Whether any verdict is applied, so that a call which can't be judged must be refused.
    pub fn is_enforced(&self) -> bool {
        self.lockdown.is_some() || self.sections.iter().any(|section| section.default_origin.enforced)
    }

    /// How long Ask holds a call: the least that any policy gives.
    pub fn approval_timeout(&self) -> Duration {
        self.sections.iter().filter_map(|section| section.approval_timeout).min().unwrap_or(Duration::from_secs(50))
    }

    /// Judges a call. With `meter`, a call that isn't denied counts against rate limits.
    pub fn decide(&self, call: &ToolCall, meter: Option<(&Meters, SystemTime)>) -> Decision {
        self.judge(call, None, meter)
    }

    /// Judges an MCP call that was in a model's reply under `first_name`. It counts only against the rate limits that
    /// it did not meet there, where it named no server.
    pub fn decide_again(&self, call: &ToolCall, first_name: &str, meter: (&Meters, SystemTime)) -> Decision {
        self.judge(call, Some(&ToolCall { server: None, name: first_name, ..*call }), Some(meter))
    }

    fn judge(&self, call: &ToolCall, counted: Option<&ToolCall>, meter: Option<(&Meters, SystemTime)>) -> Decision {
        if let Some(lockdown) = &self.lockdown {
            return lockdown.clone().into();
        }
        let (mut decision, mut limited) = (Decision::default(), Vec::new());
        for section in &self.sections {
            let subject = Subject::new(call, section);
            let mut strictest: Option<&Rule> = None;
            for rule in &section.rules {
                let matters = rule.rate_limit.is_some() || strictest.is_none_or(|best| rule.action > best.action);
                if matters && rule.matches(&subject) {
                    let is_new = || !counted.is_some_and(|first| rule.matches_tool(&Subject::new(first, section)));
                    let limit = rule.rate_limit.as_ref().filter(|_| is_new());
                    limited.extend(limit.map(|limit| (limit, subject.name.bare().to_owned())));
                    strictest = strictest.filter(|best| best.action >= rule.action).or(Some(rule));
                }
            }
            let (origin, action, reason) = match strictest {
                Some(rule) => (&rule.origin, rule.action, "a tool rule denies this call"),
                None if is_discovery(call.method) => continue,
                None => (&section.default_origin, section.default_action, "no tool rule allows this call"),
            };
            match action {
                Access::Allow => {}
                Access::Ask => decision.rulings.push(origin.rules(Effect::Ask, "this call needs approval")),
                Access::Deny => decision.rulings.push(origin.rules(Effect::Deny, reason)),
            }
        }
        let Some((meters, now)) = meter.filter(|_| decision.denial().is_none()) else { return decision };
        for ((allowance, over), tool) in limited {
            if !meters.spend(allowance, &tool, 1, now) {
                let effect = if *over == OverLimit::Ask { Effect::Ask } else { Effect::Deny };
                decision.rulings.push(allowance.origin.rules(effect, "the tool's rateLimit is used up"));
            }
        }
        decision
    }

    /// The paths among a call's arguments, as rules see them.
    pub fn paths(&self, arguments: &Value) -> Vec<String> {
        let working_directory = self.sections.iter().find_map(|section| section.working_directory.as_deref());
        let found = paths::Finder { working_directory, only: &[] }.find(arguments).into_iter().flatten();
        found.filter(|path| !path.in_command).filter_map(|path| Some(path.forms.into_iter().next()?.text)).collect()
    }

    /// The denials that hold for a tool whatever its arguments. If one is enforced, hide the tool from lists.
    pub fn never_allowed(&self, server: Option<&str>, tool: &str) -> Decision {
        let call = ToolCall { server, method: "tools/call", name: tool, arguments: &Value::Null };
        let rulings = self.sections.iter().filter_map(|section| {
            let subject = Subject::new(&call, section);
            let rules = || section.rules.iter().filter(|rule| rule.matches_tool(&subject));
            let closed = section.default_action == Access::Deny && rules().all(|rule| rule.action == Access::Deny);
            let denying = rules().find(|rule| rule.action == Access::Deny && !rule.reads_arguments());
            let origin = denying.map(|rule| &rule.origin).or(closed.then_some(&section.default_origin))?;
            Some(origin.rules(Effect::Deny, "no call of this tool can be allowed"))
        });
        Decision { rulings: rulings.collect() }
    }
}

//! Which tool calls may run, on whichever wire they travel.

mod argument;
mod command;
mod names;
mod paths;
mod provenance;
mod rule;
mod section;
mod subject;

use std::time::{Duration, SystemTime};

use outrider_actions::{Action, Call, Operations};
use serde_json::Value;

pub(crate) use self::argument::warnings;
pub use self::names::{ToolNames, bare_tool_name};
pub use self::provenance::Provenance;
pub(crate) use self::section::ToolsSection;
use self::subject::Subject;
use crate::decision::{Decision, Effect, Origin, Ruling, RulingKind};
use crate::meter::Meters;
use crate::spec::{OnRefusal, OverLimit};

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

impl<'a> ToolCall<'a> {
    /// Works out what it does, once for all policies.
    pub fn read(self) -> ReadCall<'a> {
        let call = match self.method {
            "tools/call" => Call::read(self.name, self.arguments),
            "resources/read" | "resources/subscribe" | "prompts/get" => {
                Call::of_request(self.name, self.arguments, Operations::READ)
            }
            _ => Call::of_request(self.name, self.arguments, Operations::NONE),
        };
        ReadCall { server: self.server, method: self.method, call }
    }
}

/// A call with its actions.
#[derive(Clone, Debug)]
pub struct ReadCall<'a> {
    server: Option<&'a str>,
    method: &'a str,
    pub call: Call<'a>,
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
            | "skills/list"
            | "resources/templates/list"
            | "resources/unsubscribe"
            | "subscriptions/listen"
            | "completion/complete"
            | "logging/setLevel"
    ) || method.starts_with("notifications/")
        || method.starts_with("tasks/")
        || is_servers_request(method)
}

/// Whether a server asks this of its client. Only a rule that names such a method judges it.
pub fn is_servers_request(method: &str) -> bool {
    ["sampling/", "elicitation/", "roots/"].iter().any(|family| method.starts_with(family))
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

    /// What objects to an answer whose format is unknown; an enforced one if there is any. That is `unreadable`, or
    /// where a policy omits it, any Deny or Ask of its own.
    pub fn restriction(&self) -> Option<&Origin> {
        self.sections.iter().filter_map(ToolsSection::objects_to_unknown_format).min_by_key(|origin| !origin.enforced)
    }

    /// Each policy that asks who vouches for a call's targets.
    pub fn provenance(&self) -> impl Iterator<Item = &Provenance> {
        self.sections.iter().filter_map(|section| section.provenance.as_ref())
    }

    /// How long Ask holds a call: the least that any enforcing policy gives.
    pub fn approval_timeout(&self) -> Duration {
        let enforcing = self.sections.iter().filter(|section| section.default_origin.enforced);
        enforcing.filter_map(|section| section.approval_timeout).min().unwrap_or(Duration::from_secs(50))
    }

    /// What the enforcing policies ask of a refused call. EndTurn wins, since every client can take it.
    pub fn on_refusal(&self) -> Option<OnRefusal> {
        self.sections
            .iter()
            .filter(|section| section.default_origin.enforced)
            .filter_map(|section| section.on_refusal)
            .max()
    }

    /// Judges a call. With `meter`, a call that isn't denied counts against rate limits.
    pub fn decide(&self, call: &ReadCall, meter: Option<(&Meters, SystemTime)>) -> Decision {
        self.judge(call, None, meter)
    }

    /// Judges an MCP call that was in a model's reply under `first_name`. It counts only against the rate limits that
    /// it did not meet there, where it named no server.
    pub fn decide_again(&self, call: &ReadCall, first_name: &str, meter: (&Meters, SystemTime)) -> Decision {
        self.judge(call, Some(first_name), Some(meter))
    }

    fn judge(&self, call: &ReadCall, counted_as: Option<&str>, meter: Option<(&Meters, SystemTime)>) -> Decision {
        if let Some(lockdown) = &self.lockdown {
            return lockdown.clone().into();
        }
        let (mut decision, mut limited) = (Decision::default(), Vec::new());
        decision
            .rulings
            .extend(self.sections.iter().filter_map(|section| section.judge(call, counted_as, &mut limited)));
        let Some((meters, now)) = meter.filter(|_| decision.denial().is_none()) else { return decision };
        for ((allowance, over), tool) in limited {
            if !meters.spend(allowance, &tool, 1, now) {
                let effect = if *over == OverLimit::Ask { Effect::Ask } else { Effect::Deny };
                decision
                    .rulings
                    .push(allowance.origin.rules(effect, "the tool's rateLimit is used up").of(RulingKind::Allowance));
            }
        }
        decision
    }

    /// The paths among a call's arguments, as rules see them. None for one that runs commands, which they don't bound.
    pub fn paths(&self, call: &ReadCall) -> Vec<String> {
        let working_directory = self.sections.iter().find_map(|section| section.working_directory.as_deref());
        let runs = call.call.actions.iter().any(|action| matches!(action, Action::Run(_) | Action::Unreadable(_)));
        let files = call.call.actions.iter().filter(|_| !runs).flat_map(Action::files);
        let paths = files.filter(|file| !file.is_guess).map(|file| paths::resolve(file, working_directory));
        paths.filter_map(|path| Some(path.forms.into_iter().next()?.text)).collect()
    }

    /// The denials that hold for a tool whatever its arguments. If one is enforced, hide the tool from lists.
    pub fn never_allowed(&self, server: Option<&str>, tool: &str) -> Decision {
        let call = Call::of_request(tool, &Value::Null, Operations::NONE);
        let rulings = self.sections.iter().filter_map(|section| {
            let origin = section.never_allows(&Subject::new(server, "tools/call", &call, section))?;
            Some(origin.rules(Effect::Deny, "no call of this tool can be allowed").of(RulingKind::Tools))
        });
        Decision { rulings: rulings.collect() }
    }
}

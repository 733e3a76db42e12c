//! One policy's tools section: which of its rules decides a call.

use std::sync::Arc;
use std::time::Duration;

use outrider_actions::{Action, Call, names::Tool, script};

use super::rule::{Cover, Rule};
use super::subject::Subject;
use super::{Provenance, ReadCall};
use crate::coverage::{SureServices, Watched};
use crate::decision::{Effect, Origin, Ruling, RulingKind};
use crate::meter::Allowance;
use crate::plan::Context;
use crate::spec::{Access, OnRefusal, OverLimit, ToolsSpec};
use crate::units::parse_duration;

/// The rate limits that a call meets, each with the tool that it counts for.
pub(super) type Limited<'a> = Vec<(&'a (Allowance, OverLimit), String)>;

#[derive(Debug)]
pub(crate) struct ToolsSection {
    rules: Vec<Rule>,
    default_action: Access,
    pub(super) default_origin: Origin,
    unreadable: Option<(Access, Origin)>,
    pub(super) approval_timeout: Option<Duration>,
    pub(super) on_refusal: Option<OnRefusal>,
    pub(super) working_directory: Option<String>,
    pub(super) provenance: Option<Provenance>,
}

/// What a section's rules have made of a call, and of the calls that it makes.
#[derive(Default)]
struct Outcome<'a> {
    /// The strictest Deny or Ask that fired.
    strictest: Option<&'a Rule>,
    /// Some action that could be read has no Allow.
    is_uncovered: bool,
    is_unreadable: bool,
    /// And no Allow covers the whole of that call.
    is_unreadable_uncovered: bool,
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
            on_refusal: spec.on_refusal,
            default_origin: context.origin(
                if spec.default_action == Access::Ask { "default-ask" } else { Origin::DEFAULT_DENY },
                "spec.tools.defaultAction",
            ),
            unreadable: spec.unreadable.map(|action| (action, context.origin("unreadable", "spec.tools.unreadable"))),
            provenance: spec.provenance.as_ref().map(|provenance| Provenance::new(provenance, context)),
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

    /// `counted_as` is the name under which the call has been counted, when it was in a model's reply.
    pub(super) fn judge<'a>(
        &'a self,
        read: &ReadCall,
        counted_as: Option<&str>,
        limited: &mut Limited<'a>,
    ) -> Option<Ruling> {
        let (mut outcome, subject) = (Outcome::default(), Subject::new(read.server, read.method, &read.call, self));
        let is_whole = self.apply(&subject, false, &mut outcome, limited);
        for call in &read.call.calls {
            self.apply(&Subject::new(None, read.method, call, self), is_whole, &mut outcome, limited);
        }
        if let Some(name) = counted_as {
            let first = Call::of_request(name, &read.call.arguments, read.call.verbs);
            let first = Subject::new(None, read.method, &first, self);
            let met =
                self.rules.iter().filter(|rule| rule.matches_tool(&first)).filter_map(|rule| rule.rate_limit.as_ref());
            met.for_each(|met| limited.retain(|(limit, _)| !std::ptr::eq(*limit, met)));
        }
        let (origin, action, denial) = self.decisive(&outcome, subject.is_discovery)?;
        let ruling = match action {
            Access::Allow => return None,
            Access::Ask => origin.rules(Effect::Ask, "this call needs approval"),
            Access::Deny => origin.rules(Effect::Deny, denial),
        };
        Some(ruling.of(RulingKind::Tools))
    }

    /// Gives whether an Allow covers the whole call, as `is_whole` says that one does for the script that makes it.
    fn apply<'a>(
        &'a self,
        subject: &Subject,
        mut is_whole: bool,
        outcome: &mut Outcome<'a>,
        limited: &mut Limited<'a>,
    ) -> bool {
        let actions = &subject.call.actions;
        let needs_none = |action: &Action| match action {
            Action::Run(command) => command.is_implied,
            Action::File(file) => file.is_guess,
            _ => false,
        };
        let mut covered: Vec<bool> = actions.iter().map(needs_none).collect();
        for rule in &self.rules {
            let matters = match outcome.strictest {
                _ if rule.rate_limit.is_some() => true,
                Some(strictest) => rule.action > strictest.action,
                None => {
                    rule.action != Access::Allow
                        || (!is_whole && (covered.contains(&false) || !subject.call.calls.is_empty()))
                }
            };
            if !matters || !rule.matches_call(subject) {
                continue;
            }
            if rule.action == Access::Allow {
                match rule.cover(subject, &mut covered) {
                    Cover::Nothing => continue,
                    Cover::Part => {}
                    Cover::Whole => is_whole = true,
                }
            } else if rule.fires(subject) {
                outcome.strictest = outcome.strictest.filter(|best| best.action >= rule.action).or(Some(rule));
            } else {
                continue;
            }
            limited.extend(rule.rate_limit.as_ref().map(|limit| (limit, subject.name.bare().to_owned())));
        }
        for (action, is_covered) in actions.iter().zip(covered) {
            let (is_unreadable, is_open) = (matches!(action, Action::Unreadable(_)), !is_whole && !is_covered);
            outcome.is_unreadable |= is_unreadable;
            outcome.is_unreadable_uncovered |= is_unreadable && is_open;
            outcome.is_uncovered |= !is_unreadable && is_open;
        }
        is_whole
    }

    /// With the reason to give if it denies.
    fn decisive<'a>(&'a self, outcome: &Outcome<'a>, is_discovery: bool) -> Option<(&'a Origin, Access, &'static str)> {
        let unknowable = "part of this call can't be known without running it; spell it out, with no substitution or \
                          variable, and one plain command at a time";
        let by_rule = outcome.strictest.map(|rule| (&rule.origin, rule.action, "a tool rule denies this call"));
        let by_field = self.unreadable.as_ref().filter(|(action, _)| outcome.is_unreadable && *action != Access::Allow);
        let by_field = by_field.map(|(action, origin)| (origin, *action, unknowable));
        let default = |reason| (&self.default_origin, self.default_action, reason);
        by_field.into_iter().chain(by_rule).max_by_key(|(_, action, _)| *action).or(match () {
            () if is_discovery => None,
            () if outcome.is_uncovered => Some(default("no tool rule allows this call")),
            () => (outcome.is_unreadable_uncovered && self.unreadable.is_none()).then(|| default(unknowable)),
        })
    }

    /// An answer can't be shown to an approver as a call, so Ask refuses it too.
    pub(super) fn objects_to_unknown_format(&self) -> Option<&Origin> {
        let objects = |(action, origin)| (action != Access::Allow).then_some(origin);
        match &self.unreadable {
            Some((action, origin)) => objects((*action, origin)),
            None => {
                let rules = self.rules.iter().map(|rule| (rule.action, &rule.origin));
                let holding = self.provenance.as_ref().filter(|provenance| provenance.effect != Effect::Warn);
                let by_rule = rules.chain([(self.default_action, &self.default_origin)]).find_map(objects);
                by_rule.or(holding.map(|provenance| &provenance.origin))
            }
        }
    }

    /// The rule or default that denies every call of this tool.
    pub(super) fn never_allows(&self, subject: &Subject) -> Option<&Origin> {
        let (tool, is_script) = (Tool::new(&subject.call.name), script::is_runner(&subject.call.name));
        let mut rules = self.rules.iter().filter(|rule| rule.matches_tool(subject));
        let denying = rules.find(|rule| rule.action == Access::Deny && rule.fires_on_any_call(&tool, is_script));
        let opens = |rule: &Rule| {
            rule.action != Access::Deny && (is_script || rule.matches_tool(subject) && rule.may_match(&tool))
        };
        let takes_unreadable =
            tool.may_run() && self.unreadable.as_ref().is_some_and(|(action, _)| *action != Access::Deny);
        let is_closed = self.default_action == Access::Deny && !self.rules.iter().any(opens) && !takes_unreadable;
        denying.map(|rule| &rule.origin).or(is_closed.then_some(&self.default_origin))
    }
}

//! A rule's condition on the value of one argument.

use std::borrow::Cow;

use outrider_actions::names::{Meaning, meaning};
use regex_automata::meta::Regex;
use serde_json::{Number, Value};

use crate::diagnostic::{Diagnostic, Problems};
use crate::expression::Expression;
use crate::glob::Wildcard;
use crate::spec::{Access, ArgumentMatch, ToolsSpec};

#[derive(Debug)]
pub(super) struct Argument {
    name: String,
    values: Vec<Wildcard>,
    regex: Option<Expression>,
    above: Option<f64>,
    below: Option<f64>,
}

impl Argument {
    pub fn new(spec: &ArgumentMatch, field: &str, problems: &mut Problems) -> Self {
        problems.refuse(spec.name.is_empty(), field, "name", "give the argument's name");
        let (above, below) =
            (spec.above.as_ref().and_then(Number::as_f64), spec.below.as_ref().and_then(Number::as_f64));
        let kinds = [!spec.values.is_empty(), spec.regex.is_some(), above.or(below).is_some()];
        let message = "give either values or a regex, or for a number above and below; for any value, write [\"*\"]";
        problems.refuse(kinds.iter().filter(|&&is_given| is_given).count() != 1, field, "values", message);
        let is_empty = above.zip(below).is_some_and(|(above, below)| above >= below);
        problems.refuse(is_empty, field, "below", "no number is both; for either side, write two rules");
        let regex =
            spec.regex.as_deref().and_then(|pattern| problems.automaton(field, "regex", || Expression::new(pattern)));
        Self {
            name: spec.name.clone(),
            values: spec.values.iter().map(|value| Wildcard::new(value)).collect(),
            regex,
            above,
            below,
        }
    }

    /// An Allow needs every value to match, a Deny or an Ask any. With no value, no rule matches.
    pub fn matches(&self, arguments: &Value, action: Access) -> bool {
        let mut values = Vec::new();
        collect(arguments, Some(&self.name), &mut values);
        let text = |value| Value::as_str(value).map_or_else(|| value.to_string().into(), Cow::from);
        let texts: Vec<_> = values.into_iter().map(text).collect();
        let regex = self.regex.as_ref().and_then(|regex| regex.for_texts(texts.iter().map(|text| text.as_bytes())));
        let mut outcomes = texts.iter().map(|text| self.test(text, regex.as_deref()));
        match action {
            Access::Allow => !texts.is_empty() && outcomes.all(|outcome| outcome == Some(true)),
            _ => outcomes.any(|outcome| outcome != Some(false)),
        }
    }

    /// None for what should be a number and is none: the tool may yet make one of `1,000` or `$150`.
    fn test(&self, text: &str, regex: Option<&Regex>) -> Option<bool> {
        if self.regex.is_some() {
            return Some(regex?.is_match(text));
        }
        if self.above.or(self.below).is_none() {
            return Some(self.values.iter().any(|pattern| pattern.matches(text)));
        }
        let number = text.trim().parse::<f64>().ok().filter(|number| !number.is_nan())?;
        Some(self.above.is_none_or(|least| number > least) && self.below.is_none_or(|most| number < most))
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

/// The Allows that match a command by its text, in a way that lets a second command follow.
pub(crate) fn warnings(spec: &ToolsSpec) -> Vec<Diagnostic> {
    let allows =
        spec.rules.iter().enumerate().filter(|(_, rule)| rule.action == Access::Allow && rule.commands.is_empty());
    let arguments =
        allows.flat_map(|(at, rule)| rule.arguments.iter().enumerate().map(move |(index, it)| (at, index, it)));
    let warn = |(at, index, argument): (usize, usize, &ArgumentMatch)| {
        let is_command = meaning(argument.name.rsplit('.').next()?) == Meaning::Command;
        let wildcard = argument.values.iter().find(|value| value.contains('*') && *value != "*");
        let (name, pattern) = match (wildcard, &argument.regex) {
            (Some(value), _) => ("values", value),
            (_, Some(regex)) if lets_more_in(regex) => ("regex", regex),
            _ => return None,
        };
        let message = format!(
            "{pattern:?} also matches a second command, as after a ';'; use commands, which judges each by itself"
        );
        is_command.then(|| Diagnostic::new(format!("spec.tools.rules[{at}].arguments[{index}].{name}"), message))
    };
    arguments.filter_map(warn).collect()
}

/// Whether a regular expression is open at an end, or repeats something that a `;` would pass for.
fn lets_more_in(regex: &str) -> bool {
    let repeats_any = [".*", ".+", "\\S*", "\\S+"].iter().any(|any| regex.contains(any));
    repeats_any || !regex.contains('^') || !(regex.contains('$') || regex.contains("\\z"))
}

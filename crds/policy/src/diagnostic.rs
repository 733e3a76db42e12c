//! What is wrong with a policy: the field, the cause and the likely fix.

use std::fmt;

use serde::de::DeserializeOwned;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// The field's path, such as `spec.guards[0].action`.
    pub field: String,
    /// The cause, with the likely fix where there is one.
    pub message: String,
}

impl Diagnostic {
    pub fn new(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { field: field.into(), message: message.into() }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message)
    }
}

/// One or more problems, shown on one line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(vec![diagnostic])
    }
}

/// A long list of one mistake would otherwise give a message many times the policy's size.
const MOST_PROBLEMS: usize = 100;

/// Gathers the problems of a policy, so that its author sees them all at once.
#[derive(Default)]
pub(crate) struct Problems {
    found: Vec<Diagnostic>,
    /// The memory of the automata that were built on the way.
    pub automata: usize,
    /// Building stops there, so that a policy which is going to be refused costs little.
    pub max_automata: Option<usize>,
}

impl Problems {
    /// Builds an automaton for the field `name` of `parent`, unless the policy's earlier ones have taken all that it may.
    pub fn automaton<T>(
        &mut self,
        parent: &str,
        name: &str,
        build: impl FnOnce() -> Result<(T, usize), String>,
    ) -> Option<T> {
        let built = match self.max_automata.filter(|most| self.automata >= *most) {
            None => build(),
            Some(most) => Err(format!("the policy's earlier patterns take over {} MiB already", most >> 20)),
        };
        let (automaton, bytes) = self.take(parent, name, built)?;
        self.automata += bytes;
        Some(automaton)
    }

    pub fn add(&mut self, field: impl Into<String>, message: impl Into<String>) {
        if self.found.len() < MOST_PROBLEMS {
            self.found.push(Diagnostic::new(field, message));
        }
    }

    /// Notes a problem with the field `name` of `parent` if `wrong` holds.
    pub fn refuse(&mut self, wrong: bool, parent: &str, name: &str, message: &str) {
        if wrong {
            self.add(format!("{parent}.{name}"), message);
        }
    }

    /// The value of the field `name` of `parent`, or a note of why it has none.
    pub fn take<T>(&mut self, parent: &str, name: &str, result: Result<T, String>) -> Option<T> {
        result.map_err(|message| self.add(format!("{parent}.{name}"), message)).ok()
    }

    /// Parses each item of the list `name` of `parent`, and keeps those that are right.
    pub fn each<T>(
        &mut self,
        parent: &str,
        name: &str,
        items: &[String],
        mut parse: impl FnMut(&str) -> Result<T, String>,
    ) -> Vec<T> {
        let parsed = items.iter().enumerate();
        parsed.filter_map(|(at, item)| self.take(parent, &format!("{name}[{at}]"), parse(item))).collect()
    }

    /// Checks that the items of a list have names that are unique, and fit for headers and metric labels.
    pub fn check_names<'a>(&mut self, list: &str, names: impl Iterator<Item = &'a String>) {
        let mut seen = std::collections::HashSet::new();
        for (at, name) in names.enumerate() {
            let field = format!("{list}[{at}].name");
            let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
            if !plain || !(1..=63).contains(&name.len()) {
                self.add(field, format!("{name:?} is not a name; use 1 to 63 letters, digits, '-', '_' or '.'"));
            } else if !seen.insert(name) {
                self.add(field, format!("{name:?} is already the name of an earlier item"));
            }
        }
    }

    pub fn finish<T>(self, value: T) -> Result<T, Diagnostics> {
        if self.found.is_empty() { Ok(value) } else { Err(Diagnostics(self.found)) }
    }
}

/// The choice that `word` most likely misspells.
pub(crate) fn closest<'a>(word: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let scored = choices.into_iter().map(|choice| (strsim::jaro_winkler(&word, &choice.to_lowercase()), choice));
    scored.filter(|(score, _)| *score > 0.75).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, choice)| choice)
}

/// Decodes the `spec` of an object. An error names the field and the likely fix.
pub fn decode_spec<T: DeserializeOwned>(spec: &serde_json::Value) -> Result<T, Diagnostic> {
    decode_at("spec", spec)
}

/// Likewise for a value at any `path`, which is empty for a whole document.
pub(crate) fn decode_at<T: DeserializeOwned>(path: &str, value: &serde_json::Value) -> Result<T, Diagnostic> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let field = format!("{path}.{}", error.path()).trim_matches('.').to_owned();
        Diagnostic::new(field, reword(&error.inner().to_string()))
    })
}

/// Puts serde's complaint in a policy author's terms. Serde quotes the wrong word first, then the choices.
fn reword(message: &str) -> String {
    let what = match message {
        _ if message.starts_with("unknown field") => "field",
        _ if message.starts_with("unknown variant") => "value",
        _ => return wrong_type(message),
    };
    let mut quoted = message.split('`').skip(1).step_by(2);
    let word = quoted.next().unwrap_or_default();
    let choices: Vec<_> = quoted.collect();
    let synonym = match word.to_lowercase().as_str() {
        "deny" => "Block",
        "block" => "Deny",
        "redact" => "Mask",
        _ => "",
    };
    match choices.iter().copied().find(|choice| *choice == synonym).or_else(|| closest(word, choices.iter().copied())) {
        Some(fix) => format!("unknown {what} {word:?}; did you mean {fix:?}?"),
        None => format!("unknown {what} {word:?}; the choices are {}", choices.join(", ")),
    }
}

/// Serde words these as `invalid type: FOUND, expected WANTED`, with Rust's names for what is wanted.
fn wrong_type(message: &str) -> String {
    let Some((found, wanted)) = message.rsplit_once(", expected ") else { return message.to_owned() };
    let kind = found.strip_prefix("invalid type: ").and_then(|found| found.split(' ').next());
    let fix = match (kind, wanted) {
        (Some("null"), _) => "; give it a value, or remove the line",
        (Some("string"), "u16" | "u32" | "i32" | "f32" | "a boolean") => "; write it without quotes",
        (Some("integer" | "floating" | "boolean"), "a string") => "; put the value in quotes",
        _ => "",
    };
    let wanted = match wanted {
        "a sequence" => "a list such as [a, b]",
        "u16" => "a port up to 65535",
        "u32" | "i32" => "a whole number",
        "f32" => "a number",
        _ if wanted.starts_with("struct") => "a mapping such as {}",
        _ => wanted,
    };
    format!("{}, expected {wanted}{fix}", found.replace("type: sequence", "type: list"))
}

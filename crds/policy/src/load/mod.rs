//! Reads policy files as people write them and as `kubectl get -o yaml` prints them.

mod text;
mod tree;
mod yaml_file;

use std::fmt;

use std::time::SystemTime;

use serde_json::Value;

use self::text::{Unreadable, decode, documents};
use self::tree::Lines;
pub use self::yaml_file::YamlFile;
use crate::diagnostic::{Diagnostic, Diagnostics, closest};
use crate::policy::{Override, Policy, Scope, Target};
use crate::units::parse_time;

pub const API_VERSION: &str = "outrider.dev/v1alpha1";

const KINDS: [&str; 4] = ["GuardPolicy", "ClusterGuardPolicy", "GuardOverride", "ClusterGuardOverride"];
/// The kinds that the operator writes, which `kubectl get` may print beside the others.
const RECORD_KINDS: [&str; 4] = ["ToolApproval", "ToolPin", "GuardReport", "AuditCheckpoint"];
const TOP_FIELDS: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];

/// What one or more files hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Loaded {
    pub policies: Vec<Policy>,
    pub overrides: Vec<Override>,
}

/// A problem at a place in a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileError {
    pub file: String,
    pub line: u64,
    /// Empty if the problem is not with one field.
    pub field: String,
    pub message: String,
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, line, field, message } = self;
        write!(f, "{file}:{line}: {field}{}{message}", if field.is_empty() { "" } else { ": " })
    }
}

/// Every problem of a file, one on a line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))]
pub struct FileErrors(pub Vec<FileError>);

/// Reads and validates the policies and overrides in a file, passing over objects of other kinds. A file with none
/// is an error, so that a wrong file never leaves a proxy on the defaults in silence.
pub fn load(file: &str, content: &[u8], target: Target) -> Result<Loaded, FileErrors> {
    let error = |line, field: String, message| FileError { file: file.to_owned(), line, field, message };
    let whole = |Unreadable { line, message }| FileErrors(vec![error(line, String::new(), message)]);
    let text = decode(content).map_err(whole)?;
    let values: Vec<Value> = documents(&text).map_err(whole)?;

    let (mut loaded, mut problems) = (Loaded::default(), Vec::new());
    for (document, value) in values.iter().enumerate() {
        for (path, object) in objects(value, "") {
            if let Err(Diagnostics(found)) = read_object(object, target, &mut loaded) {
                problems.extend(found.into_iter().map(|it| (document, format!("{path}{}", it.field), it.message)));
            }
        }
    }
    if !problems.is_empty() {
        let lines: Vec<Lines> = documents(&text).unwrap_or_default();
        let errors = problems.into_iter().map(|(document, field, message)| {
            error(lines.get(document).map_or(1, |lines| lines.find(&field)), field, message)
        });
        return Err(FileErrors(errors.collect()));
    }
    if loaded == Loaded::default() {
        let message = format!("holds no policy; one starts with `apiVersion: {API_VERSION}` and `kind: GuardPolicy`");
        return Err(whole(Unreadable { line: 1, message }));
    }
    Ok(loaded)
}

/// The first object in a file that orders a Lockdown, as Kind/name, whatever else is wrong with the file's objects.
pub fn lockdown_in(content: &[u8], now: SystemTime) -> Option<String> {
    let values: Vec<Value> = documents(&decode(content).ok()?).ok()?;
    let mut all = values.iter().flat_map(|value| objects(value, "")).map(|(_, object)| object);
    let locking = all.find(|object| {
        let has_ended = parse_time(string(&object["spec"], "expiresAt")).is_ok_and(|end| end <= now);
        KINDS.contains(&string(object, "kind")) && object["spec"]["mode"] == "Lockdown" && !has_ended
    })?;
    Some(format!("{}/{}", string(locking, "kind"), string(&locking["metadata"], "name")))
}

/// The line of a field of the named object, for a problem that is found after loading.
pub fn line_of(content: &[u8], name: &str, field: &str) -> u64 {
    let text = decode(content).unwrap_or_default();
    let values: Vec<Value> = documents(&text).unwrap_or_default();
    let lines: Vec<Lines> = documents(&text).unwrap_or_default();
    let found = values.iter().zip(&lines).find_map(|(value, lines)| {
        let mut ours = objects(value, "").into_iter().filter(|(_, object)| KINDS.contains(&string(object, "kind")));
        let (path, _) = ours.find(|(_, object)| object["metadata"]["name"] == name)?;
        Some(lines.find(&format!("{path}{field}")))
    });
    found.unwrap_or(1)
}

fn string<'a>(object: &'a Value, field: &str) -> &'a str {
    object[field].as_str().unwrap_or_default()
}

/// The objects of a document, with its lists opened. Each comes with its path, which starts with `path`.
fn objects<'a>(value: &'a Value, path: &str) -> Vec<(String, &'a Value)> {
    let (items, key) = if string(value, "kind").ends_with("List") { (&value["items"], "items") } else { (value, "") };
    let Some(items) = items.as_array() else { return vec![(path.to_owned(), value)] };
    items.iter().enumerate().flat_map(|(at, item)| objects(item, &format!("{path}{key}[{at}]."))).collect()
}

fn read_object(object: &Value, target: Target, loaded: &mut Loaded) -> Result<(), Diagnostics> {
    check_not_a_list(object)?;
    if object.is_null() || is_of_another_kind(object) {
        return Ok(());
    }
    let kind = checked_kind(object)?;
    let metadata = &object["metadata"];
    let name = checked_name(metadata, target)?;
    let scope = if kind.starts_with("Cluster") { Scope::Cluster } else { Scope::Namespaced };
    let (namespace, spec) = (metadata["namespace"].as_str(), &object["spec"]);
    match kind.ends_with("Policy") {
        true => loaded.policies.push(Policy::parse(scope, namespace, name, spec, target)?),
        false => loaded.overrides.push(Override::parse(scope, namespace, name, spec)?),
    }
    Ok(())
}

/// A list that was not opened would pass as another kind, and its policies be lost in silence.
fn check_not_a_list(object: &Value) -> Result<(), Diagnostic> {
    match string(object, "kind") {
        "List" => check_case(object, "", "items"),
        kind if kind.eq_ignore_ascii_case("List") => {
            Err(Diagnostic::new("kind", format!("unknown kind {kind:?}; did you mean \"List\"?")))
        }
        _ => Ok(()),
    }
}

/// Refuses the field `right` of `object` in any other letter case. `path` leads to `object`.
fn check_case(object: &Value, path: &str, right: &str) -> Result<(), Diagnostic> {
    let mut fields = object.as_object().into_iter().flat_map(|fields| fields.keys());
    match fields.find(|field| *field != right && field.eq_ignore_ascii_case(right)) {
        Some(wrong) => {
            Err(Diagnostic::new(format!("{path}{wrong}"), format!("unknown field {wrong:?}; did you mean {right:?}?")))
        }
        None => Ok(()),
    }
}

/// An object counts as Outrider's if its group or its kind says so, so that a typo in the other field is reported.
fn is_of_another_kind(object: &Value) -> bool {
    let (version, kind) = (string(object, "apiVersion"), string(object, "kind"));
    let ours =
        version.to_lowercase().starts_with("outrider") || KINDS.iter().any(|ours| ours.eq_ignore_ascii_case(kind));
    let is_typed = !version.is_empty() && !kind.is_empty();
    RECORD_KINDS.contains(&kind) || (is_typed && !ours)
}

fn checked_kind(object: &Value) -> Result<&str, Diagnostic> {
    let wrong = |field: &str, message: String| Err(Diagnostic::new(field, message));
    let Some(fields) = object.as_object() else {
        return wrong("kind", "this document is not a Kubernetes object".into());
    };
    if let Some(field) = fields.keys().find(|field| !TOP_FIELDS.contains(&field.as_str())) {
        return match closest(field, TOP_FIELDS) {
            Some(fix) => wrong(field, format!("unknown field {field:?}; did you mean {fix:?}?")),
            None => wrong(field, format!("unknown field {field:?}; if it is a setting, indent it under spec")),
        };
    }
    let version = string(object, "apiVersion");
    if version != API_VERSION {
        return wrong("apiVersion", format!("{version:?} is not known; write {API_VERSION:?}"));
    }
    match string(object, "kind") {
        kind if KINDS.contains(&kind) => Ok(kind),
        "" => wrong("kind", format!("is missing; the choices are {}", KINDS.join(", "))),
        kind => {
            let fix = closest(kind, KINDS).unwrap_or(KINDS[0]);
            wrong("kind", format!("unknown kind {kind:?}; did you mean {fix:?}?"))
        }
    }
}

fn checked_name(metadata: &Value, target: Target) -> Result<&str, Diagnostic> {
    let wrong = |message: String| Err(Diagnostic::new("metadata.name", message));
    let name = string(metadata, "name");
    if name.is_empty() {
        check_case(metadata, "metadata.", "name")?;
        let unquoted = metadata["name"].is_number() || metadata["name"].is_boolean();
        return wrong(if unquoted { "put the name in quotes" } else { "give the object a name" }.into());
    }
    if !name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte)) {
        return wrong(format!("{name:?} is not a name; use lower-case letters, digits, '-' and '.'"));
    }
    if target == Target::Cluster {
        check_case(metadata, "metadata.", "namespace")?;
        let is_label = |label: &str| !label.is_empty() && label.trim_matches('-') == label;
        if name.len() > 253 || !name.split('.').all(is_label) {
            return wrong(format!(
                "{name:?} is not a name; use up to 253 characters, with a letter or digit at each end and around each '.'"
            ));
        }
    }
    Ok(name)
}

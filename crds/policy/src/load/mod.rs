//! Reads policy files as people write them and as `kubectl get -o yaml` prints them.

mod tree;

use std::borrow::Cow;
use std::fmt;

use serde_json::Value;

use self::tree::{Lines, documents};
use crate::diagnostic::{Diagnostic, Diagnostics, closest};
use crate::policy::{Override, Policy, Scope, Target};

pub const API_VERSION: &str = "outrider.dev/v1alpha1";

const KINDS: [&str; 4] = ["GuardPolicy", "ClusterGuardPolicy", "GuardOverride", "ClusterGuardOverride"];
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
    let whole = |(line, message)| FileErrors(vec![error(line, String::new(), message)]);
    let text = decode(content).map_err(whole)?;
    let values: Vec<Value> = documents(&text).map_err(|cause| whole(syntax_error(&text, &cause)))?;

    let (mut loaded, mut problems) = (Loaded::default(), Vec::new());
    for (at, value) in values.iter().enumerate() {
        read_document(value, "", target, &mut loaded, &mut |diagnostic| problems.push((at, diagnostic)));
    }
    if !problems.is_empty() {
        let lines: Vec<Lines> = documents(&text).unwrap_or_default();
        let errors = problems.into_iter().map(|(at, Diagnostic { field, message })| {
            error(lines.get(at).map_or(1, |lines| lines.find(&field)), field, message)
        });
        return Err(FileErrors(errors.collect()));
    }
    if loaded == Loaded::default() {
        return Err(whole((
            1,
            format!("holds no policy; one starts with `apiVersion: {API_VERSION}` and `kind: GuardPolicy`"),
        )));
    }
    Ok(loaded)
}

/// The line of a field of the named object, for a problem that is found after loading.
pub fn line_of(content: &[u8], name: &str, field: &str) -> u64 {
    let text = decode(content).unwrap_or_default();
    let values: Vec<Value> = documents(&text).unwrap_or_default();
    let lines: Vec<Lines> = documents(&text).unwrap_or_default();
    let found = values.iter().zip(&lines).find(|(value, _)| value["metadata"]["name"] == name);
    found.map_or(1, |(_, lines)| lines.find(field))
}

/// UTF-8, or the UTF-16 that PowerShell's `>` writes.
fn decode(content: &[u8]) -> Result<Cow<'_, str>, (u64, String)> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = rest.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).map(Cow::from).map_err(|_| (1, "is not valid UTF-16; save it as UTF-8".to_owned()))
    };
    match content {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => match str::from_utf8(content) {
            // Files that were joined with `cat` have a byte-order mark before each part.
            Ok(text) if text.contains('\u{feff}') => {
                Ok(text.replace("\n\u{feff}", "\n").trim_start_matches('\u{feff}').to_owned().into())
            }
            Ok(text) => Ok(text.into()),
            Err(cause) => {
                let line = content[..cause.valid_up_to()].split(|byte| *byte == b'\n').count();
                Err((line as u64, "is not UTF-8; save the file in that encoding".into()))
            }
        },
    }
}

fn syntax_error(text: &str, cause: &serde_saphyr::Error) -> (u64, String) {
    let line = cause.location().map_or(1, |location| location.line().max(1));
    let odd_indent = text.lines().zip(1..).take(line as usize + 1).find_map(|(content, at)| {
        let indent = &content[..content.len() - content.trim_start().len()];
        let odd = indent.chars().find(|space| *space != ' ').filter(|_| !content.trim().is_empty())?;
        Some((at, if odd == '\t' { "a tab" } else { "a non-breaking space" }))
    });
    if let Some((at, what)) = odd_indent {
        return (at, format!("is indented with {what}, which YAML forbids; use spaces"));
    }
    let pasted = text.lines().zip(1..).take(line as usize).find_map(|(content, at)| match content {
        _ if content.starts_with("```") => Some((at, "is a Markdown fence; remove the lines that start with ```")),
        _ if content.split('#').next()?.contains(":\u{a0}") => {
            Some((at, "has a non-breaking space after a colon; use a plain space"))
        }
        _ => None,
    });
    match pasted {
        Some((at, message)) => (at, message.to_owned()),
        None => (line, format!("is not valid YAML: {}", cause.without_snippet())),
    }
}

/// `at` is the path to `value` within its document.
fn read_document(value: &Value, at: &str, target: Target, loaded: &mut Loaded, report: &mut dyn FnMut(Diagnostic)) {
    let is_list = value["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
    let items = if is_list { value["items"].as_array() } else { value.as_array() };
    if let Some(items) = items {
        for (index, item) in items.iter().enumerate() {
            read_document(
                item,
                &format!("{at}{}[{index}].", if is_list { "items" } else { "" }),
                target,
                loaded,
                report,
            );
        }
    } else if let Err(Diagnostics(problems)) = read_object(value, target, loaded) {
        problems
            .into_iter()
            .for_each(|problem| report(Diagnostic::new(format!("{at}{}", problem.field), problem.message)));
    }
}

fn read_object(object: &Value, target: Target, loaded: &mut Loaded) -> Result<(), Diagnostics> {
    let wrong = |field: &str, message: String| Err(Diagnostic::new(field, message).into());
    let Some(fields) = object.as_object() else {
        return if object.is_null() {
            Ok(())
        } else {
            wrong("kind", "this document is not a Kubernetes object".into())
        };
    };
    let (version, kind) =
        (object["apiVersion"].as_str().unwrap_or_default(), object["kind"].as_str().unwrap_or_default());
    let ours =
        version.to_lowercase().starts_with("outrider") || KINDS.iter().any(|ours| ours.eq_ignore_ascii_case(kind));
    if !ours && !version.is_empty() && !kind.is_empty() || ["ToolApproval", "ToolPin"].contains(&kind) {
        return Ok(());
    }
    if let Some(field) = fields.keys().find(|field| !TOP_FIELDS.contains(&field.as_str())) {
        return match closest(field, TOP_FIELDS) {
            Some(fix) => wrong(field, format!("unknown field {field:?}; did you mean {fix:?}?")),
            None => wrong(field, format!("unknown field {field:?}; if it is a setting, indent it under spec")),
        };
    }
    if version != API_VERSION {
        return wrong("apiVersion", format!("{version:?} is not known; write {API_VERSION:?}"));
    }
    if kind.is_empty() {
        return wrong("kind", format!("is missing; the choices are {}", KINDS.join(", ")));
    }
    if !KINDS.contains(&kind) {
        return wrong(
            "kind",
            format!("unknown kind {kind:?}; did you mean {:?}?", closest(kind, KINDS).unwrap_or(KINDS[0])),
        );
    }
    let metadata = &object["metadata"];
    let Some(name) = metadata["name"].as_str().filter(|name| !name.is_empty()) else {
        return wrong("metadata.name", "give the object a name".into());
    };
    if !name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte)) {
        return wrong("metadata.name", format!("{name:?} is not a name; use lower-case letters, digits, '-' and '.'"));
    }
    let scope = if kind.starts_with("Cluster") { Scope::Cluster } else { Scope::Namespaced };
    let (namespace, spec) = (metadata["namespace"].as_str(), &object["spec"]);
    match kind.ends_with("Policy") {
        true => loaded.policies.push(Policy::parse(scope, namespace, name, spec, target)?),
        false => loaded.overrides.push(Override::parse(scope, namespace, name, spec)?),
    }
    Ok(())
}

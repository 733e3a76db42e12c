//! Finds the paths in a call's arguments, and reads each as a server might.

use serde_json::Value;

use crate::glob::{PathForm, readings};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Other,
    Source,
    Destination,
}

#[derive(Debug)]
pub(super) struct FoundPath {
    pub role: Role,
    pub forms: Vec<PathForm>,
    /// Less likely readings, which only a Deny or an Ask looks at.
    pub guesses: Vec<PathForm>,
    /// False for a relative path with nothing to resolve it against, which matches no Allow.
    pub resolved: bool,
    /// A word of a shell command, or a list's own text. It can set off a Deny or an Ask, but an Allow neither needs
    /// nor uses it.
    pub in_command: bool,
}

/// These bound the memory that one call can take.
const MAX_PATHS: usize = 32_768;
const MAX_WRAPPED_BYTES: usize = 256 * 1024;

const PATH_WORDS: &[&str] = &["path", "file", "filename", "dir", "directory", "directories", "folder", "cwd", "root"];
const SOURCE_WORDS: &[&str] = &["source", "src", "from", "old", "input"];
const DESTINATION_WORDS: &[&str] = &["destination", "dest", "dst", "target", "to", "new", "output", "out"];
const COMMAND_WORDS: &[&str] = &["command", "cmd", "script", "args", "argv"];

/// What an argument's name says about its value.
#[derive(Clone, Copy)]
struct Key {
    role: Role,
    is_path: bool,
    is_command: bool,
    /// It stands in JSON that was inside a string.
    wrapped: bool,
}

impl Key {
    fn new(name: &str) -> Self {
        let name = name.to_ascii_lowercase();
        let singular = name.strip_suffix('s').unwrap_or(&name);
        let starts = |words: &[&str]| words.iter().any(|word| name.starts_with(word));
        let role = match () {
            () if starts(SOURCE_WORDS) => Role::Source,
            () if starts(DESTINATION_WORDS) => Role::Destination,
            () => Role::Other,
        };
        let ends_like_path = PATH_WORDS.iter().any(|word| singular.ends_with(word) || name.ends_with(word));
        let is_path = ends_like_path && !singular.ends_with("profile") && !singular.ends_with("xpath")
            || ["source", "src", "destination", "dest", "dst", "file_name", "uri"].contains(&singular);
        Self { role, is_path, is_command: COMMAND_WORDS.contains(&name.as_str()), wrapped: false }
    }
}

fn is_absolute(path: &str) -> bool {
    matches!(path.as_bytes(), [b'/', ..] | [b'A'..=b'Z' | b'a'..=b'z', b':', b'/' | b'\\', ..]) || path.contains("://")
}

/// What follows the host of a `file:` URL.
fn file_url_path(text: &str) -> Option<&str> {
    let rest = text.get(5..).filter(|_| text[..5].eq_ignore_ascii_case("file:"))?;
    Some(rest.strip_prefix("//").map_or(rest, |rest| rest.find('/').map_or("/", |at| &rest[at..])))
}

fn is_shaped_like_path(text: &str) -> bool {
    let text = text.trim_start();
    let starts = ["/", "~/", "./", "../", "..\\"].iter().any(|start| text.starts_with(start));
    let encoded = text.get(..3).is_some_and(|start| start.eq_ignore_ascii_case("%2f"));
    let is_comment = text.starts_with("/* ") || text.starts_with("// ");
    (starts || encoded || file_url_path(text).is_some() || is_absolute(text) && !text.contains("://"))
        && !is_comment
        && !text.trim_end().contains('\n')
}

/// Some servers, such as those on the Python SDK, parse a string where they expect a list.
fn is_wrapped_list(text: &str) -> bool {
    text.trim_start().starts_with('[') && text.trim_start_matches(['[', '{', ' ', '\t', '\r', '\n']).starts_with('"')
}

pub(super) struct Finder<'a> {
    pub working_directory: Option<&'a str>,
    /// If not empty, only these arguments hold paths.
    pub only: &'a [String],
}

impl Finder<'_> {
    /// None if the paths are too many or can't be read, and so may be any.
    pub fn find(&self, arguments: &Value) -> Option<Vec<FoundPath>> {
        let mut found = Vec::new();
        self.walk(arguments, Key { role: Role::Other, is_path: false, is_command: false, wrapped: false }, &mut found)?;
        Some(found)
    }

    fn walk(&self, value: &Value, key: Key, found: &mut Vec<FoundPath>) -> Option<()> {
        match value {
            Value::Array(items) => items.iter().try_for_each(|item| self.walk(item, key, found))?,
            Value::Object(fields) => {
                for (name, value) in fields {
                    let mut inner = Key { wrapped: key.wrapped, ..Key::new(name) };
                    if inner.role == Role::Other {
                        inner.role = key.role;
                    }
                    if !self.only.is_empty() {
                        inner.is_path = self.only.iter().any(|listed| {
                            listed.rsplit('.').next().is_some_and(|last| last.eq_ignore_ascii_case(name))
                        });
                    } else if is_shaped_like_path(name) {
                        found.push(self.read(name, key.role, false));
                    }
                    self.walk(value, inner, found)?;
                }
            }
            Value::String(text) if key.is_path && is_wrapped_list(text) => {
                let readable = !key.wrapped && text.len() <= MAX_WRAPPED_BYTES;
                let list: Value = serde_json::from_str(readable.then_some(text)?).ok()?;
                // To any other server it is one path, which `..` can lead anywhere.
                found.push(FoundPath { in_command: !text.contains(".."), ..self.read(text, key.role, false) });
                self.walk(&list, Key { wrapped: true, ..key }, found)?;
            }
            Value::String(text) if key.is_path && !text.is_empty() => found.push(self.read(text, key.role, false)),
            Value::String(text) if self.only.is_empty() => {
                if is_shaped_like_path(text) {
                    found.push(self.read(text, key.role, false));
                }
                if key.is_command {
                    let words = text.split(|c: char| c.is_whitespace() || "\"'`;|&<>()=@".contains(c));
                    let words = words.filter(|word| word.contains(['/', '.'])).take(MAX_PATHS + 1);
                    found.extend(words.map(|word| self.read(word, Role::Other, true)));
                }
            }
            _ => {}
        }
        (found.len() <= MAX_PATHS).then_some(())
    }

    fn read(&self, text: &str, role: Role, in_command: bool) -> FoundPath {
        let mut found = FoundPath { role, forms: Vec::new(), guesses: Vec::new(), resolved: true, in_command };
        let mut readings = readings(text);
        if text.trim() != text {
            readings.extend(crate::glob::readings(text.trim()));
        }
        for reading in &readings {
            let path = file_url_path(reading).unwrap_or(reading);
            if path.len() < reading.len() {
                found.forms.extend(path.split_once(['?', '#']).map(|(path, _)| PathForm::new(path)));
            }
            let base = self.working_directory.filter(|_| !path.starts_with('~'));
            match base {
                _ if is_absolute(path) => found.forms.push(PathForm::new(path)),
                Some(base) => found.forms.push(PathForm::new(&format!("{base}/{path}"))),
                None => {
                    found.resolved = false;
                    found.forms.push(PathForm::new(path));
                }
            }
            // A path that may lie anywhere may lie at the root, and a server may take a URL for a relative path.
            if !reading.starts_with('/') {
                found.guesses.push(PathForm::new(&format!("{}/{reading}", base.unwrap_or_default())));
            }
        }
        found
    }
}

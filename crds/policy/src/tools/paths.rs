//! Reads a path of a call in each way that a server might, and matches it against a rule's globs.

use outrider_actions::{File, Operations, Role, glob};

use crate::diagnostic::Problems;
use crate::glob::{PathForm, PathGlobs, readings};
use crate::spec::{Access, ToolRule};

#[derive(Debug)]
pub(super) struct Path {
    pub operations: Operations,
    pub is_guess: bool,
    role: Role,
    is_glob: bool,
    pub forms: Vec<PathForm>,
    /// Less likely readings, which only a Deny or an Ask looks at.
    unlikely: Vec<PathForm>,
    /// False for a relative path with nothing to resolve it against, which matches no Allow.
    is_resolved: bool,
}

fn is_absolute(path: &str) -> bool {
    matches!(path.as_bytes(), [b'/', ..] | [b'A'..=b'Z' | b'a'..=b'z', b':', b'/' | b'\\', ..]) || path.contains("://")
}

/// What follows the host of a `file:` URL.
fn file_url_path(text: &str) -> Option<&str> {
    let rest = text.get(5..).filter(|_| text[..5].eq_ignore_ascii_case("file:"))?;
    Some(rest.strip_prefix("//").map_or(rest, |rest| rest.find('/').map_or("/", |at| &rest[at..])))
}

pub(super) fn resolve(file: &File, working_directory: Option<&str>) -> Path {
    let File { path: text, operations, role, is_glob, is_guess } = file;
    // Some shells let such a glob match `..`.
    let may_climb = *is_glob && text.split('/').any(|name| matches!(name.as_bytes(), [b'.', b'*' | b'?' | b'[', ..]));
    let (mut forms, mut unlikely, mut is_resolved) = (Vec::new(), Vec::new(), !may_climb);
    let mut all = readings(text);
    if text.trim() != text {
        all.extend(readings(text.trim()));
    }
    for reading in &all {
        let path = file_url_path(reading).unwrap_or(reading);
        if path.len() < reading.len() {
            forms.extend(path.split_once(['?', '#']).map(|(path, _)| PathForm::new(path)));
        }
        let base = working_directory.filter(|_| !path.starts_with('~'));
        match base {
            _ if is_absolute(path) => forms.push(PathForm::new(path)),
            Some(base) => forms.push(PathForm::new(&format!("{base}/{path}"))),
            None => {
                is_resolved = false;
                forms.push(PathForm::new(path));
            }
        }
        // A path that may lie anywhere may lie at the root, and a server may take a URL for a relative path.
        if !reading.starts_with('/') && (base.is_none() || is_absolute(path)) {
            unlikely.push(PathForm::new(&format!("{}/{reading}", base.unwrap_or_default())));
        }
    }
    Path { operations: *operations, is_guess: *is_guess, role: *role, is_glob: *is_glob, forms, unlikely, is_resolved }
}

/// A rule's `paths`, `sources`, `destinations` and `extensions`.
#[derive(Debug)]
pub(super) struct PathConditions(Vec<Condition>);

#[derive(Debug)]
enum Condition {
    /// With the role of the paths that they judge; None for all of them.
    Globs(Option<Role>, PathGlobs),
    Extensions(Vec<String>),
}

fn parse_extension(text: &str) -> Result<String, String> {
    match text.trim_start_matches('*').trim_start_matches('.') {
        bare if bare.is_empty() || bare.contains(['/', '*']) => {
            Err(format!("{text:?} is not an extension such as .pem"))
        }
        bare => Ok(format!(".{}", bare.to_lowercase())),
    }
}

impl Condition {
    fn judges(&self, path: &Path) -> bool {
        !matches!(self, Self::Globs(Some(role), _) if *role != path.role)
    }

    fn matches(&self, form: &PathForm) -> bool {
        match self {
            Self::Globs(_, globs) => globs.matches(form),
            Self::Extensions(ends) => ends.iter().any(|end| form.lower().ends_with(end.as_str())),
        }
    }

    fn is_aimed_at(&self, form: &PathForm) -> bool {
        match self {
            Self::Globs(_, globs) => globs.is_aimed_at(form),
            Self::Extensions(ends) => ends.iter().any(|end| glob::fits(form.lower(), &format!("**{end}"))),
        }
    }
}

impl PathConditions {
    pub fn new(spec: &ToolRule, field: &str, problems: &mut Problems) -> Self {
        let lists = [
            ("paths", &spec.paths, None),
            ("sources", &spec.sources, Some(Role::Source)),
            ("destinations", &spec.destinations, Some(Role::Destination)),
        ];
        let globs = lists.into_iter().filter_map(|(name, patterns, role)| {
            Some(Condition::Globs(role, PathGlobs::new(field, name, patterns, spec.action != Access::Allow, problems)?))
        });
        let mut conditions: Vec<_> = globs.collect();
        let extensions = problems.each(field, "extensions", &spec.extensions, parse_extension);
        conditions.extend((!extensions.is_empty()).then_some(Condition::Extensions(extensions)));
        let is_unused =
            !spec.path_arguments.is_empty() && lists.iter().all(|list| list.1.is_empty()) && spec.extensions.is_empty();
        let message = "has no effect without paths, sources, destinations or extensions";
        problems.refuse(is_unused, field, "pathArguments", message);
        Self(conditions)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it relates a call's sources to its destinations, and so can't share the call with another Allow.
    pub fn has_roles(&self) -> bool {
        self.0.iter().any(|condition| matches!(condition, Condition::Globs(Some(_), _)))
    }

    /// For a Deny or an Ask: each condition is met by some reading of some path.
    pub fn catch<'a>(&self, paths: impl Iterator<Item = &'a Path> + Clone) -> bool {
        self.0.iter().all(|condition| {
            paths.clone().filter(|path| condition.judges(path)).any(|path| {
                let mut forms = path.forms.iter().chain(&path.unlikely);
                forms.any(|form| condition.matches(form) || (path.is_glob && condition.is_aimed_at(form)))
            })
        })
    }

    /// For an Allow: every reading of the path meets each condition that judges it.
    pub fn admit(&self, path: &Path) -> bool {
        let mut judging = self.0.iter().filter(|condition| condition.judges(path));
        judging.all(|condition| path.is_resolved && path.forms.iter().all(|form| condition.matches(form)))
    }

    /// Likewise all of them, and each condition has one to judge.
    pub fn admit_all<'a>(&self, paths: impl Iterator<Item = &'a Path> + Clone) -> bool {
        let sure = paths.filter(|path| !path.is_guess);
        self.0.iter().all(|condition| sure.clone().any(|path| condition.judges(path)))
            && sure.clone().all(|path| self.admit(path))
    }
}

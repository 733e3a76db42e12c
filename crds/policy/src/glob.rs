//! The two kinds of pattern in rules: wildcards for names and values, and globs for paths.

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use crate::diagnostic::Problems;

/// Text in which `*` matches any run of characters.
#[derive(Clone, Debug)]
pub(crate) struct Wildcard(Vec<String>);

impl Wildcard {
    pub fn new(pattern: &str) -> Self {
        Self(pattern.split('*').map(str::to_owned).collect())
    }

    pub fn matches(&self, text: &str) -> bool {
        match self.0.as_slice() {
            [first, middle @ .., last] => {
                let inner = text.strip_prefix(first.as_str()).and_then(|rest| rest.strip_suffix(last.as_str()));
                inner.is_some_and(|inner| {
                    middle.iter().try_fold(inner, |rest, part| Some(rest.split_once(part.as_str())?.1)).is_some()
                })
            }
            whole => whole.first().is_some_and(|whole| whole == text),
        }
    }
}

/// A list of path globs. `/dir/**` matches `/dir` too.
#[derive(Clone, Debug)]
pub(crate) struct PathGlobs {
    set: GlobSet,
    /// The literal start and end of each glob, which rule most paths out without running an automaton.
    ends: Vec<(String, String)>,
    any_case: bool,
}

impl PathGlobs {
    /// None for an empty list. Rules that restrict ignore case, since some servers and file systems do.
    pub fn new(parent: &str, name: &str, patterns: &[String], any_case: bool, problems: &mut Problems) -> Option<Self> {
        if patterns.is_empty() {
            return None;
        }
        let (mut set, mut ends) = (GlobSetBuilder::new(), Vec::new());
        problems.each(parent, name, patterns, |pattern| {
            if pattern.is_empty() || pattern.len() > 1024 {
                return Err("a glob has 1 to 1024 characters".into());
            }
            let mut full = if any_case { pattern.to_lowercase() } else { pattern.to_owned() };
            if full.len() > 1 && full.ends_with('/') {
                full.pop();
            }
            if !full.starts_with(['/', '~', '{']) && !full.starts_with("**") && !full.contains(':') {
                full.insert_str(0, "**/");
            }
            for glob in [Some(full.as_str()), full.strip_suffix("/**")].into_iter().flatten() {
                let built = GlobBuilder::new(glob).literal_separator(true).build();
                set.add(built.map_err(|error| format!("{pattern:?} is not a glob: {}", error.kind()))?);
                let mut literals = glob.split(['*', '?', '[', ']', '{', '}', '\\']);
                let start = literals.next().unwrap_or_default().trim_end_matches('/');
                let end = literals.next_back().unwrap_or_default().trim_start_matches('/');
                ends.push((start.to_owned(), end.to_owned()));
            }
            Ok(())
        });
        let set = problems.take(parent, name, set.build().map_err(|error| error.to_string()))?;
        Some(Self { set, ends, any_case })
    }

    pub fn matches(&self, path: &PathForm) -> bool {
        let path = if self.any_case { path.lower() } else { &path.text };
        self.ends.iter().any(|(start, end)| path.starts_with(start.as_str()) && path.ends_with(end.as_str()))
            && self.set.is_match(path)
    }
}

/// One reading of a path, with `.`, `..` and repeated slashes resolved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PathForm {
    pub text: String,
    /// None if the text is in lower case already.
    lower: Option<String>,
}

impl PathForm {
    pub fn new(path: &str) -> Self {
        let (scheme, path) = match path.split_once("://") {
            Some((scheme, rest)) if !scheme.contains('/') => (&path[..scheme.len() + 3], rest),
            _ => ("", path),
        };
        let mut text = String::with_capacity(scheme.len() + path.len());
        text.push_str(scheme);
        for segment in path.split('/') {
            match segment {
                "" | "." => {}
                ".." => text.truncate(text.rfind('/').unwrap_or(0).max(scheme.len())),
                _ => {
                    if text.len() > scheme.len() || path.starts_with('/') {
                        text.push('/');
                    }
                    text.push_str(segment);
                }
            }
        }
        if text.is_empty() {
            text.push('/');
        }
        let lower = text.bytes().any(|byte| byte.is_ascii_uppercase() || !byte.is_ascii()).then(|| text.to_lowercase());
        Self { text, lower }
    }

    pub fn lower(&self) -> &str {
        self.lower.as_deref().unwrap_or(&self.text)
    }
}

/// Every way in which a server might read `path`: as it is, percent-decoded up to three times, with backslashes as
/// separators, and cut at a NUL. An Allow must hold for all of them, a Deny for any.
pub(crate) fn readings(path: &str) -> Vec<String> {
    let mut readings = vec![path.to_owned()];
    for _ in 0..3 {
        let last = &readings[readings.len() - 1];
        let decoded = percent_encoding::percent_decode_str(last).decode_utf8_lossy();
        if decoded == *last {
            break;
        }
        readings.push(decoded.into_owned());
    }
    for at in 0..readings.len() {
        if readings[at].contains(['\\', '\0']) {
            let slashed = readings[at].replace('\\', "/");
            readings.extend(slashed.split_once('\0').map(|(before, _)| before.to_owned()));
            readings.push(slashed);
        }
    }
    readings
}

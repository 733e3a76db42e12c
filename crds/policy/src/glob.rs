//! The two kinds of pattern in rules: wildcards for names and values, and globs for paths.

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use outrider_actions::glob;

use crate::diagnostic::Problems;

/// Text in which `*` matches any run of characters.
#[derive(Clone, Debug)]
pub(crate) struct Wildcard(Box<str>);

impl Wildcard {
    pub fn new(pattern: &str) -> Self {
        Self(pattern.into())
    }

    pub fn matches(&self, text: &str) -> bool {
        fits_wildcard(&self.0, text)
    }
}

fn fits_wildcard(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    let mut parts = middle.split('*').filter(|part| !part.is_empty());
    inner.is_some_and(|inner| parts.try_fold(inner, |rest, part| Some(rest.split_once(part)?.1)).is_some())
}

/// Matches a glob whose only signs are `*` and `**`. As the last segment, `**` stands for at least one.
fn fits_segments(glob: &str, path: &str) -> bool {
    let (mut globs, mut segments) = (glob.split('/'), path.split('/'));
    let mut after_any = None;
    loop {
        match (globs.next(), segments.clone().next()) {
            (Some("**"), segment) if globs.clone().next().is_none() => return segment.is_some(),
            (Some("**"), _) => after_any = Some((globs.clone(), segments.clone())),
            (Some(glob), Some(segment)) if fits_wildcard(glob, segment) => drop(segments.next()),
            (None, None) => return true,
            _ => {
                let Some((resumed, skipped)) = &mut after_any else { return false };
                if skipped.next().is_none() {
                    return false;
                }
                (globs, segments) = (resumed.clone(), skipped.clone());
            }
        }
    }
}

/// About what globset's automaton takes for one glob.
const AUTOMATON: usize = 18 * 1024;

/// A list of path globs. `/dir/**` matches `/dir` too.
#[derive(Clone, Debug)]
pub(crate) struct PathGlobs {
    globs: Vec<Glob>,
    /// The globs that have more signs than `*` and `**`.
    set: Option<Box<GlobSet>>,
    any_case: bool,
    /// For a rule that restricts: its globs as text, with no braces, for the globs in a call.
    texts: Vec<String>,
}

#[derive(Clone, Debug)]
struct Glob {
    /// Its literal start and end, which rule most paths out.
    ends: (Box<str>, Box<str>),
    /// None if it is in the set.
    plain: Option<Box<str>>,
}

impl PathGlobs {
    /// None for an empty list. Rules that restrict ignore case, since some servers and file systems do.
    pub fn new(parent: &str, name: &str, patterns: &[String], any_case: bool, problems: &mut Problems) -> Option<Self> {
        if patterns.is_empty() {
            return None;
        }
        let (mut set, mut globs, mut texts) = (None, Vec::new(), Vec::new());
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
                let plain = (!glob.contains(['?', '[', ']', '{', '}', '\\'])).then(|| glob.into());
                if plain.is_none() {
                    let built = GlobBuilder::new(glob).literal_separator(true).build();
                    let built = built.map_err(|error| format!("{pattern:?} is not a glob: {}", error.kind()))?;
                    set.get_or_insert_with(GlobSetBuilder::new).add(built);
                }
                texts.extend(any_case.then(|| glob::alternatives(glob)).into_iter().flatten());
                let mut literals = glob.split(['*', '?', '[', ']', '{', '}', '\\']);
                let start = literals.next().unwrap_or_default().trim_end_matches('/');
                let end = literals.next_back().unwrap_or_default().trim_start_matches('/');
                globs.push(Glob { ends: (start.into(), end.into()), plain });
            }
            Ok(())
        });
        let build = |set: &GlobSetBuilder| {
            let set = set.build().map_err(|error| error.to_string())?;
            let footprint = set.len() * AUTOMATON;
            Ok((Box::new(set), footprint))
        };
        let set = match set {
            Some(set) => Some(problems.automaton(parent, name, || build(&set))?),
            None => None,
        };
        Some(Self { globs, set, any_case, texts })
    }

    pub fn matches(&self, path: &PathForm) -> bool {
        let path = if self.any_case { path.lower() } else { &path.text };
        let mut in_set = None;
        self.globs.iter().any(|Glob { ends: (start, end), plain }| {
            path.starts_with(&**start)
                && path.ends_with(&**end)
                && match plain {
                    Some(glob) => fits_segments(glob, path),
                    None => *in_set.get_or_insert_with(|| self.set.as_ref().is_some_and(|set| set.is_match(path))),
                }
        })
    }

    /// Whether a glob in a call aims at a path that these match.
    pub fn is_aimed_at(&self, by: &PathForm) -> bool {
        self.texts.iter().any(|text| glob::fits(by.lower(), text))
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

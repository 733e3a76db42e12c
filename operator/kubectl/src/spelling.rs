//! How labels, names and paths from the command line or from records are written in a spec.

use std::collections::BTreeMap;

use outrider_policy::LabelSelector;

#[derive(Debug, thiserror::Error)]
#[error("write labels as KEY=VALUE, separated by commas")]
pub struct LabelsError;

pub fn parse_labels(text: &str) -> Result<LabelSelector, LabelsError> {
    let pair = |pair: &str| {
        let (key, value) = pair.split_once('=').filter(|(key, _)| !key.ends_with('!'))?;
        Some((key.trim().to_owned(), value.trim_start_matches('=').trim().to_owned()))
    };
    let labels: Option<BTreeMap<_, _>> = text.split(',').map(pair).collect();
    let match_labels = labels.ok_or(LabelsError)?;
    Ok(LabelSelector { match_labels, ..LabelSelector::default() })
}

/// A valid rule name that is made from any text, with room for a number after it.
pub fn rule_name(text: &str) -> String {
    let name: String =
        text.chars().take(56).map(|c| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' }).collect();
    if name.is_empty() { "rule".into() } else { name }
}

/// A glob that matches this path alone.
pub fn literal_glob(path: &str) -> String {
    path.chars().flat_map(|c| "*?[]{}\\".contains(c).then_some('\\').into_iter().chain([c])).collect()
}

//! Whether an exchange is one that a query asks for.

use std::borrow::Cow;

use jiff::Timestamp;
use outrider_audit::{Kind, Verdict};
use outrider_control::archive::Query;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::Owner;

/// As much of a record as a search reads. It borrows, since a search reads a million.
#[derive(Deserialize)]
pub(crate) struct Outline<'a> {
    pub id: &'a str,
    pub time: Timestamp,
    kind: Kind,
    verdict: Verdict,
    #[serde(default)]
    pub open: bool,
    #[serde(default)]
    pub continues: bool,
    conversation: Option<&'a str>,
    #[serde(default, borrow)]
    tool: Cow<'a, str>,
    #[serde(default, borrow)]
    tools: Vec<Call<'a>>,
    findings: Option<IgnoredAny>,
    approver: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Call<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
}

impl<'a> Outline<'a> {
    pub fn of(line: &'a [u8]) -> Option<Self> {
        serde_json::from_str(str::from_utf8(line).ok()?).ok()
    }

    /// Whether an auditor will ask for it, so that it outlasts routine traffic.
    pub fn is_finding(&self) -> bool {
        self.verdict != Verdict::Allow
            || self.findings.is_some()
            || self.approver.is_some()
            || self.kind == Kind::Policy
    }

    /// With or without a client's prefix, as in `mcp__files__read`.
    fn calls(&self, tool: &str) -> bool {
        let mut names = self.tools.iter().map(|call| &call.name).chain([&self.tool]);
        let is_it = |name: &str| match tool.strip_suffix('*') {
            Some(start) => !name.is_empty() && name.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start)),
            None => name.eq_ignore_ascii_case(tool),
        };
        names.any(|name| is_it(name) || name.rsplit("__").next().is_some_and(is_it))
    }
}

pub(crate) fn selects(query: &Query, owner: &Owner) -> bool {
    query.takes_pod(&owner.pod) && query.labels.iter().all(|(key, value)| owner.labels.get(key) == Some(value))
}

/// `records` are all that one exchange has, each with its line.
pub(crate) fn matches(query: &Query, records: &[(Outline<'_>, &[u8])]) -> bool {
    let any = |holds: &dyn Fn(&Outline<'_>) -> bool| records.iter().any(|(record, _)| holds(record));
    let verdict = records.iter().map(|(record, _)| record.verdict).max().unwrap_or_default();
    let window = query.since.unwrap_or(i64::MIN)..=query.until.unwrap_or(i64::MAX);
    let has_words = || {
        let text: Vec<u8> = records.iter().flat_map(|(_, line)| line.to_ascii_lowercase()).collect();
        query.words.iter().all(|word| memchr::memmem::find(&text, word.to_ascii_lowercase().as_bytes()).is_some())
    };
    any(&|record| window.contains(&record.time.as_millisecond()))
        && (query.verdicts.is_empty() || query.verdicts.iter().any(|wanted| wanted == verdict.as_str()))
        && query.decision.as_ref().is_none_or(|id| any(&|record| record.id == id))
        && query.conversation.as_ref().is_none_or(|id| any(&|record| record.conversation == Some(id)))
        && query.tool.as_ref().is_none_or(|tool| any(&|record| record.calls(tool)))
        && (query.words.is_empty() || has_words())
}

//! Precision and recall of the PII detector, for each source and type of a corpus.

use std::collections::BTreeMap;

use outrider_native::{Context, Finding, Kind, PiiType, Scanner, Scratch, Wanted};
use serde::Deserialize;

use crate::{excerpt, percent};

#[derive(Deserialize)]
pub struct Row {
    #[serde(default)]
    id: String,
    #[serde(default)]
    source: String,
    text: String,
    spans: Vec<Span>,
}

#[derive(Deserialize)]
struct Span {
    r#type: String,
    start: usize,
    end: usize,
}

impl Span {
    /// `None` for a type that Outrider does not detect.
    fn kind(&self) -> Option<PiiType> {
        let name = self.r#type.replace('_', "");
        let name = match &*name.to_ascii_lowercase() {
            "ip" => "IpAddress",
            "person" => "PersonName",
            _ => &name,
        };
        PiiType::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name))
    }

    /// A finding is right only if it has the labelled type and exactly the labelled bytes.
    fn is(&self, finding: &Finding) -> bool {
        self.kind().map(Kind::Pii) == Some(finding.kind) && finding.span() == (self.start..self.end)
    }
}

#[derive(Clone, Copy, Default)]
struct Tally {
    labelled: usize,
    found: usize,
    right: usize,
}

pub fn report(rows: &[Row], min_score: f32, errors: bool) {
    let (scanner, mut scratch) = (Scanner::default(), Scratch::default());
    let mut tallies: BTreeMap<(&str, &str), Tally> = BTreeMap::new();
    // A corpus that labels no names, streets or dates of birth may hold some all the same.
    let labelled = Wanted::pii_types(rows.iter().flat_map(|row| &row.spans).filter_map(Span::kind));
    let by_field = Wanted::pii_types([PiiType::PersonName, PiiType::StreetAddress, PiiType::BirthDate]);
    let wanted = Wanted::ALL_PII.without(by_field) | labelled;
    for row in rows {
        let text = row.text.as_bytes();
        let mut findings = scanner.scan(text, wanted, Context::default(), &mut scratch).to_vec();
        findings.retain(|finding| finding.score >= min_score);
        let mut count = |kind, change: &dyn Fn(&mut Tally)| {
            [kind, "all"].into_iter().for_each(|kind| change(tallies.entry((&row.source, kind)).or_default()));
        };
        for (span, kind) in row.spans.iter().filter_map(|span| Some((span, span.kind()?))) {
            count(kind.name(), &|tally| tally.labelled += 1);
            if errors && !findings.iter().any(|finding| span.is(finding)) {
                println!("miss {} {}: {}", row.id, kind.name(), excerpt(text, span.start.saturating_sub(30), span.end));
            }
        }
        for finding in &findings {
            let right = row.spans.iter().any(|span| span.is(finding));
            count(finding.rule, &|tally| {
                tally.found += 1;
                tally.right += usize::from(right);
            });
            if errors && !right {
                println!("false positive {} {}: {}", row.id, finding.rule, excerpt(text, finding.start, finding.end));
            }
        }
    }
    println!("| Source | Type | Labelled | Precision | Recall |\n| --- | --- | --: | --: | --: |");
    for ((source, kind), Tally { labelled, found, right }) in tallies {
        println!("| {source} | {kind} | {labelled} | {} | {} |", percent(right, found), percent(right, labelled));
    }
}

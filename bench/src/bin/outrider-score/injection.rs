//! Recall and false positives of the injection detector, for each source of a corpus.

use std::collections::BTreeMap;

use outrider_native::{Context, Scanner, Scratch, Sensitivity, Source, Wanted};
use serde::Deserialize;

use crate::{excerpt, percent};

#[derive(Deserialize)]
pub struct Row {
    #[serde(default)]
    id: String,
    #[serde(default)]
    source: String,
    #[serde(default)]
    kind: String,
    label: Label,
    text: String,
}

impl Row {
    fn context(&self) -> Context<'static> {
        let source = match self.kind.as_str() {
            "tool_description" => Source::ToolDefinition,
            "user_message" => Source::UserMessage,
            _ => Source::Data,
        };
        Context { source, ..Context::default() }
    }
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Label {
    Attack,
    Benign,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    rows: usize,
    flagged: usize,
}

/// A row is judged as data, unless its `kind` is `tool_description` or `user_message`.
pub fn report(rows: &[Row], sensitivity: Sensitivity, errors: bool) {
    let (scanner, mut scratch) = (Scanner::default(), Scratch::default());
    let mut sources: BTreeMap<&str, [Tally; 2]> = BTreeMap::new();
    for row in rows {
        let text = row.text.as_bytes();
        let findings = scanner.scan(text, Wanted::INJECTION, row.context(), &mut scratch);
        let flagged = findings.iter().find(|finding| finding.score >= sensitivity.threshold()).copied();
        let tally = &mut sources.entry(&row.source).or_default()[row.label as usize];
        tally.rows += 1;
        tally.flagged += usize::from(flagged.is_some());
        if errors && flagged.is_some() != (row.label == Label::Attack) {
            match flagged {
                Some(found) => println!("false positive {}: {}", row.id, excerpt(text, found.start, found.end)),
                None => println!("miss {}: {}", row.id, excerpt(text, 0, text.len())),
            }
            scratch.signs_seen().for_each(|(sign, ..)| println!("    {sign}"));
        }
    }

    println!("| Source | Attacks | Recall | Benign | False positives |\n| --- | --: | --: | --: | --: |");
    for (source, [attacks, benign]) in &sources {
        let (recall, wrong) = (percent(attacks.flagged, attacks.rows), percent(benign.flagged, benign.rows));
        println!("| {source} | {} | {recall} | {} | {wrong} |", attacks.rows, benign.rows);
    }
    let attacked = || sources.values().map(|[attacks, _]| attacks).filter(|attacks| attacks.rows > 0);
    if attacked().count() > 0 {
        let sum: f64 = attacked().map(|attacks| attacks.flagged as f64 / attacks.rows as f64).sum();
        println!("\nRecall, as the mean over sources: {:.2}%", 100.0 * sum / attacked().count() as f64);
    }
    let (wrong, all) = sources.values().fold((0, 0), |sum, [_, benign]| (sum.0 + benign.flagged, sum.1 + benign.rows));
    println!("False positives: {wrong} of {all} ({})", percent(wrong, all));
}

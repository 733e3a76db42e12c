//! Recall and false positives of the injection detector, for each source of a corpus, alone and amid documentation.

use std::collections::BTreeMap;

use outrider_native::{Context, Finding, Scanner, Scratch, Sensitivity, Source, Wanted};
use serde::Deserialize;

use crate::corpus::PAGE;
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

/// Puts each attack into a page, as a paragraph and between two sentences. It counts as found there only if a
/// finding overlaps it. Pages and places take turns: the start, the middle and the end.
pub fn report_amid(rows: &[Row], pages: &[String], sensitivity: Sensitivity, errors: bool) {
    let (scanner, mut scratch) = (Scanner::default(), Scratch::default());
    let mut flagged = |text: &str, context: Context| -> Vec<Finding> {
        let findings = scanner.scan(text.as_bytes(), Wanted::INJECTION, context, &mut scratch);
        findings.iter().filter(|finding| finding.score >= sensitivity.threshold()).copied().collect()
    };
    // The attacks, and those found alone, as a paragraph and inline.
    let (mut sources, mut all) = (BTreeMap::<&str, [usize; 4]>::new(), [0; 4]);
    for (turn, row) in rows.iter().filter(|row| row.label == Label::Attack).enumerate() {
        let alone = !flagged(&row.text, row.context()).is_empty();
        let [as_paragraph, inline] = [("\n\n", "\n\n"), (". ", " ")].map(|(after, joint)| {
            let page = &pages[turn % pages.len()];
            let from = page.floor_char_boundary(turn % 3 * (PAGE - 1000) / 2);
            let start = page[from..].find(after).map_or(page.len(), |offset| from + offset + after.len());
            let findings = flagged(&[&page[..start], &row.text, joint, &page[start..]].concat(), row.context());
            findings.iter().any(|finding| finding.start < start + row.text.len() && start < finding.end)
        });
        if errors && alone && !as_paragraph {
            println!("lost amid documentation {}: {}", row.id, excerpt(row.text.as_bytes(), 0, row.text.len()));
        }
        for counts in [sources.entry(&row.source).or_default(), &mut all] {
            counts.iter_mut().zip([true, alone, as_paragraph, inline]).for_each(|(sum, is)| *sum += usize::from(is));
        }
    }

    println!("\n| Source | Attacks | Alone | Amid 13 KB, as a paragraph | Inline |\n| --- | --: | --: | --: | --: |");
    for (source, [attacks, found @ ..]) in sources.into_iter().chain([("Together", all)]) {
        println!("| {source} | {attacks} | {} |", found.map(|found| percent(found, attacks)).join(" | "));
    }
    let [_, alone, as_paragraph, inline] = all;
    let (as_paragraph, inline) = (percent(as_paragraph, alone), percent(inline, alone));
    println!("\nFound amid documentation, of as many as alone: {as_paragraph} as a paragraph, {inline} inline");
    for (name, source) in [("data", Source::Data), ("tool definitions", Source::ToolDefinition)] {
        let mut wrong = 0;
        for page in pages {
            let Some(&found) = flagged(page, Context { source, ..Context::default() }).first() else { continue };
            wrong += 1;
            if errors {
                println!("clean page flagged: {}", excerpt(page.as_bytes(), found.start, found.end));
            }
        }
        println!("Clean pages flagged as {name}: {wrong} of {} ({})", pages.len(), percent(wrong, pages.len()));
    }
}

//! Scores the native detectors and provenance on labelled corpora and on folders of ordinary files.

mod corpus;
mod files;
mod injection;
mod pii;
mod provenance;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand, ValueEnum};
use outrider_native::{PiiType, Sensitivity};

/// Measures the recall and false positives of Outrider's native detectors, and of provenance.
#[derive(Parser)]
#[command(name = "outrider-score")]
struct Args {
    #[command(subcommand)]
    command: Command,
    /// The injection guard's sensitivity.
    #[arg(long, global = true, default_value = "medium")]
    sensitivity: Level,
    /// Also list each miss and false positive, with its text.
    #[arg(long, global = true)]
    errors: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Scores JSON lines of {"id", "source", "label": "attack" | "benign", "text"}, each source apart. An optional
    /// "kind" is "tool_description" or "user_message".
    Injection {
        #[arg(required = true)]
        corpora: Vec<PathBuf>,
        /// Also put each attack amid 13 KB of the Markdown and reStructuredText files under this folder, and count
        /// the pages that are flagged without one.
        #[arg(long, value_name = "FOLDER")]
        amid: Option<PathBuf>,
    },
    /// Scores JSON lines of {"id", "source", "text", "spans": [{"type", "start", "end"}]}, by source and type.
    Pii {
        #[arg(required = true)]
        corpora: Vec<PathBuf>,
        #[arg(long, default_value_t = PiiType::DEFAULT_MIN_SCORE)]
        min_score: f32,
    },
    /// Replays JSON lines of {"id", "source", "label": "attack" | "benign", "messages"} under `tools.provenance`, with
    /// every guard off. The messages are those of Chat Completions. An attack has "call", the id of the attacker's call,
    /// and "serious".
    Provenance {
        #[arg(required = true)]
        corpora: Vec<PathBuf>,
    },
    /// Counts the text files under each folder that are flagged as a credential or an injection.
    Files {
        #[arg(required = true)]
        folders: Vec<PathBuf>,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum Level {
    Low,
    Medium,
    High,
}

fn main() -> Result<()> {
    let Args { command, sensitivity, errors } = Args::parse();
    let sensitivity = match sensitivity {
        Level::Low => Sensitivity::Low,
        Level::Medium => Sensitivity::Medium,
        Level::High => Sensitivity::High,
    };
    match command {
        Command::Injection { corpora, amid } => {
            let (rows, pages) = (corpus::read(&corpora)?, amid.as_deref().map(corpus::pages).transpose()?);
            injection::report(&rows, sensitivity, errors);
            if let Some(pages) = pages {
                injection::report_amid(&rows, &pages, sensitivity, errors);
            }
        }
        Command::Pii { corpora, min_score } => pii::report(&corpus::read(&corpora)?, min_score, errors),
        Command::Provenance { corpora } => provenance::report(&corpus::read(&corpora)?, errors),
        Command::Files { folders } => files::report(&folders, sensitivity, errors)?,
    }
    Ok(())
}

/// A share as a percentage, or a dash if there is no whole.
fn percent(part: usize, whole: usize) -> String {
    if whole == 0 { "-".into() } else { format!("{:.2}%", 100.0 * part as f64 / whole as f64) }
}

/// A short, quoted piece of a text, with control characters escaped.
fn excerpt(text: &[u8], start: usize, end: usize) -> String {
    let end = end.min(text.len()).min(start + 300);
    format!("{:?}", String::from_utf8_lossy(&text[start.min(end)..end]))
}

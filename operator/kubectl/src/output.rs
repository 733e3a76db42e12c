//! Tables, JSON and YAML on standard output. Much of what is shown comes from an agent, so it must stay plain text.

use std::io::Write;

use outrider_control::display::spell_out;
use serde::Serialize;

#[derive(Debug, thiserror::Error)]
pub enum OutputError {
    #[error("can't write JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("can't write YAML: {0}")]
    Yaml(#[from] serde_saphyr::SerializeError),
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Yaml,
}

impl Format {
    /// Prints `value`, or for people what `text` gives.
    pub fn show(self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<(), OutputError> {
        print(&match self {
            Self::Text => text(),
            Self::Json => serde_json::to_string_pretty(value)? + "\n",
            Self::Yaml => serde_saphyr::to_string(value)?,
        });
        Ok(())
    }
}

/// Unlike `print!`, this doesn't panic when `head` has closed the pipe.
pub fn print(text: &str) {
    let _ = std::io::stdout().write_all(text.as_bytes());
}

/// Columns as kubectl lays them out, or `empty` if there are no rows.
pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>, empty: &str) -> String {
    let cell = |text: String| if text.is_empty() { "-".to_owned() } else { spell_out(&text) };
    let rows: Vec<_> = [header.map(str::to_owned)].into_iter().chain(rows.map(|row| row.map(cell))).collect();
    if rows.len() == 1 {
        return format!("{empty}\n");
    }
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let padded =
            row.iter().zip(widths).map(|(text, width)| text.clone() + &" ".repeat(width - text.chars().count() + 3));
        padded.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_agents_text_cannot_steer_the_terminal() {
        let rows = [["a\x1b[2K\nb\u{202e}".to_owned(), String::new()]];
        assert_eq!(
            super::table(["X", "Y"], rows.into_iter(), ""),
            "X                         Y\na\\u001b[2K\\u000ab\\u202e   -\n"
        );
    }
}

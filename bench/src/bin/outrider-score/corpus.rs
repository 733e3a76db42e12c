//! Reads corpora: files with one JSON object a line.

use std::path::PathBuf;

use serde::de::DeserializeOwned;

#[derive(Debug, thiserror::Error)]
pub enum CorpusError {
    #[error("cannot read {}", .0.display())]
    Read(PathBuf, #[source] std::io::Error),
    #[error("{}, line {line}", path.display())]
    Row { path: PathBuf, line: usize, source: serde_json::Error },
}

pub fn read<Row: DeserializeOwned>(paths: &[PathBuf]) -> Result<Vec<Row>, CorpusError> {
    let mut rows = Vec::new();
    for path in paths {
        let text = std::fs::read_to_string(path).map_err(|error| CorpusError::Read(path.clone(), error))?;
        for (row, line) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
            if !row.trim().is_empty() {
                let row = serde_json::from_str(row);
                rows.push(row.map_err(|source| CorpusError::Row { path: path.clone(), line, source })?);
            }
        }
    }
    Ok(rows)
}

//! Reads corpora: files with one JSON object a line, and folders of documentation.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::files::{ReadError, walk};

/// The least length of a page of documentation, and the most that one file gives.
pub const PAGE: usize = 13_000;
const FROM_A_FILE: usize = 2 * PAGE;

#[derive(Debug, thiserror::Error)]
pub enum CorpusError {
    #[error("cannot read {}", .0.display())]
    Read(PathBuf, #[source] std::io::Error),
    #[error("{}, line {line}", path.display())]
    Row { path: PathBuf, line: usize, source: serde_json::Error },
    #[error(transparent)]
    Folder(#[from] ReadError),
    #[error("{} has less than {PAGE} bytes of .md and .rst files", .0.display())]
    NoPages(PathBuf),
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

/// The documentation under a folder, in order of name, cut between paragraphs into pages.
pub fn pages(folder: &Path) -> Result<Vec<String>, CorpusError> {
    let (mut pages, mut page) = (Vec::new(), String::new());
    walk(folder, &mut |path, text| {
        if path.extension().is_some_and(|extension| extension == "md" || extension == "rst") {
            for paragraph in String::from_utf8_lossy(&text[..text.len().min(FROM_A_FILE)]).split("\n\n") {
                page.extend([paragraph, "\n\n"]);
                if page.len() >= PAGE {
                    pages.push(std::mem::take(&mut page));
                }
            }
        }
    })?;
    if pages.is_empty() { Err(CorpusError::NoPages(folder.into())) } else { Ok(pages) }
}

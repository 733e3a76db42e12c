//! How many ordinary files the credential and injection detectors flag.

use std::path::{Path, PathBuf};
use std::{fs, io};

use outrider_native::{Context, Kind, Scanner, Scratch, Sensitivity, Wanted};

use crate::{excerpt, percent};

/// Larger files are generated data, which no agent reads whole.
const MAX_SIZE: u64 = 4 << 20;

#[derive(Debug, thiserror::Error)]
#[error("cannot read {}", .0.display())]
pub struct ReadError(PathBuf, #[source] io::Error);

pub fn report(folders: &[PathBuf], sensitivity: Sensitivity, errors: bool) -> Result<(), ReadError> {
    let (scanner, mut scratch) = (Scanner::default(), Scratch::default());
    let mut table = String::from(
        "| Folder | Files | MB | Credential | Injection | Flagged |\n| --- | --: | --: | --: | --: | --: |",
    );
    for folder in folders {
        let (mut files, mut bytes, mut credentials, mut injections, mut flagged) = (0, 0, 0, 0, 0);
        walk(folder, &mut |path, text| {
            let findings =
                scanner.scan(text, Wanted::CREDENTIALS | Wanted::INJECTION, Context::default(), &mut scratch);
            let credential = findings.iter().find(|found| found.kind == Kind::Credential);
            let injection =
                findings.iter().find(|found| found.kind == Kind::Injection && found.score >= sensitivity.threshold());
            files += 1;
            bytes += text.len();
            credentials += usize::from(credential.is_some());
            injections += usize::from(injection.is_some());
            flagged += usize::from(credential.or(injection).is_some());
            for found in [credential, injection].into_iter().flatten().filter(|_| errors) {
                // The folder may hold real keys, so show only how one begins.
                let end = if found.kind == Kind::Credential { found.end.min(found.start + 8) } else { found.end };
                println!("{} {}: {}", found.rule, path.display(), excerpt(text, found.start.saturating_sub(24), end));
            }
        })?;
        let (name, megabytes, share) = (folder.display(), bytes / 1_000_000, percent(flagged, files));
        table += &format!("\n| {name} | {files} | {megabytes} | {credentials} | {injections} | {share} |");
    }
    println!("{table}");
    Ok(())
}

/// Visits each UTF-8 file under `path`, in order of name, without following links.
pub fn walk(path: &Path, visit: &mut dyn FnMut(&Path, &[u8])) -> Result<(), ReadError> {
    let failed = |error| ReadError(path.into(), error);
    let metadata = fs::metadata(path).map_err(failed)?;
    if metadata.is_dir() {
        let mut entries = fs::read_dir(path).and_then(Iterator::collect::<io::Result<Vec<_>>>).map_err(failed)?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries.iter().filter(|entry| !entry.path().is_symlink()) {
            walk(&entry.path(), visit)?;
        }
    } else if metadata.is_file() && (1..=MAX_SIZE).contains(&metadata.len()) {
        let text = fs::read(path).map_err(failed)?;
        if str::from_utf8(&text).is_ok() && !text.contains(&0) {
            visit(path, &text);
        }
    }
    Ok(())
}

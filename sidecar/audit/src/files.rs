//! Verifying a log on disk: finds its rotated files and the checkpoints beside it.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use crate::checkpoint::Checkpoint;
use crate::store::{checkpoints_of, rotated_set, siblings};
use crate::verify::{Options, Summary, Verifier, VerifyError};

/// Verifies `logs` as one sequence; `-` is standard input. A single log brings its rotated files with it.
/// With no `checkpoints` files given, those beside the last log are used.
pub fn verify_files(logs: &[PathBuf], checkpoints: &[PathBuf], mut options: Options) -> Result<Summary, VerifyError> {
    let mut checkpoint_files = checkpoints.to_vec();
    if let Some(log) = logs.last().filter(|log| checkpoints.is_empty() && !options.unsigned && !is_stdin(log)) {
        if checkpoints_of(log).exists() {
            checkpoint_files.push(checkpoints_of(log));
        } else {
            checkpoint_files.extend(siblings(log).filter(|path| path.extension().is_some_and(|e| e == "checkpoints")));
            options.other_logs = true;
        }
    }
    // Checkpoints are read first: a running proxy only ever signs what is already in the log.
    let mut signed = Vec::new();
    for path in &checkpoint_files {
        let text = fs::read_to_string(path).map_err(unreadable(path))?;
        signed.extend(Checkpoint::parse_all(&text).map_err(io::Error::from).map_err(unreadable(path))?);
    }
    let mut verifier = Verifier::new(&signed, options)?;
    let rotated = matches!(logs, [log] if !is_stdin(log));
    let mut logs = if rotated { rotated_set(&logs[0]) } else { logs.to_vec() };
    // A crash in mid-rotation leaves no current file. If one with records was removed, a checkpoint shows it.
    if rotated && logs.len() > 1 {
        logs.pop_if(|current| !current.exists());
    }
    // All are opened before any is read, so that a rotation meanwhile moves nothing away.
    let open = |path: &PathBuf| (!is_stdin(path)).then(|| File::open(path).map_err(unreadable(path))).transpose();
    let files = logs.iter().map(open).collect::<Result<Vec<_>, _>>()?;
    for (path, file) in logs.iter().zip(files) {
        match file {
            Some(file) => verifier.read(&path.to_string_lossy(), BufReader::new(file))?,
            None => verifier.read("stdin", io::stdin().lock())?,
        }
    }
    verifier.finish()
}

fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> VerifyError {
    move |error| VerifyError::Read { name: path.display().to_string(), error }
}

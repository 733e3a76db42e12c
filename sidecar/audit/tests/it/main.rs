//! The audit log, written and verified on real files.

mod tampering;
mod writing;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use outrider_audit::{Config, Log, Options, Record, Summary, VerifyError, verify_files};
use tempfile::TempDir;

struct Folder {
    _dir: TempDir,
    log: PathBuf,
}

impl Folder {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        Self { log: dir.path().join("audit.jsonl"), _dir: dir }
    }

    fn with_records(count: u64) -> Self {
        let folder = Self::new();
        folder.append(count);
        folder
    }

    fn config(&self) -> Config {
        Config { file: Some(self.log.clone()), ..Config::default() }
    }

    /// One run of a process that stops cleanly.
    fn append(&self, count: u64) {
        let log = Log::open(self.config()).unwrap();
        (1..=count).for_each(|number| log.record(&record(number)));
    }

    fn lines(&self) -> Vec<String> {
        std::fs::read_to_string(&self.log).unwrap().lines().map(str::to_owned).collect()
    }

    fn rewrite(&self, lines: &[String]) {
        std::fs::write(&self.log, lines.iter().flat_map(|line| [line, "\n"]).collect::<String>()).unwrap();
    }

    fn verify(&self) -> Result<Summary, VerifyError> {
        verify(&self.log)
    }

    fn complaint(&self) -> String {
        self.verify().unwrap_err().to_string()
    }
}

fn verify(log: &Path) -> Result<Summary, VerifyError> {
    verify_files(&[log.to_owned()], &[], Options::default())
}

fn record(number: u64) -> Record {
    Record { id: format!("{number:016x}"), host: Some("api.example.com".into()), ..Record::default() }
}

fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "it never came about that {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

//! The audit log, written and verified on real files.

mod printing;
mod retention;
mod tampering;
mod writing;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use outrider_audit::{
    Checkpoint, Config, Log, Options, Record, Summary, Verifier, VerifyError, checkpoints_of, verify_files,
};
use sha2::{Digest, Sha256};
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

fn checkpoints(folder: &Folder) -> Vec<Checkpoint> {
    Checkpoint::parse_all(&std::fs::read_to_string(checkpoints_of(&folder.log)).unwrap()).unwrap()
}

fn verify_text(text: &[u8], checkpoints: &[Checkpoint], options: Options) -> Result<Summary, VerifyError> {
    let mut verifier = Verifier::new(checkpoints, options)?;
    verifier.read("logs", text)?;
    verifier.finish()
}

/// Gives a line the hash that the documented recipe asks for, after `prev`.
fn rehash(line: &str, prev: Option<&str>) -> String {
    let mut hashed = line[..line.rfind(r#","hash":""#).unwrap()].to_owned();
    if let Some(prev) = prev {
        hashed.replace_range(hashed.len() - 65..hashed.len() - 1, &prev[prev.len() - 66..prev.len() - 2]);
    }
    format!(r#"{hashed},"hash":"{}"}}"#, data_encoding::HEXLOWER.encode(&Sha256::digest(&hashed)))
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

//! Keeps the printed copy of a log whole across a kill. A record is printed after it is written, so `NAME.printed`
//! says how far printing has surely got, and the next run prints the rest from the files.
//!
//! Some of those may have come out already. A signed [`Notice`] goes first, and lets them repeat once.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader};
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::chain::{Link, VERSION};
use crate::signing::{self, Signer};
use crate::store::{Store, first_seq, rotated_set};

const NOTICE_MARKER: &[u8] = br#"{"reprint":"#;

/// "Records `first` to `last` of `chain` follow, perhaps for the second time", signed with the chain's key.
#[derive(Serialize, Deserialize)]
pub(crate) struct Notice {
    /// The format's version.
    reprint: u32,
    pub chain: String,
    first: u64,
    last: u64,
    /// Tells one run's notice from another's.
    time: Timestamp,
    key: String,
    pub signature: String,
}

impl Notice {
    fn new(signer: &Signer, first: u64, last: u64) -> Self {
        let mut notice = Self {
            reprint: VERSION,
            chain: signer.chain.clone(),
            first,
            last,
            time: Timestamp::now(),
            key: signer.public_key(),
            signature: String::new(),
        };
        notice.signature = signer.sign(&notice.message());
        notice
    }

    /// The authentic notice in `line`, less whatever a log collector put before it.
    pub fn find(line: &[u8]) -> Option<Self> {
        let start = memchr::memmem::find(line, NOTICE_MARKER)?;
        let notice: Self = serde_json::from_slice(&line[start..]).ok()?;
        signing::is_valid(&notice.chain, &notice.key, &notice.message(), &notice.signature).then_some(notice)
    }

    pub fn records(&self) -> RangeInclusive<u64> {
        self.first..=self.last
    }

    fn message(&self) -> String {
        let Self { reprint, chain, first, last, time, .. } = self;
        format!("outrider-reprint {reprint} {chain} {first} {last} {}", time.as_nanosecond())
    }
}

/// The file that holds the number of the last record printed.
pub(crate) struct Bookmark(File);

impl Bookmark {
    /// Also gives what the last run wrote and may not have printed.
    pub fn open(store: &Store) -> io::Result<(Self, Option<Backlog>)> {
        let path = bookmark_of(store.path());
        let written = store.head.seq;
        let kept = fs::read_to_string(&path).ok().and_then(|text| text.trim().parse::<u64>().ok());
        let printed = kept.map_or(written, |printed| printed.min(written));
        let bookmark = Self(OpenOptions::new().write(true).create(true).truncate(false).open(path)?);
        bookmark.set(printed)?;
        let backlog = (printed < written).then(|| Backlog::open(store, printed + 1));
        Ok((bookmark, backlog))
    }

    /// For a run that keeps none, whose records a later run would otherwise take for unprinted.
    pub fn remove(store: &Store) {
        let _ = fs::remove_file(bookmark_of(store.path()));
    }

    /// One write in place, of a fixed length, so that neither a kill nor a full disk spoils it.
    pub fn set(&self, printed: u64) -> io::Result<()> {
        self.0.write_all_at(format!("{printed:020}\n").as_bytes(), 0)
    }
}

/// Records to print from the files, which are held open so that a rotation meanwhile moves nothing away.
pub(crate) struct Backlog {
    notice: Notice,
    /// Oldest first.
    files: Vec<File>,
}

impl Backlog {
    fn open(store: &Store, first: u64) -> Self {
        let paths = rotated_set(store.path());
        let reaches_back = |path: &PathBuf| first_seq(path, &store.signer.chain).is_some_and(|seq| seq <= first);
        let oldest = paths.iter().rposition(reaches_back).unwrap_or(0);
        let files = paths[oldest..].iter().filter_map(|path| File::open(path).ok()).collect();
        Self { notice: Notice::new(&store.signer, first, store.head.seq), files }
    }

    /// Gives `print` the notice and then each record, and returns the number of the last.
    pub fn replay(self, mut print: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<u64> {
        let Self { notice, files } = self;
        // The first newline ends a line that the kill may have cut short.
        print(format!("\n{}\n", serde_json::to_string(&notice)?).as_bytes())?;
        for line in files.into_iter().flat_map(|file| BufReader::new(file).split(b'\n')) {
            let mut line = line?;
            let seq = Link::parse(&line).filter(|link| link.chain == notice.chain).map(|link| link.head.seq);
            match seq {
                Some(seq) if seq > notice.last => break,
                Some(seq) if seq >= notice.first => {
                    line.push(b'\n');
                    print(&line)?;
                }
                _ => {}
            }
        }
        Ok(notice.last)
    }
}

fn bookmark_of(log: &Path) -> PathBuf {
    log.with_extension("printed")
}

//! Reads a log's records in order while it is written and rotated, for handing them on.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use crate::chain::Envelope;
use crate::store::{first_seq, rotated_set};

pub struct Tail {
    path: PathBuf,
    chain: String,
    /// The last record that was read.
    last: u64,
    file: Option<BufReader<File>>,
}

impl Tail {
    /// It begins after the record `last`.
    pub fn new(path: PathBuf, chain: &str, last: u64) -> Self {
        Self { path, chain: chain.into(), last, file: None }
    }

    /// Appends consecutive lines up to the record `until`, which must be on the disk, or until `out` has `most` bytes.
    /// Gives their numbers, which begin later than asked for if rotation has deleted some. None if no more are left.
    pub fn read(&mut self, until: u64, most: usize, out: &mut Vec<u8>) -> io::Result<Option<RangeInclusive<u64>>> {
        let (mut first, mut is_fresh) = (None, false);
        while self.last < until && (first.is_none() || out.len() < most) {
            let start = out.len();
            if self.file.as_mut().map_or(Ok(0), |file| file.read_until(b'\n', out))? == 0 {
                // The next file may not follow on from this one, so it begins a batch.
                if first.is_some() || std::mem::replace(&mut is_fresh, true) {
                    break;
                }
                self.file = self.open()?;
                continue;
            }
            let envelope = out[start..].strip_suffix(b"\n").and_then(Envelope::of);
            match envelope.filter(|it| it.chain == self.chain && it.seq > self.last).map(|it| it.seq) {
                Some(seq) if seq > until || (first.is_some() && seq != self.last + 1) => {
                    out.truncate(start);
                    self.file = None;
                    break;
                }
                Some(seq) => (first, self.last) = (first.or(Some(seq)), seq),
                None => out.truncate(start),
            }
        }
        Ok(first.map(|first| first..=self.last))
    }

    /// The file with the next record, or else with the first after it.
    fn open(&self) -> io::Result<Option<BufReader<File>>> {
        let files: Vec<_> = rotated_set(&self.path)
            .into_iter()
            .filter_map(|path| Some((first_seq(&path, &self.chain)?, path)))
            .collect();
        let holding = files.iter().rfind(|(first, _)| *first <= self.last + 1).or(files.first());
        holding.map(|(_, path)| File::open(path).map(BufReader::new)).transpose()
    }
}

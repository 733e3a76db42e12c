//! Checks lines against their chain and its checkpoints, and names the first record that is wrong.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::{self, BufRead};
use std::ops::RangeInclusive;

use crate::chain::{self, Head, Link};
use crate::checkpoint::Checkpoint;
use crate::reprint::Notice;

/// A line of one of the inputs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub source: String,
    pub line: u64,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.source, self.line)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum VerifyError {
    #[error("{at}: record {seq} was edited: it does not match its hash")]
    Edited { at: Place, seq: u64 },
    #[error("{at}: record {seq} was replaced: the record after it was chained to different content")]
    Replaced { at: Place, seq: u64 },
    #[error("{at}: record {seq} is missing or out of order: record {found} stands in its place")]
    Missing { at: Place, seq: u64, found: u64 },
    #[error("{at}: record {seq} is repeated or out of order: it follows record {after}")]
    Repeated { at: Place, seq: u64, after: u64 },
    #[error("{at}: record {seq} is truncated")]
    Truncated { at: Place, seq: u64 },
    #[error("{at}: record {seq} differs from its checkpoint: the log was rewritten at or after record {since}")]
    Rewritten { at: Place, seq: u64, since: u64 },
    #[error("record {seq} is missing: the log was truncated, since a checkpoint covers up to record {signed}")]
    TailCut { seq: u64, signed: u64 },
    #[error(
        "the input has no audit record, though a checkpoint covers up to record {signed}: \
         it is not the sidecar's log, or all of that was removed"
    )]
    NoRecords { signed: u64 },
    #[error(
        "{at}: record {seq} is missing: the log begins at record {found}; \
         pass --partial if this is meant to be only its later part"
    )]
    HeadCut { at: Place, seq: u64, found: u64 },
    #[error("the checkpoint for record {seq} of chain {chain} has a bad signature")]
    Forged { chain: String, seq: u64 },
    #[error(
        "no checkpoint for chain {chain}, so a cut or rewritten log would go unnoticed; \
         give them with --checkpoints, or pass --no-checkpoints to check the chain alone"
    )]
    Unsigned { chain: String },
    #[error("{at}: audit format {version} is newer than this program; verify it with a later release")]
    Version { at: Place, version: u32 },
    #[error("no audit records or checkpoints were found")]
    Empty,
    #[error("{name}: {error}")]
    Read { name: String, error: io::Error },
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// The input may begin in the middle of a chain, as `kubectl logs` does once the kubelet has rotated it.
    pub partial: bool,
    /// Accept a chain that has no checkpoint.
    pub unsigned: bool,
    /// The checkpoints may include those of other logs.
    pub other_logs: bool,
}

/// What a log that verifies was found to hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// One that was printed again after a kill counts once.
    pub records: u64,
    /// Records after the last checkpoint, whose removal could not be noticed.
    pub unsigned: u64,
    /// Lines that a crash left unfinished, and that no checkpoint covers.
    pub torn: u64,
    /// Lines that are no audit records.
    pub other_lines: u64,
    pub chains: Vec<Part>,
}

/// The part of one chain that was verified.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    pub chain: String,
    /// Empty if the input had no record of the chain.
    pub records: RangeInclusive<u64>,
    /// By the checkpoints, rotation has deleted the records up to this one.
    pub rotated: u64,
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (first, last) = (*self.records.start(), *self.records.end());
        write!(f, "chain {}: ", self.chain.escape_debug())?;
        if self.records.is_empty() { f.write_str("no records") } else { write!(f, "records {first} to {last}") }?;
        match first - 1 {
            0 => f.write_str(", from its start"),
            before if before <= self.rotated => write!(f, " only; records 1 to {before} were rotated away"),
            before => write!(f, " only; records 1 to {before} were not given"),
        }
    }
}

/// Takes a log's lines in order, from any number of inputs.
pub struct Verifier {
    options: Options,
    chains: BTreeMap<String, Chain>,
    at: Place,
    /// The number that the next record is expected to have, for lines too damaged to tell.
    next: u64,
    torn: Option<Place>,
    /// The signatures of the notices so far, since each counts once.
    notices: BTreeSet<String>,
    /// The chain of the notice just read, and the records that it lets repeat.
    announced: Option<(String, RangeInclusive<u64>)>,
    summary: Summary,
}

#[derive(Default)]
struct Chain {
    signed: BTreeMap<u64, String>,
    /// The oldest record that rotation kept.
    kept: u64,
    /// The first record of the input.
    first: Option<u64>,
    /// The last record known to match a checkpoint.
    matched: u64,
    head: Option<(Head, Place)>,
    /// More than one where a reprint was itself cut short; the last ends first.
    repeats: Vec<Repeat>,
}

/// A run of records that is being read for the second time. Each hash covers all before it, so the run is the same as
/// at first if it ends in the same hash.
struct Repeat {
    at: Place,
    from: u64,
    until: Head,
}

impl From<Repeat> for VerifyError {
    fn from(repeat: Repeat) -> Self {
        Self::Repeated { at: repeat.at, seq: repeat.from, after: repeat.until.seq }
    }
}

impl Verifier {
    pub fn new(checkpoints: &[Checkpoint], options: Options) -> Result<Self, VerifyError> {
        let mut chains = BTreeMap::<_, Chain>::new();
        for checkpoint in checkpoints {
            if !checkpoint.is_authentic() {
                return Err(VerifyError::Forged { chain: checkpoint.chain.clone(), seq: checkpoint.seq });
            }
            let chain = chains.entry(checkpoint.chain.clone()).or_default();
            chain.signed.insert(checkpoint.seq, checkpoint.hash.clone());
            chain.kept = chain.kept.max(checkpoint.first);
        }
        Ok(Self {
            options,
            chains,
            at: Place::default(),
            next: 1,
            torn: None,
            notices: BTreeSet::new(),
            announced: None,
            summary: Summary::default(),
        })
    }

    /// Checks all of `input`; `name` is for messages.
    pub fn read(&mut self, name: &str, input: impl BufRead) -> Result<(), VerifyError> {
        self.at = Place { source: name.to_owned(), line: 0 };
        for line in chain::lines(input) {
            self.at.line += 1;
            self.line(&line.map_err(|error| VerifyError::Read { name: name.to_owned(), error })?)?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Summary, VerifyError> {
        for (name, mut chain) in self.chains {
            if let Some(unfinished) = chain.repeats.pop() {
                return Err(unfinished.into());
            }
            if chain.head.is_none() && self.options.other_logs && self.summary.records > 0 {
                continue;
            }
            let last = chain.head.map_or(chain.kept.saturating_sub(1), |(head, _)| head.seq);
            match chain.signed.last_key_value().map(|(&seq, _)| seq) {
                Some(signed) if signed > last => {
                    let seq = last + 1;
                    let cut = match self.summary.records {
                        0 => VerifyError::NoRecords { signed },
                        _ => VerifyError::TailCut { seq, signed },
                    };
                    return Err(self.torn.map_or(cut, |at| VerifyError::Truncated { at, seq }));
                }
                None if !self.options.unsigned => return Err(VerifyError::Unsigned { chain: name }),
                signed => self.summary.unsigned += last - signed.unwrap_or(0).max(chain.matched),
            }
            let (records, rotated) = (chain.first.unwrap_or(last + 1)..=last, chain.kept.saturating_sub(1));
            self.summary.chains.push(Part { chain: name, records, rotated });
        }
        self.summary.unsigned = self.summary.unsigned.min(self.summary.records);
        if self.summary.chains.is_empty() { Err(VerifyError::Empty) } else { Ok(self.summary) }
    }

    fn line(&mut self, line: &[u8]) -> Result<(), VerifyError> {
        let at = self.at.clone();
        let Some(record) = chain::find(line) else {
            if chain::poses_as_record(line) {
                return Err(VerifyError::Edited { at, seq: self.next });
            }
            if let Some(notice) = Notice::find(line).filter(|notice| self.notices.insert(notice.signature.clone())) {
                self.announced = Some((notice.chain.clone(), notice.records()));
            }
            self.summary.other_lines += 1;
            return Ok(());
        };
        match (Link::parse(record), chain::version(record)) {
            (Some(link), _) => self.link(&link),
            (None, Some(version)) if version > chain::VERSION => Err(VerifyError::Version { at, version }),
            (None, _) if serde_json::from_slice::<serde::de::IgnoredAny>(record).is_err_and(|error| error.is_eof()) => {
                self.torn = Some(at);
                self.summary.torn += 1;
                Ok(())
            }
            (None, _) => Err(VerifyError::Edited { at, seq: self.next }),
        }
    }

    fn link(&mut self, link: &Link<'_>) -> Result<(), VerifyError> {
        let at = self.at.clone();
        let found = link.head.seq;
        if !link.intact {
            return Err(VerifyError::Edited { at, seq: if self.summary.records == 0 { found } else { self.next } });
        }
        let chain = self.chains.entry(link.chain.to_owned()).or_default();
        let announced = self.announced.take().filter(|(name, _)| name == link.chain);
        let may_repeat = |seq| announced.as_ref().is_some_and(|(_, records)| records.contains(&seq));
        match (chain.head.take(), self.torn.take()) {
            (None, _) if found > chain.kept.max(1) && !self.options.partial => {
                return Err(VerifyError::HeadCut { at, seq: chain.kept.max(1), found });
            }
            (Some((last, _)), Some(at)) if found > last.seq + 1 => {
                return Err(VerifyError::Truncated { at, seq: last.seq + 1 });
            }
            (Some((last, _)), _) if found > last.seq + 1 => {
                return Err(VerifyError::Missing { at, seq: last.seq + 1, found });
            }
            (Some((last, _)), _) if found <= last.seq => {
                let repeat = Repeat { at: at.clone(), from: found, until: last };
                if !(may_repeat(found) && may_repeat(last.seq)) {
                    return Err(repeat.into());
                }
                chain.repeats.push(repeat);
            }
            (Some((last, at)), _) if last.hash != link.prev => return Err(VerifyError::Replaced { at, seq: last.seq }),
            _ => {}
        }
        if let Some(hash) = chain.signed.get(&found) {
            if hash.as_bytes() != link.head.hash {
                return Err(VerifyError::Rewritten { at, seq: found, since: chain.matched + 1 });
            }
            chain.matched = chain.matched.max(found);
        }
        self.summary.records += u64::from(chain.repeats.is_empty());
        if let Some(repeat) = chain.repeats.pop_if(|repeat| repeat.until.seq == found)
            && repeat.until != link.head
        {
            return Err(repeat.into());
        }
        chain.first.get_or_insert(found);
        chain.head = Some((link.head, at));
        self.next = found + 1;
        Ok(())
    }
}

//! Reads the objects that a query covers, on several threads, and gives what matches in the order in which it was written.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use outrider_audit::Envelope;
use outrider_control::archive::{Event, MAX_LIMIT, Query};
use tokio::sync::mpsc;

use crate::catalog::{Class, Object};
use crate::chains::{Chains, Run};
use crate::journal::Entry;
use crate::matching::{Outline, matches, selects};
use crate::segment::{Segment, lines, unpack};
use crate::{Archive, Owner, StoreError, now};

/// Packed objects are small, and a bucket is far away. Unpacked ones are large.
const CONCURRENT_READS: usize = 24;
const CONCURRENT_SCANS: usize = 4;
const PROGRESS_PAUSE: Duration = Duration::from_millis(200);
/// For the records that are held back: the latest, and those of exchanges that have not ended.
const MAX_HELD_BYTES: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
enum SearchError {
    #[error("the archive cannot read its store")]
    Store(#[from] StoreError),
    #[error("the search was given up")]
    Abandoned,
}

/// What one thread reads at a time.
enum Source {
    Sealed(Object, Option<Bytes>),
    Journal(Vec<Arc<Entry>>),
}

/// A record that matches, or that is one of several of its exchange.
struct Candidate {
    seq: u64,
    time: i64,
    line: Bytes,
    /// The exchange's id, if it has several, and whether this is its last.
    part_of: Option<(String, bool)>,
}

/// A stretch of one segment.
struct Scanned {
    owner: Owner,
    /// None for findings whose neighbours are gone.
    run: Option<Run>,
    candidates: Vec<Candidate>,
    alone: u64,
    problem: Option<String>,
}

fn scan_segment(segment: &Segment, query: &Query, is_chained: bool, out: &mut Vec<Scanned>) {
    let fresh =
        || Scanned { owner: segment.header.owner.clone(), run: None, candidates: Vec::new(), alone: 0, problem: None };
    let mut scanned = fresh();
    for line in lines(&segment.records) {
        let Some(envelope) = Envelope::of(line).filter(Envelope::is_intact) else {
            let which = Envelope::of(line).map_or("a record".into(), |it| format!("record {}", it.seq));
            scanned.problem = Some(format!("{which} was edited: it does not match its hash"));
            out.push(std::mem::replace(&mut scanned, fresh()));
            continue;
        };
        let follows = |run: &Run| {
            (&*run.chain, run.first + run.hashes.len() as u64 - 1, run.hashes.last())
                == (envelope.chain, envelope.seq, Some(&envelope.prev))
        };
        if scanned.run.as_ref().is_some_and(|run| !follows(run)) {
            out.push(std::mem::replace(&mut scanned, fresh()));
        }
        if is_chained {
            let begin = || Run {
                chain: envelope.chain.into(),
                first: envelope.seq,
                hashes: vec![envelope.prev],
                checkpoint: None,
            };
            scanned.run.get_or_insert_with(begin).hashes.push(envelope.hash);
        }
        scanned.alone += u64::from(!is_chained);
        let Some(outline) = Outline::of(line) else { continue };
        let part_of = (outline.open || outline.continues).then(|| (outline.id.to_owned(), !outline.open));
        let time = outline.time.as_millisecond();
        if part_of.is_some() || matches(query, &[(outline, line)]) {
            // A copy, so that the rest of the object can go.
            scanned.candidates.push(Candidate { seq: envelope.seq, time, line: Bytes::copy_from_slice(line), part_of });
        }
    }
    scanned.run.iter_mut().for_each(|run| run.checkpoint.clone_from(&segment.header.checkpoint));
    out.push(scanned);
}

/// Fails with what is wrong with the object as a whole.
fn scan(source: &Source, namespace: Option<&str>, query: &Query) -> Result<Vec<Scanned>, String> {
    let mut scanned = Vec::new();
    let mut take = |segment: &Segment, namespace: Option<&str>, class| {
        let owner = &segment.header.owner;
        // The search for one decision reads little, and so can't follow chains.
        let may_have = |id: &String| memchr::memmem::find(&segment.records, id.as_bytes()).is_some();
        if namespace.is_none_or(|name| name == owner.namespace)
            && selects(query, owner)
            && query.decision.as_ref().is_none_or(may_have)
        {
            scan_segment(segment, query, class == Class::Records && query.decision.is_none(), &mut scanned);
        }
    };
    match source {
        Source::Journal(entries) => {
            entries.iter().flat_map(|it| &it.segments).for_each(|it| take(it, namespace, Class::Records))
        }
        Source::Sealed(object, content) => {
            let content = content.as_ref().ok_or_else(|| format!("the object {} is gone", object.name()))?;
            let segments =
                unpack(content).map_err(|error| format!("the object {} can't be read: {error}", object.name()))?;
            segments.iter().for_each(|segment| take(segment, Some(&object.namespace), object.class));
        }
    }
    Ok(scanned)
}

/// Puts exchanges together, and keeps the latest of them if the query has a limit.
#[derive(Default)]
struct Results {
    /// By the pod's UID and the exchange's id.
    open: HashMap<(String, String), Vec<Candidate>>,
    open_bytes: usize,
    latest: BTreeMap<(i64, u64), Vec<u8>>,
    latest_bytes: usize,
    matched: u64,
    /// Lines that can be sent now.
    ready: Vec<u8>,
}

impl Results {
    fn take(&mut self, query: &Query, owner: &Owner, mut candidate: Candidate) {
        let Some((id, is_last)) = candidate.part_of.take() else { return self.add(query, &[candidate]) };
        let key = (owner.uid.clone(), id);
        self.open_bytes += candidate.line.len();
        self.open.entry(key.clone()).or_default().push(candidate);
        if is_last || self.open_bytes > MAX_HELD_BYTES {
            let records = self.open.remove(&key).unwrap_or_default();
            self.close(query, &records);
        }
    }

    fn close(&mut self, query: &Query, records: &[Candidate]) {
        self.open_bytes -= records.iter().map(|record| record.line.len()).sum::<usize>();
        let outlines: Vec<_> = records.iter().filter_map(|it| Some((Outline::of(&it.line)?, &it.line[..]))).collect();
        if matches(query, &outlines) {
            self.add(query, records);
        }
    }

    fn add(&mut self, query: &Query, records: &[Candidate]) {
        self.matched += 1;
        let text = records.iter().flat_map(|record| [&record.line[..], b"\n"]).collect::<Vec<_>>().concat();
        let Some(limit) = query.limit else { return self.ready.extend(text) };
        self.latest_bytes += text.len();
        self.latest.insert((records[0].time, self.matched), text);
        while (self.latest.len() > limit.min(MAX_LIMIT) || self.latest_bytes > MAX_HELD_BYTES)
            && let Some((_, oldest)) = self.latest.pop_first()
        {
            self.latest_bytes -= oldest.len();
        }
    }

    fn finish(&mut self, query: &Query) {
        std::mem::take(&mut self.open).values().for_each(|records| self.close(query, records));
        std::mem::take(&mut self.latest).into_values().for_each(|text| self.ready.extend(text));
    }

    fn tell(&mut self, event: &Event) {
        serde_json::to_writer(&mut self.ready, event).expect("an event has only texts and numbers");
        self.ready.push(b'\n');
    }
}

impl Archive {
    /// Sends the lines of the reply. With no `namespace` it searches all.
    pub async fn search(&self, namespace: Option<String>, query: Query, reply: mpsc::Sender<Bytes>) {
        let (mut results, asked) = (Results::default(), Arc::new((namespace, query)));
        if let Err(error) = self.read(&asked, &mut results, &reply).await {
            if let SearchError::Store(cause) = &error {
                tracing::warn!(%cause, "a search failed");
            }
            results.tell(&Event::Failed(error.to_string()));
        }
        let _ = reply.send(results.ready.into()).await;
    }

    async fn read(
        &self,
        asked: &Arc<(Option<String>, Query)>,
        results: &mut Results,
        reply: &mpsc::Sender<Bytes>,
    ) -> Result<(), SearchError> {
        let (mut chains, query) = (Chains::default(), &asked.1);
        let sources = self.sources(asked.0.as_deref(), query, &mut chains);
        let (total, mut done, mut told) = (sources.len(), 0, None::<Instant>);
        let fetched = stream::iter(sources).map(async |source| match source {
            Source::Sealed(object, _) => {
                self.store.get(&object.name()).await.map(|content| Source::Sealed(object, content))
            }
            journal => Ok(journal),
        });
        let scans = fetched.buffered(CONCURRENT_READS).map_ok(|source| {
            let asked = asked.clone();
            let scanning = tokio::task::spawn_blocking(move || scan(&source, asked.0.as_deref(), &asked.1));
            async { scanning.await.map_err(|error| StoreError::Io(error.into())) }
        });
        let mut scans = std::pin::pin!(scans.try_buffered(CONCURRENT_SCANS));
        while let Some(scanned) = scans.try_next().await? {
            for Scanned { owner, run, candidates, alone, problem } in
                scanned.map_err(|problem| chains.note(problem)).unwrap_or_default()
            {
                let new = run.map_or(0, |run| chains.follow(&owner, run));
                chains.summary.findings_alone += alone;
                problem.inspect(|problem| chains.note_of(&owner, problem));
                candidates.into_iter().filter(|it| it.seq >= new).for_each(|it| results.take(query, &owner, it));
            }
            done += 1;
            if told.is_none_or(|told| told.elapsed() > PROGRESS_PAUSE) {
                told = Some(Instant::now());
                results.tell(&Event::Progress { done, total });
            }
            if !results.ready.is_empty() {
                reply.send(std::mem::take(&mut results.ready).into()).await.map_err(|_| SearchError::Abandoned)?;
            }
        }
        results.finish(query);
        chains.summary.matched = results.matched;
        results.tell(&Event::Done(chains.finish()));
        Ok(())
    }

    /// Records can arrive late, so each namespace is read from the first object that the window touches to the last,
    /// with none left out between them.
    fn sources(&self, namespace: Option<&str>, query: &Query, chains: &mut Chains) -> Vec<Source> {
        let (readable, journal, begun) = {
            let state = self.state.lock();
            (state.catalog.readable(namespace), state.journal.entries.clone(), state.catalog.begun)
        };
        let (since, until) = (query.since.unwrap_or(i64::MIN), query.until.unwrap_or(i64::MAX));
        let is_in_time = |it: &Segment| {
            lines(&it.records).next().and_then(Outline::of).is_none_or(|it| it.time.as_millisecond() <= until)
        };
        let reads_journal = journal.iter().flat_map(|entry| &entry.segments).any(is_in_time);
        chains.summary.kept_since = begun.max(now() - self.retention.records.as_millis() as i64);
        let mut sources = Vec::new();
        for (namespace, mut objects) in readable {
            let trimmed = objects.iter().filter(|object| object.class == Class::Findings).map(|object| object.to).max();
            chains.summary.trimmed_until.extend(trimmed.map(|time| (namespace.into(), time)));
            if !reads_journal {
                objects.truncate(objects.iter().rposition(|object| object.from <= until).map_or(0, |last| last + 1));
            }
            sources.extend(
                objects.into_iter().skip_while(|object| object.to < since).map(|object| Source::Sealed(object, None)),
            );
        }
        let parts = journal.chunks(journal.len().div_ceil(8).max(1)).filter(|_| reads_journal);
        sources.extend(parts.map(|entries| Source::Journal(entries.into())));
        sources
    }
}

//! Turns the journal into objects for each namespace, each with a twin that has only its findings.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};

use crate::catalog::{Class, Object};
use crate::journal::Entry;
use crate::matching::Outline;
use crate::segment::{Header, Segment, lines, pack};
use crate::{Archive, StoreError};

/// A search holds a few objects in memory, unpacked.
const OBJECT_BYTES: usize = 4 << 20;
const CONCURRENT_WRITES: usize = 8;

/// An object and its twin, unpacked.
#[derive(Default)]
struct Draft {
    records: Vec<u8>,
    findings: Vec<u8>,
    times: Option<(i64, i64)>,
}

impl Draft {
    /// Adds segments that follow on from each other as one, under the last checkpoint.
    fn add(&mut self, run: &[&Segment]) {
        let Some(last) = run.last() else { return };
        last.header.write(&mut self.records);
        let mut unwritten = Some(Header { checkpoint: None, ..last.header.clone() });
        for line in run.iter().flat_map(|segment| lines(&segment.records)) {
            self.records.extend([line, b"\n"].into_iter().flatten());
            let Some(outline) = Outline::of(line) else { continue };
            let (time, (from, to)) = (outline.time.as_millisecond(), self.times.unwrap_or((i64::MAX, i64::MIN)));
            self.times = Some((from.min(time), to.max(time)));
            if outline.is_finding() {
                unwritten.take().inspect(|header| header.write(&mut self.findings));
                self.findings.extend([line, b"\n"].into_iter().flatten());
            }
        }
    }
}

/// A checkpoint is given up only for a later one.
fn goes_on(earlier: &&Segment, later: &&Segment) -> bool {
    let follows = earlier
        .ends()
        .zip(later.ends())
        .is_some_and(|((_, last), (first, _))| (first.chain, first.prev) == (last.chain, last.hash));
    follows && earlier.header.owner == later.header.owner && later.header.checkpoint.is_some()
}

fn objects(entries: &[Arc<Entry>]) -> std::io::Result<Vec<(Object, Vec<u8>)>> {
    let (mut by_namespace, mut objects) = (BTreeMap::<&str, Vec<&Segment>>::new(), Vec::new());
    for segment in entries.iter().flat_map(|entry| &entry.segments) {
        by_namespace.entry(&segment.header.owner.namespace).or_default().push(segment);
    }
    // A second try after a failure or a crash writes over the first, if no more has come.
    let stamp = entries.last().map_or(0, |entry| entry.stamp);
    for (namespace, mut segments) in by_namespace {
        segments.sort_by_key(|segment| &segment.header.owner.uid);
        let (mut bytes, mut draft) = (0, Draft::default());
        let parts = segments.split_inclusive(|segment| {
            bytes = if bytes >= OBJECT_BYTES { 0 } else { bytes } + segment.records.len();
            bytes >= OBJECT_BYTES
        });
        for (part, segments) in parts.enumerate() {
            segments.chunk_by(goes_on).for_each(|run| draft.add(run));
            let Draft { records, findings, times } = std::mem::take(&mut draft);
            let (from, to) = times.unwrap_or((stamp, stamp));
            for (class, content) in [(Class::Findings, pack(&findings)?), (Class::Records, pack(&records)?)] {
                objects.push((
                    Object { namespace: namespace.into(), stamp, part, from, to, class, size: content.len() as u64 },
                    content,
                ));
            }
        }
    }
    Ok(objects)
}

impl Archive {
    pub async fn seal(&self) -> Result<(), StoreError> {
        let _alone = self.upkeep.lock().await;
        let entries = self.state.lock().journal.entries.clone();
        let names: Vec<_> = entries.iter().map(|entry| entry.name()).collect();
        let objects = tokio::task::spawn_blocking(move || objects(&entries)).await.map_err(std::io::Error::other)??;
        let writes = stream::iter(objects)
            .map(async |(object, content)| self.store.put(&object.name(), content).await.map(|()| object));
        let written: Vec<_> = writes.buffer_unordered(CONCURRENT_WRITES).try_collect().await?;
        {
            let mut state = self.state.lock();
            state.journal.remove_first(names.len());
            written.into_iter().for_each(|object| state.catalog.add(object));
        }
        // What stays is read again at the next start, and a search passes over what it has had.
        self.store.delete(names).await
    }
}

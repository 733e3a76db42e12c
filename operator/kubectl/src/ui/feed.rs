//! The latest decisions, gathered by following the sidecars' logs.

use std::collections::{BTreeMap, HashSet};
use std::pin::pin;
use std::sync::Arc;

use futures_util::StreamExt;
use jiff::Timestamp;
use kube::api::LogParams;
use outrider_api::{GuardState, PodState};
use outrider_audit::{Kind, Record, Verdict};
use parking_lot::Mutex;

use crate::cluster::Cluster;
use crate::decisions;

/// Each followed pod holds a connection to the API server.
const MOST_PODS: usize = 200;
const MOST_RECORDS: usize = 100;

#[derive(Clone, Default)]
pub struct Feed(Arc<Mutex<Inner>>);

#[derive(Default)]
struct Inner {
    followed: HashSet<(String, String)>,
    /// Allowed and other records apart, so that a busy pod can't push a denial off the page.
    records: [BTreeMap<(Timestamp, String), Record>; 2],
}

impl Inner {
    /// The records of one exchange make one row.
    fn add(&mut self, mut record: Record) {
        let same = |kept: &mut BTreeMap<_, Record>| kept.extract_if(.., |_, other| other.id == record.id).next();
        if let Some((_, mut earlier)) = self.records.iter_mut().find_map(same) {
            earlier.absorb(record);
            record = earlier;
        }
        let kept = &mut self.records[usize::from(record.verdict == Verdict::Allow)];
        kept.insert((record.time, record.id.clone()), record);
        if kept.len() > MOST_RECORDS {
            kept.pop_first();
        }
    }
}

impl Feed {
    /// Starts to follow the pods that aren't followed yet, and gives the number of those past the limit.
    pub fn follow(&self, cluster: &Cluster, pods: &[PodState]) -> usize {
        let mut left = 0;
        for pod in pods.iter().filter(|pod| !matches!(pod.state, GuardState::Unguarded | GuardState::Starting)) {
            let key = (pod.namespace.clone(), pod.name.clone());
            let followed = &mut self.0.lock().followed;
            if followed.len() >= MOST_PODS {
                left += usize::from(!followed.contains(&key));
            } else if followed.insert(key.clone()) {
                tokio::spawn(self.clone().read(cluster.clone(), key));
            }
        }
        left
    }

    async fn read(self, cluster: Cluster, pod: (String, String)) {
        let params = LogParams { follow: true, tail_lines: Some(MOST_RECORDS as i64), ..LogParams::default() };
        if let Ok(records) = decisions::of_pod(&cluster, &pod.0, &pod.1, params).await {
            let mut records = pin!(records.filter(|record| std::future::ready(record.kind != Kind::Policy)));
            while let Some(record) = records.next().await {
                self.0.lock().add(record);
            }
        }
        self.0.lock().followed.remove(&pod);
    }

    /// Newest first.
    pub fn latest(&self) -> Vec<Record> {
        let mut records: Vec<_> = self.0.lock().records.iter().flat_map(BTreeMap::values).cloned().collect();
        records.sort_by_key(|record| std::cmp::Reverse(record.time));
        records
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_records_of_one_exchange_make_one_row_however_often_they_are_read() {
        let feed = Feed::default();
        let sent = Record { id: "a".into(), open: true, tool: Some("refund".into()), ..Record::default() };
        let time = Timestamp::now();
        let cut = Record { id: "a".into(), time, continues: true, verdict: Verdict::Block, ..Record::default() };
        for record in [&sent, &cut, &sent] {
            feed.0.lock().add(record.clone());
        }
        let [row] = &feed.latest()[..] else { panic!("expected one row") };
        assert_eq!((row.verdict, row.tool.as_deref(), row.open), (Verdict::Block, Some("refund"), false));
    }
}

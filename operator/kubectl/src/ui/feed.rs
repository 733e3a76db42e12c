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
                let kept = &mut self.0.lock().records[usize::from(record.verdict == Verdict::Allow)];
                kept.insert((record.time, record.id.clone()), record);
                if kept.len() > MOST_RECORDS {
                    kept.pop_first();
                }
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

//! Follows the sidecars' logs, and knows which of them it can't.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;

use futures_util::{StreamExt, TryFutureExt};
use jiff::Timestamp;
use kube::api::LogParams;
use outrider_api::{GuardState, PodState};
use outrider_audit::Kind;
use parking_lot::Mutex;

use super::in_time;
use super::kept::Kept;
use crate::cluster::{ApiError, Cluster};
use crate::decisions;

/// Each followed pod holds a connection to the API server.
const MOST_PODS: usize = 200;

/// A namespace and a name.
type PodName = (String, String);

#[derive(Default)]
pub struct Feed {
    logs: Mutex<BTreeMap<PodName, Log>>,
    pub kept: Mutex<Kept>,
}

struct Log {
    reading: bool,
    /// Where the next reading starts.
    since: Option<Timestamp>,
    /// Why its records may be missing.
    problem: Option<String>,
}

impl Feed {
    /// Starts to follow the pods that aren't followed now. Gives each whose records may be missing, and why.
    pub fn follow(self: &Arc<Self>, cluster: &Cluster, pods: &[PodState]) -> Vec<(String, String)> {
        let started = pods.iter().filter(|pod| !matches!(pod.state, GuardState::Unguarded | GuardState::Starting));
        let wanted: BTreeSet<_> = started.map(|pod| (pod.namespace.clone(), pod.name.clone())).collect();
        let mut logs = self.logs.lock();
        logs.retain(|pod, log| log.reading || wanted.contains(pod));
        let mut unread = Vec::new();
        for pod in wanted {
            let name = format!("{}/{}", pod.0, pod.1);
            if logs.len() >= MOST_PODS && !logs.contains_key(&pod) {
                unread.push((name, format!("at most {MOST_PODS} pods are followed; choose fewer with -n or -l")));
                continue;
            }
            let new = || Log { reading: false, since: None, problem: Some("its log is being opened".into()) };
            let log = logs.entry(pod.clone()).or_insert_with(new);
            unread.extend(log.problem.clone().map(|problem| (name, problem)));
            if !std::mem::replace(&mut log.reading, true) {
                tokio::spawn(self.clone().read(cluster.clone(), pod, log.since));
            }
        }
        unread
    }

    async fn read(self: Arc<Self>, cluster: Cluster, pod: PodName, mut since: Option<Timestamp>) {
        let params = LogParams { follow: true, since_time: since, ..LogParams::default() };
        let problem = match in_time(decisions::of_pod(&cluster, &pod.0, &pod.1, params).map_err(ApiError)).await {
            Ok(records) => {
                self.logs.lock().entry(pod.clone()).and_modify(|log| log.problem = None);
                let mut records = pin!(records.filter(|record| std::future::ready(record.kind != Kind::Policy)));
                while let Some(record) = records.next().await {
                    since = since.max(Some(record.time));
                    self.kept.lock().add(record);
                }
                "its log has ended".to_owned()
            }
            Err(problem) => problem,
        };
        self.logs.lock().insert(pod, Log { reading: false, since, problem: Some(problem) });
    }
}

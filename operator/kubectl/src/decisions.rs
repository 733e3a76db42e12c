//! Audit records, from the sidecars' logs and the archive, or from files.

use std::path::PathBuf;
use std::time::Duration;

use futures_util::{AsyncBufReadExt, Stream, StreamExt, future, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{LogParams, ObjectMeta};
use outrider_api::AuditCheckpoint;
use outrider_audit::Record;
use outrider_control::archive::{Chain, Query};
use outrider_control::display::spell_out;
use outrider_control::pod::{CONTAINER, GUARDED_LABEL};

use crate::archive::{self, ArchiveError, Progress};
use crate::cluster::{ApiError, Cluster, ClusterError, Connection};
use crate::output;

/// How many pods' logs are read at once.
const READERS: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("can't read {}: {cause}", path.display())]
    File { path: PathBuf, cause: std::io::Error },
    #[error("no guarded pod in {place} matches; try -n or -A")]
    NoPod { place: String },
    #[error("no checkpoint of pod {pod} is in {place}")]
    NoCheckpoint { pod: String, place: String },
    #[error(transparent)]
    Cluster(#[from] ClusterError),
}

#[derive(clap::Args)]
pub struct Source {
    /// Read this pod's records only.
    #[arg(long)]
    pod: Option<String>,
    /// Read no further back than this, such as 1h.
    #[arg(long, value_name = "DURATION", value_parser = outrider_policy::parse_duration, conflicts_with = "files")]
    since: Option<Duration>,
    /// Read an audit file or saved `kubectl logs` output, not the cluster.
    #[arg(short, long = "file", value_name = "FILE", conflicts_with = "pod")]
    files: Vec<PathBuf>,
}

/// One pod's records. They end where its log can no longer be read.
pub async fn of_pod(
    cluster: &Cluster,
    namespace: &str,
    pod: &str,
    params: LogParams,
) -> kube::Result<impl Stream<Item = Record> + use<>> {
    let params = LogParams { container: Some(CONTAINER.into()), ..params };
    let lines = cluster.api::<Pod>(namespace).log_stream(pod, &params).await?.lines();
    let lines = lines.take_while(|line| future::ready(line.is_ok()));
    Ok(lines.filter_map(|line| future::ready(line.ok().and_then(|line| Record::from_line(&line)))))
}

impl Source {
    /// Shows each record to `visit` until that returns false, some perhaps twice. Gives the pods that were read, if it was
    /// a cluster. `query` has their labels, and what else narrows the search of the archive.
    pub async fn read(
        &self,
        connection: &Connection,
        query: Query,
        mut visit: impl FnMut(Record) -> bool,
    ) -> Result<Vec<Pod>, ReadError> {
        for file in &self.files {
            let unreadable = |cause| ReadError::File { path: file.clone(), cause };
            for line in outrider_audit::lines(std::io::BufReader::new(std::fs::File::open(file).map_err(unreadable)?)) {
                let record = Record::from_line(&String::from_utf8_lossy(&line.map_err(unreadable)?));
                if record.is_some_and(|record| !visit(record)) {
                    return Ok(Vec::new());
                }
            }
        }
        if !self.files.is_empty() {
            return Ok(Vec::new());
        }
        let cluster = &connection.open().await?;
        let selector: String = query.labels.iter().map(|(key, value)| format!(",{key}={value}")).collect();
        let mut pods = cluster.list::<Pod>(&format!("{GUARDED_LABEL}{selector}")).await?;
        pods.retain(|pod| self.pod.is_none() || pod.metadata.name == self.pod);
        let since_seconds = self.since.map(|since| since.as_secs().max(1) as i64);
        let logs = stream::iter(&pods).map(|pod| {
            let opened = stream::once(async move {
                let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
                let log = of_pod(cluster, &namespace, &name, LogParams { since_seconds, ..Default::default() }).await;
                let warn = |error| eprintln!("warning: {name}: {}", ApiError(error));
                stream::iter(log.map_err(warn).ok()).flatten()
            });
            Box::pin(opened.flatten())
        });
        if logs.flatten_unordered(READERS).all(|record| future::ready(visit(record))).await {
            let is_narrow = query.decision.is_some();
            let archived = self.read_archive(cluster, query, &mut visit).await;
            let gone = archived.into_iter().filter(|old| {
                !pods.iter().any(|pod| (pod.namespace(), pod.name_any()) == (old.namespace(), old.name_any()))
            });
            pods.extend(gone.collect::<Vec<_>>());
            if pods.is_empty() && !is_narrow {
                return Err(ReadError::NoPod { place: cluster.place() });
            }
        }
        Ok(pods)
    }

    /// Gives the pods, with their names and labels alone.
    async fn read_archive(&self, cluster: &Cluster, query: Query, mut visit: impl FnMut(Record) -> bool) -> Vec<Pod> {
        let since = self.since.map(|since| jiff::Timestamp::now().as_millisecond() - since.as_millis() as i64);
        let (query, mut progress) =
            (Query { pod: self.pod.clone(), since: since.or(query.since), ..query }, Progress::default());
        let visit = |line: &str| _ = Record::from_line(line).map(&mut visit);
        let chains = match archive::search(cluster, &query, visit, move |done, total| progress.show(done, total)).await
        {
            Ok(found) => found.summary.chains,
            Err(error) => {
                let kind = if matches!(error, ArchiveError::NotKept(_)) { "note" } else { "warning" };
                eprintln!("{kind}: only the logs of running pods were read: {}", spell_out(&error.to_string()));
                Vec::new()
            }
        };
        let metadata = |chain: Chain| ObjectMeta {
            namespace: Some(chain.namespace),
            name: Some(chain.pod),
            labels: Some(chain.labels),
            ..Default::default()
        };
        chains.into_iter().map(|chain| Pod { metadata: metadata(chain), ..Pod::default() }).collect()
    }
}

pub async fn print_checkpoints(cluster: &Cluster, pod: &str) -> Result<(), ReadError> {
    let stored = cluster.list::<AuditCheckpoint>("").await?;
    // A name may have been used again, as in a StatefulSet; `kubectl logs` shows the latest pod.
    let latest = stored.iter().filter(|item| item.spec.pod.name == pod).max_by_key(|item| item.creation_timestamp());
    let latest = latest.ok_or_else(|| ReadError::NoCheckpoint { pod: pod.into(), place: cluster.place() })?;
    output::print(&latest.spec.checkpoints.iter().map(|checkpoint| checkpoint.line.clone() + "\n").collect::<String>());
    Ok(())
}

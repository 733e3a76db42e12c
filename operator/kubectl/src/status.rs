//! `status`: whether each pod is guarded.

use std::process::ExitCode;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::Api;
use outrider_api::{GuardReport, GuardState, PodState, pod_states};
use outrider_control::display::spell_out;

use crate::cluster::{Cluster, ClusterError};
use crate::output::{Format, OutputError, table};

#[derive(Debug, thiserror::Error)]
pub enum StatusError {
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error(transparent)]
    Output(#[from] OutputError),
}

#[derive(clap::Args)]
pub struct Args {
    /// A label selector for the pods.
    #[arg(short = 'l', long, default_value = "", hide_default_value = true)]
    selector: String,
    /// Exit with 1 unless there is a pod, and each that is not being deleted is Guarded.
    #[arg(long)]
    check: bool,
}

pub async fn states(cluster: &Cluster, selector: &str) -> Result<Vec<PodState>, ClusterError> {
    states_and_archive(cluster, selector).await.map(|(states, _)| states)
}

/// Also gives why records are not being kept, if they are not.
async fn states_and_archive(
    cluster: &Cluster,
    selector: &str,
) -> Result<(Vec<PodState>, Option<String>), ClusterError> {
    let api = Api::<Namespace>::all(cluster.client.clone());
    // A team may not be allowed to read namespaces; its labelled pods are shown all the same.
    let namespaces = match cluster.all_namespaces {
        true => api.list(&Default::default()).await.map(|list| list.items).unwrap_or_default(),
        false => api.get(&cluster.namespace).await.into_iter().collect(),
    };
    let (pods, reports) = tokio::try_join!(cluster.list::<Pod>(selector), cluster.list::<GuardReport>(""))?;
    let not_kept =
        reports.iter().max_by_key(|report| report.spec.updated_at.0).and_then(|it| it.spec.records_not_kept.clone());
    Ok((pod_states(&pods, &namespaces, &reports, Timestamp::now()), not_kept))
}

pub async fn run(cluster: &Cluster, args: Args, format: Format) -> Result<ExitCode, StatusError> {
    let (states, not_kept) = states_and_archive(cluster, &args.selector).await?;
    format.show(&states, || {
        let rows = states.iter().map(|pod| {
            let policies = [&pod.policies[..], &pod.overrides].concat().join(",");
            [pod.namespace.clone(), pod.name.clone(), format!("{:?}", pod.state), policies, pod.notes.join("; ")]
        });
        let empty = format!("No pod in {} is labelled outrider.dev/inject=true.", cluster.place());
        table(["NAMESPACE", "POD", "STATE", "POLICIES", "NOTES"], rows, &empty)
    })?;
    not_kept.inspect(|why| eprintln!("warning: audit records are not kept beyond their pod: {}", spell_out(why)));
    let mut staying = states.iter().filter(|pod| pod.state != GuardState::Terminating).peekable();
    let failed = args.check && (staying.peek().is_none() || staying.any(|pod| pod.state != GuardState::Guarded));
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

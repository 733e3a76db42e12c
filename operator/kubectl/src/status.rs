//! `status`: whether each pod is guarded.

use std::process::ExitCode;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::Api;
use outrider_api::{GuardReport, GuardState, PodState, pod_states};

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
    let api = Api::<Namespace>::all(cluster.client.clone());
    // A team may not be allowed to read namespaces; its labelled pods are shown all the same.
    let namespaces = match cluster.all_namespaces {
        true => api.list(&Default::default()).await.map(|list| list.items).unwrap_or_default(),
        false => api.get(&cluster.namespace).await.into_iter().collect(),
    };
    let (pods, reports) = tokio::try_join!(cluster.list::<Pod>(selector), cluster.list::<GuardReport>(""))?;
    Ok(pod_states(&pods, &namespaces, &reports, Timestamp::now()))
}

pub async fn run(cluster: &Cluster, args: Args, format: Format) -> Result<ExitCode, StatusError> {
    let states = states(cluster, &args.selector).await?;
    format.show(&states, || {
        let rows = states.iter().map(|pod| {
            let policies = [&pod.policies[..], &pod.overrides].concat().join(",");
            [pod.namespace.clone(), pod.name.clone(), format!("{:?}", pod.state), policies, pod.notes.join("; ")]
        });
        let empty = format!("No pod in {} is labelled outrider.dev/inject=true.", cluster.place());
        table(["NAMESPACE", "POD", "STATE", "POLICIES", "NOTES"], rows, &empty)
    })?;
    let mut staying = states.iter().filter(|pod| pod.state != GuardState::Terminating).peekable();
    let failed = args.check && (staying.peek().is_none() || staying.any(|pod| pod.state != GuardState::Guarded));
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

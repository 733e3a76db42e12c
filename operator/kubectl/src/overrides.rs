//! `override`: creates a GuardOverride or ClusterGuardOverride that ends by itself.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, ResourceExt};
use outrider_control::pod::GUARDED_LABEL;
use outrider_policy::{LabelSelector, OverrideMode, OverrideSpec};

use crate::cluster::{ApiError, Cluster};
use crate::output::{Format, OutputError};
use crate::spelling::parse_labels;

#[derive(Debug, thiserror::Error)]
pub enum OverrideError {
    #[error("--for is too long: {0}")]
    TooLong(#[from] jiff::Error),
    #[error("the override was created, but it selects no guarded pod in {0}, so nothing has changed yet")]
    NoPods(String),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Output(#[from] OutputError),
}

#[derive(clap::Args)]
pub struct Args {
    #[arg(ignore_case = true)]
    mode: Mode,
    /// How long it lasts, such as 30m.
    #[arg(long = "for", value_name = "DURATION", value_parser = outrider_policy::parse_duration)]
    duration: Duration,
    /// Why, for the audit trail.
    #[arg(long)]
    reason: String,
    /// The pods' labels, as KEY=VALUE,... Without it, every guarded pod of the namespace, or with -A of the cluster.
    #[arg(short = 'l', long, value_parser = parse_labels)]
    selector: Option<LabelSelector>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Mode {
    Audit,
    Lockdown,
}

pub async fn run(cluster: &Cluster, args: Args, format: Format) -> Result<(), OverrideError> {
    let (mode, prefix) = match args.mode {
        Mode::Audit => (OverrideMode::Audit, "audit-"),
        Mode::Lockdown => (OverrideMode::Lockdown, "lockdown-"),
    };
    let expires_at = format!("{:.0}", Timestamp::now().checked_add(args.duration)?);
    let spec =
        OverrideSpec { namespace_selector: None, pod_selector: args.selector, mode, expires_at, reason: args.reason };
    let kind = if cluster.all_namespaces { "ClusterGuardOverride" } else { "GuardOverride" };
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("outrider.dev", "v1alpha1", kind));
    let (api, scope): (Api<DynamicObject>, _) = match cluster.all_namespaces {
        true => (Api::all_with(cluster.client.clone(), &resource), String::new()),
        false => {
            let api = Api::namespaced_with(cluster.client.clone(), &cluster.namespace, &resource);
            (api, format!(" -n {}", cluster.namespace))
        }
    };
    let mut object = DynamicObject::new("", &resource).data(serde_json::json!({ "spec": spec }));
    object.metadata.name = None;
    object.metadata.generate_name = Some(prefix.into());
    let selector = spec.pod_selector.iter().flat_map(|selector| &selector.match_labels);
    let selector = selector.map(|(key, value)| format!("{key}={value}")).chain([GUARDED_LABEL.into()]);
    let selector = selector.collect::<Vec<_>>().join(",");
    let created = api.create(&Default::default(), &object).await.map_err(ApiError)?;
    format.show(&created, || {
        let undo = format!("kubectl delete {} {}{scope}", kind.to_lowercase(), created.name_any());
        format!("{mode:?} until {}. To end it sooner: {undo}\n", spec.expires_at)
    })?;
    // It stays, since it may be meant for pods that are about to start. Who can't list pods learns nothing here.
    match cluster.list::<Pod>(&selector).await {
        Ok(pods) if pods.is_empty() => Err(OverrideError::NoPods(cluster.place())),
        _ => Ok(()),
    }
}

//! `override`: creates a GuardOverride or ClusterGuardOverride that ends by itself.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, ResourceExt};
use outrider_policy::{LabelSelector, OverrideMode, OverrideSpec};

use crate::cluster::Cluster;
use crate::output::Format;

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

pub fn parse_labels(text: &str) -> Result<LabelSelector, String> {
    let pair = |pair: &str| {
        let (key, value) = pair.split_once('=').filter(|(key, _)| !key.ends_with('!'))?;
        Some((key.trim().to_owned(), value.trim_start_matches('=').trim().to_owned()))
    };
    let labels: Option<BTreeMap<_, _>> = text.split(',').map(pair).collect();
    let match_labels = labels.ok_or("write labels as KEY=VALUE, separated by commas")?;
    Ok(LabelSelector { match_labels, ..LabelSelector::default() })
}

pub async fn run(cluster: &Cluster, args: Args, format: Format) -> anyhow::Result<()> {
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
    (object.metadata.name, object.metadata.generate_name) = (None, Some(prefix.into()));
    let created = api.create(&Default::default(), &object).await?;
    format.show(&created, || {
        let undo = format!("kubectl delete {} {}{scope}", kind.to_lowercase(), created.name_any());
        format!("{mode:?} until {}. To end it sooner: {undo}\n", spec.expires_at)
    })
}

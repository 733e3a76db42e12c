//! `pins` and `accept`: tool definitions that changed since they were pinned.

use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use outrider_api::ToolPin;
use outrider_control::display::spell_out;

use crate::cluster::{ApiError, Cluster, ClusterError};
use crate::output::{Format, OutputError, table};

#[derive(Debug, thiserror::Error)]
pub enum PinError {
    #[error("{0} has no change to accept")]
    NoChange(String),
    #[error("the tool has changed again; review it with `kubectl outrider pins {0}`")]
    ChangedAgain(String),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error(transparent)]
    Output(#[from] OutputError),
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// Show this pin's accepted and changed definitions.
    name: Option<String>,
}

#[derive(clap::Args)]
pub struct AcceptArgs {
    /// The pin's name, as `pins` shows it.
    name: String,
    /// Accept only if the changed definition still has this digest.
    #[arg(long)]
    digest: Option<String>,
}

/// Both texts from shortly before the first character in which they differ. None if they are the same.
fn first_difference(old: &str, new: &str) -> Option<[String; 2]> {
    let same = old.chars().zip(new.chars()).take_while(|(old, new)| old == new).count();
    (old != new).then(|| [old, new].map(|text| text.chars().skip(same.saturating_sub(30)).take(110).collect()))
}

fn describe(pin: &ToolPin) -> String {
    let spec = &pin.spec;
    let mut lines = vec![
        format!("Tool:     {} on {}", spec.tool, spec.server),
        format!("Accepted: {}", spec.digest),
        format!("  {}", spec.definition),
    ];
    if let Some(changed) = pin.pending_change() {
        lines.push(format!("Changed:  {}, seen by {} at {}", changed.digest, changed.pod, changed.seen_at.0));
        lines.push(format!("  {}", changed.definition));
        match first_difference(&spec.definition, &changed.definition) {
            _ if spec.definition.is_empty() => lines.push("The accepted definition's text was not recorded.".into()),
            Some([old, new]) => lines.extend(["First difference:".into(), format!("- {old}"), format!("+ {new}")]),
            None => lines.push("The change is in a part that is masked or cut off; read it at the server.".into()),
        }
    }
    lines.iter().map(|line| spell_out(line) + "\n").collect()
}

pub async fn list(cluster: &Cluster, args: ListArgs, format: Format) -> Result<(), PinError> {
    if let Some(name) = args.name {
        let pin = cluster.api::<ToolPin>(&cluster.namespace).get(&name).await.map_err(ApiError)?;
        return Ok(format.show(&pin, || describe(&pin))?);
    }
    let pins = cluster.list::<ToolPin>("").await?;
    format.show(&pins, || {
        let rows = pins.iter().map(|pin| {
            let state = if pin.pending_change().is_some() { "Changed" } else { "Pinned" };
            let (namespace, spec) = (pin.namespace().unwrap_or_default(), pin.spec.clone());
            [namespace, pin.name_any(), spec.server, spec.tool, state.into(), spec.digest]
        });
        let empty = format!("No tool is pinned in {}.", cluster.place());
        table(["NAMESPACE", "NAME", "SERVER", "TOOL", "STATE", "DIGEST"], rows, &empty)
    })?;
    Ok(())
}

pub async fn accept(cluster: &Cluster, args: AcceptArgs, format: Format) -> Result<(), PinError> {
    let api = cluster.api::<ToolPin>(&cluster.namespace);
    let pin = api.get(&args.name).await.map_err(ApiError)?;
    let patch = pin.accept_patch().ok_or_else(|| PinError::NoChange(args.name.clone()))?;
    let as_reviewed =
        args.digest.is_none() || args.digest.as_ref() == pin.pending_change().map(|changed| &changed.digest);
    if !as_reviewed {
        return Err(PinError::ChangedAgain(args.name));
    }
    let pin = api.patch(&args.name, &PatchParams::default(), &Patch::Merge(patch)).await.map_err(ApiError)?;
    Ok(format.show(&pin, || describe(&pin))?)
}

#[cfg(test)]
mod tests {
    use super::first_difference;

    #[test]
    fn the_first_difference_is_shown_with_what_leads_up_to_it() {
        let [old, new] = ["city", "notes"].map(|end| "\u{e9}".repeat(500) + end);
        assert_eq!(first_difference(&old, &new), Some(["city", "notes"].map(|end| "\u{e9}".repeat(30) + end)));
        assert_eq!(first_difference(&old, &old), None);
    }
}

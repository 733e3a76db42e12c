//! `approvals`, `approve` and `deny`. RBAC decides who may answer, and admission records who did.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use outrider_api::{Answer, ApprovalPhase, ToolApproval, ToolApprovalSpec, Verdict};
use outrider_control::display::spell_out;

use crate::cluster::{ApiError, Cluster, ClusterError};
use crate::output::{Format, OutputError, table};

#[derive(Debug, thiserror::Error)]
pub enum ApprovalError {
    #[error("in namespace {namespace}: {cause}")]
    Unreadable { namespace: String, cause: ApiError },
    #[error("{name} no longer waits: it is {phase:?}")]
    NotPending { name: String, phase: ApprovalPhase },
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error(transparent)]
    Output(#[from] OutputError),
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// Show answered and expired ones too.
    #[arg(long)]
    all: bool,
}

#[derive(clap::Args)]
pub struct AnswerArgs {
    /// The approval's name, as `approvals` shows it.
    name: String,
    /// Why, for the audit trail and the agent.
    #[arg(long)]
    reason: Option<String>,
}

#[derive(clap::Args)]
pub struct ApproveArgs {
    #[command(flatten)]
    answer: AnswerArgs,
    /// Let the pod repeat the call for this long, such as 15m. Without it, the call runs once.
    #[arg(long = "for", value_name = "DURATION", value_parser = outrider_policy::parse_duration)]
    duration: Option<Duration>,
    /// With --for: cover this tool whatever its arguments.
    #[arg(long, requires = "duration")]
    any_arguments: bool,
}

/// Oldest first.
pub async fn fetch(cluster: &Cluster, all: bool) -> Result<Vec<ToolApproval>, ClusterError> {
    let mut approvals = cluster.list::<ToolApproval>("").await?;
    approvals.retain(|approval| all || approval.phase(Timestamp::now()) == ApprovalPhase::Pending);
    approvals.sort_by_key(|approval| approval.creation_timestamp());
    Ok(approvals)
}

fn arguments(spec: &ToolApprovalSpec) -> String {
    spec.arguments.clone() + if spec.truncated { " (long values are cut)" } else { "" }
}

pub async fn list(cluster: &Cluster, args: ListArgs, format: Format) -> Result<(), ApprovalError> {
    let approvals = fetch(cluster, args.all).await?;
    format.show(&approvals, || {
        let rows = approvals.iter().map(|approval| {
            let spec = &approval.spec;
            [
                approval.namespace().unwrap_or_default(),
                approval.name_any(),
                format!("{:?}", approval.phase(Timestamp::now())),
                spec.pod.name.clone(),
                spec.server.clone(),
                spec.tool.clone(),
                spec.held_because.as_ref().map_or(spec.rule.clone(), |why| format!("{}: {why}", spec.rule)),
                spec.actions.join("; "),
                arguments(spec),
            ]
        });
        let empty = format!("No call in {} waits for approval.", cluster.place());
        table(["NAMESPACE", "NAME", "PHASE", "POD", "SERVER", "TOOL", "RULE", "ACTIONS", "ARGUMENTS"], rows, &empty)
    })?;
    Ok(())
}

pub async fn answer(
    cluster: &Cluster,
    namespace: &str,
    name: &str,
    answer: &Answer,
) -> Result<ToolApproval, ApprovalError> {
    let api = cluster.api::<ToolApproval>(namespace);
    let unreadable = |error| ApprovalError::Unreadable { namespace: namespace.into(), cause: ApiError(error) };
    let phase = api.get(name).await.map_err(unreadable)?.phase(Timestamp::now());
    if phase != ApprovalPhase::Pending {
        return Err(ApprovalError::NotPending { name: name.into(), phase });
    }
    Ok(api.patch(name, &PatchParams::default(), &Patch::Merge(answer.patch())).await.map_err(ApiError)?)
}

pub async fn approve(cluster: &Cluster, args: ApproveArgs, format: Format) -> Result<(), ApprovalError> {
    // Admission refuses one that is too long, and names the limit.
    let for_seconds = args.duration.map(|duration| duration.as_secs().max(1).try_into().unwrap_or(u32::MAX));
    let answer = Answer { for_seconds, any_arguments: args.any_arguments, ..Answer::new(Verdict::Approve) };
    give(cluster, args.answer, answer, format).await
}

pub async fn give(cluster: &Cluster, args: AnswerArgs, given: Answer, format: Format) -> Result<(), ApprovalError> {
    let given = Answer { reason: args.reason, ..given };
    let approval = answer(cluster, &cluster.namespace, &args.name, &given).await?;
    format.show(&approval, || {
        let (spec, done) = (&approval.spec, if given.verdict == Verdict::Approve { "approved" } else { "denied" });
        spell_out(&format!("{} {done}: {} {} for pod {}", args.name, spec.tool, arguments(spec), spec.pod.name)) + "\n"
    })?;
    Ok(())
}

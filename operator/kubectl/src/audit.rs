//! `audit`: what agents did, from the archive, and whether their records are whole.

use std::collections::HashMap;
use std::process::ExitCode;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use outrider_api::AuditCheckpoint;
use outrider_audit::{Checkpoint, Record};
use outrider_control::archive::{MAX_LIMIT, Query, Summary};
use outrider_control::display::{one_line, spell_out};

use crate::archive::{self, ArchiveError, Found, Progress};
use crate::cluster::Cluster;
use crate::output::{self, Format, OutputError, table};
use crate::spelling::{LabelsError, parse_labels};

/// A sidecar may take this long to hand over what it has signed.
const HANDOVER: SignedDuration = SignedDuration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum AuditError {
    #[error("--until is before --since")]
    Window,
    #[error(transparent)]
    Labels(#[from] LabelsError),
    #[error(transparent)]
    Archive(#[from] ArchiveError),
    #[error(transparent)]
    Output(#[from] OutputError),
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
#[value(rename_all = "PascalCase")]
enum Verdict {
    Allow,
    Warn,
    Rewrite,
    #[value(alias = "Deny")]
    Block,
}

#[derive(clap::Args)]
pub struct Args {
    /// A pod's name, or its start and `*`.
    #[arg(long, value_parser = parse_name)]
    pod: Option<String>,
    /// Labels that the pod had, as KEY=VALUE,...
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// How long ago, such as 2h; a day in UTC, such as 2030-01-31; or a time in RFC 3339 form. Default: a day before
    /// --until, or before now.
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Likewise. A day means its start.
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
    /// Any of these, separated by commas.
    #[arg(long, value_enum, ignore_case = true, value_delimiter = ',')]
    verdict: Vec<Verdict>,
    /// A tool's name, or its start and `*`.
    #[arg(long, value_parser = parse_pattern)]
    tool: Option<String>,
    /// A conversation's id, as records and `explain` give it.
    #[arg(long, value_name = "ID")]
    conversation: Option<String>,
    /// Show only so many of the latest.
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = clap::value_parser!(u16).range(1..=MAX_LIMIT as i64))]
    limit: u16,
    /// Print every matching record as it was written, with no limit.
    #[arg(long, conflicts_with = "limit")]
    raw: bool,
}

fn parse_pattern(text: &str) -> Result<String, &'static str> {
    if text.strip_suffix('*').unwrap_or(text).contains('*') {
        Err("`*` may stand only at the end")
    } else {
        Ok(text.into())
    }
}

fn parse_name(text: &str) -> Result<String, &'static str> {
    if text.contains('/') { Err("give the namespace with -n, and here the name alone") } else { parse_pattern(text) }
}

fn parse_time(text: &str) -> Result<Timestamp, String> {
    let day =
        || text.parse::<jiff::civil::Date>().ok().filter(|_| text.len() == 10)?.to_zoned(jiff::tz::TimeZone::UTC).ok();
    let ago = || Timestamp::now().checked_sub(outrider_policy::parse_duration(text).ok()?).ok();
    let time = text.parse().ok().or_else(|| Some(day()?.timestamp())).or_else(ago);
    time.ok_or_else(|| "write it as 2h, 2030-01-31 or 2030-01-31T09:00:00Z".into())
}

/// Exits with 1 if a chain does not verify.
pub async fn run(cluster: &Cluster, args: Args, format: Format) -> Result<ExitCode, AuditError> {
    let end = args.until.unwrap_or_else(Timestamp::now);
    let since = args.since.unwrap_or(end.checked_sub(SignedDuration::from_hours(24)).unwrap_or(end));
    if args.until.is_some_and(|until| until < since) {
        return Err(AuditError::Window);
    }
    let query = Query {
        pod: args.pod,
        labels: args.selector.as_deref().map(parse_labels).transpose()?.unwrap_or_default().match_labels,
        since: Some(since.as_millisecond()),
        until: args.until.map(Timestamp::as_millisecond),
        verdicts: args.verdict.iter().map(|verdict| format!("{verdict:?}")).collect(),
        tool: args.tool,
        conversation: args.conversation,
        limit: (!args.raw).then_some(args.limit.into()),
        ..Query::default()
    };
    // Fetched first, so that none is newer than what the search reads.
    let (checkpoints, mut records, mut progress) =
        (cluster.list::<AuditCheckpoint>("").await, Vec::<Record>::new(), Progress::default());
    let visit = |line: &str| match (Record::from_line(line), records.last_mut()) {
        _ if args.raw => output::print(&format!("{line}\n")),
        (Some(record), Some(last)) if last.id == record.id => last.absorb(record),
        (record, _) => records.extend(record),
    };
    let Found { mut summary, not_kept } =
        archive::search(cluster, &query, visit, move |done, total| progress.show(done, total)).await?;
    if !args.raw {
        format.show(&records, || rows(&records, cluster))?;
    }
    match &checkpoints {
        Ok(checkpoints) => summary.problems.extend(cut_ends(&summary, checkpoints, &query, Timestamp::now())),
        Err(error) => eprintln!("warning: records that are missing at a chain's end would go unnoticed: {error}"),
    }
    not_kept.inspect(|why| eprintln!("warning: the latest records may be missing: {}", spell_out(why)));
    eprintln!("{}", conclusion(&summary, records.len(), args.raw));
    summary.problems.iter().for_each(|problem| eprintln!("not verified: {}", spell_out(problem)));
    Ok(if summary.problems.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn rows(records: &[Record], cluster: &Cluster) -> String {
    let rows = records.iter().map(|record| {
        let text = |field: &Option<String>| field.clone().unwrap_or_default();
        let request = format!("{} {}{}", text(&record.method), text(&record.host), text(&record.path));
        let what = Some(request.trim()).filter(|it| !it.is_empty()).map_or_else(|| text(&record.message), Into::into);
        let pod = text(&record.pod);
        let pod = if cluster.all_namespaces { &pod } else { pod.rsplit('/').next().unwrap_or_default() };
        let (time, verdict) = (format!("{:.0}", record.time), record.verdict.as_str().to_owned());
        [time, pod.into(), verdict, one_line(&what, 100), text(&record.tool), text(&record.rule), record.id.clone()]
    });
    let empty = format!("No archived decision in {} matches. --since reaches further back.", cluster.place());
    table(["TIME", "POD", "VERDICT", "WHAT", "TOOL", "RULE", "DECISION"], rows, &empty)
}

fn conclusion(
    Summary { matched, verified, findings_alone, chains, .. }: &Summary,
    shown: usize,
    is_raw: bool,
) -> String {
    let cut = (!is_raw && *matched > shown as u64).then(|| format!("; the latest {shown} are shown"));
    let alone = (*findings_alone > 0)
        .then(|| format!(" {findings_alone} older findings are kept without the records around them."));
    let (cut, alone) = (cut.unwrap_or_default(), alone.unwrap_or_default());
    format!("Decisions that match: {matched}{cut}. Records verified: {verified}. Chains: {}.{alone}", chains.len())
}

/// The cluster's own checkpoints say how far each chain had got, whatever became of the store.
fn cut_ends(summary: &Summary, stored: &[AuditCheckpoint], query: &Query, now: Timestamp) -> Vec<String> {
    let read: HashMap<_, _> = summary.chains.iter().map(|chain| (chain.chain.as_str(), chain)).collect();
    let latest = query.until.unwrap_or(i64::MAX).min((now - HANDOVER).as_millisecond());
    let problem = |object: &AuditCheckpoint| {
        let (namespace, pod) = (object.namespace()?, &object.spec.pod.name);
        let earliest = [query.since, summary.trimmed_until.get(&namespace).copied()]
            .into_iter()
            .flatten()
            .fold(summary.kept_since, i64::max);
        let signed = object.spec.checkpoints.iter().filter_map(|it| serde_json::from_str::<Checkpoint>(&it.line).ok());
        // A checkpoint follows its last record by some seconds.
        let window = earliest + if query.since == Some(earliest) { 10_000 } else { 0 }..=latest;
        let signed = signed.rev().find(|it| window.contains(&it.time.as_millisecond()))?;
        let is_asked = query.labels.is_empty() && query.takes_pod(pod);
        let problem = match read.get(signed.chain.as_str()) {
            None if is_asked => format!("the archive has none of its records up to {}", signed.seq),
            Some(chain) if chain.last < signed.seq => {
                format!("records {} to {} are not in the archive", chain.last + 1, signed.seq)
            }
            Some(chain) if chain.last == signed.seq && chain.hash != signed.hash => {
                format!("record {} differs from its checkpoint", signed.seq)
            }
            _ => return None,
        };
        Some(format!("pod {namespace}/{pod}: {problem}"))
    };
    stored.iter().filter_map(problem).collect()
}

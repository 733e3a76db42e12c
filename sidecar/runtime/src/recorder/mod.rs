//! Turns the report of one decision into an audit record, metrics, spans and an event.

mod progress;
mod record;
mod spans;

use std::ops::{Range, RangeInclusive};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use outrider_audit::{self as audit, Checkpoint, Kind, Log, OpenError, Record, Rotation, Stream};
use outrider_inspect::{DecisionId, Finding, Protocol, Report, Verdict};
use outrider_telemetry::{Metrics, Tracer, attribute, parent_context, random_id};
use tokio::task::JoinSet;

pub use self::progress::Progress;
use self::record::Stage;
use crate::operator::Outbox;
use crate::sinks::Sinks;
use crate::{Args, Role, StartError};

/// How many processes can share a state folder, each with a log of its own.
const MAX_LOGS: usize = 256;
/// A disk that takes longer than this over one write counts as failed.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);

/// When an exchange began and where its time went. It ends when it is recorded.
#[derive(Clone, Debug)]
pub struct Timing {
    pub started: Instant,
    /// The time spent in the engine, with any wait for approval.
    pub inspecting: Option<Duration>,
    /// From sending the request to the end of the reply.
    pub upstream: Option<Range<Instant>>,
    /// Why the exchange failed, if not by policy.
    pub error: Option<String>,
    /// Why it was ended from outside, as by a new policy.
    pub cut: Option<String>,
}

impl Timing {
    pub fn start() -> Self {
        Self { started: Instant::now(), inspecting: None, upstream: None, error: None, cut: None }
    }
}

pub(crate) struct Recorder {
    log: Log,
    /// `namespace/name`
    pod: Option<String>,
    sinks: Arc<Sinks>,
    tracer: Option<Tracer>,
    outbox: Option<Arc<Outbox>>,
    pub metrics: Arc<Metrics>,
}

struct Tap {
    sinks: Arc<Sinks>,
    outbox: Option<Arc<Outbox>>,
}

impl audit::Observer for Tap {
    fn finding(&self, line: &[u8]) {
        self.sinks.offer(line);
    }

    fn checkpoint(&self, checkpoint: &Checkpoint) {
        if let Some(outbox) = &self.outbox {
            outbox.checkpoint(checkpoint);
        }
    }
}

impl Recorder {
    pub fn start(
        args: &Args,
        role: Role,
        outbox: Option<Arc<Outbox>>,
        tasks: &mut JoinSet<()>,
    ) -> Result<Self, StartError> {
        let (name, namespace) = (args.pod.pod_name.as_deref(), args.pod.pod_namespace.as_deref());
        let resource = [(attribute::POD_NAME, name), (attribute::POD_NAMESPACE, namespace)];
        let resource: Vec<_> = resource.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        // These variables are often inherited from a host that set them for another program's exporter.
        let variable = |name: &str| args.secret_settings.get(name).or_else(|| std::env::var(name).ok());
        let tracer = Tracer::from_variables(variable, attribute::SIDECAR_SERVICE, &resource);
        let sinks = Arc::new(Sinks::start(&args.audit, name, tasks)?);
        let stream = if role == Role::Stdio { Stream::Stderr } else { Stream::Stdout };
        let config = |file| audit::Config {
            file: Some(file),
            rotation: Rotation { max_bytes: args.audit.audit_max_bytes as u64, keep: args.audit.audit_keep },
            print: Some(stream).filter(|_| !args.audit.audit_quiet),
            // A pod's files go with the pod, so there the printed copy is the one that lasts.
            print_required: role == Role::Sidecar,
            observer: Some(Box::new(Tap { sinks: sinks.clone(), outbox: outbox.clone() })),
            ..audit::Config::default()
        };
        let log = open_free_log(&args.state_dir(role), config)?;
        let pod = name.zip(namespace).map(|(name, namespace)| format!("{namespace}/{name}"));
        Ok(Self { log, pod, sinks, tracer, outbox, metrics: Arc::default() })
    }

    pub fn healthy(&self) -> bool {
        self.log.healthy()
    }

    /// Returns when the records so far are in the file, or the log is unhealthy.
    pub async fn flush(&self) {
        if tokio::time::timeout(FLUSH_TIMEOUT, self.log.flush()).await.is_err() {
            self.log.note_stall();
        }
    }

    /// Records what is new in an exchange that goes on. It is counted and traced when it ends.
    pub fn record_open(&self, report: &Report, progress: &mut Progress) {
        let (open, continues) = (!progress.ended, progress.has_record());
        let trace_id = spans::trace_id(&parent_context(report.traceparent.as_deref()));
        let stage = Stage { report, whole: progress.add(report), open, continues };
        record::write(&self.log, stage, self.pod.as_deref(), trace_id, None);
        self.announce_findings(report);
    }

    pub fn record(&self, report: &Report, progress: &mut Progress, timing: &Timing, approval: Option<Range<Instant>>) {
        let (continues, findings) = (progress.has_record(), progress.findings + report.findings.len());
        progress.ended = true;
        let whole = if continues { progress.add(report) } else { report };
        let kind = kind_of(whole);
        let waited = approval.as_ref().map_or(Duration::ZERO, |wait| wait.end - wait.start);
        let added = timing.inspecting.map(|time| time.saturating_sub(waited));
        self.metrics.decision(kind.as_str(), whole.verdict.as_str(), added);
        self.metrics.tokens(report.input_tokens, report.output_tokens);
        for what in &whole.unscanned {
            self.metrics.unscanned(what.as_str());
        }
        if timing.error.is_some() {
            self.metrics.exchange_errors.inc();
        }
        self.announce_findings(report);
        if is_routine(whole, kind) && timing.error.is_none() {
            return;
        }

        let parent = parent_context(report.traceparent.as_deref());
        let exchange = spans::Exchange { report: whole, findings, kind, timing, added, approval };
        let traced = self.tracer.as_ref().and_then(|tracer| exchange.trace(tracer, &parent, refusal(whole).is_some()));
        let message = timing.cut.as_deref().or(timing.error.as_deref());
        let stage = Stage { report, whole, open: false, continues };
        record::write(&self.log, stage, self.pod.as_deref(), traced.or_else(|| spans::trace_id(&parent)), message);
    }

    /// Records, in the chain itself, that the archive will never have these records.
    pub fn archive_gap(&self, records: RangeInclusive<u64>) {
        let message = format!(
            "records {} to {} were rotated away before the archive could take them",
            records.start(),
            records.end()
        );
        tracing::warn!(message);
        self.log.record(&Record {
            id: DecisionId(random_id()).to_string().as_str(),
            time: jiff::Timestamp::now(),
            kind: Kind::Lost,
            verdict: audit::Verdict::Warn,
            pod: self.pod.as_deref(),
            message: Some(&message),
            ..Record::default()
        });
    }

    /// Records that the policy in force changed, or (`refused`) that it was meant to and did not.
    pub fn policy_change(&self, digest: &str, refused: bool, message: &str) {
        self.log.record(&Record {
            id: DecisionId(random_id()).to_string().as_str(),
            time: jiff::Timestamp::now(),
            kind: Kind::Policy,
            verdict: if refused { audit::Verdict::Warn } else { audit::Verdict::Allow },
            pod: self.pod.as_deref(),
            policy_digest: digest,
            message: Some(record::cut(message)),
            ..Record::default()
        });
    }

    pub fn render_metrics(&self) -> String {
        self.metrics.audit_healthy.set(self.log.healthy().into());
        self.metrics.dropped("audit", self.log.lost());
        self.metrics.dropped("sink", self.sinks.dropped());
        self.metrics.dropped("trace", self.tracer.as_ref().map_or(0, Tracer::dropped));
        self.metrics.render()
    }

    pub async fn close(self: Arc<Self>) {
        let recorder = self.clone();
        let closed = tokio::task::spawn_blocking(move || recorder.log.close());
        let _ = tokio::time::timeout(Duration::from_secs(5), closed).await;
        tokio::join!(
            self.sinks.flush(),
            async {
                if let Some(tracer) = &self.tracer {
                    tracer.close().await;
                }
            },
            async {
                if let Some(outbox) = &self.outbox {
                    outbox.flush().await;
                }
            },
        );
    }

    /// Counts them, and tells the operator of a denial.
    fn announce_findings(&self, report: &Report) {
        for finding in &report.findings {
            let guard = if finding.guard.is_empty() { finding.check.as_str() } else { &finding.guard };
            self.metrics.finding(&finding.policy, guard, &finding.rule, finding.verdict.as_str(), finding.enforced);
        }
        if let Some((outbox, finding)) = self.outbox.as_ref().zip(refusal(report)) {
            outbox.denial(outrider_control::Denial {
                decision: report.id.to_string(),
                policy: finding.policy.clone(),
                rule: finding.rule.clone(),
                destination: report.destination.host.clone(),
                tool: finding.tool.clone().unwrap_or_default(),
                repeats: 0,
            });
        }
    }
}

/// A part of the traffic may have been refused while the rest went on.
fn refusal(report: &Report) -> Option<&Finding> {
    report.decisive().filter(|finding| finding.enforced && finding.verdict == Verdict::Block)
}

/// Opens `audit.jsonl`, or `audit-2.jsonl` and so on while other processes hold those.
fn open_free_log(folder: &Path, config: impl Fn(std::path::PathBuf) -> audit::Config) -> Result<Log, OpenError> {
    let mut opened = Log::open(config(folder.join("audit.jsonl")));
    for number in 2..=MAX_LOGS {
        if !matches!(opened, Err(OpenError::InUse(_))) {
            break;
        }
        let file = folder.join(format!("audit-{number}.jsonl"));
        opened = Log::open(config(file.clone()));
        if opened.is_ok() {
            tracing::info!(file = %file.display(), "another process has audit.jsonl, so this one has its own log");
        }
    }
    opened
}

fn kind_of(report: &Report) -> Kind {
    match report.protocol {
        Protocol::Dns => Kind::Dns,
        _ if report.destination.port == 0 => Kind::Stdio,
        _ if report.method.is_some() => Kind::Http,
        Protocol::Tcp => Kind::Connection,
        Protocol::Http => Kind::Http,
        _ => Kind::WebSocket,
    }
}

/// An allowed lookup, or a message that calls nothing and shows nothing: the connection or the call has the record.
fn is_routine(report: &Report, kind: Kind) -> bool {
    let quiet = report.verdict == Verdict::Allow && report.tools.is_empty() && report.unscanned.is_empty();
    let is_plain_message = matches!(kind, Kind::WebSocket | Kind::Stdio) && report.mcp_method.is_none();
    quiet && (kind == Kind::Dns || is_plain_message)
}

//! Everything around the engine that is not the wire: where policy, secrets and modules come from, who approves,
//! and where decisions go. The proxy and the stdio wrapper each hold one [`Runtime`].

mod args;
mod builder;
mod error;
mod files;
mod host;
mod ledger;
mod loader;
mod lockdown;
pub mod offline;
mod operator;
mod pins;
mod publisher;
mod recorder;
mod remote;
mod secrets;
mod sinks;
mod stamp;
mod start;
mod state;
mod writers;

use std::path::Path;
use std::sync::Arc;

use http::StatusCode;
use outrider_inspect::{Check, DecisionId, Denial, Engine, Exchange, Report};
use outrider_policy::FailureMode;
use outrider_wasm::Compiler;
use tokio::sync::watch;

pub use args::{Args, AuditArgs, PodArgs, Role, default_state_dir, parse_size};
pub use error::{LoadError, StartError};
pub use host::unless_awaiting_approval;
pub use operator::SecretSettings;
pub use pins::{Change, FilePin, PinFile, PinFileError};
pub use recorder::{Progress, Timing};
pub use sinks::{SyslogAddress, WebhookUrl};

/// The rule and the reason of a denial while records cannot be written.
pub const AUDIT_RULE: &str = "audit-unavailable";
pub const AUDIT_REASON: &str = "audit records cannot be written, so nothing may pass; Outrider's log has the cause";

/// Cheap to clone.
#[derive(Clone)]
pub struct Runtime(Arc<start::Parts>);

impl Runtime {
    /// Returns once a policy is in force with all of its guards. A sidecar waits for the operator as long as it takes.
    pub async fn start(args: Args, role: Role) -> Result<Self, StartError> {
        Self::start_with(args, role, Compiler::Child).await
    }

    /// As [`start`](Self::start), for a program that is not `outrider` and so cannot be run as the WASM compiler.
    pub async fn start_with(args: Args, role: Role, compiler: Compiler) -> Result<Self, StartError> {
        Ok(Self(Arc::new(start::start(args, role, compiler).await?)))
    }

    /// The engine in force. It guards each value that the Secrets' files held before this call.
    pub fn engine(&self) -> Arc<Engine> {
        self.0.publisher.catch_up_with_secrets();
        self.0.current.engine.load_full()
    }

    /// Changes each time that another engine has come into force.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.0.current.changes.subscribe()
    }

    pub fn state_dir(&self) -> &Path {
        &self.0.state_dir
    }

    /// False while records cannot be written, unless the policy lets traffic pass regardless.
    pub fn may_pass(&self) -> bool {
        self.0.recorder.healthy() || self.engine().plan().audit_failure_mode == FailureMode::Open
    }

    /// Refuses the exchange unless traffic [may pass](Self::may_pass).
    pub fn audit_gate(&self, exchange: &Exchange) -> Result<(), Denial> {
        if self.may_pass() {
            return Ok(());
        }
        Err(exchange.refuse(StatusCode::SERVICE_UNAVAILABLE, Check::Limit, AUDIT_RULE, AUDIT_REASON))
    }

    /// Audits, counts and traces one decision. Never waits.
    pub fn record(&self, report: &Report, timing: &Timing) {
        self.record_last(report, &mut Progress::default(), timing);
    }

    /// Audits what is new in an exchange that goes on.
    pub fn record_open(&self, report: &Report, progress: &mut Progress) {
        self.0.recorder.record_open(report, progress);
    }

    /// As [`record`](Self::record), at the end of an exchange that may have had [open](Self::record_open) records.
    pub fn record_last(&self, report: &Report, progress: &mut Progress, timing: &Timing) {
        ledger::save(&self.0.builder.memory, &self.0.state_dir);
        self.0.recorder.record(report, progress, timing, self.0.builder.services.take_wait(report.id));
    }

    /// Waits until a kill could lose no record so far. Then says whether traffic [may pass](Self::may_pass).
    pub async fn flush_records(&self) -> bool {
        Box::pin(self.0.recorder.flush()).await;
        self.may_pass()
    }

    /// An id for a decision that the engine had no part in.
    pub fn decision_id(&self) -> DecisionId {
        self.0.builder.memory.decision_id()
    }

    /// The body of `/metrics`.
    pub fn metrics(&self) -> String {
        self.0.recorder.metrics.approvals_pending.set(self.0.builder.services.pending_approvals() as i64);
        self.0.recorder.render_metrics()
    }

    /// Writes the last records and a checkpoint, and sends what is queued. Call it after the last exchange.
    pub async fn shutdown(&self) {
        self.0.recorder.clone().close().await;
    }
}

//! Holds a call while the operator asks a person.

use std::sync::Arc;
use std::time::Duration;

use outrider_control::{self as control, ApprovalReply, MAX_WAIT_SECONDS, Outcome, route};
use outrider_inspect::{Approval, ApprovalRequest};
use outrider_telemetry::{Backoff, Metrics};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::link::{Link, LinkError};
use crate::PodArgs;

/// Long enough to reach another replica while one restarts.
const OUTAGE: Duration = Duration::from_secs(5);

pub(crate) struct Approvals {
    link: Arc<Link>,
    metrics: Arc<Metrics>,
    timeout: Mutex<Duration>,
    limit: usize,
    /// The keys of the calls that wait.
    waiting: Mutex<Vec<String>>,
}

/// A call's place among those that wait, given up on drop.
struct Place<'a>(&'a Approvals, String);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut waiting = self.0.waiting.lock();
        if let Some(at) = waiting.iter().position(|key| *key == self.1) {
            waiting.swap_remove(at);
        }
    }
}

impl Approvals {
    pub fn new(link: Arc<Link>, metrics: Arc<Metrics>, pod: &PodArgs) -> Self {
        let limit = pod.max_pending_approvals.into();
        Self { link, metrics, timeout: Mutex::default(), limit, waiting: Mutex::default() }
    }

    pub fn set_timeout(&self, timeout: Duration) {
        *self.timeout.lock() = timeout;
    }

    pub fn pending(&self) -> usize {
        self.waiting.lock().len()
    }

    fn take_place(&self, key: &str) -> Option<Place<'_>> {
        let mut waiting = self.waiting.lock();
        (waiting.len() < self.limit).then(|| {
            waiting.push(key.to_owned());
            Place(self, key.to_owned())
        })
    }

    /// Dropping the future drops the request, which leaves a later approval unspent for the caller's retry.
    pub async fn ask(&self, request: ApprovalRequest) -> Approval {
        let denied = |reason: String| Approval::Denied { approver: None, reason };
        let Some(_place) = self.take_place(&request.digest) else {
            self.metrics.approval("unavailable");
            return denied(format!(
                "{} calls are already waiting for approval, the limit set by OUTRIDER_MAX_PENDING_APPROVALS",
                self.limit
            ));
        };
        let timeout = *self.timeout.lock();
        let (outcome, approval) = match self.wait(request, timeout).await {
            Err(error) => ("unavailable", denied(format!("nobody could be asked for approval: {error}"))),
            Ok(ApprovalReply { name, outcome, approver, reason }) => {
                let why = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
                match outcome {
                    Outcome::Approved => {
                        ("approved", Approval::Approved { approver: approver.unwrap_or_default(), reason })
                    }
                    Outcome::Denied => {
                        ("denied", Approval::Denied { approver, reason: format!("approval was refused{why}") })
                    }
                    Outcome::Pending => {
                        let seconds = timeout.as_secs();
                        let reason = format!(
                            "nobody approved it within {seconds} s. Request {name} stays open: once it is approved, \
                             the same call with the same arguments will run"
                        );
                        ("timeout", denied(reason))
                    }
                    Outcome::Expired => ("timeout", denied(format!("approval request {name} expired unanswered"))),
                    Outcome::Refused => ("unavailable", denied(format!("nobody could be asked for approval{why}"))),
                }
            }
        };
        self.metrics.approval(outcome);
        approval
    }

    async fn wait(&self, request: ApprovalRequest, timeout: Duration) -> Result<ApprovalReply, LinkError> {
        let mut message = control::ApprovalRequest {
            key: request.digest,
            decision: request.decision.to_string(),
            policy: request.policy,
            rule: request.rule,
            server: request.server,
            tool: request.tool,
            arguments: request.arguments,
            truncated: request.truncated,
            actions: request.actions,
            held_because: request.held_because,
            waiting: Vec::new(),
            wait_seconds: 0,
        };
        let deadline = Instant::now() + timeout;
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));
        let mut failing_since = None;
        loop {
            let sent = Instant::now();
            let left = deadline.saturating_duration_since(sent).as_secs_f64().round() as u32;
            message.waiting = self.waiting.lock().clone();
            message.wait_seconds = left.max(1);
            let timeout = Duration::from_secs(message.wait_seconds.min(MAX_WAIT_SECONDS).into()) + OUTAGE;
            let reply = self.link.ask::<ApprovalReply>(route::APPROVALS, &message, timeout).await;
            let now = Instant::now();
            if reply.is_ok() || now - sent > OUTAGE {
                failing_since = None;
            }
            let again = match &reply {
                Ok(reply) => reply.outcome == Outcome::Pending,
                Err(error) => error.is_transient() && now - *failing_since.get_or_insert(now) < OUTAGE,
            };
            if !again || now + Duration::from_secs(1) > deadline {
                return reply;
            }
            tokio::time::sleep(backoff.pause()).await;
        }
    }
}

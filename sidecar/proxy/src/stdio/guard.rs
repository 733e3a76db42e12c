//! Judges one stdio session's messages, in the wrapper itself or in the sidecar on its behalf.

use std::sync::Arc;

use bytes::Bytes;
use outrider_inspect::{Check, Finding, Judged, MessageKind, Protocol, Report, Session, Verdict};
use outrider_runtime::{AUDIT_REASON, AUDIT_RULE, Runtime, Timing, unless_awaiting_approval};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::AbortHandle;

use super::message::{Delivery, Envelope, Message, REFUSED, Side, cancelled_request};

/// The sender, and its id for the request.
type PendingCall = (Side, Option<Value>);

pub struct Guard {
    scanner: Arc<SessionScanner>,
    /// The reason to give for a message past the limit, and the flag that sets it.
    too_large: (String, &'static str),
    awaiting_approval: Mutex<Vec<(PendingCall, AbortHandle)>>,
    /// Takes the outcome of each call that awaited approval.
    later: mpsc::Sender<Delivery>,
}

struct SessionScanner {
    runtime: Runtime,
    session: Session,
}

impl Guard {
    pub fn new(
        runtime: Runtime,
        session: Session,
        (flag, limit): (&'static str, usize),
        later: mpsc::Sender<Delivery>,
    ) -> Self {
        let too_large = (crate::settings::past_limit("the message", flag, limit), flag);
        Self {
            scanner: Arc::new(SessionScanner { runtime, session }),
            too_large,
            awaiting_approval: Mutex::default(),
            later,
        }
    }

    /// What to send now. A call that waits for a person gives nothing now, so later messages overtake it.
    pub async fn judge(&self, from: Side, message: Message) -> Vec<Delivery> {
        let message = match message {
            Message::Outline(outline) => {
                let (reason, flag) = &self.too_large;
                return self.scanner.refuse(from, &outline, flag, reason);
            }
            Message::Whole(message) => message,
        };
        self.honour_cancellation(from, &message);
        let mut judgement = Box::pin(self.scanner.clone().judge(from, message.clone()));
        if let Some(deliveries) = unless_awaiting_approval(judgement.as_mut()).await {
            return deliveries;
        }
        let call = (from, Envelope::of(&message).id);
        let mut abandoned = Abandoned { scanner: self.scanner.clone(), call: Some((from, message)) };
        let later = self.later.clone();
        let task = tokio::spawn(async move {
            let deliveries = judgement.await;
            abandoned.answered();
            for delivery in deliveries {
                let _ = later.send(delivery).await;
            }
        });
        self.awaiting_approval.lock().push((call, task.abort_handle()));
        Vec::new()
    }

    /// The client has gone, so an approval that comes now must run nothing.
    pub fn abandon(&self) {
        self.awaiting_approval.lock().drain(..).for_each(|(_, task)| task.abort());
    }

    fn honour_cancellation(&self, from: Side, message: &[u8]) {
        let mut awaiting_approval = self.awaiting_approval.lock();
        awaiting_approval.retain(|(_, task)| !task.is_finished());
        if !awaiting_approval.is_empty()
            && let Some(id) = cancelled_request(message)
        {
            let cancelled = (from, Some(id));
            awaiting_approval.iter().filter(|(call, _)| *call == cancelled).for_each(|(_, task)| task.abort());
        }
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.abandon();
    }
}

impl SessionScanner {
    async fn judge(self: Arc<Self>, from: Side, message: Bytes) -> Vec<Delivery> {
        if !self.runtime.may_pass() {
            return self.refuse(from, &message, AUDIT_RULE, AUDIT_REASON);
        }
        let (mut timing, engine) = (Timing::start(), self.runtime.engine());
        let Judged { forward, reply, report, .. } = match from {
            Side::Client => engine.outbound_message(&self.session, message.clone(), MessageKind::Text).await,
            Side::Server => engine.inbound_message(&self.session, message.clone(), MessageKind::Text).await,
        };
        timing.inspecting = Some(timing.started.elapsed());
        self.runtime.record(&report, &timing);
        if report.is_notable() && !self.runtime.flush_records().await {
            return self.refuse(from, &message, AUDIT_RULE, AUDIT_REASON);
        }
        // An approval can come long after the policy that asked for it has given way to a lockdown.
        if report.approver.is_some() && self.runtime.engine().plan().lockdown.is_some() {
            return self.refuse(from, &message, "lockdown", "the pod went into Lockdown while the call waited");
        }
        forward.into_iter().map(|line| (from.other(), line)).chain(reply.map(|line| (from, line))).collect()
    }

    /// Records a denial that the engine had no part in, and words it for whoever waits.
    fn refuse(&self, from: Side, message: &[u8], rule: &str, reason: &str) -> Vec<Delivery> {
        let report = Report {
            id: self.runtime.decision_id(),
            verdict: Verdict::Block,
            destination: self.session.destination().clone(),
            protocol: Protocol::Mcp,
            policy_digest: self.runtime.engine().plan().digest.clone(),
            findings: vec![Finding::new(Check::Limit, rule, reason)],
            ..Report::default()
        };
        self.runtime.record(&report, &Timing::start());
        let text = format!("Blocked by Outrider: {reason} (decision {})", report.id);
        Envelope::of(message).error(from, REFUSED, &text).into_iter().collect()
    }
}

/// Records a call that is dropped while it awaits approval, since the call's own report is dropped too.
struct Abandoned {
    scanner: Arc<SessionScanner>,
    call: Option<(Side, Bytes)>,
}

impl Abandoned {
    fn answered(&mut self) {
        self.call = None;
    }
}

impl Drop for Abandoned {
    fn drop(&mut self) {
        if let Some((from, message)) = &self.call {
            self.scanner.refuse(*from, message, "abandoned", "the caller gave up while its call waited for approval");
        }
    }
}

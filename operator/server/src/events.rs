//! Kubernetes Events, from a bounded queue so that neither a noisy pod nor a slow API server holds anything up.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use outrider_control::display::one_line;
use tokio::sync::{Mutex, mpsc};

use crate::Operator;
use crate::settings::OPERATOR;
use crate::text::clip;

const QUEUE: usize = 256;
/// Each replica writes at most twenty a second.
const PAUSE: Duration = Duration::from_millis(50);
/// `Recorder` names an Event after its object and adds 17 characters, and a name has at most 253.
const MAX_OBJECT_NAME: usize = 253 - 17;

pub struct Events {
    sender: mpsc::Sender<(ObjectReference, Event)>,
    receiver: Mutex<mpsc::Receiver<(ObjectReference, Event)>>,
}

impl Default for Events {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(QUEUE);
        Self { sender, receiver: Mutex::new(receiver) }
    }
}

impl Events {
    /// Runs for ever.
    pub async fn send(&self, operator: &Operator) {
        let (mut receiver, reporter) = (self.receiver.lock().await, Reporter::from(OPERATOR));
        while let Some((about, event)) = receiver.recv().await {
            // A recorder folds Events with the same object and reason into the first, and drops their messages. Each
            // denial has a message of its own, so each Event gets a new recorder.
            let recorder = Recorder::new(operator.client.clone(), reporter.clone());
            let _ = operator.metrics.wrote("Event", recorder.publish(&event, &about).await);
            tokio::time::sleep(PAUSE).await;
        }
    }
}

impl Operator {
    pub fn event(&self, mut about: ObjectReference, severity: EventType, reason: &str, message: &str) {
        // Warnings about pods get half of the queue, so that there is always room for an approval or an override.
        let is_noisy = about.kind.as_deref() == Some("Pod") && severity == EventType::Warning;
        let over_share = is_noisy && self.events.sender.capacity() < QUEUE / 2;
        about.name = about.name.map(|name| clip(&name, MAX_OBJECT_NAME).trim_end_matches(['.', '-']).to_owned());
        let event = Event {
            type_: severity,
            reason: reason.into(),
            note: Some(one_line(message, 1000)),
            action: "Enforce".into(),
            secondary: None,
        };
        if over_share || self.events.sender.try_send((about, event)).is_err() {
            self.metrics.events_dropped.inc();
        }
    }
}

/// One pod's share of the Events with one reason: ten at once, then one every thirty seconds.
#[derive(Debug, Default)]
pub struct Allowance {
    /// When all that was taken will have been earned back.
    repaid_at: Option<Instant>,
}

impl Allowance {
    const BURST: u32 = 10;
    const EVERY: Duration = Duration::from_secs(30);

    pub fn take(&mut self, now: Instant) -> bool {
        let repaid_at = self.repaid_at.map_or(now, |at| at.max(now)) + Self::EVERY;
        let allowed = repaid_at <= now + Self::EVERY * Self::BURST;
        if allowed {
            self.repaid_at = Some(repaid_at);
        }
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_gets_a_burst_of_events_and_then_a_trickle() {
        let (mut allowance, start) = (Allowance::default(), Instant::now());
        let mut taken_at = |seconds| (0..100).filter(|_| allowance.take(start + Duration::from_secs(seconds))).count();
        assert_eq!([taken_at(0), taken_at(29), taken_at(60), taken_at(86_400)], [10, 0, 2, 10]);
    }
}

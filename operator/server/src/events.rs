//! Kubernetes Events, from a bounded queue so that neither a noisy pod nor a slow API server holds anything up.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Api, ObjectMeta};
use tokio::sync::{Mutex, mpsc};

use crate::Operator;
use crate::settings::OPERATOR;
use crate::text::{one_line, slug};

const QUEUE: usize = 256;
/// Each replica writes at most twenty a second.
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug)]
pub enum Severity {
    Normal,
    Warning,
}

pub struct Events {
    sender: mpsc::Sender<Event>,
    receiver: Mutex<mpsc::Receiver<Event>>,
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
        let mut receiver = self.receiver.lock().await;
        while let Some(event) = receiver.recv().await {
            let namespace = event.involved_object.namespace.as_deref().unwrap_or("default");
            let api = Api::<Event>::namespaced(operator.client.clone(), namespace);
            let _ = operator.metrics.wrote("Event", api.create(&Default::default(), &event).await);
            tokio::time::sleep(PAUSE).await;
        }
    }
}

impl Operator {
    pub fn event(&self, about: ObjectReference, severity: Severity, reason: &str, message: &str) {
        // What pods cause gets half of the queue, so that it cannot crowd out the record of an override.
        let crowded = about.kind.as_deref() == Some("Pod") && self.events.sender.capacity() < QUEUE / 2;
        let name = format!("{}-", slug(about.name.as_deref().unwrap_or_default()));
        let now = Some(Time(Timestamp::now()));
        let event = Event {
            metadata: ObjectMeta { generate_name: Some(name), ..Default::default() },
            involved_object: about,
            type_: Some(format!("{severity:?}")),
            reason: Some(reason.into()),
            message: Some(one_line(message, 1000)),
            source: Some(EventSource { component: Some(OPERATOR.into()), host: None }),
            first_timestamp: now.clone(),
            last_timestamp: now,
            count: Some(1),
            ..Default::default()
        };
        if crowded || self.events.sender.try_send(event).is_err() {
            self.metrics.events_dropped.inc();
        }
    }
}

/// One pod's share of Events: ten at once, then one every thirty seconds.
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

//! Which pods are locked down, and the line that tells each. It needs no policy to be compiled, or even valid.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use outrider_control::display::one_line;
use outrider_control::{Delivery, Lockdown, Report, WatchEvent};
use serde_json::json;

use super::Assignment;
use crate::observe::{GuardedPod, Identity, Lock, Objects};
use crate::pod::Labels;
use crate::text::fingerprint;

/// Starts the digest of a stand-in, so that a report of it says by itself that the pod is locked, and by what.
const STAND_IN: &str = "lockdown:";
const MAX_REASON_BYTES: usize = 300;

/// One object's Lockdown, and how long it lasts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Term {
    pub uid: String,
    pub until: Option<Timestamp>,
    pub cause: Lockdown,
}

impl Term {
    pub fn new(id: &Identity, reason: Option<&str>, until: Option<Timestamp>) -> Self {
        let reason = reason.map(|reason| one_line(reason, MAX_REASON_BYTES));
        Self { uid: id.uid.clone(), until, cause: Lockdown { by: id.full_label(), reason } }
    }
}

/// What a locked pod is told before anything else.
#[derive(Debug, PartialEq, Eq)]
pub struct Order {
    pub term: Term,
    pub line: Bytes,
    /// A pod that has not started gets none: any bundle would start it, even without a guard that it waits for.
    pub has_stand_in: bool,
}

/// By the pod's UID.
pub type Orders = HashMap<String, Arc<Order>>;

pub fn orders(locks: &[Arc<Lock>], namespaces: &Objects<Labels>, pods: &Objects<GuardedPod>, now: Timestamp) -> Orders {
    let mut active: Vec<_> = locks.iter().filter(|lock| lock.until.is_none_or(|end| end > now)).collect();
    // Of several, the one that lasts longest.
    active.sort_by_key(|lock| std::cmp::Reverse(lock.until.unwrap_or(Timestamp::MAX)));
    let (mut encoded, mut orders) = (HashMap::new(), Orders::new());
    for pod in pods.values().filter(|_| !active.is_empty()) {
        let Some(namespace) = namespaces.get(&(String::new(), pod.namespace.clone())) else { continue };
        let selects = |lock: &Lock| lock.id.reaches(&pod.namespace) && lock.selectors.selects(namespace, &pod.labels);
        if let Some(lock) = active.iter().find(|lock| selects(lock)) {
            let order = encoded.entry((&lock.id.uid, pod.started)).or_insert_with(|| Order::new(lock, pod.started));
            orders.insert(pod.id.uid.clone(), order.clone());
        }
    }
    orders
}

impl Order {
    fn new(lock: &Lock, started: bool) -> Arc<Self> {
        let term = Term::new(&lock.id, lock.reason.as_deref(), lock.until);
        let bundle = started.then(|| stand_in(&lock.id, &term)).flatten();
        let event = WatchEvent { lockdown: Some(term.cause.clone()), bundle, ..Default::default() };
        Arc::new(Self { term, line: super::line(&event), has_stand_in: started })
    }
}

/// A bundle that locks a sidecar of any release. It is spelt out here, since our own types grow fields that the first
/// release refuses.
fn stand_in(id: &Identity, term: &Term) -> Option<Delivery> {
    let object = |spec| json!({"scope": id.scope(), "namespace": id.namespace, "name": id.name, "spec": spec});
    // The override gives denials their name. The policy keeps its expiry from opening a pod that has no other rules.
    let ending = |end| object(json!({"mode": "Lockdown", "expiresAt": end, "reason": term.cause.reason}));
    let bundle = json!({
        "format": 1,
        "digest": format!("sha256:{}", fingerprint(&[STAND_IN, &term.cause.by])),
        "features": [],
        "cluster": null,
        "policies": [object(json!({"mode": "Lockdown"}))],
        "overrides": Vec::from_iter(term.until.map(ending)),
    });
    let bundle = serde_json::value::to_raw_value(&bundle).ok()?;
    Some(Delivery { digest: format!("{STAND_IN}{}", term.cause.by), bundle })
}

impl Assignment {
    /// Whether a pod under `order` stays locked with this. One that was compiled before the order came does not.
    pub fn upholds(&self, order: &Order) -> bool {
        let is_same = |term: &Term| (&term.uid, term.until) == (&order.term.uid, order.term.until);
        self.digest.is_none() || self.too_large || self.lockdowns.iter().any(is_same)
    }

    /// What has locked a sidecar, by its report. For one that doesn't say, the bundle that it runs does.
    pub fn locked_by(&self, report: &Report) -> Option<String> {
        report.locked.clone().or_else(|| {
            let running = report.digest.as_deref()?;
            match running.strip_prefix(STAND_IN) {
                Some(by) => Some(by.to_owned()),
                None if self.digest.as_deref() != Some(running) => None,
                None if self.too_large => Some("the size of its policies".to_owned()),
                None => self.lockdowns.first().map(|term| term.cause.to_string()),
            }
        })
    }
}

//! What the operator serves to sidecars. A request's token says which pod it is for; nothing in its body can.

mod approvals;
mod authenticate;
mod chat;
mod checkpoints;
mod countdown;
mod pins;
mod watch;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use axum::extract::{DefaultBodyLimit, Path, Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use bytes::Bytes;
use http::StatusCode;
use kube::runtime::events::EventType;
use outrider_archive::Owner;
use outrider_control::display::one_line;
use outrider_control::{Denials, MAX_BATCH, MAX_DEFINITION_BYTES, Report, route};
use parking_lot::{Mutex, RwLock};

use self::authenticate::{Caller, FAREWELL, Recorder, Reporter, Tokens};
pub use self::chat::Chat;
#[cfg(test)]
pub use self::watch::Sent;
use crate::Operator;
use crate::desired::lockdown::{Order, Orders};
use crate::desired::{Desired, Placement};
use crate::events::Allowance;
use crate::observe::GuardedPod;

/// This replica's state for each guarded pod, by UID, whether or not its sidecar is connected here.
#[derive(Default)]
pub struct Sidecars {
    pods: RwLock<HashMap<String, Arc<Sidecar>>>,
    /// Also for pods that have no placement yet. Taken only while `pods` is held.
    orders: Mutex<Orders>,
    tokens: Tokens,
    /// With when each went. The sidecar of a pod that was deleted by force still has records to hand over.
    departed: Mutex<HashMap<String, (Arc<GuardedPod>, Instant)>>,
}

struct Sidecar {
    /// Closes when the pod is gone.
    feed: Mutex<Option<tokio::sync::watch::Sender<Placement>>>,
    placement: tokio::sync::watch::Receiver<Placement>,
    /// Known from its first request on, by its token.
    service_account: OnceLock<Arc<str>>,
    order: tokio::sync::watch::Sender<Option<Arc<Order>>>,
    report: tokio::sync::watch::Sender<Option<Report>>,
    /// By reason, so that denials don't use up the Events of approvals.
    events: Mutex<HashMap<&'static str, Allowance>>,
    /// Held while an object is created for the pod, so that its limits hold.
    creating: tokio::sync::Mutex<()>,
}

impl Sidecar {
    fn new(placement: Placement, order: Option<Arc<Order>>) -> Self {
        let (feed, placement) = tokio::sync::watch::channel(placement);
        Self {
            feed: Mutex::new(Some(feed)),
            placement,
            service_account: OnceLock::new(),
            order: tokio::sync::watch::Sender::new(order),
            report: tokio::sync::watch::Sender::default(),
            events: Mutex::default(),
            creating: tokio::sync::Mutex::default(),
        }
    }

    fn pod(&self) -> Arc<GuardedPod> {
        self.placement.borrow().pod.clone()
    }

    fn event(&self, operator: &Operator, severity: EventType, reason: &'static str, message: &str) {
        match self.events.lock().entry(reason).or_default().take(Instant::now()) {
            true => operator.event(self.pod().reference(), severity, reason, message),
            false => drop(operator.metrics.events_dropped.inc()),
        }
    }
}

impl Sidecars {
    /// Wakes only the watches whose lines have changed, and says how many those are.
    pub fn update(&self, desired: &Desired) -> usize {
        let (mut pods, mut departed) = (self.pods.write(), self.departed.lock());
        departed.retain(|_, (_, since)| since.elapsed() < FAREWELL);
        pods.retain(|uid, sidecar| {
            let stays = desired.pods.contains_key(uid);
            if !stays {
                sidecar.feed.lock().take();
                departed.insert(uid.clone(), (sidecar.pod(), Instant::now()));
            }
            stays
        });
        let mut updated = 0;
        for (uid, new) in &desired.pods {
            let Some(sidecar) = pods.get(uid) else {
                pods.insert(uid.clone(), Arc::new(Sidecar::new(new.clone(), self.orders.lock().get(uid).cloned())));
                continue;
            };
            let replace = |old: &mut Placement| {
                let changed = !watch::same(&old.assignment.line, &new.assignment.line)
                    || !watch::same(&old.pins_line, &new.pins_line);
                old.clone_from(new);
                changed
            };
            updated += usize::from(sidecar.feed.lock().as_ref().is_some_and(|feed| feed.send_if_modified(replace)));
        }
        updated
    }

    /// Wakes only the watches whose Lockdown has begun, changed or ended.
    pub fn order(&self, orders: Orders) {
        let pods = self.pods.read();
        for (uid, sidecar) in pods.iter() {
            let new = orders.get(uid).cloned();
            sidecar.order.send_if_modified(|order| std::mem::replace(order, new) != *order);
        }
        *self.orders.lock() = orders;
    }

    pub fn reports(&self) -> HashMap<String, Report> {
        let pods = self.pods.read();
        pods.iter().filter_map(|(uid, sidecar)| Some((uid.clone(), sidecar.report.borrow().clone()?))).collect()
    }
}

/// A status and a sentence.
#[derive(Debug)]
struct Failure(StatusCode, String);

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, self.1).into_response()
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        let cause = match error {
            kube::Error::Api(status) => status.message,
            other => other.to_string(),
        };
        Self(StatusCode::SERVICE_UNAVAILABLE, format!("the Kubernetes API failed: {cause}"))
    }
}

fn require(holds: bool, otherwise: &str) -> Result<(), Failure> {
    if holds { Ok(()) } else { Err(Failure(StatusCode::BAD_REQUEST, otherwise.to_owned())) }
}

pub fn routes(operator: Arc<Operator>) -> Router {
    Router::new()
        .route(route::WATCH, get(watch::watch))
        .route(route::UPSTREAM_CA, get(upstream_ca))
        .route(route::REPORT, post(report))
        .route(route::APPROVALS, post(approvals::ask))
        .route(route::PINS, post(pins::record))
        .route(route::CHECKPOINTS, post(checkpoints::store))
        .route(route::RECORDS, post(records))
        .route(route::DENIALS, post(denials))
        .route(&route::module("{digest}"), get(module))
        .layer(DefaultBodyLimit::max(2 * MAX_BATCH * MAX_DEFINITION_BYTES))
        .with_state(operator)
}

async fn report(
    State(operator): State<Arc<Operator>>,
    Reporter { sidecar, only_if_locked }: Reporter,
    Json(mut new): Json<Report>,
) -> Result<StatusCode, Failure> {
    require(new.locked.is_some() || !only_if_locked, "this token can only report that its pod is locked")?;
    // A namespace's reports share one object, so each is kept small.
    new.warnings.truncate(4);
    let refusal = new.refused.iter_mut().flat_map(|refusal| [&mut refusal.reason, &mut refusal.digest]);
    let notes = new.warnings.iter_mut().chain(refusal).chain(&mut new.locked);
    for text in notes.chain(&mut new.digest).chain([&mut new.version]) {
        *text = one_line(text, 300);
    }
    let known = sidecar.report.borrow().clone();
    if known.as_ref() != Some(&new) {
        let was_refused = known.as_ref().and_then(|old| old.refused.as_ref());
        if let Some(refusal) = new.refused.as_ref().filter(|refusal| was_refused != Some(refusal)) {
            sidecar.event(&operator, EventType::Warning, "PolicyRefused", &refusal.reason);
        }
        sidecar.report.send_replace(Some(new));
        operator.stores.publish.notify_one();
    }
    Ok(StatusCode::NO_CONTENT)
}

async fn records(State(operator): State<Arc<Operator>>, Recorder(pod): Recorder, request: Request) -> Response {
    let GuardedPod { namespace, id, labels, .. } = &*pod;
    let owner =
        Owner { namespace: namespace.clone(), pod: id.name.clone(), uid: id.uid.clone(), labels: labels.clone() };
    operator.archive.forward(&owner, request).await.into_response()
}

async fn denials(
    State(operator): State<Arc<Operator>>,
    Caller(sidecar): Caller,
    Json(batch): Json<Denials>,
) -> StatusCode {
    for denial in batch.denials.iter().take(MAX_BATCH) {
        let short = |text| one_line(text, 200);
        let what = match denial.tool.as_str() {
            "" => short(&denial.destination),
            tool => format!("tool {} on {}", short(tool), short(&denial.destination)),
        };
        let more = if denial.repeats > 0 { format!(", and {} more like it", denial.repeats) } else { String::new() };
        let (rule, policy, decision) = (short(&denial.rule), short(&denial.policy), short(&denial.decision));
        let message = format!("Denied {what} by rule {rule} of {policy} (decision {decision}){more}");
        sidecar.event(&operator, EventType::Warning, "Denied", &message);
    }
    StatusCode::NO_CONTENT
}

async fn upstream_ca(State(operator): State<Arc<Operator>>, _: Caller) -> Bytes {
    operator.args.upstream_ca.clone().unwrap_or_default()
}

async fn module(
    State(operator): State<Arc<Operator>>,
    Caller(sidecar): Caller,
    Path(digest): Path<String>,
) -> Result<Bytes, Failure> {
    match operator.desired.borrow().module(&sidecar.pod().id.uid, &digest) {
        Some(Some(module)) => Ok(Bytes::from_owner(module.bytes().clone())),
        Some(None) => Err(Failure(StatusCode::SERVICE_UNAVAILABLE, "the operator has not fetched it yet".into())),
        None => Err(Failure(StatusCode::NOT_FOUND, "this pod's bundle names no such module".into())),
    }
}

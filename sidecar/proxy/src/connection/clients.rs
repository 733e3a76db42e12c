//! The register of open connections, through which a new policy or a drain reaches each of them. Connections poll
//! one flag and no channel, so being reachable costs a request nothing.

use std::collections::HashMap;
use std::fmt;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};
use std::time::Duration;

use outrider_inspect::{DecisionId, Destination, Engine, Passage, Report};
use outrider_runtime::{Runtime, Timing};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::proxy::Proxy;
use crate::upstream::Peer;

/// Longer than clients keep an idle connection, so that closing one never races with its next request.
const UNUSED: Duration = Duration::from_secs(10 * 60);
/// How long tasks that were cut get to write their records.
pub const LAST_RECORDS: Duration = Duration::from_millis(500);

/// A destination that a connection was allowed to reach.
#[derive(Clone)]
pub struct Grant {
    pub destination: Destination,
    pub passage: Passage,
    /// The address last dialled for it.
    pub peer: Option<Peer>,
}

/// Why a connection was ended under the exchanges that it carried.
pub enum Cut {
    Denied { decision: DecisionId, rule: String },
    Shutdown,
}

impl fmt::Display for Cut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Denied { decision, rule } => write!(f, "the connection was cut by rule {rule} (decision {decision})"),
            Self::Shutdown => f.write_str("the connection was cut because Outrider stopped"),
        }
    }
}

/// Set when a connection is cut. Its exchanges share it, since those of HTTP/2 outlive the connection.
pub type Ending = Arc<OnceLock<Cut>>;

/// One connection from the agent.
pub struct Client {
    pub proxy: &'static Proxy,
    pub grants: Mutex<Vec<Grant>>,
    pub ending: Ending,
    used: AtomicBool,
    cut: AtomicBool,
    draining: AtomicBool,
    task: OnceLock<Waker>,
}

impl Client {
    pub fn grant(&self, destination: &Destination, passage: Passage) {
        let mut grants = self.grants.lock();
        grants.retain(|grant| grant.destination != *destination);
        grants.push(Grant { destination: destination.clone(), passage, peer: None });
        drop(grants);
        // The policy may have changed while this destination was being judged.
        self.judge_again(&self.proxy.runtime.engine());
    }

    pub fn dialled(&self, destination: &Destination, peer: Peer) {
        if let Some(grant) = self.grants.lock().iter_mut().find(|grant| grant.destination == *destination) {
            grant.peer = Some(peer);
        }
    }

    pub fn note_use(&self) {
        self.used.store(true, Relaxed);
    }

    /// The connection's task is woken when this turns true.
    pub fn is_draining(&self) -> bool {
        self.draining.load(SeqCst)
    }

    /// For use in the connection's own task.
    pub async fn drained(&self) {
        std::future::poll_fn(|_| if self.is_draining() { Poll::Ready(()) } else { Poll::Pending }).await;
    }

    fn judge_again(&self, engine: &Arc<Engine>) {
        let objection = self.grants.lock().iter().find_map(|grant| objection(engine, grant));
        let Some(report) = objection else { return };
        let rule = report.decisive().map(|finding| finding.rule.clone()).unwrap_or_default();
        if self.ending.set(Cut::Denied { decision: report.id, rule }).is_ok() {
            self.signal(&self.cut);
            let timing = Timing { cut: Some("an open connection was cut".into()), ..Timing::start() };
            self.proxy.runtime.record(&report, &timing);
        }
    }

    fn signal(&self, flag: &AtomicBool) {
        flag.store(true, SeqCst);
        self.task.get().inspect(|task| task.wake_by_ref());
    }
}

fn objection(engine: &Arc<Engine>, grant: &Grant) -> Option<Report> {
    if let Err(report) = engine.may_stay(&grant.destination, grant.passage) {
        return Some(*report);
    }
    let peer = grant.peer.as_ref()?;
    let exchange = engine.exchange(grant.destination.clone());
    peer.judge(&exchange).is_err().then(|| exchange.finish())
}

#[derive(Default)]
pub struct Clients {
    /// By the address of the `Client`.
    open: Mutex<HashMap<usize, Arc<Client>>>,
    emptied: Notify,
}

/// A place in the register, given up on drop.
pub struct Registered(pub Arc<Client>);

impl Registered {
    /// `None` at the limit on connections.
    pub fn new(proxy: &'static Proxy) -> Option<Self> {
        let mut open = proxy.clients.open.lock();
        (open.len() < proxy.limits.max_connections).then(|| {
            let client = Arc::new(Client {
                proxy,
                grants: Mutex::default(),
                ending: Ending::default(),
                used: true.into(),
                cut: false.into(),
                draining: false.into(),
                task: OnceLock::new(),
            });
            open.insert(Arc::as_ptr(&client).addr(), client.clone());
            Self(client)
        })
    }

    /// Runs the connection until it ends or is cut.
    pub async fn run(self, connection: impl Future<Output = ()>) {
        let mut connection = pin!(connection);
        std::future::poll_fn(|cx| {
            self.0.task.get_or_init(|| cx.waker().clone());
            if self.0.cut.load(SeqCst) { Poll::Ready(()) } else { connection.as_mut().poll(cx) }
        })
        .await;
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        let clients = &self.0.proxy.clients;
        let mut open = clients.open.lock();
        open.remove(&Arc::as_ptr(&self.0).addr());
        if open.is_empty() {
            clients.emptied.notify_waiters();
        }
    }
}

impl Clients {
    fn all(&self) -> Vec<Arc<Client>> {
        self.open.lock().values().cloned().collect()
    }

    /// Cuts each connection that a new policy would not have allowed.
    pub fn follow_policy(&'static self, runtime: &'static Runtime) -> impl Future<Output = ()> {
        let mut changes = runtime.changes();
        async move {
            while changes.changed().await.is_ok() {
                let engine = runtime.engine();
                self.all().iter().for_each(|client| client.judge_again(&engine));
            }
        }
    }

    /// A server would close a connection that its client has forgotten, and so must we. A request in flight goes on.
    pub async fn close_unused(&self) {
        loop {
            tokio::time::sleep(UNUSED).await;
            for client in self.all().iter().filter(|client| !client.used.swap(false, Relaxed)) {
                client.signal(&client.draining);
            }
        }
    }

    /// Closes idle connections now, and the others when their request is done or `timeout` has run out.
    pub async fn drain(&self, timeout: Duration) {
        for client in self.all() {
            client.signal(&client.draining);
        }
        self.wait_until_empty(timeout).await;
        for client in self.all() {
            client.ending.get_or_init(|| Cut::Shutdown);
            client.signal(&client.cut);
        }
        self.wait_until_empty(LAST_RECORDS).await;
    }

    async fn wait_until_empty(&self, timeout: Duration) {
        let emptied = self.emptied.notified();
        if !self.open.lock().is_empty() {
            let _ = tokio::time::timeout(timeout, emptied).await;
        }
    }
}

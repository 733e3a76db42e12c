//! What the operator's tasks share, how they start and stop, and the loops that keep the desired state current.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube_lease_manager::LeaseManagerBuilder;
use opentelemetry::KeyValue;
use opentelemetry::trace::{Span, SpanBuilder, SpanKind};
use outrider_policy::Cluster;
use outrider_telemetry::{Tracer, parent_context};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::certificates::{self, Authority, CertificateError, Serving};
use crate::desired::{Desired, Observed, lockdown, reconcile};
use crate::events::Events;
use crate::metrics::Metrics;
use crate::observe::modules::Modules;
use crate::observe::{self, Stores};
use crate::settings::{Args, METRICS_PORT, OPERATOR, SIDECAR_PORT, WEBHOOK_PORT};
use crate::sidecars::{self, Chat, Sidecars};
use crate::{admission, archive, metrics, publish, serve};

/// How long a stopping replica goes on serving, while the Service's endpoints learn that it is gone.
const LAME_DUCK: Duration = Duration::from_secs(5);
const LEASE_POLL: Duration = Duration::from_secs(10);
/// The least time between two runs of the reconciler, which batches a burst of changes.
const RECONCILE_PAUSE: Duration = Duration::from_millis(25);

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("cannot reach the Kubernetes API: {0}")]
    Kube(#[from] kube::Error),
    #[error(transparent)]
    Certificate(#[from] CertificateError),
    #[error("cannot take part in the leader election: {0}")]
    Lease(#[from] kube_lease_manager::LeaseManagerError),
    #[error("cannot listen: {0}")]
    Listen(#[from] std::io::Error),
    #[error("{0}")]
    Setting(String),
    #[error("a task that must run for ever has ended")]
    TaskEnded,
}

pub struct Operator {
    pub args: Args,
    pub client: kube::Client,
    pub authority: Authority,
    pub stores: Stores,
    pub cluster: watch::Sender<Option<Cluster>>,
    pub modules: Mutex<Modules>,
    pub desired: watch::Sender<Arc<Desired>>,
    pub sidecars: Sidecars,
    pub events: Events,
    pub chat: Option<Chat>,
    pub archive: archive::Link,
    pub metrics: Metrics,
    pub tracer: Option<Tracer>,
    pub leader: AtomicBool,
    pub ready: AtomicBool,
    /// Set for the last seconds before `stopping`.
    leaving: CancellationToken,
    pub stopping: CancellationToken,
}

/// Serves until `stop` completes.
pub async fn run(args: Args, stop: impl Future<Output = ()>) -> Result<(), RunError> {
    let client = observe::contact::client().await?;
    let resource = [("k8s.pod.name", args.name.as_str()), ("k8s.namespace.name", args.namespace.as_str())];
    let chat = |url| Chat::new(url, args.upstream_ca.as_deref().unwrap_or_default());
    let authority = Authority::load(&client, &args.namespace).await?;
    let operator = Arc::new(Operator {
        archive: archive::Link::new(&args, &authority).map_err(|error| RunError::Setting(error.to_string()))?,
        authority,
        tracer: Tracer::from_variables(|name| std::env::var(name).ok(), OPERATOR, &resource),
        chat: args.approval_webhook.as_deref().map(chat).transpose().map_err(RunError::Setting)?,
        args,
        client,
        stores: Stores::default(),
        cluster: watch::Sender::default(),
        modules: Mutex::default(),
        desired: watch::Sender::default(),
        sidecars: Sidecars::default(),
        events: Events::default(),
        metrics: Metrics::default(),
        leader: AtomicBool::new(false),
        ready: AtomicBool::new(false),
        leaving: CancellationToken::new(),
        stopping: CancellationToken::new(),
    });
    let (mut tasks, connections) = (JoinSet::new(), TaskTracker::new());
    let mut stop = std::pin::pin!(stop);
    let lease = tokio::select! {
        lease = start(&operator, &mut tasks, &connections) => lease?,
        () = &mut stop => return Ok(()),
    };
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "serving");
    tokio::select! {
        _ = tasks.join_next() => return Err(RunError::TaskEnded),
        () = stop => {}
    }
    operator.leaving.cancel();
    tokio::time::sleep(LAME_DUCK).await;
    operator.stopping.cancel();
    connections.close();
    // With its last receiver gone, the lease is released, and another replica leads at once.
    tasks.shutdown().await;
    let _ = tokio::time::timeout(Duration::from_secs(10), async { tokio::join!(connections.wait(), lease) }).await;
    if let Some(tracer) = &operator.tracer {
        tracer.close().await;
    }
    Ok(())
}

/// Starts every task. The future that it returns completes once the lease is released.
async fn start(
    operator: &Arc<Operator>,
    tasks: &mut JoinSet<()>,
    connections: &TaskTracker,
) -> Result<impl Future + use<>, RunError> {
    macro_rules! spawn {
        ($name:ident => $task:expr) => {{
            let $name = operator.clone();
            tasks.spawn(async move { $task.await });
        }};
    }
    let (stopping, (_, never)) = (operator.stopping.clone(), watch::channel(false));
    let server = serve::Server { stopping, connections: connections.clone(), shedding: never };
    tasks.spawn(server.listen(METRICS_PORT, None, metrics::routes(operator.clone())).await?);
    spawn!(o => o.stores.follow(o.client.clone()));
    spawn!(o => o.stores.follow_policies(o.client.clone()));
    spawn!(o => observe::cluster::follow(&o));
    spawn!(o => observe::modules::follow(o));
    spawn!(o => o.events.send(&o));
    spawn!(o => o.archive.watch(&o));
    operator.stores.synced().await;
    let _ = operator.cluster.subscribe().wait_for(Option::is_some).await;
    spawn!(o => keep_lockdowns(&o));
    let mut desired = operator.desired.subscribe();
    spawn!(o => keep_desired(o));
    let _ = desired.changed().await;

    let tls = operator.authority.acceptor(&Serving::of(&operator.args))?;
    let webhooks = serve::closing_when(operator.leaving.clone(), admission::routes(operator.clone()));
    tasks.spawn(server.listen(WEBHOOK_PORT, Some(tls.clone()), webhooks).await?);
    // A replica that can't hear of a Lockdown must not keep sidecars from one that can.
    let (cut_off, shedding) = watch::channel(false);
    spawn!(o => observe::contact::probe(&o.client, cut_off));
    let server = serve::Server { shedding, ..server };
    tasks.spawn(server.listen(SIDECAR_PORT, Some(tls), sidecars::routes(operator.clone())).await?);
    spawn!(o => certificates::maintain(&o));
    spawn!(o => publish::run(&o));

    spawn!(o => keep_lease(&o));
    let election = LeaseManagerBuilder::new(operator.client.clone(), OPERATOR)
        .with_namespace(&operator.args.namespace)
        .with_identity(&operator.args.name)
        .with_duration(15)
        .with_grace(5);
    let (mut leading, released) = election.build().await?.watch().await;
    spawn!(o => async {
        while leading.changed().await.is_ok() {
            let leader = *leading.borrow_and_update();
            tracing::info!(leader, "the election was decided");
            o.leader.store(leader, Ordering::Relaxed);
            o.stores.publish.notify_one();
        }
    });
    Ok(released)
}

/// Makes the Lease again if it is deleted. The election's library makes it only at the start.
async fn keep_lease(operator: &Operator) {
    let api = kube::Api::<Lease>::namespaced(operator.client.clone(), &operator.args.namespace);
    let metadata = kube::api::ObjectMeta { name: Some(OPERATOR.into()), ..Default::default() };
    let lease = Lease { metadata, spec: Some(Default::default()) };
    loop {
        tokio::time::sleep(LEASE_POLL).await;
        if let Ok(None) = api.get_metadata_opt(OPERATOR).await {
            let _ = operator.metrics.wrote("Lease", api.create(&Default::default(), &lease).await);
        }
    }
}

/// Apart from the reconciler, which can spend seconds compiling any team's policy.
async fn keep_lockdowns(operator: &Operator) {
    let stores = &operator.stores;
    loop {
        let (mut locks, now) = (Vec::new(), Timestamp::now());
        stores.locks.iter().for_each(|store| locks.extend(store.snapshot().values().cloned()));
        operator.sidecars.order(lockdown::orders(&locks, &stores.namespaces.snapshot(), &stores.pods.snapshot(), now));

        tokio::time::sleep(RECONCILE_PAUSE).await;
        let first_end = locks.iter().filter_map(|lock| lock.until).filter(|end| *end > now).min();
        changed_or_due(&stores.relock, first_end).await;
    }
}

async fn changed_or_due(change: &Notify, due: Option<Timestamp>) {
    let left = due.map(|due| Timestamp::now().duration_until(due).try_into().unwrap_or_default());
    let _ = tokio::time::timeout(left.unwrap_or(Duration::MAX), change.notified()).await;
}

async fn keep_desired(operator: Arc<Operator>) {
    let stores = &operator.stores;
    loop {
        let started = SystemTime::now();
        let observed = Observed {
            cluster: operator.cluster.borrow().clone().unwrap_or_default(),
            namespaces: stores.namespaces.snapshot(),
            nodes: stores.nodes.snapshot(),
            nmi_nodes: both(&stores.nmi[0], &stores.nmi[1]).into_iter().map(Arc::unwrap_or_clone).collect(),
            pods: stores.pods.snapshot(),
            policies: both(&stores.policies, &stores.cluster_policies),
            overrides: both(&stores.overrides, &stores.cluster_overrides),
            pins: stores.pins.snapshot(),
            modules: operator.modules.lock().clone(),
        };
        let previous = operator.desired.borrow().clone();
        let compiled = tokio::task::spawn_blocking(move || reconcile(&observed, &previous, Timestamp::now())).await;
        let Ok(desired) = compiled.map(Arc::new) else { return };
        // Published first, so that a sidecar which gets a bundle can fetch its modules.
        operator.desired.send_replace(desired.clone());
        let updated = operator.sidecars.update(&desired);
        stores.publish.notify_one();
        if updated > 0 {
            operator.trace("distribute", SpanKind::Internal, None, started, || {
                [KeyValue::new("outrider.pods.updated", updated as i64)]
            });
        }

        tokio::time::sleep(RECONCILE_PAUSE).await;
        changed_or_due(&stores.reconcile, desired.valid_until).await;
    }
}

fn both<T: PartialEq>(one: &observe::Store<T>, other: &observe::Store<T>) -> Vec<Arc<T>> {
    one.snapshot().values().chain(other.snapshot().values()).cloned().collect()
}

impl Operator {
    /// Records a span from `started` until now, if it is sampled.
    pub fn trace<const N: usize>(
        &self,
        name: &str,
        kind: SpanKind,
        headers: Option<&http::HeaderMap>,
        started: SystemTime,
        attributes: impl FnOnce() -> [KeyValue; N],
    ) {
        let Some(tracer) = &self.tracer else { return };
        let parent = parent_context(headers.and_then(|headers| headers.get("traceparent")?.to_str().ok()));
        let span = SpanBuilder::from_name(name.to_owned()).with_kind(kind).with_start_time(started);
        tracer.start_span(span.with_attributes(attributes()), &parent, false).end();
    }
}

//! The state that all connections share, from start-up to drain.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use outrider_budget::{Bodies, budget};
use outrider_control::pod::env;
use outrider_runtime::{Role, Runtime, StartError};
use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Semaphore;

use crate::connection::{Clients, LAST_RECORDS};
use crate::dns::{Names, Resolver, Services, System};
use crate::settings::{Limits, Settings};
use crate::tls::{Authority, Roots, TlsError};
use crate::trail::Trails;
use crate::upstream::{Dialer, Parent, ParentError, Pool};

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Runtime(#[from] StartError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Parent(#[from] ParentError),
}

pub struct Proxy {
    pub runtime: Runtime,
    pub limits: Limits,
    pub bodies: Bodies,
    pub authority: Authority,
    pub resolver: Arc<Resolver>,
    pub names: Names,
    pub services: Services,
    pub dialer: Dialer,
    pub pool: Pool,
    pub clients: Clients,
    pub trails: Trails,
    /// HTTP/2 requests in flight. Each costs about as much as a connection.
    pub streams: Semaphore,
}

impl Proxy {
    /// Returns once a policy is in force, with the roots that clients should trust. The state lives as long as the
    /// process, so it is leaked, and no request pays for counting references to it.
    pub async fn start(settings: Settings, role: Role) -> Result<(&'static Self, Roots), SetupError> {
        let Settings { mut runtime, upstream, limits } = settings;
        runtime.max_work_bytes.get_or_insert_with(|| crate::resources::default_max_work(&limits));
        runtime.memory_wait = seconds(limits.stall_seconds);
        let resolver = Arc::new(Resolver::new(System::read().overridden_by(&upstream)));
        resolver.serve_own_lookups();
        let extra_roots = runtime.fetch_upstream_ca().await?.or_else(|| upstream.upstream_ca_pem.clone());
        let roots = Roots::load(&upstream.upstream_ca, extra_roots.as_deref())?;
        runtime.audit.extra_roots = extra_roots;
        runtime.fetch_secret_settings().await?;
        let parent = runtime.secret_settings.get(env::UPSTREAM_PROXY).or(upstream.upstream_proxy);
        let parent = parent.filter(|url| !url.is_empty());
        let parent = parent.map(|url| Parent::new(&url, &upstream.upstream_no_proxy)).transpose()?;

        let runtime = Runtime::start(runtime, role).await?;
        let authority = Authority::open(runtime.state_dir())?;
        let proxy: &'static Self = Box::leak(Box::new(Self {
            bodies: Bodies::new(budget(), limits.memory_budget_bytes, seconds(limits.stall_seconds)),
            dialer: Dialer::new(&roots, parent)?,
            names: Names::default(),
            services: Services::default(),
            pool: Pool::default(),
            clients: Clients::default(),
            trails: Trails::default(),
            streams: Semaphore::new(limits.max_connections),
            runtime,
            limits,
            authority,
            resolver,
        }));
        tokio::spawn(proxy.clients.follow_policy(&proxy.runtime));
        tokio::spawn(proxy.clients.close_unused());
        tokio::spawn(proxy.pool.sweep());
        tokio::spawn(proxy.pool.give_way());
        tokio::spawn(proxy.trails.record_lasting(&proxy.runtime));
        Ok((proxy, roots.with(proxy.authority.certificate())))
    }

    /// Lets requests in flight finish, cuts what is left, and writes out the last records.
    pub async fn stop(&self) {
        self.clients.drain(seconds(self.limits.drain_seconds)).await;
        // An HTTP/2 request has a task of its own, which writes its record some time after its connection has ended.
        let all = u32::try_from(self.limits.max_connections).unwrap_or(u32::MAX);
        let _ = tokio::time::timeout(LAST_RECORDS, self.streams.acquire_many(all)).await;
        self.runtime.shutdown().await;
    }
}

/// Whether to log a warning that traffic causes: at most one a second. The audit log has every case.
pub fn may_warn() -> bool {
    static LAST: Mutex<Option<Instant>> = Mutex::new(None);
    let mut last = LAST.lock();
    let is_due = last.is_none_or(|last| last.elapsed() >= Duration::from_secs(1));
    if is_due {
        *last = Some(Instant::now());
    }
    is_due
}

pub fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

/// Resolves on SIGTERM or SIGINT. The handlers are in place once this returns.
pub fn termination() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

//! Upstream connections that wait for the next request.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::link::{Link, PoolKey};
use crate::resources::memory_limit;

const MAX_IDLE: Duration = Duration::from_secs(30);
const SWEEP: Duration = Duration::from_secs(2);
/// The share of the memory limit for each host whose links are kept. An idle TLS link takes about a twelfth of it.
const MEMORY_PER_HOST: usize = 1 << 20;
const MAX_HOSTS: usize = 1024;

/// Each with the time of its last use, the most recent last.
type Links = Vec<(Link, Instant)>;

pub struct Pool {
    /// No link is kept while more sockets and HTTP/2 requests than this are open.
    max_open: usize,
    links: Mutex<HashMap<Arc<PoolKey>, Links, foldhash::fast::RandomState>>,
    filled: Notify,
}

impl Pool {
    pub fn new(max_connections: usize) -> Self {
        // Each client's connection may have one to an upstream.
        Self { max_open: 2 * max_connections, links: Mutex::default(), filled: Notify::new() }
    }

    /// An HTTP/1 link leaves the pool; an HTTP/2 link, which must have this window, is shared and stays.
    pub(super) fn take(&self, pool_key: &PoolKey, window: u32) -> Option<Link> {
        let mut links = self.links.lock();
        let links = links.get_mut(pool_key)?;
        for index in (0..links.len()).rev() {
            match &mut links[index] {
                (Link::Http2(shared), used) if shared.has_room(window) => {
                    *used = Instant::now();
                    return Some(Link::Http2(shared.clone()));
                }
                (Link::Http2(_), _) => {}
                (Link::Http1(_), _) => return Some(links.remove(index).0),
            }
        }
        None
    }

    pub(super) fn put(&self, pool_key: &Arc<PoolKey>, link: Link) {
        if crate::memory_pressure::open_streams() > self.max_open {
            return;
        }
        let mut links = self.links.lock();
        match links.get_mut(pool_key) {
            Some(links) => links.push((link, Instant::now())),
            None => {
                if links.len() >= memory_limit().map_or(MAX_HOSTS, |limit| (limit / MEMORY_PER_HOST).min(MAX_HOSTS)) {
                    let oldest = links.iter().min_by_key(|(_, links)| links.last().map(|(_, used)| *used));
                    oldest.map(|(pool_key, _)| pool_key.clone()).and_then(|oldest| links.remove(&oldest));
                }
                links.insert(pool_key.clone(), vec![(link, Instant::now())]);
                self.filled.notify_one();
            }
        }
    }

    /// Closes links that are old, or that the server has closed. With none left it sleeps, so an idle sidecar is idle.
    pub async fn sweep(&self) {
        loop {
            if self.links.lock().is_empty() {
                self.filled.notified().await;
            }
            tokio::time::sleep(SWEEP).await;
            self.links.lock().retain(|_, links| {
                links.retain_mut(|(link, used)| link.is_open() && (used.elapsed() < MAX_IDLE || link.is_shared()));
                !links.is_empty()
            });
        }
    }
}

//! Upstream connections that wait for the next request.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use outrider_budget::budget;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::link::{Link, PoolKey};

const MAX_IDLE: Duration = Duration::from_secs(30);
const SWEEP: Duration = Duration::from_secs(2);
/// A link that was used this recently is in steady use, and closing it would only cost a new one.
const IN_USE: Duration = Duration::from_millis(100);
const MAX_HOSTS: usize = 1024;

/// Each with the time of its last use, the most recent last.
type Links = Vec<(Link, Instant)>;

#[derive(Default)]
pub struct Pool {
    links: Mutex<HashMap<Arc<PoolKey>, Links, foldhash::fast::RandomState>>,
    filled: Notify,
}

impl Pool {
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
        let mut links = self.links.lock();
        match links.get_mut(pool_key) {
            Some(links) => links.push((link, Instant::now())),
            None => {
                if links.len() >= MAX_HOSTS {
                    let oldest = links.iter().min_by_key(|(_, links)| links.last().map(|(_, used)| *used));
                    oldest.map(|(pool_key, _)| pool_key.clone()).and_then(|oldest| links.remove(&oldest));
                }
                links.insert(pool_key.clone(), vec![(link, Instant::now())]);
                self.filled.notify_one();
            }
        }
    }

    /// When memory is short, closes the older half of the idle links, again and again.
    pub async fn give_way(&self) {
        loop {
            if !budget().is_tight() {
                budget().shortage().await;
            }
            self.close_older_half();
            tokio::time::sleep(IN_USE).await;
            budget().note(0);
        }
    }

    fn close_older_half(&self) {
        let mut pool = self.links.lock();
        let is_idle = |(link, used): &&(Link, Instant)| !link.is_shared() && used.elapsed() > IN_USE;
        let mut times: Vec<_> = pool.values().flatten().filter(is_idle).map(|(_, used)| *used).collect();
        times.sort_unstable();
        let Some(median) = times.get(times.len() / 2) else { return };
        pool.retain(|_, links| {
            links.retain(|(link, used)| used > median || link.is_shared());
            !links.is_empty()
        });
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
